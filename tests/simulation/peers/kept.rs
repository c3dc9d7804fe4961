//! Orders of events, too rare for the seeds, after which a run must still hear of a kept file.

use std::time::Duration;

use cluster_coordinator::copies::{
    Contact, Copies, ExchangeId, KeptNews, PeerEvent, PullEnd, TicketId,
};

use super::fleet::blob;

fn connect(copies: &mut Copies, exchange: u64, name: &str) {
    let contact = Contact { name: name.into(), key: None, address: None, on_loopback: false };
    copies.on_opened(ExchangeId(exchange), contact);
}

fn turn(copies: &mut Copies) -> Vec<KeptNews> {
    copies.settle(true);
    copies.check_invariants();
    copies.take_news()
}

/// Only `maker` has blob 0, which it is sending to the spool with ticket 1.
fn pulling() -> Copies {
    let mut copies = Copies::default();
    connect(&mut copies, 1, "maker");
    copies.on_made("maker", blob(0), 1);
    copies.keep(blob(0), 1, false);
    copies.pull(blob(0), false);
    assert_eq!(turn(&mut copies), []);
    copies
}

#[test]
fn a_pull_counts_although_its_node_was_lost_while_it_was_being_stored() {
    let mut copies = pulling();
    copies.on_node_lost("maker");
    copies.settle(true);
    copies.on_stored(blob(0));
    copies.on_pull_ended(TicketId(1), PullEnd::Whole);
    assert_eq!(turn(&mut copies), [KeptNews::Pulled(blob(0))]);
}

#[test]
fn a_node_that_joins_just_as_a_file_is_missed_only_delays_the_news() {
    for has_it in [false, true] {
        let mut copies = pulling();
        copies.on_node_lost("maker");
        copies.settle(true);
        copies.expect_exchange("new".into());
        assert_eq!(copies.take_news(), []);
        connect(&mut copies, 2, "new");
        let unpinned = Vec::from_iter(has_it.then(|| blob(0)));
        copies.on_event(ExchangeId(2), PeerEvent::Cached { pinned: vec![], unpinned, last: true });
        copies.settle(true);
        copies.on_pull_ended(TicketId(2), PullEnd::Whole);
        let news = if has_it { KeptNews::Pulled } else { KeptNews::Lost };
        assert_eq!(turn(&mut copies), [news(blob(0))]);
    }
}

#[test]
fn a_pull_that_finds_no_room_says_so_and_is_tried_again() {
    let mut copies = pulling();
    assert!(!copies.lacks_room_for(blob(0)));
    copies.on_pull_ended(TicketId(1), PullEnd::NoRoom);
    assert_eq!(turn(&mut copies), []);
    assert!(copies.lacks_room_for(blob(0)));
    copies.advance(Duration::from_secs(10));
    assert!(!copies.lacks_room_for(blob(0)));
    copies.on_pull_ended(TicketId(2), PullEnd::Whole);
    assert_eq!(turn(&mut copies), [KeptNews::Pulled(blob(0))]);
}

#[test]
fn a_node_that_leaves_hands_on_each_of_very_many_files_and_one_kept_meanwhile() {
    const COUNT: usize = 20_000;
    let mut copies = Copies::default();
    connect(&mut copies, 1, "maker");
    (0..=COUNT).for_each(|number| copies.on_made("maker", blob(number), 1));
    (0..COUNT).for_each(|number| copies.keep(blob(number), 1, false));
    copies.on_leaving("maker");
    let mut pulled = 0;
    while copies.has_exchange("maker") {
        let effects = copies.settle(true);
        let tickets = Vec::from_iter(effects.orders.into_values().flat_map(|it| it.tickets));
        assert!(!tickets.is_empty() || !effects.closed.is_empty(), "it stalls after {pulled}");
        if pulled == 0 {
            copies.keep(blob(COUNT), 1, false);
        }
        pulled += tickets.len();
        tickets.iter().for_each(|it| copies.on_pull_ended(TicketId(it.number), PullEnd::Whole));
    }
    assert_eq!((pulled, turn(&mut copies)), (COUNT + 1, vec![]));
}
