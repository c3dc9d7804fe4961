//! Decides which machines to ask for and which requests to withdraw, from facts alone.
//!
//! A pool's machines are numbered from 1 to the most that it may have, and a number is asked for
//! only while it is free. So no lost answer or restart can make more than that.

use std::collections::{BTreeMap, BTreeSet};

use super::{Request, State};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The machines up to this number stay while they are idle.
    pub least: u32,
    pub most: u32,
}

pub struct Facts<'a> {
    /// Each with its machine's number.
    pub requests: &'a [(u32, Request)],
    /// The machines whose agents are at work.
    pub joined: &'a BTreeSet<u32>,
    /// How many more nodes could start a task now.
    pub wanted: u32,
    /// The most that were of late. A place in a queue is not given up for a short lull.
    pub lately_wanted: u32,
    /// Fewer after a failure.
    pub may_ask: u32,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub ask: Vec<u32>,
    pub withdraw: Vec<Request>,
    /// The requests that stand and have not joined, by number.
    pub coming: Vec<Request>,
}

pub fn plan(limits: Limits, facts: &Facts) -> Plan {
    let mut plan = Plan::default();
    let mut live = Vec::from_iter(facts.requests.iter().filter(|(_, one)| !one.has_ended()));
    live.sort_by_key(|(number, request)| (*number, request.state));
    let mut first = BTreeMap::new();
    for (number, request) in live {
        if !first.contains_key(number) {
            first.insert(*number, request);
        } else if request.state != State::Ending {
            plan.withdraw.push(request.clone());
        }
    }
    for (&number, &request) in &first {
        let is_needed = number <= limits.least
            || (number <= limits.most && plan.coming.len() < facts.lately_wanted as usize);
        match request.state {
            _ if facts.joined.contains(&number) => {}
            State::Waiting if !is_needed => plan.withdraw.push(request.clone()),
            State::Waiting | State::Running => plan.coming.push(request.clone()),
            State::Ending | State::Succeeded | State::Failed => {}
        }
    }
    // A node counts even if its provider fails to list it.
    let taken: BTreeSet<u32> = first.keys().chain(facts.joined).copied().collect();
    let room = (limits.most as usize).saturating_sub(taken.len()).min(facts.may_ask as usize);
    for number in (1..=limits.most).filter(|number| !taken.contains(number)).take(room) {
        if number > limits.least && plan.coming.len() + plan.ask.len() >= facts.wanted as usize {
            break;
        }
        plan.ask.push(number);
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    /// What is asked for, and the positions of the requests that are withdrawn.
    fn decide(
        (least, most): (u32, u32),
        requests: &[(u32, State)],
        joined: &[u32],
        wanted: u32,
    ) -> (Vec<u32>, Vec<usize>) {
        let request = |(index, &(number, state)): (usize, &(u32, State))| {
            let (name, words) = Default::default();
            (number, Request { name, id: index.to_string(), state, words })
        };
        let requests = &Vec::from_iter(requests.iter().enumerate().map(request));
        let joined = &joined.iter().copied().collect();
        let facts = Facts { requests, joined, wanted, lately_wanted: wanted, may_ask: u32::MAX };
        let Plan { ask, withdraw, .. } = plan(Limits { least, most }, &facts);
        (ask, withdraw.iter().map(|request| request.id.parse().unwrap()).collect())
    }

    #[test]
    fn nothing_is_asked_while_nothing_could_run() {
        assert_eq!(decide((0, 5), &[], &[], 0), (vec![], vec![]));
    }

    #[test]
    fn what_is_on_its_way_is_not_asked_again() {
        let requests = [(1, Running), (2, Running), (4, Waiting), (3, Failed)];
        assert_eq!(decide((0, 9), &requests, &[1], 4), (vec![3, 5], vec![]));
    }

    #[test]
    fn every_machine_counts_towards_the_most() {
        // One is ending, one is not listed, and one is from a run that allowed more.
        assert_eq!(decide((0, 4), &[(1, Ending), (7, Running)], &[2, 7], 99), (vec![3], vec![]));
    }

    #[test]
    fn requests_that_wait_in_vain_and_duplicates_are_withdrawn() {
        let requests = [(1, Waiting), (1, Running), (2, Waiting), (3, Waiting), (4, Running)];
        assert_eq!(decide((0, 9), &requests, &[1], 1), (vec![], vec![0, 3]));
    }

    #[test]
    fn the_least_are_kept_without_work_and_count_towards_it() {
        assert_eq!(decide((2, 9), &[(2, Waiting)], &[], 0), (vec![1], vec![]));
        assert_eq!(decide((2, 9), &[], &[], 3), (vec![1, 2, 3], vec![]));
    }
}
