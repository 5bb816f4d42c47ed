use bevy_app::Update;

use crate::town::*;

fn turned(x: f32, angle: f32) -> Transform {
    at(x).with_rotation(Quat::from_rotation_z(angle))
}

#[test]
fn a_child_keeps_its_place_on_a_moving_parent_without_a_change() {
    let mut town = Town::new(3);
    let pose = |step: f32| turned(step / 10.0, step / 30.0).with_scale(Vec3::splat(2.0));
    let cart = town[0].spawn((named("cart"), pose(0.0))).id();
    let seat = turned(1.5, 0.5).with_scale(Vec3::splat(0.25));
    let parent = town.sees(1, "cart");
    town[1].spawn((named("rider"), seat, ChildOf(parent)));

    // Both the parent's owner and a bystander.
    let riders = [0, 2].map(|app| (app, town.sees(app, "rider")));
    town.frames(100);
    let tick = |town: &Town, (app, it): (usize, Entity)| {
        town[app].entity(it).get_ref::<Transform>().unwrap().last_changed()
    };
    let before = riders.map(|it| tick(&town, it));
    for step in 0..200 {
        town.insert(0, cart, pose(step as f32));
        town.frame();
    }
    assert_eq!(riders.map(|it| tick(&town, it)), before);
    assert!(riders.iter().all(|&(app, it)| is_near(*town.get(app, it), seat)));
    assert_eq!(town.get::<ChildOf>(0, riders[0].1).parent(), cart);
    town.until(|town| {
        is_near(town.get::<GlobalTransform>(2, riders[1].1).compute_transform(), pose(199.0) * seat)
    });
}

#[test]
fn a_rider_sits_still_on_a_player_who_is_its_only_observer() {
    let mut town = Town::new(1);
    town.add(|app| _ = app.add_systems(Update, count_changes::<Transform>));
    let horse = town[1].spawn((named("horse"), Sees::within(50.0), at(500.0))).id();
    let rider = town[0].spawn((named("rider"), Sees::within(50.0), at(500.0))).id();
    let parent = town.sees(0, "horse");
    town.insert(0, rider, (ChildOf(parent), at(1.0)));
    let theirs = town.sees(1, "rider");
    town.until(|town| town[1].get(theirs) == Some(&ChildOf(horse)));
    town.frames(100);
    town[1].insert_resource(Changes(0));
    for step in 0..200 {
        town.insert(1, horse, turned(500.0 + step as f32 / 10.0, step as f32 / 30.0));
        town.frame();
    }
    assert_eq!((town[1].resource::<Changes>().0, town.get(1, theirs)), (0, &at(1.0)));
}

#[test]
fn parent_and_child_may_appear_in_either_order() {
    let mut town = Town::new(2);
    let ship = town[0].spawn(at(150.0)).id();
    town[0].spawn((named("mast"), at(-60.0), ChildOf(ship)));
    let mast = town.sees(1, "mast");
    town.insert(0, ship, named("ship"));
    town.frames(100);
    assert!(is_near(*town.get(1, mast), at(90.0)) && !town[1].entity(mast).contains::<ChildOf>());

    let eye = town[1].spawn(Sees::within(200.0)).id();
    let theirs = town.sees(1, "ship");
    town.until(|town| town[1].get(mast) == Some(&ChildOf(theirs)));
    assert!(is_near(*town.get(1, mast), at(-60.0)));

    town[1].despawn(eye);
    town.until(|town| town[1].get_entity(theirs).is_err());
    assert!(is_near(*town.get(1, mast), at(90.0)) && !town[1].entity(mast).contains::<ChildOf>());
}

#[test]
fn a_child_hangs_on_its_nearest_replicated_ancestor_and_can_be_moved_and_freed() {
    let mut town = Town::new(2);
    let player = town[0].spawn((named("player"), turned(10.0, 1.0))).id();
    let hand = town[0].spawn((at(1.0), ChildOf(player))).id();
    let torch = town[0].spawn((named("torch"), turned(0.5, 0.5), ChildOf(hand))).id();
    let [parent, theirs] = ["player", "torch"].map(|name| town.sees(1, name));
    town.arrives(1, theirs, turned(1.5, 0.5));
    assert_eq!(town[1].get(theirs), Some(&ChildOf(parent)));
    town.insert(0, hand, at(2.0));
    town.arrives(1, theirs, turned(2.5, 0.5));

    town[0].entity_mut(torch).remove::<ChildOf>();
    town.arrives(1, theirs, turned(0.5, 0.5));
    assert!(!town[1].entity(theirs).contains::<ChildOf>());
    assert_eq!(town.log::<Failed>(0), []);
}

#[test]
fn a_rider_outlives_the_cart_on_both_peers() {
    let mut town = Town::new(2);
    let cart = town[0].spawn((named("cart"), at(10.0))).id();
    let parent = town.sees(1, "cart");
    let mesh = town[1].spawn(ChildOf(parent)).id();
    let rider = town[1].spawn((named("rider"), at(1.0), ChildOf(parent))).id();
    let theirs = town.sees(0, "rider");
    town.until(|town| town[0].get(theirs) == Some(&ChildOf(cart)));

    town[0].despawn(cart);
    assert!(is_near(*town.get(0, theirs), at(11.0)));
    town.until(|town| town[1].get_entity(parent).is_err());
    town.frames(100);
    assert_eq!(town.log::<Detached>(1), [Detached { entity: rider }]);
    assert!(is_near(*town.get(1, rider), at(11.0)) && town[1].get_entity(mesh).is_err());
    town.insert(1, rider, at(12.0));
    town.arrives(0, theirs, at(12.0));
}

#[test]
fn two_peers_that_close_a_circle_get_none() {
    let mut town = Town::new(2);
    let own = [0, 1].map(|app| town[app].spawn(named(&app.to_string())).id());
    let others = [town.sees(0, "1"), town.sees(1, "0")];
    (0..2).for_each(|app| town.insert(app, own[app], ChildOf(others[app])));
    for _ in 0..300 {
        town.frame();
        for app in 0..2 {
            assert!(
                [own[app], others[app]].iter().any(|&it| town[app].get::<ChildOf>(it).is_none())
            );
        }
    }
}
