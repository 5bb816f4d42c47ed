//! A ban silences a peer, and costs the one that bans it nothing.

use std::time::Duration;

use palmier::{Delivery, Error, Event, Outcome, Profile, Protocol, sim::Nat};

use crate::town::{PROFILES, Town};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn the_keys_of_a_banned_member_work_on() {
    for (profile, size) in PROFILES.into_iter().flat_map(|it| [(it, 3), (it, 12), (it, 50)]) {
        let mut town = Town::new(profile, size, 1);
        let pest = town.owner("inn");
        let (me, friend) = ((pest + 1) % size, (pest + 2) % size);
        town.worlds[me].ban(town.id(pest)).unwrap();
        town.pass(20 * SECOND);
        town.subscribe([me, friend, pest], "inn");
        for peer in [me, friend, pest] {
            town.worlds[peer].enter_region("inn", "avatar").unwrap();
            town.pass(2 * SECOND);
        }
        for (writer, object) in [(me, "mug"), (friend, "sign")] {
            let ticket = town.worlds[writer].put("inn", object, "full", Some(0)).unwrap();
            assert!(matches!(town.finish(writer, ticket), Ok(Outcome::Written { .. })));
        }
        for (number, delivery) in [(1, Delivery::Ordinary), (2, Delivery::Reliable)] {
            for peer in [me, friend, pest] {
                town.publish(peer, "inn", number, delivery);
            }
            town.worlds[pest].send(town.id(me), vec![0; 4], delivery).unwrap();
            town.pass(3 * SECOND);
        }
        town.worlds[pest].route(town.id(me), "word").unwrap();
        town.pass(20 * SECOND);
        assert_eq!(town.received(me, friend), [1, 2], "{profile}, {size}");
        assert_eq!(town.received(friend, me), [1, 2], "{profile}, {size}");
        assert_eq!(town.received(me, pest), [], "{profile}, {size}");
        assert_eq!(town.worlds[me].objects("inn").len(), 2, "{profile}, {size}");
        assert_eq!(town.worlds[me].avatars("inn"), [(town.id(friend), "avatar".into())]);
        assert_eq!(town.count(me, |it| matches!(it, Event::Gap { .. } | Event::Routed { .. })), 0);
    }
}

#[test]
fn cells_and_names_work_on_whoever_is_banned() {
    for pest in 2..6 {
        let mut town = Town::new(Profile::Fast, 6, 1);
        town.worlds[0].ban(town.id(pest)).unwrap();
        let [eye, friend, _] = [(0, "me"), (1, "friend"), (pest, "pest")].map(|(peer, name)| {
            let spawn = town.worlds[peer].spawn(&Protocol::new("person"), name, &());
            spawn.sees(50.0).at([0.0, 0.0]).unwrap()
        });
        town.pass(10 * SECOND);
        let seen: Vec<_> = town.worlds[0].visible(eye).iter().map(|it| it.entity).collect();
        assert_eq!(seen, [friend], "{pest}");
        for (name, found) in [("friend", true), ("pest", false)] {
            let ticket = town.worlds[0].find(name).unwrap();
            let Ok(Outcome::Found { seen, .. }) = town.finish(0, ticket) else { panic!("{name}") };
            assert_eq!(seen.is_some(), found, "{pest}: {name}");
        }
    }
}

#[test]
fn a_root_refuses_the_writes_of_a_peer_that_it_bans_and_lets_it_not_join() {
    let mut town = Town::new(Profile::Fast, 6, 1);
    let root = town.owner("box");
    let pest = (root + 1) % 6;
    town.worlds[root].ban(town.id(pest)).unwrap();
    let ticket = town.worlds[pest].put("box", "note", "hello", None).unwrap();
    assert_eq!(town.finish(pest, ticket), Err(Error::Vetoed));

    town.crash(pest);
    town.pass(60 * SECOND);
    town.restart(pest, root);
    let is_refused =
        |it: &Event| matches!(it, Event::Refused { reason, .. } if reason.contains("banned"));
    town.until("it is refused", 3, |town| town.count(pest, is_refused) == 1);
    town.pass(20 * SECOND);
    town.restart(pest, (root + 2) % 6);
    town.until("it has joined through another", 5, |town| {
        town.worlds[pest].status().leaf_set.len() == 5
    });
}

#[test]
fn a_peer_that_all_ban_is_out_until_it_is_pardoned() {
    for (size, nat) in [(2, Nat::None), (5, Nat::Strict), (50, Nat::None)] {
        let mut town = Town::new(Profile::Fast, size, 1);
        let pest = town.add_behind(nat);
        town.pass(10 * SECOND);
        let id = town.id(pest);
        town.worlds[..pest].iter().for_each(|world| world.ban(id).unwrap());
        town.until("it is out", 5, |town| !town.worlds[pest].status().online);
        for _ in 0..200 {
            town.pass(SECOND);
            assert!(town.worlds.iter().all(|world| !world.status().leaf_set.contains(&id)));
        }
        assert_eq!(town.count(pest, |event| *event == Event::Online), 0, "{size}");
        town.worlds[..pest].iter().for_each(|world| world.pardon(id));
        town.until("it is back", 10, |town| town.worlds[pest].status().online);
    }
}
