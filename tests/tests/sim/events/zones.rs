//! Zones: their members, their names, and what is left when they are done with.

use palmier::{
    Error, Event, Outcome, Protocol, Shape,
    sim::{Delays, Nat, Simulation},
};
use serde::Serialize;

use super::{SECOND, Subscriber, bells, town};
use crate::town::{PROFILES, Town};

fn list(town: &mut Town, peer: usize, zone: &str) -> Vec<String> {
    let ticket = town.worlds[peer].zone_members(zone).unwrap();
    let Ok(Outcome::ZoneMembers { members, .. }) = town.finish(peer, ticket) else {
        panic!("no list")
    };
    members
        .iter()
        .map(|it| {
            format!("{} {} {}", it.zone, it.name.as_deref().unwrap_or("-"), town.index(it.owner))
        })
        .collect()
}

#[test]
fn members_are_listed_from_inside_and_outside() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 40, 2);
        let mut expected = Vec::new();
        let entities: Vec<_> = (0..30)
            .map(|peer| {
                let (zone, name) = (["inn", "inn/cellar"][peer % 2], format!("guest{peer:02}"));
                let entity = town.worlds[peer]
                    .spawn(&Protocol::new("guest"), &name, &())
                    .at([0, 0])
                    .unwrap();
                expected.push(format!("{zone} {name} {peer}"));
                (entity, town.worlds[peer].join_zone(entity, zone).unwrap())
            })
            .collect();
        for (peer, &(_, ticket)) in entities.iter().enumerate() {
            assert_eq!(town.finish(peer, ticket), Ok(Outcome::InZone));
        }
        expected.sort();
        assert_eq!(list(&mut town, 0, "inn"), expected);
        assert_eq!(list(&mut town, 35, "inn/cellar"), expected[15..]);
        assert_eq!(list(&mut town, 35, "in"), [""; 0]);

        town.worlds[0].leave_zone(entities[0].0, "inn").unwrap();
        town.worlds[2].despawn(entities[2].0).unwrap();
        town.crash(4);
        assert_eq!(list(&mut town, 36, "inn"), expected[3..]);
    }
}

#[test]
fn an_entity_that_changes_rooms_misses_nothing_of_the_house() {
    let mut town = town(8, 1);
    let subscriber = town.subscriber(1, [0.0, 0.0], 1.0);
    town.worlds[1].join_zone(subscriber.entity, "house/0").unwrap();
    for number in 0..40 {
        town.worlds[2].raise(&bells(), &number).zone("house").send().unwrap();
        let [from, to] = [number, number + 1].map(|room| format!("house/{room}"));
        town.worlds[1].change_zone(subscriber.entity, &from, &to).unwrap();
        town.pass(SECOND / 20);
    }
    town.pass(2 * SECOND);
    assert!(town.bells(subscriber).into_iter().eq(0..40));
    assert_eq!(town.worlds[1].zones(subscriber.entity), ["house/40"]);
}

#[test]
fn a_guests_first_event_in_a_zone_does_not_wait_for_its_place_there() {
    let mut town = town(0, 1);
    town.sim = Simulation::new(1, Delays::fixed(SECOND / 10));
    town.grow(6);
    let subscriber = town.subscriber(1, [0.0, 0.0], 1.0);
    let inn = town.worlds[1].join_zone(subscriber.entity, "inn").unwrap();
    assert_eq!(town.finish(1, inn), Ok(Outcome::InZone));
    let guest = town.add_behind(Nat::Strict);
    town.until("the guest has joined", 20, |town| town.role(guest).is_some());
    town.pass(2 * SECOND);
    // It takes three steps to the listener, and two more if the guest first joins the tree.
    town.worlds[guest].raise(&bells(), &7).zone("inn").deadline(SECOND * 35 / 100).send().unwrap();
    town.pass(SECOND);
    assert_eq!(town.bells(subscriber), [7]);
}

