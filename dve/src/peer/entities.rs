//! The game's calls about entities.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, SharedTime, Standing};

use super::Peer;
use crate::{
    CellStatus, Crowd, Delivery, Entity, Error, Interest, Position, Protocol, Seen, Ticket,
    context::Context,
    entities::{Change, Entities, NewEntity, observer},
    messages::Homes,
};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    pub fn spawn(
        &mut self,
        overlay: &mut Overlay,
        new: NewEntity,
        at: impl Position,
    ) -> Result<Entity, Error> {
        self.play(overlay, |entities, cx| entities.spawn(cx, new.at(cx, at)?))
    }

    /// See [`Spawn::once`](crate::Spawn::once).
    pub fn spawn_once(
        &mut self,
        overlay: &mut Overlay,
        key: &str,
        mut new: NewEntity,
        at: impl Position,
    ) -> Result<Ticket, Error> {
        new.persistent = true;
        let provisional = self.provisional_claims;
        self.request(overlay, |peer, overlay, ticket| {
            peer.play(overlay, |entities, cx| {
                entities.spawn_once(cx, ticket, key, new.at(cx, at)?, provisional)
            })
        })
    }

    pub fn watch(
        &mut self,
        overlay: &mut Overlay,
        interest: Interest,
        at: impl Position,
    ) -> Result<Entity, Error> {
        self.play(overlay, |entities, cx| entities.spawn(cx, observer(cx, interest, at.to_3d())?))
    }

    pub fn despawn(&mut self, overlay: &mut Overlay, entity: Entity) -> Result<(), Error> {
        self.play(overlay, |entities, cx| entities.despawn(cx, entity))
    }

    /// Moves or changes one of this peer's entities.
    pub fn change(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        change: Change,
    ) -> Result<(), Error> {
        self.play(overlay, |entities, cx| entities.change(cx, entity, change))
    }

    pub fn add_protocol<T>(
        &mut self,
        overlay: &mut Overlay,
        protocol: &Protocol<T>,
    ) -> Result<(), Error> {
        self.play(overlay, |entities, cx| entities.view.add_protocol(cx, protocol.rules.clone()))
    }

    pub fn remove_protocol(&mut self, overlay: &mut Overlay, name: &str) {
        self.entities.view.remove_protocol(&self.services.on(overlay), name);
    }

    pub fn visible(&mut self, overlay: &mut Overlay, observer: Entity) -> Vec<Seen> {
        self.play(overlay, |entities, cx| Ok(entities.view.visible(cx, observer)))
            .unwrap_or_default()
    }

    pub fn own(&mut self, overlay: &mut Overlay, entity: Entity) -> Option<Seen> {
        self.entities.seen(&self.services.on(overlay), entity)
    }

    pub fn owned(&mut self, overlay: &mut Overlay) -> Vec<Seen> {
        self.entities.all_seen(&self.services.on(overlay))
    }

    pub fn drawn_at(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        time: SharedTime,
    ) -> Option<Seen> {
        self.entities.view.drawn_at(&self.services.on(overlay), entity, time)
    }

    pub fn set_priority(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        priority: f64,
    ) -> Result<(), Error> {
        self.play(overlay, |entities, cx| entities.view.set_priority(cx, entity, priority))
    }

    pub fn crowds(&self, observer: Entity) -> Vec<Crowd> {
        self.entities.view.crowds(observer)
    }

    pub fn cells(&self, overlay: &Overlay) -> Vec<CellStatus> {
        self.entities.index.status(&self.services.scribe, overlay)
    }

    pub fn tell(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        // Here too, it is passed on like anybody's if the entity has just been handed over.
        let here = self.entities.homes().home(entity).map(|_| overlay.id());
        let owner = here.or_else(|| self.entities.owner_of(entity)).ok_or(Error::UnknownOwner)?;
        self.post(overlay, (owner, Some(entity)), data, delivery)
    }

    pub fn find(&mut self, overlay: &mut Overlay, name: &str) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.play(overlay, |it, cx| it.find(cx, ticket, name))
        })
    }

    pub fn hand_over(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        to: Id,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.connect(overlay, to);
            peer.play(overlay, |entities, cx| entities.hand_over(cx, ticket, entity, to))
        })
    }

    /// Runs a call that a peer takes only until it resigns.
    pub(super) fn play<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Entities, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.call(overlay, |peer, overlay| match overlay.standing() {
            Standing::Leaving => Err(Error::Stopped),
            _ => action(&mut peer.entities, &mut peer.services.on(overlay)),
        })
    }
}
