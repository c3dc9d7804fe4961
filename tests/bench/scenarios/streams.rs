//! Bulk data through tasks' standard output and input.

use std::fs::{self, File};

use super::{has_parallel, lines, parallel, submit, time_printing};
use crate::{
    data,
    harness::{Fleet, Sandbox},
    report::{Report, Target::*},
    timing::{in_any_order, medians},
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
    let (laptop, baseline, fleet) = (Sandbox::new(), Sandbox::new(), Fleet::with_agents(&[2]));
    // Random, so that no block is like another; 100 MB.
    let record = |number| format!("{number:09},{:039}", fastrand::u128(..));
    laptop.save("records.txt", lines(2_000_000, record));
    let records = || File::open(laptop.path("records.txt")).unwrap();
    records().sync_all().unwrap();
    // With `cat`, a block's output would be its input, and need no upload.
    for filter in ["tr 0-9 a-j", "gzip -1"] {
        let ours = |sandbox: &Sandbox| {
            let mut command = sandbox.cluster(["submit", "--pipe", "-k", "-c", filter]);
            time_printing(sandbox, command.stdin(records()))
        };
        let theirs = |options: &[&str]| {
            let mut command = parallel(&baseline);
            command.args(options).args(["-k", "-j2", filter]).stdin(records());
            time_printing(&baseline, &mut command)
        };
        let file = laptop.path("records.txt");
        let [stream, parts, local, remote, local_parts] = medians(rounds, || {
            let [stream, parts, local, remote] = in_any_order([
                &|| theirs(&["--pipe"]),
                &|| theirs(&["--pipepart", "--block", "-1", "-a", file.to_str().unwrap()]),
                &|| ours(&laptop),
                &|| ours(&fleet),
            ]);
            [stream, parts, stream / local, stream / remote, parts / local]
        });
        let printed = |sandbox: &Sandbox| fs::read(sandbox.path("printed")).unwrap();
        assert!(filter == "gzip -1" || printed(&laptop) == printed(&baseline));
        let label = |what: &str| format!("{filter}: {what}");
        report.note(&label("GNU parallel --pipe on 100 MB"), stream, "s");
        report.note(&label("GNU parallel --pipepart"), parts, "s");
        report.check(&label("local cluster's rate over --pipe"), local, "times", AtLeast(1.0));
        report.note(&label("the rate with mTLS over --pipe"), remote, "times");
        report.note(&label("local cluster's rate over --pipepart"), local_parts, "times");
    }
}
