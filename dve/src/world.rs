//! The game's handle on its peer.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::Stream;
use palmier_overlay::{Handle, Id, LinkStatus, MAX_BANNED, Standing, Time};

use crate::{
    Counters, Delivery, Error, Event, Object, Role, Status, Ticket, Tree, core::Core,
    store::Request,
};

/// One peer of a world. No call blocks: the peer runs by itself, and what comes of a request
/// arrives as an [`Event`], through [`World::poll`] or as a [`Stream`].
///
/// A call that returns an [`Error`] has sent and changed nothing. One that returns a [`Ticket`] has
/// only begun, and can still fail in its [`Event::Done`].
///
/// Dropping it [leaves](World::leave) gracefully. On the network that blocks until the peer has
/// stopped: mostly for a few round trips, and never for more than 30 s. [`World::halt`] stops at once.
pub struct World {
    pub(crate) handle: Handle<Core>,
    #[cfg(feature = "net")]
    pub(crate) peer: Option<palmier_overlay::net::Peer<Core>>,
    #[cfg(feature = "net")]
    pub(crate) identity: Option<crate::Identity>,
    #[cfg(feature = "net")]
    pub(crate) writer: Option<crate::folder::Writer>,
}

impl World {
    pub(crate) fn new(handle: Handle<Core>) -> Self {
        Self {
            handle,
            #[cfg(feature = "net")]
            peer: None,
            #[cfg(feature = "net")]
            identity: None,
            #[cfg(feature = "net")]
            writer: None,
        }
    }

    /// This peer's node id.
    pub fn id(&self) -> Id {
        self.handle.read(|_, overlay| overlay.id())
    }

    /// The time on this peer's own clock, which is the simulated one in a simulation without skew.
    pub fn now(&self) -> Time {
        self.handle.now()
    }

    /// The time that all peers of the world share, to within a few milliseconds. It never runs
    /// backwards, but steps forwards when an older world is met. It is zero until [`Event::Joined`].
    pub fn clock(&self) -> Time {
        self.handle.clock()
    }

    /// Takes the next event, if there is one.
    pub fn poll(&self) -> Option<Event> {
        self.handle.take(Core::poll).inspect(|event| self.acknowledge(event))
    }

