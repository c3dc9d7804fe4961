//! The placeholders of `--plus` that take an argument, such as `{%.gz}` and `{/old/new}`.
//!
//! They work on bytes, and only ASCII letters have a case. A value is never part of a pattern.

use std::borrow::Cow;

use regex::bytes::{Regex, RegexBuilder};

use super::{EXPANDED_BYTES, placeholder::is_number};

/// Bounds the memory that one pattern from a peer can take.
const COMPILED_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum Rewrite {
    IfEmpty(Vec<u8>),
    Slice {
        start: usize,
        length: usize,
    },
    /// Replaces the first match, or every one.
    Replace {
        pattern: Regex,
        every: bool,
        with: Replacement,
    },
}

#[derive(Debug)]
pub enum Replacement {
    Text(Vec<u8>),
    FirstGroup,
    UpperCase,
    LowerCase,
}

impl Rewrite {
    /// `None` if `text` does not have the form of one, and an error if it has but is unusable.
    pub fn parse(text: &[u8]) -> Option<Result<Self, String>> {
        use Replacement::*;
        let (before, pattern, after, every, with) = match text {
            [b':', b'-', text @ ..] if !text.is_empty() => {
                return Some(Ok(Self::IfEmpty(text.to_vec())));
            }
            [b':', numbers @ ..] => return Self::slice(numbers).map(Ok),
            [b'/', rest @ ..] => return Self::substitution(rest),
            b"%.*" => {
                let problem = r"as a regular expression it removes nothing; the shell's is {%\..*}";
                return Some(Err(problem.to_owned()));
            }
            [b'#', b'#', pattern @ ..] => ("^(?:", pattern, ")", false, Text(Vec::new())),
            [b'#', pattern @ ..] => ("^(?U:", pattern, ")", false, Text(Vec::new())),
            [b'%', b'%', pattern @ ..] if !pattern.is_empty() => {
                ("(?:", pattern, ")$", false, Text(Vec::new()))
            }
            [b'%', pattern @ ..] => ("^((?s:.*))(?:", pattern, ")$", false, FirstGroup),
            [b'^', b'^', pattern @ ..] => ("(?:", pattern, ")", true, UpperCase),
            [b'^', pattern @ ..] => ("^(?:", pattern, ")", false, UpperCase),
            [b',', b',', pattern @ ..] => ("(?:", pattern, ")", true, LowerCase),
            [b',', pattern @ ..] => ("^(?:", pattern, ")", false, LowerCase),
            _ => return None,
        };
        let replace = |pattern| Self::Replace { pattern, every, with };
        (!pattern.is_empty()).then(|| compile(before, pattern, after).map(replace))
    }

    fn slice(numbers: &[u8]) -> Option<Self> {
        let number =
            |text: &[u8]| str::from_utf8(text).ok().filter(|_| is_number(text))?.parse().ok();
        let mut numbers = numbers.splitn(2, |byte| *byte == b':').map(number);
        Some(Self::Slice {
            start: numbers.next()??,
            length: numbers.next().unwrap_or(Some(usize::MAX))?,
        })
    }

    /// Reads what follows the first slash.
    fn substitution(text: &[u8]) -> Option<Result<Self, String>> {
        let (before, text, after, every) = match text {
            [b'/', rest @ ..] => ("(?:", rest, ")", true),
            [b'#', rest @ ..] => ("^(?:", rest, ")", false),
            [b'%', rest @ ..] => ("(?:", rest, ")$", false),
            _ => ("(?:", text, ")", false),
        };
        // A pattern is not empty, so a slash at its start is part of it.
        let mut end = 0;
        while *text.get(end)? != b'/' || end == 0 {
            end += if text[end] == b'\\' { 2 } else { 1 };
        }
        let with = Replacement::Text(text[end + 1..].to_vec());
        Some(compile(before, &text[..end], after).map(|pattern| Self::Replace {
            pattern,
            every,
            with,
        }))
    }

    /// Gives up once the result is too large for any command, which its user then finds.
    pub fn apply<'a>(&self, value: &'a [u8]) -> Cow<'a, [u8]> {
        let (pattern, every, with) = match self {
            Self::IfEmpty(text) if value.is_empty() => return text.clone().into(),
            Self::IfEmpty(_) => return value.into(),
            Self::Slice { start, length } => {
                let rest = value.get(*start..).unwrap_or_default();
                return rest.get(..*length).unwrap_or(rest).into();
            }
            Self::Replace { pattern, every, with } => (pattern, *every, with),
        };
        let (mut text, mut done) = (Vec::new(), 0);
        for groups in pattern.captures_iter(value).take(if every { usize::MAX } else { 1 }) {
            let Some(found) = groups.get(0) else { continue };
            text.extend_from_slice(&value[done..found.start()]);
            done = found.end();
            match with {
                Replacement::Text(new) => text.extend(new),
                Replacement::FirstGroup => text.extend(&groups[1]),
                Replacement::UpperCase => text.extend(found.as_bytes().to_ascii_uppercase()),
                Replacement::LowerCase => text.extend(found.as_bytes().to_ascii_lowercase()),
            }
            if text.len() > EXPANDED_BYTES {
                return text.into();
            }
        }
        text.extend_from_slice(&value[done..]);
        text.into()
    }
}

fn compile(before: &str, pattern: &[u8], after: &str) -> Result<Regex, String> {
    let pattern = str::from_utf8(pattern).map_err(|_| "its pattern is not UTF-8")?;
    let build = |pattern: &str| {
        RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_BYTES).build().map_err(
            |error| {
                let text = error.to_string();
                let reason = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("its pattern is no regular expression: {reason}")
            },
        )
    };
    // By itself first, since `a)(b` would pass inside our parentheses.
    build(pattern).and_then(|_| build(&format!("{before}{pattern}{after}")))
}
