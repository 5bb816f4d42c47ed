//! This peer's part of the directory: the latest owners of the names whose keys are near it.

use std::{cmp::Reverse, time::Duration};

use palmier_overlay::{Alarm, Id, Malformed, Map, Notice, Shares, Time};
use palmier_proto::names::{Lease, Owners, Postponement, message::Body};
use smallvec::SmallVec;

use super::{LONGEST_WAIT, MAX_OWNERS, RENEWAL};
use crate::context::Context;

/// How long a registration lasts.
const LEASE: Duration = Duration::from_secs(150);
/// How many peers hold a name's listing, the key's owner among them.
const COPIES: usize = 3;
/// The most names that a peer holds. One other peer may bring half. Further ones are dropped.
const MAX_NAMES: usize = 262_144;
/// The owners of a crowded name are told to come back this far apart.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Listing {
    /// Each with the end of its lease, the latest first.
    owners: SmallVec<[(Id, Time); 1]>,
    /// The peers nearest to the key, which are known to have the listing.
    holders: Vec<Id>,
    /// The latest time at which an owner was told to come back.
    last_turn: Time,
    /// The peer that brought the name here.
    source: Id,
}

#[derive(Default)]
pub(in crate::entities) struct Directory {
    names: Map<Id, Listing>,
    shares: Shares<{ MAX_NAMES / 2 }>,
    pub(super) alarm: Alarm,
}

impl Listing {
    fn add(&mut self, owner: Id, until: Time) {
        match self.owners.iter_mut().find(|(other, _)| *other == owner) {
            Some((_, old)) => *old = until.max(*old),
            None => self.owners.push((owner, until)),
        }
        self.owners.sort_by_key(|&(_, until)| Reverse(until));
        self.owners.truncate(MAX_OWNERS);
    }

    fn encode(&self, key: Id, now: Time) -> Owners {
        let lease = |&(owner, until): &(Id, Time)| Lease {
            owner: Some(owner.into()),
            remaining_ms: (until - now).as_millis() as u32,
        };
        let leases = self.owners.iter().filter(|(_, until)| now < *until).map(lease).collect();
        Owners { key: Some(key.into()), leases }
    }
}

impl Directory {
    pub(super) fn owners(&self, cx: &Context, key: Id) -> Owners {
        self.names.get(&key).map(|listing| listing.encode(key, cx.now())).unwrap_or_default()
    }

    pub(super) fn on_register(&mut self, cx: &mut Context, key: Id, owner: Id) {
        let (now, me) = (cx.now(), cx.me());
        let Some(listing) = self.open(cx, owner, key) else { return };
        listing.add(owner, now + LEASE);
        let copy = listing.encode(key, now);
        if copy.leases.len() == MAX_OWNERS {
            listing.last_turn = listing.last_turn.max(now + RENEWAL) + SPACING;
            // Past the longest wait the turns begin again, so that they stay evenly spread.
            if listing.last_turn > now + LONGEST_WAIT {
                listing.last_turn = now + LONGEST_WAIT / 2;
            }
            let wait_seconds = (listing.last_turn - now).as_secs() as u32;
            cx.reach(owner, (0, Body::Postponement(Postponement { key: copy.key, wait_seconds })));
        }
        for holder in cx.overlay.nearest(key, COPIES).into_iter().filter(|&holder| holder != me) {
            cx.reach(holder, (0, Body::Copy(copy.clone())));
        }
    }

    pub(super) fn on_copy(
        &mut self,
        cx: &mut Context,
        from: Id,
        copy: Owners,
    ) -> Result<(), Malformed> {
        let Some(listing) = self.open(cx, from, Id::required(copy.key)?) else { return Ok(()) };
        for Lease { owner, remaining_ms } in copy.leases.into_iter().take(MAX_OWNERS) {
            let left = Duration::from_millis(remaining_ms.into()).min(LEASE);
            listing.add(Id::required(owner)?, cx.now() + left);
        }
        Ok(())
    }

    /// Passes each listing to the peers that are new among its holders. So a key's next owner has it
    /// before the present one goes.
    pub(in crate::entities) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        let lost = match *notice {
            // It may be back at once, and with nothing.
            Notice::Lost(peer) => Some(peer),
            Notice::RingChanged => None,
            _ => return,
        };
        for (&key, listing) in &mut self.names {
            let old = std::mem::replace(&mut listing.holders, cx.overlay.nearest(key, COPIES));
            for &holder in &listing.holders {
                if holder != cx.me() && (!old.contains(&holder) || Some(holder) == lost) {
                    cx.reach(holder, (0, Body::Copy(listing.encode(key, cx.now()))));
                }
            }
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &Context) {
        if self.alarm.ring(cx.now()) {
            self.names.retain(|_, it| it.owners.iter().any(|&(_, until)| cx.now() < until));
            if !self.names.is_empty() {
                self.alarm.set(cx.now() + RENEWAL);
            }
        }
    }

    fn open(&mut self, cx: &mut Context, source: Id, key: Id) -> Option<&mut Listing> {
        let all = || self.names.values().map(|listing| (listing.source, 1));
        let room = self.names.contains_key(&key)
            || self.names.len() < MAX_NAMES && self.shares.take(cx.now(), source, 1, all);
        if !cx.admits(room) {
            return None;
        }
        self.alarm.set(cx.now() + LEASE);
        let new =
            || Listing { source, holders: cx.overlay.nearest(key, COPIES), ..Listing::default() };
        Some(self.names.entry(key).or_insert_with(new))
    }
}
