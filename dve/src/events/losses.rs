//! Telling the game where events may have been lost: its own, and those that it listens to.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use palmier_overlay::{SharedTime, Time};

use super::{Context, FAREWELL, memory::MEMORY, raised::Raised};
use crate::Event;

/// After a longer pause, a peer may not be back in its trees while the events are still held.
const PAUSE: Duration = Duration::from_secs(7);
/// The least time between two `Missed`. One absence shows in several trees and cells.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Losses {
    /// What this peer has raised, while it is held.
    raised: VecDeque<Arc<Raised>>,
    /// The last tick at which the game listened, on the peer's own clock.
    listened: Option<Time>,
    /// Since when this peer may have been cut off from all others.
    cut_off: Option<SharedTime>,
    has_raised: bool,
    told: Time,
}

impl Losses {
    pub(super) fn is_empty(&self) -> bool {
        self.raised.is_empty()
    }

    pub(super) fn watch(&mut self, raised: Arc<Raised>) {
        self.raised.push_back(raised);
        self.has_raised = true;
    }

    /// Hands back the events that are held no longer, if they are `stuck`.
    pub(super) fn expire(&mut self, cx: &mut Context, stuck: impl Fn(&Context, &Raised) -> bool) {
        let now = cx.clock();
        while let Some(raised) = self.raised.pop_front_if(|it| it.event.time + MEMORY < now) {
            hand_back(cx, &raised, &stuck);
        }
    }

    /// This peer goes. What it has only just raised may not have left.
    pub(super) fn abandon(&mut self, cx: &mut Context, stuck: impl Fn(&Context, &Raised) -> bool) {
        let now = cx.clock();
        for raised in self.raised.drain(..) {
            hand_back(cx, &raised, |cx, it| now < it.event.time + FAREWELL || stuck(cx, it));
        }
    }

    /// Tells the game if it may have missed events.
    pub(super) fn tend(&mut self, cx: &mut Context, listens: bool) {
        let (now, clock, cut_off) = (cx.now(), cx.clock(), cx.scribe.is_cut_off());
        let memory = &mut cx.shared.memory;
        let last = std::mem::replace(&mut self.listened, listens.then_some(now));
        last.filter(|&last| last + PAUSE < now).inspect(|&last| memory.miss(clock - (now - last)));
        if cut_off && listens {
            self.cut_off.get_or_insert(clock - MEMORY);
        } else if let Some(since) = self.cut_off.take().filter(|_| listens) {
            memory.miss(since);
        }
        memory.missed.take_if(|_| !listens && !self.has_raised);
        let may_tell = self.told + SPACING <= now && !cx.inbox.is_full();
        if let Some(since) = memory.missed.take_if(|_| may_tell) {
            self.told = now;
            cx.inbox.push(Event::Missed { since });
        }
    }
}

fn hand_back(cx: &mut Context, raised: &Raised, stuck: impl Fn(&Context, &Raised) -> bool) {
    // Past its deadline, the game has asked for it to be dropped.
    if !raised.event.is_overdue(cx.clock()) && stuck(cx, raised) {
        cx.inbox.push(Event::Unheard { occurrence: raised.event.clone() });
    }
}
