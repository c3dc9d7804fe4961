//! The load generator: many simulated agents, each with its own certificate and connection.

mod agent;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use cluster_node_agent::core::Settings;
use cluster_proto::{
    resources::{Resources, SLOT},
    tls::{self, Naming, Token},
    transport::Dialer,
};
use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};

use self::agent::Agent;
use crate::{harness::Sandbox, timing::wait_until};

/// Sums over all agents since they started.
#[derive(Default)]
struct Counters {
    welcomed: AtomicU64,
    granted: AtomicU64,
    acknowledged: AtomicU64,
    answers: AtomicU64,
    answer_micros: AtomicU64,
}

/// Dropping it cuts all its agents off.
pub struct Load {
    _runtime: Runtime,
    _identities: TempDir,
    counters: Arc<Counters>,
}

impl Load {
    /// Returns once all are connected.
    pub fn start(admin: &Sandbox, agents: u64, slots: u64) -> Self {
        allow_many_sockets();
        // In memory, where thousands of keys are written without waiting for a disk.
        let identities = TempDir::with_prefix_in("cluster-", "/dev/shm").unwrap();
        let token = admin.prints(&format!("token create --role agent --uses {agents}"));
        let token: Token = token.trim().parse().unwrap();
        let counters = Arc::<Counters>::default();
        let enrol = async |number: u64| {
            let name = format!("simulated{number}");
            let dir = identities.path().join(&name);
            tls::enrol(&token, &Naming::Exactly(name.clone()), &dir).await.unwrap();
            let settings = Settings {
                name,
                process: fastrand::u64(..),
                capacity: Resources::new(slots * SLOT, 64 << 30, Default::default()),
                labels: Vec::new(),
                idle_timeout: None,
            };
            Agent::new(settings, Dialer::tls(dir), Arc::clone(&counters))
        };
        // One thread, which leaves the other CPU to the coordinator.
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let enrolments = stream::iter(1..=agents).map(enrol).buffer_unordered(32);
        for agent in runtime.block_on(enrolments.collect::<Vec<_>>()) {
            runtime.spawn(agent.run());
        }
        let load = Self { _runtime: runtime, _identities: identities, counters };
        wait_until("every agent is connected", || load.welcomed() >= agents);
        load
    }

    /// Connections that the coordinator has accepted.
    pub fn welcomed(&self) -> u64 {
        self.counters.welcomed.load(Relaxed)
    }

    pub fn granted(&self) -> u64 {
        self.counters.granted.load(Relaxed)
    }

    /// Results that the coordinator has committed.
    pub fn acknowledged(&self) -> u64 {
        self.counters.acknowledged.load(Relaxed)
    }

    /// Runs `work`, and also gives the mean time from a report to its answer meanwhile.
    pub fn with_response_millis<T>(&self, work: impl FnOnce() -> T) -> (T, f64) {
        let Counters { answers, answer_micros, .. } = &*self.counters;
        answers.store(0, Relaxed);
        answer_micros.store(0, Relaxed);
        let outcome = work();
        (outcome, answer_micros.load(Relaxed) as f64 / answers.load(Relaxed) as f64 / 1e3)
    }
}

fn allow_many_sockets() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
