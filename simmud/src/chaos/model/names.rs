//! The directory: a search never names a wrong entity or owner, and finds a name that lives.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::{Context, Result, ensure};
use palmier::{Entity, Seen, Time};

use super::{EntitySpec, Model, views::EXACT};

/// With this many owners of one name, the directory may list none that lives.
const CROWDED: usize = 8;

pub(crate) struct Search {
    name: String,
    /// The entities of that name when it began.
    living: BTreeMap<Entity, EntitySpec>,
    ended: BTreeSet<Entity>,
}

impl Search {
    pub(crate) fn new(model: &Model, name: &str) -> Self {
        let named = |(_, spec): &(&Entity, &EntitySpec)| spec.name.as_deref() == Some(name);
        let living = model.views.living.iter().filter(named);
        Self {
            name: name.into(),
            living: living.map(|(&entity, spec)| (entity, spec.clone())).collect(),
            ended: model.views.ended.iter().filter(named).map(|(&entity, _)| entity).collect(),
        }
    }

    /// What is found must have lived under that name and with that owner during the search.
    pub(crate) fn check_found(&self, model: &Model, seen: &Seen) -> Result<()> {
        let name = &self.name;
        ensure!(*seen.name == **name, "a search for {name} found {}", seen.name);
        if let Some(mut owners) = model.monsters.past_owners(seen.entity) {
            let right = owners.any(|run| model.updates.id(run) == seen.owner);
            ensure!(right, "a search for {name} found the wrong owner");
            return Ok(());
        }
        let spec =
            model.views.thing(seen.entity).with_context(|| format!("a search for {name}"))?;
        ensure!(spec.name.as_ref() == Some(name), "a search for {name} found {spec}");
        ensure!(spec.owner == seen.owner, "a search for {name} found the wrong owner");
        ensure!(!self.ended.contains(&seen.entity), "a search found {spec}, which was gone");
        Ok(())
    }

    /// Nothing may be found only if no entity of that name has lived throughout. In a round of the
    /// recovery all are at rest, so the place must be right too.
    pub(crate) fn check_complete(
        &self,
        model: &Model,
        during: &Range<Time>,
        seen: Option<&Seen>,
    ) -> Result<()> {
        let Model { views, timeline, .. } = model;
        if let Some(seen) = seen {
            let spec = self.living.get(&seen.entity).filter(|_| timeline.is_in_round(during.start));
            let error = spec.map_or(0.0, |spec| spec.position.distance(seen.position.into()));
            ensure!(error <= EXACT, "a search found {} {error:.3} m from its place", self.name);
            return Ok(());
        }
        let all = views.living.values().chain(views.ended.values());
        let named = all.filter(|spec| spec.name.as_ref() == Some(&self.name));
        let crowded = named.map(|spec| spec.owner).collect::<BTreeSet<_>>().len() >= CROWDED;
        for (entity, spec) in self.living.iter().filter(|_| !crowded) {
            let lives = views.living.contains_key(entity) && timeline.is_present(spec.run, during);
            ensure!(!lives, "a search did not find {spec}");
        }
        Ok(())
    }
}
