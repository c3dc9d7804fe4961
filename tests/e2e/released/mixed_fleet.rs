//! A fleet that is partly upgraded does the same work, whichever part that is.

use std::fs;

use super::*;

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_agent_and_client_work_with_todays_coordinator() {
    does_every_kind_of_work(&mixed_fleet(today(), release(), release()));
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn todays_agent_and_client_work_with_the_releases_coordinator() {
    does_every_kind_of_work(&mixed_fleet(release(), today(), today()));
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn todays_client_works_with_the_releases_agent_under_either_coordinator() {
    for coordinator in [today(), release()] {
        does_every_kind_of_work(&mixed_fleet(coordinator, release(), today()));
    }
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_client_works_with_todays_agent_under_either_coordinator() {
    for coordinator in [today(), release()] {
        does_every_kind_of_work(&mixed_fleet(coordinator, today(), release()));
    }
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_agent_gets_no_job_whose_template_it_would_misread() {
    let mut fleet = mixed_fleet(today(), release(), today());
    let jobs = [
        ("--plus -c 'echo {%.c}' a.c", "a\n"),
        ("-X -j1 -c 'echo {}.c' a b", "a.c b.c\n"),
        ("-N 2 -c 'echo {}.c' a b", "a.c b.c\n"),
        ("--once -c 'echo one;'", "one\n"),
    ];
    let ids = jobs.map(|(job, _)| fleet.prints(&format!("submit --detach {job}")));
    assert_eq!(fleet.prints("submit -m -j1 -c 'echo {}.c' a b"), "a b.c\n");
    assert!(ids.iter().all(|id| fleet.job(id.trim())["tasks"]["pending"] == 1));
    fleet.use_binary(today());
    fleet.add_agent("node2", "--slots 2");
    for (id, (_, expected)) in ids.iter().zip(jobs) {
        assert_eq!(fleet.prints(&format!("wait {}", id.trim())), expected);
    }
}

pub fn mixed_fleet(coordinator: &Path, agent: &Path, client: &Path) -> Fleet {
    let mut sandbox = Sandbox::new();
    sandbox.use_binary(coordinator);
    let mut fleet = match coordinator == today() {
        true => Fleet::in_sandbox(sandbox, ""),
        false => Fleet::on(None, sandbox, ""),
    };
    let token = fleet.prints("token create --role agent");
    fleet.use_binary(agent);
    fleet.add_joining_agent("node1", &format!("--slots 2 --join {}", token.trim()));
    fleet.use_binary(client);
    fleet
}

fn does_every_kind_of_work(fleet: &Fleet) {
    runs_lines(fleet);
    moves_files(fleet);
    pipes_blocks(fleet);
    fetches_a_detached_job(fleet);
    retries_and_resumes(fleet);
    cancels(fleet);
}

fn runs_lines(fleet: &Fleet) {
    fleet.save("jobs", "echo one\nseq 20000\necho $WORD; echo warning >&2\n");
    let printed = fleet.exits(0, "submit -k --env WORD=three jobs").says("warning");
    let expected = format!("one\n{}three\n", numbers(20_000));
    assert!(printed.stdout == expected);
    assert!(fleet.prints("logs last") == expected);
    assert_eq!(fleet.prints("submit --line-buffer -c echo live"), "live\n");
    assert_eq!(fleet.prints("broadcast echo hello"), "node1: hello\n");
}

fn moves_files(fleet: &Fleet) {
    save_inputs(fleet, "attached");
    assert_eq!(fleet.prints(&format!("submit -k {CAPITALS} small large")), "small\nlarge\n");
    assert_capitals(fleet, "attached");

    fleet.save("folder/inner/file", "inner\n");
    fleet.prints(
        "submit --in {} --shared small --out copy/ --out '*.txt' \
         -c 'cat {}/inner/file small >joined' -c 'cp -r {} copy/; cp joined made.txt' folder",
    );
    assert_eq!(fleet.contents("copy/folder/inner/file"), "inner\n");
    assert_eq!(fleet.contents("made.txt"), "inner\nattached\n");

    fleet.prints("submit --in-place --in {} --out {} -c 'echo again >>{}' small");
    assert_eq!(fleet.contents("small"), "attached\nagain\n");
}

fn pipes_blocks(fleet: &Fleet) {
    fleet.save("numbers", numbers(50_000));
    assert!(fleet.prints("submit --pipe --block 40K -k -c cat numbers") == numbers(50_000));
    fleet.prints("submit --detach --pipe --block 40K -c cat numbers");
    assert!(fleet.prints("wait -k last") == numbers(50_000));
}

fn fetches_a_detached_job(fleet: &Fleet) {
    save_inputs(fleet, "detached");
    fleet.prints(&format!("submit --detach {CAPITALS} small large"));
    fs::remove_file(fleet.path("large")).unwrap();
    await_end(fleet, "last");
    assert_eq!(fleet.job("last")["uncollected"], 2);
    fleet.prints("fetch last");
    assert_capitals(fleet, "detached");
    assert_eq!(fleet.job("last")["uncollected"], 0);
}

fn retries_and_resumes(fleet: &Fleet) {
    save_inputs(fleet, "retried");
    fs::rename(fleet.path("large"), fleet.path("aside")).unwrap();
    assert_eq!(fleet.exits(1, &format!("submit -k {CAPITALS} small large")).stdout, "small\n");
    fs::rename(fleet.path("aside"), fleet.path("large")).unwrap();
    assert_eq!(fleet.prints("retry last"), "large\n");
    assert_capitals(fleet, "retried");

    fs::remove_file(fleet.path("small.out")).unwrap();
    assert_eq!(fleet.prints(&format!("submit --resume last {CAPITALS} small large")), "small\n");
    assert_capitals(fleet, "retried");

    fleet.exits(1, "submit -c 'exit {}' 0 7");
    fleet.exits(1, "retry last");
    let failed = &fleet.listed("tasks last")[1];
    assert_eq!((&failed["exit_code"], &failed["attempts"]), (&7.into(), &2.into()));
}

fn cancels(fleet: &Fleet) {
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    let starts = fleet.await_starts(1);
    fleet.prints("cancel last");
    assert!(!is_alive(starts[0].pid));
    ended(submit, 1);
}
