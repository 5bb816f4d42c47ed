//! Entities that are over within a moment.

use palmier::{Delivery, Interest, Shape, Topic, sim::Faults};

use super::*;

fn bullets() -> Protocol<u32> {
    Protocol::new("bullet")
}

impl Town {
    /// Fires along x at 40 m/s, and despawns the shot after some frames.
    fn fire(&mut self, peer: usize, (name, x): (u32, f64), frames: u32) -> Owned {
        let shot = self.worlds[peer].spawn(&bullets(), "shot", &name).at([x, 0.0]).unwrap();
        for frame in 1..=frames {
            self.pass(FRAME);
            self.worlds[peer].move_to(shot, [x + 2.0 * f64::from(frame), 0.0]).unwrap();
        }
        self.worlds[peer].despawn(shot).unwrap();
        (peer, shot)
    }
}

#[test]
fn a_shot_is_seen_however_short_its_life() {
    for (seed, loss) in [(1, 0.0), (2, 0.1)] {
        let mut town = Town::new(Profile::Fast, 8, seed);
        let [eye, ada] = [0, 1].map(|peer| town.person(peer, "player", [peer as f64, 0.0], 50.0));
        town.worlds[0].add_protocol(&bullets()).unwrap();
        town.until_seen(eye, ada);
        town.sim.set_faults(Faults { loss, ..Faults::default() });
        let shots = Vec::from_iter((0..40).map(|count| {
            town.pass(FRAME);
            town.fire(1, (count, 1.0), count % 4)
        }));
        town.until("all have come and gone", 5, |town| {
            shots.iter().all(|&shot| town.visits(eye, shot) == "EL")
        });
        let states = town.events[0].iter().filter_map(|event| match event {
            Event::Entered { seen, .. } => bullets().state(seen),
            _ => None,
        });
        assert_eq!(Vec::from_iter(states), Vec::from_iter(0..40));
    }
}

#[test]
fn a_shot_is_in_view_from_its_entry_and_is_drawn_to_its_end() {
    let mut town = town(4);
    let [eye, ada] = [0, 1].map(|peer| town.person(peer, "player", [peer as f64, 0.0], 50.0));
    town.worlds[0].add_protocol(&bullets()).unwrap();
    town.until_seen(eye, ada);
    let shot = town.fire(1, (0, 1.0), 1);
    let mut drawn = Vec::new();
    while town.visits(eye, shot) != "EL" {
        town.pass(Duration::from_millis(5));
        let seen = town.sees(eye, shot);
        town.read(0);
        assert_eq!(seen.is_some(), town.visits(eye, shot) == "E");
        drawn.extend(seen.map(|seen| seen.position[0]));
    }
    assert!(drawn.is_sorted() && drawn[0] == 1.0, "{drawn:?}");
    assert!((2.5..=3.0).contains(drawn.last().unwrap()), "{drawn:?}");
}

#[test]
fn shots_are_seen_whose_shooter_is_not() {
    let mut town = town(6);
    let eye = town.person(0, "eye", [65.0, 0.0], 50.0);
    let ada = town.person(1, "ada", [0.0, 0.0], 0.0);
    town.worlds[0].add_protocol(&bullets()).unwrap();
    town.fire(1, (0, 0.0), 12);
    town.pass(2 * SECOND);
    let shots = [1, 2, 3].map(|count| town.fire(1, (count, 0.0), 12));
    town.until("all have come and gone", 2, |town| {
        shots.iter().all(|&shot| town.visits(eye, shot) == "EL")
    });
    assert_eq!(town.visits(eye, ada), "");
}

#[test]
fn one_that_lasts_after_brief_ones_is_listed_and_found() {
    let mut town = town(6);
    town.person(1, "ada", [0.0, 0.0], 0.0);
    let map = (0, town.worlds[0].watch(Interest::sphere(50.0).coarse(), [0.0, 0.0]).unwrap());
    town.fire(1, (0, 0.0), 2);
    let mine = (1, town.worlds[1].spawn(&bullets(), "mine", &1).at([1.0, 0.0]).unwrap());
    let search = town.worlds[2].find("mine").unwrap();
    let found = town.finish(2, search);
    assert!(matches!(found, Ok(palmier::Outcome::Found { seen: Some(_), .. })), "{found:?}");
    town.until_seen(map, mine);
}

