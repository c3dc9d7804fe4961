//! Checks what can be checked of a workflow without its lists' rows, and parses its templates.

use std::collections::HashSet;

use bytes::Bytes;
use cluster_proto::{pb, spec};

use super::{Key, Mistake, Place, mistake::shown, pattern::has_extension};
use crate::{
    key::{Environment, Keys},
    template::{Span, TemplateError, Templates},
};

pub(super) struct Step {
    pub name: String,
    pub keys: Keys,
    pub options: pb::StepOptions,
    pub stages: usize,
    /// Each `in` by itself, since one that is an empty cell gives no path.
    pub inputs: Vec<Templates>,
    /// For each `out`, whether its own text ends in an extension, whatever the values are.
    pub outputs_are_files: Vec<bool>,
    /// A command has `{in}`.
    pub names_inputs: bool,
    pub names_outputs: bool,
    /// Its last input is the file of its image, which is no part of `{in}`.
    pub reads_image: bool,
}

/// Tells each step's templates the names of its lists' values, and requires what they need.
pub fn name_values(run: &mut pb::JobSpec) -> Result<(), Mistake> {
    run.require(spec::WORKFLOW);
    let lists = run.workflow.as_ref().map_or(&[][..], |workflow| &workflow.lists);
    for (at, step) in run.steps.iter_mut().enumerate() {
        step.template_options = Some(template_options(at, step, lists)?);
        for capability in [spec::STEP_PATHS, spec::EMPTY_INPUTS] {
            step.require(capability);
        }
    }
    Ok(())
}

fn template_options(
    at: usize,
    step: &pb::JobSpec,
    lists: &[pb::List],
) -> Result<pb::TemplateOptions, Mistake> {
    let mut column_names: Vec<Bytes> = Vec::new();
    let mut seen = HashSet::new();
    for (nth, list) in step.step.iter().flat_map(|options| &options.lists).enumerate() {
        let mistake = |problem: String| {
            Mistake::new(Place::Step(at, Key::For(nth)), format!("step `{}` {problem}", step.name))
        };
        let list = lists.get(*list as usize).ok_or_else(|| mistake("names no list".into()))?;
        for name in &list.columns {
            if matches!(&name[..], b"in" | b"out") {
                return Err(mistake(format!(
                    "has a value named {}, as its paths are",
                    shown(name)
                ))
                .hint(format!("rename it in the list `{}`", list.name)));
            }
            if !name.is_empty() && !seen.insert(name) {
                return Err(mistake(format!("has two values named {}", shown(name)))
                    .hint("for pairs from one list, give it a second name under [lists]"));
            }
            column_names.push(name.clone());
        }
    }
    let columns = column_names.len() as u32;
    Ok(pb::TemplateOptions { column_names, columns, step_paths: true, ..Default::default() })
}

pub(super) fn parse(run: &pb::JobSpec, lists: &[pb::List]) -> Result<Vec<Step>, Mistake> {
    if run.steps.is_empty() {
        return Err(Mistake::new(Place::Workflow, "the workflow has no step"));
    }
    for (at, list) in lists.iter().enumerate() {
        if list.columns.is_empty() || (!list.files.is_empty() && list.columns.len() > 1) {
            let problem = format!("the list `{}` has the wrong number of columns", list.name);
            return Err(Mistake::new(Place::List(at), problem));
        }
    }
    let mut names = HashSet::new();
    let step = |(at, step): (usize, &pb::JobSpec)| {
        let mistake = |problem| Err(Mistake::new(Place::Step(at, Key::Name), problem));
        if let Err(invalid) = spec::check_name("step's name", &step.name) {
            return mistake(invalid.0);
        }
        if !names.insert(step.name.clone()) {
            return mistake(format!("two steps are named `{}`", step.name));
        }
        if step.template_options != Some(template_options(at, step, lists)?) {
            return mistake(format!("step `{}` does not name its lists' values", step.name));
        }
        if step.stages.is_empty() {
            return mistake(format!("step `{}` has no command", step.name));
        }
        Step::parse(at, step, lists)
    };
    run.steps.iter().enumerate().map(step).collect()
}

