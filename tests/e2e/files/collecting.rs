//! Who collects a job's outputs, and that none goes astray.

use std::io::{Read, Write};

use super::*;

fn await_finished(site: &Sandbox, job: &str) {
    eventually("the job has finished", || site.job(job)["finished"] == true);
}

#[test]
fn a_second_wait_takes_no_block_from_a_submitter_whose_reader_is_slow() {
    let site = Sandbox::with_slots(2);
    let input = numbers(100_000);
    site.save("input", &input);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut command = site.line("submit --pipe --block 20K -k -c cat");
    command.stdin(fs::File::open(site.path("input")).unwrap());
    let submit = Process::spawn_into(&mut command, writer);
    drop(command);
    let mut printed = vec![0];
    reader.read_exact(&mut printed).unwrap();
    let wait = site.begin("wait last");
    eventually("it waits for its turn", || wait.stderr().contains("is collecting"));
    reader.read_to_end(&mut printed).unwrap();
    submit.exits(0);
    assert!(printed == input.as_bytes());
    assert_eq!(wait.exits(0).says("leaving out blocks").stdout, "");
}

#[test]
fn files_land_while_nobody_reads_the_submitters_output_and_no_fetch_takes_them() {
    let site = Sandbox::with_slots(2);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let command =
        "seq 100000; touch {}; while [ {} = last -a ! -e $HERE/gate ]; do sleep .02; done";
    let here = site.path(".").display().to_string();
    let submit = format!("submit --env HERE={here} --out {{}} -c '{command}' a b c last");
    let submit = site.begin_into(&submit, writer);
    eventually("the files have landed", || site.list(".") == ["a", "b", "c"]);
    site.exits(3, "fetch last --to elsewhere").says("is collecting the outputs of job 1");
    site.open_gate();
    reader.read_to_end(&mut Vec::new()).unwrap();
    submit.exits(0);
    assert_eq!(site.list("."), ["a", "b", "c", "gate", "last"]);
}

#[test]
fn wait_says_that_outputs_were_fetched_to_another_folder() {
    let site = Sandbox::new();
    site.prints("submit --detach --out {} -c 'touch {}' a");
    await_finished(&site, "1");
    assert!(site.prints("status").contains("outputs of 1 task not collected"));
    site.prints("fetch 1 --to elsewhere");
    site.exits(0, "wait --quiet 1").says("the outputs of 1 task are not delivered here");
}

#[test]
fn a_fetch_that_cannot_write_fails_no_task_and_cancels_no_later_job() {
    let site = Sandbox::new();
    site.prints("submit --detach --out {} -c 'echo made >{}' a");
    site.prints("submit --detach --after 1 -c echo next");
    await_finished(&site, "1");
    site.save("plain", "");
    site.save("blocked/a/file", "");
    site.exits(2, "fetch 1 --to plain/sub").says("plain/sub");
    site.exits(1, "fetch 1 --to blocked").says("still on the coordinator");
    assert_eq!(site.job("1")["state"], "succeeded");
    site.prints("fetch 1 --to good");
    assert_eq!(site.contents("good/a"), "made\n");
    assert_eq!(site.prints("wait 2"), "next\n");
}

#[test]
#[ignore = "needs root"]
fn a_wait_in_a_folder_that_has_become_read_only_changes_nothing() {
    let site = Sandbox::new();
    site.prints("submit --detach --out {} -c 'echo made >{}' a");
    await_finished(&site, "1");
    // It keeps the local cluster running, outside the namespace.
    let _other = site.begin("submit -c sleep 600");
    eventually("the other job exists", || site.job("2")["id"] == 2);
    let script = "mount --bind -o ro . $PWD; cluster wait 1";
    let wait = Process::spawn(site.program("unshare").args(["--mount", "bash", "-ec", script]));
    wait.exits(2).says("Read-only file system");
    assert_eq!(site.job("1")["state"], "succeeded");
    site.prints("wait 1");
    assert_eq!(site.contents("a"), "made\n");
}

