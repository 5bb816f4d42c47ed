use palmier::{
    Entity, Event, Outcome, Protocol,
    limits::MAX_DATA,
    sim::{Folder, Nat},
};

use super::{FRAME, for_cases, for_seeds, monsters, seconds, town};
use crate::town::Town;

/// The peers that have players near the orc.
const NEAR: [usize; 3] = [1, 2, 3];

struct Scene {
    town: Town,
    players: [Entity; 3],
    orc: Entity,
}

impl Scene {
    /// Peer 0 has a persistent orc, whose state has changed since it was saved.
    fn new(seed: u64) -> Self {
        let mut town = town(16, seed);
        let players = NEAR.map(|peer| town.player(peer, 22.0 * peer as f64 - 20.0));
        let orc = town.worlds[0].spawn(&monsters(), "orc", &1).persistent().at([0.0, 0.0]).unwrap();
        town.pass(seconds(3));
        town.worlds[0].set_state(orc, &2).unwrap();
        let mut scene = Self { town, players, orc };
        scene.agree(Some((0, 2)), 5);
        scene
    }

    /// Waits until all living players see this owner and state.
    #[track_caller]
    fn agree(&mut self, on: Option<(usize, u32)>, seconds: u64) {
        let Self { town, players, .. } = self;
        town.until(&format!("all see {on:?}"), seconds, |town| {
            let mut living =
                NEAR.iter().zip(*players).filter(|(peer, _)| town.living.contains(peer));
            living.all(|(&peer, player)| town.monster(peer, player, "orc") == on)
        });
    }

    /// Begins to hand the orc to a peer, and stops as soon as it has these owners.
    #[track_caller]
    fn give_until(&mut self, to: usize, owners: &[usize]) {
        let Self { town, orc, .. } = self;
        town.worlds[to].add_protocol(&monsters()).unwrap();
        town.worlds[0].hand_over(*orc, town.id(to)).unwrap();
        assert!((0..2000).any(|_| {
            town.pass(FRAME / 50);
            town.owners(*orc) == owners
        }));
    }

    fn adopters(&self) -> Vec<usize> {
        let all = 0..self.town.peers.len();
        all.flat_map(|peer| vec![peer; self.town.adoptions(peer).len()]).collect()
    }

    #[track_caller]
    fn await_adopter(&mut self, seconds: u64) -> usize {
        let adopter = |town: &Town| NEAR.into_iter().find(|&it| !town.adoptions(it).is_empty());
        self.town.until("it is adopted", seconds, |town| adopter(town).is_some());
        adopter(&self.town).unwrap()
    }

    fn yields(&self, peer: usize) -> usize {
        self.town.count(
            peer,
            |event| matches!(event, Event::Yielded { entity, .. } if *entity == self.orc),
        )
    }

    fn assert_never_left(&self) {
        NEAR.iter().for_each(|&peer| assert_eq!(self.town.comings_and_goings(peer, "orc"), (1, 0)));
    }
}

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
fn an_owner_that_was_paused_or_cut_off_yields() {
    for_cases(&[true, false], |seed, paused| {
        let mut scene = Scene::new(seed);
        let owner = scene.town.peers[0];
        if paused {
            scene.town.sim.pause(owner, seconds(20))
        } else {
            scene.town.sim.partition(&[owner])
        }
        let adopter = scene.await_adopter(15);
        scene.town.worlds[adopter].set_state(scene.orc, &3).unwrap();
        scene.town.pass(seconds(20));
        scene.town.sim.heal();
        let orc = scene.orc;
        scene.town.until("it yields", 60, |town| town.owners(orc) == [adopter]);
        scene.town.pass(seconds(30));
        scene.agree(Some((adopter, 3)), 0);
        assert_eq!((scene.yields(0), scene.adopters()), (1, vec![adopter]));
    });
}

#[test]
fn a_broken_link_to_a_living_owner_is_no_reason_to_adopt() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        let (owner, observer) = (scene.town.peers[0], scene.town.peers[1]);
        scene.town.sim.cut(owner, observer);
        scene.town.sim.cut(observer, owner);
        scene.town.pass(seconds(20));
        scene.town.sim.heal();
        scene.agree(Some((0, 2)), 30);
        assert_eq!((scene.adopters(), scene.yields(0)), (vec![], 0));
    });
}

