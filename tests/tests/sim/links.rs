//! Direct messages: their limits, their order of urgency, and the links that carry them.

use bytes::Bytes;
use palmier_overlay::{
    Class, Config, DialError, MAX_DIRECT, Notice, Parcel, Time, Watch,
    driver::{LinkEvent, MAX_PACKET, Node},
    sim::{Delays, Faults, Peer},
};

use crate::{
    decoders::{Outbox, contact, node},
    ring::{MILLISECOND, Recorder, Ring, SECOND, leaves},
};

pub(crate) const ORDINARY: Class = Class::Ordinary { slot: 0 };

/// Two peers 20 ms apart.
pub(crate) fn pair(upload: Option<u64>) -> (Ring, Peer, Peer) {
    let mut config = Config::default();
    config.upload = upload;
    let mut ring = Ring::empty(1, config, Delays::fixed(20 * MILLISECOND)).grown(2);
    ring.run(SECOND);
    let peers = ring.peers();
    (ring, peers[0], peers[1])
}

/// A message that differs from those with other numbers, and from one place in it to the next.
pub(crate) fn numbered(number: usize, size: usize) -> Bytes {
    let filler = (0..).map(|place: usize| (place % 251) as u8);
    (number as u32).to_be_bytes().into_iter().chain(filler).take(size).collect()
}

/// A ring, and two peers in it that have no link.
pub(crate) fn strangers() -> (Ring, Peer, Peer) {
    let mut ring = Ring::of(80, 1, leaves(8));
    ring.run(30 * SECOND);
    let from = ring.peers()[0];
    let unlinked = |&to: &Peer| !ring.view(from, |_, overlay| overlay.is_linked(ring.sim.id(to)));
    let to = ring.peers().into_iter().skip(1).find(unlinked).unwrap();
    (ring, from, to)
}

#[test]
fn direct_messages_of_every_size_arrive_whole_and_in_order() {
    let (mut ring, a, b) = pair(None);
    let edge = MAX_PACKET - 16..MAX_PACKET + 2;
    let sizes = [0, 1, 1200].into_iter().chain(edge).chain([3 * MAX_PACKET, 5]);
    let messages: Vec<_> = sizes.enumerate().map(|(n, size)| numbered(n, size)).collect();
    messages.iter().for_each(|data| ring.send(a, b, data.clone(), Class::Reliable));
    ring.run(5 * SECOND);
    assert!(ring.inbox(b) == messages);
}

#[test]
fn the_largest_direct_message_arrives_and_a_larger_one_is_refused_on_a_link_that_lives() {
    let (mut ring, a, b) = pair(None);
    let (to, data) = (ring.sim.id(b), Bytes::from(vec![7; MAX_DIRECT]));
    let framing = Parcel::new(1, &data).size() - MAX_DIRECT;
    let send = |size| {
        let parcel = Parcel::new(1, &data.slice(..size - framing));
        ring.nodes[&a].with(|_, overlay| overlay.send(to, &parcel, Class::Reliable))
    };
    assert!(!send(MAX_DIRECT + 1));
    assert!(send(MAX_DIRECT));
    ring.run(20 * SECOND);
    assert!(ring.inbox(b) == [data.slice(framing..)]);
    assert!(!ring.notices(a).contains(&Notice::Lost(to)));
}

#[test]
fn messages_that_are_due_together_share_a_packet() {
    let (mut ring, a, b) = pair(None);
    let packets = |ring: &Ring| ring.view(b, |_, overlay| overlay.counters().packets);
    let before = packets(&ring);
    (0..10).for_each(|number| ring.send(a, b, numbered(number, 40), ORDINARY));
    ring.run(20 * MILLISECOND);
    assert_eq!((ring.inbox(b).len(), packets(&ring) - before), (10, 1));
}

