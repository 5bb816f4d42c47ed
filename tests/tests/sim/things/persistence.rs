//! Persistent entities are saved, adopted when their owner goes, and dormant with nobody near.

use palmier::{Event, Outcome, Protocol, limits::MAX_DATA, sim::Folder};

use super::{
    FRAME, for_cases, for_seeds, monsters,
    scene::{NEAR, Scene},
    seconds, town,
};
use crate::town::Town;

#[test]
fn one_observer_adopts_within_three_seconds_of_noticing_the_death() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        let town = &mut scene.town;
        // An ordinary entity leaves views one second after its owner's death is noticed.
        town.worlds[0].spawn(&monsters(), "canary", &0).at([0.0, 0.0]).unwrap();
        town.pass(seconds(2));
        town.lose(0.02);
        town.crash(0);
        town.until("the death is noticed", 10, |town| {
            NEAR.iter().any(|&peer| town.comings_and_goings(peer, "canary") == (1, 1))
        });

        let adopter = scene.await_adopter(2);

        scene.agree(Some((adopter, 2)), 5);
        scene.town.pass(seconds(60));
        assert_eq!(
            (scene.adopters(), scene.town.owners(scene.orc)),
            (vec![adopter], vec![adopter])
        );
        scene.assert_never_left();

        scene.town.worlds[adopter].set_state(scene.orc, &3).unwrap();
        scene.agree(Some((adopter, 3)), 3);
        scene.town.crash(adopter);
        let orc = scene.orc;
        scene.town.until("it is adopted again", 12, |town| town.owners(orc).len() == 1);
        scene.agree(Some((scene.town.owners(orc)[0], 3)), 5);
    });
}

#[test]
fn it_is_handed_on_when_its_owner_leaves_or_restarts() {
    for_cases(&[true, false], |seed, leaves| {
        let mut scene = Scene::new(seed);
        if leaves {
            scene.town.leave(0)
        } else {
            scene.town.restart(0, 5)
        }
        let adopter = scene.await_adopter(if leaves { 4 } else { 10 });
        scene.town.pass(seconds(40));
        scene.agree(Some((adopter, 2)), 0);
        assert_eq!(scene.adopters(), [adopter]);
        scene.assert_never_left();
    });
}

#[test]
fn a_despawned_entity_never_comes_back() {
    for_cases(&[true, false], |seed, leaves| {
        let mut scene = Scene::new(seed);
        scene.town.worlds[0].despawn(scene.orc).unwrap();
        if leaves {
            scene.town.leave(0);
        } else {
            scene.town.pass(seconds(1));
            scene.town.crash(0);
        }
        scene.agree(None, 70);
        let adopters = scene.adopters();
        scene.town.pass(seconds(60));
        scene.agree(None, 0);
        assert_eq!((scene.town.owners(scene.orc), scene.adopters()), (vec![], adopters));
    });
}

#[test]
fn a_boss_that_was_hurt_unseen_is_back_as_it_was_within_five_seconds_of_a_crash() {
    for_seeds(4, |seed| {
        let mut town = town(8, seed);
        let player = town.player(1, 1000.0);
        let boss = town.worlds[0].spawn(&monsters(), "boss", &100).persistent();
        let boss = boss.at([0.0, 0.0]).unwrap();
        town.pass(seconds(5));
        town.worlds[0].set_state(boss, &40).unwrap();
        town.pass(seconds(1));
        town.crash(0);
        town.worlds[1].teleport(player, [1.0, 0.0]).unwrap();
        town.until("it is back", 5, |town| {
            town.monster(1, player, "boss")
                .is_some_and(|(owner, health)| (owner, health) == (1, 40))
        });
    });
}

#[test]
fn the_last_peer_saves_on_leaving_and_a_boss_is_spawned_once_for_all_starts() {
    let mut town = Town::of(1, [Some(Folder::default()); 3]);
    let spawn = |town: &Town, peer: usize| {
        let boss = town.worlds[peer].spawn(&monsters(), "boss", &100);
        (peer, boss.once("dragon", [0.0, 0.0]).unwrap())
    };
    let is_new = |town: &mut Town, (peer, ticket)| match town.finish(peer, ticket) {
        Ok(Outcome::Spawned { entity, new, provisional: false, .. }) => new.then_some(entity),
        other => panic!("{other:?}"),
    };
    let asked = [0, 1, 2].map(|peer| spawn(&town, peer));
    let born =
        Vec::from_iter(asked.into_iter().filter_map(|it| Some((it.0, is_new(&mut town, it)?))));
    let [(owner, boss)] = born[..] else { panic!("{born:?}") };
    town.quit(&[(owner + 1) % 3, (owner + 2) % 3]);
    town.worlds[owner].set_state(boss, &40).unwrap();
    town.quit(&[owner]);

    for alive in [true, false] {
        town.resume(owner);
        let (player, asked) = (town.player(owner, 1.0), spawn(&town, owner));
        assert_eq!(is_new(&mut town, asked), None);
        town.pass(seconds(5));
        assert_eq!(town.monster(owner, player, "boss"), alive.then_some((owner, 40)));
        assert_eq!(town.worlds[owner].despawn(boss).is_ok(), alive);
        town.quit(&[owner]);
    }
}

