//! Where the keys move to in a list, and in a list that comes in pages.

use ratatui::{crossterm::event::KeyCode, widgets::TableState};

const PAGE_LINES: usize = 20;

#[derive(Default)]
pub struct Pager {
    /// Where each page after the first starts, up to the one shown.
    starts: Vec<u64>,
    /// The rows on show are still those of the page before.
    is_turning: bool,
}

impl Pager {
    /// `None` on the first page.
    pub fn start(&self) -> Option<u64> {
        self.starts.last().copied()
    }

    pub fn page_number(&self) -> usize {
        self.starts.len() + 1
    }

    pub fn rewind(&mut self, cursor: &mut TableState) {
        self.starts.clear();
        *cursor = TableState::default();
    }

    /// Call it when a page of this many rows has come.
    pub fn arrive(&mut self, cursor: &mut TableState, rows: usize) {
        cursor.select(Some(row(cursor).min(rows.saturating_sub(1))));
        self.is_turning = false;
    }

    /// Moves the cursor, and turns the page when it is already at the edge.
    pub fn step(&mut self, cursor: &mut TableState, rows: usize, next: Option<u64>, key: KeyCode) {
        if self.is_turning {
            return;
        }
        let (from, last) = (row(cursor), rows.saturating_sub(1));
        let direction = moved(1, 2, key).cmp(&1);
        let to = if direction.is_gt() && from == last && next.is_some() {
            self.starts.extend(next);
            self.is_turning = true;
            0
        } else if direction.is_lt() && from == 0 && self.starts.pop().is_some() {
            self.is_turning = true;
            usize::MAX
        } else {
            moved(from, last, key)
        };
        cursor.select(Some(to));
    }
}

pub fn row(cursor: &TableState) -> usize {
    cursor.selected().unwrap_or(0)
}

pub fn moved(from: usize, last: usize, key: KeyCode) -> usize {
    let to = match key {
        KeyCode::Up | KeyCode::Char('k') => from.saturating_sub(1),
        KeyCode::Down | KeyCode::Char('j') => from.saturating_add(1),
        KeyCode::PageUp => from.saturating_sub(PAGE_LINES),
        KeyCode::PageDown | KeyCode::Char(' ') => from.saturating_add(PAGE_LINES),
        KeyCode::Home | KeyCode::Char('g') => 0,
        KeyCode::End | KeyCode::Char('G') => last,
        _ => from,
    };
    to.min(last)
}
