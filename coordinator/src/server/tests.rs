//! Members against real ports, while the test itself says who leads.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use cluster_proto::{
    identity::Role,
    pb::{
        self, coordinators_client::CoordinatorsClient, identities_client::IdentitiesClient,
        nodes_client::NodesClient,
    },
    tls::{self, COORDINATOR_NAME, Credentials, Naming, Token},
    transport::{DialError, Dialer, is_transient},
};
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    runtime,
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Status, transport::Channel};

use super::{serve_standby, serve_tls};
use crate::{
    Config, Coordinator,
    authority::{Authority, Terms},
    lease::{Epoch, Term},
};

const DEADLINE: Duration = Duration::from_secs(30);

/// A coordinator on a thread of its own. It stands by until it is told to lead.
struct Head {
    address: SocketAddr,
    leadership: watch::Sender<pb::Leadership>,
    leads: CancellationToken,
    runtime: runtime::Handle,
    _stop: DropGuard,
}

impl Head {
    fn start(listener: std::net::TcpListener, authority_dir: &Path) -> Self {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (dir, stop) = (authority_dir.to_owned(), CancellationToken::new());
        let head = Self {
            address: listener.local_addr().unwrap(),
            leadership: watch::Sender::default(),
            leads: CancellationToken::new(),
            runtime: runtime.handle().clone(),
            _stop: stop.clone().drop_guard(),
        };
        let (leadership, leads) = (head.leadership.subscribe(), head.leads.clone());
        let serve = async move {
            listener.set_nonblocking(true).unwrap();
            let (listener, store) =
                (TcpListener::from_std(listener).unwrap(), TempDir::new().unwrap());
            serve_standby(&dir, &listener, leadership.clone(), leads).await.unwrap();
            let epoch = Epoch(leadership.borrow().epoch);
            let term = Some(Term::new(epoch, Duration::from_secs(u32::MAX.into()), leadership));
            let config = Config { term, ..Config::new(store.path().to_owned()) };
            let coordinator = Coordinator::start(config).unwrap();
            serve_tls(coordinator.handle(), dir, listener, CancellationToken::new()).await.unwrap();
        };
        thread::spawn(move || runtime.block_on(stop.run_until_cancelled(serve)));
        head
    }

    /// Its sockets stay open, and it thaws when the result is dropped.
    async fn freeze(&self) -> mpsc::Sender<()> {
        let ((thaw, thawed), (froze, frozen)) = (mpsc::channel(), oneshot::channel());
        self.runtime.spawn(async move {
            froze.send(()).unwrap();
            thawed.recv().ok()
        });
        frozen.await.unwrap();
        thaw
    }
}

struct Fleet {
    heads: [Head; 2],
    dir: TempDir,
}

impl Fleet {
    /// Its admin knows only the first head's address.
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let ports =
            [(); 2].map(|()| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let terms = Terms::new(ports[0].local_addr().unwrap().to_string().parse().unwrap());
        let authority = Authority::create(dir.path(), &terms).unwrap();
        authority.issue_into("ada", Role::Admin, &dir.path().join("ada")).unwrap();
        Self { heads: ports.map(|port| Head::start(port, dir.path())), dir }
    }

    fn admin(&self) -> PathBuf {
        self.dir.path().join("ada")
    }

    fn leadership(&self, leader: usize, epoch: u64) -> pb::Leadership {
        let addresses = self.heads.iter().map(|head| head.address.to_string());
        let coordinators = addresses.map(|address| pb::Coordinator { address, ..<_>::default() });
        let leader = self.heads[leader].address.to_string();
        pb::Leadership { epoch, leader, coordinators: coordinators.collect() }
    }

    /// The standby hears of it, but an earlier leader does not.
    fn elect(&self, leader: usize, epoch: u64) {
        for head in self.heads.iter().filter(|head| !head.leads.is_cancelled()) {
            head.leadership.send_replace(self.leadership(leader, epoch));
        }
        self.heads[leader].leads.cancel();
    }

    /// As a released member, or another program, connects.
    async fn shake_hands(&self, head: usize) -> std::io::Result<TlsStream<TcpStream>> {
        let own = Credentials::load(&self.admin()).unwrap();
        let config = tls::client_config(own.authority(), Some(&own)).unwrap();
        let tcp = TcpStream::connect(self.heads[head].address).await?;
        let connector = TlsConnector::from(std::sync::Arc::new(config));
        let mut stream = connector.connect(COORDINATOR_NAME.try_into().unwrap(), tcp).await?;
        stream.read_u8().await?;
        Ok(stream)
    }
}

async fn ask(channel: Channel) -> Result<(), Status> {
    NodesClient::new(channel).get_cluster(pb::GetClusterRequest {}).await.map(drop)
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    timeout(DEADLINE, work).await.expect("it took too long")
}

#[tokio::test]
async fn a_member_leaves_a_frozen_leader_only_for_a_later_epoch_and_never_goes_back() {
    let fleet = Fleet::new();
    fleet.elect(0, 1);
    let dialer = Dialer::tls(fleet.admin());
    let channel = dialer.connect().await.unwrap();
    let frozen = fleet.heads[0].freeze().await;
    let call = tokio::spawn(ask(channel.clone()));
    sleep(Duration::from_secs(1)).await;
    assert!(!call.is_finished());

    fleet.elect(1, 2);
    assert!(is_transient(&in_time(call).await.unwrap().unwrap_err()));
    ask(dialer.connect().await.unwrap()).await.unwrap();
    let second = fleet.heads[1].address.to_string();
    assert_eq!(dialer.address(), second);
    assert_eq!(Credentials::coordinators(&fleet.admin())[0].to_string(), second);

    drop(frozen);
    let Fleet { heads: [_deposed, leader], dir: _dir } = fleet;
    let _frozen = leader.freeze().await;
    let refusal = dialer.connect().await.unwrap_err();
    assert!(refusal.is_transient(), "{refusal}");
}