#[test]
fn after_a_partition_there_is_one_owner_and_all_see_it() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        let side: Vec<_> = scene.town.peers.iter().copied().step_by(2).collect();
        scene.town.sim.partition(&side);
        scene.town.pass(seconds(60));
        scene.town.sim.heal();
        scene.town.pass(seconds(90));
        let [owner] = scene.town.owners(scene.orc)[..] else { panic!("not one owner") };
        scene.town.worlds[owner].set_state(scene.orc, &9).unwrap();
        scene.agree(Some((owner, 9)), 3);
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
fn an_owner_that_is_cut_off_cannot_despawn_what_the_others_still_fight() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        scene.town.sim.partition(&scene.town.peers[..1]);
        let adopter = scene.await_adopter(15);
        scene.town.worlds[0].despawn(scene.orc).unwrap();
        scene.town.pass(seconds(45));
        scene.town.sim.heal();
        scene.town.pass(seconds(60));
        scene.agree(Some((adopter, 2)), 0);
        assert_eq!(scene.yields(adopter), 0);
    });
}

#[test]
fn a_despawn_on_a_branch_neither_hides_nor_takes_what_its_owner_has_kept() {
    let cases = [
        (false, false, false, 5),
        (false, true, true, 5),
        (false, true, false, 40),
        (true, false, false, 10),
    ];
    // A witness with a folder lays the orc to rest, on a branch of its own.
    for_cases(&cases, |seed, (witness_keeps, crashes, owner_looks, limit)| {
        let mut town = Town::of(seed, [Some(Folder::default())]);
        let [guest, witness] = [true, witness_keeps].map(|keeps| {
            town.sim.set_folder(keeps.then(Folder::default));
            let peer = town.add();
            town.sim.set_nat(town.peers[peer], Nat::Strict);
            peer
        });
        let orc = town.worlds[0].spawn(&monsters(), "orc", &2).persistent().at([0.0, 0.0]).unwrap();
        let [_, eye] = [guest, witness].map(|peer| town.player(peer, 3.0));
        let owners_eye = owner_looks.then(|| town.player(0, 5.0));
        // A namesake keeps the witness from adopting it.
        town.worlds[witness].spawn(&monsters(), "orc", &0).at([900.0, 0.0]).unwrap();
        town.pass(seconds(20));
        town.sim.partition(&town.peers[..1]);
        town.until("the guest adopts it", 90, |town| !town.adoptions(guest).is_empty());
        town.worlds[guest].despawn(orc).unwrap();
        town.sim.heal();
        town.until("the guest is back", 30, |town| town.worlds[guest].status().online);
        town.pass(FRAME * 5);
        if crashes {
            town.crash(guest);
        }
        town.until("the witness is back", 30, |town| town.worlds[witness].status().online);
        town.pass(seconds(limit));
        assert_eq!(town.monster(witness, eye, "orc"), Some((0, 2)));
        assert!(owners_eye.is_none_or(|eye| town.monster(0, eye, "orc") == Some((0, 2))));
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
        // One by one, so that the deeds' roots are among them and a majority of copies never is.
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
fn it_stays_persistent_when_it_is_handed_over() {
    let mut scene = Scene::new(1);
    scene.town.worlds[9].add_protocol(&monsters()).unwrap();
    let ticket = scene.town.worlds[0].hand_over(scene.orc, scene.town.id(9)).unwrap();
    assert_eq!(scene.town.finish(0, ticket), Ok(Outcome::HandedOver));
    scene.town.pass(seconds(40));
    assert_eq!((scene.town.owners(scene.orc), scene.yields(0)), (vec![9], 0));
    scene.town.crash(9);
    let adopter = scene.await_adopter(12);
    scene.agree(Some((adopter, 2)), 5);
    scene.assert_never_left();
}

#[test]
fn it_stays_with_its_receiver_if_the_giver_crashes_at_once() {
    for_seeds(10, |seed| {
        let mut scene = Scene::new(seed);
        scene.give_until(9, &[9]);
        let town = &mut scene.town;
        town.crash(0);
        // This holds up the receiver's first save, while a doubt has many ways.
        (4..8).for_each(|peer| town.sim.cut(town.peers[9], town.peers[peer]));
        town.pass(seconds(8));
        town.sim.heal();
        town.pass(seconds(40));
        assert_eq!((scene.adopters(), scene.yields(9)), (vec![9], 0));
        scene.agree(Some((9, 2)), 0);
    });
}

#[test]
fn of_two_that_are_offered_it_at_once_one_gets_it() {
    for_seeds(4, |seed| {
        let Scene { mut town, orc, .. } = Scene::new(seed);
        town.crash(9);
        let tickets = [9, 1, 2].map(|to| town.worlds[0].hand_over(orc, town.id(to)).unwrap());
        let [dead, first, second] = tickets.map(|ticket| town.finish(0, ticket).is_ok());
        assert!(!dead && first != second);
        assert_eq!(town.owners(orc), [if first { 1 } else { 2 }]);
    });
}

#[test]
fn it_is_soon_adopted_if_its_new_owner_crashes_before_it_arrives() {
    for_seeds(4, |seed| {
        let mut scene = Scene::new(seed);
        scene.give_until(5, &[]);
        scene.town.crash(5);
        let adopter = scene.await_adopter(15);
        scene.agree(Some((adopter, 2)), 5);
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

/// Peer 1 is alone with its orc, which has 100 hit points.
fn duel(seed: u64, folder: Option<Folder>) -> (Town, Entity) {
    let mut town = Town::of(seed, [folder; 12]);
    town.player(1, 0.0);
    let orc = town.worlds[1].spawn(&monsters(), "orc", &100).persistent().at([1.0, 0.0]).unwrap();
    town.pass(seconds(5));
    town.sim.partition(&[town.peers[1]]);
    (town, orc)
}

#[test]
fn what_an_owner_does_offline_stands_if_nobody_has_taken_the_entity() {
    let cases = [(true, Some(Folder::default())), (false, Some(Folder::default())), (false, None)];
    for_cases(&cases, |seed, (quits, folder)| {
        let (mut town, orc) = duel(seed, folder);
        town.pass(seconds(15));
        town.worlds[1].set_state(orc, &40).unwrap();
        if quits {
            town.leave(1);
        } else {
            town.worlds[1].despawn(orc).unwrap();
        }
        town.pass(seconds(50));
        town.sim.heal();
        if quits {
            town.resume(1);
        }
        town.pass(seconds(60));
        let player = town.player(2, 0.0);
        town.pass(seconds(10));
        assert_eq!(town.monster(2, player, "orc"), quits.then_some((2, 40)));
    });
}

#[test]
fn an_owner_that_returns_does_not_adopt_its_own_entity_as_it_was() {
    for_cases(&[8, 10, 12, 17, 25], |seed, outage| {
        let (mut town, orc) = duel(seed, None);
        town.pass(seconds(outage));
        town.worlds[1].set_state(orc, &40).unwrap();
        town.sim.heal();
        town.pass(seconds(30));
        let player = town.player(2, 0.0);
        town.pass(seconds(5));
        assert_eq!((town.monster(2, player, "orc"), town.adoptions(1)), (Some((1, 40)), vec![]));
    });
}

#[test]
fn an_observer_that_has_lost_the_owner_adopts_what_was_saved_since() {
    for_seeds(4, |seed| {
        let mut town = town(16, seed);
        let player = town.player(1, 0.0);
        let orc = town.worlds[0].spawn(&monsters(), "orc", &100).persistent().at([1.0, 0.0]);
        town.pass(seconds(5));
        town.sim.cut(town.peers[0], town.peers[1]);
        town.worlds[0].set_state(orc.unwrap(), &10).unwrap();
        town.pass(seconds(2));
        town.crash(0);
        town.until("it is adopted", 30, |town| !town.adoptions(1).is_empty());
        town.pass(seconds(1));
        assert_eq!(town.monster(1, player, "orc"), Some((1, 10)));
    });
}

#[test]
fn an_owner_that_leaves_first_finishes_handing_it_over() {
    let Scene { mut town, orc, .. } = Scene::new(1);
    let ticket = town.worlds[0].hand_over(orc, town.id(3)).unwrap();
    town.leave(0);
    assert_eq!(town.finish(0, ticket), Ok(Outcome::HandedOver));
    town.pass(seconds(20));
    assert_eq!(town.owners(orc), [3]);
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
