//! Mistakes and foreign habits get a message that names the cause, and run nothing.

use super::*;

#[test]
fn nothing_runs_from_a_file_with_a_bad_line() {
    let sandbox = Sandbox::new();
    let good = "touch ran\n".repeat(50_000);
    for (bad, cause) in [
        (format!("echo {}\n", "x".repeat(2 << 20)), "line 50001: the line is longer"),
        ("\u{7f}ELF\0\0".to_owned(), "line 50001: a NUL byte"),
    ] {
        sandbox.save("jobs.txt", good.clone() + &bad);
        assert_refused(submit(&sandbox, "jobs.txt", ""), &format!("jobs.txt, {cause}"));
        let list = fs::File::open(sandbox.path("jobs.txt")).unwrap();
        assert_refused(submit_command(&sandbox, "").stdin(list).output().unwrap(), cause);
    }
    sandbox.save("good.txt", good);
    assert_refused(submit(&sandbox, "good.txt missing.txt", ""), "cannot read missing.txt");
    assert_eq!(sandbox.prints("status --json"), "");
}

#[test]
fn a_line_may_hold_exactly_the_limit() {
    let sandbox = Sandbox::new();
    let line = "x".repeat(1 << 20);
    assert_eq!(printed(submit(&sandbox, "--dry-run", format!("{line}\r\n"))).len(), line.len() + 1);
    assert_refused(submit(&sandbox, "--dry-run", format!("{line}x\n")), "limit of 1 MiB");
    assert_refused(submit(&sandbox, "--dry-run /dev/zero", ""), "binary");
    assert_refused(submit(&sandbox, "--dry-run -n 2 -c x", format!("{line}\ny\n")), "1 MiB");
}

#[test]
fn mistakes_and_foreign_habits_get_our_spelling() {
    let sandbox = Sandbox::new();
    sandbox.save("script.sh", "#!/bin/sh\ncd /tmp\nls\n");
    sandbox.save("a.log", "");
    for (arguments, expected) in [
        ("script.sh", "-c ./SCRIPT"),
        ("gzip a.log", "cluster submit -c gzip ITEM"),
        ("gzip -9 a.log", "give the command to -c"),
        ("'echo hi'", "cluster submit --once -c 'echo hi'"),
        ("echo {} ::: a b", "cluster submit -c 'echo {}' ::: ITEM"),
        ("-c echo {} ::: a b", "in quotes"),
        ("--colsep , echo", "give the command to -c"),
        (".", "is a folder"),
        ("::: a ::: b", "need a template"),
        ("-c x ::: a b :::+ 1", "uneven"),
        ("-c x :::: - -", "only once"),
        ("-c x ::: a --dry-run", "move it before"),
        ("-c x ::: a --dryrun", "`--dryrun` comes after"),
        ("-c x ::: a --jobs=2", "`--jobs` comes after"),
        ("-c echo {}.bak", "outside the template"),
        ("-c echo {}", "in quotes"),
        ("./script.sh {}", "cluster submit -c './script.sh {}' ITEM"),
        ("--csv --header -c 'x {1}' a.log", "`:::: a.log`"),
        ("--header 2 -c x", "one line, not 2"),
        ("--header -c x name", "leaves no items"),
        ("-c 'mv {1} out_{2}' a", "`{2}` names no column"),
        ("-c 'x >log_{1}_{3}.txt' ::: a ::: b", "`{3}` names no column"),
        ("--csv -c 'x {size}'", "--header names the columns"),
        ("-c '[[ -v {} ]]' ::: 'x[$(touch ran)]'", "not a plain name"),
        ("--mem 500 -c x a", "500M"),
        ("--mem 500K -c x a", "at least 1M"),
        ("--gpus 1 --resource gpus=2 -c x a", "give one"),
        ("--termseq TERM,1 -c x a", "SIGTERM"),
        ("--sqlmaster db -c x a", "cluster submit --help"),
        ("--dry-rn -c x a", "is --dry-run"),
        ("-a a.log -c x", ":::: FILE"),
        ("--xargs -c x", "-m gives"),
        ("--sshlogin h -c x", "cluster deploy"),
        ("--resume --joblog log -c x", "--resume last"),
        ("-j0 -c x", "give a large number"),
        ("--halt 1 -c x", "now,fail=N"),
        ("-c 'x {= s/a/b/ =}' a", "GNU parallel's"),
        ("-c 'x {2}' a", "--colsep"),
        ("-c 'x `cat {}`' a", "$(...)"),
        ("-c 'x $(({} + 1))' 1", "arithmetic"),
        ("--pipe -c 'gzip >{}.gz'", "{#}"),
        ("--name 12 -c x a", "mistaken"),
        ("--detach -k -c x a", "cannot be used with"),
        ("--in-place -c x a", "no --out"),
        ("--env NO_SUCH_VARIABLE -c x a", "export NO_SUCH_VARIABLE"),
        ("--shell fish -c x a", "POSIX"),
        ("--workdir nowhere -c x a", "is not a folder"),
        ("--roundrobin -c x a", "a task for each block"),
        ("--dirnamereplace , -c x a", "write {//}"),
        ("--use-cores-instead-of-threads -c x a", "go inside the quotes"),
        ("--tiemout 1 -c x a", "is --timeout"),
        ("--array=1-9 -c x", "seq 1 100"),
        ("--pipe -l 75 -c x", "write -L N"),
        ("--pipe --header '%%' -c x", "takes no pattern"),
        ("--header '^#.*' -c x a", "takes no pattern"),
        ("--workdir {//} -c x d/a", "`cd {//} &&`"),
        ("--shared {}.idx -c x a", "--in {}.idx"),
        ("-c 'x {=s/1/2/ and do { 1 }=}' a", "GNU parallel's"),
        ("-c 'let n={}' ::: 'x[$(touch ran)]'", "line 1: the template has the shell read"),
        ("--csv -c 'f={}; x' a,b", "write {1} for the first"),
        ("--after 99 -c x a", "99"),
    ] {
        assert_refused(submit(&sandbox, arguments, ""), expected);
    }
}

