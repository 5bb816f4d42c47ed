//! A world that is founded at home, behind a router that runs miniupnpd.

use std::{fs, time::Instant};

use palmier::Invitation;
use serde_json::json;
use tempfile::TempDir;

use super::{
    network::{Home, Host, Nat, Switch},
    play::{gather, play, promptly},
};
use crate::{
    admission::file,
    process::{Peer, Process, eventually},
};

#[derive(Clone, Copy)]
enum Speaks {
    Pcp,
    NatPmp,
    Upnp,
}

/// Two homes and no public peer. The routers draw random ports, so only a mapping lets anybody in.
struct Scene {
    daemon: Option<Process>,
    folder: TempDir,
    internet: Switch,
    homes: [Home; 2],
    desks: [Host; 2],
}

impl Scene {
    fn new(speaks: Speaks) -> Self {
        let internet = Switch::internet_that_routers_believe();
        let homes = [(); 2].map(|()| internet.home(Nat::Random));
        let desks = homes.each_ref().map(|home| home.lan.host());
        let (folder, router) = (tempfile::tempdir().unwrap(), &homes[0].router);
        router.nft("add rule inet firewall input iifname lan accept");
        // The first byte is the version, which is 0 in NAT-PMP and 2 in PCP.
        let (upnp, deaf_to) = match speaks {
            Speaks::Pcp => ("no", "@th,64,8 0"),
            Speaks::NatPmp => ("no", "@th,64,8 2"),
            Speaks::Upnp => ("yes", ""),
        };
        router.nft(&format!("insert rule inet firewall input udp dport 5351 {deaf_to} drop"));
        let settings = format!(
            "ext_ifname=eth0\nlistening_ip=lan\nenable_natpmp=yes\nenable_upnp={upnp}\n\
             secure_mode=yes\nipv6_disable=yes\nuuid=00000000-0000-0000-0000-000000000001\n"
        );
        fs::write(folder.path().join("settings"), settings).unwrap();
        let mut scene = Self { daemon: None, folder, internet, homes, desks };
        scene.boot_router();
        scene
    }

    /// It forgets all mappings.
    fn boot_router(&mut self) {
        self.daemon = None;
        let (router, folder) = (&self.homes[0].router, self.folder.path().display());
        router.nft(
            "table inet filter
            delete table inet filter
            table inet filter {
                chain miniupnpd {}
                chain prerouting_miniupnpd {}
                chain postrouting_miniupnpd {}
                chain incoming { type nat hook prerouting priority -110; jump prerouting_miniupnpd; }
            }",
        );
        let words = format!("miniupnpd -d -f {folder}/settings -P {folder}/pid");
        let daemon = Process::spawn(router.command(&words));
        daemon.await_note("Listening for NAT-PMP");
        self.daemon = Some(daemon);
    }

    /// By the router's own rules.
    fn mappings(&self) -> usize {
        let mut list =
            self.homes[0].router.command("nft list chain inet filter prerouting_miniupnpd");
        String::from_utf8(list.output().unwrap().stdout).unwrap().matches("dnat").count()
    }

    /// Has the other home join with nothing but the invitation, and play.
    fn visit(&self, host: Peer, invitation: &Invitation) -> [Peer; 2] {
        let start = Instant::now();
        let mut players = [host, self.desks[1].joined(&format!("--bootstrap {invitation}"))];
        gather(&mut players);
        promptly("they play", start);
        play(&mut players, 3);
        players
    }
}

/// Waits for one that leads to this address first.
fn invitation_to(peer: &mut Peer, ip: &str) -> Invitation {
    let mut found = None;
    eventually(&format!("an invitation to {ip}"), || {
        let reply = peer.ask(json!({ "op": "invite" }));
        found = reply["invitation"].as_str().map(|text| text.parse::<Invitation>().unwrap());
        found.as_ref().is_some_and(|it| it.peers()[0].ip().to_string() == ip)
    });
    found.unwrap()
}

