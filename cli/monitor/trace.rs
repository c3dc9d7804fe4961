//! Writes a job's timeline in the Trace Event format, which Perfetto opens: a process for each
//! node, and a thread for each lane.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use cluster_proto::pb;
use serde_json::{Value, json};

use super::lanes::{Bar, Lane, Lanes, Track};
use crate::render;

pub struct Trace<W> {
    lanes: Lanes,
    events: Events<W>,
}

impl<W: Write> Trace<W> {
    pub fn new(job: &pb::Job, mut out: W) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
        let spec = job.spec.clone().unwrap_or_default();
        let events = Events {
            out,
            is_empty: true,
            stage_names: stage_labels(&spec),
            origin: job.submitted_unix_micros,
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
        };
        Ok(Self { lanes: Lanes::new(job), events })
    }

    pub fn add(&mut self, tasks: &[pb::Task]) -> io::Result<()> {
        tasks.iter().for_each(|task| self.lanes.add_ended(task));
        self.lanes.settled().try_for_each(|bar| self.events.write_bar(&bar))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.lanes.finish().try_for_each(|bar| self.events.write_bar(&bar))?;
        self.events.out.write_all(b"\n]}\n")?;
        self.events.out.flush()
    }
}

/// What to call each stage's bars.
pub fn stage_labels(spec: &pb::JobSpec) -> Vec<String> {
    let label = |(index, stage): (usize, &pb::Stage)| match stage.name.as_str() {
        "" => render::excerpt(&stage.template, 32),
        _ => render::stage_name(spec, index),
    };
    match spec.stages.as_slice() {
        [] if !spec.steps.is_empty() => {
            spec.steps.iter().map(|step| render::printable(step.name.as_bytes())).collect()
        }
        [] => vec!["command".to_owned()],
        stages => stages.iter().enumerate().map(label).collect(),
    }
}

struct Events<W> {
    out: W,
    is_empty: bool,
    stage_names: Vec<String>,
    origin: i64,
    /// Ids come from one series, since a thread with a process's id is taken for its main thread.
    processes: BTreeMap<String, usize>,
    threads: BTreeMap<Lane, (usize, usize)>,
}

impl<W: Write> Events<W> {
    fn write_bar(&mut self, bar: &Bar) -> io::Result<()> {
        let (process, thread) = self.ids(&bar.lane)?;
        // Perfetto colours a slice by its name.
        let name = match bar.lane.track {
            Track::Download => "download",
            Track::Upload => "upload",
            Track::Slot | Track::Running => {
                self.stage_names.get(bar.stage).map_or("", String::as_str)
            }
        };
        self.write(json!({
            "ph": "X",
            "name": if bar.failed { format!("{name} (failed)") } else { name.to_owned() },
            "cat": bar.lane.track,
            "pid": process,
            "tid": thread,
            "ts": bar.span.start.saturating_sub(self.origin).max(0),
            "dur": bar.span.micros(),
            "args": { "task": bar.task },
        }))
    }

    /// Names a lane and its node when they first appear.
    fn ids(&mut self, lane: &Lane) -> io::Result<(usize, usize)> {
        if let Some(ids) = self.threads.get(lane) {
            return Ok(*ids);
        }
        let name = |kind: &str, process: usize, thread: usize, name: &str| json!({ "ph": "M", "name": kind, "pid": process, "tid": thread, "args": { "name": name } });
        if !self.processes.contains_key(&lane.node) {
            let process = self.next_id();
            self.processes.insert(lane.node.clone(), process);
            self.write(name("process_name", process, process, &lane.node))?;
        }
        let (process, thread) = (self.processes[&lane.node], self.next_id());
        self.threads.insert(lane.clone(), (process, thread));
        self.write(name("thread_name", process, thread, &lane.label()))?;
        Ok((process, thread))
    }

    fn next_id(&self) -> usize {
        self.processes.len() + self.threads.len() + 1
    }

    fn write(&mut self, event: Value) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        write!(self.out, "{separator}\n{event}")
    }
}
