//! All that a run measured, in a form that adds up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Metric, Spreads, gauge::Reading};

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
    /// Those of them that a branch confirmed.
    Provisional,
    WritesLost,
    LostWithSurvivor,
    Conflicts,
    /// Observers, summed over the samples. The next five are sums over these observations.
    Observations,
    /// Entities that match the observer's interest.
    Matching,
    /// Those that have matched for over a second, and those of them that are shown.
    Due,
    Seen,
    /// Shown entities that have not matched for 5 s, and those of them that were shown all that time.
    Ghosts,
    LastingGhosts,
    /// Near walkers, summed over the players' frames, and those of them that were not shown.
    Near,
    NearMissing,
    /// Projectiles, once for each player that should see them, and those that it never did.
    ShotsDue,
    ShotsUnseen,
    WronglyAdopted,
    EventDeliveries,
    EventMessages,
    EventBytes,
    /// Events and launches that a peer did not take, or that failed.
    EventsRefused,
    /// Steps of actions, once for each peer that they touched, and those of them that it never heard.
    Steps,
    StepsMissed,
    /// Steps that a peer heard again.
    StepsRepeated,
    Members,
    Guests,
    /// Each relayed link is counted by both of its peers.
    RelayedEnds,
    Dropped,
    Malformed,
    EventsDropped,
    DroppedByRogues,
}

/// Histograms and counts. A count that nobody could take is absent, which is not the same as zero.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) spreads: Spreads,
    counts: BTreeMap<Count, u64>,
    pub(crate) peers: Vec<Reading>,
}

impl Tally {
    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        let total = self.counts.entry(count).or_default();
        *total = total.saturating_add(amount);
    }

    pub(crate) fn record_metres(&mut self, metric: Metric, metres: f64) {
        self.spreads[metric].record((metres * metric.scale() as f64).round() as u64);
    }

    pub(crate) fn get(&self, count: Count) -> Option<u64> {
        self.counts.get(&count).copied()
    }

    /// One count over another, unless that is absent or zero.
    pub(crate) fn ratio(&self, count: Count, over: Count) -> Option<f64> {
        let whole = self.get(over).filter(|&whole| whole > 0)?;
        Some(self.get(count)? as f64 / whole as f64)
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
        self.peers.extend_from_slice(&other.peers);
        self.counts.retain(|&count, _| !partial.contains(&Some(count)));
    }
}
