//! Players behind home routers and firewalls.

use std::{env, time::Instant};

use serde_json::Value;

use super::{
    network::{Home, Host, Nat, Switch},
    play::{gather, hear_each_other, play, promptly},
};
use crate::process::{Peer, delivered, eventually, figure, stdout};

/// A public host and two homes, each with one computer.
struct Scene {
    internet: Switch,
    public: Host,
    homes: [Home; 2],
    desks: [Host; 2],
}

impl Scene {
    fn new(nat: Nat) -> Self {
        let internet = Switch::internet();
        let (public, homes) = (internet.host(), [nat; 2].map(|nat| internet.home(nat)));
        let desks = homes.each_ref().map(|home| home.lan.host());
        Self { internet, public, homes, desks }
    }

    /// Starts a player in each home, and returns once they play.
    fn players(&self) -> [Peer; 2] {
        let start = Instant::now();
        let mut players = self.desks.each_ref().map(|desk| desk.peer(&self.public.bootstrap()));
        gather(&mut players);
        promptly("they play", start);
        players.iter_mut().for_each(|player| assert_eq!(player.status()["role"], "guest"));
        players
    }
}

/// Plays until each has a link to the other beside those to its hosts, of which `relayed` are.
fn await_links(players: &mut [Peer; 2], relayed: u64) {
    eventually(&format!("a link between the players, and {relayed} relayed"), || {
        hear_each_other(players);
        players.iter_mut().map(Peer::status).all(|status| {
            let hosts = status["hosts"].as_array().unwrap().len() as f64;
            figure(&status, "connections") > hosts && status["relayed_links"] == relayed
        })
    });
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_hole_is_punched_through_two_port_preserving_nats() {
    let scene = Scene::new(Nat::Preserving);
    let mut member = scene.public.joined("");
    let start = Instant::now();
    let mut players = scene.players();
    assert_eq!(member.status()["guests"], 2);
    assert_eq!(players[0].status()["hosts"][0], member.id);

    await_links(&mut players, 0);
    println!("the link is direct after {:.1?}", start.elapsed());
    let before = scene.public.traffic();
    let said = play(&mut players, 10);
    let [received, _] = scene.public.traffic_since(before);
    println!("the public peer received {received} bytes while the players said {said}");
    assert!(received < said / 4);
}

/// `RELAY_SECONDS` shortens it. A stock relay would end the circuit at 2 minutes or 128 KiB.
#[test]
#[ignore = "needs root, to make network namespaces"]
fn players_behind_random_nats_play_through_a_relay_for_five_minutes() {
    let seconds = env::var("RELAY_SECONDS").map_or(300, |text| text.parse().unwrap());
    let scene = Scene::new(Nat::Random);
    let _relay = scene.public.joined("");
    let mut players = scene.players();
    await_links(&mut players, 1);

    let before = scene.public.traffic();
    let said = play(&mut players, seconds);
    let [_, sent] = scene.public.traffic_since(before);
    println!("in {seconds} s the relay sent {sent} bytes while the players said {said}");
    assert!(sent > said);
    players.iter_mut().for_each(|player| assert_eq!(player.status()["relayed_links"], 1));
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn play_resumes_when_the_public_peer_in_use_is_killed() {
    let scene = Scene::new(Nat::Random);
    let second = scene.internet.host();
    let mut members = vec![scene.public.joined(""), second.joined(&scene.public.bootstrap())];
    eventually("two members", || members[0].neighbours() == 1);
    let mut players = scene.players();
    await_links(&mut players, 1);

    let before = [scene.public.traffic(), second.traffic()];
    play(&mut players, 5);
    let busier = second.traffic_since(before[1]) > scene.public.traffic_since(before[0]);
    drop(members.remove(busier.into()));
    let killed = Instant::now();
    hear_each_other(&mut players);
    promptly("play resumes", killed);
    await_links(&mut players, 1);
    play(&mut players, 10);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn play_goes_on_when_the_only_relay_restarts() {
    let scene = Scene::new(Nat::Random);
    let folder = tempfile::tempdir().unwrap();
    let with_its_key = format!("--data-dir {}", folder.path().display());
    let mut relay = scene.public.joined(&with_its_key);
    let mut players = scene.players();
    for (how, options) in [("with its key", with_its_key.as_str()), ("with a new key", "")] {
        await_links(&mut players, 1);
        drop(relay);
        let killed = Instant::now();
        relay = scene.public.joined(options);
        hear_each_other(&mut players);
        println!("play resumes {:.1?} after a restart {how}", killed.elapsed());
        await_links(&mut players, 1);
        play(&mut players, 15);
    }
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn tcp_takes_over_where_udp_is_dropped() {
    let scene = Scene::new(Nat::Preserving);
    scene.homes.iter().for_each(Home::drop_udp);
    let _member = scene.public.joined("");
    play(&mut scene.players(), 15);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_peer_that_only_tcp_reaches_is_a_member() {
    let internet = Switch::internet();
    let [first, second] = [internet.host(), internet.host()];
    second.nft(
        "table inet office {
            chain input { type filter hook input priority 0; meta l4proto udp drop; }
        }",
    );
    let mut peers = [first.joined(""), second.joined(&first.bootstrap())];
    eventually("a ring of two", || peers.iter_mut().all(|peer| peer.neighbours() == 1));
    gather(&mut peers);
    play(&mut peers, 3);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn members_and_guests_play_over_ipv6_alone() {
    let internet = Switch::internet();
    let hosts = [(); 4].map(|()| internet.host());
    let ips = hosts.each_ref().map(Host::add_ipv6);
    hosts.iter().for_each(|host| host.ip(&format!("address del {}/24 dev eth0", host.ip)));
    hosts[2..].iter().for_each(Host::raise_firewall);
    let mut peers = vec![hosts[0].joined("")];
    let start = Instant::now();
    peers
        .extend(hosts[1..].iter().map(|host| host.peer(&format!("--bootstrap [{}]:4000", ips[0]))));
    gather(&mut peers);
    promptly("they play", start);
    eventually("two members and two guests", || {
        let roles = peers.iter_mut().map(|peer| peer.status()["role"].take());
        roles.eq(["member", "member", "guest", "guest"])
    });
    play(&mut peers, 5);
}

/// `GUESTS` changes their number.
#[test]
#[ignore = "needs root, to make network namespaces"]
fn one_member_serves_many_guests_behind_one_nat() {
    let guests: u32 = env::var("GUESTS").map_or(24, |text| text.parse().unwrap());
    let scene = Scene::new(Nat::Preserving);
    let mut member = scene.public.joined("");
    let play = format!("--count {guests} --regions {} --warmup 5s --duration 15s", guests / 4);
    let mut bots =
        scene.desks[0].simmud(&format!("bot --json {play} {}", scene.public.bootstrap()));
    let bots = std::thread::spawn(move || stdout(bots.output().unwrap()));
    let mut most = 0.0;
    while !bots.is_finished() {
        most = figure(&member.status(), "guests").max(most);
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    let report: Value = serde_json::from_str(&bots.join().unwrap()).unwrap();
    println!("{most} guests; {}; latency {}", report["delivery"], report["latency_ms"]);
    assert_eq!(most, f64::from(guests));
    assert!(delivered(&report) >= 0.99);
}
