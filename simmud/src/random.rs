//! Independent random streams from one seed.

use std::hash::{BuildHasher, RandomState};

use rand::{RngExt, SeedableRng};

/// Its output is the same on all platforms.
pub(crate) type Random = rand::rngs::Xoshiro256PlusPlus;

/// What a stream decides. The protocol draws from none of them, so all profiles meet one game.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Script,
    Lookups,
    Faults,
    Bootstraps,
    /// Where groups of fish start, and which ids of a trace play.
    Layout,
    /// Who sets off an action, and on which lane. The index is the action's number.
    Actions,
    /// What a chaos seed does with events and names.
    Events,
    /// Which of a crowd's players are measured when.
    Shifts,
}

impl Stream {
    /// This stream of the run with `seed`, for the player with `index`.
    pub(crate) fn of(self, seed: u64, index: usize) -> Random {
        let mixed: u64 = Random::seed_from_u64(seed).random();
        Random::seed_from_u64(mixed ^ ((self as u64) << 56) ^ index as u64)
    }
}

/// A number that differs from one process to the next.
pub(crate) fn unrepeatable() -> u32 {
    RandomState::new().hash_one(()) as u32
}
