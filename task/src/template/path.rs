//! The templates of `--in` and `--out`, which no shell reads.

use bytes::Bytes;

use super::{
    Budget, TemplateError, Values,
    placeholder::{Placeholder, Syntax},
    quote::Context,
    stray::Stray,
};

const GLOB_CHARACTERS: &[u8] = b"*?[";

/// Adds a byte to a glob, where it stands for itself.
pub fn push_escaped(byte: u8, glob: &mut Vec<u8>) {
    if GLOB_CHARACTERS.contains(&byte) { glob.extend([b'[', byte, b']']) } else { glob.push(byte) }
}

#[derive(Clone, Debug)]
pub struct PathTemplate {
    /// Each placeholder, with the text before it.
    holes: Vec<(Vec<u8>, Placeholder)>,
    tail: Vec<u8>,
    strays: Vec<Stray>,
}

impl PathTemplate {
    pub fn parse(template: &[u8], syntax: &Syntax) -> Result<Self, TemplateError> {
        let mut parsed = Self { holes: Vec::new(), tail: Vec::new(), strays: Vec::new() };
        let mut at = 0;
        while let Some(&byte) = template.get(at) {
            match syntax.find(template, at) {
                Some((
                    Ok(Placeholder::Slot { .. } | Placeholder::Node | Placeholder::Span { .. }),
                    length,
                )) => {
                    let written = String::from_utf8_lossy(&template[at..at + length]);
                    return Err(TemplateError::UnknownInPath(written.into_owned()));
                }
                Some((placeholder, length)) => {
                    parsed.holes.push((std::mem::take(&mut parsed.tail), placeholder?));
                    at += length;
                }
                None => {
                    parsed.strays.extend(Stray::at(template, at, Context::Bare));
                    parsed.tail.push(byte);
                    at += 1;
                }
            }
        }
        Ok(parsed)
    }

    pub fn has_placeholder(&self) -> bool {
        !self.holes.is_empty()
    }

    pub fn has_glob(&self) -> bool {
        let texts = self.holes.iter().map(|(text, _)| text).chain([&self.tail]);
        texts.flatten().any(|byte| GLOB_CHARACTERS.contains(byte))
    }

    /// Whether it is nothing but a placeholder, for which the item has an empty value.
    pub fn is_empty_cell(&self, values: &[Bytes]) -> bool {
        let ([(before, placeholder)], []) = (&self.holes[..], &self.tail[..]) else { return false };
        before.is_empty()
            && placeholder.select(values).is_ok_and(|(cells, _)| cells.iter().any(Bytes::is_empty))
    }

    /// Whether it is absolute only because its first placeholder comes to nothing, as `{}/*` may.
    pub fn slips_to_root(&self, values: &[Bytes]) -> bool {
        let Some((before, first)) = self.holes.first() else { return false };
        let after = self.holes.get(1).map_or(&self.tail, |(text, _)| text);
        before.is_empty()
            && after.starts_with(b"/")
            && first
                .select(values)
                .is_ok_and(|(cells, part)| cells.iter().any(|cell| part.of(cell).is_empty()))
    }

    pub fn strays(&self) -> &[Stray] {
        &self.strays
    }

    pub fn check(&self, values: &[Bytes], budget: &mut Budget) -> Result<(), TemplateError> {
        let copies = if self.takes_each() { values.len() } else { 1 };
        budget.spend((self.tail.len() + size_of::<Vec<u8>>()).saturating_mul(copies))?;
        for (text, placeholder) in &self.holes {
            let (selected, part) = placeholder.select(values)?;
            budget.spend((text.len() + 1).saturating_mul(copies))?;
            let uses = if placeholder.is_item() { 1 } else { copies };
            for value in selected {
                budget.spend(value.len().max(part.of(value).len()).saturating_mul(uses))?;
            }
        }
        Ok(())
    }

    fn takes_each(&self) -> bool {
        self.placeholders().any(Placeholder::is_item)
    }

    /// A path for each of the item's values if the template takes them all, and otherwise one.
    pub fn expand(&self, values: &Values, as_glob: bool) -> Result<Vec<Vec<u8>>, TemplateError> {
        let count = if self.takes_each() { values.values.len() } else { 1 };
        (0..count).filter_map(|nth| self.expand_one(values, nth, as_glob).transpose()).collect()
    }

    /// Gives no path if it would need a value that the last item of a group lacks.
    fn expand_one(
        &self,
        values: &Values,
        nth: usize,
        as_glob: bool,
    ) -> Result<Option<Vec<u8>>, TemplateError> {
        let mut path = Vec::new();
        for (text, placeholder) in &self.holes {
            let values =
                Values { values: placeholder.in_copy(values.values, Some(nth)), ..*values };
            let Some(value) = placeholder.texts(&values)?.next() else { return Ok(None) };
            path.extend_from_slice(text);
            for &byte in value.iter() {
                if as_glob {
                    push_escaped(byte, &mut path);
                } else {
                    path.push(byte);
                }
            }
        }
        path.extend_from_slice(&self.tail);
        Ok(Some(path))
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.holes.iter().map(|(_, placeholder)| placeholder)
    }
}
