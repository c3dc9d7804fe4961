//! Keeps a store served for as long as a command reads it.
//!
//! The store's coordinator ends with its allocation, and then this process starts the next one. It
//! gives way in turn to a process that waits for the store. Clients follow by themselves, since
//! they read the address anew for each connection.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Context;
use cluster_client::Home;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    lock::Queue,
    store::{OpenStore, Served},
};
use crate::{error::Result, render};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Most commands are done within this long, and so are never disturbed.
const TURN: Duration = Duration::from_secs(5);

/// It has a thread of its own, since the command's may be blocked by a pager.
pub struct Standby {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Standby {
    pub fn start(home: Home, name: String, served: Option<Served>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start the async runtime")?;
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let thread = thread::Builder::new().spawn(move || {
            let keeping = Box::pin(keep_served(&home, &name, served));
            if let Some(Err(error)) = runtime.block_on(stopped.run_until_cancelled(keeping)) {
                render::notice(false, format!("warning: cannot keep the records open: {error}"));
            }
        });
        Ok(Self { stop, thread: Some(thread.context("cannot start a thread")?) })
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

async fn keep_served(home: &Home, name: &str, mut served: Option<Served>) -> Result<()> {
    let mut since = Instant::now();
    loop {
        sleep(LOOK_INTERVAL).await;
        let is_wanted = Queue::of(home, name)?.has_others()?;
        if served.is_none() && !is_wanted {
            served = OpenStore::serve_to_read(home, name).await?.map(|(_, served)| served);
            since = Instant::now();
        } else if is_wanted && since.elapsed() > TURN {
            served = None;
        }
    }
}
