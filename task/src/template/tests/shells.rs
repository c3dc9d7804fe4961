//! Holds the quoting and the plain-words analysis against real shells, with seeded random values.

use std::{io::Write, process};

use super::*;

/// Each prints its arguments, NUL-terminated. In what it must print, `V` is the value and `|` is
/// between arguments.
const POSIX: &[(&str, &str)] = &[
    ("p", "V"),
    ("p {}", "V"),
    ("p '{}' \"{}\"", "V|V"),
    ("p a{}b 'a {} b' \"a {} b\"", "aVb|a V b|a V b"),
    ("p {}{} \"'{}'\" '\"{}\"'", "VV|'V'|\"V\""),
    ("x=1; p $x{} \"$x{}\" ${x}{} \"${x}{}\"", "1V|1V|1V|1V"),
    ("p ${} \"${}\" '${}' \\${} \\\\{}", "$V|$V|$V|$V|\\V"),
    ("p \"\\{}\" '\\{}' \"\\\\{}\" \"\\\"{}\"", "\\V|\\V|\\V|\"V"),
    ("x={}; y=a:{}; p \"$x\" \"$y\"", "V|a:V"),
    ("p {}>&1", "V"),
    ("p ~{}. {{}} [{}]", "~V.|{V}|[V]"),
    ("p \"$(printf %s. {})\" \"$(printf %s. \"{}\" '{}')\"", "V.|V.V."),
    ("p \"$(printf %s \"$( (printf %s. \"{}\") )\")\" \"{}\"", "V.|V"),
    ("p \"$(case a in a) printf %s. {};; (b) :;; esac) {}\"", "V. V"),
    ("p \"$(echo case) {}\"", "case V"),
    ("p \"$(: # it's )\nprintf %s. {})\"", "V."),
    ("case {} in {}) p same;; *) p other;; esac", "same"),
    ("p a#{} # it's \"{}\np {}", "a#V|V"),
    ("p ${u:-{}.} \"${u:-{}}\" \"${u:-\"{}\"}\" ${u:-'{}.'}", "V.|V|V|V."),
    ("p \"${u:-${w:-a {}}}\" \"${u:-$(printf %s. {})}\"", "a V|V."),
    ("x={}.; p \"${x#{}}\" \"${#u}{}\"", ".|0V"),
    ("p `echo a` {} $((1 + (2))) {}", "a|V|3|V"),
    ("p $(( $(printf %s {} | wc -c) * 0 ))", "0"),
    ("cat <<E; printf '\\0'\n'{}' \"{}\" \\{}\n{}\nE\np {}", "'V' \"V\" \\V\nV\n|V"),
    ("cat <<-E; printf '\\0'\n\t{}\n\tE\np '{}'", "V\n|V"),
    ("cat <<'E'; printf '\\0'\n$x `a` \\ it's\\\n{}\nE\np {}", "$x `a` \\ it's\\\nV\n|V"),
    ("cat <<E <<\\F; printf '\\0'\nit's\nE\n\"\nF\np {}", "\"\n|V"),
    ("cat <<E; printf '\\0'\n$(printf %s. {} '{}') ${u:-{}}\nE", "V.V. V\n"),
    ("p \"$(cat <<E\n{}.\nE\n)\"", "V."),
];

const BASH_ONLY: &[(&str, &str)] = &[
    ("p $'a\\t{}\\'{}' $'\\{}' $\"{}\"", "a\tV'V|\\V|V"),
    ("p {a,{}.}", "a|V."),
    ("a=({} \"{}\"); p \"${a[@]}\"", "V|V"),
    ("cat <<< {}; printf '\\0'", "V\n"),
    ("cat <(p {})", "V"),
    ("[[ {} == {} && x =~ x|{} ]] && p same", "same"),
    ("x=a; p \"${x/a/{}}\"", "V"),
];

const FRAGMENTS: &[&[u8]] = &[
    b"'",
    b"\"",
    b"\\",
    b"$",
    b"`",
    b"\n",
    b" ",
    b"\t",
    b"*",
    b"?",
    b"[",
    b"]",
    b"{",
    b"}",
    b"{}",
    b"(",
    b")",
    b";",
    b"&",
    b"|",
    b"<",
    b">",
    b"#",
    b"~",
    b"!",
    b"=",
    b",",
    b"..",
    b"-n",
    b"1",
    b"a",
    b"E",
    b"\nE\n",
    b"$(p x)",
    b"`p x`",
    b"$x",
    b"root",
    b"esac",
    b"\xff",
    b"\xc3\xa9",
    b"\x01",
    b"\x7f",
    b"\r",
    b"%s",
    b"/",
];

fn random_value(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut value = Vec::new();
    for _ in 0..random.usize(..5) {
        match random.u8(..8) {
            0 => value.push(random.u8(1..)),
            _ => value.extend_from_slice(FRAGMENTS[random.usize(..FRAGMENTS.len())]),
        }
    }
    value
}

