//! Inputs, outputs and stages, on the local cluster and on a fleet alike.

mod collecting;
mod faults;
mod flow;
mod full_disk;
mod logs;
mod paths;
mod recipes;
mod selecting;
mod stages;

use std::{fs, path::Path};

use crate::harness::*;

fn everywhere(test: impl Fn(&Sandbox)) {
    test(&Sandbox::with_slots(2));
    test(&Fleet::with_agents(&[2]));
}

fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

trait Exits {
    fn exits(self, code: i32) -> Printed;
}

impl Exits for Process {
    #[track_caller]
    fn exits(self, code: i32) -> Printed {
        ended(self, code)
    }
}

trait Site {
    fn read(&self, name: impl AsRef<Path>) -> Vec<u8>;
    /// The names in a folder, sorted.
    fn list(&self, folder: &str) -> Vec<String>;
    /// How many of the last job's tasks succeeded, and how many failed.
    fn counts(&self) -> (u64, u64);
    fn assert_scratch_empties(&self);
}

impl Site for Sandbox {
    #[track_caller]
    fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names: Vec<_> =
            fs::read_dir(self.path(folder)).unwrap().flatten().map(name).collect();
        names.sort();
        names
    }

    fn counts(&self) -> (u64, u64) {
        let tasks = &self.job("last")["tasks"];
        (tasks["succeeded"].as_u64().unwrap(), tasks["failed"].as_u64().unwrap())
    }

    #[track_caller]
    fn assert_scratch_empties(&self) {
        let find = |test: &str| {
            let find = format!("find \"$CLUSTER_HOME\" {test}");
            text(&self.shell(&find).finish().stdout)
        };
        assert_ne!(find("-name scratch"), "");
        eventually("scratch is empty", || find("-path '*/scratch/*'").is_empty());
    }
}
