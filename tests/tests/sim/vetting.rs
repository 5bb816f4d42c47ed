//! A game's rules, its bans, and each peer's share.

use std::time::Duration;

use palmier::{Act, Delivery, Error, Event, Outcome, Profile, Protocol, sim::Folder};

use crate::town::{PROFILES, Town};

#[test]
fn what_the_game_refuses_does_not_spread() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 8, 1);
        let (chat, king) = (town.worlds[0].group_key("chat"), town.id(1));
        for world in &town.worlds {
            world.vet(move |act| match *act {
                Act::Message { group, data, .. } => group != chat || data[3] != 13,
                Act::Write { from, group: "laws", .. } => from == king,
                Act::Handover { name, .. } => name != "curse",
                _ => true,
            });
            world.add_protocol(&Protocol::<()>::new("thing")).unwrap();
        }
        town.subscribe(0..8, "chat");
        [12, 13, 14].into_iter().for_each(|n| town.publish(2, "chat", n, Delivery::Reliable));
        town.until("the others have come", 20, |town| town.received(5, 2) == [12, 14]);

        for (peer, result) in [(2, Err(Error::Vetoed)), (1, Ok(())), (2, Err(Error::Vetoed))] {
            let ticket = town.worlds[peer].put("laws", "tax", "high", None).unwrap();
            assert_eq!(town.finish(peer, ticket).map(drop), result);
        }

        let curse = town.worlds[2].spawn(&Protocol::new("thing"), "curse", &()).at([0.0, 0.0]);
        let ticket = town.worlds[2].hand_over(curse.unwrap(), king).unwrap();
        assert!(town.finish(2, ticket).unwrap_err().to_string().contains("does not allow"));
    }
}

#[test]
fn a_banned_peer_is_neither_seen_nor_heard() {
    let mut town = Town::new(Profile::Fast, 10, 1);
    let mut others =
        (0..10).filter(|&peer| ![town.owner("inn"), town.owner("box")].contains(&peer));
    let [me, friend, pest] = [(); 3].map(|()| others.next().unwrap());
    let [eye, _, rat] = [me, friend, pest].map(|peer| {
        town.worlds[peer].enter_region("inn", "avatar").unwrap();
        let spawn = town.worlds[peer].spawn(&Protocol::new("person"), "me", &());
        spawn.sees(50.0).at([0.0, 0.0]).unwrap()
    });
    let company =
        |town: &Town| (town.worlds[me].visible(eye).len(), town.worlds[me].avatars("inn").len());
    town.until("all have met", 20, |town| company(town) == (2, 2));

    town.worlds[me].ban(town.id(pest)).unwrap();
    town.until("it is gone for one", 20, |town| company(town) == (1, 1));
    town.worlds.iter().for_each(|world| world.ban(town.id(pest)).unwrap());
    town.worlds[pest].send(town.id(me), "hello", Delivery::Reliable).unwrap();
    town.worlds[pest].put("box", "note", "hello", None).unwrap();
    town.pass(Duration::from_secs(20));
    let ticket = town.worlds[me].get("box", "note").unwrap();
    assert!(matches!(town.finish(me, ticket), Ok(Outcome::Read { value: None, .. })));
    assert_eq!(town.count(me, |event| matches!(event, Event::Direct { .. })), 0);
    let cells = (0..10).filter(|&peer| peer != pest).flat_map(|peer| town.worlds[peer].cells());
    assert!(!cells.flat_map(|cell| cell.entities).any(|entity| entity == rat));
    assert_eq!(company(&town), (1, 1));
}

fn abolish(town: &Town, law: &'static str) {
    for world in &town.worlds {
        world.vet(move |act| !matches!(*act, Act::Write { object, .. } if object == law));
    }
}

#[test]
fn a_member_gives_up_what_the_root_will_not_restore() {
    let mut town = Town::new(Profile::Fast, 12, 1);
    let key = town.worlds[0].group_key("laws");
    let mut peers = Vec::from_iter(0..12);
    peers.sort_by_key(|&peer| town.id(peer).rank(key));
    let (member, king) = (peers[11], peers[10]);

    town.subscribe([member], "laws");
    let decree = |town: &mut Town, law: &str| {
        let ticket = town.worlds[king].put("laws", law, "high", None).unwrap();
        assert!(town.finish(king, ticket).is_ok());
        town.until("the member has this law alone", 10, |town| {
            town.worlds[member].objects("laws").iter().map(|it| it.name.as_str()).eq([law])
        });
    };
    decree(&mut town, "tax");
    abolish(&town, "tax");

    peers[..5].iter().for_each(|&holder| town.crash(holder));
    town.until("it is given up", 60, |town| town.worlds[member].objects("laws").is_empty());
    decree(&mut town, "toll");
}

#[test]
fn what_a_member_may_not_restore_comes_back_with_a_holder() {
    let mut town = Town::of(1, [Some(Folder::default())].into_iter().chain([None; 11]));
    let group = (0..).map(|n| format!("laws {n}")).find(|it| town.owner(it) == 0).unwrap();
    let key = town.worlds[0].group_key(&group);
    let mut peers = Vec::from_iter(0..12);
    peers.sort_by_key(|&peer| town.id(peer).rank(key));
    let (member, king) = (peers[11], peers[10]);

    town.subscribe([member], &group);
    for law in ["tax", "toll"] {
        let ticket = town.worlds[king].put(&group, law, "high", None).unwrap();
        town.finish(king, ticket).unwrap();
    }
    let has = |town: &Town, laws: &[&str]| {
        town.worlds[member].objects(&group).iter().map(|it| it.name.as_str()).eq(laws.to_vec())
    };
    town.until("the member has both", 10, |town| has(town, &["tax", "toll"]));
    abolish(&town, "tax");

    let holds = |&peer: &usize| peer != member && !town.worlds[peer].objects(&group).is_empty();
    Vec::from_iter((0..12).filter(holds)).into_iter().for_each(|holder| town.crash(holder));
    town.until("it has restored one", 60, |town| has(town, &["toll"]));
    abolish(&town, "nothing");
    town.worlds[king].promote();
    town.pass(Duration::from_secs(5));
    town.resume(0);
    town.until("both are back", 60, |town| has(town, &["tax", "toll"]));
}
