//! A real coordinator and agents, which talk over mutual TLS on loopback.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    ops::{Deref, DerefMut},
    process::Output,
};

use tokio::net::TcpSocket;

use super::{
    Process, Sandbox, Signal,
    bucket_server::BucketServer,
    eventually,
    postgres::{PostgresServer, is_postgres_wanted},
};

/// A loopback port that is this test's for as long as this lives.
///
/// Its socket is bound but never listens. The kernel then gives the port to nobody who asks for
/// any port, while a server that names it and sets `SO_REUSEADDR`, as ours do, may listen on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        socket.set_reuseaddr(true).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    #[track_caller]
    pub fn await_listener(&self) {
        eventually("the port is served", || TcpStream::connect(self.address()).is_ok());
    }
}

/// The servers that keep a coordinator's state, in place of its own disk.
pub struct SharedStore {
    pub postgres: PostgresServer,
    pub buckets: BucketServer,
    /// Of the database, or of whatever is before it.
    pub url: String,
}

impl SharedStore {
    pub fn start() -> Self {
        let postgres = PostgresServer::start();
        Self { url: postgres.url(), postgres, buckets: BucketServer::start() }
    }
}

/// Its sandbox is the home of the cluster's admin, and of its agents.
pub struct Fleet {
    agents: BTreeMap<String, Process>,
    coordinator: Option<Process>,
    options: String,
    port: Port,
    advertised: Option<Port>,
    sandbox: Sandbox,
    shared: Option<SharedStore>,
}

impl Fleet {
    /// A coordinator that is given these options, and no agent yet.
    pub fn with_options(options: &str) -> Self {
        Self::in_sandbox(Sandbox::new(), options)
    }

    pub fn in_sandbox(sandbox: Sandbox, options: &str) -> Self {
        Self::on(is_postgres_wanted().then(SharedStore::start), sandbox, options)
    }

    /// Whatever `TEST_STORE` says, for a test of what only that store does.
    pub fn on_sqlite(options: &str) -> Self {
        Self::on(None, Sandbox::new(), options)
    }

    /// Its members cannot go round the address that they are given, which may be a proxy's. A
    /// coordinator that shares its store tells them its own, so that one leads nowhere.
    pub fn behind_tunnel(options: &str) -> Self {
        let shared = is_postgres_wanted().then(SharedStore::start);
        let mut fleet = Self::stopped(shared, Sandbox::new(), options);
        if fleet.shared.is_some() {
            let closed = fleet.advertised.insert(Port::reserve()).address();
            fleet.options = format!("{options} --listen {} --advertise {closed}", fleet.address());
        }
        fleet.start_coordinator();
        fleet
    }

    /// `None` is SQLite and files.
    pub fn on(shared: Option<SharedStore>, sandbox: Sandbox, options: &str) -> Self {
        let mut fleet = Self::stopped(shared, sandbox, options);
        fleet.start_coordinator();
        fleet
    }

    fn stopped(shared: Option<SharedStore>, sandbox: Sandbox, options: &str) -> Self {
        let (port, options) = (Port::reserve(), options.to_owned());
        sandbox.prints(&format!("init --address {}", port.address()));
        let (agents, coordinator, advertised) = Default::default();
        Self { agents, coordinator, options, port, advertised, sandbox, shared }
    }

    pub fn with_agents(slots: &[u32]) -> Self {
        Self::with_options("").and_agents(slots)
    }

    /// An agent for each number of slots, named `node1`, `node2` and so on.
    pub fn and_agents(mut self, slots: &[u32]) -> Self {
        for (slots, number) in slots.iter().zip(1..) {
            self.spawn_agent(&format!("node{number}"), &format!("--slots {slots}"));
        }
        self.await_agents();
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn coordinator(&self) -> &Process {
        self.coordinator.as_ref().expect("the coordinator is stopped")
    }

    pub fn start_coordinator(&mut self) {
        let mut command = self.line(&format!("coordinator {}", self.options));
        if let Some(SharedStore { postgres, buckets, url }) = &self.shared {
            command.args(["--store", url, "--blobs", "s3://data/blobs"]);
            command.envs(postgres.variables()).envs(buckets.variables());
        }
        self.coordinator = Some(Process::spawn(&mut command));
        self.port.await_listener();
    }

    pub fn shared_store(&mut self) -> &mut SharedStore {
        self.shared.as_mut().expect("the fleet's store is SQLite")
    }

    pub fn stop_coordinator(&mut self, signal: Signal) -> Output {
        self.coordinator().signal(signal);
        self.coordinator.take().unwrap().finish()
    }

    pub fn restart_coordinator(&mut self, signal: Signal) {
        self.stop_coordinator(signal);
        self.start_coordinator();
    }

    pub fn agent(&self, name: &str) -> &Process {
        &self.agents[name]
    }

    /// Returns once the agent is connected.
    pub fn add_agent(&mut self, name: &str, options: &str) {
        self.spawn_agent(name, options);
        self.await_node(name);
    }

    /// Like [`Self::add_agent`], but it has a home of its own, so it needs `--join`.
    pub fn add_joining_agent(&mut self, name: &str, options: &str) {
        let mut agent = self.line(&format!("agent --name {name} {options}"));
        agent.env("CLUSTER_HOME", self.home().with_file_name(name));
        self.agents.insert(name.to_owned(), Process::spawn(&mut agent));
        self.await_node(name);
    }

    pub fn stop_agent(&mut self, name: &str, signal: Signal) -> Output {
        self.agent(name).signal(signal);
        self.agents.remove(name).unwrap().finish()
    }

    pub fn await_agents(&self) {
        self.agents.keys().for_each(|name| self.await_node(name));
    }

    fn spawn_agent(&mut self, name: &str, options: &str) {
        let agent = self.begin(&format!("agent --name {name} {options}"));
        self.agents.insert(name.to_owned(), agent);
    }
}

impl Deref for Fleet {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}
