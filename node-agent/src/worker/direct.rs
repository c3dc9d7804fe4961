//! Decides whether a line needs the shell.
//!
//! It does not if it is only plain words that name a program, and bash would hand that program an
//! environment that can be foreseen. A wrong "yes" costs a millisecond and a wrong "no" changes a
//! result, so any doubt is a "yes".

use std::ffi::CString;

use cluster_task::template::plain_words;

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
}
