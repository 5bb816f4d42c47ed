//! Peers that share a LAN.

use std::{collections::BTreeSet, time::Duration};

use palmier::{
    Counters, Delivery, Event, Outcome, Profile, Role,
    sim::{Faults, Nat},
};

use crate::town::{PROFILES, Town};

const SECOND: Duration = Duration::from_secs(1);

impl Town {
    /// Peers behind one router. Only the first few know the founder's address.
    pub(crate) fn island(&mut self, lan: u32, size: usize, informed: usize) -> Vec<usize> {
        let add = |index| {
            let bootstrap = Vec::from_iter((index < informed).then(|| self.peers[0]));
            let spawned = self.sim.start_on_lan(&self.settings, &bootstrap, lan);
            self.sim.set_nat(spawned.0, Nat::Punchable);
            self.insert(spawned)
        };
        (0..size).map(add).collect()
    }

    pub(crate) fn await_role(&mut self, peers: &[usize], role: Role, seconds: u64) {
        self.until(&format!("all are {role:?}s"), seconds, |town| {
            peers.iter().all(|&peer| town.role(peer) == Some(role))
        });
    }

    fn await_ring(&mut self, peers: &[usize], seconds: u64) {
        self.until("they are one ring", seconds, |town| {
            peers.iter().all(|&peer| town.worlds[peer].status().leaf_set.len() == peers.len() - 1)
        });
    }

    /// The members whose parent is not on the island.
    fn gateways(&self, island: &[usize]) -> Vec<usize> {
        let inland = |peer: usize| {
            let parent = self.worlds[peer].tree("g").and_then(|tree| tree.parent);
            parent.is_some_and(|parent| island.contains(&self.index(parent)))
        };
        island.iter().copied().filter(|peer| self.living.contains(peer) && !inland(*peer)).collect()
    }

    fn sum(&self, peers: &[usize], counter: fn(Counters) -> u64) -> u64 {
        peers.iter().map(|&peer| counter(self.worlds[peer].counters())).sum()
    }

    #[track_caller]
    fn assert_heard(&self, peers: &[usize], author: usize, numbers: std::ops::Range<u32>) {
        for &peer in peers.iter().filter(|&peer| *peer != author && self.living.contains(peer)) {
            let mut heard = self.received(peer, author);
            heard.retain(|number| numbers.contains(number));
            heard.sort_unstable();
            assert_eq!(heard, Vec::from_iter(numbers.clone()), "{author} to {peer}");
        }
    }
}

/// A world of some public peers and an island of five, all in the group.
fn archipelago(profile: Profile, outside: usize, seed: u64) -> (Town, Vec<usize>) {
    let mut town = Town::new(profile, outside, seed);
    let island = town.island(0, 5, 5);
    town.await_role(&island, Role::Guest, 15);
    town.subscribe(0..outside + 5, "g");
    town.pass(5 * SECOND);
    (town, island)
}

#[test]
fn peers_on_a_lan_become_one_world_without_an_address() {
    for (profile, seed) in PROFILES.into_iter().zip(0..) {
        let mut town = Town::new(profile, 0, seed);
        let island = town.island(0, 5, 0);
        town.await_ring(&island, 3);
        town.subscribe(island.clone(), "g");
        town.assert_full_delivery(&island, "g", 1);
    }
}

#[test]
fn one_multicast_serves_those_who_hear_it_and_unicast_the_rest() {
    for delivery in [Delivery::Ordinary, Delivery::Reliable] {
        let mut town = Town::new(Profile::Fast, 0, 1);
        let island = town.island(0, 10, 0);
        town.await_ring(&island, 3);
        town.subscribe(island.clone(), "g");
        let root = town.owner("g");
        let others: Vec<_> = island.iter().copied().filter(|&peer| peer != root).collect();
        // The copies of an update that leave the root, as more and more peers are deaf.
        for (round, (deaf, copies)) in (0..).zip([(0, 1), (3, 4), (9, 9)]) {
            others[..deaf].iter().for_each(|&peer| town.sim.set_deaf(town.peers[peer], true));
            town.pass(4 * SECOND);
            let (before, numbers) =
                (town.sum(&[root], |it| it.bytes_out), 100 * round..100 * (round + 1));
            for number in numbers.clone() {
                let data = [&u32::to_be_bytes(number)[..], &[0; 800]].concat();
                town.worlds[root].publish("g", data, delivery).unwrap();
                town.pass(SECOND / 50);
            }
            town.assert_heard(&island, root, numbers);
            let sent = (town.sum(&[root], |it| it.bytes_out) - before) as f64 / 100_000.0;
            assert!((0.85..1.25).contains(&(sent / f64::from(copies))), "{sent} for {copies}");
        }
    }
}

