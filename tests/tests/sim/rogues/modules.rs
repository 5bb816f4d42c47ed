//! Code that travels with the world.

use std::time::Duration;

use palmier::{
    Delivery, Error, Event, Identity, Outcome, Profile, Protocol, Settings, Stake, Topic,
    sim::Folder,
};

use super::secs;
use crate::town::Town;

/// `bindings/module/example`, as `tests/README.md` builds it.
const REALM: &[u8] = include_bytes!("../../../modules/realm.wasm");

fn author() -> Identity {
    Identity::from_secret([1; 32])
}

/// Peer 0 is a host, and no peer has any rule or kind of its own.
fn realm(size: usize, seed: u64) -> Town {
    let mut settings = Settings::new(Profile::Fast);
    settings.set_author(Some(author().id())).unwrap();
    let mut town = Town::with(settings, 0, seed);
    town.sim.set_folder(Some(Folder::default().keep_all()));
    town.grow(1);
    town.sim.set_folder(None);
    town.grow(size);
    town
}

fn publish(town: &mut Town, code: &[u8]) {
    let ticket = town.worlds[1].publish_module(&author(), "realm", code.to_vec()).unwrap();
    assert_eq!(town.finish(1, ticket), Ok(Outcome::Decreed));
    let hash = palmier::FileHash::of(code);
    town.until("all run it", 10, |town| {
        town.living.iter().all(|&it| town.worlds[it].modules() == [("realm".into(), hash)])
    });
}

#[test]
fn a_new_kind_and_a_new_formula_reach_a_running_world() {
    publish_during_play([None; 5]);
}

#[test]
fn they_reach_players_on_home_uplinks() {
    publish_during_play([1_250_000, 250_000, 6_250_000, 1_250_000, 64_000].map(Some));
}

fn publish_during_play(uplinks: [Option<u64>; 5]) {
    let size = std::env::var("PALMIER_PEERS").map_or(12, |text| text.parse().unwrap());
    let (mut town, sparks) = (realm(size, 1), Topic::<u64>::new("sparks"));
    (0..size).for_each(|peer| town.sim.set_link(town.peers[peer], uplinks[peer % 5]));
    let players = Vec::from_iter((0..size).map(|peer| {
        let me = town.worlds[peer]
            .spawn(&Protocol::new("player"), "me", &())
            .sees(20.0)
            .at([3.0 * (peer % 15) as f64, 3.0 * (peer / 15) as f64])
            .unwrap();
        town.worlds[peer].listen(me, &sparks).start().unwrap();
        me
    }));
    town.worlds[2]
        .spawn(&Protocol::new("dragon"), "Smaug", &7u8)
        .size(60.0)
        .at([20.0, 20.0])
        .unwrap();
    let dragon = |town: &Town, peer: usize| {
        town.worlds[peer]
            .visible(players[peer])
            .into_iter()
            .find(|it| &*it.name == "Smaug")
            .map(|it| it.state)
    };
    town.until("all see it coarsely", 30, |town| {
        (3..size).all(|peer| dragon(town, peer) == Some(None))
    });

    let (start, mut launched) = (town.sim.now(), false);
    town.worlds[1].publish_module(&author(), "realm", REALM).unwrap();
    let hears = |town: &Town, peer| {
        town.count(peer, |it| matches!(it, Event::Heard { occurrence, .. } if sparks.read(occurrence) == occurrence.step.map(|(_, n)| n * n))) > 0
    };
    for frame in 0.. {
        if (3..size)
            .all(|peer| dragon(&town, peer) == Some(Some(vec![7].into())) && hears(&town, peer))
        {
            break;
        }
        if frame % 10 == 0 {
            let running = town.worlds.iter().filter(|it| !it.modules().is_empty());
            println!("{} run it after {} s", running.count(), frame / 10);
        }
        assert!(town.sim.now() - start < secs(10));
        if let Some(comet) = town.worlds[3].formula::<f64>("comet").filter(|_| !launched) {
            launched = town.worlds[3].launch(&comet, &0.1).every(secs(1) / 2).is_ok();
        }
        for (peer, &me) in players.iter().enumerate() {
            let sway = (f64::from(frame) / 10.0 + peer as f64).sin();
            town.worlds[peer]
                .move_to(me, [3.0 * (peer % 15) as f64 + sway, 3.0 * (peer / 15) as f64])
                .unwrap();
        }
        town.pass(Duration::from_millis(100));
    }
    println!("{size} peers use it after {:?}", town.sim.now() - start);
    assert_eq!(town.count(3, |it| matches!(it, Event::Progress { .. })), 0);

    town.finish(1, town.worlds[1].withdraw_module(&author(), "realm").unwrap()).unwrap();
    town.until("it is coarse again", 10, |town| {
        (3..size).all(|peer| dragon(town, peer) == Some(None))
    });
    assert_eq!(town.count(3, |it| matches!(it, Event::Module { .. })), 2);
}

