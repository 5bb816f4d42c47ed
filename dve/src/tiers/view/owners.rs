//! What the view knows of who owns an entity, and of the entities that nobody seems to own.

use palmier_overlay::{Contact, Id, Time};

use super::{View, known::Known};
use crate::{
    Entity, Seen,
    motion::Likeness,
    protocol::Rules,
    tiers::{Context, sighting::Sighting},
};

impl View {
    /// The contact of a peer that owns a known entity.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.catalogue.all().map(|known| &known.sighting.owner).find(|owner| owner.id() == peer)
    }

    /// The peer whose game moves an entity.
    pub(in crate::tiers) fn owner_of(&self, entity: Entity) -> Option<Id> {
        let known = self
            .catalogue
            .get(entity)
            .filter(|known| !known.ended && !known.own && known.unchecked.is_none())?;
        (!known.sighting.kind.is_kept()).then(|| known.sighting.owner.id())
    }

    pub(in crate::tiers) fn rules(&self, protocol: &str) -> Option<&Rules> {
        self.protocols.get(protocol)
    }

    pub(in crate::tiers) fn report(&self, cx: &Context, entity: Entity) -> Option<Seen> {
        Some(self.catalogue.get(entity)?.reported(entity, cx.clock()))
    }

    /// Ends an entity that has left this peer, unless its next owner has been heard of.
    pub(in crate::tiers) fn disown(&mut self, cx: &mut Context, entity: Entity) {
        if let Some(known) = self.catalogue.get(entity).filter(|known| known.own) {
            let serial = known.sighting.serial + 1;
            self.see_own(cx, entity, Sighting { serial, gone: true, ..known.sighting.clone() });
        }
    }

    /// The orphans that observers have wanted since the last call.
    pub(in crate::tiers) fn take_orphans(&mut self) -> Vec<Entity> {
        std::mem::take(&mut self.catalogue.orphans)
    }

    /// The generation in which an entity is known, unless that is this peer's own word.
    pub(in crate::tiers) fn foreign_generation(&self, entity: Entity) -> Option<u64> {
        self.catalogue.get(entity).filter(|known| !known.own).map(|it| it.sighting.generation)
    }

    /// The last that was heard of an entity and when, if it still seems to need an owner.
    pub(in crate::tiers) fn orphan(
        &self,
        entity: Entity,
    ) -> Option<(&Sighting, Option<(&Likeness, Time)>)> {
        let known = self.catalogue.get(entity).filter(|known| known.is_orphan())?;
        Some((&known.sighting, known.fine.as_deref().zip(Some(known.refined))))
    }

    /// How far an entity is from the nearest observer that `counts` and sees it in detail, as a
    /// share of that observer's reach.
    pub(in crate::tiers) fn remoteness(
        &self,
        cx: &Context,
        entity: Entity,
        counts: impl Fn(Entity) -> bool,
    ) -> Option<f64> {
        let (known, clock) = (self.catalogue.get(entity)?, cx.clock());
        let Sighting { size, attributes, .. } = known.sighting;
        let eyes = self.observers.iter().filter(|(id, _)| counts(**id)).map(|(_, it)| &it.eye);
        let shares = eyes.filter_map(|eye| {
            let (interest, offset) =
                (&eye.interest, known.track().position(clock) - eye.track.position(clock));
            let sees = interest.admits(size, attributes) && interest.gap(offset) <= size;
            (sees && !interest.coarse).then(|| (offset.length() / interest.reach()).min(1.0))
        });
        shares.min_by(f64::total_cmp)
    }
}

impl Sighting {
    /// The entity as it is seen by this sighting alone.
    pub(in crate::tiers) fn seen(self, entity: Entity, clock: Time) -> Seen {
        Known::new(self).reported(entity, clock)
    }
}
