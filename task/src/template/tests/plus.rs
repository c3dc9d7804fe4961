//! The placeholders of `--plus`, and the words that `-X` repeats.

use super::*;

fn plus(template: &str) -> pb::JobSpec {
    let (column_names, tasks, slots) = (list(&["name"]), 120, 16);
    let options =
        pb::TemplateOptions { plus: true, column_names, tasks, slots, ..Default::default() };
    with_options(template, options)
}

fn repeating(template: &str) -> pb::JobSpec {
    with_options(template, pb::TemplateOptions { repeat_words: true, ..Default::default() })
}

#[test]
fn each_takes_its_part_of_the_value() {
    for (template, expected) in [
        ("{..} {...} {/..} {/...}", "d.e/Aa.b d.e/Aa Aa.b Aa"),
        ("{+/} {+.} {+..} {+...}", "d.e gz c.gz b.c.gz"),
        (r"{%\..*} {%%\..*} {#.*\.} {##.*\.} {%x}", "d.e/Aa.b.c d e/Aa.b.c.gz gz d.e/Aa.b.c.gz"),
        ("{:9} {:4:2} {:99} {:-x}", "c.gz Aa '' d.e/Aa.b.c.gz"),
        (
            r"{/\./_} {//\./} {/\//-} {/#./x} {/%z/x}",
            "d_e/Aa.b.c.gz de/Aabcgz d.e-Aa.b.c.gz x.e/Aa.b.c.gz d.e/Aa.b.c.gx",
        ),
        (r"{/(.).*/$1\t}", r"'$1\t'"),
        ("{^d} {^^[a-c]} {,,A} {,A}", "D.e/Aa.b.c.gz d.e/AA.B.C.gz d.e/aa.b.c.gz d.e/Aa.b.c.gz"),
        ("{1+.} {NAME%%/.*}", "gz d.e"),
        ("{##} {0#} {0%} {slot} {host}", "120 007 02 2 \"${CLUSTER_NODE}\""),
    ] {
        assert_eq!(
            script(&plus(&format!("x {template}")), &["d.e/Aa.b.c.gz"]),
            format!("x {expected}")
        );
    }
    assert_eq!(script(&plus("x {:-a b}"), &[""]), "x 'a b'");
}

#[test]
fn the_shells_own_braces_stay_and_so_does_everything_without_the_option() {
    let others = "x ${f%.c} ${#f} ${f/a/b} {1,3} f{,.bak} {name,other} {1..3} '{:.2f}'";
    assert_eq!(script(&plus(others), &["v"]), format!("{others} v"));
    assert_eq!(script(&spec(&["x {%v} {..} {host}"]), &["v"]), "x {%v} {..} {host} v");
}

#[test]
fn a_bad_pattern_is_refused() {
    for template in ["x {%*.gz}", "x {#a)(b}", "x {/(?=a)/b}"] {
        let refusal = command(&plus(template), &["a"]);
        assert!(matches!(refusal, Err(TemplateError::BadRewrite { .. })), "{template}");
    }
}

#[test]
fn rules_and_limits_hold_for_what_a_value_becomes() {
    let evaluated = Err(TemplateError::Evaluated(Evaluation::Name));
    assert_eq!(command(&plus("let {//_/}"), &["a[$_(id)]"]), evaluated);
    assert_eq!(command(&plus("test {:1:2} {:3}"), &["x-va[$(id)]"]), evaluated);
    let growing = format!("x {{//.+?/{}}}", "b".repeat(240));
    assert_eq!(command(&plus(&growing), &[&"a".repeat(80_000)]), Err(TemplateError::TooLarge));
}

#[test]
fn a_word_is_repeated_for_each_value_but_not_where_one_word_is_wanted() {
    for (template, expected) in [
        ("x p{}s {.}-{#} end", "x pa.cs pb.cs a-7 b-7 end"),
        ("x \"{}\" 'got <{}> now'", "x \"a.c\" \"b.c\" 'got <a.c> <b.c> now'"),
        ("x $(y -{}) {}$(y -{})", "x $(y -a.c -b.c) a.c$(y -a.c) b.c$(y -b.c)"),
        (
            "v=\"{}\"; export w=\"{}\"; x <<<\"{}\"",
            "v=\"a.c b.c\"; export w=\"a.c b.c\"; x <<<\"a.c b.c\"",
        ),
        ("x {}$(cat <<E)\nE\ny", "x a.c b.c$(cat <<E)\nE\ny"),
    ] {
        assert_eq!(script(&repeating(template), &["a.c", "b.c"]), expected);
    }
    assert_eq!(command(&repeating("x >{}.o"), &["a", "b"]), Err(TemplateError::SeveralValues(2)));
    let callback = Err(TemplateError::Evaluated(Evaluation::Callback));
    assert_eq!(command(&repeating("trap 'x \"a {}\" b' EXIT"), &["a", ";id"]), callback);
}
