//! Made-up copies and requests whose signatures are all genuine.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use palmier::{
    Act, Error, Event, Formula, Id, Interest, Outcome, Profile, Protocol, Shape, Stake, Topic,
    Trade,
};
use palmier_overlay::Conduct;
use palmier_proto::{
    interest, ownership,
    store::{
        self, Client, Dot, Entry, Head, Operation, Patch, Position, Record, Signature,
        message::Body, order::Kind,
    },
    trades::{Decision, Lock, Terms},
};
use prost::Message;

use super::{OBJECTS, secs, signed};
use crate::{impostors::number, town::Town};

/// Notes the writes that a peer sends to its replicas, each with its group.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<(Id, Record)>>>);

impl Conduct for Tap {
    fn send(&mut self, _: Id, protocol: u32, payload: Bytes) -> Option<Bytes> {
        if protocol == OBJECTS
            && let store::Message { group: Some(group), body: Some(Body::Order(order)) } =
                store::Message::decode(payload.clone()).unwrap()
            && let Some(Kind::Append(append)) = order.kind
        {
            let writes =
                append.entries.into_iter().flat_map(|it| it.trunk).flat_map(|it| it.writes);
            self.0.lock().unwrap().extend(writes.map(|it| (group.into(), it)));
        }
        Some(payload)
    }
}

impl Town {
    /// The writes that are made meanwhile. The peers keep to the rules again afterwards.
    fn tap(&mut self, play: impl FnOnce(&mut Self)) -> Vec<(Id, Record)> {
        let tap = Tap::default();
        self.worlds.iter().for_each(|world| world.with_overlay(|it| it.set_conduct(tap.clone())));
        play(self);
        self.worlds.iter().for_each(|world| world.with_overlay(|it| it.clear_conduct()));
        std::mem::take(&mut tap.0.lock().unwrap())
    }

    /// Sends a group's root a copy with one record, which overrules whatever it has.
    fn restore(&mut self, (group, name): (&str, &str), record: Record) {
        let dot = Some(Dot { line: self.sim.now().as_micros(), epoch: 7, serial: 7 });
        let head = Some(Head { seen: Vec::from_iter(dot), ..Head::default() });
        let records =
            vec![Record { dot, peers: 1000 + self.sim.now().as_micros() as u32 / 1000, ..record }];
        let trunk = Some(Patch { head, records, ..Patch::default() });
        let body = Some(Body::Restore(Entry { name: name.into(), trunk, ..Entry::default() }));
        let key = self.worlds[0].group_key(group);
        let (root, rogue) = (self.around(key)[0], *self.around(key).last().unwrap());
        self.send_raw(rogue, root, OBJECTS, &store::Message { group: Some(key.into()), body });
        self.pass(secs(2));
    }

    /// Asks for writes that no honest peer would sign, as one transaction.
    fn demand(&mut self, peer: usize, group: (Id, Client, &str), writes: Vec<Record>) {
        self.demand_in(self.sim.now().as_micros().into(), peer, group, writes);
    }

    fn demand_in(
        &mut self,
        session: u128,
        peer: usize,
        (key, client, name): (Id, Client, &str),
        writes: Vec<Record>,
    ) {
        let operation = |it| operation(signed(&self.worlds[peer], key, it));
        let request = store::Request {
            asker: self.contact(peer),
            client: client.into(),
            name: name.into(),
            session: Some(Id::from(session).into()),
            sequence: 1,
            write: true,
            atomic: writes.len() > 1,
            operations: writes.into_iter().map(operation).collect(),
            ..<_>::default()
        };
        let message =
            store::Message { group: Some(key.into()), body: Some(Body::Request(request)) };
        self.route_raw(peer, key, OBJECTS, &message);
        self.pass(secs(2));
    }

    /// Lets nobody but peer 0 make gold.
    fn forbid_minting(&self) {
        let (king, gold) = (self.id(0), |it: Option<&[u8]>| {
            it.map_or(0, |it| str::from_utf8(it).unwrap().parse::<i64>().unwrap())
        });
        for world in &self.worlds {
            world.vet(move |act| match act {
                Act::Write { from, transaction, .. } if *from != king => {
                    transaction.iter().map(|it| gold(it.value) - gold(it.old)).sum::<i64>() <= 0
                }
                _ => true,
            });
        }
    }
}

