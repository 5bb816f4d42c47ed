//! A persistent orc, and three players who see it.

use palmier::{Entity, Event};

use super::{FRAME, monsters, seconds, town};
use crate::town::Town;

/// The peers that have players near the orc.
pub(super) const NEAR: [usize; 3] = [1, 2, 3];

pub(super) struct Scene {
    pub(super) town: Town,
    players: [Entity; 3],
    pub(super) orc: Entity,
}

impl Scene {
    /// Peer 0 has a persistent orc, whose state has changed since it was saved.
    pub(super) fn new(seed: u64) -> Self {
        let mut town = town(16, seed);
        let players = NEAR.map(|peer| town.player(peer, 22.0 * peer as f64 - 20.0));
        let orc = town.worlds[0].spawn(&monsters(), "orc", &1).persistent().at([0.0, 0.0]).unwrap();
        town.pass(seconds(3));
        town.worlds[0].set_state(orc, &2).unwrap();
        let mut scene = Self { town, players, orc };
        scene.agree(Some((0, 2)), 5);
        scene
    }

    /// Waits until all living players see this owner and state.
    #[track_caller]
    pub(super) fn agree(&mut self, on: Option<(usize, u32)>, seconds: u64) {
        let Self { town, players, .. } = self;
        town.until(&format!("all see {on:?}"), seconds, |town| {
            let mut living =
                NEAR.iter().zip(*players).filter(|(peer, _)| town.living.contains(peer));
            living.all(|(&peer, player)| town.monster(peer, player, "orc") == on)
        });
    }

    /// Begins to hand the orc to a peer, and stops as soon as it has these owners.
    #[track_caller]
    pub(super) fn give_until(&mut self, to: usize, owners: &[usize]) {
        let Self { town, orc, .. } = self;
        town.worlds[to].add_protocol(&monsters()).unwrap();
        town.worlds[0].hand_over(*orc, town.id(to)).unwrap();
        assert!((0..2000).any(|_| {
            town.pass(FRAME / 50);
            town.owners(*orc) == owners
        }));
    }

    pub(super) fn adopters(&self) -> Vec<usize> {
        let all = 0..self.town.peers.len();
        all.flat_map(|peer| vec![peer; self.town.adoptions(peer).len()]).collect()
    }

    #[track_caller]
    pub(super) fn await_adopter(&mut self, seconds: u64) -> usize {
        let adopter = |town: &Town| NEAR.into_iter().find(|&it| !town.adoptions(it).is_empty());
        self.town.until("it is adopted", seconds, |town| adopter(town).is_some());
        adopter(&self.town).unwrap()
    }

    pub(super) fn yields(&self, peer: usize) -> usize {
        self.town.count(
            peer,
            |event| matches!(event, Event::Yielded { entity, .. } if *entity == self.orc),
        )
    }

    pub(super) fn assert_never_left(&self) {
        NEAR.iter().for_each(|&peer| assert_eq!(self.town.comings_and_goings(peer, "orc"), (1, 0)));
    }
}