#[test]
fn a_shot_arrives_before_what_it_causes() {
    let hits = Topic::<u32>::new("hit");
    // The second shooter has no other entity, and so no stream to begin with.
    for (seed, loss, known) in [(1, 0.1, true), (2, 0.0, false), (3, 0.05, false)] {
        let mut town = Town::new(Profile::Fast, 12, seed);
        let eye = town.person(0, "eye", [0.0, 0.0], 50.0);
        town.worlds[0].add_protocol(&bullets()).unwrap();
        town.worlds[0].listen(eye.1, &hits).start().unwrap();
        town.subscribe(0..12, "squad");
        if known {
            let ada = town.person(1, "ada", [1.0, 0.0], 0.0);
            town.until_seen(eye, ada);
        }
        town.pass(3 * SECOND);
        town.sim.set_faults(Faults { loss, ..Faults::default() });
        for count in 0..40u32 {
            let (world, data) = (&town.worlds[1], count.to_be_bytes().to_vec());
            let shot = world.spawn(&bullets(), "shot", &count).at([1.0, 0.0]).unwrap();
            let delivery = if count % 2 == 0 { Delivery::Reliable } else { Delivery::Ordinary };
            match count % 5 {
                0 | 1 => world.send(town.id(0), data, delivery),
                2 | 3 => world.publish("squad", data, delivery),
                _ => world.raise(&hits, &count).area(Shape::point([1.0, 0.0])).send(),
            }
            .unwrap();
            world.despawn(shot).unwrap();
            town.pass(if known { 2 * FRAME } else { 4 * SECOND });
        }
        town.pass(5 * SECOND);
        let (mut entered, mut caused) = (Vec::new(), 0);
        for event in &town.events[0] {
            let count = match event {
                Event::Entered { seen, .. } => {
                    entered.extend(bullets().state(seen));
                    continue;
                }
                Event::Direct { data, .. } | Event::Message { data, .. } => {
                    u32::from_be_bytes(data[..].try_into().unwrap())
                }
                Event::Heard { occurrence, .. } => hits.read(occurrence).unwrap(),
                _ => continue,
            };
            assert!(entered.contains(&count), "seed {seed}: {event:?} is before its shot");
            caused += 1;
        }
        assert!(caused >= 30, "{caused}");
    }
}

#[test]
fn what_waits_for_a_shot_does_not_come_once_it_is_unwanted() {
    let (mut town, hits) = (Town::new(Profile::Fast, 12, 2), Topic::<u32>::new("hit"));
    let eye = town.person(0, "eye", [0.0, 0.0], 50.0);
    town.worlds[0].add_protocol(&bullets()).unwrap();
    // Each round gives up at another moment, and some of those lie within the wait.
    for millis in (0..300).step_by(20) {
        let listener = town.worlds[0].listen(eye.1, &hits).start().unwrap();
        town.subscribe(0..12, "squad");
        town.pass(5 * SECOND);
        let world = &town.worlds[1];
        let shot = world.spawn(&bullets(), "shot", &0).at([1.0, 0.0]).unwrap();
        world.publish("squad", "hit", Delivery::Reliable).unwrap();
        world.raise(&hits, &0).area(Shape::point([1.0, 0.0])).send().unwrap();
        world.despawn(shot).unwrap();
        town.pass(Duration::from_millis(millis));
        town.worlds[0].unsubscribe("squad");
        town.worlds[0].unlisten(listener);
        town.events[0].clear();
        town.pass(3 * SECOND);
        let late = |event: &Event| matches!(event, Event::Message { .. } | Event::Heard { .. });
        assert_eq!(town.count(0, late), 0, "after {millis} ms");
    }
}

#[test]
fn what_waits_for_a_shot_does_not_come_once_its_listener_has_left_the_zone() {
    let (mut town, hits) = (Town::new(Profile::Fast, 12, 2), Topic::<u32>::new("hit"));
    let eye = town.person(0, "eye", [0.0, 0.0], 50.0);
    town.worlds[0].add_protocol(&bullets()).unwrap();
    town.worlds[0].listen(eye.1, &hits).start().unwrap();
    let (heard, mut early) = (|event: &Event| matches!(event, Event::Heard { .. }), 0);
    for millis in (0..600).step_by(20) {
        town.worlds[0].join_zone(eye.1, "keep").unwrap();
        town.pass(5 * SECOND);
        let world = &town.worlds[1];
        let shot = world.spawn(&bullets(), "shot", &0).at([1.0, 0.0]).unwrap();
        world.raise(&hits, &0).zone("keep").send().unwrap();
        world.despawn(shot).unwrap();
        town.pass(Duration::from_millis(millis));
        town.worlds[0].leave_zone(eye.1, "keep").unwrap();
        early += town.count(0, heard);
        town.events[0].clear();
        town.pass(3 * SECOND);
        assert_eq!(town.count(0, heard), 0, "after {millis} ms");
    }
    assert!((1..30).contains(&early), "{early}");
}

#[test]
fn a_message_arrives_whole_whatever_it_begins_with() {
    let mut town = town(3);
    town.subscribe(0..3, "squad");
    let numbers = [0xc100_0000, 0xc1c1_c1c1, 0xc102_0901];
    for young in [false, true] {
        _ = young.then(|| town.person(1, "ada", [0.0, 0.0], 0.0));
        numbers.into_iter().for_each(|it| town.publish(1, "squad", it, Delivery::Reliable));
    }
    town.until("all have come", 3, |town| town.received(0, 1) == [numbers; 2].concat());
}
