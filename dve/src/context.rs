//! What every part above the store works with.

use bytes::Bytes;
use palmier_overlay::{Class, Id, Overlay, SharedTime, Standing, Time};
use palmier_proto::store::Client;
use palmier_scribe::Scribe;
use rand::RngExt;

use crate::{
    Ticket,
    inbox::Inbox,
    keys::Reserved,
    settings::CellSettings,
    space::Cell,
    store::{Owner, Request, Store},
    vetting::Vet,
    wire::Wire,
};

/// The services that a peer's parts share.
pub(crate) struct Services {
    pub(crate) scribe: Scribe,
    pub(crate) store: Store,
    pub(crate) inbox: Inbox,
    pub(crate) vet: Vet,
    pub(crate) config: CellSettings,
}

impl Services {
    pub(crate) fn on<'a>(&'a mut self, overlay: &'a mut Overlay) -> Context<'a> {
        self.with(overlay, ())
    }

    pub(crate) fn with<'a, S>(&'a mut self, overlay: &'a mut Overlay, shared: S) -> Context<'a, S> {
        let Self { scribe, store, inbox, vet, config } = self;
        Context { overlay, scribe, store, inbox, vet, config, shared }
    }
}

/// A message that has come for a part.
pub(crate) struct Arrival {
    pub(crate) from: Id,
    /// Where it was sent, which may be the id of a peer that is gone.
    pub(crate) key: Id,
    /// Whether it is for the owner of that key, and not for a peer.
    pub(crate) keyed: bool,
    pub(crate) payload: Bytes,
}

/// `shared` is what the pieces of one part have in common.
pub(crate) struct Context<'a, S = ()> {
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) scribe: &'a mut Scribe,
    pub(crate) store: &'a mut Store,
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) vet: &'a Vet,
    pub(crate) config: &'a CellSettings,
    pub(crate) shared: S,
}

impl<S> Context<'_, S> {
    pub(crate) fn me(&self) -> Id {
        self.overlay.id()
    }

    /// The peer's own time, which deadlines go by.
    pub(crate) fn now(&self) -> Time {
        self.overlay.now()
    }

    /// The shared time, which tracks and events go by.
    pub(crate) fn clock(&self) -> SharedTime {
        self.overlay.clock()
    }

    /// A shared time on the peer's own clock.
    pub(crate) fn local(&self, time: SharedTime) -> Time {
        if time == SharedTime::NEVER { Time::NEVER } else { self.now() + (time - self.clock()) }
    }

    /// Whether the peer has been let into the world, so that its shared time is right.
    pub(crate) fn has_joined(&self) -> bool {
        !matches!(self.overlay.standing(), Standing::Waiting | Standing::Joining)
    }

    pub(crate) fn random(&mut self) -> u64 {
        self.overlay.random().random()
    }

    pub(crate) fn cell_key(&self, cell: Cell) -> Id {
        Reserved::Cell(cell).key(self.overlay)
    }

    /// Whether a peer is near enough to a key to be its root.
    pub(crate) fn could_own(&self, peer: Id, key: Id) -> bool {
        palmier_scribe::could_own(self.overlay, peer, key)
    }

    /// Counts a refusal unless there is `room`.
    pub(crate) fn admits(&mut self, room: bool) -> bool {
        if !room {
            self.scribe.count_refusal();
        }
        room
    }

    /// Sends on the link to a peer or, since a few hops cost less than a connection, routes to its id.
    pub(crate) fn send(&mut self, to: Id, body: impl Wire) {
        if self.overlay.contact_of(to).is_some() {
            self.overlay.send(to, &body.parcel(), Class::Reliable);
        } else {
            self.route_to(to, body);
        }
    }

    /// Sends on the link to a peer, if there is one, what may be lost.
    pub(crate) fn send_once(&mut self, to: Id, body: impl Wire) {
        self.overlay.send(to, &body.parcel(), Class::Ordinary { slot: 0 });
    }

    /// Like `send`, but around a link that is late.
    pub(crate) fn reach(&mut self, to: Id, body: impl Wire) {
        if self.overlay.is_linked(to) { self.send(to, body) } else { _ = self.route_to(to, body) }
    }

    /// Like `reach`, and ahead of what waits for the uplink.
    pub(crate) fn alert<W: Wire>(&mut self, to: Id, body: W) {
        if self.overlay.is_linked(to) {
            self.overlay.send(to, &body.parcel(), Class::Upkeep);
        } else {
            _ = self.overlay.route_to(to, W::PROTOCOL, &body.message(), Class::Upkeep);
        }
    }

    /// Routes to the owner of a key. Returns false if too many routed messages are under way.
    pub(crate) fn route<W: Wire>(&mut self, key: Id, body: W) -> bool {
        self.route_via((key, None), body)
    }

    /// The same, in one hop if the key's owner is still the one that is known.
    pub(crate) fn route_via<W: Wire>(&mut self, to: (Id, Option<Id>), body: W) -> bool {
        self.overlay.route_via(to, W::PROTOCOL, &body.message(), Class::Reliable).is_ok()
    }

    /// The same to a peer. If that is gone, a member near its id gets it.
    pub(crate) fn route_to<W: Wire>(&mut self, peer: Id, body: W) -> bool {
        self.overlay.route_to(peer, W::PROTOCOL, &body.message(), Class::Reliable).is_ok()
    }

    /// Reads or writes an object of a part's own, unless too many requests are under way.
    pub(crate) fn request(
        &mut self,
        client: Client,
        group: Id,
        request: Request,
    ) -> Option<Ticket> {
        let (ticket, owner) = (self.inbox.number(), Owner::Part(client));
        self.store
            .request(self.overlay, (group, owner), ticket, vec![request])
            .ok()
            .map(|()| ticket)
    }
}
