//! The end of a task's output, stored or still coming.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use cluster_client::Client;
use cluster_proto::pb;
use futures_util::TryStreamExt;
use serde::Serialize;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use crate::render::{printable, size};

/// How much of the end of each stream is shown. `cluster logs` gives all of it.
const SHOWN_BYTES: usize = 128 << 10;
/// The time that a nearby node needs to send what a task has printed so far.
const FIRST_WAIT: Duration = Duration::from_millis(400);
/// A running task is listened to until nobody has asked for its output for this long.
const UNREAD_LIMIT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Output {
    /// Safe for a terminal.
    pub lines: Vec<String>,
    /// Says what is left out, if anything is.
    pub note: String,
}

pub async fn stored(client: &Client, task: pb::AttemptId, content: Option<&pb::Content>) -> Output {
    let Some(content) = content else { return Output::default() };
    let mut end =
        StreamEnd { start: content.size.saturating_sub(SHOWN_BYTES as u64), bytes: Vec::new() };
    // Only an agent names an attempt, and may then read nothing but its inputs.
    let owner = pb::AttemptId { attempt: 0, ..task };
    let mut chunks = client.transfers().open(owner, content, end.start);
    loop {
        match chunks.try_next().await {
            Ok(Some(chunk)) => end.extend(end.next_offset(), &chunk),
            Ok(None) if end.next_offset() == content.size => return end.output(),
            // Such as the output of a `--pipe` task, once it has been delivered.
            Ok(None) | Err(_) => {
                let note = format!("{} that cannot be read back", size(content.size));
                return Output { lines: Vec::new(), note };
            }
        }
    }
}

/// Listens to running tasks between refreshes too. Each new call for their output starts from its
/// first byte, so on a slow link brief ones would never get to the end.
#[derive(Default)]
pub struct LiveOutputs {
    /// By job key, task and attempt. Each lives as long as its `listen`.
    listeners: Mutex<BTreeMap<(u64, u64, u32), Weak<Listener>>>,
}

#[derive(Default)]
struct Listener {
    ends: Mutex<[StreamEnd; 2]>,
    was_read: tokio::sync::Notify,
}

impl LiveOutputs {
    /// What has come so far of standard output and standard error.
    pub async fn read(&self, client: &Client, attempt: pb::AttemptId) -> [Output; 2] {
        let mut listeners = self.listeners.lock().await;
        listeners.retain(|_, listener| listener.strong_count() > 0);
        let entry = listeners.entry((attempt.job, attempt.task, attempt.attempt)).or_default();
        let listener = match entry.upgrade() {
            Some(listener) => listener,
            None => {
                let listener = Arc::default();
                *entry = Arc::downgrade(&listener);
                drop(listeners);
                tokio::spawn(listen(client.clone(), attempt, Arc::clone(&listener)));
                sleep(FIRST_WAIT).await;
                listener
            }
        };
        listener.was_read.notify_one();
        listener.ends.lock().await.each_ref().map(StreamEnd::output)
    }
}

async fn listen(client: Client, attempt: pb::AttemptId, listener: Arc<Listener>) {
    let request = pb::TailRequest { job: attempt.job, task: attempt.task };
    let tail = move |client: Client| async move { client.jobs().tail(request).await };
    let receive = async {
        // A refusal means that the job is gone, which the page learns for itself.
        while let Ok(mut pieces) = client.persist(tail).await {
            while let Ok(Some(piece)) = pieces.message().await {
                if piece.attempt == Some(attempt) {
                    let end = &mut listener.ends.lock().await[usize::from(piece.stderr)];
                    end.extend(piece.offset, &piece.data);
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    let unread =
        async { while timeout(UNREAD_LIMIT, listener.was_read.notified()).await.is_ok() {} };
    tokio::select! {
        () = receive => {}
        () = unread => {}
    }
}

/// Lines that are safe for a terminal.
pub fn printable_lines(bytes: &[u8]) -> Vec<String> {
    let line = |line: &[u8]| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        line.split(|&byte| byte == b'\t').map(printable).collect::<Vec<_>>().join("    ")
    };
    bytes.split_inclusive(|&byte| byte == b'\n').map(line).collect()
}

/// The last bytes of a stream whose pieces may repeat or go missing.
#[derive(Default)]
struct StreamEnd {
    start: u64,
    bytes: Vec<u8>,
}

impl StreamEnd {
    fn next_offset(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    fn extend(&mut self, offset: u64, data: &[u8]) {
        if offset > self.next_offset() {
            *self = Self { start: offset, bytes: Vec::new() };
        }
        // A piece that was under way for another reader may come before the stream's start does.
        if offset < self.start && self.start - offset <= data.len() as u64 {
            self.bytes.splice(..0, data[..(self.start - offset) as usize].iter().copied());
            self.start = offset;
        }
        let repeated = (self.next_offset() - offset).min(data.len() as u64) as usize;
        self.bytes.extend_from_slice(&data[repeated..]);
        let excess = self.bytes.len().saturating_sub(SHOWN_BYTES);
        self.bytes.drain(..excess);
        self.start = self.start.saturating_add(excess as u64);
    }

    fn output(&self) -> Output {
        Output {
            lines: printable_lines(&self.bytes),
            note: match self.start {
                0 => String::new(),
                start => format!("without the first {}; `cluster logs` has all", size(start)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_pieces_show_once_and_control_characters_not_at_all() {
        let mut end = StreamEnd::default();
        end.extend(0, b"one\r\ntw");
        end.extend(5, b"two\t\x1b[2J\n");
        assert_eq!(end.output().lines, ["one", r"two    \x1b[2J"]);
    }

    #[test]
    fn a_start_that_comes_after_a_later_piece_is_kept() {
        let mut end = StreamEnd::default();
        end.extend(4, b"two\n");
        end.extend(0, b"one\ntwo\nthree\n");
        assert_eq!(end.output().lines, ["one", "two", "three"]);
    }

    #[test]
    fn only_the_end_of_long_output_is_kept_and_the_rest_is_mentioned() {
        let mut end = StreamEnd::default();
        end.extend(0, &vec![b'a'; 3 * SHOWN_BYTES]);
        assert_eq!((end.bytes.len(), end.start), (SHOWN_BYTES, 2 * SHOWN_BYTES as u64));
        assert!(end.output().note.contains("256"));
    }
}
