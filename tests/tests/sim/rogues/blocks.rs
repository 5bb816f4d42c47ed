//! Many ids behind one address.

use palmier::{Profile, Role};
use palmier_overlay::{
    PublicKey, Standing,
    sim::{Delays, Nat},
};

use super::secs;
use crate::{
    ring::{Ring, leaves},
    town::Town,
};

#[test]
fn one_address_gets_no_majority_of_a_groups_copies() {
    let count = std::env::var("PALMIER_PEERS").map_or(30, |text| text.parse().unwrap());
    for is_one_address in [true, false] {
        let mut town = Town::new(Profile::Fast, 30, 1);
        town.store(0, ("vault", "gold"), "100").unwrap();
        let key = town.worlds[0].group_key("vault");
        let honest = town.id(town.around(key)[0]).rank(key);
        let keys = (0u64..).map(|it| PublicKey(blake3::hash(&it.to_be_bytes()).into()));
        for key in keys.filter(|it| it.id().rank(key) < honest).take(if is_one_address {
            count
        } else {
            10
        }) {
            let started = town.sim.start_as(key, &town.settings, &town.peers[..1]);
            let sybil = town.insert(started);
            if is_one_address {
                town.sim.share_address(town.peers[sybil], town.peers[30]);
            }
            town.pass(secs(1) / 10);
        }
        for value in ["101", "102", "103"] {
            town.pass(secs(40));
            assert_eq!(town.store(0, ("vault", "gold"), value), Ok(()));
            let holds = |peer: &usize| {
                town.worlds[*peer].objects("vault").iter().any(|it| it.value == Some(value.into()))
            };
            let (sybils, others): (Vec<_>, Vec<_>) =
                (0..town.peers.len()).filter(holds).partition(|&it| it >= 30);
            let members = town.worlds[30..]
                .iter()
                .filter(|it| it.status().joined && it.status().role == Role::Member);
            println!(
                "{} of its copies against {}, and {} of its peers are members",
                sybils.len(),
                others.len(),
                members.count()
            );
            assert_eq!(sybils.len() < others.len(), is_one_address);
        }
    }
}

#[test]
fn two_members_in_one_block_share_no_keys_when_only_a_guest_shows_a_third() {
    for seed in 0..32 {
        let mut ring = Ring::empty(seed, leaves(8), Delays::uniform());
        let outsider = ring.spawn(&[]);
        let guest = ring.spawn(&[outsider]);
        ring.sim.set_nat(guest, Nat::Strict);
        ring.run(secs(10));
        let pair = [(); 2].map(|()| ring.spawn(&[outsider]));
        ring.sim.share_address(pair[1], pair[0]);
        ring.until(secs(10), |ring| {
            let mut members = ring.peers();
            members.retain(|&peer| ring.standing(peer) == Standing::Member);
            pair.iter().any(|&peer| ring.standing(peer) == Standing::Guest)
                && members.len() == 2
                && ring.is_one_ring(&members)
        });
    }
}
