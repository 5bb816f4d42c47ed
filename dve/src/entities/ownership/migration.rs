//! The entities that move by themselves to a near player, or fall dormant when none is near.
//!
//! Each peer that would take one tells its owner how far away it is, and how many it has. The owner
//! gives the entity to whoever has the least product of the two, if that is under half its own. Every
//! such move lowers the sum of those costs, so nothing passes back and forth among players who stand.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Id, Map, Time};

use super::{handovers::Handovers, saves::Saves};
use crate::{
    Entity, Event,
    entities::{own::Local, streams::Streams, view::distance_step},
};

const PASS: Duration = Duration::from_millis(100);
/// An entity that its owner sees stays for at least this long.
const STAY: Duration = Duration::from_secs(4);
/// An owner counts as near within this many times its reach.
const REACHES: f64 = 1.1;
/// An entity falls dormant after this long with nobody near.
const LONELY: Duration = Duration::from_secs(4);
/// A few entities more or less make no difference to a peer.
const BASE_LOAD: f64 = 10.0;
/// By how much a cost must be lower, in steps of which two make a doubling.
const MARGIN: f64 = 2.0;
/// How long an entity that has been given may be missing from the load that its receiver tells.
const TELLING: Duration = Duration::from_millis(600);
/// A peer that has failed to take an entity is offered none for this long.
const SHUNNING: Duration = Duration::from_secs(10);
/// A peer on an uplink of fewer bytes a second counts each entity twice.
const THIN: u64 = 100_000;
/// The most handovers under way, in all and to one peer.
const MAX_MOVING: usize = 128;
const MAX_TO_ONE: usize = 24;

struct Stay {
    since: Time,
    /// When a player was last near.
    attended: Time,
}

#[derive(Default)]
pub(in crate::entities) struct Migration {
    entities: Map<Entity, Stay>,
    /// The entities on their way in the last pass, by receiver, and those that have just arrived.
    moving: Map<Id, usize>,
    given: VecDeque<(Time, Id, usize)>,
    shunned: Map<Id, Time>,
    pub(super) alarm: Alarm,
}

fn cost(distance: u8, load: usize) -> f64 {
    f64::from(distance) + 2.0 * (load as f64 + BASE_LOAD).log2()
}

impl Migration {
    pub(in crate::entities) fn add(&mut self, now: Time, entity: Entity) {
        self.entities.entry(entity).or_insert(Stay { since: now, attended: now });
        self.alarm.set(now);
    }

    pub(super) fn on_deadline(
        &mut self,
        local: &mut Local,
        streams: &Streams,
        (handovers, saves): (&mut Handovers, &mut Saves),
    ) {
        let now = local.cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        self.entities
            .retain(|&entity, _| local.owned.get(entity).is_some_and(|own| !own.is_unowned()));
        self.take_stock(now, handovers);
        let weight = 1 + usize::from(local.cx.overlay.uplink().is_some_and(|it| it < THIN));
        local.view.set_load((weight * self.entities.len()) as u32);
        let offered = Map::from_iter(handovers.offered().map(|entity| (entity, ())));
        let (mut staying, mut lonely) =
            (self.entities.len().saturating_sub(offered.len()), Map::default());
        for entity in Vec::from_iter(self.entities.keys().copied()) {
            let is_free = local.owned.get(entity).is_some_and(|it| !it.locked)
                && !offered.contains_key(&entity);
            let known = local.view.known(entity).into_iter();
            let distances = known.flat_map(|known| local.view.distances(local.cx, known, REACHES));
            let own = distances.map(|(metres, _)| distance_step(metres)).min();
            let best = self.best_taker(local, streams, entity);
            let stay = &mut self.entities[&entity];
            if own.is_some() || best.is_some() || !is_free {
                stay.attended = now;
            } else if stay.attended + LONELY <= now {
                lonely.insert(entity, ());
            }
            let gains = |&(_, theirs): &(Id, f64)| {
                own.is_none_or(|own| {
                    stay.since + STAY <= now && theirs + MARGIN <= cost(own, weight * staying)
                })
            };
            if let Some((to, _)) = best.filter(gains).filter(|_| is_free)
                && self.has_room_for(to)
                && handovers.start(local, saves, None, (entity, to)).is_ok()
            {
                *self.moving.entry(to).or_default() += 1;
                staying = staying.saturating_sub(1);
            }
        }
        if !lonely.is_empty() {
            saves.hand_off(local, |entity| lonely.contains_key(&entity));
            let gone = lonely.into_keys().filter(|&entity| local.owned.get(entity).is_none());
            gone.for_each(|entity| local.cx.inbox.push(Event::Yielded { entity }));
        }
        self.entities.first().inspect(|_| self.alarm.set(now + PASS));
    }

    fn take_stock(&mut self, now: Time, handovers: &mut Handovers) {
        self.shunned.extend(handovers.unfit.drain(..).map(|peer| (peer, now + SHUNNING)));
        self.shunned.retain(|_, until| now < *until);
        let before = std::mem::take(&mut self.moving);
        handovers.automatic().for_each(|to| *self.moving.entry(to).or_default() += 1);
        let arrived =
            |(to, count): (Id, usize)| (now, to, count.saturating_sub(self.moving_to(to)));
        let arrived = Vec::from_iter(before.into_iter().map(arrived).filter(|it| it.2 > 0));
        self.given.extend(arrived);
        while self.given.pop_front_if(|(time, ..)| *time + TELLING <= now).is_some() {}
    }

    fn moving_to(&self, peer: Id) -> usize {
        self.moving.get(&peer).copied().unwrap_or(0)
    }

    fn has_room_for(&self, peer: Id) -> bool {
        self.moving_to(peer) < MAX_TO_ONE && self.moving.values().sum::<usize>() < MAX_MOVING
    }

    /// The peer at which an entity would cost least, and that cost.
    fn best_taker(
        &self,
        Local { cx, .. }: &Local,
        streams: &Streams,
        entity: Entity,
    ) -> Option<(Id, f64)> {
        let suits = |&(peer, ..): &(Id, u8, u32)| {
            cx.overlay.is_linked(peer)
                && !cx.overlay.is_banned(peer)
                && !self.shunned.contains_key(&peer)
        };
        let costs = streams.takers(entity).filter(suits).map(|(peer, distance, load)| {
            let given: usize = self.given.iter().filter(|it| it.1 == peer).map(|it| it.2).sum();
            (peer, cost(distance, (load as usize).saturating_add(self.moving_to(peer) + given + 1)))
        });
        costs.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}
