//! Peers that cannot be dialled, and addresses that change.

use std::{collections::BTreeSet, time::Duration};

use palmier::{Delivery, Event, Id, Outcome, Profile, Protocol, Role, sim::Nat};

use crate::town::{PROFILES, TICK, Town};

const SECOND: Duration = Duration::from_secs(1);

impl Town {
    pub(crate) fn add_behind(&mut self, nat: Nat) -> usize {
        let peer = self.add();
        self.sim.set_nat(self.peers[peer], nat);
        peer
    }

    pub(crate) fn role(&self, peer: usize) -> Option<Role> {
        let status = self.worlds[peer].status();
        status.joined.then_some(status.role)
    }

    fn guests(&mut self, nats: impl IntoIterator<Item = Nat>) -> Vec<usize> {
        let guests: Vec<_> = nats.into_iter().map(|nat| self.add_behind(nat)).collect();
        self.until("the guests have joined", 8, |town| {
            guests.iter().all(|&guest| town.role(guest) == Some(Role::Guest))
        });
        guests
    }

    /// The two members nearest to a guest, by brute force.
    fn due_hosts(&self, guest: usize) -> Vec<Id> {
        let members = self.living.iter().filter(|&&peer| self.role(peer) == Some(Role::Member));
        let mut members: Vec<_> = members.map(|&peer| self.id(peer)).collect();
        let id = u128::from(self.id(guest));
        members.sort_by_key(|&it| u128::from(it).wrapping_sub(id).min(id.wrapping_sub(it.into())));
        members.into_iter().take(2).collect()
    }

    fn await_hosts(&mut self, guests: &[usize], seconds: u64) {
        self.until("each guest stays with its nearest members", seconds, |town| {
            guests.iter().all(|&guest| town.worlds[guest].status().hosts == town.due_hosts(guest))
        });
    }

    /// All publish their next number every tick.
    pub(crate) fn play(&mut self, players: &[usize], numbers: std::ops::Range<u32>, how: Delivery) {
        for number in numbers {
            players.iter().for_each(|&player| self.publish(player, "g", number, how));
            self.pass(TICK);
        }
    }

    fn relayed(&self, peer: usize) -> usize {
        self.worlds[peer].status().relayed_links
    }
}

#[test]
fn a_thin_relay_keeps_a_part_of_its_uplink_for_itself() {
    let mut town = Town::new(Profile::Fast, 1, 1);
    let guests = town.guests([Nat::Strict; 5]);
    for pair in guests[1..].windows(2) {
        let other = town.worlds[pair[1]].with_overlay(|overlay| overlay.contact().clone());
        town.worlds[pair[0]].with_overlay(|overlay| overlay.connect(&other));
    }
    town.until("they are linked", 5, |town| town.relayed(guests[2]) == 2);
    town.sim.set_link(town.peers[0], Some(64_000));
    let mut estimates = Vec::new();
    for frame in 0..240 {
        estimates.push(town.worlds[0].with_overlay(|overlay| overlay.uplink()));
        for pair in guests[1..].windows(2) {
            let data = vec![0; 3000];
            _ = town.worlds[pair[0]].send(town.id(pair[1]), data, Delivery::Ordinary);
        }
        town.send(0, guests[0], frame, Delivery::Ordinary);
        town.pass(SECOND / 20);
    }
    town.pass(SECOND / 2);
    assert!(town.count(guests[2], |event| matches!(event, Event::Direct { .. })) > 20);
    let numbers = town.received(guests[0], 0);
    assert!((160..240).all(|number| numbers.contains(&number)), "{numbers:?}");
    // The estimate keeps probing upwards, so a single one may be high.
    estimates.sort_unstable();
    let uplink = estimates[estimates.len() / 2];
    assert!(uplink.is_some_and(|rate| (40_000..100_000).contains(&rate)), "{estimates:?}");
}

#[test]
fn guests_stay_with_the_nearest_members_and_own_no_keys() {
    let mut town = Town::new(Profile::Fast, 60, 1);
    let guests = town.guests([Nat::Punchable, Nat::Strict].repeat(10));
    town.await_hosts(&guests, 5);
    let ids: BTreeSet<_> = guests.iter().map(|&guest| town.id(guest)).collect();
    assert!(
        town.worlds.iter().flat_map(|it| it.status().leaf_set).all(|leaf| !ids.contains(&leaf))
    );
    for &guest in &guests {
        let ticket = town.worlds[guests[0]].route(town.id(guest), "for the key").unwrap();
        let Ok(Outcome::Routed { owner, .. }) = town.finish(guests[0], ticket) else { panic!() };
        assert_eq!(owner, town.due_hosts(guest)[0]);
    }

    (0..20).for_each(|_| _ = town.add());
    (1..15).for_each(|member| town.crash(member));
    (15..25).for_each(|member| town.leave(member));
    town.pass(5 * SECOND);
    town.await_hosts(&guests, 30);
    assert!(guests.iter().all(|&guest| town.count(guest, |it| *it == Event::Joined) == 1));
}

