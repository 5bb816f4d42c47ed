//! What the view knows of who owns an entity, and of the entities that nobody seems to own.

use palmier_overlay::{Contact, Id, SharedTime};

use super::{View, known::Known};
use crate::{
    Entity, Seen,
    context::Context,
    entities::{Rules, coarse::CoarseUpdate},
    motion::ReplicatedState,
};

impl View {
    /// The contact of a peer that owns a known entity.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.catalogue.all().map(|known| &known.coarse.owner).find(|owner| owner.id() == peer)
    }

    /// The peer whose game moves an entity.
    pub(in crate::entities) fn owner_of(&self, entity: Entity) -> Option<Id> {
        let known = self
            .catalogue
            .get(entity)
            .filter(|known| !known.ended && !known.own && known.unchecked.is_none())?;
        (!known.coarse.kind.is_kept()).then(|| known.coarse.owner.id())
    }

    pub(in crate::entities) fn rules(&self, protocol: &str) -> Option<&Rules> {
        self.protocols.get(protocol)
    }

    pub(in crate::entities) fn report(&self, cx: &Context, entity: Entity) -> Option<Seen> {
        Some(self.catalogue.get(entity)?.reported(entity, cx.clock()))
    }

    /// Ends an entity that has left this peer, unless its next owner has been heard of.
    pub(in crate::entities) fn disown(&mut self, cx: &mut Context, entity: Entity) {
        if let Some(known) = self.catalogue.get(entity).filter(|known| known.own) {
            let serial = known.coarse.serial + 1;
            self.see_own(cx, entity, CoarseUpdate { serial, gone: true, ..known.coarse.clone() });
        }
    }

    /// The orphans that observers have wanted since the last call.
    pub(in crate::entities) fn take_orphans(&mut self) -> Vec<Entity> {
        std::mem::take(&mut self.catalogue.orphans)
    }

    /// The generation in which an entity is known, unless that is this peer's own word.
    pub(in crate::entities) fn foreign_generation(&self, entity: Entity) -> Option<u64> {
        self.catalogue.get(entity).filter(|known| !known.own).map(|it| it.coarse.generation)
    }

    /// The last that was heard of an entity and when, if it still seems to need an owner.
    pub(in crate::entities) fn orphan(
        &self,
        entity: Entity,
    ) -> Option<(&CoarseUpdate, Option<(&ReplicatedState, SharedTime)>)> {
        let known = self.catalogue.get(entity).filter(|known| known.is_orphan())?;
        Some((&known.coarse, known.fine.as_deref().zip(Some(known.refined))))
    }

    /// How far an entity is from the nearest observer that `counts` and sees it in detail, as a
    /// share of that observer's reach.
    pub(in crate::entities) fn remoteness(
        &self,
        cx: &Context,
        entity: Entity,
        counts: impl Fn(Entity) -> bool,
    ) -> Option<f64> {
        let (known, clock) = (self.catalogue.get(entity)?, cx.clock());
        let CoarseUpdate { size, attributes, .. } = known.coarse;
        let viewpoints =
            self.observers.iter().filter(|(id, _)| counts(**id)).map(|(_, it)| &it.viewpoint);
        let shares = viewpoints.filter_map(|viewpoint| {
            let (interest, offset) = (
                &viewpoint.interest,
                known.track().position(clock) - viewpoint.track.position(clock),
            );
            let sees = interest.admits(size, attributes) && interest.gap(offset) <= size;
            (sees && !interest.coarse).then(|| (offset.length() / interest.reach()).min(1.0))
        });
        shares.min_by(f64::total_cmp)
    }
}

impl CoarseUpdate {
    /// The entity as it is seen by this coarse update alone.
    pub(in crate::entities) fn seen(self, entity: Entity, clock: SharedTime) -> Seen {
        Known::new(self).reported(entity, clock)
    }
}
