//! The peers' counters and links in the Prometheus text format.
//!
//! `prometheus-client` writes only OpenMetrics, which names counters differently.

use palmier::{Counters, LinkStatus, Role, Status, World};

/// The most links that have series of their own.
const MAX_LINKS: usize = 4096;

/// A name after `palmier_`, its help, and its value. The name of a counter ends in `_total`.
type Family<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const COUNTERS: &[Family<Counters, u64>] = &[
    ("packets_received_total", "Packets that carried a message.", |it| it.packets),
    ("messages_received_total", "Messages of all kinds.", |it| it.messages),
    ("upkeep_messages_received_total", "Messages that keep up links, the ring and trees.", |it| it.upkeep_messages),
    ("updates_received_total", "Messages to groups, to deliver or to pass on.", |it| it.updates),
    ("member_updates_received_total", "Messages to the peer's own groups.", |it| it.member_updates),
    ("event_deliveries_total", "Events that came for the peer's listeners.", |it| it.event_deliveries),
    ("event_messages_received_total", "Messages that carry or manage events.", |it| it.event_messages),
    ("event_received_bytes_total", "Bytes of messages that carry or manage events.", |it| it.event_bytes),
    ("wire_packets_received_total", "IP packets of all kinds.", |it| it.wire_packets),
    ("wire_sent_bytes_total", "Bytes of the IP packets sent.", |it| it.bytes_out),
    ("messages_dropped_total", "Messages and links given up at a limit.", |it| it.dropped),
    ("messages_replaced_total", "Messages not sent because a newer one came.", |it| it.replaced),
    ("messages_malformed_total", "Messages that were not the protocol.", |it| it.malformed),
    ("messages_forged_total", "Messages and contacts with a false signature.", |it| it.forged),
    ("peers_shunned_total", "Peers cut off for sending too much or nonsense.", |it| it.shunned),
    ("events_dropped_total", "Events that the program did not read in time.", |it| it.dropped_unread),
];

const GAUGES: &[Family<Status, usize>] = &[
    ("joined", "1 while the peer is in the world.", |it| it.joined.into()),
    ("guest", "1 while it plays through members.", |it| (it.role == Role::Guest).into()),
    ("connections", "Open connections.", |it| it.connections),
    ("relayed_links", "Links that go through a relay.", |it| it.relayed_links),
    ("leaf_set_peers", "Peers in the leaf set.", |it| it.leaf_set.len()),
    ("groups", "Trees that the peer is in.", |it| it.groups),
    ("hosted_guests", "Guests that play through the peer.", |it| it.guests),
];

#[rustfmt::skip]
const LINKS: &[Family<LinkStatus, Option<f64>>] = &[
    ("link_round_trip_seconds", "The smoothed round trip.", |it| Some(it.round_trip?.as_secs_f64())),
    ("link_received_bytes_total", "Bytes of messages received.", |it| Some(it.bytes_in as f64)),
    ("link_sent_bytes_total", "Bytes of messages sent.", |it| Some(it.bytes_out as f64)),
    ("link_packets_sent_total", "QUIC packets sent.", |it| Some(it.loss?.sent as f64)),
    ("link_packets_lost_total", "QUIC packets sent and lost.", |it| Some(it.loss?.lost as f64)),
];

pub(super) fn render(name: &str, worlds: &[&World]) -> String {
    let (mut counters, mut statuses, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for world in worlds {
        let peer = format!("peer=\"{}\"", world.id());
        let own = world.links().into_iter().take(MAX_LINKS - links.len());
        links.extend(own.map(|link| (format!("{peer},remote=\"{}\"", link.peer), link)));
        counters.push((peer.clone(), world.counters()));
        statuses.push((peer, world.status()));
    }
    let info = format!("world=\"{}\",version=\"{}\"", escape(name), env!("CARGO_PKG_VERSION"));
    let mut text = family("info", "The world and the release.", &[(info, ())], |()| Some(1.0));
    for (name, help, read) in COUNTERS {
        text += &family(name, help, &counters, |it| Some(read(it) as f64));
    }
    for (name, help, read) in GAUGES {
        text += &family(name, help, &statuses, |it| Some(read(it) as f64));
    }
    for (name, help, read) in LINKS {
        text += &family(name, help, &links, read);
    }
    text
}

fn family<T>(
    name: &str,
    help: &str,
    series: &[(String, T)],
    read: impl Fn(&T) -> Option<f64>,
) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut text = format!("# HELP palmier_{name} {help}\n# TYPE palmier_{name} {kind}\n");
    let line =
        |(labels, it): &(String, T)| Some(format!("palmier_{name}{{{labels}}} {}\n", read(it)?));
    text.extend(series.iter().filter_map(line));
    text
}

/// The format has escapes for three characters. Other controls could still steer a terminal.
fn escape(label: &str) -> String {
    let escaped = label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    escaped.replace(char::is_control, "\u{fffd}")
}
