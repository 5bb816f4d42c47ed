use palmier::{
    Delivery, Entity, Error, Event, Outcome, Profile, Settings,
    sim::{Delays, Simulation},
};

use super::{for_seeds, monsters, seconds, town};
use crate::town::Town;

impl Town {
    #[track_caller]
    fn place(&mut self, peer: usize, name: &str, state: u32, x: f64) {
        let ticket =
            self.worlds[peer].place(&monsters(), "cave", name, &state).at([x, 0.0]).unwrap();
        assert!(matches!(self.finish(peer, ticket), Ok(Outcome::Written { .. })));
    }

    /// Waits until each living player sees exactly these objects: name, version, state and place.
    #[track_caller]
    fn await_objects(
        &mut self,
        players: &[(usize, Entity)],
        objects: &[(&str, u64, u32, f64)],
        seconds: u64,
    ) {
        let wanted = Vec::from_iter(
            objects.iter().map(|&(name, version, state, x)| (name.into(), version, Some(state), x)),
        );
        self.until(&format!("all see {objects:?}"), seconds, |town| {
            players.iter().filter(|(peer, _)| town.living.contains(peer)).all(|&(peer, player)| {
                let seen = town.worlds[peer].visible(player).into_iter().filter_map(|seen| {
                    let object = seen.object.as_ref().filter(|object| &*object.group == "cave")?;
                    Some((
                        object.name.to_string(),
                        object.version,
                        monsters().state(&seen),
                        seen.position[0],
                    ))
                });
                let mut seen: Vec<_> = seen.collect();
                seen.sort_by(|a, b| a.0.cmp(&b.0));
                seen == wanted
            })
        });
    }

    /// Every peer gets one, so the group's root has one too.
    fn players(&self) -> Vec<(usize, Entity)> {
        self.living.iter().map(|&peer| (peer, self.player(peer, 0.0))).collect()
    }
}

#[test]
fn an_object_enters_changes_and_leaves_like_an_entity() {
    let mut town = town(8, 1);
    let players = town.players();
    town.place(1, "door", 1, 5.0);
    town.place(1, "far door", 1, 500.0);
    let twin = town.worlds[1].place(&monsters(), "hut", "door", &0).at([500.0, 0.0]).unwrap();
    town.finish(1, twin).unwrap();
    town.await_objects(&players, &[("door", 1, 1, 5.0)], 10);
    town.place(2, "door", 2, 7.0);
    town.await_objects(&players, &[("door", 2, 2, 7.0)], 3);
    // In MessagePack, a small number is one byte.
    town.worlds[3].put("cave", "door", vec![3], Some(2)).unwrap();
    town.await_objects(&players, &[("door", 3, 3, 7.0)], 3);

    let root = town.owner("cave");
    let door = town.seen(root, players[root].1, "door").unwrap().entity;
    assert_eq!(town.worlds[root].despawn(door), Err(Error::NoSuchEntity));
    assert_eq!(town.owners(door), []);
    assert_eq!(town.worlds[4].tell(door, "open", Delivery::Reliable), Err(Error::UnknownOwner));

    town.worlds[4].delete("cave", "door", Some(3)).unwrap();
    town.await_objects(&players, &[], 2);
    town.place(5, "door", 4, 9.0);
    town.await_objects(&players, &[("door", 5, 4, 9.0)], 3);
    for peer in 0..8 {
        let changed =
            |event: &Event| matches!(event, Event::Changed { seen, .. } if seen.entity == door);
        assert_eq!(town.comings_and_goings(peer, "door"), (2, 1));
        assert!(town.count(peer, changed) >= 2);
    }
}

#[test]
fn bad_places_are_refused() {
    let mut town = town(2, 2);
    let place = |group| town.worlds[0].place(&monsters(), group, "door", &1);
    assert!(matches!(place("cave").at([f64::NAN, 0.0]), Err(Error::OutOfRange { .. })));
    assert!(matches!(place("cave").size(-1.0).at([0.0, 0.0]), Err(Error::OutOfRange { .. })));
    assert!(matches!(place("").at([0.0, 0.0]), Err(Error::BadName { .. })));
    let ticket = place("cave").expect(4).at([0.0, 0.0]).unwrap();
    assert!(matches!(town.finish(0, ticket), Err(Error::Stale { version: 0, .. })));
}

