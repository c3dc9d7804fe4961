//! The machines of one shape from one place: their names, their tokens and their identities.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    path::PathBuf,
    time::Duration,
};

use cluster_client::{Client, home::create_private_dir};
use cluster_proto::{
    identity::Role,
    pb,
    tls::{Credentials, Token, write_private},
};
use tonic::{Code, Response, Status};

use super::Machine;
use crate::{Error, Result, error::Context};

/// A request may wait in a queue for weeks. Its token works once, and is revoked when it ends.
const TOKEN_TTL: Duration = Duration::from_secs(30 * 86_400);
const COORDINATOR_TIME: Duration = Duration::from_secs(10);

/// A token's file is written before its request is made, and removed after all else of it. So
/// the files say what there is to clear away, even after a crash.
pub struct Pool {
    client: Client,
    /// The same after a restart, which finds the requests by it.
    pub name: String,
}

impl Pool {
    pub fn new(client: Client, place: &str, machine: &Machine) -> Result<Self> {
        let own = Credentials::load(&client.home().identity_dir());
        let fleet = own.map_err(std::io::Error::other).cannot("read this home's identity")?;
        let Machine { cpus, memory, gpus, labels, .. } = machine;
        let (memory, labels) = (memory.unwrap_or(0), labels.join(","));
        // Another admin's machines in the same namespace are not this pool's to take away.
        let (authority, admin) = (fleet.authority(), fleet.name());
        let all = format!("{authority} {admin}\n{place}\n{cpus} {memory} {gpus} {labels}");
        let name = format!("cluster-{}", &blake3::hash(all.as_bytes()).to_hex()[..8]);
        Ok(Self { client, name })
    }

    /// Only one process may tend a pool.
    pub fn lock(&self) -> Result<File> {
        let dir = self.client.home().scale_dir();
        create_private_dir(&dir)?;
        let path = dir.join(format!("{}.lock", self.name));
        let lock = File::create(&path).cannot(format!("create {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => Err(Error::AlreadyScaling),
            Err(TryLockError::Error(error)) => {
                Err(error).cannot(format!("lock {}", path.display()))
            }
        }
    }

    pub fn name_of(&self, number: u32) -> String {
        format!("{}-{number}", self.name)
    }

    pub fn number_of(&self, name: &str) -> Option<u32> {
        name.strip_prefix(&self.name)?.strip_prefix('-')?.parse().ok()
    }

    pub fn token_file(&self, number: u32) -> PathBuf {
        self.client.home().scale_dir().join(format!("{}.token", self.name_of(number)))
    }

    /// The machines that were asked for, or were about to be, and have not been cleared away.
    pub fn with_tokens(&self) -> Result<BTreeSet<u32>> {
        let dir = self.client.home().scale_dir();
        let entries = fs::read_dir(&dir).cannot(format!("read {}", dir.display()))?.flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter_map(|name| self.number_of(name.strip_suffix(".token")?)).collect())
    }

    pub async fn make_token(&self, number: u32) -> Result<String> {
        let ttl_micros = TOKEN_TTL.as_micros() as u64;
        let request = pb::CreateTokenRequest { role: Role::Agent.to_wire(), uses: 1, ttl_micros };
        let call = |client: Client| async move { client.identities().create_token(request).await };
        let token = self.call(call).await?.token;
        let saved = write_private(&self.token_file(number), &token);
        saved.map_err(std::io::Error::other).cannot("save a token")?;
        Ok(token)
    }

    /// Revokes a machine's token, and deletes the identity of an agent that did not leave by itself.
    pub async fn revoke(&self, number: u32) -> Result<()> {
        let path = self.token_file(number);
        let text = fs::read_to_string(&path).cannot(format!("read {}", path.display()))?;
        if let Ok(token) = text.parse::<Token>() {
            let request = &pb::RevokeTokenRequest { id: token.hash().id() };
            let call = |client: Client| async move {
                unless_gone(client.identities().revoke_token(request.clone()).await)
            };
            self.call(call).await?;
        }
        let request = &pb::RevokeRequest { name: self.name_of(number) };
        let call = |client: Client| async move {
            unless_gone(client.identities().revoke(request.clone()).await)
        };
        self.call(call).await?;
        fs::remove_file(&path).cannot(format!("remove {}", path.display()))
    }

    /// The pool's nodes that are connected, by number.
    pub async fn nodes(&self) -> Result<Vec<(u32, pb::Node)>> {
        let call = |client: Client| async move {
            let mut pages = client.nodes();
            let (mut request, mut nodes) = (pb::ListNodesRequest::default(), Vec::new());
            request.after_name.clone_from(&self.name);
            loop {
                let page = pages.list_nodes(request.clone()).await?.into_inner();
                let last = page.nodes.last().map(|node| node.name.clone());
                nodes.extend(page.nodes);
                match last.filter(|last| page.more && last.starts_with(&self.name)) {
                    Some(last) => request.after_name = last,
                    None => return Ok(Response::new(nodes)),
                }
            }
        };
        let connected = self.call(call).await?.into_iter().filter(|node| node.connected);
        Ok(connected.filter_map(|node| Some((self.number_of(&node.name)?, node))).collect())
    }

    pub async fn ask_coordinator(&self, request: &pb::ScaleRequest) -> Result<pb::ScaleResponse> {
        self.call(|client| async move { client.nodes().scale(request.clone()).await }).await
    }

    async fn call<T, F>(&self, call: impl FnMut(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answer = tokio::time::timeout(COORDINATOR_TIME, self.client.persist(call)).await;
        Ok(answer.cannot("reach the coordinator")??)
    }
}

fn unless_gone<T>(answer: Result<Response<T>, Status>) -> Result<Response<()>, Status> {
    match answer {
        Err(status) if status.code() != Code::NotFound => Err(status),
        _ => Ok(Response::new(())),
    }
}
