//! What becomes of a job when its submitter is interrupted, killed or asleep.

use cluster_proto::{
    pb::{self, get_job_request::Job::Selector, jobs_client::JobsClient},
    transport::Dialer,
};
use rustix::pty::{self, OpenptFlags};

use super::*;

#[test]
fn an_interrupt_cancels_the_job_and_returns_once_its_processes_are_dead() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let sandbox = Sandbox::new();
        let submit = sandbox.begin(&format!("submit -j2 -c {GATED} a b c"));
        let starts = sandbox.await_starts(2);
        submit.signal(signal);
        ended(submit, code);
        assert!(!starts.iter().any(|start| is_alive(start.pid)));
        assert_eq!(sandbox.job("last")["state"], "cancelled");
        assert_eq!(sandbox.started_items(), ["a", "b"]);
    }
}

#[test]
fn an_interrupt_works_while_nobody_reads_the_output() {
    let sandbox = Sandbox::new();
    let (_reader, writer) = std::io::pipe().unwrap();
    sandbox.save("jobs", "seq 2000000\nsleep 600\n");
    let submit = sandbox.begin_into("submit -j2 jobs", writer);
    eventually("there is output", || sandbox.job("last")["tasks"]["succeeded"] == 1);
    submit.signal(Signal::TERM);
    ended(submit, 143);
    assert_eq!(sandbox.job("last")["state"], "cancelled");
}

#[test]
fn a_closed_standard_output_cancels_the_job() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "echo a\nsleep 600\n");
    let (_, writer) = std::io::pipe().unwrap();
    ended(sandbox.begin_into("submit -j2 jobs", writer), 141);
    assert_eq!(sandbox.job("last")["state"], "cancelled");
}

#[test]
fn after_a_hang_up_or_a_kill_the_job_goes_on_and_wait_finds_it() {
    for signal in [Signal::HUP, Signal::KILL] {
        let sandbox = Sandbox::new();
        let submit = sandbox.begin(&format!("submit -j1 -c {GATED} a b"));
        sandbox.await_starts(1);
        submit.signal(signal);
        assert!(!submit.finish().status.success());
        sandbox.open_gate();
        assert_eq!(sandbox.prints("wait last"), "a\nb\n");
        assert_eq!(sandbox.started_items(), ["a", "b"]);
    }
}

#[test]
fn interrupting_wait_only_stops_waiting() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "echo a\nuntil [ -e gate ]; do sleep 0.02; done\n");
    sandbox.prints("submit --detach -j2 jobs");
    let wait = sandbox.begin("wait last");
    eventually("it is waiting", || wait.stdout() == "a\n");
    wait.signal(Signal::INT);
    ended(wait, 130);
    sandbox.open_gate();
    sandbox.prints("wait last");
}

#[test]
fn a_tied_job_is_cancelled_when_its_submitter_is_killed() {
    let sandbox = Sandbox::new();
    let submit = sandbox.begin(&format!("submit --tied -c {GATED} a"));
    let starts = sandbox.await_starts(1);
    submit.signal(Signal::KILL);
    sandbox.exits(1, "wait last").says("tied");
    assert_eq!(sandbox.job("last")["state"], "cancelled");
    assert!(!is_alive(starts[0].pid));
}

#[test]
fn a_submitter_that_dies_before_its_last_item_leaves_a_job_cut_short() {
    let sandbox = Sandbox::new();
    let (submit, mut items) = sandbox.begin_piped("submit -c echo");
    writeln!(items, "a").unwrap();
    eventually("the item has run", || submit.stdout() == "a\n");
    submit.signal(Signal::KILL);
    assert_eq!(sandbox.exits(1, "wait last").says("cut short").stdout, "a\n");
    assert_eq!(sandbox.job("last")["state"], "failed");
}

#[test]
fn a_submitter_that_slept_until_its_job_was_cut_short_carries_on() {
    let mut fleet = Fleet::with_agents(&[1]);
    let (submit, mut items) = fleet.begin_piped("submit -c echo");
    writeln!(items, "a").unwrap();
    eventually("the item has run", || submit.stdout() == "a\n");
    submit.signal(Signal::STOP);
    // This ends its connection, as a long sleep would.
    fleet.restart_coordinator(Signal::KILL);
    eventually("the job is cut short", || fleet.job("last")["state"] == "failed");
    submit.signal(Signal::CONT);
    writeln!(items, "b").unwrap();
    drop(items);
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
}

#[tokio::test]
async fn a_woken_submitter_that_repeats_its_last_items_hears_that_the_job_takes_more() {
    let fleet = Fleet::with_agents(&[1]);
    let (submit, mut items) = fleet.begin_piped("submit -c echo");
    writeln!(items, "a").unwrap();
    eventually("the item has run", || submit.stdout() == "a\n");
    submit.signal(Signal::KILL);
    eventually("the job is cut short", || fleet.job("last")["state"] == "failed");

    let channel = Dialer::tls(fleet.home().join("identity")).connect().await.unwrap();
    let mut jobs = JobsClient::new(channel);
    let last = pb::GetJobRequest { job: Some(Selector("last".to_owned())) };
    let (job, items) = (jobs.get_job(last).await.unwrap().into_inner().key, vec![<_>::default()]);
    let again = pb::AddItemsRequest { job, first_task: 1, items, open: true, hold_back: false };
    let reply = jobs.add_items(again).await.unwrap().into_inner();
    assert_eq!((reply.open, reply.tasks.unwrap().total), (true, 1));
}

#[test]
fn a_second_interrupt_leaves_at_once() {
    let fleet = Fleet::with_agents(&[1]);
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    fleet.await_starts(1);
    fleet.coordinator().signal(Signal::STOP);
    submit.signal(Signal::INT);
    eventually("it tries to cancel", || submit.stderr().contains("cancelling"));
    submit.signal(Signal::INT);
    ended(submit, 130);
    fleet.coordinator().signal(Signal::CONT);
}

#[test]
fn an_interrupt_prints_the_output_that_waited_for_its_turn() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "sleep 600\necho b\n");
    let submit = sandbox.begin("submit -k -j2 jobs");
    eventually("one has ended", || sandbox.job("last")["tasks"]["succeeded"] == 1);
    submit.signal(Signal::TERM);
    assert_eq!(ended(submit, 143).stdout, "b\n");
}

#[test]
fn wait_keeps_the_order_that_the_submitter_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "until [ -e gate ]; do sleep 0.02; done; echo a\necho b\n");
    let submit = sandbox.begin("submit -k -j2 jobs");
    eventually("one has ended", || sandbox.job("last")["tasks"]["succeeded"] == 1);
    drop(submit);
    sandbox.open_gate();
    assert_eq!(sandbox.prints("wait last"), "a\nb\n");
}

#[test]
fn ctrl_c_also_stops_the_script_that_submitted() {
    let sandbox = Sandbox::new();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = fs::File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    let script = format!("cluster submit -c {GATED} a; touch went-on");
    let mut shell = sandbox.program("env");
    // A test run in the background ignores SIGINT, and so would the shell.
    shell.args(["--default-signal", "setsid", "-c", "bash", "-c", &script]);
    let shell = Process::spawn(shell.stdin(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap()));
    sandbox.await_starts(1);
    keyboard.write_all(b"\x03").unwrap();
    shell.finish();
    assert_eq!(sandbox.job("last")["state"], "cancelled");
    assert!(!sandbox.path("went-on").exists());
}
