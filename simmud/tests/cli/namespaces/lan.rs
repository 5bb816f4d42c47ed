//! LAN islands, and private worlds.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    network::{Host, Nat, Switch},
    play::{FILLER, GROUP, SIZE, Talk, gather, hear_each_other, play, promptly},
};
use crate::{
    admission::{file, option},
    process::{Peer, Process, eventually},
};

/// Multicast, without mDNS.
const DATA: &str = "udp and ip multicast and not port 5353";
/// How long reliable messages have to be repaired.
const REPAIR: Duration = Duration::from_secs(30);

/// Starts a peer on each host at once, and returns when they are one world.
fn island(hosts: &[Host], options: &str) -> Vec<Peer> {
    let mut peers: Vec<_> = hosts.iter().map(|it| it.peer(&format!("--lan {options}"))).collect();
    let start = Instant::now();
    eventually("one ring", || peers.iter_mut().all(|peer| peer.neighbours() == hosts.len() - 1));
    gather(&mut peers);
    promptly("one world", start);
    peers
}

/// The packets that a host sees during `action`.
fn capture(host: &Host, filter: &str, action: impl FnOnce()) -> Vec<u8> {
    let dump = file("");
    let words = format!("tcpdump -i eth0 -n -U -Z root -w {} {filter}", dump.path().display());
    let mut tcpdump = Process::spawn(host.command(&words));
    tcpdump.await_note("listening on");
    action();
    tcpdump.signal("INT");
    tcpdump.succeeds();
    fs::read(dump).unwrap()
}

fn shows(packets: &[u8], text: &str) -> bool {
    packets.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn five_peers_without_an_uplink_or_an_address_make_one_world() {
    let lan = Switch::lan();
    let hosts = [(); 5].map(|()| lan.isolated_host());
    let mut peers = island(&hosts, "");
    play(&mut peers, 10);
    let mut said = 0;
    let multicast = capture(&hosts[0], DATA, || said = play(&mut peers, 5)).len() as u64;
    println!("{multicast} bytes of multicast while the peers said {said}");
    assert!(multicast > said / 2);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn unicast_takes_over_where_multicast_stops_arriving() {
    let lan = Switch::lan();
    let hosts = [(); 4].map(|()| lan.isolated_host());
    let mut peers = island(&hosts, "");
    play(&mut peers, 5);
    lan.machine.nft(
        "table bridge snooping {
            chain passing {
                type filter hook forward priority 0;
                ip daddr 224.0.0.0/4 udp dport != 5353 drop
                ip6 daddr ff00::/8 udp dport != 5353 drop
            }
        }",
    );
    let mut talk = Talk::new(true);
    talk.go_on(&mut peers, 4, 15);
    assert_eq!(talk.delivered(&mut peers, REPAIR), 1.0);
    play(&mut peers, 5);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_message_crosses_an_islands_uplink_once_and_survives_its_carrier() {
    let internet = Switch::internet();
    let (public, home) = (internet.host(), internet.home(Nat::Preserving));
    let mut hosts = Vec::from([(); 5].map(|()| home.lan.host()));
    let options = format!("--lan {}", public.bootstrap());
    let mut peers = vec![public.joined("")];
    let [one, five] = [&hosts[..1], &hosts[1..]].map(|newcomers| {
        peers.extend(newcomers.iter().map(|host| host.joined(&options)));
        gather(&mut peers);
        Talk::new(false).go_on(&mut peers, 1, 10);
        let (before, mut talk) = (home.router.traffic(), Talk::new(false));
        talk.go_on(&mut peers, 1, 15);
        assert!(talk.delivered(&mut peers, Duration::from_secs(5)) >= 0.99);
        home.router.traffic_since(before)
    });
    let ratio = (five[0] + five[1]) as f64 / (one[0] + one[1]) as f64;
    println!(
        "the uplink carried {one:?} bytes for one peer and {five:?} for five: {ratio:.2} times"
    );

    // The carrier is the one that sends each message on to the LAN.
    let (before, mut talk) = (Vec::from_iter(hosts.iter().map(|it| it.traffic())), Talk::new(true));
    talk.go_on(&mut peers, 1, 5);
    let carrier = (0..5).max_by_key(|&it| hosts[it].traffic_since(before[it])[1]).unwrap();
    assert!(hosts[carrier].traffic_since(before[carrier])[1] > 50 * SIZE as u64, "no carrier");
    drop((peers.remove(carrier + 1), hosts.remove(carrier)));
    talk.go_on(&mut peers, 1, 15);
    assert_eq!(talk.delivered(&mut peers, REPAIR), 1.0);
    assert!(ratio <= 1.5);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_private_island_shows_no_plain_text_and_admits_no_stranger() {
    let (lan, secret, wrong) = (Switch::lan(), file("open sesame"), file("open barley"));
    let hosts = [(); 5].map(|()| lan.isolated_host());
    let mut strangers = [(&hosts[3], String::new()), (&hosts[4], option(&wrong).join(" "))]
        .map(|(host, secret)| host.joined(&format!("--lan {secret}")));
    strangers.iter_mut().for_each(|stranger| stranger.subscribe(GROUP));
    let (mut peers, mut said) = (Vec::new(), 0);
    let everything =
        capture(&hosts[0], "", || peers = island(&hosts[..3], &option(&secret).join(" ")));
    play(&mut peers, 10);
    let multicast = capture(&hosts[3], DATA, || said = play(&mut peers, 5));
    for text in [FILLER, GROUP, "sesame"] {
        assert!(!shows(&everything, text) && !shows(&multicast, text), "{text:?} is on the wire");
    }
    for stranger in &mut strangers {
        assert_eq!(stranger.neighbours(), 0);
        assert!(stranger.drain().iter().all(|line| line["event"] != "message"));
    }
    println!("{} bytes of multicast while the peers said {said}", multicast.len());
    assert!(multicast.len() as u64 > said / 2);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_wrong_secret_or_none_is_refused_on_each_transport() {
    let internet = Switch::internet();
    let (public, home) = (internet.host(), internet.home(Nat::Preserving));
    let (friend, stranger) = (internet.host(), home.lan.host());
    let (secret, wrong) = (file("open sesame"), file("open barley"));
    let secret = option(&secret).join(" ");
    let mut peers =
        [public.joined(&secret), friend.joined(&format!("{secret} {}", public.bootstrap()))];
    gather(&mut peers);
    for transport in ["udp/4000/quic-v1", "tcp/4000"] {
        for (secret, cause) in
            [(String::new(), "no secret"), (option(&wrong).join(" "), "wrong secret")]
        {
            let options = format!("{secret} --bootstrap /ip4/{}/{transport}", public.ip);
            let start = Instant::now();
            let mut refused = stranger.peer(&options);
            refused.offer(&json!({ "id": 1, "op": "subscribe", "group": GROUP }));
            hear_each_other(&mut peers);
            refused.process.await_note(cause);
            promptly("refused", start);
            let lines: Vec<_> = refused.process.stdout.iter().collect();
            assert!(lines.iter().all(|line| line.contains(r#""ok":false"#)), "{lines:?}");
        }
    }
}
