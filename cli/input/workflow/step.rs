//! Reads a workflow's `[[step]]` tables.

use std::ops::Range;

use bytes::Bytes;
use cluster_proto::{limits, pb, pb::job_spec::NodeLimit};
use cluster_task::workflow::Key;

use crate::{
    error::Result,
    input::toml_file::Entry,
    render::printable,
    units::{parse_duration, parse_memory},
};

const STEP_KEYS: &str = "name, for, in, out, run, always, cpus, mem, max-mem, gpus, resources, \
                         jobs, timeout, retries, require, env, image";

#[derive(Default)]
pub struct StepSpans {
    name: Range<usize>,
    pub env: Range<usize>,
    image: Range<usize>,
    lists: Vec<Range<usize>>,
    inputs: Vec<Range<usize>>,
    outputs: Vec<Range<usize>>,
    commands: Vec<Range<usize>>,
}

impl StepSpans {
    pub fn of(&self, key: Key) -> &Range<usize> {
        let span = match key {
            Key::Name => None,
            Key::For(at) => self.lists.get(at),
            Key::In(at) => self.inputs.get(at),
            Key::Out(at) => self.outputs.get(at),
            Key::Run(at) => self.commands.get(at),
        };
        span.unwrap_or(&self.name)
    }
}

/// `lists` are the names of the workflow's.
pub fn read_all(entry: &Entry, lists: &[&str]) -> Result<(Vec<pb::JobSpec>, Vec<StepSpans>)> {
    let misshapen = || entry.error("expected a [[step]] table for each step");
    let tables = entry.value.as_array().ok_or_else(misshapen)?.iter();
    let steps = tables.map(|table| {
        let (mut step, mut spans) = (pb::JobSpec::default(), StepSpans::default());
        step.step = Some(Default::default());
        for entry in entry.file.entries(table.get_ref().as_table().ok_or_else(misshapen)?) {
            apply(&entry, lists, &mut step, &mut spans)?;
        }
        if !step.image.is_empty() {
            let named = step.surroundings.clone().unwrap_or_default().environment;
            step.run_in_image(step.image.clone(), named.iter().map(|entry| &entry[..]));
            // Its file is one more input.
            spans.inputs.push(spans.image.clone());
        }
        let missing = [("name", step.name.is_empty()), ("run", step.stages.is_empty())];
        if let Some((key, _)) = missing.iter().find(|(_, is_missing)| *is_missing) {
            return Err(entry
                .file
                .error(&table.span(), format!("`{key}` is missing from this step")));
        }
        let problem = match (step.given_memory_bytes(), step.max_memory_bytes) {
            (0, 1..) => "`max-mem` needs `mem`, the amount to start from",
            (first, most @ 1..) if most < first => "`max-mem` is less than `mem`",
            _ => return Ok((step, spans)),
        };
        Err(entry.file.error(&table.span(), problem))
    });
    steps.collect()
}

fn apply(
    entry: &Entry,
    lists: &[&str],
    step: &mut pb::JobSpec,
    spans: &mut StepSpans,
) -> Result<()> {
    if entry.key != "mem" && entry.apply_need(step.needs.get_or_insert_default())? {
        return Ok(());
    }
    match entry.key {
        "name" => (step.name, spans.name) = (entry.text()?.to_owned(), entry.span.clone()),
        "for" => {
            step.step.get_or_insert_default().lists = places_of_lists(entry, lists)?;
            spans.lists = entry.spans();
        }
        "in" => {
            step.files.get_or_insert_default().inputs = entry.texts("paths")?;
            spans.inputs = entry.spans();
        }
        "out" => {
            step.files.get_or_insert_default().outputs = entry.texts("paths")?;
            spans.outputs = entry.spans();
        }
        "run" => {
            let stage = |template| pb::Stage { template, ..Default::default() };
            step.stages = entry.texts("commands")?.into_iter().map(stage).collect();
            spans.commands = entry.spans();
        }
        "always" => step.step.get_or_insert_default().always = entry.flag()?,
        "mem" => step.needs.get_or_insert_default().memory_bytes = entry.quantity(parse_memory)?,
        "max-mem" => {
            let max_memory_bytes = Some(entry.quantity(parse_memory)?);
            step.apply(&pb::Settings { max_memory_bytes, ..Default::default() });
        }
        "jobs" => match entry.count(1)? {
            tasks @ ..=limits::TASKS_PER_NODE => {
                step.node_limit = Some(NodeLimit::TasksPerNode(tasks))
            }
            _ => return Err(entry.error(format!("it may be at most {}", limits::TASKS_PER_NODE))),
        },
        "timeout" => match entry.quantity(parse_duration)?.as_micros() as u64 {
            0 => return Err(entry.error("it must be more than 0")),
            micros => step.timeout_micros = micros,
        },
        "retries" => step.retries = entry.count(0)?,
        "require" => {
            let label = |label: Bytes| String::from_utf8_lossy(&label).into_owned();
            step.required_labels = entry.texts("labels")?.into_iter().map(label).collect();
        }
        "env" => {
            step.surroundings.get_or_insert_default().environment = variables(entry)?;
            spans.env = entry.span.clone();
        }
        "image" => {
            step.image = entry.image()?;
            if step.image_is_file() && step.image.iter().any(|byte| b"*?[".contains(byte)) {
                return Err(entry.error("it names one file, and takes no glob"));
            }
            spans.image = entry.span.clone();
        }
        _ => return Err(entry.unknown(STEP_KEYS)),
    }
    Ok(())
}

fn places_of_lists(entry: &Entry, lists: &[&str]) -> Result<Vec<u32>> {
    let place = |name: Bytes| {
        let place = lists.iter().position(|list| list.as_bytes() == name);
        place.map(|place| place as u32).ok_or_else(|| {
            entry.error(format!("there is no list `{}`", printable(&name))).hint(match lists {
                [] => "add it under [lists]".to_owned(),
                _ => format!("the lists are {}", printable(lists.join(", ").as_bytes())),
            })
        })
    };
    entry.texts("lists' names")?.into_iter().map(place).collect()
}

/// A table of values, or a list of what `--env` takes.
fn variables(entry: &Entry) -> Result<Vec<Bytes>> {
    let Some(table) = entry.value.as_table() else { return entry.texts("variables") };
    let variable = |variable: Entry| match variable.key {
        name if name.is_empty() || name.contains('=') => {
            Err(variable.error("it is no variable's name"))
        }
        name => Ok(format!("{name}={}", variable.scalar()?).into()),
    };
    entry.file.entries(table).map(variable).collect()
}
