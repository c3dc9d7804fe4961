//! What templates expand to, and what they refuse.

mod evaluation;
mod grammar;
mod plus;
mod shells;

use super::*;
use crate::line::Line;

/// The words of a line that is one command, and has nothing but words.
fn plain_words(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let line = Line::parse(script, false).filter(|line| line.replaces_shell(0))?;
    let command = &line.pipelines[0].commands[0];
    let words = command.words.iter().map(|word| word.text.as_bytes().to_vec());
    command.assignments.is_empty().then(|| words.collect())
}

fn spec(templates: &[&str]) -> pb::JobSpec {
    let stage = |text: &&str| pb::Stage { template: text.to_string().into(), ..Default::default() };
    pb::JobSpec { stages: templates.iter().map(stage).collect(), ..Default::default() }
}

fn list(texts: &[&str]) -> Vec<Bytes> {
    texts.iter().map(|text| text.to_string().into()).collect()
}

fn with_options(template: &str, options: pb::TemplateOptions) -> pb::JobSpec {
    pb::JobSpec { template_options: Some(options), ..spec(&[template]) }
}

fn with_files(template: &str, inputs: &[&str], outputs: &[&str]) -> pb::JobSpec {
    let files = pb::Files { inputs: list(inputs), outputs: list(outputs), ..Default::default() };
    pb::JobSpec { files: Some(files), ..spec(&[template]) }
}

/// What the shell would be given.
fn command(spec: &pb::JobSpec, values: &[&str]) -> Result<Vec<u8>, TemplateError> {
    let templates = Templates::parse(spec)?;
    let line = templates.expand(0, &Values { values: &list(values), task: 7, slot: 2 })?;
    Ok(templates.for_shell(line))
}

fn script(spec: &pb::JobSpec, values: &[&str]) -> String {
    String::from_utf8(command(spec, values).unwrap()).unwrap()
}

#[test]
fn placeholders_take_the_parts_of_a_path() {
    let spec = spec(&["x {} {.} {/} {//} {/.} {#} {%}"]);
    for (item, expected) in [
        ("d/e/f.tar.gz", "x d/e/f.tar.gz d/e/f.tar f.tar.gz d/e f.tar 7 2"),
        ("a.b/c", "x a.b/c a.b/c c a.b c 7 2"),
        ("f", "x f f f . f 7 2"),
        ("/f", "x /f /f f / f 7 2"),
        ("a/b/", "x a/b/ a/b/ '' a '' 7 2"),
    ] {
        assert_eq!(script(&spec, &[item]), expected);
    }
}

#[test]
fn other_braces_are_left_alone() {
    let others = r"x ${HOME} ${1} ${#} '{print}' {a,b} '[0-9]{4}' '\d{2}' '${1}' \{\} \{} { y; }";
    let options = pb::TemplateOptions { columns: u32::MAX, ..Default::default() };
    assert_eq!(script(&with_options(others, options), &["v"]), format!("{others} v"));
}

#[test]
fn a_lone_template_without_placeholders_gets_the_item_as_its_last_argument() {
    for (template, expected) in [
        ("gzip -9", "gzip -9 'a b'"),
        ("gzip # quickly\n", "gzip 'a b' # quickly\n"),
        ("cat >", "cat > 'a b'"),
        ("tee <<E\nbody\nE\n", "tee <<E 'a b'\nbody\nE\n"),
        ("date # {}", "date # {}"),
        ("echo {#}", "echo 7"),
    ] {
        assert_eq!(script(&spec(&[template]), &["a b"]), expected);
    }
    assert_eq!(command(&spec(&["date;"]), &["rm"]), Err(TemplateError::AppendedAsCommand));
    assert_eq!(script(&with_files("make", &["{}"], &[]), &["a"]), "make");
    assert_eq!(script(&pb::JobSpec { pipe: true, ..spec(&["gzip"]) }, &[]), "gzip");
}

#[test]
fn columns_go_by_number_or_by_name_in_any_letter_case() {
    let column_names = list(&["File", "first name"]);
    let options = pb::TemplateOptions { column_names, ..Default::default() };
    let spec = with_options("x {file/.} {2} {First Name} {3} {}", options);
    assert_eq!(script(&spec, &["d/a.txt", "Jo"]), "x a Jo Jo {3} d/a.txt Jo");
    assert_eq!(command(&spec, &["a"]), Err(TemplateError::ShortRow { wanted: 2, found: 1 }));
}

