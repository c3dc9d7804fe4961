//! `--image`, with the real podman and apptainer, as an ordinary user with no network.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use crate::harness::{guest::MAKE_IMAGE, *};

const NAMED: &str = "--image localhost/tools:1";
const FILE: &str = "--image ../tools.sif";
const KILL_WORKER: &str =
    "kill -9 $(ls ~/home/hosts/*/local/agent/images/containers | cut -d- -f2)";

/// Each runtime is behind a script that notes its calls. `$1` is the one that the node has.
const SET_UP: &str = r#"
    mkdir bin run work/sub; cp "$(command -v cluster)" bin/
    printf '#!/bin/sh\necho "$*" >>%s/calls\nexec %s "$@"\n' "$PWD" "$(command -v $1)" >bin/$1
    chmod +x bin/$1
    [ $1 = podman ] || apptainer --silent build tools.sif root
    mkdir system; ln -s /usr/{bin,sbin}/* system/ 2>/dev/null || true; rm -f system/{podman,apptainer}
    dirname "$(realpath "$(command -v unsquashfs)")" >squashfs-folder
    chown -hR 65534:65534 .
    ip link set lo up; echo ready; cat"#;

/// A host with one runtime, whose processes all end with it.
struct Host {
    holder: Child,
    sandbox: Sandbox,
}

impl Host {
    fn with(runtime: &str) -> Self {
        let sandbox = Sandbox::new();
        let mut holder = sandbox.program("unshare");
        holder.args(["--net", "--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c"]);
        holder
            .arg(format!("(set -- bash; {MAKE_IMAGE}) && set -e && {SET_UP}"))
            .args(["", runtime]);
        holder.current_dir(sandbox.path("..")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut holder, mut greeting) = (holder.spawn().unwrap(), String::new());
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut greeting).unwrap();
        let this = Self { holder, sandbox };
        assert_eq!(greeting, "ready\n");
        if runtime == "podman" {
            this.prints("podman import -c 'ENV OWN=image' ../root.tar localhost/tools:1");
        }
        this
    }

    /// A bash script of the ordinary user's, in the working folder.
    fn run(&self, code: i32, script: &str) -> Printed {
        let (root, holder) = (self.sandbox.home().with_file_name(""), self.holder.id());
        let mut command = Command::new("nsenter");
        command.args([
            format!("--target={holder}"),
            format!("--pid=/proc/{holder}/ns/pid_for_children"),
        ]);
        command.args([
            "--net",
            "--mount",
            "--setuid=65534",
            "--setgid=65534",
            "/usr/bin/env",
            "-i",
        ]);
        command.arg(format!("HOME={}", root.display())).args(["/bin/bash", "-c"]).arg(format!(
            "export PATH=~/bin:~/system:$(<~/squashfs-folder) XDG_RUNTIME_DIR=~/run CONTAINERS_CONF=~/containers.conf \
             CLUSTER_HOME=~/home CLUSTER_AGENT_SLOTS=3 CLUSTER_AGENT_RESOURCE=gpus=1 APPTAINER_UNSQUASH=1
             cd ~/work; {script}"
        ));
        ended(Process::spawn(command.stdin(Stdio::null())), code)
    }

    #[track_caller]
    fn prints(&self, script: &str) -> String {
        self.run(0, script).stdout
    }

    fn pulls(&self) -> usize {
        let calls = fs::read_to_string(self.sandbox.path("../calls")).unwrap();
        calls.lines().filter(|call| call.split(' ').any(|word| word == "pull")).count()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.holder.wait();
    }
}

fn a_task_sees_what_it_would_outside(host: &Host, image: &str) {
    let seen = host.run(
        0,
        &format!(
            r#"mkdir 'a,"b": c'; cd 'a,"b": c'; echo here >file; umask 027; f() {{ echo function; }}
           export -f f; PLAIN="it's \$(a)
b" cluster submit {image} --gpus 1 --env f -c 'cat /etc/place {{}}; f
             echo "$PLAIN" $CLUSTER_TASK $CUDA_VISIBLE_DEVICES; echo error >&2
             echo late > >(sleep 1; cat >made)' file && stat -c '%a %u' made && cat made"#
        ),
    );
    assert_eq!(
        seen.says("error\n").stdout,
        "inside\nhere\nfunction\nit's $(a)\nb 1 0\n640 65534\nlate\n"
    );

    let staged = format!(
        "echo a >a; cluster submit {image} --in {{}} --out {{}}.out -c 'cat {{}} /etc/place >t' \
         -c 'mv t {{}}.out' a && cat a.out; seq 3 | cluster submit {image} --pipe -c 'wc -l'"
    );
    assert_eq!(host.prints(&staged), "a\ninside\n3\n");

    let statuses = format!(
        "{{ echo 'exit 3'; echo absent; printf 'true %0200000d; exit 4\\n' 0; }} |
         cluster submit {image}; cluster tasks last --json | jq -r '.exit_code'"
    );
    assert_eq!(host.run(0, &statuses).says("not found in the image").stdout, "3\n127\n4\n");

    // Tasks that wait for the image together may start in either order.
    let resident = format!(
        "seq 3 | cluster submit {image} -k -j1 --resident >answers \
         -c 'while read -r item; do echo $item $((++count)) $(cat /etc/place); done' &&
         cut -d' ' -f1,3 answers && cut -d' ' -f2 answers | sort"
    );
    let printed = host.run(0, &resident);
    assert_eq!(printed.stdout, "1 inside\n2 inside\n3 inside\n1\n2\n3\n");
    assert!(!printed.stderr.contains("not seen"), "{}", printed.stderr);
}

/// The task ignores SIGTERM, and is ended by `ending`.
fn nothing_is_left_after(host: &Host, image: &str, ending: &str) {
    host.prints(&format!(
        "rm -f began; cluster submit {image} --detach --once \
           -c '[ $CLUSTER_ATTEMPT = 2 ] || {{ trap \"\" TERM; touch began; sleep 987; }}'
         until [ -e began ]; do sleep 0.1; done; {ending}; cluster wait last
         while pgrep -xf 'sleep 987'; do sleep 0.1; done"
    ));
}

#[test]
#[ignore = "needs root and podman"]
fn a_task_under_podman_sees_what_it_would_outside() {
    let host = Host::with("podman");
    a_task_sees_what_it_would_outside(&host, NAMED);
    let own = format!("OWN=mine cluster submit {NAMED} --once -c 'echo $OWN $LD_LIBRARY_PATH'");
    let both = format!("export LD_LIBRARY_PATH=/x; {own}; {own} --env OWN --env LD_LIBRARY_PATH");
    assert_eq!(host.prints(&both), "image\nmine /x\n");
    host.run(1, &format!("cluster submit {NAMED} --once -c 'mkdir /results'")).says("Read-only");
    let shell = format!("cluster submit {NAMED} --shell /bin/ash --once -c 'echo $0'");
    assert_eq!(host.prints(&shell), "/bin/ash\n");
    assert_eq!(host.pulls(), 0);
}

#[test]
#[ignore = "needs root and podman"]
fn the_end_of_a_container_costs_no_output_and_no_item() {
    let host = Host::with("podman");
    let late = format!(
        "cluster submit {NAMED} -c 'echo a > >(cat >1; exec <1; sleep 1; cat >one)' --once
         cluster submit {NAMED} -c '(sleep 0.2; echo b | (sleep 1; cat >two) &) & :' --once; cat one two"
    );
    assert_eq!(host.prints(&late), "a\nb\n");
    host.run(0, &format!("cluster submit {NAMED} --once -c 'sleep 987 & :'")).says("left running");
    let once = format!("seq 6 | cluster submit {NAMED} -k -j1 --resident -c 'read x; echo $x'");
    assert_eq!(host.prints(&once), numbers(6));
}

#[test]
#[ignore = "needs root and podman"]
fn a_late_second_line_from_a_container_fails_its_own_item() {
    let host = Host::with("podman");
    let script = "while read x; do echo $x; [ $x != 2 ] || { (sleep 0.3; echo more) & }; done";
    for command in [script.to_owned(), format!("cat | {script}")] {
        let line = format!(
            "seq 3 | cluster submit {NAMED} -j1 --resident -c '{command}' >&2
             cluster tasks last --json | jq -r .state"
        );
        let printed = host.run(0, &line).says("more than one line");
        assert_eq!(printed.stdout, "succeeded\nfailed\nsucceeded\n");
        assert!(!printed.stderr.contains("not seen"), "{}", printed.stderr);
    }
}

#[test]
#[ignore = "needs root and podman"]
fn a_container_that_cannot_start_is_told_from_a_command_that_fails() {
    let host = Host::with("podman");
    host.prints("tar --owner 0 --group 0 -cf empty.tar -C .. work/sub; podman import empty.tar localhost/empty:1");
    for how in ["--once", "--resident a"] {
        let line = format!("cluster submit --image localhost/empty:1 -c cat {how}");
        host.run(1, &line).says("podman cannot start the container: ").says("/bin/sh");
    }
    let own = host.run(1, &format!("cluster submit {NAMED} --once -c 'exit 125'"));
    assert!(!own.stderr.contains("cannot start"), "{}", own.stderr);
}

#[test]
#[ignore = "needs root and apptainer"]
fn a_task_under_apptainer_sees_what_it_would_outside() {
    let host = Host::with("apptainer");
    a_task_sees_what_it_would_outside(&host, "--image ~/tools.sif");
    for ending in ["cluster cancel last", KILL_WORKER] {
        nothing_is_left_after(&host, FILE, ending);
        assert_eq!(host.prints("ls ~/home/hosts/*/local/agent/images/containers"), "");
    }
}

