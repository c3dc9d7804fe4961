//! One store of `--slurm` jobs, which this process either serves or reaches where it is served.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Context;
use cluster_client::{Client, Home};
use cluster_coordinator::{
    Coordinator,
    authority::{Authority, Terms},
    server,
    store::Store,
};
use cluster_proto::{
    identity::{Role, name_from},
    ids::JobKey,
    pb::{self, IdentityState, get_job_request::Job},
    tls::{Address, Credentials},
};
use tokio::{runtime::Runtime, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    index::Index,
    lock::{self, LOCK_INTERVAL, LockedStore, PATIENCE, Queue, SHORT_PATIENCE, store_dir},
    standby::Standby,
};
use crate::{
    client,
    error::{Error, Result},
    listen,
    settings::CoordinatorFlags,
};

/// The key never leaves the home, and a store may lie unused for years.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(50 * 365 * 86_400);
pub const FIRST_STORE: &str = "1";
pub(super) const WORKFLOW_PREFIX: &str = "run-";

pub struct OpenStore {
    pub client: Client,
    /// `None` if it is borrowed.
    _standby: Option<Standby>,
}

/// The coordinator has threads of its own, so that a slow reader of output delays no agent.
pub struct Served {
    running: Option<(Coordinator, Runtime)>,
    _store: LockedStore,
}

impl Served {
    /// Resolves if the coordinator can no longer write.
    pub async fn failed(&mut self) -> Error {
        let (coordinator, _) = self.running.as_mut().expect("it runs until it is dropped");
        coordinator.failed().await.into()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some((coordinator, runtime)) = self.running.take() {
            runtime.shutdown_background();
            coordinator.stop();
        }
    }
}

/// A workflow's records are in its coordinator, so each workflow always has the same store.
pub fn workflow_store(file: &Path) -> Result<String> {
    let path = fs::canonicalize(file)
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", file.display())))?;
    Ok(format!(
        "{WORKFLOW_PREFIX}{}",
        &blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..16]
    ))
}

impl LockedStore {
    /// Gives the id that the store's next job will have.
    pub fn reserve_id(&self, home: &Home, job_name: &str) -> Result<u64> {
        let mut store = Store::open(&self.dir).map_err(Error::failure)?;
        let id = Index::of(home).add(&self.name, job_name, store.last_job_id())?;
        store.skip_job_ids(id - 1).map_err(Error::failure)?;
        Ok(id)
    }

    /// Starts its coordinator, at a free port of `host`.
    pub async fn serve(self, home: &Home, host: &str, quiet: bool) -> Result<(Client, Served)> {
        let listener = listen::bind(host, 0).await?.into_std().context("cannot listen")?;
        let port = listener.local_addr().context("cannot find the listening port")?.port();
        let address = format!("{host}:{port}").parse().map_err(Error::failure)?;
        let home = private_home(home, &self.name);
        self.move_to(&address, &home.identity_dir())?;

        let config = CoordinatorFlags::default().resolve(&home)?.config(self.dir.clone());
        let config = cluster_coordinator::Config { pause_unfinished: true, ..config };
        let coordinator = Coordinator::start(config).map_err(Error::failure)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build();
        let runtime = runtime.context("cannot start the async runtime")?;
        let (handle, dir) = (coordinator.handle(), self.dir.clone());
        let serving = runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            server::serve_tls(handle, dir, listener, CancellationToken::new()).await
        });
        let served = Served { running: Some((coordinator, runtime)), _store: self };
        let client = tokio::select! {
            biased;
            Ok(Err(error)) = serving => return Err(error.into()),
            client = client::connect_to(home, quiet) => client?,
        };
        end_last_allocation(&client).await?;
        Ok((client, served))
    }

    fn move_to(&self, address: &Address, identity: &Path) -> anyhow::Result<()> {
        let terms = Terms { lifetime: CERTIFICATE_LIFETIME, ..Terms::new(address.clone()) };
        if Authority::exists(&self.dir) && Credentials::key_file(identity).exists() {
            Authority::change_terms(&self.dir, &terms)?;
            return Ok(Credentials::change_address(identity, address)?);
        }
        let name = name_from(&cluster_deploy::systemd::user_name());
        Authority::create(&self.dir, &terms)?.issue_into(&name, Role::Admin, identity).map(drop)
    }
}

/// Whoever had the store before has gone, with its nodes, and may have been killed.
async fn end_last_allocation(client: &Client) -> Result<()> {
    for member in client.pages(pb::ListIdentitiesRequest::default()).all().await? {
        if member.temporary && member.state() != IdentityState::Revoked {
            client.identities().revoke(pb::RevokeRequest { name: member.name }).await?;
        }
    }
    let unfinished = pb::ListJobsRequest { unfinished_only: true, ..<_>::default() };
    for job in client.pages(unfinished).all().await? {
        client.cancel(JobKey(job.key)).await?;
    }
    Ok(())
}

impl OpenStore {
    pub(super) fn borrowed(client: &Client) -> Self {
        Self { client: client.clone(), _standby: None }
    }

    /// Opens a store without giving it nodes. `own` may already be connected to it.
    pub async fn read(home: &Home, name: &str, own: Option<&Client>) -> Result<Self> {
        let (private, began) = (private_home(home, name), Instant::now());
        if let Some(own) = own.filter(|own| own.home().identity_dir() == private.identity_dir()) {
            return Ok(Self::borrowed(own));
        }
        let queue = Queue::of(home, name)?;
        let (client, served) = loop {
            if let Some((client, served)) = Self::serve_to_read(home, name).await? {
                break (client, Some(served));
            }
            let holder = lock::holder_of(home, name);
            let is_on_this_host = holder == lock::reader();
            // A reader's coordinator may go at any moment, so it is joined only if it stays.
            if lock::is_allocation(&holder) || (is_on_this_host && began.elapsed() > SHORT_PATIENCE)
            {
                match Box::pin(client::connect_to(private.clone(), true)).await {
                    Ok(client) => break (client, None),
                    // It may be just starting, or just ending.
                    Err(_) if began.elapsed() < 2 * SHORT_PATIENCE => {}
                    Err(error) => {
                        let hint = format!("{holder} has these records, until it ends");
                        return Err(error.hint(hint));
                    }
                }
            } else if began.elapsed() > PATIENCE {
                return Err(lock::in_use(&holder));
            } else if !is_on_this_host {
                queue.join()?;
            }
            sleep(LOCK_INTERVAL).await;
        };
        Ok(Self { client, _standby: Some(Standby::start(home.clone(), name.to_owned(), served)?) })
    }

    /// `None` if another process has it.
    pub(super) async fn serve_to_read(home: &Home, name: &str) -> Result<Option<(Client, Served)>> {
        match LockedStore::try_lock(home, name, &lock::reader())? {
            Some(store) => Box::pin(store.serve(home, "127.0.0.1", true)).await.map(Some),
            None => Ok(None),
        }
    }
}

/// `None` if the store has no such job.
pub async fn find_job(client: &Client, id: u64) -> Result<Option<pb::Job>> {
    let request = &pb::GetJobRequest { job: Some(Job::Selector(id.to_string())) };
    match client.persist(|client| async move { client.jobs().get_job(request.clone()).await }).await
    {
        Err(cluster_client::Error::Call(status)) if status.code() == tonic::Code::NotFound => {
            Ok(None)
        }
        found => Ok(Some(found?)),
    }
}

fn private_home(home: &Home, name: &str) -> Home {
    home.with_private_fleet(store_dir(home, name).join("identity"))
}
