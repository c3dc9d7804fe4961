//! What a member knows of which coordinator leads, and the list of them all that it keeps on disk.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
};
use tonic::{Status, Streaming, transport::Channel};

use super::tcp::Answerer;
use crate::{
    pb::{self, coordinators_client::CoordinatorsClient},
    tls::{Address, Credentials},
};

/// A deposed leader falls silent within seconds. So if for this long an earlier epoch answers, and
/// not even a standby of the latest, the store has been replaced, as by a return to SQLite.
const EARLIER_EPOCH_DOUBTED: Duration = Duration::from_secs(20);
const MOST_COORDINATORS: usize = 64;

#[derive(Debug)]
pub(super) struct KnownLeadership {
    state: watch::Sender<State>,
    identity_dir: Option<PathBuf>,
    /// The list as this process last left it on disk.
    saved: Mutex<Vec<Address>>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// Its epoch is 0 until any is known, and for a coordinator with a store of its own.
    latest: pb::Leadership,
    /// Since when the only coordinator to answer has had an earlier epoch.
    doubting_since: Option<Instant>,
}

impl State {
    /// Says whether anything has changed.
    fn learn(&mut self, mut heard: pb::Leadership, from: Answerer) -> bool {
        if heard.epoch < self.latest.epoch {
            return false;
        }
        self.doubting_since = None;
        heard.coordinators.truncate(MOST_COORDINATORS);
        // A standby may have lost the database long ago, and its own list would then hide another.
        if heard.epoch == self.latest.epoch {
            if heard.leader.is_empty() {
                heard.leader.clone_from(&self.latest.leader);
            }
            if from == Answerer::Standby {
                heard.coordinators.clone_from(&self.latest.coordinators);
            }
        }
        let is_news = heard != self.latest;
        self.latest = heard;
        is_news
    }

    fn may_follow(&mut self, epoch: u64, now: Instant) -> bool {
        if epoch < self.latest.epoch {
            if now - *self.doubting_since.get_or_insert(now) < EARLIER_EPOCH_DOUBTED {
                return false;
            }
            self.latest = pb::Leadership::default();
        }
        self.doubting_since = None;
        true
    }

    pub fn leader(&self) -> Option<Address> {
        self.latest.leader.parse().ok()
    }

    /// All but the leader.
    pub fn others(&self) -> impl Iterator<Item = (Address, &pb::Coordinator)> {
        let all = self.latest.coordinators.iter();
        let others = all.filter(|other| other.address != self.latest.leader);
        others.filter_map(|other| Some((other.address.parse().ok()?, other)))
    }

    /// The likeliest to lead come first.
    fn addresses(&self) -> Vec<Address> {
        let mut others: Vec<_> = self.others().collect();
        others.sort_by_key(|(_, other)| other.is_away);
        self.leader().into_iter().chain(others.into_iter().map(|(address, _)| address)).collect()
    }
}