fn operation(write: Record) -> Operation {
    let Record { name: object, value, tag, replaced: expect, expires, signature, .. } = write;
    Operation { object, value, tag, expect, expires, signature, ..Operation::default() }
}

fn record(name: &str, value: &'static str, others: u32) -> Record {
    let signature = Some(Signature { others, ..Signature::default() });
    Record { name: name.into(), value: Some(value.into()), signature, ..Record::default() }
}

#[test]
fn no_version_or_mark_freezes_an_object() {
    let mut town = Town::new(Profile::Fast, 10, 1);
    let group = town.worlds[1].own_group();
    let sword = (&*group, "sword");
    let mark = store::Mark { author: Some(town.id(1).into()), dot: None, serial: u64::MAX };
    for (version, earlier) in [(9, vec![mark]), (3 << 62, vec![]), (u64::MAX, vec![])] {
        let (_, last) = town.tap(|town| town.store(1, sword, "sharp").unwrap()).pop().unwrap();
        town.restore((&group, &group), Record { version, earlier, ..last });
        town.restore(
            (&group, &group),
            Record { name: version.to_string(), version, ..<_>::default() },
        );
        assert_eq!(town.store(1, sword, "sharper"), Ok(()), "{version}");
        assert_eq!(town.store(1, (&group, &version.to_string()), "new"), Ok(()), "{version}");
    }
}

#[test]
fn no_copy_makes_an_object_forget_the_writes_that_it_has_had() {
    for (deletes, padding) in [(true, 0), (false, 0), (true, 255), (false, 255)] {
        let mut town = Town::new(Profile::Fast, 10, 1);
        let group = town.worlds[1].own_group();
        let (sword, friend) = ((&*group, "sword"), town.id(2));
        town.finish(1, town.worlds[1].grant(friend).unwrap()).unwrap();
        let writes = town.tap(|town| {
            town.store(1, sword, "sharp").unwrap();
            let ticket = match deletes {
                true => (1, town.worlds[1].delete(&group, "sword", None)),
                false => (2, town.worlds[2].put(&group, "sword", "blunt", None)),
            };
            town.finish(ticket.0, ticket.1.unwrap()).unwrap();
        });
        let [first, last] = [writes.first(), writes.last()].map(|it| it.unwrap().1.clone());
        let blank = Record { name: "sword".into(), version: 2, ..Record::default() };
        let mark =
            |it: u128| store::Mark { author: Some(Id::from(it).into()), dot: None, serial: 1 };
        let earlier = (0..padding).map(mark).collect();
        town.restore((&group, &group), Record { earlier, ..if deletes { blank } else { last } });
        town.restore((&group, &group), first);
        assert_eq!(town.load(3, sword).0, if deletes { "" } else { "blunt" });
    }
}

#[test]
fn a_copy_under_another_name_spoils_no_group() {
    let mut town = Town::new(Profile::Fast, 10, 1);
    let group = town.worlds[1].own_group();
    town.restore(
        (&group, "another"),
        Record { name: "nothing".into(), version: 1, ..<_>::default() },
    );
    for value in ["sharp", "sharper"] {
        assert_eq!(town.store(1, (&group, "sword"), value), Ok(()));
    }
}

#[test]
fn a_transaction_that_names_an_object_twice_makes_no_gold() {
    let is_root = |town: &Town| town.owner("bank") == 0;
    let mut town = (0..).map(|seed| Town::new(Profile::Fast, 2, seed)).find(is_root).unwrap();
    town.forbid_minting();
    town.outlaw(1);
    town.store(0, ("bank", "a"), "100").unwrap();
    let bank = (town.worlds[0].group_key("bank"), Client::Game, "bank");
    town.demand(1, bank, vec![record("a", "0", 2), record("a", "00", 2), record("b", "200", 2)]);
    assert_eq!(town.load(0, ("bank", "b")).0, "");
    town.demand(1, bank, vec![record("a", "0", 1), record("b", "100", 1)]);
    assert_eq!(town.load(0, ("bank", "b")).0, "100");
}

#[test]
fn a_retry_on_a_later_trunk_brings_no_other_write() {
    let is_root = |town: &Town| town.owner("bank") == 0;
    let mut town = (0..).map(|seed| Town::new(Profile::Fast, 5, seed)).find(is_root).unwrap();
    town.forbid_minting();
    town.outlaw(1);
    let bank = (town.worlds[0].group_key("bank"), Client::Game, "bank");
    town.demand_in(7, 1, bank, vec![record("a", "0", 0)]);
    (2..5).for_each(|peer| town.crash(peer));
    town.pass(secs(15));
    town.worlds[0].promote();
    town.pass(secs(5));
    town.demand_in(7, 1, bank, vec![record("a", "100", 0)]);
    assert_eq!(town.load(0, ("bank", "a")), ("0".into(), 1));
}

