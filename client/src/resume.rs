//! Decides what a resumed job skips: tasks whose commands and input an earlier job has done.

use std::{collections::HashMap, sync::Arc};

use cluster_proto::pb::{self, TaskState};
use cluster_task::template::{OutputPattern, Templates, Values};

use crate::{Client, Notice, Result, inputs};

/// Half of a BLAKE3 hash, which is plenty, and keeps a million of them small.
type Fingerprint = [u8; 16];

pub struct Resume {
    /// How often the earlier job did each piece of work, less the times that it has been claimed.
    done: HashMap<Fingerprint, u32>,
    /// The new job's.
    templates: Arc<Templates>,
}

impl Resume {
    pub async fn load(client: &Client, selector: &str, templates: Arc<Templates>) -> Result<Self> {
        let job = client.find_job(selector).await?;
        if !job.finished {
            client.notify(Notice::ResumedJobUnfinished { job: job.id });
        }
        let spec = job.spec.unwrap_or_default();
        let earlier = Templates::parse(&spec)?;
        let mut resume = Self { done: HashMap::new(), templates };
        let mut pages = client.pages(pb::ListTasksRequest {
            job: job.key,
            states: vec![TaskState::Succeeded.into(), TaskState::Skipped.into()],
            with_content: spec.pipe,
            ..Default::default()
        });
        let mut printing_blocks = 0;
        while let Some(tasks) = pages.next().await? {
            for task in tasks.iter().filter(|task| was_delivered(task)) {
                // What a block printed is its result, and the new job's output would lack it.
                if spec.pipe && printed(task) {
                    printing_blocks += 1;
                    continue;
                }
                let Some(item) = &task.item else { continue };
                if let Some(work) = fingerprint(&earlier, task.number, item, &task.input_digest) {
                    *resume.done.entry(work).or_default() += 1;
                }
            }
        }
        if printing_blocks > 0 {
            client.notify(Notice::PrintedBlocksRunAgain { blocks: printing_blocks });
        }
        Ok(resume)
    }

    /// Whether a task of the new job is done already. Each earlier success excuses only one task.
    pub fn claim(&mut self, task: u64, item: &pb::Item, input_digest: &[u8]) -> bool {
        let work = fingerprint(&self.templates, task, item, input_digest);
        match work.and_then(|work| self.done.get_mut(&work)) {
            Some(left @ 1..) if inputs::outputs_present(&self.templates, task, &item.values) => {
                *left -= 1;
                true
            }
            _ => false,
        }
    }
}

/// A file that is on disk is not a task's output if nobody ever collected that output.
fn was_delivered(task: &pb::Task) -> bool {
    task.collected || task.result.as_ref().is_none_or(|result| result.outputs.is_empty())
}

fn printed(task: &pb::Task) -> bool {
    task.result.as_ref().and_then(|result| result.stdout.as_ref()).is_some_and(|out| out.size > 0)
}

fn fingerprint(
    templates: &Templates,
    task: u64,
    item: &pb::Item,
    input_digest: &[u8],
) -> Option<Fingerprint> {
    // Which slot a task happens to get is no part of its work.
    let values = Values { values: &item.values, task, slot: 1 };
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &[u8]| {
        hasher.update(&part.len().to_le_bytes()).update(part);
    };
    add(&templates.display(&values).ok()?);
    add(input_digest);
    if let Some(block) = &item.stdin {
        add(block.blob().unwrap_or_else(|| blake3::hash(&block.inline)).as_bytes());
    }
    for OutputPattern::Path(path) | OutputPattern::Glob(path) in templates.outputs(&values).ok()? {
        add(&path);
    }
    hasher.finalize().as_bytes().first_chunk().copied()
}
