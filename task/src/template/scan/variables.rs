//! Follows values through assignments, to the places that evaluate a variable: `n={}; let n++`.
//!
//! What a command prints or reads, and a function's arguments, are not followed.

use std::{collections::HashMap, ops::Range};

use super::{Scanner, Word, arguments::leading_name};
use crate::template::rule::Rule;

/// Bash evaluates whatever these are given.
#[rustfmt::skip]
const ALWAYS_EVALUATED: &[&[u8]] = &[
    b"BASH_ENV", b"BASHPID", b"ENV", b"HISTCMD", b"OPTIND", b"PS4", b"RANDOM", b"SECONDS",
    b"SRANDOM",
];

#[derive(Default)]
pub(super) struct Variables<'a> {
    assignments: HashMap<&'a [u8], Vec<Word>>,
    evaluated: Vec<&'a [u8]>,
}

impl<'a> Variables<'a> {
    pub(super) fn assign(&mut self, name: &'a [u8], value: &Word) {
        self.assignments.entry(name).or_default().push(value.clone());
    }

    pub(super) fn evaluate(&mut self, name: &'a [u8]) {
        self.evaluated.push(name);
    }

    /// Notes the variables that `text` expands and, if it is arithmetic, those that it names.
    pub(super) fn evaluate_in(&mut self, text: &'a [u8], is_arithmetic: bool) {
        // Of parentheses, inside a command substitution.
        let mut depth = 0;
        let mut at = 0;
        while at < text.len() {
            let name = leading_name(&text[at..]);
            match (&text[..at], text[at]) {
                ([.., b'$'], b'(') => depth += 1,
                (_, b'(') if depth > 0 => depth += 1,
                (_, b')') if depth > 0 => depth -= 1,
                _ if depth > 0 || name.is_empty() => {}
                ([.., b'$', b'{', b'#'], _) => {}
                ([.., b'$'] | [.., b'$', b'{'], _) => self.evaluate(name),
                _ if is_arithmetic => self.evaluate(name),
                _ => {}
            }
            at += name.len().max(1);
        }
    }
}

impl Scanner<'_> {
    pub(super) fn note_arithmetic(&mut self, text: Range<usize>) {
        self.variables.evaluate_in(&self.text[text], true);
    }

    /// Call it at the end, since a function or a loop may use a variable above its assignment.
    pub(super) fn restrict_evaluated_variables(&mut self) {
        self.variables.evaluated.extend(ALWAYS_EVALUATED);
        while let Some(name) = self.variables.evaluated.pop() {
            for value in self.variables.assignments.remove(name).unwrap_or_default() {
                self.restrict(&value, Rule::NoSubstitution);
                self.variables.evaluate_in(&self.text[value.text], true);
            }
        }
    }
}
