//! Which coarse updates the catalogue believes. A signature is checked only once something depends on it,
//! so the far side of a stadium costs nothing.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed};

use super::{catalogue::Catalogue, known::Known};
use crate::{Entity, context::Context, entities::coarse::CoarseUpdate};

impl Catalogue {
    /// Takes a coarse update that a cell has passed on, unless it is old or not its owner's.
    pub(super) fn hear(
        &mut self,
        cx: &mut Context,
        cell: Id,
        entity: Entity,
        value: &Bytes,
    ) -> Result<(), Malformed> {
        let new = CoarseUpdate::decode(cx, entity, value)?;
        let known = self.get(entity);
        let old = |known: &Known| match &known.unchecked {
            Some(unchecked) => unchecked == value,
            None => known.coarse.order() >= new.order(),
        };
        if known.is_some_and(old) {
            return Ok(());
        }
        let follows = |old: &CoarseUpdate| {
            (&old.owner, &old.chain, &old.name) == (&new.owner, &new.chain, &new.name)
                && old.order() < new.order()
        };
        let continues = known.is_none_or(|known| follows(&known.coarse));
        // A forgery could then only hide what this cell could hide anyway.
        let idle = |known: &Known| {
            !(known.watched || known.own || known.ended) && known.cells.iter().all(|it| *it == cell)
        };
        // One that keeps its owner and its name displaces no other.
        let namesake =
            if known.is_some() && continues { None } else { self.namesake(entity, &new) };
        let waits = continues && known.is_none_or(idle) && namesake.is_none() && !new.gone;
        if !waits {
            let proved = known.filter(|it| it.unchecked.is_none()).map(|it| &it.coarse);
            new.check(cx, entity, value, proved)?;
            for other in namesake.into_iter().chain((!continues).then_some(entity)) {
                self.prove(cx, other);
            }
        }
        if self.get(entity).is_some_and(|known| !new.may_follow(&known.coarse)) {
            return Err(Malformed("a coarse update is not of the entity's owner, nor of an heir"));
        }
        let order = new.order();
        self.matcher(cx, entity, new, false);
        if let Some(known) = self.get_mut(entity).filter(|known| known.coarse.order() == order) {
            known.unchecked = waits.then(|| Bytes::copy_from_slice(value));
        }
        Ok(())
    }

    /// Says that an observer has a use for an entity. Returns false if it turns out to be forged.
    pub(super) fn rely_on(&mut self, cx: &mut Context, entity: Entity) -> bool {
        self.prove(cx, entity);
        self.get_mut(entity).map(|known| known.watched = true).is_some()
    }

    /// Checks an entity's coarse update if that is still to do, and forgets a forged one.
    pub(super) fn prove(&mut self, cx: &mut Context, entity: Entity) {
        let Some(known) = self.get_mut(entity) else { return };
        let value = known.unchecked.take();
        if value.is_some_and(|value| known.coarse.check(cx, entity, &value, None).is_err()) {
            self.forget(entity);
        }
    }
}
