//! What a run's stages have left for its result so far.

use std::{
    fs, mem,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::pb::{self, Cause};

use crate::{core::RunId, staging::add_detail, worker::wire};

/// Whoever cancels a task waits for its result, and should not wait for more output than this.
const MOST_OUTPUT_WHEN_CUT_SHORT: u64 = 8 << 20;

#[derive(Default)]
pub struct RunOutput {
    /// With the worker while a stage runs.
    pub streams: wire::Output,
    /// Whether its spill files may exist.
    pub may_have_spilled: bool,
    pub kept_directory: Bytes,
    killed: Vec<String>,
}

impl RunOutput {
    pub fn add_stage(&mut self, ended: &mut wire::Ended) {
        self.streams = mem::take(&mut ended.output);
        self.may_have_spilled |= ended.outcome.cause() == Cause::NodeFault
            || self.streams.stdout.spilled_bytes + self.streams.stderr.spilled_bytes > 0;
        ended.killed.iter().for_each(|name| wire::note_killed(&mut self.killed, name));
    }

    /// Puts what is small in the result, and gives the files that hold the rest of each stream.
    pub fn complete(
        self,
        result: &mut pb::TaskResult,
        spill_prefix: &Path,
        run: RunId,
    ) -> [Option<PathBuf>; 2] {
        if !self.killed.is_empty() {
            add_detail(result, &format!("killed what it left running: {}", self.killed.join(", ")));
        }
        (result.killed_processes, result.kept_directory) = (self.killed, self.kept_directory);
        let wire::Output { stdout, stderr } = self.streams;
        let sizes = [stdout.spilled_bytes, stderr.spilled_bytes];
        [result.stdout, result.stderr] = [stdout.inline, stderr.inline]
            .map(|inline| (!inline.is_empty()).then(|| pb::Content::from_inline(inline.into())));
        let mut files = [None, None];
        if !self.may_have_spilled {
            return files;
        }
        let cut_short = matches!(result.cause(), Cause::Cancelled | Cause::NodeStopped);
        let paths = wire::spill_paths(spill_prefix, run.0);
        for ((path, size), file) in paths.into_iter().zip(sizes).zip(&mut files) {
            if size == 0 {
                delete_later(path);
            } else if cut_short && size > MOST_OUTPUT_WHEN_CUT_SHORT {
                add_detail(result, &format!("{} MiB of its output was dropped", size >> 20));
                delete_later(path);
            } else {
                *file = Some(path);
            }
        }
        files
    }

    pub fn discard(self, spill_prefix: &Path, run: RunId) {
        if self.may_have_spilled {
            wire::spill_paths(spill_prefix, run.0).into_iter().for_each(delete_later);
        }
    }
}

/// Deleting gigabytes takes a while. The file may never have been made.
fn delete_later(path: PathBuf) {
    tokio::task::spawn_blocking(move || fs::remove_file(path));
}
