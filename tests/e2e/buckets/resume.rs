//! `--resume` asks the bucket whether what a task read and wrote is still there.

use super::*;

#[test]
#[ignore = "needs MinIO"]
fn only_tasks_whose_objects_have_changed_run_again() {
    let server = BucketServer::start();
    let user = user_of(&server);
    ["a", "b", "c", "d", "ref/1"].iter().for_each(|key| server.put(&format!("data/{key}"), *key));
    let job = format!(
        "-k --shared s3://data/ref/ {CAPITALS} s3://data/a s3://data/b s3://data/c s3://data/d"
    );
    let resume = format!("submit --resume last {job}");
    assert_eq!(user.prints(&format!("submit {job}")), "a\nb\nc\nd\n");
    assert_eq!(user.prints(&resume), "");

    server.put("data/a", "x");
    server.put("results/b", "Y");
    server.delete("results/c");
    assert_eq!(user.prints(&format!("submit --dry-run --resume last {job}")).lines().count(), 3);
    let again = user.exits(0, &resume).says("an input has changed");
    let again = again.says("s3://results/b has changed").says("s3://results/c is gone");
    assert_eq!(again.stdout, "a\nb\nc\n");
    assert_eq!(
        ["a", "b", "c"].map(|key| text(&server.get(&format!("results/{key}")))),
        ["X", "B", "C"]
    );

    user.prints("remove 1 2 3");
    assert_eq!(user.prints(&resume), "");
    server.put("data/ref/2", "");
    assert_eq!(user.prints(&resume), "a\nb\nc\nd\n");
}

#[test]
#[ignore = "needs MinIO"]
fn a_job_that_only_reads_is_resumed_again_and_again() {
    let server = BucketServer::start();
    let user = user_of(&server);
    server.put("data/a", "one");
    let job = "--name nightly --incremental --in {} -c 'cat {}' s3://data/a";
    assert_eq!([(); 3].map(|()| user.prints(&format!("submit {job}"))), ["one", "", ""]);
    server.put("data/a", "two");
    assert_eq!([(); 2].map(|()| user.prints(&format!("submit {job}"))), ["two", ""]);
    let resume = "submit --resume last --in {} -c 'cat {}' s3://data/a";
    assert_eq!([(); 2].map(|()| user.prints(resume)), ["", ""]);
}

#[test]
#[ignore = "needs MinIO"]
fn a_submitter_that_cannot_look_runs_the_task_again_and_says_why() {
    let server = BucketServer::start();
    let mut fleet = fleet_with(&server, "", &["node1"]);
    server.put("data/a", "a");
    fleet.prints(&format!("submit --detach {CAPITALS} s3://data/a"));
    eventually("the job has ended", || fleet.job("1")["finished"] == true);
    let resume = format!("submit --resume last {CAPITALS} s3://data/a");
    let mut wrong = server.variables();
    wrong[2].1 = "wrong".into();

    fleet.export(server.variables());
    assert_eq!(fleet.prints(&resume), "");
    fleet.export(wrong);
    assert_eq!(fleet.exits(0, &resume).says("cannot check s3://data/a").stdout, "a\n");
}

#[test]
fn new_keys_are_no_change_to_a_job_with_files_but_another_server_is() {
    let user = Sandbox::new();
    user.save("a", "ran");
    let job = "submit --name n --incremental --in {} -c 'cat {}' a";
    let run = |variables: &str| user.prints(&format!("{job} {variables}"));
    assert_eq!(run("--env AWS_ACCESS_KEY_ID=1 --env AWS_SECRET_ACCESS_KEY=1"), "ran");
    assert_eq!(run("--env AWS_ACCESS_KEY_ID=2 --env AWS_SESSION_TOKEN=2"), "");
    assert_eq!(run("--env AWS_ENDPOINT_URL=other"), "ran");
}