#[test]
fn the_last_group_may_be_short() {
    let options = pb::TemplateOptions { columns: 2, grouped: true, ..Default::default() };
    assert_eq!(script(&with_options("x {1} {2}", options), &["a"]), "x a ");
}

#[test]
fn a_marker_respells_only_the_plain_placeholder() {
    let options = pb::TemplateOptions { item_marker: "@@".into(), ..Default::default() };
    assert_eq!(
        script(&with_options("find @@ -exec x {} {.}", options), &["a.b"]),
        "find a.b -exec x {} a"
    );
}

#[test]
fn places_where_a_value_would_be_evaluated_are_refused() {
    for template in [
        "echo $(( {} + 1 ))",
        "echo \"$[{}]\"",
        "(( {} ))",
        "for ((i = 0; i < {}; i++)); do :; done",
        "echo `cat {}`",
        "echo \"`cat '{}'`\"",
        "echo ${x:{}}",
        "echo ${x:1:{}}",
        "echo ${x[{}]}",
        "echo ${x{}}",
        "echo \"${x:-'{}'}\"",
        "echo $(( ${x:-{}} ))",
        "cat <<{}",
        "cat <<'a b'\n{}\na b",
    ] {
        let refusal = Templates::parse(&spec(&[template])).map(drop);
        assert!(matches!(refusal, Err(TemplateError::Unquotable { .. })), "{template}");
    }
}

#[test]
fn counters_are_allowed_anywhere() {
    let spec = spec(&["echo $(( {%} - 1 )) `seq {#}`"]);
    assert_eq!(script(&spec, &["a"]), "echo $(( 2 - 1 )) `seq 7`");
}

#[test]
fn a_numeric_comparison_takes_only_whole_numbers() {
    for template in ["[[ {} -gt 3 ]]", "if [[ ( 3 -lt \"{}\" ) ]]; then :; fi"] {
        assert!(command(&spec(&[template]), &["-12"]).is_ok());
        assert_eq!(command(&spec(&[template]), &["a[$(id)]"]), Err(TemplateError::NotANumber));
    }
}

#[test]
fn a_test_for_a_variable_takes_only_plain_names() {
    for template in
        ["[[ -v {} ]]", "[[ a && ! -v \"x_{}\" ]]", "[ -v {} ]", "if test -v {}; then :; fi"]
    {
        assert!(command(&spec(&[template]), &["HOME_2"]).is_ok());
        assert_eq!(command(&spec(&[template]), &["a[$(id)]"]), Err(TemplateError::NotAName));
    }
    assert_eq!(command(&spec(&["[[ -v a[{}] ]]"]), &["b"]), Err(TemplateError::NotANumber));
    assert!(command(&spec(&["[ -f {} ] && rm -v {}"]), &["a b"]).is_ok());
}

#[test]
fn a_number_that_names_nothing_is_a_stray_unless_it_is_plainly_a_count() {
    for (template, embedded) in [
        ("mv {1} out_{2}", Some(false)),
        ("mv {1} \"out_{2}\"", Some(false)),
        ("x >log{1}{3}.txt", Some(false)),
        ("grep -E \"a{3}\"", Some(true)),
        ("echo `grep -E 'a{3}' f`", Some(true)),
        (r"x [0-9]{4} '(ab){2}' '\d{2}' HEAD@{2} %{http_code}", None),
    ] {
        let templates = Templates::parse(&spec(&[template])).unwrap();
        assert_eq!(templates.strays().next().map(|stray| stray.embedded), embedded, "{template}");
    }
}

#[test]
fn malformed_templates_are_errors() {
    for template in ["echo 'a", "echo \"{}", "echo $(a", "echo ${a", "echo `a", "echo $((1"] {
        let error = Templates::parse(&spec(&[template])).map(drop);
        assert!(matches!(error, Err(TemplateError::Unclosed(_))), "{template}");
    }
    for opener in ["$(", "(", "${x:-", "$((", "\"$("] {
        let error = Templates::parse(&spec(&[&opener.repeat(50_000)])).map(drop);
        assert_eq!(error, Err(TemplateError::TooDeep), "{opener}");
    }
    assert_eq!(command(&spec(&["x"]), &["a\0b"]), Err(TemplateError::Nul));
}

