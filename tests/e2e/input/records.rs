//! What one task gets: whole records under `--pipe`, many items, no item, or rewritten values.

use super::*;

/// Every quality line starts with `@`, as a header does.
fn fastq(reads: usize) -> String {
    let read =
        |n: usize| format!("@r{n}\n{}\n+\n@{}\n", "A".repeat(n % 50 + 1), "I".repeat(n % 50));
    (0..reads).map(read).collect()
}

/// The blocks that the tasks were given, in order.
fn blocks(sandbox: &Sandbox, options: &str) -> Vec<String> {
    let tasks = sandbox.listed(&format!("submit -k --pipe -c cat {options}"));
    tasks.iter().map(|task| task["stdout"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn fastq_is_cut_between_reads() {
    let sandbox = Sandbox::new();
    sandbox.save("a.fq", fastq(500));
    let cut = blocks(&sandbox, "-L 4 --block 4K a.fq");
    assert!(cut.len() > 5 && cut.concat() == fastq(500));
    assert!(cut.iter().all(|block| block.starts_with("@r") && block.len() <= 4096));
    let lines: Vec<_> =
        blocks(&sandbox, "-L 4 -N 200 a.fq").iter().map(|it| it.lines().count()).collect();
    assert_eq!(lines, [800, 800, 400]);

    sandbox.exits(0, "submit --dry-run --pipe --recstart @ -c cat a.fq").says("-L 4 keeps reads");
    sandbox.save("short.fq", fastq(2) + "@r\nA\n");
    sandbox
        .exits(0, "submit --dry-run --pipe -L 4 -c cat short.fq")
        .says("line 10: the last record");
}

#[test]
fn fasta_is_cut_before_headers_in_each_file_and_a_long_sequence_stays_whole() {
    let sandbox = Sandbox::new();
    let long = format!(">long\n{}", "ACGT\n".repeat(20_000));
    sandbox.save("a.fa", format!(">a\nAC\nGT\n>b\nT\n{long}>c\nG"));
    sandbox.save("b.fa", ">d\nC\n");
    let cut = blocks(&sandbox, "--recstart '>' --block 1K a.fa b.fa");
    assert!(cut == [">a\nAC\nGT\n>b\nT\n", &long, ">c\nG", ">d\nC\n"]);

    sandbox.save("arrow.fa", ">a\nA\n>b x->y\nC\n");
    sandbox
        .exits(0, "submit --dry-run --pipe --recstart '>' -n 2 -c cat arrow.fa")
        .says("line 3: a block ends inside");
    assert_eq!(
        blocks(&sandbox, r"--recend '\n' --recstart '>' -n 1 arrow.fa"),
        [">a\nA\n", ">b x->y\nC\n"]
    );
    sandbox
        .exits(0, "submit --dry-run --pipe --recstart LOCUS --block 1K -c cat a.fa")
        .says("one block");
}

#[test]
fn records_follow_a_header_and_resume_finds_them_again() {
    let sandbox = Sandbox::new();
    sandbox.save("in", "h\na\n//\nb\nb\n//\n");
    let options = r"--header --recend '//\n' -n 1 in";
    assert_eq!(blocks(&sandbox, options), ["h\na\n//\n", "h\nb\nb\n//\n"]);
    sandbox.prints(&format!("submit --pipe -c 'cat >>seen' -j1 {options}"));
    sandbox.save("in", "h\nnew\n//\na\n//\nb\nb\n//\n");
    sandbox.save("seen", "");
    sandbox.prints(&format!("submit --resume last --pipe -c 'cat >>seen' {options}"));
    assert_eq!(sandbox.contents("seen"), "h\nnew\n//\n");
}

#[test]
fn many_items_fill_commands_that_a_second_shell_can_still_take() {
    let sandbox = Sandbox::new();
    let template = r#"-c 'sh -c "printf %s\\\\n some/long/folder/{}.txt"'"#;
    let output = printed(submit(&sandbox, &format!("-k -X -j2 {template}"), numbers(20_000)));
    assert!(output.replace("some/long/folder/", "").replace(".txt", "") == numbers(20_000));
    assert!((5..10).contains(&sandbox.listed("tasks last").len()));
    assert_eq!(
        sandbox.prints("submit --dry-run -m -j2 -c 'x <{1}>' -c 'y {}' a b c"),
        "x <'a'>\ny a b\nx <'c'>\ny c\n"
    );
    let table = submit(&sandbox, "--dry-run -X -j1 --header -c 'x {}.c'", "name\na\nb\n");
    assert_eq!(printed(table), "x a.c b.c\n");
}

#[test]
fn many_items_bring_their_files_and_resume_runs_only_the_task_that_failed() {
    let sandbox = Sandbox::new();
    ["a", "b b", "c"].iter().for_each(|name| sandbox.save(format!("{name}.in"), name));
    let job = "-k -X -j2 --in {}.in --out {}.in.gz -c 'gzip -k {}.in; echo {}' a 'b b' c d";
    assert_eq!(sandbox.exits(1, &format!("submit {job}")).stdout, "a b b\n");
    sandbox.save("d.in", "d");
    let resumed = sandbox.exits(0, &format!("submit --resume last {job}")).says("whole tasks");
    assert_eq!(resumed.stdout, "c d\n");
    assert!(
        ["a", "b b", "c", "d"].iter().all(|name| sandbox.path(format!("{name}.in.gz")).exists())
    );
}

#[test]
fn once_runs_one_task_with_files_and_leaves_standard_input_unread() {
    let sandbox = Sandbox::new();
    let script = sandbox.shell("echo unread | { cluster submit --once -c 'echo {#};'; cat; }");
    assert_eq!(ended(script, 0).stdout, "1\nunread\n");
    assert_eq!(
        sandbox.prints("submit --once --dry-run -I @@ -c 'find -exec x {} +'"),
        "find -exec x {} +\n"
    );
    sandbox.save("in", "a\n");
    let job = "--once --in in --out out -c 'tr a b <in >out; echo ran'";
    assert_eq!(sandbox.prints(&format!("submit {job}")), "ran\n");
    assert_eq!(sandbox.contents("out"), "b\n");
    assert_eq!(sandbox.prints(&format!("submit --resume last {job}")), "");
    sandbox.exits(1, "submit --once -c 'exit 3'").says("exit 3");
}

#[test]
fn plus_names_files_from_a_tables_columns_and_resume_sees_a_new_total() {
    let sandbox = Sandbox::new();
    sandbox.save("it's_1.fq", "one\n");
    sandbox.save("it's_2.fq", "two\n");
    sandbox.save("sheet", format!("title\nid,r1\nx,{}\n", sandbox.path("it's_1.fq").display()));
    sandbox.prints(
        "submit --plus --header --in {r1} --in {r1/_1.fq/_2.fq} --out {r1%_1.fq}.both \
         -c 'cat {r1} {r1/_1.fq/_2.fq} >{r1%_1.fq}.both' :::: sheet",
    );
    assert_eq!(sandbox.contents("it's.both"), "one\ntwo\n");

    let counted = "-k --plus -c 'echo {0#} of {##}'";
    assert!(printed(submit(&sandbox, counted, numbers(10))).starts_with("01 of 10\n02 of"));
    let resumed =
        |count| printed(submit(&sandbox, &format!("--resume last {counted}"), numbers(count)));
    assert_eq!(resumed(10), "");
    assert_eq!(resumed(2), "1 of 2\n2 of 2\n");
    let host = sandbox.prints("submit --plus -c 'echo {host}' a");
    assert_eq!(sandbox.listed("tasks last")[0]["node"], host.trim());
}

#[test]
fn options_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    for (arguments, expected) in [
        ("--once -c 'x {}'", "no item for a placeholder"),
        ("--once -c x a", "cannot be used with"),
        ("--once", "need a template"),
        ("-X -c 'x {1}' a b", "picks from only one"),
        ("-m --header -c 'x {} {a}' ::: a b", "picks from only one"),
        ("-X -j1 -c 'x >{}.out' a b", "takes one word"),
        ("-X --pipe -c x", "cannot be used with"),
        ("-L 2 -n 2 -c x a", "give one"),
        ("--recstart '>' -c x", "--pipe"),
        ("--pipe -L 0 -c x", "at least 1"),
        ("--pipe -L 4 --recstart @ -c x", "cannot be used with"),
        ("--pipe --recstart '' -c x", "--recstart is empty"),
        ("--plus -c 'x {%.*}' a.b", "removes nothing"),
        ("--pipe --recend '' -n 2 -c x", "no records"),
        ("--pipe --plus -c 'x {0#}'", "how many blocks"),
        ("-c 'x {..}' a", "--plus makes it"),
        ("--plus -c 'x {%*.gz}' a", "no regular expression"),
        ("--plus --out {host} -c x a", "not known until"),
        ("--plus --header -c 'x {size%k}' ::: name a", "names no column"),
        ("--plus --in {} -c 'x {#/data/}' /data/a", "respelt"),
    ] {
        assert_refused(submit(&sandbox, arguments, ""), expected);
    }
}
