//! Two real coordinators that share a PostgreSQL and a bucket, and their agents.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::{Command, Output},
};

use super::{
    CLUSTER, Port, Process, Sandbox, Signal, bucket_server::BucketServer, eventually, is_alive,
    postgres::PostgresServer, wire::Wire,
};

/// Its sandbox is the home of the admin, the agents and head 0, whose address `init` was given.
/// Head 1 has a home with only a copy of the authority.
pub struct Pair {
    pub agents: BTreeMap<String, Process>,
    pub heads: [Head; 2],
    /// For the heads that are started from now on.
    pub options: String,
    sandbox: Sandbox,
    pub postgres: PostgresServer,
    pub bucket: BucketServer,
}

pub struct Head {
    process: Option<Process>,
    pub home: PathBuf,
    pub store: String,
    /// The name that it advertises.
    pub host: &'static str,
    port: Port,
    wires: Option<Wires>,
}

pub struct Wires {
    pub from_members: Wire,
    pub to_database: Wire,
}

impl Head {
    fn advertised(&self) -> String {
        format!("{}:{}", self.host, self.address().port())
    }

    pub fn address(&self) -> SocketAddr {
        self.wires.as_ref().map_or(self.port.address(), |wires| wires.from_members.address())
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the head is stopped")
    }

    pub fn wires(&self) -> &Wires {
        self.wires.as_ref().expect("the pair has no wires")
    }

    pub fn stop(&mut self, signal: Signal) -> Output {
        self.process().signal(signal);
        self.process.take().unwrap().finish()
    }

    /// The last epoch that its log names, and whether it says that it leads in that.
    fn last_term(&self) -> Option<(u64, bool)> {
        let log = self.process.as_ref()?.stderr();
        let (before, after) = log.rsplit_once("epoch ")?;
        Some((after.split_whitespace().next()?.parse().ok()?, before.ends_with("leading in ")))
    }

    fn stands_by_for(&self, leader: &Self) -> bool {
        let log = self.process().stderr();
        let since_it_led = log.rsplit("leading in epoch").next().unwrap();
        since_it_led.contains(&format!("standing by for {}", leader.advertised()))
    }
}

impl Pair {
    /// Head 0 leads, and head 1 stands by.
    pub fn start() -> Self {
        Self::prepare(false).with_heads()
    }

    /// The same, with links that can be cut.
    pub fn wired() -> Self {
        Self::prepare(true).with_heads()
    }

    /// All but the heads' processes.
    pub fn prepare(has_wires: bool) -> Self {
        let (postgres, bucket) = (PostgresServer::start(), BucketServer::start());
        let sandbox = Sandbox::new();
        let heads = [sandbox.home(), sandbox.home().with_file_name("standby")].map(|home| {
            let port = Port::reserve();
            let wires = has_wires.then(|| Wires {
                from_members: Wire::to(port.address()),
                to_database: Wire::to(postgres.address()),
            });
            let database = wires.as_ref().map_or(postgres.address(), |it| it.to_database.address());
            Head {
                process: None,
                home,
                store: postgres.url_at(database),
                host: "127.0.0.1",
                port,
                wires,
            }
        });
        sandbox.prints(&format!("init --address {}", heads[0].address()));
        let [original, copy] = heads.each_ref().map(|head| head.home.join("coordinator/authority"));
        fs::create_dir_all(&copy).unwrap();
        for file in fs::read_dir(original).unwrap().flatten() {
            fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
        Self { agents: BTreeMap::new(), heads, options: String::new(), sandbox, postgres, bucket }
    }

    pub fn with_heads(mut self) -> Self {
        self.start_head(0);
        self.await_leader();
        self.start_head(1);
        self.await_standby();
        self
    }

    /// A command of today's binary in a head's home, with the passwords.
    pub fn on_head(&self, index: usize, line: &str) -> Command {
        let mut command = self.program(CLUSTER);
        command.args(shlex::split(line).unwrap()).env("CLUSTER_HOME", &self.heads[index].home);
        command.envs(self.postgres.variables()).envs(self.bucket.variables());
        command
    }

    /// `--store` and `--blobs`.
    pub fn shared_options(&self, index: usize) -> String {
        format!("--store {} --blobs s3://data/blobs", self.heads[index].store)
    }

    pub fn start_head(&mut self, index: usize) {
        let head = &self.heads[index];
        let mut line = format!("coordinator {} {}", self.shared_options(index), self.options);
        if index > 0 {
            line += &format!(" --advertise {}", head.advertised());
        }
        if head.wires.is_some() {
            line += &format!(" --listen {}", head.port.address());
        }
        self.heads[index].process = Some(Process::spawn(&mut self.on_head(index, &line)));
    }

    /// The head that has begun the latest term, unless it says that this is over.
    pub fn leader(&self) -> Option<usize> {
        let terms = (0..2).filter_map(|index| Some((self.heads[index].last_term()?, index)));
        terms.max().and_then(|((_, leads), index)| leads.then_some(index))
    }

    #[track_caller]
    pub fn await_leader(&self) -> usize {
        let mut leader = None;
        eventually("a head leads", || {
            let mut processes = self.heads.iter().flat_map(|head| &head.process);
            assert!(processes.any(|process| is_alive(process.pid())), "no head is running");
            leader = self.leader();
            leader.is_some()
        });
        leader.unwrap()
    }

    #[track_caller]
    pub fn await_takeover_by(&self, index: usize) {
        eventually(&format!("head {index} leads"), || self.leader() == Some(index));
    }

    /// Waits until the leader tells members that the other stands by. Returns the leader.
    #[track_caller]
    pub fn await_standby(&self) -> usize {
        eventually("one head stands by for the other", || {
            self.leader().is_some_and(|leader| {
                let (leader, standby) = (&self.heads[leader], &self.heads[1 - leader]);
                let is_known = || {
                    let (log, address) = (leader.process().stderr(), standby.advertised());
                    let last = |what| log.rfind(&format!("coordinator {address} is {what}"));
                    last("up") > last("away")
                };
                standby.stands_by_for(leader) && is_known()
            })
        });
        self.await_leader()
    }

    /// Returns once it is connected.
    pub fn add_agent(&mut self, name: &str, options: &str) {
        let agent = self.begin(&format!("agent --name {name} {options}"));
        self.agents.insert(name.to_owned(), agent);
        self.await_node(name);
    }
}

impl Deref for Pair {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}
