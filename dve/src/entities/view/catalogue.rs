//! The entities that this peer knows of, and an index of where they are.
//!
//! A cell's word says who claims an entity and roughly where it is. Detail is taken only from that
//! peer itself, once it has proved its claim.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Malformed, Map, Shares, Time, Timers};
use rstar::{
    AABB, PointDistance, RTree,
    primitives::{GeomWithData, Rectangle},
};

use super::known::{Break, Known};
use crate::{
    Entity,
    context::Context,
    entities::{
        coarse::{CoarseUpdate, Kind, LEASE},
        disputes::{Disputes, Upheld},
        roster::Word,
    },
    motion::{ReplicatedState, Sample},
    space::Bounds,
    store::Done,
};

/// A coarse update that no cell lists is believed for this long. The entity may be changing cells,
/// or its cell may have a new root that has yet to hear from it.
const GRACE: Duration = Duration::from_secs(8);
/// A moving entity's box in the index holds its way for this long, and half as far in any direction.
const HORIZON: Duration = Duration::from_secs(4);
/// An entity that could be forgotten but for its detail is looked at again after this long.
const LATER: Duration = Duration::from_secs(3);
/// The most entities that a peer knows of. One owner may have half of them.
const MAX_KNOWN: usize = 262_144;

type Leaf = GeomWithData<Rectangle<[f64; 3]>, Entity>;

/// What one packet of a stream says of an entity.
#[derive(Default)]
pub(super) struct Update {
    pub(super) identity: Option<CoarseUpdate>,
    pub(super) states: Vec<Bytes>,
    pub(super) sample: Option<Sample>,
}

#[derive(Default)]
pub(super) struct Catalogue {
    known: Map<Entity, Known>,
    names: Map<(Id, Arc<str>), Entity>,
    shares: Shares<{ MAX_KNOWN / 2 }>,
    index: RTree<Leaf>,
    disputes: Disputes<()>,
    /// When to look at each entity again.
    reviews: Timers<Entity>,
    /// Entities with news that the game should hear of at once.
    pub(super) touched: Map<Entity, ()>,
    /// Entities that were this peer's, and still show its last word on them.
    pub(super) departed: Vec<Entity>,
    /// Entities that seem to have no owner: observers want them, or another peer has ended them.
    pub(super) orphans: Vec<Entity>,
}

fn leaf(entity: Entity, bounds: Bounds) -> Leaf {
    Leaf::new(Rectangle::from_corners(bounds.min.into(), bounds.max.into()), entity)
}

/// A name is unique only on its owner.
fn full_name(coarse: &CoarseUpdate) -> (Id, Arc<str>) {
    (coarse.owner, coarse.name.clone())
}

impl Catalogue {
    pub(super) fn get(&self, entity: Entity) -> Option<&Known> {
        self.known.get(&entity)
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
        self.reviews.next()
    }

    /// Takes the word of a cell, which is `transit` seconds away. Returns whether the entity is new.
    pub(super) fn on_word(&mut self, cx: &mut Context, cell: Id, word: Word, transit: f64) -> bool {
        let (now, entity) = (cx.now(), word.entity());
        let (new, mut stays) = (!self.known.contains_key(&entity), matches!(word, Word::Listed(_)));
        let believed = match word {
            Word::Listed(coarse) | Word::Withdrawn(coarse) => {
                let waits = self.disputes_claim(cx, &coarse, Some(cell));
                let believed = if waits { None } else { self.receive(cx, coarse, transit) };
                stays &= believed.is_some();
                believed
            }
            Word::Lapsed(_) => None,
            Word::Silent(_) => Some(now),
        };
        let Some(known) = self.known.get_mut(&entity).filter(|known| !known.own) else {
            return false;
        };
        known.cells.retain(|other| *other != cell);
        known.cells.extend(stays.then_some(cell));
        // The end may have been a branch's. If so, a cell still lists it when it is forgotten.
        if known.ended.is_some() && !known.cells.is_empty() {
            known.disputed = true;
            known.cells.clear();
        }
        known.believed = match known.cells.len() {
            0 => believed.unwrap_or(known.believed.min(now + GRACE)),
            _ => Time::NEVER,
        };
        self.place(cx, entity);
        new
    }

    pub(super) fn see_own(&mut self, cx: &mut Context, coarse: CoarseUpdate) {
        let CoarseUpdate { entity, generation, .. } = coarse;
        self.insert(cx, coarse, true);
        let known = self.known.get_mut(&entity);
        if let Some(known) = known.filter(|known| known.coarse.generation == generation) {
            known.own = true;
            known.introduce(known.coarse.clone());
            known.cells.clear();
            known.believed = if known.ended.is_some() { cx.now() } else { Time::NEVER };
            self.place(cx, entity);
        }
    }

