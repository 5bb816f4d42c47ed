//! Continuous events: all listeners in scope hear each step once, and in the version that the
//! confirmed amendments give it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use glam::DVec3;
use palmier::{Course, Entity, Error, Id, Occurrence, Outcome, Shape, SharedTime, Time};
use serde::{Deserialize, Serialize};

use super::{
    ListenerId, Listeners, Moment, Payload, Scope, TOPICS, Timeline,
    events::{HELD, PROMPT, is_same, payload},
};
use crate::chaos::plan::Terrain;

/// Under faults, a copy may run a stale version for this long.
const STALE: Duration = Duration::from_secs(20);
/// Each peer runs a step by its own shared clock, which may be this far off.
const CLOCK_ERROR: Duration = Duration::from_millis(10);

/// The parameters of a continuous event: a sphere that goes back and forth.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sweep {
    /// 0 at the launch, and then the number of the amendment.
    pub(crate) version: usize,
    pub(crate) from: [f64; 3],
    pub(crate) stride: [f64; 3],
    pub(crate) radius: f64,
}

impl Sweep {
    pub(crate) fn step(&self, step: u64) -> (Vec<Shape>, Payload) {
        let way = DVec3::from(self.stride) * (20 - (step % 40).abs_diff(20)) as f64;
        let centre = Terrain::within(DVec3::from(self.from) + way).to_array();
        let payload =
            Payload { number: self.version, force: (step % 8) as u8, team: (step % 3) as u8 };
        (vec![Shape::sphere(centre, self.radius)], payload)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Answer {
    /// None has come, or one from a ledger that may have been on a branch.
    Open,
    Confirmed(Time),
    Refused,
}

/// The launch, an amendment or an end.
struct Version {
    sweep: Option<Sweep>,
    /// Its first step or, until it is confirmed, the earliest that this can be.
    step: u64,
    /// Whether the caller has picked that.
    chosen: bool,
    asked: Time,
    answer: Answer,
}

struct Launched {
    from: Id,
    at: Moment,
    steps: Option<u64>,
    versions: Vec<Version>,
    /// By step: the version that each listener has heard, and when.
    heard: BTreeMap<u64, BTreeMap<ListenerId, (usize, Time)>>,
    last: BTreeMap<ListenerId, u64>,
    /// Whether a ledger has said that it is over, or that it will be.
    over: bool,
}

#[derive(Default)]
pub(crate) struct Courses {
    all: BTreeMap<Course, Launched>,
    pub(crate) steps: u64,
    pub(crate) amendments: u64,
}

impl Launched {
    fn scope(&self, version: usize, step: u64, at: Moment) -> Option<Scope> {
        let (area, payload) = self.versions.get(version)?.sweep?.step(step);
        Some(Scope { topic: TOPICS[0], payload, zones: Vec::new(), area, at })
    }

    /// The versions that may hold at a step, ends among them. One is ruled out by a confirmed one
    /// that was asked for after its own confirmation, and is `settled` by that step.
    fn candidates(&self, step: u64, settled: impl Fn(&Version) -> bool) -> Vec<usize> {
        let begun = |it: &Version| it.step <= step && it.answer != Answer::Refused;
        let is_replaced = |index: usize, old: &Version| {
            self.versions.iter().enumerate().skip(1).any(|(other, new)| {
                let follows = match (old.sweep, new.sweep, old.answer) {
                    (None, ..) => false,
                    (_, None, _) => true,
                    (.., Answer::Confirmed(time)) => time <= new.asked,
                    _ => index == 0,
                };
                let confirmed = matches!(new.answer, Answer::Confirmed(_));
                other != index && follows && confirmed && begun(new) && settled(new)
            })
        };
        let holds = |&(index, it): &(usize, &Version)| begun(it) && !is_replaced(index, it);
        self.versions.iter().enumerate().filter(holds).map(|(index, _)| index).collect()
    }

    fn check_step(
        &self,
        (listeners, timeline): (&Listeners, &Timeline),
        (course, step): (Course, u64),
        (at, now): (Moment, Time),
    ) -> Result<()> {
        let strict = timeline.is_strict(&(at.real..at.real + PROMPT));
        let until = at.real + if strict { PROMPT } else { HELD };
        if now < until || !strict && !timeline.gentle {
            return Ok(());
        }
        // Whether every copy has it by now, if it is in force.
        let settled = |it: &Version| {
            let answered = if let Answer::Confirmed(time) = it.answer { time } else { it.asked };
            // An end without a step holds at once, so its word comes late.
            let is_on_its_way = it.sweep.is_none() && !it.chosen && at.real < it.asked + PROMPT;
            !is_on_its_way
                && (timeline.is_in_round(at.real)
                    || timeline.is_faultless(&(it.asked..at.real + PROMPT))
                    || answered.max(at.at(course.time_of(it.step)).real) + STALE < at.real)
        };
        // After a restart of the shared clock, a step may be due for a second time.
        let heard = self.heard.get(&step).into_iter().flatten();
        let heard = heard.filter(|(_, (_, time))| at.real - PROMPT <= *time);
        let heard: BTreeMap<_, _> = heard.map(|(&id, &(version, _))| (id, version)).collect();
        // A ledger may be lost with all its holders, or put back with an old folder.
        let intact = timeline.durable || timeline.is_strict(&(self.at.real..at.real));
        let candidates = self.candidates(step, settled);
        for (&id, version) in heard.iter().filter(|_| intact) {
            let who = || listeners.describe(id, at.real);
            let right = candidates.contains(version);
            ensure!(right, "{} heard version {version}, and not one of {candidates:?}", who());
        }
        if !self.versions[1..].iter().filter(|it| it.step <= step).all(settled) {
            return Ok(());
        }
        let launched = intact && matches!(self.versions[0].answer, Answer::Confirmed(_));
        let version = match (heard.values().next(), &candidates[..]) {
            (Some(&version), _) if strict || launched => version,
            (None, &[version]) if launched => version,
            _ => return Ok(()),
        };
        ensure!(heard.values().all(|&it| it == version), "listeners disagree: {heard:?}");
        let Some(scope) = self.scope(version, step, at) else { return Ok(()) };
        let audience = listeners.audience(timeline, &scope, until);
        for id in audience.filter(|&id| listeners.start(id) + CLOCK_ERROR <= at.real) {
            let told = !strict && timeline.was_told(id.0, at.real);
            let who = || listeners.describe(id, at.real);
            ensure!(told || heard.contains_key(&id), "{} did not hear {scope:?}", who());
        }
        Ok(())
    }
}

impl Courses {
    pub(crate) fn launch(
        &mut self,
        (course, from): (Course, Id),
        (sweep, steps): (Sweep, Option<u64>),
        at: Moment,
    ) {
        let (sweep, asked, answer) = (Some(sweep), at.real, Answer::Open);
        let versions = vec![Version { sweep, step: 0, chosen: true, asked, answer }];
        let (heard, last, over) = Default::default();
        self.all.insert(course, Launched { from, at, steps, versions, heard, last, over });
    }

    /// Those that may have steps to come.
    pub(crate) fn running(&self, clock: SharedTime) -> Vec<Course> {
        let runs = |(course, it): &(&Course, &Launched)| {
            !it.over && it.steps.is_none_or(|steps| clock < course.time_of(steps))
        };
        self.all.iter().filter(runs).map(|(&course, _)| course).collect()
    }

    pub(crate) fn creator(&self, course: Course) -> Option<Id> {
        self.all.get(&course).map(|it| it.from)
    }

    pub(crate) fn next_version(&self, course: Course) -> usize {
        self.all[&course].versions.len()
    }

    /// Without a sweep it is an end.
    pub(crate) fn amend(
        &mut self,
        course: Course,
        step: Option<u64>,
        sweep: Option<Sweep>,
        at: Moment,
    ) {
        let (chosen, step) = (step.is_some(), step.unwrap_or(course.step_at(at.shared)));
        let version = Version { sweep, step, chosen, asked: at.real, answer: Answer::Open };
        self.all.entry(course).and_modify(|it| it.versions.push(version));
    }

    /// An answer is `firm` if no other ledger can have given another.
    pub(crate) fn answer(
        &mut self,
        (course, index): (Course, usize),
        result: &Result<Outcome, Error>,
        (firm, now): (bool, Time),
    ) -> Result<()> {
        let launched = self.all.get_mut(&course).context("the model lacks a continuous event")?;
        let (launch, asked) = (launched.versions[0].answer, launched.versions[index].asked);
        let lives = matches!(launch, Answer::Confirmed(time) if time < asked)
            && launched.steps.is_none()
            && launched.versions.iter().all(|it| it.sweep.is_some());
        let version = &mut launched.versions[index];
        let answer = match *result {
            Ok(Outcome::Launched) => Answer::Confirmed(now),
            Ok(Outcome::Amended { step, .. }) => {
                // An end that comes after another is told of that one.
                let right = match (version.sweep, version.chosen) {
                    (Some(_), true) => step == version.step,
                    (Some(_), false) => step >= version.step,
                    (None, chosen) => step <= version.step || !chosen,
                };
                ensure!(right, "an amendment for step {} holds from {step}", version.step);
                version.step = if firm { step } else { version.step.min(step) };
                launched.over |= version.sweep.is_none();
                self.amendments += 1;
                Answer::Confirmed(now)
            }
            Err(Error::NoSuchCourse) if lives && firm => bail!("its ledger has lost {course:?}"),
            Err(Error::NoSuchCourse) => {
                launched.over |= now - launched.at.real > HELD;
                Answer::Refused
            }
            Err(Error::TooLate { .. } | Error::Busy) => Answer::Refused,
            _ => Answer::Open,
        };
        version.answer = if firm { answer } else { Answer::Open };
        Ok(())
    }

    /// Steps come `in_order` unless a peer delegates them.
    pub(crate) fn hear(
        &mut self,
        listeners: &Listeners,
        (id, entity): (ListenerId, Entity),
        occurrence: &Occurrence,
        (in_order, now): (bool, Moment),
    ) -> Result<()> {
        self.steps += 1;
        let (course, step) = occurrence.step.context("it is not a step")?;
        let what = || format!("{:?} heard step {step} of {course:?}", id.1);
        let version = payload(occurrence)?.number;
        let launched = self.all.get_mut(&course).filter(|it| it.from == occurrence.from);
        let launched = launched.context("it heard a continuous event that was not launched")?;
        let scope = launched.scope(version, step, now.at(course.time_of(step)));
        let scope = scope.filter(|scope| is_same(scope, occurrence));
        let scope = scope.with_context(|| format!("{}, which no version gives", what()))?;
        let steps = launched.versions[version].step..launched.steps.unwrap_or(u64::MAX);
        ensure!(steps.contains(&step), "{} outside the steps of version {version}", what());
        let again = launched.heard.entry(step).or_default().insert(id, (version, now.real));
        ensure!(again.is_none(), "{} twice", what());
        let last = launched.last.insert(id, step);
        ensure!(!in_order || last < Some(step), "{} out of order", what());
        ensure!(!in_order || occurrence.time <= now.shared, "{} before its time", what());
        listeners.check_heard(id, entity, &scope).with_context(what)
    }

    /// Checks the steps whose time on the simulator's clock is known: those of the last round, and
    /// those from before any fault that could have stepped the shared clock.
    pub(crate) fn check(
        &self,
        listeners: &Listeners,
        timeline: &Timeline,
        now: Time,
    ) -> Result<()> {
        for (&course, launched) in &self.all {
            let round = timeline.round.unwrap_or(Moment::NEVER);
            let spans = [(launched.at, round.real), (round, now)];
            for (from, until) in spans {
                let last = course.step_at(from.shared + (until.min(now) - from.real));
                let steps = course.step_at(from.shared)..last.min(launched.steps.unwrap_or(last));
                for step in steps {
                    let at = from.at(course.time_of(step));
                    launched
                        .check_step((listeners, timeline), (course, step), (at, now))
                        .with_context(|| format!("step {step} of {course:?}"))?;
                }
            }
        }
        Ok(())
    }
}
