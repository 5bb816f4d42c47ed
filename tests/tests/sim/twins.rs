//! Two running peers with one key.

use std::time::Duration;

use palmier_overlay::{
    Class, Config, Handle, Notice, Obstacle, Standing, Time,
    driver::{ConnectionId, Keys, Node},
    sim::{Delays, Faults, Nat, Peer},
};
use palmier_proto::overlay::{Claim, Run, Signal, frame::Body};
use prost::Message;

use crate::{
    decoders::{connect, keys, node, packet},
    ring::{MILLISECOND, Recorder, Ring, SECOND, leaves},
};

impl Ring {
    fn twin(&mut self, of: Peer, bootstrap: &[Peer], resumes: bool) -> (Peer, Handle<Recorder>) {
        let known = if resumes { self.view(of, |_, it| it.known_peers()) } else { Vec::new() };
        self.sim.spawn_twin(of, self.config.clone(), bootstrap, known, Recorder::default())
    }

    fn guest(&mut self) -> Peer {
        let guest = self.spawn(&self.peers()[..1]);
        self.sim.set_nat(guest, Nat::Strict);
        self.until(10 * SECOND, |ring| ring.standing(guest) == Standing::Guest);
        guest
    }

    fn forget_notices(&self) {
        self.nodes.values().for_each(|node| node.take(|recorder| recorder.notices.clear()));
    }
}

fn has_stopped(node: &Handle<Recorder>) -> bool {
    node.read(|recorder, _| match &recorder.notices[..] {
        [.., Notice::Refused(why), Notice::Stopped] => {
            assert!(why.to_string().contains("another running peer has this identity"), "{why}");
            true
        }
        _ => false,
    })
}

#[test]
fn a_twin_stops_and_the_rest_play_on() {
    for (seed, size) in [(1, 2), (2, 5), (3, 40), (4, 40)] {
        let mut ring = Ring::of(size, seed, leaves(8));
        let members = ring.peers();
        let originals = [members[1], ring.guest()];
        let cases = originals.into_iter().flat_map(|it| [(it, Nat::None), (it, Nat::Strict)]);
        for (original, nat) in cases {
            let others = members.iter().copied().filter(|&peer| peer != original).step_by(9);
            let mut ways: Vec<_> = others.map(|other| (vec![other], false)).collect();
            ways.push((Vec::new(), true));
            ways.extend((original == members[1]).then(|| (vec![original], false)));
            for (bootstrap, resumes) in ways {
                let case = format!("{seed}: {original:?} {nat:?} through {bootstrap:?}");
                ring.run(20 * SECOND);
                ring.forget_notices();
                ring.nodes[&original].take(|recorder| recorder.delivered.clear());
                let (twin, node) = ring.twin(original, &bootstrap, resumes);
                ring.sim.set_nat(twin, nat);
                let id = ring.sim.id(original);
                for number in 0..100u32 {
                    let sender = &ring.nodes[&members[number as usize % size]];
                    sender.with(|_, it| it.route_to(id, 1, &number, Class::Reliable)).unwrap();
                    ring.run(50 * MILLISECOND);
                }
                assert!(has_stopped(&node), "{case}");
                ring.run(2 * SECOND);
                assert!(!ring.notices(original).contains(&Notice::Stopped), "{case}");
                assert!(ring.is_one_ring(&members), "{case}");
                let delivered = ring.view(original, |it, _| it.delivered.len());
                let changed = |&it: &Peer| ring.notices(it).contains(&Notice::RingChanged);
                // A peer that has no link to the original takes the twin for it, for a moment.
                let id_is_linked = |&it: &Peer| ring.view(it, |_, overlay| overlay.is_linked(id));
                if members.iter().filter(|&&it| it != original).all(id_is_linked) {
                    assert_eq!((delivered, members.iter().any(changed)), (100, false), "{case}");
                }
                assert!(delivered >= 95, "{case}: {delivered}");
            }
        }
    }
}

#[test]
fn exactly_one_stops_of_twins_that_start_together() {
    for seed in 0..60 {
        let mut ring = Ring::of(6, seed, leaves(8));
        let loss = if seed % 3 == 0 { 0.05 } else { 0.0 };
        ring.sim.set_faults(Faults { loss, ..Faults::default() });
        let members = ring.peers();
        let first = ring.spawn(&members[..1]);
        ring.run(MILLISECOND * 5 * (seed as u32 % 20));
        let (second, node) = ring.twin(first, &members[seed as usize % 2..][..1], false);
        ring.nodes.insert(second, node);
        ring.run(20 * SECOND);
        ring.nodes.retain(|_, node| !has_stopped(node));
        assert_eq!(ring.nodes.len(), 7, "{seed}");
        ring.sim.set_faults(Faults::default());
        ring.settle(60 * SECOND);
    }
}

