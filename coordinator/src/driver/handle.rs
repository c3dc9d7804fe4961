//! How async code reaches the driver thread.
//!
//! The channel to it is bounded by its callers: each awaits a reply, holds a share of
//! [`Handle::admit`], or is the one farewell of a stream.

use std::sync::{Arc, mpsc};

use cluster_proto::pb;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::Status;

use super::{Driver, Reply, Request};
use crate::{
    blobs::Blobs,
    engine::{self, Error},
    store::{self, Store},
};

/// Work from agents that may wait for the driver, in units of about one result. It is enough to
/// fill a turn, and little enough that a user's question never queues for long.
const AGENT_WORK: u32 = 2_048;

#[derive(Clone)]
pub struct Handle {
    shared: Arc<Shared>,
}

struct Shared {
    requests: mpsc::Sender<Request>,
    agent_work: Arc<Semaphore>,
    blobs: Blobs,
    spool_freed: Arc<Notify>,
}

impl Handle {
    pub(super) fn new(
        requests: mpsc::Sender<Request>,
        blobs: Blobs,
        spool_freed: Arc<Notify>,
    ) -> Self {
        let agent_work = Arc::new(Semaphore::new(AGENT_WORK as usize));
        Self { shared: Arc::new(Shared { requests, agent_work, blobs, spool_freed }) }
    }

    /// Runs `work` inside the next transaction, and returns after its commit.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> store::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.change(|driver| Ok(work(&mut driver.engine.store)?)).await
    }

    pub async fn cluster(&self) -> Result<pb::Cluster, Status> {
        self.ask(|driver| Ok(driver.describe_cluster())).await
    }

    /// Whether any job runs, or could without a client.
    pub async fn is_busy(&self) -> bool {
        self.ask(|driver| Ok(driver.engine.core.is_busy())).await.unwrap_or(false)
    }

    /// Moves a node's tasks at once, and forgets it.
    pub async fn evict_node(&self, name: String) {
        let evicted = self.change(move |driver| {
            driver.engine.core.on_evicted(&name);
            Ok(())
        });
        // A coordinator that is stopping loses the node by its timeout after the restart.
        evicted.await.ok();
    }

    pub(crate) fn blobs(&self) -> &Blobs {
        &self.shared.blobs
    }

    pub(crate) fn spool_freed(&self) -> &Notify {
        &self.shared.spool_freed
    }

    /// Waits until the driver has time for this much work from an agent.
    pub(crate) async fn admit(&self, work: usize) -> Result<OwnedSemaphorePermit, Status> {
        let permits = work.min(AGENT_WORK as usize) as u32;
        Arc::clone(&self.shared.agent_work).acquire_many_owned(permits).await.map_err(|_| stopped())
    }

    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Driver) -> engine::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.change_then(change, |_, changed| Ok(changed)).await
    }

    /// Makes a change, and after its commit has `read` make the reply.
    pub(crate) async fn change_then<C: Send + 'static, T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Driver) -> engine::Result<C> + Send + 'static,
        read: impl FnOnce(&mut Driver, C) -> engine::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, reply) = oneshot::channel();
        self.send(Request::Change(Box::new(move |driver| {
            let changed = match change(driver) {
                Err(Error::Store(error)) => return Err(error),
                changed => changed,
            };
            Ok(Some(replying(sender, move |driver| read(driver, changed?))))
        })));
        reply.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Reads committed state.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Driver) -> engine::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, reply) = oneshot::channel();
        self.send(Request::Question(replying(sender, read)));
        reply.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Makes a change without waiting for it.
    pub(crate) fn tell(&self, change: impl FnOnce(&mut Driver) + Send + 'static) {
        self.send(Request::Change(Box::new(|driver| {
            change(driver);
            Ok(None)
        })));
    }

    pub(crate) fn stop(&self) {
        self.send(Request::Stop);
    }

    fn send(&self, request: Request) {
        // If the driver is gone the request is dropped, and with it the sender of its reply.
        self.shared.requests.send(request).ok();
    }
}

fn replying<T: Send + 'static>(
    sender: oneshot::Sender<Result<T, Status>>,
    read: impl FnOnce(&mut Driver) -> engine::Result<T> + Send + 'static,
) -> Reply {
    Box::new(move |driver| {
        let answer = read(driver).map_err(|error| match error {
            Error::Refused(status) => status,
            Error::Store(error) => Status::data_loss(driver.name_file(error).to_string()),
        });
        sender.send(answer).ok();
    })
}

fn stopped() -> Status {
    Status::unavailable("the coordinator is stopping")
}
