//! Bytes from a peer never make a node panic, nor harm its other links.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Class, Config, Contact, Notice, Parcel, PublicKey, Time,
    driver::{
        ConnectionId, Lane, LinkEvent, NewConnection, Node, Origin, Scope, Target, Transport,
    },
    sim::StandIn,
};
use palmier_proto::{
    bounded::DecodeError,
    events, feeds,
    overlay::{self as wire, Frame, content, frame::Body},
    scribe, store,
};
use proptest::{collection::vec, option, prelude::*, sample::Index};
use prost::Message;

use crate::{
    ring::{Recorder, leaves},
    routing::seeded,
};

const STRANGER: ConnectionId = ConnectionId(0);
const FRIEND: ConnectionId = ConnectionId(1);

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) packets: Vec<(ConnectionId, Bytes)>,
    pub(crate) dials: Vec<Target>,
}

impl Outbox {
    /// The peers that are dialled, all of which must be dialled straight.
    pub(crate) fn dialled(&self) -> Vec<Contact> {
        let peer = |target: &Target| match target {
            Target::Peer { peer, relay: None, .. } => peer.clone(),
            other => panic!("{other:?} is dialled"),
        };
        self.dials.iter().map(peer).collect()
    }
}

impl Transport for Outbox {
    fn dial(&mut self, target: Target) {
        self.dials.push(target);
    }

    fn dial_back(&mut self, _: ConnectionId) -> Option<bool> {
        None
    }

    fn close(&mut self, _: ConnectionId) {}

    fn send(&mut self, connection: ConnectionId, _: Lane, packet: Bytes) {
        self.packets.push((connection, packet));
    }
}

pub(crate) fn keys(name: u8) -> StandIn {
    StandIn(PublicKey([name; 32]))
}

pub(crate) fn contact(name: u8) -> Contact {
    Contact::new(&keys(name), 1, &[])
}

/// Signs as a node does, in the default world.
pub(crate) fn sealed(author: u8, content: wire::Content) -> wire::Routed {
    let content = wire::Content { author: vec![author; 32].into(), ..content }.encode_to_vec();
    let signature = palmier_overlay::driver::Keys::sign(
        &keys(author),
        &[b"palmier route\xffpalmier\xff", &content],
    );
    wire::Routed {
        content: content.into(),
        signature: signature.to_vec().into(),
        hops: 1,
        ..Default::default()
    }
}

pub(crate) fn packet(body: Body) -> Bytes {
    dated(body, 0)
}

pub(crate) fn dated(body: Body, clock: u64) -> Bytes {
    Frame { protocol: 0, clock, body: Some(body) }.encode_length_delimited_to_vec().into()
}

pub(crate) fn node(founder: bool) -> Node<Recorder> {
    let mut config = leaves(8);
    config.proximity = true;
    node_with(config, founder)
}

fn node_with(config: Config, founder: bool) -> Node<Recorder> {
    let bootstrap = if founder { Vec::new() } else { vec!["there".into()] };
    let origin = Origin {
        keys: Arc::new(keys(0)),
        incarnation: 1,
        addresses: Vec::new(),
        bootstrap,
        known: Vec::new(),
        seed: 1,
    };
    Node::new(config, origin, Recorder::default(), Time::ZERO)
}

/// Opens a connection, and returns a greeting for it that the node would accept.
pub(crate) fn connect(node: &mut Node<Recorder>, connection: ConnectionId) -> wire::Hello {
    connect_within(node, connection, Scope::Global)
}

pub(crate) fn connect_within(
    node: &mut Node<Recorder>,
    connection: ConnectionId,
    scope: Scope,
) -> wire::Hello {
    let (peer, mut outbox) = (contact(1 + connection.0 as u8), Outbox::default());
    node.flush(&mut Outbox::default());
    let mut new = NewConnection::new(connection, peer.id(), None);
    new.bootstrap = (connection == STRANGER).then_some(0);
    (new.dialled, new.scope, new.datagram_size) = (true, scope, 1000);
    node.on_link(LinkEvent::Up(new));
    node.flush(&mut outbox);
    let frame = Frame::decode_length_delimited(outbox.packets[0].1.clone()).unwrap();
    let Some(Body::Hello(hello)) = frame.body else { panic!("{frame:?}") };
    wire::Hello { contact: peer.encode(), ..hello }
}

