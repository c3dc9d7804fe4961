//! Shell patterns over names of any bytes: `*`, `?`, `[...]`, and `**` for any depth.
//!
//! The glob crates match only UTF-8, and a task may name a file anything.

mod overlap;

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

pub use self::overlap::Reach;

/// Where bytes that are not UTF-8 are counted from, past the last character.
const RAW_BYTE: u32 = 0x11_0000;

/// A pattern for paths below some folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    parts: Vec<Part>,
    /// Wildcards also match names that start with a dot.
    sees_hidden: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    AnyDepth,
    Name(Vec<Token>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Token {
    Exactly(u32),
    AnyRun,
    Set { negated: bool, ranges: Vec<(u32, u32)> },
}

impl Glob {
    /// Splits a pattern into its leading plain path and the rest, if any of it is wild.
    pub fn split(pattern: &Path) -> (PathBuf, Option<Self>) {
        let mut plain = PathBuf::new();
        let mut parts = Vec::new();
        for part in pattern.iter().map(Part::parse) {
            match part.literal().filter(|_| parts.is_empty()) {
                Some(name) => plain.push(name),
                None => parts.push(part),
            }
        }
        (plain, (!parts.is_empty()).then_some(Self { parts, sees_hidden: false }))
    }

    /// Like `split`, but the last part is a pattern even if it is not wild, as `a[1]` is not.
    pub(super) fn split_before_last(pattern: &Path) -> (PathBuf, Self) {
        let (mut plain, glob) = Self::split(pattern);
        let glob = glob.unwrap_or_else(|| {
            let parts = plain.file_name().map(Part::plain).into_iter().collect();
            plain.pop();
            Self { parts, sees_hidden: false }
        });
        (plain, glob)
    }

    /// Unless it `is_anchored`, it matches at any depth. If it `is_plain`, it has no wildcards.
    pub(super) fn for_excluding(pattern: &Path, is_anchored: bool, is_plain: bool) -> Self {
        let parts = pattern.iter().map(if is_plain { Part::plain } else { Part::parse });
        let above = (!is_anchored).then_some(Part::AnyDepth);
        Self { parts: above.into_iter().chain(parts).collect(), sees_hidden: true }
    }

    pub(super) fn last_part(&self) -> Self {
        Self { parts: self.parts.last().cloned().into_iter().collect(), ..*self }
    }

    /// How many characters of its last part stand for themselves: at the end, and in all.
    pub(super) fn plain_lengths(&self) -> [usize; 2] {
        let Some(Part::Name(tokens)) = self.parts.last() else { return [0; 2] };
        let is_plain = |token: &&Token| matches!(token, Token::Exactly(_));
        [tokens.iter().rev().take_while(is_plain).count(), tokens.iter().filter(is_plain).count()]
    }

    pub(super) fn has_any_depth(&self) -> bool {
        self.parts.contains(&Part::AnyDepth)
    }

    /// Whether the pattern is a single name, with no folder in it.
    pub fn is_one_name(&self) -> bool {
        matches!(self.parts[..], [Part::Name(_)])
    }

    /// Whether `path` matches, or lies in a folder that does.
    pub fn covers(&self, path: &Path) -> bool {
        self.match_above(path).is_some()
    }

    /// The shortest start of `path` that matches.
    pub(crate) fn match_above(&self, path: &Path) -> Option<PathBuf> {
        let mut states = self.start();
        let last = path.iter().position(|name| {
            states = self.step(&states, name, true);
            self.is_end(&states)
        })?;
        Some(path.iter().take(last + 1).collect())
    }

    pub(super) fn is_match(&self, path: &Path) -> bool {
        self.is_end(&path.iter().fold(self.start(), |states, name| self.step(&states, name, true)))
    }

    /// A state is the number of parts matched so far.
    pub(super) fn start(&self) -> Vec<usize> {
        self.closure(vec![0])
    }

    pub(super) fn is_end(&self, states: &[usize]) -> bool {
        states.contains(&self.parts.len())
    }

    /// The states after `name`, which `**` takes only with `any_depth`.
    pub(super) fn step(&self, states: &[usize], name: &OsStr, any_depth: bool) -> Vec<usize> {
        let name = characters(name.as_bytes());
        let hidden = name.first() == Some(&('.' as u32)) && !self.sees_hidden;
        let next = states.iter().filter_map(|state| match self.parts.get(*state)? {
            Part::AnyDepth => (any_depth && !hidden).then_some(*state),
            Part::Name(tokens) => {
                let visible = !hidden || matches!(tokens.first(), Some(Token::Exactly(_)));
                (visible && matches(tokens, &name)).then_some(state + 1)
            }
        });
        self.closure(next.collect())
    }

    /// What any name starts with that leads on from `states`, and the other texts that it holds.
    pub(super) fn plain_texts(&self, states: &[usize]) -> Vec<Vec<u8>> {
        match (states, states.first().and_then(|state| self.parts.get(*state))) {
            ([_], Some(part)) => part.plain_runs().collect(),
            _ => Vec::new(),
        }
    }

    /// Adds the states in which `**` stands for nothing.
    fn closure(&self, mut states: Vec<usize>) -> Vec<usize> {
        for (state, part) in self.parts.iter().enumerate() {
            if *part == Part::AnyDepth && states.contains(&state) {
                states.push(state + 1);
            }
        }
        states.sort_unstable();
        states.dedup();
        states
    }
}

impl Part {
    fn parse(text: &OsStr) -> Self {
        if text == "**" {
            return Self::AnyDepth;
        }
        let text = characters(text.as_bytes());
        let mut rest = &text[..];
        let mut tokens = Vec::new();
        while let [first, after @ ..] = rest {
            let plain = (Token::Exactly(*first), after);
            let (token, after) = match char::from_u32(*first) {
                Some('*') => (Token::AnyRun, after),
                Some('?') => (Token::Set { negated: true, ranges: Vec::new() }, after),
                Some('[') => parse_set(after).unwrap_or(plain),
                _ => plain,
            };
            tokens.push(token);
            rest = after;
        }
        Self::Name(tokens)
    }

    fn plain(name: &OsStr) -> Self {
        Self::Name(characters(name.as_bytes()).into_iter().map(Token::Exactly).collect())
    }

    /// The one name that it matches, if it has no wildcard.
    fn literal(&self) -> Option<OsString> {
        let Self::Name(tokens) = self else { return None };
        let is_plain = tokens.iter().all(|token| matches!(token, Token::Exactly(_)));
        is_plain.then(|| OsString::from_vec(plain_start(tokens)))
    }
}

/// The bytes before the first wildcard.
fn plain_start(tokens: &[Token]) -> Vec<u8> {
    let mut name = Vec::new();
    for token in tokens {
        let Token::Exactly(code) = token else { break };
        match char::from_u32(*code) {
            Some(character) => name.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            None => name.push((code - RAW_BYTE) as u8),
        }
    }
    name
}

/// Reads what follows a `[`, and returns the rest.
fn parse_set(text: &[u32]) -> Option<(Token, &[u32])> {
    let negated = matches!(char::from_u32(*text.first()?), Some('!' | '^'));
    let text = &text[usize::from(negated)..];
    // A bracket that comes first is a member.
    let end = 1 + text.iter().skip(1).position(|code| *code == ']' as u32)?;
    let mut members = &text[..end];
    if let ([only], false) = (members, negated) {
        return Some((Token::Exactly(*only), &text[end + 1..]));
    }
    let mut ranges = Vec::new();
    loop {
        let (range, rest) = match members {
            [low, dash, high, rest @ ..] if *dash == '-' as u32 => ((*low, *high), rest),
            [only, rest @ ..] => ((*only, *only), rest),
            [] => return Some((Token::Set { negated, ranges }, &text[end + 1..])),
        };
        ranges.push(range);
        members = rest;
    }
}

fn characters(bytes: &[u8]) -> Vec<u32> {
    let mut codes = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        codes.extend(chunk.valid().chars().map(u32::from));
        codes.extend(chunk.invalid().iter().map(|byte| RAW_BYTE + u32::from(*byte)));
    }
    codes
}

