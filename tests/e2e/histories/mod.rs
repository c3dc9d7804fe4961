//! Random jobs with random histories: whatever exits 0 must match a plain serial run.
//!
//! A seed draws a `recipe` and its `steps`. The `player` does them to the real binary, and after
//! each command the `oracle` compares what it printed and wrote with a `serial` run in bash.
//! `HISTORY_SEEDS=A..B` picks the seeds. A seed fixes the steps but not how processes interleave,
//! so a failure may take several runs to show again.

mod disk;
mod oracle;
mod player;
mod project;
mod recipe;
mod serial;
mod steering;
mod steps;
mod workflows;

use std::{
    env,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::Mutex,
    thread,
};

use fastrand::Rng;

use self::{player::Player, recipe::Recipe};
use crate::harness::*;

const DEFAULT_SEEDS: Range<u64> = 0..48;
/// A history mostly waits for processes.
const AT_ONCE: usize = 3;

#[test]
fn whatever_exits_0_matches_a_serial_run() {
    for_each_seed(DEFAULT_SEEDS, |random, transcript| {
        let recipe = Recipe::draw(random);
        let steps = steps::draw(&recipe, random);
        transcript.push(format!("{recipe:?}"));
        let mut play = |sandbox: &Sandbox| Player::new(sandbox, &recipe, transcript).play(&steps);
        match recipe.nodes {
            [] => play(&Sandbox::with_slots(2)),
            nodes => play(&Fleet::with_agents(nodes)),
        }
    });
}

/// Plays a history, and notes what it does for the case that it fails.
type History = fn(&mut Rng, &mut Vec<String>);

fn for_each_seed(default: Range<u64>, history: History) {
    let seeds = Mutex::new(env::var("HISTORY_SEEDS").map_or(default, |text| {
        let (first, end) = text.split_once("..").expect("HISTORY_SEEDS is A..B");
        first.parse().unwrap()..end.parse().unwrap()
    }));
    let next = || seeds.lock().unwrap().next();
    let failed: Vec<u64> = thread::scope(|scope| {
        let failures = || std::iter::from_fn(next).filter(|seed| !passes(*seed, history)).collect();
        let threads = [(); AT_ONCE].map(|()| scope.spawn(failures));
        threads.into_iter().flat_map(|thread| -> Vec<u64> { thread.join().unwrap() }).collect()
    });
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay seed N with HISTORY_SEEDS=N..N+1");
}

fn passes(seed: u64, history: History) -> bool {
    let mut transcript = Vec::new();
    let play = || history(&mut Rng::with_seed(seed), &mut transcript);
    let Err(panic) = panic::catch_unwind(AssertUnwindSafe(play)) else { return true };
    let why = panic.downcast_ref::<String>().map(String::as_str);
    let why = why.or(panic.downcast_ref().copied()).unwrap_or_default();
    eprintln!("=== seed {seed} failed: {why}\n{}\n", transcript.join("\n"));
    false
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, chances: u32) -> bool {
    random.u32(..chances) == 0
}
