use palmier::Error;

use crate::town::*;

#[test]
fn a_requested_entity_stays_the_same_on_both_sides() {
    let mut town = Town::new(2);
    let ball = town[0].spawn((named("ball"), at(3.0), Health { points: 5 })).id();
    town[0].entity_mut(ball).observe(
        |asked: On<Requested>, ids: Query<&SharedId>, peer: Res<Peer>| {
            peer.hand_over(ids.get(asked.entity).unwrap().get(), asked.request.from).unwrap();
        },
    );
    let theirs = town.sees(1, "ball");
    let ticket = town.peer(1).request(town.id(1, theirs)).unwrap();
    assert_eq!(town.done(1, ticket).result, Ok(Outcome::Granted));
    assert_eq!(town.log::<Adopted>(1), [Adopted { entity: theirs, from: Some(town.peer(0).id()) }]);
    assert_eq!(town.first::<Yielded>(0).entity, ball);
    assert!(town[1].entity(theirs).contains::<Replicated>() && town.count::<Remote>(1) == 0);
    assert_eq!((town.count::<Replicated>(0), town.remote(0, "ball")), (0, Some(ball)));

    town.insert(1, theirs, (at(6.0), Burning));
    town.arrives(0, ball, at(6.0));
    town.until(|town| town[0].entity(ball).contains::<Burning>());
    assert_eq!(town.get::<Remote>(0, ball).owner, town.peer(1).id());

    town.peer(1).hand_over(town.id(1, theirs), town.peer(0).id()).unwrap();
    assert_eq!(town.first::<Adopted>(0).entity, ball);
    assert_eq!(town[0].get(ball), Some(&Health { points: 5 }));
    assert_eq!((town.log::<Failed>(0), town.log::<Failed>(1)), (&[][..], &[][..]));
}

#[test]
fn a_moving_child_is_handed_over_on_its_parent() {
    let mut town = Town::new(2);
    let cart = town[0].spawn((named("cart"), at(10.0))).id();
    let load = town[0].spawn((named("load"), at(1.0), ChildOf(cart))).id();
    let [parent, theirs] = ["cart", "load"].map(|name| town.sees(1, name));
    town.peer(0).hand_over(town.id(0, load), town.peer(1).id()).unwrap();
    town.until(|town| {
        town[0].get_mut::<Transform>(load).unwrap().rotate_z(0.01);
        !town.log::<Yielded>(0).is_empty() && !town.log::<Adopted>(1).is_empty()
    });
    assert_eq!(town[1].get(theirs), Some(&ChildOf(parent)));
    town.insert(1, theirs, at(2.0));
    town.arrives(0, load, at(2.0));
    assert_eq!((town[0].get(load), town.log::<Failed>(0)), (Some(&ChildOf(cart)), &[][..]));
}

#[test]
fn an_entity_that_is_declined_late_comes_back() {
    let mut town = Town::new(2);
    town.peer(1).vet({
        // The offer passes, and the entity itself does not.
        let asked = std::sync::atomic::AtomicBool::new(false);
        move |act| {
            !matches!(act, palmier::Act::Handover { .. })
                || !asked.swap(true, std::sync::atomic::Ordering::Relaxed)
        }
    });
    let ball = town[0].spawn(named("ball")).id();
    let theirs = town.sees(1, "ball");
    let ticket = town.peer(0).hand_over(town.id(0, ball), town.peer(1).id()).unwrap();
    town.until(|town| {
        town[0].get_mut::<Transform>(ball).unwrap().translation.x += 0.01;
        !town.log::<Yielded>(0).is_empty()
    });
    assert!(matches!(town.done(0, ticket).result, Err(Error::Declined { .. })));
    assert_eq!(town.log::<Adopted>(0), [Adopted { entity: ball, from: None }]);
    town.insert(0, ball, at(4.0));
    town.arrives(1, theirs, at(4.0));
}

#[test]
fn a_persistent_entity_is_adopted_when_its_owner_crashes() {
    let mut town = Town::new(5);
    town[4].spawn((named("orc").persistent(), at(3.0), Health { points: 30 }));
    let copies = [0, 1, 2, 3].map(|app| town.sees(app, "orc"));
    town.frames(200);
    town.sim.crash(town.peers[4]);
    let app = town.wait(|town| (0..4).find(|&app| !town.log::<Adopted>(app).is_empty()));
    assert_eq!(town.log::<Adopted>(app), [Adopted { entity: copies[app], from: None }]);
    town[app].get_mut::<Health>(copies[app]).unwrap().points -= 1;
    town.until(|town| (0..4).all(|app| town[app].get(copies[app]) == Some(&Health { points: 29 })));
}

#[test]
fn a_migrating_entity_goes_to_whoever_sees_it() {
    let mut town = Town::new(2);
    town[1].spawn((Sees::within(50.0), at(500.0)));
    let wolf = town[0].spawn((named("wolf").migrating(), at(500.0), Health { points: 3 })).id();
    let Adopted { entity, .. } = town.first(1);
    assert_eq!(town[1].get(entity), Some(&Health { points: 3 }));
    assert!(is_near(*town.get(1, entity), at(500.0)));
    assert_eq!(town.log::<Yielded>(0), [Yielded { entity: wolf }]);
    assert!(town[0].get_entity(wolf).is_err(), "it is out of view");
}

#[test]
fn all_ask_for_the_boss_and_the_world_gets_one() {
    let mut town = Town::new(3);
    let boss = || (named("boss").once("boss"), Health { points: 900 });
    let asked = [0, 1, 2].map(|app| town[app].spawn(boss()).id());
    town.until(|town| (0..3).all(|app| !town.log::<Done>(app).is_empty()));
    let kept = Vec::from_iter((0..3).filter(|&app| town[app].get_entity(asked[app]).is_ok()));
    let [winner] = kept[..] else { panic!("{kept:?}") };
    assert_eq!(town.log::<Done>(winner)[0].entities, [asked[winner]]);
    town.insert(winner, asked[winner], Burning);
    town.until(|town| (0..3).all(|app| town.count::<Burning>(app) == 1));
    assert!((0..3).all(|app| town.count::<Health>(app) == 1));
}

#[test]
fn a_boss_that_is_asked_for_while_cut_off_comes_afterwards() {
    let mut town = Town::new(5);
    town.frames(500);
    town.sim.partition(&town.peers[4..]);
    town.until(|town| town.log(4).contains(&Connection::Offline));
    let boss = town[4].spawn(named("boss").once("boss")).id();
    town.until(|town| town.log::<Done>(4).len() == 2);
    assert!(town.log::<Done>(4).iter().all(|it| it.result.is_err()));
    town.sim.heal();
    let theirs = town.sees(0, "boss");
    assert_eq!(town.id(0, theirs), town.id(4, boss));
    assert!(matches!(town.log(4), [Failed { entity, .. }] if *entity == Some(boss)));
}
