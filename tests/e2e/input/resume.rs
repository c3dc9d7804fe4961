//! `--resume` goes by what a task does, and not by where it stands.

use super::*;

#[test]
fn only_new_lines_and_those_that_did_not_succeed_run() {
    let sandbox = Sandbox::new();
    let list = "echo a\necho twice\ntest -e mended && echo b\necho twice\n";
    assert_eq!(submit(&sandbox, "--name first", list).status.code(), Some(1));
    sandbox.save("mended", "");
    let list = format!("echo new\n{list}echo twice\n");
    let planned = printed(submit(&sandbox, "--dry-run --resume first", &list));
    assert_eq!(planned, "echo new\ntest -e mended && echo b\necho twice\n");
    assert_eq!(printed(submit(&sandbox, "-k --resume first", &list)), "new\nb\ntwice\n");
    // What a job skipped counts as done there too.
    assert_eq!(printed(submit(&sandbox, "--resume last", &list)), "");
}

#[test]
fn a_changed_template_runs_again_but_another_slot_does_not() {
    let sandbox = Sandbox::new();
    printed(submit(&sandbox, "-c 'echo {} $(({%} * 0))' a b c", ""));
    assert_eq!(
        printed(submit(&sandbox, "--resume 1 -c 'echo {} $(({%} * 0))' c d a", "")),
        "d 0\n"
    );
    assert_eq!(printed(submit(&sandbox, "--resume 1 -c 'echo {}' a", "")), "a\n");
}

#[test]
fn a_task_runs_again_if_its_input_changed_or_its_output_is_gone() {
    let sandbox = Sandbox::new();
    for name in ["a", "b", "c"] {
        sandbox.save(name, "old");
    }
    let job = "-k --in {} --out {}.out -c 'cp {} {}.out; echo {}' a b c";
    assert_eq!(printed(submit(&sandbox, job, "")), "a\nb\nc\n");
    sandbox.save("a", "new");
    sandbox.save("b", "old");
    fs::remove_file(sandbox.path("c.out")).unwrap();
    let planned = printed(submit(&sandbox, &format!("--dry-run --resume last {job}"), ""));
    assert_eq!(planned, "cp a a.out; echo a\ncp c c.out; echo c\n");
    assert_eq!(printed(submit(&sandbox, &format!("--resume last {job}"), "")), "a\nc\n");
    assert_eq!(fs::read_to_string(sandbox.path("a.out")).unwrap(), "new");
    assert_eq!(printed(submit(&sandbox, &format!("--resume last {job}"), "")), "");
}

#[test]
fn a_task_with_only_an_output_runs_again_if_that_is_gone() {
    let sandbox = Sandbox::new();
    let job = "--out {} -c 'echo {} | tee {}' a b";
    printed(submit(&sandbox, job, ""));
    fs::remove_file(sandbox.path("b")).unwrap();
    assert_eq!(printed(submit(&sandbox, &format!("--resume last {job}"), "")), "b\n");
}

#[test]
fn blocks_are_matched_by_their_bytes() {
    let sandbox = Sandbox::new();
    let large = format!("{}\n", "x".repeat(100_000));
    let job = "--pipe -n 1 -c 'wc -c >>sizes'";
    printed(submit(&sandbox, job, format!("a\n{large}")));
    fs::remove_file(sandbox.path("sizes")).unwrap();
    printed(submit(&sandbox, &format!("--resume last {job}"), format!("{large}bb\na\n")));
    assert_eq!(sandbox.contents("sizes").trim(), "3");
}

#[test]
fn a_block_that_printed_runs_again_so_that_the_output_is_whole() {
    let sandbox = Sandbox::new();
    let input = format!("a\n{}\n", "x".repeat(100_000));
    for job in ["--pipe -k -n 1 -c cat", "--pipe -k --line-buffer -n 1 -c cat"] {
        printed(submit(&sandbox, job, &input));
        let again = submit(&sandbox, &format!("--resume last {job}"), &input);
        assert!(checked(&again, 0).says("2 blocks that printed").stdout == input);
    }
}

#[test]
fn a_task_runs_again_if_any_one_file_that_it_delivered_is_gone() {
    let sandbox = Sandbox::new();
    let job = "--out '{}.bam*' --out out/ -c 'touch {}.bam {}.bam.bai out/{}; echo {}' a b c";
    printed(submit(&sandbox, job, ""));
    for lost in ["a.bam", "out/b"] {
        fs::remove_file(sandbox.path(lost)).unwrap();
    }
    let again = checked(&submit(&sandbox, &format!("-k --resume last {job}"), ""), 0);
    let again = again.says("task 1 runs again: its output a.bam is gone");
    assert_eq!(again.says("1 skipped task is not printed again; it is in job 1").stdout, "a\nb\n");
}

