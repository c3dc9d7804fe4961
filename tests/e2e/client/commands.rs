//! The commands that show things: `status`, `tasks`, `nodes`, `logs`, help and manuals.

use serde_json::json;

use super::*;

/// Job 1, named `mixed`, of which one task succeeded and two failed.
fn with_mixed_job() -> Sandbox {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("jobs", "echo out; echo err >&2\n\nexit 7\nkill -SEGV $$\n");
    sandbox.exits(1, "submit --name mixed jobs");
    sandbox
}

#[test]
fn status_shows_a_job_by_id_name_or_last() {
    let sandbox = with_mixed_job();
    let tasks = json!({"total": 3, "pending": 0, "running": 0, "succeeded": 1, "failed": 2,
                       "cancelled": 0, "lost": 0, "skipped": 0});
    for selector in ["1", "mixed", "last"] {
        let job = sandbox.job(selector);
        let shown = json!([job["id"], job["name"], job["state"], job["tasks"]]);
        assert_eq!(shown, json!([1, "mixed", "failed", tasks]));
    }
    let text = sandbox.prints("status 1");
    assert!(text.contains("1 succeeded, 2 failed") && text.contains("cluster retry 1"), "{text}");
    sandbox.exits(2, "status 2").says("no job 2");
    sandbox.exits(2, "tasks other").says("no job named");
}

#[test]
fn status_lists_recent_and_unfinished_jobs_unless_asked_for_all() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.exits(0, "status").says("no jobs").stdout, "");
    sandbox.prints("submit --detach --require absent -c true x");
    ended(sandbox.shell("set -e; for n in {2..23}; do cluster submit -c true x; done"), 0);
    let ids = |line| -> Vec<u32> {
        let id = |row: &str| row.split(' ').next()?.parse().ok();
        sandbox.prints(line).lines().filter_map(id).collect()
    };
    assert!(ids("status").into_iter().eq((4..=23).rev().chain([1])));
    assert!(ids("status --all").into_iter().eq((1..=23).rev()));
    assert_eq!(sandbox.listed("status").len(), 23);
}

#[test]
fn status_and_tasks_show_the_bytes_moved() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("data", vec![7; 1 << 20]);
    fleet.prints("submit --in {} --out {}.out -c 'cat {} {} >{}.out' data");
    assert!(fleet.prints("status 1").contains("1.00 MiB in, 2.00 MiB out"));
    for shown in [fleet.job("1"), fleet.listed("tasks 1").remove(0)] {
        assert_eq!(json!([shown["bytes_in"], shown["bytes_out"]]), json!([1 << 20, 2 << 20]));
    }
    // The node has this input in its cache, and the coordinator has the same bytes as the output.
    fleet.prints("submit --in {} --out {}.out -c 'cp {} {}.out' data");
    let again = fleet.job("2");
    assert_eq!([&again["bytes_in"], &again["bytes_out"]], [0, 0]);
}

#[test]
fn tasks_shows_how_each_task_ended() {
    let sandbox = with_mixed_job();
    let fields = ["task", "line", "command", "state", "attempts", "exit_code", "signal"];
    let tasks = sandbox.listed("tasks 1");
    let shown: Vec<_> = tasks.iter().map(|task| fields.map(|field| &task[field])).collect();
    let expected = json!([
        [1, 1, "echo out; echo err >&2", "succeeded", 1, 0, null],
        [2, 3, "exit 7", "failed", 1, 7, null],
        [3, 4, "kill -SEGV $$", "failed", 1, null, 11],
    ]);
    assert_eq!(json!(shown), expected);
    assert_eq!(tasks[0]["node"], sandbox.listed("nodes")[0]["name"]);
    let failed = sandbox.prints("tasks 1 --state failed,lost");
    assert!(failed.contains("exit code 7") && failed.contains("SIGSEGV"), "{failed}");
    assert_eq!(failed.lines().count(), 3);
    sandbox.exits(2, "tasks 1 --state broken").says("succeeded");
}

#[test]
fn tasks_shows_what_each_stage_used() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c 'sleep {}' -c 'head -c 30M /dev/zero | tail | wc -c' 0.2");
    let task = sandbox.listed("tasks 1").remove(0);
    assert!(task["stages"][0]["seconds"].as_f64().unwrap() >= 0.2);
    assert!(task["stages"][1]["cpu_seconds"].as_f64().unwrap() > 0.0);
    assert!(task["peak_memory_bytes"].as_u64().unwrap() >= 30 << 20);
    assert_eq!(task["seconds"], sandbox.job("1")["task_seconds"]);
}