#[test]
fn a_root_cannot_keep_one_half_of_a_branchs_payment() {
    // The objects that go to the trunk, leave the branch and are restated on it, and what the replicas
    // then hold.
    let cases: [(&[usize], &[&str], &[usize], _); 4] = [
        (&[0, 1], &["a", "b"], &[], false),
        (&[1], &["a", "b"], &[], true),
        (&[], &["a"], &[], true),
        (&[], &["a"], &[1], true),
    ];
    for (kept, forgotten, restated, provisional) in cases {
        let is_apart = |town: &Town| town.owner("bank") != 0;
        let mut town = (0..).map(|seed| Town::new(Profile::Fast, 8, seed)).find(is_apart).unwrap();
        town.forbid_minting();
        let (key, root) = (town.worlds[0].group_key("bank"), town.owner("bank"));
        town.outlaw(root);
        let dot = |line, serial| Some(Dot { line, epoch: 1, serial });
        let write =
            |peer: usize, it, version| Record { version, ..signed(&town.worlds[peer], key, it) };
        let payment = [write(root, record("a", "0", 1), 2), write(root, record("b", "100", 1), 1)]
            .map(|it| Record { bonds: vec![1], ..it });
        let gift = Patch {
            dot: dot(1, 1),
            writes: vec![write(0, record("a", "100", 0), 1)],
            ..<_>::default()
        };
        let [records, restated] =
            [kept, restated].map(|it| it.iter().map(|&it| payment[it].clone()).collect());
        let forgotten = forgotten.iter().map(|&it| it.into()).collect();
        let entries = [
            Entry {
                after: Some(<_>::default()),
                name: "bank".into(),
                trunk: Some(gift),
                ..<_>::default()
            },
            Entry {
                after: Some(Position { trunk: dot(1, 1), branch: None }),
                branch: Some(Patch { dot: dot(2, 2), writes: payment.into(), ..<_>::default() }),
                ..<_>::default()
            },
            Entry {
                after: Some(Position { trunk: dot(1, 1), branch: dot(2, 2) }),
                trunk: Some(Patch { dot: dot(1, 3), records, ..<_>::default() }),
                branch: Some(Patch {
                    dot: dot(2, 3),
                    records: restated,
                    forgotten,
                    ..<_>::default()
                }),
                ..<_>::default()
            },
        ];
        let range =
            store::Range { first: Some(key.into()), last: Some(key.into()), ..<_>::default() };
        let appends = entries.map(|it| Kind::Append(store::Entries { entries: vec![it] }));
        let orders =
            [Kind::Fence(store::Ranges { ranges: vec![range] })].into_iter().chain(appends);
        let replicas = town.worlds[root].with_overlay(|it| it.siblings(key)).unwrap().ids;
        let replicas = Vec::from_iter(replicas.into_iter().skip(1).map(|it| town.index(it)));
        for (serial, kind) in (1..).zip(orders) {
            let order = store::Order { epoch: 1 << 60, serial, kind: Some(kind), ..<_>::default() };
            let message =
                store::Message { group: Some(key.into()), body: Some(Body::Order(order)) };
            replicas.iter().for_each(|&it| town.send_raw(root, it, OBJECTS, &message));
        }
        town.pass(secs(2));
        for &replica in &replicas {
            let held = town.worlds[replica]
                .objects("bank")
                .into_iter()
                .map(|it| (it.value.unwrap(), it.provisional));
            assert_eq!(
                Vec::from_iter(held),
                ["0", "100"].map(|it| (it.into(), provisional)),
                "{kept:?}"
            );
        }
    }
}

#[test]
fn a_rule_against_deletes_holds_against_lifetimes_and_owning() {
    let mut town = Town::new(Profile::Fast, 6, 1);
    town.worlds.iter().for_each(|it| it.vet(|act| !matches!(act, Act::Write { value: None, .. })));
    town.store(1, ("square", "bench"), "for all").unwrap();
    let put = |object| town.worlds[1].transaction("square").put(object, "for all", None);
    let writes =
        [put("bench").expires_in(secs(1)), put("bench").owned(), put("loot").expires_in(secs(1))];
    let tickets = writes.map(|it| it.commit().unwrap());
    assert_eq!(
        tickets.map(|it| town.finish(1, it).map(drop)),
        [Err(Error::Vetoed), Err(Error::Forbidden), Ok(())]
    );
}

