//! Entering and leaving the ring.

use palmier_overlay::{Config, DialError, Notice, Obstacle, Standing, sim::Delays};

use crate::ring::{Recorder, Ring, SECOND, leaves};

fn empty(seed: u64) -> Ring {
    Ring::empty(seed, leaves(8), Delays::uniform())
}

#[test]
fn peers_that_start_at_once_form_one_ring() {
    for (seed, leaf_set, size) in [(1, 8, 32), (2, 8, 100), (3, 16, 32), (4, 32, 32), (5, 32, 80)] {
        let mut ring = Ring::empty(seed, leaves(leaf_set), Delays::uniform());
        let founder = ring.spawn(&[]);
        (1..size).for_each(|_| _ = ring.spawn(&[founder]));
        ring.settle(10 * SECOND);
        ring.check_random_routes(4);
    }
}

#[test]
fn a_chain_of_peers_that_start_at_once_forms_one_ring() {
    let mut ring = empty(1);
    let founder = ring.spawn(&[]);
    (0..16).fold(founder, |previous, _| ring.spawn(&[previous]));
    ring.settle(40 * SECOND);
}

#[test]
fn a_peer_has_joined_only_once_its_neighbours_know_it() {
    let mut ring = Ring::of(30, 1, leaves(8));
    for _ in 0..10 {
        let peer = ring.spawn(&ring.peers()[..1]);
        ring.until(3 * SECOND, |ring| ring.notices(peer).contains(&Notice::Joined));
        assert!(ring.is_one_ring(&ring.peers()));
    }
}

#[test]
fn nothing_depends_on_the_founder() {
    let mut ring = Ring::of(12, 1, leaves(8));
    ring.crash(ring.peers()[0]);
    ring.spawn(&ring.peers()[..1]);
    ring.settle(20 * SECOND);
    ring.check_random_routes(4);
}

#[test]
fn a_joiner_waits_for_its_bootstrap_and_says_why_once() {
    let mut ring = empty(1);
    let founder = ring.reserve();
    let joiner = ring.spawn(&[founder]);
    ring.run(30 * SECOND);
    assert_eq!(ring.standing(joiner), Standing::Waiting);
    let notices = ring.notices(joiner);
    let [Notice::Waiting(Obstacle::Dial(address, DialError::Unreachable(_)))] = &notices[..] else {
        panic!("{notices:?}");
    };
    assert_eq!(address, "10.0.0.1:4000");
    ring.restart(founder, &[]);
    ring.settle(7 * SECOND);
}

#[test]
fn a_dead_address_does_not_delay_a_live_one() {
    let mut ring = Ring::of(3, 1, leaves(8));
    let dead = ring.reserve();
    ring.spawn(&[dead, ring.peers()[0]]);
    ring.settle(2 * SECOND);
}

#[test]
fn peers_that_wait_for_one_another_found_one_world() {
    for (seed, size) in [(1, 1), (2, 2), (3, 3), (4, 12)] {
        for everyone in [true, false] {
            let mut ring = empty(seed);
            let peers: Vec<_> = (0..size).map(|_| ring.reserve()).collect();
            for (index, &peer) in peers.iter().enumerate() {
                let next = [peers[(index + 1) % size]];
                ring.restart(peer, if everyone { &peers } else { &next });
            }
            ring.settle(40 * SECOND);
        }
    }
}

#[test]
fn waiting_peers_found_nothing_while_one_of_them_may_yet_find_a_world() {
    let mut ring = empty(1);
    let [a, b, absent] = [(); 3].map(|()| ring.reserve());
    ring.restart(a, &[b]);
    ring.restart(b, &[a, absent]);
    ring.run(30 * SECOND);
    assert_eq!([ring.standing(a), ring.standing(b)], [Standing::Waiting; 2]);
    ring.restart(absent, &[]);
    ring.settle(10 * SECOND);
}