#[test]
fn exactly_one_player_picks_up_loot_though_its_root_dies() {
    for_seeds(2, |seed| {
        let mut town = town(10, seed);
        let players = town.players();
        town.place(0, "sword", 1, 5.0);
        town.await_objects(&players, &[("sword", 1, 1, 5.0)], 10);
        town.lose(0.05);
        let root = town.owner("cave");
        let grab = |&(peer, player): &(usize, Entity)| {
            let loot = town.seen(peer, player, "sword")?.object.filter(|_| peer != root)?;
            Some((
                peer,
                town.worlds[peer].delete(&loot.group, &loot.name, Some(loot.version)).ok()?,
            ))
        };
        let grabs: Vec<_> = players.iter().filter_map(grab).collect();
        town.pass(seconds(1) / 10);
        town.crash(root);
        let winners = grabs.iter().filter(|&&(peer, ticket)| town.finish(peer, ticket).is_ok());
        assert_eq!((grabs.len(), winners.count()), (9, 1));
        town.await_objects(&players, &[], 20);
    });
}

#[test]
fn objects_stay_in_view_while_their_root_crashes_leaves_and_pauses() {
    for_seeds(2, |seed| {
        let mut town = town(12, seed);
        let players = town.players();
        town.place(0, "door", 1, 5.0);
        town.await_objects(&players, &[("door", 1, 1, 5.0)], 10);
        let mut paused = 0;
        for version in 2..5 {
            let root = town.owner("cave");
            match version {
                2 => town.crash(root),
                3 => town.leave(root),
                _ => town.sim.pause(town.peers[root], seconds(12)),
            }
            paused = root;
            town.pass(seconds(35));
            town.place(*town.living.first().unwrap(), "door", version, 5.0);
            town.await_objects(&players, &[("door", version.into(), version, 5.0)], 3);
        }
        for &peer in town.living.iter().filter(|&&peer| peer != paused) {
            assert_eq!(town.comings_and_goings(peer, "door"), (1, 0), "{peer}");
        }
    });
}

#[test]
fn after_a_partition_all_see_the_merged_objects() {
    for_seeds(2, |seed| {
        let mut town = town(5, seed);
        let players = town.players();
        ["door", "gate", "sword"].iter().for_each(|name| town.place(0, name, 1, 5.0));
        town.pass(seconds(3));
        town.sim.partition(&town.peers[..2]);
        town.place(0, "door", 2, 6.0);
        town.place(4, "gate", 3, 7.0);
        town.worlds[1].delete("cave", "sword", None).unwrap();
        town.pass(seconds(30));
        town.sim.heal();
        town.await_objects(&players, &[("door", 2, 2, 6.0), ("gate", 2, 3, 7.0)], 90);
        town.pass(seconds(30));
        town.place(2, "door", 4, 6.0);
        town.await_objects(&players, &[("door", 3, 4, 6.0), ("gate", 2, 3, 7.0)], 3);
    });
}

#[test]
fn objects_and_persistent_entities_return_with_the_data_folders() {
    let mut town = Town::with(Settings::new(Profile::Fast), 0, 0);
    town.sim = Simulation::new(7, Delays::uniform()).with_folders();
    (0..4).for_each(|_| _ = town.add());
    town.place(1, "door", 1, 5.0);
    let orc = town.worlds[2].spawn(&monsters(), "orc", &6).persistent().at([0.0, 0.0]).unwrap();
    town.pass(seconds(15));
    (0..4).for_each(|peer| town.crash(peer));
    town.pass(seconds(60));
    town.worlds[0] = town.sim.restart(town.peers[0], &town.settings, &[]);
    town.living.insert(0);
    (1..4).for_each(|peer| town.restart(peer, 0));
    let players = town.players();
    town.await_objects(&players, &[("door", 1, 1, 5.0)], 30);
    town.until("the orc wakes", 60, |town| town.owners(orc).len() == 1);
}
