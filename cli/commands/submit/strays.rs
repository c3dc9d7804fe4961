//! Deals with braces in a template that were probably meant as placeholders, and are not.

use bytes::Bytes;
use cluster_proto::pb;
use cluster_task::template::{Stray, Templates, contains_placeholder};

use super::args::InputArgs;
use crate::{
    error::{Error, Result},
    input::{header::Wanted, notices::Notices, pipeline::Places, table::separator_hint},
    render::printable,
};

/// Those of GNU parallel's `--plus` that could be nothing else.
const FOREIGN: &[&str] = &["+/", "+.", "+..", "+...", "..", "...", "/..", "/...", "##", "0#", "0%"];
/// Others of GNU parallel's and rush's.
#[rustfmt::skip]
const FOREIGN_WORDS: &[&str] = &[
    "agrp", "choose_k", "hgrp", "host", "seq", "seq-1", "slot", "slot-1", "sshlogin", "uniq", "0",
    "?", ":",
];
const USE_THE_SHELL: &str = "let the shell work it out, as in `f={}; echo \"${f%_1.fq}\"`";

/// The names that the tables are expected to have, from templates that were given none.
pub fn wanted_columns(
    templates: &Templates,
    named_elsewhere: &[Bytes],
    tables: usize,
    plus: bool,
) -> Wanted {
    let elsewhere: Vec<_> =
        named_elsewhere.iter().map(|name| Wanted::key(&String::from_utf8_lossy(name))).collect();
    let mut wanted = Wanted::default();
    for stray in templates.strays() {
        let name = Wanted::key(column_name(&stray.inside, plus));
        let is_code = name == "print" || name.contains([',', '$', ';', '=']);
        if is_code || !name.contains(char::is_alphabetic) || elsewhere.contains(&name) {
            continue;
        }
        let is_required = is_word(&name) && !stray.embedded && tables == 1;
        if is_required { &mut wanted.required } else { &mut wanted.possible }.push(name);
    }
    wanted.possible.sort();
    wanted.possible.dedup();
    wanted
}

pub fn check(
    templates: &Templates,
    names: &[Bytes],
    input: &InputArgs,
    places: &Places,
    notices: &Notices,
) -> Result<()> {
    for stray in templates.strays() {
        let written = format!("{{{}}}", stray.inside);
        let Some(doubt) = doubt(stray, names, input) else {
            if is_another_tools(stray) {
                let spelt = printable(written.as_bytes());
                let problem = "looks like GNU parallel's or rush's, and stays as it is";
                notices.once(&written, || format!("`{spelt}` {problem}; {}", remedy(stray, input)));
            }
            continue;
        };
        let doubt = places.locate(&written, doubt);
        // In single quotes it may as well be part of an awk or Python program.
        let is_in_header = names.iter().any(|name| mentions(name, &stray.inside));
        if input.has_items() && (!stray.embedded || is_in_header || stray.inside.starts_with('=')) {
            return Err(doubt);
        }
        if stray.inside != "print" {
            notices.once(&written, || format!("{}, so it stays as it is", doubt.message));
        }
    }
    Ok(())
}

fn remedy(stray: &Stray, input: &InputArgs) -> &'static str {
    let options = pb::TemplateOptions { plus: true, columns: u32::MAX, ..Default::default() };
    match contains_placeholder(format!("{{{}}}", stray.inside).as_bytes(), &options) {
        true if input.plus => "there is no column or source of that number",
        true => "--plus makes it a placeholder",
        false => USE_THE_SHELL,
    }
}

/// Whether it edits a value as `--plus` and rush do: `{%.gz}`, `{#a}`, `{/a/b}`, `{2:}`, `{^.fq}`.
fn is_another_tools(stray: &Stray) -> bool {
    let edit = stray.inside.trim_start_matches(|c: char| c.is_ascii_digit());
    // Inside a quoted program the others are a format, a regular expression or a sed command.
    let marks: &[char] =
        if stray.embedded { &['%', '#', '^'] } else { &['%', '#', '^', '@', ':', '/', '+'] };
    // With a comma it is the shell's own list, and with a space a template of another language.
    let is_other_syntax = edit.contains(' ') || (edit.contains(',') && !stray.embedded);
    (edit.starts_with(marks) && !is_other_syntax)
        || (!stray.embedded && FOREIGN_WORDS.contains(&stray.inside.as_str()))
}

/// What is left without a modifier, such as `/.` or with `plus` also `%.gz`.
fn column_name(inside: &str, plus: bool) -> &str {
    let name = inside.trim_end_matches(['.', '/']);
    let mark = name.find([':', '#', '%', '/', '^', '+']).or_else(|| name.find(",,"));
    mark.filter(|at| plus && (1..inside.len() - 1).contains(at)).map_or(name, |at| &name[..at])
}

fn is_word(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | ' '))
}

fn doubt(stray: &Stray, names: &[Bytes], input: &InputArgs) -> Option<Error> {
    let unnamed = input.cuts_columns() && !input.header;
    let inside = stray.inside.as_str();
    let spelt = printable(format!("{{{inside}}}").as_bytes());
    let name = column_name(inside, input.plus);
    let number = name.parse::<i32>().ok().filter(|number| *number != 0);
    let code = inside.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_perl = code.len() > 1 && code.starts_with('=') && code.ends_with('=');
    if is_perl || FOREIGN.contains(&inside) || number.is_some_and(i32::is_negative) {
        return Some(
            Error::usage(format!("`{spelt}` is GNU parallel's, and not a placeholder here"))
                .hint(remedy(stray, input)),
        );
    }
    if number.is_none() && !(is_word(name) && (unnamed || !names.is_empty())) {
        return None;
    }
    let listed: Vec<String> = names.iter().map(|name| format!("`{}`", printable(name))).collect();
    let hint = match names {
        [] if unnamed => format!(
            "--header names the columns by the first row; for the braces themselves, write \\{spelt}"
        ),
        [] => format!(
            "--colsep or --csv cuts lines into columns; for the braces themselves, write \\{spelt}"
        ),
        [only] if let Some(hint) = separator_hint(only) => hint,
        _ => format!("no row has every name in the template; the first has {}", listed.join(", ")),
    };
    Some(Error::usage(format!("`{spelt}` names no column or source")).hint(hint))
}

/// Whether a header's cell holds the name among others, as when it was cut at the wrong separator.
fn mentions(cell: &[u8], name: &str) -> bool {
    String::from_utf8_lossy(cell)
        .split([',', ';', '\t', '|'])
        .any(|part| part.trim_matches([' ', '"']).eq_ignore_ascii_case(name))
}
