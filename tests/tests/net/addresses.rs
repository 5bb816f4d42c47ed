//! Addresses: how they are written, bound and advertised.

use std::net::UdpSocket;

use palmier_overlay::{
    Config,
    net::{self, Address, Identity, Options},
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::support::*;

fn start_error(options: Options) -> String {
    net::start(Config::default(), options, Mailbox::default()).err().unwrap().to_string()
}

#[test]
fn every_form_of_address_joins() {
    let founder = Player::found(BOTH);
    let (port, id) = (founder.0.port(), founder.0.peer_id());
    for form in [
        format!("127.0.0.1:{port}"),
        format!(" LocalHost:{port}\n"),
        format!("/ip4/127.0.0.1/udp/{port}/quic-v1"),
        format!("/ip4/127.0.0.1/udp/{port}/quic-v1/p2p/{id}"),
        format!("/ip4/127.0.0.1/tcp/{port}/"),
        format!("/ip4/127.0.0.1/tcp/{port}/p2p/{id}"),
        format!("/dns/localhost/udp/{port}/quic-v1"),
        format!("/dns4/localhost/tcp/{port}/p2p/{id}"),
    ] {
        let joiner = Player::start(Options::new().bootstrap(address(&form))).joined();
        assert_can_talk(&founder, &joiner);
        assert!(joiner.0.addresses().iter().all(|own| address(own).is_loopback()), "{form}");
        joiner.0.handle().leave();
        until("it has left", || founder.leaves().is_empty());
    }
}

#[test]
fn peers_on_ipv4_and_ipv6_reach_each_other() {
    if UdpSocket::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6");
    }
    let founder = Player::found("[::1]:0");
    let first = Player::join(QUIC, &format!("[::1]:{}", founder.0.port()));
    let second = Player::join("/ip6/::1/tcp/0", &first.address());
    assert_can_talk(&founder, &first);
    assert_can_talk(&founder, &second);
}

#[test]
fn a_wrong_peer_id_is_refused_with_both_ids() {
    let (founder, other) = (Player::found(BOTH), Player::found(BOTH));
    for right in founder.0.addresses() {
        let wrong = right.replace(&founder.0.peer_id(), &other.0.peer_id());
        let reason = Player::start(Options::new().bootstrap(address(&wrong))).refusal();
        let (found, named) = (founder.0.peer_id(), other.0.peer_id());
        assert!(reason.contains(&format!("is {found}, but the address names {named}")), "{reason}");
    }
}

#[test]
fn a_bad_address_is_told_its_fault() {
    for (text, cause) in [
        ("", "no port"),
        ("example.org", "no port"),
        ("[::1]", "no port"),
        (":4000", "no host"),
        ("example.org:http", "0 to 65535"),
        ("example.org:65536", "0 to 65535"),
        ("256.0.0.1:4000", "0 to 255"),
        ("::1:4000", "brackets"),
        ("[example]:4000", "brackets"),
        ("udp://example.org:4000", "scheme"),
        ("two words:4000", "host name"),
        ("/ip4/127.0.0.1", "/tcp/PORT"),
        ("/ip4/127.0.0.1/udp/4000", "quic-v1"),
        ("/ip4/127.0.0.1/tcp/4000/ws", "/tcp/PORT"),
        ("/tcp/4000", "begin with /ip4"),
        ("/", "begin with /ip4"),
        ("/ip4/127.0.0.1/tcp/4000/p2p/nobody", "malformed"),
        ("/\u{1b}[2J", "malformed"),
        (&"a".repeat(100_000), "longer than"),
    ] {
        let error = text.parse::<Address>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(error.len() < 400 && !error.contains(char::is_control), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn an_address_reads_back_as_it_prints(
        text in "(/(ip4|ip6|dns|dns4|dns6)/)?(10.0.0.1|::1|\\[::1\\]|[a-cA.]{0,4}|\\PC{0,3})\
                 (:|/tcp/|/udp/)[0-9]{0,5}(/quic-v1)?"
    ) {
        if let Ok(parsed) = text.parse::<Address>() {
            prop_assert_eq!(address(&parsed.to_string()), parsed);
        }
    }
}

#[test]
fn wildcards_and_port_zero_are_never_advertised() {
    let founder = Player::found("0.0.0.0:0");
    assert_ne!(founder.0.port(), 0);
    for advertised in founder.0.addresses() {
        assert!(!advertised.contains("/0.0.0.0/"), "{advertised}");
        assert_eq!(address(&advertised).port(), founder.0.port());
    }
    assert_can_talk(&founder, &Player::join(BOTH, &founder.address()));
}

#[test]
fn wildcards_and_port_zero_are_no_bootstrap_addresses() {
    for useless in ["0.0.0.0:4000", "[::]:4000", "127.0.0.1:0"] {
        let error = start_error(listening(BOTH).bootstrap(address(useless)));
        assert!(error.contains(useless) && error.contains("only for listening"), "{error}");
    }
}

#[test]
fn an_external_address_is_advertised_first() {
    let outside = DeadPort::new().socket;
    let founder = Player::start(listening(BOTH).external(outside.into())).joined();
    let (port, id, addresses) = (outside.port(), founder.0.peer_id(), founder.0.addresses());
    assert_eq!(addresses[0], format!("/ip4/127.0.0.1/udp/{port}/quic-v1/p2p/{id}"));
    assert_eq!(addresses[1], format!("/ip4/127.0.0.1/tcp/{port}/p2p/{id}"));
    assert_can_talk(&founder, &Player::join(BOTH, &addresses[2]));
}

#[test]
fn an_external_address_must_be_one_that_can_be_dialled() {
    for useless in ["0.0.0.0:4000", "127.0.0.1:0", "224.0.0.1:4000"] {
        let error = start_error(listening(BOTH).external(address(useless)));
        assert!(error.starts_with(&format!("cannot advertise {useless}: ")), "{error}");
    }
}

#[test]
fn a_port_in_use_is_an_error_for_either_protocol() {
    for listen in [QUIC, TCP] {
        let holder = Player::found(listen);
        for wanted in [listen, BOTH] {
            let wanted = address(wanted).with_port(holder.0.port());
            let error = start_error(Options::new().listen(wanted.clone()));
            assert!(error.starts_with(&format!("cannot listen on {wanted}: ")), "{error}");
        }
    }
}

#[test]
fn a_preferred_port_is_taken_if_it_is_free() {
    let port = DeadPort::new().socket.port();
    let first = Player::start(listening(BOTH).preferred_port(port));
    let second = Player::start(listening(BOTH).preferred_port(port));
    assert_eq!(first.0.port(), port);
    assert_ne!(second.0.port(), port);
}

#[test]
fn an_identity_is_its_secret() {
    let identity = Identity::generate();
    let restored = Identity::from_secret(identity.to_secret());
    assert_eq!(Player::start(listening(BOTH).identity(restored)).id(), identity.id());
    assert_ne!(Identity::generate().id(), identity.id());
}