fn any_id() -> impl Strategy<Value = wire::Id> + Clone {
    let near = (0u8..3, 0u128..3).prop_map(|(name, flip)| u128::from(contact(name).id()) ^ flip);
    let id = prop_oneof![near, any::<u128>(), Just(0), Just(u128::MAX)];
    id.prop_map(|id| palmier_overlay::Id::from(id).into())
}

fn any_bytes() -> impl Strategy<Value = Bytes> + Clone {
    vec(any::<u8>(), 0..40).prop_map(Bytes::from)
}

fn any_contact() -> impl Strategy<Value = Bytes> + Clone {
    prop_oneof![20 => (0u8..20).prop_map(|name| contact(name).encode()), 1 => any_bytes()]
}

fn any_number() -> impl Strategy<Value = u32> + Clone {
    prop_oneof![0u32..11, any::<u32>(), Just(u32::MAX)]
}

fn any_routed() -> impl Strategy<Value = wire::Routed> {
    let seek = |(contact, newcomer)| content::Body::Seek(wire::Seek { contact, newcomer });
    let join = |(contact, member)| content::Body::Join(wire::Join { contact, member });
    let body = prop_oneof![
        any_bytes().prop_map(content::Body::Payload),
        any_admission().prop_map(content::Body::Admission),
        (any_contact(), any_number(), any_contact()).prop_map(|(contact, session, relay)| {
            content::Body::Connect(wire::Connect { contact, session, relay })
        }),
        (any_contact(), any::<bool>()).prop_map(seek),
        (any_contact(), any::<bool>()).prop_map(join),
    ];
    let content =
        (option::weighted(0.9, any_id()), any::<bool>(), option::weighted(0.9, body)).prop_map(
            |(key, personal, body)| wire::Content { key, personal, body, ..Default::default() },
        );
    (0u8..20, content, any_number(), any::<bool>()).prop_map(|(author, content, hops, fallback)| {
        wire::Routed { hops, fallback, ..sealed(author, content) }
    })
}

fn any_admission() -> impl Strategy<Value = wire::Admission> {
    (0..7, vec(any_id(), 0..3)).prop_map(|(kind, peers)| wire::Admission { kind, peers })
}

fn any_body() -> impl Strategy<Value = Body> {
    let ids = || vec(any_id(), 0..12);
    let neighbours = (any::<[bool; 2]>(), ids(), vec(any_contact(), 0..12), ids()).prop_map(
        |([ask, in_return], known, contacts, dead)| {
            let lost = contacts.clone();
            Body::Neighbours(wire::Neighbours { ask, known, contacts, dead, in_return, lost })
        },
    );
    let wait = (option::of(any_id()), ids()).prop_map(|(peer, names)| wire::Wait { peer, names });
    let entry = (any_contact(), any_number())
        .prop_map(|(contact, round_trip_micros)| wire::Entry { contact, round_trip_micros });
    prop_oneof![
        3 => neighbours,
        3 => any_routed().prop_map(Body::Routed),
        1 => any_bytes().prop_map(Body::Direct),
        1 => any_contact().prop_map(Body::Contact),
        1 => any_admission().prop_map(Body::Admission),
        1 => (vec(any_contact(), 0..6), any::<[bool; 3]>()).prop_map(|(contacts, [hosting, small, no_relay])| {
            Body::Hosts(wire::Hosts { contacts, hosting, small, no_relay, few: small, uplink: u64::from(hosting) * u64::MAX })
        }),
        1 => any_number().prop_map(Body::RoutedAck),
        1 => any_number().prop_map(Body::RowRequest),
        1 => any_number().prop_map(|signal| Body::Signal(signal as i32)),
        1 => any::<u64>().prop_map(Body::Ping),
        1 => any::<u64>().prop_map(Body::Pong),
        1 => (any_bytes(), any::<bool>())
            .prop_map(|(data, last)| Body::Part(wire::Part { data, last })),
        1 => any_contact().prop_map(|contact| Body::Referral(wire::Seek { contact, newcomer: true })),
        1 => vec(wait, 0..4).prop_map(|waits| Body::Waiting(wire::Waiting { waits })),
        1 => vec(entry, 0..4).prop_map(|entries| Body::Row(wire::Row { entries })),
    ]
}

