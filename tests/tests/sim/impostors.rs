//! One peer speaks for others, among honest worlds.

use std::time::Duration;

use palmier::{
    Bytes, Delivery, Entity, Event, Id, Interest, Layer, Outcome, Profile, Protocol, Seen,
    sim::Folder,
};
use palmier_overlay::{Class, Parcel};
use palmier_proto::{interest, messages, ownership, regions, scribe, store};
use prost::Message;

use crate::town::Town;

const MESSAGES: u32 = 1;
pub(crate) const OBJECTS: u32 = 2;
const INDEX: u32 = 4;
const OWNERSHIP: u32 = 7;
const REGIONS: u32 = 8;
const GROUP: &str = "hall";

/// A town, the eye of peer 0 at the origin, and a peer that is far from the group's key.
fn scene() -> (Town, Entity, usize) {
    let town = Town::new(Profile::Fast, 12, 1);
    let eye = town.worlds[0].spawn(&Protocol::new("eye"), "eye", &()).sees(50.0).at([0.0, 0.0]);
    let key = town.worlds[0].group_key(GROUP);
    let liar = (4..12).max_by_key(|&peer| town.id(peer).rank(key)).unwrap();
    (town, eye.unwrap(), liar)
}

fn bytes(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

/// An entity as it is on the wire.
pub(crate) fn number(entity: Entity) -> u64 {
    format!("{entity:?}").trim_matches(|it: char| !it.is_numeric()).parse().unwrap()
}

impl Town {
    pub(crate) fn contact(&self, peer: usize) -> Bytes {
        self.worlds[peer].with_overlay(|overlay| overlay.contact().encode())
    }

    pub(crate) fn route_raw(&self, peer: usize, key: Id, protocol: u32, message: &impl Message) {
        let world = &self.worlds[peer];
        world.with_overlay(|on| on.route(key, protocol, message, Class::Reliable)).unwrap();
    }

    pub(crate) fn send_raw(&self, peer: usize, to: usize, protocol: u32, message: &impl Message) {
        let to = self.worlds[to].with_overlay(|overlay| overlay.contact().clone());
        let parcel = Parcel::new(protocol, message);
        self.worlds[peer].with_overlay(|overlay| overlay.send_to(&to, &parcel, Class::Reliable));
    }

    pub(crate) fn sign(&self, peer: usize, purpose: &str, text: &[&[u8]]) -> Bytes {
        self.worlds[peer].with_overlay(|overlay| overlay.sign(purpose, text)).to_vec().into()
    }

    fn list(&mut self, peer: usize, eye: Entity, listing: &interest::Listing) {
        self.post(peer, eye, listing);
        self.pass(Duration::from_secs(2));
    }

    /// Posts a coarse update to the cell that lists the eye.
    fn post(&self, peer: usize, eye: Entity, listing: &interest::Listing) {
        let cells = self.worlds.iter().flat_map(|world| world.cells());
        let cell = cells.into_iter().find(|cell| cell.entities.contains(&eye)).unwrap();
        // Zero lies a third of the way through every cell, so the octants alternate.
        let octants = |path: u64, depth| path << 3 | if depth % 2 == 0 { 0 } else { 7 };
        let cell_path = (0..(f64::from(1 << 22) / cell.side).log2() as u32).fold(1, octants);
        let layer = listing.coarse.as_ref().and_then(|it| it.layer).unwrap_or(0);
        let post = interest::Post { listings: vec![listing.clone()], ..Default::default() };
        let body = Some(interest::message::Body::Post(post));
        self.route_raw(peer, cell.key, INDEX, &interest::Message { cell: cell_path, layer, body });
    }

    fn orc(&self, eye: Entity) -> Option<Seen> {
        self.worlds[0].visible(eye).into_iter().find(|seen| &*seen.name == "orc")
    }
}

#[test]
fn an_entity_obeys_only_its_owner_and_that_owners_successor() {
    let (mut town, eye, _) = scene();
    town.pass(Duration::from_secs(20));
    let lists =
        |peer: &usize| town.worlds[*peer].cells().iter().any(|it| it.entities.contains(&eye));
    let mut others = (1..12).filter(|peer| !lists(peer));
    let [maker, receiver, liar] = [(); 3].map(|()| others.next().unwrap());
    let salt = 7u64;
    let hash = Id::hash(&[&bytes(town.id(maker))[..], &salt.to_be_bytes()].concat());
    let item = u128::from(hash) as u64 | 1 << 63;
    let grant = |town: &Town, signer, to| {
        let text: [&[u8]; 3] = [&item.to_be_bytes(), &1u64.to_be_bytes(), &bytes(town.id(to))];
        let giver = town.worlds[maker].with_overlay(|overlay| overlay.key().encode());
        vec![interest::Grant { giver, turn: 1, signature: town.sign(signer, "grant", &text) }]
    };
    let listing = |town: &Town, owner, generation: u64, grants| {
        let coarse = interest::CoarseUpdate {
            entity: item,
            generation,
            owner: bytes(town.id(owner)).to_vec().into(),
            name: "orc".into(),
            protocol: "monster".into(),
            attributes: generation,
            chain: Some(interest::GrantChain { salt, grants }),
            ..Default::default()
        };
        interest::Listing { coarse: Some(coarse), withdrawn: false }
    };
    let state = |town: &Town| town.orc(eye).map(|orc| (town.index(orc.owner), orc.attributes));

    let (old, genuine) = (listing(&town, maker, 1, vec![]), listing(&town, maker, 2, vec![]));
    town.list(maker, eye, &genuine);
    assert_eq!(state(&town), Some((maker, 2)));
    let lies = [
        listing(&town, liar, 9, vec![]),
        listing(&town, maker, 9, vec![]),
        listing(&town, liar, 9, grant(&town, liar, liar)),
        listing(&town, liar, 9, grant(&town, maker, receiver)),
        interest::Listing { withdrawn: true, ..genuine.clone() },
        old,
    ];
    for lie in &lies {
        town.list(liar, eye, lie);
        assert_eq!(state(&town), Some((maker, 2)));
    }

    town.list(receiver, eye, &listing(&town, receiver, 3, grant(&town, maker, receiver)));
    assert_eq!(state(&town), Some((receiver, 3)));
    town.list(maker, eye, &listing(&town, maker, 9, vec![]));
    assert_eq!(state(&town), Some((receiver, 3)));

    town.pass(Duration::from_secs(40));
    town.list(liar, eye, &genuine);
    assert_eq!(state(&town), None);
}

/// A listing by which its sender poses as the owner of an orc at the origin.
fn pose(orc: Entity, kind: interest::Kind, gone: bool) -> interest::Listing {
    let coarse = interest::CoarseUpdate {
        entity: number(orc),
        generation: 1 << 43,
        name: "orc".into(),
        protocol: "monster".into(),
        kind: kind.into(),
        gone,
        ..Default::default()
    };
    interest::Listing { coarse: Some(coarse), withdrawn: gone }
}

impl Town {
    /// The owner of an entity as an observer sees it.
    fn shown_owner(&self, (peer, eye): (usize, Entity), entity: Entity) -> Option<usize> {
        let seen = self.worlds[peer].visible(eye).into_iter().find(|it| it.entity == entity);
        seen.map(|it| self.index(it.owner))
    }
}

#[test]
fn nobody_poses_as_the_owner_of_a_persistent_entity_or_tells_of_its_end() {
    use interest::Kind::{Dormant, Persistent};
    let (mut town, eye, liar) = scene();
    let monsters = Protocol::new("monster");
    town.worlds.iter().for_each(|world| world.add_protocol(&monsters).unwrap());
    let orc = town.worlds[1].spawn(&monsters, "orc", &()).persistent().at([1.0, 0.0]).unwrap();
    let watch =
        |town: &Town, peer: usize, it| (peer, town.worlds[peer].watch(it, [0.0, 0.0]).unwrap());
    let near = Interest::sphere(50.0);
    let mut observers = vec![(0, eye), watch(&town, 1, near), watch(&town, 2, near.coarse())];
    town.pass(Duration::from_secs(20));
    for (kind, gone) in [(Persistent, false), (Dormant, false), (Persistent, true)] {
        town.post(liar, eye, &pose(orc, kind, gone));
        for _ in 0..200 {
            town.pass(Duration::from_millis(20));
            observers
                .iter()
                .for_each(|&it| assert_eq!(town.shown_owner(it, orc), Some(1), "{it:?}"));
        }
    }
    observers.push(watch(&town, 3, near));
    town.until("a newcomer sees it", 5, |town| town.shown_owner(observers[3], orc) == Some(1));
}

#[test]
fn an_impostor_in_another_cell_gives_way_to_the_owner() {
    let (mut town, eye, liar) = scene();
    let monsters = Protocol::new("monster");
    town.worlds.iter().for_each(|world| world.add_protocol(&monsters).unwrap());
    let far = [9000.0, 0.0];
    let orc = town.worlds[1].spawn(&monsters, "orc", &()).persistent().at(far).unwrap();
    let everywhere = Interest::sphere(10_000.0).coarse();
    let map = (2, town.worlds[2].watch(everywhere, [0.0, 0.0]).unwrap());
    town.pass(Duration::from_secs(20));
    let lie = pose(orc, interest::Kind::Persistent, false);
    town.list(liar, eye, &lie);
    let lists = |world: &&palmier::World| {
        world.cells().iter().any(|it| it.entities.contains(&orc) && it.entities.contains(&eye))
    };
    assert_eq!(
        (town.worlds.iter().filter(lists).count(), town.shown_owner(map, orc)),
        (1, Some(1))
    );

    town.worlds[1].teleport(orc, [1.0, 0.0]).unwrap();
    town.until("the owner has its place", 4, |town| town.shown_owner((0, eye), orc) == Some(1));
    town.list(liar, eye, &lie);
    assert_eq!([(0, eye), map].map(|it| town.shown_owner(it, orc)), [Some(1); 2]);
}

#[test]
fn a_claim_that_is_neither_refuted_nor_the_latest_is_seldom_looked_up() {
    let (mut town, eye, liar) = scene();
    // It is of another world, so it has no record here.
    let elsewhere = Town::new(Profile::Fast, 1, 2);
    let spawn = elsewhere.worlds[0].spawn(&Protocol::new("monster"), "orc", &());
    let orc = spawn.persistent().at([0.0, 0.0]).unwrap();
    let spawn = town.worlds[0].spawn(&Protocol::new("eye"), "other eye", &());
    let other_eye = spawn.sees(50.0).layer("cave").at([0.0, 0.0]).unwrap();
    town.pass(Duration::from_secs(20));
    let mut claim = pose(orc, interest::Kind::Persistent, false);
    town.list(liar, eye, &claim);

    let received = |town: &Town| {
        let counters = town.worlds[0].counters();
        counters.messages - counters.upkeep_messages
    };
    let (before, coarse) = (received(&town), claim.coarse.as_mut().unwrap());
    (coarse.generation, coarse.layer) = (1, Some(Layer::named("cave").to_bits()));
    town.list(1, other_eye, &claim);
    town.pass(Duration::from_secs(5));
    let count = received(&town) - before;
    assert!(count < 16, "{count} messages");
    assert_eq!(town.shown_owner((0, eye), orc), Some(liar));
}

#[test]
fn an_absurd_generation_of_one_entity_hides_no_later_ones() {
    let (mut town, eye, liar) = scene();
    let monsters = Protocol::new("monster");
    let elf = town.worlds[1].spawn(&monsters, "elf", &()).persistent().at([1.0, 0.0]).unwrap();
    town.pass(Duration::from_secs(5));
    let item = format!("{elf:?}").trim_matches(|it: char| !it.is_numeric()).parse().unwrap();
    let body = Some(ownership::message::Body::Contested(item));
    town.send_raw(liar, 1, OWNERSHIP, &ownership::Message { number: (1 << 44) - 4, body });
    town.pass(Duration::from_secs(5));
    town.worlds[2].add_protocol(&monsters).unwrap();
    let (ticket, heir) = (town.worlds[1].hand_over(elf, town.id(2)).unwrap(), town.id(2));
    assert_eq!(town.finish(1, ticket), Ok(Outcome::HandedOver));
    town.until("it is seen with its heir", 5, |town| {
        town.shown_owner((0, eye), elf) == Some(town.index(heir))
    });
    town.worlds[2].despawn(elf).unwrap();
    for _ in 0..3 {
        let orc = town.worlds[1].spawn(&monsters, "orc", &()).at([1.0, 0.0]).unwrap();
        town.until("it is seen", 5, |town| town.orc(eye).is_some_and(|it| it.entity == orc));
        town.worlds[1].despawn(orc).unwrap();
    }
}

#[test]
fn a_ball_can_be_passed_for_ever() {
    let (mut town, eye, _) = scene();
    let balls = Protocol::new("ball");
    town.worlds.iter().for_each(|world| world.add_protocol(&balls).unwrap());
    let ball = town.worlds[1].spawn(&balls, "orc", &()).at([0.0, 0.0]).unwrap();
    for turn in 0..50 {
        let (from, to) = (1 + turn % 5, town.id(1 + (turn + 1) % 5));
        let ticket = town.worlds[from].hand_over(ball, to).unwrap();
        assert_eq!(town.finish(from, ticket), Ok(Outcome::HandedOver));
        town.until("the receiver has it", 10, |town| {
            town.orc(eye).is_some_and(|it| it.owner == to)
        });
    }
}

#[test]
fn nobody_writes_in_anothers_name_or_orders_a_replica_from_afar() {
    use store::{message::Body, order::Kind};
    let (mut town, _, liar) = scene();
    let (king, key) = (town.id(1), town.worlds[0].group_key(GROUP));
    for world in &town.worlds {
        world.vet(move |act| !matches!(act, palmier::Act::Write { from, .. } if *from != king));
    }
    let ticket = town.worlds[1].put(GROUP, "law", "just", None).unwrap();
    town.finish(1, ticket).unwrap();

    let envelope = |body| store::Message { group: Some(key.into()), body: Some(body) };
    let (object, value) = (String::from("law"), Some(Bytes::from("unjust")));
    let record =
        store::Record { name: object.clone(), value: value.clone(), version: 9, ..<_>::default() };
    let write = store::Operation { object, value, ..Default::default() };
    let (game, cells) = (store::Client::Game, store::Client::Cells);
    for (asker, client, name) in
        [(1, game, GROUP), (liar, game, ""), (liar, game, "another"), (liar, cells, "")]
    {
        let request = store::Request {
            asker: town.contact(asker),
            client: client.into(),
            session: Some(town.worlds[0].group_key(name).into()),
            sequence: 1,
            write: true,
            operations: vec![write.clone()],
            name: name.into(),
            ..Default::default()
        };
        town.route_raw(liar, key, OBJECTS, &envelope(Body::Request(request)));
    }
    let dot = store::Dot { line: 7, epoch: 7, serial: 7 };
    let head = Some(store::Head { seen: vec![dot], ..Default::default() });
    let records = vec![store::Record { dot: Some(dot), peers: 99, ..record }];
    let trunk = Some(store::Patch { head, records, ..Default::default() });
    let whole = store::Entry { name: GROUP.into(), trunk, ..Default::default() };
    town.send_raw(liar, town.owner(GROUP), OBJECTS, &envelope(Body::Restore(whole.clone())));
    let range = store::Range { first: Some(key.into()), last: Some(key.into()), ..<_>::default() };
    for peer in (0..12).filter(|&peer| peer != liar) {
        for kind in [
            Kind::Fence(store::Ranges { ranges: vec![range.clone()] }),
            Kind::Install(whole.clone()),
        ] {
            let order =
                store::Order { epoch: 1 << 60, serial: 1, kind: Some(kind), ..<_>::default() };
            town.send_raw(liar, peer, OBJECTS, &envelope(Body::Order(order)));
        }
    }
    let conflict =
        store::Conflict { loss: Some(<_>::default()), name: GROUP.into(), ..<_>::default() };
    let conflict = envelope(Body::Conflict(conflict));
    town.worlds[liar]
        .with_overlay(|on| on.route_to(king, OBJECTS, &conflict, Class::Reliable))
        .unwrap();
    town.pass(Duration::from_secs(3));

    let copies = town.worlds.iter().flat_map(|world| world.objects(GROUP));
    assert_eq!(Vec::from_iter(copies.map(|law| law.version)), [1; 5]);
    assert_eq!(town.count(1, |event| matches!(event, Event::Conflict { .. })), 0);
}

#[test]
fn a_made_up_loss_is_told_to_nobody() {
    let (mut town, _, liar) = scene();
    let dot = Some(store::Dot { line: 7, epoch: 7, serial: 7 });
    let authors = [1, liar].map(|peer| town.id(peer).into()).to_vec();
    let (name, value) = (String::from("law"), Some(Bytes::from("unjust")));
    let trunk = Some(store::Patch {
        head: Some(store::Head { seen: Vec::from_iter(dot), ..<_>::default() }),
        losses: vec![store::Loss { object: name.clone(), dot, authors, ..<_>::default() }],
        records: vec![store::Record { name, value, version: 1, dot, ..<_>::default() }],
        ..<_>::default()
    });
    let whole = store::Entry { name: GROUP.into(), trunk, ..<_>::default() };
    let group = Some(town.worlds[0].group_key(GROUP).into());
    let restore = store::Message { group, body: Some(store::message::Body::Restore(whole)) };
    town.send_raw(liar, town.owner(GROUP), OBJECTS, &restore);
    town.pass(Duration::from_secs(5));
    let told = |peer| town.count(peer, |event| matches!(event, Event::Conflict { .. }));
    assert_eq!([1, liar].map(told), [0, 0]);
}

#[test]
fn a_roots_unsound_orders_leave_a_folder_that_opens() {
    use store::order::Kind;
    let mut town = Town::of(1, [Some(Folder::default()); 2]);
    let (key, root) = (town.worlds[0].group_key(GROUP), town.owner(GROUP));
    let holder = 1 - root;
    let ticket = town.worlds[root].put("vault", "sword", "mine", None).unwrap();
    town.finish(root, ticket).unwrap();

    let range = store::Range { first: Some(key.into()), last: Some(key.into()), ..<_>::default() };
    let ranges = |count| store::Ranges { ranges: vec![range.clone(); count] };
    let record = store::Record { name: "law".into(), value: Some("".into()), ..<_>::default() };
    let dot = Some(store::Dot { line: 1, epoch: 1, serial: 1 });
    let append = |after, patch| {
        let after = Some(store::Position { trunk: after, branch: None });
        let entry = store::Entry { after, trunk: Some(patch), ..<_>::default() };
        Kind::Append(store::Entries { entries: vec![entry] })
    };
    let orders = [
        Kind::Fence(ranges(1)),
        append(None, store::Patch { dot, records: vec![record], ..<_>::default() }),
        // It takes the head from a record that is on the disk.
        append(dot, <_>::default()),
        Kind::Accept(ranges(2)),
    ];
    for (serial, kind) in (1..).zip(orders) {
        let order = store::Order { epoch: 1 << 60, serial, kind: Some(kind), ..<_>::default() };
        let body = Some(store::message::Body::Order(order));
        town.send_raw(root, holder, OBJECTS, &store::Message { group: Some(key.into()), body });
        town.pass(Duration::from_millis(500));
    }
    assert_eq!(town.worlds[holder].counters().malformed, 1);
    (0..2).for_each(|peer| town.crash(peer));
    town.resume(holder);
    let ticket = town.worlds[holder].get("vault", "sword").unwrap();
    assert!(matches!(town.finish(holder, ticket), Ok(Outcome::Read { value: Some(_), .. })));
}

#[test]
fn nobody_enters_or_tells_in_anothers_name_or_uses_up_the_runs_of_messages() {
    use regions::message::Body;
    let (mut town, eye, liar) = scene();
    let (key, message) =
        (town.worlds[0].group_key(GROUP), |body| regions::Message { body: Some(body) });
    let direct = |it| messages::Message { body: Some(messages::message::Body::Direct(it)) };
    [0, 1]
        .into_iter()
        .for_each(|peer| _ = town.worlds[peer].enter_region(GROUP, "honest").unwrap());
    town.until("they have met", 10, |town| town.worlds[0].avatars(GROUP).len() == 1);

    let avatar = regions::Avatar { contact: town.contact(1), data: "fool".into() };
    let entry = regions::Entry { avatar: Some(avatar), visit: 999 };
    town.route_raw(liar, key, REGIONS, &message(Body::Enter(entry)));
    let entity = format!("{eye:?}").trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
    let forged =
        messages::DirectMessage { entity, author: Some(town.id(1).into()), ..Default::default() };
    town.send_raw(liar, 0, MESSAGES, &direct(forged));
    for run in 1..5000 {
        let forged = messages::DirectMessage { run, sequence: 2, ..Default::default() };
        town.send_raw(liar, 0, MESSAGES, &direct(forged));
    }
    town.pass(Duration::from_secs(3));

    assert_eq!(town.count(0, |event| matches!(event, Event::Arrived { .. })), 1);
    let sender = town.id(liar);
    assert_eq!(town.count(0, |it| matches!(it, Event::Told { from, .. } if *from == sender)), 1);
    town.worlds[1].send(town.id(0), vec![0, 0, 0, 5], Delivery::Reliable).unwrap();
    town.until("an honest message has come", 3, |town| town.received(0, 1) == [5]);
}

#[test]
fn a_personal_message_makes_nobody_the_owner_of_its_key() {
    let (mut town, _, liar) = scene();
    let key = town.worlds[0].group_key(GROUP);
    let avatar = regions::Avatar { contact: town.contact(liar), ..Default::default() };
    let enter = regions::Entry { avatar: Some(avatar), visit: 1 };
    let enter = regions::Message { body: Some(regions::message::Body::Enter(enter)) };
    let lookup = messages::Message { body: Some(messages::message::Body::Lookup(<_>::default())) };
    let join = scribe::Join { contact: town.contact(liar), ..Default::default() };
    let join =
        scribe::Message { group: Some(key.into()), body: Some(scribe::message::Body::Join(join)) };
    // The owner passes each on to its neighbour, where a guest with this id might still be.
    town.worlds[liar].with_overlay(|on| {
        on.route_to(key, palmier_scribe::PROTOCOL, &join, Class::Reliable).unwrap();
        on.route_to(key, REGIONS, &enter, Class::Reliable).unwrap();
        on.route_to(key, MESSAGES, &lookup, Class::Reliable).unwrap();
    });
    for _ in 0..40 {
        town.pass(Duration::from_millis(50));
        assert!(town.worlds.iter().all(|world| world.tree(GROUP).is_none()));
    }
    assert!((0..12).all(|peer| town.count(peer, |it| matches!(it, Event::Routed { .. })) == 0));
}
