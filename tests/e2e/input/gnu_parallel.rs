//! The same invocations through GNU parallel and through us must print the same.

use super::*;

/// Options, template, sources and standard input. Both programs also get `-k`.
#[rustfmt::skip]
const INVOCATIONS: &[(&str, &str, &str, &str)] = &[
    ("", "", "", "echo a\necho b | tr b c\n"),
    ("", "", "::: 'echo a' 'echo $((1 + 2))'", ""),
    ("", "", ":::: commands", ""),
    ("", "echo", "", "a\nb c\n  d\n"),
    ("", "echo", "", "no final newline"),
    ("", "echo", "::: a 'b  c' '' '*' '$HOME' \"it's\" '\\n' é", ""),
    ("", "printf '[%s]' {}", "::: -n --x '>f' '$(id)' '`id`' 'a;b' '#c' '~'", ""),
    ("", "echo pre{}post {}{}", "::: a 'b c'", ""),
    ("", "echo {.}", PATHS, ""),
    ("", "echo {/}", PATHS, ""),
    ("", "echo {//}", PATHS, ""),
    ("", "echo {/.}", PATHS, ""),
    ("", "echo {#} {}", "::: a b c", ""),
    ("", "echo {#}", "::: a b", ""),
    ("-j1", "echo {%} $(({%} - 1)) {}", "::: a b", ""),
    ("", "echo {} | tr a-z A-Z; echo done", "::: a b", ""),
    ("", "echo {} >&2; echo out", "::: a", ""),
    ("", "echo {1..{}} {x,y}{}", "::: 2 3", ""),
    ("", "echo {} b | awk '{print $2, $1}'", "::: a", ""),
    ("", "x={}; echo ${x%.c} \"$(basename {})\"", "::: 'd/a b.c'", ""),
    ("", "echo fixed # {}", "::: a b", ""),
    ("", "echo {1}", "::: a b", ""),
    ("", "echo", "::: a b ::: 1 2 3", ""),
    ("", "echo {3}{2}{1}", "::: a b ::: 1 2 ::: x y", ""),
    ("", "echo {1/.} {2//} {2.} {1/}", "::: d/a.b ::: e/f/g.h", ""),
    ("", "echo {.}", "::: a.x b.y ::: c.z", ""),
    ("", "echo", "::: a b :::+ 1 2", ""),
    ("", "echo", "::: a b :::+ 1 2 ::: x y :::+ p q", ""),
    ("", "echo", ":::: words", ""),
    ("", "echo {2}-{1}", ":::: words words", ""),
    ("", "echo", ":::: words ::::+ words", ""),
    ("", "echo", ":::: - ::: x y", "a\nb\n"),
    ("", "echo", "::: x y :::: -", "a\nb\n"),
    ("-I @@", "echo @@ {} x@@", "::: a 'b c'", ""),
    ("-0", "printf '[%s]' {}", "", "a\nb\0c d\0"),
    ("-n 2", "echo", "::: a b c d e", ""),
    ("-n 2", "printf '[%s]' {}", "", "a b\nc\nd\n"),
    ("-n 3", "echo {3} {1} {#}", "::: a b c d e f g", ""),
    ("-N 2", "echo {/.}", "::: d/a.x d/b.y d/c.z", ""),
    ("-N 2", "echo {1}.bak {2}.bak {}", "::: a b c d", ""),
    ("-N 1", "echo {}.bak", "::: a b", ""),
    ("-n 2", "echo {.}.bak", "::: a.x b.y", ""),
    ("-n 0", "echo same", "::: a b", ""),
    ("--colsep ,", "echo {2} {1}", "", "a,b\nc d , e\n"),
    ("--colsep ,", "printf '[%s]'", "", "a,,b c\n"),
    ("--colsep '\\t'", "echo {3/} {1.}", "", "a.b\tc\td/e\n"),
    ("--colsep ' +'", "echo {2}", "", "a   b c\n"),
    ("--colsep :", "echo {3} {1}", "::: a:b c:d ::: x", ""),
    ("--header : --colsep ,", "echo {size} {name} {name.} {1}", "", "name,size\na.c,1\nb.c,2\n"),
    ("--header :", "echo {b} {a}", "", "a\tb\n1\t2\n"),
    ("--header 1", "echo {h}", "", "h\na\nb\n"),
    ("--header :", "echo {x}{y}", "::: x 1 2 ::: y a b", ""),
    ("--csv", "echo {2} / {1}", "", "\"a,b\",c\n\"say \"\"hi\"\"\",d\n"),
    ("--tag", "echo {}; echo more", "::: a 'b c'", ""),
    ("--tag", "echo {2}", "::: a ::: 1 2", ""),
    ("--line-buffer -j1", "seq {}", "::: 2 3", ""),
    ("--dry-run", "gzip -9 {} >{.}.gz", "::: a.txt 'b c.txt'", ""),
    ("-j 200% --delay 0.01 --timeout 600 --nice 19", "echo", "::: a b", ""),
    ("--workdir /", "echo $PWD", "::: a", ""),
    ("-j1 --halt soon,fail=1", "echo {}; test {} != c", "::: a b c", ""),
    ("--pipe", "wc -l", "", "a\nb\nc\n"),
    ("--pipe --block 5", "tr a-z A-Z", "", "a\nbb\nccccccccc\nd\ne"),
    ("--pipe -N 2", "echo {#}; cat", "", "a\nb\nc\nd\ne\n"),
    ("--pipe -N 1 --header :", "cat", "", "h\na\nb\n"),
];

const PATHS: &str =
    "::: a a.b a.b.c d/a.b d.e/a /a /d/e/a.b ./a ../a.b d/ d/e/ .a d/.a 'a b/c d.e'";

#[test]
#[ignore = "needs GNU parallel"]
fn the_same_invocations_print_the_same() {
    let sandbox = Sandbox::new();
    sandbox.save("commands", "echo one\necho two; echo three\n");
    sandbox.save("words", "one\ntwo words\n");
    let mut differences = Vec::new();
    for &(options, template, sources, input) in INVOCATIONS {
        let mut theirs = Command::new("parallel");
        theirs.args(["--plain", "--will-cite", "-k"]).args(shlex::split(options).unwrap());
        theirs.current_dir(sandbox.path("")).env("HOME", sandbox.path(""));
        theirs.env("PARALLEL_SHELL", "bash");
        let mut ours = submit_command(&sandbox, &format!("-k {options}"));
        if !template.is_empty() {
            theirs.arg(template);
            ours.args(["-c", template]);
        }
        let [theirs, ours] = [theirs, ours].map(|mut command| {
            let output = feed(command.args(shlex::split(sources).unwrap()), input);
            (text(&output.stdout), output.status.success())
        });
        if theirs != ours || ours.0.is_empty() {
            differences.push(format!("{options} {template} {sources}: {theirs:?}, but {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