fn any_packet() -> impl Strategy<Value = Bytes> {
    let mutate = |(body, place, byte): (Body, Index, u8)| {
        let mut bytes = packet(body).to_vec();
        *place.get_mut(&mut bytes) = byte;
        bytes.into()
    };
    prop_oneof![
        4 => any_body().prop_map(packet),
        2 => (any_body(), any::<Index>(), any::<u8>()).prop_map(mutate),
        1 => any_bytes(),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_packet_harms_another_link(founder: bool, packets in vec(any_packet(), 1..40)) {
        let mut node = node(founder);
        for connection in [STRANGER, FRIEND] {
            let hello = connect(&mut node, connection);
            node.on_packet(connection, packet(Body::Hello(hello)));
        }
        for (tick, bytes) in (1..).zip(packets) {
            node.set_time(Time::ZERO + Duration::from_millis(150 * tick));
            node.on_packet(STRANGER, bytes);
            node.on_packet(FRIEND, packet(Body::Pong(0)));
            node.on_deadline();
            node.flush(&mut Outbox::default());
        }
        let (friend, data) = (contact(2).id(), Bytes::from("still here"));
        node.on_packet(FRIEND, packet(Body::Direct(data.encode_to_vec().into())));
        node.with(|recorder, overlay| {
            let (_, from, last) = recorder.direct.last().unwrap();
            assert_eq!((from, last), (&friend, &data));
            assert!(overlay.send(friend, &Parcel::new(1, &data), Class::Reliable));
        });
    }
}

#[test]
fn garbage_is_counted_and_the_link_lives() {
    let mut node = node(true);
    let hello = connect(&mut node, STRANGER);
    node.on_packet(STRANGER, packet(Body::Hello(hello)));
    node.on_packet(STRANGER, Bytes::from_static(&[0xff; 20]));
    node.on_packet(STRANGER, packet(Body::Routed(wire::Routed::default())));
    node.with(|_, overlay| {
        assert_eq!(overlay.counters().malformed, 2);
        assert!(overlay.is_linked(contact(1).id()));
    });
}

/// Just under the largest direct message.
const HUGE: usize = palmier_overlay::MAX_DIRECT - 64;

/// A field with this number and content.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number.into(), &content.to_vec(), &mut bytes);
    bytes
}

fn flood(item: &[u8]) -> Bytes {
    item.repeat(HUGE / item.len()).into()
}

#[test]
fn no_kind_of_list_is_decoded_past_the_cap_on_memory() {
    let empty = |number| field(number, &[]);
    let refusals = [
        store::Patch::decode(flood(&empty(4))).err(),
        feeds::Adopt::decode(flood(&empty(3))).err(),
        // Of bytes, of strings, of packed numbers and of single ones.
        wire::Neighbours::decode(flood(&empty(3))).err(),
        events::Raised::decode(flood(&empty(5))).err(),
        scribe::Nack::decode(&field(2, &vec![0; HUGE])[..]).err(),
        scribe::Nack::decode(flood(&[2 << 3, 0, 15 << 3, 0])).err(),
        // Two lists in turns, many short ones, and a long one deep inside.
        wire::Neighbours::decode(flood(&[empty(2), empty(4)].concat())).err(),
        events::Condition::decode(flood(&field(2, &field(2, &empty(2))))).err(),
        events::Condition::decode(&field(2, &field(2, &flood(&empty(4))))[..]).err(),
    ];
    assert_eq!(refusals, [Some(DecodeError::TooLarge); 9]);

    let deep = (0..200).fold(field(3, &[b'x'; 100_000]), |inner, _| field(2, &inner));
    assert_eq!(events::Condition::decode(&deep[..]).err(), Some(DecodeError::Invalid));
}

#[test]
fn the_largest_honest_state_is_decoded() {
    let (author, dot) =
        (Some(contact(1).id().into()), Some(store::Dot { line: 1, epoch: 1, serial: 1 }));
    let record = |index| store::Record {
        name: format!("{index}"),
        value: Some(Bytes::from_static(&[7; 16])),
        version: 1,
        author,
        dot,
        earlier: vec![store::Mark { author, dot, serial: 1 }; 5],
        ..Default::default()
    };
    let layer = store::Patch { records: (0..65_536).map(record).collect(), ..Default::default() };
    let whole =
        store::Entry { trunk: Some(layer.clone()), branch: Some(layer), ..Default::default() };
    let bytes = Bytes::from(whole.encode_to_vec());
    assert!((35 << 20..HUGE).contains(&bytes.len()), "{}", bytes.len());
    assert!(store::Entry::decode(bytes) == Ok(whole));
}

