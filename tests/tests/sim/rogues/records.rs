//! Objects and persistent entities against a root, a replica and a branch that cheat.

use palmier::{Bytes, Error, Event, Id, Outcome, Profile, Protocol, Role};
use palmier_overlay::{Class, Conduct, Parcel};
use palmier_proto::store::{self, Dot, Entry, Head, Operation, Patch, Record, message::Body};
use prost::Message;

use super::{OBJECTS, secs, signed};
use crate::{objects::for_seeds, town::Town};

#[test]
fn an_own_group_takes_its_players_writes_and_those_of_whom_she_grants() {
    let mut town = Town::new(Profile::Fast, 12, 1);
    let group = town.worlds[1].own_group();
    let (sword, friend) = ((&*group, "sword"), town.id(2));
    assert_eq!(group, format!("@{}", town.id(1)));
    assert_eq!(town.store(2, sword, "claimed first"), Err(Error::Forbidden));
    assert_eq!(town.store(1, sword, "sharp"), Ok(()));
    town.finish(1, town.worlds[1].grant(friend).unwrap()).unwrap();
    assert_eq!(
        [2, 3].map(|peer| town.store(peer, sword, "polished")),
        [Ok(()), Err(Error::Forbidden)]
    );
    assert_eq!(town.store(2, (&group, &format!("@{}", town.id(3))), ""), Err(Error::Forbidden));
    town.finish(1, town.worlds[1].revoke(friend).unwrap()).unwrap();
    assert_eq!(town.store(2, sword, "broken"), Err(Error::Forbidden));
    let read = town.finish(4, town.worlds[4].get(&group, "sword").unwrap());
    assert!(
        matches!(read, Ok(Outcome::Read { value: Some(it), author, .. }) if it == "polished" && author == Some(friend))
    );
}

#[test]
fn an_owned_object_is_its_authors_until_she_deletes_it() {
    let mut town = Town::new(Profile::Fast, 8, 1);
    let own = |town: &mut Town, peer: usize, object| {
        let ticket =
            town.worlds[peer].transaction("square").put(object, "mine", None).owned().commit();
        town.finish(peer, ticket.unwrap()).map(drop)
    };
    town.store(1, ("square", "bench"), "for all").unwrap();
    assert_eq!(
        [own(&mut town, 2, "stall"), own(&mut town, 2, "bench")],
        [Ok(()), Err(Error::Forbidden)]
    );
    assert_eq!(
        [2, 1].map(|peer| town.store(peer, ("square", "stall"), "new")),
        [Ok(()), Err(Error::Forbidden)]
    );
    let deletes = [1, 2].map(|peer| {
        town.finish(peer, town.worlds[peer].delete("square", "stall", None).unwrap()).map(drop)
    });
    assert_eq!((deletes, own(&mut town, 1, "stall")), ([Err(Error::Forbidden), Ok(())], Ok(())));
}

/// A town in which a victim has written an object in her own group or an owned one elsewhere, with the
/// victim, the group, and the other peers from its root on.
fn scene(seed: u64, own: bool) -> (Town, usize, String, Vec<usize>) {
    let mut town = Town::new(Profile::Fast, 14, seed);
    let is_far = |&peer: &usize| {
        let group = if own { town.worlds[peer].own_group() } else { "square".into() };
        !town.around(town.worlds[0].group_key(&group))[..7].contains(&peer)
    };
    let victim = (0..14).find(is_far).unwrap();
    let group = if own { town.worlds[victim].own_group() } else { "square".into() };
    let mut others = town.around(town.worlds[0].group_key(&group));
    others.retain(|&peer| peer != victim);
    town.subscribe([victim, others[12]], &group);
    let ticket =
        town.worlds[victim].transaction(&group).put("sword", "sharp", None).owned().commit();
    town.finish(victim, ticket.unwrap()).unwrap();
    (town, victim, group, others)
}

