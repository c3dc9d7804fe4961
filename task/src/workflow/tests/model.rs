//! Random workflows, edits and faults, held against running every task in order.
//!
//! `MODEL_SEEDS=N` tries the first N seeds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{
    Text,
    cluster::{Cluster, Files, Run, contents, mix},
    workflow,
};
use crate::workflow::Ready;

/// Step `n` writes below `sN/`. Its command is its name, its version, its values and `{in}`.
#[derive(Clone, Debug)]
struct Step {
    /// `a`, `b`, or `pN` for the files of step `n`.
    lists: Vec<String>,
    inputs: Vec<String>,
    /// It makes a number of files that depends on its inputs.
    splits: bool,
    version: u32,
    /// Its outputs have so few values that they often come out the same.
    is_coarse: bool,
    /// Its outputs differ each time.
    is_flaky: bool,
}

#[derive(Debug)]
struct Project {
    steps: Vec<Step>,
    samples: Vec<String>,
    gets_all: bool,
}

/// A task's command with its inputs.
type Work = (String, Files);

impl Step {
    fn random(rng: &mut Rng, earlier: &[Self]) -> Self {
        let mut lists: Vec<String> =
            ["a", "b"].into_iter().filter(|_| rng.bool()).map(Into::into).collect();
        let mut inputs = Vec::new();
        if !earlier.is_empty() && rng.u8(..4) == 0 {
            let list = format!("p{}", rng.usize(..earlier.len()));
            inputs.push(format!("{{{list}}}"));
            lists = lists.into_iter().take(1).filter(|_| earlier.len() < 3).chain([list]).collect();
        }
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..=earlier.len());
            let value = |list: &str| {
                if lists.iter().any(|it| it == list) { format!("{{{list}/.}}") } else { "*".into() }
            };
            inputs.push(match earlier.get(at) {
                None => format!("src/{}.in", value("a")),
                Some(_) if rng.u8(..6) == 0 => format!("s{at}/"),
                Some(maker) => format!("s{at}/{}", maker.name(value, "*")),
            });
        }
        let [splits, is_coarse, is_flaky] = [4, 3, 4].map(|odds| rng.u8(..odds) == 0);
        Self { lists, inputs, splits, version: 0, is_coarse, is_flaky }
    }

    fn name(&self, value: impl Fn(&str) -> String, piece: &str) -> String {
        let parts = self.lists.iter().map(|list| value(list) + "-");
        format!("x{}{}.txt", parts.collect::<String>(), if self.splits { piece } else { "" })
    }

    fn command(&self, at: usize, values: &[String], inputs: &str) -> String {
        format!("s{at} v{} {} : {inputs}", self.version, values.join(" "))
    }

    fn perform(&self, at: usize, work: &Work, salt: u64) -> Files {
        let values: Vec<&str> = work.0.split(' ').skip(2).collect();
        let value = |list: &str| {
            stem(values[self.lists.iter().position(|it| it == list).unwrap()]).to_owned()
        };
        let pieces = if self.splits { 1 + mix(&work.0) % 3 } else { 1 };
        let salted = mix((work, self.is_flaky.then_some(salt)));
        let made = (0..pieces).map(|piece| {
            let content = if self.is_coarse { salted % 2 } else { mix((salted, piece)) };
            (format!("s{at}/{}", self.name(value, &piece.to_string())), content)
        });
        made.collect()
    }
}

impl Project {
    fn random(rng: &mut Rng) -> Self {
        let mut steps = Vec::new();
        (0..rng.usize(1..6)).for_each(|_| steps.push(Step::random(rng, &steps)));
        Self { steps, samples: vec!["k".into(), "j".into()], gets_all: false }
    }

