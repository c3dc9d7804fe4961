//! A run's steps, a line each, above its tasks.

use ratatui::{
    Frame,
    layout::Rect,
    style::{Color, Stylize},
    text::Line,
    widgets::Paragraph,
};
use unicode_width::UnicodeWidthStr;

use super::widgets::{ACCENT, bar, section, widest};
use crate::monitor::steps::StepRow;

const BAR_WIDTH: usize = 20;

/// They leave half the room to the tasks.
pub fn height(steps: &[StepRow], area: Rect) -> u16 {
    if steps.is_empty() { 0 } else { (steps.len() + 1).min(usize::from(area.height) / 2) as u16 }
}

pub fn draw(frame: &mut Frame, area: Rect, steps: &[StepRow]) {
    let room = usize::from(area.height.saturating_sub(1));
    // Where not all fit, those that are done give way first.
    let done = steps.iter().take_while(|step| !step.is_open && step.done == step.total).count();
    let first = done.min(steps.len().saturating_sub(room));
    let shown = &steps[first..steps.len().min(first + room)];
    let mut title = Line::from("Steps".bold());
    if shown.len() < steps.len() {
        title.push_span(format!(" {} to {} of {}", first + 1, first + shown.len(), steps.len()));
    }
    let width = widest(shown.iter().map(|step| &step.name));
    let lines = Vec::from_iter(shown.iter().map(|step| line(step, width)));
    frame.render_widget(Paragraph::new(lines).block(section(title)), area);
}

fn line(step: &StepRow, name_width: usize) -> Line<'static> {
    let padding = " ".repeat(name_width.saturating_sub(step.name.width()));
    let mut line = Line::from(format!("  {}{padding}  ", step.name));
    let parts = [
        (step.done, Color::Green),
        (step.failed, Color::Red),
        (step.cancelled, Color::Yellow),
        (step.running, ACCENT),
    ];
    line.extend(bar(&parts, step.total, BAR_WIDTH));
    line.push_span(match step.is_open {
        true => "  not known yet".dim(),
        false => format!("  {} of {} done", step.done, step.total).into(),
    });
    let counts = [(step.skipped, "skipped"), (step.failed, "failed"), (step.running, "running")];
    for (tasks, what) in counts.into_iter().filter(|(tasks, _)| *tasks > 0) {
        line.push_span(format!(" · {tasks} {what}"));
    }
    line
}
