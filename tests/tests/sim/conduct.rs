//! Peers that are not welcome, and peers that lie to the ring.

use std::time::Duration;

use bytes::Bytes;
use palmier::{
    Delivery, Event, Profile, Settings,
    sim::{Delays, Nat, Simulation},
};
use palmier_overlay::{
    Time,
    driver::{ConnectionId, LinkEvent, NewConnection, Node},
};
use palmier_proto::overlay::{self as wire, Content, Neighbours, content, frame::Body};
use prost::Message;

use crate::{
    decoders::{Outbox, connect, contact, node, packet, sealed},
    ring::Recorder,
    town::Town,
};

const SECOND: Duration = Duration::from_secs(1);
/// It belongs to the peer with the name 1, and the next to that with 2.
const LIAR: ConnectionId = ConnectionId(0);
const FRIEND: ConnectionId = ConnectionId(1);
/// A peer that has no link here.
const AUTHOR: u8 = 9;

fn greeted() -> Node<Recorder> {
    let mut node = node(true);
    for connection in [LIAR, FRIEND] {
        let hello = connect(&mut node, connection);
        node.on_packet(connection, packet(Body::Hello(hello)));
    }
    node
}

fn routed(serial: u32, seconds: u64) -> wire::Routed {
    let body = Some(content::Body::Payload(Bytes::from("word").encode_to_vec().into()));
    let key = Some(contact(0).id().into());
    sealed(AUTHOR, Content { key, serial, sent: seconds * 1000, body, ..Default::default() })
}

/// Each call names another life of the caller, which is a guest if it names a relay.
fn call(caller: u8, serial: u32, relay: Bytes) -> wire::Routed {
    let record = wire::Contact::decode(contact(caller).encode()).unwrap();
    let record = wire::Contact { incarnation: serial, guest: !relay.is_empty(), ..record };
    let call = wire::Connect { contact: record.encode_to_vec().into(), session: serial, relay };
    let (key, body) = (Some(contact(0).id().into()), Some(content::Body::Connect(call)));
    sealed(caller, Content { key, serial, personal: true, body, ..Default::default() })
}

fn deliveries(node: &mut Node<Recorder>) -> usize {
    node.with(|recorder, _| recorder.delivered.len())
}

/// The frames that the node has to send.
fn sent(node: &mut Node<Recorder>) -> Vec<Body> {
    let (mut outbox, mut frames) = (Outbox::default(), Vec::new());
    node.flush(&mut outbox);
    for (_, mut packet) in outbox.packets {
        while !packet.is_empty() {
            frames.extend(wire::Frame::decode_length_delimited(&mut packet).unwrap().body);
        }
    }
    frames
}

fn refusal(town: &Town, peer: usize) -> Option<String> {
    town.events[peer].iter().find_map(|event| match event {
        Event::Refused { reason, .. } => Some(reason.clone()),
        _ => None,
    })
}

#[test]
fn a_routed_message_is_taken_only_as_its_author_sent_it() {
    let mut node = greeted();
    let genuine = routed(1, 0);
    let content = Content::decode(genuine.content.clone()).unwrap();
    let altered = [
        Content { author: vec![8; 32].into(), ..content.clone() },
        Content { serial: 2, ..content.clone() },
        Content { body: Some(content::Body::Payload("lie".into())), ..content },
    ];
    for content in altered {
        let forged = wire::Routed { content: content.encode_to_vec().into(), ..genuine.clone() };
        node.on_packet(LIAR, packet(Body::Routed(forged)));
    }
    assert_eq!((deliveries(&mut node), node.with(|_, it| it.counters().forged)), (0, 3));
    node.on_packet(LIAR, packet(Body::Routed(genuine)));
    assert_eq!(deliveries(&mut node), 1);
}

#[test]
fn a_message_that_is_not_traced_cannot_be_loaded_with_a_path() {
    let mut node = greeted();
    let loaded = wire::Routed { path: vec![wire::Id::default()], ..routed(1, 0) };
    node.on_packet(LIAR, packet(Body::Routed(loaded)));
    assert_eq!((deliveries(&mut node), node.with(|_, it| it.counters().malformed)), (0, 1));
}

