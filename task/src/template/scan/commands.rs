//! Follows a template's operators and keywords, to know what part each word plays.

use super::{Scanned, Scanner, Scope, Word, arguments::Reading};
use crate::template::{TemplateError, rule::Rule};

/// The word after one of these is a command's name too.
const LEADING_KEYWORDS: &[&[u8]] =
    &[b"if", b"then", b"elif", b"else", b"while", b"until", b"do", b"time", b"coproc", b"!", b"{"];
/// Another keyword may follow one of these, with no `;` between them.
const CLOSING_KEYWORDS: &[&[u8]] = &[b"fi", b"done", b"esac", b"}"];
/// The part that a word plays depends on the last of these, and on the words since.
const HEADING_KEYWORDS: &[&[u8]] = &[b"case", b"for", b"select", b"function", b"coproc", b"time"];

/// The state of one list of commands: the whole template, or what a pair of parentheses holds.
#[derive(Default)]
pub(super) struct List<'a> {
    /// The next word is an argument, not a command's name.
    pub in_arguments: bool,
    pub reading: Reading,
    /// The command is a declaration with `-i` or `-n`, whose variables are evaluated ever after.
    pub types_variables: bool,
    /// The next word belongs to a redirection.
    pub target: Option<Target>,
    /// The word just read, if it is the start of a redirection.
    pub descriptor: Option<&'a [u8]>,
    /// The name in the latest assignment.
    pub assigned: &'a [u8],
    /// The variables that the `read` at hand sets.
    pub read_into: Vec<&'a [u8]>,
    /// These are not commands, but the elements of this array.
    pub array: Option<&'a [u8]>,
    /// Inside `[[ ]]`.
    pub in_test: bool,
    /// The word before, which a `-gt` would make a number.
    pub previous: Word,
    /// What the operator just read makes of the next word.
    pub next_operand: Option<Rule>,
    /// Inside a `case`, a `)` ends a pattern and not the list.
    open_cases: usize,
    /// The latest heading or closing keyword, and the first few words after it.
    heading: Vec<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Plain,
    HereString,
    /// After `>&`.
    BothOutputs {
        ampersand: usize,
    },
}

impl<'a> Scanner<'a> {
    /// Reads commands to the end of the text or, inside parentheses, to the closing one.
    pub(super) fn commands(&mut self, scope: Scope) -> Scanned {
        self.list(List::default(), scope)
    }

