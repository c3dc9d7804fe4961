//! Reads a template as a shell would, to learn the quoting around each placeholder.
//!
//! This file follows quotes and expansions; `commands` follows operators, `word` words, and
//! `documents` here-documents. `arguments` and `variables` find where a value would be evaluated, and
//! `repeats` what `-X` repeats.

mod arguments;
mod commands;
mod documents;
mod repeats;
mod variables;
mod word;

use std::ops::Range;

pub use self::commands::ends_word;
use self::{documents::Document, variables::Variables, word::Word};
use super::{
    TemplateError,
    placeholder::Syntax,
    quote::Context,
    script::{Hole, Piece},
    stray::Stray,
};

pub const BACKTICKS: &str = "backticks";
const ARITHMETIC: &str = "arithmetic";
/// Keeps a template from a peer from overflowing the stack.
const DEEPEST: usize = 100;

type Scanned = Result<(), TemplateError>;

/// Replaces a part of the template. No two overlap.
pub struct Edit {
    pub range: Range<usize>,
    pub piece: Piece,
}

/// Text to put in the place of a part of the template, before it is read for good.
pub type Respelling = (Range<usize>, &'static [u8]);

#[derive(Default)]
pub struct Findings {
    pub edits: Vec<Edit>,
    pub strays: Vec<Stray>,
    /// What is written once for each value, in order. No two touch, and none cuts an edit.
    pub repeated: Vec<Range<usize>>,
    /// One in a comment counts too: `true # {}` is how people ask for the item to be dropped.
    pub has_placeholder: bool,
    /// Where one more argument can go, unless the template ends where a command would start.
    pub last_argument_end: Option<usize>,
    pub respellings: Vec<Respelling>,
    /// The first file that `>` overwrites, and that is the same for every task.
    pub fixed_output: Option<Vec<u8>>,
    changes_folder: bool,
    /// What removes the `&` that the last command ends with.
    pub final_ampersand: Option<Respelling>,
}

/// What encloses the text being read, beyond its innermost quotes.
#[derive(Clone, Copy, Default)]
struct Scope {
    depth: usize,
    /// The command substitutions among those.
    substitutions: usize,
    by_variable: bool,
    /// Values cannot be kept as text here; this names the place.
    refused: Option<&'static str>,
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    syntax: &'a Syntax,
    found: Findings,
    /// Where the latest `$name` ends: a value placed there would lengthen the name.
    name_end: Option<usize>,
    /// Here-documents whose bodies start after the current line.
    pending: Vec<Document>,
    variables: Variables<'a>,
}

pub fn scan(text: &[u8], syntax: &Syntax) -> Result<Findings, TemplateError> {
    let (found, pending, variables) = Default::default();
    let mut scanner = Scanner { text, at: 0, syntax, found, name_end: None, pending, variables };
    scanner.commands(Scope::default())?;
    scanner.restrict_evaluated_variables();
    Ok(scanner.found)
}

impl Scope {
    fn deeper(self) -> Result<Self, TemplateError> {
        let depth = self.depth + 1;
        if depth > DEEPEST { Err(TemplateError::TooDeep) } else { Ok(Self { depth, ..self }) }
    }

    fn refusing(self, place: &'static str) -> Self {
        Self { refused: Some(place), ..self }
    }
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn skip(&mut self, count: usize) {
        self.at = self.text.len().min(self.at + count);
    }

    /// Steps over `length` bytes, which the script will have as `text`.
    fn rewrite(&mut self, length: usize, text: &[u8]) {
        let range = self.at..self.at + length;
        self.found.edits.push(Edit { range, piece: Piece::Text(text.to_vec()) });
        self.at += length;
    }

    fn placeholder_at(&self, at: usize) -> bool {
        self.syntax.find(self.text, at).is_some()
    }

    /// Steps over a placeholder, if one starts here.
    fn placeholder(&mut self, context: Context, scope: Scope) -> Result<bool, TemplateError> {
        let Some((placeholder, length)) = self.syntax.find(self.text, self.at) else {
            // Quotes inside backticks are not followed, so there may be some.
            let context = if scope.refused == Some(BACKTICKS) { Context::Double } else { context };
            self.found.strays.extend(Stray::at(self.text, self.at, context));
            return Ok(false);
        };
        let (placeholder, range) = (placeholder?, self.at..self.at + length);
        let hole = match scope.refused {
            None => Hole {
                always_quote: self.name_end == Some(self.at),
                by_variable: scope.by_variable,
                substitutions: scope.substitutions,
                ..Hole::new(placeholder, context)
            },
            // Digits are written as they are in single quotes, which suits any place.
            Some(_) if placeholder.is_counter() => Hole::new(placeholder, Context::Single),
            Some(place) => {
                let placeholder = String::from_utf8_lossy(&self.text[range]).into_owned();
                return Err(TemplateError::Unquotable { placeholder, place });
            }
        };
        self.at = range.end;
        self.found.has_placeholder = true;
        self.found.edits.push(Edit { range, piece: Piece::Hole(hole) });
        Ok(true)
    }

    /// Steps over one character, escape, quotation or expansion.
    fn element(&mut self, context: Context, scope: Scope) -> Scanned {
        if self.placeholder(context, scope)? {
            return Ok(());
        }
        let bare = context == Context::Bare;
        match self.rest() {
            [b'\\', b'\n', ..] if self.name_end == Some(self.at) => {
                self.at += 2;
                self.name_end = Some(self.at);
            }
            // In quotes this backslash is an ordinary character, and must not escape the value.
            [b'\\', ..] if !bare && self.placeholder_at(self.at + 1) => self.rewrite(1, br"\\"),
            [b'\\', ..] => self.skip(2),
            [b'$', ..] if self.placeholder_at(self.at + 1) => self.rewrite(1, br"\$"),
            [b'$', b'\'', ..] if bare => self.escaped_quotes(scope)?,
            [b'$', ..] => self.expansion(!bare, scope.deeper()?)?,
            [b'`', ..] => self.backticks(scope)?,
            [b'\'', ..] if bare => self.single_quotes(scope)?,
            [b'"', ..] if bare => self.double_quotes(scope)?,
            _ => self.skip(1),
        }
        Ok(())
    }

    /// Repeats `step` up to and over `closer`.
    fn until(
        &mut self,
        closer: &[u8],
        name: &'static str,
        mut step: impl FnMut(&mut Self) -> Scanned,
    ) -> Scanned {
        while !self.eat(closer) {
            if self.rest().is_empty() {
                return Err(TemplateError::Unclosed(name));
            }
            step(self)?;
        }
        Ok(())
    }

    /// Like `until`, for what follows an opening quote.
    fn quotation(
        &mut self,
        quote: u8,
        name: &'static str,
        mut step: impl FnMut(&mut Self) -> Scanned,
    ) -> Scanned {
        let mut phrase = self.phrase();
        self.until(&[quote], name, |scanner| scanner.in_phrase(&mut phrase, &mut step))?;
        self.end_phrase(phrase, self.at - 1);
        Ok(())
    }

    fn single_quotes(&mut self, scope: Scope) -> Scanned {
        self.skip(1);
        self.quotation(b'\'', "single quote", |scanner| {
            if !scanner.placeholder(Context::Single, scope)? {
                scanner.skip(1);
            }
            Ok(())
        })
    }

    fn double_quotes(&mut self, scope: Scope) -> Scanned {
        self.skip(1);
        self.quotation(b'"', "double quote", |scanner| scanner.element(Context::Double, scope))
    }

    fn escaped_quotes(&mut self, scope: Scope) -> Scanned {
        self.skip(2);
        self.quotation(b'\'', "$' quote", |scanner| {
            if scanner.placeholder(Context::Escaped, scope)? {
                return Ok(());
            }
            match scanner.rest() {
                // A shell without `$'` would end the quotes here, and misread every later value.
                [b'\\', b'\'', ..] => scanner.rewrite(2, br"\047"),
                [b'\\', ..] if scanner.placeholder_at(scanner.at + 1) => scanner.rewrite(1, br"\\"),
                [b'\\', ..] => scanner.skip(2),
                _ => scanner.skip(1),
            }
            Ok(())
        })
    }

    fn backticks(&mut self, scope: Scope) -> Scanned {
        self.skip(1);
        self.until(b"`", "backtick", |scanner| {
            if !scanner.placeholder(Context::Bare, scope.refusing(BACKTICKS))? {
                let escapes = matches!(scanner.rest(), [b'\\', b'\\' | b'`', ..]);
                scanner.skip(if escapes { 2 } else { 1 });
            }
            Ok(())
        })
    }

    fn expansion(&mut self, quoted: bool, scope: Scope) -> Scanned {
        if self.eat(b"$((") {
            self.arithmetic(b"))", scope)
        } else if self.eat(b"$[") {
            self.arithmetic(b"]", scope)
        } else if self.eat(b"$(") {
            // A substitution's output may be evaluated, but its own arguments never are.
            let outer = std::mem::take(&mut self.pending);
            let (start, first_edit) = (self.at, self.found.edits.len());
            self.commands(Scope {
                refused: None,
                substitutions: scope.substitutions + 1,
                ..scope
            })?;
            self.pending.splice(..0, outer);
            self.note_printed(start..self.at, first_edit, scope.substitutions);
            Ok(())
        } else if self.eat(b"${") {
            self.parameter(quoted, scope)
        } else {
            self.skip(1);
            if !self.eat(b"$") {
                self.skip_name();
                self.name_end = Some(self.at);
            }
            Ok(())
        }
    }

    fn skip_name(&mut self) {
        while self.rest().first().is_some_and(|byte| is_name_byte(*byte))
            && !self.placeholder_at(self.at)
        {
            self.at += 1;
        }
    }

    fn arithmetic(&mut self, closer: &[u8], scope: Scope) -> Scanned {
        let scope = scope.deeper()?.refusing(ARITHMETIC);
        let (start, first_edit) = (self.at, self.found.edits.len());
        self.until(closer, ARITHMETIC, |scanner| {
            if scanner.eat(b"(") {
                scanner.arithmetic(b")", scope)
            } else if scanner.eat(b"[") {
                scanner.arithmetic(b"]", scope)
            } else {
                scanner.element(Context::Double, scope)
            }
        })?;
        self.note_arithmetic(start..self.at);
        self.restrict_printed(first_edit..self.found.edits.len(), scope.substitutions);
        Ok(())
    }

    /// Reads what follows `${`.
    fn parameter(&mut self, quoted: bool, scope: Scope) -> Scanned {
        let is_indirect = self.rest().starts_with(b"!");
        self.skip(usize::from(matches!(self.rest(), [b'#' | b'!' | b'@' | b'*', ..])));
        let name = arguments::leading_name(self.rest());
        self.skip_name();
        if self.eat(b"[") {
            self.arithmetic(b"]", scope)?;
        }
        // `${!a[@]}` only lists an array's subscripts.
        let lists = matches!(self.text[..self.at], [.., b'[', b'@' | b'*', b']']);
        if (is_indirect && !lists) || self.rest().starts_with(b"@P") {
            self.variables.evaluate(name);
        }
        let start = self.at;
        let scope = match self.rest() {
            [b':', b'-' | b'=' | b'?' | b'+', ..]
            | [b'-' | b'=' | b'?' | b'+' | b'#' | b'%' | b'/' | b'^' | b',', ..] => {
                Scope { by_variable: true, ..scope }
            }
            [b':', ..] => scope.refusing(ARITHMETIC),
            _ => scope.refusing("a variable's name"),
        };
        // Shells disagree on whether a single quote quotes anything in "${x:-'...'}".
        let mut doubtful = false;
        self.until(b"}", "${", |scanner| {
            doubtful ^= quoted && scanner.eat(b"'");
            let scope =
                if doubtful { scope.refusing("single quotes in \"${...}\"") } else { scope };
            match scanner.rest() {
                [b'\'' | b'}', ..] if quoted => Ok(()),
                [b'$', b'{', ..] if quoted && !scanner.placeholder_at(scanner.at + 1) => {
                    scanner.expansion(true, scope.deeper()?)
                }
                _ => scanner.element(Context::Bare, scope),
            }
        })?;
        if scope.refused == Some(ARITHMETIC) {
            self.note_arithmetic(start..self.at);
        }
        Ok(())
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
