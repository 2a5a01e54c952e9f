//! From answers to a verdict: who held each VIP when, and whether two ever did.
//!
//! Hosts are asked one after another, so two answers in one round prove nothing: the VIP may have moved in
//! between. What proves two holders is an answer from B between two answers from A to successive rounds.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

#[derive(Clone, Debug)]
pub struct Timeline {
    pub started: Instant,
    pub ended: Instant,
    pub rounds: u64,
    /// The longest time between two rounds, in which an overlap could have gone unseen.
    pub worst_stall: Duration,
    /// In the order in which they began.
    pub tenures: Vec<Tenure>,
}

/// A time in which one host answered every question for a VIP. Times are the kernel's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub vip: IpAddr,
    pub host: String,
    pub first: Instant,
    pub last: Instant,
}

/// A time in which two hosts answered for one VIP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub vip: IpAddr,
    pub hosts: [String; 2],
    pub from: Instant,
    pub until: Instant,
}

impl Timeline {
    pub fn of(&self, vip: IpAddr) -> impl Iterator<Item = &Tenure> {
        self.tenures.iter().filter(move |tenure| tenure.vip == vip)
    }

    /// The hosts that answered for `vip`, in order. One that paused and went on is named once.
    pub fn holders(&self, vip: IpAddr) -> Vec<&str> {
        let mut hosts: Vec<_> = self.of(vip).map(|tenure| tenure.host.as_str()).collect();
        hosts.dedup();
        hosts
    }

    pub fn overlaps(&self) -> Vec<Overlap> {
        let mut running: HashMap<IpAddr, Vec<&Tenure>> = HashMap::new();
        let mut overlaps = Vec::new();
        for later in &self.tenures {
            let running = running.entry(later.vip).or_default();
            running.retain(|earlier| earlier.last > later.first);
            overlaps.extend(running.iter().filter(|earlier| earlier.host != later.host).map(|earlier| {
                Overlap {
                    vip: later.vip,
                    hosts: [earlier.host.clone(), later.host.clone()],
                    from: later.first,
                    until: earlier.last.min(later.last),
                }
            }));
            running.push(later);
        }
        overlaps
    }

    /// Summed over VIPs and pairs of hosts. An overlap seen only once has no length: judge by [`Self::overlaps`].
    pub fn time_with_two_holders(&self) -> Duration {
        self.overlaps().iter().map(|overlap| overlap.until - overlap.from).sum()
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |at: Instant| (at - self.started).as_secs_f64();
        for Tenure { vip, host, first, last } in &self.tenures {
            writeln!(f, "{:8.4} to {:8.4} s  {vip} on {host}", seconds(*first), seconds(*last))?;
        }
        for Overlap { vip, hosts: [one, other], from, until } in self.overlaps() {
            writeln!(
                f,
                "{:8.4} to {:8.4} s  {vip} on BOTH {one} and {other}",
                seconds(from),
                seconds(until)
            )?;
        }
        write!(
            f,
            "{} rounds in {:.4} s, at worst {:.1?} apart",
            self.rounds,
            seconds(self.ended),
            self.worst_stall
        )
    }
}

pub(crate) struct Answer {
    /// The VIP's position in the list that is asked for.
    pub vip: usize,
    pub host: String,
    pub round: u64,
    pub at: Instant,
}

pub(crate) struct Recorder {
    vips: Vec<IpAddr>,
    timeline: Timeline,
    /// For each VIP and host, its latest tenure and the last round that it answered.
    latest: HashMap<(usize, String), (usize, u64)>,
}

impl Recorder {
    pub fn new(vips: &[IpAddr], now: Instant) -> Self {
        let timeline =
            Timeline { started: now, ended: now, rounds: 0, worst_stall: Duration::ZERO, tenures: vec![] };
        Self { vips: vips.into(), timeline, latest: HashMap::new() }
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Returns whether a tenure began, which makes it worth asking again at once.
    pub fn handle_round(&mut self, answers: Vec<Answer>, now: Instant) -> bool {
        let timeline = &mut self.timeline;
        timeline.rounds += 1;
        timeline.worst_stall = timeline.worst_stall.max(now - timeline.ended);
        timeline.ended = now;

        let known = timeline.tenures.len();
        for Answer { vip, host, round, at } in answers {
            let key = (vip, host);
            match self.latest.get_mut(&key) {
                Some((tenure, answered)) if round <= *answered + 1 => {
                    timeline.tenures[*tenure].last = at;
                    *answered = round.max(*answered);
                }
                _ => {
                    timeline.tenures.push(Tenure {
                        vip: self.vips[vip],
                        host: key.1.clone(),
                        first: at,
                        last: at,
                    });
                    self.latest.insert(key, (timeline.tenures.len() - 1, round));
                }
            }
        }
        timeline.tenures.len() > known
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::vip4;

    /// Each word is a round, and each letter an answer from that host, a millisecond after the one before.
    fn timeline(rounds: &str) -> Timeline {
        let mut now = Instant::now();
        let mut recorder = Recorder::new(&[vip4(0)], now);
        for (hosts, round) in rounds.split(' ').zip(0..) {
            let answers = hosts.chars().filter(|&host| host != '-').map(|host| {
                now += Duration::from_millis(1);
                Answer { vip: 0, host: host.into(), round, at: now }
            });
            recorder.handle_round(answers.collect(), now);
        }
        recorder.timeline
    }

    #[test]
    fn a_handover_in_the_middle_of_a_round_is_no_overlap() {
        let timeline = timeline("a a ab b b");
        assert_eq!(timeline.overlaps(), []);
        assert_eq!(timeline.holders(vip4(0)), ["a", "b"]);
    }

    #[test]
    fn a_vip_that_moves_away_and_back_is_no_overlap() {
        assert_eq!(timeline("a b a - a").overlaps(), []);
    }

    #[test]
    fn one_answer_between_two_of_another_host_is_an_overlap() {
        assert_eq!(timeline("a ab a").overlaps().len(), 1);
        assert_eq!(timeline("b ab a").overlaps().len(), 1);
    }

    #[test]
    fn an_overlap_lasts_from_the_first_answer_of_one_host_to_the_last_of_the_other() {
        assert_eq!(timeline("a ab ab ab b").time_with_two_holders(), Duration::from_millis(3));
    }

    #[test]
    fn a_host_that_answers_on_two_nics_is_one_holder() {
        assert_eq!(timeline("aa aa aa").tenures.len(), 1);
    }
}
