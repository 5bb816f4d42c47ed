//! Whether this peer has lost all others.
//!
//! It goes by what is heard, since idle links outlive a dropped network by a minute. A peer in doubt
//! pings its companions. That condemns nobody, so a short drop costs no link that it would have kept.

use std::time::Duration;

use crate::{Id, Notice, Overlay, Time};

/// A doubt lasts for this many rounds, which is long enough to replace a link. Rounds are counted
/// and not time, so a peer that was paused first gives the others their chance.
const ROUNDS: u8 = 4;
/// The least time that a round takes. Neighbours are also this much late before a doubt begins.
const ROUND: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) enum Presence {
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

impl Overlay {
    /// Whether this peer has joined, and is not between a [`Notice::Offline`] and the next
    /// [`Notice::Online`]. So a founder that has had no company yet is online.
    pub fn is_online(&self) -> bool {
        self.has_joined() && !matches!(self.presence, Presence::Offline(_))
    }

    /// Begins to doubt that anybody is there, or begins anew.
    pub(crate) fn doubt_presence(&mut self, anew: bool) {
        let doubtful = matches!(self.presence, Presence::Doubtful { .. });
        if matches!(self.presence, Presence::Online) || doubtful && anew {
            let (since, due) = (self.now(), self.now() + ROUND);
            self.presence = Presence::Doubtful { since, rounds: 0, due };
        }
    }

    pub(crate) fn tend_presence(&mut self) {
        let (now, heard, company) = (self.now(), self.links.heard, self.companions() > 0);
        match self.presence {
            _ if self.leaving || !self.has_joined() => {}
            Presence::Alone if company => self.presence = Presence::Online,
            Presence::Online if !company || self.presence_deadline() <= now => {
                self.doubt_presence(false);
            }
            Presence::Doubtful { since, .. } if since < heard && company => {
                self.presence = Presence::Online;
            }
            Presence::Doubtful { since, .. } if since < heard => self.doubt_presence(true),
            Presence::Doubtful { rounds, due, .. } if due <= now && rounds + 1 == ROUNDS => {
                self.presence = Presence::Offline(now);
                self.notify(Notice::Offline);
            }
            Presence::Doubtful { since, rounds, due } if due <= now => {
                let due = now + self.ping_companions();
                self.presence = Presence::Doubtful { since, rounds: rounds + 1, due };
            }
            Presence::Offline(since) if since < heard && company => {
                self.presence = Presence::Online;
                self.notify(Notice::Online);
            }
            _ => {}
        }
    }

    pub(crate) fn presence_deadline(&self) -> Time {
        match self.presence {
            _ if self.leaving || !self.has_joined() => Time::NEVER,
            Presence::Online => self.links.heard + self.config.heartbeat + ROUND,
            Presence::Doubtful { due, .. } => due,
            Presence::Alone | Presence::Offline(_) => Time::NEVER,
        }
    }

    /// Returns how long the round takes.
    fn ping_companions(&mut self) -> Duration {
        let members = self.leaf_set().iter().copied().chain(self.hosts());
        let companions: Vec<Id> = members.chain(self.ring.guests.ids()).collect();
        companions.iter().for_each(|&peer| self.links.ask_time(peer));
        let quickest = companions.iter().map(|&peer| self.links.timeout(peer)).min();
        quickest.unwrap_or_default().max(ROUND)
    }
}
