//! Braces that are no placeholder, though their author may have meant one.

use super::{placeholder, quote::Context};

/// Braces that were left alone, though they may be a misspelt or a foreign placeholder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    /// What is between the braces.
    pub inside: String,
    /// It may well be another language's: it is in single quotes or a here-document, where
    /// programs usually are, or in any quotes it reads as a regular expression's count.
    pub embedded: bool,
}

impl Stray {
    pub(super) fn at(text: &[u8], at: usize, context: Context) -> Option<Self> {
        let inside =
            placeholder::perl_expression(text, at).or_else(|| placeholder::braced(text, at))?;
        let is_number = placeholder::is_number(inside);
        let may_be_count = match text[..at] {
            // The shell's `${name}`, and curl's `%{name}`.
            [.., b'$' | b'%'] => return None,
            // `[0-9]{4}`, `(ab){2}`, `\d{2}`, and git's `HEAD@{2}`.
            [.., b']' | b')' | b'@'] | [.., b'\\', _] if is_number => return None,
            [.., last] => is_number && !b" \t\n\"'=<>/_".contains(&last),
            [] => false,
        };
        let embedded = matches!(context, Context::Single | Context::Document)
            || (may_be_count && context != Context::Bare);
        Some(Self { inside: String::from_utf8_lossy(inside).into_owned(), embedded })
    }
}
