//! What the user wrote is honoured, refused, or gets a notice that says what to write.

use super::*;

#[track_caller]
fn assert_notices(sandbox: &Sandbox, arguments: &str, input: &str, expected: &[&str]) {
    let stderr = checked(&submit(sandbox, &format!("--dry-run {arguments}"), input), 0).stderr;
    assert_eq!(stderr.lines().count(), expected.len(), "{arguments} {input}: {stderr}");
    for (notice, expected) in stderr.lines().zip(expected) {
        assert!(notice.contains(expected), "{arguments} {input}: {stderr}");
    }
}

#[test]
fn an_option_that_is_repeated_or_overruled_gets_a_notice() {
    let sandbox = Sandbox::new();
    sandbox.save("p.toml", "[[stage]]\nrun = 'x'\nmem = '1G'\ncpus = 2\ngpus = 1");
    for (arguments, expected) in [
        ("-j 2 -P 3 -c x a", "--jobs is given more than once: `3` counts, and `2` does not"),
        ("--timeout 1 -c x --timeout=2 ::: a", "--timeout is given more than once"),
        ("--pipeline nowhere --pipeline p.toml a", "`nowhere` does not"),
        ("-I @ -I % -c 'x %' a", "-I is given more than once"),
        ("--env A=1 --env A=2 -c x a", "--env A is given more than once"),
        ("--resource a=1 --resource a=2 -c x a", "only 2 counts"),
        ("--env 'A={}' -c x a", "`export A={};`"),
        ("--joblog {}.log -c x a", "--joblog is for the whole job"),
        ("--env CLUSTER_TASK=1 -c x a", "overruled"),
        ("--env OMP_NUM_THREADS=1 --cpus 2 -c x a", "overruled by --cpus"),
        ("--mem 2G --pipeline p.toml a", "--mem is overruled"),
        ("--cpus 1 --pipeline p.toml a", "--cpus is overruled"),
        ("--gpus 2 --pipeline p.toml a", "--gpus is overruled"),
        ("-I % -c 'x {}' a", "no template has it"),
        ("-n 2 -c 'x {1}' a b", "no template has {2}"),
        ("-c x ::: a -j4", "`-j4` is an item"),
    ] {
        assert_notices(&sandbox, arguments, "", &[expected]);
    }
    for harmless in ["-j2 -j2 -k -k --on a --on b -c x a", "-I{} -n2 -c 'x {}' a", "--local -c x a"]
    {
        assert_notices(&sandbox, harmless, "", &[]);
    }
}

#[test]
fn another_tools_placeholder_gets_a_notice() {
    let sandbox = Sandbox::new();
    for braces in ["{%_1.fq}", "{#s}", "{/a/b}", "{:-x}", "{1:}", "{^.fq}", "{@a.b}", "{slot}"] {
        assert_notices(&sandbox, &format!("-c 'x {{}} >{braces}.out' a"), "", &[braces]);
    }
    let others = r#"-c "x {,.bak} {/a,/b} '{:.2f}' '{% if %}' '/a/{/b/d}' '{print}'" a"#;
    assert_notices(&sandbox, others, "", &[]);
}

#[test]
fn another_runners_job_file_gets_a_notice_for_each_thing_that_it_expects() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "#SWARM -g 4\nx >$LAUNCHER_JID\nx >${LAUNCHER_JID}\ncd d\nx\ry\n");
    let expected =
        ["line 1: #SWARM", "line 2: $LAUNCHER_JID", "line 5: a carriage", "line 4: each"];
    assert_notices(&sandbox, "jobs", "", &expected);
    assert_notices(&sandbox, "", "a &\nb & wait\nc\n", &["line 2: this `wait`"]);
    assert_notices(&sandbox, "-c 'x $PARALLEL_SEQ' a", "", &["write $CLUSTER_TASK"]);
    assert_notices(&sandbox, "--env PARALLEL_SEQ=1 -c 'x $PARALLEL_SEQ' a", "", &[]);
    assert_notices(&sandbox, "", "# cd first\ncd d && x\nA=1 x\n", &[]);

    sandbox.save("job.sh", "#!/bin/sh\n#SBATCH --mem=4G\nx $SLURM_ARRAY_TASK_ID\n");
    assert_notices(&sandbox, "-c ./job.sh 1", "", &["job.sh: $SLURM_ARRAY_TASK_ID", "#SBATCH"]);
    assert_notices(&sandbox, "-c 'SLURM_ARRAY_TASK_ID={} sh job.sh' 1", "", &["#SBATCH"]);
}

