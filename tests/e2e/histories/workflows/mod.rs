//! Random edits, kills and reruns of a workflow: whatever exits 0 must match a plain serial run.

mod project;

use std::{fs, ops::Range};

use fastrand::Rng;

use self::project::{Project, random_step};
use super::{for_each_seed, one_in, pick};
use crate::harness::*;

const DEFAULT_SEEDS: Range<u64> = 0..9;
const TURNS: usize = 4;

#[allow(clippy::large_enum_variant, reason = "there is one in a history")]
enum Site {
    Local(Sandbox),
    Fleet { fleet: Fleet, nodes: [String; 2] },
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Signal(Signal),
    Cancel,
    KillCoordinator,
    StopNode(Signal),
}

struct Player<'a> {
    site: Site,
    project: Project,
    random: Rng,
    /// Counts runs, so that no name of a job or node is used twice.
    runs: usize,
    transcript: &'a mut Vec<String>,
}

#[test]
fn whatever_run_exits_0_matches_a_serial_run() {
    for_each_seed(DEFAULT_SEEDS, |random, transcript| {
        let site = if one_in(random, 3) {
            Site::Local(Sandbox::with_slots(2))
        } else {
            let (mut fleet, nodes) = (Fleet::with_options("--agent-timeout 2s"), ["one", "two"]);
            nodes.iter().for_each(|name| fleet.add_agent(name, "--slots 1"));
            Site::Fleet { fleet, nodes: nodes.map(Into::into) }
        };
        let project = Project::new(site.sandbox());
        Player { site, project, random: random.fork(), runs: 0, transcript }.play();
    });
}

impl Site {
    fn sandbox(&self) -> &Sandbox {
        match self {
            Self::Local(sandbox) => sandbox,
            Self::Fleet { fleet, .. } => fleet,
        }
    }
}

