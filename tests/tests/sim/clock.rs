//! The shared clock, among peers whose own clocks are far apart.

use std::{collections::BTreeMap, iter::repeat, time::Duration};

use palmier::{Delivery, Profile, World};
use palmier_overlay::{
    SharedTime, Time,
    driver::{ConnectionId, Node},
    sim::{Delays, Faults, Peer},
};
use palmier_proto::overlay::{Neighbours, frame::Body};
use proptest::{collection::vec, prelude::*};

use crate::{
    decoders::{connect, dated, node, packet},
    ring::{MILLISECOND, Recorder, Ring, SECOND, leaves},
    routing::seeded,
    town::Town,
};

const HOUR: Duration = Duration::from_secs(3600);
const CLOSE: Duration = Duration::from_millis(10);

fn skewed(size: usize, seed: u64) -> Ring {
    let ring = Ring::empty(seed, leaves(8), Delays::uniform());
    Ring { sim: ring.sim.with_skew(), ..ring }.grown(size)
}

fn clock(ring: &Ring, peer: Peer) -> SharedTime {
    ring.nodes[&peer].clock()
}

/// What a perfect clock would show, in a world that was founded at the start.
fn perfect(time: Time) -> SharedTime {
    SharedTime::from_micros(time.as_micros())
}

fn spread(times: impl Iterator<Item = SharedTime> + Clone) -> Duration {
    times.clone().max().unwrap_or_default() - times.min().unwrap_or_default()
}

/// The greatest difference between the clocks of peers that have joined.
fn error(ring: &Ring) -> Duration {
    spread(ring.nodes.values().map(|node| node.clock()).filter(|&time| time > SharedTime::ZERO))
}

/// Lets time pass, and checks that no clock runs backwards. Returns the greatest error meanwhile.
fn watch(ring: &mut Ring, span: Duration) -> Duration {
    let (end, mut last, mut worst) = (ring.sim.now() + span, BTreeMap::new(), Duration::ZERO);
    while ring.sim.now() < end {
        for peer in ring.peers() {
            let now = clock(ring, peer);
            assert!(last.insert(peer, now).is_none_or(|last| last <= now), "{peer:?} went back");
        }
        worst = worst.max(error(ring));
        ring.run(20 * MILLISECOND);
    }
    worst
}

/// Founds a second world beside the ring's, and lets it reach an age.
fn found_apart(ring: &mut Ring, size: usize, age: Duration) -> Vec<Peer> {
    let founder = ring.spawn(&[]);
    let others: Vec<Peer> = (1..size).map(|_| ring.spawn(&[founder])).collect();
    ring.run(age);
    [vec![founder], others].concat()
}

/// A newcomer that bootstraps from two worlds makes them one.
fn bridge(ring: &mut Ring, a: Peer, b: Peer) {
    ring.spawn(&[a, b]);
}

#[test]
fn clocks_an_hour_apart_agree_and_keep_the_true_pace() {
    for size in [2, 3, 60] {
        let mut ring = skewed(size, 1);
        assert!(spread(ring.nodes.values().map(|node| perfect(node.now()))) > 60 * SECOND);
        let error = watch(&mut ring, 300 * SECOND);
        assert!(error < CLOSE, "{size} peers: {error:?}");
        let (shared, real) = (clock(&ring, ring.peers()[0]), perfect(ring.sim.now()));
        assert!(spread([shared, real].into_iter()) < 40 * MILLISECOND, "{shared:?} at {real:?}");
        ring.check_random_routes(2);
    }
}

#[test]
fn the_clock_is_right_on_joining_and_after_a_restart() {
    let mut ring = skewed(20, 2);
    let first = ring.peers()[0];
    ring.sim.set_faults(Faults { loss: 0.05, ..Faults::default() });
    for round in 0..20 {
        let peer = if round % 2 == 0 { ring.spawn(&[first]) } else { ring.peers()[round] };
        if round % 2 == 1 {
            ring.restart(peer, &[first]);
        }
        assert_eq!(clock(&ring, peer), SharedTime::ZERO);
        ring.until(20 * SECOND, |ring| ring.view(peer, |recorder, _| recorder.joined.is_some()));
        let (own, shared) = ring.view(peer, |recorder, _| recorder.joined.unwrap());
        let since = ring.nodes[&peer].now() - own;
        assert!(spread([shared + since, clock(&ring, first)].into_iter()) < CLOSE, "{round}");
    }
}

