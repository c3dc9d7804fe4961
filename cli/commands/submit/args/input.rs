//! The flags that say how input is cut into items.

use std::ffi::OsString;

use crate::commands::submit::values;

#[derive(Debug, clap::Args)]
pub struct InputArgs {
    /// Items end with NUL, as from `find -print0`, and not with a newline
    #[arg(short = '0', long = "null")]
    pub nul_separated: bool,
    /// Cut each line into columns at this character or regular expression
    #[arg(long, short_alias = 'C', value_name = "SEPARATOR", allow_hyphen_values = true)]
    #[arg(requires = "template", conflicts_with_all = ["pipe", "max_args"])]
    pub colsep: Option<String>,
    /// Read columns as CSV, whose cells may be quoted. --colsep changes the comma
    #[arg(long, requires = "template", conflicts_with_all = ["pipe", "max_args"])]
    pub csv: bool,
    /// The first row names the columns, for {name}. With --pipe, it starts every block
    #[arg(long, requires = "template")]
    pub header: bool,
    /// Give each task N items, or with --pipe N records
    #[arg(short = 'n', long, value_name = "N", requires = "template")]
    max_args: Option<u32>,
    /// Like -n, and repeat the word around {} for each item
    #[arg(short = 'N', long, hide_short_help = true, value_name = "N", requires = "template")]
    #[arg(conflicts_with_all = ["max_args", "colsep", "csv", "block"])]
    max_replace_args: Option<u32>,
    /// Give each task as many items as fit a command, and spread the last over -j tasks
    #[arg(short = 'm', requires = "template", conflicts_with = "pipe")]
    many: bool,
    /// Like -m, and repeat the word around {} for each item, as in {}.bak
    #[arg(short = 'X', requires = "template", conflicts_with_all = ["pipe", "many"])]
    many_in_words: bool,
    /// Run the template one time, with no item
    #[arg(long, requires = "template")]
    #[arg(conflicts_with_all = ["sources", "nul_separated", "colsep", "csv", "header", "pipe"])]
    #[arg(conflicts_with_all = ["max_args", "max_replace_args", "max_lines", "many", "many_in_words"])]
    pub once: bool,
    /// Start the command once for each slot. It reads an item as a line, and answers with a line
    #[arg(long, requires = "template", conflicts_with_all = ["once", "pipe", "many", "many_in_words"])]
    pub resident: bool,
    /// Allow more placeholders, such as {..}, {%suffix} and {/old/new}
    #[arg(long, requires = "template")]
    pub plus: bool,
    /// Cut the input into blocks of whole records, and give each to a task as its standard input
    #[arg(long, requires = "template")]
    pub pipe: bool,
    /// The size of a block [default: 1M]
    #[arg(long, alias = "block-size", value_name = "SIZE", value_parser = values::block_size)]
    #[arg(requires = "pipe", conflicts_with = "max_args")]
    pub block: Option<usize>,
    /// With --pipe, a record is N lines, such as 4 in FASTQ, and not one. Otherwise like -N
    #[arg(short = 'L', long, value_name = "N", requires = "template")]
    #[arg(conflicts_with_all = ["colsep", "csv", "recstart", "recend"])]
    pub max_lines: Option<u32>,
    /// With --pipe, a record starts with this text, such as '>' in FASTA
    #[arg(long, value_name = "TEXT", requires = "pipe", allow_hyphen_values = true)]
    pub recstart: Option<OsString>,
    /// With --pipe, a record ends with this text, such as '\n\n'. With both, both must match
    #[arg(long, value_name = "TEXT", requires = "pipe", allow_hyphen_values = true)]
    pub recend: Option<OsString>,
}

impl InputArgs {
    /// Items, or with `--pipe` records.
    pub fn per_task(&self) -> Option<u32> {
        self.max_args.or(self.max_replace_args).or(self.max_lines.filter(|_| !self.pipe))
    }

    /// Whether `-L` and another option both say how many items a task gets.
    pub fn counts_twice(&self) -> bool {
        !self.pipe && self.max_lines.is_some() && self.max_args.or(self.max_replace_args).is_some()
    }

    pub fn fills_commands(&self) -> bool {
        self.many || self.many_in_words
    }

    /// `is_joined` says that a template has `{}` inside a word. Without that `-N` is `-n`, which
    /// older agents know.
    pub fn repeats_words(&self, is_joined: bool) -> bool {
        let is_implied = self.max_args.is_none() && self.per_task().is_some_and(|count| count > 1);
        self.many_in_words || (is_implied && is_joined && !self.many && !self.pipe)
    }

    /// Whether tasks get values, which is not so under `--pipe` or `--once`.
    pub fn has_items(&self) -> bool {
        !self.pipe && !self.once
    }

    pub fn cuts_columns(&self) -> bool {
        self.colsep.is_some() || self.csv
    }
}
