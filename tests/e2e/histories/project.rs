//! The user's files and list of items, and the changes made to them between commands.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
};

use super::{
    disk,
    recipe::{ITEMS, Item, Output, Recipe, Source},
    serial::Work,
    steering::Steering,
    steps::Change,
};
use crate::harness::Sandbox;

pub struct Project<'a> {
    sandbox: &'a Sandbox,
    recipe: &'a Recipe,
    pub steering: Steering,
    items: Vec<Item>,
    /// The value of `--env WORD`.
    pub word: u8,
}

impl<'a> Project<'a> {
    pub fn new(sandbox: &'a Sandbox, recipe: &'a Recipe) -> Self {
        let steering = Steering::new(sandbox.home().with_file_name("steering"));
        let project = Self { sandbox, recipe, steering, items: ITEMS[..4].to_vec(), word: 0 };
        project.restore_inputs();
        sandbox.save("shared", recipe.contents("shared", 0));
        project
    }

    /// The tasks of a job that is submitted now.
    pub fn work(&self) -> Vec<Work> {
        let stdin = |item: Item| match self.recipe.source {
            Source::Blocks => fs::read_to_string(self.sandbox.path("in").join(item)).ok(),
            _ => Some(String::new()),
        };
        let present = self.items.iter().filter_map(|&item| Some((item, stdin(item)?)));
        let work = |((item, stdin), number)| Work { item, number, word: self.word, stdin };
        present.zip(1..).map(work).collect()
    }

    pub fn apply(&mut self, change: Change) {
        let (sandbox, recipe) = (self.sandbox, self.recipe);
        match change {
            Change::EditInput { item, version, keep_mtime } => {
                self.restore_input(item);
                // Undoing only one of a task's changes in place has no one right result.
                let count = if recipe.output == Output::InPlace { usize::MAX } else { 1 };
                for path in recipe.input_paths(item).iter().take(count) {
                    self.edit(path, recipe.contents(item, version), keep_mtime);
                }
            }
            Change::DeleteInput(item) => {
                let path = sandbox.path("in").join(item);
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
            }
            Change::EditShared { version } => {
                self.edit("shared", recipe.contents("shared", version), false);
            }
            Change::EditOutput { nth, keep_mtime } => {
                if let Some(path) = self.nth_output(nth) {
                    self.edit(&path, sandbox.contents(&path).replace("end", "END"), keep_mtime);
                }
            }
            Change::DeleteOutput { nth } => {
                if let Some(path) = self.nth_output(nth) {
                    fs::remove_file(sandbox.path(path)).unwrap();
                }
            }
            Change::Obstruct(item) => {
                let path = sandbox.path(format!("out/{item}.txt"));
                fs::remove_file(&path).ok();
                fs::create_dir_all(path).unwrap();
            }
            Change::SetWord(word) => self.word = word,
            Change::AddOrRemove(item) if !self.items.contains(&item) => self.items.insert(1, item),
            Change::AddOrRemove(item) if self.items.len() > 2 => {
                self.items.retain(|it| *it != item)
            }
            Change::AddOrRemove(_) | Change::RotateItems => self.items.rotate_left(1),
            Change::Fail(item) => self.steering.fail(item),
            Change::FailOnce(item) => self.steering.fail_once(item),
            Change::Mend => {
                self.steering.stop_failing();
                self.restore_inputs();
                for item in ITEMS {
                    fs::remove_dir(sandbox.path(format!("out/{item}.txt"))).ok();
                }
            }
        }
    }

    fn restore_inputs(&self) {
        ITEMS.into_iter().for_each(|item| self.restore_input(item));
    }

    fn restore_input(&self, item: Item) {
        if self.recipe.excludes {
            self.sandbox.save(format!("in/{item}/other.tmp"), "no task may see this\n");
        }
        for (nth, path) in self.recipe.input_paths(item).iter().enumerate() {
            let path = self.sandbox.path(path);
            if path.exists() {
                continue;
            }
            if self.recipe.linked && nth == 0 {
                let target = self.sandbox.home().with_file_name("linked").join(item);
                self.sandbox.save(&target, self.recipe.contents(item, 0));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                symlink(target, path).unwrap();
            } else {
                self.sandbox.save(path, self.recipe.contents(item, 0));
            }
        }
    }

    /// Keeps the inode, as many programs do.
    fn edit(&self, path: &str, contents: String, keep_mtime: bool) {
        let file = File::options().write(true).open(self.sandbox.path(path)).unwrap();
        let mtime = file.metadata().unwrap().modified().unwrap();
        self.sandbox.save(path, contents);
        if keep_mtime {
            file.set_modified(mtime).unwrap();
        }
    }

    fn nth_output(&self, nth: usize) -> Option<String> {
        let names = disk::read(&self.sandbox.path("out")).into_keys();
        let names: Vec<String> = names.filter(|name| !disk::is_partial(name)).collect();
        Some(format!("out/{}", names[nth.checked_rem(names.len())?]))
    }
}
