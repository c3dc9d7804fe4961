//! Commits that the write-ahead log has lost are named, never dropped in silence.

use std::os::unix::fs::FileExt;

use super::*;

#[test]
fn a_damaged_log_is_refused_and_left_as_it_is_until_the_loss_is_accepted() {
    let mut fleet = Fleet::on_sqlite("");
    fleet.prints("submit --detach -c true kept");
    fleet.restart_coordinator(Signal::TERM);
    fleet.prints("submit --detach -c true lost");
    fleet.prints("submit --detach -c true lost");
    fleet.stop_coordinator(Signal::KILL);
    let (log, count) =
        (store_folder(&fleet).join("cluster.db-wal"), store_folder(&fleet).join("commits"));
    fs::File::options().write(true).open(&log).unwrap().write_all_at(&[7; 64], 100).unwrap();
    let damaged = fs::read(&log).unwrap();

    for _ in 0..2 {
        let refusal = fleet.exits(1, "coordinator").says("cluster.db has lost the last");
        refusal.says("jobs 2 to 3").says(&format!("delete {}", count.display()));
        assert!(fs::read(&log).unwrap() == damaged);
    }
    fs::remove_file(count).unwrap();
    fleet.start_coordinator();
    assert_eq!(fleet.listed("status").len(), 1);
}

#[test]
fn a_deleted_log_stops_the_local_cluster_too() {
    let sandbox = Sandbox::new();
    // It keeps the local cluster from stopping in good order.
    let running = sandbox.begin(&format!("submit -c {GATED} a"));
    sandbox.await_starts(1);
    drop(running);
    let pid = sandbox.local_pid().unwrap();
    send(pid, Signal::KILL);
    eventually("the local cluster is dead", || !is_alive(pid));
    let store = sandbox.local_dir().join("store");
    fs::remove_file(store.join("cluster.db-wal")).unwrap();

    sandbox.exits(3, "status").says("has lost").says("job 1").says("store/commits");
    fs::remove_file(store.join("commits")).unwrap();
    assert_eq!(sandbox.prints("submit -c echo a"), "a\n");
}

#[test]
fn a_count_that_a_power_cut_left_behind_or_spoiled_refuses_nothing() {
    let mut fleet = Fleet::on_sqlite("");
    let count = store_folder(&fleet).join("commits");
    let behind = fs::read(&count).unwrap();
    fleet.prints("submit --detach -c true a");
    for left in [behind, vec![0; 42], Vec::new()] {
        fleet.stop_coordinator(Signal::KILL);
        fs::write(&count, left).unwrap();
        fleet.start_coordinator();
        assert_eq!(fleet.listed("status").len(), 1);
    }
}
