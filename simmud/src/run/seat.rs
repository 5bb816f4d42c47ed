//! A player with its script and its timetable.

use std::time::Duration;

use palmier::{Id, Time};
use rand::RngExt;

use crate::{
    game::{Meter, Player, Script},
    measure::Gauge,
    random::Random,
};

const LOOKUP_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Seat {
    pub(super) player: Player,
    pub(super) script: Box<dyn Script>,
    /// Its part in the scenario.
    pub(super) part: usize,
    pub(super) id: Id,
    pub(super) joined: bool,
    /// Whether it cannot be dialled, and so should own no keys.
    pub(super) guest: bool,
    /// Whether a partition has cut it off with the far half.
    pub(super) far: bool,
    /// Runs during the measured play, since this true time.
    gauge: Option<(Time, Gauge)>,
    random: Random,
    next_tick: Time,
    next_lookup: Time,
}

impl Seat {
    pub(super) fn new(
        player: Player,
        script: Box<dyn Script>,
        part: usize,
        random: Random,
        far: bool,
    ) -> Self {
        let id = player.world().id();
        let (next_tick, next_lookup) = (Time::NEVER, Time::NEVER);
        Self {
            player,
            script,
            part,
            id,
            joined: false,
            guest: false,
            far,
            gauge: None,
            random,
            next_tick,
            next_lookup,
        }
    }

    /// Starts to play, out of phase with the others, and says when it first acts.
    pub(super) fn begin(&mut self, now: Time) -> Time {
        self.next_tick = now + self.script.period().mul_f64(self.random.random());
        self.next_lookup = now + LOOKUP_PERIOD.mul_f64(self.random.random());
        self.next_tick.min(self.next_lookup)
    }

    pub(super) fn start_gauge(&mut self, now: Time) {
        self.gauge = Some((now, Gauge::start(self.player.world())));
    }

    pub(super) fn read_gauge(&mut self, meter: &mut Meter) {
        if let Some((since, gauge)) = self.gauge.take() {
            gauge.read_after(meter.now - since, self.player.world(), &mut meter.tally);
        }
    }

    /// Does what is due. If anything was, it says when to act next.
    pub(super) fn act(&mut self, meter: &mut Meter) -> Option<Time> {
        let now = meter.now;
        if now < self.next_tick.min(self.next_lookup) {
            return None;
        }
        if self.next_tick <= now {
            self.script.tick(&mut self.player, meter);
            self.next_tick = next_beat(self.next_tick, self.script.period(), now);
        }
        if self.next_lookup <= now {
            self.player.look_up(self.random.random::<u128>().into(), meter);
            self.next_lookup = next_beat(self.next_lookup, LOOKUP_PERIOD, now);
        }
        Some(self.next_tick.min(self.next_lookup))
    }
}

/// One that has fallen behind skips beats, and keeps its phase.
pub(super) fn next_beat(due: Time, period: Duration, now: Time) -> Time {
    let missed = (now - due).as_micros() / period.as_micros().max(1);
    due + period.saturating_mul(u32::try_from(missed + 1).unwrap_or(u32::MAX))
}
