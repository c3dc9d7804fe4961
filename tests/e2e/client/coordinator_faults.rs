//! A fleet whose coordinator is killed, stopped, absent or damaged.

use super::*;

fn store_file(fleet: &Fleet) -> std::path::PathBuf {
    fleet.home().join("coordinator/store/cluster.db")
}

#[test]
fn a_restarted_coordinator_adopts_running_tasks() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut fleet = Fleet::with_agents(&[1, 1]);
        let submit = fleet.begin(&format!("submit -c {GATED} a b c d"));
        let starts = fleet.await_starts(2);
        fleet.restart_coordinator(signal);
        fleet.await_agents();
        assert!(starts.iter().all(|start| is_alive(start.pid)));
        fleet.open_gate();
        assert_eq!(sorted(&ended(submit, 0).stdout), ["a", "b", "c", "d"]);
        assert_eq!(fleet.started_items(), ["a", "b", "c", "d"]);
    }
}

#[test]
fn results_that_were_reached_during_an_outage_count() {
    let mut fleet = Fleet::with_agents(&[2]);
    let submit = fleet.begin(&format!("submit -k -c {GATED} a b"));
    let starts = fleet.await_starts(2);
    fleet.stop_coordinator(Signal::KILL);
    fleet.open_gate();
    eventually("the tasks end", || !starts.iter().any(|start| is_alive(start.pid)));
    fleet.start_coordinator();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    assert_eq!(fleet.started_items(), ["a", "b"]);
}

#[test]
fn a_submit_that_is_ended_before_it_had_an_answer_says_that_its_job_may_exist() {
    let mut fleet = Fleet::with_options("");
    // It reads its input only once it has connected.
    let mut submit = fleet.shell(
        "exec cluster submit --pipe -c cat \
         < <(head -c 300k /dev/zero; touch read; until [ -e gate ]; do sleep 0.02; done)",
    );
    eventually("it reads", || fleet.path("read").exists());
    fleet.stop_coordinator(Signal::KILL);
    fleet.open_gate();
    eventually("it waits", || submit.stderr().contains("waiting for it"));
    eventually("it gives up", || {
        submit.signal(Signal::TERM);
        submit.has_exited()
    });
    ended(submit, 143).says("the job may exist");
}

#[test]
fn kills_amid_short_tasks_repeat_no_task_and_no_output() {
    let mut fleet = Fleet::with_agents(&[1, 1]);
    fleet.save("items", numbers(600));
    let submit = fleet.begin("submit -c 'echo {} >>ran; echo {}' :::: items");
    eventually("the job exists", || fleet.job("last").is_object());
    let wait = fleet.begin("wait -k last");
    eventually("wait is connected", || !wait.stdout().is_empty());
    for progress in [100, 250, 400] {
        eventually("more tasks have run", || fleet.contents("ran").lines().count() >= progress);
        fleet.restart_coordinator(Signal::KILL);
    }
    assert_eq!(sorted(&ended(submit, 0).stdout), sorted(&numbers(600)));
    assert_eq!(ended(wait, 0).stdout, numbers(600));
    assert_eq!(sorted(&fleet.contents("ran")), sorted(&numbers(600)));
}

#[test]
fn a_kill_in_the_middle_of_a_large_output_repeats_no_byte() {
    use std::io::Read;
    let mut fleet = Fleet::with_agents(&[1]);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let submit = fleet.begin_into("submit -c seq 5000000", writer);
    let mut printed = vec![0; 1 << 20];
    reader.read_exact(&mut printed).unwrap();
    fleet.restart_coordinator(Signal::KILL);
    reader.read_to_end(&mut printed).unwrap();
    ended(submit, 0);
    assert!(printed == Command::new("seq").arg("5000000").output().unwrap().stdout);
}

#[test]
fn an_acknowledged_job_survives_a_kill() {
    let mut fleet = Fleet::with_agents(&[]);
    let id = fleet.prints("submit --detach -c echo a b");
    fleet.restart_coordinator(Signal::KILL);
    fleet.add_agent("late", "--slots 1");
    assert_eq!(fleet.prints(&format!("wait -k {id}")), "a\nb\n");
}

#[test]
fn an_unreachable_fleet_is_an_error_and_never_a_local_run() {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.stop_coordinator(Signal::TERM);
    fleet.exits(3, "submit -c touch ran").says("127.0.0.1").says("hint:");
    fleet.exits(3, "status");
    assert!(!fleet.path("ran").exists());
    assert_eq!(fleet.prints("submit --local -c echo a"), "a\n");
}

#[test]
fn max_time_holds_during_an_outage() {
    let mut fleet = Fleet::with_agents(&[]);
    let submit = fleet.begin("submit --max-time 3 -c sleep 600");
    eventually("the job exists", || fleet.job("last").is_object());
    fleet.stop_coordinator(Signal::KILL);
    ended(submit, 1).says("--max-time");
    fleet.start_coordinator();
    eventually("the job is cancelled", || fleet.job("last")["state"] == "cancelled");
}

#[test]
fn a_second_coordinator_on_the_same_store_is_refused() {
    let mut fleet = Fleet::on_sqlite("");
    fleet.add_agent("node1", "--slots 1");
    let second = fleet.begin("coordinator --listen 127.0.0.1:0").finish();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("another coordinator"));
    assert_eq!(fleet.prints("submit -c echo a"), "a\n");
}

#[test]
fn a_damaged_store_is_named_and_left_as_it_is() {
    let mut fleet = Fleet::on_sqlite("");
    fleet.prints("submit --detach -c echo a");
    fleet.stop_coordinator(Signal::TERM);
    for damage in ["not a database".repeat(1_000), String::new()] {
        fs::write(store_file(&fleet), &damage).unwrap();
        fleet.exits(1, "coordinator").says("cluster.db is damaged");
        assert_eq!(fs::read_to_string(store_file(&fleet)).unwrap(), damage);
    }
}

#[test]
fn retention_deletes_old_jobs_but_none_that_is_unfinished_or_uncollected() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.prints("submit --detach --name unfinished --require absent -c echo a");
    fleet.prints("submit --detach --name uncollected --out {} -c 'touch {}' result");
    fleet.prints("submit --name old -c echo a");
    eventually("the output is there", || fleet.job("uncollected")["tasks"]["succeeded"] == 1);
    fs::write(fleet.home().join("config.toml"), "[coordinator]\nretention-age = \"1s\"\n").unwrap();
    // Sweeps are a minute apart, but one comes a second after each start.
    eventually("the old job is deleted", || {
        fleet.restart_coordinator(Signal::TERM);
        std::thread::sleep(std::time::Duration::from_secs(2));
        fleet.job("old").is_null()
    });
    assert_eq!(fleet.listed("status").len(), 2);
}

#[test]
fn retention_by_size_spares_output_that_nobody_has_read() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.prints("submit --detach --name unread -c seq 100000");
    fleet.prints("submit --name read -c seq 100001");
    fs::write(fleet.home().join("config.toml"), "[coordinator]\nretention-size = \"1K\"\n")
        .unwrap();
    fleet.restart_coordinator(Signal::TERM);
    eventually("the job that was read is deleted", || fleet.job("read").is_null());
    assert_eq!(fleet.prints("wait unread"), numbers(100_000));
}
