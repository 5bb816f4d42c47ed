//! The peers' counters and links in the Prometheus text format.

use std::fmt;

use palmier::{Counters, LinkStatus, Role, Status, World};
use prometheus_client::{
    encoding::{EncodeGaugeValue, EncodeMetric, MetricEncoder, text::encode_registry},
    metrics::MetricType,
    registry::{Metric, Registry},
};

/// The most links that have series of their own.
const MAX_LINKS: usize = 4096;

/// A name after `palmier_`, its help, and its value. The name of a counter ends in `_total`.
type Definition<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const COUNTERS: &[Definition<Counters, u64>] = &[
    ("packets_received_total", "Packets that carried a message", |it| it.packets),
    ("messages_received_total", "Messages of all kinds", |it| it.messages),
    ("upkeep_messages_received_total", "Messages that keep up links, the ring and trees", |it| it.upkeep_messages),
    ("updates_received_total", "Messages to groups, to deliver or to pass on", |it| it.updates),
    ("member_updates_received_total", "Messages to the peer's own groups", |it| it.member_updates),
    ("event_deliveries_total", "Events that came for the peer's listeners", |it| it.event_deliveries),
    ("event_messages_received_total", "Messages that carry or manage events", |it| it.event_messages),
    ("event_received_bytes_total", "Bytes of messages that carry or manage events", |it| it.event_bytes),
    ("wire_packets_received_total", "IP packets of all kinds", |it| it.wire_packets),
    ("wire_sent_bytes_total", "Bytes of the IP packets sent", |it| it.bytes_out),
    ("messages_dropped_total", "Messages and links given up at a limit", |it| it.dropped),
    ("messages_replaced_total", "Messages not sent because a newer one came", |it| it.replaced),
    ("messages_malformed_total", "Messages that were not the protocol", |it| it.malformed),
    ("messages_forged_total", "Messages and contacts with a false signature", |it| it.forged),
    ("peers_shunned_total", "Peers cut off for sending too much or nonsense", |it| it.shunned),
    ("events_dropped_total", "Events that the program did not read in time", |it| it.dropped_unread),
];

const GAUGES: &[Definition<Status, usize>] = &[
    ("joined", "1 while the peer is in the world", |it| it.joined.into()),
    ("guest", "1 while it plays through members", |it| (it.role == Role::Guest).into()),
    ("connections", "Open connections", |it| it.connections),
    ("relayed_links", "Links that go through a relay", |it| it.relayed_links),
    ("leaf_set_peers", "Peers in the leaf set", |it| it.leaf_set.len()),
    ("groups", "Trees that the peer is in", |it| it.groups),
    ("hosted_guests", "Guests that play through the peer", |it| it.guests),
];

#[rustfmt::skip]
const LINKS: &[Definition<LinkStatus, Option<f64>>] = &[
    ("link_round_trip_seconds", "The smoothed round trip", |it| Some(it.round_trip?.as_secs_f64())),
    ("link_received_bytes_total", "Bytes of messages received", |it| Some(it.bytes_in as f64)),
    ("link_sent_bytes_total", "Bytes of messages sent", |it| Some(it.bytes_out as f64)),
    ("link_packets_sent_total", "QUIC packets sent", |it| Some(it.loss?.sent as f64)),
    ("link_packets_lost_total", "QUIC packets sent and lost", |it| Some(it.loss?.lost as f64)),
];

type Labels = Vec<(&'static str, String)>;

/// The series of one name, as they were read.
#[derive(Debug)]
struct Family<V> {
    kind: MetricType,
    series: Vec<(Labels, V)>,
}

impl<V: EncodeGaugeValue> EncodeMetric for Family<V> {
    /// `encode_counter` writes OpenMetrics, where the `TYPE` line lacks the series' `_total`. In the
    /// Prometheus format a counter's series look like a gauge's.
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        (self.series.iter())
            .try_for_each(|(labels, value)| encoder.encode_family(labels)?.encode_gauge(value))
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }
}

pub(super) fn render(name: &str, worlds: &[&World]) -> String {
    let (mut counters, mut statuses, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for world in worlds {
        let peer = ("peer", world.id().to_string());
        let own = world.links().into_iter().take(MAX_LINKS - links.len());
        links.extend(own.map(|link| (vec![peer.clone(), ("remote", link.peer.to_string())], link)));
        counters.push((vec![peer.clone()], world.counters()));
        statuses.push((vec![peer], world.status()));
    }
    // The format escapes a newline. Other control characters could steer a terminal.
    let name = name.replace(|it: char| it.is_control() && it != '\n', "\u{fffd}");
    let info = [(vec![("world", name), ("version", env!("CARGO_PKG_VERSION").into())], ())];

    let mut registry = Registry::with_prefix("palmier");
    register(&mut registry, "info", "The world and the release", &info, |()| Some(1_u64));
    for (name, help, read) in COUNTERS {
        register(&mut registry, name, help, &counters, |it| Some(read(it)));
    }
    for (name, help, read) in GAUGES {
        register(&mut registry, name, help, &statuses, |it| Some(read(it)));
    }
    for (name, help, read) in LINKS {
        register(&mut registry, name, help, &links, read);
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, &registry);
    text
}

fn register<T, V>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    sources: &[(Labels, T)],
    read: impl Fn(&T) -> Option<V>,
) where
    Family<V>: Metric,
{
    let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
    let series = sources.iter().filter_map(|(labels, it)| Some((labels.clone(), read(it)?)));
    registry.register(name, help, Family { kind, series: series.collect() });
}
