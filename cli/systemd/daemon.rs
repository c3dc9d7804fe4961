//! What a long-running process owes its supervisor: readiness, signs of life, and a clean stop.

use std::{env, sync::OnceLock, time::Duration};

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Exit, Result};

static STOP_SIGNAL: OnceLock<i32> = OnceLock::new();

/// A token that SIGTERM or Ctrl-C cancels. A second signal ends the process at once.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            let number = tokio::select! {
                _ = terminate.recv() => libc::SIGTERM,
                _ = interrupt.recv() => libc::SIGINT,
            };
            if STOP_SIGNAL.set(number).is_err() {
                std::process::exit(128 + number);
            }
            tracing::info!("stopping");
            notify(&[NotifyState::Stopping]);
            stop.cancel();
        }
    });
    Ok(token)
}

/// A token that SIGUSR1 cancels, by which a machine's owner gives notice.
pub fn notice_on_signal() -> Result<CancellationToken> {
    let mut signals = signal(SignalKind::user_defined1()).context("cannot handle SIGUSR1")?;
    let notice = CancellationToken::new();
    let token = notice.clone();
    tokio::spawn(async move {
        signals.recv().await;
        notice.cancel();
    });
    Ok(token)
}

/// Lets a terminal that closes cancel `stop` too, unless the command runs under `nohup`.
pub fn stop_on_hangup(stop: CancellationToken) -> Result<()> {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    if status.is_ok_and(|status| status.sigign & (1 << (libc::SIGHUP - 1)) != 0) {
        return Ok(());
    }
    let mut hangup = signal(SignalKind::hangup()).context("cannot handle SIGHUP")?;
    tokio::spawn(async move {
        // Both the shell and the kernel may send one, so a second is no sign of impatience.
        hangup.recv().await;
        STOP_SIGNAL.get_or_init(|| libc::SIGHUP);
        stop.cancel();
    });
    Ok(())
}

/// The status of a command that `stop_on_signal` interrupted, if it did.
pub fn interruption() -> Option<Exit> {
    STOP_SIGNAL.get().copied().map(Exit::Signal)
}

/// Says that the service is ready, then feeds the watchdog each time that `check` passes.
pub async fn supervise<T>(check: impl AsyncFn() -> bool) -> T {
    notify(&[NotifyState::Ready]);
    let mut limit_micros = 0;
    if !sd_notify::watchdog_enabled(false, &mut limit_micros) {
        return std::future::pending().await;
    }
    loop {
        if check().await {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(Duration::from_micros(limit_micros / 4)).await;
    }
}

/// Tells `service start` that the coordinator has accepted this agent.
pub fn notify_accepted() {
    notify(&[NotifyState::Status(cluster_deploy::systemd::ACCEPTED_STATUS)]);
}

/// Gives a fatal error the journal's error priority, which plain standard error lacks.
pub fn finish(result: Result<Exit>) -> Result<Exit> {
    match result {
        Err(Error { exit, message, hint }) if env::var_os("JOURNAL_STREAM").is_some() => {
            tracing::error!("error: {message}");
            if let Some(hint) = hint {
                tracing::error!("hint: {hint}");
            }
            Ok(exit)
        }
        result => result,
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(false, states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
