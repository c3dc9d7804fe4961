//! Plans a workflow without making a job, on a thread of its own.

use blake3::Hash;
use cluster_proto::{identity::Caller, limits, pb, spec::Spec};
use cluster_task::{
    key::Digest,
    workflow::{self, World},
};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::{runtime, task::spawn_blocking};
use tonic::{Status, Streaming};

use super::Stream;
use crate::{
    driver::{Handle, Question},
    edge::check_steps,
    store::Reader,
};

/// A dry run's pages are all in memory at once.
const MOST_BYTES: usize = 2 << 30;

/// What the planner may ask, answered from committed rows and by the driver.
struct Facts {
    handle: Handle,
    reader: Reader,
    caller: Caller,
    failure: Option<Status>,
}

impl World for Facts {
    fn record(&mut self, identity: &Digest) -> Option<pb::TaskRecord> {
        let record = self.reader.task_record(self.caller.name(), identity);
        record.map_err(|error| self.failure = Some(error.status())).ok()?
    }

    fn expect_records(&mut self, next: &Digest, others: impl Iterator<Item = Digest>) {
        if let Err(error) = self.reader.expect_task_records(self.caller.name(), next, others) {
            self.failure = Some(error.status());
        }
    }

    fn has_bytes(&mut self, hash: Hash, size: u64) -> bool {
        let asking = self.handle.ask(|reply| Question::MayHave(hash, size, reply));
        let answer = runtime::Handle::current().block_on(asking);
        answer.map_err(|status| self.failure = Some(status)).unwrap_or(false)
    }
}

pub async fn plan(
    handle: &Handle,
    caller: Caller,
    mut requests: Streaming<pb::DryRunRequest>,
) -> Result<Stream<pb::DryRunResponse>, Status> {
    let (mut spec, mut pages, mut bytes) = (None, Vec::new(), 0);
    while let Some(request) = requests.message().await? {
        bytes += request.encoded_len();
        if bytes > MOST_BYTES {
            let limit = format!("a dry run's lists and files may take {} GiB", MOST_BYTES >> 30);
            return Err(Status::out_of_range(limit));
        }
        spec = spec.or(request.spec);
        pages.extend(request.page);
    }
    let spec = Spec::new(spec.unwrap_or_default())
        .and_then(|spec| check_steps(spec.wire()).map(|()| spec))
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let reader = handle.ask(Question::Reader).await?;
    let mut facts = Facts { handle: handle.clone(), reader, caller, failure: None };
    let planning = spawn_blocking(move || {
        let tasks = workflow::dry_run(spec.wire(), pages, &mut facts);
        let tasks = tasks.map_err(|mistake| Status::invalid_argument(mistake.to_string()));
        facts.failure.map_or(tasks, Err)
    });
    let planned = planning.await.map_err(|error| Status::internal(error.to_string()))??;
    let pb::DryRunResponse { tasks, mut notices } = planned;
    let mut tasks = tasks.into_iter();
    let next_page = move || {
        let mut page = pb::DryRunResponse { tasks: vec![], notices: std::mem::take(&mut notices) };
        let mut bytes = page.encoded_len();
        while bytes < limits::BATCH_BYTES
            && let Some(task) = tasks.next()
        {
            bytes += task.encoded_len() + 1;
            page.tasks.push(task);
        }
        (bytes > 0).then_some(Ok(page))
    };
    Ok(stream::iter(std::iter::from_fn(next_page)).boxed())
}
