//! Passes on, from makers to readers, that outputs are known, are so no longer, or never will be.

use bytes::Bytes;

use super::{Event, Phase, Planner, ReadState, TaskState, Work, World};
use crate::{
    key::digest,
    workflow::{
        Key, Mistake, Place, Task,
        graph::{ReadId, Reader},
        mistake::shown,
    },
};

impl Planner {
    pub(super) fn begin(&mut self) -> Result<(), Mistake> {
        let expanded = |step: &usize| self.graph.expansions[*step].count.is_some();
        let steps: Vec<usize> = (0..self.steps.len()).filter(expanded).collect();
        self.take_in(&steps).map(drop)
    }

    /// Gives states to these steps' tasks and to the graph's new reads, and returns the reads.
    fn take_in(&mut self, steps: &[usize]) -> Result<Vec<ReadId>, Mistake> {
        let first = self.reads.len();
        self.reads.resize_with(self.graph.reads.len(), ReadState::default);
        for found in self.graph.find_sources(&self.disk, first)? {
            self.reads[found.read].sources = found.files.into();
            if let Some(path) = found.as_written {
                self.graph.reads[found.read].pattern = path;
            }
        }
        steps.iter().for_each(|step| self.add_tasks(*step));
        let ids: Vec<ReadId> = (first..self.reads.len()).map(|at| ReadId(at as u32)).collect();
        for id in &ids {
            let (read, unknown) = (self.graph.read(*id), self.count_unknown(*id));
            let open = match &read.reader {
                Reader::Tasks(readers) => readers.len() as u32,
                Reader::Outline { .. } => 1,
                Reader::List { .. } | Reader::Home => 0,
            };
            for task in read.tasks().filter(|_| unknown > 0) {
                self.steps[task.step as usize].tasks[task.index as usize].unknown += 1;
            }
            (self.read_mut(*id).unknown, self.read_mut(*id).open) = (unknown, open);
        }
        for step in steps {
            let tasks = (0..).zip(&self.steps[*step].tasks).filter(|(_, task)| task.unknown == 0);
            self.work
                .extend(tasks.map(|(index, _)| Work::Judge(Task { step: *step as u32, index })));
        }
        Ok(ids)
    }

    fn add_tasks(&mut self, at: usize) {
        let count = self.graph.expansions[at].count.expect("the step is expanded");
        self.steps[at].first = self.steps.iter().map(|step| step.tasks.len() as u64).sum();
        self.steps[at].tasks.resize_with(count as usize, TaskState::default);
        let step = at as u32;
        let digest = digest((0..count).flat_map(|index| self.graph.values(Task { step, index })));
        self.events.push(Event::Expanded { step, count, digest });
    }

    fn count_unknown(&self, id: ReadId) -> u32 {
        let read = self.graph.read(id);
        let unknown = read.makers.iter().filter(|maker| !self.state(**maker).is_known);
        (unknown.count() + read.late_makers.len()) as u32
    }

    pub(super) fn on_list_known(&mut self, id: ReadId, world: &mut impl World) {
        if self.read(id).unknown > 0 {
            return;
        }
        let mut outcome = self.graph.fill_list(id, self.matches(id));
        for step in 0..self.steps.len() {
            if outcome.is_ok() && self.graph.can_expand(step) && !self.steps[step].is_stopped {
                outcome = self.expand(step, world);
            }
        }
        if let Err(mistake) = outcome {
            self.fail(mistake);
        }
    }

    fn expand(&mut self, step: usize, world: &mut impl World) -> Result<(), Mistake> {
        self.graph.expand(step)?;
        let mut stopped = Vec::new();
        for id in self.take_in(&[step])? {
            let read = self.graph.read(id);
            let is_cut_off = read.makers.iter().any(|it| self.state(*it).phase == Phase::Stopped)
                || read.late_makers.iter().any(|it| self.steps[*it as usize].is_stopped);
            for maker in read.makers.clone() {
                self.pin_what_exists(id, maker, world);
            }
            if is_cut_off {
                self.cut_off(id, &mut stopped);
            }
        }
        self.close_outlines(step);
        for id in self.graph.expansions[step].awaited_by.clone() {
            self.read_mut(id).unknown = self.count_unknown(id);
            if self.read(id).unknown == 0 {
                self.on_read_known(id);
            }
        }
        self.stop(stopped);
        Ok(())
    }

    fn close_outlines(&mut self, step: usize) {
        for id in self.graph.expansions[step].outlines.clone() {
            self.close(id);
        }
    }

    /// A task's record has its outputs, since it has just run or has been found done.
    pub(super) fn finish(&mut self, task: Task, has_run: bool, world: &mut impl World) {
        self.announce(task, has_run, world);
        self.set_phase(task, Phase::Done);
    }

    pub(super) fn announce(&mut self, task: Task, has_run: bool, world: &mut impl World) {
        let is_news = !std::mem::replace(&mut self.state_mut(task).is_known, true);
        if is_news {
            self.claim_files(task);
        }
        // Backwards, as each goes to the front of the queue.
        for id in self.graph.feeds(task).to_vec().into_iter().rev() {
            self.pin_what_exists(id, task, world);
            if has_run {
                self.read_mut(id).after = Some((self.successes, task));
            }
            let read = self.read_mut(id);
            read.unknown -= u32::from(is_news);
            if is_news && read.unknown == 0 {
                self.on_read_known(id);
            } else if read.awaited.remove(&task) && read.awaited.is_empty() {
                let readers: Vec<Task> = self.graph.read(id).tasks().collect();
                readers.into_iter().for_each(|reader| self.review(reader));
            }
        }
    }

