//! What is left of peers that have come and gone.

use palmier::{Formula, Shape, Topic};

use super::*;

/// Players walk far, pass monsters about, change zones and raise events, while every few seconds
/// one crashes or leaves and another joins.
#[test]
fn a_world_with_churn_leaves_nothing_behind() {
    for_seeds(2, |seed| {
        let bells = Topic::<u32>::new("bell");
        let rain = Formula::new("rain", &bells, |x: &f64, step| {
            (vec![Shape::sphere([x + step as f64, 0.0], 20.0)], 0)
        });
        let arrive = |town: &Town, peer: usize| {
            let (world, player) = (&town.worlds[peer], town.player(peer, 0.0));
            world.add_formula(&rain).unwrap();
            world.listen(player, &bells).start().unwrap();
            player
        };
        let mut town = town(12, seed);
        let mut players: Vec<_> = (0..12).map(|peer| arrive(&town, peer)).collect();
        let mut herd = Vec::new();
        for second in 0..120 {
            let living = Vec::from_iter(town.living.iter().copied());
            let x = 20.0 * second as f64;
            for &peer in living.iter().filter(|&&peer| town.worlds[peer].status().joined) {
                let (world, player) = (&town.worlds[peer], players[peer]);
                world.move_to(player, [x, peer as f64]).unwrap();
                world.raise(&bells, &0).area(Shape::point([x, 0.0])).send().unwrap();
                if (second + peer) % 10 == 0 {
                    let [from, to] = [second / 10, second / 10 + 1].map(|it| format!("land/{it}"));
                    world.change_zone(player, &from, &to).unwrap();
                    world.launch(&rain, &x).steps(100).every(FRAME).unwrap();
                    let name = format!("orc {}", herd.len());
                    let orc = world.spawn(&monsters(), &name, &0).at([x, 0.0]).unwrap();
                    world.hand_over(orc, town.id(living[second % living.len()])).unwrap();
                    herd.push(orc);
                }
            }
            if second % 5 == 4 {
                let peer = living[1 + second % (living.len() - 1)];
                if second % 2 == 0 {
                    town.crash(peer)
                } else {
                    town.leave(peer)
                }
                let newcomer = town.add();
                players.push(arrive(&town, newcomer));
            }
            town.pass(seconds(1));
        }
        assert!(town.count(0, |event| matches!(event, Event::Heard { .. })) > 100);
        assert!(town.count(0, |event| matches!(event, Event::Entered { .. })) > 30);

        // Until then, a handover may still be under way.
        town.pass(seconds(40));
        for entity in players.into_iter().chain(herd) {
            town.living.iter().for_each(|&peer| _ = town.worlds[peer].despawn(entity));
        }
        town.until("all is forgotten", 240, |town| {
            town.living.iter().map(|&peer| &town.worlds[peer]).all(|world| {
                (world.cells().len(), world.event_cells().len(), world.status().groups) == (0, 0, 0)
            })
        });
    });
}