impl Step {
    fn parse(at: usize, step: &pb::JobSpec, lists: &[pb::List]) -> Result<Self, Mistake> {
        let files = step.files.clone().unwrap_or_default();
        // By itself, so that a mistake has a place.
        let alone = |key: Key, stages: &[pb::Stage], inputs: &[Bytes]| {
            let files = Some(pb::Files { inputs: inputs.to_vec(), ..Default::default() });
            let template_options = step.template_options.clone();
            let part =
                pb::JobSpec { stages: stages.to_vec(), files, template_options, ..<_>::default() };
            let templates = Templates::parse(&part)
                .map_err(|error| template_mistake(Place::Step(at, key), &step.name, &error))?;
            check_strays(Place::Step(at, key), step, &templates, lists).map(|()| templates)
        };
        let paths = |key: fn(usize) -> Key, paths: &[Bytes]| -> Result<Vec<_>, _> {
            (0..paths.len()).map(|nth| alone(key(nth), &[], &paths[nth..=nth])).collect()
        };
        let inputs = paths(Key::In, &files.inputs)?;
        paths(Key::Out, &files.outputs)?;
        for nth in 0..step.stages.len() {
            alone(Key::Run(nth), &step.stages[nth..=nth], &[])?;
        }
        let options = step.step.clone().unwrap_or_default();
        let environment = match options.environment_digest[..].try_into() {
            Ok(digest) => Environment { digest, names_task_number: options.environment_names_task },
            Err(_) => Environment::default(),
        };
        let keys = Keys::new(step, Some(environment))
            .map_err(|error| template_mistake(Place::Step(at, Key::Name), &step.name, &error))?;
        let after_values =
            |path: &Bytes| has_extension(path.rsplit(|b| *b == b'}').next().unwrap_or(path));
        Ok(Self {
            name: step.name.clone(),
            options,
            stages: step.stages.len(),
            inputs,
            outputs_are_files: files.outputs.iter().map(after_values).collect(),
            names_inputs: keys.templates.uses(Span::Inputs),
            names_outputs: keys.templates.uses(Span::Outputs),
            reads_image: step.image_is_file() && files.inputs.last() == Some(&step.image),
            keys,
        })
    }

    pub fn lists(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.options.lists.iter().map(|list| *list as usize)
    }
}

pub(super) fn template_mistake(place: Place, step: &str, error: &TemplateError) -> Mistake {
    let hint = match error {
        TemplateError::SeveralValues(_) => Some("write out the one path that is meant"),
        TemplateError::UnknownInPath(_) => Some("build the path from a list's value"),
        error => error.hint(),
    };
    Mistake { place, problem: format!("in step `{step}`, {error}"), hint: hint.map(Into::into) }
}

/// Refuses braces that were surely meant for a value.
fn check_strays(
    place: Place,
    step: &pb::JobSpec,
    templates: &Templates,
    lists: &[pb::List],
) -> Result<(), Mistake> {
    for stray in templates.strays() {
        let name = stray.inside.trim_end_matches(['/', '.']);
        let list = lists.iter().find(|list| list.columns.iter().any(|column| column == name));
        let is_word = name.starts_with(char::is_alphabetic)
            && name.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'));
        let is_path = !matches!(place, Place::Step(_, Key::Run(_)));
        let hint = match list {
            Some(list) => format!("add `{}` to the step's `for`", list.name),
            // In quotes it may as well be part of an awk or Python program.
            None if is_path || (is_word && !stray.embedded) => {
                let names = step.template_options.iter().flat_map(|it| &it.column_names);
                let names = names.map(|name| shown(&[b"{", &name[..], b"}"].concat()) + ", ");
                format!("this step has {}`{{in}}` and `{{out}}`", names.collect::<String>())
            }
            None => continue,
        };
        let written = shown(format!("{{{}}}", stray.inside).as_bytes());
        let problem = format!("step `{}` has no value for {written}", step.name);
        return Err(Mistake::new(place, problem).hint(hint));
    }
    Ok(())
}
