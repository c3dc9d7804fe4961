//! Finds the commands that have no shell syntax: plain words that name a program.
//!
//! A wrong "no" costs a millisecond and a wrong "yes" changes a result, so any doubt is a "no".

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

/// `None` if the line has any shell syntax, or names a builtin.
pub fn plain_words(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let words = split(script)?;
    let program = words.first()?.as_slice();
    // An empty name, an assignment, a job such as `%1`, or an option to the shell itself.
    let is_syntax = matches!(program, [] | [b'%' | b'-' | b'+', ..]) || program.contains(&b'=');
    (!is_syntax && !is_shell_word(program)).then_some(words)
}

/// Whether it is one of bash's builtins or keywords.
pub fn is_shell_word(name: &[u8]) -> bool {
    SHELL_WORDS.binary_search(&name).is_ok()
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
