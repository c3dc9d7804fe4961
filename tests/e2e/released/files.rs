//! The release's agent gets a job with today's file options only if it does that job right.

use super::*;

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_agent_takes_globs_and_excludes_but_no_logs_empty_cells_or_buckets() {
    let mut fleet = Fleet::with_options("");
    let token = fleet.prints("token create --role agent");
    fleet.use_binary(release());
    fleet.add_joining_agent("old", &format!("--slots 2 --join {}", token.trim()));
    fleet.use_binary(today());

    fleet.save("rows", "d/a.1,\n");
    ["d/a.1", "d/a.tmp"].iter().for_each(|name| fleet.save(name, ""));
    fleet.prints("submit --detach --log log -c 'echo {} $CLUSTER_NODE >log' a");
    fleet.prints("submit --detach --csv --in {1} --in {2} -c 'echo $CLUSTER_NODE' :::: rows");
    let selecting = "submit --in 'd/{}.*' --exclude '*.tmp' --follow-links -c 'ls d' a";
    assert_eq!(fleet.prints(selecting), "a.1\n");
    assert_eq!(["1", "2"].map(|job| fleet.job(job)["tasks"]["pending"].clone()), [1, 1]);

    fleet.save("late", "d/a.1,d/a.1\n".repeat(17_000) + "d/a.1,\n");
    let late = fleet.prints("submit --detach --csv --in {2} -c true :::: late");
    assert!(fleet.prints(&format!("status {}", late.trim())).contains("too old"));
    fleet.prints(&format!("cancel {}", late.trim()));

    fleet.save("objects", "d/a.1\n".repeat(17_000) + "s3://data/k\n");
    for job in ["--out s3://results/{} -c true k", "--in {} -c true :::: objects"] {
        let job = fleet.prints(&format!("submit --detach {job}"));
        assert!(fleet.prints(&format!("status {}", job.trim())).contains("too old"));
        fleet.prints(&format!("cancel {}", job.trim()));
    }

    fleet.add_agent("new", "--slots 2");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("log"), "a new\n");
    assert_eq!(fleet.prints("wait 2"), "new\n");
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn nodes_pass_files_on_with_the_releases_certificates_and_beside_its_agents() {
    const SIZE: u64 = 2 << 20;
    let mut sandbox = Sandbox::new();
    sandbox.use_binary(release());
    let mut fleet = Fleet::on(None, sandbox, "");
    fleet.add_agent("old", "--slots 1");
    fleet.use_binary(today());
    ["first", "second"].iter().for_each(|node| fleet.add_agent(node, "--slots 1"));
    let from_peers = |fleet: &Fleet, byte: u8| {
        fleet.save("input", vec![byte; SIZE as usize]);
        let whole = fleet.path("input");
        ["old", "first", "second"].map(|node| {
            let command = format!("cmp input {} #{{}}", whole.display());
            fleet.prints(&format!("submit --on {node} --shared input -c '{command}' a"));
            fleet.listed("tasks last")[0]["peer_bytes_in"].as_u64().unwrap()
        })
    };
    assert_eq!(from_peers(&fleet, 1), [0, 0, 0]);
    fleet.restart_coordinator(Signal::TERM);
    fleet.await_agents();
    assert_eq!(from_peers(&fleet, 2), [0, 0, SIZE]);
}
