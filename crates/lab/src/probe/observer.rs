//! Who answers for a VIP?
//!
//! The observer asks on each host's own cable, so no partition hides a holder from it, and no answer reaches
//! a client and repairs its neighbour cache.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use bowline_linux::sandbox::Tap;

use super::Ticker;
use super::frames::{self, Claim, LANES, TAGS};
use super::timeline::{Answer, Recorder, Timeline};
use crate::switches::Switches;
use crate::wait_until;

pub struct Observer(Ticker<(Asker, Recorder)>);

impl Observer {
    pub(crate) fn start(switches: Arc<Switches>, vips: &[IpAddr], interval: Duration) -> Result<Self> {
        let lane = 1 + switches.observers.fetch_add(1, Ordering::Relaxed) % (LANES - 1);
        let state = (Asker::new(switches, vips, lane)?, Recorder::new(vips, Instant::now()));
        let step = |(asker, recorder): &mut (Asker, Recorder)| {
            // Two answers in one round may be a handover. Asking again at once tells, even for a short overlap.
            if recorder.handle_round(asker.ask()?, Instant::now()) {
                recorder.handle_round(asker.ask()?, Instant::now());
            }
            Ok(())
        };
        Ticker::start(interval, state, step).map(Self)
    }

    /// What has been seen so far.
    pub fn timeline(&self) -> Timeline {
        self.0.state().1.timeline().clone()
    }

    /// Lets at least `time` pass, and enough rounds to have seen what happened in it.
    pub fn watch(&self, time: Duration) -> Result<()> {
        const ROUNDS: u64 = 3;
        std::thread::sleep(time);
        let rounds = || self.0.state().1.timeline().rounds;
        let enough = rounds() + ROUNDS;
        wait_until("the observer to ask again", || Ok(rounds() >= enough))
    }

    pub fn finish(mut self) -> Result<Timeline> {
        self.0.stop()?;
        Ok(self.timeline())
    }
}

pub(crate) struct Asker {
    switches: Arc<Switches>,
    tap: Tap,
    vips: Vec<IpAddr>,
    positions: HashMap<IpAddr, usize>,
    lane: u64,
    round: u64,
}

impl Asker {
    /// Lane 0 is for questions that are asked once.
    pub fn new(switches: Arc<Switches>, vips: &[IpAddr], lane: u64) -> Result<Self> {
        let tap = Tap::control(&switches.namespace)?;
        let positions = vips.iter().copied().zip(0..).collect();
        Ok(Self { switches, tap, vips: vips.into(), positions, lane, round: TAGS })
    }

    /// Asks every port for every VIP. A kernel answers within the call that asks it; an answer that is late
    /// all the same is returned by a later call, with the round that its tag names.
    pub fn ask(&mut self) -> Result<Vec<Answer>> {
        self.round += 1;
        let ports = self.switches.ports();
        let mut answers = Vec::new();
        for &vip in &self.vips {
            let question = frames::question(vip, self.lane, self.round % TAGS);
            for port in &ports {
                // A port that is down or gone refuses the frame, and nobody is behind it to answer.
                self.tap.send(port.index(), &question).ok();
            }
            for captured in self.tap.drain()? {
                answers.extend(Claim::read(&captured.frame).and_then(|claim| {
                    Some(Answer {
                        vip: *self.positions.get(&claim.address)?,
                        round: self.round - (self.round - claim.tag(self.lane)?) % TAGS,
                        host: ports.iter().find(|port| port.index() == captured.link)?.host.clone(),
                        at: captured.at,
                    })
                }));
            }
        }
        Ok(answers)
    }
}
