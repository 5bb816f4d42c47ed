//! Messages to entities, finding them, handing them over, and things that outlive their owner.

mod churn;
mod finding;
mod handovers;
mod partitions;
mod persistence;
mod persistent_handovers;
mod placing;
mod scene;
mod telling;

use std::{fmt::Debug, panic::RefUnwindSafe, time::Duration};

use palmier::{Entity, Event, Profile, Protocol, Seen, sim::Faults};

use crate::{objects::for_seeds, town::Town};

const SIGHT: f64 = 50.0;
const FRAME: Duration = Duration::from_millis(50);

/// Runs a test for two seeds, each in all its cases.
fn for_cases<T: Copy + Debug + RefUnwindSafe>(cases: &[T], test: impl Fn(u64, T) + RefUnwindSafe) {
    for_seeds(2, |seed| {
        for &case in cases {
            println!("{case:?}");
            test(seed, case);
        }
    });
}

/// Its state is a number of hit points.
fn monsters() -> Protocol<u32> {
    Protocol::new("monster")
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn town(size: usize, seed: u64) -> Town {
    Town::new(Profile::Fast, size, seed)
}

impl Town {
    fn lose(&mut self, loss: f64) {
        self.sim.set_faults(Faults { loss, ..Faults::default() });
    }

    /// Gives a peer a player that stands on the x axis and knows monsters.
    fn player(&self, peer: usize, x: f64) -> Entity {
        let world = &self.worlds[peer];
        world.add_protocol(&monsters()).unwrap();
        let name = format!("player {peer}");
        world.spawn(&Protocol::new("player"), &name, &()).sees(SIGHT).at([x, 0.0]).unwrap()
    }

    fn seen(&self, peer: usize, observer: Entity, name: &str) -> Option<Seen> {
        self.worlds[peer].visible(observer).into_iter().find(|seen| *seen.name == *name)
    }

    /// The owner and the state of a monster, as a peer's observer sees it.
    fn monster(&self, peer: usize, observer: Entity, name: &str) -> Option<(usize, u32)> {
        let seen = self.seen(peer, observer, name)?;
        Some((self.index(seen.owner), monsters().state(&seen)?))
    }

    /// The living peers whose games can change an entity.
    fn owners(&self, entity: Entity) -> Vec<usize> {
        let owns = |&peer: &usize| self.worlds[peer].set_attributes(entity, 0).is_ok();
        self.living.iter().copied().filter(owns).collect()
    }

    /// How often something of this name has entered a peer's views, and left them.
    fn comings_and_goings(&self, peer: usize, name: &str) -> (usize, usize) {
        let named = |entity: &Seen| *entity.name == *name;
        (
            self.count(peer, |event| matches!(event, Event::Entered { seen, .. } if named(seen))),
            self.count(peer, |event| matches!(event, Event::Left { seen, .. } if named(seen))),
        )
    }

    /// The entities that a peer has adopted, each with the peer that gave it.
    fn adoptions(&self, peer: usize) -> Vec<(Seen, Option<usize>)> {
        let adopted = self.events[peer].iter().filter_map(|event| match event {
            Event::Adopted { seen, from, .. } => {
                Some(((**seen).clone(), from.map(|from| self.index(from))))
            }
            _ => None,
        });
        adopted.collect()
    }
}
