//! A second run does only what is not done, and a dry run says what and why.

use super::*;

fn shouted() -> Sandbox {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    assert_eq!(run(&sandbox, ""), "1 join, 2 shout");
    assert_eq!(sandbox.contents("all"), "ONE\nTWO\n");
    sandbox
}

#[test]
fn only_a_changed_source_and_what_follows_it_run_again() {
    let sandbox = shouted();
    assert!(!sandbox.path("loud").exists());
    sandbox.save("a.txt", "one\n");
    assert_eq!(run(&sandbox, ""), "");
    sandbox.save("b.txt", "six\n");
    assert_eq!(run(&sandbox, ""), "1 join, 1 shout");
    assert_eq!(sandbox.contents("all"), "ONE\nSIX\n");
    sandbox.save("b.txt", "Six\n");
    assert_eq!(run(&sandbox, ""), "1 shout");
}

#[test]
fn a_dry_run_gives_each_task_with_its_reason_and_makes_no_job() {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    let first = sandbox.prints("run --dry-run");
    assert!(first.starts_with("shout: tr a-z A-Z <a.txt >loud/a  # it has not succeeded before\n"));
    assert_eq!(first.lines().count(), 3);
    assert!(sandbox.job("last").is_null());
    sandbox.prints("run");
    assert_eq!(sandbox.exits(0, "run --dry-run").says("nothing would run").stdout, "");

    sandbox.save("b.txt", "six\n");
    let planned = sandbox.listed("run --dry-run");
    let fields = |task: &Value| ["step", "reason"].map(|field| task[field].to_string()).join(" ");
    let expected = [r#""shout" "input_changed""#, r#""join" "input_pending""#];
    assert_eq!(Vec::from_iter(planned.iter().map(fields)), expected);
    assert_eq!(planned[0]["path"], "b.txt");
    assert_eq!(planned[0]["columns"]["word"], "b");
}

#[test]
fn a_result_that_is_gone_or_edited_comes_home_again() {
    let sandbox = shouted();
    fs::remove_file(sandbox.path("all")).unwrap();
    sandbox.prints("run");
    assert_eq!(sandbox.contents("all"), "ONE\nTWO\n");
    sandbox.save("all", "ONE\nTEN\n");
    sandbox.exits(0, "run").says("`all` is not as its task last made it");
    assert_eq!(sandbox.contents("all"), "ONE\nTWO\n");

    sandbox.save("b.txt", "six\n");
    assert!(!sandbox.exits(0, "run").stderr.contains("replaced"));
    sandbox.save("b.txt", "ten\n");
    sandbox.save("all", "mine\n");
    sandbox.exits(0, "run").says("`all` is not as its task last made it");
}

#[test]
fn force_runs_a_step_again_and_get_brings_an_intermediate_home() {
    let sandbox = shouted();
    assert_eq!(run(&sandbox, "--force shout"), "2 shout");
    sandbox.prints("run --get 'loud/b*'");
    assert_eq!(sandbox.contents("loud/b"), "TWO\n");
    assert!(!sandbox.path("loud/a").exists());
    sandbox.exits(2, "run --force shot").says("the steps are shout, join");
    sandbox.exits(2, "run --get quiet").says("--get");
}

#[test]
fn a_steps_variables_count_and_its_limits_do_not() {
    let sandbox = Sandbox::new();
    let save = |rest: &str| {
        let step = "[[step]]\nname = 's'\nout = 'o'\nrun = 'echo $WORD >{out}'\n";
        sandbox.save("workflow.toml", format!("{step}{rest}"));
    };
    save("env = { WORD = 1.10 }");
    assert_eq!(run(&sandbox, ""), "1 s");
    assert_eq!(sandbox.contents("o"), "1.10\n");
    save("env = ['WORD=1.10']\nmem = '200M'\ntimeout = '1h'\nretries = 2\njobs = 1");
    assert_eq!(run(&sandbox, ""), "");
    save("env = ['WORD']");
    ended(sandbox.shell("WORD=mine cluster run"), 0);
    assert_eq!(sandbox.contents("o"), "mine\n");
}

#[test]
fn a_large_source_that_changes_and_keeps_its_size_and_time_is_noticed() {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    sandbox.save("a.txt", "a".repeat(100_000));
    // Only the hash of a file that has been left alone for a while is remembered.
    let age = || fs::metadata(sandbox.path("a.txt")).unwrap().modified().unwrap().elapsed();
    eventually("the file is old", || age().is_ok_and(|age| age.as_secs() >= 4));
    sandbox.prints("run");
    let edit = "cp -p a.txt was; printf b | dd of=a.txt conv=notrunc; touch -r was a.txt";
    ended(sandbox.shell(edit), 0);
    assert_eq!(run(&sandbox, ""), "1 join, 1 shout");
    assert!(sandbox.contents("all").starts_with("BAAA"));
}

#[test]
fn results_that_no_task_makes_any_more_stay_and_are_named() {
    let sandbox = Sandbox::new();
    sandbox.save(
        "workflow.toml",
        "out = ['*']\n[lists]\npiece = { files = 'pieces/*' }\n\
         [[step]]\nname = 'cut'\nin = 'text'\nout = 'pieces/'\nrun = 'split -l 1 text pieces/'\n\
         [[step]]\nname = 'size'\nfor = 'piece'\nin = '{piece}'\nout = 'sizes/{piece/}'\nrun = 'wc -c <{in} >{out}'",
    );
    sandbox.save("text", "a\nb\n");
    for _ in 0..2 {
        assert!(!sandbox.exits(0, "run").stderr.contains("no task makes"));
    }
    sandbox.save("text", "c\n");
    for _ in 0..2 {
        sandbox.exits(0, "run").says("which stay: `pieces/ab`, `sizes/ab`\n");
    }
    assert_eq!([sandbox.contents("pieces/aa"), sandbox.contents("pieces/ab")], ["c\n", "b\n"]);
}
