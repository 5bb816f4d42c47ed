//! A listener's copies of continuous events, whose steps it runs on the shared clock.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, SharedTime, Shares};
use palmier_proto::{events as wire, events::CourseVersion};

use super::record::{Record, occurrence};
use crate::{
    Course, Error, Event, Layer, Occurrence, Shape,
    events::{
        Context,
        listeners::Listeners,
        memory::{MEMORY, SKEW, is_new},
    },
};

/// A copy is dropped when no cell has confirmed it for this long. So one that has missed its end
/// does not run for ever, and one that was long cut off starts afresh.
pub(super) const TRUST: Duration = Duration::from_secs(20);
/// The most copies that a peer runs, and the most of one author.
pub(crate) const MAX_COPIES: usize = 4096;
const MAX_OF_AUTHOR: usize = MAX_COPIES / 2;

struct Running {
    record: Record,
    next: u64,
    /// When this version came, and when a cell last confirmed it.
    came: SharedTime,
    confirmed: SharedTime,
    /// Whether the game has been told that its formula is missing.
    stuck: bool,
    /// The step before which this peer's own game has ended it, while the ledger has yet to agree.
    halt: u64,
}

impl Running {
    /// One that is not stays for a while, so that a new copy goes on from its last step.
    fn is_trusted(&self, now: SharedTime) -> bool {
        now < self.confirmed + TRUST
    }
}

#[derive(Default)]
pub(crate) struct Runner {
    copies: Map<u64, Running>,
    shares: Shares<MAX_OF_AUTHOR>,
    /// Whether the cells' roots should run continuous events for this peer.
    pub(crate) delegates: bool,
}

impl Runner {
    pub(crate) fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    pub(crate) fn versions(&self, now: SharedTime) -> Vec<CourseVersion> {
        let version =
            |(&course, copy): (_, &Running)| CourseVersion { course, version: copy.record.version };
        self.copies.iter().filter(|(_, copy)| copy.is_trusted(now)).map(version).collect()
    }

    /// Goes on trusting the copies of which a cell has the same version.
    pub(crate) fn confirm(&mut self, now: SharedTime, versions: &[CourseVersion]) {
        for &CourseVersion { course, version } in versions {
            if let Some(copy) = self.copies.get_mut(&course)
                && copy.record.version == version
            {
                copy.confirmed = now;
            }
        }
    }

    pub(crate) fn on_copy(
        &mut self,
        cx: &mut Context,
        copy: &wire::Record,
        listeners: &Listeners,
    ) -> Result<(), Malformed> {
        let record = Record::read(Some(copy))?;
        // It may be meant for this peer before a restart, and the game has no use for a warning.
        if listeners.is_empty() && cx.shared.formulas.get(&record.launch.formula).is_none() {
            return Ok(());
        }
        let known = self.copies.get(&record.course.id).filter(|it| it.is_trusted(cx.clock()));
        let known = known.map(|copy| copy.record.version);
        if known < Some(record.version) && record.verify(cx.overlay, cx.vet)? {
            *cx.shared.deliveries += 1;
            self.add(cx, record);
        }
        Ok(())
    }

    pub(super) fn add(&mut self, cx: &mut Context, record: Record) {
        let (id, now) = (record.course.id, cx.clock());
        if let Some(copy) = self.copies.get_mut(&id) {
            (copy.record, copy.came, copy.confirmed) = (record, now, now);
            return;
        }
        let all = || self.copies.values().map(|copy| (copy.record.author, 1));
        let room =
            self.copies.len() < MAX_COPIES && self.shares.take(cx.now(), record.author, 1, all);
        if cx.admits(room) {
            let copy = Running {
                record,
                next: 0,
                came: now,
                confirmed: now,
                stuck: false,
                halt: u64::MAX,
            };
            self.copies.insert(id, copy);
        }
    }

    /// Runs no step of a copy from this one on.
    pub(super) fn halt(&mut self, course: Course, step: u64) {
        self.copies.entry(course.id).and_modify(|copy| copy.halt = step);
    }

    pub(super) fn remove(&mut self, course: Course) {
        self.copies.swap_remove(&course.id);
    }

    /// Runs the steps that are due, in the order of their times. Returns when the next one is.
    pub(crate) fn run(&mut self, cx: &mut Context, listeners: &mut Listeners) -> SharedTime {
        let (now, mut due, mut soonest) = (cx.clock(), Vec::new(), SharedTime::NEVER);
        self.copies.retain(|_, copy| {
            // An end that is learnt late is kept too, or an outdated copy would run the past again.
            let ended = copy.record.ends().max(copy.came);
            let alive = now < (copy.confirmed + TRUST).min(ended) + MEMORY;
            alive && !cx.overlay.is_banned(copy.record.author)
        });
        let trusted = self.copies.values_mut().filter(|copy| copy.is_trusted(now));
        for Running { record, next, stuck, halt, .. } in trusted {
            let mut steps = record.steps(now - MEMORY, now + Duration::from_micros(1));
            steps.end = steps.end.min(*halt);
            *next = steps.start.max(*next);
            while *next < steps.end
                && let Some(step) = record.step(cx, *next)
            {
                due.push(step);
                *next += 1;
            }
            if *next < steps.end && !std::mem::replace(stuck, true) {
                let (course, formula) = (record.course, record.launch.formula.clone());
                cx.inbox.push(Event::UnknownFormula { course, formula, from: record.author });
            } else if (steps.end..record.end.min(*halt)).contains(next) {
                soonest = soonest.min(record.course.time_of(*next));
            }
        }
        due.sort_by_key(|step| step.time);
        due.into_iter().for_each(|step| _ = deliver(cx, listeners, step));
        soonest
    }
}

/// Takes a step that a cell's root has run for this peer.
pub(crate) fn on_step(
    cx: &mut Context,
    listeners: &mut Listeners,
    step: wire::Step,
) -> Result<(), Malformed> {
    let wire::Step { course, author, topic, number, area, data, layer } = step;
    Error::check_data(&data).map_err(|_| Malformed("a step is too large"))?;
    let (from, area) = (Id::required(author)?, Shape::decode_area(&area)?);
    let wire::Course { id, home, start, interval } =
        course.ok_or(Malformed("a step is of no continuous event"))?;
    let course = Course { id, home, start, interval };
    let step = occurrence((course, number), from, topic.into(), (Layer(layer), area), data);
    if (cx.clock() - MEMORY..cx.clock() + SKEW).contains(&step.time) && !cx.overlay.is_banned(from)
    {
        *cx.shared.deliveries += u64::from(deliver(cx, listeners, step));
    }
    Ok(())
}

/// Hands a step to the listeners, unless they have had it from an earlier copy or another cell.
/// Returns whether any has heard it.
fn deliver(cx: &mut Context, listeners: &mut Listeners, step: Occurrence) -> bool {
    let Some((course, number)) = step.step.filter(|_| !step.area.is_empty()) else { return false };
    // They have a share of the memory apart from their author's single events.
    let series = (Id::from(!u128::from(step.from)), course.id);
    let heard = !cx.shared.memory.has(series, number) && listeners.deliver(cx, &Arc::new(step));
    if heard {
        is_new(cx, series, number);
    }
    heard
}
