//! The entities and observers that this peer owns.
//!
//! One comes by a *spawn*, or is *installed* from a snapshot. It goes by a *despawn*, or is
//! *released* to its next owner. After each change, [`OwnEntity::publish`] tells those who need it.

mod brief;
mod entity;
mod listing;
mod news;
mod riding;
mod states;

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Alarm, Id, Map, Shares, Time};

pub(super) use self::brief::BRIEF;
pub(crate) use self::entity::{Description, OwnEntity};
use self::{
    brief::Brief,
    listing::Outbox,
    news::{ARRIVED, News},
    riding::{Riders, remount},
};
use super::{
    Rules,
    attachment::Attachment,
    coarse::{CoarseUpdate, Kind, MAX_GENERATION},
    feeds,
    grants::{self, GrantChain},
    snapshot::Snapshot,
    view::View,
};
use crate::{
    Entity, Error, Event,
    context::Context,
    limits::MAX_ENTITIES,
    messages::{Home, Homes},
    motion::Precision,
    space::{Cell, locate},
};

/// How often listings are renewed. All at once, so that they share posts.
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// The least time between two passes over all entities.
const GRAIN: Duration = Duration::from_millis(10);
/// The least time between two rounds of posts, so that the entities of one peer share them.
const POSTING: Duration = Duration::from_millis(150);
/// A former owner keeps an entity in its streams for this long. Observers take its end there for the
/// entity's end, unless they have heard of its next generation.
const LINGER: Duration = Duration::from_secs(8);
/// For this long, messages that a giver passes on may still arrive.
const FORWARDING: Duration = Duration::from_secs(40);
/// The most placed objects and dormant entities that one root lists.
const MAX_UNOWNED: usize = 262_144;
/// The most entities that a peer has from one giver.
const MAX_TRANSFERS: usize = MAX_ENTITIES / 4;

/// What has become of an entity that this peer has or had.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Here,
    HandedTo(Id),
    /// Whoever takes it next.
    Released,
    Ended,
}

/// An entity as streams see it.
pub(super) struct Subject<'a> {
    pub(super) own: &'a OwnEntity,
    pub(super) description: &'a Description,
    pub(super) fate: Fate,
}

/// An entity that has been released, or whose streams have yet to tell its last moments.
struct Former {
    own: OwnEntity,
    fate: Fate,
    until: Time,
}

#[derive(Default)]
pub(super) struct OwnEntities {
    all: Map<Entity, OwnEntity>,
    names: Map<Arc<str>, Entity>,
    /// How many of `all` this peer lists as the root of a group, and not for the game.
    unowned: usize,
    /// The game's entities that the directory and their ownership records have yet to hear of.
    pub(super) arrivals: Map<Entity, Arc<str>>,
    /// Those that have come to the game from elsewhere, and have yet to enter their zones.
    pub(super) installed: Vec<Entity>,
    former: Map<Entity, Former>,
    /// Those that are handed over and may yet be declined.
    pub(super) giving: Map<Entity, ()>,
    transfers: Shares<MAX_TRANSFERS>,
    /// The highest generation that has been despawned. A later entity of that name must pass it.
    pub(super) despawned: u64,
    /// The depths that cells have asked for. They are taken together, in one pass over `all`.
    redirects: Map<Cell, u8>,
    /// The listings that wait for the next round of posts, and when that may be.
    outbox: Outbox,
    next_post: Time,
    brief: Brief,
    riders: Riders,
    pub(super) news: News,
    next_housekeeping: Time,
    pub(super) alarm: Alarm,
}

/// The own entities, with what a change to one of them must reach: the view and the network.
pub(super) struct Local<'a, 'b> {
    pub(super) cx: &'a mut Context<'b>,
    pub(super) owned: &'a mut OwnEntities,
    pub(super) view: &'a mut View,
}

