//! When each part of an attempt happened.
//!
//! Nodes send only durations, so the parts are laid out backwards from the moment that the
//! attempt ended. Times are microseconds on the coordinator's clock.

use cluster_proto::{limits, pb};

use crate::render::{self, seconds};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub fn ending(end: i64, micros: u64) -> Self {
        Self { start: end.saturating_sub_unsigned(micros).max(0).min(end), end }
    }

    pub fn micros(self) -> u64 {
        self.end.saturating_sub(self.start).max(0).unsigned_abs()
    }

    pub fn seconds(self) -> f64 {
        seconds(self.micros())
    }

    /// The part that lies within `other`.
    pub fn within(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }
}

#[derive(Debug)]
pub struct AttemptSpans<'a> {
    pub result: &'a pb::TaskResult,
    pub whole: Span,
    /// Absent when so few bytes moved that they rode along with the grant or the result.
    pub download: Option<Span>,
    pub upload: Option<Span>,
    /// One for each of `result.stages`, and never empty.
    pub stages: Vec<Span>,
    /// Waiting for the submitter to collect earlier outputs.
    pub spool_wait: Span,
}

impl<'a> AttemptSpans<'a> {
    /// The accepted attempt of a task, if it ran anything.
    pub fn of(task: &'a pb::Task) -> Option<Self> {
        let result = render::usage(task)?;
        let end = task.unix_micros;
        let spool_micros = result.spool_wait_micros.min(result.upload_micros);
        let upload = Span::ending(end, result.upload_micros - spool_micros);
        let spool_wait = Span::ending(upload.start, spool_micros);

        let mut cursor = spool_wait.start;
        let mut stages = vec![Span::default(); result.stages.len()];
        for (span, usage) in stages.iter_mut().zip(&result.stages).rev() {
            *span = Span::ending(cursor, usage.wall_micros);
            cursor = Span::ending(span.start, usage.wait_micros).start;
        }
        let download = Span::ending(cursor, result.download_micros);

        let is_transfer = |bytes: u64| bytes > limits::INLINE_BYTES as u64;
        Some(Self {
            result,
            whole: Span { start: download.start, end },
            download: is_transfer(result.bytes_in).then_some(download),
            upload: is_transfer(result.bytes_out).then_some(upload),
            stages,
            spool_wait,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_laid_out_backwards_from_the_result() {
        let stage = |wait_micros, wall_micros| pb::StageUsage {
            wait_micros,
            wall_micros,
            ..<_>::default()
        };
        let result = pb::TaskResult {
            download_micros: 100,
            stages: vec![stage(10, 200), stage(20, 300)],
            upload_micros: 90,
            spool_wait_micros: 50,
            bytes_in: 1 << 20,
            bytes_out: 1 << 20,
            ..<_>::default()
        };
        let task = pb::Task { unix_micros: 1_720, result: Some(result), ..<_>::default() };
        let attempt = AttemptSpans::of(&task).unwrap();
        let span = |start, end| Span { start, end };
        assert_eq!(attempt.download, Some(span(1_000, 1_100)));
        assert_eq!(attempt.stages, [span(1_110, 1_310), span(1_330, 1_630)]);
        assert_eq!(attempt.spool_wait, span(1_630, 1_680));
        assert_eq!(attempt.upload, Some(span(1_680, 1_720)));
    }
}
