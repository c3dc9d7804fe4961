//! Shell patterns over names of any bytes: `*`, `?`, `[...]`, and `**` for any depth.
//!
//! The glob crates match only UTF-8, and a task may name a file anything.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::ErrorKind,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use super::{AtPath, PathError};

/// Where bytes that are not UTF-8 are counted from, past the last character.
const RAW_BYTE: u32 = 0x11_0000;

/// A pattern for paths below some folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    parts: Vec<Part>,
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
        (plain, (!parts.is_empty()).then_some(Self { parts }))
    }

    /// Whether the pattern is a single name, with no folder in it.
    pub fn is_one_name(&self) -> bool {
        matches!(self.parts[..], [Part::Name(_)])
    }

    /// Whether `path` matches, or lies in a folder that does.
    pub fn covers(&self, path: &Path) -> bool {
        let mut states = self.closure(vec![0]);
        path.iter().any(|name| {
            states = self.step(&states, name);
            states.contains(&self.parts.len())
        })
    }

    /// The matches below `root`, relative to it and in order. It enters neither a folder that
    /// matches nor a symbolic link.
    pub fn find(&self, root: &Path) -> Result<Vec<PathBuf>, PathError> {
        let mut found = Vec::new();
        let mut folders = vec![(PathBuf::new(), self.closure(vec![0]))];
        while let Some((folder, states)) = folders.pop() {
            let path = root.join(&folder);
            let entries = match fs::read_dir(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries.at(&path)?,
            };
            for entry in entries {
                let entry = entry.at(&path)?;
                let name = entry.file_name();
                let states = self.step(&states, &name);
                if states.contains(&self.parts.len()) {
                    found.push(folder.join(name));
                } else if !states.is_empty() && entry.file_type().at(&path)?.is_dir() {
                    folders.push((folder.join(name), states));
                }
            }
        }
        found.sort();
        Ok(found)
    }

    /// A state is the number of parts matched so far.
    fn step(&self, states: &[usize], name: &OsStr) -> Vec<usize> {
        let name = characters(name.as_bytes());
        let hidden = name.first() == Some(&('.' as u32));
        let next = states.iter().filter_map(|state| match self.parts.get(*state)? {
            Part::AnyDepth => (!hidden).then_some(*state),
            Part::Name(tokens) => {
                let visible = !hidden || matches!(tokens.first(), Some(Token::Exactly(_)));
                (visible && matches(tokens, &name)).then_some(state + 1)
            }
        });
        self.closure(next.collect())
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

    /// The one name that it matches, if it has no wildcard.
    fn literal(&self) -> Option<OsString> {
        let Self::Name(tokens) = self else { return None };
        let mut name = Vec::new();
        for token in tokens {
            let Token::Exactly(code) = token else { return None };
            match char::from_u32(*code) {
                Some(character) => name.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                None => name.push((code - RAW_BYTE) as u8),
            }
        }
        Some(OsString::from_vec(name))
    }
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

    #[test]
    fn a_search_stays_out_of_linked_folders() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("x/y")).unwrap();
        for name in ["a.o", "x/y/b.o", "x/c.c"] {
            fs::write(root.path().join(name), "").unwrap();
        }
        std::os::unix::fs::symlink("x", root.path().join("link")).unwrap();
        let found = glob("**/*.o").find(root.path()).unwrap();
        assert_eq!(found, [Path::new("a.o"), Path::new("x/y/b.o")]);
    }
}
