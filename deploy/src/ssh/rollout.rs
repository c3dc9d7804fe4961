//! The steps of a deploy to one host: enrol it, drain it if it is working, and start its agent.

use std::{io, time::Duration};

use cluster_client::Client;
use cluster_proto::{
    identity::Role,
    pb::{self, NodeState},
    tls::Token,
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    messages::{Change, Plan, Prepared, Proceed},
    session::{Session, Ssh},
};
use crate::{
    error::{Context, Error, Result},
    program,
    systemd::Scope,
};

const TOKEN_TTL: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Is told of each host whose upgrade waits, and for how many tasks.
type OnDraining = Box<dyn Fn(&str, u64)>;

pub struct Rollout {
    pub client: Client,
    pub ssh: Ssh,
    pub binary: Vec<u8>,
    pub arguments: Vec<String>,
    pub install: bool,
    pub drain_timeout: Option<Duration>,
    pub stop: CancellationToken,
    pub on_draining: OnDraining,
}

pub struct Deployed {
    pub change: Change,
    pub node: String,
    pub scope: Scope,
    /// From the host, in words for the user.
    pub notices: Vec<String>,
    pub stays_drained: bool,
}

pub fn own_program() -> Result<Vec<u8>> {
    program::bytes_of(procfs::process::Process::myself())
}

impl Rollout {
    pub async fn deploy(&self, host: &str) -> Result<Deployed> {
        let mut drained = None;
        let outcome = self.stop.run_until_cancelled(self.steps(host, &mut drained)).await;
        let outcome = outcome.unwrap_or(Err(Error::Interrupted));
        let Some(node) = drained else { return outcome };
        match self.set_drained(&node, false).await {
            // A node whose agent has left may be forgotten, and then has nothing to undo.
            Err(error) if outcome.is_ok() && self.find(&node).await?.is_some() => {
                Err(Error::StillDrained { node, cause: Box::new(error) })
            }
            _ => outcome,
        }
    }

    /// Notes in `drained` the node that must be undrained, however this ends.
    async fn steps(&self, host: &str, drained: &mut Option<String>) -> Result<Deployed> {
        let mut session = self.ssh.start(host, &self.binary).await?;
        let Prepared { change, node, running_node, scope } = self.enrol(&mut session).await?;
        if let Some(name) = running_node.filter(|_| change == Change::Upgrade)
            && let Some(running) = self.find(&name).await?
        {
            // One that an admin had drained stays so. A lost one may be, and has no tasks anyway.
            if !matches!(running.state(), NodeState::Draining | NodeState::Lost) {
                self.set_drained(drained.insert(name.clone()), true).await?;
            }
            self.await_idle(host, &name).await?;
        }
        session.send(&Proceed).await?;
        let notices = session.receive().await?;
        session.finish().await?;

        let connected = self.watch(&node, |node| node.is_some_and(|node| node.connected));
        let not_connected = |_| Error::NotConnected { node: node.clone() };
        timeout(CONNECT_TIMEOUT, connected).await.map_err(not_connected)??;
        let is_drained = |found: pb::Node| found.state() == NodeState::Draining;
        let stays_drained =
            drained.as_ref() != Some(&node) && self.find(&node).await?.is_some_and(is_drained);
        Ok(Deployed { change, node, scope, notices, stays_drained })
    }

    /// The token travels on standard input, where no other user of either host can see it.
    async fn enrol(&self, session: &mut Session) -> Result<Prepared> {
        let ttl_micros = TOKEN_TTL.as_micros() as u64;
        let request = pb::CreateTokenRequest { role: Role::Agent.to_wire(), uses: 1, ttl_micros };
        let create = async |client: Client| client.identities().create_token(request).await;
        let token = self.client.persist(create).await?.token;
        let id = token
            .parse::<Token>()
            .map_err(io::Error::other)
            .cannot("read the new token")?
            .hash()
            .id();

        let plan = Plan { token, arguments: self.arguments.clone(), install: self.install };
        let prepared = match session.send(&plan).await {
            Ok(()) => session.receive().await,
            Err(error) => Err(error),
        };
        // A host that was enrolled has not spent it. If this fails, the token soon expires.
        let _ = self.client.identities().revoke_token(pb::RevokeTokenRequest { id }).await;
        prepared
    }

    async fn await_idle(&self, host: &str, name: &str) -> Result<()> {
        let mut announced = false;
        let idle = self.watch(name, |node| {
            let tasks = node.map_or(0, |node| node.running_tasks + node.queued_tasks);
            if tasks > 0 && !std::mem::replace(&mut announced, true) {
                (self.on_draining)(host, tasks.into());
            }
            tasks == 0
        });
        timeout(self.drain_timeout.unwrap_or(Duration::MAX), idle).await.unwrap_or(Ok(()))
    }

    async fn watch(
        &self,
        name: &str,
        mut until: impl FnMut(Option<pb::Node>) -> bool,
    ) -> Result<()> {
        while !until(self.find(name).await?) {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn find(&self, name: &str) -> Result<Option<pb::Node>> {
        // Nodes are listed in the order of their names, and this sorts just before `name`.
        let mut after_name = name.to_owned();
        if let Some(last) = after_name.pop() {
            after_name.extend([char::from((last as u8).saturating_sub(1)), char::MAX]);
        }
        let page = self.client.pages(pb::ListNodesRequest { after_name, limit: 1 }).next().await?;
        Ok(page.into_iter().flatten().find(|node| node.name == name))
    }

    async fn set_drained(&self, node: &str, drained: bool) -> Result<()> {
        let request = pb::SetDrainedRequest { node: node.to_owned(), drained };
        let set = async |client: Client| client.nodes().set_drained(request.clone()).await;
        Ok(self.client.persist(set).await.map(drop)?)
    }
}