#[test]
fn a_newer_message_takes_the_slot_and_the_place_of_one_that_waits() {
    let (mut ring, a, b) = pair(Some(20_000));
    (0..30).for_each(|number| ring.send(a, b, numbered(number, 1000), ORDINARY));
    ring.run(MILLISECOND);
    for (slot, data) in [(1, "old"), (2, "other"), (0, "plain"), (0, "plain"), (1, "new")] {
        ring.send(a, b, data, Class::Ordinary { slot });
    }
    ring.run(2 * SECOND);
    assert_eq!(ring.inbox(b)[30..], ["new", "other", "plain", "plain"]);
    assert_eq!(ring.view(a, |_, overlay| overlay.counters().replaced), 1);
}

#[test]
fn overload_stays_within_the_budget_and_drops_only_ordinary_messages() {
    const BUDGET: u64 = 20_000;
    let (mut ring, a, b) = pair(Some(BUDGET));
    let mut before = 0;
    for tick in 0..1000 {
        // By then the burst that an idle peer is allowed is spent.
        if tick == 100 {
            before = ring.nodes[&a].traffic().bytes_out;
        }
        ring.send(a, b, numbered(tick, 1000), ORDINARY);
        if tick % 10 == 0 {
            ring.send(a, b, numbered(tick, 100), Class::Reliable);
        }
        ring.run(10 * MILLISECOND);
    }
    let rate = (ring.nodes[&a].traffic().bytes_out - before) / 9;
    assert!((BUDGET * 9 / 10..=BUDGET * 101 / 100).contains(&rate), "{rate} bytes a second");
    ring.run(100 * MILLISECOND);
    let reliable: Vec<_> = ring.inbox(b).into_iter().filter(|data| data.len() == 100).collect();
    assert_eq!(reliable, (0..100).map(|n| numbered(10 * n, 100)).collect::<Vec<_>>());
    ring.run(3 * SECOND);
    let dropped = ring.view(a, |_, overlay| overlay.counters().dropped) as usize;
    assert_eq!(ring.inbox(b).len() + dropped, 1100);
    assert!(ring.is_one_ring(&[a, b]));
}

#[test]
fn upkeep_goes_before_reliable_messages_and_those_before_ordinary_ones() {
    let (mut ring, a, b) = pair(Some(20_000));
    for (data, class) in
        [("third", ORDINARY), ("second", Class::Reliable), ("first", Class::Upkeep)]
    {
        ring.send(a, b, data, class);
    }
    ring.run(SECOND);
    assert_eq!(ring.inbox(b), ["first", "second", "third"]);
}

#[test]
fn upkeep_overtakes_a_large_message_on_a_thin_link() {
    let (mut ring, a, b) = pair(Some(20_000));
    ring.send(a, b, numbered(0, 200_000), Class::Reliable);
    ring.run(SECOND);
    ring.send(a, b, "urgent", Class::Upkeep);
    ring.run(200 * MILLISECOND);
    assert!(ring.inbox(b) == ["urgent"]);
    ring.until(12 * SECOND, |ring| ring.inbox(b).last() == Some(&numbered(0, 200_000)));
}

#[test]
fn a_stalled_reader_costs_counted_drops_and_harms_nobody_else() {
    let mut ring = Ring::empty(1, leaves(8), Delays::fixed(20 * MILLISECOND)).grown(3);
    let [writer, slow, quick] = ring.peers()[..] else { unreachable!() };
    ring.sim.pause(slow, SECOND);
    for number in 0..1000 {
        for reader in [slow, quick] {
            ring.send(writer, reader, numbered(number, 8000), ORDINARY);
            ring.send(writer, reader, numbered(number, 10), Class::Reliable);
        }
        ring.run(MILLISECOND);
    }
    ring.run(3 * SECOND);
    let dropped = ring.view(writer, |_, overlay| overlay.counters().dropped) as usize;
    assert!(dropped > 0);
    assert_eq!([ring.inbox(quick).len(), ring.inbox(slow).len() + dropped], [2000; 2]);
    assert_eq!(ring.inbox(slow).iter().filter(|data| data.len() == 10).count(), 1000);
}

