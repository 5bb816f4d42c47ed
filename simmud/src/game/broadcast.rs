//! One group of all peers, in which one publishes.

use std::time::Duration;

use super::{Meter, Player, Script};

const UPDATE_BYTES: usize = 200;
const SPEAKING_PERIOD: Duration = Duration::from_millis(50);
/// A listener ticks only to subscribe.
const LISTENING_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Part {
    pub(super) speaks: bool,
}

impl Script for Part {
    fn period(&self) -> Duration {
        if self.speaks { SPEAKING_PERIOD } else { LISTENING_PERIOD }
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        player.switch_to(0, None, meter);
        if self.speaks {
            player.publish(&[], UPDATE_BYTES, SPEAKING_PERIOD, meter);
        }
    }
}
