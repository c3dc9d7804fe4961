//! The release knows one address, and works there whichever coordinator leads.

use super::*;
use crate::harness::pair::Pair;

#[test]
#[ignore = "needs PostgreSQL and MinIO, and builds the last release"]
fn the_releases_agent_and_client_work_at_their_address_when_it_is_a_standbys() {
    let mut pair = Pair::start();
    let token = pair.prints("token create --role agent");
    pair.use_binary(release());
    let mut agent = pair.line(&format!("agent --name node1 --slots 1 --join {}", token.trim()));
    let agent = Process::spawn(agent.env("CLUSTER_HOME", pair.home().with_file_name("node1")));
    let submit = pair.begin(&format!("submit -k -c {GATED} a b"));
    pair.await_starts(1);

    pair.heads[0].stop(Signal::KILL);
    pair.await_takeover_by(1);
    pair.start_head(0);
    pair.await_standby();
    save_inputs(&pair, "word");
    let files = pair.begin(&format!("submit {CAPITALS} small large"));
    pair.await_node("node1");

    // Only the standby can tell them that this leader is gone.
    pair.heads[1].process().signal(Signal::STOP);
    pair.await_takeover_by(0);
    pair.await_node("node1");

    let logged = agent.stderr().len();
    pair.postgres.stop();
    eventually("a dial has run out of time", || agent.stderr()[logged..].contains("cannot reach"));
    pair.postgres.resume();
    pair.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    ended(files, 0);
    assert_capitals(&pair, "word");
    assert_eq!(pair.started_items(), ["a", "b"]);
}
