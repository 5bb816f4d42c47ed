//! Finding a world through bootstrap addresses.

use palmier_overlay::{Config, Notice, net::Options};

use crate::support::*;

fn until_one_ring(players: &[Player]) {
    let knows_all = |player: &Player| {
        let leaves = player.leaves();
        players.iter().all(|other| other.id() == player.id() || leaves.contains(&other.id()))
    };
    until("all know each other", || players.iter().all(knows_all));
}

#[test]
fn a_joiner_says_why_it_waits_and_joins_once_its_bootstrap_is_up() {
    let dead = DeadPort::new();
    let socket = dead.socket;
    let joiner = Player::start(Options::new().bootstrap(socket.into()));
    until("it says something", || !joiner.notices().is_empty());
    let [Notice::Waiting(obstacle)] = &joiner.notices()[..] else { panic!("it does not wait") };
    let reason = obstacle.to_string();
    assert!(reason.contains(&socket.to_string()) && reason.contains("refused"), "{reason}");

    drop(dead);
    let founder = Player::found(&socket.to_string());
    assert_eq!(joiner.joined().leaves(), [founder.id()]);
}

#[test]
fn a_dead_address_does_not_hold_up_a_live_one() {
    let (dead, founder) = (DeadPort::new(), Player::found(BOTH));
    let options = Options::new().bootstrap(dead.socket.into()).bootstrap(founder.socket().into());
    assert_eq!(Player::start(options).joined().leaves(), [founder.id()]);
}

#[test]
fn peers_that_share_one_list_skip_themselves_and_found_one_world() {
    let ports = [(); 3].map(|()| DeadPort::new());
    let list = ports.iter().fold(Options::new(), |list, port| list.bootstrap(port.socket.into()));
    let players = ports.map(|port| {
        let options = list.clone().listen(port.socket.into());
        drop(port);
        Player::start(options)
    });
    until_one_ring(&players.map(Player::joined));
}

#[test]
fn peers_that_start_at_once_form_one_ring() {
    let mut players = vec![Player::found(BOTH)];
    let bootstrap = address(&players[0].address());
    let start = |listen| Player::start(listening(listen).bootstrap(bootstrap.clone()));
    players.extend([BOTH, QUIC, TCP].into_iter().cycle().take(12).map(start));
    until_one_ring(&players);
}

#[test]
fn nothing_depends_on_the_founder() {
    let (founder, second) = Player::pair(BOTH);
    let third = Player::join(BOTH, &founder.address());
    let gone = founder.id();
    drop(founder);
    let fourth = Player::join(BOTH, &second.address());
    assert_can_talk(&third, &fourth);
    let players = [second, third, fourth];
    until_one_ring(&players);
    until("it is forgotten", || players.iter().all(|player| !player.leaves().contains(&gone)));
}

#[test]
fn a_mismatch_is_refused_with_the_field_and_both_values() {
    let (mut named, mut sized) = (Config::default(), Config::default());
    named.world = "meadow".into();
    sized.leaf_set = 8;
    let founder = Player::found(BOTH);
    for bootstrap in founder.0.addresses() {
        for (config, difference) in [
            (&named, r#"the world name is "meadow" here and "palmier" there"#),
            (&sized, r#"leaf-set is "8" here and "32" there"#),
        ] {
            let options = Options::new().bootstrap(address(&bootstrap));
            let reason = Player::with_config(config.clone(), options).refusal();
            assert!(reason.contains(difference), "{reason}");
        }
    }
    assert_eq!(founder.leaves(), []);
}