#[test]
fn an_event_is_for_the_whole_world_only_if_it_says_so() {
    let mut town = town(4, 1);
    let (outsider, me) = (town.subscriber(1, [0.0, 0.0], 1.0), town.observer(0, [0.0, 0.0], 1.0));
    let (world, topic) = (&town.worlds[0], bells());
    assert_eq!(world.raise(&topic, &0).send(), Err(Error::NoScope));
    world.join_zone(me, "inn").unwrap();
    world.raise(&topic, &1).by(me).send().unwrap();
    world.raise(&topic, &2).by(me).everywhere().send().unwrap();
    world.leave_zone(me, "inn").unwrap();
    assert_eq!(world.raise(&topic, &3).by(me).send(), Err(Error::NoScope));
    world.raise(&topic, &4).by(me).area(Shape::point([0, 0])).send().unwrap();
    town.pass(3 * SECOND);
    assert_eq!(town.bells(outsider), [2, 4]);
}

#[test]
fn zones_go_with_an_entity_that_is_handed_over_or_adopted() {
    for way in ["handover", "leave", "crash"] {
        let (mut town, ghosts) = (town(8, 1), Protocol::new("ghost"));
        let [inside, outside] = [2, 3].map(|peer| town.subscriber(peer, [900.0, 0.0], 1.0));
        town.worlds[2].join_zone(inside.entity, "inn/attic").unwrap();
        town.worlds[1].add_protocol(&ghosts).unwrap();
        town.observer(1, [0.0, 0.0], 10.0);
        let spawn = town.worlds[0].spawn(&ghosts, "ghost", &());
        let ghost = if way == "handover" { spawn } else { spawn.persistent() }.at([0, 0]).unwrap();
        town.worlds[0].join_zone(ghost, "inn/attic").unwrap();
        town.pass(12 * SECOND);
        match way {
            "handover" => _ = town.worlds[0].hand_over(ghost, town.id(1)).unwrap(),
            "leave" => town.leave(0),
            _ => town.crash(0),
        }
        while town.count(1, |event| matches!(event, Event::Adopted { .. })) == 0 {
            let woken = town.sim.step(town.sim.now() + 40 * SECOND).expect("it is adopted");
            town.read(woken.index());
        }
        assert_eq!(town.worlds[1].zones(ghost), ["inn/attic"]);
        town.worlds[1].raise(&bells(), &1).by(ghost).send().unwrap();
        let listener = town.worlds[1].listen(ghost, &bells()).start().unwrap();
        town.worlds[4].raise(&bells(), &2).zone("inn").send().unwrap();
        town.pass(10 * SECOND);
        assert_eq!((town.bells(inside), town.bells(outside)), (vec![1, 2], vec![]), "{way}");
        assert_eq!(town.bells(Subscriber { peer: 1, entity: ghost, listener }), [2]);
        assert_eq!(list(&mut town, 4, "inn"), ["inn/attic - 2", "inn/attic ghost 1"]);
    }
}

#[test]
fn an_entity_that_is_declined_at_the_last_moment_keeps_its_zones_and_listeners() {
    let (mut town, ghosts) = (town(4, 1), Protocol::new("ghost"));
    town.worlds[1].add_protocol(&ghosts).unwrap();
    let entity = town.worlds[0].spawn(&ghosts, "ghost", &()).at([0, 0]).unwrap();
    let listener = town.worlds[0].listen(entity, &bells()).start().unwrap();
    town.worlds[0].join_zone(entity, "inn").unwrap();
    let ticket = town.worlds[0].hand_over(entity, town.id(1)).unwrap();
    while !town.worlds[0].zones(entity).is_empty() {
        town.pass(SECOND / 1000);
    }
    town.worlds[1].remove_protocol("ghost");
    town.sim.pause(town.peers[1], SECOND);
    assert!(matches!(town.finish(0, ticket), Err(Error::Declined { .. })));
    town.worlds[2].raise(&bells(), &1).zone("inn").send().unwrap();
    town.until("it hears", 5, |town| town.bells(Subscriber { peer: 0, entity, listener }) == [1]);
}

