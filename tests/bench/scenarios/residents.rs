//! Tasks that start no process: lines for a resident command, and calls of a Python function.

use std::{fs, process::Command};

use super::{lines, submit, time_printing};
use crate::{
    harness::{Fleet, Sandbox},
    report::{Report, Target::*},
    timing::{in_any_order, medians},
};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

pub fn lines_for_cat(report: &mut Report, rounds: usize) {
    const ITEMS: usize = 100_000;
    const SPAWNS: usize = 3_000;
    let items = lines(ITEMS, |number| number.to_string());
    let ours = |sandbox: &Sandbox| {
        sandbox.save("items", &items);
        let seconds = submit(sandbox, "--resident -k -c cat :::: items");
        assert!(sandbox.contents("printed") == items, "the answers differ");
        ITEMS as f64 / seconds
    };
    let xargs = || {
        let sandbox = Sandbox::new();
        sandbox.save("items", "x\n".repeat(SPAWNS));
        let mut xargs = sandbox.program("xargs");
        xargs.args(["-P2", "-I{}", "-a", "items", "/bin/true"]);
        SPAWNS as f64 / time_printing(&sandbox, &mut xargs)
    };
    let [xargs, local, remote, local_ratio, remote_ratio] = medians(rounds, || {
        let on_fleet = || ours(&Fleet::with_agents(&[2]));
        let [xargs, local, remote] = in_any_order([&xargs, &|| ours(&Sandbox::new()), &on_fleet]);
        [xargs, local, remote, local / xargs, remote / xargs]
    });
    report.note("xargs -P2 /bin/true", xargs, "tasks/s");
    report.note("local cluster", local, "tasks/s");
    report.note("mTLS, an agent of 2 slots", remote, "tasks/s");
    report.check("local cluster over xargs", local_ratio, "times", AtLeast(10.0));
    report.note("mTLS over xargs", remote_ratio, "times");
}

pub fn python(report: &mut Report, rounds: usize) {
    if !has_modules(report, "cloudpickle") {
        return;
    }
    let [pool, ours, ratio, pool_latency, latency] = medians(rounds, || {
        let [pool, ours] = in_any_order([&|| figure("rate", "pool"), &|| figure("rate", "ours")]);
        [pool, ours, ours / pool, figure("latency", "pool"), figure("latency", "ours")]
    });
    report.note("ProcessPoolExecutor(2)", pool, "calls/s");
    report.note("local cluster", ours, "calls/s");
    report.check("local cluster over the pool", ratio, "times", AtLeast(1.0));
    report.note("one call in the pool", pool_latency, "ms");
    report.check("one call", latency, "ms", AtMost(5.0));
}

pub fn python_million(report: &mut Report, _: usize) {
    if has_modules(report, "cloudpickle") {
        let growth = figure("growth", "1000000");
        report.check("growth of Python after the first tenth", growth, "MiB", AtMost(10.0));
    }
}

pub fn python_beside_ray(report: &mut Report, rounds: usize) {
    if !rustix::process::geteuid().is_root() {
        return report.skip("root, to keep Ray off the network");
    }
    if !has_modules(report, "cloudpickle ray") {
        return;
    }
    let [ray, ratio] = medians(rounds, || {
        let [ray, ours] = in_any_order([&rate_of_ray, &|| figure("rate", "ours")]);
        [ray, ours / ray]
    });
    report.note("Ray", ray, "calls/s");
    report.check("local cluster over Ray", ratio, "times", AtLeast(3.0));
}

/// It has only loopback, and all that it starts ends with it.
fn rate_of_ray() -> f64 {
    let sandbox = Sandbox::new();
    let set_up = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost";
    let mut command = sandbox.program("unshare");
    command.args(["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]);
    command.args([&format!("{set_up} && \"$@\""), "sh", "python3"]);
    printed_by(&sandbox, command, ["rate", "ray"])
}

fn figure(name: &str, contender: &str) -> f64 {
    let sandbox = Sandbox::with_slots(2);
    printed_by(&sandbox, sandbox.program("python3"), [name, contender])
}

fn printed_by(sandbox: &Sandbox, mut python: Command, arguments: [&str; 2]) -> f64 {
    python.arg(format!("{CHECKOUT}/tests/bench/python/calls.py")).args(arguments);
    time_printing(sandbox, python.env("PYTHONPATH", format!("{CHECKOUT}/python")));
    let printed = fs::read_to_string(sandbox.path("printed")).unwrap();
    printed.lines().last().unwrap().parse().unwrap()
}

/// Says so if one is missing. It imports none of them.
fn has_modules(report: &Report, names: &str) -> bool {
    let script =
        "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
    let status = Command::new("python3").args(["-c", script]).args(names.split(' ')).status();
    let has_all = status.is_ok_and(|status| status.success());
    if !has_all {
        report.skip(&format!("a python3 on PATH with these: {names}"));
    }
    has_all
}
