//! One large file over a slow link: compressed where that pays, and passed on while it arrives.

use std::{fs, path::Path, process::Command};

use super::files::LINKS_NEED;
use crate::{
    data::{self, write_random_megabytes as random, write_text_megabytes as text},
    harness::{Fleet, Sandbox},
    remote::RemoteFleet,
    report::{Report, Target::*},
    timing::{in_any_order, medians, time},
};

const MEGABITS: u32 = 100;
const MEGABYTES: usize = 100;
/// With the headers of TCP, IP and Ethernet on each packet.
const SECONDS_ON_THE_LINK: f64 = MEGABYTES as f64 * 8.0 / MEGABITS as f64 * 1514.0 / 1448.0;

type Write = fn(&Path, usize);

/// Random bytes always travel plain, so they take as long as text would without compression.
pub fn compression(report: &mut Report, rounds: usize) {
    let [on_loopback] = medians(rounds, || {
        let on_loopback = |write: Write| {
            let fleet = Fleet::with_agents(&[1]);
            write(&fleet.path("input"), 10 * MEGABYTES);
            time(&mut fleet.line(INWARD))
        };
        let [text, random] = in_any_order([&|| on_loopback(text), &|| on_loopback(random)]);
        [text / random]
    });
    report.check("loopback: text's time over random bytes'", on_loopback, "times", AtMost(1.05));
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    let fleet = RemoteFleet::start("");
    fleet.limit_links(MEGABITS);
    let [inward, outward, plain] = medians(rounds, || {
        let [[text_in, text_out], [random_in, random_out]] =
            [text, random].map(|write| there_and_back(&fleet.head, write, |job| fleet.line(job)));
        [
            random_in / text_in,
            random_out / text_out,
            random_in.max(random_out) / SECONDS_ON_THE_LINK,
        ]
    });
    report.check("to the node: text's rate over random bytes'", inward, "times", AtLeast(2.5));
    report.check("from the node", outward, "times", AtLeast(2.5));
    report.check("random bytes, over the bare link's time", plain, "times", AtMost(1.05));
}

/// Stored whole before it is passed on, a file would take twice the time of one link.
pub fn streaming(report: &mut Report, rounds: usize) {
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    let fleet = RemoteFleet::start("");
    fleet.limit_links(MEGABITS);
    let [inward, outward] = medians(rounds, || {
        let seconds = there_and_back(&fleet.head, random, |job| fleet.line_from_afar(job));
        seconds.map(|seconds| seconds / SECONDS_ON_THE_LINK)
    });
    report.check("to the node, over one link's time", inward, "times", AtMost(1.2));
    report.check("from the node, over that", outward, "times", AtMost(1.2));
}

const INWARD: &str = "submit --in {} -c 'test -s {}' input";

/// The seconds that new bytes take to a node, and others from one.
fn there_and_back(head: &Sandbox, write: Write, line: impl Fn(&str) -> Command) -> [f64; 2] {
    // Unlike the head's folder, the nodes see this one.
    let on_node = Sandbox::new();
    write(&head.path("input"), MEGABYTES);
    write(&on_node.path("made"), MEGABYTES);
    let outward =
        format!("submit --out {{}} -c 'cp {} {{}}' output", on_node.path("made").display());
    let seconds = [INWARD, &outward].map(|job| time(&mut line(job)));
    assert_eq!(data::size(&head.path("output")), data::size(&on_node.path("made")));
    fs::remove_file(head.path("output")).unwrap();
    seconds
}
