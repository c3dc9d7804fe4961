//! Several commands for each task, scheduled by the agent.

use super::*;

#[test]
fn stages_share_a_folder_and_only_the_last_output_returns() {
    everywhere(|site| {
        site.save("data/a.raw", "a\n");
        site.save("data/b.raw", "b\n");
        site.shell(
            "cluster submit --in {} --out {.}.out -c 'seq 100000 | cat {} - >wide' -c 'test -s wide' \
             -c 'head -2 wide >narrow' -c 'tr a-z A-Z <narrow >{.}.out' data/*.raw",
        )
        .exits(0);
        assert_eq!(site.list("."), ["data"]);
        assert_eq!(site.list("data"), ["a.out", "a.raw", "b.out", "b.raw"]);
        assert_eq!(site.contents("data/b.out"), "B\n1\n");
        let job = site.job("last");
        assert_eq!([&job["bytes_in"], &job["bytes_out"]], [4, 8]);
    });
}

#[test]
fn a_failure_names_its_stage_and_keep_failed_says_where_its_folder_is() {
    everywhere(|site| {
        let stage = |name, run| format!("[[stage]]\nname = '{name}'\nrun = '{run}'\n");
        let stages = stage("parse", "echo {} >clue")
            + &stage("check", "echo malformed >&2; exit 4")
            + &stage("format", "echo never");
        site.save("p.toml", format!("out = ['{{}}.out']\n{stages}"));
        let failed = site.exits(1, "submit --keep-failed --pipeline p.toml a");
        let failed = failed.says("in stage check").says("exit code 4").says("malformed");
        assert_eq!(failed.stdout, "");
        let kept = failed.stderr.lines().find_map(|line| line.split_once("is kept at ")).unwrap().1;
        assert_eq!(site.contents(Path::new(kept).join("clue")), "a\n");
        site.prints("remove last");
        eventually("the folder is removed", || !Path::new(kept).exists());
    });
}

#[test]
fn each_stage_keeps_to_its_limit_while_stages_overlap() {
    let site = Sandbox::with_slots(4);
    // The first task's second stage ends only once the third task's first has run.
    site.save(
        "p.toml",
        "[[stage]]\njobs = 1\nrun = 'mkdir one && sleep 0.02 && rmdir one && touch parsed-{}'\n\
         [[stage]]\ncpus = 2\nrun = 'until [ -e parsed-3 ]; do sleep 0.02; done; echo $CLUSTER_CPUS'\n\
         jobs = 1\n",
    );
    assert_eq!(site.prints("submit --pipeline p.toml 1 2 3 4 5 6"), "2\n".repeat(6));
}

#[test]
fn tasks_in_flight_are_bounded_while_a_later_stage_is_stuck() {
    let site = Sandbox::with_slots(2);
    site.save("items", numbers(100));
    site.save(
        "p.toml",
        format!("[[stage]]\nrun = 'echo >>parsed'\n[[stage]]\njobs = 1\nrun = {GATED}\n"),
    );
    let submit = site.begin("submit --pipeline p.toml :::: items");
    site.await_starts(1);
    // This runs only once the first stage leaves the other slot alone.
    site.prints("submit --priority -1 -c true a");
    assert!(site.contents("parsed").len() < 20, "{}", site.contents("parsed").len());
    site.open_gate();
    assert_eq!(sorted(&submit.exits(0).stdout), sorted(&numbers(100)));
}

#[test]
fn a_task_whose_node_is_lost_between_stages_starts_again_elsewhere() {
    let mut fleet = Fleet::with_agents(&[1]);
    let submit = fleet.shell(
        "cluster submit --env HERE=$PWD --out {} -c 'echo $CLUSTER_NODE >first' \
         -c 'if [ $CLUSTER_NODE = node1 ]; then touch $HERE/began; sleep 600; fi; cp first {}' out",
    );
    eventually("the second stage runs", || fleet.path("began").exists());
    fleet.prints("drain node1");
    fleet.add_agent("other", "--slots 1");
    fleet.stop_agent("node1", Signal::KILL);
    fleet.add_agent("node1", "--slots 1");
    submit.exits(0);
    assert_eq!(fleet.contents("out"), "other\n");
    fleet.assert_scratch_empties();
}

#[test]
fn the_example_pipeline_runs() {
    let site = Sandbox::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/pipeline");
    for name in ["keywords.toml", "stopwords.txt"] {
        fs::copy(example.join(name), site.path(name)).unwrap();
    }
    site.save("text.md", "The node and the task. Node!\n");
    site.prints("submit --pipeline keywords.toml text.md");
    assert_eq!(site.contents("results/text.txt"), "node 2\ntask 1\n");
}

#[test]
fn a_placeholder_in_shared_or_a_repeated_stage_name_is_refused_with_its_line() {
    let site = Sandbox::new();
    let stage = "[[stage]]\nname = 'x'\nrun = 'true'\n";
    for (file, expected) in [
        (
            format!("shared = ['{{}}']\n{stage}"),
            "p.toml, line 1: `shared`: it takes no placeholders",
        ),
        (stage.repeat(2), "p.toml, line 5: `name`: an earlier stage is also `x`"),
    ] {
        site.save("p.toml", file);
        site.exits(2, "submit --pipeline p.toml a").says(expected);
    }
}
