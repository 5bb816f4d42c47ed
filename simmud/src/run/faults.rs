//! Loss, churn, crashes and partitions, the recovery from them, and peers that come and go by plan.

use std::{f64::consts::LN_2, fmt, time::Duration};

use anyhow::Result;
use humantime::format_duration;
use palmier::{Time, sim::Nat};
use rand::{RngExt, seq::SliceRandom};

use super::{NEWCOMER_BOOTSTRAPS, Plan, Run, Testbed, seat::Seat};
use crate::{
    random::{Random, Stream},
    report::Recovery,
};

/// The faults of a run. Times count from the start of the measured play.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    pub(crate) loss: Option<f64>,
    /// The median of exponential lifetimes.
    pub(crate) churn: Option<Duration>,
    pub(crate) crash: Option<Crash>,
    pub(crate) partition: Option<Partition>,
    /// Whether the peers' own clocks are off and drift, from their start.
    pub(crate) skew: bool,
    /// The share of the peers that cannot be dialled.
    pub(crate) guests: Option<f64>,
}

/// A share of the peers crash at once, and are not replaced.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Crash {
    pub(crate) percent: f64,
    pub(crate) at: Duration,
}

/// Two random halves cannot reach each other for a while.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) from: Duration,
    pub(crate) until: Duration,
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%@{}", self.percent, format_duration(self.at))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", format_duration(self.from), format_duration(self.until))
    }
}

