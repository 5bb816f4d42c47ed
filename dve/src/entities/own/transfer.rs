//! Entities that come to this peer or leave it without being spawned or despawned.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Time};

use super::{Description, OwnEntity, Owned};
use crate::{
    Entity, Error,
    context::Context,
    entities::{
        Rules,
        coarse::{CoarseUpdate, Kind},
        snapshot::Snapshot,
        view::View,
    },
    limits::MAX_ENTITIES,
    messages::{Home, Homes},
    motion::{Mover, ReplicatedState},
};

/// A former owner keeps an entity's feeds open for this long. Observers take a closed feed for the
/// entity's end, unless they have heard of its next generation.
const LINGER: Duration = Duration::from_secs(8);
/// The most placed objects and dormant entities that one root lists.
const MAX_KEPT: usize = 262_144;
/// The most entities that a peer has from one giver.
pub(super) const MAX_TRANSFERS: usize = MAX_ENTITIES / 4;
/// For this long, messages that a giver passes on may still arrive.
const FORWARDING: Duration = Duration::from_secs(40);

/// An entity that has left this peer.
pub(super) struct Former {
    pub(super) own: OwnEntity,
    heir: Option<Id>,
    until: Time,
}

impl Owned {
    pub(in crate::entities) fn kind(&self, entity: Entity) -> Option<&Kind> {
        Some(&self.own.get(&entity)?.description()?.kind)
    }

    pub(in crate::entities) fn rules(&self, entity: Entity) -> Option<Rules> {
        Some(self.own.get(&entity)?.description()?.rules.clone())
    }

    pub(in crate::entities) fn generation(&self, entity: Entity) -> Option<u64> {
        self.own.get(&entity).map(|own| own.generation)
    }

    /// The game's entity with a name.
    pub(in crate::entities) fn named(&self, name: &str) -> Option<Entity> {
        self.names
            .get(name)
            .copied()
            .filter(|&entity| matches!(self.home(entity), Some(Home::Here)))
    }

    /// A coarse update of an entity as it is at this moment.
    pub(in crate::entities) fn coarse(&self, cx: &Context, entity: Entity) -> Option<CoarseUpdate> {
        let own = self.own.get(&entity)?;
        let track = own.mover.coarse_track(cx.clock(), f64::MAX);
        Some(CoarseUpdate { track, ..own.listed.as_ref()?.coarse.clone() })
    }

    /// One of the game's entities as it is at this moment.
    pub(in crate::entities) fn snapshot(&self, cx: &Context, entity: Entity) -> Option<Snapshot> {
        self.own.get(&entity)?.snapshot(cx, entity)
    }

    pub(in crate::entities) fn persistent(&self) -> Vec<Entity> {
        self.own.keys().copied().filter(|&it| self.kind(it) == Some(&Kind::Persistent)).collect()
    }

    /// The entities that the game has gained, once the peer has joined.
    pub(in crate::entities) fn take_arrivals(&mut self, cx: &Context) -> Vec<(Entity, Arc<str>)> {
        if !cx.has_joined() {
            return Vec::new();
        }
        let arrivals = std::mem::take(&mut self.arrivals);
        let named = |entity| Some((entity, self.own.get(&entity)?.description()?.name.clone()));
        arrivals.into_keys().filter_map(named).collect()
    }

    /// Checks that the game could have an entity under a name.
    pub(in crate::entities) fn check_room(&self, entity: Entity, name: &str) -> Result<(), Error> {
        if self.names.get(name).is_some_and(|&other| other != entity) {
            return Err(Error::NameTaken);
        }
        check_count(self.own.len() - self.kept, MAX_ENTITIES)
    }

    /// Whether the game may have one more entity from a peer.
    pub(in crate::entities) fn admits_transfer(&mut self, now: Time, giver: Id) -> bool {
        let given = || self.own.values().filter_map(|own| Some((own.giver.as_ref()?.0, 1)));
        self.transfers.take(now, giver, 1, given)
    }

    pub(in crate::entities) fn note_giver(&mut self, now: Time, entity: Entity, giver: Id) {
        self.own.entry(entity).and_modify(|own| own.giver = Some(Box::new((giver, now))));
    }

