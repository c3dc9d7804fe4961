//! Tasks in cgroups, on a kernel that has all of version 2.

use crate::harness::guest::Guest;

const FACTS: &str = "\
crowded: */
session/terminal: */
roots: */
marked: agent/
three tasks: ::/ours/worker--
brief peak: it needed more than the 32 MiB that --mem allows, and no more of the line
with more: attempt 2
after another's files: fits
resident: it needed more than the 32 MiB that --mem allows
peak of two: 2
root's process after cancel: 137
root's process after worker: 137
container: it needed more than the 160 MiB that --mem allows, 0 left
next container: inside
next task: runs
in the end: agent/
";

#[test]
#[ignore = "needs root, podman and qemu"]
fn only_a_delegated_cgroup_is_used_and_there_the_kernel_limits_counts_and_kills() {
    assert_eq!(Guest::new("node/cgroups.sh", &[]).run(), FACTS);
}
