//! Turns a job's templates and an item's values into commands and paths.
//!
//! A template is read once per job, by a scanner that knows the shell's quoting, so that each
//! value can be written in the way that keeps it text at the place where it lands.

mod error;
mod part;
mod path;
mod placeholder;
mod quote;
mod respell;
mod rewrite;
mod rule;
mod scan;
mod script;
mod stray;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use self::{
    error::TemplateError, quote::quote, respell::line as respell_line, rule::Evaluation,
    stray::Stray,
};
use self::{
    part::Part,
    path::PathTemplate,
    placeholder::{Placeholder, Syntax},
    script::Script,
};
pub(crate) use self::{path::push_escaped, placeholder::Span};
use cluster_proto::pb;

/// What one task's commands and paths may come to in all, with their values filled in.
pub const EXPANDED_BYTES: usize = 16 << 20;
const PIPEFAIL: &[u8] = b"set -o pipefail; ";

/// Whether `text` would have a placeholder if it were a template.
pub fn contains_placeholder(text: &[u8], options: &pb::TemplateOptions) -> bool {
    let syntax = Syntax::new(options.clone());
    (0..text.len()).any(|at| syntax.find(text, at).is_some())
}

/// The template as it will run, which is how to send it: an older agent would not respell it.
pub fn respell_template(
    text: &[u8],
    options: &pb::TemplateOptions,
) -> Result<Bytes, TemplateError> {
    respell::template(text, &Syntax::new(options.clone())).map(|text| text.into_owned().into())
}

/// Counts what a task would expand to, before any of it is built.
#[derive(Default)]
struct Budget {
    spent: usize,
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), TemplateError> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > EXPANDED_BYTES { Err(TemplateError::TooLarge) } else { Ok(()) }
    }
}

/// Whether a command, or a variable or function that it is sent, names the task's number.
pub fn names_task_number(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"CLUSTER_TASK").is_some()
}