impl OwnEntities {
    pub(super) fn get(&self, entity: Entity) -> Option<&OwnEntity> {
        self.all.get(&entity)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &OwnEntity> {
        self.all.values()
    }

    pub(super) fn deadline(&self) -> Time {
        self.alarm.time().min(self.news.alarm.time()).min(self.riders.alarm.time())
    }

    /// A change takes effect with [`Local::publish`].
    pub(super) fn get_mut(&mut self, entity: Entity) -> Option<&mut OwnEntity> {
        self.all.get_mut(&entity)
    }

    pub(super) fn description(&self, entity: Entity) -> Option<&Description> {
        self.get(entity)?.description.as_ref()
    }

    pub(super) fn subject(&self, entity: Entity) -> Option<Subject<'_>> {
        let former = || self.former.get(&entity).map(|former| (&former.own, former.fate));
        let (own, fate) = self.get(entity).map(|own| (own, Fate::Here)).or_else(former)?;
        Some(Subject { own, description: own.description.as_ref()?, fate })
    }

    /// Whether an entity is here, as one of this kind.
    pub(super) fn is(&self, entity: Entity, kind: Kind) -> bool {
        self.description(entity).is_some_and(|description| description.kind == kind)
    }

    pub(super) fn generation(&self, entity: Entity) -> Option<u64> {
        self.get(entity).map(|own| own.generation)
    }

    /// One of the game's entities as it is at this moment, and the rules to install it by.
    pub(super) fn snapshot(&self, cx: &Context, entity: Entity) -> Option<(Snapshot, Rules)> {
        self.get(entity).filter(|own| !own.is_unowned())?.snapshot(cx)
    }

    /// Whether an entity has just gone by itself, so that the game may not know yet.
    pub(super) fn has_migrated(&self, entity: Entity) -> bool {
        let former =
            self.former.get(&entity).filter(|_| self.get(entity).is_none_or(OwnEntity::is_unowned));
        former.is_some_and(|it| it.own.migrates && it.fate != Fate::Ended)
    }

    /// The game's entity with a name.
    pub(super) fn named(&self, name: &str) -> Option<&OwnEntity> {
        self.get(*self.names.get(name)?).filter(|own| !own.is_unowned())
    }

    /// A coarse update of the game's entity with a name, as it is at this moment.
    pub(super) fn find(&self, cx: &Context, name: &str) -> Option<CoarseUpdate> {
        let own = self.named(name)?;
        let track = own.mover.coarse_track(cx.clock(), f64::MAX, Precision::EXACT);
        Some(CoarseUpdate { track, ..own.identity(cx)? })
    }

    pub(super) fn persistent(&self) -> impl Iterator<Item = Entity> {
        self.all.keys().copied().filter(|&entity| self.is(entity, Kind::Persistent))
    }

    /// Checks that the game could have an entity under a name.
    pub(super) fn check_room(&self, entity: Entity, name: &str) -> Result<(), Error> {
        if self.names.get(name).is_some_and(|&other| other != entity) {
            return Err(Error::NameTaken);
        }
        check_count(self.all.len() - self.unowned, MAX_ENTITIES)
    }

    /// Whether the game may have one more entity from a peer.
    pub(super) fn admits_transfer(&mut self, now: Time, giver: Id) -> bool {
        let given = || self.all.values().filter_map(|own| Some((own.giver.as_ref()?.0, 1)));
        self.transfers.take(now, giver, 1, given)
    }

    pub(super) fn note_giver(&mut self, now: Time, entity: Entity, giver: Id) {
        self.all.entry(entity).and_modify(|own| own.giver = Some(Box::new((giver, now))));
    }

    /// The handover of an entity that was released to a receiver is over.
    pub(super) fn free_name(&mut self, entity: Entity, name: &str) {
        self.giving.swap_remove(&entity);
        if self.named(name).is_none() && self.names.get(name) == Some(&entity) {
            self.names.swap_remove(name);
        }
    }

    pub(super) fn on_redirect(&mut self, cx: &Context, cell: Cell, depth: u8) {
        if self.redirects.len() < self.all.len() {
            self.redirects.insert(cell, depth);
            self.alarm.set(cx.now() + GRAIN);
        }
    }

    /// A cell has dropped an entity. If that is ours and belongs there, the cell has a new root, so
    /// the listing is renewed at once.
    pub(super) fn on_lapsed(&mut self, cx: &Context, feed: Id, entity: Entity) {
        if let Some(listed) = self.get_mut(entity).and_then(|own| own.listed.as_mut())
            && listed.cells.iter().any(|&cell| cx.cell_key(cell) == feed)
        {
            listed.posted = Time::ZERO;
            self.next_housekeeping = cx.now();
            self.alarm.set(cx.now());
        }
    }

