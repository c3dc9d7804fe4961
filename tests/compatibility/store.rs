//! A fleet's store in the middle of its work. It holds no key, so a local cluster opens it.

use std::{fs, os::unix::fs::FileExt, path::Path, process::Command};

use cluster_coordinator::store::{FORMAT_VERSION, Store};

use crate::harness::*;

pub fn write(fixture: &Path) {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.add_agent("old", "--slots 1");
    let user = Sandbox::new();
    user.prints(&format!("join --name user {}", fleet.prints("token create --role user")));
    fleet.prints("token create --role agent --uses 5");
    let submit = |code, line: &str| user.exits(code, &format!("submit --workdir / {line}"));

    submit(0, "--name done -c seq 3 5000");
    submit(1, "--name failed --retries 1 -c '[ $CLUSTER_NODE != old ] || exit {}' 0 3");
    submit(0, "--detach --name running -c '[ $CLUSTER_NODE != old ] || sleep 600; echo {}' a b");
    eventually("a task runs", || fleet.job("3")["tasks"]["running"] == 1);
    user.save("data", numbers(5_000));
    user.prints("submit --detach --name files --in {} --out {}.out -c 'tac {} >{}.out' data");
    ended(
        user.shell(
            "seq 5000 | cluster submit --detach --workdir / --name blocks --pipe -c 'wc -l'",
        ),
        0,
    );
    user.prints("cancel 5");
    submit(0, "--detach --name later --after 3 --after 4 -c echo last");
    fleet.prints("revoke user");
    fleet.stop_coordinator(Signal::TERM);
    copy(&fleet.home().join("coordinator/store"), fixture);
    // It is all zeros, and is made anew.
    fs::remove_file(fixture.join("store/spare")).unwrap();
}

pub fn check(fixture: &Path, version: u32) {
    let sandbox = holding(fixture);
    let store = Store::open(&sandbox.local_dir()).unwrap();
    let members = store.members(0, 10).unwrap();
    let revoked = members.iter().filter(|(member, _)| member.is_revoked());
    assert!(revoked.map(|(member, _)| &member.record.name).eq(["user"]));
    assert!(store.member_named("old").unwrap().is_some());
    assert!(!store.tokens().unwrap().is_empty());
    assert_eq!(store.tables().miscounted_jobs().unwrap(), []);
    drop(store);

    let names: Vec<_> = sandbox.listed("status").iter().map(|job| job["name"].clone()).collect();
    let all = ["later", "blocks", "files", "running", "failed", "done"];
    assert_eq!(names, if version == 1 { &all[2..] } else { &all[..] });
    assert!(sandbox.prints("logs 1") == numbers(3) + &numbers(5_000));
    assert_eq!(sandbox.listed("tasks 2 --state failed")[0]["exit_code"], 3);
    if version > 1 {
        assert_eq!(sandbox.listed("tasks 2 2")[0]["earlier_attempts"][0]["node"], "old");
        assert_eq!(sandbox.prints("retry 5"), "5000\n");
    }
    sandbox.prints("retry 2");
    assert_eq!(sandbox.prints("wait -k 3"), "a\nb\n");
    assert_eq!(sandbox.listed("tasks 3")[0]["attempts"], 2);
    sandbox.prints("wait 4");
    assert!(sandbox.contents("data.out").lines().rev().eq(numbers(5_000).lines()));
    if version > 1 {
        assert_eq!(sandbox.prints("wait 6"), "last\n");
    }
    assert_eq!(sandbox.prints("submit --detach -c true x"), format!("{}\n", names.len() + 1));
}

#[test]
fn a_store_newer_than_the_binary_is_refused_by_name_and_left_alone() {
    /// Where SQLite's file format keeps `user_version`.
    const VERSION_OFFSET: u64 = 60;
    let sandbox = holding(&crate::released().last().unwrap());
    let (path, newer) = (sandbox.local_dir().join("store/cluster.db"), FORMAT_VERSION + 1);
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&newer.to_be_bytes(), VERSION_OFFSET).unwrap();
    let before = fs::read(&path).unwrap();
    sandbox.exits(3, "status").says(&format!("{} has format version {newer}", path.display()));
    assert!(fs::read(&path).unwrap() == before);
}

/// A home whose local cluster has a copy of the fixture's store, however old that is.
fn holding(fixture: &Path) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.local_dir()).unwrap();
    copy(&fixture.join("store"), &sandbox.local_dir());
    let settings = "[coordinator]\nretention-age = \"36500d\"\nagent-timeout = \"4s\"\n";
    fs::write(sandbox.home().join("config.toml"), settings).unwrap();
    sandbox
}

fn copy(folder: &Path, into: &Path) {
    ended(Process::spawn(Command::new("cp").arg("-R").args([folder, into])), 0);
}
