//! Abrams' three tiers of interest, on feeds. `docs/interest.md` describes them.
//!
//! A peer plays three roles: it owns `entities`, it has a `view` for its observers, and it is the
//! root of some cells of the `octree`.

mod config;
mod context;
mod custody;
mod directory;
mod entities;
mod essence;
mod octree;
mod sighting;
mod things;
mod title;
mod view;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Notice, Routed, Time};
use palmier_proto::interest::{Message, message::Body};
use palmier_scribe::{FeedEvent, could_own};

#[cfg(feature = "net")]
pub(crate) use self::custody::{deed_address, deed_tag};
pub(crate) use self::{
    config::Config,
    context::Context,
    custody::is_deed,
    entities::{Home, Nature, Own},
    sighting::Kind,
};
use self::{
    custody::Custody, directory::Directory, entities::Entities, octree::Octree, view::View,
};
use crate::{Entity, Error, space::Cell};

/// The protocol number on the overlay.
pub(crate) const PROTOCOL: u32 = 4;

#[derive(Default)]
pub(crate) struct Tiers {
    entities: Entities,
    pub(crate) view: View,
    pub(crate) octree: Octree,
    directory: Option<Box<Directory>>,
    custody: Option<Box<Custody>>,
}

impl Tiers {
    pub(crate) fn spawn(&mut self, cx: &mut Context, own: Own) -> Result<Entity, Error> {
        self.entities.spawn(cx, &mut self.view, own)
    }

    pub(crate) fn despawn(&mut self, cx: &mut Context, entity: Entity) -> Result<(), Error> {
        self.check_not_kept(entity)?;
        self.before_despawn(cx, entity);
        self.entities.despawn(cx, &mut self.view, entity)
    }

    pub(crate) fn change(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        change: impl FnOnce(&mut Own, &Context),
    ) -> Result<(), Error> {
        self.check_not_kept(entity)?;
        self.entities.change(cx, &mut self.view, entity, change)
    }

    /// An entity that has come to the game from elsewhere since the last call.
    pub(crate) fn next_installed(&mut self) -> Option<Entity> {
        self.entities.installed.pop()
    }

    /// Whether an entity is the game's, or may be again when its handover is declined.
    pub(crate) fn may_keep(&self, entity: Entity) -> bool {
        self.own(entity).is_some() || self.entities.giving.contains_key(&entity)
    }

    pub(crate) fn on_feed(
        &mut self,
        cx: &mut Context,
        feed: Id,
        event: FeedEvent,
    ) -> Result<(), Malformed> {
        match &event {
            FeedEvent::Wanted { name, keyed: true, .. } => self.octree.on_wanted(cx, feed, name),
            FeedEvent::Wanted { name, keyed: false, .. } => self.entities.on_wanted(cx, feed, name),
            FeedEvent::Moved => self.octree.on_moved(cx, feed),
            event => {
                if let FeedEvent::Lapsed { item } = *event {
                    self.entities.on_lapsed(cx, feed, Entity(item));
                }
                let inherited = self.octree.on_parent_event(cx, feed, event);
                return self.view.on_feed(cx, feed, event).and(inherited);
            }
        }
        Ok(())
    }

    pub(crate) fn on_deliver(&mut self, cx: &mut Context, routed: Routed) -> Result<(), Malformed> {
        let Message { cell, body } = Message::decode(routed.payload)?;
        if routed.personal && body.as_ref().is_some_and(is_for_a_keys_owner) {
            return Err(Malformed("a message for a key's owner is routed to a peer"));
        }
        if let Some(Body::Errand(errand)) = body {
            return self.on_errand(cx, (routed.origin, routed.key), errand);
        }
        let cell = Cell::from_path(cell)?;
        match body {
            Some(Body::Post(post)) => {
                return self.octree.on_post(cx, (routed.origin, routed.key), cell, post);
            }
            Some(Body::Redirect(depth))
                if routed.key == cx.overlay.id()
                    && could_own(cx.overlay, routed.origin, cx.cell_key(cell)) =>
            {
                self.entities.on_redirect(cx, cell, Cell::depth_from_wire(depth));
            }
            // For a peer that is gone, or of a kind from a later release.
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn on_direct(
        &mut self,
        cx: &mut Context,
        from: Id,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        match Message::decode(payload)?.body {
            Some(Body::Errand(errand)) => self.on_errand(cx, (from, cx.overlay.id()), errand),
            Some(_) => Err(Malformed("a message about a cell should have been routed")),
            None => Ok(()),
        }
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        self.directory.iter_mut().for_each(|directory| directory.listings.on_notice(cx, notice));
        self.notify_custody(cx, notice);
        match notice {
            Notice::Joined | Notice::ClockStepped => self.entities.on_joined(cx, &mut self.view),
            Notice::Resigned => {
                self.bequeath(cx);
                self.entities.despawn_all(cx, &mut self.view);
                self.view.close(cx);
            }
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let tiers =
            self.entities.alarm.time().min(self.view.alarm.time()).min(self.octree.alarm.time());
        tiers.min(self.things_deadline())
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        self.entities.on_deadline(cx, &mut self.view);
        // The view lets go of a cell by what its table holds, so it goes before a root changes that.
        self.view.on_deadline(cx);
        self.octree.on_deadline(cx);
        self.tend_things(cx);
    }
}

fn is_for_a_keys_owner(body: &Body) -> bool {
    use palmier_proto::interest::errand::Body::{Inquiry, Register};
    match body {
        Body::Errand(errand) => matches!(errand.body, Some(Register(_) | Inquiry(_))),
        body => matches!(body, Body::Post(_)),
    }
}
