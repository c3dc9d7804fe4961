//! Reads a `--pipeline` file: a job's stages, inputs and outputs, in TOML.

use std::{collections::HashSet, path::Path};

use bytes::Bytes;
use cluster_proto::{
    pb,
    spec::{Spec, check_name},
};
use cluster_task::{
    layout::as_path,
    template::{Templates, Values, contains_placeholder},
};
use toml::{Spanned, de::DeValue};

use super::toml_file::{Entry, TomlFile};
use crate::{
    error::{Error, Result},
    render::printable,
    units::parse_duration,
};

const FILE_KEYS: &str = "in, out, log, shared, exclude, follow-links, image, stage";
const STAGE_KEYS: &str = "name, run, jobs, cpus, mem, gpus, resources, timeout";

#[derive(Debug, Default)]
pub struct Pipeline {
    pub stages: Vec<pb::Stage>,
    pub files: pb::Files,
    pub image: Option<Bytes>,
    pub places: Places,
}

/// Each template and path of a pipeline file, with where it is, for mistakes that show later.
#[derive(Debug, Default)]
pub struct Places(Vec<(&'static str, Bytes, String)>);

impl Places {
    /// Adds the place of the first template that holds `text`, if any does.
    pub fn locate(&self, text: &str, error: Error) -> Error {
        let holds = |template: &[u8]| memchr::memmem::find(template, text.as_bytes()).is_some();
        match self.0.iter().find(|(_, template, _)| holds(template)) {
            Some((key, _, place)) => {
                Error { message: format!("{place}: `{key}`: {}", error.message), ..error }
            }
            None => error,
        }
    }

    /// Refuses a path that is both among `files`' inputs and outputs, if the file names it.
    pub fn check_not_replaced(&self, files: &pb::Files) -> Result<()> {
        let is_both = |path| files.inputs.contains(path) && files.outputs.contains(path);
        let mut paths = self.0.iter().filter(|(key, path, _)| *key != "run" && is_both(path));
        match paths.next_back().filter(|_| !files.in_place) {
            Some((key, path, place)) => {
                let problem = format!("the output {} would replace an input", printable(path));
                Err(Error::usage(format!("{place}: `{key}`: {problem}"))
                    .hint("add --in-place if that is what you want"))
            }
            None => Ok(()),
        }
    }

    fn add(&mut self, key: &'static str, templates: &[Bytes], entry: &Entry) {
        let place = entry.file.place(&entry.span);
        self.0.extend(templates.iter().map(|template| (key, template.clone(), place.clone())));
    }
}

pub fn add_logs(files: &mut pb::Files, logs: impl IntoIterator<Item = Bytes>) {
    for log in logs {
        files.logs.push(files.outputs.len() as u32);
        files.outputs.push(log);
    }
}

pub fn check_exclude(pattern: &[u8], options: &pb::TemplateOptions) -> Result<(), &'static str> {
    if as_path(pattern).file_name().is_none() {
        return Err("it names no file or folder");
    }
    if contains_placeholder(pattern, options) {
        return Err("it takes no placeholders, since it is the same for all tasks");
    }
    Ok(())
}

pub fn check_image(image: &[u8]) -> Result<(), String> {
    if contains_placeholder(image, &Default::default()) {
        return Err("an image takes no placeholders, since it is the same for all tasks".into());
    }
    Spec::check_image(image).map_err(|problem| problem.to_string())
}

pub fn read(path: &Path) -> Result<Pipeline> {
    let file = TomlFile::read(path)?;
    let (name, table) = (&file.name, file.parse()?);
    let (mut pipeline, mut logs) = (Pipeline::default(), Vec::new());
    for entry in file.entries(table.get_ref()) {
        match entry.key {
            "in" => {
                pipeline.files.inputs = entry.paths()?;
                pipeline.places.add("in", &pipeline.files.inputs, &entry);
            }
            "out" => {
                pipeline.files.outputs = entry.paths()?;
                pipeline.places.add("out", &pipeline.files.outputs, &entry);
            }
            "log" => {
                logs = entry.paths()?;
                pipeline.places.add("log", &logs, &entry);
            }
            "exclude" => pipeline.files.excludes = entry.excludes()?,
            "follow-links" => pipeline.files.follow_links = entry.flag()?,
            "shared" => pipeline.files.shared = entry.fixed_paths()?,
            "image" => pipeline.image = Some(entry.image()?),
            "stage" => pipeline.stages = entry.stages(&mut pipeline.places)?,
            _ => return Err(entry.unknown(FILE_KEYS)),
        }
    }
    add_logs(&mut pipeline.files, logs);
    if pipeline.stages.is_empty() {
        return Err(Error::usage(format!("{name} has no stage"))
            .hint("add a [[stage]] table with run = \"COMMAND\""));
    }
    Ok(pipeline)
}

impl<'a> Entry<'a> {
    fn stages(&self, places: &mut Places) -> Result<Vec<pb::Stage>> {
        let misshapen = || self.error("expected a [[stage]] table for each stage");
        let mut names = HashSet::new();
        let stage = |table: &'a Spanned<DeValue<'a>>| {
            let mut stage = pb::Stage::default();
            for entry in self.file.entries(table.get_ref().as_table().ok_or_else(misshapen)?) {
                entry.apply_to(&mut stage)?;
                if entry.key == "run" {
                    places.add("run", std::slice::from_ref(&stage.template), &entry);
                }
                if entry.key == "name" && !names.insert(stage.name.clone()) {
                    return Err(entry.error(format!("an earlier stage is also `{}`", stage.name)));
                }
            }
            if stage.template.is_empty() {
                return Err(self.file.error(&table.span(), "`run` is missing from this stage"));
            }
            Ok(stage)
        };
        self.value.as_array().ok_or_else(misshapen)?.iter().map(stage).collect()
    }

    fn apply_to(&self, stage: &mut pb::Stage) -> Result<()> {
        if self.apply_need(stage.needs.get_or_insert_default())? {
            return Ok(());
        }
        match self.key {
            "name" => {
                stage.name = self.text()?.to_owned();
                check_name("stage name", &stage.name).map_err(|problem| self.error(problem))?;
            }
            "run" => stage.template = self.template()?,
            "jobs" => stage.per_node = self.count(1)?,
            "timeout" => stage.timeout_micros = self.quantity(parse_duration)?.as_micros() as u64,
            "in" | "out" | "log" | "shared" | "exclude" | "follow-links" | "image" => {
                return Err(self
                    .error("it belongs to the whole pipeline, not to a stage")
                    .hint("move it above the first [[stage]]"));
            }
            _ => return Err(self.unknown(STAGE_KEYS)),
        }
        Ok(())
    }

    fn template(&self) -> Result<Bytes> {
        let template = Bytes::copy_from_slice(self.text()?.as_bytes());
        let stages = vec![pb::Stage { template: template.clone(), ..Default::default() }];
        // Under `pipe` no item is appended, which only the whole job can decide.
        self.check(&pb::JobSpec { stages, pipe: true, ..Default::default() })?;
        Ok(template)
    }

    pub fn image(&self) -> Result<Bytes> {
        let image = Bytes::copy_from_slice(self.text()?.as_bytes());
        check_image(&image).map_err(|problem| self.error(problem))?;
        Ok(image)
    }

    fn excludes(&self) -> Result<Vec<Bytes>> {
        let patterns = self.texts("paths")?;
        for pattern in &patterns {
            check_exclude(pattern, &Default::default()).map_err(|problem| self.error(problem))?;
        }
        Ok(patterns)
    }

    fn paths(&self) -> Result<Vec<Bytes>> {
        let paths = self.texts("paths")?;
        self.path_templates(&paths)?;
        Ok(paths)
    }

    /// Paths that are the same for every task.
    fn fixed_paths(&self) -> Result<Vec<Bytes>> {
        let paths = self.paths()?;
        let values = Values { values: &[Bytes::new()], task: 1, slot: 1 };
        if self.path_templates(&paths)?.inputs(&values).is_ok_and(|expanded| paths == expanded) {
            return Ok(paths);
        }
        Err(self
            .error("it takes no placeholders, since all tasks share these files")
            .hint("list a task's own files under `in`"))
    }

    fn path_templates(&self, paths: &[Bytes]) -> Result<Templates> {
        let files = Some(pb::Files { inputs: paths.to_vec(), ..Default::default() });
        self.check(&pb::JobSpec { files, ..Default::default() })
    }

    fn check(&self, spec: &pb::JobSpec) -> Result<Templates> {
        Templates::parse(spec).map_err(|problem| Error {
            hint: problem.hint().map(str::to_owned),
            ..self.error(problem)
        })
    }
}
