//! Keys and drawing, on ratatui's test backend.

use bytes::Bytes;
use cluster_proto::pb;
use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode, style::Color};

use super::*;
use crate::monitor::{
    fake_tasks::FakeTask,
    history::AttemptHistory,
    output::Output,
    overview::Overview,
    rows::{JobRow, NodeRow, TaskRow, TaskRows},
};

fn job(id: u64) -> pb::Job {
    let stage = pb::Stage { template: Bytes::from("echo \x1b[2J {}"), ..<_>::default() };
    pb::Job {
        id,
        state: pb::JobState::Running.into(),
        spec: Some(pb::JobSpec { stages: vec![stage], ..<_>::default() }),
        tasks: Some(pb::TaskCounts { total: 900, succeeded: 450, failed: 1, ..<_>::default() }),
        ..<_>::default()
    }
}

fn failed_task(number: u64) -> TaskRow {
    TaskRows::new(&job(7)).row(&FakeTask { exit_code: 3, ..FakeTask::at(0.0, 1.5) }.task(number))
}

fn overview(jobs: &[u64]) -> Data {
    let state = pb::NodeState::Ready.into();
    let node = pb::Node { name: "gpu-1".into(), state, slots: 8, idle_slots: 2, ..<_>::default() };
    Data::Overview(Overview {
        nodes: vec![NodeRow::new(&node)],
        jobs: jobs.iter().map(|id| JobRow::new(&job(*id))).collect(),
        failures: vec![failed_task(12)],
        ..<_>::default()
    })
}

fn job_page(tasks: std::ops::RangeInclusive<u64>) -> Data {
    let next_after = Some(*tasks.end());
    Data::Job(JobPage {
        job: JobRow::new(&job(7)),
        tasks: tasks.map(failed_task).collect(),
        next_after,
        ..<_>::default()
    })
}

fn task_page() -> Data {
    let lines = (1..=100).map(|line| format!("line {line}.")).collect();
    let stderr = Output { lines, note: String::new() };
    Data::Task(Box::new(TaskPage { task: failed_task(12), stderr, ..<_>::default() }))
}

fn answer(app: &mut App, data: Data) {
    app.receive(&app.query(), Ok(data));
}

fn press(app: &mut App, keys: impl IntoIterator<Item = KeyCode>) {
    keys.into_iter().for_each(|key| assert_eq!(app.press(key.into()), Flow::Continue));
}

fn drawn(app: &mut App, width: u16, height: u16, colour: bool) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw::screen(frame, app, colour)).unwrap();
    terminal.backend().clone()
}

#[track_caller]
fn assert_shows(app: &mut App, texts: &[&str]) {
    let screen = drawn(app, 100, 30, true).to_string();
    for text in texts {
        assert!(screen.contains(text), "no {text:?} in\n{screen}");
    }
}

#[test]
fn the_summary_lists_nodes_jobs_and_failures_with_control_characters_escaped() {
    let mut app = App::new(None);
    answer(&mut app, overview(&[7]));
    assert_shows(&mut app, &["gpu-1", "6/8", "450/900", r"echo \x1b[2J {}", "exit code 3"]);
}

#[test]
fn a_long_cause_leaves_room_for_the_command() {
    let mut app = App::new(None);
    let long = TaskRow {
        failure: "long ".repeat(20),
        command: "./convert 12.raw".into(),
        ..failed_task(12)
    };
    answer(&mut app, Data::Overview(Overview { failures: vec![long], ..<_>::default() }));
    let screen = drawn(&mut app, 80, 24, true).to_string();
    assert!(screen.contains("./convert 12.raw"), "{screen}");
}

#[test]
fn enter_opens_the_chosen_job_even_after_a_newer_one_appears() {
    let mut app = App::new(None);
    answer(&mut app, overview(&[8, 7]));
    press(&mut app, [KeyCode::Down]);
    answer(&mut app, overview(&[9, 8, 7]));
    press(&mut app, [KeyCode::Enter]);
    assert!(matches!(app.query(), Query::Job { id: 7, .. }));
}

#[test]
fn a_failure_opens_at_the_end_of_its_output_and_scrolls() {
    let mut app = App::new(None);
    answer(&mut app, overview(&[7]));
    press(&mut app, [KeyCode::Tab, KeyCode::Enter]);
    assert_eq!(app.query(), Query::Task { job: 7, task: 12 });
    answer(&mut app, task_page());
    assert_shows(&mut app, &["line 100.", "exit code 3"]);
    press(&mut app, [KeyCode::Home]);
    assert_shows(&mut app, &["stderr", "line 1."]);
    press(&mut app, [KeyCode::Esc]);
    assert_eq!(app.query(), Query::Overview { before: None });
}