    /// Returns whether anything has changed.
    pub(super) fn move_own(
        &mut self,
        cx: &Context,
        entity: Entity,
        truth: ReplicatedState,
    ) -> bool {
        let known = self.known.get_mut(&entity);
        known.is_some_and(|known| known.own && known.set_own(truth, (cx.now(), cx.clock())))
    }

    /// Takes what a peer's stream says of an entity. Returns whether that peer's word counts.
    pub(super) fn on_update(
        &mut self,
        cx: &mut Context,
        (owner, entity): (Id, Entity),
        Update { identity, states, sample }: Update,
    ) -> Result<bool, Malformed> {
        let first = self.get(entity).is_none_or(|known| known.detail.is_none());
        if first && states.is_empty() {
            return Ok(false);
        } else if let Some(mut identity) = identity {
            let known = self.get(entity).filter(|_| !first).map(Known::track);
            let Some(track) = sample.as_ref().map(|sample| &sample.track).or(known) else {
                return Ok(false);
            };
            identity.track = track.straight_from(track.at);
            if !self.introduce(cx, identity)? {
                return Ok(false);
            }
        }
        let Some(known) = self.detailed_by(owner, entity) else { return Ok(false) };
        let moment = (cx.now(), cx.clock());
        for (index, state) in states.into_iter().enumerate() {
            known.push_state(state, first && index == 0, moment);
        }
        sample.into_iter().for_each(|sample| known.refine(sample, first, moment));
        if known.cells.is_empty() {
            known.coarse.track = known.track().straight_from(known.track().at);
            self.place(cx, entity);
        }
        self.touched.insert(entity, ());
        Ok(true)
    }

    /// A peer has no entity in this generation, or no longer.
    pub(super) fn on_end(&mut self, cx: &Context, (owner, entity): (Id, Entity), generation: u64) {
        let Some(known) = self.known.get_mut(&entity).filter(|known| !known.own) else { return };
        // Its owner has restarted, which does not end it.
        let restarted = known.broken.is_some() && known.coarse.kind != Kind::Mortal;
        if known.coarse.owner == owner && known.coarse.generation <= generation && !restarted {
            known.end((cx.now(), cx.clock()));
            known.believed = known.believed.max(cx.now());
            self.touched.insert(entity, ());
        }
        let detail = self.detailed_by(owner, entity).and_then(|known| known.detail.as_mut());
        detail.into_iter().for_each(|detail| detail.over = true);
    }

    /// An entity's owner says that it has given it to another peer.
    pub(super) fn on_handover(&mut self, (giver, entity): (Id, Entity), receiver: Id) {
        if let Some(known) = self.get_mut(entity).filter(|known| known.coarse.owner == giver) {
            known.note_heir(receiver);
        }
    }

    /// Takes the answer to the read of a disputed entity's record. Returns the entity, if that has
    /// let a claim stand.
    pub(super) fn on_record(&mut self, cx: &mut Context, done: &Done) -> Option<Entity> {
        let Upheld { claim, ousts, .. } = self.disputes.on_record(cx, done)?;
        let (entity, moment) = (claim.entity, (cx.now(), cx.clock()));
        let known = self.get_mut(entity)?;
        if !known.own && ousts == Some(known.coarse.owner) && claim.order() <= known.coarse.order()
        {
            known.coarse.forfeit();
            known.cells.clear();
            known.believed = cx.now() + GRACE;
            known.drop_detail(moment);
        }
        // No cell may list it yet, and the claimant's stream was refused while the record was read.
        if let Some(believed) = self.receive(cx, claim, 0.0) {
            self.known.entry(entity).and_modify(|it| it.believed = it.believed.max(believed));
        }
        self.place(cx, entity);
        Some(entity)
    }

    /// A peer that was asked for an entity is out of reach.
    pub(super) fn on_broken(&mut self, now: Time, (owner, entity): (Id, Entity)) {
        if let Some(known) = self.get_mut(entity).filter(|it| it.coarse.owner == owner && !it.own) {
            known.broken.get_or_insert(Break { since: now, survived: false });
        }
    }

    /// A peer is no longer asked for an entity.
    pub(super) fn on_released(&mut self, cx: &Context, (owner, entity): (Id, Entity)) {
        let Some(known) = self.get_mut(entity).filter(|known| !known.own) else { return };
        if known.coarse.owner == owner {
            // Only a stream could say that the link has mended.
            (known.broken, known.awaited) = (None, None);
        }
        if known.coarse.owner == owner || known.identity().owner == owner {
            known.drop_detail((cx.now(), cx.clock()));
        }
    }

