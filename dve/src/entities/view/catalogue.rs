//! The entities that this peer knows of, an index of where they are, and their feeds.
//!
//! The signature of a coarse update is checked only once something depends on it, so the far side
//! of a stadium costs nothing.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Malformed, Map, SharedTime, Shares, Time, Timers};
use palmier_proto::interest::Stream;
use palmier_scribe::FeedEvent;
use rstar::{
    AABB, PointDistance, RTree,
    primitives::{GeomWithData, Rectangle},
};

use super::known::{Following, Known};
use crate::{
    Entity,
    context::Context,
    entities::{
        coarse::{CoarseUpdate, Kind, LEASE},
        feeds::follow_stream,
    },
    motion::ReplicatedState,
    space::Bounds,
};

/// A coarse update that no cell lists is believed for this long. The entity may be changing cells,
/// or its cell may have a new root that has yet to hear from it.
const GRACE: Duration = Duration::from_secs(8);
/// A moving entity's box in the index holds its way for this long.
const HORIZON: Duration = Duration::from_secs(5);
/// A feed is let go, or changed for a coarser one, after it has not been wanted for this long.
const LATE: Duration = Duration::from_secs(3);
/// The most entities that a peer knows of. One owner may have half of them.
const MAX_KNOWN: usize = 262_144;

type Leaf = GeomWithData<Rectangle<[f64; 3]>, Entity>;

#[derive(Default)]
pub(super) struct Catalogue {
    known: Map<Entity, Known>,
    names: Map<(Id, Arc<str>), Entity>,
    shares: Shares<{ MAX_KNOWN / 2 }>,
    index: RTree<Leaf>,
    /// When to look at each entity again.
    reviews: Timers<Entity>,
    feeds: Map<Id, Entity>,
    /// Entities that were this peer's, and still show its last word on them.
    departed: Vec<Entity>,
    /// Entities that seem to have no owner: observers want them, or another peer has ended them.
    pub(super) orphans: Vec<Entity>,
}

fn leaf(entity: Entity, bounds: Bounds) -> Leaf {
    Leaf::new(Rectangle::from_corners(bounds.min.into(), bounds.max.into()), entity)
}

/// A name is unique only on its owner.
fn full_name(coarse: &CoarseUpdate) -> (Id, Arc<str>) {
    (coarse.owner.id(), coarse.name.clone())
}

