//! Who has seen which projectile, and how soon.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier::{Entity, Time};

use super::{Author, Count, Metric, Tally, micros};

/// A projectile that takes longer to enter a view was never seen.
const PATIENCE: Duration = Duration::from_secs(5);

struct Shot {
    fired: Time,
    /// The players that have not seen it, and how long the others took.
    waiting: BTreeSet<Author>,
    delays: Vec<Duration>,
    measured: bool,
}

#[derive(Default)]
pub(crate) struct Shots(BTreeMap<Entity, Shot>);

impl Shots {
    pub(crate) fn fire(&mut self, shot: Entity, players: impl Iterator<Item = Author>, now: Time) {
        let waiting = players.collect();
        self.0.insert(shot, Shot { fired: now, waiting, delays: Vec::new(), measured: false });
    }

    /// It was despawned during the play. One that outlasts the play would be easier to see.
    pub(crate) fn measure(&mut self, shot: Entity) {
        self.0.entry(shot).and_modify(|shot| shot.measured = true);
    }

    /// An entity has entered a player's view.
    pub(crate) fn enter(&mut self, entity: Entity, player: Author, now: Time) {
        if let Some(shot) = self.0.get_mut(&entity)
            && shot.waiting.remove(&player)
        {
            shot.delays.push(now - shot.fired);
        }
    }

    /// A player that is gone need not see any.
    pub(crate) fn retire(&mut self, player: Author) {
        self.0.values_mut().for_each(|shot| _ = shot.waiting.remove(&player));
    }

    /// Counts those whose time is up at `now`.
    pub(crate) fn settle(&mut self, now: Time, tally: &mut Tally) {
        let over = self.0.extract_if(.., |_, shot| now - shot.fired >= PATIENCE);
        for (_, Shot { waiting, delays, .. }) in over.filter(|(_, shot)| shot.measured) {
            tally.add(Count::ShotsDue, (waiting.len() + delays.len()) as u64);
            tally.add(Count::ShotsUnseen, waiting.len() as u64);
            delays.into_iter().for_each(|it| tally.spreads[Metric::FirstSeen].record(micros(it)));
        }
    }
}
