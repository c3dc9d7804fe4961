//! Refuses arguments that were meant for the template, or as a file to read.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use cluster_proto::pb::TemplateOptions;
use cluster_task::template::{contains_placeholder, quote};

use crate::{
    commands::submit::{args::InputArgs, surroundings::is_program},
    error::{Error, Result},
    input::sources::is_separator,
    render::printable,
};

pub const USE_A_TEMPLATE: &str =
    "give the command to -c, in quotes: cluster submit -c 'COMMAND {}' ITEM...";

/// Refuses arguments that look like a command outside `-c`.
pub fn check_sources(arguments: &[OsString], has_template: bool, pipe: bool) -> Result<()> {
    let plain = plain_words(arguments);
    let Some(first) = plain.first() else { return Ok(()) };
    let has_separator = plain.len() < arguments.len();
    let shown = printable(first.as_bytes());
    if has_template {
        if pipe || !has_separator {
            return Ok(());
        }
        return Err(Error::usage(format!("`{shown}` is neither in the template nor in a source"))
            .hint(USE_A_TEMPLATE));
    }
    let is_list = first == "-" || Path::new(first).exists();
    if has_separator || (!is_list && looks_like_command(first)) {
        return Err(Error::usage(format!("`{shown}` is not a file of commands"))
            .hint(respelling(plain, has_separator)));
    }
    let options = TemplateOptions::default();
    if let Some(last) = plain.iter().rposition(|word| is_template_word(word, &options)) {
        let (shown, command) = (printable(plain[last].as_bytes()), one_word(&plain[..=last]));
        return Err(Error::usage(format!(
            "`{shown}` holds a placeholder, but there is no template"
        ))
        .hint(format!("give the command to -c: cluster submit -c {command} ITEM...")));
    }
    Ok(())
}

/// Refuses items outside any `:::` that were more likely meant as a table, or for the template.
pub fn check_items(
    arguments: &[OsString],
    input: &InputArgs,
    options: &TemplateOptions,
) -> Result<()> {
    let wants_table = input.cuts_columns() || input.header;
    for word in plain_words(arguments).iter().filter(|word| *word != "-") {
        let shown = || printable(word.as_bytes());
        if wants_table && Path::new(word).metadata().is_ok_and(|found| !found.is_dir()) {
            let file = printable(&quote(word.as_bytes()));
            return Err(Error::usage(format!(
                "`{}` is a file, but its name would be the row",
                shown()
            ))
            .hint(format!("to read it, write `:::: {file}`; if it is a row, put `:::` first")));
        }
        if is_template_word(word, options) {
            return Err(Error::usage(format!(
                "`{}` holds a placeholder, but is outside the template",
                shown()
            ))
            .hint("give the whole command to -c, in quotes; if it is an item, put `:::` first"));
        }
    }
    Ok(())
}

/// The arguments before any `:::`.
fn plain_words(arguments: &[OsString]) -> &[OsString] {
    arguments.split(|word| is_separator(word)).next().unwrap_or_default()
}

fn is_template_word(word: &OsStr, options: &TemplateOptions) -> bool {
    contains_placeholder(word.as_bytes(), options) && !Path::new(word).exists()
}

pub fn looks_like_command(word: &OsStr) -> bool {
    let text = word.as_bytes();
    !text.starts_with(b"-") && (text.iter().any(|byte| b" {|;".contains(byte)) || is_program(word))
}

fn one_word(words: &[OsString]) -> String {
    printable(&quote(words.join(OsStr::new(" ")).as_bytes()))
}

/// How to write a command that was given in the place of files.
fn respelling(words: &[OsString], has_separator: bool) -> String {
    let is_item = |word: &OsString| !has_separator && Path::new(word).exists();
    let command = one_word(words.split(is_item).next().unwrap_or_default());
    if has_separator {
        return format!("give the command to -c: cluster submit -c {command} ::: ITEM...");
    }
    format!(
        "to run it for each item: cluster submit -c {command} ITEM...; \
         to run it once: cluster submit --once -c {command}"
    )
}
