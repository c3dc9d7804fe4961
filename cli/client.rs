//! A connection to the home's cluster that outlives the cluster's outages.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cluster_proto::{
    ids::JobKey,
    limits::MESSAGE_BYTES,
    pb::{self, get_job_request, jobs_client::JobsClient, nodes_client::NodesClient},
    tls::Credentials,
    transfer::Transfers,
    transport::{self, DialError, Dialer},
};
use tokio::time::{Instant, sleep};
use tonic::{Response, Status, transport::Channel};

use crate::{
    commands::{Globals, agent::identity::enrolled_names},
    error::{Error, Result},
    home::Home,
    local, render,
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A restart this short is not worth a notice.
const QUIET_OUTAGE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    home: Home,
    dialer: Dialer,
    transfers: Transfers,
    quiet: bool,
    /// The present connection, and how many there were before it.
    link: Mutex<(Channel, u64)>,
    /// Held while dialling, so that calls that fail together share one new connection.
    dialling: tokio::sync::Mutex<()>,
    outage_announced: AtomicBool,
}

impl Client {
    /// Connects to the home's fleet or else to the local cluster, which it starts if need be.
    pub async fn connect(globals: &Globals) -> Result<Self> {
        let home = Home::locate()?;
        let (dialer, channel) = if !globals.local && Credentials::exists(&home.identity_dir()) {
            let dialer = Dialer::tls(home.identity_dir());
            let channel = dialer.connect().await?;
            (dialer, channel)
        } else if !globals.local && !enrolled_names(&home).is_empty() {
            let root = home.root().display();
            return Err(Error::cluster(format!(
                "{root} joined a cluster as an agent, which may only run tasks"
            ))
            .hint(
                "join with a token for the role `user`, or pass --local to use this machine alone",
            ));
        } else {
            local::connect(&home).await?
        };
        Ok(Self(Arc::new(Shared {
            home,
            transfers: Transfers::new(dialer.clone()),
            dialer,
            quiet: globals.quiet,
            link: Mutex::new((channel, 0)),
            dialling: tokio::sync::Mutex::new(()),
            outage_announced: AtomicBool::new(false),
        })))
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    pub fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    pub fn is_local(&self) -> bool {
        self.0.dialer.is_local()
    }

    /// How a hint spells the program, so that it leads to the same cluster.
    pub fn program(&self) -> &'static str {
        let has_fleet = || {
            Credentials::exists(&self.home().identity_dir())
                || !enrolled_names(self.home()).is_empty()
        };
        if self.is_local() && has_fleet() { "cluster --local" } else { "cluster" }
    }

    pub fn transfers(&self) -> &Transfers {
        &self.0.transfers
    }

    pub fn quiet(&self) -> bool {
        self.0.quiet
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
                        render::notice(self.quiet(), "the coordinator is back");
                    }
                    return Ok(answer?.into_inner());
                }
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= QUIET_OUTAGE
                && !self.0.outage_announced.swap(true, Ordering::Relaxed)
            {
                let address = self.0.dialer.address();
                render::notice(
                    self.quiet(),
                    format_args!("lost the coordinator at {address}; waiting for it"),
                );
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            self.redial(connection).await?;
        }
    }

    /// Finds a job by its id, its name or `last`.
    pub async fn find_job(&self, selector: &str) -> Result<pb::Job> {
        let request =
            pb::GetJobRequest { job: Some(get_job_request::Job::Selector(selector.to_owned())) };
        Ok(self.jobs().get_job(request).await?.into_inner())
    }

    /// Like the three below, it returns only once the coordinator is there to answer.
    pub async fn reach(&self) -> Result<pb::Cluster> {
        let request = pb::GetClusterRequest {};
        self.persist(|client| async move { client.nodes().get_cluster(request).await }).await
    }

    pub async fn get_job(&self, key: JobKey) -> Result<pb::Job> {
        let request = &pb::GetJobRequest { job: Some(get_job_request::Job::Key(key.0)) };
        self.persist(|client| async move { client.jobs().get_job(request.clone()).await }).await
    }

    pub async fn list_tasks(&self, page: &pb::ListTasksRequest) -> Result<pb::ListTasksResponse> {
        self.persist(|client| async move { client.jobs().list_tasks(page.clone()).await }).await
    }

    pub async fn find_task(&self, job: u64, number: u64, with_content: bool) -> Result<pb::Task> {
        let after_task = number.saturating_sub(1);
        let request =
            pb::ListTasksRequest { job, after_task, limit: 1, with_content, ..Default::default() };
        let found = self.list_tasks(&request).await?.tasks.pop();
        found.ok_or_else(|| Error::usage(format!("the job has no task {number}")))
    }

    pub async fn all_nodes(&self) -> Result<Vec<pb::Node>> {
        let mut nodes: Vec<pb::Node> = Vec::new();
        loop {
            let after_name = nodes.last().map(|node| node.name.clone()).unwrap_or_default();
            let page = self
                .nodes()
                .list_nodes(pb::ListNodesRequest { after_name, limit: 0 })
                .await?
                .into_inner();
            nodes.extend(page.nodes);
            if !page.more {
                return Ok(nodes);
            }
        }
    }

    /// Replaces a connection, unless another call has. Fails only if trying again cannot help.
    async fn redial(&self, broken: u64) -> Result<()> {
        let _dialling = self.0.dialling.lock().await;
        if self.link().1 != broken {
            return Ok(());
        }
        let channel = if self.is_local() {
            local::connect(self.home()).await?.1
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

impl From<DialError> for Error {
    fn from(error: DialError) -> Self {
        Self { hint: error.remedy(), ..Self::cluster(error) }
    }
}
