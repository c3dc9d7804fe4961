//! The names that bash runs by itself, without looking for a program.

/// Bash's builtins and keywords, sorted.
#[rustfmt::skip]
const SHELL_WORDS: &[&[u8]] = &[
    b".", b":", b"[", b"alias", b"bg", b"bind", b"break", b"builtin", b"caller", b"case", b"cd",
    b"command", b"compgen", b"complete", b"compopt", b"continue", b"coproc", b"declare", b"dirs",
    b"disown", b"do", b"done", b"echo", b"elif", b"else", b"enable", b"esac", b"eval", b"exec",
    b"exit", b"export", b"false", b"fc", b"fg", b"fi", b"for", b"function", b"getopts", b"hash",
    b"help", b"history", b"if", b"in", b"jobs", b"kill", b"let", b"local", b"logout", b"mapfile",
    b"popd", b"printf", b"pushd", b"pwd", b"read", b"readarray", b"readonly", b"return",
    b"select", b"set", b"shift", b"shopt", b"source", b"suspend", b"test", b"then", b"time",
    b"times", b"trap", b"true", b"type", b"typeset", b"ulimit", b"umask", b"unalias", b"unset",
    b"until", b"wait", b"while",
];

/// Whether it is one of bash's builtins or keywords.
pub fn is_shell_word(name: &[u8]) -> bool {
    SHELL_WORDS.binary_search(&name).is_ok()
}
