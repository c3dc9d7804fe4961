//! The screens of one job and of one task.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Stylize,
    text::{Line, Span},
    widgets::Paragraph,
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{
    app::{JobScreen, TaskScreen},
    steps,
    widgets::{ACCENT, Column, List, progress, section, state, widest},
};
use crate::{
    monitor::{
        pages::{FILTERS, TaskPage},
        rows::{JobRow, TaskRow},
        units::time,
    },
    render::{count, printable, size},
};

pub fn job(frame: &mut Frame, area: Rect, screen: &mut JobScreen) {
    let Some(page) = &screen.page else { return };
    let [head, body] = Layout::vertical([Constraint::Length(5), Constraint::Fill(1)]).areas(area);
    let head = indented(head);
    frame.render_widget(Paragraph::new(job_heading(&page.job, head.width.into())), head);

    let steps_height = Constraint::Length(steps::height(&page.steps, body));
    let [above, body] = Layout::vertical([steps_height, Constraint::Fill(1)]).areas(body);
    steps::draw(frame, above, &page.steps);

    let at_least = if page.may_match_more { "at least " } else { "" };
    let mut title = Line::from("Tasks".bold());
    title.push_span(format!(" {at_least}{}, page {} ", page.matches, screen.pages.page_number()));
    for (index, (name, _)) in FILTERS.into_iter().enumerate() {
        let name = if index == screen.filter { format!("[{name}]").fg(ACCENT) } else { name.dim() };
        title.extend([" ".into(), name]);
    }
    if screen.is_typing || !screen.search.is_empty() {
        let caret = if screen.is_typing { "_" } else { "" };
        // Before the filters, which a narrow screen cuts off.
        let search = format!(" /{}{caret} ", printable(screen.search.as_bytes()));
        title.spans.insert(2, search.fg(ACCENT));
    }
    let node_width = widest(page.tasks.iter().map(|task| &task.node));
    let list = List {
        title,
        columns: [
            Column::number("TASK", page.job.total.to_string().len()),
            Column::text("STEP", widest(page.tasks.iter().map(|task| &task.step)))
                .needing_width(if page.steps.is_empty() { u16::MAX } else { 0 }),
            Column::text("STATE", 9),
            Column::text("NODE", node_width.min(usize::from(area.width) / 5)),
            Column::number("TIME", 6),
            Column::number("CPU", 6).needing_width(90),
            Column::number("MEMORY", 11).needing_width(90),
            Column::rest("COMMAND"),
        ],
        rows: page.tasks.iter().map(task_row).collect(),
        empty: match page.next_after {
            Some(_) => "No matching item so far. Press ↓ to search further.",
            None if screen.search.is_empty() => "No task matches.",
            None => "No item matches. Only items are searched, not commands, and case matters.",
        },
        has_focus: true,
    };
    list.draw(frame, body, &mut screen.cursor);
}

fn job_heading(job: &JobRow, width: usize) -> Vec<Line<'_>> {
    let mut first = state(job.state);
    first.extend(["  ".into(), job.title.as_str().bold(), format!("  {}", job.owner).dim()]);
    let counts = [
        (job.failed, "failed"),
        (job.cancelled, "cancelled"),
        (job.running, "running"),
        (job.pending, "pending"),
    ];
    let mut facts = vec![format!("{} of {} done", job.done, job.total)];
    facts.extend(
        counts.iter().filter(|part| part.0 > 0).map(|(tasks, what)| format!("{tasks} {what}")),
    );
    facts.push(time(job.seconds));
    facts.extend(job.seconds_left.map(|left| format!("about {} left", time(left))));
    if job.bytes_in > 0 || job.bytes_out > 0 {
        facts.push(format!("{} in, {} out", size(job.bytes_in), size(job.bytes_out)));
    }
    vec![
        first,
        progress(job, width).into(),
        facts.join(" · ").into(),
        job.reason.as_str().yellow().into(),
    ]
}