    fn text(&self) -> Text {
        let mut lists = vec![format!("a={}", self.samples.join(" ")), "b=m n o".into()];
        lists.extend((0..self.steps.len()).map(|at| format!("p{at}~s{at}/*.txt")));
        let step = |(at, step): (usize, &Step)| {
            let values: Vec<String> = step.lists.iter().map(|list| format!("{{{list}}}")).collect();
            let output = format!("s{at}/{}", step.name(|list| format!("{{{list}/.}}"), "*"));
            let run = step.command(at, &values, "{in}");
            [format!("s{at}"), step.lists.join(" "), step.inputs.join(" "), output, run]
        };
        let steps: Vec<[String; 5]> = self.steps.iter().enumerate().map(step).collect();
        let steps: Vec<_> = steps.iter().map(|step| step.each_ref().map(String::as_str)).collect();
        let text = workflow(&lists.iter().map(String::as_str).collect::<Vec<_>>(), &steps);
        if self.gets_all { text.get("s*/*.txt") } else { text }
    }

    /// Every task in order, each with what `perform` says that it makes. `None` is a failure.
    fn serially(
        &self,
        disk: &Files,
        mut perform: impl FnMut(usize, &Work) -> Option<Files>,
    ) -> Option<Files> {
        let mut files: Files =
            disk.clone().into_iter().filter(|it| it.0.starts_with("src/")).collect();
        for (at, step) in self.steps.iter().enumerate() {
            let mut combinations = vec![Vec::new()];
            for list in &step.lists {
                let rows = match list.as_str() {
                    "a" => self.samples.clone(),
                    "b" => ["m", "n", "o"].map(String::from).into(),
                    _ => matching(&files, &format!("s{}/", &list[1..])).into_keys().collect(),
                };
                let longer = |start: &Vec<String>| {
                    rows.iter()
                        .map(|row| [&start[..], std::slice::from_ref(row)].concat())
                        .collect::<Vec<_>>()
                };
                combinations = combinations.iter().flat_map(longer).collect();
            }
            for values in combinations {
                let (mut inputs, mut words) = (Files::new(), Vec::new());
                for input in &step.inputs {
                    let fill = |path: String, (list, value): (&String, &String)| {
                        path.replace(&format!("{{{list}}}"), value)
                            .replace(&format!("{{{list}/.}}"), stem(value))
                    };
                    let path = step.lists.iter().zip(&values).fold(input.clone(), fill);
                    let found = matching(&files, &path);
                    if path.ends_with('/') {
                        words.push(path)
                    } else {
                        words.extend(found.keys().cloned())
                    }
                    inputs.extend(found);
                }
                files.extend(perform(at, &(step.command(at, &values, &words.join(" ")), inputs))?);
            }
        }
        Some(files)
    }

    fn edit(&mut self, disk: &mut Files, rng: &mut Rng) {
        let path = disk.keys().nth(rng.usize(..disk.len())).unwrap().clone();
        let step = rng.usize(..self.steps.len());
        match rng.u8(..6) {
            0 => self.steps[step].version += 1,
            1 if self.samples.len() == 2 => self.samples.insert(1, "l".into()),
            1 => _ = self.samples.remove(1),
            2 if !path.starts_with("src/") => _ = disk.remove(&path),
            3 => self.gets_all = !self.gets_all,
            4 => {}
            _ => _ = disk.insert(path, rng.u64(..)),
        }
    }
}

fn stem(path: &str) -> &str {
    path.rsplit('/').next().unwrap().trim_end_matches(".txt")
}

fn matching(files: &Files, glob: &str) -> Files {
    let end = if glob.ends_with('/') { "" } else { "$" };
    let pattern =
        regex::bytes::Regex::new(&format!("(?-u)^{}{end}", glob.replace('*', "[^/]*"))).unwrap();
    files.clone().into_iter().filter(|(path, _)| pattern.is_match(path.as_bytes())).collect()
}

