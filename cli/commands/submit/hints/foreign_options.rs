//! Says what to write in place of another tool's option.

use std::{ffi::OsString, path::Path};

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::misplaced::{USE_A_TEMPLATE, looks_like_command};
use crate::{error::Error, render::printable};

/// Flags that we lack, and what to do instead.
#[rustfmt::skip]
const EQUIVALENTS: &[(&[&str], &str)] = &[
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

const SEE_THE_HELP: &str =
    "`cluster submit --help` lists ours, which are not all of GNU parallel's";

pub fn explain(error: &clap::Error, words: &[OsString]) -> Option<Error> {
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
    } else if let Some((_, hint)) =
        EQUIVALENTS.iter().find(|(flags, _)| flags.contains(&flag.as_str()))
    {
        (*hint).to_owned()
    } else if let Some(ContextValue::String(similar)) = error.get(ContextKind::SuggestedArg) {
        format!("the nearest in spelling is {similar}; {SEE_THE_HELP}")
    } else {
        format!("a command's own options go inside the quotes of -c; {SEE_THE_HELP}")
    };
    Some(Error::usage(format!("submit has no option {}", printable(flag.as_bytes()))).hint(hint))
}
