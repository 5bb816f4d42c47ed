//! What the layer above can ask of the overlay, and what it can send.

use std::time::Duration;

use palmier_proto::overlay::{Content, Frame, content, frame::Body};
use prost::Message;

use crate::{
    Block, Class, Config, Contact, Counters, Id, Malformed, Parcel, PublicKey, Random, RouteError,
    SharedTime, Siblings, Signature, Standing, Time,
    ring::{Ring, Upcall},
};

/// One peer's view of the ring, and its links. An [`Application`](crate::Application) is lent it in
/// each call, and the program through a [`Handle`](crate::Handle).
pub struct Overlay {
    pub(crate) ring: Ring,
}

impl Overlay {
    /// This peer's node id.
    pub fn id(&self) -> Id {
        self.ring.cx.links.me.id()
    }

    /// This peer's contact.
    pub fn contact(&self) -> &Contact {
        &self.ring.cx.links.me
    }

    /// The time of whatever is being handled, on this peer's own clock.
    pub fn now(&self) -> Time {
        self.ring.cx.links.now
    }

    /// The peer's seeded generator.
    pub fn random(&mut self) -> &mut Random {
        &mut self.ring.cx.random
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.ring.cx.config
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        self.ring.cx.links.counters
    }

    /// Whether this peer is in the ring.
    pub fn standing(&self) -> Standing {
        self.ring.cx.standing()
    }

    /// Whether it plays, as a member or as a guest.
    pub fn has_joined(&self) -> bool {
        self.ring.cx.has_joined()
    }

    /// The members through which this peer plays, if it is a guest.
    pub fn hosts(&self) -> impl Iterator<Item = Id> {
        self.ring.hosts.ids()
    }

    /// Whether others can dial this peer, as the last dial back has shown.
    pub fn is_reachable(&self) -> Option<bool> {
        self.ring.reachability.result
    }

    /// How many guests this peer hosts.
    pub fn guests(&self) -> usize {
        self.ring.guests.ids().len()
    }

    /// Whether it knows of no other member.
    pub fn is_alone(&self) -> bool {
        self.ring.is_alone()
    }

    /// Whether it is a guest without a host.
    pub fn is_stranded(&self) -> bool {
        self.contact().is_guest() && self.is_alone()
    }

    /// Whether the ring is no larger than a leaf set.
    #[doc(hidden)]
    pub fn is_small(&self) -> bool {
        self.ring.hosts.is_ring_small(&self.ring.cx)
    }

    /// The same of the whole world, whose guests are estimated.
    #[doc(hidden)]
    pub fn has_few_peers(&self) -> bool {
        self.ring.guests.has_few_peers(&self.ring.cx, &self.ring.hosts)
    }

    /// The peers in the leaf set, clockwise from this one.
    pub fn leaf_set(&self) -> &[Id] {
        self.ring.cx.leaves.ids()
    }

    /// The peers in the routing table.
    pub fn table(&self) -> impl Iterator<Item = Id> {
        self.ring.cx.table.ids()
    }

    /// The peers worth trying after a restart. [`Contact::encode`] makes them fit to be saved.
    pub fn known_peers(&self) -> Vec<Contact> {
        self.ring.known_peers()
    }

    /// Whether this peer owns `key`, as far as it knows.
    pub fn owns(&self, key: Id) -> bool {
        self.ring.cx.owns(key)
    }

    /// The `count` ring members nearest to `key` among this peer and its leaf set, the owner first.
    pub fn nearest(&self, key: Id, count: usize) -> Vec<Id> {
        self.ring.cx.nearest(key, count)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.ring.cx.links.connections()
    }

    /// How many links go through a relay.
    pub fn relayed_links(&self) -> usize {
        self.ring.cx.links.relayed()
    }

    /// Bans a peer: it cannot enter the world through this one, and leaves once all have banned it.
    /// Until then it keeps its link and its keys, and the application should drop what it says for
    /// itself. Returns false at [`MAX_BANNED`](crate::MAX_BANNED).
    pub fn ban(&mut self, peer: Id) -> bool {
        peer == self.id() || self.ring.cx.links.ban(peer)
    }