    /// Renews the boxes that are running out, and forgets the entities whose time is up. Returns
    /// those of them that were disputed, and those whose claims are to be heard again.
    pub(super) fn review(&mut self, cx: &mut Context) -> Vec<Entity> {
        let mut disputed = self.disputes.expire(cx.now());
        while let Some(entity) = self.reviews.pop(cx.now()) {
            let Some(known) = self.known.get(&entity) else { continue };
            if known.exists(cx.now()) || cx.now() < forgetting(known) || known.is_shown(cx.now()) {
                self.place(cx, entity);
            } else {
                disputed.extend(known.disputed.then_some(entity));
                self.forget(entity);
            }
        }
        disputed
    }

    fn detailed_by(&mut self, owner: Id, entity: Entity) -> Option<&mut Known> {
        self.get_mut(entity)
            .filter(|it| !it.own && it.detail.is_some() && it.identity().owner == owner)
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

    /// Has a rival's claim looked up if it could be true or do harm. Returns whether it must wait for that.
    /// It comes from a `cell`, or else from the rival.
    fn disputes_claim(&mut self, cx: &mut Context, claim: &CoarseUpdate, cell: Option<Id>) -> bool {
        let Some(known) = self.known.get(&claim.entity).filter(|it| claim.is_rival_of(&it.coarse))
        else {
            return false;
        };
        let (incumbent, is_later) = (known.coarse.owner, known.coarse.order() < claim.order());
        let waits = is_later && known.is_defended(claim.owner, cell);
        // An impostor may have been heard first.
        let is_former = known.own || known.was_owned_by(claim.owner);
        if waits || !(is_later || is_former || claim.gone) {
            self.disputes.open(cx, claim.clone(), incumbent, ());
        }
        // Others may have believed the end.
        self.orphans.extend((waits && known.own && claim.gone).then_some(claim.entity));
        waits
    }

    /// Takes a coarse update that a cell has passed on. Returns until when it is believed if no cell
    /// lists it, unless it is refused.
    fn receive(&mut self, cx: &mut Context, coarse: CoarseUpdate, transit: f64) -> Option<Time> {
        let (now, entity) = (cx.now(), coarse.entity);
        if let Some(known) = self.get_mut(entity).filter(|known| !known.own) {
            if known.refuted.as_deref() == Some(&coarse.owner) {
                known.disputed = true;
                return None;
            } else if coarse.gone && known.is_vouched() {
                // Its owner's stream will say so, if it is true.
                return Some(now);
            }
        }
        let lives = !coarse.gone && coarse.kind != Kind::Dormant;
        if self.insert(cx, coarse, false) {
            let known = self.get_mut(entity)?;
            if lives {
                known.note_life((now, cx.clock()));
            }
            known.follow_coarse((now, cx.clock()), transit);
        }
        Some(now + GRACE)
    }

    /// Takes a peer's word that it owns an entity, unless a later claim is known or it cannot be true.
    fn introduce(&mut self, cx: &mut Context, identity: CoarseUpdate) -> Result<bool, Malformed> {
        let CoarseUpdate { entity, owner, .. } = identity;
        if self.disputes_claim(cx, &identity, None) {
            return Ok(false);
        }
        let known = self.get(entity);
        let detail = known.and_then(|known| known.detail.as_deref());
        let outranked = |it: &Known| {
            it.coarse.claim() > identity.claim()
                || it.coarse.claim() == identity.claim() && it.coarse.owner != owner
        };
        let keeps = identity.group(cx).is_none_or(|group| cx.could_own(owner, group));
        if known.is_some_and(outranked) || !keeps || identity.gone {
            return Ok(false);
        }
        identity.verify_chain(cx, detail.map(|detail| &detail.identity))?;
        let rightful = detail.filter(|it| !it.over && !identity.may_follow(&it.identity));
        if let Some(rightful) = rightful.map(|detail| detail.identity.clone()) {
            self.refute(cx, owner, rightful);
            return Ok(false);
        }
        let new = known.is_none();
        self.insert(cx, identity.clone(), false);
        let Some(known) = self.get_mut(entity).filter(|known| !known.own) else { return Ok(false) };
        // It is to be seen all the same, until the stream ends it too.
        let overtaken = known.is_overtaken();
        known.ended.take_if(|_| overtaken);
        known.introduce(identity);
        known.believed = if new || overtaken { cx.now() } else { known.believed };
        Ok(true)
    }

    /// Goes back to the rightful owner's claim, if a cell has put another's in its place.
    fn refute(&mut self, cx: &Context, claimant: Id, rightful: CoarseUpdate) {
        let Some(known) = self.known.get_mut(&rightful.entity) else { return };
        known.refuted = Some(claimant.into());
        if known.coarse.owner == claimant {
            self.names.swap_remove(&full_name(&known.coarse));
            self.names.insert(full_name(&rightful), rightful.entity);
            known.cells.clear();
            (known.believed, known.disputed) = (cx.now() + GRACE, true);
            known.update(rightful);
        }
    }

    fn has_room(&mut self, now: Time, owner: Id) -> bool {
        let all = || self.known.values().map(|known| (known.coarse.owner, 1));
        self.known.len() < MAX_KNOWN && self.shares.take(now, owner, 1, all)
    }

    /// Stores a coarse update unless a later one is known. Returns whether it has.
    fn insert(&mut self, cx: &mut Context, coarse: CoarseUpdate, own: bool) -> bool {
        let CoarseUpdate { entity, generation, gone, owner, .. } = coarse;
        match self.known.get_mut(&entity) {
            Some(known) if known.coarse.order() >= coarse.order() => return false,
            Some(known) => {
                if known.own && !own {
                    if known.coarse.generation == generation {
                        return false;
                    }
                    known.own = false;
                    self.departed.push(entity);
                }
                if gone && !own && coarse.kind == Kind::Persistent {
                    self.orphans.push(entity);
                }
                let renamed = (known.coarse.owner, &known.coarse.name) != (owner, &coarse.name);
                let old = renamed.then(|| full_name(&known.coarse));
                known.update(coarse);
                let Some(old) = old else { return true };
                if self.names.get(&old) == Some(&entity) {
                    self.names.swap_remove(&old);
                }
            }
            None => {
                let room = own || self.has_room(cx.now(), owner);
                if !cx.admits(room) {
                    return false;
                }
                self.known.insert(entity, Known::new(coarse, cx.clock()));
            }
        }
        self.claim_name(cx, entity, own);
        true
    }

    /// A name is unique on its peer, so of two with one name the older is from before a restart.
    fn claim_name(&mut self, cx: &Context, entity: Entity, own: bool) {
        let Some(Known { coarse, .. }) = self.get(entity).filter(|it| !it.coarse.kind.is_unowned())
        else {
            return;
        };
        let (name, generation, gone) = (full_name(coarse), coarse.generation, coarse.gone);
        let rival = self.names.get(&name).and_then(|rival| self.known.get_mut(rival));
        let outlived = match rival {
            _ if gone || !own && name.0 == cx.me() => true,
            Some(rival) if !own && rival.coarse.generation > generation => true,
            Some(rival) => {
                rival.end((cx.now(), cx.clock()));
                false
            }
            None => false,
        };
        if !outlived {
            self.names.insert(name, entity);
        } else if let Some(known) = self.known.get_mut(&entity) {
            known.ended = Some(Time::ZERO);
        }
    }

    /// Brings an entity's box in the index up to date, and sets its next review.
    fn place(&mut self, cx: &Context, entity: Entity) {
        let Some(known) = self.known.get_mut(&entity) else { return };
        let (now, clock, coarse) = (cx.now(), cx.clock(), &known.coarse);
        let exists = known.exists(now);
        let soon = coarse.sweep(clock, clock + HORIZON / 4);
        if !exists || known.indexed.is_none_or(|old| !old.contains(soon)) {
            let stray = coarse.track.velocity(clock).length() * (HORIZON / 2).as_secs_f64();
            let around = coarse.sweep(clock, clock).grown(stray);
            let new = exists.then(|| coarse.sweep(clock, clock + HORIZON).union(around));
            if let Some(old) = std::mem::replace(&mut known.indexed, new) {
                self.index.remove(&leaf(entity, old));
            }
            new.inspect(|&bounds| self.index.insert(leaf(entity, bounds)));
        }
        let moving = exists && !coarse.track.is_still();
        let review = if moving { now + HORIZON / 4 } else { Time::NEVER }.min(forgetting(known));
        self.reviews.set(entity, if review <= now { now + LATER } else { review });
    }
}

/// When an entity may be forgotten. One that has ended is kept for as long as a cell could still
/// hold a late coarse update of it. Any is kept until observers have reported it gone.
fn forgetting(known: &Known) -> Time {
    known.believed + if known.ended.is_some() { LEASE } else { Duration::from_secs(1) }
}