#[test]
fn a_peer_that_has_waited_longer_than_the_world_is_old_does_not_drag_it() {
    let mut ring = skewed(0, 3);
    let founder = ring.reserve();
    ring.spawn(&[founder]);
    ring.run(100 * SECOND);
    ring.restart(founder, &[]);
    assert!(watch(&mut ring, 20 * SECOND) < CLOSE);
    ring.settle(SECOND);
    assert!(clock(&ring, founder) < SharedTime::ZERO + 21 * SECOND);
}

#[test]
fn uneven_delays_loss_pauses_and_churn_do_not_pull_clocks_apart() {
    let mut ring = skewed(40, 4);
    ring.sim.set_faults(Faults { loss: 0.05, duplication: 0.05, reordering: 10 * MILLISECOND });
    for round in 1..30 {
        let peers = ring.peers();
        ring.sim.pause(peers[round], round as u32 * 200 * MILLISECOND);
        ring.crash(peers[round + 5]);
        ring.spawn(&peers[..1]);
        let error = watch(&mut ring, 8 * SECOND);
        assert!(error < 2 * CLOSE, "round {round}: {error:?}");
    }
    let (shared, real) = (clock(&ring, ring.peers()[0]), perfect(ring.sim.now()));
    assert!(spread([shared, real].into_iter()) < 40 * MILLISECOND, "{shared:?} at {real:?}");
}

#[test]
fn worlds_that_merge_take_the_older_time() {
    for (old, young) in [(20, 20), (3, 30), (30, 1)] {
        let mut ring = skewed(old, 5);
        ring.run(100 * SECOND);
        let (elder, younger) = (ring.peers()[0], found_apart(&mut ring, young, 60 * SECOND)[0]);
        assert!(error(&ring) > 100 * SECOND);
        bridge(&mut ring, elder, younger);
        watch(&mut ring, 30 * SECOND);
        assert!(error(&ring) < CLOSE, "{old} and {young}: {:?}", error(&ring));
        assert!(spread([clock(&ring, younger), perfect(ring.sim.now())].into_iter()) < 4 * CLOSE);
    }
}

#[test]
fn the_last_survivor_hands_its_time_to_a_world_founded_anew() {
    let mut ring = skewed(4, 6);
    ring.run(HOUR);
    let peers = ring.peers();
    ring.restart(peers[0], &[]);
    peers[1..3].iter().for_each(|&peer| ring.restart(peer, &peers[..1]));
    watch(&mut ring, 40 * SECOND);
    assert!(error(&ring) < CLOSE && clock(&ring, peers[0]) > SharedTime::ZERO + HOUR);
}

#[test]
fn a_lone_peer_that_is_ahead_waits_for_the_others() {
    let mut ring = skewed(1, 7);
    ring.run(20 * SECOND);
    let (loner, founder) = (ring.peers()[0], found_apart(&mut ring, 6, 60 * SECOND)[0]);
    let lag = perfect(ring.sim.now()) - clock(&ring, founder);
    bridge(&mut ring, founder, loner);
    watch(&mut ring, 120 * SECOND);
    assert!(error(&ring) < CLOSE, "{:?}", error(&ring));
    assert!((perfect(ring.sim.now()) - clock(&ring, founder)).abs_diff(lag) < SECOND);
}

/// A founder whose world is an hour old, with three leaves.
fn among_three() -> Node<Recorder> {
    let mut node = node(true);
    node.set_time(Time::ZERO + HOUR);
    for connection in (0..3).map(ConnectionId) {
        let hello = connect(&mut node, connection);
        node.on_packet(connection, packet(Body::Hello(hello)));
        node.on_packet(connection, packet(Body::Neighbours(Neighbours::default())));
    }
    node
}

/// At a second of the node's own time, a peer answers a ping that was sent 20 ms before.
fn tell(node: &mut Node<Recorder>, peer: u32, second: u64, lead: i64) -> i64 {
    let now = (3600 + second) * 1_000_000;
    node.set_time(Time::from_micros(now));
    let stamp = (now - 10_000).saturating_add_signed(lead);
    node.on_packet(ConnectionId(peer), dated(Body::Pong(now - 20_000), stamp));
    node.with(|_, overlay| overlay.clock().as_micros() as i64 - now as i64)
}

