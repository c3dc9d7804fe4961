//! Simple lines: programs and their words, with leading assignments, redirections, pipes, `&&`,
//! `||` and `;`. A worker can run these without a shell. Plain words are the simplest of them.

mod parse;
mod shell_words;

use std::ffi::CString;

pub use self::shell_words::is_shell_word;

#[derive(Debug)]
pub struct Line<'a> {
    /// Never empty.
    pub pipelines: Vec<Pipeline<'a>>,
    pub pipefail: bool,
}

#[derive(Debug)]
pub struct Pipeline<'a> {
    pub condition: Condition,
    /// Never empty.
    pub commands: Vec<Command<'a>>,
    /// The line's text from here to the end of its last command.
    pub rest: &'a [u8],
}

/// When a pipeline runs, given how the last one that ran ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    AfterSuccess,
    AfterFailure,
}

#[derive(Debug, Default)]
pub struct Command<'a> {
    pub assignments: Vec<Word<'a>>,
    /// Never empty, and the first is no builtin.
    pub words: Vec<Word<'a>>,
    pub redirections: Vec<Redirection<'a>>,
}

#[derive(Debug)]
pub struct Word<'a> {
    /// Without its quotes.
    pub text: CString,
    /// As it was written.
    pub source: &'a [u8],
}

/// A `stream` is 1 or 2.
#[derive(Debug)]
pub enum Redirection<'a> {
    /// `<file`
    Read(Word<'a>),
    /// `>file` and `2>>file`. With no stream it is both, as in `&>file`.
    Write { stream: Option<usize>, append: bool, file: Word<'a> },
    /// `2>&1`
    Copy { stream: usize, from: usize },
}

impl<'a> Line<'a> {
    /// `None` if it has any other syntax, or names a builtin.
    pub fn parse(script: &'a [u8], pipefail: bool) -> Option<Self> {
        let line = Self { pipelines: parse::pipelines(script)?, pipefail };
        // Bash's messages count lines, and name another source for a script too long to pass.
        let has_plain_messages = || script.len() <= 32 << 10 && !script.contains(&b'\n');
        (line.replaces_shell(0) || has_plain_messages()).then_some(line)
    }

    /// Whether bash would become this pipeline's program instead of waiting for it. It does that
    /// for a last command with no redirection, unless that ends an `&&` or `||` list after a `;`.
    pub fn replaces_shell(&self, index: usize) -> bool {
        let [Pipeline { condition, commands, .. }] = &self.pipelines[index..] else { return false };
        let follows_semicolon = |pipeline: &Pipeline| pipeline.condition == Condition::Always;
        // The option is set by a command of its own, before a `;`.
        let has_semicolon = self.pipefail || self.pipelines[1..].iter().any(follows_semicolon);
        matches!(&commands[..], [only] if only.redirections.is_empty())
            && (*condition == Condition::Always || !has_semicolon)
    }

    /// The pipeline that runs once the one at `index` has ended.
    pub fn next(&self, index: usize, has_succeeded: bool) -> Option<usize> {
        let skipped = if has_succeeded { Condition::AfterFailure } else { Condition::AfterSuccess };
        (index + 1..self.pipelines.len()).find(|&next| self.pipelines[next].condition != skipped)
    }
}

impl Command<'_> {
    pub fn name(&self) -> &[u8] {
        self.words[0].text.as_bytes()
    }

    /// Its assignments and words as they were written.
    pub fn source_without_redirections(&self) -> Vec<u8> {
        let words = self.assignments.iter().chain(&self.words);
        words.map(|word| word.source).collect::<Vec<_>>().join(&b' ')
    }
}