#[test]
fn the_game_is_told_when_an_entity_cannot_be_saved() {
    let mut town = Town::of(1, [Some(Folder::default())]);
    let orc = town.worlds[0].spawn(&monsters(), "orc", &1).persistent().at([0.0, 0.0]).unwrap();
    town.pass(seconds(2));
    town.sim.set_disk_failing(town.peers[0], true);
    town.worlds[0].set_state(orc, &2).unwrap();
    let failed =
        |event: &Event| matches!(event, Event::SaveFailed { entity, .. } if *entity == orc);
    town.until("it is told", 5, |town| town.count(0, failed) == 1);
    town.sim.set_disk_failing(town.peers[0], false);
    town.pass(seconds(10));
    town.resume(0);
    let player = town.player(0, 1.0);
    town.until("it was saved", 15, |town| town.monster(0, player, "orc") == Some((0, 2)));
}

#[test]
fn with_nobody_near_it_lies_dormant_until_somebody_comes() {
    for_cases(&[true, false], |seed, leaves| {
        let mut town = town(12, seed);
        let player = town.player(1, 1000.0);
        let spawn = |name, x: f64| {
            let spawn = town.worlds[0].spawn(&monsters(), name, &1).persistent();
            spawn.sees(200.0).at([x, 0.0]).unwrap()
        };
        let (orc, elf) = (spawn("orc", 0.0), spawn("elf", -150.0));
        town.pass(FRAME);
        town.worlds[0].set_state(orc, &2).unwrap();
        town.worlds[0].teleport(orc, [10.0, 5.0]).unwrap();
        town.pass(seconds(if leaves { 1 } else { 12 }));
        if leaves {
            town.leave(0)
        } else {
            town.crash(0)
        }
        // One by one, so that the records' roots are among them and most copies never are.
        for peer in 2..11 {
            town.pass(seconds(12));
            town.crash(peer);
            town.add();
        }
        assert_eq!(town.owners(orc), []);

        town.worlds[1].teleport(player, [0.0, 0.0]).unwrap();
        town.until("it wakes", 40, |town| town.owners(orc) == [1]);
        let [(woken, None)] = &town.adoptions(1)[..] else { panic!("one adoption") };
        assert_eq!((woken.position, monsters().state(woken)), ([10.0, 5.0, 0.0], Some(2)));
        town.until("the orc sees the elf", 40, |town| town.seen(1, orc, "elf").is_some());
        town.pass(seconds(5));
        assert_eq!(town.owners(elf), []);
    });
}

#[test]
fn the_largest_state_is_saved() {
    let mut town = town(8, 5);
    let (books, text) = (Protocol::new("book"), "x".repeat(MAX_DATA - 3));
    let book = town.worlds[0].spawn(&books, "book", &text).persistent().at([0.0, 0.0]).unwrap();
    town.pass(seconds(3));
    town.crash(0);
    town.pass(seconds(40));
    town.worlds[1].add_protocol(&books).unwrap();
    town.player(1, 0.0);
    town.until("it wakes", 10, |town| town.owners(book) == [1]);
    assert_eq!(books.state(&town.adoptions(1)[0].0), Some(text));
}

#[test]
fn a_resting_entity_pays_a_few_messages_a_second_for_being_persistent() {
    const PEERS: usize = 100;
    let [mortal, persistent] = [false, true].map(|persistent| {
        let mut town = town(PEERS, 1);
        for (peer, world) in town.worlds.iter().enumerate() {
            let orc = world.spawn(&monsters(), &format!("orc {peer}"), &1);
            let orc = if persistent { orc.persistent() } else { orc };
            orc.at([200.0 * peer as f64, 0.0]).unwrap();
        }
        let total = |town: &Town| town.worlds.iter().map(|it| it.counters().messages).sum::<u64>();
        town.pass(seconds(60));
        let before = total(&town);
        town.pass(seconds(60));
        (total(&town) - before) as f64 / 60.0 / PEERS as f64
    });
    println!("being persistent costs {:.1} messages a second", persistent - mortal);
    assert!((mortal..mortal + 4.0).contains(&persistent));
}