#[test]
fn no_root_replica_or_branch_overwrites_or_deletes_what_is_anothers() {
    for_seeds(2, |seed| {
        for (rank, branches, deletes) in [
            (0, false, false),
            (0, false, true),
            (1, false, false),
            (0, true, false),
            (2, true, true),
            (9, true, false),
        ] {
            let (mut town, victim, group, others) = scene(seed, seed % 2 == 0);
            let (rogue, sword) = (others[rank], (&*group, "sword"));
            town.outlaw(rogue);
            if branches {
                town.sim.partition(&[town.peers[rogue]]);
                town.pass(secs(45));
                // Half of them claim to be the trunk.
                (!deletes).then(|| town.worlds[rogue].promote());
            }
            let world = &town.worlds[rogue];
            if deletes {
                world.delete(&group, "sword", None)
            } else {
                world.put(&group, "sword", "stolen", None)
            }
            .unwrap();
            town.pass(secs(15));
            town.sim.heal();
            town.pass(secs(60));
            let case = format!("{rank} {branches} {deletes}");
            assert_eq!(town.load(others[11], sword).0, "sharp", "{case}");
            assert_eq!(town.values(rogue, sword), ["sharp"], "{case}");
            assert_eq!(town.store(victim, sword, "sharper"), Ok(()), "{case}");
        }
    });
}

#[test]
fn a_root_or_a_replica_that_alters_values_is_believed_by_nobody() {
    for_seeds(2, |seed| {
        for rank in [0, 1] {
            let (mut town, victim, group, others) = scene(seed, seed % 2 == 0);
            let sword = (&*group, "sword");
            town.sim.corrupt(&town.worlds[others[rank]]);
            assert_eq!(town.load(others[11], sword).0, "sharp");
            assert_eq!(town.store(victim, sword, "sharper"), Ok(()));
            // The replica's turn to be the root.
            town.crash(others[1 - rank]);
            town.subscribe([others[10]], &group);
            assert_eq!(town.load(others[11], sword).0, "sharper");
            town.pass(secs(20));
            assert_eq!(town.values(others[rank], sword), ["sharp", "sharper"]);
        }
    });
}

#[test]
fn an_honest_root_is_believed_again_once_its_lying_siblings_are_out() {
    for_seeds(2, |seed| {
        let (mut town, victim, group, others) = scene(seed, seed % 2 == 0);
        let (sword, key) = ((&*group, "sword"), town.worlds[0].group_key(&group));
        let siblings = town.worlds[0].with_overlay(|it| it.siblings(key)).unwrap().ids;
        let rogues = Vec::from_iter(siblings[1..4].iter().map(|&it| town.index(it)));
        rogues.iter().for_each(|&it| town.sim.corrupt(&town.worlds[it]));
        assert_eq!(town.store(victim, sword, "sharper"), Ok(()));
        assert_eq!(
            (town.load(others[11], sword).0, town.worlds[others[0]].status().role),
            ("sharper".into(), Role::Member)
        );
    });
}

#[test]
fn claims_are_final_again_as_soon_as_a_lying_root_is_out() {
    let (mut town, victim, group, others) = scene(1, true);
    town.sim.corrupt(&town.worlds[others[0]]);
    let (start, claim) =
        (town.sim.now(), town.worlds[victim].put(&group, "shield", "oak", Some(0)));
    assert!(matches!(
        town.finish(victim, claim.unwrap()),
        Ok(Outcome::Written { provisional: false, .. })
    ));
    assert!(town.sim.now() - start < secs(20));
}

/// A holder that says of every epoch that it has promised a later one.
struct Outbidder;

impl Conduct for Outbidder {
    fn send(&mut self, _: Id, protocol: u32, payload: Bytes) -> Option<Bytes> {
        let Some(mut message) =
            store::Message::decode(payload.clone()).ok().filter(|_| protocol == OBJECTS)
        else {
            return Some(payload);
        };
        if let Some(Body::Answer(answer)) = &mut message.body {
            answer.kind = Some(store::answer::Kind::Refused(answer.epoch + 1));
        }
        Some(message.encode_to_vec().into())
    }
}

#[test]
fn one_holder_cannot_end_every_epoch() {
    let (mut town, victim, group, others) = scene(1, true);
    town.worlds[others[1]].with_overlay(|it| it.set_conduct(Outbidder));
    let start = town.sim.now();
    (0..20).for_each(|it| town.store(victim, (&group, "sword"), &it.to_string()).unwrap());
    assert!(town.sim.now() - start < secs(15));
    assert_eq!(town.worlds[others[0]].status().role, Role::Member);
}