    /// Bans a peer, and takes its keys from it too. That is for a ban that all peers have heard of.
    #[doc(hidden)]
    pub fn expel(&mut self, peer: Id) {
        if peer != self.id() && self.ban(peer) {
            self.ring.expel(peer);
        }
    }

    /// Tells the leaves that one of them has failed this peer as a root. Once most of its leaves have
    /// done so, it loses its keys for a while. That is longer for a `proven` forgery.
    #[doc(hidden)]
    pub fn accuse(&mut self, peer: Id, proven: bool) {
        self.ring.accuse(peer, proven);
    }

    /// Whether this peer has lately accused another.
    #[doc(hidden)]
    pub fn accuses(&self, peer: Id) -> bool {
        self.ring.cx.bars.accuses(peer)
    }

    /// Whether this peer refuses to take another as a member.
    #[doc(hidden)]
    pub fn is_barred(&self, peer: Id) -> bool {
        self.ring.cx.is_barred(peer)
    }

    /// Whether routes have lately lost messages, so that this peer takes several.
    pub fn is_wary(&self) -> bool {
        self.ring.is_wary()
    }

    /// The address block of a linked peer, if that is another public one and the world has three.
    #[doc(hidden)]
    pub fn block_of(&self, peer: Id) -> Option<Block> {
        let links = &self.ring.cx.links;
        links.block(peer).filter(|_| links.is_diverse())
    }

    /// The owner of a key and its neighbours, if they are leaves or have been [located](Overlay::locate).
    #[doc(hidden)]
    pub fn siblings(&self, key: Id) -> Option<Siblings> {
        self.ring.siblings(key)
    }

    /// Has them show themselves, which [`Notice::Located`] reports. Asking `again` takes several routes.
    #[doc(hidden)]
    pub fn locate(&mut self, key: Id, again: bool) {
        self.ring.locate(key, false, again);
    }

    /// The owner of a key, as several routes have lately found it. Otherwise it starts to search.
    #[doc(hidden)]
    pub fn find_owner(&mut self, key: Id) -> Option<Id> {
        self.ring.find_owner(key).flatten()
    }

    /// Makes this peer a rogue.
    #[doc(hidden)]
    #[cfg(feature = "sim")]
    pub fn set_conduct(&mut self, conduct: impl crate::Conduct + 'static) {
        self.ring.conduct = Some(Box::new(conduct));
    }

    /// Has a rogue keep to the protocol again.
    #[doc(hidden)]
    #[cfg(feature = "sim")]
    pub fn clear_conduct(&mut self) {
        self.ring.conduct = None;
    }

    /// Whether it is one.
    #[doc(hidden)]
    pub fn is_rogue(&self) -> bool {
        self.ring.conduct.is_some()
    }

    /// Whether it is one, and drops what it is about to pass on.
    #[doc(hidden)]
    pub fn withholds(&mut self) -> bool {
        self.ring.conduct.as_mut().is_some_and(|conduct| conduct.withholds())
    }

    /// Lifts a ban.
    pub fn pardon(&mut self, peer: Id) {
        self.ring.cx.bars.expelled.remove(&peer);
        self.ring.cx.links.pardon(peer);
    }

    /// Whether a peer is banned, so that its own content should be dropped.
    pub fn is_banned(&self, peer: Id) -> bool {
        self.ring.cx.links.bans.contains(peer)
    }