impl Player<'_> {
    /// Ends with a calm in which a run must succeed, and the next must have nothing to do.
    fn play(mut self) {
        for _ in 0..TURNS {
            self.take_turn();
            for _ in 0..self.random.usize(1..4) {
                let edit = self.project.edit(self.site.sandbox(), &mut self.random);
                self.transcript.push(format!("# {edit}"));
            }
        }
        assert!(self.run("run", false), "a run failed although nothing was wrong");
        self.site.sandbox().save("started", "");
        assert!(self.run("run", false));
        assert_eq!(self.site.sandbox().contents("started"), "", "what was done ran again");
    }

    fn take_turn(&mut self) {
        self.runs += 1;
        let (name, step) = (format!("run{}", self.runs), random_step(&mut self.random));
        let gets_calls = one_in(&mut self.random, 4);
        let line = format!("run --name {name} {}", if gets_calls { "--get 'vcf/*'" } else { "" });
        let has_succeeded = match self.random.u8(..8) {
            6 => return self.overtake(&name, step),
            7 => return self.fail_to_force(&name, step),
            0 => self.run(&line, gets_calls),
            1 => {
                self.steer(&format!("break-{step}"), true);
                let has_succeeded = self.run(&line, gets_calls);
                self.steer(&format!("break-{step}"), false);
                has_succeeded
            }
            _ => self.run_with_mishap(&format!("{line} --force {step}"), &name, step, gets_calls),
        };
        if !has_succeeded && self.random.bool() {
            let is_over = self.site.sandbox().job(&name)["finished"] == true;
            self.run(&format!("{} {name}", if is_over { "retry" } else { "wait" }), gets_calls);
        }
        // Otherwise it could read sources as they are being edited.
        self.site.sandbox().prints(&format!("cancel {name}"));
    }

    /// A run with an edit is held up or fails. Its results come only after those of a run without.
    fn overtake(&mut self, old: &str, step: &str) {
        assert!(self.run("run", false));
        let fails = self.random.bool();
        let flag = format!("{}-{step}", if fails { "break" } else { "hold" });
        self.steer(&flag, true);
        self.project.toggle(self.site.sandbox(), step);
        self.start(old);
        self.project.toggle(self.site.sandbox(), step);
        if fails {
            self.await_end(old);
        }
        let new = format!("after-{old}");
        if self.random.bool() {
            self.start(&new);
            self.await_end(&new);
        } else {
            assert!(self.run(&format!("run --name {new}"), false));
            self.site.sandbox().prints(&format!("remove {new}"));
        }
        self.steer(&flag, false);
        let line = format!("{} {old}", if fails { "retry" } else { "wait" });
        let output = self.site.sandbox().begin(&line).finish();
        self.transcript.push(format!("$ cluster {line}\n{}", text(&output.stderr)));
        self.check_results(false);
    }

    fn fail_to_force(&mut self, name: &str, step: &str) {
        self.steer(&format!("break-{step}"), true);
        assert!(!self.run(&format!("run --name {name} --force {step}"), false));
        self.steer(&format!("break-{step}"), false);
        self.site.sandbox().save("started", "");
        assert!(self.run("run", false));
        let started = self.site.sandbox().contents("started");
        assert!(started.lines().any(|it| it == step), "--force {step} was forgotten");
    }

    fn start(&mut self, name: &str) {
        self.transcript.push(format!("$ cluster run --detach --name {name}"));
        self.site.sandbox().prints(&format!("run --detach --name {name}"));
    }

    fn await_end(&self, name: &str) {
        eventually("the run has ended", || self.site.sandbox().job(name)["finished"] == true);
    }

    /// The mishap comes while a task of `step` runs, or just as it is let go.
    fn run_with_mishap(&mut self, line: &str, name: &str, step: &str, gets_calls: bool) -> bool {
        use Mishap::{Cancel, KillCoordinator, StopNode};
        let [kill, term] = [Signal::KILL, Signal::TERM];
        let signals = [Mishap::Signal(kill), Mishap::Signal(Signal::INT)];
        let others = [
            Cancel,
            KillCoordinator,
            KillCoordinator,
            StopNode(kill),
            StopNode(kill),
            StopNode(term),
        ];
        let mishap = pick(&mut self.random, &[&signals[..], &others].concat());
        let hold = format!("hold-{step}");
        self.site.sandbox().save("started", "");
        self.steer(&hold, true);
        let mut line = line.to_owned();
        if one_in(&mut self.random, 3) {
            self.transcript.push(format!("$ cluster {line} --detach"));
            self.site.sandbox().prints(&format!("{line} --detach"));
            line = format!("wait {name}");
        }
        self.transcript.push(format!("$ cluster {line} &"));
        let mut process = self.site.sandbox().begin(&line);
        let has_begun = || self.site.sandbox().contents("started").lines().any(|it| it == step);
        eventually("the step has begun", || has_begun() || process.has_exited());
        if self.random.bool() {
            self.steer(&hold, false);
        }
        self.transcript.push(format!("# {mishap:?}"));
        match (mishap, &mut self.site) {
            (Mishap::Signal(_), _) if process.has_exited() => {}
            (Mishap::Signal(signal), _) => process.signal(signal),
            (Cancel, site) => _ = site.sandbox().prints(&format!("cancel {name}")),
            (_, Site::Local(sandbox)) => {
                sandbox.local_pid().into_iter().for_each(|pid| send(pid, kill))
            }
            (KillCoordinator, Site::Fleet { fleet, .. }) => fleet.restart_coordinator(kill),
            (StopNode(signal), Site::Fleet { fleet, nodes }) => {
                let node = &mut nodes[self.random.usize(..2)];
                fleet.stop_agent(node, signal);
                // Under another name it has none of the files.
                if self.random.bool() {
                    *node = format!("node{}", self.runs);
                }
                fleet.add_agent(node, "--slots 1");
            }
        }
        self.steer(&hold, false);
        // A `wait` that had yet to connect rightly gives up on a coordinator that is down.
        let may_be_early = line.starts_with("wait") && matches!(mishap, KillCoordinator);
        let has_succeeded =
            self.judge(process, gets_calls) || (may_be_early && self.run(&line, gets_calls));
        let is_survivable = matches!(self.site, Site::Fleet { .. })
            && matches!(mishap, KillCoordinator | StopNode(_));
        assert!(has_succeeded || !is_survivable, "the run did not outlast {mishap:?}");
        has_succeeded
    }

    fn steer(&mut self, flag: &str, is_set: bool) {
        let sandbox = self.site.sandbox();
        if is_set != sandbox.path(flag).exists() {
            self.transcript.push(format!("# {flag}: {is_set}"));
            if is_set {
                sandbox.save(flag, "")
            } else {
                fs::remove_file(sandbox.path(flag)).unwrap()
            }
        }
    }

    fn run(&mut self, line: &str, gets_calls: bool) -> bool {
        self.transcript.push(format!("$ cluster {line}"));
        self.judge(self.site.sandbox().begin(line), gets_calls)
    }

    /// Returns whether the command exited 0.
    fn judge(&mut self, process: Process, gets_calls: bool) -> bool {
        let output = process.finish();
        self.transcript.push(format!("{}{}", text(&output.stderr), output.status));
        if output.status.success() {
            self.check_results(gets_calls);
        }
        output.status.success()
    }

    fn check_results(&self, gets_calls: bool) {
        let sandbox = self.site.sandbox();
        for (path, expected) in self.project.serial_results(sandbox, gets_calls) {
            assert!(sandbox.contents(&path) == expected, "{path} is not the serial run's");
        }
    }
}
