//! Which objects a path means, and where they are in scratch.

use super::*;

#[test]
#[ignore = "needs MinIO"]
fn a_node_reads_and_writes_objects_of_any_size_and_none_reaches_the_coordinator() {
    let server = BucketServer::start();
    let fleet = fleet_with(&server, "--spool-limit 1M", &["node1"]);
    let objects = [
        ("empty", Vec::new()),
        ("é a+b%2F#?*[1]&", b"odd".into()),
        ("large", random_megabytes(41)),
    ];
    objects.iter().for_each(|(key, bytes)| server.put(&format!("data/d/{key}"), bytes.clone()));
    fleet.save("list", objects.each_ref().map(|(key, _)| format!("s3://data/d/{key}\n")).concat());
    // The second time, each output replaces an object.
    for _ in 0..2 {
        let job =
            fleet.prints("submit --detach --in {} --out {}.copy -c 'cp {} {}.copy' :::: list");
        eventually("it ends by itself", || fleet.job(job.trim())["finished"] == true);
        let job = fleet.job(job.trim());
        assert_eq!((&job["state"], &job["uncollected"]), (&"succeeded".into(), &0.into()), "{job}");
    }
    for (key, bytes) in &objects {
        assert!(server.get(&format!("data/d/{key}.copy")) == *bytes, "{key}");
    }
    assert!(server.etag("data/d/large.copy").ends_with("-6\""), "it did not go in parts");
    let blobs = std::fs::read_dir(fleet.home().join("coordinator/store/blobs")).unwrap();
    assert_eq!(blobs.flatten().filter(|blob| blob.path().is_file()).count(), 0);
}

#[test]
#[ignore = "needs MinIO"]
fn prefixes_globs_and_local_files_mix() {
    let server = BucketServer::start();
    let user = user_of(&server);
    for key in
        ["ref/a", "ref/sub/b", "ref/sub/c.tmp", "ref2", "r/s1_1.fq", "r/s1_2.fq", "r/s2_1.fq"]
    {
        server.put(&format!("data/{key}"), key);
    }
    user.save("local", "here");
    let listed = user.prints(
        "submit --shared s3://data/ref --in 's3://data/r/{}_?.fq' --in local --exclude '*.tmp' \
         --out '*' --out s3://results/all/ --out 's3://results/{}/*.png' -c 'find . -type f | sort; \
         cp local home; cp -r _s3_/data/ref _s3_/results/all; cd _s3_/results/{}; touch a.png b.txt' s1",
    );
    let inputs = ["r/s1_1.fq", "r/s1_2.fq", "ref/a", "ref/sub/b"];
    assert_eq!(listed, inputs.map(|key| format!("./_s3_/data/{key}\n")).concat() + "./local\n");
    assert_eq!(server.keys("results"), ["all/ref/a", "all/ref/sub/b", "s1/a.png"]);
    assert_eq!(server.get("results/all/ref/sub/b"), b"ref/sub/b");
    assert_eq!(user.contents("home"), "here");
    assert_eq!(std::fs::read_dir(user.path("")).unwrap().count(), 2);

    user.prints(&format!("submit {CAPITALS} ./local s3://data/ref2"));
    assert_eq!([server.get("results/local"), server.get("results/ref2")], [b"HERE", b"REF2"]);
}

#[test]
#[ignore = "needs MinIO"]
fn a_shared_object_is_fetched_once_and_a_later_job_sees_its_new_version() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let job = "submit --shared s3://data/model -c 'stat -c %i _s3_/data/model; cat _s3_/data/model; : {}' 1 2 3 4 5";
    for version in ["one\n", "two\n"] {
        server.put("data/model", version);
        let printed = user.prints(job);
        assert_eq!(printed, format!("{}\n{version}", printed.lines().next().unwrap()).repeat(5));
    }
    // Once a node has it, the job's tasks no longer need the bucket.
    let wait = format!("until [ -e {} ]; do sleep 0.02; done", user.path("gate").display());
    let line = format!(
        "submit -j 1 --shared s3://data/model --line-buffer -c 'cat _s3_/data/model; {wait}; : {{}}' 1 2 3 4 5 6"
    );
    let running = user.begin(&line);
    eventually("a task has started", || !running.stdout().is_empty());
    server.delete("data/model");
    user.open_gate();
    assert_eq!(ended(running, 0).stdout, "two\n".repeat(6));
}

