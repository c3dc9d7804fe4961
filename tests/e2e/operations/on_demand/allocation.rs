//! `--slurm`, in the allocations of a real Slurm.

use std::fs;

use super::*;

impl Login<Slurm> {
    /// Submits a batch script with one command, and gives the id of Slurm's job.
    fn sbatch(&self, options: &str, command: &str) -> String {
        let script = format!("#!/bin/bash\n{command}\necho $? >$SLURM_JOB_ID.status\n");
        self.sandbox.save("batch.sh", script);
        let line = format!("sbatch --parsable -o %j.out -e %j.err {options} batch.sh");
        self.prints(&line).trim().to_owned()
    }

    #[track_caller]
    fn ended(&self, id: &str, code: i32) -> Printed {
        let read = |kind| self.sandbox.contents(format!("{id}.{kind}"));
        eventually("the script has ended", || read("status").ends_with('\n'));
        assert_eq!(read("status").trim(), code.to_string(), "{}", read("err"));
        Printed { stdout: read("out"), stderr: read("err") }
    }

    #[track_caller]
    fn runs(&self, options: &str, command: &str, code: i32) -> Printed {
        self.ended(&self.sbatch(options, command), code)
    }
}

#[test]
fn slurm_refuses_what_it_cannot_do() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "submit --slurm --once -c true").says("inside a Slurm allocation");
    sandbox.exits(2, "submit --slurm --detach --once -c true").says("--detach");
    sandbox.exits(2, "logs --slurm last").says("no job has been run with --slurm");
    sandbox.exits(2, "agent --slurm").says("cannot take --slurm");
    assert_eq!(sandbox.prints("status --slurm"), "");
    assert_eq!(sandbox.prints("submit --slurm --dry-run -c echo a"), "echo a\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_ordinary_user_gets_all_of_the_allocation_and_leaves_only_records() {
    let mut login = Login::to_slurm();
    let (program, disk) = (login.sandbox.path("cluster"), login.sandbox.path("disk"));
    fs::copy(CLUSTER, &program).unwrap();
    login.sandbox.use_binary(program);
    login.sandbox.export([("TMPDIR", disk.display().to_string()), ("MODULE", "loaded".into())]);
    let task = "echo $CLUSTER_NODE $MODULE $(id -un) ${SLURM_PROCID-none} >>started; \
                until [ -e gate ]; do sleep 0.05; done; echo {}";
    let script = format!(
        "#!/bin/bash\nseq 7 | cluster submit --slurm -k -c '{task}'\necho $? >$SLURM_JOB_ID.status\n"
    );
    login.sandbox.save("batch.sh", script);
    login.prints(
        "mkdir disk; chown -R nobody ..; setpriv --reuid nobody --regid nogroup --clear-groups \
         sbatch -N 2 --ntasks-per-node 3 --hint nomultithread --mem 1500 -o %j.out -e %j.err batch.sh",
    );
    eventually("each CPU has a task", || login.sandbox.contents("started").lines().count() >= 6);
    let expected =
        ["n1", "n1", "n1", "n2", "n2", "n2"].map(|it| format!("{it} loaded nobody none"));
    assert_eq!(sorted(&login.sandbox.contents("started")), expected);
    assert_eq!(fs::read_dir(&disk).unwrap().count(), 2);
    let nodes = login.listed("nodes --slurm");
    assert!(nodes.iter().all(|node| node["slots"] == 3 && node["memory_bytes"] == 1500 << 20));
    assert_eq!(login.listed("status --slurm")[0]["tasks"]["running"], 6);

    login.sandbox.open_gate();
    assert_eq!(login.ended("1", 0).says("2 nodes, 6 CPUs").stdout, numbers(7));
    assert_eq!(fs::read_dir(&disk).unwrap().count(), 0);
    assert_eq!(login.prints("cluster logs --slurm last"), numbers(7));
    assert_eq!(login.listed("status --slurm 1")[0]["state"], "succeeded");
}

