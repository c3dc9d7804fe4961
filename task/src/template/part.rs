//! What a placeholder takes of a value: all of it, a part of it as a path, or a rewriting.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;

use super::rewrite::Rewrite;

#[derive(Clone, Debug)]
pub enum Part {
    Whole,
    /// The whole, but only items that pass make tasks.
    Filtered(Filter),
    Base,
    Folder,
    /// All before the last slash, which unlike `Folder` may be nothing.
    BeforeBase,
    /// This many extensions are dropped, if the value has them all.
    Stem(usize),
    BaseStem(usize),
    /// The last so many, without the dot before them.
    Extensions(usize),
    Rewritten(Arc<Rewrite>),
}

#[derive(Clone, Copy, Debug)]
pub enum Filter {
    /// `{choose_k}`: of all the orders of some values, one is left.
    Ascending,
    /// `{uniq}`
    Distinct,
}

pub const PLAIN_PARTS: &[(&[u8], Part)] = &[
    (b"", Part::Whole),
    (b"/.", Part::BaseStem(1)),
    (b"//", Part::Folder),
    (b"/", Part::Base),
    (b".", Part::Stem(1)),
];

pub const PLUS_PARTS: &[(&[u8], Part)] = &[
    (b"+/", Part::BeforeBase),
    (b"+.", Part::Extensions(1)),
    (b"+..", Part::Extensions(2)),
    (b"+...", Part::Extensions(3)),
    (b"..", Part::Stem(2)),
    (b"...", Part::Stem(3)),
    (b"/..", Part::BaseStem(2)),
    (b"/...", Part::BaseStem(3)),
];

impl Part {
    pub fn of<'a>(&self, value: &'a [u8]) -> Cow<'a, [u8]> {
        let last_slash = || memchr::memrchr(b'/', value);
        let base = || &value[last_slash().map_or(0, |slash| slash + 1)..];
        let stem = |path: &'a [u8], count| &path[..nth_last_dot(path, count).unwrap_or(path.len())];
        Cow::Borrowed(match self {
            Self::Whole | Self::Filtered(_) => value,
            Self::Base => base(),
            Self::Folder => {
                let name = trim_slashes(value);
                match memchr::memrchr(b'/', name) {
                    Some(slash) => trim_slashes(&name[..=slash]),
                    None => b".",
                }
            }
            Self::BeforeBase => &value[..last_slash().unwrap_or(0)],
            Self::Stem(count) => stem(value, *count),
            Self::BaseStem(count) => stem(base(), *count),
            Self::Extensions(count) => {
                &value[nth_last_dot(value, *count).map_or(value.len(), |dot| dot + 1)..]
            }
            Self::Rewritten(rewrite) => return rewrite.apply(value),
        })
    }

    pub fn is_rewritten(&self) -> bool {
        matches!(self, Self::Rewritten(_))
    }
}

impl Filter {
    pub fn passes(self, values: &[Bytes]) -> bool {
        let mut ordered: Vec<&Bytes> = values.iter().collect();
        if let Self::Distinct = self {
            ordered.sort();
        }
        ordered.is_sorted_by(|left, right| left < right)
    }
}

/// Counts from 1, and only in the path's last part.
fn nth_last_dot(path: &[u8], count: usize) -> Option<usize> {
    memchr::memrchr2_iter(b'.', b'/', path).take_while(|at| path[*at] == b'.').nth(count - 1)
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