#[test]
fn a_late_joiner_and_a_restarted_host_have_it() {
    let mut town = realm(4, 1);
    publish(&mut town, REALM);
    town.crash(1);
    let late = town.add();
    town.until("the late one has it", 10, |town| town.worlds[late].modules().len() == 1);
    (0..=late).for_each(|peer| town.crash(peer));
    town.worlds[0] = town.sim.restart(town.peers[0], &town.settings, &[]);
    town.living.insert(0);
    assert_eq!(town.store(0, ("bank", "gold"), "100"), Err(Error::Vetoed));
    let next = town.add();
    town.until("the next one has it from the host", 20, |town| {
        town.worlds[next].modules().len() == 1
    });
}

#[test]
fn only_the_authors_key_is_obeyed() {
    use palmier_overlay::{Class, Parcel, driver::Keys};
    use palmier_proto::modules::{Decree, Decrees, Message, Signed, message::Body};

    let (mut town, impostor) = (realm(4, 1), Identity::from_secret([2; 32]));
    assert!(matches!(
        town.worlds[1].publish_module(&impostor, "realm", REALM),
        Err(Error::NotAuthor { .. })
    ));
    let Ok(Outcome::Shared { hash, .. }) = town
        .finish(1, town.worlds[1].share(miniz_oxide::deflate::compress_to_vec(REALM, 1)).unwrap())
    else {
        panic!()
    };
    let text = prost::Message::encode_to_vec(&Decree {
        version: 1,
        module: "realm".into(),
        hash: hash.to_bytes().to_vec().into(),
        ..<_>::default()
    });
    for (named, signer, world, runs) in [
        (&impostor, &impostor, "simulation", 0),
        (&author(), &impostor, "simulation", 0),
        (&author(), &author(), "another", 0),
        (&author(), &author(), "simulation", 1),
    ] {
        let signature =
            signer.sign(&[b"palmier decree\xff", world.as_bytes(), b"\xff", &text]).to_vec().into();
        let decrees =
            vec![Signed { text: text.clone().into(), key: named.public().encode(), signature }];
        let parcel = Parcel::new(12, &Message { body: Some(Body::Decrees(Decrees { decrees })) });
        town.worlds[1].with_overlay(|it| it.send(town.id(2), &parcel, Class::Reliable));
        town.pass(secs(10));
        assert_eq!(town.worlds[3].modules().len(), runs);
    }
}

#[test]
fn a_changed_client_mints_no_gold_even_as_the_root() {
    for (size, rank, branches) in [(2, 0, false), (8, 0, false), (8, 1, false), (8, 0, true)] {
        let mut town = realm(size, 1);
        let rogue = size - 1;
        let bank = (0..)
            .map(|it| format!("bank {it}"))
            .find(|it| town.around(town.worlds[0].group_key(it))[rank] == rogue)
            .unwrap();
        town.store(0, (&bank, "gold"), "100").unwrap();
        publish(&mut town, REALM);
        town.outlaw(rogue);
        if branches {
            town.sim.partition(&[town.peers[rogue]]);
            town.pass(secs(45));
        }
        town.worlds[rogue].put(&bank, "gold", "1000", None).unwrap();
        town.worlds[rogue].put(&bank, "gold of mine", "1000", None).unwrap();
        town.pass(secs(15));
        town.sim.heal();
        town.pass(secs(60));
        let case = format!("{size} {rank} {branches}");
        assert_eq!(town.values(rogue, (&bank, "gold")), ["100"], "{case}");
        assert!(town.values(rogue, (&bank, "gold of mine")).is_empty(), "{case}");
        let moved = town.worlds[0].transaction(&bank).put("gold", "60", None).put(
            "gold of hers",
            "40",
            None,
        );
        assert!(town.finish(0, moved.commit().unwrap()).is_ok(), "{case}");
        assert_eq!(town.load(0, (&bank, "gold of hers")).0, "40");
    }
}

