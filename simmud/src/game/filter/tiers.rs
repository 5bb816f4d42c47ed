//! Three-tier interest, through the calls that any game would make.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Entity, Error, Interest, Prediction, Protocol, Rate, Seen, Time, World};

use super::{Filter, Setting, Shown, THRESHOLD};
use crate::{
    game::{Meter, Player},
    measure::{Body, Count, Tag},
};

/// Less than a tick, so that the threshold alone decides when to send.
const INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Tiers {
    setting: Setting,
    protocol: Protocol<()>,
    entities: BTreeMap<u32, Entity>,
}

impl Tiers {
    pub(super) fn new(setting: Setting) -> Self {
        let protocol = Protocol::new("body")
            .prediction(Prediction::Linear)
            .in_the_present()
            .rates([Rate::new(THRESHOLD, INTERVAL)]);
        Self { setting, protocol, entities: BTreeMap::new() }
    }

    fn spawn(&mut self, tag: Tag, body: Body, world: &World) -> Result<(), Error> {
        let species = 1 << body.species;
        let entity = world
            .spawn(&self.protocol, &format!("{}.{}", tag.author, tag.slot), &())
            .speed(self.setting.speed)
            .attributes(species)
            .interest(Interest::sphere(self.setting.sight).with(species))
            .at(body.position.to_array())?;
        self.entities.insert(tag.slot, entity);
        Ok(())
    }
}

impl Filter for Tiers {
    fn place(
        &mut self,
        slot: u32,
        body: Body,
        jumped: bool,
        player: &mut Player,
        meter: &mut Meter,
    ) {
        let (world, position) = (player.world(), body.position.to_array());
        let placed = match self.entities.get(&slot) {
            None => self.spawn(Tag { author: player.author(), slot }, body, world),
            Some(&entity) if jumped => world.teleport(entity, position),
            Some(&entity) => world.move_to(entity, position),
        };
        if placed.is_err() && meter.measuring {
            meter.tally.add(Count::Refused, 1);
        }
    }

    fn visible(&self, slot: u32, world: &World, _now: Time) -> Vec<Shown> {
        let Some(&observer) = self.entities.get(&slot) else { return Vec::new() };
        world.visible(observer).iter().map(show).collect()
    }

    fn withdraw(&mut self, player: &mut Player, _meter: &mut Meter) {
        for entity in std::mem::take(&mut self.entities).into_values() {
            // It can only fail for an entity that is gone already.
            let _ = player.world().despawn(entity);
        }
    }
}

/// An entity under a name that nobody gave is still shown, and so counts as a ghost.
fn show(seen: &Seen) -> Shown {
    let parts = seen.name.split_once('.');
    let tag = parts.and_then(|(author, slot)| author.parse().ok().zip(slot.parse().ok()));
    let (author, slot) = tag.unwrap_or((u64::MAX, u32::MAX));
    let (position, velocity) = (seen.position.into(), seen.velocity.into());
    Shown { tag: Tag { author, slot }, position, velocity }
}
