//! One ssh connection to a host: it carries the program there, runs it, and talks to it.

use std::{process::Stdio, time::Duration};

use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take},
    process::{Child, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::timeout,
};

use super::messages::MARK;
use crate::error::{Error, Result};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// Far more than a host has to say on either of its streams.
const MOST_OUTPUT_BYTES: u64 = 1 << 20;
/// What ssh exits with when the fault is its own.
const SSH_FAILED: i32 = 255;
const CANNOT_RUN: i32 = 126;

pub struct Ssh {
    program: String,
    options: Vec<String>,
    may_prompt: bool,
}

pub struct Session {
    ssh: Child,
    input: Option<ChildStdin>,
    output: BufReader<Take<ChildStdout>>,
    complaints: JoinHandle<String>,
    may_prompt: bool,
}

impl Ssh {
    /// Several at once must not prompt, since nobody could tell which one an answer goes to.
    pub fn new(command: &str, may_prompt: bool) -> Result<Self> {
        let mut words = shlex::split(command).unwrap_or_default().into_iter();
        let program = words.next().ok_or_else(|| Error::usage("--ssh needs a command"))?;
        let mut options: Vec<String> = words.chain(["-T".to_owned()]).collect();
        options.extend((!may_prompt).then(|| "-oBatchMode=yes".to_owned()));
        Ok(Self { program, options, may_prompt })
    }

    /// Returns once `binary` is running on `host` as the far end of a deploy.
    pub async fn start(&self, host: &str, binary: &[u8]) -> Result<Session> {
        let mut ssh = Command::new(&self.program)
            .args(&self.options)
            .args(["--", host, &remote_command(binary.len())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.program))?;
        let (stdout, stderr) = ssh.stdout.take().zip(ssh.stderr.take()).context("ssh is mute")?;
        let complaints = tokio::spawn(async move {
            let mut bytes = Vec::new();
            let _ = stderr.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes).await;
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let (input, output) = (ssh.stdin.take(), BufReader::new(stdout.take(MOST_OUTPUT_BYTES)));
        let mut session = Session { ssh, input, output, complaints, may_prompt: self.may_prompt };

        let patience = if self.may_prompt { Duration::MAX } else { LOGIN_TIMEOUT };
        let silent = |_| Error::failure(format!("ssh got no answer in {LOGIN_TIMEOUT:?}"));
        let theirs = timeout(patience, session.marked_line()).await.map_err(silent)??;
        let own = format!("Linux {}", rustix::system::uname().machine().to_string_lossy());
        if theirs != own {
            let message = format!("it is {theirs}, and cannot run this program for {own}");
            return Err(Error::failure(message).hint(BUILD_THERE));
        }
        session.write(binary).await?;
        session.marked_line().await?;
        Ok(session)
    }
}

const BUILD_THERE: &str =
    "build cluster for that host, and run `cluster service start agent -- --join TOKEN` there";

/// It has no single quote, backslash, `!` or line break, so that any login shell passes it on.
///
/// Nothing follows the program's bytes until the second mark, so `head` cannot read too far.
fn remote_command(bytes: usize) -> String {
    format!(
        "sh -c 'echo {MARK}$(uname -sm); \
         copy=$(mktemp \"$HOME/.cluster-deploy.XXXXXX\") || exit; \
         clean() {{ rm -f \"$copy\"; }}; trap clean EXIT; trap exit HUP PIPE TERM; \
         head -c {bytes} >\"$copy\" && chmod 700 \"$copy\" || exit; \
         \"$copy\" --version >/dev/null || exit {CANNOT_RUN}; \
         echo {MARK}; \"$copy\" deploy --receive'"
    )
}

impl Session {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message).context("cannot encode a message")? + "\n";
        self.write(line.as_bytes()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.marked_line().await?;
        Ok(serde_json::from_str(&line).context("the host's answer is damaged")?)
    }

    /// Waits for the far end to exit, and gives its warnings and notes.
    pub async fn finish(&mut self) -> Result<Vec<String>> {
        self.input = None;
        let status = self.ssh.wait().await.context("cannot wait for ssh")?;
        let complaints = (&mut self.complaints).await.unwrap_or_default();
        let complaints = complaints.trim();
        match status.code() {
            Some(0) => {
                let is_ours =
                    |line: &&str| line.starts_with("warning: ") || line.starts_with("note: ");
                Ok(complaints.lines().filter(is_ours).map(str::to_owned).collect())
            }
            Some(SSH_FAILED) if self.may_prompt => Err(Error::failure(complaints)),
            Some(SSH_FAILED) => Err(Error::failure(complaints)
                .hint("if ssh must ask for a password or about a new host, use --jobs 1")),
            Some(CANNOT_RUN) => {
                let message = format!("it cannot run this program: {complaints}");
                Err(Error::failure(message).hint(BUILD_THERE))
            }
            _ if complaints.is_empty() => Err(Error::failure(format!("ssh ended with {status}"))),
            _ => Err(reported_error(complaints)),
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(input) = &mut self.input
            && input.write_all(bytes).await.is_ok()
        {
            return Ok(());
        }
        Err(self.early_end().await)
    }

    async fn marked_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        while self.output.read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
            if let Some((_, rest)) = String::from_utf8_lossy(&line).split_once(MARK) {
                return Ok(rest.trim().to_owned());
            }
            line.clear();
        }
        Err(self.early_end().await)
    }

    async fn early_end(&mut self) -> Error {
        let mute = || Error::failure("the host's login does not run commands");
        self.finish().await.err().unwrap_or_else(mute)
    }
}

/// Reads back what `Error::report` printed, without the login's banner before it.
fn reported_error(complaints: &str) -> Error {
    let lines = format!("\n{complaints}");
    let report = lines.split_once("\nerror: ").map_or(complaints, |(_, report)| report);
    match report.rsplit_once("\nhint: ") {
        Some((message, hint)) => Error::failure(message).hint(hint),
        None => Error::failure(report),
    }
}