#[test]
#[ignore = "needs root and Slurm"]
fn allocations_run_side_by_side_and_later_ones_see_what_each_did() {
    let login = Login::to_slurm();
    let line =
        |items| format!("cluster submit --slurm --name all --incremental -c {GATED} {items}");
    let both = ["a b", "c d"].map(|items| login.sbatch("-N 2 -n 2", &line(items)));
    login.sandbox.await_starts(4);
    login.sandbox.open_gate();
    both.iter().for_each(|id| drop(login.ended(id, 0)));
    let ids = Vec::from_iter(login.listed("status --slurm").iter().map(|job| job["id"].clone()));
    assert_eq!(ids, [2, 1]);
    let logs = login.prints("cluster logs --slurm 1; cluster logs --slurm 2");
    assert_eq!(sorted(&logs), ["a", "b", "c", "d"]);

    for earlier in [1, 2] {
        let line = format!("cluster submit --slurm --dry-run --resume {earlier} -c {GATED} a c");
        assert_eq!(login.prints(&line).lines().count(), 1);
    }
    assert_eq!(login.runs("", &line("a b c d e"), 0).says("job 3").stdout, "e\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn it_stops_before_the_time_limit_and_the_next_allocation_does_the_rest() {
    let login = Login::to_slurm();
    let line = "cluster submit --slurm --out {}.txt \
                -c '[ {} = a ] || until [ -e $SLURM_SUBMIT_DIR/gate ]; do sleep 0.1; done; \
                    echo {} | tee {}.txt'";
    // Slurm's shortest limit is a minute.
    let id = login.sbatch("-N 2 --time 1", &format!("{line} a b"));
    eventually("one task has ended", || login.sandbox.path("a.txt").exists());
    login.ended(&id, 1).says("time is nearly up").says("--resume 1");
    assert_eq!(login.sandbox.contents("a.txt"), "a\n");
    login.sandbox.open_gate();
    assert_eq!(login.runs("", &format!("{line} --resume 1 a b"), 0).stdout, "b\n");
    assert_eq!(login.sandbox.contents("b.txt"), "b\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_was_killed_is_ended_by_the_next_reader_and_can_be_retried() {
    let login = Login::to_slurm();
    let id = login.sbatch("", &format!("cluster submit --slurm -c 'echo running; '{GATED} a b"));
    login.sandbox.await_starts(1);
    let wait = login.begin("cluster wait --slurm --line-buffer last");
    eventually("it follows the job", || wait.stdout().contains("running"));
    login.prints(&format!("scancel --signal KILL {id}"));
    ended(wait, 1).says("cancelled");
    eventually("the job has gone", || login.prints("squeue --noheader").is_empty());
    assert_eq!(login.listed("status --slurm last")[0]["state"], "cancelled");
    login.sandbox.open_gate();
    let retried = login.runs("", "cluster retry --slurm last", 0).stdout;
    assert_eq!(sorted(&retried), ["a", "b", "running", "running"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn it_does_not_sit_in_an_allocation_that_it_cannot_use() {
    let login = Login::to_slurm();
    login.runs("", "cluster submit --slurm --cpus 2 --once -c true", 1).says("needs 2 CPUs");
    login.runs("-n 2", "srun cluster submit --slurm --once -c true", 2).says("without srun");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_workflow_does_in_a_later_allocation_only_what_is_not_done() {
    let login = Login::to_slurm();
    let step = |name: &str, input: &str| {
        format!(
            "[[step]]\nname = '{name}'\nin = ['{input}']\nout = ['{name}']\n\
             run = 'echo {name} >>$SLURM_SUBMIT_DIR/ran; cp {{in}} {{out}}'\n"
        )
    };
    login.sandbox.save("source", "text");
    login.sandbox.save("workflow.toml", step("first", "source") + &step("second", "first"));
    login.runs("-N 2", "cluster run --slurm", 0);
    // A page that was left open has the records, and gives way.
    let web = login.begin("cluster web --slurm");
    eventually("it is open", || (web.stdout() + &web.stderr()).contains("http"));
    login.runs("-N 2", "cluster run --slurm", 0);
    assert_eq!(login.sandbox.contents("ran"), "first\nsecond\n");
    assert_eq!(login.sandbox.contents("second"), "text");
    assert_eq!(login.prints("cluster run --slurm --dry-run"), "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_workflow_that_runs_out_of_time_keeps_its_intermediates_for_the_next_allocation() {
    let login = Login::to_slurm();
    let steps = r#"[[step]]
name = "make"
out = ["middle"]
run = "echo made >>$SLURM_SUBMIT_DIR/ran; head -c 2000000 /dev/urandom >middle"

[[step]]
name = "use"
in = ["middle"]
out = ["size"]
run = """wc -c <middle >size; cd $SLURM_SUBMIT_DIR
         test -e gate || (kill -USR1 $(cat pid); sleep 600)"""
"#;
    login.sandbox.save("workflow.toml", steps);
    let line = "sh -c 'echo $$ >pid; exec cluster run --slurm'";
    for _ in 0..2 {
        login.runs("-N 2", line, 1).says("SIGUSR1").says("run the same line again");
        assert_eq!(login.prints("cluster run --slurm --dry-run").lines().count(), 1);
    }
    login.sandbox.open_gate();
    login.runs("", line, 0);
    assert_eq!(["ran", "size"].map(|name| login.sandbox.contents(name)), ["made\n", "2000000\n"]);
    assert_eq!(login.prints("find $CLUSTER_HOME/slurm -size 2000000c"), "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_that_slurm_ends_has_not_succeeded_whatever_its_exit_status() {
    let login = Login::to_slurm();
    let task = r#"'trap "exit 0" TERM; sleep 600 & echo {} >>ready; wait'"#;
    let id = login.sbatch("-N 2 -n 8", &format!("seq 8 | cluster submit --slurm -c {task}"));
    eventually("all run", || login.sandbox.contents("ready").lines().count() == 8);
    login.prints(&format!("scancel {id}"));
    eventually("the job has gone", || login.prints("squeue --noheader").is_empty());
    assert_eq!(login.listed("status --slurm last")[0]["tasks"]["succeeded"], 0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_signal_for_the_agents_step_fails_no_task_and_leaves_no_scratch() {
    let mut login = Login::to_slurm();
    let disk = login.sandbox.path("disk");
    login.sandbox.export([("TMPDIR", disk.display().to_string())]);
    for scancel in ["scancel --signal USR1 1", "scancel --signal KILL 2.0"] {
        login.prints("mkdir -p disk; : >ready");
        let line = "seq 9 | cluster submit --slurm -c 'echo {} >>ready; sleep 600'";
        let id = login.sbatch("-N 2 -n 4", line);
        eventually("all run", || login.sandbox.contents("ready").lines().count() == 4);
        login.prints(scancel);
        login.ended(&id, 1).says("--resume");
        assert_eq!(login.listed("status --slurm last")[0]["tasks"]["failed"], 0);
        assert_eq!(fs::read_dir(&disk).unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_task_may_submit_to_its_own_node_but_starts_no_second_fleet() {
    let login = Login::to_slurm();
    let outer = "cluster submit --slurm -k -c";
    let nested = format!("{outer} 'cluster submit --slurm --once -c true' --once");
    login.runs("", &nested, 1).says("cannot start another fleet");
    let nested = format!("{outer} 'cluster submit -c \"sleep {{}}; echo {{}}\" --once' 1 2");
    assert_eq!(login.runs("-n 2", &nested, 0).stdout, "1\n2\n");
}
