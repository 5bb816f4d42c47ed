//! Areas of effect, for listeners that move.

use palmier::{
    Shape, Topic,
    sim::{Faults, Nat},
};

use super::{BORDER, Cloud, SECOND, STEP, Subscriber, bells, crowded_town, town};
use crate::objects::for_seeds;

#[test]
fn a_walker_hears_what_meets_it_on_its_way_over_a_border() {
    let mut town = town(10, 1);
    let path =
        |tick: u32| [BORDER - 100.0 + f64::from(tick), 30.0 * (f64::from(tick) / 15.0).sin()];
    let subscriber = town.subscriber(1, path(0), 20.0);
    for tick in 0..200 {
        let [x, y] = path(tick);
        town.worlds[1].move_to(subscriber.entity, [x, y]).unwrap();
        for (kind, distance) in [(0, 19.9), (1, 28.0)] {
            let (sin, cos) = f64::from(tick).sin_cos();
            let point = Shape::point([x + distance * cos, y + distance * sin]);
            town.worlds[2].raise(&bells(), &(2 * tick + kind)).area(point).send().unwrap();
        }
        town.pass(STEP);
    }
    town.pass(2 * SECOND);
    assert_eq!(town.bells(subscriber), Vec::from_iter((0..200).map(|tick| 2 * tick)));
    assert!(town.copies(1) < 220, "{} were sent", town.copies(1));
}

#[test]
fn a_teleport_is_heard_at_once_at_the_far_end_of_the_world() {
    let mut town = town(10, 1);
    let (subscriber, far) = (town.subscriber(1, [0.0, 0.0], 5.0), [-999_000.0, 999_000.0]);
    town.pass(2 * SECOND);
    town.worlds[1].teleport(subscriber.entity, far).unwrap();
    town.worlds[2].raise(&bells(), &0).area(Shape::point(far)).send().unwrap();
    town.pass(SECOND);
    town.worlds[2].raise(&bells(), &1).area(Shape::point([0, 0])).send().unwrap();
    town.pass(3 * SECOND);
    assert_eq!(town.bells(subscriber), [0]);
}

#[test]
fn a_crowded_cell_splits_and_merges_without_a_loss() {
    let mut town = crowded_town(16, 1);
    let subscribers: Vec<_> =
        (0..16).map(|peer| town.subscriber(peer, [peer as f64 * 20.0, 0.0], 15.0)).collect();
    let smallest = |town: &crate::town::Town| {
        let used = town.event_cells().into_iter().filter(|(_, cell)| cell.listeners > 0);
        used.map(|(_, cell)| cell.side).fold(f64::MAX, f64::min)
    };
    for number in 0..120 {
        if number == 30 {
            assert!(smallest(&town) <= 64.0);
            subscribers[1..].iter().for_each(|subscriber| {
                town.worlds[subscriber.peer].despawn(subscriber.entity).unwrap()
            });
        }
        town.worlds[5]
            .raise(&bells(), &number)
            .area(Shape::segment([0, 0], [300, 0]))
            .send()
            .unwrap();
        town.pass(SECOND);
    }
    assert!(town.bells(subscribers[0]).into_iter().eq(0..120));
    assert!(
        subscribers[1..].iter().all(|&subscriber| town.bells(subscriber).into_iter().eq(0..30))
    );
    assert_eq!(smallest(&town), 1024.0);
}

#[test]
fn guests_raise_and_hear() {
    let mut town = town(4, 1);
    let guests = [Nat::Punchable, Nat::Strict].map(|nat| {
        let guest = town.add();
        town.sim.set_nat(town.peers[guest], nat);
        guest
    });
    let subscribers = guests.map(|guest| town.subscriber(guest, [0.0, 0.0], 10.0));
    town.until("they have joined", 20, |town| {
        town.worlds.iter().all(|world| world.status().joined)
    });
    for (number, guest) in (0..).step_by(2).zip(guests) {
        town.worlds[guest].raise(&bells(), &number).everywhere().send().unwrap();
        town.worlds[guest]
            .raise(&bells(), &(number + 1))
            .area(Shape::point([0, 0]))
            .send()
            .unwrap();
    }
    town.until("both hear all", 10, |town| {
        subscribers.iter().all(|&subscriber| town.bells(subscriber) == [0, 1, 2, 3])
    });
}

