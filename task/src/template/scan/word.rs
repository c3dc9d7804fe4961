//! Reads one word of a command, and settles how the values in it are quoted and checked.

use std::ops::Range;

use super::{
    Edit, Scanned, Scanner, Scope,
    arguments::{self, HOLE, Reading, leading_name},
    commands::{List, Target, ends_word},
    is_name_byte,
};
use crate::template::{
    TemplateError,
    quote::{Context, remove_quotes},
    rule::Rule,
    script::{Hole, Piece},
};

const NUMERIC_TESTS: &[&[u8]] = &[b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge"];
/// Bounds the search for a subscript's end, so that a template full of `[` is still read quickly.
const LONGEST_SUBSCRIPT: usize = 1024;
const BOTH_OUTPUTS: &[u8] = b" 2>&1";

#[derive(Clone, Default)]
pub(super) struct Word {
    pub text: Range<usize>,
    edits: Range<usize>,
    /// How many command substitutions it is in. Holes that are in more belong to other commands.
    substitutions: usize,
    by_variable: bool,
    /// The template has a `$` or the like before a hole, for the value to make a substitution of.
    begins_substitution: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn word(&mut self, list: &mut List<'a>, scope: Scope) -> Scanned {
        let (start, first_edit, mark) = (self.at, self.found.edits.len(), self.mark());
        let target = list.target.take();
        let is_first = !list.in_arguments && target.is_none();
        let is_assignment = is_first && self.assignment_target(scope)?;
        // What the word has outside quotes and placeholders.
        let mut bare = Vec::new();
        while let Some(&byte) = self.rest().first() {
            if !self.placeholder_at(self.at) {
                if ends_word(byte) {
                    break;
                }
                bare.push(byte);
            }
            self.element(Context::Bare, scope)?;
        }
        let (text, edits) = (start..self.at, first_edit..self.found.edits.len());
        let mut word = Word {
            text,
            edits,
            substitutions: scope.substitutions,
            by_variable: scope.by_variable,
            begins_substitution: false,
        };
        let written = &self.text[start..self.at];
        let plain = self.without_quotes(&word);
        word.begins_substitution =
            plain.windows(2).any(|pair| matches!(pair, [b'$' | b'<' | b'>', HOLE]));
        self.found.last_argument_end = Some(self.at);

        let names_command = is_first && !is_assignment && !bare.contains(&b'/');
        if names_command || list.in_test || self.could_become_syntax(&bare) {
            for hole in holes(&mut self.found.edits[word.edits.clone()]) {
                hole.always_quote |= hole.context == Context::Bare;
            }
        }
        if let Some(target) = target {
            self.redirection_target(&word, &plain, target, list);
        } else if self.is_descriptor(written) {
            // As in `{a[{}]}>file`.
            self.restrict(&word, Rule::NoSubstitution);
            list.descriptor = Some(written);
        } else if let Some(array) = list.array {
            self.variables.assign(array, &word);
            if is_subscripted(&plain) {
                self.evaluate(&word, &plain, Rule::NoSubstitution);
            }
            list.in_arguments = !is_assignment;
            self.repeat(mark, self.at);
        } else {
            let is_first = list.advance(written, is_assignment);
            // Each copy of `x="{}"` would undo the one before.
            let declares = !is_first && list.reading.declares() && plain.contains(&b'=');
            if !is_assignment && !declares && !list.in_test {
                self.repeat(mark, self.at);
            }
            if is_assignment {
                self.assignment(&word, list);
            } else if !list.in_test {
                self.argument(&word, &plain, is_first, list);
            }
            if (is_first || is_assignment) && is_subscripted(&plain) {
                self.evaluate(&word, &plain, Rule::NoSubstitution);
            }
            self.test_operand(&word, list);
        }
        Ok(())
    }

    fn assignment(&mut self, word: &Word, list: &mut List<'a>) {
        let written = &self.text[word.text.clone()];
        let name = leading_name(written.strip_prefix(b"\"").unwrap_or(written));
        self.variables.assign(name, word);
        list.assigned = name;
        // The second value of `x={}` would be a command, or another name.
        self.allow_one_value(word);
    }

    fn argument(&mut self, word: &Word, plain: &[u8], is_first: bool, list: &mut List<'a>) {
        if is_first {
            self.found.changes_folder |= matches!(plain, b"cd" | b"pushd");
            list.reading = Reading::CommandName;
            list.read_into.clear();
        } else if list.reading == Reading::Read {
            list.read_into.push(leading_name(&self.text[word.text.clone()]));
        }
        if let Some(variable) = list.loop_variable() {
            self.variables.assign(variable, word);
        }
        let reading = list.reading;
        let name = leading_name(plain);
        if reading.declares() && matches!(plain[name.len()..], [b'=', ..] | [b'+', b'=', ..]) {
            self.assignment(word, list);
        }
        list.types_variables &= reading.declares();
        if reading.declares() && plain.starts_with(b"-") {
            list.types_variables |= plain.iter().any(|byte| b"in".contains(byte));
        } else if reading == Reading::Arithmetic || list.types_variables {
            self.note_arithmetic(word.text.clone());
            self.variables.evaluate_in(&self.text[word.text.clone()], false);
        }
        match list.reading.advance(plain) {
            Rule::Script(_) => self.restrict_by_quotes(word, plain, Rule::Script),
            Rule::Callback(_) => self.restrict_by_quotes(word, plain, Rule::Callback),
            Rule::NoSubstitution => self.evaluate(word, plain, Rule::NoSubstitution),
            rule => self.restrict(word, rule),
        }
    }

    /// Deals with the operands of `-gt` and its kin in `[[`, and of `-v` in any test.
    fn test_operand(&mut self, word: &Word, list: &mut List) {
        let written = &self.text[word.text.clone()];
        if let Some(rule) = list.next_operand.take() {
            // A name's subscript is arithmetic.
            let rule = if written.contains(&b'[') { Rule::Number } else { rule };
            self.restrict(word, rule);
            self.variables.evaluate_in(written, rule == Rule::Number);
        }
        if list.in_test && NUMERIC_TESTS.contains(&written) {
            list.next_operand = Some(Rule::Number);
            self.restrict(&list.previous, Rule::Number);
            self.note_arithmetic(list.previous.text.clone());
        } else if remove_quotes(written) == b"-v" && (list.in_test || list.reading == Reading::Test)
        {
            list.next_operand = Some(Rule::Name);
        }
        list.previous = word.clone();
    }

    fn redirection_target(
        &mut self,
        word: &Word,
        plain: &[u8],
        target: Target,
        list: &mut List<'a>,
    ) {
        self.allow_one_value(word);
        let overwrites = match self.text[..word.text.start].trim_ascii_end() {
            [.., b'>' | b'<', b'>'] => false,
            before => before.ends_with(b">") && !list.in_test,
        };
        let is_fixed = !plain.iter().any(|byte| [HOLE, b'$', b'`', b'{'].contains(byte));
        if overwrites && is_fixed && !plain.starts_with(b"/dev/") && !self.found.changes_folder {
            self.found.fixed_output.get_or_insert_with(|| plain.to_vec());
        }
        if let Target::HereString = target {
            list.read_into.drain(..).for_each(|name| self.variables.assign(name, word));
        }
        let Target::BothOutputs { ampersand } = target else { return };
        let varies = plain.iter().any(|byte| [HOLE, b'$', b'`'].contains(byte));
        let is_spellable =
            (0..BOTH_OUTPUTS.len()).all(|at| self.syntax.find(BOTH_OUTPUTS, at).is_none());
        if varies && arguments::names_a_file(plain) && is_spellable {
            self.found.respellings.push((ampersand..ampersand + 1, b""));
            self.found.respellings.push((word.text.end..word.text.end, BOTH_OUTPUTS));
        } else {
            self.evaluate(word, plain, Rule::NoExpansion);
        }
    }

    /// Restricts a word's values, and those that reach it through variables.
    fn evaluate(&mut self, word: &Word, plain: &[u8], rule: Rule) {
        self.restrict(word, rule);
        self.variables.evaluate_in(&self.text[word.text.clone()], plain.contains(&b'['));
    }

    pub(super) fn restrict(&mut self, word: &Word, rule: Rule) {
        let rule = match rule {
            Rule::NoSubstitution | Rule::NoExpansion if word.begins_substitution => {
                Rule::Callback(Context::Bare)
            }
            rule => rule,
        };
        self.own_holes(word).for_each(|hole| hole.rule = hole.rule.max(rule));
        if rule >= Rule::NoSubstitution {
            self.restrict_printed(word.edits.clone(), word.substitutions);
        }
    }

    fn restrict_by_quotes(&mut self, word: &Word, plain: &[u8], rule: fn(Context) -> Rule) {
        let holes = holes(&mut self.found.edits[word.edits.clone()]);
        for (hole, context) in holes.zip(arguments::quotes_at_holes(plain)) {
            if hole.substitutions == word.substitutions {
                hole.rule = hole.rule.max(rule(context));
            }
        }
    }

    fn allow_one_value(&mut self, word: &Word) {
        for hole in self.own_holes(word) {
            let in_braces = hole.by_variable && !word.by_variable;
            hole.one_value |= hole.context == Context::Bare && !in_braces;
        }
    }

    fn own_holes(&mut self, word: &Word) -> impl Iterator<Item = &mut Hole> {
        let substitutions = word.substitutions;
        holes(&mut self.found.edits[word.edits.clone()])
            .filter(move |hole| hole.substitutions == substitutions)
    }

    /// The word as its command would get it, with `HOLE` for each placeholder.
    fn without_quotes(&self, word: &Word) -> Vec<u8> {
        let (mut text, mut done) = (Vec::new(), word.text.start);
        for edit in &self.found.edits[word.edits.clone()] {
            if let Piece::Hole(_) = edit.piece {
                text.extend_from_slice(&self.text[done..edit.range.start]);
                text.push(HOLE);
                done = edit.range.end;
            }
        }
        text.extend_from_slice(&self.text[done..word.text.end]);
        remove_quotes(&text)
    }

    /// Whether the word just read is the `2` of `2>file`, or the `{name}` of `{name}>file`.
    fn is_descriptor(&self, word: &[u8]) -> bool {
        let is_variable = match word {
            [b'{', inside @ .., b'}'] => {
                let name = leading_name(inside);
                let is_ours = self.syntax.find(word, 0).is_some();
                !is_ours
                    && !name.is_empty()
                    && matches!(inside[name.len()..], [] | [b'[', .., b']'])
            }
            _ => false,
        };
        matches!(self.rest(), [b'<' | b'>', ..])
            && (is_variable || word.iter().all(u8::is_ascii_digit))
    }

    /// Whether a value's letters could make the word just read into a file descriptor, a home
    /// folder, a class of characters or a range. A range that the template spells is its own wish.
    fn could_become_syntax(&self, bare: &[u8]) -> bool {
        matches!(self.rest(), [b'<' | b'>', ..])
            || (bare.contains(&b'~') && !bare.starts_with(b"~/"))
            || bare.contains(&b'[')
            || (bare.contains(&b'{') && !bare.windows(2).any(|pair| pair == b".."))
    }

    /// Steps over the `name` or `name[subscript]` of an assignment, if one starts here.
    fn assignment_target(&mut self, scope: Scope) -> Result<bool, TemplateError> {
        let start = self.at;
        self.skip_name();
        let assigns = |text: &[u8]| text.starts_with(b"=") || text.starts_with(b"+=");
        if assigns(self.rest()) && self.text.get(start).is_some_and(|byte| is_name_byte(*byte)) {
            return Ok(true);
        }
        let rest = self.rest();
        let is_test = self.at == start && matches!(rest, [_, b' ' | b'\t' | b'[', ..]);
        let Some(end) = subscript_end(rest).filter(|end| !is_test && assigns(&rest[*end..])) else {
            self.at = start;
            return Ok(false);
        };
        let subscript = self.at..self.at + end;
        while self.at < subscript.end {
            self.element(Context::Bare, scope)?;
        }
        self.note_arithmetic(subscript);
        Ok(true)
    }
}

pub(super) fn holes(edits: &mut [Edit]) -> impl Iterator<Item = &mut Hole> {
    edits.iter_mut().filter_map(|edit| match &mut edit.piece {
        Piece::Hole(hole) => Some(hole),
        Piece::Text(_) => None,
    })
}

/// The length of the `[...]` that `text` starts with.
fn subscript_end(text: &[u8]) -> Option<usize> {
    let mut depth = 0;
    let closes = |byte: &u8| {
        depth += i32::from(*byte == b'[') - i32::from(*byte == b']');
        depth == 0
    };
    text.starts_with(b"[").then_some(())?;
    text.iter().take(LONGEST_SUBSCRIPT).position(closes).map(|last| last + 1)
}

/// Whether the word has a hole in the subscript of something that it assigns to.
fn is_subscripted(word: &[u8]) -> bool {
    let subscript = &word[leading_name(word).len()..];
    let assigns = |text: &[u8]| matches!(text, [b']', b'=', ..] | [b']', b'+', b'=', ..]);
    let end = (0..subscript.len()).rfind(|at| assigns(&subscript[*at..]));
    subscript.starts_with(b"[") && end.is_some_and(|end| subscript[..end].contains(&HOLE))
}
