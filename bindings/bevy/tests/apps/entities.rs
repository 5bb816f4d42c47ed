use bevy_app::Update;
use palmier::{Error, Interest, Layer};

use crate::town::*;

#[test]
fn an_entity_appears_moves_and_goes() {
    let mut town = Town::new(2);
    let start = at(3.0).with_rotation(Quat::from_rotation_y(1.0)).with_scale(Vec3::new(1., 2., 3.));
    let mine = town[0].spawn((named("crate"), start)).id();
    let theirs = town.sees(1, "crate");
    assert!(is_near(*town.get(1, theirs), start));
    assert_eq!(town.get::<Remote>(1, theirs).owner, town.peer(0).id());
    assert_eq!(town[1].resource::<Links>().get(town.id(0, mine)), Some(theirs));

    town.insert(0, mine, at(5.0));
    town.arrives(1, theirs, at(5.0));
    town[0].despawn(mine);
    while town[1].get_entity(theirs).is_ok() {
        town.frame();
        assert_eq!(town.count::<Remote>(0), 0, "its owner must not see its ghost");
    }
    assert_eq!(town.log::<Failed>(0), []);
}

#[test]
fn removing_the_mark_takes_it_out_of_the_world_only() {
    let mut town = Town::new(2);
    let mine = town[0].spawn(named("crate")).id();
    town.sees(1, "crate");
    town.insert(0, mine, named("barrel"));
    town.sees(1, "barrel");
    town[0].entity_mut(mine).remove::<Replicated>();
    town.until(|town| town.count::<Remote>(1) == 0);
    assert!(!town[0].entity(mine).contains::<SharedId>());
}

#[test]
fn many_come_and_go_in_any_order_and_show_once_to_two_observers() {
    let mut town = Town::new(2);
    town[1].spawn((Sees::within(50.0), at(10.0)));
    let spawn = |town: &mut Town, x: u32| {
        town[0].spawn((Replicated::default(), at(x as f32), Health { points: x })).id()
    };
    let all = Vec::from_iter((0..60).map(|x| spawn(&mut town, x)));
    town.until(|town| town.count::<Health>(1) == 60);
    all.iter().step_by(3).for_each(|&it| _ = town[0].despawn(it));
    (60..70).for_each(|x| _ = spawn(&mut town, x));
    town.until(|town| {
        let mut seen = town[1].query::<(&Health, &Transform)>();
        let seen =
            seen.iter(&town[1]).filter(|(health, it)| is_near(**it, at(health.points as f32)));
        let mut points = Vec::from_iter(seen.map(|it| it.0.points));
        points.sort();
        points.into_iter().eq((0..70).filter(|x| x % 3 != 0 || *x >= 60))
    });
    assert_eq!((town.count::<Remote>(0), town.count::<Remote>(1)), (0, 50));
}

#[test]
fn sight_follows_the_observer_and_its_layer() {
    let mut town = Town::new(2);
    let presence = Presence { layer: Layer::named("cellar"), size: 2.0, attributes: 5 };
    let rat = town[0].spawn((named("rat"), presence)).id();
    let eye = town[1].spawn((Sees::within(20.0), presence)).id();
    let theirs = town.sees(1, "rat");
    assert_eq!(town.get::<Presence>(1, theirs), &presence);
    town.insert(0, rat, Presence { size: 3.0, attributes: 1, ..presence });
    town.until(|town| town.get::<Presence>(1, theirs).attributes == 1);
    assert_eq!(town.get::<Presence>(1, theirs).size, 3.0);

    town.insert(1, eye, at(60.0));
    town.until(|town| town.remote(1, "rat").is_none());
    town.insert(1, eye, Sees::within(80.0));
    town.sees(1, "rat");
    town[1].entity_mut(eye).remove::<Sees>();
    town.until(|town| town.remote(1, "rat").is_none());
    town.insert(0, rat, Presence::default());
    town.sees(1, "rat");
}

#[test]
fn a_coarse_entity_has_no_components() {
    let mut town = Town::new(2);
    town[0].spawn((named("far"), at(500.0), Health { points: 1 }));
    let map = town[1].spawn(Sees(Interest::sphere(600.0).coarse())).id();
    let far = town.wait(|town| town.remote(1, "far"));
    assert!(town.get::<Remote>(1, far).coarse && town.count::<Health>(1) == 0);
    town.insert(1, map, Sees::within(600.0));
    town.until(|town| town[1].entity(far).contains::<Health>());
}