#[test]
fn a_peer_near_a_ledger_ends_no_event() {
    let (mut town, blasts) = (Town::new(Profile::Fast, 5, 1), Topic::<u64>::new("blast"));
    let rocket =
        Formula::new("rocket", &blasts, |(): &(), step| (vec![Shape::point([0, 0])], step));
    town.worlds.iter().for_each(|world| world.add_formula(&rocket).unwrap());
    let (course, ticket) = town.worlds[0].launch(&rocket, &()).every(secs(1)).unwrap();
    let (key, slot) = town.tap(|town| _ = town.finish(0, ticket).unwrap()).pop().unwrap();
    let rogue = *town.around(key)[1..].iter().find(|&&it| it != 0).unwrap();
    let expires = (town.worlds[rogue].clock() + secs(1)).as_micros();
    town.demand(rogue, (key, Client::Ledgers, ""), vec![Record { expires, ..slot }]);
    let ticket = town.worlds[0].end_course(course, None).unwrap();
    assert!(matches!(town.finish(0, ticket), Ok(Outcome::Amended { .. })));
}

/// Peers 0 and 1 are to swap what they hold, peer 0's being at a version. It also returns the last
/// write of peer 0, and the decision that would call the trade off.
fn market(version: u64) -> (Town, Trade, Record, Decision) {
    let mut town = Town::new(Profile::Fast, 10, 1);
    let groups = [0, 1].map(|peer| town.worlds[peer].own_group());
    town.store(1, (&groups[1], "hand"), "shield").unwrap();
    let (_, last) =
        town.tap(|town| town.store(0, (&groups[0], "hand"), "sword").unwrap()).pop().unwrap();
    let stakes = [
        Stake::new(town.id(0), "hand", ("sword", version), "shield"),
        Stake::new(town.id(1), "hand", ("shield", 1), "sword"),
    ];
    let trade = town.worlds[0].draft_trade(stakes, secs(20)).unwrap();
    let off = calling_off(&Terms::decode(trade.to_bytes()).unwrap());
    (town, trade, last, off)
}

fn calling_off(terms: &Terms) -> Decision {
    let mut outline = terms.clone();
    outline.stakes.iter_mut().for_each(|it| (it.old, it.new) = Default::default());
    let digest = Some(Id::hash(&terms.encode_to_vec()).into());
    Decision { outline: Some(outline), digest, concluded: false }
}

#[test]
fn no_lock_is_taken_that_others_could_not_end() {
    // A field that no signature covers, and how many hours the deadline is put off.
    for (restores, hours, is_taken) in [(0, 0, true), (1, 0, false), (0, 1, false)] {
        let (mut town, trade, ..) = market(1);
        let mut terms = Terms::decode(trade.to_bytes()).unwrap();
        terms.deadline += hours * 3_600_000_000;
        let group = town.worlds[0].own_group();
        let key = town.worlds[0].group_key(&group);
        let id = Some(Id::hash(&calling_off(&terms).encode_to_vec()).into());
        let signature = Some(Signature { trade: id, ..Signature::default() });
        let unlock = Record { name: "@lock/hand".into(), signature, ..Record::default() };
        let (name, value) = ("hand".into(), Some("shield".into()));
        let write = Record { name, value, replaced: Some(1), ..unlock.clone() };
        let sign = |it| operation(signed(&town.worlds[0], key, it));
        let lock = Lock {
            terms: Some(terms),
            write: Some(Operation { restores, ..sign(write) }),
            unlock: Some(sign(unlock.clone())),
        };
        let place = interest::Place { group: group.clone(), ..<_>::default() };
        let (value, tag) = (Some(lock.encode_to_vec().into()), place.encode_to_vec().into());
        town.demand(0, (key, Client::Game, &group), vec![Record { value, tag, ..unlock }]);
        let expected = if is_taken { Err(Error::Locked) } else { Ok(()) };
        assert_eq!(town.store(0, (&group, "hand"), "sword"), expected, "{restores} {hours}");
    }
}

