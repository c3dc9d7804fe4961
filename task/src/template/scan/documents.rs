//! Follows here-documents.
//!
//! No quoting keeps a value's own lines from ending a document early, so a body only ever refers
//! to a variable that holds the value.

use std::ops::Range;

use super::{Edit, Scanned, Scanner, Scope, commands::ends_word, is_name_byte};
use crate::template::{
    quote::{Context, remove_quotes},
    script::Piece,
};

const DELIMITER: &str = "a here-document's delimiter";

pub(super) struct Document {
    /// Without its quotes.
    delimiter: Vec<u8>,
    written_at: Range<usize>,
    strips_tabs: bool,
}

impl Scanner<'_> {
    /// Reads what follows `<<`.
    pub(super) fn document_header(&mut self, scope: Scope) -> Scanned {
        let strips_tabs = self.eat(b"-");
        while self.eat(b" ") || self.eat(b"\t") {}
        let (start, edits) = (self.at, self.found.edits.len());
        while self.rest().first().is_some_and(|byte| !ends_word(*byte)) {
            self.element(Context::Bare, scope.refusing(DELIMITER))?;
        }
        // The delimiter must stay as the closing line spells it.
        self.found.edits.truncate(edits);
        self.found.repeated.retain(|range| range.start < start);
        let delimiter = remove_quotes(&self.text[start..self.at]);
        self.pending.push(Document { delimiter, written_at: start..self.at, strips_tabs });
        Ok(())
    }

    /// Reads the bodies of the documents that the line just ended has announced.
    pub(super) fn document_bodies(&mut self, scope: Scope) -> Scanned {
        let last_argument_end = self.found.last_argument_end;
        for document in std::mem::take(&mut self.pending) {
            let whole = self.text;
            let closing_line = document.closing_line(whole, self.at);
            let scope = Scope { by_variable: true, ..scope.deeper()? };
            self.text = &whole[..closing_line.start];
            if document.is_quoted() {
                self.quoted_body(&document, scope)?;
            } else {
                self.body(|scanner| scanner.element(Context::Document, scope))?;
            }
            (self.text, self.at) = (whole, closing_line.end);
        }
        self.found.last_argument_end = last_argument_end;
        Ok(())
    }

    /// A quoted document expands no variable, so one that holds a placeholder becomes an unquoted
    /// one in which everything else is escaped.
    fn quoted_body(&mut self, document: &Document, mut scope: Scope) -> Scanned {
        let delimiter = &document.delimiter;
        if !delimiter.is_empty() && delimiter.iter().all(|byte| is_name_byte(*byte)) {
            if !(self.at..self.text.len()).any(|at| self.placeholder_at(at)) {
                return Ok(());
            }
            let piece = Piece::Text(delimiter.clone());
            self.found.edits.push(Edit { range: document.written_at.clone(), piece });
        } else {
            scope = scope.refusing("a here-document whose quoted delimiter is not a plain word");
        }
        self.body(|scanner| {
            if !scanner.placeholder(Context::Document, scope)? {
                match *scanner.rest() {
                    [byte @ (b'\\' | b'$' | b'`'), ..] if scope.refused.is_none() => {
                        scanner.rewrite(1, &[b'\\', byte]);
                    }
                    _ => scanner.skip(1),
                }
            }
            Ok(())
        })
    }

    /// Repeats `step` to the end of the text.
    fn body(&mut self, mut step: impl FnMut(&mut Self) -> Scanned) -> Scanned {
        let mut phrase = self.phrase();
        while !self.rest().is_empty() {
            self.in_phrase(&mut phrase, &mut step)?;
        }
        self.end_phrase(phrase, self.at);
        Ok(())
    }
}

impl Document {
    fn is_quoted(&self) -> bool {
        self.delimiter.len() != self.written_at.len()
    }

    /// The line that ends a body starting at `from`; shells also let the script's end do so.
    fn closing_line(&self, text: &[u8], from: usize) -> Range<usize> {
        let mut start = from;
        let mut continued = false;
        for line in text[from..].split_inclusive(|byte| *byte == b'\n') {
            let content = line.strip_suffix(b"\n").unwrap_or(line);
            let tabs =
                content.iter().take_while(|byte| self.strips_tabs && **byte == b'\t').count();
            if !continued && content[tabs..] == self.delimiter {
                return start..start + line.len();
            }
            let backslashes = content.iter().rev().take_while(|byte| **byte == b'\\').count();
            continued = !self.is_quoted() && backslashes % 2 == 1;
            start += line.len();
        }
        text.len()..text.len()
    }
}
