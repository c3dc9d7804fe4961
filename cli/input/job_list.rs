//! Reads the commands of a job list, and stops at lines that would have to run in order.

use bytes::Bytes;
use cluster_task::template::respell_line;

use super::{lines::Lines, rows::Format};
use crate::{error::Result, render::printable};

const SPLIT_THE_LIST: &str = "submit each part as a job, the later ones with --after; \
                              if the commands are independent, delete that line";

/// What the lines so far ask of those that follow.
#[derive(Default)]
pub struct JobList {
    has_commands: bool,
    /// A line that waits for all above it, and its spelling.
    barrier: Option<(u64, &'static str)>,
    /// A line that seems meant for those below it, and what to say if any come.
    doubt: Option<(u64, &'static str)>,
    has_background_lines: bool,
}

impl JobList {
    /// Completes the command whose first line is `text`, unless that line is to be skipped.
    pub fn command(
        &mut self,
        text: &mut Vec<u8>,
        lines: &mut Lines,
        format: &Format,
    ) -> Result<Option<Bytes>> {
        let (is_text, line) = (lines.is_text(), lines.number());
        if is_text && line == 1 && text.starts_with(b"#!") {
            let problem = "`#!` marks a script, whose lines must not run side by side";
            return Err(lines.error(1, problem).hint(
                "to run the script once for each item: cluster submit -c ./SCRIPT ITEM...; \
                 if its lines are independent commands, delete the first",
            ));
        }
        let words = text.trim_ascii_start();
        if words.is_empty() || (words.starts_with(b"#") && !words.contains(&b'\n')) {
            format.other_runners.mention_directive(words, || lines.place(line));
            return self.disbatch_directive(words, lines).map(|()| None);
        }
        // The shell gets the lines as they were written, and joins them by its own rules.
        while is_text && text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1 {
            text.push(b'\n');
            lines.append_next(text)?;
        }
        let command = respell_line(text);
        self.check_order(command.trim_ascii(), line, lines, format)?;
        self.has_background_lines |= *command != **text;
        format.other_runners.mention_variables(&command, || lines.place(line));
        Ok(Some(Bytes::copy_from_slice(&command)))
    }

    fn check_order(
        &mut self,
        command: &[u8],
        line: u64,
        lines: &Lines,
        format: &Format,
    ) -> Result<()> {
        let after_wait = after_wait(command);
        if after_wait.is_some() && self.has_commands {
            self.barrier.get_or_insert((line, "wait"));
        }
        if after_wait.is_some_and(<[u8]>::is_empty) {
            return Ok(());
        }
        if let Some((line, spelling)) = self.barrier {
            let problem =
                format!("`{spelling}` cannot hold back what follows: all lines run side by side");
            return Err(lines.error(line, problem).hint(SPLIT_THE_LIST));
        }
        if let Some((line, doubt)) = self.doubt.take() {
            format.notices.once(doubt, || format!("{}: {doubt}", lines.place(line)));
        }
        if only_changes_its_shell(command) {
            let doubt = "each line has a shell of its own, so this one changes nothing for the \
                         others; put it before each command, or give --workdir or --env";
            self.doubt = Some((line, doubt));
        } else if self.has_background_lines && command.ends_with(b" wait") {
            let doubt = "this `wait` is only for its own line; for lines that must come later, \
                         submit another job with --after";
            self.doubt = Some((line, doubt));
        }
        self.has_commands = true;
        Ok(())
    }

    /// Without these, the list would run other commands than its author meant.
    fn disbatch_directive(&mut self, comment: &[u8], lines: &Lines) -> Result<()> {
        let mut words = comment.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if !words.next().is_some_and(|first| first.eq_ignore_ascii_case(b"#DISBATCH")) {
            return Ok(());
        }
        let name = words.next().unwrap_or_default().to_ascii_uppercase();
        let hint = match &name[..] {
            b"BARRIER" if self.has_commands => {
                self.barrier.get_or_insert((lines.number(), "#DISBATCH BARRIER"));
                return Ok(());
            }
            b"PREFIX" | b"SUFFIX" if words.next().is_some() => {
                "write it into each line, or delete it and give: -c 'PREFIX eval {} SUFFIX' :::: FILE"
            }
            b"REPEAT" => "give the numbers as items: seq 0 99 | cluster submit -c 'COMMAND {}'",
            b"PERENGINE" => "`cluster broadcast COMMAND` runs once on every node",
            _ => return Ok(()),
        };
        let problem =
            format!("`#DISBATCH {}` is disBatch's, and would be dropped", printable(&name));
        Err(lines.error(lines.number(), problem).hint(hint))
    }
}

/// If the command starts by waiting, the work that it has after that.
fn after_wait(command: &[u8]) -> Option<&[u8]> {
    let rest = command.strip_prefix(b"wait")?;
    matches!(rest, [] | [b' ' | b'\t' | b';' | b'&', ..]).then_some(())?;
    let end = rest.iter().position(|byte| b";&#\n".contains(byte)).unwrap_or(rest.len());
    let start = rest[end..].iter().take_while(|byte| b";& \t\n".contains(byte)).count();
    Some(Some(&rest[end + start..]).filter(|work| !work.starts_with(b"#")).unwrap_or_default())
}

/// As `cd data` does, or `set -e; cd data || exit`.
fn only_changes_its_shell(line: &[u8]) -> bool {
    let commands = line.split(|byte| b";&|\n".contains(byte)).map(<[u8]>::trim_ascii);
    let mut commands = commands.filter(|command| !command.is_empty());
    let exits = |command: &[u8]| command == b"exit" || command.starts_with(b"exit ");
    commands.next().is_some_and(changes_its_shell)
        && commands.all(|command| changes_its_shell(command) || exits(command))
}

fn changes_its_shell(command: &[u8]) -> bool {
    let mut words = command.split(u8::is_ascii_whitespace);
    match (words.next().unwrap_or_default(), words.next()) {
        (b"cd" | b"pushd" | b"export" | b"set" | b"umask" | b"ulimit", _)
        | (b"source" | b".", Some(_))
        | (b"module", Some(b"load" | b"purge"))
        | (b"conda" | b"mamba", Some(b"activate")) => true,
        (first, None) => {
            let name =
                first.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
            first.get(name.count()) == Some(&b'=')
        }
        _ => false,
    }
}
