//! What a value must be like at a place where the shell reads it twice, however it is quoted.
//!
//! A rule refuses values and not templates, so a template goes on working for all harmless items.

use super::{
    TemplateError, part::Part, placeholder::is_number, quote::Context, scan::is_name_byte,
};

/// Of two rules for one place, the later one here holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Any value stays text.
    Text,
    /// In these quotes in the script of `eval`, `ssh` or `sh -c`, which may be meant to read it.
    Script(Context),
    /// An argument of `test` or `printf`, which a `-v` among the values would make a name.
    AfterOption,
    /// In `declare x={}`, which reads `(...)` as a list if `x` is an array.
    NotAList,
    /// Arithmetic or a variable's name, in whose subscripts substitutions are made.
    NoSubstitution,
    /// After `>&`, whose word is expanded twice unless it is a descriptor.
    NoExpansion,
    /// In these quotes in a command that a builtin keeps for later, as `trap` does.
    Callback(Context),
    Name,
    Number,
}

impl Rule {
    /// `text` is what one placeholder stands for. `after_option` says that some value of the item
    /// may be a `-v`.
    pub fn check(self, text: &[u8], after_option: bool) -> Result<(), TemplateError> {
        let has = |special: &[u8]| text.iter().any(|byte| special.contains(byte));
        let place = match self {
            Self::Number if !is_number(text.strip_prefix(b"-").unwrap_or(text)) => {
                return Err(TemplateError::NotANumber);
            }
            Self::Name if !text.iter().copied().all(is_name_byte) => {
                return Err(TemplateError::NotAName);
            }
            Self::AfterOption if after_option && substitutes(text) => Evaluation::Name,
            Self::NotAList if text.starts_with(b"(") && (substitutes(text) || !has(b")")) => {
                Evaluation::Name
            }
            Self::NoSubstitution if substitutes(text) => Evaluation::Name,
            Self::NoExpansion
                if has(b"$`\\'\"*?[{") || text.starts_with(b"~") || substitutes(text) =>
            {
                Evaluation::Redirection
            }
            Self::Callback(Context::Bare) if has(b"$`\\'\";&|<>()\n") => Evaluation::Callback,
            Self::Callback(Context::Single) if has(b"'") => Evaluation::Callback,
            Self::Callback(Context::Double) if has(b"$`\\\"") => Evaluation::Callback,
            _ => return Ok(()),
        };
        Err(TemplateError::Evaluated(place))
    }

    /// Whether a second shell will read `text` as something other than itself.
    pub fn is_reinterpreted(self, text: &[u8]) -> bool {
        match self {
            Self::Script(Context::Bare) | Self::Callback(Context::Bare) => {
                text.iter().any(|byte| b"$`\\'\";&|<>()*?[{ \t\n".contains(byte))
            }
            Self::Script(context) => !context.leaves_alone(text),
            _ => false,
        }
    }
}

/// The kinds of place at which a value would have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Evaluation {
    #[error("as arithmetic or a variable's name")]
    Name,
    #[error("twice after `>&`")]
    Redirection,
    #[error("as part of a command for later, such as a trap")]
    Callback,
}

impl Evaluation {
    pub fn hint(self) -> &'static str {
        match self {
            Self::Name => "mend the item, or use it only as text: in `x={}`, or as an argument",
            Self::Redirection => "write `>FILE 2>&1` in place of `>& FILE`",
            Self::Callback => "go through a variable, as in `f={}; trap 'rm \"$f\"' EXIT`",
        }
    }
}

/// Whether a plain placeholder for this value could come to `-v`, or to the start of it.
pub fn may_be_option(value: &[u8]) -> bool {
    let parts = [Part::Whole, Part::Stem(1), Part::Folder, Part::BaseStem(1)];
    parts.iter().any(|part| starts_option(&part.of(value)))
}

pub fn starts_option(text: &[u8]) -> bool {
    matches!(text, b"-" | [b'-', b'v', ..])
}

/// Whether the text starts a substitution, or could with the text that follows it. A prompt
/// may spell one in octal.
fn substitutes(text: &[u8]) -> bool {
    let opens = |pair: &[u8]| {
        matches!(
            pair,
            [b'$', b'(' | b'{' | b'[' | b'\\' | b'\'' | b'"']
                | [b'<' | b'>', b'(']
                | [b'\\', b'0' | b'1']
        )
    };
    text.contains(&b'`') || text.windows(2).any(opens) || matches!(text, [.., b'$' | b'<' | b'>'])
}
