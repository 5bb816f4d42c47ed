use palmier::{Error, Event, Question, Shape, Topic};

use crate::town::*;

#[test]
fn messages_reach_groups_peers_and_entities() {
    let mut town = Town::new(2);
    let [me, you] = [0, 1].map(|app| town.peer(app).id());
    let ticket = town.peer(1).subscribe("inn").unwrap();
    assert_eq!(town.done(1, ticket).result, Ok(Outcome::Subscribed));
    let door = town[1].spawn(named("door")).id();
    let theirs = town.sees(0, "door");

    town.peer(0).publish("inn", "all", Delivery::Reliable).unwrap();
    town.peer(0).send(you, "you", Delivery::Reliable).unwrap();
    town.peer(0).tell(town.id(0, theirs), "knock", Delivery::Reliable).unwrap();
    assert_eq!(Published { group: "inn".into(), from: me, data: "all".into() }, town.first(1));
    assert_eq!(Direct { from: me, data: "you".into() }, town.first(1));
    assert_eq!(Told { entity: door, from: me, data: "knock".into() }, town.first(1));

    town.sim.crash(town.peers[1]);
    town.peer(0).send(you, "there?", Delivery::Reliable).unwrap();
    assert_eq!(town.first::<Undelivered>(0).data, "there?");
}

#[test]
fn an_undelivered_message_names_an_entity_that_is_gone() {
    let mut town = Town::new(2);
    town[1].spawn(named("door"));
    let door = town.sees(0, "door");
    let id = town.id(0, door);
    town.sim.crash(town.peers[1]);
    town.peer(0).tell(id, "knock", Delivery::Reliable).unwrap();
    let camera = town[0].query_filtered::<Entity, With<Sees>>().single(&town[0]).unwrap();
    town[0].despawn(camera);
    let Undelivered { entity, shared_id, .. } = town.first(0);
    assert_eq!((entity, shared_id), (None, Some(id)));
}

#[test]
fn an_entity_is_found_asked_and_hears() {
    let mut town = Town::new(2);
    let orc = town[1].spawn((named("orc"), Sees::within(5.0))).id();
    let theirs = town.sees(0, "orc");
    let ticket = town.peer(0).find("orc").unwrap();
    assert_eq!(town.done(0, ticket).entities, [theirs]);

    let hurt = Question::<u32, u32>::new("hurt");
    let ticket = town.peer(0).ask(town.id(0, theirs), &hurt, &7).unwrap();
    let Asked { entity, request } = town.first(1);
    assert_eq!((entity, hurt.read(&request)), (Some(orc), Some(7)));
    town.peer(1).answer(&hurt, &request, &5).unwrap();
    assert_eq!(hurt.answer(&town.done(0, ticket).result.unwrap()), Some(5));

    let blast = Topic::<u32>::new("blast");
    town.peer(1).listen(town.id(1, orc), &blast).start().unwrap();
    town.frames(100);
    town.peer(0).raise(&blast, &9).area(Shape::sphere([0, 0], 5.0)).send().unwrap();
    let Heard { entity, occurrence, .. } = town.first(1);
    assert_eq!((entity, blast.read(&occurrence)), (orc, Some(9)));
}

#[test]
fn a_placed_object_is_an_entity_that_one_player_gets() {
    let mut town = Town::new(2);
    let ticket = town.peer(1).subscribe("crypt").unwrap();
    town.done(1, ticket);
    let protocol = Protocol::<String>::new("player");
    town.peer(0).place(&protocol, "crypt", "chest", &"gold".into()).at([2, 0]).unwrap();
    assert_eq!(town.first::<ObjectChanged>(1).object.name, "chest");

    let chests = [0, 1].map(|app| town.sees(app, "chest"));
    let tickets = [0, 1].map(|app| {
        assert_eq!(town.get::<Greeting>(app, chests[app]).0, "gold");
        let object = town.get::<Remote>(app, chests[app]).object.as_ref().unwrap();
        town.peer(app).delete(&object.group, &object.name, Some(object.version)).unwrap()
    });
    let results = [0, 1].map(|app| town.done(app, tickets[app]).result);
    assert!(matches!(
        results,
        [Ok(_), Err(Error::Stale { .. })] | [Err(Error::Stale { .. }), Ok(_)]
    ));
    town.until(|town| town.count::<Remote>(0) + town.count::<Remote>(1) == 0);
}

#[test]
fn a_write_that_loses_a_merge_comes_back() {
    let mut town = Town::new(5);
    let ticket = town.peer(0).put("doors", "gate", "shut", None).unwrap();
    town.done(0, ticket).result.unwrap();
    town.frames(500);
    town.sim.partition(&town.peers[4..]);
    town.until(|town| town.log(4).contains(&Connection::Offline));
    for (app, value) in [(0, "open"), (4, "broken")] {
        let result = town.wait(|town| {
            let ticket = town.peer(app).put("doors", "gate", value, None).unwrap();
            town.done(app, ticket).result.ok()
        });
        assert!(
            matches!(result, Outcome::Written { provisional, .. } if provisional == (app == 4))
        );
    }
    town.sim.heal();
    assert_eq!(town.first::<Conflict>(4).lost, Some("broken".into()));
}

#[test]
fn a_file_is_fetched_with_progress() {
    let mut town = Town::new(2);
    town.sim.set_link(town.peers[0], Some(200_000));
    let map = vec![7; 500_000];
    let ticket = town.peer(0).share(map.clone()).unwrap();
    let Ok(Outcome::Shared { hash, size, .. }) = town.done(0, ticket).result else { panic!() };
    let ticket = town.peer(1).fetch(hash, size).unwrap();
    let Ok(Outcome::Fetched { data, .. }) = town.done(1, ticket).result else { panic!() };
    assert_eq!((data, town.log::<FileProgress>(1)[0].size), (Some(map.into()), size));
}

#[test]
fn other_events_are_passed_on() {
    let mut town = Town::new(2);
    (0..2).for_each(|app| _ = town.peer(app).enter_region("lobby", "hat").unwrap());
    assert!(matches!(town.first(0), OtherEvent(Event::Arrived { avatar, .. }) if avatar == "hat"));
}
