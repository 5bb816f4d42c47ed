//! A run: peers join, warm up and play under faults, and what is in flight arrives.

mod audit;
mod books;
mod cast;
mod director;
mod faults;
mod progress;
mod real;
mod sample;
mod seat;
mod serve;
mod simulated;
mod testbed;
mod watched;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
pub(crate) use faults::{Crash, Faults, Partition};
use palmier::{Id, Time, sim::Nat};
use rand::RngExt;
pub(crate) use real::Real;
pub(crate) use simulated::Simulated;
pub(crate) use testbed::Testbed;

use self::{
    audit::Audit,
    cast::Cast,
    director::Director,
    faults::Schedule,
    seat::{Seat, next_beat},
    watched::Watched,
};
use crate::{
    console::Progress,
    game::{Meter, Player, Scenario},
    interrupt::Interrupt,
    measure::{Archive, Author, Gauge, InterestOracle, SAMPLE_EVERY, count_role},
    peer::JOIN_PATIENCE,
    random::{Random, Stream},
    report::Measurements,
    web::Monitor,
};

/// How long what is in flight at the end of the play has to arrive.
const DRAIN: Duration = Duration::from_secs(5);
/// How long it waits for its peers to leave.
const LEAVE_PATIENCE: Duration = Duration::from_secs(30);
/// How often it looks at signals, progress and recovery.
const SLICE: Duration = Duration::from_millis(100);
/// The addresses that a newcomer gets during the play, when some may be about to die.
const NEWCOMER_BOOTSTRAPS: usize = 3;
/// A peer whose part ends sooner than this is nobody's bootstrap.
const TIME_TO_JOIN: Duration = Duration::from_secs(2);

/// What to run.
pub(crate) struct Plan {
    pub(crate) scenario: Scenario,
    /// The parts of the scenario that are played.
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
    /// Whether it keeps its progress to itself, as one of many.
    pub(crate) quiet: bool,
}

impl Plan {
    /// How many peers are there before the play.
    fn founders(&self) -> usize {
        (0..self.peers).take_while(|&part| self.scenario.life(part).start.is_zero()).count()
    }

    /// How long the play lasts unless a signal ends it.
    pub(crate) fn length(&self) -> Duration {
        self.duration.unwrap_or(Duration::MAX).min(self.scenario.length())
    }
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
    testbed: S,
    interrupt: &'a Interrupt,
    phase: Phase,
    /// When the phase began.
    since: Time,
    cast: Cast,
    meter: Meter,
    schedule: Schedule,
    audit: Audit,
    oracle: InterestOracle,
    next_sample: Time,
    /// There is one from the start of the play, in a scenario with actions.
    director: Option<Director>,
    /// The parts that have begun.
    parts: usize,
    archive: Archive,
    /// When old updates were last judged.
    settled: Time,
    misdelivered: BTreeSet<Id>,
    bootstraps: Random,
    /// The last reason that a peer gave for not having joined.
    waiting: Option<String>,
    progress: Progress,
    rates: (Time, Vec<Gauge>),
    /// There is one with a live view or metrics.
    monitor: Option<Monitor>,
    watched: Watched,
}

/// Runs `plan` on `testbed`. A signal ends it early, with what was measured until then.
pub(crate) fn run(
    plan: &Plan,
    testbed: impl Testbed,
    monitor: Option<Monitor>,
    interrupt: &Interrupt,
) -> Result<Measurements> {
    let mut run = Run {
        plan,
        interrupt,
        phase: Phase::Joining,
        since: testbed.now(),
        cast: Cast::default(),
        meter: Meter::new(testbed.now(), testbed.clock(), plan.reliable),
        schedule: Schedule::new(plan),
        audit: Audit::default(),
        oracle: InterestOracle::default(),
        next_sample: Time::NEVER,
        director: None,
        parts: 0,
        archive: Archive::default(),
        settled: testbed.now(),
        misdelivered: BTreeSet::new(),
        bootstraps: Stream::Bootstraps.of(plan.seed, 0),
        waiting: None,
        progress: Progress::new(!plan.quiet),
        rates: (testbed.now(), Vec::new()),
        monitor,
        watched: Watched::default(),
        testbed,
    };
    let measurements = run.perform();
    let left = if run.testbed.is_shared() { run.leave() } else { Ok(()) };
    measurements.and_then(|measurements| left.map(|()| measurements))
}

