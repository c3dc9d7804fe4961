//! Lines that the worker runs without a shell, with real bash as the judge.
//!
//! `LINE_SEEDS=A..B` picks the seeds, each of which makes a hundred lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::{CommandExt, ExitStatusExt},
    },
};

use cluster_proto::{
    pb::{self, jobs_client::JobsClient},
    transport::Dialer,
};
use regex::bytes::Regex;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::{
    line_generator::{Generator, SCRIPTS},
    *,
};

const LINES: usize = 100;
/// A bash other than 5.2 judges only lines that show none of what docs/tasks.md says it does in
/// another way.
const VARIES_BY_RELEASE: &str = r"SHLVL|env \||leader|setsid| (KILL|TERM|INT|PIPE|USR1|SEGV)";

#[derive(Debug, PartialEq)]
struct Effects {
    exit_code_and_signal: (Option<i32>, Option<i32>),
    stdout: String,
    stderr: String,
    files: BTreeMap<String, (u32, String)>,
}

/// Where the lines run, and what they find there.
struct Course {
    fleet: Fleet,
    bash: String,
    path: String,
    process_ids: Regex,
}

impl Course {
    fn new() -> Self {
        // The judge, like a task, must not get what this process inherited.
        close_fds::set_fds_cloexec(3, &[]);
        let fleet = Fleet::with_agents(&[2]);
        let bash = script(&fleet, "type -P bash").trim().to_owned();
        let log = fleet.path("shells").display().to_string();
        let spy = format!("#!{bash}\necho $CLUSTER_TASK >>{log}; exec -a bash {bash} \"$@\"");
        for (name, script) in SCRIPTS.into_iter().chain([("bash", &*spy)]) {
            // A file that this process wrote may still be open in another test's child, and busy.
            fleet.save("source", script);
            super::script(&fleet, &format!("install -D source bin/{name}"));
        }
        let own = ["early", "late", "bin"].map(|name| fleet.path(name).display().to_string());
        let path = format!("{}:/usr/bin:/bin", own.join(":"));
        Self {
            fleet,
            bash,
            path,
            process_ids: Regex::new("(?-u)(line 1:|\n    ) +[0-9]+ ").unwrap(),
        }
    }

    fn reset(&self) {
        for name in ["early", "late", "lines"] {
            let _ = fs::remove_dir_all(self.fleet.path(name));
            fs::create_dir(self.fleet.path(name)).unwrap();
        }
        for number in 0..LINES {
            let own = |name: &str| self.fleet.path(format!("lines/{number}/{name}"));
            self.fleet.save(own("in"), "one\ntwo\n");
            symlink("/dev/stdout", own("link")).unwrap();
            mkfifoat(CWD, own("fifo"), Mode::RWXU).unwrap();
            symlink("../bin/name", self.fleet.path(format!("late/tool{number}"))).unwrap();
        }
    }

    fn effects(&self, number: usize, end: (Option<i32>, Option<i32>), out: [&[u8]; 2]) -> Effects {
        let text = |bytes: &[u8]| text(&self.process_ids.replace_all(bytes, b"$1 PID "));
        let entries = fs::read_dir(self.fleet.path(format!("lines/{number}"))).unwrap().flatten();
        let files = entries.filter(|entry| entry.file_type().unwrap().is_file()).map(|file| {
            let mode = file.metadata().unwrap().permissions().mode();
            (file.file_name().into_string().unwrap(), (mode, text(&fs::read(file.path()).unwrap())))
        });
        let [stdout, stderr] = out.map(text);
        Effects { exit_code_and_signal: end, stdout, stderr, files: files.collect() }
    }

    fn under_bash(&self, number: usize, script: &str) -> Effects {
        let mut bash = self.fleet.program(&self.bash);
        bash.arg0("bash").args(["--norc", "-c", script]).env("PATH", &self.path).process_group(0);
        let output = bash.output().unwrap();
        let end = (output.status.code(), output.status.signal());
        self.effects(number, end, [&output.stdout, &output.stderr])
    }

    async fn under_cluster(&self, lines: &[String], options: &str) -> Vec<Effects> {
        self.fleet.save("jobs", lines.join("\n"));
        self.fleet.save("shells", "");
        self.fleet.exits(1, &format!("submit --env PATH={} {options} jobs", self.path));
        let channel = Dialer::tls(self.fleet.home().join("identity")).connect().await.unwrap();
        let mut client = JobsClient::new(channel);
        let jobs = client.list_jobs(pb::ListJobsRequest::default()).await.unwrap().into_inner();
        let job = jobs.jobs.iter().max_by_key(|job| job.id).unwrap().key;
        let request = pb::ListTasksRequest { job, with_content: true, ..Default::default() };
        let tasks = client.list_tasks(request).await.unwrap().into_inner().tasks;
        assert_eq!(tasks.len(), lines.len());
        let effects = tasks.into_iter().enumerate().map(|(number, task)| {
            let pb::TaskResult { outcome, stdout, stderr, .. } = task.result.unwrap();
            let [stdout, stderr] = [stdout, stderr].map(|it| it.unwrap_or_default().inline);
            let pb::Outcome { exit_code, signal, .. } = outcome.unwrap();
            self.effects(number, (exit_code, signal), [&stdout, &stderr])
        });
        effects.collect()
    }
}