    /// The contact of this peer or of one that it has a link to.
    pub fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.ring.cx.links.contact(peer)
    }

    /// Whether a message to `peer` would leave at once, on a link that seems to work.
    pub fn is_linked(&self, peer: Id) -> bool {
        self.ring.cx.links.is_healthy(peer)
    }

    /// Whether reliable messages to `peer` still wait here, so that repeating them cannot help.
    pub fn is_backed_up(&self, peer: Id) -> bool {
        self.ring.cx.links.is_backed_up(peer)
    }

    /// The same for what this peer has routed to a key: it is still on its way to a living first hop.
    pub fn is_held_up(&self, key: Id) -> bool {
        self.ring.router.late_hop(self.id(), key).is_some_and(|peer| self.is_linked(peer))
    }

    /// About the bytes of reliable messages that wait here for `peer`.
    pub fn queued(&self, peer: Id) -> usize {
        self.ring.cx.links.queued(peer)
    }

    /// The bytes a second that this peer believes it can send, with headers: the lesser of what it
    /// has found and [`Config::upload`]. It is `None` while the peer has met no limit.
    pub fn uplink(&self) -> Option<u64> {
        self.ring.cx.links.uplink()
    }

    /// The same, or without a limit the most that it has been seen to send, and at least 1 Mbit/s.
    /// A burst that can wait should keep to this.
    pub fn safe_uplink(&self) -> u64 {
        self.ring.cx.links.safe_uplink()
    }

    /// How long an ordinary message that is sent now would wait for the [uplink](Overlay::uplink),
    /// behind all that is queued. It is zero without a limit, and cheap enough for every packet.
    pub fn backlog(&self) -> Duration {
        self.ring.cx.links.backlog()
    }

    /// How long it is until the uplink is idle, here and in the router. It is zero without a limit.
    /// What can wait for as long as it takes should wait for this, and so never be in play's way.
    pub fn busy_for(&self) -> Duration {
        self.ring.cx.links.busy_for()
    }

    /// The round trip to a linked peer, as its greeting and pings have measured it. A busy link is
    /// pinged only while the program asks [`Handle::round_trip`](crate::Handle::round_trip).
    pub fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.ring.cx.links.round_trip(peer)
    }

    /// The mean round trip over all links: low for a peer that is well placed.
    #[doc(hidden)]
    pub fn mean_round_trip(&self) -> Duration {
        self.ring.cx.links.mean_round_trip()
    }

    /// Whether this peer has joined, and is not between [`Offline`](crate::Notice::Offline) and
    /// [`Online`](crate::Notice::Online). So a founder that has had no company yet is online.
    pub fn is_online(&self) -> bool {
        self.ring.connectivity.is_online(&self.ring.cx)
    }

    /// The time that all peers of the world share. It never runs backwards, but it may step
    /// forwards. It stands at zero until [`Joined`](crate::Notice::Joined).
    pub fn clock(&self) -> SharedTime {
        self.ring.cx.links.clock.at(self.now())
    }

    /// Goes on from a time that was saved, on joining. An older world's clock stays as it is, since
    /// its peers would not follow a single witness.
    #[doc(hidden)]
    pub fn resume_clock(&mut self, saved: SharedTime) {
        self.ring.resume_clock(saved);
    }

    /// How long ago the [shared clock](Overlay::clock) showed `stamp`. It is zero if this peer
    /// cannot tell, because its clock has not started or is ahead of all others.
    #[doc(hidden)]
    pub fn age(&self, stamp: SharedTime) -> Duration {
        if self.ring.cx.links.clock.is_ahead() { Duration::ZERO } else { self.clock() - stamp }
    }

    /// This peer's key.
    pub fn key(&self) -> PublicKey {
        self.contact().key()
    }

    /// Signs a text for one purpose in this world, which costs as much as sending a small packet.
    /// The parts are concatenated, so all but the last should have a fixed length.
    pub fn sign(&self, purpose: &str, text: &[&[u8]]) -> Signature {
        self.ring.cx.links.sign(purpose, text)
    }

    /// Checks what [`Overlay::sign`] has made, which costs three times as much. A failure is
    /// counted in [`Counters::forged`](crate::Counters::forged).
    pub fn verify(
        &mut self,
        key: &PublicKey,
        purpose: &str,
        text: &[&[u8]],
        signature: &[u8],
    ) -> Result<(), Malformed> {
        self.ring.cx.links.verify(key, purpose, text, signature)
    }

    /// The same without counting a failure, for a text that an honest signer may have seen otherwise.
    #[doc(hidden)]
    pub fn is_signed_by(
        &self,
        key: &PublicKey,
        purpose: &str,
        text: &[&[u8]],
        signature: &[u8],
    ) -> bool {
        self.ring.cx.links.is_signed_by(key, purpose, text, signature)
    }

    /// The *islanders*: the peers on this one's LAN. It has a link to each. There are none without
    /// [`Config::lan`](crate::Config::lan).
    pub fn islanders(&self) -> impl Iterator<Item = Id> {
        self.ring.island.ids()
    }

    /// Whether a peer is one of them.
    pub fn is_islander(&self, peer: Id) -> bool {
        self.ring.island.contains(peer)
    }

    /// Whether what this peer multicasts has lately reached an islander.
    pub fn is_heard_by(&self, peer: Id) -> bool {
        self.ring.island.is_heard_by(peer, self.now())
    }

    /// Sends a message to the whole LAN at most once. Returns false if it is too large for a packet
    /// or the lane is too busy.
    pub fn multicast(&mut self, parcel: &Parcel) -> bool {
        self.ring.island.multicast(&self.ring.cx, parcel)
    }

    /// Opens a link unless there is one. It closes after 8 s without use, unless one side lists the
    /// other among its [neighbours](crate::Application::neighbours).
    pub fn connect(&mut self, peer: &Contact) {
        self.ring.cx.links.connect(peer);
    }

    /// Checks that a peer is alive, unless it was heard within `patience`. If it is not,
    /// [`Suspected`](crate::Notice::Suspected) and [`Lost`](crate::Notice::Lost) follow.
    pub fn probe(&mut self, peer: Id, patience: Duration) {
        self.ring.cx.links.probe(peer, patience);
    }

    /// Sends a direct message to this peer itself, or on a link that is open or being opened.
    /// Returns false if there is no such link, or the parcel exceeds
    /// [`MAX_DIRECT`](crate::MAX_DIRECT).
    pub fn send(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        let Ring { cx, conduct, .. } = &mut self.ring;
        let is_own = to == cx.links.me.id();
        if !is_own && conduct.is_none() {
            return cx.links.send(to, parcel, class);
        }
        let frame = Frame::decode_length_delimited(parcel.0.clone());
        let Ok(Frame { protocol, body: Some(Body::Direct(payload)), .. }) = frame else {
            return true;
        };
        match conduct.as_mut().filter(|_| !is_own) {
            Some(rogue) => rogue
                .send(to, protocol, payload)
                .is_none_or(|it| cx.links.send(to, &Parcel::encoded(protocol, &it), class)),
            None => {
                cx.upcalls.push_back(Upcall::Direct(protocol, payload));
                true
            }
        }
    }

    /// Sends a direct message, and dials first if need be.
    pub fn send_to(&mut self, to: &Contact, parcel: &Parcel, class: Class) {
        self.connect(to);
        self.send(to.id(), parcel, class);
    }

    /// Routes a message to the owner of `key`, acknowledged hop by hop. Upkeep goes ahead of
    /// other traffic; the other two classes travel alike. Before this peer has joined, the message
    /// waits up to 20 s. Nothing tells the sender whether it has arrived.
    pub fn route(
        &mut self,
        key: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.ring.route(content(key, protocol, message, class), None)
    }

    /// The same for a key that `owner` is thought to own. If there is a link to that peer, the message
    /// goes there first, and is routed on if the key has moved.
    pub fn route_via(
        &mut self,
        (key, owner): (Id, Option<Id>),
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.ring.route(content(key, protocol, message, class), owner)
    }

    /// Routes a message like [`Overlay::route`], and has it note its [path](crate::Routed::path).
    pub fn trace(
        &mut self,
        key: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.ring.route(Content { traced: true, ..content(key, protocol, message, class) }, None)
    }

    /// Routes a message to a peer, whether member or guest. If that peer is gone, a member near its
    /// id gets the message, and can tell by the key.
    pub fn route_to(
        &mut self,
        peer: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.ring.route(Content { personal: true, ..content(peer, protocol, message, class) }, None)
    }
}

fn content(key: Id, protocol: u32, message: &impl Message, class: Class) -> Content {
    let (key, upkeep) = (Some(key.into()), class == Class::Upkeep);
    let body = Some(content::Body::Payload(message.encode_to_vec().into()));
    Content { key, protocol, upkeep, body, ..Content::default() }
}
