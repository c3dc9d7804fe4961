//! Starts a process of the local cluster in the background, and hears whether it came up.

use std::{
    fs::{self, File},
    io::{self, Read},
    process::{Command, Stdio},
};

use anyhow::Context;
use cluster_client::Home;

use super::{confinement::Confinement, files::Files};
use crate::{
    error::{Error, Result},
    render,
};

/// What the process tells the command that started it. Anything else is an error message.
pub const READY: &str = "ready";
const LOG_BYTES: u64 = 1 << 20;

/// Starts the cluster itself, or a further agent with this label.
pub fn start(home: &Home, label: Option<&str>) -> Result<()> {
    let files = Files::create(home)?;
    let answer = spawn(home, &files, label).map_err(|error| {
        Error::cluster(format!(
            "cannot start the local cluster in {}: {error}",
            home.root().display()
        ))
    })?;
    match answer.as_str() {
        READY => Ok(()),
        "" => Err(Error::cluster("the local cluster stopped while it was starting")
            .hint(format!("its log is {}", files.log().display()))),
        message => Err(Error::cluster(format!("cannot start the local cluster: {message}"))),
    }
}

fn spawn(home: &Home, files: &Files, label: Option<&str>) -> io::Result<String> {
    if fs::metadata(files.log()).is_ok_and(|log| log.len() > LOG_BYTES) {
        fs::rename(files.log(), files.log().with_extension("old"))?;
    }
    // A pipe that it inherited would stay open, and hang whoever waits for the pipe's end.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let (mut answers, stdout) = io::pipe()?;
    // On a full disk it must still start, to let jobs be removed.
    let log = File::options().create(true).append(true).open(files.log());
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("local-cluster")
        .args(label)
        .env("CLUSTER_HOME", home.root())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(log.map_or_else(|_| Stdio::null(), Stdio::from));
    match label.and_then(|label| Confinement::recall(&files.confinements(), label)) {
        Some(submitters) => submitters.spawn(&mut command)?,
        None => command.spawn()?,
    };
    // It holds the pipe's other end.
    drop(command);
    let mut answer = String::new();
    answers.read_to_string(&mut answer)?;
    Ok(answer)
}

/// Standard output is a pipe to the command that started this process, which waits for one answer.
pub fn answer(text: &str) -> Result<()> {
    // The command may have been interrupted, and others can use the cluster all the same.
    render::print(text).ok();
    let nowhere = File::options().write(true).open("/dev/null").context("cannot open /dev/null")?;
    Ok(rustix::stdio::dup2_stdout(nowhere).context("cannot close standard output")?)
}
