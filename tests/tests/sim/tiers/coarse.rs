//! Seeing less for less: maps, crowds and the download budget.

use palmier::{Interest, Settings, sim::Nat};

use super::*;

#[test]
fn a_map_sees_the_whole_world_roughly() {
    let mut town = town(8);
    let places = [[1e6, 1e6], [-1e6, 999_999.99], [0.0, 0.0], [12_345.67, -1e6]];
    let all = places.map(|at| town.person(1, &format!("{at:?}"), at, 0.0));
    let map = (0, town.worlds[0].watch(Interest::sphere(2e6).coarse(), [0.0, 0.0]).unwrap());
    town.until("all four are seen", 15, |town| town.view(map).len() == 4);
    for (one, at) in all.into_iter().zip(places) {
        let seen = town.sees(map, one).unwrap();
        assert!(seen.is_coarse() && distance(&seen, at) < 0.001);
    }
    town.walk(
        all[2],
        30,
        |t| [20.0 * (t / 10.0).sin(), 0.0],
        |town, truth| {
            assert!(distance(&town.sees(map, all[2]).unwrap(), truth) < 4.0);
        },
    );
}

#[test]
fn from_afar_a_crowd_is_one_aggregate() {
    let mut town = town(8);
    // It lies across borders of every size.
    town.crowd(400, [BORDER - 19.0, BORDER - 19.0], 2.0);
    let loner = town.person(1, "loner", [-500.0, 0.0], 0.0);
    let interest = Interest::sphere(2000.0).crowds_beyond(200.0).coarse();
    let far = town.add();
    let eye = (far, town.worlds[far].watch(interest, [0.0, 0.0]).unwrap());
    town.until("it is one crowd", 30, |town| {
        let crowds = town.worlds[far].crowds(eye.1);
        let whole = crowds.len() == 1 && crowds[0].count.abs_diff(400) <= 50;
        let placed = || (crowds[0].centre[0] - BORDER).hypot(crowds[0].centre[1] - BORDER) < 15.0;
        whole && placed() && town.view(eye).len() == 1 && town.sees(eye, loner).is_some()
    });
    town.worlds[far].teleport(eye.1, [BORDER - 100.0, BORDER]).unwrap();
    town.until("it is people", 5, |town| {
        town.view(eye).len() == 401 && town.worlds[far].crowds(eye.1).is_empty()
    });
}

#[test]
fn a_loud_entity_is_noticed_from_further_away() {
    let mut town = town(6);
    town.crowd(100, [-20.0, -20.0], 4.0);
    let (eye, bell) =
        (town.person(0, "eye", [0.0, 0.0], 10.0), town.person(1, "bell", [900.0, 0.0], 0.0));
    town.pass(10 * SECOND);
    assert!(town.sees(eye, bell).is_none());
    town.worlds[1].set_size(bell.1, 895.0).unwrap();
    town.until_seen(eye, bell);
    town.worlds[1].set_size(bell.1, 1.0).unwrap();
    town.until("it is quiet", 5, |town| town.visits(eye, bell) == "EL");
}

#[test]
fn a_peer_over_its_download_budget_takes_coarser_updates() {
    const HEADERS: u64 = 53;
    let mut town = town(6);
    let crowd = town.crowd(49, [-30.0, -30.0], 10.0);
    town.settings = Settings::default();
    let rich = town.add();
    town.settings.set("download", "50kbit").unwrap();
    // A guest is no cell's root, so all that it receives is for its view.
    let poor = town.add_behind(Nat::Punchable);
    let eyes = [rich, poor].map(|peer| town.person(peer, "eye", [1.0, 1.0], 60.0));
    let mut frame = 0;
    let mut dance = |town: &mut Town| {
        for _ in 0..20 * 20 {
            frame += 1;
            for (index, &(peer, entity)) in crowd.iter().enumerate() {
                let (sin, cos) = (f64::from(frame) / 4.0 + index as f64).sin_cos();
                let seat = [index % 7, index / 7].map(|place| place as f64 * 10.0 - 30.0);
                town.worlds[peer]
                    .move_to(entity, [seat[0] + 0.4 * sin, seat[1] + 0.4 * cos])
                    .unwrap();
            }
            town.pass(FRAME);
        }
    };
    let mut kilobits = |town: &mut Town, peer: usize| {
        let received = |town: &Town| {
            let bytes: u64 = town.worlds[peer].links().iter().map(|link| link.bytes_in).sum();
            bytes + HEADERS * town.worlds[peer].counters().packets
        };
        let before = received(town);
        dance(town);
        (received(town) - before) * 8 / 1000 / 20
    };
    let (unlimited, limited) = (kilobits(&mut town, rich), kilobits(&mut town, poor));
    assert!(unlimited > 90 && limited < 60, "{unlimited} and {limited} kbit/s");
    assert_eq!(eyes.map(|eye| town.view(eye).len()), [50, 50]);
    assert!(town.sees(eyes[1], crowd[24]).is_some_and(|nearest| !nearest.is_coarse()));
}

#[test]
fn a_map_too_full_to_descend_still_counts_everybody() {
    let mut town = town(4);
    town.crowd(196, [-9e5, -9e5], 130_000.0);
    let peer = town.add();
    let map = (peer, town.worlds[peer].watch(Interest::sphere(4e6).coarse(), [0, 0]).unwrap());
    town.until("all are seen or counted", 30, |town| {
        let counted: usize = town.worlds[peer].crowds(map.1).iter().map(|crowd| crowd.count).sum();
        town.view(map).len() + counted >= 196
    });
}
