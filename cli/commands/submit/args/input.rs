//! The flags that say how input is cut into items.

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
    /// Give each task N items, or with --pipe N lines
    #[arg(short = 'n', long, value_name = "N", requires = "template")]
    max_args: Option<u32>,
    /// GNU parallel's, which is -n wherever it would not repeat the word around a placeholder
    #[arg(short = 'N', hide = true, value_name = "N", requires = "template")]
    #[arg(conflicts_with_all = ["max_args", "colsep", "csv", "block"])]
    pub max_replace_args: Option<u32>,
    /// Cut the input into blocks at line ends, and give each to a task as its standard input
    #[arg(long, requires = "template")]
    pub pipe: bool,
    /// The size of a block [default: 1M]
    #[arg(long, alias = "block-size", value_name = "SIZE", value_parser = values::block_size)]
    #[arg(requires = "pipe", conflicts_with = "max_args")]
    pub block: Option<usize>,
}

impl InputArgs {
    pub fn per_task(&self) -> Option<u32> {
        self.max_args.or(self.max_replace_args)
    }

    pub fn cuts_columns(&self) -> bool {
        self.colsep.is_some() || self.csv
    }
}
