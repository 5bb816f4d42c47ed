//! Who may be dialled at local addresses. The node has no sockets, and its dials are only read.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{
    Config, Contact, Time,
    driver::{ConnectionId, Node, Origin, Scope, Target},
};
use palmier_proto::overlay::{Frame, Hello, Locality, Neighbours, frame::Body};

use crate::{
    decoders::{Outbox, connect_within, keys, node, packet},
    ring::Recorder,
};

const LOOPBACK: [u8; 4] = [127, 0, 0, 1];
const GLOBAL: [u8; 4] = [192, 0, 2, 7];

fn at(name: u8, ip: [u8; 4]) -> Contact {
    Contact::new(&keys(name), 1, &[[&[0x04][..], &ip, &[0x06, 0, 9]].concat().into()])
}

/// Links the peer with this name, which names only loopback.
fn link(node: &mut Node<Recorder>, name: u8, scope: Scope) -> ConnectionId {
    let connection = ConnectionId(u32::from(name) - 1);
    let contact = at(name, LOOPBACK).encode();
    let hello = Hello { contact, ..connect_within(node, connection, scope) };
    node.on_packet(connection, packet(Body::Hello(hello)));
    connection
}

fn flush(node: &mut Node<Recorder>) -> Outbox {
    let mut outbox = Outbox::default();
    node.flush(&mut outbox);
    outbox
}

fn scopes(node: &mut Node<Recorder>) -> Vec<Scope> {
    let scope = |target| if let Target::Peer { scope, .. } = target { Some(scope) } else { None };
    flush(node).dials.into_iter().filter_map(scope).collect()
}

/// How near a peer is taken to be that another has spoken of.
fn rumour(node: &mut Node<Recorder>, from: ConnectionId, name: u8) -> Vec<Scope> {
    let contacts = vec![at(name, LOOPBACK).encode()];
    node.on_packet(from, packet(Body::Neighbours(Neighbours { contacts, ..Default::default() })));
    scopes(node)
}

fn vouch(name: u8) -> Bytes {
    packet(Body::Locality(Locality { global: true, here: vec![at(name, LOOPBACK).id().into()] }))
}

#[test]
fn a_peer_that_is_heard_of_is_no_nearer_than_the_world_reaches() {
    for extent in [Scope::Machine, Scope::Link, Scope::Global] {
        let mut node = node(true);
        let (near, other) = (link(&mut node, 2, Scope::Machine), link(&mut node, 3, extent));
        assert_eq!(rumour(&mut node, near, 8), [extent]);
        assert_eq!(rumour(&mut node, other, 9), [extent]);
    }
}

#[test]
fn only_a_peer_on_this_machine_can_say_who_else_is() {
    for scope in [Scope::Machine, Scope::Link, Scope::Global] {
        let mut node = node(true);
        let from = link(&mut node, 2, scope);
        node.on_packet(from, vouch(8));
        let vouched = if scope == Scope::Machine { scope } else { Scope::Global };
        assert_eq!(rumour(&mut node, from, 8), [vouched]);
        assert_eq!(rumour(&mut node, from, 9), [Scope::Global]);
    }
}

#[test]
fn the_peers_of_a_machine_are_told_of_a_far_one() {
    let mut node = node(true);
    let near = link(&mut node, 2, Scope::Machine);
    link(&mut node, 3, Scope::Global);
    let mut said = Vec::new();
    for (connection, mut bytes) in flush(&mut node).packets {
        while let Ok(frame) = Frame::decode_length_delimited(&mut bytes) {
            if let Some(Body::Locality(vicinity)) = frame.body {
                said.push((connection, packet(Body::Locality(vicinity))));
            }
        }
    }
    assert_eq!(said, [(near, vouch(2))]);
}

#[test]
fn a_restart_brings_no_far_peer_nearer() {
    let mut node = node(true);
    for (name, scope) in [(2, Scope::Machine), (3, Scope::Global)] {
        let connection = link(&mut node, name, scope);
        node.on_packet(connection, packet(Body::Neighbours(Neighbours::default())));
    }
    let mut known = node.with(|_, overlay| overlay.known_peers());
    assert_eq!(known, [at(2, LOOPBACK)]);

    known.push(at(4, GLOBAL));
    let (keys, addresses, bootstrap) = (Arc::new(keys(0)), Vec::new(), Vec::new());
    let origin = Origin { keys, incarnation: 2, addresses, bootstrap, known, seed: 1 };
    let mut node = Node::new(Config::default(), origin, Recorder::default(), Time::ZERO);
    assert_eq!(scopes(&mut node), [Scope::Machine, Scope::Global]);
}