#[test]
fn a_trade_is_whole_though_a_merge_raises_a_locked_objects_version() {
    let (mut town, trade, last, _) = market(1);
    let (first, group) = (town.worlds[0].trade(&trade).unwrap(), town.worlds[0].own_group());
    town.pass(secs(3));
    town.restore((&group, &group), last);
    assert_eq!(town.load(2, (&group, "hand")), ("sword".into(), 2));
    town.worlds[1].trade(&trade).unwrap();
    assert_eq!(
        (town.finish(0, first), town.load(2, (&group, "hand")).0),
        (Ok(Outcome::Traded), "shield".into())
    );
}

#[test]
fn a_write_that_only_names_a_trade_frees_no_lock() {
    let (mut town, trade, _, off) = market(2);
    let (group, id) = (town.worlds[0].own_group(), Id::hash(&off.encode_to_vec()));
    let signature = Some(Signature { trade: Some(id.into()), ..Signature::default() });
    let same = Record { signature, replaced: Some(99), ..record("hand", "sword", 0) };
    town.restore((&group, &group), signed(&town.worlds[0], town.worlds[0].group_key(&group), same));
    town.worlds[0].trade(&trade).unwrap();
    town.pass(secs(3));
    let unlock = town.worlds[0].delete(&group, "@lock/hand", None).unwrap();
    assert_eq!(town.finish(0, unlock), Err(Error::Locked));
}

#[test]
fn no_decision_counts_both_ways() {
    let (mut town, trade, _, off) = market(1);
    let (id, group) = (Id::hash(&off.encode_to_vec()), town.worlds[0].own_group());
    let key = Id::hash(
        &[&10u32.to_be_bytes()[..], b"simulation\xfa", &u128::from(id).to_be_bytes()].concat(),
    );
    let ticket = town.worlds[0].trade(&trade).unwrap();
    town.pass(secs(3));
    let concluded = Id::hash(&Decision { concluded: true, ..off.clone() }.encode_to_vec());
    let (value, expires) = (Some(off.encode_to_vec().into()), u64::MAX / 2);
    for (mark, is_locked) in [(Some(concluded.into()), true), (None, false)] {
        let signature = Some(Signature { trade: mark, ..Signature::default() });
        let decision = Record {
            name: "decision".into(),
            value: value.clone(),
            expires,
            signature,
            ..<_>::default()
        };
        town.demand(0, (key, Client::Trades, ""), vec![decision]);
        town.pass(secs(2));
        assert_eq!(town.store(0, (&group, "hand"), "sword").is_err(), is_locked);
    }
    assert_eq!(town.finish(0, ticket), Err(Error::CalledOff));
}

#[test]
fn nobody_takes_a_persistent_entity_by_being_quicker_than_its_first_save() {
    for deletes in [true, false] {
        let mut town = Town::new(Profile::Fast, 10, 1);
        let orcs = Protocol::new("orc");
        town.sim.partition(&[town.peers[0]]);
        let orc = town.worlds[0].spawn(&orcs, "orc", &()).persistent().at([0.0, 0.0]).unwrap();
        let (entity, kind) = (number(orc), interest::Kind::Persistent.into());
        let key = Id::hash(
            &[&10u32.to_be_bytes()[..], b"simulation\xfd", &(entity % 4096).to_be_bytes()].concat(),
        );
        let (name, protocol, owner) = ("orc".into(), "orc".into(), Some(town.id(1).into()));
        let snapshot = ownership::Snapshot {
            entity,
            kind,
            name,
            protocol,
            owner,
            generation: 1 << 40,
            ..<_>::default()
        };
        let place = interest::Place { ownership: true, ..<_>::default() };
        let (value, tag) = (Some(snapshot.encode_to_vec().into()), place.encode_to_vec().into());
        let delete = Record { name: format!("{entity:x}"), ..Record::default() };
        let write = if deletes { delete } else { Record { value, tag, ..delete } };
        let written = town.tap(|town| {
            town.pass(secs(8));
            town.demand(1, (key, Client::Saves, ""), vec![write]);
        });
        assert!(written.iter().any(|it| it.0 == key));
        town.sim.heal();
        town.pass(secs(20));
        assert_eq!(town.count(0, |it| matches!(it, Event::Yielded { .. })), 0);
        // Only its record can bring it back now.
        town.crash(0);
        let eye = town.worlds[2].watch(Interest::sphere(50.0), [0.0, 0.0]).unwrap();
        town.pass(secs(40));
        assert_eq!(town.worlds[2].visible(eye).len(), 1);
    }
}
