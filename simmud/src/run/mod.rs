//! A run: peers join, warm up and play under faults, and what is in flight arrives.
//!
//! [`Run`] goes through the phases and passes events on. Each module below is a part with its own
//! state, and none of them knows the run.

mod actions;
mod audit;
#[cfg(test)]
mod fixture;
mod judge;
mod live;
mod participant;
mod phase;
mod plan;
mod progress;
mod recovery;
mod roster;
mod sampler;
mod schedule;
mod spawner;
mod testbed;
mod views;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use palmier::{Event, Id, Time};

use self::{
    actions::Actions,
    audit::{Audit, survey_copies},
    judge::Judge,
    live::{LiveView, Turn},
    participant::Participant,
    phase::{DRAIN, Phase},
    progress::ProgressLog,
    recovery::RecoveryTimer,
    roster::Roster,
    sampler::Sampler,
    schedule::{Change, Schedule},
    spawner::Spawner,
    views::Views,
};
pub(crate) use self::{
    plan::{Crash, Faults, Links, Partition, Plan},
    testbed::{Real, Simulated, Testbed},
};
use crate::{
    console::note,
    game::{Meter, Stamp},
    interrupt::Interrupt,
    measure::{Count, Metric, Tally, count_role, micros},
    peer::{JOIN_PATIENCE, check_saved},
    report::{Measurements, Recovery},
    web::Monitor,
};

/// How long the final reads may take, with all their retries.
const AUDIT_PATIENCE: Duration = Duration::from_secs(60);
/// How long it waits for its peers to leave.
const LEAVE_PATIENCE: Duration = Duration::from_secs(30);
/// How often it looks at signals, progress and recovery.
const SLICE: Duration = Duration::from_millis(100);

struct Run<'a, T> {
    plan: &'a Plan,
    testbed: T,
    interrupt: &'a Interrupt,
    phase: Phase,
    /// When the phase began.
    since: Time,
    roster: Roster,
    /// The peers whose part is over, until they have stopped.
    departing: BTreeMap<usize, Participant>,
    meter: Meter,
    spawner: Spawner<'a>,
    schedule: Schedule<'a>,
    sampler: Sampler<'a>,
    judge: Judge<'a>,
    progress: ProgressLog<'a>,
    /// From the last crash, or the end of the partition.
    recovery: Option<RecoveryTimer>,
    /// From the start of the play, in a scenario with actions.
    actions: Option<Actions>,
    audit: Option<Audit>,
    live: Option<LiveView<'a>>,
}

/// Runs `plan` on `testbed`. A signal ends it early, with what was measured until then.
pub(crate) fn run(
    plan: &Plan,
    testbed: impl Testbed,
    monitor: Option<Monitor>,
    interrupt: &Interrupt,
) -> Result<Measurements> {
    let now = testbed.now();
    let mut run = Run {
        plan,
        interrupt,
        phase: Phase::Joining,
        since: now,
        roster: Roster::default(),
        departing: BTreeMap::new(),
        meter: Meter::new(now, testbed.clock(), plan.reliable),
        spawner: Spawner::new(plan),
        schedule: Schedule::new(plan),
        sampler: Sampler::new(plan),
        judge: Judge::new(plan, now),
        progress: ProgressLog::new(plan, now),
        recovery: None,
        actions: None,
        audit: None,
        live: monitor.map(|monitor| LiveView::new(plan, monitor, now)),
        testbed,
    };
    let measurements = run.measure();
    let left = if plan.shared { run.leave() } else { Ok(()) };
    measurements.and_then(|measurements| left.map(|()| measurements))
}

