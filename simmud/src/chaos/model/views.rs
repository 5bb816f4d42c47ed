//! Entities, and what each observer must make of them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use glam::DVec3;
use palmier::{Entity, Id, Protocol, Seen};

use super::Incarnation;

/// Positions travel in whole millimetres.
pub(super) const EXACT: f64 = 0.002;
/// Among the nearest, an entity that is shown yields only to one within this share of its distance.
const INCUMBENT: f64 = 0.9;

/// An interest, in terms that the model can read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct InterestSpec {
    pub(crate) reach: DVec3,
    /// A sphere has the same reach on all axes.
    pub(crate) round: bool,
    pub(crate) smallest: f64,
    pub(crate) with: u64,
    pub(crate) without: u64,
    pub(crate) nearest: usize,
    pub(crate) coarse: bool,
}

/// An entity or a bare observer, as its owner last described it.
#[derive(Debug, Clone)]
pub(crate) struct EntitySpec {
    pub(crate) run: Incarnation,
    pub(crate) owner: Id,
    /// A bare observer has none.
    pub(crate) name: Option<String>,
    pub(crate) position: DVec3,
    pub(crate) size: f64,
    pub(crate) stated_speed: f64,
    pub(crate) attributes: u64,
    pub(crate) state: u32,
    pub(crate) sight: Option<InterestSpec>,
}

impl EntitySpec {
    /// The side of its smallest cell at a speed, under the default `cell-stay`.
    pub(super) fn smallest_cell(&self, speed: f64) -> f64 {
        3.45 * (self.size + 3.0 * speed)
    }
}

impl std::fmt::Display for EntitySpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self.name.as_deref().unwrap_or("a camera");
        write!(f, "{name} of {} at {:.2}", self.run, self.position)
    }
}

impl InterestSpec {
    /// How far the nearest part of a thing is outside the area. Infinite if it is not wanted.
    fn gap(&self, from: DVec3, thing: &EntitySpec) -> f64 {
        let wanted = thing.size >= self.smallest
            && !thing.attributes & self.with == 0
            && thing.attributes & self.without == 0;
        let beyond = (thing.position - from).abs() - self.reach;
        let gap = match self.round {
            _ if !wanted => f64::INFINITY,
            true => thing.position.distance(from) - self.reach.x,
            false => beyond.max(DVec3::ZERO).length() + beyond.max_element().min(0.0),
        };
        gap - thing.size
    }
}

#[derive(Default)]
pub(crate) struct Views {
    pub(crate) living: BTreeMap<Entity, EntitySpec>,
    pub(crate) ended: BTreeMap<Entity, EntitySpec>,
    /// For each observer, the last event's word on each entity that has entered and not left.
    told: BTreeMap<Entity, BTreeMap<Entity, Seen>>,
    pub(crate) entries: u64,
}

impl Views {
    pub(crate) fn despawn(&mut self, entity: Entity) {
        self.ended.extend(self.living.remove_entry(&entity));
    }

    /// A peer has stopped, so its observers are told nothing more.
    pub(crate) fn end(&mut self, run: Incarnation) {
        self.ended.extend(self.living.extract_if(.., |_, thing| thing.run == run));
        self.told.retain(|observer, _| self.ended.get(observer).is_none_or(|it| it.run != run));
    }

    pub(crate) fn enter(&mut self, run: Incarnation, observer: Entity, seen: Seen) -> Result<()> {
        self.entries += 1;
        let old = self.view(run, observer, &seen)?.insert(seen.entity, seen);
        old.map_or(Ok(()), |old| bail!("{} entered a view twice", old.name))
    }

    pub(crate) fn update(&mut self, run: Incarnation, observer: Entity, seen: Seen) -> Result<()> {
        let (name, view) = (seen.name.clone(), self.view(run, observer, &seen)?);
        ensure!(view.insert(seen.entity, seen).is_some(), "{name} moved without having entered");
        Ok(())
    }

