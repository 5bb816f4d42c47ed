//! O'Connell's pre- and post-constraints: the game's own say in what a listener gets, and when.

use std::{collections::VecDeque, sync::Arc};

use palmier_overlay::SharedTime;

use crate::Occurrence;

/// The most bytes of events that wait at one listener.
const MAX_WAITING: usize = 4 * 1024 * 1024;

/// What a listener's [`before`](crate::Listen::before) or [`after`](crate::Listen::after) decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Go on.
    Pass,
    /// Drop it.
    Discard,
    /// Keep it, and ask again in a tenth of a second.
    Defer,
}

pub(crate) type Judge = Box<dyn FnMut(&Occurrence) -> Verdict + Send>;

#[derive(Default)]
pub(crate) struct Gate {
    pub(crate) before: Option<Judge>,
    pub(crate) after: Option<Judge>,
    /// Whether it only collects events for the real one, which is being asked.
    lent: bool,
    waiting: VecDeque<Arc<Occurrence>>,
    deferred: VecDeque<Arc<Occurrence>>,
    bytes: usize,
    /// What the game was last given, until `after` has let the next one go.
    handled: Option<Arc<Occurrence>>,
}

impl Gate {
    /// Returns false if too much waits.
    pub(super) fn push(&mut self, event: Arc<Occurrence>) -> bool {
        let room = self.bytes < MAX_WAITING;
        if room {
            self.bytes += event.size();
            self.waiting.push_back(event);
        }
        room
    }

    /// Gives what was deferred another chance. Returns whether there is anything to ask about.
    pub(super) fn retry(&mut self) -> bool {
        self.deferred.append(&mut self.waiting);
        std::mem::swap(&mut self.waiting, &mut self.deferred);
        !self.waiting.is_empty() || self.handled.is_some()
    }

    /// Takes it out to be asked, unless that is happening already.
    pub(super) fn lend(&mut self) -> Option<Self> {
        (!self.lent).then(|| std::mem::replace(self, Self { lent: true, ..Self::default() }))
    }

    /// Returns whether events have come meanwhile.
    pub(super) fn take_back(&mut self, real: Self) -> bool {
        let arrived = std::mem::replace(self, real).waiting;
        arrived.into_iter().filter(|event| self.push(event.clone())).count() > 0
    }

    pub(super) fn next(&mut self, now: SharedTime) -> Option<Arc<Occurrence>> {
        match self.after.as_mut().zip(self.handled.as_ref()).map(|(after, event)| after(event)) {
            Some(Verdict::Defer) => return None,
            Some(Verdict::Discard) => (self.waiting, self.deferred, self.bytes) = <_>::default(),
            Some(Verdict::Pass) | None => {}
        }
        self.handled = None;
        while let Some(event) = self.waiting.pop_front() {
            let verdict = match &mut self.before {
                _ if event.is_overdue(now) => Verdict::Discard,
                Some(before) => before(&event),
                None => Verdict::Pass,
            };
            if verdict == Verdict::Defer {
                self.deferred.push_back(event);
                continue;
            }
            self.bytes -= event.size();
            if verdict == Verdict::Pass {
                return Some(self.handled.insert(event).clone());
            }
        }
        None
    }
}
