//! Whose fault a failure is, what it leaves in the bucket, and what it tells.

use super::*;

/// Of the last job's one task.
fn cause_and_attempts(user: &Sandbox) -> (String, u64) {
    let task = &user.listed("tasks last")[0];
    (task["cause"].as_str().unwrap().to_owned(), task["attempts"].as_u64().unwrap())
}

#[test]
#[ignore = "needs MinIO"]
fn what_is_missing_fails_the_task_once_and_by_name() {
    let server = BucketServer::start();
    let user = user_of(&server);
    for (paths, message) in [
        ("--in s3://data/{}", "input s3://data/k: there is no such object"),
        ("--in 's3://data/{}*'", "input s3://data/k*: nothing matches it"),
        ("--shared s3://data/model", "shared s3://data/model: there is no such object"),
        ("--in s3://absent/{}", "input s3://absent/k: there is no such bucket"),
        ("--out s3://absent/{}", "output s3://absent/k: there is no such bucket"),
    ] {
        user.exits(1, &format!("submit --retries 2 {paths} -c 'touch _s3_/absent/{{}}' k"))
            .says(message);
        assert_eq!(cause_and_attempts(&user), ("bad_input".into(), 1), "{paths}");
    }

    // A retry looks at the shared object afresh.
    server.put("data/model", "bad");
    user.exits(1, "submit --shared s3://data/model -c 'grep {} _s3_/data/model' good");
    server.put("data/model", "good");
    assert_eq!(user.prints("retry last"), "good\n");
}

#[test]
#[ignore = "needs MinIO"]
fn a_task_that_fails_writes_only_its_log_and_two_tasks_never_share_an_object() {
    let server = BucketServer::start();
    let user = user_of(&server);
    server.put("results/out", "earlier");
    let paths = "--out s3://results/out --log s3://results/log";
    user.exits(
        1,
        &format!("submit {paths} -c 'cd _s3_/results; echo {{}} | tee out >log; false' a"),
    );
    assert_eq!([server.get("results/out"), server.get("results/log")], [&b"earlier"[..], b"a\n"]);
    let line = "submit --out s3://results/out --out absent -c 'echo {} >_s3_/results/out' a";
    user.exits(1, line).says("absent");
    assert_eq!(server.get("results/out"), b"earlier");

    for size in ["1", "9M"] {
        let command = format!("yes {{}} | head -c {size} >_s3_/results/out || true");
        user.exits(1, &format!("submit --out s3://results/out -c '{command}' a b"))
            .says("has written it too");
        let winner = &user.listed("tasks last --state succeeded")[0];
        assert_eq!(winner["task"], server.get("results/out")[0] - b'a' + 1);
    }
    eventually("the loser's parts are deleted", || !server.has_loose_parts());
}

#[test]
#[ignore = "needs MinIO"]
fn bad_keys_are_the_fault_of_whoever_gave_them_and_no_key_is_shown() {
    let server = BucketServer::start();
    server.put("data/k", "text");
    let mut wrong = server.variables();
    wrong[2].1 = "wrong-secret".into();
    let mut fleet = Fleet::with_options("");
    fleet.export(wrong.clone().into_iter().chain([("CLUSTER_LOG", "trace".into())]));
    fleet.add_agent("node1", "--slots 1");
    fleet.export([]);

    let refusal = "the server does not accept the keys (SignatureDoesNotMatch)";
    let mut shown = fleet.exits(1, &format!("submit {CAPITALS} s3://data/k")).says(refusal).stderr;
    assert_eq!(cause_and_attempts(&fleet).0, "node_fault");
    let line = format!(
        "submit {} --out s3://results/{{}} -c 'touch _s3_/results/{{}}' k",
        as_options(&wrong)
    );
    shown += &fleet.exits(1, &line).says(refusal).stderr;
    assert_eq!(cause_and_attempts(&fleet), ("bad_input".into(), 1));
    fleet.prints(&format!("submit {} {CAPITALS} s3://data/k", as_options(&server.variables())));
    assert_eq!(server.get("results/k"), b"TEXT");

    for job in 1..=3 {
        for listing in ["status", "status --json", "tasks", "tasks --json"] {
            shown += &text(&fleet.begin(&format!("{listing} {job}")).finish().stdout);
        }
    }
    shown += &(fleet.agent("node1").stderr() + &fleet.coordinator().stderr());
    for key in [KEY_ID, SECRET, "wrong-secret"] {
        assert!(!shown.contains(key), "{key} is in {shown}");
    }
}

#[test]
#[ignore = "needs root, for a namespace with no network"]
fn a_user_with_no_keys_is_told_so() {
    let user = Sandbox::new();
    let mut command = user.program("unshare");
    command.args(["--net", "cluster", "submit", "--in", "{}", "-c", "cat {}", "s3://data/k"]);
    ended(Process::spawn(&mut command), 1)
        .says("s3://data/k: there are no keys: AWS_ACCESS_KEY_ID");
    assert_eq!(cause_and_attempts(&user), ("bad_input".into(), 1));
}

#[test]
#[ignore = "needs MinIO"]
fn an_attempt_that_was_given_up_does_not_replace_the_accepted_output() {
    let server = BucketServer::start();
    let mut fleet = fleet_with(&server, "--agent-timeout 2s", &["frozen"]);
    let (here, out) = (fleet.path("").display().to_string(), "_s3_/results/{}");
    let command = format!(
        "echo $CLUSTER_NODE | tee {out} >>{here}/began; until [ -e {here}/gate ]; do sleep 0.02; done"
    );
    let running = fleet.begin(&format!("submit --out s3://results/{{}} -c '{command}' k"));
    eventually("the task has begun", || !fleet.contents("began").is_empty());
    fleet.agent("frozen").signal(Signal::STOP);
    fleet.open_gate();
    fleet.export(server.variables());
    fleet.add_agent("other", "--slots 1");
    ended(running, 0);

    fleet.agent("frozen").signal(Signal::CONT);
    fleet.await_node("frozen");
    fleet.prints("submit --on frozen --out s3://results/{} -c 'touch _s3_/results/{}' later");
    fleet.stop_agent("frozen", Signal::TERM);
    assert_eq!(server.get("results/k"), b"other\n");
}

#[test]
#[ignore = "needs MinIO"]
fn a_cached_object_that_a_task_has_spoiled_is_fetched_again_at_no_cost() {
    let server = BucketServer::start();
    let user = user_of(&server);
    server.put("data/model", "sound\n");
    let job = "submit --shared s3://data/model -c 'cd _s3_/data; cat model; chmod u+w model; echo {} >model' spoiled";
    for _ in 0..3 {
        assert_eq!(user.prints(job), "sound\n");
        assert_eq!(user.listed("tasks last")[0]["attempts"], 1);
    }
}
