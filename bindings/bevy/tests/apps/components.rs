use bevy_palmier::Fields;
use palmier::Interest;
use rmpv::Value;

use crate::town::*;

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.map(|(name, value)| (name.into(), value)).into())
}

#[test]
fn components_are_inserted_changed_and_removed() {
    let mut town = Town::new(2);
    town[1].add_observer(|new: On<Add, Remote>, whole: Query<(&Health, &Name, &SharedId)>| {
        assert!(whole.contains(new.entity));
    });
    let mine = town[0].spawn((named("orc"), Health { points: 30 })).id();
    let theirs = town.sees(1, "orc");
    assert_eq!(town[1].get(theirs), Some(&Health { points: 30 }));

    town[0].get_mut::<Health>(mine).unwrap().points = 20;
    town.insert(0, mine, Burning);
    town.until(|town| town[1].entity(theirs).contains::<Burning>());
    assert_eq!(town[1].get(theirs), Some(&Health { points: 20 }));

    town[0].entity_mut(mine).remove::<Health>();
    town.until(|town| !town[1].entity(theirs).contains::<Health>());
    assert!(town[1].entity(theirs).contains::<Burning>());
}

#[test]
fn one_component_is_the_state_of_a_game_without_bevy() {
    let mut town = Town::new(1);
    let (other, players) = (town.start(), Protocol::<String>::new("player"));
    let ada = other.spawn(&players, "Ada", &"hello".into()).sees(50.0).at([1, 2]).unwrap();
    let mine = town[0].spawn((Replicated::new("player"), Greeting("hi".into()), Burning)).id();
    let theirs = town.sees(0, "Ada");
    assert_eq!(town[0].get(theirs), Some(&Greeting("hello".into())));

    other.set_state(ada, &"bye").unwrap();
    town.insert(0, mine, Greeting("wait".into()));
    town.until(|town| town.get::<Greeting>(0, theirs).0 == "bye");
    town.until(|_| {
        other.visible(ada).iter().any(|it| players.state(it).is_some_and(|it| it == "wait"))
    });
}

#[test]
fn an_adopter_keeps_what_it_does_not_know() {
    let mut town = Town::new(1);
    let (newer, protocol) = (town.start(), Protocol::<Value>::new("bevy"));
    let health = |points: u32| map([("points", points.into()), ("armour", 4.into())]);
    let state =
        |points| map([("burning", 7.into()), ("health", health(points)), ("mana", 9.into())]);
    let orc = newer.spawn(&protocol, "orc", &state(30)).at([0, 0]).unwrap();
    let eye = newer.watch(Interest::sphere(50.0), [0, 0]).unwrap();
    let theirs = town.sees(0, "orc");
    let Failed { entity, error } = town.first(0);
    assert_eq!(entity, Some(theirs));
    assert!(matches!(error, ReplicationError::Field { name, .. } if name == "burning"));

    newer.hand_over(orc, town.peer(0).id()).unwrap();
    town.first::<Adopted>(0);
    town.insert(0, theirs, Health { points: 20 });
    town.until(|_| newer.visible(eye).iter().any(|it| protocol.state(it) == Some(state(20))));
}

#[test]
fn an_adopter_keeps_the_rest_of_a_whole_state_and_its_values() {
    let mut town = Town::new(0);
    town.add(|app| _ = app.replicate_as_state(Protocol::<Health>::new("arm")).ignore_scale("arm"));
    let (newer, protocol) = (town.start(), Protocol::<Value>::new("arm"));
    let state = |points: u32| map([("points", points.into()), ("armour", 4.into())]);
    let arm = newer.spawn(&protocol, "arm", &state(30)).at([0, 0]).unwrap();
    newer.set_values(arm, &[4.0, 5.0, 6.0]).unwrap();
    let theirs = town.sees(0, "arm");
    assert_eq!(town.get::<Transform>(0, theirs).scale, Vec3::ONE);

    newer.hand_over(arm, town.peer(0).id()).unwrap();
    town.first::<Adopted>(0);
    town.insert(0, theirs, (Health { points: 20 }, Transform::from_scale(Vec3::splat(2.0))));
    town.frame();
    let own = town.peer(0).own(arm).unwrap();
    assert_eq!((protocol.state(&own), own.values), (Some(state(20)), vec![4.0, 5.0, 6.0]));
}

#[test]
fn a_state_of_another_type_is_an_error() {
    let mut town = Town::new(0);
    town.add(|app| _ = app.add_protocol(Protocol::<Fields>::new("fish")));
    let other = town.start();
    for protocol in ["fish", "player"] {
        other.spawn(&Protocol::new(protocol), protocol, &5).at([0, 0]).unwrap();
    }
    town.until(|town| town.log::<Failed>(0).len() == 2);
    for Failed { error, .. } in town.log(0) {
        assert!(matches!(error, ReplicationError::Peer(palmier::Error::Unreadable { .. })));
    }
    assert_eq!((town.count::<Remote>(0), town.count::<Greeting>(0)), (2, 0));
}