#[test]
fn an_update_crosses_the_uplink_once_each_way() {
    for (profile, outside) in PROFILES.into_iter().flat_map(|it| [(it, 2), (it, 50)]) {
        for seed in 0..3 {
            let (mut town, island) = archipelago(profile, outside, seed);
            let [gateway] = town.gateways(&island)[..] else {
                panic!("{profile} {outside} {seed}")
            };
            let tree = town.worlds[gateway].tree("g").unwrap();
            let mut children: Vec<_> = tree.children.iter().map(|&id| town.index(id)).collect();
            children.push(gateway);
            children.sort_unstable();
            assert_eq!(children, island, "{profile} {outside} {seed}");

            let everyone = Vec::from_iter(0..outside + 5);
            let before = town.sum(&island, |it| it.updates);
            town.play(&[1], 0..20, Delivery::Ordinary);
            town.pass(SECOND);
            assert_eq!(
                town.sum(&island, |it| it.updates) - before,
                5 * 20,
                "{profile} {outside} {seed}"
            );
            town.play(&island, 0..20, Delivery::Ordinary);
            town.pass(SECOND);
            [1, island[0], island[4]]
                .into_iter()
                .for_each(|it| town.assert_heard(&everyone, it, 0..20));
        }
    }
}

#[test]
fn the_death_of_the_gateway_loses_no_reliable_message() {
    for (profile, seed) in PROFILES.into_iter().cycle().zip(0..12) {
        let (mut town, island) = archipelago(profile, 2, seed);
        let loss = if seed < 6 { 0.0 } else { 0.03 };
        town.sim.set_faults(Faults { loss, ..Faults::default() });
        let gateway = town.gateways(&island)[0];
        let inside = *island.iter().find(|&&peer| peer != gateway).unwrap();
        town.play(&[1, inside], 0..20, Delivery::Reliable);
        town.crash(gateway);
        town.play(&[1, inside], 20..80, Delivery::Reliable);
        town.pass(5 * SECOND);
        let everyone = Vec::from_iter(0..7);
        [1, inside].into_iter().for_each(|author| town.assert_heard(&everyone, author, 0..80));
        assert!(
            everyone.iter().all(|&it| town.count(it, |it| matches!(it, Event::Gap { .. })) == 0)
        );
        town.until("one gateway is left", 10, |town| town.gateways(&island).len() == 1);
    }
}

#[test]
fn an_island_joins_a_public_ring_as_guests_and_plays_on_without_it() {
    for seed in 0..6 {
        let mut town = Town::new(Profile::Fast, 3, seed);
        let island = town.island(0, 4, 0);
        town.await_ring(&island, 3);
        town.subscribe(island.clone(), "g");
        let ticket = town.worlds[island[0]].put("g", "door", "open", None).unwrap();
        assert!(town.finish(island[0], ticket).is_ok());

        let island = [island, town.island(0, 1, 1)].concat();
        town.await_role(&island, Role::Guest, 30);
        town.subscribe([0, island[4]], "g");
        town.until("the ring has the island's object", 20, |town| {
            town.worlds[0].objects("g").len() == 1
        });
        let members = [&[0], &island[..]].concat();
        town.assert_full_delivery(&members, "g", 1);
        town.await_ring(&[0, 1, 2], 0);

        let side: Vec<_> = island.iter().map(|&peer| town.peers[peer]).collect();
        town.sim.partition(&side);
        town.await_ring(&island, 45);
        town.pass(5 * SECOND);
        town.assert_full_delivery(&island, "g", 2);

        town.sim.heal();
        town.await_role(&island, Role::Guest, 60);
        town.pass(10 * SECOND);
        town.assert_full_delivery(&members, "g", 3);
        let ticket = town.worlds[1].get("g", "door").unwrap();
        assert!(matches!(town.finish(1, ticket), Ok(Outcome::Read { version: 1, .. })));
    }
}

#[test]
fn islanders_do_not_make_each_other_members_of_a_public_ring() {
    for seed in 0..3 {
        let mut town = Town::new(Profile::Fast, 2, seed);
        let mut island = Vec::new();
        for _ in 0..10 {
            let spawned = town.sim.start_on_lan(&town.settings, &[town.peers[0]], 0);
            island.push(town.insert(spawned));
            town.pass(7 * SECOND);
        }
        town.await_role(&island, Role::Member, 5);
        island.iter().for_each(|&peer| town.sim.set_nat(town.peers[peer], Nat::Punchable));
        let mut guests = BTreeSet::<usize>::new();
        for _ in 0..180 {
            town.pass(SECOND);
            guests.extend(island.iter().filter(|&&peer| town.role(peer) == Some(Role::Guest)));
            assert!(guests.iter().all(|&peer| town.role(peer) == Some(Role::Guest)), "{seed}");
        }
        assert_eq!(guests.len(), island.len(), "{seed}");
    }
}