#[test]
fn an_old_job_replaces_no_file_that_a_newer_one_delivered_until_it_is_retried() {
    let site = Sandbox::new();
    let job = "--in {} --out {}.o -c 'cp {} {}.o' a same";
    site.save("a", "old");
    site.save("same", "same");
    site.prints(&format!("submit --detach {job}"));
    site.save("a", "new");
    site.prints(&format!("submit {job}"));
    site.exits(1, "wait 1").says("a.o: the newer job 2 has delivered it").says("1 succeeded");
    assert_eq!(site.contents("a.o"), "new");
    site.save("a", "newest");
    site.prints("retry 1");
    assert_eq!(site.contents("a.o"), "newest");
}

#[test]
fn an_old_job_replaces_no_file_that_a_newer_one_found_up_to_date() {
    for (skipping, files) in [("--resume 1", "--in a"), ("--incremental --detach", "")] {
        let site = Sandbox::new();
        site.save("a", "");
        let job = |word| format!("--name n {files} --out {{}}.o -c 'echo {word} >{{}}.o' a");
        site.prints(&format!("submit {}", job("good")));
        site.prints(&format!("submit --detach {}", job("bad")));
        site.prints(&format!("submit {skipping} {}", job("good")));
        site.exits(0, "wait 3").says("1 skipped");
        site.prints("remove 3");
        site.exits(1, "wait 2").says("a.o: the newer job 3");
        site.exits(1, "fetch 2");
        assert_eq!(site.contents("a.o"), "good\n");
    }
}

#[test]
fn an_old_job_replaces_no_file_of_a_newer_pipe_that_also_printed() {
    let site = Sandbox::new();
    site.save("old", "old\n");
    site.save("new", "new\n");
    site.prints("submit --detach --pipe --out o -c 'tee o' :::: old");
    assert_eq!(site.prints("submit --pipe --out o -c 'tee o' :::: new"), "new\n");
    site.exits(1, "wait 1").says("o: the newer job 2 has delivered it");
    assert_eq!(site.contents("o"), "new\n");
}

#[test]
fn the_temporary_files_of_a_killed_fetch_go_with_the_next_one_to_any_folder() {
    let site = Sandbox::new();
    site.prints("submit --detach --out d/ -c 'cd d; touch $(seq {})' 5000");
    await_finished(&site, "1");
    let parts = || {
        let names = fs::read_dir(site.path("first/d")).into_iter().flatten().flatten();
        names.filter(|name| name.file_name().to_string_lossy().ends_with(".part")).count()
    };
    let mut fetch = site.begin("fetch 1 --to first");
    eventually("it has begun", || parts() > 0 || fetch.has_exited());
    drop(fetch);
    site.prints("fetch 1 --to second");
    assert_eq!(parts(), 0);
}

#[test]
fn a_job_of_one_fleet_keeps_its_record_while_the_home_uses_another() {
    let (first, second, user) =
        (Fleet::with_agents(&[1]), Fleet::with_agents(&[1]), Sandbox::new());
    let join = |fleet: &Fleet| {
        user.prints(&format!("join --force {}", fleet.prints("token create --role admin").trim()));
    };
    join(&first);
    user.prints("submit --detach --out {} -c 'touch {}' a");
    user.shell("touch -d 2001-01-01 $CLUSTER_HOME/submissions/*/*").exits(0);
    join(&second);
    user.prints("submit --out {} -c 'touch {}' b");
    join(&first);
    user.shell("mkdir sub; cd sub; cluster wait 1").exits(0);
    assert_eq!(user.list("."), ["a", "b", "sub"]);
}

