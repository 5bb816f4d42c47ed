//! Telling the game when it may have missed events.

use std::time::Duration;

use palmier_overlay::{SharedTime, Time};

use super::{Context, memory::MEMORY};
use crate::Event;

/// After a longer pause, a peer may not be back in its trees while the events are still held.
const PAUSE: Duration = Duration::from_secs(7);
/// The least time between two `Missed`. One absence shows in several trees and cells.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Losses {
    /// The last tick at which the game listened, on the peer's own clock.
    listened: Option<Time>,
    /// Since when this peer may have been cut off from all others.
    cut_off: Option<SharedTime>,
    told: Time,
}

impl Losses {
    pub(super) fn tend(&mut self, cx: &mut Context, listens: bool, has_raised: bool) {
        let (now, clock) = (cx.now(), cx.clock());
        let memory = &mut cx.shared.memory;
        let last = std::mem::replace(&mut self.listened, listens.then_some(now));
        if let Some(last) = last.filter(|&last| last + PAUSE < now) {
            memory.miss(clock - (now - last));
        }
        if listens && cx.scribe.is_cut_off() {
            self.cut_off.get_or_insert(clock - MEMORY);
        } else if let Some(since) = self.cut_off.take().filter(|_| listens) {
            memory.miss(since);
        }
        memory.missed.take_if(|_| !listens && !has_raised);
        let may_tell = self.told + SPACING <= now && !cx.inbox.is_full();
        if let Some(since) = memory.missed.take_if(|_| may_tell) {
            self.told = now;
            cx.inbox.push(Event::Missed { since });
        }
    }
}
