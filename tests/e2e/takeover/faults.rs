//! A leader that is killed, stopped, frozen or cut off, and a database that is away.

use std::{fs, net::SocketAddr, sync::Arc};

use cluster_proto::{
    pb::{self, nodes_client::NodesClient},
    tls,
};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use super::*;

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Signal(Signal),
    CutFromDatabase,
    CutFromAll,
}

/// Takes the leader away, runs `meanwhile` under the next, and has the first stand by for that.
pub fn lose_leader(pair: &mut Pair, loss: Loss, meanwhile: impl FnOnce(&Pair)) {
    let leader = pair.await_standby();
    let head = &mut pair.heads[leader];
    match loss {
        Loss::Signal(Signal::STOP) => head.process().signal(Signal::STOP),
        Loss::Signal(Signal::TERM) => drop(checked(&head.stop(Signal::TERM), 0).says("gave up")),
        Loss::Signal(signal) => drop(head.stop(signal)),
        Loss::CutFromDatabase => head.wires().to_database.cut(),
        Loss::CutFromAll => {
            head.wires().from_members.cut();
            head.wires().to_database.cut();
        }
    }
    pair.await_takeover_by(1 - leader);
    meanwhile(pair);
    let head = &pair.heads[leader];
    match loss {
        Loss::Signal(Signal::STOP) => head.process().signal(Signal::CONT),
        Loss::Signal(_) => pair.start_head(leader),
        Loss::CutFromDatabase | Loss::CutFromAll => {
            head.wires().from_members.mend();
            head.wires().to_database.mend();
        }
    }
    pair.await_standby();
}

const LOSSES: [Loss; 5] = [
    Loss::Signal(Signal::KILL),
    Loss::Signal(Signal::STOP),
    Loss::CutFromDatabase,
    Loss::CutFromAll,
    Loss::Signal(Signal::TERM),
];

fn await_more_runs(pair: &Pair) {
    let runs = || pair.contents("ran").lines().count();
    let before = runs();
    // More than the agents can have had queued.
    eventually("more tasks have run", || runs() > before + 100);
}

