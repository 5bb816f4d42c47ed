//! Routes and tables, against brute force.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Application, Class, Config, Counters, Forwarding, Id, MAX_ROUTED, Malformed, Overlay,
    RouteError, Routed, Time,
    sim::{Delays, Simulator},
};
use proptest::{prelude::*, test_runner::RngSeed};
use prost::Message;

use crate::ring::{Ring, SECOND, leaves};

/// Settings for a property test that tries the same cases on every run.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Both ends of the id space, every id, and the keys around each border between two owners.
fn hard_keys(ring: &Ring) -> Vec<u128> {
    let mut ids: Vec<u128> = ring.peers().iter().map(|&peer| ring.sim.id(peer).into()).collect();
    ids.sort_unstable();
    let mut keys = vec![0, u128::MAX];
    for (&id, &next) in ids.iter().zip(ids.iter().cycle().skip(1)) {
        let middle = id.wrapping_add(next.wrapping_sub(id) / 2);
        keys.extend([id, middle.wrapping_sub(1), middle, middle.wrapping_add(1)]);
    }
    keys
}

#[test]
fn the_smallest_rings_agree_with_brute_force_on_the_hardest_keys() {
    for size in [1, 2, 3, 7, 8, 9, 10, 11] {
        let mut ring = Ring::of(size, size as u64, leaves(8));
        let keys = hard_keys(&ring);
        let from = |source| keys.iter().map(move |&key| (source, key));
        ring.check_routes(&ring.peers().into_iter().flat_map(from).collect::<Vec<_>>());
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_ring_agrees_with_brute_force(
        seed: u64,
        size in 1usize..70,
        digit_bits in 1u32..=8,
        half in 4usize..12,
        proximity: bool,
    ) {
        let mut config = leaves(2 * half);
        (config.digit_bits, config.proximity) = (digit_bits, proximity);
        let mut ring = Ring::of(size, seed, config);
        let keys = hard_keys(&ring);
        for &key in &keys {
            let owns = |peer: &_| ring.view(*peer, |_, overlay| overlay.owns(key.into()));
            let owners: Vec<_> = ring.peers().into_iter().filter(owns).collect();
            prop_assert_eq!(owners, [ring.owner(key)]);
        }
        ring.check_routes(&ring.peers().into_iter().cycle().zip(keys).collect::<Vec<_>>());
    }
}

#[test]
fn tables_are_full_and_nobody_is_a_hot_spot() {
    let mut ring = Ring::of(400, 1, Config::default());
    let hops = ring.check_random_routes(3);
    assert!(hops < 400f64.log(16.0), "{hops} hops");

    // In perfect tables, a peer is chosen for a slot as often as each other peer that fits there.
    let ids: Vec<Id> = ring.peers().into_iter().map(|peer| ring.sim.id(peer)).collect();
    let (mut fair, mut found) = (BTreeMap::<Id, f64>::new(), BTreeMap::<Id, f64>::new());
    for (peer, &me) in ring.peers().into_iter().zip(&ids) {
        let mut slots = BTreeMap::<_, Vec<Id>>::new();
        for &other in ids.iter().filter(|&&other| other != me) {
            let row = (u128::from(me) ^ u128::from(other)).leading_zeros() / 4;
            slots.entry((row, u128::from(other) >> (124 - 4 * row))).or_default().push(other);
        }
        for rivals in slots.values() {
            rivals.iter().for_each(|id| *fair.entry(*id).or_default() += 1.0 / rivals.len() as f64);
        }
        ring.view(peer, |_, overlay| {
            overlay.table().for_each(|id| *found.entry(id).or_default() += 1.0);
        });
    }
    let share = |ids: &[Id]| {
        let sum =
            |counts: &BTreeMap<Id, f64>| ids.iter().flat_map(|id| counts.get(id)).sum::<f64>();
        sum(&found) / sum(&fair)
    };
    assert!(share(&ids) > 0.95, "{} of the slots are filled", share(&ids));
    assert!(share(&ids[..20]) < 1.25, "the oldest have {} of their share", share(&ids[..20]));
    assert!(ids.chunks(1).all(|one| share(one) < 2.0));
}

#[test]
fn proximity_shortens_routes() {
    // Sites along a line, 4 ms apart.
    let row = |a: i32| (0..60).map(|b: i32| format!("{} ", 1 + 4 * (a - b).abs())).collect();
    let matrix = (0..60).map(row).collect::<Vec<String>>().join("\n");
    let mean_entry = |proximity| {
        let mut config = leaves(8);
        config.proximity = proximity;
        let mut ring = Ring::empty(1, config, Delays::matrix(&matrix).unwrap()).grown(200);
        ring.check_random_routes(2);
        let round_trips = ring.nodes.values().flat_map(|node| {
            node.read(|_, overlay| {
                let first_row = |id: &Id| (u128::from(*id) ^ u128::from(overlay.id())) >> 124 != 0;
                let entries = overlay.table().filter(first_row);
                entries.filter_map(|id| overlay.round_trip(id)).collect::<Vec<_>>()
            })
        });
        let round_trips: Vec<_> = round_trips.collect();
        round_trips.iter().sum::<Duration>() / round_trips.len() as u32
    };
    let (near, random) = (mean_entry(true), mean_entry(false));
    assert!(near < random / 3, "{near:?} against {random:?}");
}

#[test]
fn the_largest_routed_message_crosses_several_hops_and_a_larger_one_is_refused() {
    let mut config = leaves(8);
    config.digit_bits = 1;
    let mut ring = Ring::of(60, 1, config);
    let target = ring.peers()[0];
    let key = ring.sim.id(target);
    // A tag and a length of three bytes go in front.
    let [empty, largest, larger] =
        [0, MAX_ROUTED - 4, MAX_ROUTED - 3].map(|size| Bytes::from(vec![7; size]));
    for node in ring.nodes.values() {
        let route = |data| node.with(|_, overlay| overlay.route(key, 1, data, Class::Reliable));
        assert_eq!(route(&larger), Err(RouteError::TooLarge(MAX_ROUTED + 1)));
        assert_eq!([route(&largest), route(&empty)], [Ok(()); 2]);
    }
    ring.run(5 * SECOND);
    let delivered = ring.view(target, |recorder, _| recorder.delivered.clone());
    for data in [empty, largest] {
        let encoded = data.encode_to_vec();
        let copies = delivered.iter().filter(|message| message.payload == encoded);
        assert_eq!(copies.clone().count(), 60);
        assert!(copies.map(|message| message.hops).max() >= Some(3));
    }
}

#[test]
fn a_sender_that_outruns_the_ring_is_told_so_and_loses_nothing() {
    let mut ring = Ring::of(2, 1, leaves(8));
    let [source, target] = ring.peers()[..] else { unreachable!() };
    let key = ring.sim.id(target);
    let route = || ring.nodes[&source].with(|_, o| o.route(key, 1, &1u32, Class::Reliable));
    let accepted = (0..100_000).take_while(|_| route().is_ok()).count();
    assert_eq!(route(), Err(RouteError::Busy));
    ring.run(5 * SECOND);
    assert_eq!(ring.view(target, |recorder, _| recorder.delivered.len()), accepted);
    ring.check_random_routes(1);
}

#[test]
fn a_replacement_that_is_too_large_is_counted_and_not_sent() {
    struct Bloater;

    impl Application for Bloater {
        fn on_forward(&mut self, _: &mut Overlay, _: &Routed) -> Result<Forwarding, Malformed> {
            Ok(Forwarding::Replace(vec![0; 2 * MAX_ROUTED].into()))
        }

        fn on_deliver(&mut self, _: &mut Overlay, _: Routed) -> Result<(), Malformed> {
            Ok(())
        }
    }

    let mut sim = Simulator::new(1, Delays::uniform());
    let (founder, first) = sim.spawn(leaves(8), &[], Bloater);
    let others: Vec<_> = (0..60).map(|_| sim.spawn(leaves(8), &[founder], Bloater).1).collect();
    while sim.step(Time::ZERO + 20 * SECOND).is_some() {}
    let total = |count: fn(Counters) -> u64| -> u64 {
        others.iter().map(|peer| count(peer.read(|_, overlay| overlay.counters()))).sum()
    };
    let before = total(|counters| counters.unroutable);
    for key in (0..100).map(|number| Id::hash(&[number])) {
        first.with(|_, overlay| overlay.route(key, 0, &(), Class::Reliable)).unwrap();
    }
    while sim.step(Time::ZERO + 22 * SECOND).is_some() {}
    assert!(total(|counters| counters.unroutable) > before);
    assert_eq!(total(|counters| counters.malformed), 0);
}
