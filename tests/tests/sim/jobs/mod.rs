//! The jobs of a game, on home links.

mod asks;
mod attachments;
mod courses;
mod fight;
mod files;
mod layers;
mod migration;
mod parts;
mod transactions;
mod versions;

use std::time::Duration;

use palmier::{Entity, Event, Profile, Protocol, Seen};

use crate::town::Town;

const FRAME: Duration = Duration::from_millis(33);
/// The uplinks of `--link home`, in kbit/s.
const HOMES: [u64; 10] = [10_000, 2000, 50_000, 10_000, 512, 2000, 10_000, 50_000, 2000, 10_000];

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn homes(size: usize, seed: u64) -> Town {
    let mut town = Town::new(Profile::Fast, size, seed);
    (0..size).for_each(|peer| town.move_home(peer));
    town
}

/// Its state is a number of hit points.
fn orcs() -> Protocol<u32> {
    Protocol::new("orc")
}

fn heroes() -> Protocol<()> {
    Protocol::new("hero")
}

fn apart(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

impl Town {
    fn move_home(&mut self, peer: usize) {
        self.sim.set_link(self.peers[peer], Some(HOMES[peer % HOMES.len()] * 125));
    }

    /// Gives a peer a player that sees 60 m and knows orcs.
    fn hero(&self, peer: usize, at: [f64; 2]) -> Entity {
        self.worlds[peer].add_protocol(&orcs()).unwrap();
        self.worlds[peer].spawn(&heroes(), &format!("hero {peer}"), &()).sees(60.0).at(at).unwrap()
    }

    fn sight_of(&self, peer: usize, observer: Entity, entity: Entity) -> Option<Seen> {
        self.worlds[peer].visible(observer).into_iter().find(|seen| seen.entity == entity)
    }

    #[track_caller]
    fn await_detail(&mut self, peer: usize, observer: Entity, entity: Entity) {
        self.until("it is seen in detail", 20, |town| {
            town.sight_of(peer, observer, entity).is_some_and(|seen| !seen.is_coarse())
        });
    }

    fn names_in_view(&self, peer: usize, observer: Entity) -> Vec<String> {
        let mut names = Vec::from_iter(
            self.worlds[peer].visible(observer).iter().map(|it| it.name.to_string()),
        );
        names.sort();
        names
    }

    pub(crate) fn take_events(&mut self, peer: usize) -> Vec<Event> {
        std::mem::take(&mut self.events[peer])
    }

    fn bytes_out(&self, peer: usize) -> u64 {
        self.worlds[peer].counters().bytes_out
    }
}
