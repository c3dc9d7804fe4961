//! Lists of commands, as people save them.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_list_means_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    for saved in [
        b"touch a\r\n".to_vec(),
        b"\xef\xbb\xbftouch a\n".to_vec(),
        utf16("touch a\r\n", u16::to_le_bytes),
        utf16("touch a\n", u16::to_be_bytes),
        b"touch a".to_vec(),
        b"# b\rtouch \\\ra\r".to_vec(),
    ] {
        sandbox.save("jobs.txt", &saved);
        printed(submit(&sandbox, "jobs.txt", ""));
        fs::remove_file(sandbox.path("a")).unwrap();
        printed(submit(&sandbox, "", &saved));
        fs::remove_file(sandbox.path("a")).unwrap();
    }
}

#[test]
fn comments_and_blanks_are_skipped_and_a_backslash_continues_a_line() {
    let sandbox = Sandbox::new();
    let list =
        "# a comment \\\necho 1\n\n \t\n  # another\necho 2 \\\r\n  3\necho 4\\\\\necho 5 \\";
    assert_eq!(printed(submit(&sandbox, "-k", list)), "1\n2 3\n4\\\n5\n");
    let tasks = sandbox.prints("tasks last --json");
    let line = |task| serde_json::from_str::<serde_json::Value>(task).unwrap()["line"].clone();
    assert_eq!(tasks.lines().map(line).collect::<Vec<_>>(), [2, 6, 8, 9]);
}

#[test]
fn files_and_standard_input_are_read_in_turn() {
    let sandbox = Sandbox::new();
    sandbox.save("one", "echo 1");
    sandbox.save("two", "echo 3\n");
    assert_eq!(printed(submit(&sandbox, "one - two -k", "echo 2\n")), "1\n2\n3\n");
}

#[test]
fn a_line_longer_than_one_argument_may_be_still_runs() {
    let sandbox = Sandbox::new();
    let line = format!("echo {} | wc -c\n", "x".repeat(200_000));
    assert_eq!(printed(submit(&sandbox, "", line)).trim(), "200001");
}

#[test]
fn a_task_cannot_eat_the_list() {
    assert_eq!(printed(submit(&Sandbox::new(), "-j1", "cat\necho two\n")), "two\n");
}

#[test]
fn a_line_does_what_bash_would_whether_or_not_the_shell_is_skipped() {
    let sandbox = Sandbox::new();
    sandbox.save("not-executable", "echo no\n");
    sandbox.save("no-interpreter-line", "echo yes\n");
    let executable = fs::Permissions::from_mode(0o755);
    fs::set_permissions(sandbox.path("no-interpreter-line"), executable).unwrap();
    for line in [
        "cd /",
        "exit 3",
        "A=1 printenv A",
        "time ls",
        "no-such-program x",
        "./not-executable",
        "./no-interpreter-line",
        "/",
        "ls 'no such file'",
        "basename \"a b/c d\"",
    ] {
        let bash = Command::new("bash").args(["-c", line]).current_dir(sandbox.path("")).output();
        let (bash, ours) = (bash.unwrap(), submit(&sandbox, "", line));
        assert_eq!(text(&ours.stdout), text(&bash.stdout), "{line}");
        if line != "time ls" {
            assert!(text(&ours.stderr).contains(&text(&bash.stderr)), "{line}: {ours:?}");
        }
        let task = sandbox.prints("tasks last --json");
        let task: serde_json::Value = serde_json::from_str(&task).unwrap();
        assert_eq!(task["exit_code"], bash.status.code().unwrap(), "{line}");
    }
}

#[test]
fn a_job_log_named_by_a_dash_goes_to_standard_output() {
    let sandbox = Sandbox::new();
    let log = printed(submit(&sandbox, "--joblog -", "echo hi\n"));
    let starts: Vec<_> = log.lines().filter_map(|line| line.split('\t').next()).collect();
    assert_eq!(starts, ["Seq", "hi", "1"]);
    assert!(!sandbox.path("-").exists());
}

#[test]
fn no_items_is_a_notice_and_a_success() {
    let output = submit(&Sandbox::new(), "", "\n# nothing\n");
    assert!(text(&output.stderr).contains("no items"));
    assert_eq!(printed(output), "");
}

#[test]
fn a_list_of_many_batches_arrives_whole_and_in_order() {
    let sandbox = Sandbox::new();
    sandbox.save("items", (1..=40_000).map(|number| format!("{number}\n")).collect::<String>());
    printed(submit(&sandbox, "--detach --require nowhere -c echo :::: items", ""));
    let tasks = sandbox.prints("tasks last --json");
    assert_eq!(tasks.lines().count(), 40_000);
    for (task, number) in tasks.lines().zip(1..) {
        assert!(task.contains(&format!("\"echo {number}\"")), "{task}");
    }
}

#[test]
fn the_example_list_runs_and_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    let example = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("examples/jobs.txt");
    let output = printed(sandbox.cluster(["submit", "-k"]).arg(&example).output().unwrap());
    let example = fs::read_to_string(example).unwrap();
    let last = Command::new("bash").args(["-c", example.lines().last().unwrap()]).output().unwrap();
    assert_eq!(output.lines().count(), 300);
    assert!(output.ends_with(&printed(last)));
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_line_or_template_that_ends_in_an_ampersand_runs_to_its_end() {
    let sandbox = Sandbox::new();
    let list = "(sleep 0.3; echo 1) &\nnohup sh -c 'sleep 0.3; echo 2' 2>/dev/null & # c\nwait\n";
    assert_eq!(printed(submit(&sandbox, "-k", list)), "1\n2\n");
    checked(&submit(&sandbox, "", "false &"), 1);
    checked(&submit(&sandbox, "-c 'false {} &' a", ""), 1);
}

#[test]
fn a_barrier_with_work_after_it_is_refused() {
    let sandbox = Sandbox::new();
    for barrier in ["wait\nb", "wait # all\n\nwait\nb &", "wait; b", "#DISBATCH BARRIER\nb"] {
        sandbox.save("jobs", format!("touch ran &\n{barrier}\n"));
        checked(&submit(&sandbox, "jobs", ""), 2).says("jobs, line 2: ").says("--after");
    }
    assert!(!sandbox.path("ran").exists());
    for list in ["a & b & wait\nc & wait\n", "a\nwaiter\nb\n", "a\nwait;\n#DISBATCH BARRIER\n"] {
        assert_eq!(checked(&submit(&sandbox, "--dry-run", list), 0).stderr, "", "{list}");
    }
}
