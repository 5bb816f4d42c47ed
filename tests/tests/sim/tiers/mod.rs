//! Entities and the three tiers of interest, through the game's API.

mod coarse;
mod crowds;
mod drawing;
mod lans;
mod mending;
mod motion;
mod octree;
mod shots;
mod thin;
mod views;

use std::time::Duration;

use palmier::{CellStatus, Entity, Event, Profile, Protocol, Seen};

use crate::town::Town;

const FRAME: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);
/// Cells of every size up to 1,024 m meet here, on the x axis and on the y axis.
const BORDER: f64 = 1024.0 / 3.0;

/// An entity, with the peer that owns it.
type Owned = (usize, Entity);

fn people() -> Protocol<u32> {
    Protocol::new("person")
}

fn town(size: usize) -> Town {
    Town::new(Profile::Fast, size, 1)
}

impl Town {
    /// Spawns a person who sees `radius` metres.
    fn person(&self, peer: usize, name: &str, at: [f64; 2], radius: f64) -> Owned {
        (peer, self.worlds[peer].spawn(&people(), name, &0).sees(radius).at(at).unwrap())
    }

    /// Spawns people on a square grid, shared among all peers, who see nothing.
    fn crowd(&self, count: usize, corner: [f64; 2], spacing: f64) -> Vec<Owned> {
        let row = count.isqrt();
        let spawn = |index: usize| {
            let at = [
                corner[0] + spacing * (index % row) as f64,
                corner[1] + spacing * (index / row) as f64,
            ];
            let (peer, name) = (index % self.worlds.len(), format!("{corner:?} {index}"));
            (peer, self.worlds[peer].spawn(&people(), &name, &0).at(at).unwrap())
        };
        (0..count).map(spawn).collect()
    }

    fn view(&self, (peer, observer): Owned) -> Vec<Seen> {
        self.worlds[peer].visible(observer)
    }

    fn sees(&self, observer: Owned, (_, entity): Owned) -> Option<Seen> {
        self.view(observer).into_iter().find(|seen| seen.entity == entity)
    }

    #[track_caller]
    fn until_seen(&mut self, observer: Owned, entity: Owned) {
        self.until("it is seen", 10, |town| town.sees(observer, entity).is_some());
    }

    /// Moves an entity along a path, given by the seconds since its start, and looks after each frame.
    fn walk(
        &mut self,
        (peer, entity): Owned,
        seconds: u32,
        path: impl Fn(f64) -> [f64; 2],
        mut look: impl FnMut(&Self, [f64; 2]),
    ) {
        for frame in 0..=seconds * 20 {
            let at = path(f64::from(frame) * FRAME.as_secs_f64());
            self.worlds[peer].move_to(entity, at).unwrap();
            look(self, at);
            self.pass(FRAME);
        }
    }

    /// An observer's events about an entity, a letter each: Entered, Moved, Changed or Left.
    fn story(&self, (peer, eye): Owned, (_, subject): Owned) -> String {
        let letter = |event: &Event| {
            let (letter, observer, entity) = match event {
                Event::Entered { observer, seen, .. } => ('E', observer, seen),
                Event::Moved { observer, seen, .. } => ('M', observer, seen),
                Event::Changed { observer, seen, .. } => ('C', observer, seen),
                Event::Left { observer, seen, .. } => ('L', observer, seen),
                _ => return None,
            };
            (*observer == eye && entity.entity == subject).then_some(letter)
        };
        self.events[peer].iter().filter_map(letter).collect()
    }

    /// The same with only its entries and exits.
    fn visits(&self, observer: Owned, entity: Owned) -> String {
        self.story(observer, entity).replace(['M', 'C'], "")
    }

    fn cells(&self) -> Vec<CellStatus> {
        self.living.iter().flat_map(|&peer| self.worlds[peer].cells()).collect()
    }
}

fn distance(seen: &Seen, [x, y]: [f64; 2]) -> f64 {
    (seen.position[0] - x).hypot(seen.position[1] - y)
}
