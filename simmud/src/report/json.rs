//! A report as one JSON object.

use anyhow::Result;
use serde_json::{Value, json};

use super::{FORMAT, Recovery, Report, relayed_links, route_stretch, spread};
use crate::measure::Count;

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
];

/// Each is the first count over the second.
const RATIOS: &[(Count, Count, &str)] = &[
    (Count::Delivered, Count::Expected, "delivery.share"),
    (Count::Matching, Count::Observations, "interest.of_interest"),
    (Count::Seen, Count::Due, "interest.seen"),
    (Count::Ghosts, Count::Observations, "interest.ghosts"),
    (Count::LastingGhosts, Count::Observations, "interest.lasting_ghosts"),
];

impl Report {
    /// One line.
    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(format!("{}\n", self.to_value()?))
    }

    pub(super) fn to_value(&self) -> Result<Value> {
        let mut object = serde_json::to_value(self)?;
        let mut set = |field: &str, value: Value| {
            *field.split('.').fold(&mut object, |section, name| &mut section[name]) = value;
        };
        set("format", FORMAT.into());
        let tally = self.figures();
        for (metric, histogram) in tally.spreads.iter() {
            let [mean, p50, p99, max] = spread(metric, histogram);
            set(metric.field(), json!({ "mean": mean, "p50": p50, "p99": p99, "max": max }));
        }
        for &(count, field) in COUNTS {
            if let Some(total) = tally.get(count) {
                set(field, total.into());
            }
        }
        for &(count, over, field) in RATIOS {
            if let Some(ratio) = tally.ratio(count, over) {
                set(field, ratio.into());
            }
        }
        if let Some(links) = relayed_links(&tally) {
            set("network.relayed_links", links.into());
        }
        if let Some(stretch) = route_stretch(&tally) {
            set("route_stretch", stretch.into());
        }
        match self.raw.recovery {
            Some(Recovery::After(seconds)) => set("recovery_s", seconds.into()),
            Some(Recovery::Never) => set("recovery_s", Value::Null),
            None => {}
        }
        Ok(object)
    }

    /// Every figure, by its dotted field.
    pub(super) fn numbers(&self) -> Result<Vec<(String, f64)>> {
        let (mut open, mut numbers) = (vec![(String::new(), self.to_value()?)], Vec::new());
        while let Some((path, value)) = open.pop() {
            match value {
                _ if ["raw", "settings", "format", "seed", "peers"].contains(&path.as_str()) => {}
                Value::Object(fields) => open.extend(fields.into_iter().map(|(name, value)| {
                    (if path.is_empty() { name } else { format!("{path}.{name}") }, value)
                })),
                value => numbers.extend(value.as_f64().map(|number| (path, number))),
            }
        }
        Ok(numbers)
    }
}
