//! The game's calls about messages and groups, and about the peer itself.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, Secret, Standing};
use palmier_scribe::Tree;

use super::{Counters, Peer, Role, Status};
use crate::{
    Delivery, Entity, Error, Event, Ticket,
    context::Services,
    keys::key_of,
    privacy::{Place, group_of},
};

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
            let seal = |avatar: Bytes| match peer.privacy.veil(group) {
                Some(veil) => veil.seal(Place::Avatar(cx.me()), &avatar, cx.random()),
                None => Ok(avatar),
            };
            let (avatar, group) = (avatar.map(seal).transpose()?, peer.privacy.alias(group));
            let confirmed = peer.groups.subscribe(cx, ticket, group)?;
            avatar.into_iter().for_each(|avatar| peer.regions.enter(cx, group, avatar, confirmed));
            Ok(())
        })
    }

    pub fn set_secret(
        &mut self,
        overlay: &mut Overlay,
        group: &str,
        secret: Option<&Secret>,
    ) -> Result<(), Error> {
        self.call(overlay, |peer, overlay| {
            let old = peer.privacy.alias(group).to_owned();
            peer.privacy.set(overlay, group, secret)?;
            if peer.privacy.alias(group) != old {
                peer.leave_group(overlay, key_of(overlay, &old));
                peer.services
                    .inbox
                    .retract(|event| group_of(&mut event.clone()).is_some_and(|it| **it == *old));
            }
            Ok(())
        })
    }

    pub fn unsubscribe(&mut self, overlay: &mut Overlay, group: &str) {
        self.leave_group(overlay, self.key_of(overlay, group));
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
            let cx = &mut peer.services.on(overlay);
            let data = match peer.privacy.veil(group) {
                Some(veil) => veil.seal(Place::Message(cx.me()), &data, cx.random())?,
                None => data,
            };
            peer.groups.publish(cx, peer.privacy.alias(group), (data, cause), delivery)
        })
    }

    pub fn avatars(&self, overlay: &Overlay, region: &str) -> Vec<(Id, Bytes)> {
        let avatars = self.regions.avatars(self.key_of(overlay, region));
        let Some(veil) = self.privacy.veil(region) else { return avatars };
        avatars
            .into_iter()
            .filter_map(|(peer, it)| Some((peer, veil.open(Place::Avatar(peer), &it)?)))
            .collect()
    }

    pub fn tree(&self, overlay: &Overlay, group: &str) -> Option<Tree> {
        self.services.scribe.tree(self.key_of(overlay, group))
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
        let is_of_module = |event: &Event| matches!(event, Event::Progress { hash, .. } if self.modules.as_ref().is_some_and(|it| it.has_file(*hash)));
        let Services { inbox, vet, .. } = &mut self.services;
        let events = std::iter::from_fn(|| inbox.pop());
        events
            .filter(|event| !is_late(event) && !is_of_module(event))
            .find_map(|event| self.privacy.reveal(event, vet))
    }

    pub(crate) fn acknowledge(&mut self, overlay: &mut Overlay, event: &Event) {
        if let Event::Conflict { group, object, .. } = event {
            let hidden = self.privacy.veil(group).and_then(|veil| veil.hide(&object.name).ok());
            let group = self.key_of(overlay, group);
            self.services.store.acknowledge(
                overlay,
                group,
                hidden.as_ref().unwrap_or(&object.name),
            );
            self.settle(overlay);
        }
    }

    /// The key of the group that the game knows by a name.
    pub(super) fn key_of(&self, overlay: &Overlay, group: &str) -> Id {
        key_of(overlay, self.privacy.alias(group))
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
