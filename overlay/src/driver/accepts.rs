//! The pace at which a driver answers other peers' dials.

use std::time::Duration;

use crate::{Time, TokenBucket};

/// How far answers may run ahead of their pace.
const BURST: Duration = Duration::from_millis(70);
/// The longest wait, so that a flood of dials cannot shut others out.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Keeps to what [`Transport::space_accepts`](super::Transport::space_accepts) has asked for.
#[derive(Debug, Default)]
pub struct Accepts {
    /// The time between answers.
    pub spacing: Duration,
    turns: TokenBucket,
}

impl Accepts {
    /// How long a dial that has just come should wait for its answer: 2 s at most.
    pub fn wait(&mut self, now: Time) -> Duration {
        let wait = self.turns.opens(BURST) - now;
        self.turns.admit(now, self.spacing, BURST + MAX_WAIT);
        wait.min(MAX_WAIT)
    }
}
