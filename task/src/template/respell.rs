//! Respells the two forms that would lose a task's work, or run its values.
//!
//! A submitter sends the respelt text, so that older agents run it too. Respelling again changes
//! nothing.

use std::borrow::Cow;

use super::{
    TemplateError,
    placeholder::Syntax,
    scan::{self, Respelling},
};

/// The line without a final `&`: its task would end at once, and its work be killed.
pub fn line(line: &[u8]) -> Cow<'_, [u8]> {
    // Most lines with an ampersand have only `&&`, `2>&1` or `&>`, and need no closer look.
    let may_be_last = |at: usize| {
        let rest = line[at + 1..].trim_ascii_start();
        rest.is_empty() || rest.starts_with(b"#")
    };
    let mut ampersands = memchr::memchr_iter(b'&', line);
    let has_lines = || line.contains(&b'&') && line.contains(&b'\n');
    if !ampersands.any(may_be_last) && !has_lines() {
        return line.into();
    }
    // The shell has its own words for a line that is not well formed.
    let found = scan::scan(line, &Syntax::without_placeholders()).unwrap_or_default();
    apply(line, found.final_ampersand.into_iter().collect())
}

/// The template without a final `&`, and with `>FILE 2>&1` for a `>& FILE` that holds a value.
pub fn template<'a>(template: &'a [u8], syntax: &Syntax) -> Result<Cow<'a, [u8]>, TemplateError> {
    let mut found = scan::scan(template, syntax)?;
    found.respellings.extend(found.final_ampersand);
    Ok(apply(template, found.respellings))
}

fn apply(text: &[u8], mut respellings: Vec<Respelling>) -> Cow<'_, [u8]> {
    if respellings.is_empty() {
        return text.into();
    }
    respellings.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut respelt, mut done) = (Vec::new(), 0);
    for (range, replacement) in respellings {
        respelt.extend_from_slice(&text[done..range.start]);
        respelt.extend_from_slice(replacement);
        done = range.end;
    }
    respelt.extend_from_slice(&text[done..]);
    respelt.into()
}
