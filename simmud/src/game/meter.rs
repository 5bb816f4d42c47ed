//! What the players of one process share.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Delivery, Id, Time};

use crate::measure::{Clock, Group, LeastDelays, Shots, Tally, Truth, Writes};

/// The time, and the measurements that all players add to.
pub(crate) struct Meter {
    pub(crate) now: Time,
    pub(crate) clock: Clock,
    /// Whether what players begin now is measured.
    pub(crate) measuring: bool,
    /// When the measured play began.
    pub(crate) began: Time,
    /// How updates are sent.
    pub(crate) delivery: Delivery,
    pub(crate) tally: Tally,
    pub(crate) least_delays: LeastDelays,
    pub(crate) writes: Writes,
    pub(crate) truth: Truth,
    pub(crate) shots: Shots,
    /// The key of each group that was written to.
    pub(crate) keys: BTreeMap<Group, Id>,
}

impl Meter {
    pub(crate) fn new(now: Time, clock: Clock, reliable: bool) -> Self {
        Self {
            now,
            clock,
            measuring: false,
            began: Time::NEVER,
            delivery: if reliable { Delivery::Reliable } else { Delivery::Latest(0) },
            tally: Tally::default(),
            least_delays: LeastDelays::default(),
            writes: Writes::default(),
            truth: Truth::default(),
            shots: Shots::default(),
            keys: BTreeMap::new(),
        }
    }

    /// The time since the measured play began, which is zero until it does.
    pub(crate) fn played(&self) -> Duration {
        self.now - self.began
    }
}
