//! When peers crash, come and go, and when the network splits and heals.

use std::{f64::consts::LN_2, time::Duration};

use palmier::Time;
use rand::{RngExt, seq::SliceRandom};

use super::plan::{Crash, Faults, Partition, Plan};
use crate::random::{Random, Stream};

/// What the run must do to its world. Peers go by their indices.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// This peer crashes, and a new one takes over its part.
    Replace(usize),
    Crash(Vec<usize>),
    /// These peers are cut off from the rest.
    Split(Vec<usize>),
    Heal,
    /// A new peer begins a part, on the far side of a partition or not.
    Arrive {
        part: usize,
        far: bool,
    },
    /// This peer's part is over, and it leaves gracefully.
    Depart(usize),
}

/// A change whose peers are not drawn yet.
#[derive(Debug, Clone, Copy)]
enum Planned {
    Churn,
    Crash(f64),
    Split,
    Heal,
    Arrival,
    /// Of a part.
    Departure(usize),
}

#[derive(Clone, Copy)]
struct Peer {
    index: usize,
    part: usize,
}

/// It never looks at the world, so no choice in it depends on what the protocol did.
pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    random: Random,
    /// When the measured play began.
    start: Time,
    /// The latest first.
    coming: Vec<(Time, Planned)>,
    /// The living peers, but for those that the scenario cannot do without.
    killable: Vec<Peer>,
    /// How many peers and parts have begun.
    peers: usize,
    parts: usize,
    split: bool,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let founders = plan.founders();
        let killable = (plan.scenario.essential()..founders).map(|it| Peer { index: it, part: it });
        Self {
            plan,
            random: Stream::Faults.of(plan.seed, 0),
            start: Time::NEVER,
            coming: Vec::new(),
            killable: killable.collect(),
            peers: founders,
            parts: founders,
            split: false,
        }
    }

    /// The measured play begins.
    pub(super) fn start(&mut self, now: Time) {
        self.start = now;
        self.plan_churn(now);
        let Faults { crash, partition, .. } = self.plan.faults;
        if let Some(Crash { percent, at }) = crash {
            self.add(now + at, Planned::Crash(percent / 100.0));
        }
        if let Some(Partition { from, until }) = partition {
            self.add(now + from, Planned::Split);
            self.add(now + until, Planned::Heal);
        }
        (0..self.parts).for_each(|part| self.plan_departure(part));
        self.plan_arrival();
    }

    pub(super) fn due(&self) -> Time {
        self.coming.last().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Takes the change that is due next. There is none if its peer has crashed before.
    pub(super) fn pop(&mut self) -> Option<Change> {
        let (at, planned) = self.coming.pop()?;
        let change = match planned {
            Planned::Churn => self.replace(),
            Planned::Crash(share) => Some(self.crash(share)),
            Planned::Split => Some(self.split()),
            Planned::Heal => {
                self.split = false;
                Some(Change::Heal)
            }
            Planned::Arrival => Some(self.arrive()),
            Planned::Departure(part) => {
                let peer = self.killable.extract_if(.., |peer| peer.part == part).next();
                peer.map(|peer| Change::Depart(peer.index))
            }
        };
        if matches!(planned, Planned::Churn | Planned::Arrival | Planned::Departure(_)) {
            self.plan_churn(at);
        }
        change
    }

    /// How many parts have begun during the play.
    pub(super) fn arrivals(&self) -> usize {
        self.parts - self.plan.founders()
    }

    pub(super) fn may_kill(&self, index: usize) -> bool {
        self.killable.iter().any(|peer| peer.index == index)
    }

    /// A person has killed this peer.
    pub(super) fn forget(&mut self, index: usize) {
        self.killable.retain(|peer| peer.index != index);
    }

    fn replace(&mut self) -> Option<Change> {
        if self.killable.is_empty() {
            return None;
        }
        let victim = self.killable.swap_remove(self.random.random_range(0..self.killable.len()));
        self.add_peer(victim.part);
        Some(Change::Replace(victim.index))
    }

    fn crash(&mut self, share: f64) -> Change {
        self.killable.shuffle(&mut self.random);
        let living = self.killable.len() + self.plan.scenario.essential();
        let count = ((living as f64 * share).round() as usize).min(living.saturating_sub(1));
        let victims = self.killable.drain(self.killable.len().saturating_sub(count)..);
        Change::Crash(victims.map(|peer| peer.index).collect())
    }

    fn split(&mut self) -> Change {
        self.split = true;
        let killable = self.killable.iter().map(|peer| peer.index);
        let mut living: Vec<_> = (0..self.plan.scenario.essential()).chain(killable).collect();
        living.sort_unstable();
        living.shuffle(&mut self.random);
        living.truncate(living.len() / 2);
        Change::Split(living)
    }

    fn arrive(&mut self) -> Change {
        let (part, far) = (self.parts, self.split && self.random.random());
        self.parts += 1;
        self.add_peer(part);
        self.plan_departure(part);
        self.plan_arrival();
        Change::Arrive { part, far }
    }

    fn add_peer(&mut self, part: usize) {
        self.killable.push(Peer { index: self.peers, part });
        self.peers += 1;
    }

    /// Exponential lifetimes have no memory, so the crashes of all peers are one Poisson process,
    /// and the next can be drawn anew when their number changes.
    fn plan_churn(&mut self, after: Time) {
        self.coming.retain(|(_, planned)| !matches!(planned, Planned::Churn));
        let peers = self.killable.len();
        let Some(median) = self.plan.faults.churn.filter(|_| peers > 0) else { return };
        let draw = -(1.0 - self.random.random::<f64>()).ln();
        self.add(after + median.mul_f64(draw / LN_2 / peers as f64), Planned::Churn);
    }

    fn plan_arrival(&mut self) {
        if self.parts < self.plan.peers {
            self.add_within_play(self.plan.scenario.life(self.parts).start, Planned::Arrival);
        }
    }

    fn plan_departure(&mut self, part: usize) {
        self.add_within_play(self.plan.scenario.life(part).end, Planned::Departure(part));
    }

    /// Those who are there at the end stay for what is in flight.
    fn add_within_play(&mut self, at: Duration, planned: Planned) {
        if at < self.plan.length() {
            self.add(self.start + at, planned);
        }
    }

    fn add(&mut self, at: Time, planned: Planned) {
        let place = self.coming.partition_point(|&(later, _)| later > at);
        self.coming.insert(place, (at, planned));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::run::fixture::{at, plan, seconds};

    fn changes(plan: &Plan, until: Time) -> Vec<(Time, Change)> {
        let (mut schedule, mut changes) = (Schedule::new(plan), Vec::new());
        schedule.start(at(0));
        while schedule.due() <= until {
            let due = schedule.due();
            changes.extend(schedule.pop().map(|change| (due, change)));
        }
        changes
    }

    #[test]
    fn churn_replaces_half_of_the_peers_in_a_median_lifetime_and_spares_the_essential_one() {
        let plan = plan(2001, Faults { churn: Some(seconds(60)), ..Faults::default() });
        let mut living: BTreeSet<_> = (0..2001).collect();
        for (newcomer, (_, change)) in (2001..).zip(changes(&plan, at(60))) {
            assert!(matches!(change, Change::Replace(victim) if living.remove(&victim)));
            living.insert(newcomer);
        }
        let founders = living.range(1..2001).count();
        assert!(living.contains(&0) && (920..1080).contains(&founders), "{founders}");
    }

    #[test]
    fn a_partition_cuts_off_half_of_those_that_a_crash_has_left() {
        let crash = Some(Crash { percent: 40.0, at: seconds(1) });
        let partition = Some(Partition { from: seconds(2), until: seconds(5) });
        let changes = changes(&plan(10, Faults { crash, partition, ..Faults::default() }), at(9));
        let [(a, Change::Crash(dead)), (b, Change::Split(far)), (c, Change::Heal)] = &changes[..]
        else {
            panic!("{changes:?}");
        };
        assert_eq!(([*a, *b, *c], dead.len(), far.len()), ([1, 2, 5].map(at), 4, 3));
        assert!(far.iter().all(|peer| !dead.contains(peer)));
    }
}
