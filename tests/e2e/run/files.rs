//! Lists and sources go out, and results come home to the workflow's folder.

use super::*;

fn save_large_shouts(sandbox: &Sandbox) -> String {
    save_shouts(sandbox);
    sandbox.save("a.txt", "a".repeat(300_000));
    "A".repeat(300_000) + "TWO\n"
}

#[test]
fn a_fleet_is_sent_a_large_source_when_a_task_needs_it() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let expected = save_large_shouts(&fleet);
    assert_eq!(run(&fleet, ""), "1 join, 2 shout");
    assert!(fleet.contents("all") == expected);
}

#[test]
fn a_detached_run_needs_no_source_and_is_delivered_from_any_folder() {
    let mut fleet = Fleet::with_options("");
    let expected = save_large_shouts(&fleet);
    assert_eq!(fleet.prints("run --detach --name loud"), "1\n");
    fs::remove_file(fleet.path("a.txt")).unwrap();
    fleet.add_agent("node1", "--slots 1");
    eventually("the run ends", || fleet.job("loud")["state"] == "succeeded");
    ended(fleet.shell("mkdir elsewhere && cd elsewhere && cluster fetch loud"), 0);
    assert!(fleet.contents("all") == expected);
    fleet.prints("wait loud");
}

#[test]
fn wait_sends_the_sources_of_a_run_whose_client_has_died() {
    let mut fleet = Fleet::with_options("");
    let gated = SHOUTS.replace("in = [\"{word}.txt\"]", "in = ['{word}.txt', 'first']");
    let first = "[[step]]\nname = 'first'\nout = 'first'\nrun = ': >{out}'\n\n[[step]]";
    save_large_shouts(&fleet);
    fleet.save(
        "workflow.toml",
        gated.replacen("[[step]]", first, 1).replace("<{in}", "<{word}.txt"),
    );
    let client = fleet.begin("run");
    eventually("the run is planned", || fleet.job("1")["open"] == false);
    client.signal(Signal::KILL);
    fleet.add_agent("node1", "--slots 1");
    ended(fleet.shell("cd / && cluster wait 1"), 0);
    assert_eq!(fleet.contents("all").len(), 300_004);
}

#[test]
fn a_failure_stops_only_what_follows_it_and_retry_goes_on_from_any_folder() {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    let guard = format!(
        "run = \"test {{word}} = a -o -e {}; [ $? = 0 ] && tr",
        sandbox.path("mended").display()
    );
    sandbox.save("workflow.toml", SHOUTS.replace("run = \"tr", &guard));
    sandbox.exits(1, "run").says("(step shout, for b) failed").says("cluster retry 1");
    assert!(!sandbox.path("all").exists());
    sandbox.save("mended", "");
    ended(sandbox.shell("cd / && cluster retry 1"), 0);
    assert_eq!(sandbox.contents("all"), "ONE\nTWO\n");
}

#[test]
fn lists_are_read_as_people_save_them_and_their_values_stay_text() {
    let sandbox = Sandbox::new();
    sandbox
        .save("sub/people.csv", "\u{feff}id;\"full name\";motto\r\n1;Ann;\"$(touch x); 'y'\"\r\n");
    sandbox.save("sub/sizes", "s\r\n\r\nxl\r\n");
    sandbox.save(
        "sub/workflow.toml",
        "[lists]\nwho = { table = 'people.csv' }\nsize = { lines = 'sizes' }\nn = [7]\n\
         [[step]]\nname = 's'\nfor = ['who', 'size', 'n']\nout = '{id}-{size}-{n}'\nrun = 'echo {motto} >{out}'",
    );
    assert_eq!(run(&sandbox, "sub"), "2 s");
    assert_eq!(sandbox.contents("sub/1-xl-7"), "$(touch x); 'y'\n");
}

#[test]
fn a_result_never_replaces_a_source_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.save("data/a", "mine");
    std::os::unix::fs::symlink("data", sandbox.path("results")).unwrap();
    let step = "[[step]]\nname = 's'\nin = 'data/a'\nout = 'results/a'\nrun = 'rev <{in} >{out}'";
    sandbox.save("workflow.toml", step.replace("rev", "wc -c"));
    for command in ["run", "run --get '*'"] {
        sandbox.exits(1, command).says("input");
        assert_eq!(sandbox.contents("data/a"), "mine");
    }
    let step = "[[step]]\nname = 's'\nfor = 'x'\nout = 'results/a'\nrun = 'echo {x} >{out}'";
    sandbox.save("workflow.toml", format!("[lists]\nx = {{ lines = 'data/a' }}\n{step}"));
    sandbox.exits(1, "run").says("input");
    assert_eq!(sandbox.contents("data/a"), "mine");
}

#[test]
fn a_step_that_names_no_file_runs_in_scratch_too() {
    let sandbox = Sandbox::new();
    sandbox
        .save("workflow.toml", "[[step]]\nname = 's'\nrun = 'ls; (sleep 0.1; echo late >left) &'");
    assert_eq!(sandbox.exits(0, "run").says("were discarded").stdout, "");
    assert!(!sandbox.path("left").exists());
}
