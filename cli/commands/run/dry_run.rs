//! `run --dry-run`: prints the tasks that would run, each with its reason.

use cluster_client::{Client, NewRun};
use cluster_proto::pb::{self, ReasonKind};
use serde::Serialize;

use crate::{
    error::{Exit, Result},
    render::{self, ItemView, TaskViews, printable},
};

#[derive(Serialize)]
struct Planned<'a> {
    step: Option<&'a str>,
    /// Absent while the step's tasks are not known.
    command: Option<String>,
    #[serde(flatten)]
    item: ItemView<'a>,
    reason: String,
    path: Option<String>,
}

pub async fn print(client: &Client, run: NewRun, json: bool, quiet: bool) -> Result<Exit> {
    let views = TaskViews::new(&pb::Job { spec: Some(run.spec.clone()), ..Default::default() });
    let mut is_empty = true;
    let print_page = |pb::DryRunResponse { tasks, notices }| {
        notices.iter().for_each(|notice| render::notice(quiet, printable(notice.as_bytes())));
        let mut lines = String::new();
        for pb::PlannedTask { item, reason } in tasks {
            let (task, reason) = (pb::Task { item, ..<_>::default() }, reason.unwrap_or_default());
            lines += &if json {
                as_json(&views, &task, &reason)?
            } else {
                as_text(&views, &task, &reason)
            };
            lines.push('\n');
            is_empty = false;
        }
        render::print(lines)
    };
    run.preview(client, print_page).await?;
    render::notice(quiet || !is_empty, "every task is done, so nothing would run");
    Ok(Exit::Success)
}

fn command(views: &TaskViews, task: &pb::Task, reason: &pb::Reason) -> Option<Vec<u8>> {
    (reason.kind() != ReasonKind::ListPending).then(|| views.command(task))
}

fn as_text(views: &TaskViews, task: &pb::Task, reason: &pb::Reason) -> String {
    let command = command(views, task, reason).unwrap_or_else(|| "…".into());
    let command = Vec::from_iter(command.split(|byte| *byte == b'\n').map(printable)).join(" ↵ ");
    let step = printable(views.step(task).unwrap_or_default().as_bytes());
    format!("{step}: {command}  # {}", describe(reason))
}

fn as_json(views: &TaskViews, task: &pb::Task, reason: &pb::Reason) -> Result<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    render::json_text(&Planned {
        step: views.step(task),
        command: command(views, task, reason).as_deref().map(text),
        item: views.item(task),
        reason: reason.kind().as_str_name().trim_start_matches("REASON_KIND_").to_lowercase(),
        path: (!reason.path.is_empty()).then(|| text(&reason.path)),
    })
}

fn describe(reason: &pb::Reason) -> String {
    let path = printable(&reason.path);
    match reason.kind() {
        ReasonKind::Unspecified => "it is not done".into(),
        ReasonKind::New => "it has not succeeded before".into(),
        ReasonKind::Always => "its step has always = true".into(),
        ReasonKind::Forced => "--force names its step".into(),
        ReasonKind::ForcedEarlier => "it has not succeeded since --force named its step".into(),
        ReasonKind::CommandsChanged => "its commands have changed".into(),
        ReasonKind::PathsChanged => "its `in` or `out` has changed".into(),
        ReasonKind::PositionChanged => "its position has changed".into(),
        ReasonKind::ShellChanged => "its shell has changed".into(),
        ReasonKind::ImageChanged => "its image has changed".into(),
        ReasonKind::EnvironmentChanged => "its `env` has changed".into(),
        ReasonKind::InputChanged if path.is_empty() => "an input has changed".into(),
        ReasonKind::InputChanged => format!("{path} has changed"),
        ReasonKind::ResultMissing => format!("{path} is missing"),
        ReasonKind::ResultChanged => format!("{path} is not what it made"),
        ReasonKind::OutputNeeded => format!("{path} is needed, and the cluster no longer has it"),
        ReasonKind::InputPending => format!("if {path} comes out different"),
        ReasonKind::ListPending => format!("its tasks are not known until {path} is made"),
    }
}
