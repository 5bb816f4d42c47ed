//! Ways in which a view or the octree could stay wrong after all has come to rest.

use palmier::Interest;

use super::*;

fn map(town: &Town, peer: usize) -> Owned {
    (peer, town.worlds[peer].watch(Interest::sphere(50.0).coarse(), [0.0, 0.0]).unwrap())
}

#[test]
fn a_new_size_and_new_attributes_are_events() {
    let mut town = town(4);
    let (eye, other) = (map(&town, 0), town.person(1, "b", [5.0, 0.0], 1.0));
    town.until_seen(eye, other);
    town.worlds[1].set_size(other.1, 2.0).unwrap();
    town.until("the size is told", 5, |town| town.story(eye, other).matches('C').count() == 1);
    town.worlds[1].set_attributes(other.1, 1).unwrap();
    town.until("the bits are told", 5, |town| town.story(eye, other).matches('C').count() == 2);
}

#[test]
fn a_link_that_broke_once_does_not_hide_an_entity_from_a_map() {
    let mut town = town(8);
    let (eye, other) =
        (town.person(0, "a", [0.0, 0.0], 50.0), town.person(1, "b", [5.0, 0.0], 1.0));
    town.until_seen(eye, other);
    town.sim.pause(town.peers[1], 13 * SECOND);
    town.until("it is missed", 10, |town| town.sees(eye, other).is_none());
    town.worlds[0].set_interest(eye.1, Some(Interest::sphere(50.0).coarse())).unwrap();
    town.pass(30 * SECOND);
    assert!(town.sees(eye, other).is_some());
}

#[test]
fn a_giant_that_shrinks_while_an_observer_is_cut_off_leaves_its_view() {
    let mut town = town(8);
    let eye = town.person(0, "eye", [0.0, 0.0], 20.0);
    let spawn = town.worlds[1].spawn(&people(), "giant", &0).size(400.0);
    let giant = (1, spawn.at([BORDER + 30.0, 0.0]).unwrap());
    town.until_seen(eye, giant);
    town.sim.partition(&town.peers[..1]);
    town.pass(SECOND);
    town.worlds[1].set_size(giant.1, 0.0).unwrap();
    town.pass(6 * SECOND);
    town.sim.heal();
    town.pass(40 * SECOND);
    assert!(town.sees(eye, giant).is_none());
}

#[test]
fn an_entity_that_stops_matching_while_an_observer_is_cut_off_leaves_its_view() {
    let mut town = town(8);
    let eye = (0, town.worlds[0].watch(Interest::sphere(20.0).without(1), [0.0, 0.0]).unwrap());
    let other = town.person(1, "b", [5.0, 0.0], 1.0);
    town.until_seen(eye, other);
    town.sim.partition(&town.peers[..1]);
    town.pass(SECOND);
    town.worlds[1].set_attributes(other.1, 1).unwrap();
    town.pass(6 * SECOND);
    town.sim.heal();
    town.pass(60 * SECOND);
    assert!(town.sees(eye, other).is_none());
}

#[test]
fn those_just_outside_do_not_take_the_place_of_the_nearest() {
    let mut town = town(4);
    let eye = (0, town.worlds[0].watch(Interest::sphere(5.0).nearest(1), [0.0, 0.0]).unwrap());
    for name in ["a", "b", "c"] {
        town.worlds[1].spawn(&people(), name, &0).at([6.0, 0.0]).unwrap();
    }
    town.pass(3 * SECOND);
    let giant = town.worlds[2].spawn(&people(), "giant", &0).size(30.0).at([20.0, 0.0]).unwrap();
    town.until_seen(eye, (2, giant));
}

#[test]
fn a_map_learns_the_exact_resting_place_after_a_small_step() {
    let mut town = town(4);
    let fast = town.worlds[1].spawn(&people(), "fast", &0).speed(40.0).at([0.0, 0.0]).unwrap();
    let (eye, fast) = (map(&town, 0), (1, fast));
    town.pass(5 * SECOND);
    town.worlds[1].move_to(fast.1, [10.0, 0.0]).unwrap();
    town.until("the map is right", 15, |town| {
        town.sees(eye, fast).is_some_and(|seen| distance(&seen, [10.0, 0.0]) < 0.01)
    });
}

#[test]
fn an_entity_of_a_founder_that_restarted_alone_outranks_its_former_self() {
    let mut town = town(8);
    town.pass(60 * SECOND);
    let (eye, old) = (map(&town, 1), town.person(0, "a", [5.0, 0.0], 1.0));
    town.until_seen(eye, old);
    town.worlds[0] = town.sim.restart(town.peers[0], &town.settings, &[]);
    let new = town.person(0, "a", [9.0, 0.0], 1.0);
    town.until("the new one replaces it", 40, |town| {
        town.sees(eye, new).is_some() && town.sees(eye, old).is_none()
    });
}

/// An observer that comes from a crowd follows small cells, which say that they are not in use.
#[test]
fn a_cell_that_is_coming_into_use_does_not_send_entities_back() {
    let mut town = town(2);
    let eye = town.person(0, "eye", [0.0, 0.0], 5.0);
    town.crowd(40, [0.0, 0.0], 0.1);
    for place in (1..6).map(|step| [f64::from(step) * 5000.0, 0.0]) {
        town.pass(8 * SECOND);
        town.worlds[0].teleport(eye.1, place).unwrap();
        town.pass(SECOND);
        town.crowd(40, place, 0.1);
        town.until("the crowd is seen", 10, |town| town.view(eye).len() == 40);
    }
}

#[test]
fn a_walker_is_seen_by_its_cell_while_no_link_to_its_owner_opens() {
    let mut town = town(8);
    let (eye, walker) =
        (town.person(2, "eye", [0.0, 0.0], 90.0), town.person(5, "walker", [5.0, 0.0], 1.0));
    town.until_seen(eye, walker);
    town.sim.cut(town.peers[2], town.peers[5]);
    town.sim.cut(town.peers[5], town.peers[2]);
    let circle = |time: f64| [5.0 * (time / 2.0).cos(), 5.0 * (time / 2.0).sin()];
    let mended = town.sim.now() + 12 * SECOND;
    town.walk(walker, 20, circle, |town, at| {
        assert!(town.sim.now() < mended || town.sees(eye, walker).is_some(), "at {at:?}");
    });
    assert!(town.sees(eye, walker).unwrap().state.is_none());
    town.sim.heal();
    town.until("it has its detail again", 30, |town| {
        town.sees(eye, walker).is_some_and(|seen| seen.state.is_some())
    });
}
