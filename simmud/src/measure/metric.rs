//! The quantities that are reported as spreads.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};

use super::Histogram;

/// Declares each metric once, with its field in the report, its label in the table, and the number
/// of recorded units in one reported unit.
macro_rules! metrics {
    ($($name:ident: $field:literal, $label:literal, $scale:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub(crate) enum Metric {
            $(#[serde(rename = $field)] $name,)*
        }

        impl Metric {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn field(self) -> &'static str {
                match self { $(Self::$name => $field,)* }
            }

            pub(crate) fn label(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }

            pub(crate) fn scale(self) -> u64 {
                match self { $(Self::$name => $scale,)* }
            }
        }
    };
}

metrics! {
    RouteHops: "hops.route", "Hops of a lookup", 1;
    TreeHops: "hops.tree", "Hops of an update", 1;
    Latency: "latency_ms", "Latency of an update, ms", 1000;
    DirectLatency: "direct_latency_ms", "  over a direct link, ms", 1000;
    Subscribe: "subscribe_ms", "Time to subscribe, ms", 1000;
    Error: "interest.error", "Error of a position, m", 1000;
    ViewError: "view.error", "Error of a walker, m", 1000;
    NearError: "view.near_error", "  of a near one, m", 1000;
    NearOffPath: "view.near_off_path", "  off its path, m", 1000;
    NearLag: "view.near_lag_ms", "  behind on its path, ms", 1000;
    StateDelay: "view.state_ms", "Delay of a near state, ms", 1000;
    FirstSeen: "view.first_seen_ms", "Time to see a shot, ms", 1000;
    ClockError: "clock_error_ms", "Difference of clocks, ms", 1000;
    Connections: "connections", "Connections of a peer", 1;
    SubscriberPositions: "per_peer_s.subscriber_positions", "Own region's positions in/s", 1000;
    Positions: "per_peer_s.positions", "All positions in/s", 1000;
    Messages: "per_peer_s.messages", "Messages in/s", 1000;
    UpkeepMessages: "per_peer_s.upkeep_messages", "  for upkeep", 1000;
    Packets: "per_peer_s.packets", "Packets with messages in/s", 1000;
    WirePackets: "per_peer_s.wire_packets", "All packets in/s", 1000;
    BytesOut: "per_peer_s.bytes_out", "Bytes out/s", 1000;
}

type Saved = BTreeMap<Metric, Histogram>;

/// One histogram for each metric, shared by all players of a process.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Saved", from = "Saved")]
pub(crate) struct Spreads([Histogram; Metric::ALL.len()]);

impl Spreads {
    /// The metrics that have samples.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Metric, &Histogram)> {
        Metric::ALL.iter().copied().zip(&self.0).filter(|(_, histogram)| histogram.count() > 0)
    }
}

impl Index<Metric> for Spreads {
    type Output = Histogram;

    fn index(&self, metric: Metric) -> &Histogram {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Spreads {
    fn index_mut(&mut self, metric: Metric) -> &mut Histogram {
        &mut self.0[metric as usize]
    }
}

impl From<Spreads> for Saved {
    fn from(spreads: Spreads) -> Self {
        spreads.iter().map(|(metric, histogram)| (metric, histogram.clone())).collect()
    }
}

impl From<Saved> for Spreads {
    fn from(saved: Saved) -> Self {
        let mut spreads = Self::default();
        for (metric, histogram) in saved {
            spreads[metric] = histogram;
        }
        spreads
    }
}
