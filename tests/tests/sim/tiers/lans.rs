//! Observers on one LAN share an owner's stream.

use palmier::{Role, sim::Faults};
use palmier_proto::streams::{End, Message, Packet, Sealed, Shared, message::Body};
use prost::Message as _;

use super::*;

const STREAMS: u32 = 9;

/// Thirty dancers of one peer on the Internet, and a LAN whose peers may watch them.
struct Dance {
    town: Town,
    island: Vec<usize>,
    dancers: Vec<Owned>,
    eyes: Vec<Owned>,
    frame: u32,
}

fn seat(index: usize) -> [f64; 2] {
    [index % 6, index / 6].map(|place| 2.0 * place as f64)
}

impl Dance {
    fn new(seed: u64) -> Self {
        let mut town = Town::new(Profile::Fast, 12, seed);
        let island = town.island(1, 8, 8);
        town.await_role(&island, Role::Guest, 15);
        let spawn = |index: usize| town.worlds[1].spawn(&people(), &index.to_string(), &0);
        let dancers = (0..30).map(|it| (1, spawn(it).at(seat(it)).unwrap())).collect();
        Self { town, island, dancers, eyes: Vec::new(), frame: 0 }
    }

    /// Two of the LAN watch. The first becomes the gateway, and the second rides on its stream.
    fn with_rider() -> (Self, [usize; 2]) {
        let mut dance = Self::new(1);
        let peers = [dance.island[0], dance.island[1]];
        for peer in peers {
            dance.watch(peer);
            dance.play(2);
        }
        (dance, peers)
    }

    fn watch(&mut self, peer: usize) {
        self.town.worlds[peer].add_protocol(&people()).unwrap();
        let eye = self.town.worlds[peer].watch(palmier::Interest::sphere(50.0), [5, 5]).unwrap();
        self.eyes.push((peer, eye));
    }

    /// Each goes round its seat at 1 m, and its state counts the seconds. Returns what the owner
    /// has sent to each peer of the LAN.
    fn play(&mut self, seconds: u32) -> Vec<u64> {
        let before = self.sent();
        for _ in 0..20 * seconds {
            self.frame += 1;
            for (index, &(peer, dancer)) in self.dancers.iter().enumerate() {
                let (sin, cos) = (f64::from(self.frame) / 8.0 + index as f64).sin_cos();
                let (world, [x, y]) = (&self.town.worlds[peer], seat(index));
                world.move_to(dancer, [x + sin, y + cos]).unwrap();
                world.set_state(dancer, &((self.frame + 10) / 20)).unwrap();
            }
            self.town.pass(FRAME);
        }
        self.sent().iter().zip(before).map(|(new, old)| new.saturating_sub(old)).collect()
    }

    fn sent(&self) -> Vec<u64> {
        let links = self.town.worlds[1].links();
        let link = |peer| links.iter().find(|link| link.peer == self.town.id(peer));
        self.island.iter().map(|&peer| link(peer).map_or(0, |link| link.bytes_out)).collect()
    }

    #[track_caller]
    fn assert_all_follow(&self) {
        for &eye in self.eyes.iter().filter(|eye| self.town.living.contains(&eye.0)) {
            for (index, &dancer) in self.dancers.iter().enumerate() {
                let seen = self.town.sees(eye, dancer).unwrap();
                let off = (distance(&seen, seat(index)) - 1.0).abs();
                assert!(off < 0.4 && seen.velocity != [0.0; 3], "{eye:?} is {off} m off");
                assert_eq!(people().state(&seen), Some(self.frame / 20));
                assert_eq!(self.town.visits(eye, dancer), "E");
            }
        }
    }
}

#[test]
fn entities_cross_a_lans_uplink_once() {
    let mut dance = Dance::new(1);
    dance.watch(dance.island[0]);
    dance.play(3);
    let alone: u64 = dance.play(10).iter().sum();
    dance.island.clone().into_iter().skip(1).for_each(|peer| dance.watch(peer));
    dance.play(3);
    let together: u64 = dance.play(10).iter().sum();
    dance.assert_all_follow();
    // The signatures cost a little.
    assert!(together < alone * 3 / 2, "{together} bytes for eight, {alone} for one");
}

