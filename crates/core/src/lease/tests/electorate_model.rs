//! Every order of events between real electorates whose files differ.
//!
//! In one step a node hears any of the others' current heartbeats, acts, and forgets them. Leases enter as
//! one request under the first set, whose promises never end: it stands for a holder that lags.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stateright::{Model, Property};

use super::file::keys;
use super::{key, refute, secs, verify};
use crate::lease::VoterSet;
use crate::lease::electorate::{Electorate, Stance, Vote};
use crate::time::Instant;

const ONE_SET: &str = "one set is chosen for each step";
const NO_OVERLAP: &str = "no set is chosen two steps after a live lease's";
/// Longer than any wait between bids.
const LONG: Duration = secs(100);
const FOR_EVER: Duration = secs(1_000_000);

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const D: usize = 3;
const E: usize = 4;

/// One file removes D and the other adds E. {A, B} and {C, D, E} would both be majorities.
const FOUR: Steps = Steps {
    first: &[A, B, C, D],
    files: &[&[A, B, C], &[A, B, C], &[A, B, C, D, E], &[A, B, C, D, E]],
    edit: Some((B, &[A, B, C, D, E])),
    bidders: &[C],
    bids: 1,
    crash: false,
    late_heartbeat: false,
    lease: false,
    last_step: 1,
    bug: None,
};
const THREE: Steps = Steps {
    first: &[A, B, C],
    files: &[&[A, B], &[A, B], &[A, B, C, D]],
    edit: Some((B, &[A, B, C, D])),
    ..FOUR
};
const DUEL: Steps = Steps { bidders: &[A, B, C], bids: 2, ..THREE };
const CRASH: Steps = Steps { crash: true, bidders: &[A, C], bids: 2, ..THREE };
const LATE: Steps = Steps { late_heartbeat: true, ..THREE };
/// D is added, then C is removed.
const REPLACE: Steps = Steps {
    files: &[&[A, B, D], &[A, B, D], &[A, B, D], &[A, B, D]],
    edit: None,
    bids: 0,
    crash: true,
    lease: true,
    last_step: 2,
    ..THREE
};

#[test]
fn four_voters_with_two_files_agree_on_one_step() {
    verify(FOUR);
}

#[test]
fn voters_that_outbid_each_other_agree_on_one_step() {
    verify(DUEL);
}

#[test]
fn voters_agree_on_one_step_across_a_crash() {
    verify(CRASH);
}

#[test]
fn voters_agree_on_one_step_despite_a_late_heartbeat() {
    verify(LATE);
}

#[test]
fn leases_under_sets_two_steps_apart_never_overlap() {
    verify(REPLACE);
}

#[test]
fn a_step_without_agreement_is_caught() {
    refute(Steps { bug: Some(Bug::StepWithoutAgreement), ..FOUR }, ONE_SET);
}

#[test]
fn a_stance_that_is_not_stored_is_caught() {
    refute(Steps { bug: Some(Bug::StanceNotStored), ..CRASH }, ONE_SET);
}

#[test]
fn a_step_that_does_not_wait_for_old_promises_is_caught() {
    refute(Steps { bug: Some(Bug::NoWaitForPromises), ..REPLACE }, NO_OVERLAP);
}

#[test]
fn a_grant_for_the_previous_set_is_caught() {
    refute(Steps { bug: Some(Bug::GrantForThePreviousSet), ..REPLACE }, NO_OVERLAP);
}