#[test]
fn a_teleport_does_not_glide() {
    let mut town = Town::new(2);
    let mine = town[0].spawn(named("mage")).id();
    let theirs = town.sees(1, "mage");
    town.insert(0, mine, (at(20.0), Teleport));
    let x = town
        .wait(|town| Some(town.get::<Transform>(1, theirs).translation.x).filter(|&x| x != 0.0));
    assert_eq!((x, town.count::<Teleport>(0)), (20.0, 0));
}

#[test]
fn what_stands_still_is_not_marked_changed() {
    let mut town = Town::new(1);
    town.add(|app| {
        app.add_systems(Update, (count_changes::<Transform>, count_changes::<Health>))
            .add_systems(Update, (count_changes::<Remote>, count_changes::<Presence>));
    });
    let pose = at(1.5).with_rotation(Quat::from_rotation_x(0.3)).with_scale(Vec3::splat(0.7));
    let mine = town[0].spawn((named("rock"), pose, Health { points: 1 })).id();
    let theirs = town.sees(1, "rock");
    town.frames(100);
    town[1].insert_resource(Changes(0));
    town.insert(0, mine, Burning);
    town.until(|town| town[1].entity(theirs).contains::<Burning>());
    town.frames(500);
    assert_eq!(town[1].resource::<Changes>().0, 0);
}

#[test]
fn errors_reach_the_game_once_and_can_be_mended() {
    let mut town = Town::new(2);
    let unknown = town[0].spawn(Replicated::new("dragon")).id();
    town.frame();
    let mute = town[0].spawn(Replicated::new("player").named("mute")).id();
    town.frame();
    let lost = town[0].spawn(named("lost")).id();
    town.frame();
    let twin = town[0].spawn((named("lost"), at(9.0))).id();
    town.insert(0, lost, at(f32::NAN));
    town.frames(20);
    let failures = Vec::from_iter(town.log::<Failed>(0).iter().map(|it| (it.entity, &it.error)));
    let [(a, first), (b, second), (c, third), (d, fourth)] = failures[..] else {
        panic!("{failures:?}")
    };
    assert_eq!([a, b, c, d], [unknown, mute, twin, lost].map(Some));
    assert_eq!(first, &ReplicationError::UnknownProtocol("dragon".into()));
    assert!(matches!(second, ReplicationError::MissingState(name) if name.ends_with("Greeting")));
    assert_eq!(third, &Error::NameTaken.into());
    assert!(matches!(fourth, ReplicationError::Peer(Error::OutOfRange { .. })));

    town.insert(0, mute, Greeting("at last".into()));
    town.insert(0, lost, at(2.0));
    town.sees(1, "mute");
    let theirs = town.sees(1, "lost");
    town.arrives(1, theirs, at(2.0));
}

#[test]
fn a_game_may_despawn_what_it_is_shown() {
    let mut town = Town::new(1);
    town.add(|app| {
        app.add_observer(|new: On<Add, Burning>, mut commands: Commands| {
            commands.entity(new.entity).despawn();
        });
    });
    let mine = town[0].spawn((named("bush"), Health { points: 1 }, Burning)).id();
    town.frames(200);
    assert_eq!(town.count::<Remote>(1), 0);
    town[0].entity_mut(mine).remove::<Burning>();
    town.sees(1, "bush");
}

#[test]
fn a_view_is_mirrored_into_an_app_without_a_peer() {
    let mut town = Town::new(1);
    town[0].spawn((named("crate"), at(4.0), Health { points: 7 }));
    let rules = town.start();
    rules.add_protocol(&Protocol::<bevy_palmier::Fields>::new("bevy")).unwrap();
    let eye = rules.watch(Interest::sphere(10.0), [0, 0]).unwrap();
    town.add(|_| {});
    town[1].remove_resource::<Peer>();
    town.until(|town| {
        bevy_palmier::mirror(&mut town[1], &rules, rules.visible(eye));
        town.count::<Health>(1) == 1
    });
    let theirs = town.sees(1, "crate");
    assert!(is_near(*town.get(1, theirs), at(4.0)));
    bevy_palmier::mirror(&mut town[1], &rules, Vec::new());
    assert_eq!(town.count::<Remote>(1), 0);
}