impl<T: Testbed> Run<'_, T> {
    fn measure(&mut self) -> Result<Measurements> {
        self.join()?;
        let founders = self.roster.joined_count();
        self.warm_up()?;
        let played = self.play()?;
        self.drain()?;

        // What comes after this is too late to count.
        let (mut tally, least_delays) = (self.meter.tally.clone(), self.meter.least_delays.clone());
        let recovery = self.recovery.take().map(|timer| {
            timer.took().map_or(Recovery::Never, |took| Recovery::After(took.as_secs_f64()))
        });
        let ledgers = self.judge.finish(&mut tally);
        if !self.plan.shared && tally.get(Count::Acknowledged).is_some() {
            self.audit(&mut tally)?;
        }
        let peers = founders + self.schedule.arrivals();
        let players = peers - (0..peers).filter(|&index| self.plan.faults.is_rogue(index)).count();
        Ok(Measurements { peers, players, played, recovery, tally, ledgers, least_delays })
    }

    /// Lets the peers join, each through a random one of those before it.
    fn join(&mut self) -> Result<()> {
        let patient = self.plan.shared && self.plan.duration.is_none();
        let (founders, mut last_join) = (self.plan.founders(), (0, self.testbed.now()));
        while self.roster.joined_count() < founders && !self.interrupt.is_raised() {
            let (spawned, joined) = (self.roster.spawned(), self.roster.joined_count());
            let now = self.testbed.now();
            if joined > last_join.0 {
                last_join = (joined, now);
            } else if !patient && now - last_join.1 > JOIN_PATIENCE {
                let reason = self.progress.reason_to_wait();
                bail!("only {joined} of {founders} peers could join: {reason}");
            }
            let wanted = spawned < founders && (spawned == 0 || joined > 0);
            match self.testbed.pace(spawned, spawned - joined).filter(|_| wanted) {
                Some(pause) => {
                    self.spawn(spawned, false)?;
                    self.advance(now + pause)?;
                }
                None => self.advance(now + SLICE / 10)?,
            }
        }
        Ok(())
    }

    fn warm_up(&mut self) -> Result<()> {
        self.enter(Phase::Warmup);
        for peer in self.roster.iter_mut().filter(|peer| peer.has_joined()) {
            self.testbed.alarm(peer.index(), peer.begin(self.since));
        }
        self.sampler.start(self.since);
        self.advance(self.since + self.plan.warmup)
    }

    /// The measured play. Returns how long it lasted.
    fn play(&mut self) -> Result<Duration> {
        self.enter(Phase::Play);
        let (start, end) = (self.since, self.since + self.plan.length());
        self.meter.began = start;
        self.roster.iter_mut().filter(|it| it.has_joined()).for_each(|it| it.start_gauge(start));
        self.actions = Actions::start(self.plan, &self.roster, start);
        self.testbed.lose(self.plan.faults.loss.unwrap_or(0.0));
        self.schedule.start(start);
        let dropped = self.testbed.dropped_by_rogues();
        loop {
            let due = self.schedule.due();
            self.advance(due.min(end))?;
            if due > end || self.interrupt.is_raised() {
                break;
            }
            if let Some(change) = self.schedule.pop() {
                self.apply(change, due)?;
            }
        }
        self.sampler.stop();
        if self.plan.faults.rogues.is_some() {
            self.meter
                .tally
                .add(Count::DroppedByRogues, self.testbed.dropped_by_rogues() - dropped);
        }
        for peer in self.roster.iter_mut().filter(|peer| !peer.is_rogue()) {
            peer.read_gauge(&mut self.meter);
            count_role(peer.world(), &mut self.meter.tally);
        }
        Ok(self.testbed.now().min(end) - start)
    }

    /// Waits for what is in flight, and takes the players' ledgers.
    fn drain(&mut self) -> Result<()> {
        self.enter(Phase::Drain);
        self.advance(self.since + DRAIN)?;
        let complete = !self.interrupt.is_raised();
        if let Some(actions) = self.actions.take() {
            actions.finish(&self.roster, &mut self.meter, complete);
        }
        for peer in self.roster.iter_mut() {
            if complete {
                peer.player_mut().give_up_lookups(&mut self.meter);
            }
            self.judge.retire(peer, &mut self.meter);
        }
        Ok(())
    }

    /// Reads every object that was written, and counts the lost writes unless a signal comes first.
    fn audit(&mut self, tally: &mut Tally) -> Result<()> {
        self.enter(Phase::Audit);
        self.testbed.lose(0.0);
        // A write that is confirmed from here on may be newer than what is read.
        self.audit = Some(Audit::new(std::mem::take(&mut self.meter.writes), &self.roster));
        while let Some(audit) = &mut self.audit {
            let (unread, now) = (audit.open(), self.testbed.now());
            if unread == 0 || now >= self.since + AUDIT_PATIENCE {
                if unread > 0 {
                    note(format!("{unread} objects could not be read; their writes count as lost"));
                }
                audit.judge(tally);
                break;
            } else if self.interrupt.is_raised() {
                break;
            }
            audit.ask(&self.roster);
            self.advance(now + SLICE)?;
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.enter(Phase::Leaving);
        self.roster.iter().for_each(|peer| peer.world().leave());
        // A run that ended in an error has left events unread, and those wake nobody.
        (0..self.roster.spawned()).try_for_each(|index| self.serve(index))?;
        while self.roster.iter().next().is_some()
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

    /// Serves the peers until `until`, or until a signal.
    fn advance(&mut self, until: Time) -> Result<()> {
        while self.testbed.now() < until && !self.interrupt.is_raised() {
            let actions = self.actions.as_ref().filter(|_| self.phase == Phase::Play);
            let next_step = actions.map_or(Time::NEVER, Actions::due);
            let end = until.min(self.testbed.now() + SLICE).min(self.sampler.due()).min(next_step);
            while let Some(index) = self.testbed.step(end) {
                self.serve(index)?;
            }
            self.meter.now = self.testbed.now();
            if let Some(actions) = self.actions.as_mut().filter(|_| next_step <= self.meter.now) {
                actions.step(&self.roster, &mut self.meter);
            }
            if self.sampler.due() <= self.meter.now {
                self.sampler.sample(&self.roster, &mut self.meter, &|| self.testbed.now());
            }
            self.end_slice();
        }
        self.meter.now = self.testbed.now();
        Ok(())
    }

    /// Gives a turn to the parts that have no time of their own.
    fn end_slice(&mut self) {
        let (now, playing) = (self.testbed.now(), self.phase.is_playing());
        if playing {
            self.judge.settle(&mut self.roster, now);
        }
        if let Some(timer) = &mut self.recovery {
            timer.check(now, || self.roster.is_whole(self.plan.leaf_set, now));
        }
        let phase = self.phase.describe(self.plan, now - self.since, self.roster.joined_count());
        self.progress.show(&phase, &self.roster, now);
        let Self { live: Some(live), testbed, roster, schedule, meter, .. } = self else { return };
        meter.now = testbed.now();
        let turn = Turn { phase, playing, roster, schedule, meter };
        if let Some(victim) = live.serve(turn, || testbed.now()) {
            self.schedule.forget(victim);
            self.crash_one(victim);
        }
    }

    /// Hands a peer its events, and then lets its script act.
    fn serve(&mut self, index: usize) -> Result<()> {
        while let Some(peer) = self.roster.get_mut(index) {
            let event = self.testbed.poll(index, peer.player_mut().world_mut());
            self.meter.now = self.testbed.now();
            let Some(event) = event else {
                if self.phase.is_playing()
                    && let Some(next) = peer.act(&mut self.meter)
                {
                    self.testbed.alarm(index, next);
                }
                break;
            };
            self.handle(index, event)?;
        }
        while let Some(peer) = self.departing.get_mut(&index)
            && let Some(event) = self.testbed.poll(index, peer.player_mut().world_mut())
        {
            if event == Event::Stopped {
                self.departing.remove(&index);
            }
        }
        Ok(())
    }

    fn handle(&mut self, index: usize, event: Event) -> Result<()> {
        Views::observe(index, &event, &self.roster, &mut self.meter);
        let Some(peer) = self.roster.get_mut(index) else { return Ok(()) };
        let meter = &mut self.meter;
        if let Some(live) = &mut self.live {
            live.observe(peer, &event, meter);
        }
        if let Some(actions) = &mut self.actions {
            actions.observe(index, &event, &mut meter.tally);
        }
        if let (Some(audit), Event::Done { ticket, result, .. }) = (&mut self.audit, &event) {
            audit.answer(index, *ticket, result);
        }
        match event {
            Event::Message { data, hops, .. } => {
                let stamp = peer.receive(&data, hops, meter);
                let direct = stamp.and_then(|it| self.testbed.delay(it.author as usize, index));
                if let Some(direct) = direct {
                    meter.tally.spreads[Metric::DirectLatency].record(micros(direct));
                }
            }
            Event::Routed { key, data, .. } => {
                if let Some(stamp) = Stamp::read(&data) {
                    self.lookup_ended(key, stamp, index);
                }
            }
            Event::Joined => self.joined(index),
            Event::Waiting { reason, .. } => self.progress.waiting(reason),
            Event::Refused { reason, .. } if self.phase != Phase::Leaving => {
                bail!("refused: {reason}");
            }
            event @ Event::Unsaved { .. } if self.plan.shared => {
                check_saved(&event, false).unwrap_or_else(note);
            }
            Event::Stopped => {
                self.roster.remove(index);
                if self.phase != Phase::Leaving {
                    bail!("peer {index} stopped by itself");
                }
            }
            event => peer.handle(event, meter),
        }
        Ok(())
    }

    fn joined(&mut self, index: usize) {
        let Some(peer) = self.roster.join(index) else { return };
        if self.phase.is_playing() {
            self.testbed.alarm(index, peer.begin(self.meter.now));
        }
        if self.meter.measuring {
            peer.start_gauge(self.meter.now);
        }
    }

    fn lookup_ended(&mut self, key: Id, stamp: Stamp, receiver: usize) {
        self.judge.lookup(key, receiver, &self.roster);
        let asker = stamp.author as usize;
        if let Some(direct) = self.testbed.delay(asker, receiver).filter(|_| asker != receiver) {
            let taken = self.meter.now - Time::from_micros(stamp.sent);
            self.meter.tally.add(Count::LookupDelay, micros(taken));
            self.meter.tally.add(Count::LookupDirectDelay, micros(direct));
        }
    }

    fn apply(&mut self, change: Change, due: Time) -> Result<()> {
        match change {
            Change::Replace(victim) => {
                let far = self.roster.is_far(victim);
                if let Some(part) = self.crash_one(victim) {
                    self.spawn(part, far)?;
                }
            }
            Change::Crash(victims) => {
                victims.into_iter().for_each(|victim| _ = self.crash(victim));
                survey_copies(None, &self.roster, &mut self.meter);
                self.recovery = Some(RecoveryTimer::start(due));
            }
            Change::Split(side) => self.testbed.partition(&self.roster.cut_off(side)),
            Change::Heal => {
                self.roster.heal();
                self.testbed.partition(&[]);
                self.recovery = Some(RecoveryTimer::start(due));
            }
            Change::Arrive { part, far } => self.spawn(part, far)?,
            Change::Depart(index) => self.depart(index),
        }
        Ok(())
    }

    fn spawn(&mut self, part: usize, far: bool) -> Result<()> {
        self.spawner.spawn(part, far, &mut self.testbed, &mut self.roster, &self.meter)
    }

    fn depart(&mut self, index: usize) {
        if let Some(peer) = self.roster.get_mut(index) {
            peer.withdraw(&mut self.meter);
        }
        if let Some(peer) = self.retire(index) {
            peer.world().leave();
            self.departing.insert(index, peer);
        }
    }

    /// Crashes a peer, looks for the writes that it may have taken along, and returns its part.
    fn crash_one(&mut self, index: usize) -> Option<usize> {
        let peer = self.crash(index)?;
        survey_copies(Some(peer.id()), &self.roster, &mut self.meter);
        Some(peer.part())
    }

    fn crash(&mut self, index: usize) -> Option<Participant> {
        self.retire(index).inspect(|peer| self.testbed.crash(index, peer.world()))
    }

    /// Takes a player out of the play, and keeps what it has measured.
    fn retire(&mut self, index: usize) -> Option<Participant> {
        let mut peer = self.roster.remove(index)?;
        peer.read_gauge(&mut self.meter);
        self.meter.truth.retire(peer.player().author(), self.meter.now);
        self.meter.shots.retire(peer.player().author());
        if let Some(actions) = &mut self.actions {
            actions.retire(&peer, &mut self.meter);
        }
        self.judge.retire(&mut peer, &mut self.meter);
        Some(peer)
    }
}