#[test]
fn a_peer_with_many_listeners_hears_with_each() {
    let mut town = town(4, 1);
    let subscribers: Vec<_> =
        (0..150).map(|index| town.subscriber(1, [f64::from(index) * 2.0, 0.0], 1.0)).collect();
    for number in 0..150 {
        town.worlds[2].raise(&bells(), &number).area(Shape::point([number * 2, 0])).send().unwrap();
    }
    town.pass(3 * SECOND);
    (0..)
        .zip(subscribers)
        .for_each(|(number, subscriber)| assert_eq!(town.bells(subscriber), [number]));
}

#[test]
fn an_event_that_is_held_up_finds_listeners_that_have_moved_on() {
    for_seeds(4, |seed| {
        let mut town = town(10, seed);
        let [near, far, walker] = [1, 2, 3].map(|peer| town.subscriber(peer, [0.0, 0.0], 5.0));
        town.pass(5 * SECOND);
        let root = town.event_cells().into_iter().find(|(_, cell)| cell.listeners == 3).unwrap().0;
        let raiser = if root == 4 { 5 } else { 4 };
        town.sim.partition(&[town.peers[raiser]]);
        town.worlds[raiser].raise(&bells(), &0).area(Shape::point([0, 0])).send().unwrap();
        town.pass(3 * STEP);
        town.worlds[1].teleport(near.entity, [100.0, 0.0]).unwrap();
        town.worlds[2].teleport(far.entity, [50_000.0, 0.0]).unwrap();
        for tick in 1..30 {
            town.worlds[3].move_to(walker.entity, [f64::from(tick.min(20)), 0.0]).unwrap();
            town.pass(STEP);
        }
        town.sim.heal();
        town.pass(8 * SECOND);
        assert_eq!([near, far, walker].map(|subscriber| town.bells(subscriber)), [[0]; 3]);
    });
}

#[test]
fn a_new_root_that_dies_with_a_post_loses_nothing() {
    let mut town = town(16, 1);
    let subscriber = town.subscriber(0, [0.0, 0.0], 5000.0);
    for (number, x) in (0..4).zip([-3000, -1500, 1500, 3000]) {
        town.pass(15 * SECOND);
        town.worlds[1].raise(&bells(), &number).area(Shape::point([x, 0])).send().unwrap();
        let root = (0..1000).find_map(|_| {
            town.pass(STEP / 50);
            town.event_cells().into_iter().find(|(_, cell)| cell.side == 1024.0)
        });
        Some(root.unwrap().0).filter(|&root| root > 1).inspect(|&root| town.crash(root));
    }
    town.pass(10 * SECOND);
    assert_eq!((town.bells(subscriber), town.living.len() < 16), (vec![0, 1, 2, 3], true));
}

