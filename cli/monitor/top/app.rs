//! What the terminal view shows, and what each key does to that. No I/O.

use std::time::Duration;

use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    widgets::TableState,
};

use super::cursor::{Pager, moved, row};
use crate::{
    error::Result,
    monitor::{
        overview::Overview,
        pages::{FILTERS, JobPage, TaskPage},
        queries::TaskFilter,
    },
    render::printable,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Overview { before: Option<u64> },
    Job { id: u64, filter: TaskFilter },
    Task { job: u64, task: u64 },
}

pub enum Data {
    Overview(Overview),
    Job(JobPage),
    Task(Box<TaskPage>),
}

#[derive(Debug, PartialEq)]
pub enum Flow {
    Continue,
    Quit,
}

/// A task's screen lies over a job's, which lies over the summary.
#[derive(Default)]
pub struct App {
    pub summary: SummaryScreen,
    pub job: Option<JobScreen>,
    pub task: Option<TaskScreen>,
    /// Why the last fetch failed, if it did.
    pub problem: Option<String>,
    /// Since the coordinator last answered.
    pub silence: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum List {
    #[default]
    Jobs,
    Failures,
    Nodes,
}

#[derive(Default)]
pub struct SummaryScreen {
    pub overview: Option<Overview>,
    pub focus: List,
    /// By `List`.
    pub cursors: [TableState; 3],
    pub job_pages: Pager,
}

#[derive(Default)]
pub struct JobScreen {
    pub id: u64,
    pub page: Option<JobPage>,
    pub cursor: TableState,
    /// An index into `FILTERS`.
    pub filter: usize,
    pub search: String,
    pub is_typing: bool,
    pub pages: Pager,
}

pub struct TaskScreen {
    pub job: u64,
    pub task: u64,
    pub page: Option<TaskPage>,
    /// The first line shown. Drawing holds it to the last screenful, and past that it follows the end.
    pub top: usize,
    pub last_top: usize,
}

impl App {
    pub fn new(job: Option<u64>) -> Self {
        Self { job: job.map(JobScreen::new), ..Self::default() }
    }

    pub fn query(&self) -> Query {
        match (&self.task, &self.job) {
            (Some(screen), _) => Query::Task { job: screen.job, task: screen.task },
            (None, Some(screen)) => Query::Job { id: screen.id, filter: screen.task_filter() },
            (None, None) => Query::Overview { before: self.summary.job_pages.start() },
        }
    }

    pub fn receive(&mut self, query: &Query, data: Result<Data>) {
        if *query != self.query() {
            return;
        }
        self.problem = data.as_ref().err().map(|error| printable(error.message.as_bytes()));
        match (data, &mut self.job, &mut self.task) {
            (Ok(Data::Overview(overview)), ..) => self.summary.replace(overview),
            (Ok(Data::Job(page)), Some(screen), _) => screen.replace(page),
            (Ok(Data::Task(page)), _, Some(screen)) => screen.page = Some(*page),
            _ => {}
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Flow {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return if key.code == KeyCode::Char('c') { Flow::Quit } else { Flow::Continue };
        }
        let goes_back = matches!(key.code, KeyCode::Esc | KeyCode::Left | KeyCode::Backspace);
        match (&mut self.task, &mut self.job) {
            (None, Some(job)) if job.is_typing => job.type_search(key.code),
            _ if key.code == KeyCode::Char('q') => return Flow::Quit,
            (Some(_), _) if goes_back => self.task = None,
            (Some(task), _) => task.scroll(key.code),
            (None, Some(_)) if goes_back => self.job = None,
            (None, Some(job)) => self.task = job.press(key.code),
            (None, None) => (self.job, self.task) = self.summary.press(key.code),
        }
        Flow::Continue
    }
}

impl SummaryScreen {
    /// Keeps the cursor on the same job while others come and go.
    fn replace(&mut self, overview: Overview) {
        let cursor = &mut self.cursors[List::Jobs as usize];
        let chosen = self.overview.as_ref().and_then(|old| old.jobs.get(row(cursor)));
        let place = chosen.and_then(|old| overview.jobs.iter().position(|job| job.id == old.id));
        if row(cursor) > 0 && place.is_some() {
            cursor.select(place);
        }
        self.job_pages.arrive(cursor, overview.jobs.len());
        self.overview = Some(overview);
    }

    fn press(&mut self, key: KeyCode) -> (Option<JobScreen>, Option<TaskScreen>) {
        let Some(overview) = &self.overview else { return (None, None) };
        let lengths = [overview.jobs.len(), overview.failures.len(), overview.nodes.len()];
        let cursor = &mut self.cursors[self.focus as usize];
        match (key, self.focus) {
            (KeyCode::Enter | KeyCode::Right, List::Jobs) => {
                return (overview.jobs.get(row(cursor)).map(|job| JobScreen::new(job.id)), None);
            }
            (KeyCode::Enter | KeyCode::Right, List::Failures) => {
                let failure = overview.failures.get(row(cursor));
                return (None, failure.map(|failure| TaskScreen::new(failure.job, failure.task)));
            }
            (KeyCode::Tab, List::Jobs) if !overview.failures.is_empty() => {
                self.focus = List::Failures
            }
            (KeyCode::Tab, List::Jobs | List::Failures) => self.focus = List::Nodes,
            (KeyCode::Tab, List::Nodes) => self.focus = List::Jobs,
            (KeyCode::Home | KeyCode::Char('g'), List::Jobs) => self.job_pages.rewind(cursor),
            (_, List::Jobs) => {
                self.job_pages.step(cursor, overview.jobs.len(), overview.next_before, key)
            }
            _ => {
                let last = lengths[self.focus as usize].saturating_sub(1);
                cursor.select(Some(moved(row(cursor), last, key)));
            }
        }
        (None, None)
    }
}

impl JobScreen {
    fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    fn task_filter(&self) -> TaskFilter {
        TaskFilter {
            states: FILTERS[self.filter].1.to_vec(),
            search: self.search.clone(),
            after_task: self.pages.start().unwrap_or(0),
        }
    }

    fn replace(&mut self, page: JobPage) {
        self.pages.arrive(&mut self.cursor, page.tasks.len());
        self.page = Some(page);
    }

    fn press(&mut self, key: KeyCode) -> Option<TaskScreen> {
        match key {
            KeyCode::Char('f') | KeyCode::Tab => {
                self.filter = (self.filter + 1) % FILTERS.len();
                self.rewind();
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Home | KeyCode::Char('g') => self.rewind(),
            KeyCode::Enter | KeyCode::Right => {
                let task = self.page.as_ref()?.tasks.get(row(&self.cursor))?;
                return Some(TaskScreen::new(self.id, task.task));
            }
            _ => {
                let page = self.page.as_ref()?;
                self.pages.step(&mut self.cursor, page.tasks.len(), page.next_after, key);
            }
        }
        None
    }

    fn type_search(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.search.push(character),
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.search, self.is_typing) = (String::new(), false),
            _ => {}
        }
        self.rewind();
    }

    fn rewind(&mut self) {
        self.pages.rewind(&mut self.cursor);
    }
}

impl TaskScreen {
    fn new(job: u64, task: u64) -> Self {
        Self { job, task, page: None, top: usize::MAX, last_top: 0 }
    }

    fn scroll(&mut self, key: KeyCode) {
        let top = moved(self.top.min(self.last_top), self.last_top, key);
        self.top = if top == self.last_top { usize::MAX } else { top };
    }
}