/// Short tasks without end, until the returned function is called. It checks that each ran once,
/// and was printed once. Few wait at a time, so that a slow machine is left with no backlog.
fn keep_busy(pair: &Pair) -> impl FnOnce(&Pair) + use<> {
    let submit = pair.shell(
        "touch ran; for ((n = 1; ; n++)); do [ -e enough ] && break; echo $n; \
         until ((n % 20)) || [ -e enough ] || ((n < $(wc -l <ran) + 200)); do sleep 0.1; done; done \
         | tee items | cluster submit -k -c 'echo {} >>ran; echo {}' :::: -",
    );
    await_more_runs(pair);
    move |pair| {
        pair.save("enough", "");
        let (printed, items) = (ended(submit, 0).stdout, pair.contents("items"));
        assert_eq!(printed, items);
        assert_eq!(sorted(&pair.contents("ran")), sorted(&items));
    }
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn whatever_takes_the_leader_running_tasks_are_adopted_and_nothing_is_repeated() {
    let mut pair = Pair::wired();
    ["node1", "node2"].into_iter().for_each(|name| pair.add_agent(name, "--slots 2"));
    let long = pair.begin(&format!("submit --at-most-once -j1 -c {GATED} a b"));
    let starts = pair.await_starts(2);
    let finish = keep_busy(&pair);
    for loss in LOSSES {
        lose_leader(&mut pair, loss, await_more_runs);
        assert!(starts.iter().all(|start| is_alive(start.pid)), "{loss:?} ended a task");
    }
    pair.open_gate();
    finish(&pair);
    assert_eq!(sorted(&ended(long, 0).stdout), ["a", "b"]);
    assert_eq!(pair.started_items(), ["a", "b"]);
}

#[test]
#[ignore = "needs PostgreSQL, pgbouncer and MinIO"]
fn a_leader_that_freezes_behind_a_pooler_blocks_nothing() {
    let mut pair = Pair::prepare(false);
    let pooler = pair.postgres.pooler();
    pair.heads.iter_mut().for_each(|head| head.store = pooler.url());
    let mut pair = pair.with_heads();
    pair.add_agent("node1", "--slots 2");
    let finish = keep_busy(&pair);
    for _ in 0..2 {
        lose_leader(&mut pair, Loss::Signal(Signal::STOP), await_more_runs);
    }
    finish(&pair);
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn work_waits_while_the_database_is_away_and_no_node_is_lost_for_it() {
    let mut pair = Pair::prepare(false);
    pair.options = "--agent-timeout 10s".to_owned();
    let mut pair = pair.with_heads();
    pair.add_agent("node1", "--slots 2");
    let finish = keep_busy(&pair);
    pair.postgres.stop();
    eventually("nobody leads", || pair.leader().is_none());
    pair.postgres.resume();
    await_more_runs(&pair);
    pair.await_standby();
    finish(&pair);
    assert!(pair.heads.iter().all(|head| !head.process().stderr().contains("node1 left")));
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn files_and_large_output_outlast_the_leader_and_its_disk() {
    let mut pair = Pair::start();
    let input = numbers(300_000);
    pair.save("in", &input);
    pair.prints("submit --detach --in {} --out {}.out -c 'tee {}.out <{}' in");
    let wipe = |pair: &Pair| {
        for head in pair.heads.iter().filter(|head| !head.is_running()) {
            fs::remove_dir_all(head.home.join("coordinator/cache")).unwrap();
        }
    };
    lose_leader(&mut pair, Loss::Signal(Signal::KILL), wipe);
    pair.add_agent("node1", "--slots 1");
    eventually("the task has ended", || pair.job("1")["tasks"]["succeeded"] == 1);
    lose_leader(&mut pair, Loss::Signal(Signal::KILL), wipe);
    assert!(pair.prints("wait 1") == input, "the output differs");
    assert!(pair.contents("in.out") == input, "the file differs");
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn revocations_and_tokens_hold_across_a_takeover_and_at_the_leader_that_thaws() {
    let mut pair = Pair::start();
    let token = |options| pair.prints(&format!("token create --role user {options}"));
    let (twice, spare) = (token("--uses 2"), token(""));
    let join = |host: &Sandbox, code, token: &str, name: &str| {
        host.exits(code, &format!("join {} --name {name}", token.trim()))
    };
    let [ada, bob, cat] = [(); 3].map(|()| Sandbox::new());
    join(&ada, 0, &twice, "ada");
    join(&bob, 0, &twice, "bob");
    pair.prints("revoke ada");
    lose_leader(&mut pair, Loss::Signal(Signal::STOP), |pair| {
        ada.exits(3, "status").says("ada was revoked");
        bob.prints("status");
        pair.prints("revoke bob");
    });
    bob.exits(3, "status").says("bob was revoked");
    join(&cat, 3, &twice, "cat");
    join(&cat, 0, &spare, "cat");
    lose_leader(&mut pair, Loss::Signal(Signal::TERM), |_| {
        bob.exits(3, "status").says("bob was revoked");
        cat.prints("status");
    });
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_question_that_waited_at_a_frozen_leader_gets_no_outdated_answer() {
    let mut pair = Pair::prepare(false);
    pair.heads[1].host = "localhost";
    let mut pair = pair.with_heads();
    pair.prints("submit --detach -c true x");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // As the user's own program would: it knows nothing of leaders, and checks the host's name.
    let pem = |name: &str| fs::read(pair.home().join("identity").join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&pem("authority.pem")).unwrap()).unwrap();
    let own = vec![CertificateDer::from_pem_slice(&pem("identity.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(&pem("identity.pem")).unwrap();
    let config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(own, key);
    let connector = TlsConnector::from(Arc::new(config.unwrap()));
    let connect = |host: &'static str, address: SocketAddr| {
        let connector = connector.clone();
        let open = tower::service_fn(move |_| {
            let (connector, host) = (connector.clone(), host.try_into().unwrap());
            async move {
                connector.connect(host, TcpStream::connect(address).await?).await.map(TokioIo::new)
            }
        });
        let endpoint = Endpoint::from_static("http://coordinator");
        NodesClient::new(runtime.block_on(endpoint.connect_with_connector(open)).unwrap())
    };
    let jobs = async |mut client: NodesClient<Channel>| {
        let cluster = client.get_cluster(pb::GetClusterRequest {}).await;
        cluster.map(|cluster| cluster.into_inner().unfinished_jobs).ok()
    };
    let first = connect("127.0.0.1", pair.heads[0].address());
    let forwarded = connect("localhost", pair.heads[1].address());
    assert_eq!(runtime.block_on(jobs(first.clone())), Some(1));
    assert_eq!(runtime.block_on(jobs(forwarded)), Some(1));

    let mut asked = None;
    lose_leader(&mut pair, Loss::Signal(Signal::STOP), |pair| {
        pair.prints("cancel 1");
        asked = Some(runtime.spawn(jobs(first)));
    });
    assert_eq!(runtime.block_on(asked.unwrap()).unwrap(), None);
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_standby_that_is_starting_names_no_leader_before_it_can_name_every_coordinator() {
    let mut pair = Pair::prepare(false);
    pair.start_head(0);
    pair.await_leader();
    let [leader, standby] = pair.heads.each_ref().map(|head| head.address());
    pair.postgres.sql(&format!(
        "ALTER TABLE coordinators ADD CONSTRAINT late CHECK (address != '{standby}')"
    ));
    pair.start_head(1);
    let log = || pair.heads[1].process().stderr();
    eventually("it has failed to check in", || log().contains("trying again"));
    assert!(!log().contains(&format!("standing by for {leader}")));
    pair.postgres.sql("ALTER TABLE coordinators DROP CONSTRAINT late");
    pair.await_standby();
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_new_token_names_the_leader_however_long_the_first_host_has_been_gone() {
    let mut pair = Pair::start();
    pair.prints("status");
    let joins = |pair: &Pair, name: &str| {
        let token = pair.prints("token create --role user");
        Sandbox::new().prints(&format!("join {token} --name {name}"));
    };
    pair.heads[0].stop(Signal::KILL);
    pair.await_takeover_by(1);
    joins(&pair, "ada");
    pair.heads[1].stop(Signal::TERM);
    pair.postgres.sql("UPDATE coordinators SET seen = seen - interval '2 days'");
    pair.start_head(1);
    pair.await_takeover_by(1);
    joins(&pair, "bob");
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_leader_says_that_its_database_has_lost_commits_and_goes_on() {
    let mut pair = Pair::prepare(false);
    pair.start_head(0);
    pair.await_leader();
    pair.add_agent("node1", "--slots 1");
    // A term may also lapse on a busy machine, and the next cannot know.
    eventually("it says so", || {
        pair.postgres.sql("UPDATE commits SET count = count - 2");
        pair.begin("submit -c true x").finish();
        pair.heads[0].process().stderr().contains("has lost commits")
    });
    assert_eq!(pair.prints("submit -c 'echo {}' y"), "y\n");
}
