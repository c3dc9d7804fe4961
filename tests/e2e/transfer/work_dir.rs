//! `agent --work-dir`: scratch and the cache, apart from the home.

use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn two_agents_share_a_work_dir_with_each_other_and_with_the_users_files() {
    let mut fleet = Fleet::with_options("");
    let own = ["scratch/notes", "cache/notes", "output/notes", "lock"];
    own.iter().for_each(|name| fleet.save(format!("disk/{name}"), "mine"));
    fleet.save("input", noise(100_000));
    let options = format!("--slots 1 --work-dir {}", fleet.path("disk").display());
    let run_on = |fleet: &Fleet, node: &str| {
        let place = fleet.prints(&format!("submit --on {node} --in {{}} -c 'pwd #{{}}' input"));
        Path::new(&place).ancestors().nth(2).unwrap().to_owned()
    };
    fleet.add_agent("a", &options);
    fleet.add_agent("b", &options);
    let (first, second) = (run_on(&fleet, "a"), run_on(&fleet, "b"));
    assert_ne!(first, second);
    for folder in [&first, &second] {
        assert_eq!(folder.parent().unwrap(), fleet.path("disk").canonicalize().unwrap());
        assert_eq!(files_in(folder, "cache").len(), 1);
    }
    assert!(files_in(&fleet.home(), "cache").is_empty());

    let cached = files_in(&first, "cache");
    fleet.stop_agent("a", Signal::KILL);
    fleet.add_agent("a", &options);
    assert_eq!(run_on(&fleet, "a"), first);
    assert_eq!(files_in(&first, "cache"), cached);
    own.iter().for_each(|name| assert_eq!(fleet.contents(format!("disk/{name}")), "mine"));
}

#[test]
fn an_agent_that_moves_frees_the_room_that_it_took_before() {
    let mut fleet = Fleet::with_options("");
    fleet.save("input", noise(100_000));
    let apart = format!("--work-dir {}", fleet.path("new/disk").display());
    for (options, in_home) in [("", 1), (&apart, 0), ("", 1)] {
        fleet.add_agent("node", options);
        fleet.prints("submit --in {} -c 'test -s {}' input");
        fleet.stop_agent("node", Signal::TERM);
        let cached = [fleet.home(), fleet.path("new")].map(|root| files_in(&root, "cache").len());
        assert_eq!(cached, [in_home, 1 - in_home]);
    }
    assert_eq!(fs::read_dir(fleet.path("new/disk")).unwrap().count(), 0);
}

#[test]
fn the_setting_also_moves_the_local_clusters_scratch() {
    let sandbox = Sandbox::new();
    let settings = format!("[agent]\nwork-dir = {:?}\n", sandbox.path("disk"));
    sandbox.save(sandbox.home().join("config.toml"), settings);
    sandbox.prints("submit --out {} -c 'pwd >{}' place");
    assert!(sandbox.contents("place").contains("/disk/cluster-agent-"));
}

#[test]
fn a_work_dir_that_is_relative_or_cannot_be_made_is_refused() {
    let fleet = Fleet::with_options("");
    fleet.exits(2, "agent --work-dir disk").says("expected an absolute path");
    fleet.save("file", "");
    let line = format!("agent --work-dir {}", fleet.path("file").display());
    fleet.exits(2, &line).says("for --work-dir");
}

#[test]
fn doctor_checks_the_disk_of_a_work_dir_that_is_in_use_or_set() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node", &format!("--work-dir {}", fleet.path("disk").display()));
    let in_use = format!("free for {}/cluster-agent-", fleet.path("disk").display());
    assert!(fleet.prints("doctor").contains(&in_use));

    fleet.save("file", "");
    let settings = format!("[agent]\nwork-dir = {:?}\n", fleet.path("file/work"));
    fleet.save(fleet.home().join("config.toml"), settings);
    let report = fleet.exits(1, "doctor").stdout;
    assert!(report.contains("Not a directory") && report.contains("set --work-dir"), "{report}");
}

#[test]
fn a_folder_that_a_cleaner_has_removed_comes_back_private() {
    let mut fleet = Fleet::with_options("");
    fleet.save("input", noise(100_000));
    fleet.add_agent("node", &format!("--work-dir {}", fleet.path("disk").display()));
    let folder = fs::read_dir(fleet.path("disk")).unwrap().next().unwrap().unwrap().path();
    fs::remove_dir_all(fleet.path("disk")).unwrap();
    fleet.prints("submit --in {} -c 'test -s {}' input");
    assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o700);
}
