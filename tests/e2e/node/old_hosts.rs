//! Hosts that lack something: the system calls that came after Linux 4.18, or file locks.
#![allow(unsafe_code, reason = "a seccomp filter has no safe wrapper")]

use std::{ops::RangeInclusive, thread};

use libc::{BPF_ABS, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::*;

/// On every architecture, these numbers belong to Linux 5.1 and later.
const NEWER_CALLS: RangeInclusive<u32> = 424..=u32::MAX;
const FLOCK: RangeInclusive<u32> = libc::SYS_flock as u32..=libc::SYS_flock as u32;

/// Runs `test` on a thread for which, as for all that it starts, these calls fail.
fn with_failing(calls: RangeInclusive<u32>, error: i32, test: impl FnOnce() + Send) {
    let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGE, 0, 2, *calls.start()),
        step(BPF_JMP | BPF_JGT, 1, 0, *calls.end()),
        step(BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        step(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let confined = move || {
        rustix::thread::set_no_new_privs(true).unwrap();
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the program and its steps outlive the call, which only reads them.
        let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(set, 0);
        test();
    };
    thread::scope(|scope| drop(scope.spawn(confined)));
}

#[test]
fn without_newer_system_calls_tasks_inherit_no_stray_descriptor() {
    with_failing(NEWER_CALLS, libc::ENOSYS, || {
        let fleet = Fleet::with_agents(&[]);
        let _agent = fleet.shell("exec cluster agent --name node 37</dev/null");
        fleet.prints("submit -c 'test ! -e /proc/self/fd/{}' 37");
    });
}

#[test]
fn without_newer_system_calls_files_and_limits_work() {
    with_failing(NEWER_CALLS, libc::ENOSYS, || {
        let sandbox = Sandbox::new();
        sandbox.save("model", "m".repeat(100_000));
        sandbox.save("item", "i".repeat(100_000));
        sandbox.prints("submit --shared model --in {} --out out -c 'cat model {} >out' item");
        assert_eq!(sandbox.contents("out").len(), 200_000);
        sandbox.save("jobs", "(head -c 100M /dev/zero; sleep 600) | tail\n");
        sandbox.exits(1, "submit --mem 30M jobs").says("--mem allows 30 MiB");
    });
}

#[test]
fn a_home_without_locks_is_refused_with_what_to_do() {
    let (sandbox, fleet) = (Sandbox::new(), Fleet::with_agents(&[]));
    with_failing(FLOCK, libc::ENOSYS, || {
        sandbox.exits(1, "submit -c echo a").says("set CLUSTER_HOME");
        fleet.exits(2, "agent").says("set CLUSTER_HOME");
    });
}

#[test]
fn an_agent_that_finds_its_home_stale_exits_so_that_it_is_started_again() {
    let fleet = Fleet::with_agents(&[]);
    with_failing(FLOCK, libc::ESTALE, || drop(fleet.exits(1, "agent").says("Stale")));
}

#[test]
fn a_home_too_long_for_the_store_is_refused_with_what_to_do() {
    let sandbox = Sandbox::new();
    let long = sandbox.path(format!("{}/", "long".repeat(50)).repeat(3));
    let submit = Process::spawn(sandbox.line("submit -c echo a").env("CLUSTER_HOME", long));
    ended(submit, 3).says("CLUSTER_HOME");
}
