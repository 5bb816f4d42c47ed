use palmier::{Entity, Error, Protocol, World};

/// Every player calls this at every start. The world gets each wolf once.
fn populate(world: &World) -> Result<(), Error> {
    let wolves = Protocol::<u32>::new("wolf");
    for number in 0..20 {
        let name = format!("wolf {number}");
        world.spawn(&wolves, &name, &30).migrating().once(&name, [number, 40])?;
    }
    Ok(())
}

/// Call this in every frame. It moves the wolves that this peer has just now towards its player.
fn hunt(world: &World, me: Entity, seconds: f64) -> Result<(), Error> {
    let [x, y, _] = world.own(me).ok_or(Error::NoSuchEntity)?.position;
    for wolf in world.owned().iter().filter(|it| &*it.protocol == "wolf") {
        let [u, v, _] = wolf.position;
        let share = 2.0 * seconds / (x - u).hypot(y - v).max(1.0);
        world.move_to(wolf.entity, [u + share * (x - u), v + share * (y - v)])?;
    }
    Ok(())
}

#[test]
fn twenty_wolves_hunt_whoever_is_left() {
    let mut town = super::town(5);
    let players = Vec::from_iter(town.worlds.iter().map(|world| {
        populate(world).unwrap();
        world.spawn(&Protocol::new("player"), "me", &()).sees(100.0).at([0, 0]).unwrap()
    }));
    town.frames(100, |peer, world, _| hunt(world, players[peer], 0.05).unwrap());
    town.crash((1..5).max_by_key(|&peer| town.worlds[peer].owned().len()).unwrap());
    town.frames(700, |peer, world, _| hunt(world, players[peer], 0.05).unwrap());
    let seen = town.worlds[0].visible(players[0]);
    assert_eq!(
        seen.iter().filter(|it| &*it.protocol == "wolf" && it.position[1] < 1.0).count(),
        20
    );
}