impl Faults {
    /// Those that are set, as the report lists them.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let entries = [
            self.loss.map(|loss| ("loss", loss.to_string())),
            self.churn.map(|median| ("churn", format_duration(median).to_string())),
            self.crash.map(|crash| ("crash", crash.to_string())),
            self.partition.map(|partition| ("partition", partition.to_string())),
            self.skew.then(|| ("skew", true.to_string())),
            self.guests.map(|share| ("guests", share.to_string())),
        ];
        entries.into_iter().flatten()
    }

    /// The router of the peer with this index. Guests are spaced evenly, so that every stretch of
    /// peers has the share, and every fifth cannot be punched.
    pub(super) fn nat(&self, index: usize) -> Nat {
        // The small term keeps 0.7 times 1,000 from falling short of 700.
        let among = |peers: usize| (peers as f64 * self.guests.unwrap_or(0.0) + 1e-9) as usize;
        match among(index + 1) {
            guests if guests == among(index) => Nat::None,
            guests if guests % 5 == 0 => Nat::Strict,
            _ => Nat::Punchable,
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// One peer crashes and another takes its place.
    Turnover,
    Crash(f64),
    Split,
    Heal,
    /// The next part begins.
    Entrance,
    /// A part ends, and its peer leaves gracefully.
    Exit(usize),
}

/// The faults to come. No choice in it depends on what the protocol did.
pub(super) struct Schedule {
    random: Random,
    /// The latest first.
    coming: Vec<(Time, Fault)>,
    /// The living peers that a fault may kill.
    mortal: Vec<usize>,
    /// The end of the last crash or partition, and how long the world then took to be whole.
    recovery: Option<(Time, Option<Duration>)>,
    split: bool,
}

impl Schedule {
    pub(super) fn new(plan: &Plan) -> Self {
        let mortal = (plan.scenario.essential()..plan.founders()).collect();
        Self {
            random: Stream::Faults.of(plan.seed, 0),
            coming: Vec::new(),
            mortal,
            recovery: None,
            split: false,
        }
    }

    pub(super) fn next(&self) -> Time {
        self.coming.last().map_or(Time::NEVER, |&(at, _)| at)
    }

    pub(super) fn recovery(&self) -> Option<Recovery> {
        let (_, took) = self.recovery?;
        Some(took.map_or(Recovery::Never, |took| Recovery::After(took.as_secs_f64())))
    }

    fn add(&mut self, at: Time, fault: Fault) {
        let place = self.coming.partition_point(|&(later, _)| later > at);
        self.coming.insert(place, (at, fault));
    }

    /// Exponential lifetimes have no memory, so the exits of all peers are one Poisson process, and
    /// the next can be drawn anew when their number changes.
    fn add_turnover(&mut self, after: Time, median: Option<Duration>) {
        self.coming.retain(|(_, fault)| !matches!(fault, Fault::Turnover));
        let Some(median) = median.filter(|_| !self.mortal.is_empty()) else { return };
        let draw = -(1.0 - self.random.random::<f64>()).ln();
        self.add(after + median.mul_f64(draw / LN_2 / self.mortal.len() as f64), Fault::Turnover);
    }
}

impl<S: Testbed> Run<'_, S> {
    pub(super) fn start_faults(&mut self) {
        let Faults { loss, churn, crash, partition, .. } = self.plan.faults;
        self.testbed.lose(loss.unwrap_or(0.0));
        self.schedule.add_turnover(self.since, churn);
        if let Some(Crash { percent, at }) = crash {
            self.schedule.add(self.since + at, Fault::Crash(percent / 100.0));
        }
        if let Some(Partition { from, until }) = partition {
            self.schedule.add(self.since + from, Fault::Split);
            self.schedule.add(self.since + until, Fault::Heal);
        }
        (0..self.parts).for_each(|part| self.plan_exit(part));
        self.plan_entrance();
    }

    pub(super) fn inject_fault(&mut self) -> Result<()> {
        let Some((at, fault)) = self.schedule.coming.pop() else { return Ok(()) };
        match fault {
            Fault::Turnover => {
                self.turn_over()?;
                self.schedule.add_turnover(at, self.plan.faults.churn);
            }
            Fault::Crash(share) => {
                let Schedule { mortal, random, .. } = &mut self.schedule;
                mortal.shuffle(random);
                let living = mortal.len() + self.plan.scenario.essential();
                let count =
                    ((living as f64 * share).round() as usize).min(living.saturating_sub(1));
                for victim in mortal.split_off(mortal.len().saturating_sub(count)) {
                    self.kill(victim);
                }
                self.survey_copies(None);
                self.schedule.recovery = Some((at, None));
            }
            Fault::Split => {
                let mut living: Vec<_> = self.cast.living().collect();
                living.shuffle(&mut self.schedule.random);
                let half = living.len() / 2;
                living[..half].iter_mut().for_each(|seat| seat.far = true);
                self.schedule.split = true;
                self.apply_sides();
            }
            Fault::Heal => {
                self.cast.living().for_each(|seat| seat.far = false);
                self.schedule.split = false;
                self.apply_sides();
                self.schedule.recovery = Some((at, None));
            }
            Fault::Entrance => {
                let far = self.schedule.split && self.schedule.random.random();
                self.admit(self.parts, far)?;
                self.plan_exit(self.parts);
                self.parts += 1;
                self.plan_entrance();
                self.schedule.add_turnover(at, self.plan.faults.churn);
            }
            Fault::Exit(part) => {
                self.dismiss(part);
                self.schedule.add_turnover(at, self.plan.faults.churn);
            }
        }
        Ok(())
    }

    pub(super) fn check_recovery(&mut self) {
        let now = self.testbed.now();
        if let Some((since, took @ None)) = &mut self.schedule.recovery
            && self.cast.is_whole(self.plan.leaf_set, now)
        {
            *took = Some(now - *since);
        }
    }

    /// Crashes a peer that a person has picked, unless faults must spare it.
    pub(super) fn crash_one(&mut self, victim: usize) -> bool {
        let mortal = self.schedule.mortal.extract_if(.., |index| *index == victim).next();
        let Some(id) = mortal.and_then(|index| self.cast.get(index)).map(|seat| seat.id) else {
            return false;
        };
        self.kill(victim);
        self.survey_copies(Some(id));
        true
    }

    fn turn_over(&mut self) -> Result<()> {
        let Schedule { mortal, random, .. } = &mut self.schedule;
        if mortal.is_empty() {
            return Ok(());
        }
        let victim = mortal.swap_remove(random.random_range(0..mortal.len()));
        let Some(&Seat { id, far, part, .. }) = self.cast.get(victim) else {
            return Ok(());
        };
        self.kill(victim);
        self.survey_copies(Some(id));
        self.admit(part, far)
    }

    fn plan_entrance(&mut self) {
        if self.parts < self.plan.peers {
            self.plan_within_play(self.plan.scenario.life(self.parts).start, Fault::Entrance);
        }
    }

    fn plan_exit(&mut self, part: usize) {
        self.plan_within_play(self.plan.scenario.life(part).end, Fault::Exit(part));
    }

    /// Those who are there at the end stay for what is in flight.
    fn plan_within_play(&mut self, at: Duration, fault: Fault) {
        if at < self.plan.length() {
            self.schedule.add(self.since + at, fault);
        }
    }

    fn admit(&mut self, part: usize, far: bool) -> Result<()> {
        let newcomer = self.spawn(part, NEWCOMER_BOOTSTRAPS, far)?;
        self.schedule.mortal.push(newcomer);
        if far {
            self.apply_sides();
        }
        Ok(())
    }

    fn dismiss(&mut self, part: usize) {
        let plays = |index: &mut usize| self.cast.get(*index).is_some_and(|seat| seat.part == part);
        let Some(index) = self.schedule.mortal.extract_if(.., plays).next() else { return };
        if let Some(Seat { script, player, .. }) = self.cast.seats[index].as_deref_mut()
            && let Some(filter) = script.filter_mut()
        {
            filter.withdraw(player, &mut self.meter);
        }
        if let Some(seat) = self.unseat(index) {
            seat.player.world().leave();
            self.cast.leaving.insert(index, seat.player);
        }
    }

    fn kill(&mut self, index: usize) {
        if let Some(seat) = self.unseat(index) {
            self.testbed.crash(index, seat.player.world());
        }
    }

    /// Closes a player's books.
    fn unseat(&mut self, index: usize) -> Option<Seat> {
        let mut seat = *self.cast.seats[index].take()?;
        seat.read_gauge(&mut self.meter);
        if let Some(director) = &mut self.director {
            director.lose(index, seat.player.world(), &mut self.meter);
        }
        self.archive.file(seat.player.take_ledger(&mut self.meter));
        self.cast.ring.remove(&seat.id);
        Some(seat)
    }

    fn apply_sides(&mut self) {
        let is_far = |&index: &usize| self.cast.get(index).is_some_and(|seat| seat.far);
        let side: Vec<usize> = (0..self.cast.seats.len()).filter(is_far).collect();
        self.testbed.partition(&side);
    }
}
