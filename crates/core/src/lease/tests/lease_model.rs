//! Every order of events between two real claimants and real voters, for one address.
//!
//! A message once sent can be delivered at any later point, any number of times, or never. Time moves only
//! between a few instants, which sit on the edges of a ticket and of a lease. The claimants' clocks are as
//! slow, and their kernels' ticks as late, as `Timing` allows for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use stateright::{Model, Property};

use super::kernel::{Clock, Kernel, without_drift_margin};
use super::{LEASE, key, ms, refute, verify, vip};
use crate::key::{PeerId, RunId};
use crate::lease::claimant::{Claimant, Jury};
use crate::lease::lengths::Lengths;
use crate::lease::voter::Voter;
use crate::lease::voter_set::SetId;
use crate::lease::{Action, Message, Timing};
use crate::time::Instant;

const ONE_HOLDER: &str = "at most one gate is open";
/// A whole number of ticks, and later than any stored lease.
const START: Duration = ms(1000);
/// Still inside a ticket that began at zero, on the slow clock.
const LATE: Duration = ms(47);

/// The first claimant's second request renews, or claims again after it has handed over.
const RENEWAL: Leases = Leases {
    voters: 1,
    instants: &[ms(0), LATE, LEASE],
    asks: [2, 1],
    hand_over: true,
    restart: false,
    stored: LEASE,
    bug: None,
};
/// The voter must store a longer length before it grants, and may restart at any point.
const RESTART: Leases = Leases { asks: [1, 1], restart: true, stored: ms(40), ..RENEWAL };
const MAJORITY: Leases = Leases { voters: 3, asks: [1, 1], hand_over: false, ..RENEWAL };

#[test]
fn renewals_and_releases_never_open_two_gates() {
    verify(RENEWAL);
}

#[test]
fn a_voter_that_stores_and_restarts_never_opens_two_gates() {
    verify(RESTART);
}

#[test]
fn three_voters_never_open_two_gates() {
    verify(MAJORITY);
}

#[test]
fn a_ticket_started_only_at_the_grant_is_caught() {
    refute(Leases { bug: Some(Bug::TicketStartedAtTheGrant), ..RENEWAL }, ONE_HOLDER);
}

#[test]
fn a_release_sent_before_the_gate_shuts_is_caught() {
    refute(Leases { bug: Some(Bug::ReleaseBeforeShutting), ..RENEWAL }, ONE_HOLDER);
}

#[test]
fn a_lease_without_a_margin_for_drift_is_caught() {
    refute(Leases { bug: Some(Bug::NoDriftMargin), ..RENEWAL }, ONE_HOLDER);
}

#[test]
fn a_restart_without_sitting_out_is_caught() {
    refute(Leases { bug: Some(Bug::NoSittingOut), ..RESTART }, ONE_HOLDER);
}

#[test]
fn a_length_granted_before_it_is_stored_is_caught() {
    refute(Leases { bug: Some(Bug::LengthNotStored), ..RESTART }, ONE_HOLDER);
}

#[test]
fn a_minority_taken_for_a_majority_is_caught() {
    refute(Leases { bug: Some(Bug::Minority), ..MAJORITY }, ONE_HOLDER);
}