#[test]
fn a_made_up_copy_brings_back_no_older_value_and_no_forged_one() {
    let (mut town, victim, group, others) = scene(1, true);
    let (key, sword) = (town.worlds[0].group_key(&group), (&*group, "sword"));

    let record = Record {
        name: "sword".into(),
        value: Some("blunt".into()),
        version: 99,
        peers: 1000,
        ..<_>::default()
    };
    let older = signed(&town.worlds[victim], key, record.clone());
    town.pass(secs(1));
    town.store(victim, sword, "sharper").unwrap();
    let newer = signed(
        &town.worlds[victim],
        key,
        Record { value: Some("sharpest".into()), ..record.clone() },
    );
    let forged = Record { value: Some("blunt".into()), ..newer.clone() };
    let unsigned = Record { author: older.author, imported: true, ..record };
    for (record, value) in
        [(older, "sharper"), (forged, "sharper"), (unsigned, "sharper"), (newer, "sharpest")]
    {
        let dot = Some(Dot { line: town.sim.now().as_micros(), epoch: 7, serial: 7 });
        let head = Some(Head { seen: Vec::from_iter(dot), ..Head::default() });
        let trunk = Some(Patch {
            head,
            records: vec![Record { owner: record.author, dot, ..record }],
            ..Patch::default()
        });
        let body = Some(Body::Restore(Entry { name: group.clone(), trunk, ..Entry::default() }));
        let parcel = Parcel::new(OBJECTS, &store::Message { group: Some(key.into()), body });
        town.worlds[others[1]]
            .with_overlay(|it| it.send(town.id(others[0]), &parcel, Class::Reliable));
        town.pass(secs(5));
        assert_eq!(town.load(others[11], sword).0, value);
    }
}

#[test]
fn nobody_ends_a_persistent_entity_whose_owner_lives() {
    for (rank, owner_lives) in [(0, true), (1, true), (9, true), (9, false)] {
        let mut town = Town::new(Profile::Fast, 12, 1);
        let spawn = town.worlds[0].spawn(&Protocol::new("orc"), "orc", &()).persistent();
        let orc = spawn.at([0.0, 0.0]).unwrap();
        town.pass(secs(3));
        let number: u64 =
            format!("{orc:?}").trim_matches(|it: char| !it.is_numeric()).parse().unwrap();
        let key = Id::hash(
            &[&10u32.to_be_bytes()[..], b"simulation\xfd", &(number % 4096).to_be_bytes()].concat(),
        );
        let rogue = *town.around(key).iter().filter(|&&peer| peer != 0).nth(rank).unwrap();
        town.outlaw(rogue);
        if !owner_lives {
            town.crash(0);
        }
        let Record { name: object, signature, .. } = signed(
            &town.worlds[rogue],
            key,
            Record { name: format!("{number:x}"), ..<_>::default() },
        );
        town.worlds[rogue].with_overlay(|overlay| {
            let (asker, session, client) =
                (overlay.contact().encode(), Some(key.into()), store::Client::Claims.into());
            let operations = vec![Operation { object, signature, ..<_>::default() }];
            let body = Some(Body::Request(store::Request {
                asker,
                session,
                client,
                sequence: 1,
                write: true,
                operations,
                ..<_>::default()
            }));
            overlay
                .route(
                    key,
                    OBJECTS,
                    &store::Message { group: Some(key.into()), body },
                    Class::Reliable,
                )
                .unwrap();
        });
        town.pass(secs(4));
        assert_eq!(town.count(0, |it| matches!(it, Event::Yielded { .. })), 0);
        // Only its record can bring it back now.
        town.crash(0);
        town.crash(rogue);
        let finder = *town.living.first().unwrap();
        let eye = town.worlds[finder].watch(palmier::Interest::sphere(50.0), [0.0, 0.0]).unwrap();
        town.pass(secs(40));
        assert_eq!(town.worlds[finder].visible(eye).len(), usize::from(owner_lives), "{rank}");
    }
}