    fn on_read_known(&mut self, id: ReadId) {
        let read = self.graph.read(id);
        match read.reader {
            Reader::List { .. } => self.work.push_front(Work::List(id)),
            Reader::Home if self.files(id).next().is_none() => _ = self.unmatched.insert(id),
            _ => {}
        }
        for task in read.tasks().rev() {
            let state = &mut self.steps[task.step as usize].tasks[task.index as usize];
            state.unknown -= 1;
            if state.unknown == 0 {
                self.work.push_front(Work::Judge(task));
            }
        }
    }

    /// Takes back what was known of a task's outputs, and so of all that follows from them.
    pub(super) fn forget(&mut self, task: Task) {
        let mut makers = vec![task];
        while let Some(maker) = makers.pop() {
            if !std::mem::take(&mut self.state_mut(maker).is_known) {
                continue;
            }
            for path in self.paths_made(maker) {
                self.unnamed_files.remove(&path);
            }
            for id in self.graph.feeds(maker).to_vec() {
                self.read_mut(id).unknown += 1;
                if self.read(id).unknown > 1 {
                    continue;
                }
                let read = self.read_mut(id);
                (read.digest, read.is_secured, read.awaited) = Default::default();
                self.unmatched.remove(&id);
                for reader in self.graph.read(id).tasks().collect::<Vec<_>>() {
                    self.state_mut(reader).unknown += 1;
                    if self.state(reader).phase != Phase::Stopped {
                        self.set_phase(reader, Phase::Waiting);
                        makers.push(reader);
                    }
                }
            }
        }
    }

    /// Stops these tasks, and all that depend on them.
    pub(super) fn stop(&mut self, mut tasks: Vec<Task>) {
        while let Some(task) = tasks.pop() {
            if self.state(task).phase != Phase::Stopped {
                self.has_stopped_tasks = true;
                self.forget(task);
                self.set_phase(task, Phase::Stopped);
                for id in self.graph.feeds(task).to_vec() {
                    self.cut_off(id, &mut tasks);
                }
            }
        }
    }

    /// Notes that a read will never be known, and adds those that must stop for it.
    fn cut_off(&mut self, id: ReadId, stopped: &mut Vec<Task>) {
        let mut reads = vec![id];
        while let Some(id) = reads.pop() {
            if std::mem::replace(&mut self.read_mut(id).is_cut_off, true) {
                continue;
            }
            stopped.extend(self.graph.read(id).tasks());
            let is_list = matches!(self.graph.read(id).reader, Reader::List { .. });
            for step in (0..self.steps.len()).filter(|_| is_list) {
                if self.graph.late_lists(step).any(|list| list == id)
                    && !std::mem::replace(&mut self.steps[step].is_stopped, true)
                {
                    self.close_outlines(step);
                    reads.extend(&self.graph.expansions[step].awaited_by);
                }
            }
        }
    }

    /// Keeps the count of each read's open readers, and the step's ready tasks, in line.
    pub(super) fn set_phase(&mut self, task: Task, phase: Phase) {
        let is_open = |phase| matches!(phase, Phase::Waiting | Phase::Wanted);
        let before = std::mem::replace(&mut self.state_mut(task).phase, phase);
        if phase != Phase::Wanted {
            self.state_mut(task).order = None;
            self.steps[task.step as usize].ready.remove(&task.index);
        }
        if is_open(before) != is_open(phase) {
            for id in self.graph.distinct_inputs(task) {
                if is_open(phase) { self.read_mut(id).open += 1 } else { self.close(id) }
            }
        }
    }

    fn paths_made(&self, task: Task) -> Vec<Bytes> {
        let files = self.outputs(task).iter().filter(|file| file.content.is_some());
        files.map(|file| file.path.clone()).collect()
    }

    /// Two tasks may make one file through globs or folders, which no check could have foreseen.
    fn claim_files(&mut self, task: Task) {
        for path in self.paths_made(task) {
            let other = match self.graph.maker_of(&path) {
                Some(maker) if maker == task => self.unnamed_files.get(&path).copied(),
                Some(other) => Some(other),
                None => self.unnamed_files.insert(path.clone(), task),
            };
            if let Some(other) = other {
                let [ours, theirs] = [task, other].map(|task| &self.graph.step(task).name);
                let whose = match ours == theirs {
                    true => format!("two tasks of step `{ours}`"),
                    false => format!("steps `{ours}` and `{theirs}`"),
                };
                let place = Place::Step(task.step as usize, Key::Out(0));
                return self
                    .fail(Mistake::new(place, format!("{whose} both make {}", shown(&path))));
            }
        }
    }

    /// Fails a run that is otherwise over, if it lacks something that was to come home.
    pub(super) fn check_results(&mut self) {
        if let Some(read) = self.unmatched.first().map(|id| self.graph.read(*id)) {
            let problem =
                format!("no task made {}, which is to come home", shown(&read.pattern.text()));
            self.fail(Mistake::new(read.place, problem));
        }
    }
}
