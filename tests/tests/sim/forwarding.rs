//! Who forwards a group's messages, when uplinks are limited.

use std::time::Duration;

use palmier::{Delivery, Event, Profile};

use crate::town::Town;

const FRAME: Duration = Duration::from_millis(50);

/// Everybody publishes 200 bytes a frame. Returns the share that has arrived among `judged`.
fn chatter(town: &mut Town, frames: usize, judged: &[usize]) -> f64 {
    town.events.iter_mut().for_each(Vec::clear);
    let round = town.sim.now().as_micros().to_be_bytes();
    for _ in 0..frames {
        for world in town.worlds.iter().filter(|world| world.tree("g").is_some_and(|it| it.member))
        {
            world.publish("g", round.repeat(25), Delivery::Ordinary).unwrap();
        }
        town.pass(FRAME);
    }
    town.pass(Duration::from_millis(700));
    let ids = Vec::from_iter(judged.iter().map(|&peer| town.id(peer)));
    let counts = |event: &Event| matches!(event, Event::Message { from, data, .. } if ids.contains(from) && data.starts_with(&round));
    let arrived: usize = judged.iter().map(|&peer| town.count(peer, counts)).sum();
    arrived as f64 / (frames * judged.len() * (judged.len() - 1)) as f64
}

fn assert_unnoticed(mut town: Town, thin: usize) {
    let others = Vec::from_iter((0..town.worlds.len()).filter(|&peer| peer != thin));
    town.subscribe(0..town.worlds.len(), "g");
    chatter(&mut town, 160, &others);
    let write = town.worlds[others[0]].put("g", "score", "1", None).unwrap();
    let share = chatter(&mut town, 30, &others);
    assert!(share > 0.995, "{share}");
    let written = |event: &Event| matches!(event, Event::Done { ticket, result: Ok(_), .. } if *ticket == write);
    assert_eq!(town.count(others[0], written), 1);
}

#[test]
fn nobody_notices_a_root_on_a_thin_link() {
    let mut town = Town::new(Profile::Fast, 10, 1);
    let root = town.owner("g");
    town.sim.set_link(town.peers[root], Some(32_000));
    assert_unnoticed(town, root);
}

#[test]
fn nobody_notices_a_root_with_a_small_budget() {
    let mut town = Town::new(Profile::Fast, 10, 2);
    let root = town.owner("g");
    town.settings.set_upload(Some(25_000)).unwrap();
    town.restart(root, (root + 1) % 10);
    town.until("it is back", 30, |town| town.worlds[root].status().joined);
    assert_unnoticed(town, root);
}

#[test]
fn a_mesh_whose_root_is_displaced_never_plays_through_either_root() {
    let mut town = Town::new(Profile::Fast, 12, 4);
    let (all, old) = (Vec::from_iter(0..12), town.owner("g"));
    town.subscribe(0..12, "g");
    chatter(&mut town, 40, &all);
    while town.owner("g") == old {
        town.add();
        assert_eq!(chatter(&mut town, 60, &all), 1.0);
        let forwarded = |event: &Event| matches!(event, Event::Message { hops: 2.., .. });
        assert!(all.iter().all(|&peer| town.count(peer, forwarded) == 0));
    }
    assert!(town.is_one_tree(&all, "g"));
}

#[test]
fn members_that_cannot_carry_a_large_group_become_its_leaves() {
    (3..6).for_each(thin_members_become_leaves);
}

fn thin_members_become_leaves(seed: u64) {
    let mut town = Town::new(Profile::Fast, 26, seed);
    town.settings.set_upload(Some(100_000)).unwrap();
    town.grow(40);
    town.subscribe((0..40).rev(), "g");
    let all = Vec::from_iter(0..40);
    chatter(&mut town, 160, &all);
    let share = chatter(&mut town, 20, &all);
    assert!(share > 0.99, "{share}");
    for thin in (26..40).filter(|&peer| peer != town.owner("g")) {
        assert_eq!(town.worlds[thin].tree("g").unwrap().children, []);
    }
}
