//! The lists that steps fan out over, and the values that they give each task.

use bytes::Bytes;
use cluster_proto::pb;

use super::{Graph, Read, ReadId, Reader};
use crate::workflow::{
    Key, MOST_PATHS, MOST_TASKS, Mistake, Place, Task, mistake::shown, pattern::Pattern,
};

pub(super) struct List {
    name: String,
    width: usize,
    /// Row after row. While it is late, one row that stands for any.
    values: Vec<Bytes>,
    /// The glob of a list of files, until the first step that uses it makes a read of it.
    files: Option<Pattern>,
    pub read: Option<ReadId>,
    is_late: bool,
}

impl List {
    pub fn all(lists: &[pb::List], pages: &[pb::WorkflowPage]) -> Result<Vec<Self>, Mistake> {
        let new = |list: &pb::List| Self {
            name: list.name.clone(),
            width: list.columns.len(),
            values: Vec::new(),
            files: (!list.files.is_empty()).then(|| Pattern::new(&list.files, true)),
            read: None,
            is_late: false,
        };
        let mut lists: Vec<Self> = lists.iter().map(new).collect();
        for rows in pages.iter().flat_map(|page| &page.rows) {
            let list = lists.get_mut(rows.list as usize);
            let Some(list) = list.filter(|list| rows.values.len() % list.width == 0) else {
                return Err(Mistake::new(Place::Workflow, "some rows fit no list"));
            };
            list.values.extend_from_slice(&rows.values);
        }
        Ok(lists)
    }

    fn rows(&self) -> usize {
        self.values.len() / self.width
    }
}

impl Graph {
    /// Settles where the rows come from of each list that this step is the first to use.
    pub(super) fn open_lists(&mut self, step: usize) -> Result<(), Mistake> {
        for list in self.steps[step].lists().collect::<Vec<_>>() {
            if let Some(pattern) = self.lists[list].files.take() {
                let reader = Reader::List { list, matches: Vec::new() };
                let id = self.add_read(Read::new(pattern, Place::List(list), step, reader));
                self.lists[list].read = Some(id);
                self.link_reads(&[id], 0)?;
                let read = &self.reads[id.0 as usize];
                if read.is_made {
                    self.lists[list].values = vec![read.pattern.unknown_match()];
                    self.lists[list].is_late = true;
                }
                if read.is_made && read.makers.is_empty() && read.late_makers.is_empty() {
                    self.fill_list(id, Vec::new())?;
                }
            }
            let List { name, values, read, .. } = &self.lists[list];
            if values.is_empty() {
                let glob = read.map(|id| shown(&self.read(id).pattern.text()));
                let why = glob.map_or(String::new(), |glob| format!(": nothing matches {glob}"));
                let problem = format!("the list `{name}` is empty{why}");
                return Err(Mistake::new(Place::List(list), problem));
            }
        }
        Ok(())
    }

    /// Gives a late list the matches that its makers have made. They may not change afterwards.
    pub(in crate::workflow) fn fill_list(
        &mut self,
        id: ReadId,
        mut rows: Vec<Bytes>,
    ) -> Result<(), Mistake> {
        let Reader::List { list: at, matches } = &self.reads[id.0 as usize].reader else {
            unreachable!("only a list has rows");
        };
        rows.extend_from_slice(matches);
        rows.sort();
        rows.dedup();
        let list = &mut self.lists[*at];
        if !list.is_late && list.values != rows {
            let problem = format!(
                "the files of the list `{}` were made again, under other names; run the workflow again",
                list.name
            );
            return Err(Mistake::new(Place::List(*at), problem));
        }
        (list.values, list.is_late) = (rows, false);
        Ok(())
    }

    /// The reads of the lists that a step still waits for.
    pub(in crate::workflow) fn late_lists(&self, step: usize) -> impl Iterator<Item = ReadId> {
        let lists = self.steps[step].lists().map(|list| &self.lists[list]);
        lists.filter(|list| list.is_late).filter_map(|list| list.read)
    }

    /// Whether a list had to wait for tasks.
    pub(super) fn was_late(&self, list: usize) -> bool {
        self.lists[list].read.is_some_and(|id| !self.read(id).makers.is_empty())
    }

    pub(in crate::workflow) fn can_expand(&self, step: usize) -> bool {
        self.expansions[step].count.is_none() && self.late_lists(step).next().is_none()
    }

    /// How many combinations a step's lists have so far. One that is not open yet counts as a row.
    pub(super) fn combinations(&self, step: usize) -> u64 {
        let lists = self.steps[step].lists().map(|list| &self.lists[list]);
        let open = lists.filter(|list| list.files.is_none());
        open.fold(1, |count, list| count.saturating_mul(list.rows() as u64))
    }

    /// Refuses a graph that is too large by what is known of the lists, before it is built.
    pub(super) fn check_size(&self) -> Result<(), Mistake> {
        let (mut tasks, mut paths) = (0_u64, 0_u64);
        for (at, step) in self.steps.iter().enumerate() {
            let count = self.combinations(at);
            let each = (step.inputs.len() + step.outputs_are_files.len()) as u64;
            tasks = tasks.saturating_add(count);
            paths = paths.saturating_add(count.saturating_mul(each));
            let limit = match () {
                () if tasks > MOST_TASKS => format!("{MOST_TASKS} tasks"),
                () if paths > MOST_PATHS => format!("{MOST_PATHS} inputs and outputs"),
                () => continue,
            };
            let key = if step.options.lists.is_empty() { Key::Name } else { Key::For(0) };
            let problem =
                format!("with step `{}` the workflow exceeds the limit of {limit}", step.name);
            return Err(Mistake::new(Place::Step(at, key), problem)
                .hint("give each task more to do, or run it in parts"));
        }
        Ok(())
    }

    pub(in crate::workflow) fn values(&self, task: Task) -> Vec<Bytes> {
        let (mut values, mut rest) = (Vec::new(), task.index as usize);
        for list in self.step(task).lists().rev().map(|list| &self.lists[list]) {
            let row = &list.values[rest % list.rows() * list.width..][..list.width];
            values.splice(..0, row.iter().cloned());
            rest /= list.rows();
        }
        values
    }
}
