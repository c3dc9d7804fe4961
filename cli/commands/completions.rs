//! `cluster completions`: a script that teaches a shell the commands and options.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Globals};
use crate::{
    error::{Exit, Result},
    render,
};

/// Print a script that completes commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell that will read it
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(cluster completions bash)
  cluster completions fish >~/.config/fish/completions/cluster.fish";

pub async fn run(args: Args, _globals: &Globals) -> Result<Exit> {
    // The generator offers hidden commands too, and panics if it cannot write.
    let all = Cli::command();
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set());
    let mut command = clap::Command::new("cluster")
        .version(cluster_proto::VERSION)
        .args(all.get_arguments())
        .subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "cluster", &mut script);
    render::print(script)?;
    Ok(Exit::Success)
}
