//! `cluster broadcast`.

use super::*;

#[test]
fn every_node_answers_even_with_every_slot_busy() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.prints(&format!("submit --detach -c {GATED} a b"));
    fleet.await_starts(2);
    let printed = fleet.prints("broadcast 'echo $CLUSTER_NODE; printf end'");
    assert_eq!(sorted(&printed), ["node1: end", "node1: node1", "node2: end", "node2: node2"]);
}

#[test]
fn a_label_chooses_the_nodes() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.add_agent("fast", "--slots 1 --label ssd");
    assert_eq!(fleet.prints("broadcast --require ssd echo 'a  $b'"), "fast: a  $b\n");
    fleet.exits(1, "broadcast --require gpu true").says("gpu");
}

#[test]
fn nodes_that_fail_or_do_not_answer_are_named() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let failed = fleet.exits(1, "broadcast 'test $CLUSTER_NODE = node1'");
    assert!(!failed.says("node node2 failed: exit code 1").stderr.contains("node1"));
    fleet.agent("node1").signal(Signal::STOP);
    fleet.exits(1, "broadcast --timeout 0.5 true").says("node node1 did not answer");
}
