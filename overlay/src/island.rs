//! The peers on this one's LAN, and the multicast lane to them.
//!
//! *Islanders* keep direct links to one another. Each also multicasts a beacon that lists those
//! whose beacons reach it well, so every peer knows for whom one multicast does the job.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use palmier_proto::overlay::{Beacon, Frame, SignedBeacon, frame::Body};
use prost::Message;

use crate::{Contact, Id, Malformed, Map, Notice, Overlay, Parcel, Time, Watch};

/// The largest packet on the multicast lane.
pub const MAX_MULTICAST: usize = 1200;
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
    next_dial: Time,
    /// When all that was multicast so far is paid for.
    paid: Time,
}

impl Island {
    pub(crate) fn remove(&mut self, peer: Id) {
        self.islanders.swap_remove(&peer);
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.islanders.keys().map(|&peer| (peer, Watch::Loose)));
    }
}

fn short(id: Id) -> u32 {
    u128::from(id) as u32
}

impl Overlay {
    /// The peers on this one's LAN, to each of which it has a link. There are none without
    /// [`Config::lan`](crate::Config::lan).
    pub fn islanders(&self) -> impl Iterator<Item = Id> {
        self.island.iter().flat_map(|island| island.islanders.keys().copied())
    }

    /// Whether a peer is one of them.
    pub fn is_islander(&self, peer: Id) -> bool {
        self.islander(peer).is_some()
    }

    /// Whether what this peer multicasts has lately reached an islander.
    pub fn is_heard_by(&self, peer: Id) -> bool {
        self.islander(peer).is_some_and(|islander| self.now() < islander.hears_until)
    }

    /// Sends a message to the whole LAN at most once. Returns false if it is too large for a packet
    /// or the lane is too busy.
    pub fn multicast(&mut self, parcel: &Parcel) -> bool {
        let (me, now) = (self.id(), self.now());
        let fits = size_of::<Id>() + parcel.size() <= MAX_MULTICAST;
        let Some(island) = self.island.as_mut().filter(|it| fits && it.paid <= now + BURST) else {
            return false;
        };
        match island.packets.last_mut() {
            Some(last) if last.len() + parcel.size() <= MAX_MULTICAST => last.put_slice(&parcel.0),
            _ => {
                island.paid = island.paid.max(now) + SPACING;
                island.packets.push([&u128::from(me).to_be_bytes(), &parcel.0[..]].concat());
            }
        }
        true
    }

    /// Whether all the members that this peer knows are on its LAN.
    pub(crate) fn is_insular(&self) -> bool {
        self.leaf_set().iter().copied().chain(self.hosts()).all(|peer| self.is_islander(peer))
    }

    /// Takes a peer that was found on the LAN, and has a link now.
    pub(crate) fn add_islander(&mut self, peer: Id) {
        let Some(Island { islanders, .. }) = self.island.as_deref_mut() else { return };
        if islanders.len() < MAX_ISLANDERS && !islanders.contains_key(&peer) {
            islanders.insert(peer, Islander::default());
            self.notify(Notice::Islander(peer));
        }
    }

    /// Reads whom a packet claims to be from. Its own come back to a peer, and are skipped.
    pub(crate) fn multicast_sender(&self, packet: &mut Bytes) -> Option<Id> {
        let from = Id::from(packet.try_get_u128().ok()?);
        (self.island.is_some() && from != self.id()).then_some(from)
    }

    pub(crate) fn on_beacon(&mut self, from: Id, signed: &SignedBeacon) -> Result<(), Malformed> {
        let beacon = Beacon::decode(signed.beacon.clone())?;
        let (contact, now) = (Contact::decode(&beacon.contact)?, self.now());
        let (peer, me) = (contact.id(), short(self.id()));
        // Or a replay under another name could have this peer dial itself.
        if peer != from {
            return Err(Malformed("a beacon does not describe its sender"));
        }
        self.verify(&contact.key(), PURPOSE, &[&signed.beacon], &signed.signature)?;
        if !self.links.is_direct(peer) {
            let island = self.island.as_mut().filter(|island| island.next_dial <= now);
            island
                .map(|it| it.next_dial = now + DIAL_SPACING)
                .inspect(|()| self.links.dial(&contact));
            return Ok(());
        }
        if self.contact_of(peer).is_none_or(|it| it.incarnation() != contact.incarnation()) {
            return Ok(());
        }
        if !self.is_islander(peer) {
            self.add_islander(peer);
            self.on_neighbourhood(peer);
        }
        let islander = self.island.as_mut().and_then(|island| island.islanders.get_mut(&peer));
        if let Some(islander) = islander.filter(|islander| islander.serial < beacon.serial) {
            let gap =
                if islander.serial == 0 { 1 } else { (beacon.serial - islander.serial).min(16) };
            islander.lost = (u32::from(islander.lost) << gap | ((1 << gap) - 2)) as u16;
            (islander.serial, islander.heard) = (beacon.serial, now);
            islander.hears_until = if beacon.heard.contains(&me) { now + LIFETIME } else { now };
        }
        Ok(())
    }

    pub(crate) fn tend_island(&mut self) {
        let (now, contact) = (self.now(), self.contact().encode());
        let Some(island) = &mut self.island else { return };
        if now < island.next_beacon {
            return self.ring.alarm.set(island.next_beacon);
        }
        (island.next_beacon, island.serial) = (now + BEACON, island.serial + 1);
        self.ring.alarm.set(island.next_beacon);
        let well = island.islanders.iter().filter(|(_, islander)| {
            let lately = islander.serial != 0 && now < islander.heard + LIFETIME;
            lately && islander.lost.count_ones() <= TOLERATED
        });
        let heard = well.map(|(&peer, _)| short(peer)).collect();
        let beacon = Beacon { contact, serial: island.serial, heard }.encode_to_vec();
        // It goes even while the lane is busy, or others would take the lane for broken.
        let paid = std::mem::take(&mut island.paid);
        let signature = self.sign(PURPOSE, &[&beacon]).to_vec().into();
        let body = Body::Beacon(SignedBeacon { beacon: beacon.into(), signature });
        self.multicast(&Parcel::frame(body));
        self.island.iter_mut().for_each(|island| island.paid = island.paid.max(paid));
    }

    fn islander(&self, peer: Id) -> Option<&Islander> {
        self.island.as_ref()?.islanders.get(&peer)
    }
}

/// The frames of a multicast packet, up to the first that is malformed.
pub(crate) fn frames(mut packet: Bytes) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || Frame::decode_length_delimited(&mut packet).ok())
}