#[test]
fn a_peer_with_other_settings_is_refused_with_both_values() {
    let changes: [(fn(&mut Config), _); 4] = [
        (|config| config.world = "moor".into(), r#"name is "moor" here and "palmier" there"#),
        (|config| config.digit_bits = 2, r#"digit-bits is "2" here and "4" there"#),
        (|config| config.leaf_set = 16, r#"leaf-set is "16" here and "8" there"#),
        (|config| config.agreed.push(("a".into(), "1".into())), r#"a is "1" here and "unset""#),
    ];
    for (change, expected) in changes {
        let mut ring = Ring::of(2, 1, leaves(8));
        let mut config = ring.config.clone();
        change(&mut config);
        let (_, stranger) = ring.sim.spawn(config, &ring.peers(), Recorder::default());
        ring.run(SECOND);
        let notices = stranger.read(|recorder, _| recorder.notices.clone());
        let [.., Notice::Refused(why), Notice::Stopped] = &notices[..] else {
            panic!("{notices:?}");
        };
        assert!(why.to_string().contains(expected), "{why}");
        assert!(ring.is_one_ring(&ring.peers()));
    }
}

#[test]
fn a_graceful_leave_needs_no_timeout() {
    let mut ring = Ring::of(20, 1, leaves(8));
    while ring.nodes.len() > 1 {
        let (_, leaver) = ring.nodes.pop_first().unwrap();
        leaver.leave();
        ring.run(SECOND);
        let notices = leaver.read(|recorder, _| recorder.notices.clone());
        assert!(notices.contains(&Notice::Resigned));
        assert_eq!(notices.last(), Some(&Notice::Stopped));
        assert!(ring.is_one_ring(&ring.peers()));
    }
    ring.check_random_routes(1);
}

#[test]
fn many_peers_can_leave_at_once() {
    let mut ring = Ring::of(60, 1, leaves(8));
    for _ in 0..45 {
        ring.nodes.pop_first().unwrap().1.leave();
    }
    ring.settle(10 * SECOND);
    ring.check_random_routes(4);
}

#[test]
fn a_peer_on_a_slow_line_joins_or_says_what_it_waits_for() {
    for round_trip in (1000..12_000).step_by(340) {
        let delays = Delays::matrix(&format!("{round_trip}")).unwrap();
        let mut ring = Ring::empty(1, leaves(8), delays);
        let founder = ring.spawn(&[]);
        let joiner = ring.spawn(&[founder]);
        ring.run(7 * SECOND);
        let told = ring.notices(joiner);
        let is_told = |it: &Notice| matches!(it, Notice::Joined | Notice::Waiting(_));
        assert!(told.iter().any(is_told), "{round_trip} ms: {told:?}");
        ring.run(40 * SECOND);
        let joined = ring.notices(joiner).contains(&Notice::Joined);
        assert!(joined || round_trip > 5500, "{round_trip} ms: {:?}", ring.notices(joiner));
    }
}

#[test]
fn a_joiner_that_no_member_near_it_can_hear_says_so() {
    let mut ring = Ring::of(6, 1, leaves(8));
    let door = ring.peers()[0];
    let joiner = ring.spawn(&[door]);
    ring.peers()[1..6].iter().for_each(|&other| ring.sim.cut(joiner, other));
    ring.run(7 * SECOND);
    let notices = ring.notices(joiner);
    let is_told = |it: &Notice| matches!(it, Notice::Joined | Notice::Waiting(Obstacle::Slow(..)));
    assert!(notices.iter().any(is_told), "{notices:?}");
}

#[test]
fn an_invalid_setting_stops_a_simulated_peer_and_is_named() {
    let changes: [(fn(&mut Config), _); 4] = [
        (|config| config.digit_bits = 0, "digit-bits"),
        (|config| config.leaf_set = usize::MAX, "leaf-set"),
        (|config| config.heartbeat = std::time::Duration::MAX, "heartbeat"),
        (|config| config.world.clear(), "world"),
    ];
    for (change, name) in changes {
        let mut ring = Ring::of(2, 1, leaves(8));
        let mut config = ring.config.clone();
        change(&mut config);
        let (peer, first) = ring.sim.spawn(config.clone(), &ring.peers(), Recorder::default());
        let second = ring.sim.restart(peer, config, &[], Vec::new(), Recorder::default());
        ring.run(SECOND);
        for notices in [first, second].map(|it| it.read(|recorder, _| recorder.notices.clone())) {
            let [Notice::Refused(why), Notice::Stopped] = &notices[..] else {
                panic!("{notices:?}")
            };
            assert!(why.to_string().contains(&format!("`{name}`")), "{why}");
        }
        ring.restart(peer, &ring.peers());
        ring.settle(3 * SECOND);
    }
}

#[test]
fn a_far_leaf_that_has_just_died_holds_a_join_up_for_under_a_second() {
    let mut ring = Ring::empty(3, leaves(32), Delays::fixed(SECOND / 100)).grown(20);
    let (members, newcomer) = (ring.peers(), ring.reserve());
    let id = ring.sim.id(newcomer);
    let mut by_distance = members.clone();
    by_distance.sort_by_key(|&peer| ring.sim.id(peer).rank(id));
    ring.crash(by_distance[19]);
    ring.restart(newcomer, &by_distance[..1]);
    ring.until(SECOND, |ring| ring.notices(newcomer).contains(&Notice::Joined));
}
