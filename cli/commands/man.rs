//! `cluster man`: the manual pages, made from the same text as `--help`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use clap::{Command, CommandFactory};
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use super::{Cli, Globals};
use crate::{
    error::{Error, Exit, Result},
    render,
};

/// Print a manual page, or write them all to a folder
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The command whose page to print
    command: Vec<String>,
    /// Write every page into this folder
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath, conflicts_with = "command")]
    to: Option<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  cluster man submit | man -l -
  cluster man --to ~/.local/share/man/man1";

pub async fn run(args: Args, _globals: &Globals) -> Result<Exit> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    if let Some(dir) = &args.to {
        fs::create_dir_all(dir).and_then(|()| write_pages(&root, dir)).map_err(|error| {
            Error::failure(format!("cannot write to {}: {error}", dir.display()))
        })?;
        return Ok(Exit::Success);
    }
    let command = args.command.iter().try_fold(&root, |parent, name| {
        parent.find_subcommand(name).ok_or_else(|| {
            Error::usage(format!("there is no command {name:?}"))
                .hint("`cluster --help` lists them")
        })
    })?;
    render::print(page(command).map_err(Error::failure)?)?;
    Ok(Exit::Success)
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    fs::write(dir.join(Man::new(command.clone()).get_filename()), page(command)?)?;
    let mut visible = command.get_subcommands().filter(|command| !command.is_hide_set());
    visible.try_for_each(|command| write_pages(command, dir))
}

fn page(command: &Command) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let source = format!("cluster {}", cluster_proto::VERSION);
    Man::new(command.clone().after_help(None)).source(source).render(&mut page)?;
    // The library would fill the examples' lines into one paragraph.
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        let mut roff = Roff::new();
        roff.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in examples.trim_start_matches("Examples:\n").lines() {
            roff.text([roman(line)]);
        }
        roff.control("fi", []).to_writer(&mut page)?;
    }
    Ok(page)
}
