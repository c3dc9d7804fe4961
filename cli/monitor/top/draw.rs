//! The frame round every screen: where you are, whether the figures are fresh, and the keys.

use std::time::Duration;

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Color, Stylize},
    text::Line,
};

use super::{app::App, detail, summary, widgets::ACCENT};
use crate::render::printable;

/// A fetch that takes longer than this is taken for an outage.
const OUTAGE_AFTER: Duration = Duration::from_secs(3);

pub fn screen(frame: &mut Frame, app: &mut App, colour: bool) {
    let rows = [Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)];
    let [header, body, footer] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(heading(app), header);
    frame.render_widget(keys(app), footer);
    match (&mut app.task, &mut app.job) {
        (Some(screen), _) => detail::task(frame, body, screen),
        (None, Some(screen)) => detail::job(frame, body, screen),
        (None, None) => summary::draw(frame, body, &mut app.summary),
    }
    if !colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

fn heading(app: &App) -> Line<'static> {
    let mut line = Line::from(" cluster".fg(ACCENT).bold());
    if let Some(overview) = &app.summary.overview {
        line.push_span(format!("  {}", printable(overview.address.as_bytes())).dim());
    }
    let job = app.task.as_ref().map(|screen| screen.job).or(app.job.as_ref().map(|job| job.id));
    line.extend(job.map(|id| format!("  job {id}").bold()));
    line.extend(app.task.as_ref().map(|screen| format!("  task {}", screen.task).bold()));
    if app.silence > OUTAGE_AFTER {
        let seconds = app.silence.as_secs();
        line.push_span(format!("  reconnecting: no answer for {seconds}s").yellow().bold());
    } else if let Some(problem) = &app.problem {
        line.push_span(format!("  {problem}").red());
    }
    line
}

fn keys(app: &App) -> Line<'static> {
    let keys: &[(&str, &str)] = match (&app.task, &app.job) {
        (Some(_), _) => &[("↑↓", "scroll"), ("g G", "start, end"), ("esc", "back"), ("q", "quit")],
        (None, Some(job)) if job.is_typing => &[("enter", "keep"), ("esc", "clear")],
        (None, Some(_)) => &[
            ("↑↓", "move"),
            ("enter", "output"),
            ("f", "filter"),
            ("/", "search"),
            ("esc", "back"),
            ("q", "quit"),
        ],
        (None, None) => &[("↑↓", "move"), ("enter", "open"), ("tab", "next list"), ("q", "quit")],
    };
    keys.iter()
        .flat_map(|(key, does)| [format!(" {key} ").bold(), format!("{does}  ").dim()])
        .collect()
}
