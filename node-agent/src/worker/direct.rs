//! Decides whether a line needs the shell.
//!
//! It does not if it is only plain words that name a program, and bash would hand that program an
//! environment that can be foreseen. A wrong "yes" costs a millisecond and a wrong "no" changes a
//! result, so any doubt is a "yes".

use std::ffi::CString;

use cluster_task::template::is_shell_word;

use super::{
    environment::Environment,
    job::as_path,
    start::{directories, find_program},
};

/// Beside `BASH*`: these change how bash runs a command, or are rewritten by it on the way.
const SPECIAL_TO_BASH: [&str; 19] = [
    "SHELLOPTS",
    "POSIXLY_CORRECT",
    "POSIX_PEDANTIC",
    "EXECIGNORE",
    "IFS",
    "PS4",
    "PPID",
    "LINENO",
    "OPTIND",
    "OPTERR",
    "RANDOM",
    "SRANDOM",
    "SECONDS",
    "EPOCHSECONDS",
    "EPOCHREALTIME",
    "HISTCMD",
    "GROUPS",
    "FUNCNAME",
    "COMP_WORDBREAKS",
];

/// What bash would have started.
pub struct Program {
    pub path: CString,
    pub words: Vec<CString>,
}

/// Exists for a job whose lines may skip the shell.
pub struct Direct(());

impl Direct {
    /// Makes the changes that `bash -c` makes before it becomes a program, if they can be foreseen.
    pub fn allow(shell: &[u8], environment: &mut Environment) -> Option<Self> {
        let is_special = |name: &[u8]| {
            (name.starts_with(b"BASH") && !name.starts_with(b"BASH_FUNC_"))
                || SPECIAL_TO_BASH.iter().any(|special| special.as_bytes() == name)
        };
        let level = environment.get("SHLVL").unwrap_or(b"0").to_vec();
        let is_plain_level = matches!(level[..], [b'0'..=b'9'] | [b'1'..=b'9', b'0'..=b'9']);
        if !shell.is_empty() || environment.names().any(is_special) || !is_plain_level {
            return None;
        }
        environment.set("SHLVL", level);
        if !environment.get("OLDPWD").is_some_and(|path| as_path(path).is_dir()) {
            environment.remove("OLDPWD");
        }
        environment.remove("PS1");
        environment.remove("PS2");
        Some(Self(()))
    }

    /// `None` if the line needs the shell.
    pub fn program(&self, line: &[u8], environment: &Environment) -> Option<Program> {
        let words = plain_words(line)?;
        if environment.has_function(&words[0]) {
            return None;
        }
        // Bash expands `~` in PATH, and has its own ways with relative entries.
        let search = environment.get("PATH").into_iter().flat_map(directories);
        let path = find_program(&words[0], search.take_while(|entry| entry.starts_with(b"/")))?;
        let words = words.into_iter().map(CString::new).collect::<Result<_, _>>().ok()?;
        Some(Program { path, words })
    }
}

fn plain_words(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let words = split(script)?;
    let program = words.first()?.as_slice();
    // An empty name, an assignment, a job such as `%1`, or an option to the shell itself.
    let is_syntax = matches!(program, [] | [b'%' | b'-' | b'+', ..]) || program.contains(&b'=');
    (!is_syntax && !is_shell_word(program)).then_some(words)
}

fn split(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut rest = script;
    while let [first, after @ ..] = rest {
        let text;
        (text, rest) = match first {
            b' ' | b'\t' => {
                words.extend(word.take());
                rest = after;
                continue;
            }
            b'\'' | b'"' => {
                let (quoted, after) = after.split_at(memchr::memchr(*first, after)?);
                let expands = |byte: &u8| matches!(byte, b'$' | b'`' | b'\\' | 0x80..);
                if *first == b'"' && quoted.iter().any(expands) {
                    return None;
                }
                (quoted, &after[1..])
            }
            b'\\' if after.first().is_some_and(|next| matches!(next, b' '..=b'~')) => {
                after.split_at(1)
            }
            _ if is_plain(*first) => {
                rest.split_at(rest.iter().take_while(|byte| is_plain(**byte)).count())
            }
            _ => return None,
        };
        word.get_or_insert_default().extend_from_slice(text);
    }
    words.extend(word);
    Some(words)
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'_' | b'-' | b'+' | b'.' | b'/' | b',' | b':' | b'=' | b'@' | b'%')
}

#[cfg(test)]
mod tests {
    use std::{iter, process::Command};

    use cluster_proto::pb;

    use super::*;

    fn skips_shell(line: &str, entry: &'static str, shell: &str) -> bool {
        let surroundings = pb::Surroundings {
            environment: vec!["PATH=/usr/bin:/bin".into(), entry.into()],
            replace_environment: true,
            ..Default::default()
        };
        let mut environment = Environment::new(&surroundings, 1, "node");
        let direct = Direct::allow(shell.as_bytes(), &mut environment);
        direct.and_then(|direct| direct.program(line.as_bytes(), &environment)).is_some()
    }

    #[test]
    fn a_function_a_startup_file_or_another_shell_keeps_the_shell() {
        let function = "BASH_FUNC_cp%%=() { :; }";
        assert!(skips_shell("ls a", function, "") && !skips_shell("cp a b", function, ""));
        for entry in ["BASH_ENV=/x", "SHELLOPTS=errexit", "BASHOPTS=extglob"] {
            assert!(!skips_shell("ls a", entry, ""), "{entry}");
        }
        assert!(!skips_shell("ls a", "A=1", "dash"));
    }

    #[test]
    fn syntax_and_builtins_keep_the_shell() {
        let listed = Command::new("bash").args(["-c", "compgen -b; compgen -k"]).output().unwrap();
        let builtins = String::from_utf8(listed.stdout).unwrap();
        assert!(builtins.lines().count() > 50);
        let syntax = "A=1 env|'echo' a|ls *|ls ~|ls $x|ls \"$x\"|ls >f|ls; ls|ls {a,b}|ls #|! ls|%1|''|\
                      ls 'a|ls\nls|-x|";
        for line in builtins.lines().chain(syntax.split('|')) {
            assert_eq!(plain_words(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn plain_words_are_the_words_that_bash_sees() {
        let pieces =
            ["a", " ", "\t", "'", "\"", "\\", "=", "-", "%", "$", "*", "#", "~", "é", "\n", "{,}"];
        let mut random = fastrand::Rng::with_seed(1);
        let (mut script, mut expected) = (String::new(), Vec::new());
        for _ in 0..5000 {
            let rest = (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]);
            let line: String = iter::once("x ").chain(rest).collect();
            if let Some(words) = plain_words(line.as_bytes()) {
                script += &format!("printf '%s\\0' {line}\n");
                expected.extend(words.into_iter().flat_map(|word| word.into_iter().chain([0])));
            }
        }
        assert!(!expected.is_empty());
        assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, expected);
    }
}
