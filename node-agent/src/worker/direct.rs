//! The one decision on whether a line needs the shell.
//!
//! It does not if it is a simple line, and what bash would do with it can be foreseen. A wrong
//! "yes" costs a millisecond and a wrong "no" changes a result, so any doubt is a "yes".

use std::ffi::CString;

use cluster_task::line::{Command, Line};

use super::{
    environment::{Environment, split, variable},
    job::as_path,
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

/// Beside those: bash refuses an assignment to these, or acts on it itself.
#[rustfmt::skip]
const SPECIAL_TO_ASSIGN: [&str; 19] = [
    "_", "PATH", "SHLVL", "PWD", "OLDPWD", "UID", "EUID", "DIRSTACK", "PIPESTATUS", "FUNCNEST",
    "GLOBIGNORE", "GLOBSORT", "CHILD_MAX", "TMOUT", "PS1", "PS2", "IGNOREEOF", "ignoreeof",
    "LANGUAGE",
];
const SPECIAL_PREFIXES: [&str; 4] = ["HIST", "MAIL", "TEXTDOMAIN", "COMP_"];

/// Exists for a job whose lines may skip the shell.
pub struct Direct {
    /// `SHLVL`, for a program that bash would start as its child.
    pub child_level: CString,
    /// Otherwise bash may translate what it says of a signal.
    speaks_english: bool,
}

impl Direct {
    /// Makes the changes that `bash -c` makes before it becomes a program, if they can be foreseen.
    pub fn allow(shell: &[u8], environment: &mut Environment) -> Option<Self> {
        let level = match *environment.get("SHLVL").unwrap_or(b"0") {
            [ones @ b'0'..=b'9'] => ones - b'0',
            [tens @ b'1'..=b'9', ones @ b'0'..=b'9'] => (tens - b'0') * 10 + (ones - b'0'),
            _ => return None,
        };
        if !shell.is_empty() || environment.names().any(is_special) {
            return None;
        }
        environment.set("SHLVL", level.to_string());
        if !environment.get("OLDPWD").is_some_and(|path| as_path(path).is_dir()) {
            environment.remove("OLDPWD");
        }
        environment.remove("PS1");
        environment.remove("PS2");
        let child_level = variable("SHLVL", (level + 1).to_string());
        Some(Self { child_level, speaks_english: speaks_english(environment) })
    }

    /// `None` if the line needs the shell.
    pub fn line<'a>(
        &self,
        script: &'a [u8],
        pipefail: bool,
        environment: &Environment,
    ) -> Option<Line<'a>> {
        let line = Line::parse(script, pipefail)?;
        let is_foreseen = |command: &Command| {
            !environment.has_function(command.name())
                && command.assignments.iter().all(|word| is_plain_assignment(split(&word.text)))
        };
        let is_simple = line.pipelines.iter().flat_map(|it| &it.commands).all(is_foreseen);
        (is_simple && (self.speaks_english || line.replaces_shell(0))).then_some(line)
    }
}

fn is_special(name: &[u8]) -> bool {
    (name.starts_with(b"BASH") && !name.starts_with(b"BASH_FUNC_"))
        || SPECIAL_TO_BASH.iter().any(|special| special.as_bytes() == name)
}

fn is_plain_assignment((name, value): (&[u8], &[u8])) -> bool {
    if name == b"LANG" || name.starts_with(b"LC_") {
        // Bash warns of a locale that the host lacks.
        return matches!(value, b"C" | b"POSIX");
    }
    !is_special(name)
        && !SPECIAL_TO_ASSIGN.iter().any(|special| special.as_bytes() == name)
        && !SPECIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn speaks_english(environment: &Environment) -> bool {
    let value = |name| environment.get(name).filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_MESSAGES", "LANG"].into_iter().find_map(value);
    [locale, value("LANGUAGE")]
        .into_iter()
        .flatten()
        .all(|name| matches!(name, [b'C'] | [b'C', b'.', ..] | b"POSIX" | [b'e', b'n', ..]))
}

#[cfg(test)]
mod tests {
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
        direct.and_then(|direct| direct.line(line.as_bytes(), false, &environment)).is_some()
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
    fn so_does_an_assignment_that_bash_acts_on_or_a_message_that_it_might_translate() {
        assert!(skips_shell("A=1 LC_ALL=C sort <a | uniq >b", "LANG=en_GB.UTF-8", ""));
        for line in ["PATH=/x ls", "UID=1 ls", "LC_ALL=xx ls", "BASH_ENV=x ls"] {
            assert!(!skips_shell(line, "A=1", ""), "{line}");
        }
        assert!(skips_shell("ls", "LANG=de_DE", "") && !skips_shell("ls >a", "LANG=de_DE", ""));
    }
}
