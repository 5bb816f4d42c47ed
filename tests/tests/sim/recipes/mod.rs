//! The manual's recipes. Each file is its recipe word for word, and then a test that plays it.

mod connection;
mod health;
mod lobbies;
mod loot;
mod monsters;
mod movement;
mod saving;
mod shooting;
mod updating;
mod vehicles;

use std::time::Duration;

use palmier::{Event, Profile, World};

use crate::town::Town;

fn town(size: usize) -> Town {
    Town::new(Profile::Fast, size, 1)
}

impl Town {
    /// Plays frames of 50 ms, in which each living peer's game gets its events.
    fn frames(&mut self, count: usize, mut game: impl FnMut(usize, &World, Vec<Event>)) {
        for _ in 0..count {
            self.pass(Duration::from_millis(50));
            for &peer in &self.living {
                game(peer, &self.worlds[peer], std::mem::take(&mut self.events[peer]));
            }
        }
    }
}
