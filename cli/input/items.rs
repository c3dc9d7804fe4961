//! Combines the rows of a job's sources into items, one at a time, and checks that each can run.

use std::sync::Arc;

use bytes::Bytes;
use cluster_proto::{limits::ITEM_BYTES, pb};
use cluster_task::{
    layout::{BucketPaths, names_bucket, place_values},
    template::{TemplateError, Templates},
};

use super::{
    Items, error_at,
    grouping::{Grouping, Groups, Member, size_of_values},
    notices::Notices,
    place,
    rows::{Format, Rows},
    sources::{Source, SourcePart, Sources},
    table::separator_hint,
};
use crate::{
    error::{Error, Result},
    render::printable,
};

/// Every combination of the groups' rows, with the last group changing fastest. It holds one row
/// of each, and reads a group again for every row of the one before.
pub struct Combinations {
    sources: Sources,
    format: Format,
    groups: Vec<Paired>,
    /// The current row of each group but the last.
    outer_rows: Vec<pb::Item>,
}

/// What a look at all of a job's items has shown.
#[derive(Default)]
pub struct Survey {
    pub tasks: u64,
    pub has_empty_input: bool,
    pub names_bucket: bool,
}

impl Combinations {
    pub fn open(sources: &Sources, format: &Format) -> Result<Self> {
        let groups = sources.groups.iter().map(|group| Paired::open(group, format));
        let groups = groups.collect::<Result<_>>()?;
        Ok(Self {
            sources: sources.clone(),
            format: format.clone(),
            groups,
            outer_rows: Vec::new(),
        })
    }

    /// What the headers call an item's values.
    pub fn column_names(&self) -> Vec<Bytes> {
        self.groups
            .iter()
            .flat_map(|group| &group.rows)
            .flat_map(|rows| rows.names.clone())
            .collect()
    }

    /// Reads every source that can be read twice to its end, so that nothing runs from a bad file.
    /// Gives a survey if that showed every item.
    pub fn check_files(&self, templates: &Templates, grouping: Grouping) -> Result<Option<Survey>> {
        let is_file = |part: &SourcePart| !part.is_stream();
        if self.groups.len() == 1 && self.sources.parts().all(is_file) {
            return self.survey(templates, grouping).map(Some);
        }
        // Combinations may be too many to try, so each group is read once, by itself.
        for group in &self.sources.groups {
            if group.iter().flatten().all(is_file) {
                Paired::open(group, &self.format)?.exhaust()?;
                continue;
            }
            for part in group.iter().flatten().filter(|part| is_file(part)) {
                Paired::open(&[vec![part.clone()]], &self.format)?.exhaust()?;
            }
        }
        Ok(None)
    }

    /// Reads all the sources afresh, so none may be a stream.
    pub fn survey(&self, templates: &Templates, grouping: Grouping) -> Result<Survey> {
        let again = Self::open(&self.sources, &self.format)?;
        let mut survey = Survey::default();
        for item in again.into_items(Arc::new(templates.clone()), grouping) {
            let values = item?.values;
            survey.has_empty_input |= templates.has_empty_input(&values);
            survey.names_bucket = survey.names_bucket || names_bucket(templates, &values);
            survey.tasks += 1;
        }
        Ok(survey)
    }

    pub fn into_items(mut self, templates: Arc<Templates>, grouping: Grouping) -> Items {
        let fixed_bytes = templates.size(&[]).unwrap_or(0);
        let mut groups = Groups::new(grouping, fixed_bytes);
        let mut bucket_paths = BucketPaths::default();
        let mut next = move || {
            let read = || loop {
                let Some(item) = self.next()? else { return Ok(None) };
                if templates.keeps(&item.values) {
                    let size = grouping.spread.map(|_| self.size(&item, &templates)).transpose()?;
                    let command_bytes = size.unwrap_or(0).saturating_sub(fixed_bytes);
                    return Ok(Some(Member { item, command_bytes }));
                }
            };
            let Some(item) = groups.next(read)? else { return Ok(None) };
            self.admit(&item, &templates)?;
            bucket_paths.add(&templates, &item.values).map_err(|problem| {
                error_at(&self.source_of(&item), item.line, problem)
                    .hint("write under another prefix, or leave earlier outputs out of the items")
            })?;
            Ok(Some(item))
        };
        Box::new(std::iter::from_fn(move || next().transpose()))
    }

