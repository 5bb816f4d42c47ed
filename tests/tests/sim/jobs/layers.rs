//! Instances at the same coordinates.

use std::time::Duration;

use palmier::{Entity, Event, Formula, Layer, Shape, Topic};

use super::{FRAME, heroes, homes, orcs, secs};
use crate::town::Town;

fn heard(town: &Town, peer: usize, topic: &Topic<String>) -> Vec<String> {
    let mut all = Vec::from_iter(town.events[peer].iter().filter_map(|event| match event {
        Event::Heard { occurrence, .. } => topic.read(occurrence),
        _ => None,
    }));
    all.sort();
    all.dedup();
    all
}

#[test]
fn entities_objects_and_areas_stay_in_their_layer() {
    let (mut town, bangs) = (homes(6, 1), Topic::<String>::new("bang"));
    let here = Shape::sphere([0, 0], 10.0);
    let fog = Formula::new("fog", &bangs, move |name: &String, _| (vec![here], name.clone()));
    let layers = ["", "", "crypt", "crypt", "cave", "cave"];
    let players = Vec::from_iter(layers.iter().enumerate().map(|(peer, layer)| {
        let world = &town.worlds[peer];
        world.add_protocol(&orcs()).and(world.add_formula(&fog)).unwrap();
        let spawn = world.spawn(&heroes(), &format!("hero {peer}"), &()).layer(layer);
        let me = spawn.sees(60.0).at([peer as f64, 0.0]).unwrap();
        world.listen(me, &bangs).start().unwrap();
        me
    }));
    for peer in [0, 2, 4] {
        let (world, layer) = (&town.worlds[peer], layers[peer]);
        world
            .place(&orcs(), "chests", &format!("chest {peer}"), &1)
            .layer(layer)
            .at([0, 1])
            .unwrap();
        world.raise(&bangs, &format!("by {peer}")).by(players[peer]).area(here).send().unwrap();
        town.worlds[1].raise(&bangs, &format!("in {peer}")).layer(layer).area(here).send().unwrap();
        world
            .launch(&fog, &format!("fog {peer}"))
            .layer(layer)
            .steps(20)
            .every(secs(1) / 5)
            .unwrap();
    }
    town.pass(secs(10));
    for (peer, &player) in players.iter().enumerate() {
        let first = peer / 2 * 2;
        assert_eq!(
            town.names_in_view(peer, player),
            [format!("chest {first}"), format!("hero {}", peer ^ 1)]
        );
        assert_eq!(
            heard(&town, peer, &bangs),
            ["by", "fog", "in"].map(|it| format!("{it} {first}"))
        );
    }

    (0..6).for_each(|peer| _ = town.take_events(peer));
    town.worlds[3].enter_layer(players[3], "cave", [0, 0]).unwrap();
    assert_eq!(town.names_in_view(3, players[3]), [""; 0]);
    for peer in [2, 4] {
        town.worlds[peer]
            .raise(&bangs, &layers[peer].into())
            .by(players[peer])
            .area(here)
            .send()
            .unwrap();
    }
    town.until("the old layer loses it", 1, |town| {
        town.names_in_view(2, players[2]) == ["chest 2"]
    });
    town.pass(secs(5));
    assert_eq!(town.names_in_view(3, players[3]), ["chest 4", "hero 4", "hero 5"]);
    assert_eq!(town.names_in_view(4, players[4]), ["chest 4", "hero 3", "hero 5"]);
    assert!(heard(&town, 3, &bangs).contains(&"cave".into()));
    assert_eq!(town.sight_of(4, players[4], players[3]).unwrap().layer, Layer::named("cave"));
}

#[test]
fn a_persistent_entity_is_adopted_only_in_its_layer() {
    let mut town = homes(5, 1);
    let outside = town.hero(2, [0.0, 0.0]);
    let orc =
        town.worlds[1].spawn(&orcs(), "orc", &3).persistent().layer("crypt").at([0, 0]).unwrap();
    town.pass(secs(3));
    town.leave(1);
    town.pass(secs(15));
    assert_eq!((town.worlds[2].own(orc), town.names_in_view(2, outside)), (None, vec![]));
    town.worlds[2].enter_layer(outside, "crypt", [0, 0]).unwrap();
    town.until("it is adopted", 15, |town| town.worlds[2].own(orc).is_some());
    assert_eq!(town.worlds[2].own(orc).unwrap().layer, "crypt".into());
}

/// The mean bytes a second that a player sends, where the first peers play in instances of four.
/// If they are `noisy`, each raises an event in an area every second, for which all listen.
fn traffic(peers: usize, instances: usize, noisy: bool, seed: u64) -> f64 {
    let (mut town, bangs) = (homes(peers, seed), Topic::<u32>::new("bang"));
    let players = Vec::from_iter((0..4 * instances).map(|peer| {
        let spawn =
            town.worlds[peer].spawn(&heroes(), "me", &()).layer(format!("instance {}", peer / 4));
        let me = spawn.sees(60.0).speed(5.0).at([0, 0]).unwrap();
        if noisy {
            town.worlds[peer].listen(me, &bangs).start().unwrap();
        }
        me
    }));
    let play = |town: &mut Town, players: &[Entity], span: Duration| {
        for frame in 0..span.div_duration_f64(FRAME) as usize {
            let time = town.sim.now().as_micros() as f64 / 1e6;
            for (peer, &me) in players.iter().enumerate() {
                let (world, time) = (&town.worlds[peer], time + peer as f64);
                let at = [8.0 * (0.5 * time).sin() + (3.0 * time).sin(), 8.0 * (0.4 * time).cos()];
                world.move_to(me, at).unwrap();
                if noisy && (frame + peer) % 30 == 0 {
                    world.raise(&bangs, &0).by(me).area(Shape::sphere(at, 5.0)).send().unwrap();
                }
            }
            town.pass(FRAME);
            town.events.iter_mut().for_each(Vec::clear);
        }
    };
    let sent = |town: &Town| (0..players.len()).map(|peer| town.bytes_out(peer)).sum::<u64>();
    play(&mut town, &players, secs(40));
    let before = sent(&town);
    play(&mut town, &players, secs(30));
    players
        .iter()
        .enumerate()
        .for_each(|(peer, &me)| assert_eq!(town.worlds[peer].visible(me).len(), 3));
    (sent(&town) - before) as f64 / 30.0 / players.len() as f64
}

#[test]
#[ignore = "a figure of the manual, with 400 peers"]
fn a_hundred_instances_cost_a_peer_what_one_does() {
    crate::objects::for_seeds(1, |seed| {
        let [quiet, _] = [false, true].map(|noisy| {
let [alone, one, hundred] = [(4, 1), (400, 1), (400, 100)].map(|(peers, count)| traffic(peers, count, noisy, seed) / 125.0);
println!("noisy {noisy}: {alone:.1} kbit/s in a world of 4, {one:.1} beside 396 idle peers, {hundred:.1} among 100");
hundred / one
});
        assert!(quiet < 1.2);
    });
}
