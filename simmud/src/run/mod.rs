//! A run: peers join, warm up and play under faults, and what is in flight arrives.

mod audit;
mod cast;
mod faults;
mod real;
mod seat;
mod serve;
mod simulated;
mod stage;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
pub(crate) use faults::{Crash, Faults, Partition};
use palmier::{Id, Time};
use rand::RngExt;
pub(crate) use real::Real;
pub(crate) use simulated::Simulated;
pub(crate) use stage::Stage;

use self::{audit::Audit, cast::Cast, faults::Schedule, seat::Seat};
use crate::{
    console::{LINE_EVERY, Progress, note},
    game::{Meter, Player, Scenario},
    interrupt::Interrupt,
    measure::{Author, Count, Deliveries, Gauge, Ledger},
    random::{Random, Stream},
    report::Findings,
};

/// How long what is in flight at the end of the play has to arrive.
const DRAIN: Duration = Duration::from_secs(5);
/// How long a run waits for the next peer to join.
pub(crate) const JOIN_PATIENCE: Duration = Duration::from_secs(60);
/// How long it waits for its peers to leave.
const LEAVE_PATIENCE: Duration = Duration::from_secs(30);
/// How often it looks at signals, progress and recovery.
const SLICE: Duration = Duration::from_millis(100);
/// The addresses that a newcomer gets during the play, when some may be about to die.
const NEWCOMER_BOOTSTRAPS: usize = 3;

/// What to run.
pub(crate) struct Plan {
    pub(crate) scenario: Scenario,
    pub(crate) peers: usize,
    pub(crate) seed: u64,
    pub(crate) warmup: Duration,
    /// `None` plays until a signal.
    pub(crate) duration: Option<Duration>,
    pub(crate) reliable: bool,
    pub(crate) faults: Faults,
    pub(crate) leaf_set: usize,
    /// The first player's name. The others follow it, so it is 0 where they are alone in the world.
    pub(crate) first_author: Author,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Joining,
    Warmup,
    Play,
    Drain,
    Audit,
    Leaving,
}

struct Run<'a, S> {
    plan: &'a Plan,
    stage: S,
    interrupt: &'a Interrupt,
    phase: Phase,
    /// When the phase began.
    since: Time,
    cast: Cast,
    meter: Meter,
    schedule: Schedule,
    audit: Audit,
    /// The books of those who are gone.
    ledgers: Vec<Ledger>,
    misdelivered: BTreeSet<Id>,
    bootstraps: Random,
    /// The last reason that a peer gave for not having joined.
    waiting: Option<String>,
    progress: Progress,
    rates: (Time, Vec<Gauge>),
}

/// Runs `plan` on `stage`. A signal ends it early, with what was measured until then.
pub(crate) fn run(plan: &Plan, stage: impl Stage, interrupt: &Interrupt) -> Result<Findings> {
    let mut run = Run {
        plan,
        interrupt,
        phase: Phase::Joining,
        since: stage.now(),
        cast: Cast::default(),
        meter: Meter::new(stage.now(), stage.clock(), plan.reliable),
        schedule: Schedule::new(plan),
        audit: Audit::default(),
        ledgers: Vec::new(),
        misdelivered: BTreeSet::new(),
        bootstraps: Stream::Bootstraps.of(plan.seed, 0),
        waiting: None,
        progress: Progress::new(),
        rates: (stage.now(), Vec::new()),
        stage,
    };
    let findings = run.perform();
    let left = if run.stage.is_shared() { run.leave() } else { Ok(()) };
    findings.and_then(|findings| left.map(|()| findings))
}

