//! Leaves a task's outputs in the cache, where later tasks and other nodes find them.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Seek},
    path::{Path, PathBuf},
};

use cluster_proto::{
    pb,
    transfer::{Blob, Source, blocking, copy, hash_file},
};
use cluster_task::layout::{AtPath, Glob, as_path};

use super::{Staging, cache::Pin, node_fault};

/// Which of a task's outputs are not uploaded.
#[derive(Clone)]
pub(super) struct KeepRule {
    except: Vec<(PathBuf, Option<Glob>)>,
}

/// An output that is too large to go inline.
pub(super) struct CachedOutput {
    pub(super) blob: Blob,
    /// Otherwise it is uploaded too, and the copy here only saves a download.
    pub(super) is_kept: bool,
}

impl KeepRule {
    pub(super) fn new(keep: &pb::Keep) -> Self {
        Self { except: keep.except.iter().map(|glob| Glob::split(as_path(glob))).collect() }
    }

    pub(super) fn keeps(&self, name: &Path) -> bool {
        !self.except.iter().any(|(folder, glob)| {
            let rest = name.strip_prefix(folder);
            rest.is_ok_and(|rest| glob.as_ref().is_none_or(|glob| glob.covers(rest)))
        })
    }
}

impl Staging {
    /// It takes the files out of scratch, so nothing may read them there afterwards.
    pub(super) async fn keep(&self, mut outputs: Vec<CachedOutput>) -> Result<(), pb::Outcome> {
        if outputs.is_empty() {
            return Ok(());
        }
        // Two names may lead to one file, which can be moved only once.
        let mut seen = HashSet::new();
        outputs.sort_by_key(|output| !output.is_kept);
        outputs.retain(|output| seen.insert(output.blob.hash));
        let mut pins = Vec::new();
        for CachedOutput { blob, is_kept } in outputs {
            if is_kept {
                pins.push(self.move_to_cache(blob).await?);
            } else if !self.0.transfers.is_local()
                && self.0.cache.could_keep(blob.size)
                && let Err(fault) = self.move_to_cache(blob).await
            {
                tracing::debug!("an output is not cached: {}", fault.detail);
            }
        }
        pins.into_iter().for_each(|pin| self.0.peers.keep_for_now(pin));
        self.0.cache.leave_room().await;
        Ok(())
    }

    async fn move_to_cache(&self, blob: Blob) -> Result<Pin, pb::Outcome> {
        let pin = self.0.cache.pin(blob.hash, blob.size);
        // The copy that is there may have been changed or deleted since it was last looked at.
        if pin.is_ready() && pin.open().await.is_some() {
            return Ok(pin);
        }
        let (into, partial) = self.0.cache.begin().await?;
        let moved = blocking(move || take(&blob, into, &partial).at(&*partial).map(|()| partial));
        pin.adopt(moved.await.map_err(|error| node_fault("keep an output as", error))?).await?;
        Ok(pin)
    }
}

/// `into` is the empty file at `path`.
fn take(blob: &Blob, mut into: File, path: &Path) -> io::Result<()> {
    let from = match &blob.source {
        Source::Finished(from) => match fs::rename(from, path) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => from,
            renamed => return renamed,
        },
        Source::File(from) => from,
        Source::Memory(_) => unreachable!("an output is a file"),
    };
    copy(&File::open(from)?, &into, blob.size, false)?;
    into.rewind()?;
    match hash_file(&into, blob.size)? == blob.hash {
        true => Ok(()),
        false => Err(io::Error::other("it changed after the task had ended")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_kept_unless_it_or_a_folder_above_it_is_excepted() {
        let except = ["all.vcf", "qc/*.txt", "report", "a[*]b"].map(Into::into).to_vec();
        let rule = KeepRule::new(&pb::Keep { except });
        for name in ["all.vcf", "qc/1.txt", "qc/2.txt/part", "report/deep/page", "a*b"] {
            assert!(!rule.keeps(Path::new(name)), "{name}");
        }
        for name in ["all.vcf.gz", "qc/1.bam", "reports/page", "axb"] {
            assert!(rule.keeps(Path::new(name)), "{name}");
        }
    }
}
