//! Dials that wait for their turn, since a few dozen handshakes at once would overflow a home's uplink.

use std::{collections::VecDeque, time::Duration};

use super::{capacity::cost, state::Link};
use crate::{
    IdMap, Time, TokenBucket,
    basics::{
        Target,
        quic_model::{GREETING_BYTES, HANDSHAKE_BYTES},
    },
};

/// How far dials may run ahead of their pace. Only their first packets leave at once, and at half
/// the uplink those of this long take 50 ms of it.
const BURST: Duration = Duration::from_millis(270);
/// The most dials that wait. A further one is not made, and its link times out.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub(super) struct Dials {
    /// Each with whether it is to open its link, and not to add a connection.
    waiting: VecDeque<(Target, bool)>,
    pace: TokenBucket,
}

impl Dials {
    pub(super) fn push(&mut self, target: Target, link: Option<&mut Link>) {
        if self.waiting.len() < MAX_WAITING {
            let unopened = link.filter(|link| !link.is_open());
            let opens = unopened.map(|link| link.awaits_dial = true).is_some();
            self.waiting.push_back((target, opens));
        }
    }

    /// When the next may be made, if any waits.
    pub(super) fn due(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then(|| self.pace.opens(BURST))
    }

    /// Takes the next that is still needed, if handshakes stay within `rate` bytes a second.
    pub(super) fn pop(&mut self, now: Time, rate: u64, links: &mut IdMap<Link>) -> Option<Target> {
        while self.due()? <= now {
            let (target, opens) = self.waiting.pop_front()?;
            self.waiting.shrink_to(2 * self.waiting.len());
            if let Target::Peer { peer, .. } = &target {
                match links.get_mut(&peer.id()) {
                    // Its time to open counts from now.
                    Some(link) if !link.is_open() => {
                        (link.awaits_dial, link.liveness.last_heard) = (false, now);
                    }
                    Some(_) if !opens => {}
                    _ => continue,
                }
            }
            self.pace.charge(now, cost(HANDSHAKE_BYTES + GREETING_BYTES, rate));
            return Some(target);
        }
        None
    }
}
