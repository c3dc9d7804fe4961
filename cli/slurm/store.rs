//! One store of `--slurm` jobs, which this process either serves or reaches where it is served.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use cluster_client::{
    Client, Home,
    home::{create_private_dir, host_name},
};
use cluster_coordinator::{
    Coordinator,
    authority::{Authority, Terms},
    server,
    store::Store,
};
use cluster_node_agent::host;
use cluster_proto::{
    identity::{Role, name_from},
    ids::JobKey,
    pb::{self, IdentityState},
    tls::{Address, Credentials},
};
use tokio::{runtime::Runtime, time::sleep};
use tokio_util::sync::CancellationToken;

use super::index::Index;
use crate::{
    client,
    error::{Error, Result},
    listen,
    settings::CoordinatorFlags,
};

/// The key never leaves the home, and a store may lie unused for years.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(50 * 365 * 86_400);
/// For a command that only reads a store to finish with it.
const PATIENCE: Duration = Duration::from_secs(60);
/// Such a command's coordinator may go at any moment, so it is joined only if it stays.
const PATIENCE_WITH_READER: Duration = Duration::from_secs(3);
const LOCK_INTERVAL: Duration = Duration::from_millis(25);
const READER: &str = "a command on ";
pub const FIRST_STORE: &str = "1";

pub struct OpenStore {
    pub client: Client,
    served: Option<Served>,
}

/// A store that nobody else can open.
pub struct LockedStore {
    name: String,
    dir: PathBuf,
    _lock: File,
}

/// The coordinator has threads of its own, so that a slow reader of output delays no agent.
struct Served {
    running: Option<(Coordinator, Runtime)>,
    _store: LockedStore,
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
    Ok(format!("run-{}", &blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..16]))
}

impl LockedStore {
    /// The first numbered store that is free.
    pub fn any(home: &Home, holder: &str) -> Result<Self> {
        let mut tries = (1_u32..).map(|number| Self::try_lock(home, &number.to_string(), holder));
        tries.find_map(Result::transpose).expect("there is always one more")
    }

    /// Waits for a reader, but not for another allocation.
    pub async fn named(home: &Home, name: &str, holder: &str) -> Result<Self> {
        let began = Instant::now();
        loop {
            if let Some(store) = Self::try_lock(home, name, holder)? {
                return Ok(store);
            }
            let other = holder_of(home, name);
            let patience = if other.starts_with(READER) { PATIENCE } else { PATIENCE_WITH_READER };
            if began.elapsed() > patience {
                return Err(in_use(&other));
            }
            sleep(LOCK_INTERVAL).await;
        }
    }

    fn try_lock(home: &Home, name: &str, holder: &str) -> Result<Option<Self>> {
        let dir = store_dir(home, name);
        create_private_dir(&dir)?;
        let unusable = |error| Error {
            hint: host::remedy_for_lock(&error).map(String::from),
            ..Error::failure(format!("cannot lock {}: {error}", dir.display()))
        };
        let lock = File::create(dir.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => fs::write(dir.join("holder"), holder).map_err(unusable)?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        Ok(Some(Self { name: name.to_owned(), dir, _lock: lock }))
    }

    /// Gives the id that the store's next job will have.
    pub fn reserve_id(&self, home: &Home, job_name: &str) -> Result<u64> {
        let mut store = Store::open(&self.dir).map_err(Error::failure)?;
        let id = Index::of(home).add(&self.name, job_name, store.last_job_id())?;
        store.skip_job_ids(id - 1).map_err(Error::failure)?;
        Ok(id)
    }

    /// Starts its coordinator, at a free port of `host`.
    pub async fn serve(self, home: &Home, host: &str, quiet: bool) -> Result<OpenStore> {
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
        let served = Some(Served { running: Some((coordinator, runtime)), _store: self });
        let client = tokio::select! {
            biased;
            Ok(Err(error)) = serving => return Err(error.into()),
            client = client::connect_to(home, quiet) => client?,
        };
        end_last_allocation(&client).await?;
        Ok(OpenStore { client, served })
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
        Self { client: client.clone(), served: None }
    }

    /// Opens a store without giving it nodes. `own` may already be connected to it.
    pub async fn read(home: &Home, name: &str, own: Option<&Client>) -> Result<Self> {
        let (private, began) = (private_home(home, name), Instant::now());
        if let Some(own) = own.filter(|own| own.home().identity_dir() == private.identity_dir()) {
            return Ok(Self::borrowed(own));
        }
        let reader = format!("{READER}{}", host_name());
        loop {
            if let Some(store) = LockedStore::try_lock(home, name, &reader)? {
                return Box::pin(store.serve(home, "127.0.0.1", true)).await;
            }
            let holder = holder_of(home, name);
            let is_reachable = match holder.starts_with(READER) {
                true => holder == reader && began.elapsed() > PATIENCE_WITH_READER,
                false => !holder.is_empty(),
            };
            if is_reachable {
                match Box::pin(client::connect_to(private.clone(), true)).await {
                    Ok(client) => return Ok(Self { client, served: None }),
                    // It may be just starting, or just ending.
                    Err(_) if began.elapsed() < 2 * PATIENCE_WITH_READER => {}
                    Err(error) => {
                        let hint = format!("{holder} has these records, until it ends");
                        return Err(error.hint(hint));
                    }
                }
            } else if began.elapsed() > PATIENCE {
                return Err(in_use(&holder));
            }
            sleep(LOCK_INTERVAL).await;
        }
    }

    pub(super) async fn find_job(&self, id: u64) -> Result<Option<pb::Job>> {
        match self.client.find_job(&id.to_string()).await {
            Err(cluster_client::Error::Call(status)) if status.code() == tonic::Code::NotFound => {
                Ok(None)
            }
            found => Ok(Some(found?)),
        }
    }

    /// Resolves if this process's coordinator can no longer write.
    pub(super) async fn failed(&mut self) -> Error {
        match self.served.as_mut().and_then(|served| served.running.as_mut()) {
            Some((coordinator, _)) => coordinator.failed().await.into(),
            None => std::future::pending().await,
        }
    }
}

fn store_dir(home: &Home, name: &str) -> PathBuf {
    home.slurm_dir().join("stores").join(name)
}

fn private_home(home: &Home, name: &str) -> Home {
    home.with_private_fleet(store_dir(home, name).join("identity"))
}

fn holder_of(home: &Home, name: &str) -> String {
    fs::read_to_string(store_dir(home, name).join("holder")).unwrap_or_default()
}

fn in_use(holder: &str) -> Error {
    Error::cluster(format!("these records are in use by {holder}"))
        .hint("try again once it has ended")
}
