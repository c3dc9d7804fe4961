//! The script that a container starts with, which gives a task its variables and its folder.
//!
//! Values are in a private file, since a runtime shows its arguments to `ps` and expands its own.

use std::{ffi::CStr, fs, io, path::Path};

use cluster_task::template::quote;
use rustix::{fs::Mode, process::umask};

use crate::{
    host::Runtime,
    worker::{environment::split, job::Job},
};

/// Where the container sees its scripts.
pub const FOLDER: &str = "/.cluster";
pub const START: &str = "/.cluster/start";
/// The script makes this beside itself, which shows that the runtime got so far.
pub const BEGAN: &str = "began";

const LONGEST_ARGUMENT: usize = 131_071;

/// These would point into the node's own software, so they pass only if the user names them.
#[rustfmt::skip]
const OF_THE_HOST: [&str; 20] = [
    "BASH_ENV", "CLASSPATH", "CONDA_PREFIX", "CURL_CA_BUNDLE", "ENV", "JAVA_HOME", "LD_LIBRARY_PATH",
    "LD_PRELOAD", "LOCPATH", "PATH", "PERL5LIB", "PYTHONHOME", "PYTHONPATH", "R_HOME", "R_LIBS",
    "REQUESTS_CA_BUNDLE", "SHELL", "SSL_CERT_DIR", "SSL_CERT_FILE", "VIRTUAL_ENV",
];
/// These pass whatever the image or its runtime says.
const OF_THE_TASK: [&str; 5] =
    ["CLUSTER_JOB", "CLUSTER_NODE", "CUDA_VISIBLE_DEVICES", "HOME", "TMPDIR"];

/// Podman kills all in a container when this script ends, so it waits for readers of pipes, as
/// behind `> >(xz >out)`: for `$patience` tenths of a second, or for ever if that is negative.
/// A reader may not have its pipe yet, so others get a moment too, and one that had it stays one.
const AWAIT_READERS: &str = r#"
readers=' ' moments=8
while :; do
  left=
  for process in /proc/[0-9]*; do
    [ "$process" != /proc/1 ] || continue
    if [ -p "$process/fd/0" ] || { [ "$patience" -lt 0 ] && [ -f "$process/fd/0" ]; }; then
      case $readers in *" $process "*) ;; *) readers="$readers$process " ;; esac
    fi
    case $readers in *" $process "*) left=reader ;; *) left=${left:-other} ;; esac
  done
  case $left,$patience,$moments in
    ,*) break ;;
    reader,0,*)
      echo 'cluster: killed a reader of a pipe that the task left running; end it with `wait`' >&2
      exit "$((status ? status : 1))" ;;
    other,*,0) echo 'cluster: killed what the task left running; end it with `wait`' >&2; break ;;
    reader,*) patience=$((patience - 1)) ;;
    *) moments=$((moments - 1)) ;;
  esac
  sleep 0.1
done
exit "$status"
"#;

pub fn write(
    folder: &Path,
    runtime: Runtime,
    job: &Job,
    own: &[&CStr],
    command: &[u8],
) -> io::Result<()> {
    let mut script = Vec::new();
    let mut add = |pieces: &[&[u8]]| script.extend(pieces.concat());
    if runtime == Runtime::Podman {
        add(&[b"exec <&3 >&4 2>&5 3<&- 4>&- 5>&-\n"]);
    }
    add(&[format!("true >{FOLDER}/{BEGAN}\n").as_bytes()]);
    let mask = umask(Mode::empty());
    umask(mask);
    add(&[format!("umask {:03o}\n", mask.bits()).as_bytes()]);
    add(&[b"cd ", &quote(job.environment.get("PWD").unwrap_or(b"/")), b" || exit 125\n"]);
    // The shell is found before the task's own PATH is set, which need not hold one.
    match &job.surroundings.shell[..] {
        b"" => add(&[b"set -- \"$(command -v bash)\" --norc; [ \"$1\" ] || set -- /bin/sh\n"]),
        shell => {
            add(&[b"set -- \"$(command -v ", &quote(shell), b" || echo ", &quote(shell), b")\"\n"])
        }
    }
    add(&[b"cluster_env=$(command -v env || echo env)\n"]);
    let mut unspeakable = Vec::new();
    for entry in job.environment.with(own) {
        let (name, value) = split(entry);
        let is_in = |names: &[&str]| names.iter().any(|listed| listed.as_bytes() == name);
        let is_named = job.spec.wire().image_variables.iter().any(|named| named == name);
        // A shell refuses to set a few of its own, and `command` keeps that from ending it.
        let export = [b"command export ", name, b"=", &quote(value), b" 2>/dev/null\n"].concat();
        if !is_identifier(name) {
            unspeakable.extend([b" ", &quote(entry.to_bytes())[..]].concat());
        } else if is_named || is_in(&OF_THE_TASK) || own.contains(&entry) {
            add(&[&export]);
        } else if !is_in(&OF_THE_HOST) {
            add(&[b"[ \"${", name, b"+set}\" ] || ", &export]);
        }
    }
    if !unspeakable.is_empty() {
        // Such as exported functions, which only `env` can set.
        add(&[b"set -- \"$cluster_env\" --", &unspeakable, b" \"$@\"\n"]);
    }
    let argument = if command.len() > LONGEST_ARGUMENT {
        fs::write(folder.join("command"), command)?;
        quote(format!(". {FOLDER}/command").as_bytes())
    } else {
        quote(command)
    };
    match runtime {
        Runtime::Apptainer => add(&[b"exec \"$@\" -c -- ", &argument, b"\n"]),
        Runtime::Podman => {
            let patience = if command.windows(2).any(|pair| pair == b">(") { b"-1" } else { b"50" };
            add(&[b"\"$@\" -c -- ", &argument, b"\nstatus=$? patience=", patience]);
            add(&[AWAIT_READERS.as_bytes()]);
        }
    }
    fs::write(folder.join("start"), script)
}

fn is_identifier(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
