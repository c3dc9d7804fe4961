//! Input that is still being produced, blocks of input, and the pace of starts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use super::*;

#[test]
fn each_item_of_a_stream_runs_as_it_arrives() {
    let sandbox = Sandbox::new();
    let (process, mut producer) = sandbox.begin_piped("submit -c touch");
    for item in ["a", "b"] {
        writeln!(producer, "{item}").unwrap();
        eventually("the item has run", || sandbox.path(item).exists());
    }
    drop(producer);
    printed(process.finish());
}

#[test]
fn a_bad_line_in_a_stream_cancels_the_job() {
    let sandbox = Sandbox::new();
    let (process, mut producer) = sandbox.begin_piped("submit");
    producer.write_all(b"touch started; sleep 600\n").unwrap();
    eventually("the first line runs", || sandbox.path("started").exists());
    producer.write_all(b"\0").unwrap();
    assert_refused(process.finish(), "standard input, line 2");
    assert_eq!(sandbox.job("last")["state"], "cancelled");
}

#[test]
fn an_endless_producer_is_held_back() {
    let sandbox = Sandbox::new();
    let (process, mut producer) = sandbox.begin_piped("submit -j1 -c sleep");
    let written = Arc::new(AtomicU64::new(0));
    let counter = written.clone();
    let producing = thread::spawn(move || {
        while producer.write_all("600\n".repeat(1_000).as_bytes()).is_ok() {
            counter.fetch_add(1_000, Ordering::Relaxed);
        }
    });
    eventually("a task runs", || sandbox.job("last")["tasks"]["running"] == 1);
    eventually("the producer has to wait", || {
        let before = written.load(Ordering::Relaxed);
        thread::sleep(Duration::from_secs(2));
        written.load(Ordering::Relaxed) == before
    });
    assert!(written.load(Ordering::Relaxed) < 2_000_000);
    assert_eq!(sandbox.job("last")["state"], "running");
    sandbox.prints("cancel last");
    assert_eq!(process.finish().status.code(), Some(1));
    producing.join().unwrap();
}

fn compresses_in_blocks(sandbox: &Sandbox) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut data: Vec<u8> = (0..200_000).flat_map(|n| format!("line {n}\n").into_bytes()).collect();
    data.extend((0..1_000_000).map(|_| random.u8(..)).chain(vec![0; 500_000]));
    let compressed = submit(sandbox, "--pipe --block 200k -k -c 'gzip -1'", &data);
    assert!(compressed.status.success(), "{}", text(&compressed.stderr));
    assert!(feed(&mut Command::new("gunzip"), compressed.stdout).stdout == data);
    assert!(sandbox.job("last")["tasks"]["succeeded"].as_u64().unwrap() > 15);
}

#[test]
fn blocks_compressed_in_order_make_a_correct_file() {
    compresses_in_blocks(&Sandbox::new());
}

#[test]
fn blocks_compressed_across_a_fleet_make_a_correct_file() {
    compresses_in_blocks(&Fleet::with_agents(&[1, 1]));
}

#[test]
fn max_running_holds_across_nodes() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let task =
        "'echo + >>log; until [ $(wc -l <log) -ge 3 ]; do sleep 0.01; done; echo - >>log # {}'";
    printed(submit(&fleet, &format!("-j 8 --max-running 3 -c {task}"), "x\n".repeat(24)));
    let log = fs::read_to_string(fleet.path("log")).unwrap();
    let running = log.lines().scan(0, |running, event| {
        *running += if event == "+" { 1 } else { -1 };
        Some(*running)
    });
    assert_eq!((running.max(), log.lines().count()), (Some(3), 48));
}

#[test]
fn delay_spaces_out_the_starts() {
    let sandbox = Sandbox::new();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let submitted = now();
    let starts = printed(submit(&sandbox, "-k -j 4 --delay 0.25", "date +%s.%N\n".repeat(4)));
    assert_eq!(starts.lines().count(), 4);
    // Load can make any start later, but none earlier.
    for (start, earlier) in starts.lines().zip(0..) {
        assert!(start.parse::<f64>().unwrap() >= submitted + 0.25 * f64::from(earlier), "{starts}");
    }
}
