//! The flags of `cluster submit`, and its help.

mod files;
mod input;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{ArgGroup, ValueHint, value_parser};
use cluster_proto::pb::{CommandLine, Halt, job_spec::NodeLimit};

pub use self::{files::FilesArgs, input::InputArgs};
use super::values::{self, Cpus};
use crate::{follow::OutputArgs, units::parse_duration};

const USAGE: &str = "\
cluster submit [OPTIONS] [FILE]...              Each line of each file is a command
       cluster submit [OPTIONS] -c TEMPLATE [ITEM]...  Run the template for each item
       cluster submit [OPTIONS] -c TEMPLATE ::: ITEM... [::: ITEM... | :::: FILE]...";

const HELP: &str = "\
Placeholders, shown for the item dir/name.txt:
  {}    dir/name.txt    {/}    name.txt    {#}   the task's number
  {.}   dir/name        {/.}   name        {%}   its slot on the node
  {//}  dir             {2} {2/.} {name}   a column, or one of several sources
A value always reaches the shell as text, so placeholders need no quotes.
A template that has none gets the item at its end.

With --plus, shown for dir/name.tar.gz (patterns are regular expressions):
  {..}  dir/name        {/..}  name        {%.gz}      dir/name.tar    {##}  how many tasks
  {+.}  gz              {+/}   dir         {#dir/}     name.tar.gz     {0#}  {#} with zeros
  {:4}  name.tar.gz     {:4:2} na          {/tar/zip}  dir/name.zip.gz {2%.gz} {name%.gz}

Sources:
  ::: A B   These items              :::: FILE   The lines of a file; - is standard input
  :::+ A B  Paired with the source before. Otherwise, sources give every combination.
Options go before the first source: all that follows ::: is an item.

Examples:
  cluster submit jobs.txt                                Run each line
  cluster submit -c 'gzip -9' *.log                      Run a command for each file
  find . -name '*.wav' | cluster submit -c 'flac {}'     Start before find ends
  cluster submit --max-running 5 -c 'wget -q {}' <urls   Never more than 5 at once
  cluster submit -c 'train {1} {2}' ::: a b ::: 1 2 3    Six combinations
  cluster submit --csv --header -c 'greet {name}' <people.csv
  cluster submit --pipe -k -c gzip <big >big.gz          Compress in blocks
  cluster submit -X -c 'mv {} old/' *.log                Many items to each command
  cluster submit --pipe -L 4 -c 'bwa mem ref -' <a.fq    Cut FASTQ at records
  cluster submit --once --gpus 1 -c 'python train.py'    One task, with no item
  cluster submit --json -c 'score {}' *.txt | jq .stdout Items and outputs as one table
  cluster submit --resume last jobs.txt                  Run only what is not done
  cluster submit --in {} --out {.}.out -c 'parse {} >a' -c 'solve a >{.}.out' *.raw";

/// Run a list of commands, or a command for each item, in parallel
#[derive(Debug, clap::Args)]
#[command(override_usage = USAGE, after_help = HELP, args_override_self = true)]
#[command(group = ArgGroup::new("template").args(["command", "pipeline"]))]
pub struct Args {
    /// Files of commands, or with -c the items. With none, or -, standard input is read
    #[arg(value_name = "FILE|ITEM", value_hint = ValueHint::AnyPath)]
    pub sources: Vec<OsString>,

    /// Run this template for each item. Repeat it for stages, which run in order on one node
    #[arg(short, long, value_name = "TEMPLATE", value_hint = ValueHint::CommandString)]
    pub command: Vec<OsString>,
    /// Take stages, inputs and outputs from a TOML file
    #[arg(long, value_name = "FILE")]
    pub pipeline: Option<PathBuf>,
    /// Write TEXT in place of {} in templates
    #[arg(short = 'I', value_name = "TEXT", requires = "template")]
    pub item_marker: Option<OsString>,
    /// Print the commands, and run nothing
    #[arg(long, alias = "dryrun")]
    pub dry_run: bool,
    /// Print the job's id once its input is stored, and do not wait
    #[arg(long, conflicts_with_all = ["tied", "OutputArgs"])]
    pub detach: bool,
    /// A label that other commands accept in place of the job's id
    #[arg(long)]
    pub name: Option<String>,
    /// Exit 3, and submit nothing, if you have an unfinished job with this --name
    #[arg(long, requires = "name")]
    pub singleton: bool,
    /// Skip tasks that JOB did, matched by their commands and input, not by their position
    #[arg(long, value_name = "JOB")]
    pub resume: Option<String>,
    /// Skip tasks that any earlier job of yours with this --name did. There need not be one
    #[arg(long, requires = "name", conflicts_with = "resume")]
    pub incremental: bool,

    #[command(flatten, next_help_heading = "Input")]
    pub input: InputArgs,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputArgs,

    /// At most N of this job's tasks at once on a node, or N% of its slots. It may exceed them
    #[arg(short, long, short_alias = 'P', value_name = "N", help_heading = "Pace")]
    #[arg(value_parser = values::node_limit, allow_negative_numbers = true)]
    pub jobs: Option<NodeLimit>,
    /// At most N tasks at once in the whole cluster
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Pace")]
    pub max_running: Option<u32>,
    /// The least time between two starts, such as 0.5 or 2m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Pace")]
    pub delay: Option<Duration>,
    /// Jobs with a higher number go first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Pace")]
    pub priority: Option<i32>,
    /// Start once JOB has succeeded and delivered its outputs; be cancelled if it does not.
    /// Repeatable, or separated by commas
    #[arg(long, value_name = "JOB", help_heading = "Pace")]
    pub after: Vec<String>,
    /// Start only if JOB ends without success; be cancelled if it succeeds
    #[arg(long, value_name = "JOB", help_heading = "Pace")]
    pub after_failure: Vec<String>,

    /// Try a failed task N more times, on another node if there is one [default: 0]
    #[arg(long, value_name = "N", help_heading = "Failures")]
    pub retries: Option<u32>,
    /// Kill a task that runs longer than this, such as 90 or 10m
    #[arg(long, value_name = "DURATION", help_heading = "Failures")]
    #[arg(value_parser = values::positive_duration)]
    pub timeout: Option<Duration>,
    /// Stop after failures: now,fail=N kills running tasks, soon,fail=N lets them end; N may be N%
    #[arg(long, value_name = "WHEN", value_parser = values::halt, help_heading = "Failures")]
    pub halt: Option<Halt>,
    /// Never repeat a task that may have started on a lost node
    #[arg(long, help_heading = "Failures")]
    pub at_most_once: bool,
    /// Cancel the job if this command dies
    #[arg(long, help_heading = "Failures")]
    pub tied: bool,
    /// Cancel the job and exit 1 after this long in all, outages included
    #[arg(long, value_name = "DURATION", help_heading = "Failures")]
    #[arg(value_parser = values::positive_duration)]
    pub max_time: Option<Duration>,

    #[command(flatten, next_help_heading = "Surroundings")]
    pub surroundings: SurroundingsArgs,
    /// Run in this container: a name for the node's podman or apptainer, or a .sif file, which is
    /// sent once to each node
    #[arg(long, value_hint = ValueHint::FilePath, help_heading = "Surroundings")]
    pub image: Option<OsString>,
    #[command(flatten, next_help_heading = "Files (with any, tasks run in a scratch folder)")]
    pub files: FilesArgs,
    #[command(flatten, next_help_heading = "Resources and nodes")]
    pub placement: PlacementArgs,

    #[arg(skip)]
    pub command_line: CommandLine,
}

#[derive(Debug, clap::Args)]
pub struct SurroundingsArgs {
    /// Send a variable or an exported bash function, or set one. Repeatable
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Send every variable but those about this host and login
    #[arg(long)]
    pub env_all: bool,
    /// Run in this folder, which every node must have [default: this one, where a node has it]
    #[arg(long, alias = "wd", value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub workdir: Option<PathBuf>,
    /// The POSIX shell that runs commands [default: bash]
    #[arg(long, value_hint = ValueHint::CommandName)]
    pub shell: Option<PathBuf>,
    /// Lower the priority of the processes, from 0 to 19
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=19))]
    #[arg(allow_negative_numbers = true)]
    pub nice: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub struct PlacementArgs {
    /// The slots that a task holds, or `all` of its node's [default: 1]
    #[arg(long, value_name = "N|all", value_parser = values::cpus)]
    pub cpus: Option<Cpus>,
    /// The memory that a task holds, such as 4G. One that uses more fails
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub mem: Option<u64>,
    /// Run a task that outgrows --mem again with twice as much, up to this, spending no retry.
    /// Later tasks then start with more
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub max_mem: Option<u64>,
    /// The GPUs that a task holds; it finds them in CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N")]
    pub gpus: Option<u32>,
    /// An amount of something that agents declare, such as licences=1. Repeatable
    #[arg(long, value_name = "NAME=N", value_parser = values::resource)]
    pub resource: Vec<(String, u64)>,
    /// Run only on nodes with this label. Repeatable: a node needs them all
    #[arg(long, value_name = "LABEL")]
    pub require: Vec<String>,
    /// Run only on this node. Repeatable, or separated by commas
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub on: Vec<String>,
}
