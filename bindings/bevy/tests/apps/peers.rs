use bevy_app::AppExit;

use crate::town::*;

#[test]
fn a_player_leaves_for_the_menu_and_joins_again() {
    let mut town = Town::new(2);
    town[0].spawn(named("host"));
    let me = town[1].spawn((named("guest"), Health { points: 3 })).id();
    let pet = town[1].spawn(named("pet").persistent()).id();
    town.sees(1, "host");
    town.sees(0, "guest");
    town.frames(200);

    town.peer(1).leave();
    town.until(|town| town.log(1).contains(&Connection::Stopped));
    assert!(!town[1].contains_resource::<Peer>() && town[1].get_entity(pet).is_err());
    assert_eq!((town.count::<Remote>(1), town.count::<SharedId>(1)), (0, 0));
    town.until(|town| town.remote(0, "guest").is_none() && town.log::<Adopted>(0).len() == 1);

    town.insert(1, me, (Health { points: 4 }, at(5.0)));
    town.frames(5);
    let peer = Peer::new(town.start());
    town[1].insert_resource(peer);
    let theirs = town.sees(0, "guest");
    assert!(town.get::<Health>(0, theirs).points == 4 && is_near(*town.get(0, theirs), at(5.0)));
    town.sees(1, "pet");
    assert_eq!(town.log::<Failed>(1), []);
}

#[test]
fn a_peer_may_be_replaced_at_once() {
    let mut town = Town::new(2);
    town[1].spawn(named("guest"));
    let old = town.sees(0, "guest");
    let peer = Peer::new(town.start());
    town[1].insert_resource(peer);
    town.until(|town| town[0].get_entity(old).is_err());
    let new = town.sees(0, "guest");
    assert_eq!(town.get::<Remote>(0, new).owner, town.peer(1).id());
}

#[test]
fn an_exit_leaves_gracefully() {
    let mut town = Town::new(2);
    town[1].spawn(named("guest"));
    town.sees(0, "guest");
    let ticket = town.peer(1).put("saves", "guest", "level 2", None).unwrap();
    town[1].write_message(AppExit::Success);
    assert!(matches!(town.done(1, ticket).result, Ok(Outcome::Written { .. })));
    town.until(|town| town.log(1).contains(&Connection::Stopped) && town.count::<Remote>(0) == 0);
}

#[test]
fn a_player_who_is_refused_keeps_its_entities() {
    let mut town = Town::new(2);
    let me = town[1].spawn(named("guest")).id();
    let mut settings = palmier::Settings::default();
    settings.set("game-version", "2").and(settings.set("plays-with", "2..")).unwrap();
    let peer = Peer::new(town.start_with(&settings));
    town[1].insert_resource(peer);
    town.until(|town| {
        town[1].get_mut::<Transform>(me).unwrap().translation.x += 0.01;
        !town[1].contains_resource::<Peer>()
    });
    assert!(matches!(town.log(1), [.., Connection::Refused(_), Connection::Stopped]));
    assert!(town[1].entity(me).contains::<Replicated>());
}

#[test]
fn the_changes_of_the_frame_in_which_a_player_leaves_are_saved() {
    let mut town = Town::new(2);
    let chest = town[1].spawn((named("chest").persistent(), Health { points: 100 })).id();
    town.sees(0, "chest");
    town.frames(200);
    town[1].get_mut::<Health>(chest).unwrap().points = 0;
    town.peer(1).leave();
    let Adopted { entity, .. } = town.first(0);
    assert_eq!(town[0].get(entity), Some(&Health { points: 0 }));
}