#[test]
fn moving_past_either_end_turns_the_page() {
    let after_task = |app: &App| match app.query() {
        Query::Job { filter, .. } => filter.after_task,
        other => panic!("{other:?}"),
    };
    let mut app = App::new(Some(7));
    answer(&mut app, job_page(1..=2));
    press(&mut app, [KeyCode::Down; 6]);
    assert_eq!(after_task(&app), 2);
    answer(&mut app, job_page(3..=4));
    press(&mut app, [KeyCode::Up]);
    assert_eq!(after_task(&app), 0);
    answer(&mut app, job_page(1..=2));
    press(&mut app, [KeyCode::Enter]);
    assert_eq!(app.query(), Query::Task { job: 7, task: 2 });
}

#[test]
fn moving_past_the_last_job_leads_to_older_ones_and_back() {
    let mut app = App::new(None);
    let Data::Overview(newest) = overview(&[9, 8]) else { panic!() };
    let newest = Overview { next_before: Some(8), unfinished_jobs: 61, ..newest };
    answer(&mut app, Data::Overview(newest.clone()));
    assert_shows(&mut app, &["61 unfinished, page 1"]);
    press(&mut app, [KeyCode::Down; 4]);
    assert_eq!(app.query(), Query::Overview { before: Some(8) });
    answer(&mut app, overview(&[7]));
    press(&mut app, [KeyCode::Up]);
    answer(&mut app, Data::Overview(newest));
    press(&mut app, [KeyCode::Enter]);
    assert!(matches!(app.query(), Query::Job { id: 8, .. }));
}

#[test]
fn a_task_shows_all_of_a_long_command_and_its_earlier_attempts() {
    let mut app = App::new(None);
    answer(&mut app, overview(&[7]));
    press(&mut app, [KeyCode::Tab, KeyCode::Enter]);
    let earlier = pb::EarlierAttempt {
        attempt: 3,
        node: "gpu-1".into(),
        outcome: Some(pb::Outcome::new(pb::Cause::NodeLost, "")),
        stderr_end: Bytes::from("last \x1b[2J words\n"),
        ..<_>::default()
    };
    let task = pb::Task { attempts: 4, earlier_attempts: vec![earlier], ..<_>::default() };
    let page = TaskPage {
        task: failed_task(12),
        command: format!("{}\nthe end", "x".repeat(600)),
        history: AttemptHistory::new(&job(7), &task),
        ..<_>::default()
    };
    answer(&mut app, Data::Task(Box::new(page)));
    let history = ["no record of 2 attempts", "attempt 3 on gpu-1", "node lost", r"\x1b[2J words"];
    assert_shows(&mut app, &["the end"]);
    assert_shows(&mut app, &history);
}

#[test]
fn a_search_takes_q_as_a_letter() {
    let mut app = App::new(Some(7));
    press(&mut app, "f/sq".chars().map(KeyCode::Char).chain([KeyCode::Enter]));
    let Query::Job { filter, .. } = app.query() else { panic!() };
    assert_eq!((&*filter.search, filter.states[0]), ("sq", pb::TaskState::Failed));
    answer(&mut app, Data::Job(JobPage::default()));
    assert_shows(&mut app, &["Only items are searched"]);
    assert_eq!(app.press(KeyCode::Char('q').into()), Flow::Quit);
}

#[test]
fn an_outage_is_announced_over_the_last_figures() {
    let mut app = App::new(None);
    answer(&mut app, overview(&[7]));
    app.silence = Duration::from_secs(12);
    assert_shows(&mut app, &["no answer for 12s", "gpu-1"]);
}

#[test]
fn every_screen_draws_at_any_size_and_without_colour() {
    let mut app = App::new(None);
    for data in [overview(&[7]), job_page(1..=50), task_page()] {
        answer(&mut app, data);
        for (width, height) in [(0, 0), (1, 1), (3, 40), (200, 4), (20, 9), (80, 24), (250, 70)] {
            let backend = drawn(&mut app, width, height, false);
            assert!(backend.buffer().content.iter().all(|cell| cell.fg == Color::Reset));
        }
        press(&mut app, [KeyCode::Enter]);
    }
}
