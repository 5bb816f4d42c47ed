//! The figures that a report shows, and their fields in its JSON.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::measure::{Count, Histogram, Metric, Tally};

const COUNTS: &[(Count, &str)] = &[
    (Count::Expected, "delivery.expected"),
    (Count::Delivered, "delivery.delivered"),
    (Count::Duplicates, "delivery.duplicates"),
    (Count::Gaps, "delivery.gaps"),
    (Count::Refused, "delivery.refused"),
    (Count::Lookups, "routing.lookups"),
    (Count::LookupsLost, "routing.lost"),
    (Count::Misdelivered, "routing.misdelivered"),
    (Count::Acknowledged, "objects.acknowledged"),
    (Count::Provisional, "objects.provisional"),
    (Count::WritesLost, "objects.lost"),
    (Count::LostWithSurvivor, "objects.lost_with_survivor"),
    (Count::Conflicts, "objects.conflicts"),
    (Count::WronglyAdopted, "view.wrongly_adopted"),
    (Count::EventDeliveries, "events.deliveries"),
    (Count::EventMessages, "events.messages"),
    (Count::EventBytes, "events.bytes"),
    (Count::EventsRefused, "events.refused"),
    (Count::Steps, "events.steps"),
    (Count::StepsMissed, "events.missed"),
    (Count::StepsRepeated, "events.duplicates"),
    (Count::Members, "network.members"),
    (Count::Guests, "network.guests"),
    (Count::Dropped, "dropped.messages"),
    (Count::EventsDropped, "dropped.events"),
    (Count::Malformed, "dropped.malformed"),
    (Count::DroppedByRogues, "rogues.dropped"),
];

/// Each is the first count over the second.
const RATIOS: &[(Count, Count, &str)] = &[
    (Count::Delivered, Count::Expected, "delivery.share"),
    (Count::Matching, Count::Observations, "interest.of_interest"),
    (Count::Seen, Count::Due, "interest.seen"),
    (Count::Ghosts, Count::Observations, "interest.ghosts"),
    (Count::LastingGhosts, Count::Observations, "interest.lasting_ghosts"),
    (Count::NearMissing, Count::Near, "view.near_missing"),
    (Count::ShotsUnseen, Count::ShotsDue, "view.never_seen"),
];

/// How long the world took to be whole after a crash or a partition.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recovery {
    /// In seconds.
    After(f64),
    /// Not before the run was over.
    Never,
}

pub(super) struct Figures {
    tally: Tally,
    recovery: Option<Recovery>,
}

impl Figures {
    pub(super) fn new(mut tally: Tally, recovery: Option<Recovery>) -> Self {
        // It is there to be compared, which only holds over the same deliveries.
        if tally.spreads[Metric::DirectLatency].count() != tally.spreads[Metric::Latency].count() {
            tally.spreads[Metric::DirectLatency] = Histogram::default();
        }
        Self { tally, recovery }
    }

    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    pub(super) fn recovery(&self) -> Option<Recovery> {
        self.recovery
    }

    /// The mean, median, 99th percentile and maximum of each metric with samples, in its own unit.
    pub(super) fn spreads(&self) -> impl Iterator<Item = (Metric, [f64; 4])> {
        self.tally.spreads.iter().map(|(metric, histogram)| {
            let [p50, p99] = [0.5, 0.99].map(|share| histogram.quantile(share) as f64);
            let recorded = [histogram.mean(), p50, p99, histogram.max() as f64];
            (metric, recorded.map(|value| value / metric.scale() as f64))
        })
    }

    pub(super) fn relayed_links(&self) -> Option<u64> {
        self.tally.get(Count::RelayedEnds).map(|ends| ends.div_ceil(2))
    }

    /// The kbit/s that a peer has sent on average, and that the busiest has.
    pub(super) fn uplink_kbit(&self) -> Option<[f64; 2]> {
        let (_, [mean, .., max]) = self.spreads().find(|&(it, _)| it == Metric::BytesOut)?;
        Some([mean, max].map(|bytes| bytes * 8.0 / 1000.0))
    }

    pub(super) fn route_stretch(&self) -> Option<f64> {
        self.tally.ratio(Count::LookupDelay, Count::LookupDirectDelay)
    }

    /// Each figure that is known, by its dotted field.
    pub(super) fn fields(&self) -> Vec<(String, Value)> {
        let mut fields = Vec::new();
        let mut add = |field: &str, value: Option<Value>| {
            fields.extend(value.map(|value| (field.to_owned(), value)));
        };
        for (metric, spread) in self.spreads() {
            for (name, value) in ["mean", "p50", "p99", "max"].into_iter().zip(spread) {
                add(&format!("{}.{name}", metric.field()), Some(value.into()));
            }
        }
        for &(count, field) in COUNTS {
            add(field, self.tally.get(count).map(Value::from));
        }
        for &(count, over, field) in RATIOS {
            add(field, self.tally.ratio(count, over).map(Value::from));
        }
        add("network.relayed_links", self.relayed_links().map(Value::from));
        add("uplink_kbit_s.mean", self.uplink_kbit().map(|[mean, _]| mean.into()));
        add("uplink_kbit_s.max", self.uplink_kbit().map(|[_, max]| max.into()));
        add("route_stretch", self.route_stretch().map(Value::from));
        let recovery = self.recovery.map(|recovery| match recovery {
            Recovery::After(seconds) => seconds.into(),
            Recovery::Never => Value::Null,
        });
        add("recovery_s", recovery);
        fields
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_unknown_or_cannot_be_compared_has_no_field() {
        let mut tally = Tally::default();
        [1000, 1000].into_iter().for_each(|micros| tally.spreads[Metric::Latency].record(micros));
        tally.spreads[Metric::DirectLatency].record(1000);
        tally.add(Count::Expected, 0);
        tally.add(Count::RelayedEnds, 3);
        let fields = Figures::new(tally, Some(Recovery::Never)).fields();
        let expected = json!({
            "latency_ms.mean": 1.0, "latency_ms.p50": 1.0, "latency_ms.p99": 1.0,
            "latency_ms.max": 1.0, "delivery.expected": 0, "network.relayed_links": 2,
            "recovery_s": null,
        });
        assert_eq!(Value::from_iter(fields), expected);
    }
}