#[test]
fn a_mistake_in_a_pipeline_file_names_its_line_and_key() {
    let sandbox = Sandbox::new();
    for (stage, expected) in [
        ("run = 'x'\ncpu = 2", "p.toml, line 5: `cpu`: there is no such key"),
        ("run = 'x'\njobs = 0", "line 5: `jobs`: expected a whole number"),
        ("run = 'x'\nmem = '4X'", "line 5: `mem`: expected a size"),
        ("run = 'x'\nout = ['y']", "line 5: `out`: it belongs to the whole pipeline"),
        ("run = 'x `{}`'", "line 4: `run`: `{}` is inside backticks"),
        ("run = x y", "line 4: "),
        ("name = 'a'", "line 3: `run` is missing"),
        ("name = 'a'\nrun = 'x {2}'", "p.toml, line 5: `run`: `{2}` names no column"),
    ] {
        sandbox.save("p.toml", format!("in = ['{{}}']\n\n[[stage]]\n{stage}\n"));
        assert_refused(submit(&sandbox, "--pipeline p.toml a", ""), expected);
    }
    sandbox.save("p.toml", "in = '{}'\nout = ['b', '{}']\n[[stage]]\nrun = 'x'");
    assert_refused(
        submit(&sandbox, "--pipeline p.toml a", ""),
        "p.toml, line 2: `out`: the output",
    );
    printed(submit(&sandbox, "--dry-run --in-place --pipeline p.toml a", ""));
    let good =
        "[[stage]]\r\nrun = 'x {}'\r\ntimeout = 1.5\r\n[[stage]]\r\nrun = 'y'\r\ncpus = 'all'";
    sandbox.save("p.toml", utf16(good, u16::to_le_bytes));
    assert_eq!(printed(submit(&sandbox, "--dry-run --pipeline p.toml a", "")), "x a\ny\n");
}

#[test]
fn help_to_a_closed_pipe_exits_quietly() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = submit_command(&sandbox, "--help").stdout(writer).output().unwrap();
    assert_eq!(text(&output.stderr), "");
}