    fn keep_former(&mut self, now: Time, own: OwnEntity, fate: Fate) {
        let until = now + if fate == Fate::Ended { 2 * ARRIVED } else { LINGER };
        self.news.note_change(now, own.entity);
        self.former.insert(own.entity, Former { own, fate, until });
        self.alarm.set(until);
    }

    /// Frees the name or the room that an entity has taken up.
    fn unregister(&mut self, own: &OwnEntity) {
        if own.is_unowned() {
            self.unowned -= 1;
        } else if let Some(name) = own.name() {
            self.names.swap_remove(name);
        }
    }
}

impl Homes for OwnEntities {
    fn home(&self, entity: Entity) -> Option<Home> {
        match self.description(entity) {
            Some(description) if !description.kind.is_unowned() => Some(Home::Here),
            _ => match self.former.get(&entity)?.fate {
                Fate::HandedTo(receiver) => Some(Home::HandedTo(receiver)),
                _ => None,
            },
        }
    }

    fn is_forwarder(&self, now: Time, entity: Entity, peer: Id) -> bool {
        let both = [self.get(entity), self.former.get(&entity).map(|former| &former.own)];
        let mut givers = both.into_iter().filter_map(|own| own?.giver.as_deref());
        givers.any(|&(giver, since)| giver == peer && now < since + FORWARDING)
    }
}

impl Local<'_, '_> {
    pub(super) fn spawn(&mut self, mut own: OwnEntity) -> Result<Entity, Error> {
        check_count(self.owned.all.len() - self.owned.unowned, MAX_ENTITIES)?;
        let persistent = own.description.as_ref().is_some_and(|it| it.kind == Kind::Persistent);
        if persistent {
            own.origin = self.cx.random();
            own.entity = grants::of_origin(own.origin);
        } else {
            (own.entity, own.chain) = GrantChain::create(self.cx.overlay);
        }
        if let Some(Description { name, rules, .. }) = &own.description {
            self.owned.check_room(own.entity, name)?;
            self.view.know_protocol(self.cx, rules)?;
            if !persistent && self.owned.brief.contains(&rules.name) {
                own.source = brief::source(&self.owned.all, &rules.name, (own.layer, own.born.1));
            }
        }
        own.generation = own.generation.max(self.owned.despawned + 1);
        if self.owned.all.len() > self.cx.config.crowd {
            own.plunge();
        }
        Ok(self.insert(own))
    }

    /// Owns an entity from now on, in the generation that its snapshot names.
    pub(super) fn install(&mut self, snapshot: Snapshot, rules: Rules) -> Result<(), Error> {
        if snapshot.kind.is_unowned() {
            check_count(self.owned.unowned, MAX_UNOWNED)?;
        } else {
            self.owned.check_room(snapshot.entity, &snapshot.name)?;
            self.owned.installed.push(snapshot.entity);
        }
        let mut new = OwnEntity::resume(self.cx, snapshot, rules);
        // It only begins a new generation.
        if let Some(old) = self.owned.get(new.entity).filter(|_| !new.is_unowned()) {
            (new.locked, new.checkpoint) = (old.locked, old.checkpoint.clone());
        }
        self.release(new.entity, None);
        self.insert(new);
        Ok(())
    }

    /// Installs an entity and tells the game so. Returns whether there was room for it.
    pub(super) fn adopt(&mut self, snapshot: Snapshot, rules: Rules, from: Option<Id>) -> bool {
        let entity = snapshot.entity;
        let installed = self.install(snapshot, rules).is_ok();
        if installed && let Some(known) = self.view.known(entity) {
            let seen = known.reported(self.cx.clock()).into();
            self.cx.inbox.push(Event::Adopted { seen, from });
        }
        installed
    }

    pub(super) fn publish(&mut self, entity: Entity) {
        let Some(own) = self.owned.all.get_mut(&entity) else { return };
        own.publish(self.cx, self.view, &mut self.owned.outbox);
        self.owned.alarm.set(own.due);
        self.owned.news.note_change(self.cx.now(), entity);
        self.post();
    }