#[test]
fn guests_do_all_that_players_do() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 5, 2);
        let guests = town.guests([Nat::Strict, Nat::Strict, Nat::Punchable, Nat::Punchable]);
        let (a, b, all) = (guests[0], guests[1], Vec::from_iter(3..9));
        town.worlds[a].send(town.id(b), 7u32.to_be_bytes().to_vec(), Delivery::Reliable).unwrap();
        town.until("the letter arrives", 2, |town| town.received(b, a) == [7]);

        town.subscribe(all.clone(), "g");
        (100..103).for_each(|number| town.assert_full_delivery(&all, "g", number));

        let ticket = town.worlds[a].put("g", "door", "open", None).unwrap();
        assert!(town.finish(a, ticket).is_ok());
        town.until("the write is heard", 3, |town| town.worlds[b].objects("g").len() == 1);

        let fish = Protocol::<u8>::new("fish");
        let eyes = [a, b].map(|it| town.worlds[it].spawn(&fish, "f", &1).sees(9.0).at([0.0, 0.0]));
        let eyes = eyes.map(Result::unwrap);
        town.until("they see each other", 6, |town| {
            [a, b].iter().zip(eyes).all(|(&peer, eye)| town.worlds[peer].visible(eye).len() == 1)
        });
    }
}

#[test]
fn a_link_becomes_direct_where_it_can_and_the_move_loses_nothing() {
    for (nats, relayed) in [([Nat::Punchable; 2], 0), ([Nat::Punchable, Nat::Strict], 1)] {
        for seed in 0..10 {
            let mut town = Town::new(Profile::Fast, 1, seed);
            let guests = town.guests(nats);
            town.subscribe(guests.clone(), "g");
            let (a, b, mut most) = (guests[0], guests[1], 0);
            for number in 0..1000u32 {
                // Positions open the link, and the letters take it from then on.
                town.worlds[a].publish("g", vec![0xff; 4], Delivery::Ordinary).unwrap();
                let letter = number.to_be_bytes().to_vec();
                town.worlds[a].send(town.id(b), letter, Delivery::Reliable).unwrap();
                town.pass(Duration::from_millis(20));
                most = most.max(town.relayed(a));
            }
            town.pass(2 * SECOND);
            let (positions, letters): (Vec<_>, Vec<_>) =
                town.received(b, a).into_iter().partition(|&number| number == u32::MAX);
            assert_eq!((positions.len(), letters), (1000, Vec::from_iter(0..1000)), "{seed}");
            assert_eq!((most, town.relayed(a), town.relayed(b)), (1, relayed, relayed), "{seed}");
            assert_eq!(town.worlds[a].status().connections, 2, "{seed}");
        }
    }
}

#[test]
fn play_resumes_through_another_member_when_the_relay_dies() {
    for seed in 0..12 {
        let mut town = Town::new(Profile::Fast, 2, seed);
        let guests = town.guests([Nat::Strict; 2]);
        town.subscribe(guests.clone(), "g");
        town.play(&guests, 0..40, Delivery::Ordinary);
        assert_eq!(town.relayed(guests[0]), 1);
        town.crash(seed as usize % 2);
        town.play(&guests, 40..100, Delivery::Ordinary);
        town.pass(SECOND);
        // That leaves 7 s to resume.
        let heard = town.received(guests[0], guests[1]);
        assert!((87..100).all(|number| heard.contains(&number)), "{seed}: {heard:?}");
    }
}

#[test]
fn play_goes_on_when_the_only_relay_restarts() {
    for (seed, absence) in [(1, 0), (2, 3), (3, 70)] {
        let mut town = Town::new(Profile::Fast, 1, seed);
        town.pass(60 * SECOND);
        let guests = town.guests([Nat::Strict; 3]);
        town.subscribe(guests.clone(), "g");
        town.play(&guests, 0..40, Delivery::Ordinary);
        town.crash(0);
        town.play(&guests, 40..40 + 7 * absence, Delivery::Ordinary);
        town.worlds[0] = town.sim.restart(town.peers[0], &town.settings, &[]);
        town.living.insert(0);
        town.play(&guests, 1000..1066, Delivery::Ordinary);
        town.assert_full_delivery(&guests, "g", 2000);
        assert!(guests.iter().all(|&guest| town.role(guest) == Some(Role::Guest)));
    }
}

#[test]
fn one_member_serves_199_guests() {
    let mut town = Town::new(Profile::Fast, 1, 3);
    let nats = (0..199).map(|n| if n % 5 == 0 { Nat::Strict } else { Nat::Punchable });
    let guests = town.guests(nats);
    assert_eq!(town.worlds[0].status().guests, 199);
    for (index, region) in guests.chunks(10).enumerate().step_by(6) {
        town.subscribe(region.iter().copied(), &index.to_string());
        town.assert_full_delivery(region, &index.to_string(), 1);
    }
}

