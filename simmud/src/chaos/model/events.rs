//! Single events: each listener in scope hears one once, or somebody is told of the loss.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use palmier::{Entity, Id, Occurrence, SharedTime, Time, Topic};

use super::{Incarnation, ListenerId, Listeners, Payload, Scope, Timeline};

/// An event arrives within this long where there is no fault.
pub(super) const PROMPT: Duration = Duration::from_secs(2);
/// Where there is one, within the 10 s for which it is held, and its way.
pub(super) const HELD: Duration = Duration::from_secs(12);
/// A deadline is kept to within this.
const OVERDUE: Duration = Duration::from_millis(100);

struct Raised {
    scope: Scope,
    raiser: Incarnation,
    from: Id,
    deadline: Option<SharedTime>,
    heard: BTreeSet<ListenerId>,
    handed_back: bool,
}

#[derive(Default)]
pub(crate) struct Events {
    /// By the numbers in their data.
    all: Vec<Raised>,
    pub(crate) heard: u64,
}

pub(super) fn payload(occurrence: &Occurrence) -> Result<Payload> {
    Topic::new(&occurrence.topic).read(occurrence).context("it heard an event with other data")
}

/// Whether an occurrence says what the model expects.
pub(super) fn is_same(scope: &Scope, occurrence: &Occurrence) -> bool {
    (scope.topic, scope.at.shared, &scope.area)
        == (&*occurrence.topic, occurrence.time, &occurrence.area)
        && payload(occurrence).is_ok_and(|payload| payload == scope.payload)
}

impl Events {
    pub(crate) fn next_number(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn raise(
        &mut self,
        (raiser, from): (Incarnation, Id),
        scope: Scope,
        lifetime: Option<Duration>,
    ) {
        let (deadline, heard) = (lifetime.map(|it| scope.at.shared + it), BTreeSet::new());
        self.all.push(Raised { scope, raiser, from, deadline, heard, handed_back: false });
    }

    /// `clock` is the listener's shared time.
    pub(crate) fn hear(
        &mut self,
        listeners: &Listeners,
        (id, entity): (ListenerId, Entity),
        occurrence: &Occurrence,
        clock: SharedTime,
    ) -> Result<()> {
        self.heard += 1;
        let raised = self.find(occurrence)?;
        let what = format!("{:?} heard event {}", id.1, raised.scope.payload.number);
        ensure!(raised.heard.insert(id), "{what} twice");
        ensure!(raised.deadline.is_none_or(|it| clock <= it + OVERDUE), "{what} past its deadline");
        listeners.check_heard(id, entity, &raised.scope).context(what)
    }

    pub(crate) fn hand_back(&mut self, run: Incarnation, occurrence: &Occurrence) -> Result<()> {
        let raised = self.find(occurrence)?;
        let again = std::mem::replace(&mut raised.handed_back, true);
        ensure!(raised.raiser == run && !again, "it got an event back twice, or another's");
        Ok(())
    }

    /// Returns how many hearings were lost and reported.
    pub(crate) fn check(
        &self,
        listeners: &Listeners,
        timeline: &Timeline,
        now: Time,
    ) -> Result<u64> {
        let mut reported = 0;
        for Raised { scope, raiser, deadline, heard, handed_back, .. } in &self.all {
            let (time, raiser) = (scope.at.real, *raiser);
            let strict = timeline.is_strict(&(time..time + PROMPT));
            let wait = if strict { PROMPT } else { HELD };
            let expires = deadline.is_some_and(|deadline| deadline < scope.at.shared + wait);
            if now < time + wait || expires || timeline.has_crashed(raiser, time + wait) {
                continue;
            }
            // Word of a long absence comes only at its end, and only to those who are still there.
            let (ever_since, brief) = (time..now, strict || timeline.gentle);
            let listens = |run| listeners.has_listened(run, &ever_since);
            let may_be_told = |run| brief || timeline.is_present(run, &ever_since);
            if !may_be_told(raiser) || !brief && timeline.split && !listens(raiser) {
                continue;
            }
            let audience = listeners.audience(timeline, scope, time + wait);
            for id @ (run, _) in audience.filter(|id| !heard.contains(id)) {
                if brief || may_be_told(run) && listens(run) {
                    let told =
                        *handed_back || [raiser, run].iter().any(|&it| timeline.was_told(it, time));
                    ensure!(
                        told && !strict,
                        "{} did not hear {scope:?} of {raiser}, {}",
                        listeners.describe(id, time),
                        if strict { "with no fault at work" } else { "and nobody was told" }
                    );
                    reported += 1;
                }
            }
        }
        Ok(reported)
    }

    fn find(&mut self, occurrence: &Occurrence) -> Result<&mut Raised> {
        let raised = self.all.get_mut(payload(occurrence)?.number);
        let is_right =
            |it: &&mut Raised| it.from == occurrence.from && is_same(&it.scope, occurrence);
        raised.filter(is_right).context("it heard an event that was not raised")
    }
}
