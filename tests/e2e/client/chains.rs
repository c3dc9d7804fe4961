//! Jobs that run after the success or failure of others, or never beside a namesake.

use super::*;

#[test]
fn after_takes_a_list_but_does_not_cut_a_name_that_exists() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --name a -c echo a");
    sandbox.exits(1, "submit --name b -c false b");
    sandbox.exits(1, "submit --after a,b -c echo c").says("job 2 did not succeed");
    sandbox.prints("submit --name a,b -c echo d");
    assert_eq!(sandbox.prints("submit --after a,b -c echo e"), "e\n");
    sandbox.exits(2, "submit --after a,c -c echo f").says("no job named \"c\"");
    sandbox.exits(2, "submit --after a, -c echo f");
}

#[test]
fn after_failure_runs_only_if_the_other_does_not_succeed() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.prints(&format!("submit --detach -c {GATED} a"));
    fleet.prints("submit --detach --after-failure 1 -c echo alert");
    assert_eq!(fleet.job("2")["reason"], "it runs if job 1 does not succeed");
    fleet.prints("cancel 1");
    assert_eq!(fleet.prints("wait 2"), "alert\n");

    fleet.exits(1, "submit --after-failure 2 -c touch never").says("job 2 succeeded");
    assert!(!fleet.path("never").exists());
    fleet.exits(2, "submit --after 1 --after-failure 1 -c echo a");
    fleet.exits(2, "submit --after-failure 1 --after-failure 2 -c echo a").says("takes one job");
}

#[test]
fn wait_sends_and_collects_for_the_whole_chain() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save("0", "start\n");
    for step in 1..=3 {
        let after = if step > 1 { "--after last" } else { "" };
        let command = format!("'(cat {{}}; echo {step}) | tee {step}'");
        let before = step - 1;
        fleet.prints(&format!(
            "submit --detach {after} --in {{}} --out {step} -c {command} {before}"
        ));
    }
    assert_eq!(fleet.prints("wait last"), "start\n1\n2\n3\n");
    assert_eq!(fleet.contents("2"), "start\n1\n2\n");
}

#[test]
fn a_submitter_that_stays_collects_for_the_chain_too() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach --out {} -c 'echo new >{}' made");
    assert_eq!(sandbox.prints("submit --after 1 --in {} -c 'cat {}' made"), "new\n");
}

#[test]
fn a_job_that_follows_a_failure_reads_the_failed_ones_log_and_not_a_stale_one() {
    let fleet = Fleet::with_agents(&[2]);
    let alert = "--after-failure last --in {} --out seen -c 'tee seen <{}' log";
    let fail = |today: &str| {
        fleet.save("log", "yesterday");
        fleet.prints(&format!("submit --detach --log log -c 'echo {{}} >log; false' {today}"));
        eventually("it has failed", || fleet.job("last")["finished"] == true);
    };
    fail("attached");
    assert_eq!(fleet.prints(&format!("submit {alert}")), "attached\n");

    fail("detached");
    fleet.exits(0, &format!("submit --detach {alert}")).says("`cluster wait 4`");
    assert_eq!(fleet.prints("wait 4"), "detached\n");

    fail("further");
    fleet.prints("submit --detach --after last -c echo never");
    fleet.prints(&format!("submit --detach {alert}"));
    assert_eq!(fleet.prints("submit --after last --in {} -c 'cat {}' seen"), "further\n");
}

#[test]
fn detach_fails_if_an_earlier_failure_kept_it_from_storing_all_its_input() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit -c false a");
    let (submit, mut input) = sandbox.begin_piped("submit --detach --after 1 -c echo");
    writeln!(input, "one").unwrap();
    eventually("it is cancelled", || sandbox.listed("status").len() == 2);
    writeln!(input, "two").ok();
    drop(input);
    ended(submit, 1).says("before all its input was stored").says("job 1 did not succeed");
    sandbox.exits(0, "submit --detach --after 1 -c echo a").says("job 3 is cancelled");
}

#[test]
fn wait_collects_what_a_failed_job_before_it_did_make() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach --out {}.out -c 'echo {} >{}.out; [ {} = good ]' good bad");
    sandbox.prints("submit --detach --after 1 -c echo later");
    sandbox.exits(1, "wait 2").says("job 1 did not succeed");
    assert_eq!(sandbox.contents("good.out"), "good\n");
}

#[test]
fn wait_leaves_the_blocks_of_an_earlier_pipe_for_their_reader() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("lines", "one\n");
    fleet.prints("submit --detach --pipe -c cat lines");
    fleet.prints("submit --detach --after 1 -c echo later");
    let waiting = fleet.begin("wait 2");
    eventually("it says what to do", || waiting.stderr().contains("`cluster wait 1` collects"));
    assert_eq!(fleet.prints("wait 1"), "one\n");
    assert_eq!(ended(waiting, 0).stdout, "later\n");
}

#[test]
fn wait_leaves_an_earlier_jobs_files_for_the_home_that_submitted_it() {
    let (fleet, here, there) = (Fleet::with_agents(&[1]), Sandbox::new(), Sandbox::new());
    here.prints(&format!("join {}", fleet.prints("token create --role user").trim()));
    ended(there.shell(&format!("cp -a {} $CLUSTER_HOME", here.home().display())), 0);
    here.save("made", "stale\n");
    here.prints("submit --detach --out {} -c 'echo fresh >{}' made");
    here.prints("submit --detach --after 1 --in {} -c 'cat {}' made");
    let waiting = there.begin("wait 2");
    eventually("it says what to do", || waiting.stderr().contains("`cluster wait 1` collects"));
    assert_eq!(here.prints("wait 2"), "fresh\n");
    assert_eq!(ended(waiting, 0).stdout, "fresh\n");
    assert!(!there.path("made").exists());
}

#[test]
fn of_singletons_that_race_one_is_submitted() {
    let fleet = Fleet::with_agents(&[1]);
    let submit = format!("submit --detach --singleton --name nightly -c {GATED} a");
    let racing = Vec::from_iter((0..6).map(|_| fleet.begin(&submit)));
    let mut codes =
        Vec::from_iter(racing.into_iter().map(|one| one.finish().status.code().unwrap()));
    codes.sort_unstable();
    assert_eq!((codes, fleet.listed("status").len()), (vec![0, 3, 3, 3, 3, 3], 1));

    fleet.save("log", "kept");
    fleet.exits(3, "submit --singleton --name nightly --joblog log -c echo a").says("job 1");
    assert_eq!(fleet.contents("log"), "kept");
    fleet.exits(2, "submit --singleton -c echo a");

    fleet.prints("cancel 1");
    fleet.prints(&submit);
    fleet.exits(3, "retry 1").says("job 2");
    // Only the coordinator sees a namesake that is not the newest.
    fleet.prints("submit --detach --name nightly -c echo a");
    fleet.prints("cancel 3");
    fleet.exits(3, &submit).says("job 2");
}