#[test]
fn a_submitter_that_slept_until_its_job_was_cut_short_sends_the_remaining_inputs() {
    let mut fleet = Fleet::with_options("--agent-timeout 3s");
    fleet.add_agent("node", "--slots 2");
    (0..60).for_each(|seed| fleet.save(format!("data/{seed}"), noise(200_000, seed)));
    let (submit, mut items) = fleet.begin_piped("submit --in {} --out {}.o -c 'cp {} {}.o'");
    (0..59).for_each(|seed| writeln!(items, "data/{seed}").unwrap());
    eventually("the job exists", || fleet.job("1")["id"] == 1);
    submit.signal(Signal::STOP);
    fleet.restart_coordinator(Signal::TERM);
    await_finished(&fleet, "1");
    submit.signal(Signal::CONT);
    writeln!(items, "data/59").unwrap();
    drop(items);
    submit.exits(0);
    assert_eq!(fleet.counts(), (60, 0));
}

#[test]
fn a_folder_hundreds_deep_comes_back_whole() {
    let site = Sandbox::new();
    site.prints("submit --out d/ -c 'p=$(printf d/%.0s $(seq {})); mkdir -p $p; echo x >$p/f' 600");
    assert_eq!(site.contents("d/".repeat(600) + "f"), "x\n");
}

#[test]
fn an_input_that_has_changed_since_it_was_read_is_not_replaced_in_place() {
    let site = Sandbox::new();
    ["edited", "same"].iter().for_each(|name| site.save(name, "old\n"));
    site.prints("submit --detach --in-place --in {} --out {} -c 'echo pass >>{}' edited same");
    site.save("edited", "new\n");
    site.save("same", "old\n");
    site.exits(1, "wait 1").says("edited: it has changed since").says("1 succeeded");
    assert_eq!(site.contents("edited"), "new\n");
    site.prints("retry 1");
    assert_eq!([site.contents("edited"), site.contents("same")], ["new\npass\n", "old\npass\n"]);
}

#[test]
fn fetch_fails_for_a_job_that_never_got_its_last_item() {
    let site = Sandbox::new();
    let (submit, mut items) = site.begin_piped("submit --out {} -c 'touch {}'");
    writeln!(items, "a").unwrap();
    eventually("the first file has landed", || site.path("a").exists());
    submit.signal(Signal::TERM);
    submit.exits(143);
    site.exits(1, "fetch 1").says("did not get all its items");
}

#[test]
fn a_later_job_is_warned_that_it_will_not_find_the_earlier_ones_outputs() {
    let site = Sandbox::new();
    site.prints("submit --detach --out {} -c 'touch {}' a");
    site.save("list", "x\n");
    site.exits(0, "submit --detach --after 1 --pipe -c cat list").says("is read now");
    site.save("a", "stale");
    site.prints("submit --detach --name reader --after 1 --in {} -c 'cat {}' a");
    await_finished(&site, "1");
    site.prints("fetch 1 --to elsewhere");
    site.exits(0, "wait --quiet reader").says("are not delivered here");
    site.exits(0, "submit --quiet --after 1 -c true x").says("are not delivered here");
}

#[test]
fn a_retry_warns_that_earlier_tasks_had_another_shared_file() {
    let site = Sandbox::new();
    site.save("words", "a\n");
    site.exits(1, "submit --shared words -c 'grep {} words' a b");
    assert!(!site.exits(1, "retry 1").stderr.contains("has changed"));
    site.save("words", "b\n");
    site.exits(0, "retry --quiet 1").says("has changed since 1 task succeeded");
}

#[test]
fn the_temporary_files_of_a_killed_delivery_are_no_input_and_go_with_a_resume() {
    let site = Sandbox::new();
    site.save("in/.cluster-0-1-0.part", "");
    site.save("in/real", "");
    assert_eq!(site.prints("submit --in {} -c 'ls -A {}' in"), "real\n");

    let job = "--out d/ -c 'cd d; touch $(seq {})'";
    site.prints(&format!("submit --detach --name killed {job} 5000"));
    await_finished(&site, "killed");
    fs::create_dir(site.path("d")).unwrap();
    let parts = || site.list("d").iter().filter(|name| name.ends_with(".part")).count();
    let mut fetch = site.begin("fetch killed");
    eventually("it has begun", || parts() > 0 || fetch.has_exited());
    drop(fetch);
    site.prints(&format!("submit --resume killed {job} 1"));
    assert_eq!(parts(), 0);
}