#[test]
fn tasks_lists_more_than_a_page() {
    let sandbox = Sandbox::new();
    sandbox.save("items", numbers(5_000));
    sandbox.prints("submit --detach --require absent -c echo :::: items");
    let tasks = sandbox.listed("tasks 1 --state pending");
    assert!(tasks.iter().map(|task| task["task"].as_u64().unwrap()).eq(1..=5_000));
    assert_eq!(tasks[4_999]["command"], "echo 5000");
    assert_eq!(sandbox.prints("tasks 1").lines().count(), 5_001);
}

#[test]
fn nodes_shows_slots_offers_and_load() {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.exits(0, "nodes").says("no nodes");
    fleet.add_agent("one", "--slots 3 --label ssd --resource seats=2");
    let _submit = fleet.begin(&format!("submit -c {GATED} a"));
    eventually("a slot is taken", || fleet.node_named("one")["idle_slots"] == 2);
    eventually("the load is known", || fleet.node_named("one")["load"].is_object());
    let node = fleet.node_named("one");
    assert_eq!(json!([node["state"], node["slots"], node["running"]]), json!(["ready", 3, 1]));
    assert!(node["load"]["memory_used_bytes"].as_u64().unwrap() > 0);
    let table = fleet.prints("nodes");
    assert!(table.contains("ssd,seats=2") && table.contains('%'), "{table}");
}

#[test]
fn logs_prints_output_in_task_order_and_can_follow() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("jobs", "echo 1; until [ -e gate ]; do sleep 0.02; done\necho 2; echo x >&2\n");
    sandbox.prints("submit --detach jobs");
    let following = sandbox.begin("logs -f 1 1");
    eventually("a running task's output shows", || following.stdout() == "1\n");
    eventually("the second task ends first", || sandbox.job("1")["tasks"]["succeeded"] == 1);
    sandbox.open_gate();
    assert_eq!(ended(following, 0).stdout, "1\n");
    assert_eq!(sandbox.exits(0, "logs 1").says("x\n").stdout, "1\n2\n");
    assert_eq!(sandbox.prints("logs 1 2"), "2\n");
    sandbox.exits(2, "logs 1 3").says("no task 3");
}

#[test]
fn listings_neutralise_control_characters() {
    let sandbox = Sandbox::new();
    let command = "false '\x1b[2J\u{9b}\u{202e}' x";
    sandbox.exits(1, &format!("submit -c \"{command} #{{}}\" a"));
    for line in ["status", "status 1", "tasks 1", "tasks 1 --json"] {
        let printed = sandbox.prints(line);
        assert!(printed.contains("[2J") && !printed.contains(['\x1b', '\u{9b}', '\u{202e}']));
    }
    assert!(sandbox.listed("tasks 1")[0]["command"].as_str().unwrap().starts_with(command));
}

#[test]
fn a_closed_standard_output_is_a_quiet_exit() {
    let sandbox = with_mixed_job();
    let lines =
        ["status", "status 1 --json", "tasks 1", "nodes", "logs 1", "man", "completions bash"];
    for line in lines {
        let (_, writer) = std::io::pipe().unwrap();
        let stderr = ended(sandbox.begin_into(line, writer), 141).stderr;
        assert_eq!(stderr.replace("err\n", ""), "", "{line}");
    }
}

#[test]
fn every_command_has_examples_a_manual_page_and_completion() {
    let sandbox = Sandbox::new();
    sandbox.prints("man --to pages");
    sandbox.save("completions", sandbox.prints("completions bash"));
    let complete = "source completions; COMP_WORDS=(cluster ''); COMP_CWORD=1; \
                    _cluster cluster '' cluster; printf '%s\\n' \"${COMPREPLY[@]}\"";
    let offered = ended(sandbox.shell(complete), 0).stdout;
    assert!(offered.contains("submit\n") && !offered.contains("local-cluster"), "{offered}");
    for command in offered.lines().filter(|word| !word.starts_with('-') && *word != "help") {
        assert!(sandbox.prints(&format!("{command} --help")).contains("Examples:"), "{command}");
        let page = sandbox.prints(&format!("man {command}"));
        assert!(page.contains(".SH EXAMPLES"), "{command}");
        assert_eq!(sandbox.contents(format!("pages/cluster-{command}.1")), page);
    }
    assert_eq!(sandbox.contents("pages/cluster.1"), sandbox.prints("man"));
    sandbox.exits(2, "man nothing").says("nothing");
}
