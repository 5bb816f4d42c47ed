//! All that a run measured, in a form that adds up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Spreads;

/// Something that is counted over the play.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Count {
    Expected,
    Delivered,
    Duplicates,
    Gaps,
    /// Updates that were not published, because the peer was busy.
    Refused,
    Lookups,
    LookupsLost,
    Misdelivered,
    /// The microseconds that lookups took to their owners.
    LookupDelay,
    /// The microseconds that they would have taken over a direct link.
    LookupDirectDelay,
    Acknowledged,
    WritesLost,
    LostWithSurvivor,
    Conflicts,
    Dropped,
    Malformed,
    EventsDropped,
}

/// Histograms and counts. A count that nobody could take is absent, which is not the same as zero.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) spreads: Spreads,
    counts: BTreeMap<Count, u64>,
}

impl Tally {
    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        let total = self.counts.entry(count).or_default();
        *total = total.saturating_add(amount);
    }

    pub(crate) fn get(&self, count: Count) -> Option<u64> {
        self.counts.get(&count).copied()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        // A verdict on some of the lookups or writes would pass for one on all of them.
        let verdicts = [
            (Count::Misdelivered, Count::Lookups),
            (Count::WritesLost, Count::Acknowledged),
            (Count::LostWithSurvivor, Count::Acknowledged),
        ];
        let partial = verdicts.map(|(verdict, subject)| {
            let lacks = |tally: &Self| tally.get(subject).is_some() && tally.get(verdict).is_none();
            (lacks(self) || lacks(other)).then_some(verdict)
        });
        for (metric, histogram) in other.spreads.iter() {
            self.spreads[metric].merge(histogram);
        }
        for (&count, &amount) in &other.counts {
            self.add(count, amount);
        }
        self.counts.retain(|&count, _| !partial.contains(&Some(count)));
    }
}