#[test]
fn a_dry_run_shows_the_names_in_scratch_and_asks_no_server() {
    let user = Sandbox::new();
    let printed = user.prints("submit --dry-run --in {1} --out {1.}.gz -c 'zip {1} {1.}.gz {2}' ::: s3://b/d/k.raw ::: s3://text");
    assert_eq!(printed, "zip _s3_/b/d/k.raw _s3_/b/d/k.gz 's3://text'\n");
}

#[test]
fn a_key_that_could_leave_scratch_or_an_output_among_the_inputs_is_refused() {
    let (mut user, port) = (Sandbox::new(), Port::reserve());
    user.export(bucket_variables(port.address()));
    for path in ["s3://data/../../x", "s3://data//x", "s3://../x", "s3://"] {
        user.exits(1, &format!("submit --in {{}} -c 'echo ran {{}}' {path}")).says(path);
        user.exits(1, &format!("submit --out {{}} -c 'touch {{}}' {path}")).says(path);
        user.exits(2, &format!("submit --shared {path} -c 'echo ran' a")).says(path);
    }
    for paths in
        ["--in-place --in {} --out {}", "--in {}/ --out {}/sum", "--shared s3://data --out {}"]
    {
        user.exits(1, &format!("submit {paths} -c 'touch {{}}' s3://data/k")).says("may run twice");
    }
}

#[test]
fn a_stream_that_comes_to_a_bucket_late_is_stopped_with_the_reason() {
    let user = Sandbox::new();
    let (running, mut input) = user.begin_piped("submit --out {} -c 'touch {}; echo made'");
    std::io::Write::write_all(&mut input, b"first\n").unwrap();
    eventually("the first task has run", || !running.stdout().is_empty());
    std::io::Write::write_all(&mut input, b"s3://results/second\n").unwrap();
    drop(input);
    ended(running, 2).says("task 2 has a path in a bucket");
}

#[test]
#[ignore = "needs MinIO"]
fn detached_jobs_hand_objects_on_with_no_client() {
    let server = BucketServer::start();
    let user = user_of(&server);
    let wait = format!("until [ -e {} ]; do sleep 0.02; done", user.path("gate").display());
    user.prints(&format!(
        "submit --detach --out s3://data/{{}} -c '{wait}; echo made >_s3_/data/{{}}' k"
    ));
    user.prints("submit --detach --after 1 --in s3://data/{} --out s3://results/{} -c 'cp _s3_/data/{} _s3_/results' k");
    user.open_gate();
    eventually("the second job has ended", || user.job("2")["finished"] == true);
    assert_eq!(server.get("results/k"), b"made\n");
}

#[test]
fn an_output_that_would_replace_another_tasks_input_is_refused_before_anything_runs() {
    let (mut user, port) = (Sandbox::new(), Port::reserve());
    user.export(bucket_variables(port.address()));
    let job = "--in {1} --out {2} --colsep , -c 'cp {1} {2}'";
    let first = "s3://b/in/a,s3://b/out/a";
    for (rows, named) in [
        (format!("{first} s3://b/in/b,s3://b/./in/a"), "s3://b/in/a: this output"),
        (format!("{first} s3://b/out/a,s3://b/c"), "s3://b/out/a: an output"),
        (format!("{first} s3://b/out/,s3://b/c"), "s3://b/out: an output"),
        (format!("s3://b/out/,s3://b/c {first}"), "s3://b/out/a: this output"),
    ] {
        user.exits(2, &format!("submit {job} {rows}")).says(named);
    }
    assert!(user.listed("status").is_empty());
    let apart = format!("{first} s3://b/in/a,s3://b/in/a2 s3://c/out/a,s3://c/in/a");
    assert_eq!(user.prints(&format!("submit --dry-run {job} {apart}")).lines().count(), 3);
}

#[test]
fn an_option_that_takes_a_local_folder_refuses_a_bucket() {
    let user = Sandbox::new();
    for line in ["submit --results s3://b/r -c echo a", "fetch --to s3://b/r last"] {
        user.exits(2, line).says("a folder on this machine");
    }
    assert!(!user.path("s3:").exists());
}