    pub(crate) fn leave(&mut self, run: Incarnation, observer: Entity, seen: &Seen) -> Result<()> {
        let old = self.view(run, observer, seen)?.remove(&seen.entity);
        old.map(drop).with_context(|| format!("{} left without having entered", seen.name))
    }

    /// Once all is at rest, both the events and `visible` must give each observer exactly its due.
    pub(crate) fn check(
        &self,
        protocols: &[Protocol<u32>],
        visible: impl Fn(Incarnation, Entity) -> Vec<Seen>,
    ) -> Result<()> {
        for (observer, thing) in self.living.iter().chain(&self.ended) {
            let told = self.told.get(observer).into_iter().flat_map(BTreeMap::values);
            let told: Vec<Seen> = told.cloned().collect();
            let Some(sight) = thing.sight.filter(|_| self.living.contains_key(observer)) else {
                ensure!(told.is_empty(), "{thing} sees no more, but {} never left", told[0].name);
                continue;
            };
            for (source, view) in [("events", told), ("frame", visible(thing.run, *observer))] {
                self.check_members((*observer, thing.position), sight, &view)
                    .and_then(|()| {
                        view.iter().try_for_each(|it| self.check_seen(protocols, sight, it))
                    })
                    .with_context(|| format!("in the {source} of {thing} with {sight:?}"))?;
            }
        }
        Ok(())
    }

    fn check_members(
        &self,
        (observer, place): (Entity, DVec3),
        sight: InterestSpec,
        view: &[Seen],
    ) -> Result<()> {
        ensure!(view.len() <= sight.nearest, "there are {} entities", view.len());
        let mut farthest = 0.0f64;
        for seen in view {
            let thing = self.living.get(&seen.entity);
            let thing = thing.with_context(|| format!("there is a ghost of {}", seen.name))?;
            ensure!(sight.gap(place, thing) <= EXACT, "{thing} does not match");
            farthest = farthest.max(thing.position.distance(place) - EXACT);
        }
        for (&entity, thing) in self.living.iter().filter(|(_, thing)| thing.name.is_some()) {
            let matches = entity != observer && sight.gap(place, thing) < -EXACT;
            let near = thing.position.distance(place) + EXACT < INCUMBENT * farthest;
            let due = matches && (view.len() < sight.nearest || near);
            ensure!(!due || view.iter().any(|seen| seen.entity == entity), "{thing} is missing");
        }
        Ok(())
    }

    fn check_seen(
        &self,
        protocols: &[Protocol<u32>],
        sight: InterestSpec,
        seen: &Seen,
    ) -> Result<()> {
        let thing = self.thing(seen.entity)?;
        let error = thing.position.distance(seen.position.into());
        ensure!(error <= EXACT, "{thing} is {error:.3} m from its resting place");
        ensure!(seen.velocity == [0.0; 3], "{thing} has not come to rest");
        let state = protocols.iter().find_map(|protocol| protocol.state(seen));
        let right = (state, seen.size, seen.attributes)
            == (Some(thing.state), thing.size, thing.attributes);
        ensure!(right || sight.coarse, "{thing} has the wrong state, size or attributes");
        Ok(())
    }

    pub(super) fn thing(&self, entity: Entity) -> Result<&EntitySpec> {
        let thing = self.living.get(&entity).or(self.ended.get(&entity));
        thing.context("it heard of an entity that nobody spawned")
    }

    /// The view that an event is about, if the event can be true.
    fn view(
        &mut self,
        run: Incarnation,
        observer: Entity,
        seen: &Seen,
    ) -> Result<&mut BTreeMap<Entity, Seen>> {
        let thing = self.thing(seen.entity)?;
        let named = thing.owner == seen.owner && thing.name.as_deref() == Some(&seen.name);
        ensure!(named, "{thing} was shown under another name or owner");
        ensure!(self.thing(observer)?.run == run, "it heard of another peer's observer");
        ensure!(observer != seen.entity, "{thing} saw itself");
        Ok(self.told.entry(observer).or_default())
    }
}
