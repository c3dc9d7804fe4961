//! `--json`: a line for each ended task, with its item and its output.
//!
//! Output of any size passes through in pieces. JSON has only text, so a field that is not UTF-8
//! gets a twin, such as `stdout_base64`, with its exact bytes.

use base64::{Engine, prelude::BASE64_STANDARD};
use cluster_proto::pb;
use serde::Serialize;

use super::{
    console::{Console, Stream},
    content::Contents,
};
use crate::{
    error::Result,
    render::{self, ItemView, TaskView, TaskViews},
};

pub struct JsonLines {
    views: TaskViews,
    mentioned_bytes: bool,
}

#[derive(Serialize)]
struct Head<'a> {
    #[serde(flatten)]
    task: TaskView<'a>,
    #[serde(flatten)]
    item: ItemView<'a>,
}

impl JsonLines {
    pub fn new(job: &pb::Job) -> Self {
        Self { views: TaskViews::new(job), mentioned_bytes: false }
    }

    /// `outputs` are standard output and standard error, where the job has them.
    pub async fn print(
        &mut self,
        task: &pb::Task,
        outputs: [Option<&pb::Content>; 2],
        contents: &Contents,
        console: &mut Console,
    ) -> Result<()> {
        let item = self.views.item(task);
        let head = render::json_text(&Head { task: self.views.json(task), item })?;
        write(console, &head[..head.len() - 1]).await?;
        for (name, content) in ["stdout", "stderr"].into_iter().zip(outputs) {
            let Some(content) = content else {
                write(console, &format!(",\"{name}\":null")).await?;
                continue;
            };
            write(console, &format!(",\"{name}\":\"")).await?;
            let (mut pieces, mut decoder) =
                (contents.read(task.number, content, 0), Decoder::default());
            while let Some(piece) = pieces.next().await? {
                let quoted = render::json_text(&decoder.push(&piece))?;
                write(console, &quoted[1..quoted.len() - 1]).await?;
            }
            write(console, if decoder.held.is_empty() { "\"" } else { "\u{fffd}\"" }).await?;
            if decoder.lost_bytes || !decoder.held.is_empty() {
                let number = task.number;
                render::notice(
                    std::mem::replace(&mut self.mentioned_bytes, true),
                    format!(
                        "warning: task {number}'s {name} is not UTF-8; `{name}_base64` has its bytes"
                    ),
                );
                write(console, &format!(",\"{name}_base64\":\"")).await?;
                let (mut pieces, mut held) = (contents.read(number, content, 0), Vec::new());
                while let Some(piece) = pieces.next().await? {
                    held.extend_from_slice(&piece);
                    let rest = held.split_off(held.len() / 3 * 3);
                    write(console, &BASE64_STANDARD.encode(std::mem::replace(&mut held, rest)))
                        .await?;
                }
                write(console, &(BASE64_STANDARD.encode(held) + "\"")).await?;
            }
        }
        write(console, "}\n").await
    }
}

async fn write(console: &mut Console, text: &str) -> Result<()> {
    console.push(Stream::Stdout, text.as_bytes());
    console.flush_if_full().await
}

/// Like `String::from_utf8_lossy`, for pieces that may end inside a character.
#[derive(Default)]
struct Decoder {
    held: Vec<u8>,
    lost_bytes: bool,
}

impl Decoder {
    fn push(&mut self, piece: &[u8]) -> String {
        let bytes = [&std::mem::take(&mut self.held)[..], piece].concat();
        let mut text = String::with_capacity(bytes.len());
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            text.push_str(chunk.valid());
            let Err(error) = str::from_utf8(chunk.invalid()) else { continue };
            if error.error_len().is_none() && chunks.peek().is_none() {
                self.held = chunk.invalid().to_vec();
            } else {
                text.push(char::REPLACEMENT_CHARACTER);
                self.lost_bytes = true;
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_wherever_its_pieces_are_cut() {
        for bytes in ["aé€𝄞z".as_bytes(), b"a\xe2\x82z\xff\xf0\x9d\x84\x9e\x80."] {
            for size in 1..bytes.len() {
                let mut decoder = Decoder::default();
                let text: String = bytes.chunks(size).map(|piece| decoder.push(piece)).collect();
                assert_eq!(text, String::from_utf8_lossy(bytes));
                assert_eq!(decoder.lost_bytes, str::from_utf8(bytes).is_err());
            }
        }
    }
}