#[test]
fn an_output_is_judged_by_its_bytes_and_not_by_its_time() {
    let sandbox = Sandbox::new();
    let job = "--out {} -c 'echo {} | tee {}' a b";
    printed(submit(&sandbox, job, ""));
    ended(sandbox.shell("touch -r a time; echo x >a; touch -r time a; touch -d 2001-01-01 b"), 0);
    let again = checked(&submit(&sandbox, &format!("--resume last {job}"), ""), 0);
    assert_eq!(again.says("its output a has changed").stdout, "a\n");
}

#[test]
fn a_changed_variable_shell_or_folder_runs_again_but_a_changed_limit_does_not() {
    let sandbox = Sandbox::new();
    sandbox.save("other/file", "");
    printed(submit(&sandbox, "--env RATE=1", "echo ran"));
    let resume =
        |options| checked(&submit(&sandbox, &format!("--resume 1 {options}"), "echo ran"), 0);
    assert_eq!(resume("--env RATE=1 --timeout 1h -j 3").stdout, "");
    for (options, reason) in [
        ("--env RATE=2", "--env has changed"),
        ("", "--env has changed"),
        ("--env RATE=1 --shell sh", "the shell has changed"),
        ("--env RATE=1 --workdir other", "the working folder has changed"),
    ] {
        assert_eq!(resume(options).says(reason).stdout, "ran\n");
    }
}

#[test]
fn a_line_that_reads_its_number_runs_again_when_it_moves() {
    let sandbox = Sandbox::new();
    printed(submit(&sandbox, "", "echo $CLUSTER_TASK\n"));
    assert_eq!(printed(submit(&sandbox, "--resume 1", "true\necho $CLUSTER_TASK\n")), "2\n");
}

#[test]
fn a_job_with_outputs_is_resumed_after_it_has_been_removed() {
    let sandbox = Sandbox::new();
    let job = "--out {} -c 'echo {} | tee {}' a";
    printed(submit(&sandbox, &format!("--name first {job}"), ""));
    for selector in ["last", "1", "first"] {
        sandbox.prints("remove last");
        assert_eq!(printed(submit(&sandbox, &format!("--resume {selector} {job}"), "")), "");
    }
}

#[test]
fn a_file_is_changed_in_place_once_however_the_resuming_job_is_interrupted() {
    let sandbox = Sandbox::new();
    let job = "--in-place --in {} --out {} -c 'echo pass >>{}' a";
    sandbox.save("a", "");
    sandbox.save("b", "");
    printed(submit(&sandbox, job, ""));
    // Its inputs are not read while it waits, so it has judged no task when it is cancelled.
    sandbox.prints(&format!("submit --detach --name gate -c {GATED} x"));
    sandbox.prints(&format!("submit --detach --name second --after gate --resume 1 {job} b"));
    sandbox.prints("cancel second");
    sandbox.open_gate();
    sandbox.prints("wait gate");
    sandbox.prints(&format!("submit --resume second {job}"));
    sandbox.prints("retry second");
    sandbox.prints(&format!("submit --resume second {job} b"));
    assert_eq!([sandbox.contents("a"), sandbox.contents("b")], ["pass\n", "pass\n"]);
}

#[test]
fn a_folder_changed_in_place_runs_again_only_if_somebody_else_changed_it() {
    let sandbox = Sandbox::new();
    let job = "--in-place --in {} --out {}/ -c 'echo pass | tee -a {}/f {}/made' d";
    sandbox.save("d/f", "");
    sandbox.save("d/untouched", "");
    printed(submit(&sandbox, job, ""));
    assert_eq!(printed(submit(&sandbox, &format!("--resume last {job}"), "")), "");
    sandbox.save("d/untouched", "edited");
    let again = checked(&submit(&sandbox, &format!("--quiet --resume last {job}"), ""), 0);
    assert_eq!(again.says("d/f is changed in place a second time").stdout, "pass\n");
}

#[test]
fn a_lost_output_does_not_get_its_sibling_changed_in_place_twice() {
    let sandbox = Sandbox::new();
    let job = "--in-place --in {} --out {} --out {}.log -c 'echo pass | tee -a {} {}.log' a";
    sandbox.save("a", "");
    printed(submit(&sandbox, job, ""));
    fs::remove_file(sandbox.path("a.log")).unwrap();
    checked(&submit(&sandbox, &format!("--resume last {job}"), ""), 1).says("a.log is gone");
    assert_eq!(sandbox.contents("a"), "pass\n");
}

#[test]
fn a_job_that_this_home_has_no_history_of_is_resumed_from_the_coordinators_list() {
    let sandbox = Sandbox::new();
    let job = "--env A=1 --out {} -c 'echo {} | tee {}' a b";
    printed(submit(&sandbox, job, ""));
    fs::remove_dir_all(sandbox.home().join("history")).unwrap();
    sandbox.save("b", "longer");
    let again = checked(&submit(&sandbox, &format!("--resume last {job}"), ""), 0);
    assert_eq!(again.says("no record of job 1's --env").stdout, "b\n");
}

