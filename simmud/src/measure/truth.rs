//! Where the town's entities are and have been, as their games wrote it down.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use glam::DVec3;
use indexmap::IndexMap;
use palmier::{Entity, Time};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::Author;

/// How far back a path reaches.
const PATH: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Player,
    Monster,
    Projectile,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Animation {
    Idle,
    Walk,
}

/// The state of a player or a monster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) health: u8,
    pub(crate) animation: Animation,
}

impl State {
    pub(crate) const FRESH: Self = Self { health: 100, animation: Animation::Idle };
}

/// A call of `set_state`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub(super) time: Time,
    pub(super) from: State,
    pub(super) to: State,
}

/// A place in one frame, and the velocity until the next.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Motion {
    pub(crate) time: Time,
    pub(crate) position: DVec3,
    pub(crate) velocity: DVec3,
}

impl Motion {
    pub(crate) fn resting(position: DVec3, time: Time) -> Self {
        Self { time, position, velocity: DVec3::ZERO }
    }

    pub(crate) fn at(self, time: Time) -> DVec3 {
        self.position + self.velocity * (time - self.time).as_secs_f64()
    }
}

/// One entity's present and recent past.
pub(crate) struct Track {
    pub(crate) kind: Kind,
    /// A monster has none from its owner's end until its adoption.
    pub(crate) owner: Option<Author>,
    pub(crate) motion: Motion,
    state: State,
    /// The earlier frames and the changes of state, each the oldest first.
    path: VecDeque<Motion>,
    pub(super) changes: VecDeque<Change>,
}

impl Track {
    /// The distance from `point` to the path, and how long ago it last was at the nearest place.
    pub(super) fn nearest(&self, point: DVec3, now: Time) -> (f64, Duration) {
        let (mut until, mut best) = (now, (f64::INFINITY, 0.0));
        for leg in [&self.motion].into_iter().chain(self.path.iter().rev()) {
            let (age, end) = ((now - leg.time).as_secs_f64(), (until - leg.time).as_secs_f64());
            let start = (age - PATH.as_secs_f64()).max(0.0);
            if start > end {
                break;
            }
            let along = (point - leg.position).dot(leg.velocity) / leg.velocity.length_squared();
            let along = if along.is_nan() { end } else { along.clamp(start, end) };
            let distance = point.distance_squared(leg.position + leg.velocity * along);
            if distance < best.0 {
                best = (distance, age - along);
            }
            until = leg.time;
        }
        (best.0.sqrt(), Duration::from_secs_f64(best.1.max(0.0)))
    }

    fn extend(&mut self, motion: Motion) {
        self.path.push_back(std::mem::replace(&mut self.motion, motion));
        while self.path.get(1).is_some_and(|next| motion.time - next.time > PATH) {
            self.path.pop_front();
        }
        while self.changes.pop_front_if(|change| motion.time - change.time > PATH).is_some() {}
    }

    fn abandon(&mut self, now: Time) {
        self.owner = None;
        self.extend(Motion::resting(self.motion.at(now), now));
    }
}

#[derive(Default)]
pub(crate) struct Truth {
    tracks: IndexMap<Entity, Track, FxBuildHasher>,
    players: BTreeMap<Author, Entity>,
}

impl Truth {
    pub(crate) fn get(&self, entity: Entity) -> Option<&Track> {
        self.tracks.get(&entity)
    }

    pub(crate) fn tracks(&self) -> impl Iterator<Item = (Entity, &Track)> {
        self.tracks.iter().map(|(&entity, track)| (entity, track))
    }

    pub(crate) fn player(&self, author: Author) -> Option<Entity> {
        self.players.get(&author).copied()
    }

    pub(crate) fn players(&self) -> impl Iterator<Item = (Author, Entity)> {
        self.players.iter().map(|(&author, &entity)| (author, entity))
    }

    pub(crate) fn add(&mut self, entity: Entity, kind: Kind, owner: Author, motion: Motion) {
        self.players.extend((kind == Kind::Player).then_some((owner, entity)));
        let (owner, state, (path, changes)) = (Some(owner), State::FRESH, Default::default());
        self.tracks.insert(entity, Track { kind, owner, motion, state, path, changes });
    }

    pub(crate) fn remove(&mut self, entity: Entity) {
        self.tracks.swap_remove(&entity);
    }

    /// Takes a walker's frame. While two games walk one monster, the later adopter's counts.
    pub(crate) fn record(&mut self, entity: Entity, author: Author, motion: Motion, state: State) {
        let Some(track) = self.tracks.get_mut(&entity) else { return };
        if *track.owner.get_or_insert(author) == author {
            track.extend(motion);
            let from = std::mem::replace(&mut track.state, state);
            let change = Change { time: motion.time, from, to: state };
            track.changes.extend((from != state).then_some(change));
        }
    }

    /// A game has adopted a monster.
    pub(crate) fn pass(&mut self, entity: Entity, to: Author) {
        self.tracks.entry(entity).and_modify(|track| track.owner = Some(to));
    }

    /// A game has yielded one.
    pub(crate) fn release(&mut self, entity: Entity, author: Author, now: Time) {
        if let Some(track) = self.tracks.get_mut(&entity).filter(|it| it.owner == Some(author)) {
            track.abandon(now);
        }
    }

    /// A game has ended. Only its monsters stay, at rest.
    pub(crate) fn retire(&mut self, author: Author, now: Time) {
        self.players.remove(&author);
        self.tracks.retain(|_, track| track.owner != Some(author) || track.kind == Kind::Monster);
        let orphans = self.tracks.values_mut().filter(|track| track.owner == Some(author));
        orphans.for_each(|track| track.abandon(now));
    }
}
