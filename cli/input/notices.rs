//! Gives each notice about the input once, though files are read twice and lines repeat.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
};

use crate::render;

#[derive(Clone, Debug)]
pub struct Notices {
    quiet: bool,
    subjects: Arc<Mutex<HashSet<String>>>,
}

impl Notices {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, subjects: Arc::default() }
    }

    /// Says nothing if there has been a notice on this subject.
    pub fn once(&self, subject: &str, text: impl FnOnce() -> String) {
        let mut subjects = self.subjects.lock().unwrap_or_else(PoisonError::into_inner);
        if !subjects.contains(subject) {
            subjects.insert(subject.to_owned());
            render::notice(self.quiet, text());
        }
    }
}
