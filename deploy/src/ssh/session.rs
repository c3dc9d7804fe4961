//! One ssh connection to a host: it carries the program there, runs it, and talks to it.

use std::{process::Stdio, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take},
    process::{Child, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::timeout,
};

use super::messages::{Failure, MARK};
use crate::error::{Context, Error, Result};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// Far more than a host has to say on either of its streams.
const MOST_OUTPUT_BYTES: u64 = 1 << 20;
/// What ssh exits with when the fault is its own.
const SSH_FAILED: i32 = 255;
const CANNOT_RUN: i32 = 126;

pub struct Ssh {
    program: String,
    options: Vec<String>,
    receiver: &'static str,
    may_prompt: bool,
}

pub(super) struct Session {
    ssh: Child,
    input: Option<ChildStdin>,
    output: BufReader<Take<ChildStdout>>,
    stderr_text: JoinHandle<String>,
    may_prompt: bool,
}

impl Ssh {
    /// Several at once must not prompt, since nobody could tell which one an answer goes to.
    ///
    /// `receiver` holds the plain words that make this program the far end.
    pub fn new(
        program: &str,
        options: &[String],
        receiver: &'static str,
        may_prompt: bool,
    ) -> Self {
        let mut options = [options, &["-T".to_owned()]].concat();
        options.extend((!may_prompt).then(|| "-oBatchMode=yes".to_owned()));
        Self { program: program.to_owned(), options, receiver, may_prompt }
    }

    /// Returns once `binary` is running on `host` as the far end of a deploy.
    pub(super) async fn start(&self, host: &str, binary: &[u8]) -> Result<Session> {
        let mut ssh = Command::new(&self.program)
            .args(&self.options)
            .args(["--", host, &remote_command(binary.len(), self.receiver)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .cannot(format!("run {}", self.program))?;
        let (stdout, stderr) = ssh.stdout.take().zip(ssh.stderr.take()).expect("both are piped");
        let stderr_text = tokio::spawn(async move {
            let mut bytes = Vec::new();
            let _ = stderr.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes).await;
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let (input, output) = (ssh.stdin.take(), BufReader::new(stdout.take(MOST_OUTPUT_BYTES)));
        let mut session = Session { ssh, input, output, stderr_text, may_prompt: self.may_prompt };

        let patience = if self.may_prompt { Duration::MAX } else { LOGIN_TIMEOUT };
        let silent = |_| Error::SshSilent(LOGIN_TIMEOUT);
        let theirs = timeout(patience, session.marked_line()).await.map_err(silent)??;
        let own = format!("Linux {}", rustix::system::uname().machine().to_string_lossy());
        if theirs != own {
            return Err(Error::OtherPlatform { theirs, own });
        }
        session.write(binary).await?;
        session.marked_line().await?;
        Ok(session)
    }
}

/// It has no single quote, backslash, `!` or line break, so that any login shell passes it on.
///
/// Nothing follows the program's bytes until the second mark, so `head` cannot read too far.
fn remote_command(bytes: usize, receiver: &str) -> String {
    format!(
        "sh -c 'echo {MARK}$(uname -sm); \
         copy=$(mktemp \"$HOME/.cluster-deploy.XXXXXX\") || exit; \
         clean() {{ rm -f \"$copy\"; }}; trap clean EXIT; trap exit HUP PIPE TERM; \
         head -c {bytes} >\"$copy\" && chmod 700 \"$copy\" || exit; \
         \"$copy\" --version >/dev/null || exit {CANNOT_RUN}; \
         echo {MARK}; \"$copy\" {receiver}'"
    )
}

impl Session {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message).cannot("encode a message")? + "\n";
        self.write(line.as_bytes()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.marked_line().await?;
        let answer: Result<T, Failure> =
            serde_json::from_str(&line).cannot("read the host's answer")?;
        if answer.is_err() {
            // Its shell removes the program's copy before it exits.
            let _ = self.finish().await;
        }
        answer.map_err(Error::Receiver)
    }

    /// Waits for the far end to exit.
    pub async fn finish(&mut self) -> Result<()> {
        self.input = None;
        let status = self.ssh.wait().await.cannot("wait for ssh")?;
        let stderr = (&mut self.stderr_text).await.unwrap_or_default().trim().to_owned();
        match status.code() {
            Some(0) => Ok(()),
            Some(SSH_FAILED) => Err(Error::Ssh { stderr, may_prompt: self.may_prompt }),
            Some(CANNOT_RUN) => Err(Error::CannotRun(stderr)),
            _ => Err(Error::ReceiverEnded { status, stderr }),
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
        self.finish().await.err().unwrap_or(Error::NoShell)
    }
}
