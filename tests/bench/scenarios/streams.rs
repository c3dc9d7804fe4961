//! Bulk data through tasks' standard output and input.

use std::fs::{self, File};

use super::{has_parallel, lines, parallel, submit, time_printing};
use crate::{
    data,
    harness::{Fleet, Sandbox},
    report::{Report, Target::*},
    timing::medians,
    usage::with_peak_mib,
};

pub fn output(report: &mut Report, rounds: usize) {
    let source = Sandbox::new();
    let big = source.path("big");
    data::write_random_megabytes(&big, 1_000);
    let print = |sandbox: &Sandbox| {
        let measured = with_peak_mib(|| submit(sandbox, &format!("-c cat '{}'", big.display())));
        assert_eq!(data::size(&sandbox.path("printed")), data::size(&big));
        measured
    };
    let [copy, local, remote, memory] = medians(rounds, || {
        let copy = data::time_copy_and_sync(&big);
        let (local, local_memory) = print(&Sandbox::new());
        let (remote, remote_memory) = print(&Fleet::with_agents(&[2]));
        [copy, local / copy, remote / copy, local_memory.max(remote_memory)]
    });
    report.note("cp and sync", copy, "s");
    report.check("local cluster over that", local, "times", AtMost(3.0));
    report.check("mTLS over that", remote, "times", AtMost(3.0));
    report.check("peak memory of the largest process", memory, "MiB", AtMost(100.0));
}

pub fn pipe(report: &mut Report, rounds: usize) {
    if !has_parallel(report) {
        return;
    }
    let (laptop, fleet) = (Sandbox::new(), Fleet::with_agents(&[2]));
    // Random, so that no block is like another; 100 MB.
    let record = |number| format!("{number:09},{:039}", fastrand::u128(..));
    laptop.save("records.txt", lines(2_000_000, record));
    let records = || File::open(laptop.path("records.txt")).unwrap();
    records().sync_all().unwrap();
    for filter in ["cat", "gzip -1"] {
        let ours = |sandbox: &Sandbox| {
            let mut command = sandbox.cluster(["submit", "--pipe", "-k", "-c", filter]);
            time_printing(sandbox, command.stdin(records()))
        };
        let [theirs, local, remote] = medians(rounds, || {
            let mut command = parallel(&laptop);
            command.args(["--pipe", "-k", "-j2", filter]).stdin(records());
            let theirs = time_printing(&laptop, &mut command);
            [theirs, theirs / ours(&laptop), theirs / ours(&fleet)]
        });
        let printed = |sandbox: &Sandbox| fs::read(sandbox.path("printed")).unwrap();
        assert!(
            filter != "cat" || printed(&laptop) == fs::read(laptop.path("records.txt")).unwrap()
        );
        report.note(&format!("{filter}: GNU parallel on 100 MB"), theirs, "s");
        report.check(
            &format!("{filter}: local cluster's rate over that"),
            local,
            "times",
            AtLeast(1.0),
        );
        report.note(&format!("{filter}: the rate with mTLS over that"), remote, "times");
    }
}
