//! The first screen: rates, nodes, jobs and recent failures.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{RenderDirection, Sparkline},
};

use super::{
    app::{self, SummaryScreen},
    widgets::{ACCENT, Column, List, bar, progress, state, widest},
};
use crate::{
    monitor::{
        overview::Overview,
        rates::RateSample,
        rows::{JobRow, NodeRow},
        units::{percent, time},
    },
    render::size,
};

/// A list's title, headings and the blank line after it.
const LIST_CHROME: u16 = 3;

type Series = fn(&RateSample) -> f64;

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut SummaryScreen) {
    let Some(overview) = &screen.overview else { return };
    let chart_height = if area.height >= 26 { 5 } else { 3 };
    let room = area.height.saturating_sub(chart_height);
    let wanted = |rows: usize| u16::try_from(rows).unwrap_or(u16::MAX).saturating_add(LIST_CHROME);
    let failures = match overview.failures.len() {
        0 => 0,
        rows => wanted(rows).min(room / 3),
    };
    let jobs_need = wanted(overview.jobs.len()).min(room / 3);
    let nodes = wanted(overview.nodes.len()).min(room - failures - jobs_need);
    let jobs = wanted(overview.jobs.len()).min(room - failures - nodes);
    let heights = [chart_height, nodes, jobs, room - nodes - jobs];
    let [top, node_area, job_area, failure_area] = Layout::vertical(heights).areas(area);
    let padded = |area: Rect| Rect { height: area.height.saturating_sub(1), ..area };

    charts(frame, padded(top), overview);
    let [job_cursor, failure_cursor, node_cursor] = &mut screen.cursors;
    let has_focus = |list| screen.focus == list;
    node_list(overview, has_focus(app::List::Nodes)).draw(frame, padded(node_area), node_cursor);
    let jobs = job_list(overview, screen.job_pages.page_number(), has_focus(app::List::Jobs));
    jobs.draw(frame, padded(job_area), job_cursor);
    if !overview.failures.is_empty() {
        let list = failure_list(overview, has_focus(app::List::Failures), area.width);
        list.draw(frame, padded(failure_area), failure_cursor);
    }
}

fn charts(frame: &mut Frame, area: Rect, overview: &Overview) {
    let now = overview.history.last().copied().unwrap_or_default();
    let rate = now.tasks_per_second;
    let charts: [(String, String, Series, u64); 3] = [
        (
            format!("{}/{} slots busy", now.busy_slots, overview.slots),
            format!("{} running", overview.running_tasks),
            |sample| sample.busy_slots as f64,
            overview.slots,
        ),
        (
            format!("{rate:.*} tasks/s", usize::from(rate < 100.0)),
            format!("{} pending", overview.pending_tasks),
            |sample| sample.tasks_per_second,
            0,
        ),
        (
            format!("{}/s in", size(now.bytes_in_per_second as u64)),
            format!("{}/s out", size(now.bytes_out_per_second as u64)),
            |sample| sample.bytes_in_per_second + sample.bytes_out_per_second,
            0,
        ),
    ];
    let columns = Layout::horizontal([Constraint::Fill(1); 3]).horizontal_margin(2).spacing(3);
    for ((figure, aside, value, ceiling), area) in charts.into_iter().zip(columns.areas::<3>(area))
    {
        let [first, second, chart] =
            Layout::vertical([1, 1, area.height.saturating_sub(2)]).areas(area);
        frame.render_widget(figure.bold(), first);
        frame.render_widget(aside.dim(), second);
        // Sparklines take whole numbers, and a rate may be a small fraction.
        let newest = overview.history.iter().rev().take(chart.width.into());
        let values: Vec<u64> = newest.map(|sample| (value(sample) * 100.0) as u64).collect();
        let highest = values.iter().copied().fold(ceiling * 100, u64::max);
        let sparkline = Sparkline::default().data(values).max(highest.max(1));
        let sparkline = sparkline.direction(RenderDirection::RightToLeft);
        frame.render_widget(sparkline.style(Style::new().fg(ACCENT)), chart);
    }
}

fn title(name: &'static str, aside: String) -> Line<'static> {
    Line::from(vec![name.bold(), format!(" {aside}").dim()])
}

fn node_list(overview: &Overview, has_focus: bool) -> List<'_, 11> {
    let mut aside = format!("{} of {} ready", overview.ready_nodes, overview.node_count);
    if (overview.nodes.len() as u64) < overview.node_count {
        aside += &format!(", first {} listed", overview.nodes.len());
    }
    let states = overview.nodes.iter().map(|node| node.state.len());
    List {
        title: title("Nodes", aside),
        columns: [
            Column::text("NAME", widest(overview.nodes.iter().map(|node| &node.name))),
            Column::text("STATE", states.max().unwrap_or(0)),
            Column::text("SLOTS", 16).needing_width(70),
            Column::number("BUSY", 7),
            Column::number("CPU", 4),
            Column::number("IO WAIT", 7).needing_width(80),
            Column::number("MEM", 4),
            Column::number("DISK", 4).needing_width(80),
            Column::number("NET IN", 13).needing_width(105),
            Column::number("NET OUT", 13).needing_width(105),
            Column::rest(""),
        ],
        rows: overview.nodes.iter().map(node_row).collect(),
        empty: "No node has joined. Start one with `cluster agent` or `cluster deploy`.",
        has_focus,
    }
}