    /// Sends a message to whichever peer owns `key`. It ends in [`Outcome::Routed`](crate::Outcome).
    pub fn route(&self, key: Id, data: impl Into<Bytes>) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| core.route(overlay, key, data.into()))
    }

    /// Finds the way that a message to `key` takes. No game hears of it, and it ends in
    /// [`Outcome::Traced`](crate::Outcome).
    pub fn trace(&self, key: Id) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| core.trace(overlay, key))
    }

    /// Joins a group, to get its messages and its objects. It ends in
    /// [`Outcome::Subscribed`](crate::Outcome::Subscribed).
    pub fn subscribe(&self, group: &str) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| core.subscribe(overlay, group, None))
    }

    /// Joins a group as a region: the other visitors see `avatar`, and this peer sees theirs.
    /// Entering again changes the avatar.
    pub fn enter_region(&self, region: &str, avatar: impl Into<Bytes>) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| core.subscribe(overlay, region, Some(avatar.into())))
    }

    /// Leaves a group or a region.
    pub fn unsubscribe(&self, group: &str) {
        self.handle.with(|core, overlay| core.unsubscribe(overlay, group));
    }

    /// Sends a message to all other members of a group. It needs no subscription.
    ///
    /// It fails with [`Error::Busy`] while this peer publishes faster than others accept, or has too
    /// many key updates under way or too many groups. Nothing is sent then.
    pub fn publish(
        &self,
        group: &str,
        data: impl Into<Bytes>,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.handle.with(|core, overlay| core.publish(overlay, group, data.into(), delivery))
    }

    /// Sends a message to one peer, which gets [`Event::Direct`].
    pub fn send(&self, to: Id, data: impl Into<Bytes>, delivery: Delivery) -> Result<(), Error> {
        self.handle.with(|core, overlay| core.send(overlay, to, data.into(), delivery))
    }

    /// Reads an object at its root. Requests on one group take effect in the order made. It ends in
    /// [`Outcome::Read`](crate::Outcome::Read).
    pub fn get(&self, group: &str, object: &str) -> Result<Ticket, Error> {
        self.operate(group, Request::get(object))
    }

    /// Writes an object. With `expect`, it does so only if the object is at that version, and is a
    /// *claim*: final, or [`Error::NotFinal`]. It ends in [`Outcome::Written`](crate::Outcome::Written).
    pub fn put(
        &self,
        group: &str,
        object: &str,
        value: impl Into<Bytes>,
        expect: Option<u64>,
    ) -> Result<Ticket, Error> {
        self.operate(group, Request::write(object, Some(value.into()), expect))
    }

    /// Deletes an object, which raises its version like a write.
    pub fn delete(&self, group: &str, object: &str, expect: Option<u64>) -> Result<Ticket, Error> {
        self.operate(group, Request::write(object, None, expect))
    }

    /// Lets a branch grant the claims that are made from now on, for a game that would rather play
    /// on than wait. Such a claim is provisional, and may end in an [`Event::Conflict`].
    pub fn accept_provisional_claims(&self, accept: bool) {
        self.handle.take(|core| core.provisional_claims = accept);
    }

    /// Says that the peers that are missing are gone for good, so that results are final again. It
    /// holds for all peers in reach. If the others do return, both sides merge as equals, and a final
    /// write can lose.
    pub fn promote(&self) {
        self.handle.with(Core::promote);
    }

    /// The other avatars in a region that this peer has entered.
    pub fn avatars(&self, region: &str) -> Vec<(Id, Bytes)> {
        self.handle.read(|core, overlay| core.avatars(Core::key(overlay, region)))
    }

    /// This peer's own copy of a group's objects, which it holds as a member or for the root.
    pub fn objects(&self, group: &str) -> Vec<Object> {
        self.handle.read(|core, overlay| core.store.objects(Core::key(overlay, group)))
    }

    /// The key of a group. The ring member nearest to it is the group's root.
    pub fn group_key(&self, group: &str) -> Id {
        self.handle.read(|_, overlay| Core::key(overlay, group))
    }

    /// This peer's place in a group's tree, if it has one.
    pub fn tree(&self, group: &str) -> Option<Tree> {
        self.handle.read(|core, overlay| core.scribe.tree(Core::key(overlay, group)))
    }

    /// Drops a peer's messages, events, entities, avatars and writes, and lets it not join through
    /// this one. The groups, objects and cells whose keys it owns work on. To put it out of the
    /// world, have every peer ban it.
    pub fn ban(&self, peer: Id) -> Result<(), Error> {
        let banned = self.handle.with(|_, overlay| overlay.ban(peer));
        let (size, limit) = (MAX_BANNED + 1, MAX_BANNED);
        banned.then_some(()).ok_or(Error::TooLarge { what: "the number of bans", size, limit })
    }

    /// Lifts a ban.
    pub fn pardon(&self, peer: Id) {
        self.handle.with(|_, overlay| overlay.pardon(peer));
    }

    /// The round trip to a peer, while there is a link to it.
    pub fn round_trip(&self, peer: Id) -> Option<std::time::Duration> {
        self.handle.round_trip(peer)
    }

    /// This peer's open links, each with its round trip, loss and bytes.
    pub fn links(&self) -> Vec<LinkStatus> {
        self.handle.links()
    }

    /// Lets a test send anything as this peer. It is no part of the API.
    #[doc(hidden)]
    pub fn with_overlay<R>(&self, action: impl FnOnce(&mut palmier_overlay::Overlay) -> R) -> R {
        self.handle.with(|_, overlay| action(overlay))
    }

    /// This peer's state.
    pub fn status(&self) -> Status {
        self.handle.read(|core, overlay| Status {
            joined: overlay.has_joined() && !core.stopped,
            online: overlay.is_online() && !core.stopped,
            provisional: core.store.is_branched(),
            role: if overlay.standing() == Standing::Guest { Role::Guest } else { Role::Member },
            reachable: overlay.is_reachable(),
            hosts: overlay.hosts().collect(),
            lan_peers: overlay.islanders().collect(),
            guests: overlay.guests(),
            relayed_links: overlay.relayed_links(),
            leaf_set: overlay.leaf_set().to_vec(),
            groups: core.scribe.groups(),
            connections: overlay.connections(),
        })
    }

    /// What this peer has counted.
    pub fn counters(&self) -> Counters {
        let wire = self.handle.traffic();
        self.handle.read(|core, overlay| {
            let (links, groups) = (overlay.counters(), core.scribe.counters());
            Counters {
                packets: links.packets,
                messages: links.messages,
                upkeep_messages: links.upkeep_messages + groups.upkeep_messages,
                updates: groups.updates,
                member_updates: groups.member_updates,
                event_deliveries: core.deliveries,
                event_messages: core.traffic.messages,
                event_bytes: core.traffic.bytes,
                wire_packets: wire.packets_in,
                bytes_out: wire.bytes_out,
                dropped: links.dropped
                    + links.overflows
                    + links.unroutable
                    + links.refused_connections
                    + groups.refused,
                replaced: links.replaced,
                malformed: links.malformed,
                forged: links.forged,
                shunned: links.shunned,
                dropped_unread: core.inbox.dropped,
            }
        })
    }

    /// Leaves gracefully: finishes writes and key updates, hands over what it holds for others,
    /// and ends in [`Event::Stopped`]. If it cannot, [`Event::Unsaved`] comes before that.
    pub fn leave(&self) {
        self.handle.with(Core::begin_leaving);
        self.handle.leave();
    }

    /// Stops without a word to anyone, as a crash would.
    pub fn halt(&self) {
        self.handle.halt();
    }

    fn operate(&self, group: &str, request: Request) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| core.operate(overlay, group, request))
    }

    fn acknowledge(&self, event: &Event) {
        if let Event::Conflict { group, object, .. } = event {
            self.handle.with(|core, overlay| core.acknowledge(overlay, group, &object.name));
        }
    }
}

impl Stream for World {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        Pin::new(&mut &*self).poll_next(cx)
    }
}

/// One task can so wait for events while others share the world.
impl Stream for &World {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let next = self.handle.poll(cx, |core| match core.poll() {
            None if !core.stopped => Poll::Pending,
            event => Poll::Ready(event),
        });
        next.map(|next| next.inspect(|event| self.acknowledge(event)))
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not even the id: that takes the lock, which a game's callback runs under.
        f.debug_struct("World").finish_non_exhaustive()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.handle.with(|core, _| core.inbox.close());
        self.leave();
        #[cfg(feature = "net")]
        self.wait_until_stopped();
    }
}
