//! Holds a job's one place as collector, so that nobody else frees what this client has yet to take.

use std::time::Duration;

use cluster_proto::{ids::JobKey, pb};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use crate::{Client, Error, Notice, Result, home::host_name};

const AFTER_BREAK: Duration = Duration::from_millis(20);
/// Longer, so that after an outage the place goes back to whoever had it.
const AFTER_REFUSAL: Duration = Duration::from_millis(250);
/// For the coordinator to notice that a collector has just died.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum State {
    Asking,
    Held,
    /// With the coordinator's words, which name the host.
    Taken(String),
    Failed(Status),
}

/// Asks for the place, again and again, until it is dropped.
pub struct Collector {
    pub id: u64,
    pub turn: Turn,
    _asking: JoinSet<()>,
}

#[derive(Clone)]
pub struct Turn {
    client: Client,
    state: watch::Receiver<State>,
}

impl Collector {
    pub fn start(client: &Client, job: JobKey) -> Result<Self> {
        let id = JobKey::random().map_err(|error| Error::NoRandomBytes(error.to_string()))?.0;
        let request = pb::BeCollectorRequest { job: job.0, collector: id, host: host_name() };
        let ((sender, state), mut asking) = (watch::channel(State::Asking), JoinSet::new());
        asking.spawn(ask(client.clone(), request, sender));
        Ok(Self { id, turn: Turn { client: client.clone(), state }, _asking: asking })
    }
}

impl Turn {
    /// Fails if another collector stays.
    pub async fn claim(&mut self) -> Result<()> {
        self.state.wait_for(|state| !matches!(state, State::Asking)).await.ok();
        let freed = self.state.wait_for(|state| !matches!(state, State::Taken(_)));
        drop(timeout(PATIENCE, freed).await);
        self.check()
    }

    /// Waits for as long as another collector stays.
    pub async fn wait(&mut self) -> Result<()> {
        match self.claim().await {
            Err(Error::OtherCollector(who)) => self.client.notify(Notice::WaitingToCollect { who }),
            claimed => return claimed,
        }
        self.state.wait_for(|state| !matches!(state, State::Taken(_))).await.ok();
        self.check()
    }

    fn check(&self) -> Result<()> {
        match self.state.borrow().clone() {
            State::Held => Ok(()),
            State::Asking => Err(Error::NoAnswer),
            State::Taken(who) => Err(Error::OtherCollector(who)),
            State::Failed(status) => Err(status.into()),
        }
    }
}

async fn ask(client: Client, request: pb::BeCollectorRequest, state: watch::Sender<State>) {
    let call = |client: Client| {
        let request = request.clone();
        async move { client.jobs().be_collector(request).await }
    };
    let last = loop {
        match client.persist(call).await {
            Ok(mut replies) => {
                state.send_replace(State::Held);
                while let Ok(Some(_)) = replies.message().await {}
                sleep(AFTER_BREAK).await;
            }
            Err(Error::Call(status)) => match status.code() {
                Code::AlreadyExists => {
                    state.send_replace(State::Taken(status.message().to_owned()));
                    sleep(AFTER_REFUSAL).await;
                }
                // An older coordinator lets anybody collect.
                Code::Unimplemented => break State::Held,
                _ => break State::Failed(status),
            },
            Err(error) => break State::Failed(Status::unavailable(error.to_string())),
        }
    };
    state.send_replace(last);
}
