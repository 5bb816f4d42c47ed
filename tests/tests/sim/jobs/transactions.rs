//! Transactions, listings and lifetimes.

use std::time::Duration;

use palmier::{Error, Event, Outcome, Ticket};

use super::{homes, orcs, secs};
use crate::{objects::for_seeds, town::Town};

const GROUP: &str = "market";

impl Town {
    /// All living objects with a prefix, as `name=value`, and the number of pages.
    fn listing(&mut self, peer: usize, prefix: &str) -> (Vec<String>, usize) {
        let (mut all, mut after) = (Vec::new(), None::<String>);
        for page in 1.. {
            let ticket = self.worlds[peer].list(GROUP, prefix, after.as_deref()).unwrap();
            let Ok(Outcome::Listed { objects, more, .. }) = self.finish(peer, ticket) else {
                panic!()
            };
            all.extend(objects.iter().map(|it| {
                format!("{}={}", it.name, String::from_utf8_lossy(it.value.as_ref().unwrap()))
            }));
            after = objects.last().map(|it| it.name.clone());
            if !more {
                return (all, page);
            }
        }
        unreachable!()
    }

    fn commit(&self, peer: usize, writes: &[(&str, &'static str)], expect: Option<u64>) -> Ticket {
        let transaction = self.worlds[peer].transaction(GROUP);
        writes
            .iter()
            .fold(transaction, |all, &(name, value)| all.put(name, value, expect))
            .commit()
            .unwrap()
    }

    #[track_caller]
    fn stock(&mut self, peer: usize, writes: &[(&str, &'static str)]) {
        let ticket = self.commit(peer, writes, None);
        self.finish(peer, ticket).unwrap();
    }
}

#[test]
fn a_transaction_that_fails_in_one_write_changes_nothing() {
    let mut town = homes(4, 1);
    town.stock(1, &[("a", "sword"), ("b", "shield")]);
    let swap = |town: &Town, second| {
        let transaction = town.worlds[2].transaction(GROUP).put("c", "new", Some(0));
        transaction.put("a", "shield", Some(1)).delete("b", Some(second)).commit().unwrap()
    };
    let ticket = swap(&town, 2);
    assert!(matches!(town.finish(2, ticket), Err(Error::Stale { version: 1, write: 2, .. })));
    assert_eq!(town.listing(3, "").0, ["a=sword", "b=shield"]);
    let ticket = swap(&town, 1);
    assert!(
        matches!(town.finish(2, ticket), Ok(Outcome::Committed { versions, provisional: false, .. }) if versions == [1, 2, 2])
    );
    assert_eq!(town.listing(3, "").0, ["a=shield", "c=new"]);

    let transaction = || town.worlds[1].transaction(GROUP);
    assert_eq!(transaction().commit(), Err(Error::BadTransaction));
    assert_eq!(
        transaction().put("a", "", None).delete("a", None).commit(),
        Err(Error::BadTransaction)
    );
    let large = |count| {
        (0..count)
            .fold(transaction(), |all, it| all.put(&format!("{it}"), vec![0; 65_536], None))
            .commit()
    };
    assert!(matches!(large(3), Err(Error::TooLarge { .. })));
    let ticket = large(2).unwrap();
    town.finish(1, ticket).unwrap();
}

#[test]
fn a_swap_is_whole_or_not_at_all_with_a_crash_at_every_step() {
    let (before, after) = (["a=sword", "b=shield"], ["a=shield", "b=sword"]);
    for_seeds(1, |seed| {
        let mut outcomes = [0, 0];
        // The asker, the root, both, and the root with a replica.
        for victims in [&[6][..], &[0], &[0, 6], &[0, 1]] {
            for millis in (0..300).step_by(15) {
                let mut town = homes(7, seed);
                let (key, mut peers) = (town.worlds[0].group_key(GROUP), Vec::from_iter(0..7));
                peers.sort_by_key(|&peer| town.id(peer).rank(key));
                let (asker, member) = (peers[6], peers[5]);
                town.stock(asker, &[("a", "sword"), ("b", "shield")]);
                town.subscribe([member], GROUP);
                town.pass(secs(3));
                let ticket = town.commit(asker, &[("a", "shield"), ("b", "sword")], Some(1));
                town.pass(Duration::from_millis(millis));
                victims.iter().for_each(|&rank| town.crash(peers[rank]));
                for _ in 0..400 {
                    town.pass(Duration::from_millis(50));
                    let copy = town.worlds[member].objects(GROUP);
                    assert_eq!(copy[0].version, copy[1].version);
                }
                let confirmed = town.count(asker, |it| matches!(it, Event::Done { ticket: it, result: Ok(_), .. } if *it == ticket));
                let (objects, _) = town.listing(member, "");
                assert!(
                    objects == after || objects == before && confirmed == 0,
                    "{victims:?} at {millis} ms: {objects:?}"
                );
                assert!(confirmed == 1 || victims.contains(&6));
                outcomes[usize::from(objects == after)] += 1;
            }
        }
        println!("not at all {} times, whole {} times", outcomes[0], outcomes[1]);
        assert!(outcomes.iter().all(|&count| count > 0));
    });
}

#[test]
fn a_merge_keeps_or_undoes_a_transaction_as_a_whole() {
    for promoted in [false, true] {
        let mut town = homes(5, 1);
        town.stock(0, &[("a", "1"), ("b", "1"), ("c", "1"), ("x", "1"), ("y", "1")]);
        town.pass(secs(10));
        town.sim.partition(&[town.peers[4]]);
        town.pass(secs(45));
        if promoted {
            town.worlds[4].promote();
        } else {
            let claim = town.worlds[4]
                .transaction(GROUP)
                .put("p", "", None)
                .put("q", "", Some(0))
                .commit()
                .unwrap();
            assert_eq!(town.finish(4, claim), Err(Error::NotFinal));
        }
        // The second builds on the first, and the last has nothing to do with them.
        for writes in [
            &[("a", "cut"), ("b", "cut"), ("new", "cut")][..],
            &[("b", "cut"), ("c", "cut")],
            &[("x", "cut"), ("y", "cut")],
        ] {
            town.stock(4, writes);
        }
        town.stock(0, &[("a", "2")]);
        town.sim.heal();
        town.until("its author is told", 120, |town| {
            town.count(4, |it| matches!(it, Event::Conflict { .. })) >= 4
        });
        town.pass(secs(10));
        for peer in [0, 4] {
            assert_eq!(
                town.listing(peer, "").0,
                ["a=2", "b=1", "c=1", "x=cut", "y=cut"],
                "{promoted}"
            );
        }
        assert_eq!(
            (0..5)
                .map(|peer| town.count(peer, |it| matches!(it, Event::Conflict { .. })))
                .sum::<usize>(),
            4
        );
    }
}

#[test]
fn a_listing_has_the_living_objects_of_a_prefix_in_pages() {
    let mut town = homes(4, 1);
    assert_eq!(town.listing(2, ""), (vec![], 1));
    for number in 0..2600 {
        town.worlds[2].put(GROUP, &format!("item/{number:04}"), "x", None).unwrap();
    }
    for number in 0..100 {
        town.worlds[2].delete(GROUP, &format!("item/{:04}", 26 * number), None).unwrap();
    }
    town.stock(2, &[("item", "before"), ("items", "after"), ("é", "last")]);
    let expected =
        Vec::from_iter((0..2600).filter(|it| it % 26 != 0).map(|it| format!("item/{it:04}=x")));
    assert_eq!(town.listing(3, "item/"), (expected, 3));
    assert_eq!(town.listing(3, "é").0, ["é=last"]);
}

#[test]
fn loot_disappears_by_itself_also_when_its_root_has_changed() {
    for crashes in [false, true] {
        let mut town = homes(6, 1);
        let root = town.owner(GROUP);
        let [author, player] = [1, 2].map(|it| (root + it) % 6);
        let eye = town.hero(player, [0.0, 0.0]);
        town.subscribe([player], GROUP);
        let world = &town.worlds[author];
        world.place(&orcs(), GROUP, "gold", &1).expires_in(secs(30)).at([1, 0]).unwrap();
        let brief = world.transaction(GROUP).put("note", "a", None).expires_in(secs(30));
        brief.put("renewed", "a", None).expires_in(secs(10)).commit().unwrap();
        world.put(GROUP, "renewed", "b", None).unwrap();
        town.pass(secs(2));
        town.leave(author);
        town.pass(secs(5));
        if crashes {
            town.crash(root);
        }
        town.pass(secs(22));
        assert_eq!(
            (town.listing(player, "").0.len(), town.names_in_view(player, eye)),
            (3, vec!["gold".into()])
        );
        town.until("it is gone", 3, |town| {
            let copy = town.worlds[player].objects(GROUP);
            town.names_in_view(player, eye).is_empty()
                && copy.iter().filter(|it| it.value.is_some()).count() == 1
        });
        assert_eq!(town.listing(player, "").0, ["renewed=b"]);
    }
}

#[test]
fn an_expiry_on_a_branch_overrules_nobody() {
    let mut town = homes(5, 1);
    let ticket = town.worlds[0]
        .transaction(GROUP)
        .put("lease", "old", None)
        .expires_in(secs(60))
        .commit()
        .unwrap();
    town.finish(0, ticket).unwrap();
    town.pass(secs(5));
    town.sim.partition(&[town.peers[4]]);
    town.stock(0, &[("lease", "renewed")]);
    town.pass(secs(70));
    assert_eq!(town.listing(4, "").0, [""; 0]);
    town.sim.heal();
    town.pass(secs(90));
    assert_eq!(town.listing(4, "").0, ["lease=renewed"]);
    assert!((0..5).all(|peer| town.count(peer, |it| matches!(it, Event::Conflict { .. })) == 0));
}
