//! The small parts that every screen is made of. Colours are the terminal's own, to suit its theme.

use ratatui::{
    Frame,
    layout::{Constraint, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Borders, Cell, HighlightSpacing, Paragraph, Row, Table, TableState},
};

use super::cursor::row;
use crate::monitor::rows::JobRow;

pub const ACCENT: Color = Color::Cyan;

pub struct Column {
    heading: &'static str,
    width: Constraint,
    is_number: bool,
    /// The narrowest screen on which it shows.
    needs: u16,
}

impl Column {
    pub fn text(heading: &'static str, width: usize) -> Self {
        let width = Constraint::Length(width.clamp(heading.len(), 40) as u16);
        Self { heading, width, is_number: false, needs: 0 }
    }

    pub fn number(heading: &'static str, width: usize) -> Self {
        Self { is_number: true, ..Self::text(heading, width) }
    }

    /// Takes the room that is left.
    pub fn rest(heading: &'static str) -> Self {
        Self { width: Constraint::Fill(1), ..Self::text(heading, 0) }
    }

    pub fn needing_width(self, needs: u16) -> Self {
        Self { needs, ..self }
    }
}

pub struct List<'a, const N: usize> {
    pub title: Line<'a>,
    pub columns: [Column; N],
    pub rows: Vec<[Line<'a>; N]>,
    /// Shown when there are no rows.
    pub empty: &'a str,
    pub has_focus: bool,
}

impl<'a, const N: usize> List<'a, N> {
    pub fn draw(self, frame: &mut Frame, area: Rect, cursor: &mut TableState) {
        let block = section(self.title);
        if self.rows.is_empty() {
            let empty = Paragraph::new(format!("  {}", self.empty).dim());
            return frame.render_widget(empty.block(block), area);
        }
        let shows = |column: &Column| area.width >= column.needs;
        let to_row = |lines: [Line<'a>; N]| {
            let shown = self.columns.iter().zip(lines).filter(|(column, _)| shows(column));
            Row::new(shown.map(|(column, line)| {
                Cell::from(if column.is_number { line.right_aligned() } else { line })
            }))
        };
        let widths = self.columns.iter().filter(|column| shows(column)).map(|column| column.width);
        let headings = self.columns.each_ref().map(|column| Line::from(column.heading));
        let mut table = Table::new(self.rows.into_iter().map(to_row), widths)
            .header(to_row(headings).dim())
            .column_spacing(2)
            .highlight_spacing(HighlightSpacing::Always)
            .highlight_symbol("  ")
            .block(block);
        if self.has_focus {
            table =
                table.highlight_symbol("> ".fg(ACCENT)).row_highlight_style(Style::new().bold());
        }
        // Drawing clamps the cursor, which must not stick: the next page may be longer.
        let mut drawn = cursor.with_selected(row(cursor));
        frame.render_stateful_widget(table, area, &mut drawn);
        *cursor.offset_mut() = drawn.offset();
    }
}

/// A rule with a title in it.
pub fn section(mut title: Line<'_>) -> Block<'_> {
    title.spans.insert(0, "─ ".dim());
    title.spans.push(" ".into());
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title.not_dim())
}

pub fn state(name: &'static str) -> Line<'static> {
    Line::from(match name {
        "succeeded" | "ready" => name.green(),
        "failed" | "lost" | "quarantined" => name.red(),
        "cancelled" | "paused" | "draining" => name.yellow(),
        "running" => name.fg(ACCENT),
        _ => name.dim(),
    })
}

/// Coloured parts of a whole. A part that is not nothing always shows.
pub fn bar(parts: &[(u64, Color)], whole: u64, width: usize) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    let (mut sum, mut drawn) = (0, 0);
    let parts: Vec<_> = parts.iter().filter(|(amount, _)| *amount > 0).collect();
    for (index, (amount, colour)) in parts.iter().enumerate() {
        sum += amount;
        let reach = (sum as f64 / whole.max(1) as f64 * width as f64).round() as usize;
        let room = width.saturating_sub(parts.len() - index - 1).max(drawn);
        let reach = reach.max(drawn + 1).min(room);
        spans.push("━".repeat(reach - drawn).fg(*colour));
        drawn = reach;
    }
    spans.push("─".repeat(width - drawn).dim());
    spans
}

pub fn progress(job: &JobRow, width: usize) -> Vec<Span<'static>> {
    let parts = [
        (job.done, Color::Green),
        (job.failed, Color::Red),
        (job.cancelled, Color::Yellow),
        (job.running, ACCENT),
    ];
    bar(&parts, job.total, width)
}

pub fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| Span::raw(text).width()).max().unwrap_or(0)
}