#[test]
#[ignore = "needs root and podman"]
fn no_container_is_left_by_a_cancel_or_by_a_killed_worker() {
    let host = Host::with("podman");
    for ending in ["cluster cancel last", KILL_WORKER] {
        nothing_is_left_after(&host, NAMED, ending);
        host.prints("while podman ps --all --quiet | grep .; do sleep 0.1; done");
    }
}

#[test]
#[ignore = "needs root, podman and apptainer"]
fn an_image_is_fetched_once_for_a_node_and_a_bad_one_fails_in_the_runtimes_words() {
    let (podman, apptainer) = (Host::with("podman"), Host::with("apptainer"));
    podman.prints("podman save -o image.tar localhost/tools:1 && podman rmi --all");
    fs::copy(podman.sandbox.path("image.tar"), apptainer.sandbox.path("image.tar")).unwrap();
    for host in [&podman, &apptainer] {
        let line =
            "cluster submit --image docker-archive:$PWD/image.tar -c 'cat /etc/place; : {}' 1 2 3";
        assert_eq!(host.prints(&format!("{line}; {line}")), "inside\n".repeat(6));
        assert_eq!(host.pulls(), 1);
        let missing = host.run(1, &line.replace("image.tar", "absent.tar"));
        missing.says("cannot fetch docker-archive:").says("no such file");
    }
    let fetch_after = |days| {
        apptainer.prints(&format!(
            "touch -d '{days} days ago' ~/home/hosts/*/local/agent/images/*.sif
             cluster submit --image docker-archive:/absent --once -c true
             find ~/home -name '*.sif' | wc -l"
        ))
    };
    assert_eq!([fetch_after(6), fetch_after(8)], ["1\n", "0\n"]);
}

