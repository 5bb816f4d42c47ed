//! Who gets a stream: one peer, or several on one LAN.
//!
//! The first to ask is the *gateway*, and passes the packets on to the others, its *riders*. So they
//! cross that LAN's uplink once. The owner signs them, so that the gateway cannot change them.

use bytes::Bytes;
use palmier_overlay::{Class, Id, Overlay};
use palmier_proto::streams::{self as wire, Packet, Sight, message::Body};
use prost::Message;
use smallvec::SmallVec;

use crate::{context::Context, wire::Wire};

const PURPOSE: &str = "shared stream";
/// The most islanders that a peer names.
pub(in crate::entities) const MAX_ISLANDERS: usize = 128;

pub(super) struct Member {
    pub(super) id: Id,
    /// Of its own subscription.
    pub(super) epoch: u64,
    pub(super) sight: Sight,
    /// How many entities that migrate it owns.
    pub(super) load: u32,
}

pub(super) struct Audience {
    pub(super) gateway: Member,
    pub(super) riders: SmallVec<[Member; 0]>,
    /// The tags of the peers that the gateway says are on its LAN.
    pub(super) islanders: Vec<u64>,
    /// Whether the riders have changed since they were last announced.
    changed: bool,
    /// The number of the last reliable packet.
    last_reliable: u64,
}

/// What a subscription names an islander by.
pub(in crate::entities) fn tag(peer: Id) -> u64 {
    u128::from(peer) as u64
}

/// Passes what the signature of a shared packet covers.
pub(in crate::entities) fn with_text<R>(
    (gateway, epoch): (Id, u64),
    sealed: &[u8],
    use_it: impl FnOnce(&str, &[&[u8]]) -> R,
) -> R {
    use_it(PURPOSE, &[&u128::from(gateway).to_be_bytes(), &epoch.to_be_bytes(), sealed])
}

impl Audience {
    pub(super) fn new(gateway: Member) -> Self {
        let (riders, islanders) = Default::default();
        Self { gateway, riders, islanders, changed: false, last_reliable: 0 }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        [&self.gateway].into_iter().chain(&self.riders)
    }

    pub(super) fn member_mut(&mut self, peer: Id) -> Option<&mut Member> {
        [&mut self.gateway].into_iter().chain(&mut self.riders).find(|member| member.id == peer)
    }

    /// Two peers share a stream only if each names the other, so no stranger can come between.
    pub(super) fn is_open_to(&self, peer: Id, islanders: &[u64]) -> bool {
        self.islanders.contains(&tag(peer)) && islanders.contains(&tag(self.gateway.id))
    }

    pub(super) fn add(&mut self, rider: Member) {
        self.riders.push(rider);
        self.changed = true;
    }

    pub(super) fn remove(&mut self, rider: Id) {
        self.riders.retain(|member| member.id != rider);
        self.changed = !self.riders.is_empty();
    }

    /// Whether the next packet must be reliable, to announce the riders.
    pub(super) fn has_news(&self) -> bool {
        self.changed
    }

    pub(super) fn send(&mut self, cx: &mut Context, packet: Packet, number: u64, reliable: bool) {
        let body = match () {
            () if !self.riders.is_empty() => self.seal(cx.overlay, packet, number, reliable),
            () if reliable => Body::Packet(packet),
            () => Body::Motion(packet.packed),
        };
        if reliable {
            cx.overlay.send(self.gateway.id, &body.parcel(), Class::Reliable);
        } else {
            cx.send_once(self.gateway.id, body);
        }
    }

    fn seal(&mut self, overlay: &Overlay, packet: Packet, number: u64, reliable: bool) -> Body {
        let Member { id: gateway, epoch, .. } = self.gateway;
        let rider = |it: &Member| wire::Rider { peer: Some(it.id.into()), epoch: it.epoch };
        let audience = (reliable && std::mem::take(&mut self.changed)).then(|| wire::Audience {
            epoch,
            key: overlay.key().encode(),
            riders: self.riders.iter().map(rider).collect(),
        });
        let after = reliable.then(|| std::mem::replace(&mut self.last_reliable, number));
        let sealed = wire::Sealed { number, after, audience, packet: Some(packet) }.encode_to_vec();
        let signature = with_text((gateway, epoch), &sealed, |it, text| overlay.sign(it, text));
        let signature = Bytes::copy_from_slice(&signature);
        Body::Shared(wire::Shared { owner: None, sealed: sealed.into(), signature })
    }
}