/// Goes back only to the latest `*`, so that no pattern takes exponential time.
fn matches(tokens: &[Token], name: &[u32]) -> bool {
    let (mut token, mut taken) = (0, 0);
    let mut star = None;
    while let Some(code) = name.get(taken) {
        let fits = match tokens.get(token) {
            Some(Token::AnyRun) => {
                token += 1;
                star = Some((token, taken));
                continue;
            }
            Some(Token::Exactly(wanted)) => wanted == code,
            Some(Token::Set { negated, ranges }) => {
                ranges.iter().any(|(low, high)| (low..=high).contains(&code)) != *negated
            }
            None => false,
        };
        match (fits, &mut star) {
            (true, _) => (token, taken) = (token + 1, taken + 1),
            (false, Some((after_star, start))) => {
                *start += 1;
                (token, taken) = (*after_star, *start);
            }
            (false, None) => return false,
        }
    }
    tokens[token..].iter().all(|token| *token == Token::AnyRun)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::as_path;

    fn glob(pattern: &str) -> Glob {
        Glob::split(Path::new(pattern)).1.unwrap()
    }

    #[test]
    fn patterns_match_as_in_a_shell() {
        for (pattern, path, covered) in [
            ("*.png", &b"a.png"[..], true),
            ("*.png", b"\xff.png", true),
            ("*.png", b"a.png/inside", true),
            ("*.png", b"sub/a.png", false),
            ("*.png", b".a.png", false),
            (".*", b".a", true),
            ("?.txt", "é.txt".as_bytes(), true),
            ("a*b*c", b"abbcbc", true),
            ("a*b*c", b"abbcb", false),
            ("[a-c]?", b"b1", true),
            ("[!a-c]?", b"b1", false),
            ("[]x]*", b"]", true),
            ("[*", b"[a", true),
            ("**/*.o", b"a.o", true),
            ("**/*.o", b"x/y/a.o", true),
            ("*/log", b"x", false),
        ] {
            assert_eq!(glob(pattern).covers(as_path(path)), covered, "{pattern} {path:?}");
        }
    }

    #[test]
    fn escaped_wildcards_belong_to_the_plain_path() {
        let (plain, rest) = Glob::split(as_path(b"/a[*]\xff/[[]b]/*.x"));
        assert_eq!(plain, as_path(b"/a*\xff/[b]"));
        assert_eq!(rest, Some(glob("*.x")));
    }
}
