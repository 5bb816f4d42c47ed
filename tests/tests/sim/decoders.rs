//! Bytes from a peer never make a node panic, nor harm its other links.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Class, ConnectionId, Contact, Lane, LinkEvent, Node, Notice, Origin, Parcel, Target, Time,
    Transport,
};
use palmier_proto::overlay::{self as wire, Frame, frame::Body, routed};
use proptest::{collection::vec, option, prelude::*, sample::Index};
use prost::Message;

use crate::{
    ring::{Recorder, leaves},
    routing::seeded,
};

const STRANGER: ConnectionId = ConnectionId(0);
const FRIEND: ConnectionId = ConnectionId(1);

#[derive(Default)]
struct Outbox(VecDeque<Bytes>);

impl Transport for Outbox {
    fn dial(&mut self, _: Target) {}

    fn close(&mut self, _: ConnectionId) {}

    fn is_writable(&mut self, _: ConnectionId, _: Lane) -> bool {
        true
    }

    fn send(&mut self, _: ConnectionId, _: Lane, packet: Bytes) {
        self.0.push_back(packet);
    }
}

fn contact(name: u8) -> Contact {
    Contact::new(&[name], 1, std::iter::empty())
}

fn packet(body: Body) -> Bytes {
    Frame { protocol: 0, body: Some(body) }.encode_length_delimited_to_vec().into()
}

fn node(founder: bool) -> Node<Recorder> {
    let bootstrap = if founder { Vec::new() } else { vec!["there".into()] };
    let origin = Origin { contact: contact(0), bootstrap, known: Vec::new(), seed: 1 };
    let mut config = leaves(8);
    config.proximity = true;
    Node::new(config, origin, Recorder::default(), Time::ZERO)
}

/// Opens a connection, and returns a greeting for it that the node would accept.
fn connect(node: &mut Node<Recorder>, connection: ConnectionId) -> wire::Hello {
    let (peer, mut outbox) = (contact(1 + connection.0 as u8), Outbox::default());
    node.flush(&mut Outbox::default());
    node.on_link(LinkEvent::Up {
        connection,
        peer: peer.id(),
        bootstrap: (connection == STRANGER).then_some(0),
        round_trip: None,
        datagram_size: 1000,
    });
    node.flush(&mut outbox);
    let frame = Frame::decode_length_delimited(outbox.0[0].clone()).unwrap();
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
    prop_oneof![0u32..7, any::<u32>(), Just(u32::MAX)]
}

fn any_routed() -> impl Strategy<Value = wire::Routed> {
    let seek = |(contact, newcomer)| routed::Body::Seek(wire::Seek { contact, newcomer });
    let join = |(contact, member)| routed::Body::Join(wire::Join { contact, member });
    let body = prop_oneof![
        any_bytes().prop_map(routed::Body::Payload),
        (any_contact(), any::<bool>()).prop_map(seek),
        (any_contact(), any::<bool>()).prop_map(join),
    ];
    let id = || option::weighted(0.9, any_id());
    (id(), id(), any_number(), option::weighted(0.9, body)).prop_map(|(key, origin, hops, body)| {
        wire::Routed { key, origin, hops, body, ..Default::default() }
    })
}

fn any_body() -> impl Strategy<Value = Body> {
    let ids = || vec(any_id(), 0..12);
    let neighbours = (any::<[bool; 2]>(), ids(), vec(any_contact(), 0..12), ids()).prop_map(
        |([ask, in_return], known, contacts, dead)| {
            Body::Neighbours(wire::Neighbours { ask, known, contacts, dead, in_return })
        },
    );
    let wait = (option::of(any_id()), ids()).prop_map(|(peer, names)| wire::Wait { peer, names });
    let entry = (any_contact(), any_number())
        .prop_map(|(contact, round_trip_micros)| wire::Entry { contact, round_trip_micros });
    prop_oneof![
        3 => neighbours,
        3 => any_routed().prop_map(Body::Routed),
        1 => any_bytes().prop_map(Body::Direct),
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

#[test]
fn another_protocol_version_is_refused_with_both_numbers() {
    let mut node = node(false);
    let hello = connect(&mut node, STRANGER);
    let expected = format!(r#"protocol version is "{}" here and "99" there"#, hello.version);
    node.on_packet(STRANGER, packet(Body::Hello(wire::Hello { version: 99, ..hello })));
    let notices = node.with(|recorder, _| recorder.notices.clone());
    let [.., Notice::Refused(why), Notice::Stopped] = &notices[..] else { panic!("{notices:?}") };
    assert!(why.to_string().contains(&expected), "{why}");
}
