//! Objects on both ends of a job, which must not cross the coordinator's link.

use std::{net::SocketAddr, process::Command};

use super::files::LINKS_NEED;
use crate::{
    harness::{
        Process, Sandbox,
        bucket_server::{bucket_variables, minio},
        ended, eventually,
    },
    report::{Report, Target::*},
    rig,
    timing::{medians, time},
    usage::with_peak_mib,
};

const OBJECTS: usize = 4;
const MEGABYTES: usize = 250;

/// The coordinator, the submitter, the S3 server and two nodes each have a host.
pub fn traffic(report: &mut Report, rounds: usize) {
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    if Command::new("minio").arg("--version").output().is_err() {
        return report.skip("MinIO, as the S3 server");
    }
    let [head, desk, storage, nodes @ ..] = rig::hosts::<5>().unwrap();
    let (mut home, drive) = (Sandbox::new(), Sandbox::new());
    let address = SocketAddr::from((storage.address(), 9000));
    home.export(bucket_variables(address));
    let mut processes = vec![Process::spawn(&mut storage.enter(&minio(&drive.path(""), address)))];
    home.prints(&format!("init --address {}:7447", head.address()));
    processes.push(Process::spawn(&mut head.enter(&home.line("coordinator"))));
    let line = |line: &str| desk.enter(&home.line(line));
    let begin = |text: &str| Process::spawn(&mut line(text));
    eventually("the coordinator answers", || begin("nodes").finish().status.success());
    for (host, number) in nodes.iter().zip(1..) {
        let agent = home.line(&format!("agent --slots 1 --name node{number}"));
        processes.push(Process::spawn(&mut host.enter(&agent)));
    }
    let connected = || ended(begin("nodes --json"), 0).stdout.lines().count() == nodes.len();
    eventually("the agents are connected", connected);

    let items: String = (1..=OBJECTS).map(|number| format!(" {number}")).collect();
    let submit = |job: &str| time(&mut line(&format!("submit {job}{items}")));
    let [share, rate, memory] = medians(rounds, || {
        // New bytes, which no node's cache has.
        submit(&format!(
            "--out s3://data/{{}} -c 'head -c {MEGABYTES}MB /dev/urandom >_s3_/data/{{}}'"
        ));
        let before = head.bytes_crossed().unwrap();
        let copy = "--in s3://data/{} --out s3://results/{} -c 'cp _s3_/data/{} _s3_/results/{}'";
        let (seconds, memory) = with_peak_mib(|| submit(copy));
        let crossed = head.bytes_crossed().unwrap() - before;
        submit("--in s3://data/{} --in s3://results/{} -c 'cmp _s3_/data/{} _s3_/results/{}'");
        let moved = (2 * OBJECTS * MEGABYTES) as f64;
        [100.0 * crossed as f64 / (moved * 1e6), moved / seconds, memory]
    });
    report.check("bytes on the coordinator's link, of those moved", share, "%", AtMost(1.0));
    report.check("peak memory of the largest process", memory, "MiB", AtMost(150.0));
    report.note("read and written", rate, "MB/s");
}
