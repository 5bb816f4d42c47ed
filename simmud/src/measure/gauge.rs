//! A peer's traffic over a stretch of time.

use std::time::Duration;

use palmier::{Counters, Role, Time, World};
use serde::{Deserialize, Serialize};

use super::{Count, Metric, Tally};

/// A shorter stretch says nothing about a rate.
const SHORTEST: Duration = Duration::from_secs(1);

/// Counts how a peer takes part at this moment.
pub(crate) fn count_role(world: &World, tally: &mut Tally) {
    let status = world.status();
    for (count, role) in [(Count::Members, Role::Member), (Count::Guests, Role::Guest)] {
        tally.add(count, u64::from(status.joined && status.role == role));
    }
    tally.add(Count::RelayedEnds, status.relayed_links as u64);
}

/// What is read of each peer, in the order in which a [`Reading`] saves it.
const READ: [Metric; 8] = [
    Metric::Connections,
    Metric::SubscriberPositions,
    Metric::Positions,
    Metric::Messages,
    Metric::UpkeepMessages,
    Metric::Packets,
    Metric::WirePackets,
    Metric::BytesOut,
];

/// One peer's own part of the spreads.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) id: String,
    values: Vec<u64>,
}

impl Reading {
    pub(crate) fn figures(&self) -> impl Iterator<Item = (Metric, f64)> {
        READ.into_iter()
            .zip(&self.values)
            .map(|(it, &value)| (it, value as f64 / it.scale() as f64))
    }
}

/// A peer's counters at the start of a stretch.
pub(crate) struct Gauge {
    since: Time,
    start: Counters,
}

impl Gauge {
    pub(crate) fn start(world: &World) -> Self {
        Self { since: world.now(), start: world.counters() }
    }

    /// Adds the peer's rates since the start to `tally`.
    pub(crate) fn read(&self, world: &World, tally: &mut Tally) {
        self.read_after(world.now() - self.since, world, tally);
    }

    /// The same for one who knows the true `span`, from which the peer's clock may drift.
    pub(crate) fn read_after(&self, span: Duration, world: &World, tally: &mut Tally) {
        let end = world.counters();
        let growth = |counter: fn(&Counters) -> u64| counter(&end) - counter(&self.start);
        tally.add(Count::Dropped, growth(|c| c.dropped));
        tally.add(Count::Malformed, growth(|c| c.malformed));
        tally.add(Count::EventsDropped, growth(|c| c.dropped_unread));
        let mut values = vec![world.status().connections as u64];
        if span >= SHORTEST {
            let amounts = [
                growth(|c| c.member_updates),
                growth(|c| c.updates),
                growth(|c| c.messages),
                growth(|c| c.upkeep_messages),
                growth(|c| c.packets),
                growth(|c| c.wire_packets),
                growth(|c| c.bytes_out),
            ];
            let rate = |(metric, amount): (&Metric, u64)| {
                amount as f64 * metric.scale() as f64 / span.as_secs_f64()
            };
            values.extend(READ[1..].iter().zip(amounts).map(|it| rate(it).round() as u64));
        }
        READ.into_iter()
            .zip(&values)
            .for_each(|(metric, &value)| tally.spreads[metric].record(value));
        tally.peers.push(Reading { id: world.id().to_string(), values });
    }

    /// One line on the mean rates of some peers. Their gauges start again.
    pub(crate) fn line<'a>(peers: impl Iterator<Item = (&'a mut Self, &'a World)>) -> String {
        let mut tally = Tally::default();
        for (gauge, world) in peers {
            gauge.read(world, &mut tally);
            *gauge = Self::start(world);
        }
        let mean = |metric: Metric| tally.spreads[metric].mean() / metric.scale() as f64;
        format!(
            "a peer a second: {:.1} positions, {:.1} messages and {:.1} packets in, {:.0} bytes \
             out; {:.0} connections",
            mean(Metric::Positions),
            mean(Metric::Messages),
            mean(Metric::WirePackets),
            mean(Metric::BytesOut),
            mean(Metric::Connections),
        )
    }
}
