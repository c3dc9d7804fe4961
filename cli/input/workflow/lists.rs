//! Reads the rows of a workflow's lists: values, a table, a file's lines, or a glob's matches.

use std::path::Path;

use bytes::Bytes;
use cluster_proto::{bucket::is_bucket_path, limits::ITEM_BYTES, pb};
use cluster_task::workflow::MOST_TASKS;

use crate::{
    error::{Error, Result},
    input::{
        header::{self, Wanted},
        lines::Lines,
        notices::Notices,
        other_runners::OtherRunners,
        rows::{Format, Rows},
        sources::Sources,
        table::Columns,
        toml_file::Entry,
    },
    render::printable,
};

const SHAPES: &str =
    "expected [\"A\", \"B\"], { table = \"FILE\" }, { lines = \"FILE\" } or { files = \"GLOB\" }";

/// The workflow's folder is `folder` as the user spelt it, and `directory` in full.
pub fn read(
    entry: &Entry,
    folder: &Path,
    directory: &Path,
    wanted: impl FnOnce() -> Wanted,
    notices: &Notices,
) -> Result<(pb::List, Vec<Bytes>)> {
    let columns = vec![Bytes::copy_from_slice(entry.key.as_bytes())];
    let mut list = pb::List { name: entry.key.to_owned(), columns, ..Default::default() };
    if let Some(values) = entry.value.as_array() {
        let value = |value: &toml::Spanned<_>| {
            let value = Entry {
                span: value.span(),
                value_span: value.span(),
                value: value.get_ref(),
                ..*entry
            };
            Ok(Bytes::from(value.scalar()?))
        };
        return Ok((list, values.iter().map(value).collect::<Result<_>>()?));
    }
    let table = entry.value.as_table().filter(|table| table.len() == 1);
    let source = table.and_then(|table| entry.file.entries(table).next());
    let source = source.ok_or_else(|| entry.error(SHAPES))?;
    let text = source.text()?;
    if is_bucket_path(text.as_bytes()) {
        return Err(source.error("a workflow cannot read a bucket"));
    }
    let path = if source.key == "files" { &mut list.files } else { &mut list.source };
    *path = Bytes::copy_from_slice(text.as_bytes());
    let values = match source.key {
        "files" => cluster_client::matches(directory, &list.files)
            .map_err(|error| source.error(printable(error.to_string().as_bytes())))?,
        "lines" => rows(&source, &folder.join(text), None, notices)?.1,
        "table" => {
            let (columns, values) = rows(&source, &folder.join(text), Some(wanted()), notices)?;
            if columns.is_empty() {
                return Err(source.error("the table has no header"));
            }
            list.columns = columns;
            values
        }
        _ => return Err(source.unknown("table, lines, files")),
    };
    Ok((list, values))
}

/// The names of a table's columns, and the values. With `wanted`, the file is a table.
fn rows(
    entry: &Entry,
    path: &Path,
    wanted: Option<Wanted>,
    notices: &Notices,
) -> Result<(Vec<Bytes>, Vec<Bytes>)> {
    let sources = Sources::of_file(path).map_err(|error| entry.error(error))?;
    let source = &sources.groups[0][0];
    if source[0].is_stream() {
        return Err(entry.error(format!("{} is not a regular file", source[0].name)));
    }
    let mut columns = None;
    if wanted.is_some() {
        let mut lines = Lines::open(&source[0], false, true)?;
        columns = lines.peek(0)?.and_then(header::likeliest_columns).or(Some(Columns::Csv(None)));
    }
    let format = Format {
        commands: false,
        nul_separated: false,
        columns,
        is_separator_chosen: false,
        header: wanted.is_some(),
        joined: true,
        wanted: wanted.unwrap_or_default().into(),
        notices: notices.clone(),
        other_runners: OtherRunners::new(notices, Vec::new()),
    };
    let (mut rows, mut values) = (Rows::open(source, &format)?, Vec::new());
    let mut count = 0;
    while let Some(row) = rows.next()? {
        count += 1;
        if count > MOST_TASKS {
            return Err(entry.error(format!("it has more rows than the limit of {MOST_TASKS}")));
        }
        if row.values.iter().map(Bytes::len).sum::<usize>() > ITEM_BYTES {
            let (name, line, limit) = (&source[0].name, row.line, ITEM_BYTES >> 20);
            return Err(Error::usage(format!("{name}, line {line}: the row exceeds {limit} MiB")));
        }
        // No placeholder can mean a column without a name.
        let is_named =
            |(at, _): &(usize, _)| rows.names.get(*at).is_none_or(|name| !name.is_empty());
        values.extend(row.values.into_iter().enumerate().filter(is_named).map(|(_, value)| value));
    }
    rows.names.retain(|name| !name.is_empty());
    Ok((rows.names, values))
}
