//! The same invocations through GNU parallel and through us must print and save the same.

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
    ("--pipe --recstart '>' -N 1", BLOCK, "", FASTA),
    ("--pipe --recstart '>' -N 2", BLOCK, "", FASTA),
    ("--pipe --recstart '>' --recend '\\n' -N 1", BLOCK, "", FASTA),
    ("--pipe --recstart '>' --block 9", "tr A-Z a-z", "", FASTA),
    ("--pipe --recend '\\n\\n' -N 1", BLOCK, "", "a\nb\n\nc\n\nd"),
    ("--pipe --recend , -N 2", BLOCK, "", "a,b,c,d,e"),
    ("--pipe --recend '\\0' -N 1", BLOCK, "", "a\nb\0c\0"),
    ("--pipe --recend '' --block 3", BLOCK, "", "abcd\nefg"),
    ("--pipe --recstart '>' -N 1 --header :", BLOCK, "", "h\n>a\n1\n>b\n2\n"),
    ("--pipe -L 2", BLOCK, "", "a\nb\nc\nd\n"),
    ("--pipe -L 2 -N 2", BLOCK, "", "a\nb\nc\nd\ne\nf\n"),
    ("--pipe -L 4 --block 10", BLOCK, "", "@\nA\n+\n@\n@\nC\n+\nI\n"),
    ("-L 2", "echo {}.bak", "", "a\nb c\nd\n"),
    ("-N 2", "echo x{.}y {1}", "::: a.c b.c d.c", ""),
    ("-m -j1", "echo x{}y {.}", "::: a.c 'b c' '$d'", ""),
    ("-m -j4", "echo {#}", "::: 1 2 3 4 5 6 7 8 9 10", ""),
    ("-m -j4", "echo", "::: 1 2 3 4 5 6 7 8 9 10", ""),
    ("-X -j1", "printf '[%s]' x{}y {/.}-{}", "::: d/a.c 'b c' \"it's\"", ""),
    ("-X -j2", "echo {#} {}.{#} end", "", "a\nb\nc\nd\ne\n"),
    ("-X -j1", "echo \"got <{}> now\" \"-{}\"", "::: a b", ""),
    ("-X -j2 -n 3", "echo -{}", "::: 1 2 3 4 5 6 7 8", ""),
    ("-X -j2 -n 3", "echo -{}", "::: 1 2 3 4 5 6", ""),
    ("-X -j1 --tag", "echo {}.c", "::: a b", ""),
    ("-X -j1 --header :", "echo {}.c", "", "name\na\nb\n"),
    ("-X -j1 --dry-run --plus", "mv {%.c}.o d", "::: a.c 'b c.c'", ""),
    ("--plus", "echo {..} {...} {/..} {/...}", DOTTED, ""),
    ("--plus", "echo {+/} {+.} {+..} {+...}", DOTTED, ""),
    ("--plus", "echo {%.b} {%%b.*} {%b.*} {#a} {#.*b} {##.*b}", DOTTED, ""),
    ("--plus", "echo {:2} {:1:3} {:-none}", "::: abcdef ab ''", ""),
    ("--plus", "echo {/a/x} {//a/} {/#a/x} {/%a/x} {/[bc]+/-} {/(a)(b)/$2$1}", "::: abca bab", ""),
    ("--plus", "echo {^a} {^^a} {,A} {,,A} {^^.} {,.}", "::: abaA AbAa", ""),
    ("--plus", "echo {2%.c} {1..} {2+.} {1/a/b} {2:1}", "::: a.b.c ::: d.c", ""),
    ("--plus", "echo {0#} {##}", "::: 1 2 3 4 5 6 7 8 9 10", ""),
    ("--plus -j10", "echo {0%} {slot}", "::: a", ""),
    ("--plus", "echo {choose_k}", "::: a b c ::: a b c", ""),
    ("--plus", "echo {uniq}", "::: a b c ::: a b c", ""),
    ("--results r", "echo {}; echo e >&2", "::: a 'b c' d/e 'f\\g'", ""),
    ("--results r", "echo {2}", "::: a b ::: 1 2", ""),
    ("--results r/s/ --header :", "echo {b}", "::: b 1 2 ::: a x", ""),
    ("--results r --header : --colsep ,", "echo {n}", "", "n,m\n1,2\n"),
    ("--results r", "", "::: 'echo a'", ""),
];

const BLOCK: &str = "echo [{#}]; cat";
const FASTA: &str = ">a\nAC\nGT\n>b x>y\nT\n>c\nG\n";
const DOTTED: &str = "::: a a.b a.b.c a.b.c.d.b d/a.b.c /a.b d.e/a.b 'a b/c d.e.f'";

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
        let [theirs, ours] = [(theirs, true), (ours, false)].map(|(mut command, is_theirs)| {
            let output = feed(command.args(shlex::split(sources).unwrap()), input);
            let list = "find r -type f -exec grep -H '' {} + -print | sort; rm -rf r";
            let saved = options.contains("--results").then(|| sandbox.shell(list).finish().stdout);
            // GNU parallel counts the combinations that it leaves out as failures.
            let is_filtered =
                is_theirs && ["{uniq}", "{choose_k}"].iter().any(|it| template.contains(it));
            (
                text(&output.stdout),
                output.status.success() || is_filtered,
                saved.as_deref().map(text),
            )
        });
        if theirs != ours || ours.2.as_ref().unwrap_or(&ours.0).is_empty() {
            differences.push(format!("{options} {template} {sources}: {theirs:?}, but {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
