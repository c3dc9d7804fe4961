//! Why a template, or an item in it, cannot run.

use super::{EXPANDED_BYTES, Evaluation, scan};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a command template is empty")]
    Empty,
    #[error("the template never closes its {0}")]
    Unclosed(&'static str),
    #[error("the template nests too deeply")]
    TooDeep,
    #[error("`{placeholder}` is inside {place}, where the shell would not take a value as text")]
    Unquotable { placeholder: String, place: &'static str },
    #[error("the template has no placeholder, and an item added at its end would run as a command")]
    AppendedAsCommand,
    #[error("a path cannot hold `{0}`, which is not known until the task starts")]
    UnknownInPath(String),
    #[error(
        "an input's glob starts with a placeholder that is empty for this item, so it would search /"
    )]
    GlobFromRoot,
    #[error("`{{{inside}}}` cannot be used: {problem}")]
    BadRewrite { inside: String, problem: String },
    #[error("the template uses column {wanted}, but the row has only {found}")]
    ShortRow { wanted: usize, found: usize },
    #[error("the template compares the item as a number, but it is not a whole number")]
    NotANumber,
    #[error("the template tests the item as a variable's name, but it is not a plain name")]
    NotAName,
    #[error("the template has the shell read the item {0}, where its characters would be code")]
    Evaluated(Evaluation),
    #[error("the item has {0} values, but an assignment or a redirection takes one word")]
    SeveralValues(usize),
    #[error("with the item filled in, the task's commands and paths exceed the limit of {} MiB", EXPANDED_BYTES >> 20)]
    TooLarge,
    #[error("`{{#}}` has no meaning in a workflow, whose tasks are known by their values")]
    NumberInStep,
    #[error("a command cannot hold a NUL byte")]
    Nul,
    #[error("the job has no stage {0}")]
    NoSuchStage(usize),
    #[error("without a template an item must be one command, but this one has {0} values")]
    NotOneCommand(usize),
}

impl TemplateError {
    /// What the author of the template can do about it.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Unquotable { place: scan::BACKTICKS, .. } => {
                Some("write $(...) in place of the backticks")
            }
            Self::Unquotable { .. } => {
                Some("put the value in a variable first, as in `n={}; echo $((n + 1))`")
            }
            Self::AppendedAsCommand => Some("write {} where the item belongs"),
            Self::Evaluated(evaluation) => Some(evaluation.hint()),
            Self::SeveralValues(_) => {
                Some("write {1} for the first, or \"{}\" for all as one word")
            }
            Self::TooLarge => {
                Some("use the item once, as in `x={}; a \"$x\" \"$x\"`, or pass a file")
            }
            Self::UnknownInPath(_) => {
                Some("{#}, the task's number, also gives each task its own path")
            }
            Self::GlobFromRoot => Some("write . for the current folder, as {//} does"),
            Self::BadRewrite { .. } => Some(
                "write .* for any text, and \\ before a character that stands for itself; \
                 outside quotes, \\{ is a brace that starts no placeholder",
            ),
            _ => None,
        }
    }
}
