//! Starting and stopping, in and out of a runtime.

use std::{
    net::{SocketAddr, TcpListener, UdpSocket},
    time::Duration,
};

use palmier_overlay::{Class, Notice, net::Identity};
use tokio::runtime::Builder;

use crate::support::*;

fn is_free(socket: SocketAddr) -> bool {
    UdpSocket::bind(socket).is_ok() && TcpListener::bind(socket).is_ok()
}

#[test]
fn a_drop_frees_the_port_at_once() {
    for listen in [QUIC, TCP] {
        let (founder, _joiner) = Player::pair(listen);
        let same = address(listen).with_port(founder.0.port()).to_string();
        drop(founder);
        Player::found(&same);
    }
}

#[test]
fn a_peer_that_has_left_frees_its_port_and_is_forgotten() {
    let (founder, joiner) = Player::pair(BOTH);
    assert!(!is_free(joiner.socket()));
    joiner.0.handle().leave();
    until("the port is free", || is_free(joiner.socket()));
    assert!(joiner.was_told(&Notice::Stopped));
    assert!(founder.was_told(&Notice::Leaving(joiner.id())));
}

#[test]
fn peers_live_in_either_kind_of_runtime() {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        builder.enable_all().build().unwrap().block_on(async {
            let founder = Player::start(listening(BOTH));
            let joiner = Player::start(listening(BOTH).bootstrap(founder.socket().into()));
            let joined = async {
                while !joiner.was_told(&Notice::Joined) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            tokio::time::timeout(PATIENCE, joined).await.unwrap();
            let socket = joiner.socket();
            drop(joiner);
            assert!(is_free(socket));
        });
    }
}

#[test]
fn a_peer_stops_with_its_runtime() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let player = runtime.block_on(async { Player::start(listening(BOTH)) });
    drop(runtime);
    assert!(player.was_told(&Notice::Stopped));
    assert!(is_free(player.socket()));
}

#[test]
fn a_halt_is_silent() {
    let (founder, joiner) = Player::pair(QUIC);
    assert_can_talk(&founder, &joiner);
    joiner.0.handle().halt();
    until("it is lost", || founder.was_told(&Notice::Lost(joiner.id())));
    // A closed connection is lost at once. Only silence is suspected first.
    assert!(founder.was_told(&Notice::Suspected(joiner.id())));
}

#[test]
fn a_peer_restarted_with_its_key_talks_both_ways() {
    for listen in [QUIC, TCP] {
        let (founder, identity) = (Player::found(listen), Identity::generate());
        let options = listening(listen).identity(identity);
        let before = Player::start(options.clone().bootstrap(address(&founder.address()))).joined();
        assert_can_talk(&founder, &before);
        let (port, known) = (before.0.port(), before.view(|overlay| overlay.known_peers()));
        drop(before);

        let after = Player::start(options.preferred_port(port).known(known)).joined();
        after.send(&founder, "back", Class::Reliable);
        assert_eq!(founder.receive(1), ["back"]);
        assert_can_talk(&founder, &after);
        until("they are neighbours", || {
            founder.leaves() == [after.id()] && after.leaves() == [founder.id()]
        });
    }
}