#[tokio::test]
async fn a_call_that_has_outlasted_its_channel_leaves_a_frozen_leader_too() {
    let fleet = Fleet::new();
    fleet.elect(0, 1);
    let dialer = Dialer::tls(fleet.admin());
    let mut client = CoordinatorsClient::new(dialer.connect().await.unwrap());
    let call = client.watch_leadership(pb::WatchLeadershipRequest {}).await;
    let mut call = call.unwrap().into_inner();
    drop(client);
    call.message().await.unwrap().unwrap();
    let _frozen = fleet.heads[0].freeze().await;
    fleet.elect(1, 2);
    assert!(is_transient(&in_time(call.message()).await.unwrap_err()));
}

#[tokio::test]
async fn a_new_process_finds_the_standby_in_its_list_and_waits_for_the_takeover() {
    let fleet = Fleet::new();
    fleet.elect(0, 1);
    Dialer::tls(fleet.admin()).connect().await.unwrap();
    let _frozen = fleet.heads[0].freeze().await;
    let dialer = Dialer::tls(fleet.admin());
    let takeover = async {
        while dialer.leadership().is_none() {
            sleep(Duration::from_millis(10)).await;
        }
        fleet.elect(1, 2);
    };
    let (channel, ()) = in_time(async { tokio::join!(dialer.connect(), takeover) }).await;
    ask(channel.unwrap()).await.unwrap();
    assert_eq!(dialer.leadership().unwrap().epoch, 2);
}

#[tokio::test]
async fn a_token_that_names_a_standby_enrols_at_the_leader_and_keeps_every_address() {
    let fleet = Fleet::new();
    fleet.elect(1, 1);
    let create = async || -> Token {
        let mut client = IdentitiesClient::new(Dialer::tls(fleet.admin()).connect().await.unwrap());
        let request =
            pb::CreateTokenRequest { role: Role::User.to_wire(), uses: 1, ttl_micros: 1 << 30 };
        client.create_token(request).await.unwrap().into_inner().token.parse().unwrap()
    };
    let (token, dir) = (create().await, fleet.dir.path().join("bob"));
    assert_eq!(token.address().port(), fleet.heads[1].address.port());
    let token = token.with_address(fleet.heads[0].address.to_string().parse().unwrap());
    tls::enrol(&token, &Naming::Exactly("bob".into()), &dir).await.unwrap();
    assert_eq!(Credentials::coordinators(&dir).len(), 2);

    // The authority's address is then a load balancer's, which outlasts any leader.
    fleet.heads[1].leadership.send_modify(|now| drop(now.coordinators.remove(0)));
    assert_eq!(create().await.address().port(), fleet.heads[0].address.port());
}

#[tokio::test]
async fn a_member_goes_through_the_standby_if_the_leaders_address_fails_it() {
    let fleet = Fleet::new();
    fleet.elect(1, 1);
    // The first connection to this address is the member's own, and the second the standby's.
    let way = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (named, leader) = (way.local_addr().unwrap().to_string(), fleet.heads[1].address);
    for head in &fleet.heads {
        head.leadership.send_modify(|now| {
            now.leader.clone_from(&named);
            now.coordinators[1].address.clone_from(&named);
        });
    }
    tokio::spawn(async move {
        drop(way.accept().await);
        let (mut from, mut to) = (way.accept().await?.0, TcpStream::connect(leader).await?);
        tokio::io::copy_bidirectional(&mut from, &mut to).await
    });
    let dialer = Dialer::tls(fleet.admin());
    ask(dialer.connect().await.unwrap()).await.unwrap();
    assert_eq!(dialer.address(), fleet.heads[0].address.to_string());
}

#[tokio::test]
async fn a_standby_forwards_those_that_know_one_address_and_keeps_them_through_a_takeover() {
    let fleet = Fleet::new();
    fleet.elect(0, 1);
    let mut forwarded = fleet.shake_hands(1).await.unwrap();
    let _frozen = fleet.heads[0].freeze().await;
    let takeover = async {
        sleep(Duration::from_millis(200)).await;
        fleet.elect(1, 2);
    };
    let (kept, ()) = in_time(async { tokio::join!(fleet.shake_hands(1), takeover) }).await;
    assert_eq!(kept.unwrap().get_ref().1.alpn_protocol(), Some(tls::ALPN));
    in_time(forwarded.read_to_end(&mut Vec::new())).await.unwrap_err();
}

#[tokio::test]
async fn standbys_that_name_each_other_end_a_dial_with_the_reason() {
    let fleet = Fleet::new();
    for (head, other) in fleet.heads.iter().zip([1, 0]) {
        head.leadership.send_replace(fleet.leadership(other, 1));
    }
    let refusal = in_time(Dialer::tls(fleet.admin()).connect()).await.unwrap_err();
    assert!(matches!(refusal, DialError::NoLeader { .. }), "{refusal}");
}
