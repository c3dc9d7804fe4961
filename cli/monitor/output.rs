//! The end of a task's output, stored or still coming.

use std::time::Duration;

use cluster_client::Client;
use cluster_proto::pb;
use futures_util::TryStreamExt;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    error::Result,
    render::{printable, size},
};

/// How much of the end of each stream is shown. `cluster logs` gives all of it.
const SHOWN_BYTES: usize = 128 << 10;
/// How long to listen to a running task.
const LISTEN: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Output {
    /// Safe for a terminal.
    pub lines: Vec<String>,
    /// Says what is left out, if anything is.
    pub note: String,
}

pub async fn stored(
    client: &Client,
    attempt: pb::AttemptId,
    content: Option<&pb::Content>,
) -> Output {
    let Some(content) = content else { return Output::default() };
    let mut end =
        StreamEnd { start: content.size.saturating_sub(SHOWN_BYTES as u64), bytes: Vec::new() };
    let mut chunks = client.transfers().open(attempt, content, end.start);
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

pub async fn live(client: &Client, attempt: pb::AttemptId) -> Result<[Output; 2]> {
    let request = pb::TailRequest { job: attempt.job, task: attempt.task };
    let tail = move |client: Client| async move { client.jobs().tail(request).await };
    let mut pieces = client.persist(tail).await?;
    let mut ends = [StreamEnd::default(), StreamEnd::default()];
    let deadline = Instant::now() + LISTEN;
    // A timeout alone would never fire while pieces keep coming.
    while Instant::now() < deadline
        && let Ok(Ok(Some(piece))) = timeout_at(deadline, pieces.message()).await
    {
        ends[usize::from(piece.stderr)].extend(piece.offset, &piece.data);
    }
    Ok(ends.map(|end| end.output()))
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
        let repeated = (self.next_offset() - offset).min(data.len() as u64) as usize;
        self.bytes.extend_from_slice(&data[repeated..]);
        let excess = self.bytes.len().saturating_sub(SHOWN_BYTES);
        self.bytes.drain(..excess);
        self.start = self.start.saturating_add(excess as u64);
    }

    fn output(&self) -> Output {
        let line = |line: &[u8]| {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            line.split(|&byte| byte == b'\t').map(printable).collect::<Vec<_>>().join("    ")
        };
        Output {
            lines: self.bytes.split_inclusive(|&byte| byte == b'\n').map(line).collect(),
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
    fn only_the_end_of_long_output_is_kept_and_the_rest_is_mentioned() {
        let mut end = StreamEnd::default();
        end.extend(0, &vec![b'a'; 3 * SHOWN_BYTES]);
        assert_eq!((end.bytes.len(), end.start), (SHOWN_BYTES, 2 * SHOWN_BYTES as u64));
        assert!(end.output().note.contains("256"));
    }
}