impl Catalogue {
    pub(super) fn get(&self, entity: Entity) -> Option<&Known> {
        self.known.get(&entity)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Known> {
        self.known.values()
    }

    pub(super) fn get_mut(&mut self, entity: Entity) -> Option<&mut Known> {
        self.known.get_mut(&entity)
    }

    /// The entities that may come within `extent` of a point on each axis, and within `radius`.
    pub(super) fn near(
        &self,
        at: DVec3,
        extent: DVec3,
        radius: f64,
    ) -> impl Iterator<Item = Entity> {
        let extent = extent.min(DVec3::splat(radius));
        let envelope = AABB::from_corners((at - extent).into(), (at + extent).into());
        let is_near = move |leaf: &&Leaf| leaf.geom().distance_2(&at.into()) <= radius * radius;
        self.index.locate_in_envelope_intersecting(envelope).filter(is_near).map(|leaf| leaf.data)
    }

    /// When it next has work, if there are no observers.
    pub(super) fn due(&self) -> Time {
        if self.feeds.is_empty() { self.reviews.next() } else { Time::ZERO }
    }

    /// Takes a cell's word on an entity. Without a value, the cell has merely stopped listing it.
    pub(super) fn on_listing(
        &mut self,
        cx: &mut Context,
        cell: Id,
        entity: Entity,
        value: Option<&Bytes>,
        stays: bool,
    ) -> Result<(), Malformed> {
        let silent = value.is_some_and(Bytes::is_empty);
        let heard =
            value.filter(|_| !silent).map_or(Ok(()), |it| self.receive(cx, cell, entity, it));
        let Some(known) = self.known.get_mut(&entity).filter(|known| !known.own) else {
            return heard;
        };
        // A coarse update that is refused has still taken the place of the one that is known.
        let (value, stays) = if heard.is_ok() { (value, stays) } else { (None, false) };
        known.disputed |= heard.is_err();
        known.cells.retain(|other| *other != cell);
        known.cells.extend((stays && !silent).then_some(cell));
        // The end may have been a branch's. If so, a cell still lists it when it is forgotten.
        if known.ended && !known.cells.is_empty() {
            known.disputed = true;
            known.cells.clear();
        }
        known.believed = match known.cells.len() {
            0 if silent => cx.now(),
            0 if value.is_none() => known.believed.min(cx.now() + GRACE),
            0 => cx.now() + GRACE,
            _ => Time::NEVER,
        };
        self.place(cx, entity);
        heard
    }

    pub(super) fn see_own(&mut self, cx: &mut Context, coarse: CoarseUpdate) {
        let CoarseUpdate { entity, generation, .. } = coarse;
        self.verify(cx, entity);
        self.insert(cx, coarse, true);
        let known = self.known.get_mut(&entity);
        if let Some(known) = known.filter(|known| known.coarse.generation == generation) {
            (known.own, known.broken) = (true, None);
            known.cells.clear();
            known.believed = if known.ended { cx.now() } else { Time::NEVER };
            self.place(cx, entity);
        }
    }

    /// Says that an observer has a use for an entity. Returns false if it turns out to be forged.
    pub(super) fn rely_on(&mut self, cx: &mut Context, entity: Entity) -> bool {
        self.verify(cx, entity);
        self.get_mut(entity).map(|known| known.watched = true).is_some()
    }

    /// Returns whether anything has changed.
    pub(super) fn move_own(&mut self, entity: Entity, truth: ReplicatedState) -> bool {
        let known = self.known.get_mut(&entity);
        known.is_some_and(|known| known.own && known.refine(Some(truth), SharedTime::ZERO))
    }

    /// Returns whether observers should look again.
    pub(super) fn on_stream_event(
        &mut self,
        cx: &mut Context,
        feed: Id,
        event: &FeedEvent,
    ) -> Result<bool, Malformed> {
        let Some(known) = self.followed_on(feed) else { return Ok(false) };
        let current = known.following.filter(|following| following.feed == feed);
        let latest = current.is_some_and(|current| current.generation == known.coarse.generation);
        match event {
            FeedEvent::Changed { .. } | FeedEvent::Attached => return self.read(cx, feed),
            FeedEvent::Broken if latest => _ = known.broken.get_or_insert(cx.now()),
            // Its owner has restarted, which does not end it.
            FeedEvent::Closed if known.broken.is_some() && known.coarse.kind != Kind::Mortal => {}
            FeedEvent::Closed if latest => known.ended = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Says that an observer wants an entity at a rate. A finer one than it has is taken at once.
    pub(super) fn want(&mut self, cx: &mut Context, entity: Entity, rate: usize) {
        let Some(known) = self.known.get_mut(&entity) else { return };
        if known.is_orphan() {
            self.orphans.push(entity);
        }
        if known.coarse.owner.id() == cx.me() {
            return;
        }
        let (generation, wanted) = (known.coarse.generation, cx.now() + LATE);
        if let Some(old) = known.following.as_mut().filter(|old| old.generation == generation) {
            if old.rate == rate {
                old.wanted = wanted;
            }
            if old.rate <= rate && cx.now() < old.wanted {
                return;
            }
        }
        let stream = Stream { entity: entity.0, generation, rate: rate as u32 };
        let Some(feed) = follow_stream(cx, &known.coarse.owner, stream) else { return };
        let new = Following { feed, generation, rate, wanted };
        let old = known.following.replace(new).map(|old| old.feed);
        // While the former feed still serves, the one in between has never answered.
        let unused = match known.former {
            Some(former) if former != feed => old,
            _ => std::mem::replace(&mut known.former, old),
        };
        unused.into_iter().for_each(|feed| self.drop_feed(cx, feed));
        self.feeds.insert(feed, entity);
        _ = self.read(cx, feed);
    }

    /// Lets go of the feeds that nobody wants at `time`.
    pub(super) fn release(&mut self, cx: &mut Context, time: Time) {
        let unwanted = |entity: &&Entity| {
            let following = self.known.get(*entity).and_then(|known| known.following);
            following.is_none_or(|following| following.wanted <= time)
        };
        for entity in self.feeds.values().filter(unwanted).copied().collect::<Vec<_>>() {
            self.let_go(cx, entity);
        }
    }

    /// Renews the boxes that are running out, and forgets the entities whose time is up. Returns
    /// those of them that were disputed.
    pub(super) fn review(&mut self, cx: &mut Context) -> Vec<Entity> {
        let mut disputed = Vec::new();
        std::mem::take(&mut self.departed).into_iter().for_each(|entity| self.want(cx, entity, 0));
        while let Some(entity) = self.reviews.pop(cx.now()) {
            let Some(known) = self.known.get(&entity) else { continue };
            if known.following.is_some() || cx.now() < forgetting(known) {
                self.place(cx, entity);
            } else {
                disputed.extend(known.disputed.then_some(entity));
                self.forget(entity);
            }
        }
        disputed
    }

    fn forget(&mut self, entity: Entity) {
        let Some(known) = self.known.swap_remove(&entity) else { return };
        self.reviews.cancel(entity);
        known.indexed.inspect(|&bounds| _ = self.index.remove(&leaf(entity, bounds)));
        let name = full_name(&known.coarse);
        if self.names.get(&name) == Some(&entity) {
            self.names.swap_remove(&name);
        }
    }

    /// Checks an entity's coarse update if that is still to do, and forgets a forged one.
    fn verify(&mut self, cx: &mut Context, entity: Entity) {
        let Some(known) = self.get_mut(entity) else { return };
        let value = known.unchecked.take();
        if value.is_some_and(|value| known.coarse.verify(cx, &value, None).is_err()) {
            self.forget(entity);
        }
    }

    /// Takes a coarse update that a cell has passed on, unless it is old or not its owner's.
    fn receive(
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
        // Of two with one name, one must end. One that keeps its owner and its name displaces none.
        let namesake = match known {
            Some(_) if continues => None,
            _ => self.names.get(&full_name(&new)).copied().filter(|&other| other != entity),
        };
        let waits = continues && known.is_none_or(idle) && namesake.is_none() && !new.gone;
        if !waits {
            let genuine = known.filter(|it| it.unchecked.is_none()).map(|it| &it.coarse);
            new.verify(cx, value, genuine)?;
            for other in namesake.into_iter().chain((!continues).then_some(entity)) {
                self.verify(cx, other);
            }
        }
        if self.get(entity).is_some_and(|known| !new.may_follow(&known.coarse)) {
            return Err(Malformed("a coarse update is not of the entity's owner, nor of the next"));
        }
        let order = new.order();
        self.insert(cx, new, false);
        if let Some(known) = self.get_mut(entity).filter(|known| known.coarse.order() == order) {
            known.unchecked = waits.then(|| Bytes::copy_from_slice(value));
        }
        Ok(())
    }

    fn has_room(&mut self, now: Time, owner: Id) -> bool {
        let all = || self.known.values().map(|known| (known.coarse.owner.id(), 1));
        self.known.len() < MAX_KNOWN && self.shares.take(now, owner, 1, all)
    }

    /// Stores a coarse update unless a later one is known.
    fn insert(&mut self, cx: &mut Context, coarse: CoarseUpdate, own: bool) {
        let CoarseUpdate { entity, generation, gone, .. } = coarse;
        let name = full_name(&coarse);
        let room = own || self.known.contains_key(&entity) || self.has_room(cx.now(), name.0);
        let unowned = coarse.kind.is_unowned();
        match self.known.get_mut(&entity) {
            Some(known) if known.coarse.order() >= coarse.order() => return,
            Some(known) => {
                if known.own && !own {
                    if known.coarse.generation == generation {
                        return;
                    }
                    known.own = false;
                    self.departed.push(entity);
                }
                let old = full_name(&known.coarse);
                if gone && !own && coarse.kind == Kind::Persistent {
                    self.orphans.push(entity);
                }
                known.update(coarse, cx.clock());
                if old == name {
                    return;
                }
                if self.names.get(&old) == Some(&entity) {
                    self.names.swap_remove(&old);
                }
            }
            None if room => _ = self.known.insert(entity, Known::new(coarse)),
            None => return cx.scribe.count_refusal(),
        }
        if unowned {
            return;
        }
        // A name is unique on its peer, so of two with one name the older is from before a restart.
        let rival = self.names.get(&name).and_then(|rival| self.known.get_mut(rival));
        let outlived = match rival {
            _ if gone || !own && name.0 == cx.me() => true,
            Some(rival) if !own && rival.coarse.generation > generation => true,
            Some(rival) => {
                rival.ended = true;
                false
            }
            None => false,
        };
        if !outlived {
            self.names.insert(name, entity);
        } else if let Some(known) = self.known.get_mut(&entity) {
            known.ended = true;
        }
    }

    /// Brings an entity's box in the index up to date, and sets its next review.
    fn place(&mut self, cx: &Context, entity: Entity) {
        let Some(known) = self.known.get_mut(&entity) else { return };
        let (now, clock, coarse) = (cx.now(), cx.clock(), &known.coarse);
        let listed = !known.ended && now < known.believed;
        let soon = coarse.sweep(clock, clock + HORIZON / 2);
        if !listed || known.indexed.is_none_or(|old| !old.contains(soon)) {
            let new = listed.then(|| coarse.sweep(clock, clock + HORIZON));
            if let Some(old) = std::mem::replace(&mut known.indexed, new) {
                self.index.remove(&leaf(entity, old));
            }
            new.inspect(|&bounds| self.index.insert(leaf(entity, bounds)));
        }
        let moving = listed && !coarse.track.is_still();
        let review = if moving { now + HORIZON / 2 } else { Time::NEVER }.min(forgetting(known));
        self.reviews.set(entity, if review <= now { now + LATE } else { review });
    }

    fn followed_on(&mut self, feed: Id) -> Option<&mut Known> {
        self.known.get_mut(self.feeds.get(&feed)?)
    }

    /// Takes what a feed holds. Returns whether that is news.
    fn read(&mut self, cx: &mut Context, feed: Id) -> Result<bool, Malformed> {
        let Some(known) = self.followed_on(feed) else { return Ok(false) };
        let replicated = ReplicatedState::read(|item| cx.scribe.item(feed, item))?;
        if replicated.is_none() || known.own {
            return Ok(false);
        }
        let news = known.broken.take().is_some() | known.refine(replicated, cx.clock());
        if let Some(former) = known.former.take_if(|former| *former != feed) {
            self.drop_feed(cx, former);
        }
        Ok(news)
    }

    fn let_go(&mut self, cx: &mut Context, entity: Entity) {
        let Some(known) = self.known.get_mut(&entity) else { return };
        let feeds = [known.following.take().map(|following| following.feed), known.former.take()];
        if !known.own {
            known.refine(None, cx.clock());
            // Only a feed could say that the link has mended.
            known.broken = None;
        }
        feeds.into_iter().flatten().for_each(|feed| self.drop_feed(cx, feed));
    }

    fn drop_feed(&mut self, cx: &mut Context, feed: Id) {
        self.feeds.swap_remove(&feed);
        cx.scribe.unfollow(cx.overlay, feed);
    }
}

/// When an entity may be forgotten. One that has ended is kept for as long as a cell could still
/// hold a late coarse update of it. Any is kept until observers have reported it gone.
fn forgetting(known: &Known) -> Time {
    known.believed + if known.ended { LEASE } else { Duration::from_secs(1) }
}
