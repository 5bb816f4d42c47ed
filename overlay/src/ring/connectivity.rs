//! Whether this peer has lost all others.
//!
//! It goes by received frames, since idle links outlive a dropped network by a minute. A peer in
//! doubt pings its leaves, hosts and guests. That closes no link, so a short outage costs none.

use std::time::Duration;

use super::{Notice, context::Context};
use crate::{Id, Time};

/// A doubt lasts for this many rounds, which is long enough to replace a link. Rounds are counted
/// and not time, so a peer that was paused first gives the others their chance.
const ROUNDS: u8 = 4;
/// The least time that a round takes. Neighbours are also this much late before a doubt begins.
const ROUND: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) enum Connectivity {
    /// It has had no company yet.
    #[default]
    Alone,
    Online,
    Doubtful {
        since: Time,
        rounds: u8,
        due: Time,
    },
    Offline(Time),
}

impl Connectivity {
    pub(crate) fn is_online(&self, cx: &Context) -> bool {
        cx.has_joined() && !matches!(self, Self::Offline(_))
    }

    /// Begins to doubt that anybody is there, or begins anew.
    pub(super) fn doubt(&mut self, now: Time, anew: bool) {
        if matches!(self, Self::Online) || matches!(self, Self::Doubtful { .. }) && anew {
            *self = Self::Doubtful { since: now, rounds: 0, due: now + ROUND };
        }
    }

    /// `others` are this peer's hosts and guests.
    pub(super) fn tend(&mut self, cx: &mut Context, others: impl Iterator<Item = Id>) {
        let (now, heard, mut others) = (cx.now(), cx.links.heard, others.peekable());
        let company = !cx.leaves.is_empty() || others.peek().is_some();
        match *self {
            _ if cx.links.leaving || !cx.has_joined() => {}
            Self::Alone if company => *self = Self::Online,
            Self::Online if !company || self.deadline(cx) <= now => self.doubt(now, false),
            Self::Doubtful { since, .. } if since < heard && company => *self = Self::Online,
            Self::Doubtful { since, .. } if since < heard => self.doubt(now, true),
            Self::Doubtful { rounds, due, .. } if due <= now && rounds + 1 == ROUNDS => {
                *self = Self::Offline(now);
                cx.notify(Notice::Offline);
            }
            Self::Doubtful { since, rounds, due } if due <= now => {
                let asked = cx.leaves.ids().iter().copied().chain(others).map(|peer| {
                    cx.links.ask_time(peer);
                    cx.links.timeout(peer)
                });
                let due = now + asked.min().unwrap_or_default().max(ROUND);
                *self = Self::Doubtful { since, rounds: rounds + 1, due };
            }
            Self::Offline(since) if since < heard && company => {
                *self = Self::Online;
                cx.notify(Notice::Online);
            }
            _ => {}
        }
    }

    pub(super) fn deadline(&self, cx: &Context) -> Time {
        match *self {
            _ if cx.links.leaving || !cx.has_joined() => Time::NEVER,
            Self::Online => cx.links.heard + cx.config.heartbeat + ROUND,
            Self::Doubtful { due, .. } => due,
            Self::Alone | Self::Offline(_) => Time::NEVER,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Config,
        ring::context::tests::{at, founder},
    };

    #[test]
    fn a_paused_peer_gives_the_others_every_round_and_returns_with_one_word() {
        let (mut connectivity, mut cx) = (Connectivity::Online, founder(Config::default()));
        let mut is_online = |second, heard| {
            (cx.links.now, cx.links.heard) = (at(second), at(heard));
            connectivity.tend(&mut cx, [Id::from(1)].into_iter());
            connectivity.is_online(&cx)
        };
        assert_eq!(
            [60, 120, 180, 240, 300].map(|at| is_online(at, 1)),
            [true, true, true, true, false]
        );
        assert!(is_online(301, 301));
    }
}
