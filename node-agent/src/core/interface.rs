//! What goes into the core, and what comes out.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb,
    resources::Resources,
    spec::Spec,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    /// Random for each run of the agent. It also seeds the jitter of reconnections.
    pub process: u64,
    /// CPU comes in whole slots, at least one.
    pub capacity: Resources,
    pub labels: Vec<String>,
    /// Say goodbye after this long without work.
    pub idle_timeout: Option<Duration>,
}

/// One attempt's stay on this node. Unlike an [`AttemptId`] it is never used again, so an event of a
/// discarded attempt cannot be mistaken for one of a later grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Something that happened. An event about a run that the core has released is ignored.
#[derive(Debug)]
pub enum Event {
    /// The stream that [`Effect::Connect`] asked for is open.
    Connected {
        kept_jobs: Vec<JobKey>,
    },
    /// The stream could not be opened, or has ended.
    Disconnected,
    OrdersArrived(pb::Orders),
    /// Answers [`Effect::Prepare`].
    Prepared {
        run: RunId,
        result: Result<(), pb::Outcome>,
    },
    /// Answers [`Effect::Launch`], once all of the stage's processes are dead. A stage that
    /// [`Effect::Kill`] cut short ends as cancelled. The core fills in `wait_micros` and `slot`.
    StageEnded {
        run: RunId,
        outcome: pb::Outcome,
        usage: pb::StageUsage,
    },
    /// Answers [`Effect::Launch`] if the node was short of something that it takes to start a stage,
    /// and hands the values back. `outcome` is the task's if the node cannot run even one.
    StagePostponed {
        run: RunId,
        values: Vec<Bytes>,
        outcome: pb::Outcome,
    },
    /// Answers [`Effect::Offer`], and stands for the end of `after`, which has succeeded and has
    /// nothing to upload. From here on it is as if `run` had been launched.
    OfferTaken {
        run: RunId,
        after: RunId,
        usage: pb::StageUsage,
    },
    /// Answers [`Effect::Offer`] if no worker will start it.
    OfferReturned(RunId),
    /// Answers [`Effect::Finish`].
    Finished {
        run: RunId,
        result: pb::TaskResult,
    },
    /// Answers [`Effect::ReadOutput`]. The core fills in each piece's attempt.
    OutputRead {
        run: RunId,
        pieces: Vec<pb::LiveOutput>,
    },
    /// There is something to tell a job's owner.
    Noticed(pb::Notice),
    /// One of the job's residents has ended, and left a line that answers no item.
    OutOfStep(JobKey),
    /// Answers [`Effect::EndResidents`].
    ResidentsEnded(JobKey),
    /// Answers [`Effect::SampleLoad`]. `shortage` says why the host should start nothing more.
    LoadSampled {
        load: pb::HostLoad,
        shortage: Option<String>,
    },
    /// The node has this many GPUs now, which is more than before.
    GpusAppeared(u64),
    /// The agent must have gone within this long.
    LifetimeSet(Duration),
    /// Take no more tasks, and stop once those that run have ended.
    NoticeGiven,
    StopRequested,
}

/// Something to do. Effects are performed in order.
#[derive(Debug)]
pub enum Effect {
    /// Open a new stream to the coordinator.
    Connect,
    /// Drop the stream, and deliver no further event from it.
    Disconnect,
    Send(pb::AgentMessage),
    /// Remember this for the job's tasks, in place of any earlier definition.
    DefineJob {
        key: JobKey,
        id: u64,
        spec: Arc<Spec>,
        shared: Vec<pb::File>,
    },
    /// No run of this job is left.
    ForgetJob(JobKey),
    /// End the job's idle residents.
    EndResidents(JobKey),
    /// Delete what the node keeps for this job.
    RemoveJob(JobKey),
    /// Make the run's scratch directory and bring its inputs. Only for a job with files or stages.
    Prepare {
        run: RunId,
        attempt: AttemptId,
        item: pb::Item,
        inputs: Vec<pb::File>,
    },
    Launch(Launch),
    /// Let the next worker whose stage succeeds start this one, with its own slot and GPUs. Every
    /// running stage is of the same job.
    Offer {
        launch: Launch,
        /// The end of the lease.
        start_by: Duration,
    },
    /// Return each offer that no worker has taken.
    WithdrawOffers,
    /// End the run's present stage.
    Kill(RunId),
    /// Answer once the running stage has output past these offsets, unless it ends first.
    ReadOutput {
        run: RunId,
        stdout_offset: u64,
        stderr_offset: u64,
    },
    /// Add the run's output and files to `result`, uploading what is large, then forget the run.
    Finish {
        run: RunId,
        attempt: AttemptId,
        result: pb::TaskResult,
    },
    /// Stop the run's transfers, delete what it has on disk, and forget it. It has no process.
    Release(RunId),
    SampleLoad,
    /// The last effect: the agent has stopped.
    Exit,
}

/// One stage, to be run.
#[derive(Debug)]
pub struct Launch {
    pub run: RunId,
    pub attempt: AttemptId,
    /// From 0.
    pub stage: usize,
    /// The item's values.
    pub values: Vec<Bytes>,
    /// For a resident that takes frames.
    pub request: Bytes,
    /// From 1.
    pub slot: u32,
    /// The slots that it occupies, rounded up to 1.
    pub cpus: u32,
    /// Indexes into the node's GPUs.
    pub gpus: Vec<usize>,
    pub timeout: Option<Duration>,
    /// 0 for no limit.
    pub memory_bytes: u64,
}
