//! Prepares `submit`'s arguments for the parser, and explains mistakes in them.

mod foreign_options;
mod misplaced;

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use clap::CommandFactory;

pub use self::misplaced::{check_items, check_sources};
use crate::{
    commands::Cli,
    error::{Error, Exit, Result},
    input::sources::is_separator,
    render::printable,
};

/// The process's arguments, with two of GNU parallel's forms put as the parser needs them: all
/// that follows `:::` is an item, and `--header` may be followed by a colon or a 1.
pub fn arguments() -> Result<Vec<OsString>> {
    let mut words: Vec<OsString> = env::args_os().collect();
    if !is_submit(&words) {
        return Ok(words);
    }
    let mut end = words.iter().position(|word| word == "--" || is_separator(word));
    if let Some(first_source) = end.filter(|at| words[*at] != "--") {
        refuse_late_options(&words[first_source..])?;
        words.insert(first_source, "--".into());
    }
    let options = &words[..*end.get_or_insert(words.len())];
    let is_count = |word: &OsStr| word.to_str().is_some_and(|text| text.parse::<u64>().is_ok());
    let has_value =
        |pair: &[OsString]| pair[0] == "--header" && (pair[1] == ":" || is_count(&pair[1]));
    if let Some(header) = options.windows(2).position(has_value) {
        let value = words.remove(header + 1);
        if value != ":" && value != "1" {
            return Err(Error::usage(format!("--header takes one line, not {}", value.display()))
                .hint("write --header alone; `tail -n +N` drops the lines before it"));
        }
    }
    refuse_header_pattern(&words)?;
    Ok(words)
}

/// GNU parallel's `--header PATTERN` would be taken for a file, or for an item.
fn refuse_header_pattern(words: &[OsString]) -> Result<()> {
    let mut options = words.iter().take_while(|word| *word != "--");
    let Some(next) = options.find(|word| *word == "--header").and_then(|_| options.next()) else {
        return Ok(());
    };
    let text = next.to_string_lossy();
    let is_pattern = ["^", ".*", ".+", "\\n"].iter().any(|mark| text.contains(mark));
    let takes_no_items = words.iter().any(|word| word == "--pipe" || is_separator(word));
    if text.starts_with('-') || Path::new(next).exists() || !(is_pattern || takes_no_items) {
        return Ok(());
    }
    let shown = printable(next.as_bytes());
    Err(Error::usage(format!("--header takes no pattern, and there is no file `{shown}`"))
        .hint("write --header alone, for a header of one line; grep -v drops any others"))
}

/// Prints help, the version or a mistake in the arguments of any command.
pub fn explain_parse_error(error: clap::Error) -> Result<Exit> {
    if !error.use_stderr() {
        return error.print().map(|()| Exit::Success).map_err(Error::stdout);
    }
    let words: Vec<OsString> = env::args_os().collect();
    if let Some(better) =
        is_submit(&words).then(|| foreign_options::explain(&error, &words)).flatten()
    {
        return Err(better);
    }
    // With standard error gone, the exit status is all that is left to say it with.
    let _ = error.print();
    Ok(Exit::Usage)
}

fn is_submit(words: &[OsString]) -> bool {
    let command = words.iter().skip(1).find(|word| !word.as_bytes().starts_with(b"-"));
    command.is_some_and(|word| word == "submit")
}

/// Running for real with `--dry-run` as an item would be a bad way to learn where options go.
fn refuse_late_options(items: &[OsString]) -> Result<()> {
    let mut names = items
        .iter()
        .filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next())
        .peekable();
    if names.peek().is_none() {
        return Ok(());
    }
    let cli = Cli::command();
    let submit = cli.find_subcommand("submit").into_iter().flat_map(clap::Command::get_arguments);
    let ours: Vec<&str> = submit
        .chain(cli.get_arguments())
        .flat_map(|flag| flag.get_all_aliases().into_iter().flatten().chain(flag.get_long()))
        .collect();
    match names.find(|name| ours.contains(name)) {
        Some(name) => {
            Err(Error::usage(format!("`--{name}` comes after `:::`, where all are items"))
                .hint("move it before the first `:::`; or, if it is an item, put `--` there"))
        }
        None => Ok(()),
    }
}