/// The bounds of one search.
#[derive(Clone, Copy)]
struct Steps {
    first: &'static [usize],
    /// The voters in each node's file. Any further node is taken to be running.
    files: &'static [&'static [usize]],
    /// A node whose file may change, once.
    edit: Option<(usize, &'static [usize])>,
    /// Who may bid after waiting, and how often in all. A's first bid needs no wait.
    bidders: &'static [usize],
    bids: u8,
    /// Whether any one node may crash once, with a write under way or not.
    crash: bool,
    /// Whether any one heartbeat may arrive at any later time, and repeatedly.
    late_heartbeat: bool,
    lease: bool,
    last_step: u64,
    bug: Option<Bug>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    StepWithoutAgreement,
    StanceNotStored,
    NoWaitForPromises,
    GrantForThePreviousSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    nodes: Vec<Arc<Member>>,
    chosen: Arc<BTreeSet<VoterSet>>,
    late: Option<(usize, Vote)>,
    bids: u8,
    crashed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Member {
    electorate: Electorate,
    file: &'static [usize],
    disk: Stance,
    granted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// `from` has a bit for each node heard. With `late`, the delayed heartbeat is heard as well.
    Hear {
        from: u8,
        late: bool,
        then: Then,
    },
    Learn {
        from: usize,
    },
    Edit,
    Delay,
    Crash,
    Grant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Then {
    Store,
    BidAndStore,
    /// The write stays under way, until the node's next step or its crash.
    Dawdle,
}

impl Model for Steps {
    type State = State;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<State> {
        let nodes = self.files.iter().enumerate().map(|(number, file)| {
            let mut electorate = Electorate::new(key(number), None, Instant::ZERO, Instant::ZERO);
            electorate.adopt(self.first_set(), Instant::ZERO);
            let disk = electorate.stance().cloned().unwrap();
            let mut member = Member { electorate, file, disk, granted: false };
            self.start(number, &mut member);
            Arc::new(member)
        });
        let chosen = Arc::new([self.first_set()].into());
        vec![State { nodes: nodes.collect(), chosen, late: None, bids: 0, crashed: false }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<(usize, Step)>) {
        let is_writing = |node: &Arc<Member>| node.electorate.stance() != Some(&node.disk);
        let may_dawdle = self.crash && !state.crashed && !state.nodes.iter().any(is_writing);
        for (number, node) in state.nodes.iter().enumerate() {
            if node.set().step == self.last_step {
                continue;
            }
            let mut add = |allowed: bool, step| actions.extend(allowed.then_some((number, step)));
            for from in (0..1 << state.nodes.len()).filter(|from| from >> number & 1 == 0) {
                let late = state.late.is_some_and(|late| late.0 != number && from >> late.0 & 1 == 0);
                for late in [false, true].into_iter().take(1 + usize::from(late)) {
                    let hear = |then| Step::Hear { from, late, then };
                    add(true, hear(Then::Store));
                    add(state.bids < self.bids && self.bidders.contains(&number), hear(Then::BidAndStore));
                    add(may_dawdle, hear(Then::Dawdle));
                }
            }
            for (from, other) in state.nodes.iter().enumerate() {
                add(other.set() > node.set() && other.set().step < self.last_step, Step::Learn { from });
            }
            add(self.edit.is_some_and(|edit| edit.0 == number && edit.1 != node.file), Step::Edit);
            add(self.late_heartbeat && state.late.is_none(), Step::Delay);
            add(self.crash && !state.crashed, Step::Crash);
            add(self.lease && !node.granted && self.first.contains(&number), Step::Grant);
        }
    }

    fn next_state(&self, before: &State, (number, step): (usize, Step)) -> Option<State> {
        let mut state = before.clone();
        let node = Arc::make_mut(&mut state.nodes[number]);
        match step {
            Step::Hear { from, late, then } => {
                let current = before.nodes.iter().enumerate().filter(|(other, _)| from >> other & 1 == 1);
                let votes = current.map(|(other, member)| (other, member.electorate.vote()));
                self.hear(number, node, &votes.chain(before.late.filter(|_| late)).collect::<Vec<_>>(), then);
                state.bids += u8::from(then == Then::BidAndStore);
            }
            Step::Learn { from } => {
                node.electorate.adopt(before.nodes[from].set().clone(), self.promised_until(node));
                self.store(node);
            }
            Step::Edit => {
                node.file = self.edit?.1;
                node.electorate.set_wish(keys(node.file.iter().copied()));
            }
            Step::Delay => state.late = Some((number, node.electorate.vote())),
            Step::Crash => {
                self.start(number, node);
                state.crashed = true;
            }
            Step::Grant => {
                let previous = self.bug == Some(Bug::GrantForThePreviousSet) && node.set().step == 1;
                node.granted = previous || node.electorate.admits(self.first_set().id());
            }
        }
        if step != Step::Delay && *node == *before.nodes[number] {
            return None;
        }
        if !state.chosen.contains(node.set()) {
            Arc::make_mut(&mut state.chosen).insert(node.set().clone());
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let one_set = Property::always(ONE_SET, |_, state: &State| {
            state.chosen.iter().zip(0..).all(|(set, step)| set.step == step)
        });
        if self.lease {
            return vec![
                one_set,
                Property::always(NO_OVERLAP, |model: &Self, state| {
                    !model.is_leased(state) || state.step() < 2
                }),
                Property::sometimes("a lease spans one step", |model: &Self, state| {
                    model.is_leased(state) && state.step() == 1
                }),
                Property::sometimes("two steps are taken", |_, state: &State| state.step() == 2),
            ];
        }
        vec![
            one_set,
            Property::sometimes("a voter is added", |model: &Self, state: &State| {
                state.chosen.iter().any(|set| set.keys.len() > model.first.len())
            }),
            Property::sometimes("a voter is removed", |model: &Self, state: &State| {
                state.chosen.iter().any(|set| set.keys.len() < model.first.len())
            }),
        ]
    }
}

impl Steps {
    fn start(&self, number: usize, node: &mut Member) {
        let stored = Some(node.disk.clone());
        node.electorate = Electorate::new(key(number), stored, self.promised_until(node), Instant::ZERO);
        node.electorate.set_wish(keys(node.file.iter().copied()));
        self.forget_votes(node);
    }

    fn hear(&self, number: usize, node: &mut Member, votes: &[(usize, Vote)], then: Then) {
        for (from, vote) in votes {
            node.electorate.handle_vote(key(*from), *vote);
        }
        let (live, ready) = (keys(votes.iter().map(|vote| vote.0).chain([number])), keys(A..=E));
        let mut chosen = node.electorate.advance(&live, &ready, Instant::ZERO);
        if chosen.is_none() && then == Then::BidAndStore {
            chosen = node.electorate.advance(&live, &ready, Instant::ZERO + LONG);
        }
        if self.bug == Some(Bug::StepWithoutAgreement) {
            let change = (&keys(node.file.iter().copied()) ^ &node.set().keys).pop_first();
            chosen = change.map(|toggle| node.set().toggle(toggle));
        }
        if let Some(set) = chosen {
            node.electorate.adopt(set, self.promised_until(node));
        }
        if then != Then::Dawdle {
            self.store(node);
        }
        self.forget_votes(node);
    }

    fn store(&self, node: &mut Member) {
        if self.bug != Some(Bug::StanceNotStored) {
            node.disk = node.electorate.stance().cloned().unwrap();
        }
        node.electorate.handle_stored();
    }

    /// States that differ only in what was last heard are then one state.
    fn forget_votes(&self, node: &mut Member) {
        let blank = Electorate::new(key(A), None, Instant::ZERO, Instant::ZERO).vote();
        (0..self.files.len()).for_each(|from| node.electorate.handle_vote(key(from), blank));
    }

    fn promised_until(&self, node: &Member) -> Instant {
        let waits = node.granted && self.bug != Some(Bug::NoWaitForPromises);
        Instant::ZERO + FOR_EVER * waits.into()
    }

    fn is_leased(&self, state: &State) -> bool {
        let granted = keys((0..state.nodes.len()).filter(|number| state.nodes[*number].granted));
        self.first_set().has_majority(|key| granted.contains(key))
    }

    fn first_set(&self) -> VoterSet {
        VoterSet { generation: 0, step: 0, keys: keys(self.first.iter().copied()) }
    }
}

impl State {
    fn step(&self) -> u64 {
        self.chosen.last().map_or(0, |set| set.step)
    }
}

impl Member {
    fn set(&self) -> &VoterSet {
        self.electorate.set().expect("every node starts with a set")
    }
}