#[test]
fn a_root_that_dies_while_the_one_above_restarts_loses_nothing() {
    for_seeds(8, |seed| {
        let mut town = town(16, seed);
        town.subscriber(0, [0.0, 0.0], 5.0);
        town.pass(3 * SECOND);
        let mut cells = town.event_cells();
        cells.sort_by(|a, b| a.1.side.total_cmp(&b.1.side));
        let (root, above) = (cells[0].0, cells[1].0);
        let others = Vec::from_iter((1..16).filter(|it| ![root, above].contains(it)));
        let subscriber = town.subscriber(others[0], [0.0, 0.0], 5000.0);
        town.pass(3 * SECOND);
        town.restart(above, others[0]);
        for number in 0..5 {
            let raise = town.worlds[others[1]].raise(&bells(), &number);
            raise.area(Shape::point([0, 0])).send().unwrap();
            town.pass(STEP);
        }
        town.crash(root);
        town.pass(15 * SECOND);
        assert_eq!(town.bells(subscriber), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_raiser_that_is_leaving_a_cell_repeats_what_it_sent_to_a_dead_root() {
    let mut town = town(12, 1);
    let subscriber = town.subscriber(0, [0.0, 0.0], 5.0);
    town.pass(3 * SECOND);
    let root = town.event_cells().into_iter().find(|(_, cell)| cell.listeners == 1).unwrap().0;
    let raiser = if root == 1 { 2 } else { 1 };
    let own = town.subscriber(raiser, [0.0, 0.0], 5.0);
    town.pass(3 * SECOND);
    town.worlds[raiser].unlisten(own.listener);
    // It lets go of the cell after 3 s.
    town.pass(28 * STEP);
    town.crash(root);
    town.worlds[raiser].raise(&bells(), &0).area(Shape::point([0, 0])).send().unwrap();
    town.pass(12 * SECOND);
    assert_eq!(town.bells(subscriber), [0]);
}

#[test]
fn a_short_partition_that_gives_a_cell_two_roots_loses_nothing() {
    for_seeds(6, |seed| {
        let mut town = town(8, seed);
        let subscribers: Vec<_> =
            (0..6).map(|peer| town.subscriber(peer, [0.0, 0.0], 5.0)).collect();
        town.pass(5 * SECOND);
        town.sim.partition(&[0, 1, 2, 6].map(|peer| town.peers[peer]));
        town.pass(3 * SECOND);
        for peer in 0..8 {
            let raise = town.worlds[peer].raise(&bells(), &(peer as u32));
            raise.area(Shape::point([0, 0])).send().unwrap();
        }
        town.pass(4 * SECOND);
        town.sim.heal();
        town.pass(20 * SECOND);
        subscribers
            .iter()
            .for_each(|&subscriber| assert_eq!(town.bells(subscriber), Vec::from_iter(0..8)));
    });
}

#[test]
fn a_peer_that_delegates_gets_the_steps_from_its_teleport_on() {
    let mut town = town(6, 1);
    let course = town.launch(0, Cloud::STILL, |it| it);
    town.pass(SECOND);
    let peer = (town.managers(course)[0].0 + 1) % 6;
    town.worlds[peer].delegate_steps(true);
    let subscriber = town.subscriber(peer, [100.0, 0.0], 1.0);
    town.pass(3 * SECOND);
    town.sim.partition(&[town.peers[peer]]);
    town.worlds[peer].teleport(subscriber.entity, [0.0, 0.0]).unwrap();
    let first = course.step_at(town.worlds[peer].clock());
    town.pass(SECOND);
    town.sim.heal();
    town.pass(5 * SECOND);
    let steps = town.steps(subscriber);
    assert!((first..first + 40).all(|step| steps.contains(&step)), "{first}: {steps:?}");
}

#[test]
fn a_peer_that_delegates_gets_every_step_when_it_listens_again_at_once() {
    let mut town = town(6, 1);
    town.sim.set_faults(Faults { loss: 0.1, ..Faults::default() });
    let course = town.launch(0, Cloud::STILL, |it| it);
    let peer = (town.managers(course)[0].0 + 1) % 6;
    town.worlds[peer].delegate_steps(true);
    let mut subscriber = town.subscriber(peer, [0.0, 0.0], 1.0);
    for round in 0..100 {
        town.worlds[peer].unlisten(subscriber.listener);
        // It withdraws from the cell after 3 s.
        town.pass(29 * STEP + round % 3 * STEP);
        let world = &town.worlds[peer];
        subscriber.listener = world.listen(subscriber.entity, &bells()).start().unwrap();
        let first = course.step_at(world.clock());
        town.pass(4 * SECOND + round * SECOND / 100);
        let steps = town.steps(subscriber);
        assert!((first..first + 5).all(|step| steps.contains(&step)), "{first}: {steps:?}");
    }
}

#[test]
fn a_cell_learns_of_a_listener_that_began_during_a_short_absence() {
    let mut town = town(6, 1);
    let entity = town.observer(1, [0.0, 0.0], 5.0);
    town.worlds[1].listen(entity, &Topic::<u32>::new("horn")).start().unwrap();
    town.pass(5 * SECOND);
    town.worlds[1].teleport(entity, [50_000.0, 0.0]).unwrap();
    town.pass(2 * STEP);
    let listener = town.worlds[1].listen(entity, &bells()).start().unwrap();
    town.pass(2 * STEP);
    town.worlds[1].teleport(entity, [0.0, 0.0]).unwrap();
    town.worlds[2].raise(&bells(), &0).area(Shape::point([0, 0])).send().unwrap();
    town.pass(6 * SECOND);
    assert_eq!(town.bells(Subscriber { peer: 1, entity, listener }), [0]);
}
