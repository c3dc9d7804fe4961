//! What is asked of whoever has machines to lend, and what they answer.

use std::{path::PathBuf, time::Duration};

use crate::Result;

/// Longer than this, and an agent's machine cannot reach the coordinator.
const JOIN_TIME: Duration = Duration::from_secs(60);

/// The shape of every node that is asked for.
#[derive(Clone, Debug)]
pub struct Machine {
    pub cpus: u32,
    /// The provider's default, unless set.
    pub memory: Option<u64>,
    pub gpus: u64,
    pub labels: Vec<String>,
    pub time: Option<Duration>,
}

/// All that is needed to ask for one machine.
pub struct Order<'a> {
    pub pool: &'a str,
    /// Of the request, and of its node.
    pub name: String,
    pub machine: &'a Machine,
    /// `None` for a node that stays.
    pub idle_timeout: Option<Duration>,
    pub token: String,
    /// Only this user can read it.
    pub token_file: PathBuf,
}

impl Order<'_> {
    /// All but where its token and its scratch space are.
    pub fn agent_arguments(&self, lifetime: Option<Duration>) -> Vec<String> {
        let Machine { cpus, memory, gpus, labels, .. } = self.machine;
        let seconds = |flag: &str, time: Duration| format!("--{flag}={}s", time.as_secs_f64());
        let mut words = vec![
            "agent".to_owned(),
            "--temporary".to_owned(),
            format!("--name={}", self.name),
            format!("--slots={cpus}"),
            format!("--resource=gpus={gpus}"),
            seconds("join-timeout", JOIN_TIME),
        ];
        words.extend(memory.map(|bytes| format!("--memory={bytes}")));
        words.extend(labels.iter().map(|label| format!("--label={label}")));
        words.extend(self.idle_timeout.map(|time| seconds("idle-timeout", time)));
        words.extend(lifetime.map(|time| seconds("lifetime", time)));
        words
    }
}

/// A batch job or a Pod, as its provider lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub name: String,
    /// The provider's own.
    pub id: String,
    pub state: State,
    /// The provider's: why it waits, or why it failed.
    pub words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    Waiting,
    Ending,
    Succeeded,
    Failed,
}

impl Request {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Succeeded | State::Failed)
    }
}

/// Every call ends within a time limit.
#[expect(async_fn_in_trait, reason = "it runs on one thread")]
pub trait Provider {
    const NAME: &str;
    /// The capabilities that its nodes cannot have.
    const LACKS: &[&str] = &[];

    /// Tells machines from one partition or namespace from those of another.
    fn place(&self) -> String;

    /// What would be asked, without the token.
    fn describe(&self, order: &Order) -> Result<String>;

    /// Has the provider judge an order without taking it.
    async fn check(&self, order: &Order<'_>) -> Result<()>;

    /// Gives the request's id. Two requests of one name never run at once.
    async fn ask(&self, order: &Order<'_>) -> Result<String>;

    /// The pool's requests, and perhaps others.
    async fn list(&self, pool: &str) -> Result<Vec<Request>>;

    /// An agent that runs is sent SIGTERM.
    async fn withdraw(&self, requests: &[Request]) -> Result<()>;

    /// The end of what an agent that failed had printed.
    async fn last_words(&self, name: &str) -> String;

    /// Removes what is left of a request that has ended.
    async fn clear(&self, name: &str) -> Result<()>;
}
