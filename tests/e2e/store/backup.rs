//! `cluster backup`, and going on from what it wrote.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{files_under, store_folder};
use crate::harness::*;

fn fleet_on_sqlite() -> Fleet {
    let mut fleet = Fleet::on(None, Sandbox::new(), "");
    fleet.add_agent("node1", "--slots 2");
    fleet
}

#[test]
fn a_backup_made_while_files_come_and_go_takes_the_place_of_a_lost_disk() {
    let mut fleet = fleet_on_sqlite();
    fleet.prints("submit -c seq 9000");
    fleet.prints("submit --env WORD=removed-before-the-backup -c true x");
    fleet.prints("remove 2");
    // Each block and each output is a blob of its own, which is deleted as soon as it is done with.
    fleet.save("numbers", numbers(400_000));
    fleet.save("data", numbers(5_000));
    fleet.prints("submit --detach --in {} --out {}.out -c 'tac {} >{}.out' data");
    eventually("its output is in the spool", || fleet.job("3")["tasks"]["succeeded"] == 1);
    let busy = fleet.shell("cluster submit -k --pipe --block 20k -c cat <numbers");
    eventually("blocks flow", || !busy.stdout().is_empty());

    fleet.exits(0, "backup saved").says("backed up");
    assert!(ended(busy, 0).stdout == numbers(400_000));
    let snapshots = store_folder(&fleet).join("blobs/snapshots");
    eventually("the snapshot is gone", || files_under(&snapshots).is_empty());
    for file in files_under(&fleet.path("saved")) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o77, 0, "{file:?}");
        assert!(!text(&fs::read(&file).unwrap()).contains("removed-before"), "{file:?}");
    }

    fleet.prints("submit -c true too-late");
    fleet.stop_coordinator(Signal::KILL);
    fs::remove_dir_all(fleet.home().join("coordinator")).unwrap();
    fs::rename(fleet.path("saved"), fleet.home().join("coordinator")).unwrap();
    fleet.start_coordinator();
    assert!(fleet.prints("logs 1") == numbers(9_000));
    fleet.prints("wait 3");
    assert!(fleet.contents("data.out").lines().rev().eq(numbers(5_000).lines()));
    eventually("the blocks that it had have run", || {
        let tasks = &fleet.job("4")["tasks"];
        tasks["pending"] == 0 && tasks["running"] == 0
    });
    assert_eq!(fleet.job("4")["tasks"]["failed"], 0);
    assert_eq!(fleet.prints("submit --detach -c true x"), "5\n");
}

#[test]
fn a_submit_that_waits_through_a_restore_misses_no_output() {
    let mut fleet = fleet_on_sqlite();
    let command = "echo {} >>began; until [ -e go-{} ]; do sleep 0.02; done; echo {}";
    let submit = fleet.begin(&format!("submit -c '{command}' a b"));
    eventually("both run", || fleet.contents("began").lines().count() == 2);
    fleet.prints("backup saved");
    fleet.save("go-a", "");
    eventually("the first is printed", || submit.stdout() == "a\n");
    fs::remove_file(fleet.path("go-a")).unwrap();

    // The agent may not have heard yet that its result was taken.
    fleet.stop_coordinator(Signal::KILL);
    fleet.stop_agent("node1", Signal::KILL);
    fs::remove_dir_all(fleet.home().join("coordinator")).unwrap();
    fs::rename(fleet.path("saved"), fleet.home().join("coordinator")).unwrap();
    fleet.start_coordinator();
    fleet.add_agent("node1", "--slots 2");
    fleet.save("go-b", "");
    eventually("the second has ended first", || fleet.job("1")["tasks"]["succeeded"] == 1);
    fleet.save("go-a", "");
    assert_eq!(ended(submit, 0).stdout, "a\na\nb\n");
}

#[test]
fn the_local_cluster_is_backed_up_too() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c seq 9000");
    sandbox.prints("backup new/folder");
    sandbox.stop_local_cluster();
    fs::remove_dir_all(sandbox.local_dir().join("store")).unwrap();
    fs::rename(sandbox.path("new/folder/store"), sandbox.local_dir().join("store")).unwrap();
    assert!(sandbox.prints("logs 1") == numbers(9_000));
}

#[test]
fn a_backup_that_cannot_be_whole_fails_and_leaves_nothing() {
    let fleet = fleet_on_sqlite();
    fleet.prints("submit -c seq 9000");
    fleet.save("taken/file", "mine");
    fleet.exits(2, "backup taken").says("taken is not empty");
    for (role, code, refusal) in [("user", 3, "needs admin"), ("admin", 1, "run this on its host")]
    {
        let (member, token) =
            (Sandbox::new(), fleet.prints(&format!("token create --role {role}")));
        member.prints(&format!("join --name other-{role} {token}"));
        member.exits(code, "backup saved").says(refusal);
        assert!(!member.path("saved").exists());
    }

    let hash = blake3::hash(numbers(9_000).as_bytes());
    let blob = store_folder(&fleet).join(format!("blobs/{hash}"));
    fs::write(&blob, numbers(9_000).replace('7', "8")).unwrap();
    fleet.exits(1, "backup saved").says(&format!("{} is damaged", blob.display()));
    assert_eq!(fs::read_dir(fleet.path("saved")).unwrap().count(), 0);
}
