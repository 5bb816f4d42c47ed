//! A peer's traffic over a stretch of time.

use std::time::Duration;

use palmier::{Counters, Time, World};

use super::{Count, Metric, Tally};

/// A shorter stretch says nothing about a rate.
const SHORTEST: Duration = Duration::from_secs(1);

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
        let end = world.counters();
        let growth = |counter: fn(&Counters) -> u64| counter(&end) - counter(&self.start);
        tally.add(Count::Dropped, growth(|c| c.dropped));
        tally.add(Count::Malformed, growth(|c| c.malformed));
        tally.add(Count::EventsDropped, growth(|c| c.events_dropped));
        tally.spreads[Metric::Connections].record(world.status().connections as u64);

        let span = world.now() - self.since;
        if span < SHORTEST {
            return;
        }
        for (metric, amount) in [
            (Metric::SubscriberPositions, growth(|c| c.member_updates)),
            (Metric::Positions, growth(|c| c.updates)),
            (Metric::Messages, growth(|c| c.messages)),
            (Metric::UpkeepMessages, growth(|c| c.upkeep_messages)),
            (Metric::Packets, growth(|c| c.packets)),
            (Metric::WirePackets, growth(|c| c.wire_packets)),
            (Metric::BytesOut, growth(|c| c.bytes_out)),
        ] {
            let rate = amount as f64 * metric.scale() as f64 / span.as_secs_f64();
            tally.spreads[metric].record(rate.round() as u64);
        }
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
