//! The game's calls about messages and groups, and about the peer itself.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, Standing};
use palmier_scribe::Tree;

use super::{Counters, Peer, Role, Status};
use crate::{Delivery, Entity, Error, Event, Ticket, keys::key_of};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    /// Takes the next event. A conflict counts as heard from then on.
    pub fn poll(&mut self, overlay: &mut Overlay) -> Option<Event> {
        self.next_event().inspect(|event| self.acknowledge(overlay, event))
    }

    /// Saves what should outlive this peer. Call it just before [`Node::leave`](super::driver::Node::leave).
    pub fn begin_leaving(&mut self, overlay: &mut Overlay) {
        if !std::mem::replace(&mut self.leaving, true) {
            _ = self.call(overlay, |peer, overlay| {
                peer.services.store.hurry(overlay);
                peer.entities.hand_off(&mut peer.services.on(overlay));
                Ok(())
            });
        }
    }

    /// Without data, it is a [trace](crate::World::trace).
    pub fn route(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        data: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.messages.lookups.start(&mut peer.services.on(overlay), ticket, key, data)
        })
    }

    pub fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.post(overlay, (to, None), data, delivery)
    }

    /// With an avatar, it [enters a region](crate::World::enter_region).
    pub fn subscribe(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        avatar: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        avatar.as_deref().map_or(Ok(()), Error::check_data)?;
        self.request(overlay, |peer, overlay, ticket| {
            let cx = &mut peer.services.on(overlay);
            let confirmed = peer.groups.subscribe(cx, ticket, group)?;
            avatar.into_iter().for_each(|avatar| peer.regions.enter(cx, group, avatar, confirmed));
            Ok(())
        })
    }

    pub fn unsubscribe(&mut self, overlay: &mut Overlay, group: &str) {
        self.leave_group(overlay, key_of(overlay, group));
        self.settle(overlay);
    }

    pub fn publish(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.call(overlay, |peer, overlay| {
            let cause = peer.entities.cause(overlay.now());
            peer.groups.publish(&mut peer.services.on(overlay), group, (data, cause), delivery)
        })
    }

    pub fn avatars(&self, overlay: &Overlay, region: &str) -> Vec<(Id, Bytes)> {
        self.regions.avatars(key_of(overlay, region))
    }

    pub fn tree(&self, overlay: &Overlay, group: &str) -> Option<Tree> {
        self.services.scribe.tree(key_of(overlay, group))
    }

    pub fn status(&self, overlay: &Overlay) -> Status {
        Status {
            joined: overlay.has_joined() && !self.stopped,
            online: overlay.is_online() && !self.stopped,
            provisional: self.services.store.is_branched(),
            role: if overlay.standing() == Standing::Guest { Role::Guest } else { Role::Member },
            reachable: overlay.is_reachable(),
            hosts: overlay.hosts().collect(),
            lan_peers: overlay.islanders().collect(),
            guests: overlay.guests(),
            relayed_links: overlay.relayed_links(),
            leaf_set: overlay.leaf_set().to_vec(),
            // To a game, a region is one group.
            groups: self.services.scribe.groups().saturating_sub(self.regions.feeds()),
            connections: overlay.connections(),
            uplink: overlay.uplink(),
        }
    }

    /// `wire` is what the driver has counted.
    pub fn counters(&self, overlay: &Overlay, wire: palmier_overlay::Traffic) -> Counters {
        let (links, groups) = (overlay.counters(), self.services.scribe.counters());
        Counters {
            packets: links.packets,
            messages: links.messages,
            upkeep_messages: links.upkeep_messages + groups.upkeep_messages,
            updates: groups.updates,
            member_updates: groups.member_updates,
            event_deliveries: self.traffic.deliveries,
            event_messages: self.traffic.messages,
            event_bytes: self.traffic.bytes,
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
            dropped_unread: self.services.inbox.dropped,
        }
    }

    /// The next event that needs no judge.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let is_late = |event: &Event| self.events.as_ref().is_some_and(|it| it.0.is_late(event));
        std::iter::from_fn(|| self.services.inbox.pop()).find(|event| !is_late(event))
    }

    pub(crate) fn acknowledge(&mut self, overlay: &mut Overlay, event: &Event) {
        if let Event::Conflict { group, object, .. } = event {
            self.services.store.acknowledge(overlay, key_of(overlay, group), &object.name);
            self.settle(overlay);
        }
    }

    /// Runs one of the game's calls, and then whatever follows from it.
    pub(super) fn call<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Self, &mut Overlay) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let result = if self.stopped { Err(Error::Stopped) } else { action(self, overlay) };
        self.settle(overlay);
        result
    }

    /// The same for one that ends later, under a ticket.
    pub(super) fn request(
        &mut self,
        overlay: &mut Overlay,
        start: impl FnOnce(&mut Self, &mut Overlay, Ticket) -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        self.call(overlay, |peer, overlay| {
            let ticket = peer.services.inbox.open()?;
            start(peer, overlay, ticket)
                .inspect_err(|_| peer.services.inbox.withdraw(ticket))
                .map(|()| ticket)
        })
    }

    pub(super) fn post(
        &mut self,
        overlay: &mut Overlay,
        to: (Id, Option<Entity>),
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.call(overlay, |peer, overlay| {
            peer.connect(overlay, to.0);
            let cause = peer.entities.cause(overlay.now());
            peer.messages.send(&mut peer.services.on(overlay), to, (data, cause), delivery)
        })
    }

    /// Opens a link to a peer if its avatar tells where it is.
    pub(super) fn connect(&self, overlay: &mut Overlay, peer: Id) {
        if overlay.contact_of(peer).is_none() {
            self.regions.contact_of(peer).inspect(|contact| overlay.connect(contact));
        }
    }

    pub(super) fn leave_group(&mut self, overlay: &mut Overlay, group: Id) {
        self.regions.exit(&mut self.services.on(overlay), group);
        self.groups.unsubscribe(&mut self.services.on(overlay), group);
    }
}