fn task_row(task: &TaskRow) -> [Line<'_>; 8] {
    let failure = (!task.failure.is_empty()).then(|| format!("{}  ", task.failure).red());
    [
        task.task.to_string().into(),
        task.step.as_str().into(),
        state(task.state),
        task.node.as_str().into(),
        task.seconds.map(time).unwrap_or_default().into(),
        task.cpu_seconds.map(time).unwrap_or_default().into(),
        task.peak_memory_bytes.map(size).unwrap_or_default().into(),
        failure.into_iter().chain([Span::from(task.command.as_str())]).collect(),
    ]
}

pub fn task(frame: &mut Frame, area: Rect, screen: &mut TaskScreen) {
    let Some(page) = &screen.page else { return };
    let [head, body] = Layout::vertical([Constraint::Length(4), Constraint::Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(task_heading(page)), indented(head));

    let block = section("Output".bold().into());
    let inner = indented(block.inner(body));
    frame.render_widget(block, body);
    let lines = body_lines(page, inner.width.into());
    screen.last_top = lines.len().saturating_sub(inner.height.into());
    let shown = lines.into_iter().skip(screen.top.min(screen.last_top)).take(inner.height.into());
    frame.render_widget(Paragraph::new(shown.collect::<Vec<_>>()), inner);
}

fn task_heading(page: &TaskPage) -> Vec<Line<'_>> {
    let task = &page.task;
    let facts = [
        (!task.step.is_empty()).then(|| format!("step {}", task.step)),
        (!task.node.is_empty()).then(|| format!("on {}", task.node)),
        task.seconds.map(time),
        task.cpu_seconds.map(|cpu| format!("{} CPU", time(cpu))),
        task.peak_memory_bytes.map(size),
        (task.attempts > 1).then(|| count(task.attempts.into(), "attempt")),
    ];
    let mut first = state(task.state);
    first.extend((!task.failure.is_empty()).then(|| format!("  {}", task.failure).red()));
    first.push_span(format!("  {}", facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")));
    vec![first, task.command.as_str().bold().into(), page.warning.as_str().yellow().into()]
}

/// What the heading has no room for, then earlier attempts, then the output.
fn body_lines(page: &TaskPage, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let mut add = |name: &'static str, note: &str, text: &[String]| {
        if !text.is_empty() || !note.is_empty() {
            lines.push(Line::from(vec![name.fg(ACCENT), format!("  {note}").dim()]));
            let rows = text.iter().flat_map(|line| fold(line, width));
            lines.extend(rows.map(|row| Line::from(row.to_owned())));
        }
    };
    if page.command != page.task.command || page.command.width() > width {
        add("command", "", &page.command.lines().map(str::to_owned).collect::<Vec<_>>());
    }
    if page.task.failure.width() > width / 2 {
        add("failure", "", std::slice::from_ref(&page.task.failure));
    }
    let attempts = page.history.attempts.iter().flat_map(|attempt| {
        let stderr = attempt.stderr_end.iter().map(|line| format!("    {line}"));
        [attempt.summary()].into_iter().chain(stderr)
    });
    add("earlier attempts", &page.history.note, &attempts.collect::<Vec<_>>());
    let outputs = [("stdout", &page.stdout), ("stderr", &page.stderr)];
    outputs.iter().for_each(|(name, output)| add(name, &output.note, &output.lines));
    if outputs.iter().all(|(_, output)| output.lines.is_empty() && output.note.is_empty()) {
        let is_running = page.is_live;
        lines.push(if is_running { "No output has come yet." } else { "No output." }.dim().into());
    }
    lines
}

/// Cuts a line into rows here, so that scrolling knows how many there are.
fn fold(line: &str, width: usize) -> Vec<&str> {
    let (mut rows, mut start, mut used) = (Vec::new(), 0, 0);
    for (index, character) in line.char_indices() {
        let cells = character.width().unwrap_or(0);
        if used + cells > width && index > start {
            rows.push(&line[start..index]);
            (start, used) = (index, 0);
        }
        used += cells;
    }
    rows.push(&line[start..]);
    rows
}

fn indented(area: Rect) -> Rect {
    Layout::horizontal([Constraint::Fill(1)]).horizontal_margin(2).areas::<1>(area)[0]
}