    /// Attaches one of the game's entities. That takes effect with [`Local::publish`].
    pub(super) fn attach(&mut self, entity: Entity, to: Attachment) -> Result<(), Error> {
        let Self { cx, owned, view } = self;
        let own = owned
            .all
            .get_mut(&entity)
            .filter(|own| !own.is_unowned())
            .ok_or(Error::NoSuchEntity)?;
        view.check_parent(cx.now(), entity, to.parent)?;
        let (seat, layer) = view.seat(cx.clock(), entity, to).ok_or(Error::BadParent)?;
        let seat = locate(seat)?;
        // Only another place on the same parent is no jump.
        if own.attachment.is_some_and(|old| old.parent == to.parent) {
            own.attachment = Some(to);
            return Ok(());
        }
        remount(cx, own, Some(to), None);
        own.layer = layer;
        own.teleport(cx, seat);
        owned.riders.add(cx.now(), entity);
        Ok(())
    }

    /// Leaves an entity where it is, and turned as it is drawn.
    pub(super) fn detach(&mut self, entity: Entity) -> Result<(), Error> {
        let Self { cx, owned, view } = self;
        let own = owned
            .all
            .get_mut(&entity)
            .filter(|own| !own.is_unowned())
            .ok_or(Error::NoSuchEntity)?;
        if own.attachment.is_some() {
            let drawn = own.seen(cx).map(|seen| view.mounted(cx.clock(), seen));
            remount(cx, own, None, drawn.and_then(|drawn| drawn.orientation));
        }
        Ok(())
    }

    /// Stops owning an entity without ending it. If there is a `receiver`, messages to the entity
    /// are passed on, and its name stays taken until [`OwnEntities::free_name`].
    pub(super) fn release(&mut self, entity: Entity, receiver: Option<Id>) {
        let Self { cx, owned, view } = self;
        let Some(own) = owned.all.swap_remove(&entity) else { return };
        if let Some(receiver) = receiver {
            owned.giving.insert(entity, ());
            view.on_handover(cx, entity, receiver);
        } else {
            owned.unregister(&own);
        }
        view.set_viewpoint(cx, entity, None);
        owned.keep_former(cx.now(), own, receiver.map_or(Fate::Released, Fate::HandedTo));
    }

    pub(super) fn despawn(&mut self, entity: Entity) {
        let Some(mut own) = self.owned.all.swap_remove(&entity) else { return };
        self.owned.unregister(&own);
        self.owned.arrivals.swap_remove(&entity);
        // Another peer can push one entity's generation to the limit. Later ones must not follow.
        let plausible = self.owned.despawned.max(MAX_GENERATION / 2) + 1;
        self.owned.despawned = self.owned.despawned.max(own.generation.min(plausible));
        own.end(self.cx, self.view, &mut self.owned.outbox);
        self.post();
        self.note_if_brief(&own);
        self.owned.keep_former(self.cx.now(), own, Fate::Ended);
    }

    pub(super) fn despawn_all(&mut self) {
        self.owned.names.clear();
        self.owned.unowned = 0;
        for mut own in std::mem::take(&mut self.owned.all).into_values() {
            own.end(self.cx, self.view, &mut self.owned.outbox);
            self.owned.keep_former(self.cx.now(), own, Fate::Ended);
        }
        self.owned.next_post = Time::ZERO;
        self.post();
    }

    /// The shared clock is right from now on, and posts arrive. A generation from before that
    /// could lose to the one of a former run.
    pub(super) fn on_joined(&mut self) {
        self.owned.all.values_mut().for_each(|own| own.begin(self.cx));
        self.publish_where(|_| true);
        self.owned.alarm.set(self.cx.now());
    }

    pub(super) fn on_deadline(&mut self) {
        let now = self.cx.now();
        self.follow_parents();
        if !self.owned.alarm.ring(now) {
            return;
        }
        self.forget_former();
        let redirects = std::mem::take(&mut self.owned.redirects);
        if self.owned.all.is_empty() {
            return self.post();
        }
        self.publish_where(|own| own.redirect(&redirects) || own.due <= now);
        if self.owned.next_housekeeping <= now {
            self.owned.next_housekeeping = now + HOUSEKEEPING;
            self.owned.all.values_mut().for_each(|own| own.tidy(self.cx, &mut self.owned.outbox));
            self.post();
        }
        self.owned.alarm.set(self.owned.next_housekeeping);
    }

