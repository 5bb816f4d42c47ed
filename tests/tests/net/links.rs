//! What crosses a link, and what it costs.

use std::time::{Duration, Instant};

use bytes::Bytes;
use palmier_overlay::{
    Class, MAX_ROUTED, Notice, Overlay, RouteError, driver::MAX_PACKET, net::Options,
};
use prost::Message;

use crate::{support::*, tap::Tap};

fn pattern(length: usize) -> Bytes {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn messages_of_every_size_arrive_in_order() {
    for listen in [QUIC, TCP] {
        let (founder, joiner) = Player::pair(listen);
        let edges =
            [128, 1200, 16_384, MAX_PACKET].into_iter().flat_map(|edge| edge - 14..edge - 6);
        for length in [0, 1, 4 * MAX_PACKET].into_iter().chain(edges) {
            let messages = [pattern(length), pattern(3)];
            messages.iter().for_each(|data| joiner.send(&founder, data.clone(), Class::Reliable));
            assert!(founder.receive(2) == messages, "{length} bytes over {listen}");
        }
    }
}

#[test]
fn ordinary_messages_arrive_on_either_side_of_the_datagram_size() {
    let (founder, joiner) = Player::pair(QUIC);
    assert_can_talk(&founder, &joiner);
    for length in (1120..1210).chain([0, 65_536]) {
        joiner.send(&founder, pattern(length), ORDINARY);
        assert!(founder.receive(1) == [pattern(length)], "{length} bytes");
    }
}

#[test]
fn the_largest_routed_message_arrives_and_a_larger_one_is_an_error() {
    let largest = pattern(MAX_ROUTED - 4);
    assert_eq!(largest.encoded_len(), MAX_ROUTED);
    for listen in [QUIC, TCP] {
        let (founder, joiner) = Player::pair(listen);
        let key = founder.id();
        let route = |data: &Bytes| {
            joiner.0.handle().with(|_, overlay| overlay.route(key, 1, data, Class::Reliable))
        };
        assert_eq!(route(&pattern(largest.len() + 1)), Err(RouteError::TooLarge(MAX_ROUTED + 1)));
        for data in [largest.clone(), Bytes::new()] {
            route(&data).unwrap();
            assert!(founder.receive(1) == [data]);
        }
        assert!(!joiner.was_told(&Notice::Lost(key)));
    }
}

#[test]
fn a_burst_of_datagrams_arrives_or_is_counted_as_dropped() {
    let (founder, joiner) = Player::pair(QUIC);
    assert_can_talk(&founder, &joiner);
    let (to, parcel) = (founder.id(), palmier_overlay::Parcel::new(1, &pattern(1000)));
    // Several times quinn's buffer, queued before the driver can take any.
    joiner
        .0
        .handle()
        .with(|_, overlay| (0..60).for_each(|_| _ = overlay.send(to, &parcel, ORDINARY)));
    let mut arrived = 0;
    until("all are accounted for", || {
        arrived += founder.mail().len() as u64;
        arrived + joiner.view(Overlay::counters).dropped == 60
    });
}

#[test]
fn a_lost_update_is_neither_resent_nor_waited_for() {
    let (founder, tap, joiner) = Tap::between_two();
    assert_can_talk(&founder, &joiner);
    tap.seen().lose = Some(1000);
    joiner.send(&founder, pattern(1000), ORDINARY);
    until("it is lost", || tap.seen().lose.is_none());
    joiner.send(&founder, "next", ORDINARY);
    assert_eq!(founder.receive(1), ["next"]);

    tap.seen().lose = Some(1000);
    joiner.send(&founder, pattern(1001), Class::Reliable);
    assert_eq!(founder.receive(1), [pattern(1001)]);
}

#[test]
fn traffic_is_counted_as_the_wire_sees_it() {
    let (founder, tap, joiner) = Tap::between_two();
    // Large enough to be handed to the kernel in batches.
    joiner.send(&founder, pattern(30_000), Class::Reliable);
    founder.receive(1);
    until("the counts agree", || {
        let (seen, traffic) = (tap.seen(), joiner.0.handle().traffic());
        let bytes: usize = seen.from_joiner.iter().map(|payload| 20 + 8 + payload).sum();
        [traffic.packets_in, traffic.packets_out, traffic.bytes_out]
            == [seen.from_founder.len(), seen.from_joiner.len(), bytes].map(|count| count as u64)
    });
}

/// With QUIC's usual 25 ms, each of these updates would be acknowledged in a packet of its own.
#[test]
fn acknowledgements_ride_on_updates() {
    let (founder, joiner) = Player::pair(QUIC);
    assert_can_talk(&founder, &joiner);
    let sent = || founder.0.handle().traffic().packets_out;
    let packets_for_an_answer = |_| {
        let before = sent();
        for (from, to) in [(&joiner, &founder), (&founder, &joiner)] {
            from.send(to, "update", ORDINARY);
            to.receive(1);
            // The pace of the game.
            std::thread::sleep(Duration::from_millis(50));
        }
        sent() - before
    };
    let alone = (0..30).map(packets_for_an_answer).filter(|&packets| packets == 1).count();
    assert!(alone >= 10, "only {alone} of 30 answers were a single packet");
}

#[test]
fn a_dial_opens_one_connection_and_measures_it() {
    let founder = Player::found(BOTH);
    let joiner = Player::join(BOTH, &founder.socket().to_string());
    assert_can_talk(&founder, &joiner);
    assert_eq!([&founder, &joiner].map(|player| player.view(Overlay::connections)), [1, 1]);
    let id = founder.id();
    assert!(joiner.view(|overlay| overlay.round_trip(id)).is_some());
}

#[test]
fn the_round_trip_of_one_link_is_that_in_the_list_of_all() {
    let (founder, joiner) = Player::pair(QUIC);
    assert_can_talk(&founder, &joiner);
    let (handle, id) = (joiner.0.handle(), founder.id());
    until("they agree", || handle.round_trip(id) == handle.links()[0].round_trip);
    assert!(handle.round_trip(id).is_some() && handle.round_trip(joiner.id()).is_none());
}

#[test]
fn tcp_is_used_where_udp_gets_no_answer() {
    let DeadPort { socket, udp, tcp } = DeadPort::new();
    drop(tcp);
    let founder = Player::found(&address(TCP).with_port(socket.port()).to_string());
    let joiner = Player::start(Options::new().bootstrap(socket.into())).joined();
    assert_can_talk(&founder, &joiner);
    udp.set_nonblocking(true).unwrap();
    assert!(udp.recv(&mut [0; 2048]).is_ok(), "QUIC was not tried");
}

/// Under Nagle's algorithm the second of two small writes waits 40 ms for a delayed
/// acknowledgement, nearly every time. A busy machine slows only some of them.
#[test]
fn small_writes_do_not_wait_over_tcp() {
    let (founder, joiner) = Player::pair(TCP);
    let one_way = |from: &Player, to: &Player| {
        let start = Instant::now();
        from.send(to, pattern(40), ORDINARY);
        to.receive(1);
        start.elapsed()
    };
    let round = |_| {
        // An answer is what makes a kernel delay its acknowledgements.
        one_way(&founder, &joiner);
        one_way(&joiner, &founder);
        one_way(&joiner, &founder)
    };
    let prompt = (0..100).map(round).filter(|&took| took < Duration::from_millis(30)).count();
    assert!(prompt >= 25, "only {prompt} of 100 did not wait");
}