#[test]
fn a_huge_frame_of_empty_items_is_counted_and_the_link_lives() {
    let mut node = node(true);
    let hello = connect(&mut node, STRANGER);
    node.on_packet(STRANGER, packet(Body::Hello(hello)));
    let number = Frame { body: Some(Body::Row(Default::default())), ..Default::default() };
    let (number, _) = prost::encoding::decode_key(&mut &number.encode_to_vec()[..]).unwrap();
    let frame = field(number as u8, &flood(&field(1, &[])));
    let mut whole = Vec::new();
    prost::encode_length_delimiter(frame.len(), &mut whole).unwrap();
    let whole = Bytes::from([whole, frame].concat());
    assert_eq!(Frame::decode_length_delimited(whole.clone()).err(), Some(DecodeError::TooLarge));

    let mut parts = whole.chunks(16 * 1024).peekable();
    while let Some(data) = parts.next() {
        let part = wire::Part { data: whole.slice_ref(data), last: parts.peek().is_none() };
        node.on_packet(STRANGER, packet(Body::Part(part)));
    }
    node.with(|_, overlay| {
        assert_eq!(overlay.counters().malformed, 1);
        assert!(overlay.is_linked(contact(1).id()));
    });
}

#[test]
fn a_greeting_must_describe_its_sender() {
    let mut node = node(true);
    let hello = wire::Hello { contact: contact(9).encode(), ..connect(&mut node, STRANGER) };
    node.on_packet(STRANGER, packet(Body::Hello(hello)));
    node.with(|_, overlay| {
        assert_eq!(overlay.counters().malformed, 1);
        assert!(!overlay.is_linked(contact(1).id()) && !overlay.is_linked(contact(9).id()));
    });
}

/// Why a joiner gives up when it is greeted so.
fn refusal(change: impl FnOnce(&mut wire::Hello)) -> String {
    let mut node = node(false);
    let mut hello = connect(&mut node, STRANGER);
    change(&mut hello);
    node.on_packet(STRANGER, packet(Body::Hello(hello)));
    let notices = node.with(|recorder, _| recorder.notices.clone());
    let [.., Notice::Refused(why), Notice::Stopped] = &notices[..] else { panic!("{notices:?}") };
    why.to_string()
}

#[test]
fn another_protocol_version_is_refused_with_both_numbers() {
    for version in [1, 99] {
        let why = refusal(|hello| hello.version = version);
        assert!(why.contains(&format!(r#"version is "2" here and "{version}" there"#)), "{why}");
    }
}

#[test]
fn a_setting_that_only_the_other_side_has_is_named() {
    let setting = wire::Setting { name: "a\n".into(), value: "1".into() };
    let why = refusal(|hello| hello.settings.push(setting));
    assert!(why.contains(r#"a\n is "unset" here and "1" there"#), "{why}");
}

#[test]
fn what_a_later_release_adds_is_not_mistaken_for_a_default() {
    let why = refusal(|hello| hello.refusal = 99);
    assert!(why.contains("a reason that this release does not know"), "{why}");

    let mut node = node(false);
    let hello = connect(&mut node, FRIEND);
    node.on_packet(FRIEND, packet(Body::Hello(hello)));
    node.flush(&mut Outbox::default());
    for (kind, answers) in [(99, 0), (wire::admission::Kind::Ask.into(), 1)] {
        let (admission, mut outbox) =
            (wire::Admission { kind, peers: Vec::new() }, Outbox::default());
        node.on_packet(FRIEND, packet(Body::Admission(admission)));
        node.flush(&mut outbox);
        assert_eq!(outbox.packets.len(), answers);
    }
}

#[test]
fn a_beacon_under_another_name_has_nobody_dialled() {
    let mut config = leaves(8);
    config.lan = true;
    let mut node = node_with(config, true);
    for (author, sender, dials) in [(0, 7, 0), (8, 7, 0), (7, 7, 1)] {
        let beacon = wire::Beacon { contact: contact(author).encode(), serial: 1, heard: vec![] };
        let (beacon, mut outbox) = (Bytes::from(beacon.encode_to_vec()), Outbox::default());
        let text = [&b"palmier beacon\xffpalmier\xff"[..], &beacon];
        let signature = palmier_overlay::driver::Keys::sign(&keys(author), &text).to_vec().into();
        let frame = packet(Body::Beacon(wire::SignedBeacon { beacon, signature }));
        let name = u128::from(contact(sender).id()).to_be_bytes();
        node.on_multicast([&name[..], &frame].concat().into());
        node.flush(&mut outbox);
        assert_eq!(outbox.dials.len(), dials, "the beacon of {author}");
        let on_the_link = |it: &Target| matches!(it, Target::Peer { scope: Scope::Link, .. });
        assert!(outbox.dials.iter().all(on_the_link));
    }
}
