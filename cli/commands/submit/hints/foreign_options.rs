//! Says what to write in place of another tool's option.

use std::{ffi::OsString, path::Path};

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::misplaced::{USE_A_TEMPLATE, looks_like_command};
use crate::{error::Error, render::printable};

/// Flags that we lack, and what to do instead.
#[rustfmt::skip]
const EQUIVALENTS: &[(&[&str], &str)] = &[
    (&["-a", "--arg-file", "--argfile", "--infile"], "name the file as a source: -c COMMAND :::: FILE"),
    (&["--xargs", "-s", "--max-chars", "--maxargs"], "-m gives each task as many items as fit a command, and -n N at most N"),
    (&["-l", "--maxlines", "--nrecords"], "write -L N"),
    (&["-d", "--delimiter", "--record-delimiter"], "items end with a newline, or with NUL under -0; tr can change others"),
    (&["-i", "--replace"], "{} already stands for the item, and -I TEXT respells it; rush's -i FILE is :::: FILE"),
    (&["-r", "--no-run-if-empty"], "leave it out: empty input and empty lines run nothing; rush's -r N is --retries N"),
    (&["-q", "--quote"], "give the whole command to -c in quotes; --quiet silences notices"),
    (&["-u", "--ungroup"], "--line-buffer prints whole lines as they come"),
    (&["-g", "--group"], "leave it out: each task's output is printed whole; swarm's -g N is --mem NG"),
    (&["-v", "--verbose"], "--dry-run prints the commands, and --tag marks their output; rush's -v is --env"),
    (&["-t"], "--dry-run prints the commands; rush's and Slurm's -t is --timeout, and swarm's is --cpus"),
    (&["--interactive", "--tty", "--open-tty", "--tmux", "--tmuxpane", "--fg"], "tasks have no terminal; --dry-run shows what would run"),
    (&["-p"], "tasks have no terminal, so see --dry-run first; for Slurm's partitions, give --require LABEL"),
    (&["-o", "-e", "--output", "--error", "--out-file", "--logdir"], "output is printed, and kept for `cluster logs`; or redirect it, as in -c 'COMMAND >{#}.log'"),
    (&["--max-procs"], "-j N limits the tasks on each node, and --max-running N those in the cluster"),
    (&["--bar", "--eta", "--progress"], "leave it out: progress is shown when standard error is a terminal"),
    (&["--will-cite", "--no-notice", "--citation", "--gnu"], "leave it out"),
    (&["--link", "--xapply"], "pair sources with :::+, as in ::: a b :::+ 1 2"),
    (&["--tagstring", "--tag-string", "--ctag", "--ctagstring", "--color", "--colour", "--color-failed"], "--tag puts the item before each line"),
    (&["--files", "--output-as-files"], "--results DIR saves each task's output in files"),
    (&["--resume-failed", "--continue", "--succ-cmd-file"], "--resume JOB runs all that did not succeed there"),
    (&["--retry-failed"], "`cluster retry JOB` runs again what did not succeed"),
    (&["--halt-on-error", "--haltonerror", "--stop-on-error"], "write --halt now,fail=1 or --halt soon,fail=1"),
    (&["--pipepart", "--pipe-part"], "--pipe takes files too: --pipe -c COMMAND FILE"),
    (&["--round-robin", "--roundrobin", "--round", "--cat", "--fifo", "--tee", "--shard", "--bin", "--group-by", "--groupby"], "--pipe starts a task for each block of whole records, on its standard input: see --block"),
    (&["--regexp", "--regex"], "--recstart and --recend take plain text, in which \\n is a newline"),
    (&["--remove-rec-sep", "--removerecsep", "--rrs"], "a block keeps its separators: remove them in the command, with sed or tr"),
    (&["--spreadstdin"], "write --pipe"),
    (&["--dirnamereplace", "--dnr", "--basenamereplace", "--bnr", "--extensionreplace", "--er", "--basenameextensionreplace", "--bner", "--seqreplace", "--slotreplace", "--parens"], "only {} can be respelt, with -I: write {//}, {/}, {.}, {/.}, {#} and {%} as they are"),
    (&["--arg-sep", "--argsep", "--arg-file-sep", "--argfilesep"], "sources are always set apart by ::: and ::::; items in a file may be anything"),
    (&["--field-delimiter", "--col-sep"], "--colsep SEPARATOR cuts lines into columns"),
    (&["-f", "--file"], "name the file of commands as an argument: cluster submit FILE"),
    (&["--array"], "give the numbers as items: seq 1 100 | cluster submit -c 'COMMAND {}'"),
    (&["--wrap"], "to run one command: cluster submit --once -c 'COMMAND'"),
    (&["--cpus-per-task", "--threads-per-process", "--cpusPerTask"], "--cpus N gives each task N slots"),
    (&["--exclusive"], "--cpus all gives each task a whole node"),
    (&["--ntasks", "--ntasks-per-node", "--nodes", "--maxrunning", "--tasksPerNode"], "-j N limits the tasks on each node, and --max-running N those in the cluster"),
    (&["--mem-per-cpu", "--gb-per-process"], "--mem SIZE is for each task"),
    (&["--gres", "--gpus-per-task", "--licenses"], "give --gpus N, or --resource NAME=N"),
    (&["--time"], "--timeout limits each task, and --max-time the job; write 1h30m for 1:30:00"),
    (&["-J", "--job-name"], "--name NAME labels the job"),
    (&["--dependency"], "--after JOB starts once that job has succeeded"),
    (&["-w", "--partition", "--constraint", "--nodelist", "--exclude"], "choose nodes with --on NODE or --require LABEL"),
    (&["-D", "--chdir", "--work-dir"], "--workdir FOLDER is where tasks run"),
    (&["--export", "--assign"], "--env NAME[=VALUE] sends one variable, and --env-all all"),
    (&["--module"], "load it in the command, as in -c 'module load NAME && COMMAND'"),
    (&["-b", "--bundle"], "leave it out: short commands need no bundling"),
    (&["-S", "--sshlogin", "--sshloginfile", "--slf", "--filter-hosts", "--hostgroups", "--controlmaster", "--ssh", "--sshdelay"], "`cluster deploy HOST...` adds hosts, and --on NODE chooses among them"),
    (&["--onall", "--nonall"], "`cluster broadcast COMMAND` runs once on every node"),
    (&["--transfer", "--transferfile", "--tf"], "--in {} brings each item's file to its node"),
    (&["--return", "--trc"], "--in {} brings a file to the node, and --out PATH brings one back"),
    (&["--basefile", "--bf"], "--shared PATH sends a file once to each node"),
    (&["--cleanup"], "leave it out: scratch folders are always removed"),
    (&["--memfree", "--memsuspend", "--load", "--noswap", "--limit"], "say what a task needs, with --mem SIZE or --cpus N"),
    (&["--bg", "--semaphore"], "--detach returns at once, and `cluster wait JOB` waits later"),
    (&["--shuf"], "pass the items through shuf"),
    (&["--skip-first-line"], "--header takes the first line as the columns' names"),
    (&["--trim"], "columns are trimmed, and whole lines never"),
    (&["--rpl"], "--plus has more placeholders; or let the shell work it out, as in `f={}; echo \"${f##*.}\"`"),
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
    } else if let Some(ContextValue::String(similar)) = error.get(ContextKind::SuggestedArg)
        && is_misspelling(flag, similar)
    {
        format!("the nearest in spelling is {similar}; {SEE_THE_HELP}")
    } else {
        format!("a command's own options go inside the quotes of -c; {SEE_THE_HELP}")
    };
    Some(Error::usage(format!("submit has no option {}", printable(flag.as_bytes()))).hint(hint))
}

/// The parser suggests any option that shares some letters, which may mean something else.
fn is_misspelling(typed: &str, ours: &str) -> bool {
    let letters =
        |flag: &str| -> Vec<u8> { flag.bytes().filter(|byte| !b"-_".contains(byte)).collect() };
    let (typed, ours) = (letters(typed), letters(ours));
    let start = typed.iter().zip(&ours).take_while(|(left, right)| left == right).count();
    let (typed, ours) = (&typed[start..], &ours[start..]);
    let end =
        typed.iter().rev().zip(ours.iter().rev()).take_while(|(left, right)| left == right).count();
    let is_abbreviation = typed.is_empty();
    is_abbreviation
        || match (&typed[..typed.len() - end], &ours[..ours.len() - end]) {
            ([a, b], [c, d]) => (a, b) == (d, c),
            (typed, ours) => typed.len() <= 1 && ours.len() <= 1,
        }
}
