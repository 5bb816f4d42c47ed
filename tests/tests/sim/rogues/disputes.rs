//! An honest root whose siblings refuse what it has inherited from the last.

use palmier::{Act, Profile};

use super::secs;
use crate::town::{TICK, Town};

const DOOR: (&str, &str) = ("castle", "door");

/// A town with a door, and the peers in the order of their claim to it.
fn castle(seed: u64) -> (Town, Vec<usize>) {
    let mut town = Town::new(Profile::Fast, 9, seed);
    let order = town.around(town.worlds[0].group_key(DOOR.0));
    town.store(order[8], DOOR, "shut").unwrap();
    town.pass(secs(3));
    (town, order)
}

/// Has a root pass its own write on to some peers only, and crash.
fn crash_after_write(town: &mut Town, root: usize, value: &'static str, reached: &[usize]) {
    for peer in (0..9).filter(|it| *it != root && !reached.contains(it)) {
        town.sim.cut(town.peers[root], town.peers[peer]);
    }
    town.worlds[root].put(DOOR.0, DOOR.1, value, None).unwrap();
    town.pass(secs(1) / 3);
    town.crash(root);
    town.sim.heal();
}

/// Has the far peers write without a pause, and expects that they are served soon.
fn assert_served(town: &mut Town, order: &[usize]) {
    let (start, writers) = (town.sim.now(), &order[5..]);
    let knock = |town: &Town, peer: usize| town.worlds[peer].put(DOOR.0, DOOR.1, "open", None);
    for _ in 0..20 {
        writers.iter().for_each(|&peer| _ = knock(town, peer).unwrap());
        town.pass(TICK);
    }
    writers.iter().for_each(|&peer| town.store(peer, DOOR, "open").unwrap());
    assert!(town.sim.now() < start + secs(12), "it takes {:?}", town.sim.now() - start);
    assert!(town.living.iter().all(|&peer| town.worlds[peer].status().leaf_set.len() == 7));
}

#[test]
fn a_successor_that_lacks_the_last_write_takes_it_from_its_siblings() {
    for seed in 0..6 {
        let (mut town, order) = castle(seed);
        crash_after_write(&mut town, order[0], "ajar", &order[2..]);
        assert_served(&mut town, &order);
    }
}

#[test]
fn a_successor_that_alone_has_taken_a_forbidden_write_gives_it_up() {
    for seed in 0..6 {
        let (mut town, order) = castle(seed);
        for &peer in &order[2..] {
            let is_forced = |act: &Act| matches!(act, Act::Write { value: Some(b"forced"), .. });
            town.worlds[peer].vet(move |act| !is_forced(act));
        }
        crash_after_write(&mut town, order[0], "forced", &order[1..2]);
        assert_served(&mut town, &order);
    }
}