    fn next(&mut self) -> Result<Option<pb::Item>> {
        loop {
            let level = self.outer_rows.len();
            match self.groups[level].next()? {
                Some(row) if level + 1 < self.groups.len() => self.outer_rows.push(row),
                Some(row) if level == 0 => return Ok(Some(row)),
                Some(row) => {
                    let mut item = self.outer_rows[0].clone();
                    let inner = self.outer_rows[1..].iter().flat_map(|row| row.values.clone());
                    item.values.extend(inner.chain(row.values));
                    return Ok(Some(item));
                }
                None if level == 0 || self.groups[level].count == 0 => return Ok(None),
                None => {
                    self.groups[level] = Paired::open(&self.sources.groups[level], &self.format)?;
                    self.outer_rows.pop();
                }
            }
        }
    }

    fn source_of(&self, item: &pb::Item) -> String {
        printable(&self.sources.names[item.source as usize])
    }

    /// Of the item's commands, if it fits the templates.
    fn size(&self, item: &pb::Item, templates: &Templates) -> Result<usize> {
        templates.size(&item.values).map_err(|problem| {
            let hint = match problem {
                TemplateError::ShortRow { .. } => {
                    item.values.iter().find_map(|cell| separator_hint(cell))
                }
                _ => problem.hint().map(str::to_owned),
            };
            Error { hint, ..error_at(&self.source_of(item), item.line, problem) }
        })
    }

    fn admit(&self, item: &pb::Item, templates: &Templates) -> Result<()> {
        let source = || self.source_of(item);
        if size_of_values(item) > ITEM_BYTES {
            let problem = format!("one task's values exceed the limit of {} MiB", ITEM_BYTES >> 20);
            return Err(error_at(&source(), item.line, problem));
        }
        self.size(item, templates)?;
        if templates.rewrites_values()
            && let Ok(placed) = place_values(templates, 1, &item.values)
            && !templates.rewrites_alike(&item.values, &placed)
        {
            let problem = "the item's path is respelt in the task's scratch folder, where a \
                           placeholder of --plus would give something else";
            return Err(error_at(&source(), item.line, problem).hint(
                "give paths inside the current folder, or start the pattern with .* as in {##.*/}",
            ));
        }
        if templates.takes_empty_part(&item.values) {
            let problem = "a placeholder is empty for this item, as {/} is for `dir/` and {.} for \
                           `.name`, and the task runs all the same";
            let notice = || format!("{}: {problem}", place(&source(), item.line));
            self.format.notices.once(problem, notice);
        }
        if templates.reinterprets(&item.values) {
            let problem = "the template hands this item to a second shell, which will read it as \
                           code; to keep it text, pass it as in sh -c 'x \"$1\"' sh {}";
            let notice = || format!("{}: {problem}", place(&source(), item.line));
            self.format.notices.once(problem, notice);
        }
        Ok(())
    }
}

/// Sources that are read in step.
struct Paired {
    rows: Vec<Rows>,
    count: u64,
    notices: Notices,
}

impl Paired {
    fn open(group: &[Source], format: &Format) -> Result<Self> {
        let rows = group.iter().map(|source| Rows::open(source, format)).collect::<Result<_>>()?;
        Ok(Self { rows, count: 0, notices: format.notices.clone() })
    }

    fn next(&mut self) -> Result<Option<pb::Item>> {
        let Some((first, others)) = self.rows.split_first_mut() else { return Ok(None) };
        let mut item = first.next()?;
        for rows in others {
            match (&mut item, rows.next()?) {
                (Some(item), Some(row)) => {
                    if rows.empty_lines() != first.empty_lines() {
                        self.notices.once("paired empty lines", || format!(
                            "empty lines are skipped, and the paired sources have them in different \
                             places: line {} of one is paired with line {} of another",
                            item.line, row.line
                        ));
                    }
                    item.values.extend(row.values);
                }
                (None, None) => {}
                _ => {
                    return Err(Error::usage(format!(
                        "the sources paired by `:::+` are uneven: one has {}, and another more",
                        crate::render::count(self.count, "item")
                    )));
                }
            }
        }
        self.count += u64::from(item.is_some());
        Ok(item)
    }

    fn exhaust(mut self) -> Result<()> {
        while self.next()?.is_some() {}
        Ok(())
    }
}
