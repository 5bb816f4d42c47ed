//! The entities and observers that this peer owns.

mod entity;
mod listing;
mod transfer;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Map, Shares, Time};
use palmier_proto::interest::{Listing, Stream};
use prost::Message;

pub(crate) use self::entity::{Description, OwnEntity};
use self::transfer::{Former, MAX_TRANSFERS, check_count};
use super::{coarse::Kind, grants::GrantChain, view::View};
use crate::{
    Entity, Error,
    context::Context,
    entities::{feeds, feeds::stream_key},
    limits::MAX_ENTITIES,
    space::Cell,
};

/// How often listings are renewed and unused feeds closed. All at once, so that they share posts.
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// The least time between two passes over all entities.
const GRAIN: Duration = Duration::from_millis(10);

/// The listings that are about to be posted to each cell.
type Outbox = Map<Cell, Vec<Listing>>;

#[derive(Default)]
pub(super) struct Owned {
    own: Map<Entity, OwnEntity>,
    names: Map<Arc<str>, Entity>,
    /// How many of `own` this peer lists as the root of a group, and not for the game.
    kept: usize,
    /// The game's entities that the directory and their ownership records have yet to hear of.
    arrivals: Map<Entity, ()>,
    /// Those that have come to the game from elsewhere, and have yet to enter their zones.
    pub(super) installed: Vec<Entity>,
    former: Map<Entity, Former>,
    /// Those that are handed over and may yet be declined.
    pub(super) giving: Map<Entity, ()>,
    transfers: Shares<MAX_TRANSFERS>,
    /// The highest generation that has been despawned. A later entity of that name must be above it.
    despawned: u64,
    /// The depths that cells have asked for. They are taken together, in one pass over all entities.
    redirects: Map<Cell, u8>,
    next_housekeeping: Time,
    pub(super) alarm: Alarm,
}

fn post(cx: &mut Context, outbox: Outbox) {
    if cx.has_joined() {
        outbox.into_iter().for_each(|(cell, listings)| feeds::post(cx, cell, listings));
    }
}

impl Owned {
    pub(super) fn get(&self, entity: Entity) -> Option<&OwnEntity> {
        self.own.get(&entity)
    }

    pub(super) fn spawn(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        mut own: OwnEntity,
    ) -> Result<Entity, Error> {
        check_count(self.own.len() - self.kept, MAX_ENTITIES)?;
        let persistent =
            own.description().is_some_and(|description| description.kind == Kind::Persistent);
        let (entity, chain) = GrantChain::create(cx.overlay, persistent);
        own.chain = chain;
        if let Some(Description { name, rules, .. }) = own.description() {
            if self.names.contains_key(name) {
                return Err(Error::NameTaken);
            }
            view.know_protocol(cx, rules)?;
            self.names.insert(name.clone(), entity);
            self.arrivals.insert(entity, ());
        }
        own.generation = own.generation.max(self.despawned + 1);
        self.own.insert(entity, own);
        self.alarm.set(cx.now());
        self.change(cx, view, entity, |_, _| {}).map(|()| entity)
    }

    pub(super) fn despawn(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        entity: Entity,
    ) -> Result<(), Error> {
        let own = self.own.swap_remove(&entity).ok_or(Error::NoSuchEntity)?;
        self.strike(&own);
        self.arrivals.swap_remove(&entity);
        self.despawned = self.despawned.max(own.generation);
        let mut outbox = Outbox::default();
        own.end(cx, view, entity, &mut outbox);
        post(cx, outbox);
        Ok(())
    }

    pub(super) fn despawn_all(&mut self, cx: &mut Context, view: &mut View) {
        let mut outbox = Outbox::default();
        self.names.clear();
        self.kept = 0;
        self.own.drain(..).for_each(|(entity, own)| own.end(cx, view, entity, &mut outbox));
        post(cx, outbox);
    }

    pub(super) fn change(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        entity: Entity,
        change: impl FnOnce(&mut OwnEntity, &Context),
    ) -> Result<(), Error> {
        let own = self.own.get_mut(&entity).ok_or(Error::NoSuchEntity)?;
        change(own, cx);
        let mut outbox = Outbox::default();
        own.review(cx, view, entity, &mut outbox);
        self.alarm.set(own.due);
        post(cx, outbox);
        Ok(())
    }

    /// The shared clock is right from now on, and posts arrive. A generation from before that
    /// could lose to the one of a former run.
    pub(super) fn on_joined(&mut self, cx: &mut Context, view: &mut View) {
        self.review_where(cx, view, |own, cx| {
            own.begin(cx);
            true
        });
        self.alarm.set(cx.now());
    }

    pub(super) fn on_redirect(&mut self, cx: &Context, cell: Cell, depth: u8) {
        if self.redirects.len() < self.own.len() {
            self.redirects.insert(cell, depth);
            self.alarm.set(cx.now() + GRAIN);
        }
    }

    /// An observer wants one of an entity's feeds.
    pub(super) fn on_wanted(&mut self, cx: &mut Context, feed: Id, name: &Bytes) {
        let named = |stream: &Stream| stream_key(cx.overlay.id(), &stream.encode_to_vec()) == feed;
        let opened = Stream::decode(name.clone()).ok().filter(named).is_some_and(|stream| {
            let entity = Entity(stream.entity);
            let former = self.former.get_mut(&entity).map(|former| &mut former.own);
            self.own.get_mut(&entity).or(former).is_some_and(|own| own.open(cx, feed, stream))
        });
        if !opened {
            cx.scribe.close_feed(cx.overlay, feed);
        }
    }

    /// A cell has dropped an entity. If that is ours and belongs there, the cell has a new root.
    pub(super) fn on_lapsed(&mut self, cx: &mut Context, feed: Id, entity: Entity) {
        if self.own.get_mut(&entity).is_some_and(|own| own.expire_in(cx, feed)) {
            self.next_housekeeping = cx.now();
            self.alarm.set(cx.now());
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, view: &mut View) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        self.forget_former(cx, view);
        let redirects = std::mem::take(&mut self.redirects);
        if self.own.is_empty() {
            return;
        }
        self.review_where(cx, view, |own, _| own.redirect(&redirects) || own.due <= now);
        if self.next_housekeeping <= now {
            self.next_housekeeping = now + HOUSEKEEPING;
            let mut outbox = Outbox::default();
            self.own.iter_mut().for_each(|(&entity, own)| own.tidy(cx, entity, &mut outbox));
            post(cx, outbox);
        }
        self.alarm.set(self.next_housekeeping);
    }

    fn review_where(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        picks: impl Fn(&mut OwnEntity, &Context) -> bool,
    ) {
        let mut outbox = Outbox::default();
        for (&entity, own) in &mut self.own {
            if picks(own, cx) {
                own.review(cx, view, entity, &mut outbox);
            }
            self.alarm.set(own.due.max(cx.now() + GRAIN));
        }
        post(cx, outbox);
    }
}
