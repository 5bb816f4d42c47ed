//! Peers whose uplink the kernel shapes.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{
    network::{Nat, Switch},
    play::{Talk, gather, hear_each_other, play},
};
use crate::process::{Peer, eventually};

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_large_write_crosses_a_thin_link_over_tcp_and_over_quic() {
    for udp in [false, true] {
        let internet = Switch::internet();
        let (public, home) = (internet.host(), internet.home(Nat::Preserving));
        if !udp {
            home.drop_udp();
        }
        home.router.shape(256);
        let (desk, mut member) = (home.lan.host(), public.joined(""));
        let mut writer = desk.joined(&public.bootstrap());
        let (value, before, start) = ("v".repeat(60_000), desk.traffic(), Instant::now());
        writer.demand(json!({ "op": "put", "group": "g", "object": "o", "value": value }));
        let [_, sent] = desk.traffic_since(before);
        println!("written after {:.1?} and {sent} bytes, with UDP: {udp}", start.elapsed());
        assert_eq!(
            member.demand(json!({ "op": "get", "group": "g", "object": "o" }))["value"],
            value
        );
        assert!(writer.drain().iter().all(|line| line["event"] != "offline"));
    }
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_thin_member_finds_its_limit_and_gives_its_keys_to_the_others() {
    let internet = Switch::internet();
    let hosts = [(); 8].map(|()| internet.host());
    hosts[0].shape(256);
    let mut peers = vec![hosts[0].joined("")];
    peers.extend(hosts[1..].iter().map(|host| host.joined(&hosts[0].bootstrap())));
    gather(&mut peers);
    // Each message is a burst that overflows the queue, which then drains before the next.
    eventually("what the thin peer says arrives", || {
        let mut talk = Talk::new(false);
        talk.go_on(&mut peers, 1, 2);
        talk.delivered(&mut peers, Duration::from_secs(1)) >= 0.99
    });
    let save = json!({ "op": "put", "group": "g", "object": "o", "value": "v".repeat(30_000) });
    eventually("the thin peer is a guest", || {
        peers[0].demand(save.clone());
        peers[0].status()["role"] == "guest"
    });
    hear_each_other(&mut peers[1..]);
    play(&mut peers[1..], 5);
    assert!(peers[1..].iter_mut().map(Peer::status).all(|status| status["role"] == "member"));
}