#[test]
fn no_template_panics() {
    let atoms: Vec<&str> =
        "{} {1} {#} {%a} {host} { } $ ${ $( $(( ( ) [ ] ]= [[ ]] ' \" ` \\ $' << <<- <<'E' \
                            E \n # ; = : :- a case in esac -eq @ & >& > . let declare for trap"
            .split(' ')
            .chain([" "; 4])
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for round in 0..50_000 {
        let template: String =
            (0..random.usize(1..10)).map(|_| atoms[random.usize(..atoms.len())]).collect();
        let item_marker = Bytes::from(["", "", "@", "a", "$", "'", " ", "\n"][round % 8]);
        let options = pb::TemplateOptions {
            item_marker,
            plus: round % 50 == 0,
            repeat_words: round % 3 == 0,
            ..Default::default()
        };
        let outcome =
            std::panic::catch_unwind(|| command(&with_options(&template, options), &["v"]));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("{template:?}")).is_ok());
    }
    assert!(accepted > 10_000, "only {accepted} templates were accepted");
}

#[test]
fn several_stages_or_an_output_turn_on_pipefail() {
    assert_eq!(script(&spec(&["a {} | b"]), &["v"]), "a v | b");
    assert_eq!(script(&spec(&["a {} | b", "c"]), &["v"]), "set -o pipefail; a v | b");
    assert_eq!(script(&with_files("a {} | b", &[], &["o"]), &["v"]), "set -o pipefail; a v | b");
}

#[test]
fn paths_take_values_unquoted_and_never_as_globs() {
    let spec = with_files("x", &["{}", "index"], &["{.}.out", "{.}/*.png"]);
    let templates = Templates::parse(&spec).unwrap();
    let values = Values { values: &list(&["a b.c", "[*].c"]), task: 1, slot: 1 };
    assert_eq!(templates.inputs(&values).unwrap(), [&b"a b.c"[..], b"[*].c", b"index"]);
    let expected = [
        OutputPattern::Path(b"a b.out".to_vec()),
        OutputPattern::Path(b"[*].out".to_vec()),
        OutputPattern::Glob(b"a b/*.png".to_vec()),
        OutputPattern::Glob(b"[[][*]]/*.png".to_vec()),
    ];
    assert_eq!(templates.outputs(&values).unwrap(), expected);
    assert_eq!(
        command(&with_files("x", &[], &["{%}"]), &["a"]),
        Err(TemplateError::UnknownInPath("{%}".into()))
    );
}

#[test]
fn plain_words_name_a_program_and_have_no_syntax() {
    let words = |spec: &pb::JobSpec, value| plain_words(&command(spec, &[value]).unwrap());
    let lines = spec(&[]);
    let expected = ["cp", "a b", "it's", ""].map(|word| word.as_bytes().to_vec());
    assert_eq!(words(&lines, r#" cp "a b"  it\'s ''"#).unwrap(), expected);
    assert_eq!(words(&spec(&["cp 'a b' {} \"\""]), "it's").unwrap(), expected);
    for line in [
        "cd /",
        "exit 3",
        "A=1 env",
        "time ls",
        "'echo' a",
        "ls *",
        "ls ~",
        "ls $x",
        "ls \"$x\"",
        "ls >f",
        "ls; ls",
        "ls {a,b}",
        "ls #",
        "! ls",
        "%1",
        "''",
        "ls 'a",
        "ls\nls",
        "-x",
        "",
    ] {
        assert_eq!(words(&lines, line), None, "{line}");
    }
}

#[test]
fn a_task_depends_on_its_position_if_anything_names_its_number() {
    let depends = |spec: &pb::JobSpec, value| {
        Templates::parse(spec).unwrap().may_depend_on_position(&list(&[value]))
    };
    assert!(depends(&spec(&["a {}", "b {#}"]), "v"));
    assert!(depends(&spec(&["printenv CLUSTER_TASK"]), "v"));
    assert!(depends(&with_files("a", &[], &["{#}.out"]), "v"));
    assert!(depends(&spec(&[]), "echo ${CLUSTER_TASK}"));
    assert!(!depends(&spec(&["a {} {%} $CLUSTER_SLOT"]), "v"));
    assert!(!depends(&spec(&[]), "echo {#}"));
}
