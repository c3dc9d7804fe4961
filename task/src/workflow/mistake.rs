//! What is wrong with a workflow, and where in its definition.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct Mistake {
    pub place: Place,
    /// It names the step or list.
    pub problem: String,
    pub hint: Option<String>,
}

/// Each number is a place in a list, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Workflow,
    List(usize),
    Result(usize),
    AlsoResult(usize),
    Step(usize, Key),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Name,
    For(usize),
    In(usize),
    Out(usize),
    Run(usize),
}

impl Mistake {
    pub(super) fn new(place: Place, problem: impl Into<String>) -> Self {
        Self { place, problem: problem.into(), hint: None }
    }

    pub(super) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// A user's text for a message, in which it cannot steer a terminal.
pub(super) fn shown(text: &[u8]) -> String {
    let escaped =
        |it: char| if it.is_control() { it.escape_default().collect() } else { it.to_string() };
    format!("`{}`", String::from_utf8_lossy(text).chars().map(escaped).collect::<String>())
}
