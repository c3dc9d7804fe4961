//! Recognises placeholders, and works out the text that each stands for.

use std::borrow::Cow;

use bytes::Bytes;

use super::{TemplateError, Values};
use cluster_proto::pb;

/// Bounds the search for a closing brace, so that a template full of `{` is still read quickly.
const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// Every value of the item.
    Item(Part),
    /// One value, counted from 0. If it is `optional`, an item may lack it.
    Column {
        index: usize,
        part: Part,
        optional: bool,
    },
    Task,
    Slot,
}

/// The part of a value to take, reading it as a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    WithoutExtension,
    Base,
    Folder,
    BaseWithoutExtension,
}

const SUFFIXES: [(&[u8], Part); 5] = [
    (b"", Part::Whole),
    (b"/.", Part::BaseWithoutExtension),
    (b"//", Part::Folder),
    (b"/", Part::Base),
    (b".", Part::WithoutExtension),
];

/// Which spellings are placeholders in one job.
pub struct Syntax {
    options: pb::TemplateOptions,
    /// A line of a job list has none.
    has_placeholders: bool,
}

impl Syntax {
    pub fn new(options: pb::TemplateOptions) -> Self {
        Self { options, has_placeholders: true }
    }

    pub fn without_placeholders() -> Self {
        Self { options: pb::TemplateOptions::default(), has_placeholders: false }
    }

    /// How `{}` is spelt.
    pub fn item(&self) -> &[u8] {
        if self.options.item_marker.is_empty() { b"{}" } else { &self.options.item_marker }
    }

    /// The placeholder that starts at `text[at]`, and its length.
    pub fn find(&self, text: &[u8], at: usize) -> Option<(Placeholder, usize)> {
        if !self.has_placeholders {
            return None;
        }
        let marker = &self.options.item_marker;
        if !marker.is_empty() && text.get(at..)?.starts_with(marker) {
            return Some((Placeholder::Item(Part::Whole), marker.len()));
        }
        let inside = braced(text, at)?;
        let placeholder = match inside {
            b"" if marker.is_empty() => Placeholder::Item(Part::Whole),
            b"" => return None,
            // `${1}` and `${name}` belong to a shell, even to one that the template only calls.
            _ if text[..at].ends_with(b"$") && !text[..at].ends_with(b"\\$") => return None,
            _ if is_number(inside) && ends_with_character_class(&text[..at]) => return None,
            b"#" => Placeholder::Task,
            b"%" => Placeholder::Slot,
            _ => SUFFIXES
                .iter()
                .find_map(|(suffix, part)| self.select(inside.strip_suffix(*suffix)?, *part))?,
        };
        Some((placeholder, inside.len() + 2))
    }

    fn select(&self, name: &[u8], part: Part) -> Option<Placeholder> {
        if name.is_empty() {
            return Some(Placeholder::Item(part));
        }
        let names = &self.options.column_names;
        let columns = names.len().max(self.options.columns as usize).max(1);
        let numbered = || {
            let number: usize =
                str::from_utf8(name).ok().filter(|_| is_number(name))?.parse().ok()?;
            (1..=columns).contains(&number).then(|| number - 1)
        };
        let lowercase = |text: &[u8]| String::from_utf8_lossy(text).to_lowercase();
        let index = numbered()
            .or_else(|| names.iter().position(|known| known == name))
            .or_else(|| names.iter().position(|known| lowercase(known) == lowercase(name)))?;
        Some(Placeholder::Column { index, part, optional: self.options.grouped })
    }
}

/// What is between the brace at `text[at]` and the one that closes it.
pub fn braced(text: &[u8], at: usize) -> Option<&[u8]> {
    let rest = text.get(at..)?.strip_prefix(b"{")?;
    let end = memchr::memchr2(b'{', b'}', &rest[..rest.len().min(LONGEST_NAME)])?;
    (rest[end] == b'}').then(|| &rest[..end])
}

/// What is between the braces of GNU parallel's `{= perl =}`, which may hold braces of its own.
pub fn perl_expression(text: &[u8], at: usize) -> Option<&[u8]> {
    let rest = text.get(at..)?.strip_prefix(b"{")?;
    let rest = &rest[..rest.len().min(4 * LONGEST_NAME)];
    let column = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let code = rest[column..].strip_prefix(b"=")?;
    memchr::memmem::find(code, b"=}").map(|end| &rest[..column + end + 2])
}

pub fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

/// Whether a `{2}` after this text is a regular expression's count, as in `[0-9]{2}` or `\d{2}`.
fn ends_with_character_class(text: &[u8]) -> bool {
    match text {
        [.., b'\\', b'd' | b'w' | b's'] | [.., b':', b']', b']'] => true,
        [before @ .., b']'] => {
            let near = &before[before.len().saturating_sub(LONGEST_NAME)..];
            memchr::memrchr(b'[', near).map(|open| &near[open + 1..]).is_some_and(|class| {
                !class.contains(&b'{') && (class.contains(&b'-') || class.starts_with(b"^"))
            })
        }
        _ => false,
    }
}

impl Placeholder {
    /// Whether it stands for a number of ours, which means the same under any quoting.
    pub fn is_counter(self) -> bool {
        matches!(self, Self::Task | Self::Slot)
    }

    /// The texts that it stands for: several for `{}` in an item of several values.
    pub fn texts<'a>(
        self,
        values: &Values<'a>,
    ) -> Result<impl Iterator<Item = Cow<'a, [u8]>> + use<'a>, TemplateError> {
        let (selected, part) = self.select(values.values)?;
        let counter = match self {
            Self::Task => Some(values.task),
            Self::Slot => Some(values.slot.into()),
            _ => None,
        };
        let counter = counter.map(|number| Cow::Owned(number.to_string().into_bytes()));
        Ok(selected.iter().map(move |value| Cow::Borrowed(part.of(value))).chain(counter))
    }

    pub fn select(self, values: &[Bytes]) -> Result<(&[Bytes], Part), TemplateError> {
        match self {
            Self::Item(part) => Ok((values, part)),
            Self::Column { index, part, optional } => match values.get(index..=index) {
                Some(value) => Ok((value, part)),
                None if optional => Ok((&[], part)),
                None => Err(TemplateError::ShortRow { wanted: index + 1, found: values.len() }),
            },
            Self::Task | Self::Slot => Ok((&[], Part::Whole)),
        }
    }
}

impl Part {
    pub fn of(self, path: &[u8]) -> &[u8] {
        match self {
            Self::Whole => path,
            Self::Base => &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..],
            Self::WithoutExtension => match memchr::memrchr2(b'.', b'/', path) {
                Some(dot) if path[dot] == b'.' => &path[..dot],
                _ => path,
            },
            Self::BaseWithoutExtension => Self::WithoutExtension.of(Self::Base.of(path)),
            Self::Folder => {
                let name = trim_slashes(path);
                match memchr::memrchr(b'/', name) {
                    Some(slash) => trim_slashes(&name[..=slash]),
                    None => b".",
                }
            }
        }
    }
}

/// Drops final slashes, but leaves the root its own.
fn trim_slashes(mut path: &[u8]) -> &[u8] {
    while path.len() > 1
        && let Some(shorter) = path.strip_suffix(b"/")
    {
        path = shorter;
    }
    path
}
