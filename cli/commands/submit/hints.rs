//! Meets the habits that people bring from GNU parallel and xargs, with our spelling of each.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use clap::{
    CommandFactory,
    error::{ContextKind, ContextValue, ErrorKind},
};
use cluster_proto::pb::TemplateOptions;
use cluster_task::template::{holds_placeholder, quote};

use super::{args::InputArgs, surroundings::is_program};
use crate::{
    commands::Cli,
    error::{Error, Exit, Result},
    input::sources::is_separator,
    render::printable,
};

/// Flags that we lack, and what to do instead.
#[rustfmt::skip]
const HABITS: &[(&[&str], &str)] = &[
    (&["-a", "--arg-file"], "name the file as a source: -c COMMAND :::: FILE"),
    (&["-X"], "-n N gives each task N items, but does not repeat the word around a placeholder"),
    (&["-m", "--xargs", "-s", "--max-chars"], "-n N gives each task N items"),
    (&["-L", "-l", "--max-lines"], "-n N gives each task N lines"),
    (&["-d", "--delimiter"], "items end with a newline, or with NUL under -0; tr can change others"),
    (&["-i", "--replace"], "{} already stands for the item, and -I TEXT respells it"),
    (&["-r", "--no-run-if-empty"], "leave it out: empty input and empty lines run nothing"),
    (&["-q", "--quote"], "give the whole command to -c in quotes; --quiet silences notices"),
    (&["-u", "--ungroup"], "--line-buffer prints whole lines as they come"),
    (&["-g", "--group"], "leave it out: each task's output is printed whole"),
    (&["-t", "-v", "--verbose"], "--dry-run prints the commands, and --tag marks their output"),
    (&["-p", "--interactive", "--tty", "-o", "--open-tty"], "tasks have no terminal; --dry-run shows what would run"),
    (&["--max-procs"], "-j N limits the tasks on each node, and --max-running N those in the cluster"),
    (&["--bar", "--eta", "--progress"], "leave it out: progress is shown when standard error is a terminal"),
    (&["--will-cite", "--no-notice", "--citation", "--gnu"], "leave it out"),
    (&["--link", "--xapply"], "pair sources with :::+, as in ::: a b :::+ 1 2"),
    (&["--tagstring", "--tag-string"], "--tag puts the item before each line"),
    (&["--results", "--result", "--files"], "output is kept anyway: see `cluster logs JOB TASK`"),
    (&["--resume-failed"], "--resume JOB runs all that did not succeed there"),
    (&["--retry-failed"], "`cluster retry JOB` runs again what did not succeed"),
    (&["--halt-on-error"], "write --halt now,fail=1 or --halt soon,fail=1"),
    (&["--pipepart", "--pipe-part"], "--pipe takes files too: --pipe -c COMMAND FILE"),
    (&["--round-robin", "--round", "--recstart", "--recend", "--cat", "--fifo", "--tee"], "--pipe gives each task one block of whole lines: see --block and -n"),
    (&["-S", "--sshlogin", "--sshloginfile", "--slf"], "`cluster deploy HOST...` adds hosts, and --on NODE chooses among them"),
    (&["--onall", "--nonall"], "`cluster broadcast COMMAND` runs once on every node"),
    (&["--transfer", "--transferfile", "--tf"], "--in {} brings each item's file to its node"),
    (&["--return", "--trc"], "--in {} brings a file to the node, and --out PATH brings one back"),
    (&["--basefile", "--bf"], "--shared PATH sends a file once to each node"),
    (&["--cleanup"], "leave it out: scratch folders are always removed"),
    (&["--memfree", "--memsuspend", "--load", "--noswap"], "say what a task needs, with --mem SIZE or --cpus N"),
    (&["--bg", "--semaphore"], "--detach returns at once, and `cluster wait JOB` waits later"),
    (&["--shuf"], "pass the items through shuf"),
    (&["--skip-first-line"], "--header takes the first line as the columns' names"),
    (&["--trim"], "columns are trimmed, and whole lines never"),
    (&["--plus", "--rpl"], "let the shell work it out, as in `f={}; echo \"${f##*.}\"`"),
    (&["--process-slot-var"], "tasks have $CLUSTER_SLOT, and templates {%}"),
    (&["--tmpdir", "--tempdir"], "output is held in the cluster's home, which CLUSTER_HOME moves"),
    (&["--compress", "--compress-program", "--decompress-program"], "leave it out: output is held as it is, in the cluster's home"),
    (&["--termseq", "--term-seq"], "leave it out: a task gets SIGTERM, a short grace, then SIGKILL"),
    (&["--filter"], "pass the items through grep or awk, or test them in the template"),
];

const USE_A_TEMPLATE: &str =
    "give the command to -c, in quotes: cluster submit -c 'COMMAND {}' ITEM...";
const SEE_THE_HELP: &str =
    "`cluster submit --help` lists ours, which are not all of GNU parallel's";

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
    Ok(words)
}

/// Prints help, the version or a mistake in the arguments of any command.
pub fn explain_parse_error(error: clap::Error) -> Result<Exit> {
    if !error.use_stderr() {
        return error.print().map(|()| Exit::Success).map_err(Error::stdout);
    }
    let words: Vec<OsString> = env::args_os().collect();
    if let Some(better) = is_submit(&words).then(|| habit(&error, &words)).flatten() {
        return Err(better);
    }
    // With standard error gone, the exit status is all that is left to say it with.
    let _ = error.print();
    Ok(Exit::Usage)
}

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
    holds_placeholder(word.as_bytes(), options) && !Path::new(word).exists()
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

fn habit(error: &clap::Error, words: &[OsString]) -> Option<Error> {
    let ContextValue::String(flag) = error.get(ContextKind::InvalidArg)? else {
        let ContextValue::Strings(missing) = error.get(ContextKind::InvalidArg)? else {
            return None;
        };
        let needs_template = missing.iter().any(|name| name.contains("--command"));
        return needs_template
            .then(|| Error::usage("these options need a template").hint(USE_A_TEMPLATE));
    };
    if error.kind() == ErrorKind::InvalidValue && flag.starts_with("--resume") {
        return Some(
            Error::usage("--resume needs the job to resume")
                .hint("give its id or name, as in --resume last; no --joblog is needed"),
        );
    }
    if error.kind() != ErrorKind::UnknownArgument {
        return None;
    }
    // In `submit ls -l` the flag is the command's, whatever it means to GNU parallel.
    let first = words.iter().skip_while(|word| *word != "submit").nth(1)?;
    let hint = if !Path::new(first).exists() && looks_like_command(first) {
        USE_A_TEMPLATE.to_owned()
    } else if let Some((_, hint)) = HABITS.iter().find(|(flags, _)| flags.contains(&flag.as_str()))
    {
        (*hint).to_owned()
    } else if let Some(ContextValue::String(similar)) = error.get(ContextKind::SuggestedArg) {
        format!("the nearest in spelling is {similar}; {SEE_THE_HELP}")
    } else {
        format!("a command's own options go inside the quotes of -c; {SEE_THE_HELP}")
    };
    Some(Error::usage(format!("submit has no option {}", printable(flag.as_bytes()))).hint(hint))
}

fn looks_like_command(word: &OsStr) -> bool {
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
         to run it once: cluster submit ::: {command}"
    )
}