/// What placeholders stand for in one task.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    pub values: &'a [Bytes],
    pub task: u64,
    pub slot: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutputPattern {
    Path(Vec<u8>),
    /// The template held a glob. Values in it are escaped as `[*]`, `[?]` and `[[]`.
    Glob(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputPath {
    pub text: Vec<u8>,
    /// If the template held a glob, the same with its values escaped as in an output.
    pub glob: Option<Vec<u8>>,
}

impl InputPath {
    /// One that holds no item, such as a shared file.
    pub fn fixed(path: &[u8]) -> Self {
        let glob = path.iter().any(|byte| b"*?[".contains(byte)).then(|| path.to_vec());
        Self { text: path.to_vec(), glob }
    }
}

#[derive(Clone, Debug)]
pub struct Templates {
    stages: Vec<Script>,
    inputs: Vec<PathTemplate>,
    outputs: Vec<PathTemplate>,
    /// Places in `outputs`.
    logs: Vec<u32>,
    pipefail: bool,
    default_shell: bool,
    /// The item goes to a resident, as a line.
    item_is_line: bool,
}

impl Templates {
    pub fn parse(spec: &pb::JobSpec) -> Result<Self, TemplateError> {
        let options = spec.template_options.clone().unwrap_or_default();
        let has_item = !spec.pipe && !options.once && !options.step_paths && !spec.has_residents();
        let syntax = Syntax::new(options);
        let paths = |templates: &[Bytes]| -> Result<Vec<_>, _> {
            templates.iter().map(|text| PathTemplate::parse(text, &syntax)).collect()
        };
        let (inputs, outputs) = match &spec.files {
            Some(files) => (paths(&files.inputs)?, paths(&files.outputs)?),
            None => (Vec::new(), Vec::new()),
        };
        let append = spec.stages.len() == 1
            && has_item
            && !inputs.iter().chain(&outputs).any(PathTemplate::has_placeholder);
        let stages = spec
            .stages
            .iter()
            .map(|stage| Script::parse(&stage.template, &syntax, append))
            .collect::<Result<Vec<_>, _>>()?;
        let surroundings = spec.surroundings.as_ref();
        Ok(Self {
            pipefail: stages.len() > 1 || !outputs.is_empty(),
            default_shell: surroundings.is_none_or(|around| around.shell.is_empty()),
            item_is_line: spec.resident() == pb::Resident::Lines,
            stages,
            inputs,
            outputs,
            logs: spec.files.as_ref().map_or(Vec::new(), |files| files.logs.clone()),
        })
    }

    /// What to give the shell for a result of `expand`.
    pub fn for_shell(&self, mut script: Vec<u8>) -> Vec<u8> {
        // A shell that lacks the option fails on it, which is right only if there is a pipe.
        let has_pipe = || script.split(|byte| *byte != b'|').any(|bars| bars.len() % 2 == 1);
        if self.pipefail && (self.default_shell || has_pipe()) {
            script.splice(..0, PIPEFAIL.iter().copied());
        }
        script
    }

    /// A task's commands for people to read, a line for each stage.
    pub fn display(&self, values: &Values) -> Result<Vec<u8>, TemplateError> {
        let mut text = self.expand(0, values)?;
        if self.item_is_line {
            text.extend([&b" <<<"[..], &quote(&values.values.join(&b'\t'))].concat());
        }
        for stage in 1..self.stages.len() {
            text.push(b'\n');
            text.extend(self.expand(stage, values)?);
            Budget::default().spend(text.len())?;
        }
        Ok(text)
    }

    /// The paths that a task reads. A template with `{}` gives one for each of the item's values.
    pub fn inputs(&self, values: &Values) -> Result<Vec<Vec<u8>>, TemplateError> {
        let (mut paths, mut budget) = (Vec::new(), Budget::default());
        for template in &self.inputs {
            template.check(values.values, &mut budget)?;
            paths.extend(template.expand(values, false)?);
        }
        Ok(paths)
    }

    /// Like `inputs`, with what each means as a glob, and without any that is one empty cell.
    pub fn input_paths(&self, values: &Values) -> Result<Vec<InputPath>, TemplateError> {
        let (mut paths, mut budget) = (Vec::new(), Budget::default());
        for template in &self.inputs {
            template.check(values.values, &mut budget)?;
            let globs = template.has_glob().then(|| template.expand(values, true)).transpose()?;
            let mut globs = globs.into_iter().flatten();
            let texts = template.expand(values, false)?.into_iter();
            let texts =
                texts.filter(|text| !(text.is_empty() && template.is_empty_cell(values.values)));
            paths.extend(texts.map(|text| InputPath { text, glob: globs.next() }));
        }
        Ok(paths)
    }

    pub fn has_empty_input(&self, values: &[Bytes]) -> bool {
        self.inputs.iter().any(|template| template.is_empty_cell(values))
    }

    /// For each of `outputs`, whether it is a log.
    pub fn logs(&self, values: &Values) -> Result<Vec<bool>, TemplateError> {
        let mut logs = Vec::new();
        for (at, template) in (0..).zip(&self.outputs) {
            let count = template.expand(values, false)?.len();
            logs.extend(std::iter::repeat_n(self.logs.contains(&at), count));
        }
        Ok(logs)
    }

    pub fn outputs(&self, values: &Values) -> Result<Vec<OutputPattern>, TemplateError> {
        let (mut patterns, mut budget) = (Vec::new(), Budget::default());
        for template in &self.outputs {
            template.check(values.values, &mut budget)?;
            let glob = template.has_glob();
            let pattern = if glob { OutputPattern::Glob } else { OutputPattern::Path };
            patterns.extend(template.expand(values, glob)?.into_iter().map(pattern));
        }
        Ok(patterns)
    }

    /// Finds what would keep an item from fitting the templates, without building any command.
    pub fn check(&self, values: &[Bytes]) -> Result<(), TemplateError> {
        self.size(values).map(drop)
    }

    /// Like `check`, and gives the most that the task's commands and paths come to.
    pub fn size(&self, values: &[Bytes]) -> Result<usize, TemplateError> {
        let budget = &mut Budget::default();
        self.stages.iter().try_for_each(|stage| stage.check(values, budget))?;
        self.inputs.iter().chain(&self.outputs).try_for_each(|path| path.check(values, budget))?;
        if self.inputs.iter().any(|path| path.slips_to_root(values) && path.has_glob()) {
            return Err(TemplateError::GlobFromRoot);
        }
        Ok(budget.spent)
    }

    /// Whether `{choose_k}` and `{uniq}` let this combination of values through.
    pub fn keeps(&self, values: &[Bytes]) -> bool {
        self.parts().all(|part| !matches!(part, Part::Filtered(filter) if !filter.passes(values)))
    }

    pub fn rewrites_values(&self) -> bool {
        self.parts().any(Part::is_rewritten)
    }

    /// Whether each placeholder like `{#prefix}` does to the values that `place_values` gave what
    /// it would to the item's own, so that the results differ only in the parts that were placed.
    pub fn rewrites_alike(&self, item: &[Bytes], placed: &[Bytes]) -> bool {
        self.placeholders().all(|placeholder| {
            let (Ok((own, part)), Ok((placed, _))) =
                (placeholder.select(item), placeholder.select(placed))
            else {
                return true;
            };
            !part.is_rewritten()
                || own.iter().zip(placed).all(|(own, placed)| {
                    let texts = [part.of(own), part.of(placed)];
                    let [own, placed] =
                        texts.each_ref().map(|text| text.split(|byte| *byte == b'/'));
                    own.clone().count() == placed.clone().count()
                        && own
                            .zip(placed)
                            .all(|(own, placed)| own == placed || matches!(own, b"" | b".."))
                })
        })
    }

    /// Whether a value that passed `check` means more than its text to a second shell that a
    /// command starts, as in `sh -c 'rm {}'`.
    pub fn reinterprets(&self, values: &[Bytes]) -> bool {
        self.stages.iter().any(|stage| stage.reinterprets(values))
    }

    /// Whether a placeholder takes a part of a value that has none, as `{/}` does of `dir/`.
    pub fn takes_empty_part(&self, values: &[Bytes]) -> bool {
        self.placeholders().flat_map(|placeholder| placeholder.select(values)).any(
            |(selected, part)| {
                selected.iter().any(|value| !value.is_empty() && part.of(value).is_empty())
            },
        )
    }

    /// A file that every task's command would overwrite, as with `sort {} >sorted`.
    pub fn fixed_output(&self) -> Option<&[u8]> {
        self.stages.iter().find_map(Script::fixed_output)
    }

    /// Whether any command or path depends on an item's values.
    pub fn uses_values(&self) -> bool {
        self.placeholders().any(|placeholder| placeholder.part().is_some())
    }

    /// Whether a placeholder stands for all of an item's values, however many there are.
    pub fn uses_all_values(&self) -> bool {
        self.placeholders().any(Placeholder::is_item)
    }

    /// Whether a placeholder picks one of an item's values, by its number or name.
    pub fn picks_values(&self) -> bool {
        self.placeholders().any(|placeholder| matches!(placeholder, Placeholder::Column { .. }))
    }

    /// Whether `TemplateOptions.tasks` makes a difference, once that is 10 or more.
    pub fn uses_total(&self) -> bool {
        self.placeholders().any(|placeholder| {
            matches!(placeholder, Placeholder::Total(_) | Placeholder::Task { digits: 2.. })
        })
    }

    /// Whether any command or path depends on an item's value at this index.
    pub fn uses_column(&self, column: usize) -> bool {
        self.placeholders().any(|placeholder| match placeholder {
            Placeholder::Column { index, .. } => *index == column,
            _ => placeholder.is_item(),
        })
    }

    /// Whether the task for this item might do something else at another position in its job.
    /// What a program reads from its environment unannounced cannot be seen here.
    pub fn may_depend_on_position(&self, values: &[Bytes]) -> bool {
        self.placeholders().any(|placeholder| matches!(placeholder, Placeholder::Task { .. }))
            || self.stages.iter().any(Script::names_task_number)
            || values.iter().any(|value| names_task_number(value))
    }

    pub(crate) fn uses(&self, wanted: Span) -> bool {
        self.placeholders()
            .any(|it| matches!(it, Placeholder::Span { span, .. } if *span == wanted))
    }

    pub fn use_pipefail(&self) -> bool {
        self.pipefail
    }

    /// Whether a command has a placeholder for all of an item's values inside a longer word.
    pub fn joins_item_to_text(&self) -> bool {
        self.stages.iter().any(Script::joins_item_to_text)
    }

    /// Braces that look like placeholders and are not, for a submitter to warn of.
    pub fn strays(&self) -> impl Iterator<Item = &Stray> {
        let paths = self.inputs.iter().chain(&self.outputs).flat_map(PathTemplate::strays);
        self.stages.iter().flat_map(Script::strays).chain(paths)
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.placeholders().filter_map(Placeholder::part)
    }

    fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        let paths = self.inputs.iter().chain(&self.outputs).flat_map(PathTemplate::placeholders);
        self.stages.iter().flat_map(Script::placeholders).chain(paths)
    }

    /// One stage of a task. In a job with no stages, that is the item itself.
    pub fn expand(&self, stage: usize, values: &Values) -> Result<Vec<u8>, TemplateError> {
        let script = match (self.stages.get(stage), values.values) {
            (Some(script), _) => script.expand(values)?,
            (None, _) if stage > 0 => return Err(TemplateError::NoSuchStage(stage)),
            (None, [line]) => respell::line(line).into_owned(),
            (None, others) => return Err(TemplateError::NotOneCommand(others.len())),
        };
        if script.contains(&0) { Err(TemplateError::Nul) } else { Ok(script) }
    }
}
