//! What a job has outside the core: its definition for workers and staging, and its spare folder.

use std::{
    mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause},
    spec::Spec,
};
use cluster_task::template::Templates;

use super::Node;
use crate::{core::Launch, host::delegated_cgroup, staging::StagedJob, worker::wire};

pub struct Job {
    pub spec: Arc<Spec>,
    pub for_workers: Arc<wire::Job>,
    /// Or why its templates are of no use.
    pub staged: Result<Arc<StagedJob>, pb::Outcome>,
    pub spare_directory: PathBuf,
    pub used_spare_directory: bool,
}

impl Job {
    pub fn new(
        key: JobKey,
        id: u64,
        spec: Arc<Spec>,
        shared: Vec<pb::File>,
        spare_directory: PathBuf,
        node: &Node,
        open_files: Option<u64>,
    ) -> Self {
        let nice = spec.wire().surroundings.as_ref().map_or(0, |surroundings| surroundings.nice);
        let for_workers = Arc::new(wire::Job {
            id,
            key: key.0,
            spec: spec.wire().clone(),
            node: node.name.clone(),
            spare_directory: to_bytes(&spare_directory),
            spill_prefix: to_bytes(&node.spill_prefix),
            nice: node.nice.saturating_add(nice),
            open_files,
            images_directory: to_bytes(&node.dir.join("images")),
            cgroups: delegated_cgroup().map(to_bytes).unwrap_or_default(),
        });
        let staged = Templates::parse(spec.wire())
            .map(|templates| {
                Arc::new(StagedJob::new(key, spec.clone(), Arc::new(templates), shared))
            })
            .map_err(|error| pb::Outcome::new(Cause::BadInput, error.to_string()));
        Self { spec, for_workers, staged, spare_directory, used_spare_directory: false }
    }

    /// Tells the job's owner, the first time.
    pub fn use_spare_directory(&mut self, key: JobKey, node: &str) -> Option<pb::Notice> {
        if mem::replace(&mut self.used_spare_directory, true) {
            return None;
        }
        let chosen = self.for_workers.spec.surroundings.as_ref().map(|chosen| &chosen.directory);
        let chosen = String::from_utf8_lossy(chosen.filter(|path| !path.is_empty())?);
        let spare = self.spare_directory.display();
        let text = format!("{node} cannot enter {chosen}, so tasks there run in {spare}");
        Some(pb::Notice { job: key.0, text })
    }
}

pub fn to_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}

/// All but what the node adds.
pub fn describe_stage(launch: Launch) -> wire::Stage {
    wire::Stage {
        run: launch.run.0,
        task: launch.attempt.task,
        attempt: launch.attempt.attempt,
        stage: launch.stage as u32,
        values: launch.values,
        request: launch.request,
        slot: launch.slot,
        cpus: launch.cpus,
        timeout_micros: launch.timeout.map(|timeout| timeout.as_micros() as u64),
        memory_bytes: launch.memory_bytes,
        ..Default::default()
    }
}
