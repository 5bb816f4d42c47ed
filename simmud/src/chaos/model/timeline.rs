//! When peers came and went, when faults were at work, and who was told of a loss.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use palmier::{SharedTime, Time};

use super::{Assumptions, Incarnation};

/// In a gentle seed, a fault has no effect after this long.
const SETTLING: Duration = Duration::from_secs(20);
/// `Missed` says from about when.
const ABOUT: Duration = Duration::from_secs(2);

/// A moment by the simulator's clock, and by the shared clock of the peer that it concerns.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) real: Time,
    pub(crate) shared: SharedTime,
}

impl Moment {
    pub(super) const NEVER: Self = Self { real: Time::NEVER, shared: SharedTime::NEVER };

    /// Another shared time, if the clock does not step in between.
    pub(super) fn at(self, shared: SharedTime) -> Self {
        Self { real: self.real + (shared - self.shared) - (self.shared - shared), shared }
    }
}

/// All times are the simulator's.
#[derive(Default)]
pub(crate) struct Timeline {
    pub(super) gentle: bool,
    /// Whether a majority always keeps what is saved.
    pub(super) durable: bool,
    /// Whether some peers may have been cut off together.
    pub(crate) split: bool,
    /// From a peer's joining until it is asked to leave, or crashes.
    present: BTreeMap<Incarnation, Range<Time>>,
    /// The one exception: its own shared time when it joined.
    joined: BTreeMap<Incarnation, SharedTime>,
    crashed: BTreeMap<Incarnation, Time>,
    missed: BTreeMap<Incarnation, Vec<Range<Time>>>,
    faults: Vec<Range<Time>>,
    /// Since when the network has been losing, repeating or reordering packets.
    lossy: Option<Time>,
    /// The start of the latest round of the recovery.
    pub(crate) round: Option<Moment>,
}

impl Timeline {
    pub(super) fn new(assumed: &Assumptions) -> Self {
        let gentle = assumed.gentle;
        Self { gentle, durable: gentle || assumed.cut_off.is_some(), ..Self::default() }
    }

    pub(crate) fn join(&mut self, run: Incarnation, now: Moment) {
        self.present.entry(run).or_insert(now.real..Time::NEVER);
        self.joined.insert(run, now.shared);
    }

    pub(crate) fn leave(&mut self, run: Incarnation, now: Time) {
        let span = self.present.entry(run).or_insert(now..now);
        span.end = span.end.min(now);
    }

    pub(crate) fn crash(&mut self, run: Incarnation, now: Time) {
        self.leave(run, now);
        self.crashed.insert(run, now);
    }

    pub(crate) fn fault(&mut self, now: Time) {
        self.faults.push(now..self.end_of_effect(now));
    }

    fn end_of_effect(&self, fault: Time) -> Time {
        if self.gentle { fault + SETTLING } else { Time::NEVER }
    }

    pub(crate) fn set_lossy(&mut self, now: Time, lossy: bool) {
        let since = std::mem::replace(&mut self.lossy, lossy.then_some(now));
        self.faults.extend(since.map(|since| since..self.end_of_effect(now)));
    }

    pub(crate) fn miss(&mut self, run: Incarnation, now: Moment, since: SharedTime) {
        self.missed.entry(run).or_default().push(now.at(since).real - ABOUT..now.real);
    }

    pub(crate) fn is_present(&self, run: Incarnation, during: &Range<Time>) -> bool {
        self.present.get(&run).is_some_and(|it| it.start <= during.start && during.end < it.end)
    }

    pub(super) fn had_joined(&self, run: Incarnation, by_its_clock: SharedTime) -> bool {
        self.joined.get(&run).is_some_and(|&time| time <= by_its_clock)
    }

    pub(super) fn has_crashed(&self, run: Incarnation, by: Time) -> bool {
        self.crashed.get(&run).is_some_and(|&time| time <= by)
    }

    /// Whether a peer was told that it may have missed what happened at a time.
    pub(super) fn was_told(&self, run: Incarnation, of: Time) -> bool {
        self.missed.get(&run).is_some_and(|spans| spans.iter().any(|span| span.contains(&of)))
    }

    pub(crate) fn is_faultless(&self, during: &Range<Time>) -> bool {
        let lossy = self.lossy.map(|since| since..Time::NEVER);
        self.faults.iter().chain(&lossy).all(|it| it.end < during.start || during.end < it.start)
    }

    pub(crate) fn is_in_round(&self, time: Time) -> bool {
        self.round.is_some_and(|round| round.real <= time)
    }

    /// Whether all must work without a flaw.
    pub(super) fn is_strict(&self, during: &Range<Time>) -> bool {
        self.is_in_round(during.start) || self.is_faultless(during)
    }
}

/// Whether some spans leave no gap in another.
pub(super) fn covers(spans: impl Iterator<Item = Range<Time>>, whole: &Range<Time>) -> bool {
    let mut spans: Vec<_> = spans.collect();
    spans.sort_by_key(|span| span.start);
    let extend =
        |end: Time, span: &Range<Time>| if span.start <= end { end.max(span.end) } else { end };
    whole.end < spans.iter().fold(whole.start, extend)
}