    fn list(&mut self, mut list: List<'a>, scope: Scope) -> Scanned {
        while let Some(&byte) = self.rest().first() {
            let is_placeholder = self.placeholder_at(self.at);
            let is_spacing = b" \t\n#".contains(&byte) || self.rest().starts_with(b"\\\n");
            if scope.depth == 0 && (is_placeholder || !is_spacing) {
                self.found.final_ampersand = None;
            }
            match byte {
                _ if is_placeholder => self.word(&mut list, scope)?,
                b' ' | b'\t' => self.skip(1),
                b'\\' if self.eat(b"\\\n") => {}
                b'#' => self.comment(),
                b'\n' => {
                    self.skip(1);
                    self.document_bodies(scope)?;
                    list.in_arguments = false;
                }
                b'&' if self.rest().starts_with(b"&>") => {
                    self.skip(1);
                    self.redirection(&mut list, scope)?;
                }
                b';' | b'&' | b'|' => {
                    if byte == b'&' && scope.depth == 0 {
                        self.note_ampersand();
                    }
                    self.skip(1);
                    (list.in_arguments, list.target) = (false, None);
                    self.found.last_argument_end = None;
                }
                b'<' | b'>' => self.redirection(&mut list, scope)?,
                b'(' => self.parentheses(&mut list, scope)?,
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

    /// The second character of `&&`, `|&` or `;&` follows no argument.
    fn note_ampersand(&mut self) {
        self.found.final_ampersand = self.found.last_argument_end.map(|end| {
            let is_spaced = self.text[end..self.at].iter().all(|byte| b" \t".contains(byte));
            let starts_comment = self.rest().starts_with(b"&#");
            let start = if is_spaced && !starts_comment { end } else { self.at };
            (start..self.at + 1, if starts_comment { &b" "[..] } else { b"" })
        });
    }

    fn parentheses(&mut self, list: &mut List<'a>, scope: Scope) -> Scanned {
        let before = &self.text[..self.at];
        let array = before.ends_with(b"=").then_some(list.assigned).filter(|_| !list.in_test);
        // An array, a process substitution or a pattern, after which the command goes on.
        let is_argument =
            matches!(before, [.., b'=' | b'<' | b'>' | b'@' | b'*' | b'?' | b'+' | b'!']);
        if !list.in_test && self.eat(b"((") {
            self.arithmetic(b"))", scope)?;
        } else {
            self.skip(1);
            let substitutes = matches!(before, [.., b'<' | b'>']);
            let inner = List { in_test: list.in_test && !substitutes, array, ..List::default() };
            self.list(inner, scope.deeper()?)?;
        }
        list.in_arguments &= is_argument;
        list.target = None;
        self.found.last_argument_end = Some(self.at);
        Ok(())
    }

    fn comment(&mut self) {
        while self.rest().first().is_some_and(|byte| *byte != b'\n') {
            self.found.has_placeholder |= self.placeholder_at(self.at);
            self.at += 1;
        }
    }

    fn redirection(&mut self, list: &mut List, scope: Scope) -> Scanned {
        let descriptor = list.descriptor.take().unwrap_or(b"1");
        let is_output = str::from_utf8(descriptor).is_ok_and(|number| number.parse() == Ok(1));
        list.target = Some(Target::Plain);
        if is_output && self.eat(b">&") {
            list.target = Some(Target::BothOutputs { ampersand: self.at - 1 });
        } else if self.eat(b"<<<") {
            list.target = Some(Target::HereString);
        } else if self.eat(b">&") || self.eat(b"<&") || self.eat(b">|") {
            // Their second character is no operator of its own.
        } else if self.eat(b"<<") {
            list.target = None;
            self.document_header(scope)?;
        } else {
            self.skip(1);
        }
        self.found.last_argument_end = Some(self.at);
        Ok(())
    }
}

impl<'a> List<'a> {
    /// Moves past a word, and says whether it stood where a command's name may.
    pub(super) fn advance(&mut self, word: &'a [u8], is_assignment: bool) -> bool {
        let is_closing = CLOSING_KEYWORDS.contains(&word);
        let is_heading = HEADING_KEYWORDS.contains(&word);
        let is_keyword =
            is_closing || is_heading || LEADING_KEYWORDS.contains(&word) || word == b"[[";
        let first = !self.in_arguments
            || match self.heading[..] {
                [b"for" | b"select", _] => word == b"do",
                [b"function" | b"coproc", _] => is_keyword,
                [keyword] => is_keyword && CLOSING_KEYWORDS.contains(&keyword),
                _ => false,
            };
        let is_time_option = matches!(word, b"-p" | b"--")
            && matches!(self.heading[..], [b"time"] | [b"time", b"-p"]);
        match word {
            b"case" if first => self.open_cases += 1,
            b"esac" if first => self.open_cases = self.open_cases.saturating_sub(1),
            b"[[" if first => self.in_test = true,
            _ => {}
        }
        let ends_test = word == b"]]" && std::mem::take(&mut self.in_test);
        if first && (is_heading || is_closing) {
            self.heading = vec![word];
        } else if first
            && word != b"in"
            && !is_time_option
            && !matches!(self.heading[..], [b"coproc"])
        {
            self.heading.clear();
        } else if (1..4).contains(&self.heading.len()) {
            self.heading.push(word);
        }
        let leads = first && (is_assignment || is_time_option || LEADING_KEYWORDS.contains(&word));
        let patterns_follow = matches!(self.heading[..], [b"case", _, _]);
        self.in_arguments = !leads && !patterns_follow && !ends_test;
        first
    }

    /// The variable that the word just passed is a value of, as in `for x in WORD`.
    pub(super) fn loop_variable(&self) -> Option<&'a [u8]> {
        match self.heading[..] {
            [b"for" | b"select", name, b"in", _] => Some(name),
            _ => None,
        }
    }
}

pub fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')')
}
