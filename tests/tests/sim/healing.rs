//! The ring under crashes, restarts, pauses, loss and partitions.

use palmier_overlay::{Class, Config, Notice, sim::Faults};
use rand::seq::{IndexedRandom, SliceRandom};

use crate::ring::{MILLISECOND, Recorder, Ring, SECOND, leaves};

#[test]
fn leaf_sets_are_right_soon_after_most_peers_crash() {
    for (seed, leaf_set, survivors) in [(1, 32, 100), (2, 8, 100), (3, 32, 20), (4, 16, 50)] {
        let mut ring = Ring::of(200, seed, leaves(leaf_set));
        let mut peers = ring.peers();
        peers.shuffle(&mut ring.random);
        peers[survivors..].iter().for_each(|&peer| ring.crash(peer));
        ring.settle(20 * SECOND);
        ring.check_random_routes(2);
    }
}

#[test]
fn the_ring_closes_over_a_gap_wider_than_a_leaf_set() {
    let mut ring = Ring::of(100, 1, leaves(8));
    let mut peers = ring.peers();
    peers.sort_by_key(|&peer| ring.sim.id(peer));
    peers[10..30].iter().chain(&peers[60..70]).for_each(|&peer| ring.crash(peer));
    ring.settle(20 * SECOND);
}

#[test]
fn repair_does_not_turn_into_a_storm_of_questions() {
    let mut ring = Ring::of(200, 1, Config::default());
    ring.peers().into_iter().step_by(2).for_each(|peer| ring.crash(peer));
    let before = upkeep(&ring);
    ring.run(20 * SECOND);
    let each = upkeep(&ring) - before;
    assert!(each < 600, "{each} messages a peer");
}

#[test]
fn an_idle_ring_is_nearly_silent() {
    let mut ring = Ring::of(100, 1, Config::default());
    ring.run(30 * SECOND);
    let before = upkeep(&ring);
    ring.run(100 * SECOND);
    let each = upkeep(&ring) - before;
    assert!((25..120).contains(&each), "{each} messages a peer");
}

/// The mean of the upkeep messages that the living peers have received.
fn upkeep(ring: &Ring) -> u64 {
    let counts = ring.nodes.values().map(|node| node.read(|_, o| o.counters().upkeep_messages));
    counts.sum::<u64>() / ring.nodes.len() as u64
}

#[test]
fn a_message_goes_around_peers_that_have_just_crashed() {
    let mut ring = Ring::of(80, 1, leaves(16));
    ring.peers().into_iter().step_by(10).for_each(|peer| ring.crash(peer));
    ring.check_random_routes(4);
}

#[test]
fn loss_duplication_and_reordering_cost_no_route_and_no_link() {
    let mut ring = Ring::of(80, 1, leaves(16));
    ring.sim.set_faults(Faults { loss: 0.05, duplication: 0.05, reordering: 50 * MILLISECOND });
    for _ in 0..6 {
        ring.check_random_routes(4);
    }
    let lost = |&peer: &_| ring.notices(peer).iter().any(|n| matches!(n, Notice::Lost(_)));
    assert!(!ring.peers().iter().any(lost));
}

#[test]
fn a_peer_that_restarts_at_once_is_heard_in_both_directions() {
    for seed in 0..8 {
        let mut ring = Ring::of(20, seed, leaves(8));
        let (other, peer) = (ring.peers()[0], ring.peers()[5]);
        ring.check_random_routes(2);
        ring.crash(peer);
        ring.run(100 * MILLISECOND * seed as u32);
        ring.restart(peer, &[other]);
        ring.settle(5 * SECOND);
        ring.send(peer, other, "there", Class::Reliable);
        ring.send(other, peer, "back", Class::Reliable);
        ring.check_random_routes(4);
        assert_eq!([ring.inbox(other), ring.inbox(peer)], [["there"], ["back"]]);
    }
}

#[test]
fn peers_that_all_restart_from_what_they_knew_find_each_other() {
    let mut ring = Ring::of(30, 1, leaves(8));
    let known = |peer| (peer, ring.view(peer, |_, overlay| overlay.known_peers()));
    let folders: Vec<_> = ring.peers().into_iter().map(known).collect();
    ring.peers().into_iter().for_each(|peer| ring.crash(peer));
    for (peer, known) in folders {
        let node = ring.sim.restart(peer, ring.config.clone(), &[], known, Recorder::default());
        ring.nodes.insert(peer, node);
        ring.run(2 * SECOND);
    }
    ring.settle(20 * SECOND);
}

#[test]
fn a_slow_peer_is_not_dead_for_good() {
    for seconds in [1, 3, 10, 100] {
        let mut ring = Ring::of(20, 1, leaves(8));
        ring.sim.pause(ring.peers()[3], seconds * SECOND);
        ring.run(seconds * SECOND);
        ring.settle(10 * SECOND);
        ring.check_random_routes(2);
    }
}

#[test]
fn the_sides_of_a_partition_each_form_a_ring_and_then_merge() {
    for (size, apart, seconds) in
        [(60, 30, 60), (60, 1, 60), (60, 30, 900), (60, 1, 900), (2, 1, 900)]
    {
        let mut ring = Ring::of(size, 1, leaves(16));
        let peers = ring.peers();
        let (rest, side) = peers.split_at(size - apart);
        ring.sim.partition(side);
        ring.run(seconds * SECOND);
        assert!(ring.is_one_ring(side) && ring.is_one_ring(rest));
        ring.sim.heal();
        ring.settle(40 * SECOND);
        ring.check_random_routes(2);
    }
}

#[test]
fn peers_that_joined_during_a_partition_find_the_other_side_without_their_elder() {
    let mut ring = Ring::of(6, 1, leaves(8));
    let (elder, newcomers) = (ring.peers()[5], [ring.reserve(), ring.reserve()]);
    ring.sim.partition(&[elder, newcomers[0], newcomers[1]]);
    ring.run(30 * SECOND);
    newcomers.iter().for_each(|&peer| ring.restart(peer, &[elder]));
    ring.run(10 * SECOND);
    ring.crash(elder);
    ring.run(30 * SECOND);
    assert!(ring.is_one_ring(&newcomers));
    ring.sim.heal();
    ring.settle(60 * SECOND);
}

#[test]
fn the_ring_recovers_from_one_way_cuts() {
    let mut ring = Ring::of(16, 1, leaves(8));
    let peers = ring.peers();
    for _ in 0..40 {
        let [from, to] = peers.sample_array(&mut ring.random).unwrap();
        ring.sim.cut(from, to);
    }
    ring.run(90 * SECOND);
    ring.sim.heal();
    ring.settle(40 * SECOND);
    ring.check_random_routes(2);
}

#[test]
fn the_ring_outlives_all_of_its_peers() {
    let mut ring = Ring::of(60, 1, leaves(16));
    for peer in ring.peers() {
        ring.crash(peer);
        ring.spawn(&ring.peers()[20..23]);
        ring.run(SECOND);
    }
    ring.settle(20 * SECOND);
    ring.check_random_routes(2);
}
