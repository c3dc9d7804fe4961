//! Aligned columns, printed a page at a time so that a list of any length needs flat memory.

use std::io::{self, IsTerminal};

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::{colour_allowed, print, printable};
use crate::error::Result;

/// Prints a whole table. Control characters in cells are neutralised.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    Table::new(headings).print(rows)
}

pub struct Table {
    headings: Vec<String>,
    /// They only grow, so that pages mostly line up.
    widths: Vec<usize>,
    colour: bool,
    started: bool,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            headings: headings.iter().map(|&heading| heading.to_owned()).collect(),
            widths: headings.iter().map(|heading| heading.width()).collect(),
            colour: io::stdout().is_terminal() && colour_allowed(),
            started: false,
        }
    }

    /// Prints more rows. The headings come with the first.
    pub fn print(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
        print(self.format(rows))
    }

    pub fn is_empty(&self) -> bool {
        !self.started
    }

    fn format(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let rows: Vec<Vec<String>> = rows
            .into_iter()
            .map(|row| row.iter().map(|cell| printable(cell.as_bytes())).collect())
            .collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        let mut text = String::new();
        if !self.started && !rows.is_empty() {
            self.started = true;
            self.format_row(&mut text, &self.headings, |_, _| Style::new().bold());
        }
        for row in &rows {
            self.format_row(&mut text, row, cell_style);
        }
        text
    }

    fn format_row(&self, text: &mut String, row: &[String], style: fn(&str, &str) -> Style) {
        let mut gap = 0;
        for ((cell, width), heading) in row.iter().zip(&self.widths).zip(&self.headings) {
            if !cell.is_empty() {
                let style = if self.colour { style(heading, cell) } else { Style::new() };
                text.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
                text.push_str(&format!("{style}{cell}{style:#}"));
            }
            gap += width - cell.width() + 2;
        }
        text.push('\n');
    }
}

fn cell_style(heading: &str, cell: &str) -> Style {
    match (heading, cell) {
        ("STATE", "succeeded" | "ready") => AnsiColor::Green.on_default(),
        ("STATE", "failed" | "lost" | "quarantined") => AnsiColor::Red.on_default(),
        ("STATE", "cancelled" | "paused" | "draining") => AnsiColor::Yellow.on_default(),
        ("STATE", "running") => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_pages_keep_the_columns_and_omit_the_headings() {
        let mut table = Table { colour: false, ..Table::new(&["A", "B"]) };
        let row = |a: &str, b: &str| [vec![a.to_owned(), b.to_owned()]];
        assert_eq!(table.format(row("日本", "x\n")), "A     B\n日本  x\\n\n");
        assert_eq!(table.format(row("a", "y")), "a     y\n");
        assert_eq!(table.format(row("a", "")), "a\n");
    }
}
