//! What the cluster costs when there is little or nothing to do.

use std::{thread, time::Duration};

use super::submit;
use crate::{
    harness::{Fleet, Sandbox, Signal},
    report::{Report, Target::*},
    timing::{medians, time_of},
    usage,
};

pub fn latency(report: &mut Report, rounds: usize) {
    let one_task = |sandbox: &Sandbox| 1e3 * submit(sandbox, "-c /bin/true 1");
    let [cold] = medians(5 * rounds, || [one_task(&Sandbox::new())]);
    report.check("local cluster, from cold in a new home", cold, "ms", AtMost(100.0));

    let (laptop, fleet) = (Sandbox::new(), Fleet::with_agents(&[2]));
    for (name, sandbox) in [("local cluster", &laptop), ("mTLS", &*fleet)] {
        one_task(sandbox);
        let [rested] = medians(5 * rounds, || {
            thread::sleep(Duration::from_millis(100));
            [one_task(sandbox)]
        });
        let [hurried] = medians(30 * rounds, || [one_task(sandbox)]);
        report.check(&format!("{name}, running"), rested, "ms", AtMost(6.0));
        report.check(&format!("{name}, back to back"), hurried, "ms", AtMost(6.0));
    }
}

pub fn idle(report: &mut Report, _rounds: usize) {
    let mut fleet = Fleet::with_agents(&[2]);
    // Workers start when they are first needed.
    fleet.prints("submit -c sleep 0.2 0.2");
    let agent = fleet.agent("node1").pid();
    let [first, second] = usage::children(agent).try_into().expect("two workers");
    let total = |measure: fn(u32) -> f64| measure(agent) + measure(first) + measure(second);

    let before = total(usage::cpu_seconds);
    let seconds = time_of(|| thread::sleep(Duration::from_secs(10)));
    let percent = 100.0 * (total(usage::cpu_seconds) - before) / seconds;
    report.check("CPU over 10 s", percent, "% of one", AtMost(0.5));

    // The coordinator would otherwise bear a share of the program's pages.
    fleet.stop_coordinator(Signal::TERM);
    report.check("memory in all (PSS)", total(usage::proportional_mib), "MiB", AtMost(20.0));
}
