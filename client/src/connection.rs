//! A connection to the home's cluster that outlives the cluster's outages.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cluster_proto::{
    ids::JobKey,
    limits::{MESSAGE_BYTES, NAME_BYTES},
    pb::{
        self, get_job_request, identities_client::IdentitiesClient, jobs_client::JobsClient,
        nodes_client::NodesClient,
    },
    tls::Credentials,
    transfer::Transfers,
    transport::{self, Dialer},
};
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tonic::{Response, Status, transport::Channel};

use crate::{Error, Home, Notice, Result, Wording, home::host_name};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A restart this short is not worth a notice.
const QUIET_OUTAGE: Duration = Duration::from_secs(2);

/// Connects to a home's local cluster, and starts it if need be.
pub type LocalCluster =
    Box<dyn Fn(Home) -> BoxFuture<'static, Result<(Dialer, Channel)>> + Send + Sync>;

pub struct Options {
    pub home: Home,
    /// Where outputs land that have no recorded place. Most commands do without it.
    pub directory: io::Result<PathBuf>,
    /// Use the local cluster, even if the home belongs to a fleet.
    pub force_local: bool,
    pub local_cluster: LocalCluster,
    pub on_notice: Box<dyn Fn(Notice) + Send + Sync>,
    pub wording: Wording,
}

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: Options,
    dialer: Dialer,
    transfers: Transfers,
    /// The present connection, and how many there were before it.
    link: Mutex<(Channel, u64)>,
    /// Held while dialling, so that calls that fail together share one new connection.
    dialling: tokio::sync::Mutex<()>,
    outage_announced: AtomicBool,
}

impl Client {
    /// Connects to the home's fleet or else to the local cluster, which it starts if need be.
    pub async fn connect(options: Options) -> Result<Self> {
        let home = &options.home;
        let (dialer, channel) = if options.force_local || !home.has_fleet() {
            (options.local_cluster)(home.clone()).await?
        } else if Credentials::exists(&home.identity_dir()) {
            let dialer = Dialer::tls(home.identity_dir());
            let channel = dialer.connect().await?;
            (dialer, channel)
        } else {
            return Err(Error::AgentOnly { home: home.root().to_owned() });
        };
        Ok(Self(Arc::new(Shared {
            options,
            transfers: Transfers::new(dialer.clone()),
            dialer,
            link: Mutex::new((channel, 0)),
            dialling: tokio::sync::Mutex::new(()),
            outage_announced: AtomicBool::new(false),
        })))
    }

    pub fn home(&self) -> &Home {
        &self.0.options.home
    }

    /// A path of the caller's, which may be relative to its directory.
    pub(crate) fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        match &self.0.options.directory {
            Ok(directory) => Ok(directory.join(path).components().collect()),
            Err(_) if path.is_absolute() => Ok(path.to_owned()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    pub fn is_local(&self) -> bool {
        self.0.dialer.is_local()
    }

    pub fn transfers(&self) -> &Transfers {
        &self.0.transfers
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.0.options.on_notice)(notice);
    }

    pub(crate) fn wording(&self) -> Wording {
        self.0.options.wording
    }

    /// Tells its cluster from any other that the home has used.
    pub(crate) fn cluster_name(&self) -> String {
        if self.is_local() {
            return format!("local-{}", host_name());
        }
        let own = Credentials::load(&self.home().identity_dir());
        own.map(|own| own.authority().to_string()).unwrap_or_default()
    }

    pub fn channel(&self) -> Channel {
        self.link().0
    }

    pub fn jobs(&self) -> JobsClient<Channel> {
        JobsClient::new(self.channel()).max_decoding_message_size(MESSAGE_BYTES)
    }

    pub fn nodes(&self) -> NodesClient<Channel> {
        NodesClient::new(self.channel()).max_decoding_message_size(MESSAGE_BYTES)
    }

    pub fn identities(&self) -> IdentitiesClient<Channel> {
        IdentitiesClient::new(self.channel())
    }

    /// Repeats an idempotent call until the cluster answers it, however long that takes.
    pub async fn persist<T, F>(&self, mut call: impl FnMut(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (mut failing_since, mut pause) = (None, FIRST_PAUSE);
        loop {
            let (_, connection) = self.link();
            match call(self.clone()).await {
                Err(status) if transport::is_transient(&status) => {}
                answer => {
                    if failing_since.is_some()
                        && self.0.outage_announced.swap(false, Ordering::Relaxed)
                    {
                        self.notify(Notice::CoordinatorBack);
                    }
                    return Ok(answer?.into_inner());
                }
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= QUIET_OUTAGE
                && !self.0.outage_announced.swap(true, Ordering::Relaxed)
            {
                self.notify(Notice::CoordinatorLost { address: self.0.dialer.address() });
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            self.redial(connection).await?;
        }
    }

    /// Finds a job by its id, its name or `last`.
    pub async fn find_job(&self, selector: &str) -> Result<pb::Job> {
        // The coordinator's refusal would quote it, in a header too large to arrive.
        if selector.len() > NAME_BYTES {
            return Err(Error::SelectorTooLong(selector.len()));
        }
        let request =
            pb::GetJobRequest { job: Some(get_job_request::Job::Selector(selector.to_owned())) };
        Ok(self.jobs().get_job(request).await?.into_inner())
    }

    /// Like the two below, it returns only once the coordinator is there to answer.
    pub async fn reach(&self) -> Result<pb::Cluster> {
        let request = pb::GetClusterRequest {};
        self.persist(|client| async move { client.nodes().get_cluster(request).await }).await
    }

    pub async fn get_job(&self, key: JobKey) -> Result<pb::Job> {
        let request = &pb::GetJobRequest { job: Some(get_job_request::Job::Key(key.0)) };
        self.persist(|client| async move { client.jobs().get_job(request.clone()).await }).await
    }

    pub async fn find_task(&self, job: u64, number: u64, with_content: bool) -> Result<pb::Task> {
        let after_task = number.saturating_sub(1);
        let request =
            pb::ListTasksRequest { job, after_task, limit: 1, with_content, ..Default::default() };
        let found = self.pages(request).next().await?.and_then(|mut page| page.pop());
        found.ok_or(Error::NoSuchTask(number))
    }

    pub async fn all_nodes(&self) -> Result<Vec<pb::Node>> {
        self.pages(pb::ListNodesRequest::default()).without_waiting().all().await
    }

    /// Replaces a connection, unless another call has. Fails only if trying again cannot help.
    async fn redial(&self, broken: u64) -> Result<()> {
        let _dialling = self.0.dialling.lock().await;
        if self.link().1 != broken {
            return Ok(());
        }
        let channel = if self.is_local() {
            (self.0.options.local_cluster)(self.home().clone()).await?.1
        } else {
            match self.0.dialer.connect().await {
                Err(error) if error.is_transient() => return Ok(()),
                dialled => dialled?,
            }
        };
        *self.0.link.lock().unwrap_or_else(PoisonError::into_inner) = (channel, broken + 1);
        Ok(())
    }

    fn link(&self) -> (Channel, u64) {
        self.0.link.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
