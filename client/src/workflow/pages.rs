//! Cuts a workflow's rows and files into pages that each fit a message.

use bytes::Bytes;
use cluster_proto::{limits::BATCH_BYTES, pb};
use prost::Message;

/// What a value or file adds to a page beside itself, at most.
const FRAMING_BYTES: usize = 6;

pub fn of_rows(spec: &pb::JobSpec, rows: Vec<Vec<Bytes>>) -> Vec<pb::WorkflowPage> {
    let lists = spec.workflow.iter().flat_map(|workflow| &workflow.lists);
    let mut pages = Pages::default();
    for (list, (definition, values)) in (0..).zip(lists.zip(rows)) {
        for row in values.chunks(definition.columns.len().max(1)) {
            let page = pages.with_room(row.iter().map(|value| value.len() + FRAMING_BYTES).sum());
            match page.rows.last_mut() {
                Some(rows) if rows.list == list => rows.values.extend_from_slice(row),
                _ => page.rows.push(pb::ListRows { list, values: row.to_vec() }),
            }
        }
    }
    pages.all
}

pub fn of_files(
    files: Vec<pb::File>,
    field: fn(&mut pb::WorkflowPage) -> &mut Vec<pb::File>,
) -> Vec<pb::WorkflowPage> {
    let mut pages = Pages::default();
    for file in files {
        field(pages.with_room(file.encoded_len() + FRAMING_BYTES)).push(file);
    }
    pages.all
}

#[derive(Default)]
struct Pages {
    all: Vec<pb::WorkflowPage>,
    /// In the last.
    bytes: usize,
}

impl Pages {
    fn with_room(&mut self, bytes: usize) -> &mut pb::WorkflowPage {
        if self.all.is_empty() || self.bytes >= BATCH_BYTES {
            self.all.push(pb::WorkflowPage::default());
            self.bytes = 0;
        }
        self.bytes += bytes;
        self.all.last_mut().expect("there is one by now")
    }
}
