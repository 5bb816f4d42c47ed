//! A report as one JSON object.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FORMAT, Recovery, Report, route_stretch, spread};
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
    (Count::WritesLost, "objects.lost"),
    (Count::LostWithSurvivor, "objects.lost_with_survivor"),
    (Count::Conflicts, "objects.conflicts"),
    (Count::Dropped, "dropped.messages"),
    (Count::EventsDropped, "dropped.events"),
    (Count::Malformed, "dropped.malformed"),
];

impl Report {
    /// One line.
    pub(crate) fn to_json(&self) -> Result<String> {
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
        if let Some(stretch) = route_stretch(&tally) {
            set("route_stretch", stretch.into());
        }
        match self.raw.recovery {
            Some(Recovery::After(seconds)) => set("recovery_s", seconds.into()),
            Some(Recovery::Never) => set("recovery_s", Value::Null),
            None => {}
        }
        Ok(format!("{object}\n"))
    }

    pub(super) fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "a JSON object")]
        struct Head {
            format: u64,
        }

        // Some editors begin a file with a byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        ensure!(!text.trim().is_empty(), "it is empty");
        let Head { format } = serde_json::from_str(text)
            .context("it is not a report as --out saves it or --json prints it")?;
        ensure!(format == FORMAT, "it has format {format}, and this version reads format {FORMAT}");
        serde_json::from_str(text).context("it is damaged")
    }
}
