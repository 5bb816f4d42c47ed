//! Peers that the program has banned, and those that are refused for a while.
//!
//! A banned peer keeps its link, since it may own keys or forward for others. The layers above drop
//! its own messages. It cannot enter the world here, and it leaves once all have banned it.

use std::time::Duration;

use crate::{Id, Map, Time};

/// The most peers that are banned.
pub const MAX_BANNED: usize = 65_536;
/// How long a peer is shunned, and the most that are at one time.
const SHUNNING: Duration = Duration::from_secs(60);
const MAX_SHUNNED: usize = 65_536;

#[derive(Default)]
pub(crate) struct Bans {
    banned: Map<Id, ()>,
    /// Peers that get no connection, and until when.
    shunned: Map<Id, Time>,
}

impl Bans {
    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.banned.contains_key(&peer)
    }

    /// Returns whether the ban is new and within the limit.
    pub(super) fn ban(&mut self, peer: Id) -> bool {
        self.banned.len() < MAX_BANNED && self.banned.insert(peer, ()).is_none()
    }

    /// Returns whether the peer was banned.
    pub(super) fn pardon(&mut self, peer: Id) -> bool {
        self.shunned.swap_remove(&peer);
        self.banned.swap_remove(&peer).is_some()
    }

    pub(super) fn is_shunned(&self, peer: Id) -> bool {
        self.shunned.contains_key(&peer)
    }

    pub(super) fn shun(&mut self, peer: Id, now: Time) {
        if self.shunned.len() < MAX_SHUNNED {
            self.shunned.insert(peer, now + SHUNNING);
        }
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.shunned.retain(|_, until| now < *until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shunning_ends_by_itself_and_a_ban_only_with_a_pardon() {
        let (mut bans, peer) = (Bans::default(), Id::from(1));
        assert_eq!([bans.ban(peer), bans.ban(peer)], [true, false]);
        bans.shun(peer, Time::ZERO);
        bans.sweep(Time::ZERO + SHUNNING / 2);
        assert!(bans.is_shunned(peer));
        bans.sweep(Time::ZERO + SHUNNING);
        assert!(!bans.is_shunned(peer) && bans.contains(peer));
        assert!(bans.pardon(peer) && !bans.contains(peer));
    }
}
