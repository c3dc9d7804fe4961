//! The local cluster: one background process for each home and host, started when it is needed.

mod files;
mod limits;
mod server;

use std::{
    fs::{self, File},
    io::{self, Read},
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::Context;
use cluster_proto::{transfer::blocking, transport::Dialer};
use tonic::transport::Channel;

pub use self::server::serve;
use self::{files::Files, limits::Limits};
use crate::{
    error::{Error, Result},
    home::Home,
    render,
};

/// What the local cluster tells the command that started it. Anything else is an error message.
const READY: &str = "ready";
const LOG_BYTES: u64 = 1 << 20;

/// This process's share of the lock that the local cluster must have alone before it may exit.
static IN_USE: OnceLock<File> = OnceLock::new();

/// Connects to the local cluster, which then stays for as long as this process does.
pub async fn connect(home: &Home) -> Result<(Dialer, Channel)> {
    let files = Files::create(home)?;
    if IN_USE.get().is_none() {
        let users = files.users_lock()?;
        users.lock_shared().context("cannot lock the local cluster's folder")?;
        IN_USE.set(users).ok();
    }
    let dialer = Dialer::unix(files.socket());
    match dialer.connect().await {
        Err(error) if error.is_transient() => {}
        dialled => return Ok((dialer, dialled?)),
    }
    let starting = files.start_lock()?;
    let turn = blocking(move || starting.lock().map(|()| starting)).await;
    let _turn = turn.context("cannot lock the local cluster's folder")?;
    if let Ok(channel) = dialer.connect().await {
        return Ok((dialer, channel));
    }
    let home = home.clone();
    blocking(move || start(&home, &files)).await?;
    let channel = dialer.connect().await?;
    Ok((dialer, channel))
}

/// Tasks run under the limits of whichever command started the local cluster.
pub fn mention_other_limits(home: &Home, quiet: bool) -> Result<()> {
    let theirs = Files::create(home)?.limits();
    if let Some(difference) = theirs.and_then(|theirs| theirs.difference_from(&Limits::own())) {
        let text = format!(
            "the local cluster was started with {difference}; \
             it takes new limits once it has been idle for a few seconds"
        );
        render::notice(quiet, text);
    }
    Ok(())
}

fn start(home: &Home, files: &Files) -> Result<()> {
    let log = files.log();
    let answer = spawn(home, files).map_err(|error| {
        Error::cluster(format!(
            "cannot start the local cluster in {}: {error}",
            home.root().display()
        ))
    })?;
    match answer.as_str() {
        READY => Ok(()),
        "" => Err(Error::cluster("the local cluster stopped while it was starting")
            .hint(format!("its log is {}", log.display()))),
        message => Err(Error::cluster(format!("cannot start the local cluster: {message}"))),
    }
}

fn spawn(home: &Home, files: &Files) -> io::Result<String> {
    if fs::metadata(files.log()).is_ok_and(|log| log.len() > LOG_BYTES) {
        fs::rename(files.log(), files.log().with_extension("old"))?;
    }
    // A pipe that it inherited would stay open, and hang whoever waits for the pipe's end.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let (mut answers, stdout) = io::pipe()?;
    Command::new(std::env::current_exe()?)
        .arg("local-cluster")
        .env("CLUSTER_HOME", home.root())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(File::options().create(true).append(true).open(files.log())?)
        .spawn()?;
    let mut answer = String::new();
    answers.read_to_string(&mut answer)?;
    Ok(answer)
}
