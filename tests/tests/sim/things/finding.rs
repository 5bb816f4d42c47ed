use palmier::{Delivery, Error, Outcome, Seen};

use super::{for_seeds, monsters, seconds, town};
use crate::town::Town;

impl Town {
    #[track_caller]
    fn find(&mut self, peer: usize, name: &str) -> Option<Seen> {
        let ticket = self.worlds[peer].find(name).unwrap();
        match self.finish(peer, ticket) {
            Ok(Outcome::Found { seen, .. }) => seen.map(|entity| *entity),
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
fn an_entity_is_found_from_its_spawn_to_its_despawn() {
    let mut town = town(20, 1);
    assert_eq!(town.find(9, "orc"), None);
    let orc = town.worlds[4].spawn(&monsters(), "orc", &1).at([900_000.0, 1.0]).unwrap();
    let found = town.find(9, "orc").unwrap();
    assert_eq!((found.entity, found.owner, found.position), (orc, town.id(4), [9e5, 1.0, 0.0]));

    town.worlds[9].tell(orc, vec![7], Delivery::Reliable).unwrap();
    town.until("it is told", 2, |town| town.told(4) == [(orc, 9, 7)]);

    town.pass(seconds(320));
    town.worlds[4].teleport(orc, [-5.0, 2.0, 3.0]).unwrap();
    assert_eq!(town.find(11, "orc").unwrap().position, [-5.0, 2.0, 3.0]);
    assert_eq!(town.find(4, "orc").unwrap().entity, orc);

    town.player(5, 0.0);
    let ticket = town.worlds[4].hand_over(orc, town.id(5)).unwrap();
    assert_eq!(town.finish(4, ticket), Ok(Outcome::HandedOver));
    assert_eq!(town.find(4, "orc").unwrap().owner, town.id(5));

    town.worlds[5].despawn(orc).unwrap();
    assert_eq!(town.find(9, "orc"), None);
    assert!(matches!(town.worlds[9].find(""), Err(Error::BadName { .. })));
}

#[test]
fn names_outlast_crashes_and_joins_at_the_directory_but_not_their_owners() {
    for_seeds(2, |seed| {
        let mut town = town(12, seed);
        // So many that every peer is the directory of some.
        let names: Vec<_> = (0..60).map(|number| format!("orc {number}")).collect();
        for name in &names {
            town.worlds[0].spawn(&monsters(), name, &1).at([0.0, 0.0]).unwrap();
        }
        town.worlds[2].spawn(&monsters(), "elf", &1).at([0.0, 0.0]).unwrap();
        town.pass(seconds(2));
        town.lose(0.02);
        town.crash(2);
        town.restart(3, 0);
        (0..3).for_each(|_| _ = town.add());
        town.pass(seconds(1));
        let tickets: Vec<_> = names.iter().map(|name| town.worlds[1].find(name).unwrap()).collect();
        for (name, ticket) in names.iter().zip(tickets) {
            let result = town.finish(1, ticket);
            let Ok(Outcome::Found { seen: Some(found), .. }) = result else {
                panic!("{name}: {result:?}");
            };
            assert_eq!((&*found.name, found.owner), (&name[..], town.id(0)));
        }
        assert_eq!(town.find(1, "elf"), None);
    });
}

#[test]
fn a_name_that_everybody_uses_is_found_among_the_last_who_keep_it() {
    let mut town = town(40, 3);
    let spawn = |peer: usize| town.worlds[peer].spawn(&monsters(), "fish", &1).at([0.0, 0.0]);
    let fish: Vec<_> = (1..40).map(|peer| (peer, spawn(peer).unwrap())).collect();
    town.pass(seconds(60));
    assert!(town.find(0, "fish").is_some());
    fish[1..].iter().for_each(|&(peer, fish)| town.worlds[peer].despawn(fish).unwrap());
    town.pass(seconds(120));
    assert_eq!(town.find(0, "fish").unwrap().owner, town.id(1));
}

#[test]
fn a_search_ends_when_its_peer_stops() {
    let mut town = town(3, 4);
    let ticket = town.worlds[1].find("orc").unwrap();
    town.worlds[1].halt();
    assert_eq!(town.finish(1, ticket), Err(Error::Stopped));
}
