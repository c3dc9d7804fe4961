//! The coordinator's real knowledge of copies, with nodes that fetch, keep, lie, stall and die.
//!
//! Bytes are only counted, and a copy is right or wrong as a whole. After the faults comes a calm, in
//! which every fetch must end with the right bytes, or with the truth that no copy is left.

mod fleet;
mod kept;
mod node;

use cluster_coordinator::copies::KeptNews;

use self::fleet::{Fleet, MEGABYTE, blob};
use crate::for_each_seed;

/// Every node fetches a blob of the spool. Returns the copies that left it, and the seconds taken.
fn broadcast(fleet: &mut Fleet, megabytes: u64) -> (f64, f64) {
    let shared = fleet.add_to_spool(megabytes * MEGABYTE);
    let (began, sent) = (fleet.now, fleet.sent_from_spool);
    for node in 0..fleet.nodes.len() {
        fleet.want(node, shared);
        fleet.tick();
    }
    fleet.finish();
    assert!(fleet.nodes.iter().all(|node| node.cache.get(&shared) == Some(&true)));
    let copies = (fleet.sent_from_spool - sent) as f64 / (megabytes * MEGABYTE) as f64;
    (copies, (fleet.now - began).as_secs_f64())
}

#[test]
fn one_file_reaches_many_nodes_in_a_few_times_the_time_of_one_copy() {
    // One copy takes 10 s.
    for (nodes, most_seconds) in [(8, 13.0), (100, 35.0)] {
        let (copies, seconds) = broadcast(&mut Fleet::new(0, nodes), 1_000);
        assert!(copies < 1.2 && seconds < most_seconds, "{nodes}: {copies} copies, {seconds} s");
    }
}

#[test]
fn a_slow_node_holds_up_no_other_wherever_it_is_in_the_chain() {
    for slow in 0..8 {
        let mut fleet = Fleet::new(0, 8);
        fleet.nodes[slow].bytes_per_tick /= 20;
        let (copies, _) = broadcast(&mut fleet, 1_000);
        let others = (0..8).filter(|node| *node != slow);
        let last = others.map(|node| fleet.nodes[node].last_whole).max().unwrap();
        assert!(copies <= 3.0 && last.as_secs() < 35, "{slow}: {copies} copies, {last:?}");
    }
}

#[test]
fn a_source_that_is_alive_and_holds_back_the_last_byte_is_passed_over() {
    let mut fleet = Fleet::new(0, 4);
    let (shared, kept) = (fleet.add_to_spool(MEGABYTE), fleet.make(0, MEGABYTE));
    for (node, blob) in [(0, shared), (1, kept)] {
        fleet.want(node, blob);
        fleet.finish();
    }
    fleet.nodes[0].stops_at = Some(MEGABYTE - 1);
    for (node, blob) in [(2, shared), (3, kept)] {
        let began = fleet.now;
        fleet.want(node, blob);
        fleet.finish();
        assert_eq!(fleet.nodes[node].cache.get(&blob), Some(&true));
        assert!((10..30).contains(&(fleet.now - began).as_secs()), "{:?}", fleet.now - began);
    }
}

#[test]
fn nodes_that_cannot_reach_each_other_soon_stop_trying() {
    let mut fleet = Fleet::new(0, 8);
    fleet.nodes.iter_mut().for_each(|node| node.is_walled_in = true);
    let rounds = [(); 4].map(|()| broadcast(&mut fleet, 10));
    assert!(rounds.iter().all(|(copies, seconds)| *copies == 8.0 && *seconds < 6.0), "{rounds:?}");
    assert!(rounds[3].1 < 1.5, "{rounds:?}");
}

#[test]
fn a_kept_file_gets_through_a_firewall_and_outlasts_a_node_that_leaves_and_a_restart() {
    let mut fleet = Fleet::new(0, 3);
    fleet.nodes.iter_mut().for_each(|node| node.is_walled_in = true);
    let [relayed, handed_on, lost] = [0, 0, 2].map(|node| fleet.make(node, 50 * MEGABYTE));
    fleet.want(1, relayed);
    fleet.finish();
    fleet.restart_coordinator();
    fleet.finish();
    fleet.leave(0);
    fleet.finish();
    assert_eq!(
        (fleet.spool.iter().collect::<Vec<_>>(), &fleet.news[..]),
        (vec![&handed_on], &[][..])
    );
    fleet.nodes[2].cache.clear();
    fleet.kill(2);
    fleet.finish();
    assert_eq!(fleet.news, [KeptNews::Lost(blob(lost))]);
}

#[test]
fn under_any_faults_every_fetch_ends_right_and_only_what_is_needed_stays_pinned() {
    for_each_seed(0..150, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(seed, random.usize(2..10));
        fleet.add_to_spool(MEGABYTE);
        for _ in 0..150 {
            let (node, size) = (random.usize(..fleet.nodes.len()), random.u64(1..200) * MEGABYTE);
            let recent = fleet.sizes.len() - 1 - random.usize(..fleet.sizes.len().min(4));
            match random.u8(..32) {
                0 => drop(fleet.add_to_spool(size)),
                1..=3 => drop(fleet.make(node, size)),
                4 => fleet.release(recent),
                5 => fleet.pull(recent),
                6 => fleet.kill(node),
                7 => fleet.leave(node),
                8 => fleet.disconnect(node),
                9 => fleet.nodes[node].is_frozen ^= true,
                10 => fleet.nodes[node].is_walled_in ^= true,
                11 => fleet.nodes[node].bytes_per_tick = random.u64(1..10) * MEGABYTE,
                12 => fleet.nodes[node].spoil(recent),
                13 => drop(fleet.nodes[node].cache.remove(&recent)),
                14 if random.u8(..4) == 0 => fleet.restart_coordinator(),
                _ => fleet.want(node, recent),
            }
            (0..random.u8(..12)).for_each(|_| fleet.tick());
        }
        fleet.nodes.iter_mut().for_each(|node| node.is_frozen = false);
        fleet.finish();
        fleet.check_calm();
    });
}