#[test]
fn a_directive_that_changes_the_commands_is_refused() {
    let sandbox = Sandbox::new();
    for directive in ["PREFIX cd d ;", "SUFFIX &>log", "REPEAT 5", "PERENGINE START x"] {
        let output = submit(&sandbox, "", format!("#DISBATCH {directive}\ntouch ran\n"));
        assert_refused(output, "line 1: `#DISBATCH");
    }
}

#[test]
fn empty_lines_that_shift_pairs_get_a_notice() {
    let sandbox = Sandbox::new();
    sandbox.save("left", "a\n\nc\n");
    let arguments = "-c x :::: left ::::+ -";
    assert_notices(&sandbox, arguments, "1\n2\n\n", &["line 3 of one is paired with line 2"]);
    assert_notices(&sandbox, arguments, "1\n\n3\n\n", &[]);
}

#[test]
fn a_row_that_may_not_be_data_gets_a_notice() {
    let sandbox = Sandbox::new();
    let arguments = "--header -c 'x {a} {b}'";
    assert_notices(&sandbox, arguments, "a,b,c\n1,2,\nTotal,,3\n", &["line 3: the cell for `b`"]);
    assert_notices(&sandbox, arguments, "a,b\n1,2\na,b\n", &["line 3: the header is repeated"]);
    assert_notices(&sandbox, arguments, "a,b\n1,2\n\u{feff}a,b\n", &["the header is repeated"]);
    assert_notices(&sandbox, "--header -c 'x {a}'", "a,b\n[More],\n", &["another section"]);
    assert_notices(&sandbox, arguments, "a\tb\n1\t2\t\n", &["if the first is a row name"]);
    assert_notices(&sandbox, arguments, "\"a\" \"b\"\n\"r\" 1 2\n", &["as R's row name"]);
    assert_notices(&sandbox, arguments, "|a|b|\n|---|---|\n|1|2|\n", &["line 2: this looks like"]);
}

#[test]
fn an_item_that_a_second_shell_would_misread_gets_a_notice() {
    let sandbox = Sandbox::new();
    assert_notices(
        &sandbox,
        "-c \"sh -c 'x {}'\"",
        "a\nb c\nd e\n",
        &["line 2: the template hands"],
    );
}

#[test]
fn an_exported_variable_that_nodes_will_not_get_has_a_notice() {
    let fleet = Fleet::with_agents(&[1]);
    let stderr = |arguments: &str| {
        let mut command = submit_command(&fleet, arguments);
        checked(&feed(command.env("REFERENCE", "hg38"), "echo $REFERENCE $HOME\n"), 0).stderr
    };
    assert!(stderr("").contains("give --env REFERENCE"));
    assert!(stderr("-c 'echo ${REFERENCE}' a").contains("give --env REFERENCE"));
    assert!(!stderr("--env REFERENCE").contains("--env"));
    assert!(!stderr("--env-all").contains("--env"));
}

#[test]
fn a_line_that_only_changes_its_shell_gets_a_notice_however_it_is_guarded() {
    let sandbox = Sandbox::new();
    for line in ["cd d || exit 1", "cd d;", "set -e; export A=1"] {
        assert_notices(&sandbox, "", &format!("{line}\nx\n"), &["line 1: each line"]);
    }
}

#[test]
fn a_name_that_tasks_would_share_by_mistake_gets_a_notice() {
    let sandbox = Sandbox::new();
    assert_notices(&sandbox, "-c 'x {} >a' -c 'y a' 1 2", "", &["each overwrites `a`"]);
    assert_notices(&sandbox, "-c 'x {} >{/}.tar' d/ e/", "", &["a placeholder is empty"]);
    for harmless in [
        "-c 'x {} >>a 2>/dev/null 2>&1 <b; [[ a > b ]]' 1 2",
        "-c 'cd {} && x >a' 1 2",
        "-c 'x {} >a' 1",
        "--in {} -c 'x {} >a' 1 2",
    ] {
        assert_notices(&sandbox, harmless, "", &[]);
    }
}

#[test]
fn input_that_would_be_overwritten_or_swallowed_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.save("list", "h\ra\rb\r");
    assert_refused(submit(&sandbox, "--joblog list -c x :::: list", ""), "would overwrite");
    assert_refused(submit(&sandbox, "--pipe --header -c cat list", ""), "bare carriage return");
}
