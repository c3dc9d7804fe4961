//! Prints each task's output exactly once, whether it arrives live or when the task has ended.

use std::collections::HashMap;

use bytes::Bytes;
use cluster_client::Client;
use cluster_proto::pb;

use super::{
    console::{Console, Stream},
    content::Contents,
    json::JsonLines,
    lines::Lines,
    results::Results,
};
use crate::{error::Result, render};

/// What each line starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tag {
    #[default]
    Nothing,
    Item,
    Node,
}

pub struct Printer {
    contents: Contents,
    job: u64,
    views: render::TaskViews,
    pipe: bool,
    tag: Tag,
    /// Either takes the place of the plain output.
    json: Option<JsonLines>,
    results: Option<Results>,
    console: Console,
    /// Tasks whose output has been shown in part, with the attempt that it came from.
    begun: HashMap<u64, (u32, [Lines; 2])>,
    mentioned_collected: bool,
}

impl Printer {
    pub fn new(client: &Client, job: &pb::Job, tag: Tag) -> Self {
        Self {
            contents: Contents::new(client, job),
            views: render::TaskViews::new(job),
            json: None,
            results: None,
            job: job.key,
            pipe: job.spec.as_ref().is_some_and(|spec| spec.pipe),
            tag,
            console: Console::default(),
            begun: HashMap::new(),
            mentioned_collected: false,
        }
    }

    pub fn in_json(self, job: &pb::Job, json: bool) -> Self {
        Self { json: json.then(|| JsonLines::new(job)), ..self }
    }

    pub(super) fn saving(self, results: Option<Results>) -> Self {
        Self { results, ..self }
    }

    /// Returns once the tasks' output has been written.
    pub async fn print_ended(&mut self, tasks: &[pb::Task]) -> Result<()> {
        for task in tasks {
            let begun = self.begun.remove(&task.number);
            let is_gone = self.pipe && task.collected;
            if is_gone && task.result.is_some() {
                self.mention_collected();
            }
            // What a skipped task printed is in the job that ran it.
            let result = task.result.as_ref().filter(|_| task.state() != pb::TaskState::Skipped);
            let nothing = pb::Content::default();
            let outputs @ [stdout, stderr] = [
                result
                    .filter(|_| !is_gone)
                    .map(|result| result.stdout.as_ref().unwrap_or(&nothing)),
                result.map(|result| result.stderr.as_ref().unwrap_or(&nothing)),
            ];
            if let Some(results) = &mut self.results {
                results.save(task, &self.views, outputs, &self.contents, self.pipe).await?;
            }
            if let Some(json) = &mut self.json {
                json.print(task, outputs, &self.contents, &mut self.console).await?;
                continue;
            }
            if result.is_none() || self.results.is_some() {
                continue;
            }
            if let Some((_, lines)) = begun.as_ref().filter(|begun| begun.0 != task.attempts) {
                mention_void_lines(task.number, lines);
            }
            let begun = begun.filter(|(attempt, _)| *attempt == task.attempts);
            let [out, err] = begun.map_or_else(|| self.lines_of(task), |(_, lines)| lines);
            if let Some(stdout) = stdout {
                self.print_rest(task.number, Stream::Stdout, stdout, out).await?;
            }
            if let Some(stderr) = stderr {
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
                _ => self.contents.client.find_task(self.job, task, false).await?,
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
            (Tag::Item, Some(_)) => {
                let step = self.views.step(task).map(str::as_bytes);
                let values = self.views.values(task).0.iter().map(|value| &value[..]);
                let words = Vec::from_iter(step.into_iter().chain(values));
                [&words.join(&b' ')[..], b"\t"].concat().into()
            }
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
        let whole = lines.is_plain() && lines.offset == 0;
        if whole
            && content.blob().is_some()
            && stream.takes_files()
            && let Some(path) = self.contents.local_path(task, content).await?
        {
            return self.console.copy_file(stream, path, content.size).await;
        }
        let mut pieces = self.contents.read(task, content, lines.offset);
        while content.size > 0
            && let Some(piece) = pieces.next().await?
        {
            if lines.is_plain() {
                self.console.write(stream, piece).await?;
            } else {
                lines.push(&piece, &mut self.console).await?;
            }
        }
        lines.finish(self.tag == Tag::Node, &mut self.console);
        Ok(())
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
