//! Peers turn wary while routes lose messages, and only then.

use palmier::{Bytes, Profile, Settings};
use palmier_overlay::{
    Class, Conduct, Config, Id, Passage,
    sim::{Delays, Nat},
};
use palmier_proto::store::{self, message::Body};
use prost::Message;
use rand::RngExt;

use super::OBJECTS;
use crate::{
    ring::{Ring, SECOND, leaves},
    town::Town,
};

struct Dropper;

impl Conduct for Dropper {
    fn pass(&mut self, _: Id, _: Id) -> Passage {
        Passage::Dropped
    }
}

/// A replica that attests nothing.
struct Unsigning;

impl Conduct for Unsigning {
    fn send(&mut self, _: Id, protocol: u32, payload: Bytes) -> Option<Bytes> {
        let message = store::Message::decode(payload.clone()).ok().filter(|_| protocol == OBJECTS);
        let Some(mut message) = message else { return Some(payload) };
        if let Some(Body::Answer(answer)) = &mut message.body {
            answer.attestations.clear();
        }
        Some(message.encode_to_vec().into())
    }
}

fn checking() -> Config {
    let mut config = leaves(16);
    config.route_checks = true;
    config
}

impl Ring {
    fn count_wary(&self) -> usize {
        self.nodes.values().filter(|node| node.read(|_, overlay| overlay.is_wary())).count()
    }

    /// Has each peer route a message to a random key.
    fn chatter(&mut self) {
        for node in self.nodes.values() {
            let key = Id::from(self.random.random::<u128>());
            _ = node.with(|_, overlay| overlay.route(key, 1, &0u32, Class::Reliable));
        }
    }
}

#[test]
fn a_ring_that_grows_tenfold_in_ten_seconds_makes_few_wary() {
    let mut ring = Ring::empty(1, checking(), Delays::uniform()).grown(30);
    for _ in 0..40 {
        let first = ring.peers()[0];
        (0..8).for_each(|_| _ = ring.spawn(&[first]));
        ring.chatter();
        ring.run(SECOND / 4);
    }
    ring.run(10 * SECOND);
    assert!(ring.count_wary() < 350 / 5, "{} of 350 are wary", ring.count_wary());
}

#[test]
fn members_and_guests_calm_down_once_nobody_drops_messages() {
    let mut ring = Ring::of(40, 1, checking());
    let members = ring.peers();
    for _ in 0..20 {
        let guest = ring.spawn(&members[..1]);
        ring.sim.set_nat(guest, Nat::Punchable);
    }
    ring.run(20 * SECOND);
    let droppers = Vec::from_iter(members.iter().step_by(2).map(|it| ring.nodes[it].clone()));
    droppers.iter().for_each(|node| node.with(|_, overlay| overlay.set_conduct(Dropper)));
    for _ in 0..30 {
        ring.chatter();
        ring.run(SECOND);
    }
    assert!(ring.count_wary() > 30, "{} of 60 are wary", ring.count_wary());

    droppers.iter().for_each(|node| node.with(|_, overlay| overlay.clear_conduct()));
    for _ in 0..120 {
        ring.chatter();
        ring.run(SECOND);
    }
    assert_eq!(ring.count_wary(), 0);
}

#[test]
fn writes_that_are_offered_again_keep_no_read_waiting() {
    let mut settings = Settings::new(Profile::Fast);
    settings.set("leaf-set", "8").unwrap();
    let mut town = Town::with(settings, 40, 1);
    let around = town.around(town.worlds[0].group_key("hall"));
    let is_wary = |town: &Town, peer: usize| town.worlds[peer].with_overlay(|it| it.is_wary());
    let author = around[39];
    around[5..39].iter().for_each(|&it| town.worlds[it].with_overlay(|it| it.set_conduct(Dropper)));
    for key in 0..200 {
        if !is_wary(&town, author) {
            town.worlds[author].route(Id::hash(&[key]), "").unwrap();
            town.pass(SECOND / 4);
        }
    }
    town.worlds.iter().for_each(|it| it.with_overlay(|it| it.clear_conduct()));
    assert!(is_wary(&town, author));

    // Without one sibling's word, no write is sure.
    town.worlds[around[2]].with_overlay(|it| it.set_conduct(Unsigning));
    let write = |number: u32| {
        let put = town.worlds[author].transaction("hall").put(&number.to_string(), "a", None);
        put.put("sum", "b", None).commit().unwrap()
    };
    let tickets = Vec::from_iter((0..60).map(write));
    town.finish(author, tickets[59]).unwrap();
    for _ in 0..60 {
        let start = town.sim.now();
        town.load(author, ("hall", "sum"));
        assert!(town.sim.now() - start < 2 * SECOND);
        town.pass(SECOND);
    }
}
