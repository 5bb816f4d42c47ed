//! Peers turn wary while routes lose messages, and only then.

use palmier_overlay::{
    Class, Conduct, Config, Id, Passage,
    sim::{Delays, Nat},
};
use rand::RngExt;

use crate::ring::{Ring, SECOND, leaves};

struct Dropper;

impl Conduct for Dropper {
    fn pass(&mut self, _: Id, _: Id) -> Passage {
        Passage::Dropped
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
