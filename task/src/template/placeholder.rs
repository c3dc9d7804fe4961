//! Recognises placeholders, and works out the text that each stands for.

use std::{borrow::Cow, cell::RefCell, collections::HashMap, sync::Arc};

use bytes::Bytes;

use super::{
    TemplateError, Values,
    part::{Filter, PLAIN_PARTS, PLUS_PARTS, Part},
    rewrite::Rewrite,
};
use cluster_proto::pb;

/// Bounds the search for a closing brace, so that a template full of `{` is still read quickly.
const LONGEST_NAME: usize = 256;
/// Each may hold a compiled pattern.
const MOST_REWRITES: usize = 256;

#[derive(Clone, Debug)]
pub enum Placeholder {
    /// Every value of the item.
    Item(Part),
    /// One value, counted from 0. If it is `optional`, an item may lack it.
    Column {
        index: usize,
        part: Part,
        optional: bool,
    },
    /// Some of the values of a step's item, whose first `columns` come from lists.
    Span {
        span: Span,
        columns: usize,
        part: Part,
    },
    /// Padded with zeros to this many digits.
    Task {
        digits: usize,
    },
    Slot {
        digits: usize,
    },
    /// How many tasks the job has.
    Total(u64),
    /// The name of the task's node, which only the task's shell knows.
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// `{}`
    Columns,
    /// `{in}`
    Inputs,
    /// `{out}`
    Outputs,
}

type Found = Result<Placeholder, TemplateError>;

/// Which spellings are placeholders in one job.
pub struct Syntax {
    options: pb::TemplateOptions,
    /// A line of a job list has none.
    has_placeholders: bool,
    /// The scanner looks at one place many times.
    rewrites: RefCell<HashMap<Vec<u8>, Result<Part, String>>>,
}

impl Syntax {
    pub fn new(options: pb::TemplateOptions) -> Self {
        Self { options, has_placeholders: true, rewrites: RefCell::default() }
    }

    pub fn without_placeholders() -> Self {
        Self { has_placeholders: false, ..Self::new(pb::TemplateOptions::default()) }
    }

    pub fn repeats_words(&self) -> bool {
        self.options.repeat_words
    }

    /// How `{}` is spelt.
    pub fn item(&self) -> &[u8] {
        if self.options.item_marker.is_empty() { b"{}" } else { &self.options.item_marker }
    }

    /// The placeholder that starts at `text[at]`, and its length.
    pub fn find(&self, text: &[u8], at: usize) -> Option<(Found, usize)> {
        if !self.has_placeholders {
            return None;
        }
        let marker = &self.options.item_marker;
        if !marker.is_empty() && text.get(at..)?.starts_with(marker) {
            return Some((Ok(Placeholder::Item(Part::Whole)), marker.len()));
        }
        let inside = braced(text, at)?;
        let placeholder = match inside {
            b"" if marker.is_empty() => Ok(self.select(b"", Part::Whole)?),
            b"" => return None,
            // `${1}` and `${name}` belong to a shell, even to one that the template only calls.
            _ if text[..at].ends_with(b"$") && !text[..at].ends_with(b"\\$") => return None,
            _ if is_number(inside) && ends_with_character_class(&text[..at]) => return None,
            b"#" if self.options.step_paths => Err(TemplateError::NumberInStep),
            b"#" => Ok(Placeholder::Task { digits: 1 }),
            b"%" => Ok(Placeholder::Slot { digits: 1 }),
            _ if let Some(found) = self.select_part(inside, PLAIN_PARTS) => Ok(found),
            _ if self.options.plus => self.find_plus(inside)?,
            _ => return None,
        };
        Some((placeholder, inside.len() + 2))
    }

    fn find_plus(&self, inside: &[u8]) -> Option<Found> {
        let digits = |largest: u64| largest.max(1).ilog10() as usize + 1;
        Some(Ok(match inside {
            b"##" => Placeholder::Total(self.options.tasks),
            b"0#" => Placeholder::Task { digits: digits(self.options.tasks) },
            b"0%" => Placeholder::Slot { digits: digits(self.options.slots.into()) },
            b"slot" => Placeholder::Slot { digits: 1 },
            b"host" | b"sshlogin" => Placeholder::Node,
            b"choose_k" => Placeholder::Item(Part::Filtered(Filter::Ascending)),
            b"uniq" => Placeholder::Item(Part::Filtered(Filter::Distinct)),
            _ if let Some(found) = self.select_part(inside, PLUS_PARTS) => found,
            _ => return self.find_rewrite(inside),
        }))
    }