#[test]
fn one_peer_cannot_move_a_clock_and_two_can() {
    for lead in [-3_000_000_000, -100_000, 100_000, 3_000_000_000] {
        let mut node = among_three();
        for second in 1..100 {
            assert_eq!(tell(&mut node, 0, second, lead), 0);
            if second > 30 {
                assert_eq!([1, 2].map(|peer| tell(&mut node, peer, second, 0)), [0, 0]);
            }
        }
        let round = |second| [0, 1, 2].map(|peer| tell(&mut node, peer, second, lead))[2];
        let moved = (100..120).map(round).last().unwrap();
        let followed =
            if lead < -1_000_000 { moved < -1_000_000 } else { (moved - lead).abs() < 100 };
        assert!(followed, "{moved} for {lead}");
    }
}

#[test]
fn peers_that_tell_each_other_of_a_step_do_not_drive_their_clocks_on() {
    let mut node = among_three();
    let shown = |node: &mut Node<Recorder>| node.with(|_, overlay| overlay.clock());
    for _ in 0..50 {
        // The links are quicker than anybody assumes, so the others land a little ahead.
        let echo = (shown(&mut node) + 200 * MILLISECOND).as_micros();
        for peer in (0..3).map(ConnectionId) {
            node.on_packet(peer, dated(Body::Neighbours(Neighbours::default()), echo));
        }
    }
    let gained = shown(&mut node) - (SharedTime::ZERO + HOUR);
    assert!((200 * MILLISECOND..SECOND).contains(&gained), "{gained:?}");
}

#[test]
fn a_queue_in_one_direction_does_not_move_a_clock() {
    for (out, back) in [(300_000, 0), (0, 300_000)] {
        let mut node = among_three();
        (0..3).for_each(|peer| _ = tell(&mut node, peer, 1, 0));
        for now in (3602..3900).map(|second| second * 1_000_000) {
            node.set_time(Time::from_micros(now));
            let pong = dated(Body::Pong(now - 20_000 - out - back), now - 10_000 - back);
            node.on_packet(ConnectionId((now / 1_000_000 % 3) as u32), pong);
        }
        assert!(tell(&mut node, 0, 300, 0).abs() < 1000);
    }
}

fn any_time() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        (0..64).prop_map(|bits| u64::MAX >> bits),
        3_599_000_000..3_700_000_000u64
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_number_makes_a_clock_run_backwards(pongs in vec((0..3u32, any_time(), any_time()), 1..60)) {
        let (mut node, mut last) = (among_three(), SharedTime::ZERO);
        for (tick, (peer, ping, stamp)) in (0..).zip(pongs) {
            node.set_time(Time::ZERO + HOUR + tick * SECOND);
            node.on_packet(ConnectionId(peer), dated(Body::Pong(ping), stamp));
            let now = node.with(|_, overlay| overlay.clock());
            assert!(last < now && now.as_micros() < 1 << 57);
            last = now;
        }
    }
}

/// A busy link is never pinged for its peer's life, so the time must be asked for.
#[test]
fn guests_and_small_rings_keep_time_though_all_their_links_are_busy() {
    for members in [1, 2, 3, 8] {
        let town = Town::new(Profile::Lean, 0, 1);
        let mut town = Town { sim: town.sim.with_skew(), ..town };
        (0..members).for_each(|_| _ = town.add());
        town.settings.set("guest", "true").unwrap();
        (0..3).for_each(|_| _ = town.add());
        town.until("all have joined", 60, |town| town.worlds.iter().all(|it| it.status().joined));
        for _ in 0..2000 {
            for (from, to) in
                town.worlds.iter().flat_map(|from| town.worlds.iter().zip(repeat(from)))
            {
                _ = from.send(to.id(), "here", Delivery::Ordinary);
            }
            town.pass(200 * MILLISECOND);
        }
        let error = spread(town.worlds.iter().map(World::clock));
        assert!(error < CLOSE, "{members} members: {error:?}");
    }
}
