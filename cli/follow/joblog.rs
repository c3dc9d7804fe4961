//! `--joblog`: a row for each task that ran, in GNU parallel's columns.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use cluster_client::steps::ByStep;
use cluster_proto::pb;
use cluster_task::template::{Templates, Values};

use crate::error::{Error, Result};

const HEADINGS: &str =
    "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n";

const STDOUT: &str = "-";

pub struct JobLog {
    path: PathBuf,
    file: File,
}

impl JobLog {
    /// A path that starts with `+` is appended to, and `-` is standard output.
    pub fn create(path: &Path) -> Result<Self> {
        let appended = path.as_os_str().as_bytes().strip_prefix(b"+");
        let path = appended.map_or(path, cluster_task::layout::as_path).to_owned();
        let open = || {
            if path == Path::new(STDOUT) {
                let mut file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
                return file.write_all(HEADINGS.as_bytes()).map(|()| file);
            }
            let mut options = File::options();
            options.create(true).write(true).append(appended.is_some());
            let mut file = options.truncate(appended.is_none()).open(&path)?;
            if file.metadata()?.len() == 0 {
                file.write_all(HEADINGS.as_bytes())?;
            }
            Ok(file)
        };
        let file = open().map_err(|error| Error::usage(unwritable(&path, &error)))?;
        Ok(Self { path, file })
    }

    pub fn add(&mut self, templates: &ByStep<Templates>, tasks: &[pb::Task]) -> Result<()> {
        let mut rows = Vec::new();
        for task in tasks.iter().filter(|task| task.state() != pb::TaskState::Skipped) {
            if let Some((result, templates)) = task.result.as_ref().zip(templates.of(task)) {
                rows.extend(row(templates, task, result));
            }
        }
        self.file.write_all(&rows).map_err(|error| {
            if self.path == Path::new(STDOUT) {
                Error::stdout(error)
            } else {
                Error::failure(unwritable(&self.path, &error))
            }
        })
    }
}

fn row(templates: &Templates, task: &pb::Task, result: &pb::TaskResult) -> Vec<u8> {
    let outcome = result.outcome.clone().unwrap_or_default();
    // An older agent does not say which signal ended a task that timed out.
    let unsaid = if outcome.cause() == pb::Cause::TimedOut { libc::SIGTERM } else { 0 };
    let signal = outcome.signal.unwrap_or(unsaid);
    // As in GNU parallel, a signal goes with 0, and a failure with no status of its own is -1.
    let status = match outcome.exit_code {
        _ if task.state().is_done() || outcome.cause() == pb::Cause::Signalled => 0,
        Some(code) if code != 0 => code,
        _ => -1,
    };
    let seconds = result.wall_micros() as f64 / 1e6;
    let started = (task.unix_micros as f64 - result.upload_micros as f64) / 1e6 - seconds;
    let printed: u64 = [&result.stdout, &result.stderr].into_iter().flatten().map(|c| c.size).sum();
    let received = printed + result.outputs.iter().map(pb::File::size).sum::<u64>();
    let (number, node, sent) = (task.number, &task.node, result.bytes_in);
    let mut row = format!(
        "{number}\t{node}\t{started:.3}\t{seconds:10.3}\t{sent}\t{received}\t{status}\t{signal}\t"
    )
    .into_bytes();
    let values = task.item.as_ref().map_or(&[][..], |item| &item.values);
    let slot = result.stages.first().map_or(0, |stage| stage.slot);
    let command = templates.display(&Values { values, task: number, slot }).unwrap_or_default();
    // GNU parallel too keeps a row on one line this way.
    row.extend(command.into_iter().map(|byte| if byte == b'\n' { 0 } else { byte }));
    row.push(b'\n');
    row
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write the job log {}: {error}", path.display())
}