impl<S: Testbed> Run<'_, S> {
    fn perform(&mut self) -> Result<Measurements> {
        self.gather()?;
        self.parts = self.cast.ring.len();
        self.warm_up()?;
        let played = self.play()?;

        self.enter(Phase::Drain);
        self.pass(self.since + DRAIN)?;
        self.close_books(played)
    }

    /// Lets the peers join, each through a random one of those before it.
    fn gather(&mut self) -> Result<()> {
        let patient = self.testbed.is_shared() && self.plan.duration.is_none();
        let (founders, mut last_join) = (self.plan.founders(), (0, self.testbed.now()));
        while self.cast.ring.len() < founders && !self.interrupt.is_raised() {
            let (spawned, joined, now) =
                (self.cast.seats.len(), self.cast.ring.len(), self.testbed.now());
            if joined > last_join.0 {
                last_join = (joined, now);
            } else if !patient && now - last_join.1 > JOIN_PATIENCE {
                let reason = self.waiting.as_deref().unwrap_or("no reason was given");
                bail!("only {joined} of {founders} peers could join: {reason}");
            }
            let wanted = spawned < founders && (spawned == 0 || joined > 0);
            match self.testbed.pace(spawned, spawned - joined).filter(|_| wanted) {
                Some(pause) => {
                    self.spawn(spawned, 1, false)?;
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
                self.testbed.alarm(index, seat.begin(self.since));
            }
        }
        // One sample falls on the start of the play.
        let lead = self.plan.warmup.as_micros() % SAMPLE_EVERY.as_micros();
        self.next_sample = self.since + Duration::from_micros(lead as u64);
        self.pass(self.since + self.plan.warmup)
    }

    /// The measured play. Returns how long it lasted.
    fn play(&mut self) -> Result<Duration> {
        self.enter(Phase::Play);
        self.meter.began = self.since;
        self.cast.living().filter(|seat| seat.joined).for_each(|seat| seat.start_gauge(self.since));
        let end = self.since + self.plan.length();
        self.director = Director::start(self.plan, &self.cast, self.since);
        self.start_faults();
        loop {
            let fault = self.schedule.next();
            self.pass(fault.min(end))?;
            if fault > end || self.interrupt.is_raised() {
                break;
            }
            self.inject_fault()?;
        }
        self.next_sample = Time::NEVER;
        for seat in self.cast.living() {
            seat.read_gauge(&mut self.meter);
            count_role(seat.player.world(), &mut self.meter.tally);
        }
        Ok(self.testbed.now().min(end) - self.since)
    }

    fn leave(&mut self) -> Result<()> {
        self.enter(Phase::Leaving);
        self.cast.living().for_each(|seat| seat.player.world().leave());
        // A run that ended in an error has left events unread, and those wake nobody.
        (0..self.cast.seats.len()).try_for_each(|index| self.serve(index))?;
        while self.cast.living().next().is_some()
            && let Some(index) = self.testbed.step(self.since + LEAVE_PATIENCE)
        {
            self.serve(index)?;
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.since) = (phase, self.testbed.now());
        self.meter.measuring = phase == Phase::Play;
    }

    fn is_playing(&self) -> bool {
        matches!(self.phase, Phase::Warmup | Phase::Play)
    }

    /// Serves the peers until `until`, or until a signal.
    fn pass(&mut self, until: Time) -> Result<()> {
        while self.testbed.now() < until && !self.interrupt.is_raised() {
            let director = self.director.as_ref().filter(|_| self.phase == Phase::Play);
            let next_step = director.map_or(Time::NEVER, Director::due);
            let slice = until.min(self.testbed.now() + SLICE).min(self.next_sample).min(next_step);
            while let Some(index) = self.testbed.step(slice) {
                self.serve(index)?;
            }
            if let Some(director) =
                self.director.as_mut().filter(|_| next_step <= self.testbed.now())
            {
                self.meter.now = self.testbed.now();
                director.step(&self.cast, &mut self.meter);
            }
            if self.next_sample <= self.testbed.now() {
                self.sample();
                self.next_sample = next_beat(self.next_sample, SAMPLE_EVERY, self.testbed.now());
            }
            self.settle_books();
            self.check_recovery();
            self.show_progress();
            self.attend();
        }
        self.meter.now = self.testbed.now();
        Ok(())
    }

    /// Starts a part's peer on one side of a partition, with some addresses from that side.
    fn spawn(&mut self, part: usize, addresses: usize, far: bool) -> Result<usize> {
        let (index, seed, scenario) = (self.cast.seats.len(), self.plan.seed, &self.plan.scenario);
        let (playing, soon) = (self.phase == Phase::Play, self.meter.played() + TIME_TO_JOIN);
        let stays = |seat: &Seat| !seat.guest && (!playing || scenario.life(seat.part).end >= soon);
        let mut bootstrap = Vec::new();
        for _ in 0..addresses {
            let drawn = (0..index).map(|_| self.bootstraps.random_range(0..index));
            let found = drawn.chain(0..index).find(|other| {
                let fits = |seat: &Seat| seat.joined && seat.far == far && stays(seat);
                self.cast.get(*other).is_some_and(fits) && !bootstrap.contains(other)
            });
            bootstrap.extend(found);
        }
        if bootstrap.is_empty() {
            // Those who come to an empty world at once must not each found their own.
            bootstrap.extend((0..index).find(|&other| self.cast.get(other).is_some_and(stays)));
        }
        let world = self.testbed.spawn(&bootstrap)?;
        let nat = if bootstrap.is_empty() { Nat::None } else { self.plan.faults.nat(index) };
        self.testbed.set_nat(index, nat);
        let player = Player::new(world, self.plan.first_author + index as Author, &self.meter);
        let (script, lookups) =
            (scenario.script(part, index, seed), Stream::Lookups.of(seed, index));
        script.prepare(player.world())?;
        let mut seat = Seat::new(player, script, part, lookups, far);
        seat.guest = nat != Nat::None;
        self.cast.seats.push(Some(Box::new(seat)));
        Ok(index)
    }
}
