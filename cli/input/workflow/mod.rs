//! Reads a workflow's file and its lists, and names the line of any mistake in them.

mod columns;
mod lists;
mod step;

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::{paths::path_bytes, pb};
use cluster_task::workflow::{Key, Mistake, Place};

use self::step::StepSpans;
use super::{
    notices::Notices,
    sources::unreadable,
    toml_file::{Entry, TomlFile},
};
use crate::{
    error::{Error, Result},
    render::printable,
};

pub const DEFAULT_FILE: &str = "workflow.toml";
const FILE_KEYS: &str = "out, lists, step";

pub struct Workflow {
    /// A step's `environment` is as the user wrote it, so an entry may be only a name.
    pub spec: pb::JobSpec,
    /// The values of each list, row after row.
    pub rows: Vec<Vec<Bytes>>,
    pub places: Places,
}

/// Where the parts of a workflow are in its file.
pub struct Places {
    file: TomlFile,
    spans: Spans,
}

#[derive(Default)]
struct Spans {
    lists: Vec<Range<usize>>,
    results: Vec<Range<usize>>,
    steps: Vec<StepSpans>,
}

impl Places {
    pub fn explain(&self, Mistake { place, problem, hint }: Mistake) -> Error {
        let Spans { lists, results, steps } = &self.spans;
        let span = match place {
            Place::Workflow | Place::AlsoResult(_) => None,
            Place::List(list) => lists.get(list),
            Place::Result(result) => results.get(result),
            Place::Step(step, key) => steps.get(step).map(|spans| spans.of(key)),
        };
        let problem = printable(problem.as_bytes());
        let error = match (span, place) {
            (Some(span), _) => self.file.error(span, problem),
            (None, Place::AlsoResult(_)) => Error::usage(format!("--get: {problem}")),
            (None, _) => Error::usage(format!("{}: {problem}", self.file.name)),
        };
        Error { hint: hint.map(|hint| printable(hint.as_bytes())), ..error }
    }

    /// For something wrong with a step as a whole.
    pub fn in_step(&self, step: usize, error: Error) -> Error {
        let place = Place::Step(step, Key::Name);
        self.explain(Mistake { place, problem: error.message, hint: error.hint })
    }

    pub fn in_env(&self, step: usize, error: Error) -> Error {
        Error { hint: error.hint, ..self.file.error(&self.spans.steps[step].env, error.message) }
    }
}

pub fn read(path: &Path, notices: &Notices) -> Result<Workflow> {
    let file = TomlFile::read(path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let directory: PathBuf =
        fs::canonicalize(folder.join(".")).map_err(|error| unreadable(&file.name, error))?;
    let (mut spec, mut spans, mut rows) = (pb::JobSpec::default(), Spans::default(), Vec::new());
    let mut workflow = pb::Workflow { directory: path_bytes(&directory), ..Default::default() };

    let table = file.parse()?;
    let (mut lists, mut steps) = (Vec::new(), None);
    for entry in file.entries(table.get_ref()) {
        match entry.key {
            "out" => {
                (workflow.results, spans.results) = (entry.texts("paths")?, entry.spans());
                if workflow.results.is_empty() {
                    return Err(entry.error("it is empty, so nothing would come home"));
                }
            }
            "lists" => lists = Vec::from_iter(file.entries(entry.table("a [lists] table")?)),
            "step" => steps = Some(entry),
            _ => return Err(entry.unknown(FILE_KEYS)),
        }
    }
    let names = Vec::from_iter(lists.iter().map(|list: &Entry| list.key));
    if let Some(entry) = steps {
        (spec.steps, spans.steps) = step::read_all(&entry, &names)?;
    }
    if spec.steps.is_empty() {
        return Err(Error::usage(format!("{} has no step", file.name))
            .hint("add a [[step]] table with name = \"NAME\" and run = \"COMMAND\""));
    }
    for (index, entry) in lists.iter().enumerate() {
        let wanted = || columns::wanted_columns(&spec.steps, &lists, index);
        let (list, values) = lists::read(entry, folder, &directory, wanted, notices)?;
        workflow.lists.push(list);
        spans.lists.push(entry.span.clone());
        rows.push(values);
    }
    spec.workflow = Some(workflow);

    drop(lists);
    drop(table);
    Ok(Workflow { spec, rows, places: Places { file, spans } })
}
