//! The peers on this one's LAN, and the multicast lane to them.
//!
//! *Islanders* keep direct links to one another. Each also multicasts a beacon that lists those
//! whose beacons reach it well, so every peer knows for whom one multicast does the job.

use std::time::Duration;

use bytes::BufMut;
use palmier_proto::overlay::{Beacon, SignedBeacon, frame::Body};
use prost::Message;

use super::{Notice, context::Context};
use crate::{Contact, Id, MAX_MULTICAST, Malformed, Map, Parcel, Time, TokenBucket};

/// The most islanders that a peer has. Further peers on its LAN are like any others to it.
const MAX_ISLANDERS: usize = 128;
const PURPOSE: &str = "beacon";
const BEACON: Duration = Duration::from_millis(500);
/// What a beacon says holds for this long.
const LIFETIME: Duration = Duration::from_millis(1600);
/// A peer is heard well while at most this many of its last 16 beacons were lost.
const TOLERATED: u32 = 1;
/// Nothing slows a multicast sender down but this: 2,000 packets a second, and 200 at once.
const SPACING: Duration = Duration::from_micros(500);
const BURST: Duration = Duration::from_millis(100);
/// The least time between two dials of peers whose beacons have come.
const DIAL_SPACING: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Islander {
    /// Its latest beacon's number and arrival, and a bit for each before it that was lost.
    serial: u64,
    heard: Time,
    lost: u16,
    /// Until when it hears this peer.
    hears_until: Time,
}

#[derive(Default)]
pub(crate) struct Island {
    islanders: Map<Id, Islander>,
    pub(crate) packets: Vec<Vec<u8>>,
    serial: u64,
    next_beacon: Time,
    dials: TokenBucket,
    lane: TokenBucket,
}

impl Island {
    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.islanders.keys().copied()
    }

    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.islanders.contains_key(&peer)
    }

    pub(crate) fn is_heard_by(&self, peer: Id, now: Time) -> bool {
        self.islanders.get(&peer).is_some_and(|islander| now < islander.hears_until)
    }

    /// Takes a peer that was found on the LAN, and has a link now.
    pub(super) fn add(&mut self, cx: &mut Context, peer: Id) {
        if self.islanders.len() < MAX_ISLANDERS && !self.contains(peer) {
            self.islanders.insert(peer, Islander::default());
            cx.notify(Notice::Islander(peer));
        }
    }

    pub(super) fn remove(&mut self, peer: Id) {
        self.islanders.swap_remove(&peer);
    }

    /// Returns false if the parcel is too large for a packet or the lane is too busy.
    pub(crate) fn multicast(&mut self, cx: &Context, parcel: &Parcel) -> bool {
        cx.config.lan && self.lane.allows(cx.now(), BURST) && self.push(cx, parcel)
    }

    /// Returns whether the beacon's sender, which has a link, was no islander before.
    pub(super) fn on_beacon(
        &mut self,
        cx: &mut Context,
        from: Id,
        signed: &SignedBeacon,
    ) -> Result<bool, Malformed> {
        let beacon = Beacon::decode(signed.beacon.clone())?;
        // A replay under another name could otherwise have this peer dial itself.
        let (contact, now) = (Contact::decode_of(from, &beacon.contact)?, cx.now());
        cx.links.verify(&contact.key(), PURPOSE, &[&signed.beacon], &signed.signature)?;
        let linked = cx.links.contact(from).filter(|_| cx.links.is_direct(from));
        let Some(incarnation) = linked.map(Contact::incarnation) else {
            if self.dials.admit(now, DIAL_SPACING, Duration::ZERO) {
                cx.links.dial(&contact);
            }
            return Ok(false);
        };
        if incarnation != contact.incarnation() {
            return Ok(false);
        }
        let new = !self.contains(from);
        self.add(cx, from);
        if let Some(it) = self.islanders.get_mut(&from).filter(|it| it.serial < beacon.serial) {
            let gap = if it.serial == 0 { 1 } else { (beacon.serial - it.serial).min(16) };
            it.lost = (u32::from(it.lost) << gap | ((1 << gap) - 2)) as u16;
            (it.serial, it.heard) = (beacon.serial, now);
            it.hears_until =
                if beacon.heard.contains(&short(cx.id())) { now + LIFETIME } else { now };
        }
        Ok(new)
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        if !cx.config.lan || !cx.every(&mut self.next_beacon, BEACON) {
            return;
        }
        self.serial += 1;
        let well = self.islanders.iter().filter(|(_, islander)| {
            let lately = islander.serial != 0 && cx.now() < islander.heard + LIFETIME;
            lately && islander.lost.count_ones() <= TOLERATED
        });
        let heard = well.map(|(&peer, _)| short(peer)).collect();
        let beacon = Beacon { contact: cx.links.me.encode(), serial: self.serial, heard };
        let beacon = beacon.encode_to_vec();
        let signature = cx.links.sign(PURPOSE, &[&beacon]).to_vec().into();
        let signed = SignedBeacon { beacon: beacon.into(), signature };
        // It goes even while the lane is busy, or others would take the lane for broken.
        self.push(cx, &Parcel::frame(Body::Beacon(signed)));
    }

    fn push(&mut self, cx: &Context, parcel: &Parcel) -> bool {
        match self.packets.last_mut() {
            _ if size_of::<Id>() + parcel.size() > MAX_MULTICAST => return false,
            Some(last) if last.len() + parcel.size() <= MAX_MULTICAST => last.put_slice(&parcel.0),
            _ => {
                self.lane.charge(cx.now(), SPACING);
                self.packets.push([&u128::from(cx.id()).to_be_bytes(), &parcel.0[..]].concat());
            }
        }
        true
    }
}

fn short(id: Id) -> u32 {
    u128::from(id) as u32
}