#[test]
fn the_file_of_a_skipped_task_is_not_replaced_by_another_task() {
    for (job, items) in [("--in {}", "d1/x d2/x"), ("", "d1/x d2/x"), ("--in {}", "d2/x d1/x")] {
        let sandbox = Sandbox::new();
        ["d1/x", "d2/x"].iter().for_each(|name| sandbox.save(name, ""));
        let job = format!("{job} --out {{/}}.o -c 'echo {{}} >{{/}}.o'");
        printed(submit(&sandbox, &format!("{job} d1/x"), ""));
        let again = submit(&sandbox, &format!("--resume 1 {job} {items}"), "");
        checked(&again, 1).says("has already written it");
    }
}

#[test]
fn a_task_whose_files_are_only_partly_in_place_is_not_run_on_them() {
    let sandbox = Sandbox::new();
    let job = "--in-place --in {} --out {}/ -c 'echo pass | tee -a {}/one {}/two' d";
    ["d/one", "d/two"].iter().for_each(|name| sandbox.save(name, ""));
    printed(submit(&sandbox, job, ""));
    sandbox.save("d/two", "");
    checked(&submit(&sandbox, &format!("--resume 1 {job}"), ""), 1).says("d/two is as it was");
    assert_eq!(sandbox.contents("d/one"), "pass\n");
    sandbox.save("d/one", "");
    printed(submit(&sandbox, &format!("--resume last {job}"), ""));
    assert_eq!([sandbox.contents("d/one"), sandbox.contents("d/two")], ["pass\n", "pass\n"]);
}

#[test]
fn the_summary_sends_nobody_to_a_job_that_lacks_the_skipped_output() {
    let sandbox = Sandbox::new();
    let job = "--out {} -c 'echo {} | tee {}' a";
    let resume = |id| checked(&submit(&sandbox, &format!("--resume {id} {job}"), ""), 0);
    printed(submit(&sandbox, job, ""));
    resume(1).says("`cluster logs 1`");
    resume(2).says("which may not be job 2");
    sandbox.prints("remove 1");
    resume(1).says("job 1, which has been removed");
}

#[test]
fn going_back_to_the_first_job_repeats_nothing_that_a_later_one_did_in_place() {
    let sandbox = Sandbox::new();
    let job = "--in-place --in {} --out {} -c 'echo pass >>{}' a b";
    sandbox.save("a", "");
    checked(&submit(&sandbox, &format!("--name first {job}"), ""), 1);
    sandbox.save("b", "");
    printed(submit(&sandbox, &format!("--resume first {job}"), ""));
    printed(submit(&sandbox, &format!("--resume first {job}"), ""));
    sandbox.prints("retry first");
    assert_eq!([sandbox.contents("a"), sandbox.contents("b")], ["pass\n", "pass\n"]);
}

#[test]
fn quiet_does_not_hide_that_printed_output_is_left_out() {
    let sandbox = Sandbox::new();
    for (line, is_said) in [("true", false), ("echo a", true)] {
        printed(submit(&sandbox, "", line));
        for _ in 0..2 {
            let again = checked(&submit(&sandbox, "--quiet --resume last", line), 0);
            assert_eq!(again.stderr.contains("is not printed again"), is_said, "{line}");
        }
    }
}

#[test]
fn an_incremental_job_skips_what_any_job_of_its_name_has_done() {
    let sandbox = Sandbox::new();
    let night =
        |items| sandbox.prints(&format!("submit -k --name n --incremental -c echo {items}"));
    assert_eq!(night("a b b"), "a\nb\nb\n");
    assert_eq!(night("c"), "c\n");
    sandbox.prints("submit --name other -c echo d");
    assert_eq!(sandbox.prints("submit --name n --incremental --dry-run -c echo a d"), "echo d\n");
    assert_eq!(night("a b b c d"), "d\n");
    assert_eq!(night("b b b"), "b\n");
    sandbox.exits(2, "submit --incremental -c echo a").says("--name");
}

#[test]
fn an_incremental_job_knows_the_files_of_jobs_that_have_been_removed() {
    let sandbox = Sandbox::new();
    let job = "submit -k --name n --incremental --in {} --out {}.out -c 'cp {} {}.out; echo {}'";
    let night = |items| sandbox.prints(&format!("{job} {items}"));
    ["a", "b", "c"].iter().for_each(|name| sandbox.save(name, "old"));
    assert_eq!(night("a b"), "a\nb\n");
    assert_eq!(night("c"), "c\n");
    assert_eq!(night("c"), "");
    sandbox.save("b", "new");
    assert_eq!(night("a b c"), "b\n");
    (1..=4).for_each(|job| drop(sandbox.prints(&format!("remove {job}"))));
    fs::remove_file(sandbox.path("c.out")).unwrap();
    assert_eq!(night("a b c"), "c\n");
}