/// Takes tasks and ends them in any order. Returns each piece of work that succeeded.
fn play(
    project: &Project,
    run: &mut Run,
    latest: &mut BTreeMap<Work, Files>,
    faults: u32,
    rng: &mut Rng,
) -> Vec<Work> {
    let (mut faults, mut done) = (faults, Vec::new());
    // Each with whether the present planner handed it out.
    let mut running: Vec<(Ready, bool)> = Vec::new();
    for _ in 0..100_000 {
        if run.planner.is_idle() && running.is_empty() {
            return done;
        }
        run.advance(rng.usize(..4));
        if let Some(ready) = run.take(rng.u32(..project.steps.len() as u32)) {
            assert_eq!(ready.problem, None);
            match running.iter_mut().find(|(other, _)| other.task == ready.task) {
                Some((_, is_awaited)) => assert!(!std::mem::replace(is_awaited, true)),
                None => running.push((ready, true)),
            }
        }
        if !running.is_empty() && rng.bool() {
            let (ready, is_awaited) = running.swap_remove(rng.usize(..running.len()));
            let is_fetched = rng.bool()
                || contents(&ready.made).values().all(|it| run.cluster.blobs.contains(it));
            let (at, work) = (
                ready.task.step as usize,
                (run.command(&ready), contents(ready.sources.iter().chain(&ready.made))),
            );
            // One that a rebuilt planner has not handed out ends with no result.
            if is_fetched && is_awaited {
                let made = project.steps[at].perform(at, &work, rng.u64(..));
                run.succeed(&ready, &made);
                latest.insert(work.clone(), made);
                done.push(work);
            } else if is_awaited {
                run.planner.on_input_lost(ready.task);
            }
        }
        if faults > 0 && rng.u8(..12) == 0 {
            faults -= 1;
            run.advance(0);
            let blobs = run.cluster.blobs.clone();
            match rng.u8(..4) {
                0 => {
                    run.restart();
                    running.iter_mut().for_each(|(_, is_awaited)| *is_awaited = false);
                }
                1 => run.cluster.blobs.retain(|blob| run.pinned.contains(blob)),
                _ => blobs.into_iter().filter(|_| rng.bool()).for_each(|blob| run.lose(blob)),
            }
        }
    }
    panic!("the run never ends");
}

#[test]
fn a_run_gives_the_files_of_a_serial_one_and_repeats_nothing_without_a_fault() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(120, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| history(seed)).is_ok(), "seed {seed} failed");
    }
}

fn history(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (mut project, is_calm) = (Project::random(rng), rng.u8(..3) == 0);
    let mut cluster = Cluster::with("src/j.in src/k.in src/l.in");
    let (mut latest, mut recorded) = (BTreeMap::new(), BTreeMap::new());
    for _ in 0..5 {
        let foreseen = cluster.dry_run(&project.text());
        let mut run = cluster.start(&project.text()).unwrap();
        let done = play(&project, &mut run, &mut latest, if is_calm { 0 } else { 4 }, rng);
        run.advance(0);
        assert_eq!((&run.fatal, run.pinned.len()), (&None, 0), "{project:#?}");

        // One version of each task's outputs must explain every result.
        let (mut all, mut read) = (Vec::new(), BTreeSet::new());
        let files = project.serially(&cluster.disk, |_, work| {
            all.push(work.clone());
            read.extend(work.1.keys().cloned());
            latest.get(work).cloned()
        });
        let files = files.unwrap_or_else(|| panic!("{:?} never ran in {project:#?}", all.last()));
        for (path, content) in files.iter().filter(|it| project.gets_all || !read.contains(it.0)) {
            assert_eq!(cluster.disk.get(path), Some(content), "{path} of {project:#?}");
        }
        if is_calm {
            // A task is known by its step and values.
            let name = |work: &Work| {
                let words: Vec<_> = work.0.split(" : ").next().unwrap().split(' ').collect();
                format!("{} {:?}", words[0], &words[2..])
            };
            all.retain(|work| recorded.insert(name(work), work.clone()).as_ref() != Some(work));
            assert_eq!(done.iter().collect::<BTreeSet<_>>(), all.iter().collect(), "{project:#?}");
            assert_eq!(done.len(), all.len());
            assert!(foreseen.is_empty() == done.is_empty(), "{foreseen:?}");
            let has_late_step = foreseen.iter().any(|line| line.contains("ListPending"));
            assert!(has_late_step || foreseen.len() >= done.len(), "{foreseen:?}");
        }
        assert_eq!(cluster.dry_run(&project.text()), [""; 0], "{project:#?}");
        project.edit(&mut cluster.disk, rng);
        if !is_calm && rng.bool() {
            cluster.blobs.retain(|_| rng.bool());
        }
    }
}
