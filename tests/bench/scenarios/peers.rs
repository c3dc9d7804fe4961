//! One shared file to many nodes, which pass it on to each other.

use std::process::Command;

use super::files::LINKS_NEED;
use crate::{
    data::write_random_megabytes,
    harness::{Process, Sandbox, eventually},
    report::{Report, Target::*},
    rig::{self, Host},
    timing::{medians, time},
};

const NODES: usize = 8;
const MEGABITS: u32 = 100;
const MEGABYTES: usize = 100;

/// The submitter is on the coordinator's host, so all that crosses that link is for the nodes.
pub fn shared_file(report: &mut Report, rounds: usize) {
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    let (hosts, head) = (rig::hosts::<{ NODES + 1 }>().unwrap(), Sandbox::new());
    let on = |host: &Host, line: &str| -> Command { host.enter(&head.line(line)) };
    head.prints(&format!("init --address {}:7447", hosts[0].address()));
    let _coordinator = Process::spawn(&mut on(&hosts[0], "coordinator"));
    let agent = |number: usize| {
        Process::spawn(&mut on(&hosts[number], &format!("agent --name node{number} --slots 1")))
    };
    let _agents: Vec<Process> = (1..=NODES).map(agent).collect();
    let listed = || Process::spawn(&mut on(&hosts[0], "nodes --json")).finish().stdout;
    eventually("the agents are connected", || {
        listed().iter().filter(|byte| **byte == b'\n').count() == NODES
    });
    hosts.iter().for_each(|host| host.limit(MEGABITS).unwrap());

    let send_to = |nodes: usize| {
        write_random_megabytes(&head.path("input"), MEGABYTES);
        let before: Vec<u64> = hosts.iter().map(|host| host.bytes_crossed().unwrap()).collect();
        let items = "x ".repeat(nodes);
        let job = format!("submit -j1 --shared input -c 'test -s input #{{}}' {items}");
        let seconds = time(&mut on(&hosts[0], &job));
        let copies = |host: usize| {
            (hosts[host].bytes_crossed().unwrap() - before[host]) as f64 / (MEGABYTES as f64 * 1e6)
        };
        assert_eq!((1..=NODES).filter(|host| copies(*host) >= 1.0).count(), nodes);
        (seconds, copies(0))
    };
    let [one, slower, copies] = medians(rounds, || {
        let [(one, _), (all, copies)] = [1, NODES].map(send_to);
        [one, all / one, copies]
    });
    report.note("to one node", one, "s");
    report.check("to 8 nodes, over that", slower, "times", AtMost(4.5));
    report.check("on the coordinator's link, with headers", copies, "copies", AtMost(2.0));
}
