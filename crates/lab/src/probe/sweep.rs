//! When have many VIPs all left a host?
//!
//! An observer that asked for a thousand VIPs in every round would take a core from the nodes that it times.
//! This asks a few at a time, and never again for one that has moved.

use std::collections::{HashSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bowline_linux::sandbox::Tap;

use super::Ticker;
use super::frames::{self, Claim};
use crate::switches::{Port, Switches};
use crate::{Host, wait_until};

const INTERVAL: Duration = Duration::from_millis(1);
/// The lane that no observer uses.
const LANE: u64 = 0;
/// A step ends after this many questions, or this many that went unanswered.
const QUESTIONS: usize = 100;
const MISSES: usize = 10;

pub struct Sweep(Ticker<Sweeper>);

/// The last VIP moved between `last_miss` and `last_answer`.
#[derive(Clone, Copy, Debug)]
pub struct Swept {
    pub first_answer: Instant,
    pub last_miss: Instant,
    pub last_answer: Instant,
}

struct Sweeper {
    tap: Tap,
    ports: Vec<Port>,
    queue: VecDeque<IpAddr>,
    moved: HashSet<IpAddr>,
    answers: Option<(Instant, Instant)>,
    last_miss: Instant,
}

impl Sweep {
    pub(crate) fn start(switches: &Switches, vips: &[IpAddr], old: &Host) -> Result<Self> {
        let sweeper = Sweeper {
            tap: Tap::control(&switches.namespace)?,
            ports: switches.ports().into_iter().filter(|port| port.host_number != old.number()).collect(),
            queue: vips.iter().copied().collect(),
            moved: HashSet::new(),
            answers: None,
            last_miss: Instant::now(),
        };
        Ticker::start(INTERVAL, sweeper, Sweeper::step).map(Self)
    }

    /// Waits until another host has answered for every VIP.
    pub fn finish(mut self) -> Result<Swept> {
        let waited = wait_until("every VIP to move", || Ok(self.0.state().queue.is_empty()));
        self.0.stop()?;
        let sweeper = self.0.state();
        waited.with_context(|| format!("{} VIPs have not moved", sweeper.queue.len()))?;
        let (first_answer, last_answer) = sweeper.answers.context("there was no VIP to ask for")?;
        Ok(Swept { first_answer, last_miss: sweeper.last_miss, last_answer })
    }
}

impl Sweeper {
    fn step(&mut self) -> Result<()> {
        let mut misses = 0;
        for _ in 0..QUESTIONS.min(self.queue.len()) {
            let Some(vip) = self.queue.pop_front() else { break };
            let (asked, question) = (Instant::now(), frames::question(vip, LANE, 0));
            for port in &self.ports {
                // A port that is down refuses the frame, and nobody is behind it to answer.
                self.tap.send(port.index(), &question).ok();
            }
            self.receive()?;
            if !self.moved.contains(&vip) {
                self.queue.push_back(vip);
                self.last_miss = asked;
                misses += 1;
            }
            if misses == MISSES {
                break;
            }
        }
        Ok(())
    }

    /// Only an answer to a question counts: an announcement doesn't show that a node can be reached.
    fn receive(&mut self) -> Result<()> {
        for captured in self.tap.drain()? {
            let answer = Claim::read(&captured.frame).filter(|claim| claim.tag(LANE).is_some());
            let from_another = self.ports.iter().any(|port| port.index() == captured.link);
            if from_another && answer.is_some_and(|claim| self.moved.insert(claim.address)) {
                self.answers.get_or_insert((captured.at, captured.at)).1 = captured.at;
            }
        }
        Ok(())
    }
}
