//! Judging the stamps of other peers.

use std::time::Duration;

use crate::{Overlay, Time};

impl Overlay {
    /// How long ago the [shared clock](Overlay::clock) showed `stamp`. It is zero if this peer
    /// cannot tell, because its clock has not started or is ahead of all others.
    #[doc(hidden)]
    pub fn age(&self, stamp: Time) -> Duration {
        if self.links.clock.is_ahead() { Duration::ZERO } else { self.clock() - stamp }
    }
}
