//! What a peer has heard of entities, and which of them an observer sees.

use std::time::Duration;

use glam::DVec3;
use indexmap::IndexMap;
use palmier::Time;
use rustc_hash::FxBuildHasher;

use super::{Shown, update::Update};
use crate::measure::Tag;

/// An entity is forgotten after this silence, which outlasts one lost heartbeat.
const TIMEOUT: Duration = Duration::from_secs(12);
/// How long a shortlist holds, and how far its observer may move meanwhile.
const SHORTLIST_LIFE: Duration = Duration::from_secs(2);
const SHORTLIST_SLACK: f64 = 20.0;

type Updates = IndexMap<Tag, Update, FxBuildHasher>;

/// The latest update of each entity.
#[derive(Default)]
pub(super) struct Heard(Updates);

impl Heard {
    /// Keeps an update and says so, unless a later one has overtaken it.
    pub(super) fn keep(&mut self, tag: Tag, update: Update) -> bool {
        let known = self.0.entry(tag).or_insert(update);
        let latest = known.time <= update.time;
        if latest {
            *known = update;
        }
        latest
    }

    pub(super) fn forget_the_silent(&mut self, now: Time) {
        self.0.retain(|_, update| now - update.time < TIMEOUT);
    }
}

/// The entities that can come into an observer's sight soon. It spares a look at all the others
/// in every tick, and changes nothing that is seen.
pub(super) struct Shortlist {
    species: u8,
    sight: f64,
    made: (Time, DVec3),
    near: Updates,
}

impl Shortlist {
    pub(super) fn new(heard: &Heard, observer: &Update, sight: f64) -> Self {
        let (species, made) = (observer.species, (observer.time, observer.position));
        let mut list = Self { species, sight, made, near: Updates::default() };
        heard.0.iter().for_each(|(&tag, update)| list.consider(tag, update, observer.time));
        list
    }

    /// Whether it still serves. Half of its life is kept for the time until the next tick.
    pub(super) fn holds(&self, observer: &Update) -> bool {
        observer.time - self.made.0 < SHORTLIST_LIFE / 2
            && observer.position.distance(self.made.1) < SHORTLIST_SLACK
    }

    pub(super) fn consider(&mut self, tag: Tag, update: &Update, now: Time) {
        if update.species != self.species {
            return;
        }
        let travel = f64::from(update.velocity.length()) * SHORTLIST_LIFE.as_secs_f64();
        let reach = self.sight + SHORTLIST_SLACK + travel;
        if !update.gone && update.at(now).distance_squared(self.made.1) <= reach * reach {
            self.near.insert(tag, *update);
        } else {
            self.near.swap_remove(&tag);
        }
    }

    pub(super) fn visible(&self, from: DVec3, now: Time) -> impl Iterator<Item = Shown> {
        self.near.iter().filter_map(move |(&tag, update)| {
            let position = update.at(now);
            let shown = now - update.time < TIMEOUT && position.distance(from) <= self.sight;
            shown.then(|| Shown { tag, position, velocity: update.velocity.as_dvec3() })
        })
    }
}
