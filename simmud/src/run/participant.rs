//! A player with its script and its timers.

use std::time::Duration;

use anyhow::Result;
use palmier::{Event, Id, Role, Time, World};
use rand::RngExt;

use super::plan::Plan;
use crate::{
    game::{Meter, Player, Script, Shown, Stamp},
    measure::{Body, Gauge},
    random::{Random, Stream},
};

const LOOKUP_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Participant {
    player: Player,
    script: Box<dyn Script>,
    index: usize,
    part: usize,
    id: Id,
    guest: bool,
    /// A rogue does not play, and nothing of it is measured.
    rogue: bool,
    joined: bool,
    /// Runs during the measured play, since this true time.
    gauge: Option<(Time, Gauge)>,
    random: Random,
    next_tick: Time,
    next_lookup: Time,
}

impl Participant {
    pub(super) fn new(
        plan: &Plan,
        index: usize,
        part: usize,
        player: Player,
        guest: bool,
    ) -> Result<Self> {
        let script = plan.scenario.script(part, index, plan.seed);
        script.prepare(player.world())?;
        Ok(Self {
            id: player.world().id(),
            player,
            script,
            index,
            part,
            guest,
            rogue: plan.faults.is_rogue(index),
            joined: false,
            gauge: None,
            random: Stream::Lookups.of(plan.seed, index),
            next_tick: Time::NEVER,
            next_lookup: Time::NEVER,
        })
    }

    /// Its peer's number on the testbed.
    pub(super) fn index(&self) -> usize {
        self.index
    }

    /// Its part in the scenario.
    pub(super) fn part(&self) -> usize {
        self.part
    }

    pub(super) fn id(&self) -> Id {
        self.id
    }

    /// Whether it should own no keys, since it cannot be dialled or has too thin an uplink.
    pub(super) fn is_guest(&self) -> bool {
        let status = self.world().status();
        self.guest || status.role == Role::Guest && status.uplink.is_some()
    }

    pub(super) fn is_rogue(&self) -> bool {
        self.rogue
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joined
    }

    pub(super) fn set_joined(&mut self) {
        self.joined = true;
    }

    pub(super) fn player(&self) -> &Player {
        &self.player
    }

    pub(super) fn player_mut(&mut self) -> &mut Player {
        &mut self.player
    }

    pub(super) fn world(&self) -> &World {
        self.player.world()
    }

    /// The truth about one of its entities.
    pub(super) fn body(&self, slot: u32, meter: &Meter) -> Option<Body> {
        self.script.body(slot, meter)
    }

    /// The same for all of them, with their slots.
    pub(super) fn bodies(&self, meter: &Meter) -> impl Iterator<Item = (u32, Body)> {
        (0..).map_while(|slot| Some((slot, self.body(slot, meter)?)))
    }

    /// What one of its entities sees, if it has a filter.
    pub(super) fn visible(&self, slot: u32, now: Time) -> Option<Vec<Shown>> {
        Some(self.script.filter()?.visible(slot, self.world(), now))
    }

    /// Says whether its script lets a person steer.
    pub(super) fn steer(&mut self, heading: [f32; 2], now: Time) -> bool {
        self.script.steer(heading, now)
    }

    /// Takes an update, and returns its stamp if it is a delivery to be measured.
    pub(super) fn receive(&mut self, data: &[u8], hops: u32, meter: &mut Meter) -> Option<Stamp> {
        if let Some(filter) = self.script.filter_mut() {
            filter.hear(data, meter.now);
        }
        self.player.receive(data, hops, meter)
    }

    /// Takes any event but an update.
    pub(super) fn handle(&mut self, event: Event, meter: &mut Meter) {
        self.player.handle(event, self.script.as_mut(), meter);
    }

    /// Despawns its entities, before it leaves.
    pub(super) fn withdraw(&mut self, meter: &mut Meter) {
        if let Some(filter) = self.script.filter_mut() {
            filter.withdraw(&mut self.player, meter);
        }
    }

    /// Starts to play, out of phase with the others, and says when it first acts.
    pub(super) fn begin(&mut self, now: Time) -> Time {
        if self.rogue {
            return Time::NEVER;
        }
        self.next_tick = now + self.script.period().mul_f64(self.random.random());
        self.next_lookup = now + LOOKUP_PERIOD.mul_f64(self.random.random());
        self.next_tick.min(self.next_lookup)
    }

    pub(super) fn start_gauge(&mut self, now: Time) {
        self.gauge = (!self.rogue).then(|| (now, Gauge::start(self.world())));
    }

    pub(super) fn read_gauge(&mut self, meter: &mut Meter) {
        if let Some((since, gauge)) = self.gauge.take() {
            gauge.read_after(meter.now - since, self.world(), &mut meter.tally);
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
            self.next_tick = next_period(self.next_tick, self.script.period(), now);
        }
        if self.next_lookup <= now {
            self.player.look_up(self.random.random::<u128>().into(), meter);
            self.next_lookup = next_period(self.next_lookup, LOOKUP_PERIOD, now);
        }
        Some(self.next_tick.min(self.next_lookup))
    }
}

/// When a periodic timer fires next. One that has fallen behind skips periods, and keeps its phase.
pub(super) fn next_period(due: Time, period: Duration, now: Time) -> Time {
    let missed = (now - due).as_micros() / period.as_micros().max(1);
    due + period.saturating_mul(u32::try_from(missed + 1).unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::fixture::{at, seconds};

    #[test]
    fn a_late_timer_skips_periods_and_keeps_its_phase() {
        let next = [1, 10, 11, 35].map(|now| next_period(at(1), seconds(10), at(now)));
        assert_eq!(next, [11, 11, 21, 41].map(at));
    }
}
