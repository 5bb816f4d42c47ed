//! Losing all others, and finding one again.

use std::time::Duration;

use palmier::{Delivery, Event, Profile, Protocol, Settings, sim::Simulation};
use palmier_overlay::{
    Notice::{self, Offline, Online},
    Standing,
    sim::{Delays, Faults, Nat, Peer},
};

use crate::{
    ring::{MILLISECOND, Ring, SECOND, leaves},
    town::Town,
};

fn told(ring: &Ring, peer: Peer) -> Vec<Notice> {
    let told = ring.notices(peer).into_iter().filter(|it| matches!(it, Offline | Online));
    let told: Vec<_> = told.collect();
    assert_eq!(ring.view(peer, |_, overlay| overlay.is_online()), told.last() != Some(&Offline));
    told
}

fn world(members: usize, guests: usize, seed: u64) -> Ring {
    let mut ring = Ring::of(members, seed, leaves(8));
    for _ in 0..guests {
        let guest = ring.spawn(&ring.peers()[..1]);
        ring.sim.set_nat(guest, Nat::Strict);
        ring.until(10 * SECOND, |ring| ring.standing(guest) == Standing::Guest);
    }
    ring.run(10 * SECOND + 370 * MILLISECOND * seed as u32);
    ring
}

#[test]
fn a_peer_that_is_cut_off_is_told_so_and_then_that_it_is_back() {
    // A member, a guest, and a host that has only guests.
    for (members, guests, index) in [(2, 0, 1), (30, 0, 7), (4, 3, 5), (1, 3, 0)] {
        for seed in 0..6 {
            let mut ring = world(members, guests, seed);
            let peer = ring.peers()[index];
            for (round, outage) in [(1, 1), (2, 120)] {
                ring.sim.partition(&[peer]);
                ring.until(7 * SECOND, |ring| told(ring, peer).last() == Some(&Offline));
                ring.run(outage * SECOND);
                ring.sim.heal();
                ring.until(8 * SECOND, |ring| told(ring, peer).last() == Some(&Online));
                ring.run(60 * SECOND);
                let expected = Vec::from_iter((0..round).flat_map(|_| [Offline, Online]));
                assert_eq!(told(&ring, peer), expected, "{members}, {guests}, {seed}");
            }
            let mut others = ring.peers().into_iter().filter(|&other| other != peer);
            assert!(members < 4 || others.all(|other| told(&ring, other).is_empty()));
        }
    }
}

#[test]
fn a_link_that_is_replaced_or_lossy_is_no_news() {
    for (members, guests) in [(2, 0), (1, 1), (3, 2)] {
        for seed in 0..8 {
            let mut ring = world(members, guests, seed);
            let (first, last) = (ring.peers()[0], ring.peers()[members + guests - 1]);
            ring.sim.relocate(last);
            ring.run(20 * SECOND);
            ring.sim.pause(last, SECOND);
            ring.run(20 * SECOND);
            if guests == 0 {
                ring.restart(last, &[first]);
            }
            ring.run(20 * SECOND);
            ring.sim.set_faults(Faults { loss: 0.05, ..Faults::default() });
            ring.run(120 * SECOND);
            for peer in ring.peers() {
                assert_eq!(told(&ring, peer), [], "{members}, {guests}, {seed}: {peer:?}");
            }
        }
    }
}

#[test]
fn only_a_peer_that_has_had_company_goes_offline() {
    let mut ring = Ring::empty(1, leaves(8), Delays::uniform());
    let founder = ring.spawn(&[]);
    ring.run(60 * SECOND);
    let visitor = ring.spawn(&[founder]);
    ring.run(5 * SECOND);
    assert_eq!(told(&ring, founder), []);

    ring.nodes.remove(&visitor).unwrap().leave();
    ring.run(4 * SECOND);
    assert_eq!(told(&ring, founder), [Offline]);
}

#[test]
fn a_game_hears_of_it_unless_it_is_leaving() {
    let mut town = Town::new(Profile::Fast, 4, 1);
    town.sim.partition(&town.peers[3..]);
    town.until("it is offline", 7, |town| town.events[3].contains(&Event::Offline));
    town.pass(Duration::from_secs(120));
    assert!(town.worlds[3].status().joined && !town.worlds[3].status().online);
    town.sim.heal();
    town.until("it is online", 5, |town| town.events[3].contains(&Event::Online));
    assert!(town.worlds.iter().all(|world| world.status().online));

    // The direct message keeps it from going at once.
    town.pass(10 * SECOND);
    town.sim.partition(&town.peers[3..]);
    town.worlds[3].send(town.id(0), "farewell", Delivery::Reliable).unwrap();
    town.leave(3);
    town.until("it has gone", 30, |town| town.events[3].contains(&Event::Stopped));
    assert_eq!(town.count(3, |event| *event == Event::Offline), 1);
}

#[test]
fn the_only_member_leaves_its_guests_at_once_and_then_so_do_they() {
    for (seed, profile) in (0..12).zip([Profile::Fast, Profile::Lean, Profile::Paper].repeat(4)) {
        let sim = Simulation::new(seed, Delays::uniform());
        let sim = if seed % 2 == 0 { sim.with_folders() } else { sim };
        let mut town = Town::on(sim, Settings::new(profile), 1);
        town.settings.set("guest", "true").unwrap();
        town.grow(3);
        town.subscribe(0..3, "chat");
        for peer in 0..3 {
            let world = &town.worlds[peer];
            world.spawn(&Protocol::new("player"), "me", &0).sees(50.0).at([0.0, 0.0]).unwrap();
            let written = world.put("chat", "topic", "cats", None).unwrap();
            town.finish(peer, written).unwrap();
        }
        town.pass(5 * SECOND);
        for peer in 0..3 {
            town.leave(peer);
            let what = format!("peer {peer} has gone, with seed {seed}");
            town.until(&what, 2, |town| town.events[peer].contains(&Event::Stopped));
            town.pass(SECOND * seed as u32);
        }
    }
}

#[test]
fn a_guest_that_has_founded_a_ring_of_its_own_comes_back() {
    for seed in 0..40 {
        let mut ring = Ring::of(1, seed, leaves(8));
        ring.config.lan = true;
        ring.run(SECOND * (seed as u32 % 4));
        let guest = ring.spawn(&ring.peers());
        ring.sim.set_nat(guest, Nat::Strict);
        ring.run(10 * SECOND);
        ring.sim.partition(&[guest]);
        ring.run(SECOND * (30 + seed as u32));
        assert_eq!(ring.standing(guest), Standing::Member, "{seed}");
        ring.sim.heal();
        ring.until(25 * SECOND, |ring| told(ring, guest) == [Offline, Online]);
    }
}