#[test]
fn twins_that_name_each_other_leave_one_running() {
    for seed in 0..10 {
        let mut ring = Ring::empty(seed, leaves(8), Delays::uniform());
        let first = ring.reserve();
        let (second, _) = ring.sim.spawn_twin(first, leaves(8), &[], vec![], Recorder::default());
        [first, second].into_iter().for_each(|twin| ring.restart(twin, &[first, second]));
        ring.run(5 * SECOND);
        assert_eq!(ring.nodes.values().filter(|node| has_stopped(node)).count(), 1, "{seed}");
    }
}

#[test]
fn the_later_stops_of_twins_that_have_played_apart() {
    for seed in 0..24 {
        let mut ring = Ring::of([6, 30][seed as usize % 2], seed, leaves(8));
        let members = ring.peers();
        let original = if seed % 4 < 2 { members[1] } else { ring.guest() };
        // The original is alone, or with half of the others, or the twin is alone.
        let far = &members[2..2 + [members.len() - 2, members.len() / 2, 0][seed as usize % 3]];
        let (twin, node) = ring.twin(original, &far[..far.len().min(1)], true);
        ring.sim.set_nat(twin, if seed % 8 < 4 { Nat::None } else { Nat::Punchable });
        ring.sim.partition(&[far, &[twin]].concat());
        ring.run(60 * SECOND);
        assert!(node.read(|_, overlay| overlay.has_joined()) && !has_stopped(&node), "{seed}");
        ring.sim.heal();
        ring.until(60 * SECOND, |_| has_stopped(&node));
        ring.until(60 * SECOND, |ring| ring.is_one_ring(&members));
        ring.run(10 * SECOND);
        assert!(!ring.notices(original).contains(&Notice::Stopped), "{seed}");
        assert!(ring.view(original, |_, overlay| overlay.is_online()), "{seed}");
    }
}

#[test]
fn a_peer_that_restarts_at_once_is_neither_refused_nor_held_up() {
    for seed in 0..12 {
        let mut ring = Ring::of(20, seed, leaves(8));
        let (door, old) = (ring.peers()[0], ring.peers()[1]);
        let known = ring.view(old, |_, overlay| overlay.known_peers());
        ring.crash(old);
        // On another machine, nothing tells its neighbours that their connections are dead.
        let (bootstrap, known) = if seed % 2 == 0 { (vec![door], vec![]) } else { (vec![], known) };
        let (new, node) =
            ring.sim.spawn_twin(old, leaves(8), &bootstrap, known, Recorder::default());
        ring.nodes.insert(new, node);
        ring.settle(if seed % 2 == 0 { 4 * SECOND } else { SECOND });
        ring.run(20 * SECOND);
        ring.sim.relocate(new);
        ring.run(20 * SECOND);
        assert!(ring.is_one_ring(&ring.peers()) && !has_stopped(&ring.nodes[&new]), "{seed}");
    }
}

#[test]
fn a_peer_that_is_leaving_makes_way_for_its_successor() {
    let mut ring = Ring::empty(1, Config::default(), Delays::uniform()).grown(5);
    let old = ring.peers()[1];
    let (new, node) = ring.twin(old, &[], true);
    ring.run(100 * MILLISECOND);
    ring.nodes.remove(&old).unwrap().leave();
    ring.nodes.insert(new, node);
    ring.run(5 * SECOND);
    assert!(ring.is_one_ring(&ring.peers()) && !has_stopped(&ring.nodes[&new]));
}

#[test]
fn only_a_new_signature_of_its_own_key_stops_a_peer() {
    let stops = |signer: u8, incarnation: u32, outlasts: Option<Run>| {
        let mut node: Node<Recorder> = node(true);
        let hello = connect(&mut node, ConnectionId(0));
        node.on_packet(ConnectionId(0), packet(Body::Hello(hello)));
        node.set_time(Time::ZERO + 100 * SECOND);
        let mut claim = Claim { incarnation, age: u64::MAX, outlasts, ..Claim::default() };
        let text = [&b"palmier claim\xffpalmier\xff"[..], &claim.encode_to_vec()];
        claim.signature = keys(signer).sign(&text).to_vec().into();
        for body in [Body::Signal(Signal::Contested.into()), Body::RivalClaim(claim)] {
            node.on_packet(ConnectionId(0), packet(body));
        }
        node.set_time(Time::ZERO + 101 * SECOND);
        node.on_deadline();
        node.with(|it, _| it.notices.contains(&Notice::Refused(Obstacle::IdentityInUse)))
    };
    let run = |incarnation, seconds| {
        Some(Run { incarnation, age: Duration::from_secs(seconds).as_micros() as u64 })
    };
    assert!(stops(0, 2, run(1, 99)));
    assert!(!stops(1, 2, run(1, 99)), "another key");
    assert!(!stops(0, 1, run(1, 99)), "its own claim");
    assert!(!stops(0, 2, None), "its former self");
    assert!(!stops(0, 2, run(3, 99)), "an answer to another run");
    assert!(!stops(0, 2, run(1, 50)), "an old answer");
    assert!(!stops(0, 2, run(1, 150)), "an answer to nothing");
}