impl<S: Stage> Run<'_, S> {
    fn perform(&mut self) -> Result<Findings> {
        self.gather()?;
        let peers = self.cast.ring.len();
        self.warm_up()?;
        let played = self.play()?;

        self.enter(Phase::Drain);
        self.pass(self.since + DRAIN)?;
        let complete = !self.interrupt.is_raised();
        for seat in self.cast.seats.iter_mut().flatten() {
            if complete {
                seat.player.give_up_lookups(&mut self.meter);
            }
            self.ledgers.push(seat.player.take_ledger(&mut self.meter));
        }

        // What comes after this is too late to count.
        let mut tally = self.meter.tally.clone();
        let (recovery, sightings) = (self.schedule.recovery(), self.meter.sightings.clone());
        let mut ledgers = std::mem::take(&mut self.ledgers);
        for count in [Count::Duplicates, Count::Gaps, Count::Lookups, Count::LookupsLost] {
            tally.add(count, 0);
        }
        if tally.get(Count::Acknowledged).is_some() {
            tally.add(Count::Conflicts, 0);
        }
        // Only a run that sees the whole world can judge it, and needs no ledgers afterwards.
        if !self.stage.is_shared() {
            Deliveries::of(&std::mem::take(&mut ledgers), &sightings).add_to(&mut tally);
            tally.add(Count::Misdelivered, self.misdelivered.len() as u64);
            if tally.get(Count::Acknowledged).is_some() {
                self.audit_objects(&mut tally)?;
            }
        }
        Ok(Findings { peers, players: peers, played, recovery, tally, ledgers, sightings })
    }

    /// Lets the peers join, each through a random one of those before it.
    fn gather(&mut self) -> Result<()> {
        let patient = self.stage.is_shared() && self.plan.duration.is_none();
        let mut last_join = (0, self.stage.now());
        while self.cast.ring.len() < self.plan.peers && !self.interrupt.is_raised() {
            let (spawned, joined, now) =
                (self.cast.seats.len(), self.cast.ring.len(), self.stage.now());
            if joined > last_join.0 {
                last_join = (joined, now);
            } else if !patient && now - last_join.1 > JOIN_PATIENCE {
                let reason = self.waiting.as_deref().unwrap_or("no reason was given");
                bail!("only {joined} of {} peers could join: {reason}", self.plan.peers);
            }
            let wanted = spawned < self.plan.peers && (spawned == 0 || joined > 0);
            match self.stage.pace(spawned, spawned - joined).filter(|_| wanted) {
                Some(pause) => {
                    self.spawn(1, false)?;
                    self.pass(now + pause)?;
                }
                None => self.pass(now + SLICE / 10)?,
            }
        }
        Ok(())
    }

    fn warm_up(&mut self) -> Result<()> {
        self.enter(Phase::Warmup);
        for (index, seat) in self.cast.seats.iter_mut().enumerate() {
            if let Some(seat) = seat.as_mut().filter(|seat| seat.joined) {
                self.stage.alarm(index, seat.begin(self.since));
            }
        }
        self.pass(self.since + self.plan.warmup)
    }

    /// The measured play. Returns how long it lasted.
    fn play(&mut self) -> Result<Duration> {
        self.cast.living().filter(|seat| seat.joined).for_each(Seat::start_gauge);
        self.enter(Phase::Play);
        let end = self.plan.duration.map_or(Time::NEVER, |duration| self.since + duration);
        self.start_faults();
        loop {
            let fault = self.schedule.next();
            self.pass(fault.min(end))?;
            if fault > end || self.interrupt.is_raised() {
                break;
            }
            self.inject_fault()?;
        }
        self.cast.living().for_each(|seat| seat.read_gauge(&mut self.meter));
        Ok(self.stage.now().min(end) - self.since)
    }

    fn leave(&mut self) -> Result<()> {
        self.enter(Phase::Leaving);
        self.cast.living().for_each(|seat| seat.player.world().leave());
        // A run that ended in an error has left events unread, and those wake nobody.
        (0..self.cast.seats.len()).try_for_each(|index| self.serve(index))?;
        while self.cast.living().next().is_some()
            && let Some(index) = self.stage.step(self.since + LEAVE_PATIENCE)
        {
            self.serve(index)?;
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.since) = (phase, self.stage.now());
        self.meter.measuring = phase == Phase::Play;
    }

    /// Serves the peers until `until`, or until a signal.
    fn pass(&mut self, until: Time) -> Result<()> {
        while self.stage.now() < until && !self.interrupt.is_raised() {
            let slice = until.min(self.stage.now() + SLICE);
            while let Some(index) = self.stage.step(slice) {
                self.serve(index)?;
            }
            self.check_recovery();
            self.show_progress();
        }
        self.meter.now = self.stage.now();
        Ok(())
    }

    /// Starts a peer on one side of a partition, with some addresses from that side.
    fn spawn(&mut self, addresses: usize, far: bool) -> Result<usize> {
        let (count, mut bootstrap) = (self.cast.seats.len(), Vec::new());
        for _ in 0..addresses {
            let drawn = (0..count).map(|_| self.bootstraps.random_range(0..count));
            let found = drawn.chain(0..count).find(|index| {
                let fits = |seat: &Seat| seat.joined && seat.far == far;
                self.cast.get(*index).is_some_and(fits) && !bootstrap.contains(index)
            });
            bootstrap.extend(found);
        }
        let (index, seed) = (self.cast.seats.len(), self.plan.seed);
        let world = self.stage.spawn(&bootstrap)?;
        let player = Player::new(world, self.plan.first_author + index as Author, &self.meter);
        let script = self.plan.scenario.script(index, Stream::Script.of(seed, index));
        self.cast.seats.push(Some(Seat::new(player, script, Stream::Lookups.of(seed, index), far)));
        Ok(index)
    }

    fn show_progress(&mut self) {
        let now = self.stage.now();
        if self.stage.is_shared() {
            return self.show_rates(now);
        }
        let seconds = (now - self.since).as_secs();
        let of = |total: Duration| format!("{seconds} of {} s", total.as_secs());
        self.progress.show(match self.phase {
            Phase::Joining => format!("joined: {} of {}", self.cast.ring.len(), self.plan.peers),
            Phase::Warmup => format!("warming up: {}", of(self.plan.warmup)),
            Phase::Play => format!("playing: {}", of(self.plan.duration.unwrap_or_default())),
            Phase::Drain => format!("waiting for what is in flight: {}", of(DRAIN)),
            Phase::Audit | Phase::Leaving => "reading every object".into(),
        });
    }

    fn show_rates(&mut self, now: Time) {
        let (since, gauges) = &mut self.rates;
        let worlds = || self.cast.seats.iter().flatten().map(|seat| seat.player.world());
        gauges.extend(worlds().skip(gauges.len()).map(Gauge::start));
        if now - *since >= LINE_EVERY {
            *since = now;
            let rates = Gauge::line(gauges.iter_mut().zip(worlds()));
            note(format!("{} of {} joined; {rates}", self.cast.ring.len(), self.plan.peers));
        }
    }
}