    fn follow_parents(&mut self) {
        let OwnEntities { all, riders, .. } = &mut *self.owned;
        let is_attached = |entity| all.get(&entity).is_some_and(|own| own.attachment.is_some());
        for entity in riders.due(self.cx.now(), is_attached) {
            let Some(own) = self.owned.all.get_mut(&entity) else { continue };
            if !self.owned.riders.follow(self.cx, self.view, own) && self.detach(entity).is_ok() {
                self.cx.inbox.push(Event::Detached { entity });
            }
            self.publish(entity);
        }
    }

    fn insert(&mut self, own: OwnEntity) -> Entity {
        let entity = own.entity;
        if own.attachment.is_some() && !own.is_unowned() {
            self.owned.riders.add(self.cx.now(), entity);
        }
        if own.is_unowned() {
            self.owned.unowned += 1;
        } else if let Some(name) = own.name() {
            self.owned.names.insert(name.clone(), entity);
            self.owned.news.newest = Some((self.cx.now(), entity));
            self.owned.arrivals.extend(own.source.is_none().then(|| (entity, name.clone())));
        }
        if own.description.is_some() {
            self.owned.news.note_birth(self.cx.now(), entity);
        }
        self.owned.all.insert(entity, own);
        self.owned.alarm.set(self.cx.now());
        self.publish(entity);
        entity
    }

    fn publish_where(&mut self, picks: impl Fn(&mut OwnEntity) -> bool) {
        let now = self.cx.now();
        for own in self.owned.all.values_mut() {
            let lasts = own.born.0 + BRIEF <= now && own.source.take().is_some();
            if lasts && let Some(Description { name, rules, .. }) = &own.description {
                self.owned.brief.note(&rules.name, false);
                self.owned.arrivals.insert(own.entity, name.clone());
            }
            if picks(own) || lasts {
                own.publish(self.cx, self.view, &mut self.owned.outbox);
                self.owned.news.note_change(now, own.entity);
            }
            self.owned.alarm.set(own.due.max(self.cx.now() + GRAIN));
        }
        self.post();
    }

    fn post(&mut self) {
        let Self { cx, owned, .. } = self;
        if !cx.has_joined() {
            owned.outbox.clear();
        } else if !owned.outbox.is_empty() && cx.now() < owned.next_post {
            owned.alarm.set(owned.next_post);
        } else if !owned.outbox.is_empty() {
            owned.next_post = cx.now() + POSTING;
            std::mem::take(&mut owned.outbox)
                .into_iter()
                .for_each(|(cell, it)| feeds::post(cx, cell, it));
        }
    }

    /// Learns from a mortal entity that has ended young.
    fn note_if_brief(&mut self, own: &OwnEntity) {
        let (now, (born, start)) = (self.cx.now(), own.born);
        let brief =
            own.description.as_ref().filter(|it| it.kind == Kind::Mortal && now < born + BRIEF);
        let Some(Description { rules, size, .. }) = brief else { return };
        self.owned.brief.note(&rules.name, true);
        let source =
            own.source.or_else(|| brief::source(&self.owned.all, &rules.name, (own.layer, start)));
        if let Some(source) = source.and_then(|source| self.owned.all.get_mut(&source)) {
            source.range.cover(now, own.mover.position().distance(source.mover.position()) + size);
            let source = source.entity;
            self.publish(source);
        }
    }

    /// Ends the streams of the entities that went long enough ago.
    fn forget_former(&mut self) {
        let Self { cx, owned, view } = self;
        owned.former.retain(|&entity, former| {
            if cx.now() < former.until {
                owned.alarm.set(former.until.max(cx.now() + GRAIN));
                return true;
            }
            if !owned.all.contains_key(&entity) && former.fate != Fate::Ended {
                owned.news.note_change(cx.now(), entity);
                view.disown(cx, entity);
            }
            false
        });
    }
}

/// Checks that there is room for one more.
fn check_count(count: usize, limit: usize) -> Result<(), Error> {
    Error::check_size("the number of entities", count + 1, limit)
}
