//! `doctor` and `--external` behind routers.

use std::process::Command;

use super::{
    network::{Nat, Switch},
    play::{gather, play},
};
use crate::{
    admission::file,
    doctor::{answers, findings, only_problem},
    process::eventually,
};

#[test]
#[ignore = "needs root, to make network namespaces"]
fn doctor_finds_a_nat_and_dropped_udp() {
    let internet = Switch::internet();
    let (public, home) = (internet.host(), internet.home(Nat::Preserving));
    let (desk, _member) = (home.lan.host(), public.joined(""));
    let doctor = || findings(desk.simmud(&format!("doctor {}", public.bootstrap())));
    let found = doctor();
    assert_eq!((&found["role"], &found["reachable"]), (&"guest".into(), &false.into()));
    assert_eq!(answers(&found), [true, true]);

    home.drop_udp();
    let found = doctor();
    assert_eq!((answers(&found), &found["role"]), (vec![false, true], &"guest".into()));
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn doctor_tries_both_ip_versions_of_a_name() {
    let internet = Switch::internet();
    let [public, desk] = [internet.host(), internet.host()];
    desk.add_ipv6();
    let hosts = file(format!("{} world.test\n{} world.test\n", public.ip, public.add_ipv6()));
    let _member = public.joined("--listen [::]:4000");
    let doctor = |name: &str| {
        let simmud = desk.simmud(&format!("doctor --bootstrap {name}:4000"));
        // The mount is seen by this one process.
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]);
        command.arg(hosts.path()).arg(simmud.get_program()).args(simmud.get_args());
        findings(command)
    };
    let found = doctor("world.test");
    assert_eq!((answers(&found), &found["ok"]), (vec![false, false, true, true], &true.into()));
    only_problem(&doctor("misspelt.test"), "cannot look up misspelt.test");
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_forwarded_port_makes_a_member_that_others_join_through() {
    let internet = Switch::internet();
    let (public, home) = (internet.host(), internet.home(Nat::Random));
    let (desk, visitor) = (home.lan.host(), internet.host());
    let founder = public.joined("");
    let outside = format!("{}:5000", home.router.ip);
    let options = format!("--listen 0.0.0.0:4000 --external {outside} {}", public.bootstrap());
    let doctor = || findings(desk.simmud(&format!("doctor {options}")));
    assert_eq!(doctor()["reachable"], false);

    home.router.nft(&format!(
        "add rule ip router incoming iifname eth0 meta l4proto {{ tcp, udp }} th dport 5000 \
         dnat to {}:4000",
        desk.ip
    ));
    assert_eq!(doctor()["reachable"], true);
    let forwarded = desk.joined(&options);
    assert!(forwarded.address.contains(&home.router.ip), "{}", forwarded.address);
    let mut peers = [founder, forwarded, visitor.joined(&format!("--bootstrap {outside}"))];
    eventually("a ring of three", || peers.iter_mut().all(|peer| peer.neighbours() == 2));
    gather(&mut peers);
    play(&mut peers, 3);
}