#[test]
fn a_routed_message_is_never_delivered_twice() {
    let mut node = greeted();
    for second in 0..400 {
        node.set_time(Time::ZERO + SECOND * second);
        node.on_packet(FRIEND, packet(Body::Routed(routed(1 + second, second.into()))));
        node.on_packet(LIAR, packet(Body::Routed(routed(1, 0))));
    }
    assert_eq!(deliveries(&mut node), 400);

    // Nor after a flood has pushed it out of memory.
    for serial in 1000..41_000 {
        node.set_time(Time::from_micros(400_000_000 + 50 * u64::from(serial)));
        node.on_packet(
            FRIEND,
            packet(Body::Routed(routed(serial, 400 + u64::from(serial) / 20_000))),
        );
    }
    let before = deliveries(&mut node);
    node.on_packet(LIAR, packet(Body::Routed(routed(400, 399))));
    assert_eq!(deliveries(&mut node), before);
}

#[test]
fn a_call_is_answered_once_and_only_while_it_is_new() {
    let mut node = greeted();
    let mut dials = |second: u32, call: &wire::Routed| {
        node.set_time(Time::ZERO + SECOND * second);
        node.on_deadline();
        let hello = connect(&mut node, LIAR);
        node.on_packet(LIAR, packet(Body::Hello(hello)));
        node.on_packet(LIAR, packet(Body::Routed(call.clone())));
        let mut outbox = Outbox::default();
        node.flush(&mut outbox);
        node.on_link(LinkEvent::Down(LIAR));
        outbox.dials.len()
    };
    let [first, late] = [1, 2].map(|serial| call(AUTHOR, serial, Bytes::new()));
    assert_eq!([dials(0, &first), dials(20, &first), dials(50, &late)], [1, 0, 0]);
}

#[test]
fn calls_do_not_use_up_the_links() {
    let mut node = greeted();
    for relay in 10..250 {
        node.on_packet(
            LIAR,
            packet(Body::Routed(call(AUTHOR, relay.into(), contact(relay).encode()))),
        );
    }
    let mut outbox = Outbox::default();
    node.flush(&mut outbox);
    assert_eq!(outbox.dialled(), [10, 11].map(contact));

    let record = wire::Contact::decode(contact(7).encode()).unwrap();
    let made_up = wire::Contact { addresses: vec!["nowhere".into()], ..record }.encode_to_vec();
    for serial in 0..210 {
        node.on_packet(LIAR, packet(Body::Routed(call(1, serial, made_up.clone().into()))));
    }
    assert_eq!(node.with(|_, overlay| overlay.counters().shunned), 1);
}

#[test]
fn a_forged_address_is_not_dialled() {
    let mut node = greeted();
    let record = wire::Contact::decode(contact(7).encode()).unwrap();
    let forged = wire::Contact { addresses: vec!["a victim".into()], ..record };
    let contacts = vec![forged.encode_to_vec().into(), contact(8).encode()];
    node.on_packet(LIAR, packet(Body::Neighbours(Neighbours { contacts, ..Default::default() })));
    let mut outbox = Outbox::default();
    node.flush(&mut outbox);
    assert_eq!(outbox.dialled(), [contact(8)]);
    // The rumour has put neither into the leaf set.
    assert_eq!(node.with(|_, overlay| overlay.leaf_set().to_vec()), [contact(1).id()]);
}

#[test]
fn a_search_that_the_siblings_would_refuse_is_not_passed_on() {
    let mut node = greeted();
    node.on_packet(FRIEND, packet(Body::Neighbours(Neighbours::default())));
    let key = Some(contact(0).id().into());
    let summonses = [(1, None), (2, key)].map(|(serial, sought)| {
        let search =
            wire::Locate { contact: contact(1).encode(), key: sought, ..Default::default() };
        let body = Some(content::Body::Locate(search));
        let search = sealed(1, Content { key, serial, body, ..Default::default() });
        node.on_packet(LIAR, packet(Body::Routed(search)));
        sent(&mut node).iter().filter(|it| matches!(it, Body::Summons(_))).count()
    });
    assert_eq!(summonses, [0, 1]);
}