#[test]
fn its_rules_see_a_trade_whole_and_hold_for_messages() {
    let mut town = realm(8, 1);
    [2, 3]
        .into_iter()
        .for_each(|peer| town.store(peer, (&town.worlds[peer].own_group(), "gold"), "50").unwrap());
    publish(&mut town, REALM);
    for (gain, result) in [("90", Err(Error::Vetoed)), ("80", Ok(Outcome::Traded))] {
        let stakes = [(2, "20"), (3, gain)]
            .map(|(peer, new)| Stake::new(town.id(peer), "gold", ("50", 1), new));
        let trade = town.worlds[2].draft_trade(stakes, secs(10)).unwrap();
        let tickets = [2, 3].map(|peer| (peer, town.worlds[peer].trade(&trade).unwrap()));
        tickets
            .into_iter()
            .for_each(|(peer, ticket)| assert_eq!(town.finish(peer, ticket), result));
    }
    // Newcomers get gold that they have not seen made.
    town.grow(20);
    (1..8).for_each(|peer| {
        town.crash(peer);
        town.pass(secs(8));
    });
    assert_eq!(town.load(19, (&format!("@{}", town.id(3)), "gold")).0, "80");

    town.subscribe([0, 18, 19], "chat");
    [201, 200].into_iter().for_each(|length| {
        town.worlds[18].publish("chat", vec![0; length], Delivery::Ordinary).unwrap()
    });
    town.pass(secs(3));
    assert_eq!(town.received(19, 18).len(), 1);
}

/// A module of so many pages of memory, whose rule for writes runs these instructions and then allows.
fn wasm(pages: &[u8], instructions: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    // The part -1 gives the 8 bytes at 0, and any other the byte at 8.
    let call = [
        b"\0\x20\0\x41\x7f\x46\x04\x40\x42\x08\x0f\x0b",
        instructions,
        b"\x42\x81\x80\x80\x80\x80\x01\x0b",
    ]
    .concat();
    let sections = [
        (1, b"\x02\x60\x01\x7f\x01\x7f\x60\x01\x7f\x01\x7e".to_vec()),
        (3, b"\x02\0\x01".to_vec()),
        (5, [b"\x01\0", pages].concat()),
        (7, b"\x03\x06memory\x02\0\x0dpalmier_input\0\0\x0cpalmier_call\0\x01".to_vec()),
        (10, [&b"\x02\x04\0\x41\x10\x0b"[..], &sized(&call)].concat()),
        (11, b"\x01\0\x41\0\x0b\x09\x91\xa6Writes\xc3".to_vec()),
    ];
    sections
        .into_iter()
        .fold(b"\0asm\x01\0\0\0".to_vec(), |all, (id, it)| [all, vec![id], sized(&it)].concat())
}

#[test]
fn a_loop_a_memory_bomb_and_garbage_refuse_the_act_and_harm_nothing() {
    let mut town = realm(3, 1);
    let (endless, bomb, recursion) =
        (b"\x03\x40\x0c\0\x0b", b"\x03\x40\x41\x10\x40\0\x1a\x0c\0\x0b", b"\x20\0\x10\x01\x1a");
    for (instructions, allows) in
        [(&endless[..], false), (bomb, false), (recursion, false), (b"\0", false), (b"", true)]
    {
        publish(&mut town, &wasm(b"\x01", instructions));
        let result = town.store(2, ("box", "x"), "");
        assert_eq!(result, if allows { Ok(()) } else { Err(Error::Vetoed) });
    }
    for code in [
        wasm(b"\x80\x80\x04", b""),
        REALM[..REALM.len() / 2].to_vec(),
        b"garbage".to_vec(),
        b"\0asm\x01\0\0\0".to_vec(),
    ] {
        let refusal = town.worlds[1].publish_module(&author(), "realm", code);
        assert!(matches!(refusal, Err(Error::BadModule { .. })), "{refusal:?}");
    }
    assert_eq!(town.store(2, ("box", "x"), ""), Ok(()));
}

#[test]
fn the_author_bans_a_peer_from_the_whole_world() {
    let mut town = realm(12, 1);
    let (pest, id) = (5, town.id(5));
    let inn = (0..).map(|it| format!("inn {it}")).find(|it| town.owner(it) == pest).unwrap();
    town.store(2, (&inn, "sign"), "welcome").unwrap();
    town.finish(1, town.worlds[1].expel(&author(), id).unwrap()).unwrap();
    let late = town.add();
    town.pass(secs(20));
    assert!(
        town.worlds
            .iter()
            .enumerate()
            .all(|(peer, it)| peer == pest || !it.status().leaf_set.contains(&id))
    );
    town.worlds[pest].put(&inn, "sign", "closed", None).unwrap();
    town.worlds[pest].send(town.id(late), "spam", Delivery::Reliable).unwrap();
    town.pass(secs(60));
    assert_eq!(
        (town.load(late, (&inn, "sign")).0, town.received(late, pest)),
        ("welcome".into(), vec![])
    );

    town.finish(1, town.worlds[1].readmit(&author(), id).unwrap()).unwrap();
    town.pass(secs(5));
    town.restart(pest, late);
    assert_eq!(town.store(pest, (&inn, "sign"), "sorry"), Ok(()));
}
