//! Whether the buckets still hold what a task read and wrote. Everything here blocks.

use std::{sync::OnceLock, thread};

use cluster_proto::{
    bucket::{BucketError, Buckets, Object, ObjectName, Problem, Settings},
    pb,
};
use cluster_task::{
    key::Part,
    layout::{TaskLayout, digest_of_objects, scratch_name},
};
use futures_util::{StreamExt, future, stream};
use tokio::runtime::{Builder, Runtime};

use crate::RerunReason;

/// One task's outputs that are asked about at once.
const AT_ONCE: usize = 16;

pub struct ObjectCheck {
    buckets: Buckets,
    files: pb::Files,
    shared: TaskLayout,
    shared_objects: OnceLock<Result<Vec<Object>, BucketError>>,
    /// A failure that every further request would meet too, perhaps after a long wait.
    lasting: Option<BucketError>,
    runtime: Option<Runtime>,
}

impl ObjectCheck {
    /// It has the job's variables, and otherwise this process's.
    pub fn new(spec: &pb::JobSpec) -> Self {
        let files = spec.files.clone().unwrap_or_default();
        let mut around = spec.surroundings.clone().unwrap_or_default();
        // A specification that came back from the coordinator has none.
        around.replace_environment = false;
        Self {
            buckets: Buckets::new(Settings::of_job(&around)),
            // A job with such a path is refused before it has any task.
            shared: TaskLayout::of_shared(&files.shared).unwrap_or_default(),
            files,
            shared_objects: OnceLock::new(),
            lasting: None,
            runtime: None,
        }
    }

    /// Why a task that is otherwise done must run again, if it must.
    pub fn objection(
        &mut self,
        layout: &TaskLayout,
        then: Option<&pb::Objects>,
    ) -> Option<RerunReason> {
        if !layout.has_buckets() && !self.shared.has_buckets() {
            return None;
        }
        let Some(then) = then else { return Some(RerunReason::ObjectsUnrecorded) };
        if let Some(error) = &self.lasting {
            return Some(RerunReason::ObjectUnchecked(error.clone()));
        }
        let started = || Builder::new_current_thread().enable_all().build().ok();
        let Some(runtime) = self.runtime.take().or_else(started) else {
            return Some(RerunReason::ObjectsUnrecorded);
        };
        // The caller's thread may belong to another runtime.
        let compare = || runtime.block_on(self.compare(layout, then));
        let compared = thread::scope(|scope| scope.spawn(compare).join());
        self.runtime = Some(runtime);
        compared.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).unwrap_or_else(|error| {
            use Problem::*;
            if matches!(error.problem, NoObject | NoMatch) {
                return Some(RerunReason::Changed(Part::Inputs));
            }
            if matches!(error.problem, BadKeys(_) | Throttled(_) | ServerFailed(_) | Unreachable(_))
            {
                self.lasting = Some(error.clone());
            }
            Some(RerunReason::ObjectUnchecked(error))
        })
    }

    async fn compare(
        &self,
        layout: &TaskLayout,
        then: &pb::Objects,
    ) -> Result<Option<RerunReason>, BucketError> {
        let shared = match self.shared_objects.get() {
            Some(found) => found,
            None => {
                let found = self.shared.find_objects(&self.buckets, &self.files).await;
                self.shared_objects.get_or_init(|| found)
            }
        };
        let shared = shared.as_ref().map_err(BucketError::clone)?;
        let inputs = layout.find_objects(&self.buckets, &self.files);
        let outputs = stream::iter(&then.written).map(|written| self.check_output(layout, written));
        let mut lost = outputs.buffered(AT_ONCE).filter_map(|lost| future::ready(lost.transpose()));
        let (inputs, lost) = future::join(inputs, lost.next()).await;
        if digest_of_objects(shared.iter().chain(&inputs?)).as_bytes()[..] != then.input_digest {
            return Ok(Some(RerunReason::Changed(Part::Inputs)));
        }
        lost.transpose()
    }

    async fn check_output(
        &self,
        layout: &TaskLayout,
        written: &pb::Object,
    ) -> Result<Option<RerunReason>, BucketError> {
        let Ok(name) = ObjectName::new(&written.bucket, &written.key) else {
            return Ok(Some(RerunReason::ObjectsUnrecorded));
        };
        if layout.is_only_log(&scratch_name(&name)) {
            return Ok(None);
        }
        Ok(match self.buckets.find(&name).await? {
            None => Some(RerunReason::OutputGone(name.to_string().into())),
            Some(found) if found.is(written) => None,
            Some(_) => Some(RerunReason::OutputChanged(name.to_string().into())),
        })
    }
}

impl Drop for ObjectCheck {
    fn drop(&mut self) {
        // Dropping it would block, which is not allowed within another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
