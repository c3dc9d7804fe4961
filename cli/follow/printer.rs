//! Prints each task's output exactly once, whether it arrives live or when the task has ended.

use std::collections::HashMap;

use bytes::Bytes;
use cluster_client::Client;
use cluster_proto::{pb, transfer::TransferError, transport};
use futures_util::TryStreamExt;
use tonic::Status;

use super::{
    console::{Console, Stream},
    lines::Lines,
};
use crate::{
    error::{Error, Result},
    render,
};

/// What each line starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tag {
    #[default]
    Nothing,
    Item,
    Node,
}

pub struct Printer {
    client: Client,
    job: u64,
    pipe: bool,
    tag: Tag,
    console: Console,
    /// Tasks whose output has been shown in part, with the attempt that it came from.
    begun: HashMap<u64, (u32, [Lines; 2])>,
    mentioned_collected: bool,
}

impl Printer {
    pub fn new(client: &Client, job: &pb::Job, tag: Tag) -> Self {
        Self {
            client: client.clone(),
            job: job.key,
            pipe: job.spec.as_ref().is_some_and(|spec| spec.pipe),
            tag,
            console: Console::default(),
            begun: HashMap::new(),
            mentioned_collected: false,
        }
    }

    /// Returns once the tasks' output has been written.
    pub async fn print_ended(&mut self, tasks: &[pb::Task]) -> Result<()> {
        for task in tasks {
            let begun = self.begun.remove(&task.number);
            let Some(result) = &task.result else { continue };
            if let Some((_, lines)) = begun.as_ref().filter(|begun| begun.0 != task.attempts) {
                mention_void_lines(task.number, lines);
            }
            let begun = begun.filter(|(attempt, _)| *attempt == task.attempts);
            let [out, err] = begun.map_or_else(|| self.lines_of(task), |(_, lines)| lines);
            if self.pipe && task.collected {
                self.mention_collected();
            } else if let Some(stdout) = &result.stdout {
                self.print_rest(task.number, Stream::Stdout, stdout, out).await?;
            }
            if let Some(stderr) = &result.stderr {
                self.print_rest(task.number, Stream::Stderr, stderr, err).await?;
            }
        }
        self.console.flush().await
    }

    /// Returns false if a piece before this one is missing.
    pub async fn print_live(&mut self, piece: &pb::LiveOutput) -> Result<bool> {
        let pb::AttemptId { task, attempt, .. } = piece.attempt.unwrap_or_default();
        if self.begun.get(&task).is_none_or(|(known, _)| *known < attempt) {
            let described = match self.tag {
                Tag::Nothing => pb::Task::default(),
                _ => self.client.find_task(self.job, task, false).await?,
            };
            let earlier = self.begun.insert(task, (attempt, self.lines_of(&described)));
            if let Some((_, lines)) = earlier {
                mention_void_lines(task, &lines);
            }
        }
        let Some((_, lines)) = self.begun.get_mut(&task).filter(|(known, _)| *known == attempt)
        else {
            return Ok(true);
        };
        let lines = &mut lines[usize::from(piece.stderr)];
        let Some(seen) = lines.offset.checked_sub(piece.offset) else { return Ok(false) };
        lines.push(piece.data.get(seen as usize..).unwrap_or_default(), &mut self.console).await?;
        self.console.flush().await.map(|()| true)
    }

    fn lines_of(&self, task: &pb::Task) -> [Lines; 2] {
        let tag: Bytes = match (self.tag, &task.item) {
            (Tag::Item, _) if self.pipe => format!("{}\t", task.number).into(),
            (Tag::Item, Some(item)) => [&item.values.join(&b' ')[..], b"\t"].concat().into(),
            (Tag::Node, Some(item)) => format!("{}: ", item.node).into(),
            _ => Bytes::new(),
        };
        Stream::BOTH.map(|stream| Lines::new(stream, tag.clone()))
    }

    async fn print_rest(
        &mut self,
        task: u64,
        stream: Stream,
        content: &pb::Content,
        mut lines: Lines,
    ) -> Result<()> {
        let owner = pb::AttemptId { job: self.job, task, attempt: 0 };
        loop {
            match self.transfer(owner, stream, content, &mut lines).await? {
                Ok(()) => break,
                Err(status) if transport::is_transient(&status) => drop(self.client.reach().await?),
                Err(status) => {
                    let why = status.message();
                    return Err(Error::cluster(format!("cannot read task {task}'s output: {why}")));
                }
            }
        }
        lines.finish(self.tag == Tag::Node, &mut self.console);
        Ok(())
    }

    /// The outer error is the console's; the inner, the cluster's.
    async fn transfer(
        &mut self,
        owner: pb::AttemptId,
        stream: Stream,
        content: &pb::Content,
        lines: &mut Lines,
    ) -> Result<Result<(), Status>> {
        let transfers = self.client.transfers();
        let whole = lines.is_plain() && lines.offset == 0;
        if let Some(hash) = content.blob().filter(|_| whole && stream.takes_files()) {
            match transfers.local_path(owner, hash).await {
                Ok(Some(path)) => {
                    return self.console.copy_file(stream, path, content.size).await.map(Ok);
                }
                Ok(None) => {}
                Err(error) => return Ok(Err(TransferError::into(error))),
            }
        }
        let mut chunks = transfers.open(owner, content, lines.offset.min(content.size));
        loop {
            match chunks.try_next().await {
                Ok(Some(chunk)) if lines.is_plain() => {
                    lines.offset += chunk.len() as u64;
                    self.console.write(stream, chunk).await?;
                }
                Ok(Some(chunk)) => lines.push(&chunk, &mut self.console).await?,
                ended => return Ok(ended.map(drop)),
            }
        }
    }

    fn mention_collected(&mut self) {
        let text = "warning: leaving out blocks that were printed before; --pipe keeps no copy";
        render::notice(std::mem::replace(&mut self.mentioned_collected, true), text);
    }
}

/// What an earlier attempt printed live cannot be taken back.
fn mention_void_lines(task: u64, [stdout, _]: &[Lines; 2]) {
    if stdout.has_printed() {
        let problem = "so the output also has lines of an attempt that does not count";
        render::notice(false, format!("warning: task {task} started again, {problem}"));
    }
}