#[tokio::test]
async fn generated_lines_do_what_bash_does_and_most_start_no_shell() {
    let course = Course::new();
    let is_model = script(&course.fleet, "echo $BASH_VERSION").starts_with("5.2.");
    let varies = Regex::new(VARIES_BY_RELEASE).unwrap();
    let seeds = env::var("LINE_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").expect("LINE_SEEDS is A..B");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        // A declared output turns `pipefail` on, and moves the task to its scratch directory.
        let (options, setting, start) = match seed % 3 {
            2 => ("--out made", "set -o pipefail; ", "touch made; "),
            _ => ("", "", ""),
        };
        let mut generator = Generator { random: fastrand::Rng::with_seed(seed) };
        let here = course.fleet.path("").display().to_string();
        let line = |number| {
            let line = generator.line(&format!("{here}lines/{number}"), number);
            let line = line.replace(" early/", &format!(" {here}early/"));
            let line = line.replace(" late/", &format!(" {here}late/"));
            if start.is_empty() {
                return line.replace(&here, "");
            }
            format!("{}{line}", start.replace("made", &format!("made{}", number + 1)))
        };
        let lines: Vec<String> = (0..LINES).map(line).collect();
        course.reset();
        let found = course.under_cluster(&lines, &options.replace("made", "made{#}")).await;
        let shells = course.fleet.contents("shells");
        course.reset();
        let mut wrong = Vec::new();
        for (number, (line, found)) in lines.iter().zip(found).enumerate() {
            let expected = course.under_bash(number, &format!("{setting}{line}"));
            if found != expected && (is_model || !varies.is_match(line.as_bytes())) {
                wrong.push(format!("{line}\n  ours: {found:?}\n  bash: {expected:?}\n"));
            }
        }
        assert!(wrong.is_empty(), "seed {seed}:\n{}", wrong.concat());
        let with_shell = shells.lines().collect::<BTreeSet<_>>().len();
        assert!((1..LINES / 2).contains(&with_shell), "seed {seed}: {with_shell} needed bash");
    }
}

#[test]
fn values_stay_text_in_a_line_that_starts_no_shell() {
    let sandbox = Sandbox::new();
    let template = "A={} printenv A >{}.out; grep PPid /proc/self/status | cut -f2 >parent; \
                    xargs -I% cat /proc/%/comm <parent";
    let value = "it's; a >b | $c";
    let submit = Process::spawn(&mut sandbox.cluster(["submit", "-c", template, value]));
    assert_eq!(ended(submit, 0).stdout, "cluster-worker\n");
    assert_eq!(sandbox.contents(format!("{value}.out")), format!("{value}\n"));
}

#[test]
fn a_timeout_ends_every_process_of_a_line_and_starts_no_more() {
    let sandbox = Sandbox::new();
    let stays = "sh -c 'echo a b $$ >>started; exec sleep 600'";
    sandbox.save("jobs", format!("touch a; {stays} | {stays}; touch after\nmkfifo f; cat <f\n"));
    sandbox.exits(1, "submit -j2 --timeout 3 jobs");
    assert!(sandbox.await_starts(2).iter().all(|start| !is_alive(start.pid)));
    assert!(!sandbox.path("after").exists());
    assert!(sandbox.listed("tasks last").iter().all(|task| task["signal"] == 15));
}

#[test]
fn a_line_that_stops_its_own_group_still_times_out() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "sh -c 'kill -STOP 0' >out; touch after\n");
    sandbox.exits(1, "submit --timeout 1 jobs").says("--timeout allows 1s");
    assert!(!sandbox.path("after").exists());
}

#[test]
fn memory_and_cpu_time_count_every_process_of_a_line() {
    let sandbox = Sandbox::new();
    let holds = "sh -c '(head -c 20M /dev/zero; sleep 600) | tail'";
    sandbox.save("jobs", format!("touch a && {holds} | {holds} || touch after\n"));
    sandbox.exits(1, "submit --mem 30M jobs").says("--mem allows 30 MiB");
    assert!(!sandbox.path("after").exists());
    let spins = "sh -c 'ulimit -t 1; while :; do :; done'";
    sandbox.save("jobs", format!("{spins} | cat; touch a\n"));
    sandbox.prints("submit jobs");
    assert!(first_task(&sandbox)["cpu_seconds"].as_f64().unwrap() > 0.8);
}
