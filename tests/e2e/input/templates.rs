//! Templates and their sources.

use super::*;

#[test]
fn awkward_items_arrive_as_one_identical_argument() {
    let sandbox = Sandbox::new();
    let items: &[u8] = b">seq1\0it's\0$(id)\0a b\0-n\0\xff\0two\nlines\0*\0cr\r\0\0";
    // A builtin needs the shell, and a program does not.
    for program in ["printf", "env printf"] {
        for placeholder in ["{}", "\"{}\"", "'{}'", ""] {
            let mut command = submit_command(&sandbox, "-0 -k -c");
            let output = feed(command.arg(format!("{program} '%s\\0' {placeholder}")), items);
            assert_eq!(output.stdout, items, "{program} {placeholder}: {}", text(&output.stderr));
        }
    }
    assert!(!sandbox.path("seq1").exists());
}

#[test]
fn sources_combine_pair_and_group() {
    let sandbox = Sandbox::new();
    sandbox.save("digits", "1\n2\n");
    for (arguments, expected) in [
        ("-c x a - b", "x a\nx p\nx q\nx b\n"),
        ("-c x ::: -n -k - --unknown", "x -n\nx -k\nx -\nx --unknown\n"),
        ("-c x ::: {}.bak", "x '{}.bak'\n"),
        ("-c x '[0-9]{4}' {a,b}", "x '[0-9]{4}'\nx '{a,b}'\n"),
        ("-c x -- ::: --dry-run", "x --dry-run\n"),
        ("-c 'x {2} {1}' ::: a b :::: digits", "x 1 a\nx 2 a\nx 1 b\nx 2 b\n"),
        ("-c x ::: a b :::: -", "x a p\nx a q\nx b p\nx b q\n"),
        ("-c x :::: - ::::+ digits ::: z", "x p 1 z\nx q 2 z\n"),
        ("-c x ::: a b :::", ""),
        ("-n 2 -c 'x {/} {#}' d/a d/b d/c", "x a b 1\nx c 2\n"),
        ("-n 0 -c x", "x \nx \n"),
        ("-I % -c 'x % {}'", "x p {}\nx q {}\n"),
        ("--header : -c 'x {n} {m}' ::: m a ::: n b", "x b a\n"),
        ("-c 'x {}' -c 'y {.}' a.c", "x a.c\ny a\n"),
        ("::: 'x a' 'y b'", "x a\ny b\n"),
    ] {
        let output = submit(&sandbox, &format!("--dry-run {arguments}"), "p\nq\n");
        assert_eq!(printed(output), expected, "{arguments}");
    }
}

#[test]
fn a_dry_run_needs_no_cluster() {
    let sandbox = Sandbox::new();
    let mut command = submit_command(&sandbox, "--dry-run -c 'touch {}' 'a b'");
    command.env("CLUSTER_HOME", sandbox.path("home"));
    assert_eq!(printed(feed(&mut command, "")), "touch 'a b'\n");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn combinations_are_made_one_at_a_time() {
    let sandbox = Sandbox::new();
    sandbox.save("n", (1..=1_000).map(|number| format!("{number}\n")).collect::<String>());
    let mut command = submit_command(&sandbox, "--dry-run -c x :::: n n n n n");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut start = [0; 24];
    std::io::Read::read_exact(&mut child.stdout.take().unwrap(), &mut start).unwrap();
    assert_eq!(text(&start), "x 1 1 1 1 1\nx 1 1 1 1 2\n");
    assert_eq!(child.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

#[test]
fn an_item_names_the_file_for_both_outputs_as_it_is() {
    let sandbox = Sandbox::new();
    printed(submit(&sandbox, "-c '{ echo a; echo b >&2; } >& {}.log' ::: '$(touch ran)'", ""));
    assert_eq!(sandbox.contents("$(touch ran).log"), "a\nb\n");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_command_that_would_expand_to_gigabytes_is_refused() {
    let arguments = format!("-c 'true {}'", "{}".repeat(5_000));
    assert_refused(submit(&Sandbox::new(), &arguments, "a".repeat(900_000)), "limit of 16 MiB");
}
