//! Places where the shell reads a value twice, a final `&`, and the limit on expansion.

use super::*;

const HOSTILE: &str = "a[$(id)]";

#[test]
fn a_place_that_evaluates_takes_harmless_values_and_refuses_code() {
    for (template, harmless) in [
        ("let x={}*2", "1+2"),
        ("let", "x++"),
        ("declare -i x={}", "0x10"),
        ("declare {}", "A=b c $5"),
        ("printf -v {} %s x", "a[1]"),
        ("read {} <f", "name"),
        ("2>/dev/null command -p unset {}", "name"),
        ("a=(x [{}]=1)", "3"),
        ("a[b[0] + {}]=1", "3"),
        ("n={}; m=${n#run}; echo $((m + 1))", "run3"),
        ("for n in {}; do [[ $n -gt 3 ]]; done", "4"),
        ("function f { a[{}]=1; }", "3"),
        ("m=([{}]=1)", "a key"),
        ("IFS=, read -r a b <<< {}; echo $((a + b))", "1,2"),
        ("n=$(basename {} .txt); [[ $n -gt 3 ]]", "my files/4.txt"),
        ("echo $(( $(echo {} | cut -d_ -f2) + 1 ))", "run_4"),
        ("RANDOM={}", "42"),
        ("echo >& {}", "my file (1)"),
        ("trap 'rm {}.tmp' EXIT", "d/a.b"),
    ] {
        assert!(command(&spec(&[template]), &[harmless]).is_ok(), "{template}");
        let refusal = command(&spec(&[template]), &[HOSTILE]);
        assert!(matches!(refusal, Err(TemplateError::Evaluated(_))), "{template}");
    }
}

#[test]
fn the_usual_templates_take_any_value() {
    for template in [
        "export A={} B=\"{}\"; local c={}; declare -a d=({}); readonly e={}",
        "a[1]={}; b=$(basename {}); read c <<<{}; echo $(( $(echo {} | wc -c) ))",
        "printf '%s\\n' {}; printf -v x %s {}; printf {}",
        "[ -f {} ] && test {} = x && [[ {} == x && $(wc -l <{}) -gt 3 ]]",
        "f={}; echo $(( $(wc -l <\"$f\") + ${#f} )); trap 'rm \"$f\"' EXIT; unset f",
        "cd {} && read -r a <{} && let a++ >{} 2>&1 && . {}",
        "trap \"rm '{}'\" EXIT; echo let {}; x >& {}.log; x &>{}",
        "for f in {}; do echo \"$f\"; done; for ((i = 0; i < 3; i++)); do x {}; done",
    ] {
        assert!(command(&spec(&[template]), &[HOSTILE]).is_ok(), "{template}");
    }
}

#[test]
fn a_second_value_never_becomes_a_command() {
    for template in ["x={}; y", "X={} y", ">{} y", "export x={}"] {
        let refusal = command(&spec(&[template]), &["a", "reboot"]);
        assert_eq!(refusal, Err(TemplateError::SeveralValues(2)), "{template}");
    }
    assert_eq!(script(&spec(&["x=\"{}\" a=({})"]), &["a", "b"]), "x=\"a b\" a=('a' 'b')");
}

#[test]
fn a_file_for_both_outputs_is_expanded_once() {
    for (template, expected) in [
        ("x >& {}.log &", "x > v.log 2>&1"),
        ("x {} 1>&\"$d/$(y)\".log|z", "x v 1>\"$d/$(y)\".log 2>&1|z"),
        ("x {} >&2 2>&{}.log >&log", "x v >&2 2>&v.log >&log"),
    ] {
        assert_eq!(script(&spec(&[template]), &["v"]), expected);
        let sent = respell_template(template.as_bytes(), &Default::default()).unwrap();
        assert_eq!(script(&spec(&[str::from_utf8(&sent).unwrap()]), &["v"]), expected);
    }
}

#[test]
fn only_a_final_ampersand_is_dropped() {
    for (line, expected) in [
        ("a >f 2>&1 &", "a >f 2>&1"),
        ("(a; b)&  # c &", "(a; b)  # c &"),
        ("a&# c", "a # c"),
        ("a {} & b &\n", "a {} & b\n"),
        ("cat <<E &\n$(a &)\nE", "cat <<E\n$(a &)\nE"),
    ] {
        assert_eq!(script(&spec(&[]), &[line]), expected);
    }
    for line in ["a & b", "a \\&", "a '&", "a # &", "a &&", "a |&", "a >&", "&", "cat <<E\na &"] {
        assert_eq!(script(&spec(&[]), &[line]), line);
    }
    assert_eq!(script(&spec(&["gzip &"]), &["v"]), "gzip v");
}

#[test]
fn a_value_that_a_second_shell_would_misread_is_noticed() {
    for (template, value, misread) in [
        ("timeout 5 bash -ec 'rm {}'", "a b", true),
        ("sh -c 'rm \"{}\"'", "a b", false),
        ("sh -c 'rm \"{}\"'", "$x", true),
        ("ssh host rm {}", "a;b", true),
        ("sh -c 'rm \"$1\"' sh {}", "a b", false),
        ("sh -c {}; eval {}", "a b", false),
    ] {
        let templates = Templates::parse(&spec(&[template])).unwrap();
        assert_eq!(templates.reinterprets(&list(&[value])), misread, "{template}");
    }
}

#[test]
fn nothing_is_built_that_would_pass_the_limit() {
    let (many, large) = ("{}".repeat(5_000), "a".repeat(900_000));
    assert_eq!(command(&spec(&[&many]), &[&large]), Err(TemplateError::TooLarge));
    assert_eq!(command(&spec(&[&many]), &[""; 500_000]), Err(TemplateError::TooLarge));
    assert!(command(&spec(&[&"{} ".repeat(16)]), &[&large]).is_ok());
    for (path, item) in [(&many, list(&[&large])), (&format!("{large}{{}}"), list(&["a"; 5_000]))] {
        let templates = Templates::parse(&with_files("x", &[path], &[path])).unwrap();
        let values = Values { values: &item, task: 1, slot: 1 };
        assert_eq!(templates.check(&item), Err(TemplateError::TooLarge));
        assert_eq!(templates.inputs(&values), Err(TemplateError::TooLarge));
        assert_eq!(templates.outputs(&values), Err(TemplateError::TooLarge));
    }
}
