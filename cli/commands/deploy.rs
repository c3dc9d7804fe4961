//! `cluster deploy`: installs and starts the agent on other hosts, over ssh.

mod errors;
mod receive;

use std::{collections::HashSet, num::NonZeroUsize, time::Duration};

use cluster_client::Home;
use cluster_deploy::{
    identity,
    ssh::{self, Change, Deployed, Rollout, Ssh},
    systemd::Scope,
};
use cluster_proto::tls::Credentials;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{Globals, agent, service};
use crate::{
    client,
    error::{Error, Exit, Result},
    render,
    systemd::daemon,
    units::parse_duration,
};

/// Copy this program to hosts over ssh, enrol them, and start their agents under systemd
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What you would type after `ssh`, such as node1 or root@10.0.0.7
    #[arg(value_name = "HOST", required_unless_present = "receive")]
    hosts: Vec<String>,
    /// Work on this many hosts at a time; with 1, ssh may ask for passwords
    #[arg(short, long, value_name = "N", default_value = "8")]
    jobs: NonZeroUsize,
    /// Start the agents at every boot too
    #[arg(long)]
    install: bool,
    /// Upgrade a node after this long even if it is busy; its tasks run again [default: wait]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,
    /// The ssh program, with any options
    #[arg(long, value_name = "COMMAND", default_value = "ssh")]
    ssh: String,
    /// Print one JSON object for each host
    #[arg(long)]
    json: bool,
    /// Be the far end of a deploy.
    #[arg(long, hide = true, exclusive = true)]
    receive: bool,
    /// Options for `cluster agent` [default: those that each agent had last]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

const EXAMPLES: &str = "\
Examples:
  cluster deploy node1 node2
  cluster deploy --install root@node{1..40} -- --label ssd --nice 10
  cluster deploy --ssh 'ssh -J gateway' node7

Run again with a newer program or other settings, it lets each node finish its tasks first.";

#[derive(Serialize)]
struct Report<'a> {
    host: &'a str,
    /// `started`, `upgraded`, `unchanged` or `failed`.
    result: &'static str,
    node: Option<&'a str>,
    scope: Option<Scope>,
    error: Option<&'a str>,
}

pub async fn run(mut args: Args, globals: &Globals) -> Result<Exit> {
    if args.receive {
        return receive::run().await;
    }
    globals.refuse_local()?;
    let mut seen = HashSet::new();
    args.hosts.retain(|host| seen.insert(host.clone()));
    let home = Home::locate()?;
    check_agent_arguments(&args, &home)?;
    let may_prompt = args.jobs.get() == 1 || args.hosts.len() == 1;
    let words = shlex::split(&args.ssh).unwrap_or_default();
    let (program, options) =
        words.split_first().ok_or_else(|| Error::usage("--ssh needs a command"))?;
    let ssh = Ssh::new(program, options, "deploy --receive", may_prompt);
    if !Credentials::exists(&home.identity_dir()) {
        return Err(Error::usage(format!("{} belongs to no fleet", home.root().display()))
            .hint("run `cluster init`, and then `cluster service start coordinator`"));
    }
    let client = client::connect(globals).await?;
    if !identity::is_admin(&home) {
        return Err(Error::cluster("only an admin may deploy"));
    }
    let quiet = globals.quiet;
    let rollout = Rollout {
        client,
        ssh,
        binary: ssh::own_program()?,
        arguments: args.arguments,
        install: args.install,
        drain_timeout: args.drain_timeout,
        stop: daemon::stop_on_signal()?,
        on_draining: Box::new(move |host, tasks| {
            render::notice(quiet, format!("{host}: draining {}", render::count(tasks, "task")));
        }),
    };
    daemon::stop_on_hangup(rollout.stop.clone())?;

    let mut outcomes = stream::iter(&args.hosts)
        .map(async |host| (host, rollout.deploy(host).await.map_err(Error::from)))
        .buffer_unordered(args.jobs.get());
    let (mut failed, mut printed) = (Vec::new(), Ok(()));
    while let Some((host, outcome)) = outcomes.next().await {
        failed.extend(outcome.is_err().then_some(host.as_str()));
        // A closed standard output must not leave the hosts in progress drained.
        printed = printed.and(report(host, &outcome, args.json));
    }
    printed?;
    if let Some(exit) = daemon::interruption() {
        return Ok(exit);
    }
    match (failed.len(), args.hosts.len()) {
        (0, _) => Ok(Exit::Success),
        (_, 1) => Ok(Exit::Failure),
        (some, all) => {
            Err(Error::failure(format!("{some} of {all} hosts failed: {}", failed.join(" "))))
        }
    }
}

/// Finds once the mistakes that every host would find.
fn check_agent_arguments(args: &Args, home: &Home) -> Result<()> {
    let parsed: agent::Args = service::parse_arguments("cluster agent", &args.arguments);
    let has = |flag| args.arguments.iter().any(|word| word.split('=').next() == Some(flag));
    if has("--join") {
        return Err(Error::usage("deploy makes a token for each host, and takes no --join"));
    }
    if has("--name") && args.hosts.len() > 1 {
        return Err(Error::usage("several hosts cannot have one --name"));
    }
    parsed.settings.resolve(home).map(drop)
}

fn report(host: &str, outcome: &Result<Deployed>, json: bool) -> Result<()> {
    let tell = |text: &str| {
        for line in text.lines() {
            render::notice(false, format_args!("{host}: {}", render::printable(line.as_bytes())));
        }
    };
    match outcome {
        Ok(Deployed { change, node, scope, notices, stays_drained }) => {
            notices.iter().for_each(|notice| tell(notice));
            if *stays_drained {
                tell(&format!("warning: still drained: `cluster undrain {node}`"));
            }
            let result = match change {
                Change::Start => "started",
                Change::Upgrade => "upgraded",
                Change::None => "unchanged",
            };
            if json {
                let (node, scope) = (Some(node.as_str()), Some(*scope));
                return render::print_json(&Report { host, result, node, scope, error: None });
            }
            let node = render::printable(node.as_bytes());
            render::print(format!("{host}: {result}, as node {node} in a {scope} unit\n"))
        }
        Err(Error { message, hint, .. }) => {
            tell(&format!("error: {message}"));
            hint.iter().for_each(|hint| tell(&format!("hint: {hint}")));
            let error = Some(message.as_str());
            let failure = Report { host, result: "failed", node: None, scope: None, error };
            if json { render::print_json(&failure) } else { Ok(()) }
        }
    }
}
