//! What `submit` prints: tasks' output, the job log and the summary.

use std::io::Read;

use super::*;

#[test]
fn output_is_passed_on_byte_for_byte() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", r"printf 'a\0\377\r\nb'; printf '\033[1m' >&2");
    let output = sandbox.begin("submit --quiet jobs").finish();
    assert_eq!(output.stdout, b"a\0\xff\r\nb");
    assert_eq!(output.stderr, b"\x1b[1m");
    assert!(output.status.success());
}

#[test]
fn small_and_large_outputs_are_never_interleaved() {
    let printed = Sandbox::new().prints("submit -j6 -c 'seq {}' 9 90000 9 90000 9 90000");
    assert_eq!(printed.matches(&numbers(90_000)).count(), 3);
    assert_eq!(printed.replace(&numbers(90_000), ""), numbers(9).repeat(3));
}

#[test]
fn keep_order_waits_behind_a_slow_first_task() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "until [ -e gate ]; do sleep 0.02; done; echo 1\necho 2\necho 3\n");
    let submit = sandbox.begin("submit -k -j3 jobs");
    eventually("the others have ended", || sandbox.job("last")["tasks"]["succeeded"] == 2);
    sandbox.open_gate();
    assert_eq!(ended(submit, 0).stdout, numbers(3));
}

#[test]
fn tags_prefix_every_line_of_both_streams() {
    let printed =
        Sandbox::new().exits(0, "submit --quiet -k --tag -c 'seq {}; echo x >&2' 2 50000");
    let long: String = numbers(50_000).lines().map(|line| format!("50000\t{line}\n")).collect();
    assert!(printed.stdout == format!("2\t1\n2\t2\n{long}"));
    assert_eq!(printed.stderr, "2\tx\n50000\tx\n");
}

#[test]
fn line_buffer_shows_whole_lines_of_a_running_task_once() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "printf 'one\\ntw'; until [ -e gate ]; do sleep 0.02; done; printf o");
    for line in ["submit --line-buffer jobs", "submit -k --line-buffer jobs"] {
        let submit = sandbox.begin(line);
        eventually("the first line shows", || submit.stdout() == "one\n");
        sandbox.open_gate();
        assert_eq!(ended(submit, 0).stdout, "one\ntwo");
        fs::remove_file(sandbox.path("gate")).unwrap();
    }
}

#[test]
fn line_buffer_loses_and_repeats_nothing_under_a_flood() {
    let sandbox = Sandbox::new();
    let printed = sandbox.prints("submit --line-buffer --tag -j3 -c 'seq 100000 #{}' a b c");
    for tag in ["a\t", "b\t", "c\t"] {
        let own = printed.lines().filter_map(|line| line.strip_prefix(tag));
        assert!(own.eq(numbers(100_000).lines()), "{tag}");
    }
    sandbox.save("items", numbers(300));
    let printed = sandbox.prints("submit --line-buffer -c echo :::: items");
    assert_eq!(sorted(&printed), sorted(&numbers(300)));
}

#[test]
fn the_job_log_has_gnu_parallels_columns() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "echo hi\nexit 3\nkill -KILL $$\n");
    sandbox.exits(1, "submit -k --joblog log jobs");
    let log = sandbox.contents("log");
    let rows: Vec<Vec<&str>> = log.lines().map(|line| line.split('\t').collect()).collect();
    let headings = "Seq Host Starttime JobRuntime Send Receive Exitval Signal Command";
    assert_eq!(rows[0].join(" "), headings);
    assert_eq!([rows[1][0], rows[1][6], rows[1][8]], ["1", "0", "echo hi"]);
    assert_eq!([rows[2][0], rows[2][6], rows[2][7]], ["2", "3", "0"]);
    assert_eq!(rows[3][7], "9");
}

#[test]
fn an_unwritable_job_log_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "submit --joblog missing/log -c touch a").says("missing/log");
    assert!(sandbox.listed("status").is_empty());
}

#[test]
fn the_summary_names_each_failure_and_the_way_to_retry() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "true\n\nexit 7\nkill -SEGV $$\nno-such-program\n");
    let printed = sandbox.exits(1, "submit --quiet jobs");
    let node = sandbox.listed("tasks 1")[1]["node"].as_str().unwrap().to_owned();
    printed.says("line 3").says(&node).says("exit code 7").says("SIGSEGV").says("cluster retry 1");
}

#[test]
fn the_summary_of_many_failures_is_short() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "false\n".repeat(200));
    let printed = sandbox.exits(1, "submit jobs").says("200 failed");
    assert!(printed.stderr.lines().count() < 40, "{}", printed.stderr);
}

#[test]
fn a_reader_that_pauses_holds_up_nothing_and_misses_nothing() {
    let sandbox = Sandbox::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    sandbox.save("items", "3000\n".repeat(600) + "900000\n");
    let submit = sandbox.begin_into("submit -k -c seq :::: items", writer);
    eventually("the job ends unread", || sandbox.job("last")["state"] == "succeeded");
    let mut printed = String::new();
    reader.read_to_string(&mut printed).unwrap();
    assert!(printed == numbers(3_000).repeat(600) + &numbers(900_000));
    ended(submit, 0);
}

#[test]
fn a_full_disk_under_standard_output_is_no_success() {
    let sandbox = Sandbox::new();
    let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    ended(sandbox.begin_into("submit -c echo a", full), 1).says("No space left");
}

#[test]
fn live_lines_of_an_attempt_that_does_not_count_get_a_warning() {
    let sandbox = Sandbox::new();
    let command = "echo {}; until [ -e gate ]; do sleep 0.02; done; [ $CLUSTER_ATTEMPT = 2 ]";
    let submit = sandbox.begin(&format!("submit --line-buffer --retries 1 -c '{command}' a"));
    eventually("the line is shown", || submit.stdout() == "a\n");
    sandbox.open_gate();
    assert_eq!(ended(submit, 0).says("task 1 started again").stdout, "a\na\n");
}