fn a_mapping_is_made_kept_moved_and_removed(speaks: Speaks) {
    let (mut scene, secret) = (Scene::new(speaks), file("between friends"));
    let options = format!("--upnp --world cellar --secret-file {}", secret.path().display());
    let start = Instant::now();
    let mut host = scene.desks[0].joined(&options);
    // The very first invitation has the outer address.
    let mut first = json!(null);
    eventually("an invitation", || {
        first = host.ask(json!({ "op": "invite" }));
        first["ok"] == true
    });
    promptly("the host can invite", start);
    assert_eq!((&first["public"], scene.mappings()), (&json!(true), 2));
    let invitation = first["invitation"].as_str().unwrap().parse().unwrap();
    println!("{invitation}");
    let [host, mut friend] = scene.visit(host, &invitation);
    assert_eq!(friend.status()["role"], "guest");
    // A guest invites to its host.
    let passed_on = invitation_to(&mut friend, &scene.homes[0].router.ip);
    assert_eq!((passed_on.world(), passed_on.secret()), ("cellar", invitation.secret()));
    friend.leave();

    scene.boot_router();
    eventually("the mappings are renewed", || scene.mappings() == 2);
    let [mut host, friend] = scene.visit(host, &invitation);
    friend.leave();

    scene.internet.renumber(&mut scene.homes[0].router);
    let invitation = invitation_to(&mut host, &scene.homes[0].router.ip);
    let [host, friend] = scene.visit(host, &invitation);
    friend.leave();

    assert_eq!(scene.mappings(), 2);
    host.leave();
    assert_eq!(scene.mappings(), 0);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn friends_play_through_a_port_that_pcp_has_mapped() {
    a_mapping_is_made_kept_moved_and_removed(Speaks::Pcp);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn friends_play_through_a_port_that_nat_pmp_has_mapped() {
    a_mapping_is_made_kept_moved_and_removed(Speaks::NatPmp);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn friends_play_through_a_port_that_upnp_has_mapped() {
    a_mapping_is_made_kept_moved_and_removed(Speaks::Upnp);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn two_hosts_in_one_home_get_a_port_each() {
    for speaks in [Speaks::Pcp, Speaks::NatPmp, Speaks::Upnp] {
        let scene = Scene::new(speaks);
        let (sibling, outer) = (scene.homes[0].lan.host(), &scene.homes[0].router.ip);
        let hosts = [(&scene.desks[0], "one"), (&sibling, "other")].map(|(desk, world)| {
            let mut host = desk.joined(&format!("--upnp --world {world}"));
            (invitation_to(&mut host, outer), host)
        });
        assert_eq!(scene.mappings(), 4);
        for (invitation, host) in hosts {
            for player in scene.visit(host, &invitation) {
                player.leave();
            }
        }
        assert_eq!(scene.mappings(), 0);
    }
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_joiner_with_a_mapped_port_becomes_a_member() {
    let scene = Scene::new(Speaks::Upnp);
    let public = scene.internet.host();
    // Another program has the outer port that the joiner would want.
    let sibling = scene.homes[0].lan.host();
    let mut other = sibling.joined("--upnp --world other");
    invitation_to(&mut other, &scene.homes[0].router.ip);
    let founder = public.joined("");
    let options = format!("--upnp --listen 0.0.0.0:4000 {}", public.bootstrap());
    let mut joiner = scene.desks[0].joined(&options);
    eventually("it is a member", || joiner.status()["role"] == "member");
    let invitation = invitation_to(&mut joiner, &scene.homes[0].router.ip);
    founder.leave();
    scene.visit(joiner, &invitation);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_host_is_told_when_its_router_maps_nothing_and_asks_on() {
    let mut scene = Scene::new(Speaks::Pcp);
    scene.daemon = None;
    let mut host = scene.desks[0].joined("--upnp --invite");
    host.process.await_note("the router forwards no port");
    host.process.await_note("invite on this LAN only");
    let invitation = invitation_to(&mut host, &scene.desks[0].ip);
    assert!(!invitation.is_public());
    scene.homes[0].lan.host().joined(&format!("--bootstrap {invitation}")).leave();

    scene.boot_router();
    let invitation = host.process.noted("invite with: --bootstrap ").parse().unwrap();
    scene.visit(host, &invitation);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_router_is_found_that_hears_only_searches_by_multicast() {
    let scene = Scene::new(Speaks::Upnp);
    let router = &scene.homes[0].router;
    router.nft("insert rule inet firewall input ip daddr 192.168.1.1 udp dport 1900 drop");
    invitation_to(&mut scene.desks[0].joined("--upnp"), &router.ip);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn nothing_is_mapped_unasked() {
    let scene = Scene::new(Speaks::Pcp);
    let mut host = scene.desks[0].joined("");
    assert_eq!(host.demand(json!({ "op": "invite" }))["public"], false);
    assert_eq!(scene.mappings(), 0);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn containers_and_vpns_do_not_crowd_out_a_public_ipv6_address() {
    let internet = Switch::internet();
    let [crowded, friend] = [(); 2].map(|()| internet.isolated_host());
    for number in 0..8 {
        crowded.ip(&format!(
            "link add name docker{number} up type veth peer name tun{number}
             link set tun{number} up
             address add 172.{}.0.1/16 dev docker{number}
             address add 100.64.{number}.1/24 dev tun{number}
             address add fd00:{number}::1/64 dev tun{number} nodad",
            17 + number
        ));
    }
    crowded.ip(&format!("address del {}/24 dev eth0", crowded.ip));
    crowded.ip("route add default dev tun7");
    let (public, _) = (crowded.add_ipv6(), friend.add_ipv6());
    let mut host = crowded.joined("");
    let invitation = invitation_to(&mut host, &public);
    gather(&mut [host, friend.joined(&format!("--bootstrap {invitation}"))]);
}