/// The bounds of one search.
#[derive(Clone, Copy)]
struct Leases {
    voters: usize,
    instants: &'static [Duration],
    /// How many requests each claimant may make.
    asks: [u8; 2],
    /// Whether the first claimant may hand over, once.
    hand_over: bool,
    /// Whether the first voter may restart, once.
    restart: bool,
    /// The length on the voters' disks at first.
    stored: Duration,
    bug: Option<Bug>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    TicketStartedAtTheGrant,
    ReleaseBeforeShutting,
    NoDriftMargin,
    NoSittingOut,
    LengthNotStored,
    Minority,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    instant: usize,
    claimants: [Arc<Asker>; 2],
    voters: Vec<Arc<Granter>>,
    network: Arc<BTreeSet<Packet>>,
    handed_over: bool,
    restarted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Asker {
    claimant: Claimant,
    kernel: Kernel,
    actions: VecDeque<Action>,
    asks_left: u8,
    has_held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Granter {
    voter: Voter,
    disk: BTreeMap<IpAddr, u32>,
}

/// Between a claimant and a voter, by number. The message tells which way it goes.
type Packet = (usize, usize, Message);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Wait,
    /// The claimant claims, or renews, or gives up if its time has run out.
    Ask(usize),
    /// The claimant carries out its oldest action.
    Act(usize),
    HandOver,
    Deliver(Packet),
    Store(usize),
    Restart,
}

impl Model for Leases {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let mut claimant = Claimant::default();
        claimant.set_jury(Some(Jury {
            id: SetId { generation: 0, step: 0, digest: 0 },
            size: if self.bug == Some(Bug::Minority) { 1 } else { self.voters },
            runs: (0..self.voters).map(peer).collect(),
        }));
        let claimants = self.asks.map(|asks_left| {
            let (claimant, kernel) = (claimant.clone(), Kernel::new(true));
            Arc::new(Asker { claimant, kernel, actions: VecDeque::new(), asks_left, has_held: false })
        });
        let disk = BTreeMap::from([(vip(0), self.stored.as_millis() as u32)]);
        let granter = Granter { voter: Voter::new(Lengths::new(&disk, Instant::ZERO)), disk };
        let voters = (0..self.voters).map(|_| Arc::new(granter.clone())).collect();
        vec![State {
            instant: 0,
            claimants,
            voters,
            network: Arc::default(),
            handed_over: false,
            restarted: false,
        }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend((state.instant + 1 < self.instants.len()).then_some(Step::Wait));
        for (number, asker) in state.claimants.iter().enumerate() {
            steps.extend((asker.asks_left > 0).then_some(Step::Ask(number)));
            steps.extend((!asker.actions.is_empty()).then_some(Step::Act(number)));
        }
        let claiming = state.claimants[0].claimant.is_claiming(&vip(0));
        steps.extend((self.hand_over && !state.handed_over && claiming).then_some(Step::HandOver));
        steps.extend((self.restart && !state.restarted).then_some(Step::Restart));
        steps.extend((0..self.voters).filter(|_| self.stored < LEASE).map(Step::Store));
        steps.extend(state.network.iter().cloned().map(Step::Deliver));
    }

    fn next_state(&self, before: &State, step: Step) -> Option<State> {
        let mut state = before.clone();
        let (slow, fast) = self.clocks(&state);
        match step {
            Step::Wait => self.wait(&mut state),
            Step::Ask(number) => state.drive(number, |asker| {
                asker.asks_left -= 1;
                asker.claimant.claim([(vip(0), self.timing())], slow);
                asker.claimant.renew(slow);
                asker.claimant.handle_timeout(slow);
            }),
            Step::Act(number) => self.act(&mut state, number, slow),
            Step::HandOver => {
                state.handed_over = true;
                state.drive(0, |asker| asker.claimant.set_holdable(&BTreeMap::new(), slow));
            }
            Step::Deliver((number, voter, Message::Reply(reply))) => {
                state.drive(number, |asker| asker.claimant.handle_reply(peer(voter), &reply, slow));
            }
            Step::Deliver(packet) => state.deliver_to_voter(packet, fast),
            Step::Store(voter) => {
                let Granter { voter, disk } = Arc::make_mut(&mut state.voters[voter]);
                if self.bug != Some(Bug::LengthNotStored) {
                    *disk = voter.lengths.to_store();
                }
                voter.lengths.handle_stored();
            }
            Step::Restart => {
                state.restarted = true;
                let Granter { voter, disk } = Arc::make_mut(&mut state.voters[0]);
                let started = if self.bug == Some(Bug::NoSittingOut) { Instant::ZERO } else { fast };
                *voter = Voter::new(Lengths::new(disk, started));
            }
        }
        (state != *before).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always(ONE_HOLDER, |model: &Self, state| {
                !(model.holds(state, 0) && model.holds(state, 1))
            }),
            Property::sometimes("one takes over from the other", Self::has_moved),
        ];
        if self.hand_over {
            properties
                .push(Property::sometimes("a hand-over takes no time", |model: &Self, state: &State| {
                    state.instant == 0 && model.has_moved(state)
                }));
        }
        if self.restart {
            properties.push(Property::sometimes(
                "a gate outlives the voter's run",
                |model: &Self, state: &State| {
                    model.holds(state, 0) && !state.voters[0].voter.is_promised(&vip(0))
                },
            ));
        }
        properties
    }
}

