//! The simulator itself: its clock, its faults, and what it charges.

use std::time::Duration;

use palmier_overlay::{
    Class, Config, Notice, Time, Watch,
    driver::quic_model::HANDSHAKE_BYTES,
    sim::{Delays, Faults, Peer},
};

use crate::{
    links::{ORDINARY, numbered, pair, strangers},
    ring::{MILLISECOND, Ring, SECOND, leaves},
};

fn arrivals(ring: &Ring, peer: Peer) -> Vec<Time> {
    ring.view(peer, |recorder, _| recorder.direct.iter().map(|(time, ..)| *time).collect())
}

#[test]
fn a_seed_decides_the_whole_run() {
    let run = |seed| {
        let mut ring = Ring::of(40, seed, leaves(8));
        ring.sim.set_faults(Faults { loss: 0.1, duplication: 0.1, reordering: SECOND / 10 });
        ring.crash(ring.peers()[7]);
        ring.run(30 * SECOND);
        let state = |peer| {
            let view = ring.view(peer, |_, o| (o.counters(), o.table().collect::<Vec<_>>()));
            (view, ring.nodes[&peer].traffic(), ring.notices(peer))
        };
        ring.peers().into_iter().map(state).collect::<Vec<_>>()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn other_settings_meet_the_same_ids_and_delays() {
    let world = |config| {
        let ring = Ring::of(12, 1, config);
        let place = |peer| (ring.sim.id(peer), ring.sim.delay(peer, ring.peers()[0]));
        ring.peers().into_iter().map(place).collect::<Vec<_>>()
    };
    assert_eq!(world(leaves(8)), world(Config::default()));
}

#[test]
fn an_alarm_rings_on_time_or_after_a_pause_and_never_for_the_dead() {
    let (mut ring, a, b) = pair(None);
    let start = ring.sim.now();
    let next = |ring: &mut Ring| {
        let peer = ring.sim.step(start + 100 * SECOND);
        (peer, ring.sim.now() - start)
    };
    ring.sim.alarm(a, start + Duration::from_micros(1_234_567));
    ring.sim.alarm(b, start + SECOND);
    ring.sim.alarm(b, start + 50 * SECOND);
    ring.sim.pause(b, 3 * SECOND);
    assert_eq!(next(&mut ring), (Some(a), Duration::from_micros(1_234_567)));
    assert_eq!(next(&mut ring), (Some(b), 3 * SECOND));
    ring.restart(b, &[a]);
    assert_eq!(next(&mut ring), (None, 100 * SECOND));
}

#[test]
fn a_first_message_waits_for_the_handshake_and_the_greeting() {
    let (mut ring, a, b) = strangers();
    let (start, before) = (ring.sim.now(), ring.nodes[&a].traffic().bytes_out);
    ring.send(a, b, "first", Class::Reliable);
    ring.run(SECOND);
    ring.send(a, b, "second", Class::Reliable);
    ring.run(SECOND);
    let delay = ring.sim.delay(a, b);
    assert_eq!(arrivals(&ring, b), [start + 5 * delay, start + SECOND + delay]);
    assert!(ring.nodes[&a].traffic().bytes_out - before > HANDSHAKE_BYTES as u64);
}

#[test]
fn a_small_message_pays_for_its_headers_and_its_acknowledgement() {
    let (mut ring, a, b) = pair(None);
    let bytes = |ring: &Ring| [a, b].map(|peer| ring.nodes[&peer].traffic().bytes_out);
    let upkeep =
        |ring: &Ring| [a, b].map(|peer| ring.view(peer, |_, o| o.counters().upkeep_messages));
    let earlier: u64 = upkeep(&ring).iter().sum();
    let before: u64 = bytes(&ring).iter().sum();
    // It ends before either dials the other back.
    for number in 0..80 {
        ring.send(a, b, numbered(number, 64), ORDINARY);
        ring.run(250 * MILLISECOND);
    }
    // The message, 6 bytes of framing, 53 of headers, and an acknowledgement of 57.
    let rest = bytes(&ring).iter().sum::<u64>() - before - 80 * 180;
    let upkeep = upkeep(&ring).iter().sum::<u64>() - earlier;
    assert!(rest < 150 * upkeep, "{rest} bytes for {upkeep} of upkeep");
}

#[test]
fn one_acknowledgement_answers_four_packets() {
    let (mut ring, a, b) = pair(None);
    let before = ring.nodes[&b].traffic().packets_out;
    for number in 0..1000 {
        ring.send(a, b, numbered(number, 64), ORDINARY);
        ring.run(MILLISECOND);
    }
    let answers = ring.nodes[&b].traffic().packets_out - before;
    assert!((240..=255).contains(&answers), "{answers}");
}

#[test]
fn faults_lose_repeat_and_reorder_datagrams_but_only_delay_a_stream() {
    let run = |class, faults| {
        let (mut ring, a, b) = pair(None);
        ring.sim.set_faults(faults);
        let start = ring.sim.now();
        for number in 0..2000 {
            ring.send(a, b, numbered(number, 4), class);
            ring.run(10 * MILLISECOND);
        }
        ring.run(5 * SECOND);
        let punctual = |(sent, time): &(u32, Time)| *time - start == (sent + 2) * 10 * MILLISECOND;
        (ring.inbox(b), (0..).zip(arrivals(&ring, b)).filter(punctual).count())
    };
    let (loss, duplication, reordering) = (0.1, 0.1, 50 * MILLISECOND);
    let (lossy, _) = run(ORDINARY, Faults { loss, ..Faults::default() });
    assert!((1750..1850).contains(&lossy.len()) && lossy.is_sorted());
    let (repeated, _) = run(ORDINARY, Faults { duplication, ..Faults::default() });
    assert!((2150..2250).contains(&repeated.len()));
    let (shuffled, _) = run(ORDINARY, Faults { reordering, ..Faults::default() });
    assert!(shuffled.len() == 2000 && !shuffled.is_sorted());

    let (stream, punctual) = run(Class::Reliable, Faults { loss, duplication, reordering });
    assert_eq!(stream, (0..2000).map(|number| numbered(number, 4)).collect::<Vec<_>>());
    // Each lost packet holds up the five or so behind it.
    assert!((600..1500).contains(&punctual), "{punctual} on time");
}

#[test]
fn a_stream_outlasts_a_short_cut_and_datagrams_do_not() {
    let (mut ring, a, b) = pair(None);
    ring.sim.cut(a, b);
    ring.send(a, b, "before", Class::Reliable);
    ring.send(a, b, "lost", ORDINARY);
    ring.send(b, a, "against the cut", ORDINARY);
    ring.run(SECOND / 2);
    assert_eq!([ring.inbox(a).len(), ring.inbox(b).len()], [1, 0]);
    ring.sim.heal();
    ring.send(a, b, "after", Class::Reliable);
    ring.run(SECOND);
    assert_eq!(ring.inbox(b), ["before", "after"]);
}

#[test]
fn a_paused_peer_keeps_only_the_datagrams_that_fit_its_socket() {
    let (mut ring, a, b) = pair(None);
    ring.sim.pause(b, SECOND);
    for number in 0..900 {
        ring.send(a, b, numbered(number, 1000), ORDINARY);
        ring.run(MILLISECOND);
    }
    ring.run(SECOND);
    assert!((100..208).contains(&ring.inbox(b).len()), "{}", ring.inbox(b).len());
}

#[test]
fn the_transport_ends_an_unwatched_connection_to_a_dead_peer_after_a_minute() {
    let (mut ring, a, b) = strangers();
    let id = ring.sim.id(b);
    ring.nodes[&a].with(|recorder, _| recorder.watched.push((id, Watch::Hold)));
    ring.send(a, b, "hello", Class::Reliable);
    ring.run(SECOND);
    ring.crash(b);
    ring.run(55 * SECOND);
    assert!(!ring.notices(a).contains(&Notice::Lost(id)));
    ring.until(15 * SECOND, |ring| ring.notices(a).contains(&Notice::Lost(id)));
}

#[test]
fn all_connections_of_a_peer_share_one_queue_of_100_ms() {
    let mut ring = Ring::empty(1, leaves(8), Delays::fixed(20 * MILLISECOND)).grown(5);
    ring.run(SECOND);
    let (peers, start) = (ring.peers(), ring.sim.now());
    ring.sim.set_link(peers[0], Some(125_000));
    for number in 0..20 {
        ring.send(peers[0], peers[1 + number % 4], numbered(number, 1000), ORDINARY);
    }
    ring.run(SECOND);
    let times = Vec::from_iter(peers[1..].iter().flat_map(|&peer| arrivals(&ring, peer)));
    // With its headers, each takes 8.5 ms.
    assert_eq!(times.len(), 11);
    let last = *times.iter().max().unwrap() - start;
    assert!((110 * MILLISECOND..120 * MILLISECOND).contains(&last), "{last:?}");
}

#[test]
fn a_downlink_is_ten_times_as_fast_and_a_stream_repairs_what_it_drops() {
    let (mut ring, a, b) = pair(None);
    ring.sim.set_link(b, Some(10_000));
    let (start, messages) = (ring.sim.now(), Vec::from_iter((0..100).map(|n| numbered(n, 4000))));
    messages.iter().for_each(|data| ring.send(a, b, data.clone(), Class::Reliable));
    ring.until(8 * SECOND, |ring| ring.inbox(b).len() == 100);
    assert!(ring.inbox(b) == messages && ring.sim.now() - start > 4 * SECOND);
}
