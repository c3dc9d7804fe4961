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
