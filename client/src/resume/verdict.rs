//! Whether one recorded success still stands. Everything here blocks.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use cluster_proto::transfer::hash_file;
use cluster_task::{
    key::{Part, TaskKey},
    layout::{Stamp, TaskLayout, as_path, path_bytes},
};

use crate::{
    Conflict, RerunReason,
    history::{DeliveredFile, Success},
    inputs::digest::{ShortHash, each_file, short_hash},
};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// No success is known for these commands.
    New,
    RunAgain(RerunReason),
    /// It is not done, but running again would change an input a second time.
    HalfDone(Conflict),
    /// It is not done, and would replace what stands for a task that is.
    Barred(Conflict),
}

/// A task of the new job.
pub struct Task<'a> {
    pub key: TaskKey,
    pub input_digest: &'a [u8],
    pub layout: &'a TaskLayout,
    pub directory: &'a Path,
    pub in_place: bool,
}

impl Task<'_> {
    pub fn judge(&self, success: &Success) -> Verdict {
        let Some(key) = success.key() else { return Verdict::New };
        let lost = match self.key.difference(&key) {
            None if success.files_unknown => self.first_missing_output(),
            None => success.files.iter().find_map(|file| self.check_result(file)),
            Some(Part::Inputs) if self.in_place => return self.judge_in_place(success),
            Some(part) => Some(RerunReason::Changed(part)),
        };
        lost.map_or(Verdict::Done, Verdict::RunAgain)
    }

    /// The inputs have changed, which is as it should be if the task itself changed them.
    fn judge_in_place(&self, success: &Success) -> Verdict {
        let (then, now) = (each_file(&success.input_digest), each_file(self.input_digest));
        let names: Vec<_> = success.files.iter().map(|file| self.name_as_input(file)).collect();
        let delivered: HashSet<&ShortHash> = names.iter().flatten().collect();
        let is_other = |[name, _]: &&[ShortHash; 2]| !delivered.contains(name);
        // With no list of the inputs as they were, the outputs' bytes are all there is to go by.
        let others_are_same = match then {
            [] => !delivered.is_empty(),
            _ => then.iter().filter(is_other).eq(now.iter().filter(is_other)),
        };
        let were_inputs: HashSet<&ShortHash> = then.iter().map(|[name, _]| name).collect();
        let (replaced, made): (Vec<_>, Vec<_>) =
            success.files.iter().zip(&names).partition(|(file, name)| {
                file.size.is_some()
                    && name.is_some_and(|name| then.is_empty() || were_inputs.contains(&name))
            });
        let (intact, lost): (Vec<_>, Vec<_>) =
            replaced.iter().copied().partition(|(file, _)| self.check(file).is_none());
        let earlier: HashSet<_> = then.iter().collect();
        let as_before: HashSet<ShortHash> =
            now.iter().filter(|file| earlier.contains(file)).map(|[name, _]| *name).collect();
        let is_as_before = |name: &Option<_>| name.is_some_and(|name| as_before.contains(&name));
        let changed = intact.iter().find(|(_, name)| !is_as_before(name));
        // As a delivery leaves them that is killed between two files.
        if let Some((file, _)) = lost.iter().find(|(_, name)| is_as_before(name))
            && changed.is_some()
        {
            return Verdict::HalfDone(Conflict::PartlyReplaced { left: self.place(file) });
        }
        let is_unproven = then.is_empty() && replaced.is_empty();
        if !others_are_same || is_unproven || !lost.is_empty() {
            let beside = changed.map(|(file, _)| RerunReason::InputChangedBeside(self.place(file)));
            return Verdict::RunAgain(beside.unwrap_or(RerunReason::Changed(Part::Inputs)));
        }
        match made.iter().find_map(|(file, _)| Some((file, self.check_result(file)?))) {
            None => Verdict::Done,
            Some((_, reason)) if replaced.is_empty() => Verdict::RunAgain(reason),
            Some((file, _)) => Verdict::HalfDone(Conflict::HalfDone { lost: self.place(file) }),
        }
    }

    /// A log may be missing, so losing one is no reason to do the work again.
    fn check_result(&self, file: &DeliveredFile) -> Option<RerunReason> {
        if self.layout.is_only_log(as_path(&file.name)) { None } else { self.check(file) }
    }

    /// What is wrong with a delivered file, if anything.
    fn check(&self, file: &DeliveredFile) -> Option<RerunReason> {
        let place = self.place(file);
        let path = self.directory.join(&place);
        let Ok(found) = fs::metadata(&path) else { return Some(RerunReason::OutputGone(place)) };
        let is_intact = match file.size {
            None => found.is_dir(),
            Some(size) if !found.is_file() || found.len() != size => false,
            // It got this time on delivery, as finely as its filesystem keeps times.
            Some(_) if file.hash.is_empty() => {
                let (now, then) =
                    (Stamp::from(&found).modified_unix_nanos, file.modified_unix_nanos);
                now == then || now == then - then.rem_euclid(NANOS_PER_SECOND)
            }
            Some(size) => File::open(&path)
                .and_then(|open| hash_file(&open, size))
                .is_ok_and(|hash| hash.as_bytes()[..] == file.hash),
        };
        (!is_intact).then_some(RerunReason::OutputChanged(place))
    }

    /// Where the new job would deliver it, as the user would write that.
    fn place(&self, file: &DeliveredFile) -> PathBuf {
        self.layout.origin_of(as_path(&file.name))
    }

    /// The hash of its name in scratch, if it lies among the task's inputs.
    fn name_as_input(&self, file: &DeliveredFile) -> Option<ShortHash> {
        let name = self.layout.name_as_input(self.directory, as_path(&file.name))?;
        Some(short_hash(&path_bytes(&name)))
    }

    fn first_missing_output(&self) -> Option<RerunReason> {
        let missing = self.layout.outputs.iter().filter(|output| !output.is_log).find(|output| {
            let path = self.directory.join(&output.place.origin);
            match &output.glob {
                Some(glob) => !glob.find(&path).is_ok_and(|found| !found.is_empty()),
                None => !path.exists(),
            }
        });
        missing.map(|output| RerunReason::OutputGone(output.spelling.clone()))
    }
}