fn node_row(node: &NodeRow) -> [Line<'_>; 11] {
    let load = node.load.as_ref();
    let share = |share: Option<f64>, worrying: f64| match share {
        Some(share) if share >= worrying => percent(share).yellow().into(),
        share => share.map(percent).unwrap_or_default().into(),
    };
    let rate =
        |bytes: Option<u64>| bytes.map(|bytes| size(bytes) + "/s").unwrap_or_default().into();
    [
        node.name.as_str().into(),
        state(node.state),
        bar(&[(node.busy_slots.into(), ACCENT)], node.slots.into(), 16).into(),
        format!("{}/{}", node.busy_slots, node.slots).into(),
        share(load.map(|load| load.cpu), f64::INFINITY),
        share(load.map(|load| load.io_wait), 0.2),
        share(load.map(|load| load.memory), 0.9),
        share(load.map(|load| load.disk), 0.9),
        rate(load.map(|load| load.received_bytes)),
        rate(load.map(|load| load.sent_bytes)),
        node.reason.as_str().yellow().into(),
    ]
}

fn job_list(overview: &Overview, page: usize, has_focus: bool) -> List<'_, 10> {
    let mut aside = format!("{} unfinished", overview.unfinished_jobs);
    if page > 1 || overview.next_before.is_some() {
        aside += &format!(", page {page}");
    }
    let digits = |number: fn(&JobRow) -> u64| {
        overview.jobs.iter().map(number).max().unwrap_or(0).to_string().len()
    };
    List {
        title: title("Jobs", aside),
        columns: [
            Column::number("ID", digits(|job| job.id)),
            Column::text("STATE", 9),
            Column::text("PROGRESS", 16).needing_width(70),
            Column::number("DONE", 2 * digits(|job| job.total) + 1),
            Column::number("FAILED", 6),
            Column::number("RUNNING", 7).needing_width(100),
            Column::number("TIME", 6),
            Column::number("LEFT", 6).needing_width(80),
            Column::text("OWNER", widest(overview.jobs.iter().map(|job| &job.owner)))
                .needing_width(110),
            Column::rest("JOB"),
        ],
        rows: overview.jobs.iter().map(job_row).collect(),
        empty: "No jobs yet. Start one with `cluster submit`.",
        has_focus,
    }
}

fn job_row(job: &JobRow) -> [Line<'_>; 10] {
    let unless_zero = |number: u64| if number == 0 { String::new() } else { number.to_string() };
    [
        job.id.to_string().into(),
        state(job.state),
        progress(job, 16).into(),
        format!("{}/{}", job.done, job.total).into(),
        unless_zero(job.failed).red().into(),
        unless_zero(job.running).into(),
        time(job.seconds).into(),
        job.seconds_left.map(time).unwrap_or_default().into(),
        job.owner.as_str().dim().into(),
        vec![job.title.as_str().into(), format!("  {}", job.reason).yellow()].into(),
    ]
}

fn failure_list(overview: &Overview, has_focus: bool, width: u16) -> List<'_, 6> {
    let failures = &overview.failures;
    let rows = failures.iter().map(|failure| {
        let age = overview.now_unix_micros.saturating_sub(failure.unix_micros) as f64 / 1e6;
        [
            failure.job.to_string().into(),
            failure.task.to_string().into(),
            time(age.max(1.0).round()).dim().into(),
            failure.node.as_str().into(),
            failure.failure.as_str().red().into(),
            failure.command.as_str().into(),
        ]
    });
    // A long cause or node's name must leave room for the command.
    let node_width = widest(failures.iter().map(|row| &row.node)).min(usize::from(width) / 6);
    let cause_width = widest(failures.iter().map(|row| &row.failure)).min(usize::from(width) / 4);
    List {
        title: "Recent failures".bold().into(),
        columns: [
            Column::number("JOB", 4),
            Column::number("TASK", 7),
            Column::number("AGO", 6),
            Column::text("NODE", node_width).needing_width(70),
            Column::text("CAUSE", cause_width),
            Column::rest("COMMAND"),
        ],
        rows: rows.collect(),
        empty: "",
        has_focus,
    }
}