#[test]
fn padded_lists_of_accused_and_of_siblings_are_refused() {
    let mut node = greeted();
    let doubts = wire::Doubts { accusations: vec![Default::default(); 1000], wary: false };
    let present = wire::Present { others: vec![Default::default(); 1000], ..Default::default() };
    node.on_packet(LIAR, packet(Body::Doubts(doubts)));
    node.on_packet(LIAR, packet(Body::Present(present)));
    assert_eq!(node.with(|_, overlay| overlay.counters().malformed), 2);
}

#[test]
fn a_peer_that_hides_behind_a_relay_becomes_no_leaf() {
    let mut node = node(true);
    let hello = connect(&mut node, LIAR);
    node.on_packet(LIAR, packet(Body::Hello(hello.clone())));
    let mut relayed = NewConnection::new(FRIEND, contact(2).id(), None);
    relayed.relay = Some(contact(1).id());
    node.on_link(LinkEvent::Up(relayed));
    let hello = wire::Hello { contact: contact(2).encode(), ..hello };
    node.on_packet(FRIEND, packet(Body::Hello(hello)));
    for connection in [LIAR, FRIEND] {
        node.on_packet(connection, packet(Body::Neighbours(Neighbours::default())));
    }
    assert!(node.with(|_, overlay| overlay.is_linked(contact(2).id())));
    assert_eq!(node.with(|_, overlay| overlay.leaf_set().to_vec()), [contact(1).id()]);
}

#[test]
fn a_false_death_notice_evicts_nobody() {
    let mut node = greeted();
    node.on_packet(FRIEND, packet(Body::Neighbours(Neighbours::default())));
    for tick in 0..200 {
        node.set_time(Time::ZERO + SECOND / 10 * tick);
        let dead = vec![contact(2).id().into()];
        node.on_packet(LIAR, packet(Body::Neighbours(Neighbours { dead, ..Default::default() })));
        node.on_deadline();
        let mut outbox = Outbox::default();
        node.flush(&mut outbox);
        if outbox.packets.iter().any(|(connection, _)| *connection == FRIEND) {
            node.on_packet(FRIEND, packet(Body::Pong(0)));
        }
        assert!(node.with(|_, overlay| overlay.leaf_set().contains(&contact(2).id())));
    }
}

#[test]
fn a_flood_or_much_nonsense_cuts_its_sender_off_for_a_minute() {
    let flood = packet(Body::RoutedAck(0)).repeat(1000);
    for (bytes, count) in [(Bytes::from(flood), 450), (Bytes::from_static(&[0xff; 20]), 210)] {
        let mut node = greeted();
        let linked = |node: &mut Node<Recorder>| {
            node.with(|_, overlay| [1, 2].map(|name| overlay.is_linked(contact(name).id())))
        };
        (0..count / 2).for_each(|_| node.on_packet(LIAR, bytes.clone()));
        assert_eq!(linked(&mut node), [true, true]);
        (0..count / 2).for_each(|_| node.on_packet(LIAR, bytes.clone()));
        assert_eq!(linked(&mut node), [false, true]);
        assert_eq!(node.with(|_, overlay| overlay.counters().shunned), 1);

        node.set_time(Time::ZERO + 61 * SECOND);
        node.on_deadline();
        let hello = connect(&mut node, LIAR);
        node.on_packet(LIAR, packet(Body::Hello(hello)));
        assert!(linked(&mut node)[0]);
    }
}

#[test]
fn a_banned_peer_cannot_trade_its_ban_for_a_minute() {
    let mut node = greeted();
    node.with(|_, overlay| overlay.ban(contact(1).id()));
    connect(&mut node, LIAR);
    (0..250).for_each(|_| node.on_packet(LIAR, packet(Body::RoutedAck(0))));
    node.set_time(Time::ZERO + 70 * SECOND);
    node.on_deadline();
    assert!(node.with(|_, overlay| overlay.is_banned(contact(1).id())));
}

