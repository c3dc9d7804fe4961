//! Follows a template's words and operators, as far as they bear on quoting.

use std::ops::Range;

use super::{Scanned, Scanner, Scope, is_name_byte};
use crate::template::{
    TemplateError,
    quote::Context,
    script::{Hole, Operand, Piece},
};

/// The word after one of these is a command's name too.
const LEADING_KEYWORDS: &[&[u8]] =
    &[b"if", b"then", b"elif", b"else", b"while", b"until", b"do", b"time", b"!", b"{"];
const NUMERIC_TESTS: &[&[u8]] = &[b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge"];

/// The state of one list of commands: the whole template, or what a pair of parentheses holds.
#[derive(Default)]
struct List {
    /// The next word is an argument, not a command's name.
    in_arguments: bool,
    /// Inside a `case`, a `)` ends a pattern and not the list.
    open_cases: usize,
    /// Words since the latest `case`, whose second is the `in` that patterns follow.
    words_since_case: Option<usize>,
    /// The edits of the word before, which a `-gt` would make a number.
    previous_edits: Range<usize>,
    /// What the operator just read makes of the next word.
    next_operand: Option<Operand>,
    in_test: bool,
    /// The command is `test` or `[`, whose `-v` evaluates a subscript as that of `[[` does.
    in_test_builtin: bool,
}

impl Scanner<'_> {
    /// Reads commands to the end of the text or, inside parentheses, to the closing one.
    pub(super) fn commands(&mut self, scope: Scope) -> Scanned {
        self.list(List::default(), scope)
    }

    fn list(&mut self, mut list: List, scope: Scope) -> Scanned {
        while let Some(&byte) = self.rest().first() {
            match byte {
                _ if self.placeholder_at(self.at) => self.word(&mut list, scope)?,
                b' ' | b'\t' => self.skip(1),
                b'\\' if self.eat(b"\\\n") => {}
                b'#' => self.comment(),
                b'\n' => {
                    self.skip(1);
                    self.document_bodies(scope)?;
                    list.in_arguments = false;
                }
                b';' | b'&' | b'|' => {
                    self.skip(1);
                    list.in_arguments = false;
                    self.found.last_argument_end = None;
                }
                b'<' | b'>' => self.redirection(scope)?,
                b'(' => {
                    if !list.in_test && self.eat(b"((") {
                        self.arithmetic(b"))", scope)?;
                    } else {
                        self.skip(1);
                        let inner = List { in_test: list.in_test, ..List::default() };
                        self.list(inner, scope.deeper()?)?;
                    }
                    list.in_arguments = false;
                    self.found.last_argument_end = Some(self.at);
                }
                b')' => {
                    self.skip(1);
                    if list.open_cases == 0 && scope.depth > 0 {
                        return Ok(());
                    }
                    list.in_arguments = false;
                }
                _ => self.word(&mut list, scope)?,
            }
        }
        if scope.depth > 0 { Err(TemplateError::Unclosed("parenthesis")) } else { Ok(()) }
    }

    fn comment(&mut self) {
        while self.rest().first().is_some_and(|byte| *byte != b'\n') {
            self.found.has_placeholder |= self.placeholder_at(self.at);
            self.at += 1;
        }
    }

    fn redirection(&mut self, scope: Scope) -> Scanned {
        if self.eat(b"<<<") || self.eat(b">&") || self.eat(b"<&") || self.eat(b">|") {
            // Their second character is no operator of its own.
        } else if self.eat(b"<<") {
            self.document_header(scope)?;
        } else {
            self.skip(1);
        }
        self.found.last_argument_end = Some(self.at);
        Ok(())
    }

    fn word(&mut self, list: &mut List, scope: Scope) -> Scanned {
        let (start, first_edit) = (self.at, self.found.edits.len());
        let is_assignment = !list.in_arguments && self.assignment_target(scope)?;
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
        let word = &self.text[start..self.at];
        let edits = first_edit..self.found.edits.len();

        let names_command = !list.in_arguments && !is_assignment && !bare.contains(&b'/');
        if names_command || list.in_test || self.could_become_syntax(&bare) {
            self.change_holes(edits.clone(), |hole| {
                hole.always_quote |= hole.context == Context::Bare;
            });
        }
        let substitutes = word.windows(2).any(|pair| pair == b"$(");
        let operand = if substitutes { 0..0 } else { edits };
        if let Some(kind) = list.next_operand.take() {
            // A name's subscript is arithmetic.
            let kind = if word.contains(&b'[') { Operand::Number } else { kind };
            self.change_holes(operand.clone(), |hole| hole.operand = Some(kind));
        }
        if list.in_test && NUMERIC_TESTS.contains(&word) {
            list.next_operand = Some(Operand::Number);
            self.change_holes(list.previous_edits.clone(), |hole| hole.operand = list.next_operand);
        } else if word == b"-v" && (list.in_test || list.in_test_builtin) {
            list.next_operand = Some(Operand::Name);
        }
        list.previous_edits = operand;
        list.advance(word, is_assignment);
        self.found.last_argument_end = Some(self.at);
        Ok(())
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
        if rest.starts_with(b"[")
            && !is_test
            && memchr::memchr2(b']', b'\n', rest).is_some_and(|end| assigns(&rest[end + 1..]))
        {
            self.skip(1);
            self.arithmetic(b"]", scope)?;
            return Ok(true);
        }
        self.at = start;
        Ok(false)
    }

    fn change_holes(&mut self, edits: Range<usize>, change: impl Fn(&mut Hole)) {
        for edit in &mut self.found.edits[edits] {
            if let Piece::Hole(hole) = &mut edit.piece {
                change(hole);
            }
        }
    }
}

impl List {
    fn advance(&mut self, word: &[u8], is_assignment: bool) {
        let first = !self.in_arguments;
        self.words_since_case = self.words_since_case.map(|words| words + 1);
        if first {
            self.in_test_builtin = matches!(word, b"test" | b"[");
        }
        match word {
            b"case" if first => {
                self.open_cases += 1;
                self.words_since_case = Some(0);
            }
            b"esac" if first => self.open_cases = self.open_cases.saturating_sub(1),
            b"[[" if first => self.in_test = true,
            b"]]" => self.in_test = false,
            _ => {}
        }
        let leads = first && (is_assignment || LEADING_KEYWORDS.contains(&word));
        self.in_arguments = !leads && self.words_since_case != Some(2);
    }
}

pub fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')')
}
