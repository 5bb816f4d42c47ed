use palmier::{Entity, Error, Protocol, World};

fn enter(world: &World, name: &str) -> Result<Entity, Error> {
    let players = Protocol::<()>::new("player");
    world.spawn(&players, name, &()).sees(100.0).speed(6.0).at([0.0, 0.0])
}

/// Call this in every frame that the player is on foot. The heading is in radians, about the z axis.
fn steer(world: &World, me: Entity, position: [f64; 2], heading: f64) -> Result<(), Error> {
    world.move_to(me, position)?;
    world.turn_to(me, [0.0, 0.0, (heading / 2.0).sin(), (heading / 2.0).cos()])
}

/// Where to draw each of the others in this frame, and its heading.
fn others(world: &World, me: Entity) -> Vec<([f64; 3], f64)> {
    let heading = |[_, _, z, w]: [f64; 4]| 2.0 * z.atan2(w);
    let players = world.visible(me).into_iter().filter(|it| &*it.protocol == "player");
    players.map(|it| (it.position, it.orientation.map_or(0.0, heading))).collect()
}

#[test]
fn a_player_is_seen_to_walk_and_turn() {
    let (mut town, mut x) = (super::town(2), 0.0);
    let players = [0, 1].map(|peer| enter(&town.worlds[peer], "Ada").unwrap());
    town.frames(100, |peer, world, _| {
        x += 0.1;
        steer(world, players[peer], [x, 3.0 * peer as f64], 1.0).unwrap();
    });
    let [([seen, y, _], heading)] = others(&town.worlds[0], players[0])[..] else { panic!() };
    assert!((x - 1.5..x).contains(&seen) && (y - 3.0).abs() < 0.05 && (heading - 1.0).abs() < 0.05);
}