#[test]
fn a_reader_too_far_behind_loses_its_link_and_both_sides_are_told() {
    let (mut ring, a, b) = pair(None);
    let data = numbered(0, 1024 * 1024);
    (0..50).for_each(|_| ring.send(a, b, data.clone(), Class::Reliable));
    ring.run(SECOND);
    assert_eq!(ring.view(a, |_, overlay| overlay.counters().overflows), 1);
    assert!(ring.notices(a).contains(&Notice::Lost(ring.sim.id(b))));
    assert!(ring.notices(b).contains(&Notice::Lost(ring.sim.id(a))));
    ring.settle(5 * SECOND);
}

#[test]
fn a_link_closes_quietly_once_neither_side_needs_it() {
    let (mut ring, a, b) = strangers();
    let (id_a, id_b) = (ring.sim.id(a), ring.sim.id(b));
    let linked = |ring: &Ring| ring.view(a, |_, overlay| overlay.is_linked(id_b));
    ring.send(a, b, "hello", Class::Reliable);
    ring.nodes[&b].with(|recorder, _| recorder.watched.push((id_a, Watch::Hold)));
    ring.run(120 * SECOND);
    assert!(linked(&ring));
    ring.nodes[&b].with(|recorder, _| recorder.watched.clear());
    ring.until(20 * SECOND, |ring| !linked(ring));
    ring.run(SECOND);
    assert!(!ring.notices(a).contains(&Notice::Lost(id_b)));
    assert!(!ring.notices(b).contains(&Notice::Lost(id_a)));
}

#[test]
fn nothing_reliable_is_lost_to_a_link_that_is_just_closing_or_dialled_from_both_ends() {
    let (mut ring, a, b) = strangers();
    ring.sim.set_faults(Faults { loss: 0.1, ..Faults::default() });
    // Idle links close 8 to 12 s after their last use, so the pauses sweep across that moment.
    for number in 0..150 {
        ring.send(a, b, numbered(number, 4), Class::Reliable);
        ring.run(MILLISECOND * (number as u32 % 5 * 40));
        ring.send(b, a, numbered(number, 4), Class::Reliable);
        ring.run(8 * SECOND + 29 * MILLISECOND * number as u32);
    }
    let expected: Vec<_> = (0..150).map(|number| numbered(number, 4)).collect();
    assert_eq!([ring.inbox(a), ring.inbox(b)], [expected.clone(), expected]);
}

#[test]
fn the_death_of_a_busy_watched_peer_is_noticed_within_two_seconds() {
    let (mut ring, a, b) = strangers();
    let id = ring.sim.id(b);
    ring.nodes[&a].with(|recorder, _| recorder.watched.push((id, Watch::Close)));
    for _ in 0..50 {
        ring.send(b, a, "tick", ORDINARY);
        ring.run(100 * MILLISECOND);
    }
    ring.crash(b);
    ring.until(SECOND, |ring| ring.notices(a).contains(&Notice::Suspected(id)));
    ring.until(1200 * MILLISECOND, |ring| ring.notices(a).contains(&Notice::Lost(id)));
}

#[test]
fn a_dial_that_fails_ends_its_own_link_and_no_later_one() {
    let (mut node, peer) = (node(true), contact(7));
    let [old, new] = [0, 5].map(|second| {
        let mut outbox = Outbox::default();
        node.set_time(Time::ZERO + SECOND * second);
        node.on_deadline();
        node.with(|_, overlay| overlay.connect(&peer));
        node.flush(&mut outbox);
        assert_eq!(outbox.dialled(), std::slice::from_ref(&peer));
        LinkEvent::DialFailed(outbox.dials.remove(0), DialError::Unreachable("no answer".into()))
    });
    let is_opening =
        |node: &mut Node<Recorder>| node.with(|_, overlay| overlay.contact_of(peer.id()).is_some());
    node.on_link(old);
    assert!(is_opening(&mut node));
    node.on_link(new);
    assert!(!is_opening(&mut node));
}