#[test]
fn roles_follow_the_router_and_nothing_is_lost_on_the_way() {
    let mut town = Town::new(Profile::Fast, 6, 4);
    let all = Vec::from_iter(0..6);
    town.subscribe(all.clone(), "g");
    let root = town.owner("g");
    let ticket = town.worlds[root].put("g", "door", "open", None).unwrap();
    assert!(town.finish(root, ticket).is_ok());
    let mut number = 0;
    for (nat, role) in [(Nat::Strict, Role::Guest), (Nat::None, Role::Member)] {
        town.sim.set_nat(town.peers[root], nat);
        let since = number;
        while town.role(root) != Some(role) || number < since + 50 {
            town.play(&all, number..number + 1, Delivery::Reliable);
            number += 1;
            assert!(number < since + 500, "still no {role:?}");
        }
        let is_leaf =
            |town: &Town, peer: usize| town.worlds[peer].status().leaf_set.contains(&town.id(root));
        town.until("the ring knows", 5, |town| {
            all.iter().all(|&peer| peer == root || is_leaf(town, peer) == (role == Role::Member))
        });
        let ticket = town.worlds[root].get("g", "door").unwrap();
        assert!(matches!(town.finish(root, ticket), Ok(Outcome::Read { version: 1, .. })));
    }
    town.pass(5 * SECOND);
    for (&peer, &author) in all.iter().zip(all.iter().cycle().skip(1)) {
        assert_eq!(town.received(peer, author), Vec::from_iter(0..number));
    }
}

#[test]
fn a_guest_that_becomes_a_member_is_dialled_before_it_hosts() {
    for seed in 0..4 {
        let mut town = Town::new(Profile::Fast, 1, seed);
        let guests = town.guests([Nat::Strict; 2]);
        let (guest, risen) = (guests[0], guests[1]);
        town.subscribe(guests.clone(), "g");
        town.play(&guests, 0..40, Delivery::Ordinary);
        assert_eq!(town.relayed(guest), 1);
        town.sim.set_nat(town.peers[risen], Nat::None);
        let end = town.sim.now() + 60 * SECOND;
        while !town.worlds[guest].status().hosts.contains(&town.id(risen)) {
            assert!(town.sim.now() < end, "{seed}: it never hosts");
            town.play(&guests, 0..1, Delivery::Ordinary);
        }
        assert_eq!(town.relayed(guest), 0, "{seed}");
    }
}

#[test]
fn a_guest_serves_as_a_bootstrap_address() {
    let mut town = Town::new(Profile::Fast, 3, 5);
    town.settings.set("guest", "true").unwrap();
    let aloof = town.guests([Nat::None])[0];
    town.until("it is judged", 3, |town| town.worlds[aloof].status().reachable == Some(true));
    town.settings.set("guest", "false").unwrap();
    town.living.retain(|&peer| peer == aloof);
    let (open, hidden) = (town.add(), town.add_behind(Nat::Strict));
    town.until("both have joined", 10, |town| {
        [open, hidden].map(|it| town.role(it)) == [Some(Role::Member), Some(Role::Guest)]
    });
    assert_eq!(town.role(aloof), Some(Role::Guest));
}

#[test]
fn a_peer_whose_address_changes_keeps_its_groups_and_entities() {
    for (seed, nat) in (0..8).zip([Nat::None, Nat::Punchable].repeat(4)) {
        let mut town = Town::new(Profile::Fast, 40, seed);
        let mover = town.add_behind(nat);
        let (players, fish) = ([mover, 1, 2], Protocol::<u8>::new("fish"));
        town.subscribe(players, "g");
        let own = town.worlds[mover].spawn(&fish, "f", &1).at([0.0, 0.0]).unwrap();
        let eye = town.worlds[1].spawn(&fish, "f", &1).sees(50.0).at([0.0, 0.0]).unwrap();
        town.play(&players, 0..40, Delivery::Reliable);
        let role = town.role(mover);

        town.sim.relocate(town.peers[mover]);
        town.play(&players, 40..110, Delivery::Reliable);
        town.worlds[mover].set_state(own, &2).unwrap();
        town.until(&format!("{seed}: all is as before"), 5, |town| {
            let seen = town.worlds[1].visible(eye);
            let states = Vec::from_iter(seen.iter().map(|it| (it.entity, fish.state(it))));
            let whole = |peer, author| town.received(peer, author) == Vec::from_iter(0..110);
            states == [(own, Some(2))] && whole(mover, 1) && whole(2, mover)
        });
        assert_eq!(town.role(mover), role, "{seed}");
    }
}