#[test]
#[ignore = "needs root and apptainer"]
fn another_image_or_other_bytes_in_its_file_make_a_task_run_again() {
    let host = Host::with("apptainer");
    let submit = "cluster submit --name n --incremental -c 'echo ran' a";
    host.prints(
        "printf 'image = \"../tools.sif\"\\n[[stage]]\\nrun = \"cat /etc/place; : {}\"' >p.toml",
    );
    assert_eq!(host.prints("cluster submit --pipeline p.toml a"), "inside\n");
    assert_eq!(
        host.prints(&format!("{submit}; {submit} {FILE}; {submit} {FILE}")),
        "ran a\n".repeat(2)
    );
    assert_eq!(host.prints(&format!("echo >>../tools.sif; {submit} {FILE}")), "ran a\n");
    assert_eq!(host.prints(&format!("cd sub; {submit} --image ~/tools.sif")), "ran a\n");
}

#[test]
#[ignore = "needs root and apptainer"]
fn a_step_runs_in_its_image_and_again_when_that_changes() {
    let host = Host::with("apptainer");
    host.prints(
        r#"cp ../tools.sif .; echo a >a; printf '%s\n' '[[step]]' 'name = "s"' 'in = ["a"]' \
           'out = ["b"]' 'image = "tools.sif"' 'run = "cat {in} /etc/place >b"' >workflow.toml"#,
    );
    assert_eq!(host.prints("cluster run && cat b && cluster run --dry-run"), "a\ninside\n");
    let again = "sed -i s/tools.sif/other.sif/ workflow.toml; mv tools.sif other.sif; cluster run --dry-run";
    assert!(host.prints(again).starts_with("s: cat a /etc/place"));
}

#[test]
fn a_node_with_no_runtime_does_not_get_the_job() {
    let fleet = Fleet::with_options("");
    let _agent = Process::spawn(fleet.line("agent --name bare").env("PATH", "/nowhere"));
    fleet.await_node("bare");
    fleet.save("a.sif", "");
    for (image, runtime) in [("tools:1", "podman or apptainer"), ("a.sif", "apptainer")] {
        let submit = fleet.begin(&format!("submit --image {image} --once -c true"));
        let why = format!("its image needs {runtime}, which no agent offers");
        eventually("it says why it waits", || submit.stderr().contains(&why));
    }
}

#[test]
fn an_image_that_cannot_be_meant_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "submit --image=--privileged --once -c true").says("no `-` at its start");
    sandbox.exits(2, "submit --image= --once -c true").says("--image");
    sandbox.exits(2, "submit --image tools:{} -c true a").says("takes no placeholders");
    sandbox.exits(2, "submit --image absent.sif --once -c true").says("absent.sif");
}