impl Leases {
    fn wait(&self, state: &mut State) {
        state.instant += 1;
        let (slow, fast) = self.clocks(state);
        for asker in &mut state.claimants {
            Arc::make_mut(asker).kernel.expire(slow);
        }
        for granter in &mut state.voters {
            let voter = &mut Arc::make_mut(granter).voter;
            voter.handle_timeout(fast);
            voter.take_changes();
        }
    }

    /// A pause between a ticket and its sends looks like a delay in the network, so they are one step.
    fn act(&self, state: &mut State, number: usize, now: Instant) {
        let Asker { kernel, actions, has_held, .. } = Arc::make_mut(&mut state.claimants[number]);
        let sends = match actions.pop_front() {
            Some(Action::Ask { ballot, timing, then }) => {
                kernel.start_ticket(ballot, timing, now);
                then
            }
            Some(Action::Open { ballot, timing, addresses }) => {
                if self.bug == Some(Bug::TicketStartedAtTheGrant) {
                    kernel.start_ticket(ballot, timing, now);
                }
                kernel.open(ballot, timing, &addresses, now);
                *has_held |= kernel.is_open(&vip(0), now);
                Vec::new()
            }
            Some(Action::Shut { addresses, then }) => {
                if self.bug == Some(Bug::ReleaseBeforeShutting) && !then.is_empty() {
                    actions.push_front(Action::Shut { addresses, then: Vec::new() });
                } else {
                    kernel.shut(&addresses);
                }
                then
            }
            _ => Vec::new(),
        };
        let packets = sends.into_iter().map(|send| (number, send.to.run.0 as usize, send.message));
        Arc::make_mut(&mut state.network).extend(packets);
    }

    fn has_moved(&self, state: &State) -> bool {
        state.claimants[0].has_held && self.holds(state, 1)
    }

    fn holds(&self, state: &State, number: usize) -> bool {
        state.claimants[number].kernel.is_open(&vip(0), self.clocks(state).0)
    }

    /// The claimants' clock, and the voters'.
    fn clocks(&self, state: &State) -> (Instant, Instant) {
        let read = |rate| Clock { start: Instant::ZERO + START, rate }.read(self.instants[state.instant]);
        (read(Clock::SLOWEST), read(Clock::TRUE))
    }

    fn timing(&self) -> Timing {
        let timing = Timing::new(LEASE, ms(4)).unwrap();
        if self.bug == Some(Bug::NoDriftMargin) { without_drift_margin(timing) } else { timing }
    }
}

impl State {
    /// Queues what the claimant then wants of the kernel.
    fn drive(&mut self, number: usize, input: impl FnOnce(&mut Asker)) {
        let asker = Arc::make_mut(&mut self.claimants[number]);
        input(asker);
        let actions = std::iter::from_fn(|| asker.claimant.poll_action());
        asker.actions.extend(actions.filter(|action| !matches!(action, Action::Hold(_) | Action::Drop(..))));
    }

    fn deliver_to_voter(&mut self, (claimant, number, message): Packet, now: Instant) {
        let voter = &mut Arc::make_mut(&mut self.voters[number]).voter;
        let from = peer(100 + claimant);
        match message {
            Message::Request(request) => {
                let reply = Message::Reply(voter.handle_request(from, &request, now));
                Arc::make_mut(&mut self.network).insert((claimant, number, reply));
            }
            Message::Release(release) => voter.handle_release(from, &release),
            other => unreachable!("a claimant sent {other:?}"),
        }
        voter.take_changes();
        voter.lengths.take_changed();
    }
}

fn peer(number: usize) -> PeerId {
    PeerId { key: key(number), run: RunId(number as u64) }
}
