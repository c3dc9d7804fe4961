//! Programs that hold a connection for long, the Python package and `scale`, across takeovers.

use std::{env, fs, os::unix::fs::PermissionsExt};

use super::{
    faults::{Loss, lose_leader},
    *,
};

/// Calls without end, until told. Each has an argument and a result that are blobs, now and then.
const CALLS: &str = r#"
import itertools, pathlib, time
from cluster_batch import Executor

log, enough = pathlib.Path("ran").absolute(), pathlib.Path("enough")

def note(number: int, load: bytes) -> bytes:
    with log.open("a") as file:
        print(number, file=file)
    time.sleep(0.005)
    return load[::-1]

with Executor() as pool:
    for first in itertools.count(step=20):
        if enough.exists():
            break
        loads = {n: b"%d," % n * (1 if n % 10 else 30_000) for n in range(first, first + 20)}
        assert list(pool.map(note, loads, loads.values())) == [it[::-1] for it in loads.values()]
assert sorted(map(int, log.read_text().split())) == list(range(first))
"#;

#[test]
#[ignore = "needs PostgreSQL, MinIO and the environment that python/check makes"]
fn pythons_calls_each_run_once_and_return_whatever_takes_the_leader() {
    let source = env!("CARGO_MANIFEST_DIR");
    let mut pair = Pair::start();
    pair.add_agent("node1", "--slots 2");
    pair.save("calls.py", CALLS);
    let mut python = pair.program(format!("{source}/target/python-tools/bin/python"));
    python.args(["-B", "calls.py"]).env("PYTHONPATH", format!("{source}/python"));
    let mut script = Process::spawn(&mut python);
    let mut await_calls = |pair: &Pair| {
        let calls = || pair.contents("ran").lines().count();
        let before = calls();
        eventually("more calls have returned", || {
            assert!(!script.has_exited(), "{}", script.stderr());
            calls() > before + 40
        });
    };
    await_calls(&pair);
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        lose_leader(&mut pair, Loss::Signal(signal), &mut await_calls);
    }
    pair.save("enough", "");
    ended(script, 0);
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn scale_keeps_its_requests_and_asks_with_tokens_for_the_next_leader() {
    let mut pair = Pair::start();
    let sbatch = "case $* in *--test-only*) exit; esac
        name=$(echo \"$*\" | grep -o 'cluster-[0-9a-f]*-[0-9]* ' | head -1 | tr -d ' ')
        echo \"${name##*-}|PENDING|Priority|$name\" >>queue; echo ${name##*-}";
    for (name, script) in [("sbatch", sbatch), ("squeue", "cat queue"), ("scancel", ": >queue")] {
        let path = format!("bin/{name}");
        pair.save(&path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(pair.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    pair.save("queue", "");
    let path = format!("{}:{}", pair.path("bin").display(), env::var("PATH").unwrap());
    pair.export([("PATH", path)]);
    let scale = pair.begin("scale slurm --cpus 1 --max-nodes 2");
    let ask = |pair: &Pair, number: usize| {
        pair.prints("submit --detach --once -c true");
        eventually("it has asked", || scale.stderr().contains(&format!("as {number}")));
    };
    ask(&pair, 1);
    lose_leader(&mut pair, Loss::Signal(Signal::STOP), |pair| {
        ask(pair, 2);
        let queue = pair.contents("queue");
        let names: Vec<_> = queue.lines().map(|row| row.rsplit('|').next().unwrap()).collect();
        assert_eq!(names.len(), 2, "{queue}");
        let token = fs::read_to_string(pair.home().join(format!("scale/{}.token", names[1])));
        Sandbox::new().prints(&format!("join {} --name {}", token.unwrap(), names[1]));
    });
    scale.signal(Signal::TERM);
    ended(scale, 0);
    assert_eq!((pair.contents("queue"), pair.listed("token list")), (String::new(), Vec::new()));
}
