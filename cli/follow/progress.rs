//! Tells the user how a job is going: a bar on a terminal, and why it waits.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use cluster_client::steps;
use cluster_proto::pb;
use rustix::{
    stdio::{stderr, stdin},
    termios,
};

use super::job_control::is_in_foreground;
use crate::render::{self, printable};

/// A job that is over sooner needs no bar.
const BAR_AFTER: Duration = Duration::from_millis(400);
const BAR_CELLS: u64 = 24;
/// On a narrow terminal the cells give way to the words.
const WORDS_WIDTH: u64 = 40;
/// For the steps of a run that are under way.
const STEPS_WIDTH: u64 = 28;
/// A wait that may pass by itself is mentioned once it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(3);
/// The time left follows the rate since this many changes ago, each at least a second apart.
const SAMPLES: usize = 60;
const REMEMBERED_REASONS: usize = 16;

pub struct Progress {
    quiet: bool,
    began: Instant,
    job: pb::Job,
    step_names: Vec<String>,
    reason_since: Instant,
    said_reasons: VecDeque<String>,
    said_notices: usize,
    /// When tasks ended, and how many had run by then.
    samples: VecDeque<(Instant, u64)>,
    sample_began: Instant,
}

impl Progress {
    pub fn new(job: &pb::Job, quiet: bool) -> Self {
        let began = Instant::now();
        Self {
            quiet,
            began,
            job: pb::Job::default(),
            step_names: steps::of(job).map(|step| printable(step.name.as_bytes())).collect(),
            reason_since: began,
            said_reasons: VecDeque::new(),
            said_notices: 0,
            samples: [(began, have_run(job))].into(),
            sample_began: began,
        }
    }

    pub fn update(&mut self, job: &pb::Job) {
        for notice in job.notices.iter().skip(self.said_notices) {
            render::notice(self.quiet, printable(notice.as_bytes()));
        }
        self.said_notices = self.said_notices.max(job.notices.len());
        let now = Instant::now();
        if job.reason != self.job.reason || job.sequence != self.job.sequence {
            self.reason_since = now;
        }
        self.sample(now, have_run(job));
        self.job = pb::Job { spec: None, ..job.clone() };
    }

    /// Tasks often end in waves, and a wave's last results belong to the same sample as its first.
    fn sample(&mut self, now: Instant, run: u64) {
        if self.samples.back().is_some_and(|(_, before)| run <= *before) {
            return;
        }
        if (now - self.sample_began).as_secs() > 0 {
            self.sample_began = now;
        } else if self.samples.len() > 1 {
            self.samples.pop_back();
        } else {
            return;
        }
        self.samples.push_back((now, run));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES));
    }

    pub fn silence(&mut self) {
        self.quiet = true;
        render::erase_status_line();
    }

    /// To be called a few times a second.
    pub fn show(&mut self) {
        self.mention_wait();
        let in_foreground = || termios::isatty(stderr()) && is_in_foreground();
        let is_dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let is_typing = self.job.open && termios::isatty(stdin());
        if !self.quiet
            && !is_dumb
            && !is_typing
            && self.began.elapsed() >= BAR_AFTER
            && in_foreground()
        {
            let columns = termios::tcgetwinsize(stderr()).map_or(0, |size| size.ws_col);
            let width = usize::from(if columns == 0 { 80 } else { columns }) - 1;
            render::draw_status_line(
                &self.bar(width as u64).chars().take(width).collect::<String>(),
            );
        }
    }

    fn mention_wait(&mut self) {
        let pb::Job { reason, stuck, finished, .. } = &self.job;
        let is_due = *stuck || self.reason_since.elapsed() >= PATIENCE;
        // Following the job has just unpaused it.
        let is_due = is_due && self.job.obstacle() != pb::Obstacle::PausedAtStart;
        if reason.is_empty() || *finished || !is_due || self.said_reasons.contains(reason) {
            return;
        }
        explain_wait(&self.job, self.quiet && !stuck);
        self.said_reasons.push_front(reason.clone());
        self.said_reasons.truncate(REMEMBERED_REASONS);
    }

    fn bar(&self, width: u64) -> String {
        let words = if self.job.steps.is_empty() { WORDS_WIDTH } else { WORDS_WIDTH + STEPS_WIDTH };
        let count = width.saturating_sub(words).min(BAR_CELLS);
        let tasks = self.job.tasks.unwrap_or_default();
        let left = tasks.pending + tasks.running;
        let ended = tasks.total.saturating_sub(left);
        let filled = ended * count / tasks.total.max(1);
        let cells: String = (0..count).map(|cell| if cell < filled { '█' } else { '░' }).collect();
        let more = if self.is_growing() { "+" } else { "" };
        let mut text = format!("{cells} {ended}/{}{more}, {} running", tasks.total, tasks.running);
        if tasks.failed + tasks.lost > 0 {
            text += &format!(", {} failed", tasks.failed + tasks.lost);
        }
        // One step's pace says nothing of the next one's.
        let is_steady = !self.job.open && self.job.steps.is_empty();
        text = match self.time_for(left).filter(|_| is_steady && left > 0) {
            Some(time) => text + &format!(", {} left", whole_seconds(time)),
            None => text + &format!(", {} so far", whole_seconds(self.began.elapsed())),
        };
        for (name, step) in self.step_names.iter().zip(&self.job.steps) {
            let tasks = step.tasks.unwrap_or_default();
            if tasks.running > 0 {
                let ended = tasks.total.saturating_sub(tasks.pending + tasks.running);
                text += &format!(" · {name} {ended}/{}", tasks.total);
            }
        }
        text
    }

    fn is_growing(&self) -> bool {
        self.job.open || self.job.steps.iter().any(|step| step.open)
    }

    fn time_for(&self, tasks: u64) -> Option<Duration> {
        let ((first, before), (last, after)) = (self.samples.front()?, self.samples.back()?);
        let each = (*last - *first).as_secs_f64() / after.checked_sub(*before)? as f64;
        let ahead = (tasks + have_run(&self.job).checked_sub(*after)?) as f64 * each;
        Duration::try_from_secs_f64(ahead - last.elapsed().as_secs_f64()).ok()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        render::erase_status_line();
    }
}

pub fn explain_wait(pb::Job { id, reason, hint, .. }: &pb::Job, quiet: bool) {
    render::notice(quiet, format_args!("job {id}: {}", printable(reason.as_bytes())));
    render::notice(quiet || hint.is_empty(), format_args!("hint: {}", printable(hint.as_bytes())));
}

fn have_run(job: &pb::Job) -> u64 {
    job.tasks.map_or(0, |tasks| tasks.succeeded + tasks.failed + tasks.lost)
}

fn whole_seconds(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{}s", seconds + 1),
        _ => render::duration(time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_of_results_counts_whole_in_the_time_left() {
        let mut progress = Progress::new(&pb::Job::default(), true);
        let wave = progress.began + Duration::from_secs(4);
        (1..=10).for_each(|run| progress.sample(wave + Duration::from_millis(run), run));
        progress.job.tasks = Some(pb::TaskCounts { succeeded: 10, ..Default::default() });
        assert_eq!(progress.time_for(10).unwrap().as_secs(), 4);
    }
}
