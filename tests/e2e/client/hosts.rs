//! Faults of whole hosts: a cut cable between network namespaces, and a full disk.

use super::*;
use crate::rig::{self, Host};

/// A coordinator and two one-slot agents, each on a host of its own.
struct Site {
    _processes: [Process; 3],
    hosts: [Host; 3],
    sandbox: Sandbox,
}

impl Site {
    /// `prepare` is given each host before anything runs there.
    fn new(options: &str, prepare: impl FnOnce(&Sandbox, &[Host; 3])) -> Self {
        let (hosts, sandbox) = (rig::hosts().unwrap(), Sandbox::new());
        sandbox.prints(&format!("init --address {}:7447", hosts[0].address()));
        prepare(&sandbox, &hosts);
        let lines = [
            &format!("coordinator {options}"),
            "agent --name node1 --slots 1",
            "agent --name node2 --slots 1",
        ];
        let start =
            |host: usize| Process::spawn(&mut hosts[host].enter(&sandbox.line(lines[host])));
        let site = Self { _processes: [0, 1, 2].map(start), hosts, sandbox };
        site.await_nodes("\"connected\":true", 2);
        site
    }

    /// Runs on the coordinator's host.
    fn begin(&self, line: &str) -> Process {
        Process::spawn(self.hosts[0].enter(&self.sandbox.line(line)).stdin(Stdio::null()))
    }

    fn await_nodes(&self, having: &str, count: usize) {
        eventually(&format!("{count} nodes have {having}"), || {
            text(&self.begin("nodes --json").finish().stdout).matches(having).count() == count
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_that_is_cut_off_loses_its_task_and_rejoins_by_itself() {
    let site = Site::new("--agent-timeout 4", |_, _| {});
    let submit = site.begin(&format!("submit -k -c {GATED} a b"));
    let starts = site.sandbox.await_starts(2);
    let cut_off = starts.iter().find(|start| start.node == "node1").unwrap();
    site.hosts[1].cut().unwrap();
    site.sandbox.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    site.await_nodes("\"state\":\"lost\"", 1);

    site.hosts[1].restore().unwrap();
    assert_eq!(ended(site.begin("submit --on node1 -c echo back"), 0).stdout, "back\n");
    assert_eq!(site.sandbox.started_items().len(), 3);
    assert_eq!(site.sandbox.starts()[2].item, cut_off.item);
    assert!(!ended(site.begin("tasks 1"), 0).stdout.contains("node1"));
    assert_eq!(ended(site.begin("logs 1"), 0).stdout, "a\nb\n");
}

#[test]
#[ignore = "needs root"]
fn a_cut_shorter_than_the_timeout_repeats_nothing() {
    let site = Site::new("", |_, _| {});
    let submit = site.begin(&format!("submit -k -c {GATED} a b c d"));
    let starts = site.sandbox.await_starts(2);
    site.hosts[0].cut().unwrap();
    site.sandbox.open_gate();
    eventually("the tasks end", || !starts.iter().any(|start| is_alive(start.pid)));
    site.hosts[0].restore().unwrap();
    assert_eq!(ended(submit, 0).stdout, "a\nb\nc\nd\n");
    assert_eq!(site.sandbox.started_items(), ["a", "b", "c", "d"]);
}

/// Gives a host a disk of 8 MiB at this folder of the home.
fn mount_small_disk(sandbox: &Sandbox, host: &Host, folder: &str) {
    let folder = sandbox.home().join(folder);
    fs::create_dir_all(&folder).unwrap();
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", "size=8m,mode=700", "small"]).arg(folder);
    ended(Process::spawn(&mut host.enter(&mount)), 0);
}

#[test]
#[ignore = "needs root"]
fn a_node_whose_disk_fills_under_output_is_named_and_another_takes_over() {
    let site = Site::new("", |sandbox, hosts| mount_small_disk(sandbox, &hosts[1], "hosts"));
    let failed = ended(site.begin("submit --on node1 -c 'head -c {} /dev/zero' 12M"), 1);
    failed.says("node1").says("No space left").says(site.sandbox.home().to_str().unwrap());
    let printed = ended(site.begin("submit -c 'head -c {} /dev/zero' 12M 12M"), 0);
    assert_eq!(printed.stdout.len(), 24 << 20);
}

#[test]
#[ignore = "needs root"]
fn a_coordinator_whose_disk_fills_says_so_and_claims_no_success() {
    let small = |sandbox: &Sandbox, hosts: &[Host; 3]| {
        mount_small_disk(sandbox, &hosts[0], "coordinator/store");
    };
    let site = Site::new("", small);
    let submit = site.begin("submit -c 'head -c {} /dev/zero' 12M");
    ended(submit, 1).says("space").says("coordinator");
    assert_eq!(ended(site.begin("submit -c echo small"), 0).stdout, "small\n");
}
