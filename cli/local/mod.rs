//! The local cluster: one background process for each home and host, started when it is needed.

mod confinement;
mod files;
mod further_agent;
mod launch;
mod limits;
mod server;

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::OnceLock,
    time::{Duration, Instant},
};

use cluster_client::{Client, Home, home::host_name};
use cluster_node_agent::host;
use cluster_proto::{
    identity::name_from,
    pb::{self, nodes_client::NodesClient},
    transfer::blocking,
    transport::{self, Dialer},
};
use tonic::{Status, transport::Channel};

use self::{confinement::Confinement, files::Files, limits::Limits};
use crate::{
    error::{Error, Result},
    render,
};

/// For an agent that is running, or a cluster that is restarting.
const AGENT_PATIENCE: Duration = Duration::from_secs(60);
const AGENT_INTERVAL: Duration = Duration::from_millis(20);
const FULL_DISK_PATIENCE: Duration = Duration::from_secs(2);
const FULL_DISK_BYTES: u64 = 256 << 10;

/// This process's share of the lock that the local cluster must have alone before it may exit.
static IN_USE: OnceLock<File> = OnceLock::new();
/// The label of this command's job. It needs an agent after each restart of the cluster too.
static JOB_LABEL: OnceLock<String> = OnceLock::new();

/// Runs the local cluster in this process, or a further agent of it with this label.
pub async fn serve(label: Option<&str>) -> Result<()> {
    rustix::process::setsid().ok();
    let served = match label {
        None => server::run().await,
        Some(label) => further_agent::run(label).await,
    };
    if let Err(error) = &served {
        launch::answer(&error.message).ok();
    }
    served
}

/// Connects to the local cluster, which then stays for as long as this process does.
pub async fn connect(home: &Home) -> Result<(Dialer, Channel)> {
    let (files, began) = (Files::create(home)?, Instant::now());
    loop {
        let (dialer, channel) = reach(home, &files).await?;
        let Some(label) = JOB_LABEL.get() else { return Ok((dialer, channel)) };
        match has_agent(channel.clone(), label).await {
            Ok(true) => return Ok((dialer, channel)),
            Ok(false) => {
                let _turn = take_turn(&files).await?;
                if !further_agent::is_running(&files, label) {
                    let home = home.clone();
                    blocking(move || launch::start(&home, Some(label))).await?;
                    return Ok((dialer, channel));
                }
            }
            Err(status) if transport::is_transient(&status) => {}
            Err(status) => return Err(status.into()),
        }
        if began.elapsed() > AGENT_PATIENCE {
            return Err(Error::cluster("the local cluster's agent does not connect")
                .hint(format!("its log is {}", files.log().display())));
        }
        tokio::time::sleep(AGENT_INTERVAL).await;
    }
}

async fn has_agent(channel: Channel, label: &String) -> Result<bool, Status> {
    let listed = NodesClient::new(channel).list_nodes(pb::ListNodesRequest::default()).await?;
    Ok(listed.get_ref().nodes.iter().any(|node| node.connected && node.labels.contains(label)))
}

async fn reach(home: &Home, files: &Files) -> Result<(Dialer, Channel)> {
    if IN_USE.get().is_none() {
        let users = files.users_lock()?;
        users.lock_shared().map_err(|error| cannot_lock(files, error))?;
        IN_USE.set(users).ok();
        tokio::spawn(mention_full_disk(files.dir()));
    }
    let dialer = Dialer::unix(files.socket());
    match dialer.connect().await {
        Err(error) if error.is_transient() => {}
        dialled => return Ok((dialer, dialled?)),
    }
    let _turn = take_turn(files).await?;
    if let Ok(channel) = dialer.connect().await {
        return Ok((dialer, channel));
    }
    let home = home.clone();
    blocking(move || launch::start(&home, None)).await?;
    let channel = dialer.connect().await?;
    Ok((dialer, channel))
}

/// A store that has used up its spare room answers nothing, so it cannot say why.
async fn mention_full_disk(dir: PathBuf) {
    tokio::time::sleep(FULL_DISK_PATIENCE).await;
    if host::disk_space(&dir).is_ok_and(|(free, _)| free < FULL_DISK_BYTES) {
        let dir = dir.display();
        render::notice(
            false,
            format!("the disk of {dir} is full: the local cluster may wait for room"),
        );
    }
}

/// One command at a time may start something.
async fn take_turn(files: &Files) -> Result<File> {
    let starting = files.start_lock()?;
    let turn = blocking(move || starting.lock().map(|()| starting)).await;
    turn.map_err(|error| cannot_lock(files, error))
}

fn cannot_lock(files: &Files, error: io::Error) -> Error {
    let hint = host::remedy_for_lock(&error).map(String::from);
    Error { hint, ..Error::failure(format!("cannot lock {}: {error}", files.dir().display())) }
}

/// Keeps a new job to this command's CPUs, GPUs and batch job, and sees that an agent has them.
pub async fn confine_job(client: &Client, spec: &mut pb::JobSpec, quiet: bool) -> Result<()> {
    let home = client.home();
    let (files, own) = (Files::create(home)?, Confinement::own());
    let (label, folder) = (own.label_for(spec), files.confinements());
    own.save(&folder, &label).map_err(|error| {
        Error::failure(format!("cannot write to {}: {error}", folder.display()))
    })?;
    // A further agent is on this host too, under another name.
    if spec.nodes.contains(&name_from(&host_name())) {
        spec.nodes.clear();
    }
    spec.required_labels.push(label.clone());
    ensure_agent_for(client, spec).await?;
    if further_agent::is_running(&files, &label) {
        return Ok(());
    }
    mention_other_limits(home, quiet)
}

/// If no agent has a job's label any more, starts one with its submitter's CPUs and GPUs. From
/// another batch job, those are this command's instead.
pub async fn ensure_agent_for(client: &Client, spec: &pb::JobSpec) -> Result<()> {
    let Some(label) = confinement::label_of(spec) else { return Ok(()) };
    JOB_LABEL.get_or_init(|| label.clone());
    match has_agent(client.channel(), label).await {
        Ok(true) => Ok(()),
        Ok(false) | Err(_) => connect(client.home()).await.map(drop),
    }
}

/// Tasks run under the limits of whichever command started the local cluster.
pub fn mention_other_limits(home: &Home, quiet: bool) -> Result<()> {
    let theirs = Files::create(home)?.limits();
    if let Some(difference) = theirs.and_then(|theirs| theirs.difference_from(&Limits::own())) {
        let text = format!(
            "the local cluster was started with {difference}; \
             it takes new limits once it has been idle for a few seconds"
        );
        render::notice(quiet, text);
    }
    Ok(())
}
