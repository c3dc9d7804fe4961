//! Follows values to the places that evaluate them later: through variables, as in
//! `n={}; let n++`, and through commands that print them, as in `$(( $(basename {}) ))`.
//!
//! Files, functions' arguments and what other commands print are not followed.

use std::{collections::HashMap, ops::Range};

use super::{Scanner, Word, arguments::leading_name, ends_word, word::holes};
use crate::template::rule::Rule;

/// Bash evaluates whatever these are given.
#[rustfmt::skip]
const ALWAYS_EVALUATED: &[&[u8]] = &[
    b"BASH_ENV", b"BASHPID", b"ENV", b"HISTCMD", b"OPTIND", b"PS4", b"RANDOM", b"SECONDS",
    b"SRANDOM",
];

const PRINTERS: &[&[u8]] = &[b"basename", b"dirname", b"echo", b"printf", b"readlink", b"realpath"];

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

    /// Looks at a substitution that has just been read, which is inside `outer` others.
    pub(super) fn note_printed(&mut self, text: Range<usize>, first_edit: usize, outer: usize) {
        let mut words =
            self.text[text].split(|byte| ends_word(*byte)).filter(|word| !word.is_empty());
        let prints = words.next().is_some_and(|first| PRINTERS.contains(&first));
        if prints && !words.any(|word| word == b"wc") {
            for hole in holes(&mut self.found.edits[first_edit..]) {
                hole.is_printed |= hole.substitutions == outer + 1;
            }
        }
    }

    /// A part of such a value may be a number though the whole is not, so the rule is the mildest.
    pub(super) fn restrict_printed(&mut self, edits: Range<usize>, outer: usize) {
        for hole in holes(&mut self.found.edits[edits]) {
            if hole.is_printed && hole.substitutions == outer + 1 {
                hole.rule = hole.rule.max(Rule::NoSubstitution);
            }
        }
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