/// Runs scripts in one shell, in an empty folder, and gives what each printed.
fn run(shell: &str, scripts: &[Vec<u8>]) -> Vec<Vec<u8>> {
    const DIVIDER: &[u8] = b"\0\0divider\0";
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut all = b"p() { printf '%s\\0' \"$@\"; }\n".to_vec();
    for script in scripts {
        all.extend([b"eval ", &quote(script)[..], b"\nprintf '\\0\\0divider\\0'\n"].concat());
    }
    file.write_all(&all).unwrap();
    let empty = tempfile::tempdir().unwrap();
    let output = process::Command::new(shell)
        .arg(file.path())
        .current_dir(empty.path())
        .env("LC_ALL", "C.UTF-8")
        .output()
        .unwrap();
    let mut start = 0;
    let mut outputs: Vec<Vec<u8>> = memchr::memmem::find_iter(&output.stdout, DIVIDER)
        .map(|end| output.stdout[std::mem::replace(&mut start, end + DIVIDER.len())..end].to_vec())
        .collect();
    outputs.resize(scripts.len(), output.stderr);
    outputs
}

/// The item has the value `copies` times.
fn values_arrive_unchanged(
    shell: &str,
    cases: &[(&str, &str)],
    options: pb::TemplateOptions,
    copies: usize,
) {
    for (seed, (template, expected)) in (0..).zip(cases) {
        let mut random = fastrand::Rng::with_seed(seed);
        let templates = Templates::parse(&with_options(template, options.clone())).expect(template);
        let fixed = FRAGMENTS.iter().map(|fragment| fragment.to_vec());
        let values: Vec<Bytes> =
            fixed.chain((0..60).map(|_| random_value(&mut random))).map(Bytes::from).collect();
        let script = |value: &Bytes| {
            let values = &vec![value.clone(); copies];
            templates.expand(0, &Values { values, task: 1, slot: 1 }).unwrap()
        };
        let scripts: Vec<Vec<u8>> = values.iter().map(script).collect();
        for ((value, script), output) in values.iter().zip(&scripts).zip(run(shell, &scripts)) {
            let expected = expected.replace('|', "\0") + "\0";
            let expected =
                expected.split('V').map(str::as_bytes).collect::<Vec<_>>().join(&value[..]);
            let [output, expected, script] =
                [&output, &expected, script].map(|text| text.escape_ascii().to_string());
            assert_eq!(output, expected, "seed {seed}: {shell} ran {script}");
        }
    }
}

#[test]
fn any_value_reaches_bash_as_text_however_its_placeholder_is_quoted() {
    values_arrive_unchanged("bash", &[POSIX, BASH_ONLY].concat(), Default::default(), 1);
}

#[test]
fn any_value_reaches_a_posix_shell_as_text() {
    values_arrive_unchanged("sh", POSIX, Default::default(), 1);
}

#[test]
fn rewritten_and_repeated_values_are_text_too() {
    let cases = [
        ("p a{%zzz}b '{#zzz}' \"{/zzz/;}\"", "aVb|aVb|V|V|V|V"),
        ("p 'a <{:0}> b' \"a <{,,ZZZ}>\" \"{^^zzz}. b\"", "a <V> <V> b|a <V> <V>|V. V. b"),
        ("x=1; p $x{} \"$x{}\\\" ${}\" ${u:-{}.}", "1V|1V|1V\" 1V\" $V $V|V.|V."),
        ("p \"$(printf %s. -{})\" {}\"$(printf %s. {})\"", "-V.-V.|VV.|VV."),
        ("cat <<E; printf '\\0'\na <{%zzz}>\nE", "a <V> <V>\n"),
        ("cat <<'E'; printf '\\0'\n$x{}\\\nE", "$xV\\ $xV\\\n"),
    ];
    let options = pb::TemplateOptions { plus: true, repeat_words: true, ..Default::default() };
    for shell in ["bash", "sh"] {
        values_arrive_unchanged(shell, &cases, options.clone(), 2);
    }
}

#[test]
fn plain_words_are_the_words_that_bash_finds() {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut scripts, mut expected) = (Vec::new(), Vec::new());
    while scripts.len() < 2_000 {
        let line = [b"p x ", &random_value(&mut random)[..], &random_value(&mut random)].concat();
        if let Some(words) = plain_words(&line) {
            expected.push([words[1..].join(&0), vec![0]].concat());
            scripts.push(line);
        }
    }
    for ((script, expected), output) in scripts.iter().zip(expected).zip(run("bash", &scripts)) {
        assert_eq!(output, expected, "{}", script.escape_ascii());
    }
}

#[test]
fn every_builtin_and_keyword_of_bash_goes_to_the_shell() {
    let listed = run("bash", &[b"compgen -b; compgen -k".to_vec()]).concat();
    let names: Vec<&str> = str::from_utf8(&listed).unwrap().lines().collect();
    assert!(names.len() > 50);
    for name in names {
        assert_eq!(plain_words(name.as_bytes()), None, "{name}");
    }
}