#[test]
fn another_takes_over_from_a_gateway_that_crashes_leaves_or_looks_away() {
    for seed in 1..4 {
        let mut dance = Dance::new(seed);
        dance.town.sim.set_faults(Faults { loss: 0.01, ..Faults::default() });
        dance.island.clone().into_iter().for_each(|peer| dance.watch(peer));
        dance.play(4);
        for round in 0..3 {
            let sent = dance.play(2);
            dance.assert_all_follow();
            let (&most, &gateway) = sent.iter().zip(&dance.island).max().unwrap();
            assert_eq!(sent.iter().filter(|&&bytes| bytes > most / 2).count(), 1, "{sent:?}");
            let (_, eye) = dance.eyes.extract_if(.., |eye| eye.0 == gateway).next().unwrap();
            match round {
                0 => dance.town.crash(gateway),
                1 => dance.town.leave(gateway),
                _ => dance.town.worlds[gateway].despawn(eye).unwrap(),
            }
            dance.play(5);
            dance.assert_all_follow();
        }
    }
}

#[test]
fn a_rider_follows_on_when_the_owner_alone_loses_their_link() {
    let (mut dance, [_, rider]) = Dance::with_rider();
    let (id, town) = (dance.town.id(rider), &mut dance.town);
    town.sim.cut(town.peers[1], town.peers[rider]);
    town.worlds[1].with_overlay(|overlay| overlay.probe(id, FRAME));
    town.until("the link is lost", 20, |town| {
        town.worlds[1].links().iter().all(|it| it.peer != id)
    });
    town.sim.heal();
    dance.play(8);
    let seen = dance.town.sees(dance.eyes[1], dance.dancers[0]).unwrap();
    assert_eq!(people().state(&seen), Some(dance.frame / 20));
}

#[test]
fn a_gateway_cannot_speak_for_the_owner() {
    let (mut dance, [gateway, rider]) = Dance::with_rider();
    let sent = dance.play(2);
    assert!(sent[0] > 10 * sent[1], "{sent:?}");
    let entity = crate::impostors::number(dance.dancers[0].1);
    // One of these first bytes has the stream's epoch.
    for first in 0..=u8::MAX {
        let end = End { entity, generation: 1 << 50, receiver: None };
        let packed = vec![first, 0, 0, 0, 0].into();
        let packet = Some(Packet { packed, ends: vec![end], ..Packet::default() });
        let sealed = Sealed { number: 1 << 20, packet, ..Sealed::default() }.encode_to_vec();
        let signature = dance.town.sign(gateway, "shared stream", &[&sealed]);
        let owner = Some(dance.town.id(1).into());
        let body = Some(Body::Shared(Shared { owner, sealed: sealed.into(), signature }));
        dance.town.send_raw(gateway, rider, STREAMS, &Message { body });
    }
    dance.play(2);
    let sent = dance.play(2);
    dance.assert_all_follow();
    assert!(sent[1] > sent[0] / 2, "the rider has no stream of its own: {sent:?}");
}

#[test]
fn each_on_a_lan_sees_its_own_view_and_all_notice_an_owners_crash() {
    let mut dance = Dance::new(1);
    let (near, far) = (dance.island[0], dance.island[1]);
    let bob = dance.town.person(1, "bob", [200.0, 0.0], 0.0);
    dance.watch(near);
    dance.play(2);
    let eye = dance.town.person(far, "eye", [201.0, 0.0], 20.0);
    dance.play(2);
    assert_eq!(Vec::from_iter(dance.town.view(eye).iter().map(|it| it.entity)), [bob.1]);
    assert_eq!(dance.town.view(dance.eyes[0]).len(), 30);
    let shot = dance.town.person(1, "shot", [202.0, 0.0], 0.0);
    dance.town.worlds[1].despawn(shot.1).unwrap();
    dance.play(1);
    assert_eq!(dance.town.visits(eye, shot), "EL");
    assert_eq!(dance.town.visits(dance.eyes[0], shot), "");
    dance.town.crash(1);
    let eyes = [eye, dance.eyes[0]];
    dance.town.until("all is gone", 8, |town| eyes.iter().all(|&eye| town.view(eye).is_empty()));
}