#[test]
fn trees_and_cells_are_given_up_when_nobody_listens() {
    let mut town = town(10, 1);
    let subscribers: Vec<_> =
        (0..10).map(|peer| town.subscriber(peer, [peer as f64 * 500.0, 0.0], 50.0)).collect();
    for subscriber in &subscribers {
        town.worlds[subscriber.peer]
            .join_zone(subscriber.entity, &format!("land/{}", subscriber.peer))
            .unwrap();
        town.worlds[subscriber.peer].raise(&bells(), &1).zone("elsewhere").send().unwrap();
        town.worlds[subscriber.peer]
            .raise(&bells(), &2)
            .area(Shape::point([0, 9000]))
            .send()
            .unwrap();
    }
    town.pass(5 * SECOND);
    assert!(town.event_cells().len() > 5);
    subscribers
        .iter()
        .for_each(|subscriber| town.worlds[subscriber.peer].despawn(subscriber.entity).unwrap());
    town.until("all is tidied up", 120, |town| {
        town.event_cells().is_empty() && town.worlds.iter().all(|world| world.status().groups == 0)
    });
}

#[test]
fn what_is_raised_just_before_leaving_arrives() {
    let mut town = town(8, 1);
    let subscriber = town.subscriber(1, [0.0, 0.0], 10.0);
    town.worlds[1].join_zone(subscriber.entity, "hall").unwrap();
    town.pass(2 * SECOND);
    town.worlds[2].raise(&bells(), &0).zone("hall").send().unwrap();
    town.worlds[3].raise(&bells(), &1).area(Shape::point([0, 0])).send().unwrap();
    [2, 3].into_iter().for_each(|peer| town.leave(peer));
    town.until("both arrive", 10, |town| town.bells(subscriber) == [0, 1]);
}

#[test]
fn only_so_many_requests_wait_for_their_zones() {
    let mut town = town(1, 1);
    let newcomer = town.add();
    let (entity, world) = (town.observer(newcomer, [0.0, 0.0], 1.0), &town.worlds[newcomer]);
    let taken = (0..70_000).take_while(|_| world.join_zone(entity, "hall").is_ok()).count();
    assert_eq!((taken, world.change_zone(entity, "hall", "yard")), (65_536, Err(Error::Busy)));
    assert_eq!(world.zones(entity), ["hall"]);
}

#[test]
fn bad_names_and_too_much_are_refused() {
    let mut town = town(1, 1);
    let (entity, world) = (town.observer(0, [0.0, 0.0], 1.0), &town.worlds[0]);
    for zone in ["/a", "a/", "a//b"] {
        assert_eq!(world.join_zone(entity, zone), Err(Error::BadZone));
        assert_eq!(world.raise(&bells(), &0).zone(zone).send(), Err(Error::BadZone));
    }
    assert!(matches!(world.zone_members(""), Err(Error::BadName { .. })));
    assert!(world.join_zone(entity, "1/2/3/4/5/6/7/8").is_ok());
    assert!(matches!(
        world.join_zone(entity, "1/2/3/4/5/6/7/8/9"),
        Err(Error::TooLarge { limit: 8, .. })
    ));
    assert_eq!((0..70).filter(|it| world.join_zone(entity, &format!("z{it}")).is_ok()).count(), 63);
    let nowhere = world.raise(&bells(), &0).area(Shape::sphere([0, 0], f64::NAN)).send();
    assert!(matches!(nowhere, Err(Error::OutOfRange { what: "a radius", .. })));

    #[derive(Serialize)]
    struct Nest(Vec<Nest>);
    let deep = (0..70).fold(Nest(Vec::new()), |inner, _| Nest(vec![inner]));
    let unreadable = world.raise(&palmier::Topic::new("deep"), &deep).everywhere().send();
    assert!(matches!(unreadable, Err(Error::TooLarge { limit: 64, .. })));

    let (essays, essay) = (palmier::Topic::new("essay"), "x".repeat(65_000));
    let sent =
        (0..300).take_while(|_| world.raise(&essays, &essay).everywhere().send().is_ok()).count();
    assert_eq!(
        (sent / 10, world.raise(&essays, &essay).everywhere().send()),
        (25, Err(Error::Busy))
    );
    town.pass(11 * SECOND);
    assert_eq!(town.worlds[0].raise(&essays, &essay).everywhere().send(), Ok(()));
    let newcomer = town.add();
    assert_eq!(
        town.worlds[newcomer].raise(&bells(), &0).everywhere().send(),
        Err(Error::NotJoined)
    );
}