#[test]
fn a_banned_peer_is_out_and_is_told_so() {
    let mut town = Town::new(Profile::Fast, 6, 1);
    let (all, outcast) = (Vec::from_iter(0..6), 5);
    town.subscribe(all.clone(), "g");
    town.worlds[..outcast].iter().for_each(|world| world.ban(town.id(outcast)).unwrap());
    town.living.remove(&outcast);
    town.until("it is out", 1, |town| town.worlds[outcast].status().leaf_set.is_empty());
    town.play(&all, 0..100, Delivery::Ordinary);
    town.assert_full_delivery(&all, "g", 100);
    assert!((0..outcast).all(|it| town.received(it, outcast).is_empty()));
    assert!((0..outcast).all(|it| town.received(outcast, it).is_empty()));

    town.restart(outcast, 0);
    town.until("it is refused", 3, |town| refusal(town, outcast).is_some());
    assert!(refusal(&town, outcast).unwrap().contains("banned"));

    town.worlds[..outcast].iter().for_each(|world| world.pardon(town.id(outcast)));
    town.restart(outcast, 0);
    town.until("it is back", 10, |town| town.worlds[outcast].status().leaf_set.len() == 5);
}

#[test]
fn a_world_takes_no_more_players_than_its_cap() {
    for seed in 0..8 {
        let mut settings = Settings::default();
        settings.set("max-players", "6").unwrap();
        let mut town = Town::with(settings, 1, seed);
        // The others learn the cap from the world.
        town.settings = Settings::default();
        let rush = |town: &mut Town, count: usize| {
            let nats = [Nat::None, Nat::Punchable].into_iter().cycle().take(count);
            let new: Vec<_> = nats.map(|nat| town.add_behind(nat)).collect();
            town.until("each is in or refused", 15, |town| {
                new.iter().all(|&it| town.role(it).is_some() || refusal(town, it).is_some())
            });
            let (joined, refused): (Vec<_>, Vec<_>) =
                new.iter().partition(|&&it| town.role(it).is_some());
            for peer in refused {
                assert!(refusal(town, peer).unwrap().contains("the world is full, with 6 players"));
                town.living.remove(&peer);
            }
            joined
        };
        let players = rush(&mut town, 9);
        assert_eq!(players.len(), 5, "{seed}");
        town.pass(30 * SECOND);
        assert_eq!(rush(&mut town, 1), [0; 0], "{seed}");

        town.leave(players[0]);
        town.pass(2 * SECOND);
        assert_eq!(rush(&mut town, 2).len(), 1, "{seed}");
        players[1..3].iter().for_each(|&player| town.crash(player));
        town.pass(20 * SECOND);
        assert_eq!(rush(&mut town, 3).len(), 2, "{seed}");
    }
}

#[test]
fn peers_that_came_without_an_address_keep_the_cap() {
    for (seed, lan) in (0..8).zip([true, false].repeat(4)) {
        let mut town = Town::new(Profile::Fast, 0, seed);
        town.sim = Simulation::new(seed, Delays::uniform()).with_folders();
        let (open, mut capped) = (Settings::default(), Settings::default());
        capped.set("max-players", "4").unwrap();
        for settings in [&capped, &open, &open] {
            let bootstrap = Vec::from_iter(town.peers.first().copied());
            let spawned = match lan {
                true => town.sim.start_on_lan(settings, &[], 0),
                false => town.sim.start(settings, &bootstrap),
            };
            town.insert(spawned);
            town.pass(10 * SECOND);
        }
        for peer in [1, 2].into_iter().filter(|_| !lan) {
            town.crash(peer);
            town.pass(5 * SECOND);
            town.worlds[peer] = town.sim.restart(town.peers[peer], &open, &[]);
            town.living.insert(peer);
            town.pass(5 * SECOND);
        }
        town.pass(20 * SECOND);
        // They come through a peer that was not told the cap by its own settings.
        town.living.remove(&0);
        let last = town.add();
        town.until("the last seat is taken", 10, |town| town.role(last).is_some());
        let late = town.add();
        town.until("the next is refused", 10, |town| refusal(town, late).is_some());
    }
}
