//! The checks of this host's identities, and of the cluster as they see it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use cluster_client::Home;
use cluster_deploy::{
    identity,
    systemd::{Service, system},
};
use cluster_proto::{
    VERSION,
    pb::{self, NodeState, nodes_client::NodesClient},
    tls::Credentials,
    transport::{DialError, Dialer},
};
use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::{Findings, host, standbys};
use crate::{
    client,
    commands::Globals,
    error::{Error, Result},
    render,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Certificates bear far more, but logs from two hosts no longer line up.
const NOTABLE_SKEW: SignedDuration = SignedDuration::from_secs(60);
const SEE_LOG: &str = "the coordinator's log says more: `cluster service status coordinator`";

pub async fn examine(home: &Home, globals: &Globals, findings: &mut Findings) {
    let dirs = if globals.local { Vec::new() } else { identity_dirs(home) };
    let mut reached = None;
    for dir in &dirs {
        reached = reached.or(identity(dir, findings).await);
    }
    if let Some((dialer, _)) = &reached {
        standbys::examine(dialer, findings).await;
    }
    if !globals.local && standbys::examine_home(home, findings) && dirs.is_empty() {
        return;
    }
    if dirs.is_empty() {
        findings.ok("identity", "none is used: jobs run on this machine's local cluster");
    }
    let is_agent_only = !dirs.is_empty() && !dirs.contains(&home.identity_dir());
    let client = match reached {
        None if !dirs.is_empty() => return,
        // An agent may ask about the cluster, but not about other nodes.
        Some((_, channel)) if is_agent_only => return coordinator(channel, findings).await,
        _ => client::connect(globals).await,
    };
    match client {
        Ok(client) => {
            if client.is_local() {
                findings.ok("reach", "the local cluster answers");
            }
            coordinator(client.channel(), findings).await;
            match in_time(async { Ok(client.all_nodes().await?) }).await {
                Ok(listed) => nodes(&listed, client.is_local(), findings),
                Err(error) => findings.error("reach", error, SEE_LOG),
            }
        }
        Err(error) if dirs.is_empty() => findings.error("reach", error, "set CLUSTER_HOME anew"),
        // The check of that identity has said why.
        Err(_) => {}
    }
}

/// The home's own, its agents', and for root the system agent's.
fn identity_dirs(home: &Home) -> Vec<PathBuf> {
    let mut dirs = Vec::from_iter(Some(home.identity_dir()).filter(|dir| Credentials::exists(dir)));
    let system = Home::at(&system::home_path(Service::Agent)).ok();
    for home in [home].into_iter().chain(system.iter().filter(|other| other.root() != home.root()))
    {
        let names = home.enrolled_agents();
        dirs.extend(names.iter().map(|name| identity::identity_dir(home, name)));
    }
    dirs
}

async fn identity(dir: &Path, findings: &mut Findings) -> Option<(Dialer, Channel)> {
    let own = match Credentials::load(dir) {
        Ok(own) => own,
        Err(error) => {
            findings.error("identity", DialError::from(error).into(), "join again");
            return None;
        }
    };
    let (name, key) = (own.name(), Credentials::key_file(dir));
    let file = fs::metadata(&key).ok()?;
    if file.mode() & 0o077 == 0 {
        findings
            .ok("identity", format!("{name}, with the role {}, in {}", own.role(), dir.display()));
    } else {
        let remedy = format!("chmod 600 {}", key.display());
        findings.fault("identity", format!("other users may read the key of {name}"), remedy);
    }

    // Connecting renews a certificate that is due, and root must not own the system agent's.
    let is_own = file.uid() == rustix::process::geteuid().as_raw();
    if !is_own && own.certificate().is_due() {
        let detail = format!("the certificate of {name} is overdue for renewal");
        findings.warning("expiry", detail, "its agent renews it: `cluster service status agent`");
        return None;
    }
    let dialer = Dialer::tls(dir.to_owned());
    let connection = dialer.connect().await;
    let expiry = Credentials::load(dir).map_or(own.expiry(), |renewed| renewed.expiry());
    match Duration::try_from(expiry.duration_since(Timestamp::now())) {
        Ok(left) => findings.ok("expiry", format!("{name} has {} left, and renews itself", render::duration(left))),
        Err(_) => findings.fault(
            "expiry",
            format!("the certificate of {name} expired at {expiry:.0}"),
            "check this host's clock; it is renewed once the coordinator accepts it and can be saved",
        ),
    }
    match connection {
        Ok(channel) => {
            findings.ok("reach", format!("the coordinator at {} accepts {name}", dialer.address()));
            Some((dialer, channel))
        }
        Err(error) => {
            let check =
                if matches!(error, DialError::ClockSkew { .. }) { "clock" } else { "reach" };
            findings.error(check, error.into(), SEE_LOG);
            None
        }
    }
}

async fn coordinator(channel: Channel, findings: &mut Findings) {
    let ask = async { Ok(NodesClient::new(channel).get_cluster(pb::GetClusterRequest {}).await?) };
    match in_time(ask).await {
        Ok(cluster) => compare(cluster.get_ref(), Timestamp::now(), findings),
        Err(error) => findings.error("reach", error, SEE_LOG),
    }
}

fn compare(cluster: &pb::Cluster, now: Timestamp, findings: &mut Findings) {
    let skew =
        SignedDuration::from_micros(now.as_microsecond().saturating_sub(cluster.now_unix_micros));
    if skew.abs() < NOTABLE_SKEW {
        findings.ok("clock", "within a minute of the coordinator's");
    } else {
        let side = if skew.is_positive() { "ahead of" } else { "behind" };
        let detail = format!("{} {side} the coordinator's", render::duration(skew.unsigned_abs()));
        findings.fault(
            "clock",
            detail,
            "set both clocks, for example with `timedatectl set-ntp true`",
        );
    }
    if cluster.version == VERSION {
        findings.ok("versions", format!("the coordinator and this program are both {VERSION}"));
    } else {
        let detail = format!("the coordinator is {}, and this program {VERSION}", cluster.version);
        findings.warning("versions", detail, "upgrade the older one");
    }
    if !cluster.bucket_outage.is_empty() {
        let detail = format!("files wait for the coordinator's bucket: {}", cluster.bucket_outage);
        findings.fault("bucket", detail, "mend that, and work goes on by itself");
    }
    host::free_space(
        "the coordinator's store",
        cluster.disk_free_bytes,
        host::FREE_STORE,
        findings,
    );
}

fn nodes(nodes: &[pb::Node], is_local: bool, findings: &mut Findings) {
    let outdated = nodes.iter().filter(|node| node.connected && node.version != VERSION);
    if let Some(names) = node_names(outdated) {
        let detail = format!("another version than {VERSION} runs on {names}");
        findings.warning("versions", detail, "upgrade them with `cluster deploy HOST...`");
    }
    let is_ready = |node: &&pb::Node| node.connected && node.state() == NodeState::Ready;
    match node_names(nodes.iter().filter(|node| !is_ready(node))) {
        Some(names) => {
            findings.warning("nodes", format!("not ready: {names}"), "`cluster nodes` says why")
        }
        // Its one node connects a moment after it starts.
        None if is_local => {}
        None if nodes.is_empty() => {
            findings.warning(
                "nodes",
                "none, so jobs wait",
                "add some with `cluster deploy HOST...`",
            );
        }
        None => findings.ok("nodes", format!("{} ready", nodes.len())),
    }
}

fn node_names<'a>(nodes: impl Iterator<Item = &'a pb::Node>) -> Option<String> {
    some_names(&nodes.map(|node| node.name.clone()).collect::<Vec<_>>())
}

pub fn some_names(names: &[String]) -> Option<String> {
    match names.len() {
        0 => None,
        1..=5 => Some(names.join(", ")),
        all => Some(format!("{} and {} more", names[..4].join(", "), all - 4)),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CALL_TIMEOUT, call)
        .await
        .map_err(|_| Error::cluster("the coordinator did not answer"))?
}

#[cfg(test)]
mod tests {
    use super::{super::Verdict, *};

    #[test]
    fn a_skewed_clock_another_version_and_a_full_store_each_get_a_remedy() {
        let cluster = pb::Cluster { version: "0.0.1".into(), ..pb::Cluster::default() };
        let mut findings = Findings::default();
        compare(&cluster, Timestamp::from_second(3600).unwrap(), &mut findings);
        let seen: Vec<_> = findings.0.iter().map(|found| (found.check, found.verdict)).collect();
        assert!(
            seen == [
                ("clock", Verdict::Fault),
                ("versions", Verdict::Warning),
                ("disk", Verdict::Fault)
            ]
        );
        assert!(findings.0[0].detail.contains("ahead of"));
        assert!(findings.0.iter().all(|found| found.remedy.is_some()));
    }
}
