//! Finds the text around a placeholder that `-X` writes once for each of an item's values.
//!
//! That is a word, or what lies between two blanks in quotes or a here-document. Either ends in
//! the quotes that it starts in, so each copy is read as the first is.

use std::ops::Range;

use super::{Scanned, Scanner};
use crate::template::script::Piece;

/// How far the scanner had come.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    at: usize,
    edits: usize,
    documents: usize,
}

/// The state of one quotation, or one document's body.
pub(super) struct Phrase {
    word: Mark,
    has_blank: bool,
}

impl Scanner<'_> {
    pub(super) fn mark(&self) -> Mark {
        Mark { at: self.at, edits: self.found.edits.len(), documents: self.pending.len() }
    }

    pub(super) fn phrase(&self) -> Phrase {
        Phrase { word: self.mark(), has_blank: false }
    }

    /// Does `step`, which must pass over one whole element of the phrase.
    pub(super) fn in_phrase(
        &mut self,
        phrase: &mut Phrase,
        step: impl FnOnce(&mut Self) -> Scanned,
    ) -> Scanned {
        if !matches!(self.rest(), [b' ' | b'\t' | b'\n', ..]) || self.placeholder_at(self.at) {
            return step(self);
        }
        self.repeat(phrase.word, self.at);
        step(self)?;
        *phrase = Phrase { word: self.mark(), has_blank: true };
        Ok(())
    }

    /// Quotes without a blank are just a part of their word.
    pub(super) fn end_phrase(&mut self, phrase: Phrase, end: usize) {
        if phrase.has_blank {
            self.repeat(phrase.word, end);
        }
    }

    /// Repeats the text from `start` if it has a placeholder for all values that nothing repeats.
    pub(super) fn repeat(&mut self, start: Mark, end: usize) {
        // A second `<<END` would take the commands after the first one's body for its own.
        if !self.syntax.repeats_words() || self.pending.len() != start.documents {
            return;
        }
        let repeated = &mut self.found.repeated;
        let first_inner = repeated.partition_point(|range| range.start < start.at);
        let is_free = |at: usize| {
            let next = repeated.partition_point(|range: &Range<usize>| range.end <= at);
            repeated.get(next).is_none_or(|range| at < range.start)
        };
        let has_item = self.found.edits[start.edits..].iter().any(|edit| {
            matches!(&edit.piece, Piece::Hole(hole) if hole.placeholder.is_item())
                && is_free(edit.range.start)
        });
        if has_item {
            repeated.truncate(first_inner);
            repeated.push(start.at..end);
        }
    }
}
