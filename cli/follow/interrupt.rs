//! Stopping early: signals, and cancelling the job on the way out.

use anyhow::Context;
use cluster_client::Client;
use cluster_proto::{ids::JobKey, pb};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::job_control::{is_in_foreground, leads_session};
use crate::{
    error::{Error, Exit, Result},
    render,
};

/// Once this exists, SIGINT and SIGTERM no longer end the process by themselves.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt()).context("cannot handle SIGINT")?,
            terminate: signal(SignalKind::terminate()).context("cannot handle SIGTERM")?,
        })
    }

    /// A quiet error, with the signal's exit status.
    pub async fn next(&mut self) -> Error {
        let signal = tokio::select! {
            _ = self.interrupt.recv() => libc::SIGINT,
            _ = self.terminate.recv() => libc::SIGTERM,
        };
        Error { exit: Exit::Signal(signal), message: String::new(), hint: None }
    }

    /// Runs `work` unless a signal comes first.
    pub async fn guard<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.next() => Err(error),
            done = work => done,
        }
    }
}

/// Dies of SIGINT, if a shell at a terminal is waiting. It shows that as 130 too, but would take a
/// plain exit to mean that Ctrl-C was dealt with, and go on with its loop or script.
pub fn pass_on_ctrl_c() {
    if is_in_foreground() && !leads_session() {
        signal_hook::low_level::emulate_default_handler(libc::SIGINT).ok();
    }
}

/// Returns once the job's processes are dead, or names the nodes that did not say so.
pub async fn cancel(client: &Client, job: JobKey) -> Result<pb::Job> {
    let reply = client.cancel(job).await?;
    if !reply.unconfirmed_nodes.is_empty() {
        let nodes = render::printable(reply.unconfirmed_nodes.join(", ").as_bytes());
        render::notice(false, format!("warning: tasks may still be running on {nodes}"));
    }
    Ok(reply.job.unwrap_or_default())
}
