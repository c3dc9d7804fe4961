//! Knows how each command reads its arguments, and so which rule a value must keep there.
//!
//! A program gets its arguments as text. A builtin is taken to evaluate them, unless it is known
//! not to.

use super::is_name_byte;
use crate::{
    line::is_shell_word,
    template::{quote::Context, rule::Rule},
};

/// Stands for a placeholder in a word whose quotes have been removed.
pub const HOLE: u8 = 0;

#[rustfmt::skip]
const TEXT_BUILTINS: &[&[u8]] = &[
    b".", b":", b"case", b"cd", b"echo", b"exec", b"exit", b"false", b"for", b"function", b"in",
    b"kill", b"popd", b"pushd", b"pwd", b"return", b"select", b"set", b"shift", b"source", b"true",
    b"type", b"ulimit", b"umask",
];
const SHELLS: &[&[u8]] = &[b"sh", b"bash", b"dash", b"ksh", b"zsh"];

/// How the next argument of a simple command will be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    /// It names the command, as after `command` or `builtin`.
    #[default]
    CommandName,
    Text,
    /// As a name, or in a way that is not known to be safe.
    Evaluated,
    /// `read`, whose arguments are names.
    Read,
    /// `let`
    Arithmetic,
    Declaration,
    /// A declaration with an attribute, such as `-i` or `-a`, that makes it evaluate values.
    TypedDeclaration,
    /// `test` and `[`, and `printf` once a value may have been an option.
    Test,
    PrintfOptions,
    PrintfVariable,
    Callback,
    /// Arguments of `mapfile` and `compgen`, which take a command after `-C`.
    MayTakeCallback,
    ShellOptions,
    ShellScript,
    Eval,
    /// `eval` and `ssh` join all their arguments into a script.
    Script,
}

impl Reading {
    /// Moves past a word whose quotes have been removed, and gives the rule for its values.
    pub fn advance(&mut self, word: &[u8]) -> Rule {
        let is_option = matches!(word, [b'-' | b'+', ..]);
        let is_unknown = |byte: &u8| matches!(*byte, HOLE | b'$' | b'`');
        let (next, rule) = match *self {
            Self::CommandName if is_option => (*self, Rule::Text),
            Self::CommandName => (Self::of_command(word), Rule::Text),
            // A program may start another, as `timeout 5 sh -c ...` does.
            Self::Text => (Self::of_program(word), Rule::Text),
            Self::Evaluated | Self::Read | Self::Arithmetic | Self::TypedDeclaration => {
                (*self, Rule::NoSubstitution)
            }
            Self::Declaration => {
                let name = word.split(|byte| *byte == b'=').next().unwrap_or_default();
                let is_typed = is_option && word.iter().any(|byte| b"aAin".contains(byte));
                if is_typed || name.iter().any(is_unknown) {
                    (Self::TypedDeclaration, Rule::NoSubstitution)
                } else if word[name.len()..].starts_with(b"=(") {
                    (*self, Rule::NoSubstitution)
                } else {
                    (*self, Rule::NotAList)
                }
            }
            Self::Test | Self::PrintfOptions if is_option && word.contains(&HOLE) => {
                (Self::Evaluated, Rule::NoSubstitution)
            }
            Self::Test => (*self, Rule::AfterOption),
            Self::PrintfOptions => match word {
                b"-v" => (Self::PrintfVariable, Rule::Text),
                [b'-', b'v', ..] => (*self, Rule::NoSubstitution),
                [first, ..] if is_unknown(first) => (Self::Test, Rule::AfterOption),
                _ => (Self::Text, Rule::Text),
            },
            Self::PrintfVariable => (Self::PrintfOptions, Rule::NoSubstitution),
            Self::Callback => (*self, Rule::Callback(Context::Bare)),
            Self::MayTakeCallback if is_option && word.contains(&b'C') => {
                (Self::Callback, Rule::Callback(Context::Bare))
            }
            Self::MayTakeCallback => (*self, Rule::NoSubstitution),
            Self::ShellOptions if !is_option => (Self::Text, Rule::Text),
            Self::ShellOptions if word.ends_with(b"c") && !word.starts_with(b"--") => {
                (Self::ShellScript, Rule::Text)
            }
            Self::ShellOptions => (*self, Rule::Text),
            // A script that is nothing but the item is meant to be code.
            Self::ShellScript if word == [HOLE] => (Self::Text, Rule::Text),
            Self::ShellScript => (Self::Text, Rule::Script(Context::Bare)),
            Self::Eval if word == [HOLE] => (Self::Script, Rule::Text),
            Self::Eval | Self::Script => (Self::Script, Rule::Script(Context::Bare)),
        };
        *self = next;
        rule
    }

    pub fn declares(self) -> bool {
        matches!(self, Self::Declaration | Self::TypedDeclaration)
    }

    fn of_command(name: &[u8]) -> Self {
        match name {
            b"command" | b"builtin" | b"jobs" => Self::CommandName,
            b"declare" | b"typeset" | b"local" | b"export" | b"readonly" => Self::Declaration,
            b"read" => Self::Read,
            b"let" => Self::Arithmetic,
            b"test" | b"[" => Self::Test,
            b"printf" => Self::PrintfOptions,
            b"trap" | b"alias" | b"bind" | b"complete" | b"fc" => Self::Callback,
            b"mapfile" | b"readarray" | b"compgen" => Self::MayTakeCallback,
            b"eval" => Self::Eval,
            _ if TEXT_BUILTINS.contains(&name) => Self::Text,
            _ if is_shell_word(name) => Self::Evaluated,
            _ => Self::of_program(name),
        }
    }

    fn of_program(path: &[u8]) -> Self {
        match path.rsplit(|byte| *byte == b'/').next().unwrap_or_default() {
            b"ssh" => Self::Script,
            name if SHELLS.contains(&name) => Self::ShellOptions,
            _ => Self::Text,
        }
    }
}

/// The quotes that are open at each hole, if the word is read as a script.
pub fn quotes_at_holes(word: &[u8]) -> Vec<Context> {
    let mut contexts = Vec::new();
    let (mut context, mut escaped) = (Context::Bare, false);
    for &byte in word {
        match (context, byte) {
            (_, HOLE) => contexts.push(context),
            _ if escaped => {}
            (Context::Bare, b'\'') => context = Context::Single,
            (Context::Bare, b'"') => context = Context::Double,
            (Context::Single, b'\'') | (Context::Double, b'"') => context = Context::Bare,
            _ => {}
        }
        escaped = !escaped && byte == b'\\' && context != Context::Single;
    }
    contexts
}

/// Whether the word after `>&` is a file's name whatever its values are, and not a descriptor.
pub fn names_a_file(word: &[u8]) -> bool {
    if !word.iter().any(|byte| b"$`".contains(byte)) {
        return word.iter().any(|byte| !byte.is_ascii_digit() && ![HOLE, b'-'].contains(byte));
    }
    let last = word.rsplit(|byte| b"})`".contains(byte)).next().unwrap_or_default();
    last.iter().any(|byte| b"./".contains(byte))
}

pub fn leading_name(word: &[u8]) -> &[u8] {
    &word[..word.iter().take_while(|byte| is_name_byte(**byte)).count()]
}
