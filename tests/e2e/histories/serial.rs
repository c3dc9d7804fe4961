//! What a task gives when plain bash runs it, with no scheduler anywhere.

use std::{
    collections::HashMap,
    fs::{self, File},
    process::Command,
    rc::Rc,
};

use super::{
    disk::{self, Files},
    recipe::{Input, Item, Output, Recipe},
};
use crate::harness::checked;

/// All that a submission fixes about a task. Its input files may be read later.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Work {
    pub item: Item,
    pub number: usize,
    pub word: u8,
    pub stdin: String,
}

#[derive(PartialEq)]
pub struct Outcome {
    pub stdout: String,
    pub files: Files,
    pub logs: Files,
}

pub struct Serial<'a> {
    recipe: &'a Recipe,
    known: HashMap<(Work, Files), Rc<Outcome>>,
}

impl<'a> Serial<'a> {
    pub fn new(recipe: &'a Recipe) -> Self {
        Self { recipe, known: HashMap::new() }
    }

    /// The outcome with the inputs that are on `disk`, or `None` if they are missing.
    pub fn outcome(&mut self, work: &Work, disk: &Files) -> Option<Rc<Outcome>> {
        let recipe = self.recipe;
        let mut paths = Vec::from_iter(recipe.shared.then(|| "shared".to_owned()));
        if recipe.input != Input::Nothing {
            paths.extend(recipe.input_paths(work.item));
        }
        let read = |path: String| disk.get(&path).map(|contents| (path, contents.clone()));
        let inputs: Files = paths.into_iter().map(read).collect::<Option<_>>()?;
        // A serial run changes each file once, however often the job is taken up again.
        let is_there = |outcome: &&Rc<Outcome>| {
            outcome.files.iter().all(|(path, contents)| inputs.get(path) == Some(contents))
        };
        if recipe.output == Output::InPlace
            && let Some(done) = self.known.values().find(is_there)
        {
            return Some(done.clone());
        }
        let known = self.known.entry((work.clone(), inputs));
        Some(known.or_insert_with_key(|(work, inputs)| run(recipe, work, inputs).into()).clone())
    }
}

fn run(recipe: &Recipe, work: &Work, inputs: &Files) -> Outcome {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    fs::create_dir_all(root.join("out").join(work.item)).unwrap();
    fs::create_dir(root.join("logs")).unwrap();
    fs::write(root.join("stdin"), &work.stdin).unwrap();
    for (path, contents) in inputs {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), contents).unwrap();
    }
    let mut bash = Command::new("bash");
    bash.args(["-ec", &recipe.commands(work.item, work.number).join("\n")]).current_dir(root);
    bash.env("WORD", work.word.to_string()).env("STEERING", "/dev/null");
    bash.env("CLUSTER_TASK", work.number.to_string()).env("CLUSTER_SCRATCH", root);
    let ran = bash.stdin(File::open(root.join("stdin")).unwrap()).output().unwrap();

    let outputs = if recipe.output == Output::InPlace { "in/" } else { "out/" };
    let mut files = disk::read(root);
    let logs = files.extract_if(.., |path, _| path.starts_with("logs/")).collect();
    files.retain(|path, _| path.starts_with(outputs));
    Outcome { stdout: checked(&ran, 0).stdout, files, logs }
}