    /// Owns an entity from now on, in the generation that its snapshot names.
    pub(in crate::entities) fn install(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        snapshot: Snapshot,
        rules: Rules,
    ) -> Result<(), Error> {
        let Snapshot { entity, name, kind, replicated, size, attributes, .. } = snapshot;
        let kept = kind.is_kept();
        if kept {
            check_count(self.kept, MAX_KEPT)?
        } else {
            self.check_room(entity, &name)?
        }
        self.release(cx, view, entity, None);
        if kept {
            self.kept += 1;
        } else {
            self.names.insert(name.clone(), entity);
            self.arrivals.insert(entity, ());
            self.installed.push(entity);
        }
        let mover = Mover::resume(&replicated.track, cx.clock());
        let description =
            Description { name, rules, kind, state: replicated.state, size, attributes };
        let mut own = OwnEntity::new(
            cx,
            mover.position(),
            snapshot.speed,
            Some(description),
            snapshot.interest,
        );
        (own.mover, own.generation, own.depth) = (mover, snapshot.generation, snapshot.depth);
        (own.chain, own.zones) = (snapshot.chain, snapshot.zones);
        self.own.insert(entity, own);
        self.alarm.set(cx.now());
        self.change(cx, view, entity, |_, _| {})
    }

    /// Stops owning an entity without ending it. If there is an `heir`, messages to the entity are
    /// passed on, and its name stays taken until [`Owned::free_name`].
    pub(in crate::entities) fn release(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        entity: Entity,
        heir: Option<Id>,
    ) {
        let Some(mut own) = self.own.swap_remove(&entity) else { return };
        if heir.is_none() {
            self.strike(&own);
        } else {
            self.giving.insert(entity, ());
        }
        view.set_viewpoint(cx, entity, None);
        if let Some(mut earlier) = self.former.swap_remove(&entity) {
            own.streams.append(&mut earlier.own.streams);
        }
        self.former.insert(entity, Former { own, heir, until: cx.now() + LINGER });
        self.alarm.set(cx.now() + LINGER);
    }

    pub(in crate::entities) fn free_name(&mut self, entity: Entity, name: &str) {
        self.giving.swap_remove(&entity);
        if self.named(name).is_none() && self.names.get(name) == Some(&entity) {
            self.names.swap_remove(name);
        }
    }

    /// Takes an entity that is no longer owned off the books.
    pub(super) fn strike(&mut self, own: &OwnEntity) {
        match own.description() {
            Some(description) if description.kind.is_kept() => self.kept -= 1,
            Some(description) => _ = self.names.swap_remove(&description.name),
            None => {}
        }
    }

    /// Closes the feeds of the entities that left long enough ago.
    pub(super) fn forget_former(&mut self, cx: &mut Context, view: &mut View) {
        self.former.retain(|&entity, former| {
            if cx.now() < former.until {
                self.alarm.set(former.until);
                return true;
            }
            former.own.streams.iter().for_each(|&(feed, _)| cx.scribe.close_feed(cx.overlay, feed));
            if !self.own.contains_key(&entity) {
                view.disown(cx, entity);
            }
            false
        });
    }
}

impl Homes for Owned {
    fn home(&self, entity: Entity) -> Option<Home> {
        match self.kind(entity) {
            Some(kind) if !kind.is_kept() => Some(Home::Here),
            _ => self.former.get(&entity)?.heir.map(Home::HandedTo),
        }
    }

    fn is_forwarder(&self, now: Time, entity: Entity, peer: Id) -> bool {
        let owns =
            self.own.get(&entity).into_iter().chain(self.former.get(&entity).map(|it| &it.own));
        owns.filter_map(|own| own.giver.as_deref())
            .any(|&(giver, since)| giver == peer && now < since + FORWARDING)
    }
}

impl OwnEntity {
    pub(in crate::entities) fn snapshot(&self, cx: &Context, entity: Entity) -> Option<Snapshot> {
        let description = self.description().filter(|description| !description.kind.is_kept())?;
        let track = self.mover.track(description.rules.prediction, cx.clock());
        Some(Snapshot {
            entity,
            chain: self.chain.clone(),
            generation: self.generation,
            name: description.name.clone(),
            protocol: description.rules.name.clone(),
            kind: description.kind.clone(),
            replicated: ReplicatedState { track, state: description.state.clone() },
            time: cx.clock(),
            size: description.size,
            speed: self.stated_speed,
            attributes: description.attributes,
            depth: self.depth,
            interest: self.interest,
            zones: self.zones.clone(),
        })
    }
}

/// Checks that there is room for one more.
pub(super) fn check_count(count: usize, limit: usize) -> Result<(), Error> {
    Error::check_size("the number of entities", count + 1, limit)
}
