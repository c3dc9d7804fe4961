//! `cluster bridge`: runs jobs for the Python package, which is at the other end of its pipes.

mod feed;
mod messages;
mod options;
mod results;

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use cluster_client::{Batch, Client, NewJob};
use cluster_proto::{pb, spec::Spec};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use self::{
    feed::Queued,
    messages::{Opening, Order, Orders, Replies, Reply, Work},
};
use crate::{
    client::{self, Globals},
    error::{Error, Exit, Result},
    follow::{self, Interrupts},
};

/// Once this much waits to be stored, Python waits too.
const QUEUED_BYTES: usize = 64 << 20;
const CAPACITY_INTERVAL: Duration = Duration::from_secs(2);
/// A local cluster that has just started has its node within moments.
const LOCAL_NODE_WAIT: Duration = Duration::from_secs(5);

/// The end of its input, or a signal, cancels the jobs that have not ended.
pub async fn run(globals: &Globals) -> Result<Exit> {
    let (mut orders, replies) = messages::from_stdio()?;
    let client = match client::connect(globals).await {
        Ok(client) => client,
        Err(error) => {
            replies.send(0, Reply::Ended(Some(error))).await?;
            return replies.finish().await.map(|()| Exit::Cluster);
        }
    };
    let mut interrupts = Interrupts::listen()?;
    replies.send(0, Reply::Connected { is_local: client.is_local() }).await?;
    let bridge = Bridge { client, replies, stop: CancellationToken::new() };
    let (opened, mut openings) = mpsc::unbounded_channel();
    let mut jobs = FuturesUnordered::new();
    let mut reading = pin!(interrupts.guard(route(&mut orders, opened)));
    let ended = loop {
        tokio::select! {
            ended = &mut reading => break ended,
            Some((number, opening, queue)) = openings.recv() => {
                jobs.push(bridge.serve(number, opening, queue));
            }
            Some(()) = jobs.next() => {}
        }
    };
    bridge.stop.cancel();
    jobs.count().await;
    ended.and(bridge.replies.finish().await).map(|()| Exit::Success)
}

type Queue = mpsc::UnboundedReceiver<Queued>;

/// Passes each order to its job. Those for a job that has ended are dropped: Python has been told.
async fn route(
    orders: &mut Orders,
    opened: mpsc::UnboundedSender<(u32, Opening, Queue)>,
) -> Result<()> {
    let mut queues = HashMap::<_, mpsc::UnboundedSender<_>>::new();
    let room = Arc::new(Semaphore::new(QUEUED_BYTES));
    while let Some((number, order, bytes)) = orders.next().await? {
        match order {
            Order::Open(opening) => {
                let (sender, queue) = mpsc::unbounded_channel();
                queues.retain(|_, queue| !queue.is_closed());
                queues.insert(number, sender);
                opened.send((number, opening, queue)).ok();
            }
            Order::Work(work) => {
                let room = room.clone().acquire_many_owned(bytes.min(QUEUED_BYTES) as u32).await;
                let queued = Queued { work, _room: room.expect("it is never closed") };
                queues.get(&number).map(|queue| queue.send(queued));
            }
        }
    }
    Ok(())
}

struct Bridge {
    client: Client,
    replies: Replies,
    stop: CancellationToken,
}

impl Bridge {
    async fn serve(&self, number: u32, opening: Opening, queue: Queue) {
        let mut key = None;
        let work = async {
            let new_job = options::new_job(&self.client, opening).await?;
            key = Some(new_job.key);
            self.run_job(number, new_job, queue).await
        };
        let ended = self.stop.run_until_cancelled(work).await;
        if let Some(key) = key.filter(|_| !matches!(ended, Some(Ok(())))) {
            // If this fails, the job ends all the same, since it is tied to this process.
            follow::cancel(&self.client, key).await.ok();
        }
        if let Some(ended) = ended {
            // If Python has gone, the end of its orders will show it.
            self.stop
                .run_until_cancelled(self.replies.send(number, Reply::Ended(ended.err())))
                .await;
        }
    }

    /// A job that is closed before its first item has only had its options checked.
    async fn run_job(&self, number: u32, new_job: NewJob, mut queue: Queue) -> Result<()> {
        let spec = new_job.spec.clone();
        let began = tokio::time::Instant::now();
        let mut tasks = self.capacity(&spec).await?;
        while tasks == 0 && self.client.is_local() && began.elapsed() < LOCAL_NODE_WAIT {
            tokio::time::sleep(Duration::from_millis(5)).await;
            tasks = self.capacity(&spec).await?;
        }
        self.replies.send(number, Reply::Capacity(tasks)).await?;
        let first = queue.recv().await.filter(|first| !matches!(first.work, Work::Close));
        let Some(first) = first else { return Ok(()) };
        let handle = new_job.submit(&self.client, &mut Batch::default()).await?;
        let feeding = async {
            let inputs = async { Ok(handle.provide_inputs().await?) };
            tokio::try_join!(feed::send(&handle, first, queue), inputs)?;
            std::future::pending().await
        };
        let measuring = async {
            loop {
                tokio::time::sleep(CAPACITY_INTERVAL).await;
                self.replies.send(number, Reply::Capacity(self.capacity(&spec).await?)).await?;
            }
        };
        tokio::select! {
            ended = results::pass_on(&handle, number, &self.replies) => ended,
            failed = feeding => failed,
            failed = measuring => failed,
            error = follow::attend(&handle) => Err::<(), Error>(error),
        }
    }

    /// About how many of the job's tasks can run at once: only CPUs and limits are counted.
    async fn capacity(&self, spec: &Spec) -> Result<u64> {
        let nodes = self.client.pages(pb::ListNodesRequest::default()).all().await?;
        let on_each = nodes.iter().filter(|node| node.connected).map(|node| {
            let each = spec.resources_for(0, node.slots).whole_slots().max(1);
            u64::from(spec.node_limit(node.slots).unwrap_or((node.slots / each).max(1)))
        });
        let most = Some(spec.wire().max_running).filter(|most| *most > 0).unwrap_or(u32::MAX);
        Ok(on_each.sum::<u64>().min(most.into()))
    }
}