    fn find_rewrite(&self, inside: &[u8]) -> Option<Found> {
        let mut marks = (0..inside.len()).filter(|at| b":#%/^,".contains(&inside[*at]));
        marks.find_map(|at| {
            let (name, text) = inside.split_at(at);
            // `{1,3}` is a count or the shell's list, as are `{,.bak}` and `{name,other}`.
            let may_lower = text == b",." || text.iter().any(u8::is_ascii_uppercase);
            let is_list = matches!(text, [b',', next, ..] if *next != b',')
                && !(may_lower && (name.is_empty() || is_number(name)));
            self.select(name, Part::Whole).filter(|_| !is_list)?;
            match self.rewrite(text)? {
                Ok(part) => self.select(name, part).map(Ok),
                Err(problem) => {
                    let inside = String::from_utf8_lossy(inside).into_owned();
                    Some(Err(TemplateError::BadRewrite { inside, problem }))
                }
            }
        })
    }

    fn rewrite(&self, text: &[u8]) -> Option<Result<Part, String>> {
        let mut known = self.rewrites.borrow_mut();
        if !known.contains_key(text) {
            if known.len() == MOST_REWRITES {
                return Some(Err(format!("a job may have {MOST_REWRITES} different ones")));
            }
            known.insert(text.to_vec(), Rewrite::parse(text)?.map(Arc::new).map(Part::Rewritten));
        }
        known.get(text).cloned()
    }

    fn select_part(&self, inside: &[u8], parts: &[(&[u8], Part)]) -> Option<Placeholder> {
        parts
            .iter()
            .find_map(|(suffix, part)| self.select(inside.strip_suffix(*suffix)?, part.clone()))
    }

    fn select(&self, name: &[u8], part: Part) -> Option<Placeholder> {
        let names = &self.options.column_names;
        if self.options.step_paths {
            let columns = names.len();
            let span = |span, part| Some(Placeholder::Span { span, columns, part });
            match (name, columns) {
                (b"in", _) => return span(Span::Inputs, part),
                (b"out", _) => return span(Span::Outputs, part),
                // With no list, the braces of `find -exec` and the like are left alone.
                (_, 0) => return None,
                (b"", 1) => return Some(Placeholder::Column { index: 0, part, optional: false }),
                (b"", _) => return span(Span::Columns, part),
                _ => {}
            }
        }
        if name.is_empty() {
            return Some(Placeholder::Item(part));
        }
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
    pub fn is_counter(&self) -> bool {
        matches!(self, Self::Task { .. } | Self::Slot { .. } | Self::Total(_))
    }

    pub fn is_item(&self) -> bool {
        matches!(self, Self::Item(_))
    }

    /// What it takes of each value, unless it stands for none.
    pub fn part(&self) -> Option<&Part> {
        match self {
            Self::Item(part) | Self::Column { part, .. } | Self::Span { part, .. } => Some(part),
            _ => None,
        }
    }

    /// The texts that it stands for: several for `{}` in an item of several values.
    pub fn texts<'a>(
        &self,
        values: &Values<'a>,
    ) -> Result<impl Iterator<Item = Cow<'a, [u8]>>, TemplateError> {
        let (selected, part) = self.select(values.values)?;
        let counter = match self {
            Self::Task { digits } => Some(format!("{:0digits$}", values.task)),
            Self::Slot { digits } => Some(format!("{:0digits$}", values.slot)),
            Self::Total(tasks) => Some(tasks.to_string()),
            _ => None,
        };
        let counter = counter.map(|text| Cow::Owned(text.into_bytes()));
        Ok(selected.iter().map(move |value| part.of(value)).chain(counter))
    }

    pub fn select<'a>(&self, values: &'a [Bytes]) -> Result<(&'a [Bytes], &Part), TemplateError> {
        match self {
            Self::Item(part) => Ok((values, part)),
            Self::Column { index, part, optional } => match values.get(*index..=*index) {
                Some(value) => Ok((value, part)),
                None if *optional => Ok((&[], part)),
                None => Err(TemplateError::ShortRow { wanted: index + 1, found: values.len() }),
            },
            Self::Span { span, columns, part } => {
                let short = TemplateError::ShortRow { wanted: *columns, found: values.len() };
                let (of_lists, paths) = values.split_at_checked(*columns).ok_or(short)?;
                let mut paths = paths.splitn(2, Bytes::is_empty);
                let selected = match span {
                    Span::Columns => Some(of_lists),
                    Span::Inputs => paths.next(),
                    Span::Outputs => paths.nth(1),
                };
                Ok((selected.unwrap_or_default(), part))
            }
            _ => Ok((&[], &Part::Whole)),
        }
    }

    /// The values that it sees where text is written once for each, in the copy with this index.
    pub fn in_copy<'a>(&self, values: &'a [Bytes], copy: Option<usize>) -> &'a [Bytes] {
        copy.filter(|_| self.is_item()).map_or(values, |nth| &values[nth..=nth])
    }
}