impl KnownLeadership {
    pub fn new(identity_dir: Option<PathBuf>) -> Self {
        Self { state: watch::Sender::default(), identity_dir, saved: Mutex::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub fn epoch(&self) -> u64 {
        self.state.borrow().latest.epoch
    }

    pub fn latest(&self) -> Option<pb::Leadership> {
        Some(self.state.borrow().latest.clone()).filter(|latest| latest.epoch > 0)
    }

    pub fn learn(&self, heard: pb::Leadership, from: Answerer) {
        self.state.send_if_modified(|state| state.learn(heard, from));
    }

    /// Learns all that a coordinator says, until it stops.
    pub async fn learn_from(&self, mut stream: Streaming<pb::Leadership>, from: Answerer) {
        while let Ok(Some(heard)) = stream.message().await {
            self.learn(heard, from);
        }
    }

    /// Whether to work for a leader that has just answered with this epoch.
    pub fn may_follow(&self, epoch: u64) -> bool {
        let mut may = false;
        self.state.send_if_modified(|state| {
            let before = state.latest.epoch;
            may = state.may_follow(epoch, Instant::now());
            state.latest.epoch != before
        });
        may
    }

    pub async fn superseded(&self, epoch: u64) {
        self.subscribe().wait_for(|state| state.latest.epoch > epoch).await.ok();
    }

    /// The likeliest to lead come first. They are from the disk until a coordinator has named any.
    pub fn addresses(&self) -> Vec<Address> {
        let named = self.state.borrow().addresses();
        match &self.identity_dir {
            Some(dir) if named.is_empty() => Credentials::coordinators(dir),
            _ => named,
        }
    }

    pub async fn save(&self) {
        let Some(dir) = self.identity_dir.clone() else { return };
        let mut saved = self.saved.lock().await;
        let named = self.state.borrow().addresses();
        if !named.is_empty() && named != *saved {
            saved.clone_from(&named);
            spawn_blocking(move || Credentials::save_coordinators(&dir, &named)).await.ok();
        }
    }
}

/// What the coordinator on a channel knows now, and the stream of what it will.
pub(super) async fn watch(
    channel: Channel,
) -> Result<(pb::Leadership, Streaming<pb::Leadership>), Status> {
    let mut client = CoordinatorsClient::new(channel);
    let mut stream = client.watch_leadership(pb::WatchLeadershipRequest {}).await?.into_inner();
    let first = stream.message().await?;
    Ok((first.ok_or_else(|| Status::unavailable("the coordinator is stopping"))?, stream))
}

#[cfg(test)]
mod tests {
    use super::{Answerer::*, *};

    fn led_by(leader: &str, epoch: u64) -> pb::Leadership {
        let coordinators = [("a:1", true), ("b:1", false), ("c:1", false), ("not one", false)]
            .map(|(address, is_away)| pb::Coordinator {
                address: address.into(),
                version: String::new(),
                is_away,
            })
            .into();
        pb::Leadership { epoch, leader: leader.into(), coordinators }
    }

    #[test]
    fn the_latest_epochs_leader_is_tried_first_and_those_that_are_away_last() {
        let mut state = State::default();
        assert!(state.learn(led_by("c:1", 5), Leader));
        assert!(!state.learn(led_by("b:1", 4), Leader) && !state.learn(led_by("", 5), Standby));
        let order: Vec<_> = state.addresses().iter().map(Address::to_string).collect();
        assert_eq!(order, ["c:1", "b:1", "a:1"]);
    }

    #[test]
    fn an_earlier_epoch_is_followed_only_once_no_later_one_has_answered_for_long() {
        let (mut state, start) = (State::default(), Instant::now());
        state.learn(led_by("b:1", 5), Leader);
        assert!(!state.may_follow(4, start) && state.may_follow(5, start));
        let later = start + EARLIER_EPOCH_DOUBTED;
        assert!(!state.may_follow(4, later));
        assert!(state.may_follow(0, later + EARLIER_EPOCH_DOUBTED));
        assert!(state.learn(led_by("a:1", 1), Leader));
    }

    #[test]
    fn a_store_that_was_left_behind_is_not_followed_while_a_standby_waits_for_its_database() {
        let (mut state, start) = (State::default(), Instant::now());
        state.learn(led_by("b:1", 5), Leader);
        for round in 0..3 {
            assert!(!state.may_follow(0, start + round * EARLIER_EPOCH_DOUBTED));
            state.learn(led_by("", 5), Standby);
        }
    }

    #[test]
    fn within_an_epoch_only_the_leader_changes_the_list() {
        let mut state = State::default();
        state.learn(led_by("b:1", 5), Standby);
        let mut shorter = led_by("b:1", 5);
        shorter.coordinators.truncate(2);
        assert!(!state.learn(shorter.clone(), Standby));
        assert_eq!(state.addresses().len(), 3);
        assert!(state.learn(shorter, Leader));
        assert_eq!(state.addresses().len(), 2);
    }
}
