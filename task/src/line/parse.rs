//! Reads a simple line, and gives up at anything else.
//!
//! A wrong "no" costs a millisecond and a wrong "yes" changes a result, so any doubt is a "no".

use std::ffi::CString;

use super::{Command, Condition, Pipeline, Redirection, Word, is_shell_word};

pub fn pipelines(script: &[u8]) -> Option<Vec<Pipeline<'_>>> {
    // Bash marks its own quoting with these two.
    if memchr::memchr2(1, 0x7f, script).is_some() {
        return None;
    }
    let mut reader = Reader { rest: script };
    let (mut pipelines, mut condition) = (Vec::new(), Condition::Always);
    loop {
        let rest = reader.rest;
        let mut commands = vec![reader.command()?];
        while !matches!(reader.rest, [b'|', b'|' | b'&', ..]) && reader.take("|") {
            commands.push(reader.command()?);
        }
        pipelines.push(Pipeline { condition, commands, rest });
        let after_last_command = reader.rest.len();
        condition = match () {
            () if reader.rest.starts_with(b";&") => return None,
            () if reader.take("&&") => Condition::AfterSuccess,
            () if reader.take("||") => Condition::AfterFailure,
            () if reader.take(";") || reader.rest.is_empty() => Condition::Always,
            () => return None,
        };
        reader.skip_blanks();
        if reader.rest.is_empty() && condition == Condition::Always {
            for Pipeline { rest, .. } in &mut pipelines {
                *rest = &rest[..rest.len() - after_last_command];
            }
            return Some(pipelines);
        }
    }
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") {}
    }

    fn command(&mut self) -> Option<Command<'a>> {
        let mut command = Command::default();
        loop {
            self.skip_blanks();
            match self.rest {
                [b'<' | b'>', ..] | [b'0'..=b'2', b'<' | b'>', ..] | [b'&', b'>', ..] => {
                    command.redirections.push(self.redirection()?);
                }
                [] | [b'|' | b'&' | b';', ..] => break,
                _ => match self.word()? {
                    word if command.words.is_empty() && is_assignment(word.source) => {
                        command.assignments.push(word);
                    }
                    word => command.words.push(word),
                },
            }
        }
        let name = command.words.first()?.text.as_bytes();
        // An empty name, a job such as `%1`, an option to the shell itself, or `A+=1`.
        let is_syntax = matches!(name, [] | [b'%' | b'-' | b'+', ..]) || name.contains(&b'=');
        (!is_syntax && !is_shell_word(name)).then_some(command)
    }

    fn redirection(&mut self) -> Option<Redirection<'a>> {
        if self.take("<") || self.take("0<") {
            return self.file().map(Redirection::Read);
        }
        let stream = match () {
            () if self.take(">") || self.take("1>") => Some(1),
            () if self.take("2>") => Some(2),
            () if self.take("&>") => None,
            () => return None,
        };
        if self.take("&") {
            let from = match self.word()?.source {
                b"1" => 1,
                b"2" => 2,
                _ => return None,
            };
            return Some(Redirection::Copy { stream: stream?, from });
        }
        let append = self.take(">");
        Some(Redirection::Write { stream, append, file: self.file()? })
    }

    fn file(&mut self) -> Option<Word<'a>> {
        self.skip_blanks();
        self.word()
    }

    fn word(&mut self) -> Option<Word<'a>> {
        let (start, mut text) = (self.rest, Vec::with_capacity(32));
        while let [first, after @ ..] = self.rest {
            let part;
            (part, self.rest) = match first {
                b' ' | b'\t' | b'|' | b'&' | b';' | b'<' | b'>' => break,
                b'\'' | b'"' => {
                    let (quoted, after) = after.split_at(memchr::memchr(*first, after)?);
                    let expands = |byte: &u8| matches!(byte, b'$' | b'`' | b'\\' | 0x80..);
                    if *first == b'"' && quoted.iter().any(expands) {
                        return None;
                    }
                    (quoted, &after[1..])
                }
                b'\\' if matches!(after, [b' '..=b'~', ..]) => after.split_at(1),
                _ if is_plain(*first) => {
                    self.rest.split_at(self.rest.iter().take_while(|byte| is_plain(**byte)).count())
                }
                _ => return None,
            };
            text.extend_from_slice(part);
        }
        let source = &start[..start.len() - self.rest.len()];
        let is_descriptor =
            matches!(self.rest, [b'<' | b'>', ..]) && source.iter().all(u8::is_ascii_digit);
        if source.is_empty() || is_descriptor {
            return None;
        }
        Some(Word { text: CString::new(text).ok()?, source })
    }
}

fn is_assignment(source: &[u8]) -> bool {
    let name = source.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
    !matches!(source, [b'0'..=b'9' | b'=', ..]) && source.get(name.count()) == Some(&b'=')
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'_' | b'-' | b'+' | b'.' | b'/' | b',' | b':' | b'=' | b'@' | b'%')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_programs_with_assignments_redirections_and_connectors_are_simple() {
        for line in ["a", "A='x y' a<b 2>>c|d>&2&&e &>f||g;", ">f a 3 >g", "a 2>&1|b"] {
            assert!(pipelines(line.as_bytes()).is_some(), "{line}");
        }
        #[rustfmt::skip]
        let others = [
            "", ";", "a;;", "a &", "a & b", "a &&", "a |", "a |& b", "a ||| b", "A=1", ">f",
            "A+=1 a", "'A'=1 a", "a 3>f", "a 12>f", "a 0>f", "a 1<f", "a <<b", "a <>f", "a >|f",
            "a >&f", "a >&-", "a <&0", "a >2>f", "a 2>&1>f", "a > >(b)", "a >*", "a | cd", "a\nb",
            "a;&>f b", "a|&>f b",
        ];
        for line in others {
            assert!(pipelines(line.as_bytes()).is_none(), "{line}");
        }
    }
}
