//! `cluster broadcast`: runs a command once on every node.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf, pin::pin, time::Duration};

use bytes::Bytes;
use cluster_client::{Batch, Client, NewJob};
use cluster_proto::{ids::JobKey, limits::ITEM_BYTES, pb, spec::Spec};
use cluster_task::template::quote;

use super::{
    Globals,
    submit::{SurroundingsArgs, base_spec, positive_duration},
};
use crate::{
    client,
    error::{Error, Exit, Result},
    follow::{self, Follow, Interrupts, OutputArgs, Tag},
    local,
};

const EXAMPLES: &str = "\
The command takes no slot, so it runs at once on busy and drained nodes too. Nodes that fail or do
not answer are named at the end, and the exit status is then 1.

Examples:
  cluster broadcast uptime
  cluster broadcast 'df -h /tmp | tail -1'               One argument is a shell command
  cluster broadcast --require gpu --timeout 10 nvidia-smi -L";

/// Run a command once on every node, with each line of output prefixed by its node
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A shell command in one argument, or a program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Only on nodes with this label. Repeatable: a node needs them all
    #[arg(long, value_name = "LABEL")]
    require: Vec<String>,
    /// Only on this node. Repeatable, or separated by commas
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    on: Vec<String>,
    /// Kill the command, and stop waiting for a silent node, after this long
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten, next_help_heading = "Surroundings")]
    surroundings: SurroundingsArgs,
}

/// How long after `--timeout` a node still has to kill the command and say so.
const ANSWER_GRACE: Duration = Duration::from_secs(4);

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let command = script(&args.command)?;
    let client = client::connect(globals).await?;
    let micros = |duration: Option<Duration>| duration.unwrap_or_default().as_micros() as u64;
    let mut spec = pb::JobSpec {
        broadcast: true,
        surroundings: Some(args.surroundings.resolve(client.is_local(), &base_spec())?),
        timeout_micros: micros(args.timeout),
        max_time_micros: micros(args.timeout.map(|timeout| timeout + ANSWER_GRACE)),
        ..base_spec()
    };
    if client.is_local() {
        local::confine_job(&client, &mut spec, globals.quiet).await?;
    }
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let item = |node| pb::Item { values: vec![command.clone()], node, ..Default::default() };
    let items = matching_nodes(&client, &args, &spec).await?.into_iter().map(item).collect();
    let mut all = Batch { items, last: true };
    let handle = NewJob::new(spec, PathBuf::new())?.submit(&client, &mut all).await?;
    let mut follow = Follow::new(&OutputArgs::default(), globals.quiet)?;
    follow.tag = Tag::Node;
    let following = follow.run(&handle, Interrupts::listen()?, async { Ok(()) });
    let patience = args.timeout.map_or(Duration::MAX, |timeout| timeout + ANSWER_GRACE);
    let mut following = pin!(following);
    if let Ok(ended) = tokio::time::timeout(patience, &mut following).await {
        return ended;
    }
    // The job itself lasts until a silent node is declared lost.
    if name_silent_nodes(&client, handle.job()).await? {
        Ok(Exit::Failure)
    } else {
        following.await
    }
}

/// If any node has yet to answer, says so and names all that did not succeed.
async fn name_silent_nodes(client: &Client, job: &pb::Job) -> Result<bool> {
    let found = client.get_job(JobKey(job.key)).await?;
    if !found.finished {
        follow::name_failed_nodes(client, &found).await?;
    }
    Ok(!found.finished)
}

/// Several words have been through the user's shell already, and must not be read by another.
fn script(words: &[OsString]) -> Result<Bytes> {
    let script = match words {
        [command] => command.as_bytes().to_vec(),
        _ => words.iter().map(|word| quote(word.as_bytes())).collect::<Vec<_>>().join(&b' '),
    };
    if script.trim_ascii().is_empty() || script.len() > ITEM_BYTES {
        return Err(Error::usage(format!(
            "the command must have 1 byte to {} MiB",
            ITEM_BYTES >> 20
        )));
    }
    Ok(script.into())
}

/// Lost nodes are among them, so that the summary names them.
async fn matching_nodes(client: &Client, args: &Args, spec: &Spec) -> Result<Vec<String>> {
    let mut nodes = client.all_nodes().await?;
    if let Some(unknown) = args.on.iter().find(|name| nodes.iter().all(|node| node.name != **name))
    {
        return Err(
            Error::usage(format!("there is no node `{unknown}`")).hint("see `cluster nodes`")
        );
    }
    if nodes.is_empty() {
        return Err(
            Error::failure("the cluster has no nodes").hint("add some with `cluster deploy`")
        );
    }
    nodes.retain(|node| {
        args.require
            .iter()
            .chain(&spec.wire().required_labels)
            .all(|label| node.labels.contains(label))
            && (args.on.is_empty() || args.on.contains(&node.name))
    });
    if nodes.is_empty() {
        let labels = args.require.join(", ");
        return Err(Error::failure(format!("no node has every required label: {labels}"))
            .hint("`cluster nodes` shows each node's labels"));
    }
    Ok(nodes.into_iter().map(|node| node.name).collect())
}
