//! An object stays that belongs to a skipped task or a newer job, and mixed versions are named.

use super::*;

fn object(server: &BucketServer, key: &str) -> String {
    text(&server.get(&format!("results/{key}")))
}

#[test]
#[ignore = "needs MinIO"]
fn no_task_replaces_the_object_of_one_that_is_skipped() {
    let server = BucketServer::start();
    let user = user_of(&server);
    ["one", "two"].iter().for_each(|folder| server.put(&format!("data/{folder}/a"), *folder));
    let job = format!("submit --name n --incremental {CAPITALS} s3://data/one/a");
    user.prints(&job);
    for line in [&format!("{job} s3://data/two/a"), "retry last"] {
        user.exits(1, line).says("s3://results/a: it is that of task 1, which is skipped");
        assert_eq!(object(&server, "a"), "ONE");
    }
    // Whichever comes first, the job does not succeed.
    let reversed = format!("submit --resume 1 {CAPITALS} s3://data/two/a s3://data/one/a");
    user.exits(1, &reversed).says("has written it too");

    let job = "--out s3://results/{/} -c 'echo {} >_s3_/results/{/}' one/b";
    user.prints(&format!("submit {job}"));
    user.exits(1, &format!("submit --resume last {job} two/b")).says("task 1, which is skipped");
    assert_eq!(object(&server, "b"), "one/b\n");
}

#[test]
#[ignore = "needs MinIO"]
fn tasks_share_a_folder_with_skipped_ones_but_no_object_in_it() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let job = "submit --name n --incremental --out s3://results/d \
               -c 'mkdir -p _s3_/results/d; echo {} >_s3_/results/d/{/}'";
    user.prints(&format!("{job} one/a"));
    user.prints(&format!("{job} one/b one/a one/c"));
    user.prints(&format!("{job} --detach one/a two/a"));
    user.exits(1, "wait last").says("task 2: it has replaced s3://results/d/a of task 1");
}

#[test]
#[ignore = "needs MinIO"]
fn an_old_job_replaces_no_object_of_a_newer_one_until_it_is_retried() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let gate = user.path("gate").display().to_string();
    let job = |wait: &str, word: &str| {
        let write =
            format!("if [ {{}} = same ]; then echo; else echo {word}; fi >_s3_/results/{{}}");
        format!("-j1 --out s3://results/{{}} -c '{wait}{write}' same other")
    };
    let held = job(&format!("until [ -e {gate} ]; do sleep 0.02; done; "), "old");
    user.prints(&format!("submit --detach --cpus 1 {held}"));
    user.prints(&format!("submit --cpus 1 {}", job("", "new")));
    user.open_gate();
    user.exits(1, "wait 1").says("other: a newer job has written it").says("1 succeeded");
    assert_eq!(object(&server, "other"), "new\n");
    user.prints("retry 1");
    assert_eq!(object(&server, "other"), "old\n");
}

#[test]
#[ignore = "needs MinIO"]
fn a_retry_warns_if_tasks_have_succeeded_with_another_shared_object() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let job = "submit --shared s3://data/words -c 'grep {} _s3_/data/words'";
    for (items, warns) in [("one two", true), ("two", false)] {
        server.put("data/words", "one");
        user.exits(1, &format!("{job} {items}"));
        server.put("data/words", "two");
        let said = user.exits(0, "retry last").stderr;
        assert_eq!(said.contains("a --shared object has changed"), warns, "{said}");
    }
}

#[test]
#[ignore = "needs MinIO"]
fn an_old_job_warns_if_it_has_replaced_an_object_that_a_newer_one_skipped() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let job =
        |command: &str| format!("--out s3://results/{{}} -c '{command} >_s3_/results/{{}}' a");
    let (good, gate) = (job("echo good"), user.path("gate").display().to_string());
    user.prints(&format!("submit {good}"));
    let held = job(&format!("until [ -e {gate} ]; do sleep 0.02; done; echo bad"));
    user.prints(&format!("submit --detach {held}"));
    user.exits(0, &format!("submit --resume 1 {good}")).says("1 skipped");
    user.open_gate();
    user.exits(0, "wait 2").says("replaced s3://results/a, which the newer job 3 had found");
    user.prints(&format!("submit --resume 3 {good}"));
    assert_eq!(object(&server, "a"), "good\n");
    assert!(!user.exits(0, "wait 1").stderr.contains("warning"));
}
