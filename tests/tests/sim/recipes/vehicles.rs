use palmier::{Entity, Error, Protocol, Ticket, World};

/// Every player calls this at every start.
fn park(world: &World) -> Result<Ticket, Error> {
    let cars = Protocol::<()>::new("car");
    world.spawn(&cars, "car", &()).speed(25.0).migrating().once("car", [5.0, 0.0])
}

/// Takes a seat, and asks for the wheel. Of all who ask, one gets `Outcome::Granted`.
fn get_in(world: &World, me: Entity, car: Entity, seat: [f64; 2]) -> Result<Ticket, Error> {
    world.attach(me, car, seat)?;
    world.lock(car)
}

/// Call this in every frame in place of `move_to`. Only the player who has the car moves it.
fn go(world: &World, me: Entity, [east, north]: [f64; 2]) -> Result<(), Error> {
    let body = world.own(me).and_then(|me| world.own(me.parent.unwrap_or(me.entity)));
    let Some(body) = body else { return Ok(()) };
    world.move_to(body.entity, [body.position[0] + east, body.position[1] + north])
}

fn get_out(world: &World, me: Entity, car: Entity) -> Result<(), Error> {
    world.detach(me)?;
    if world.own(car).is_some() { world.unlock(car) } else { Ok(()) }
}

#[test]
fn one_drives_and_the_other_rides() {
    let mut town = super::town(3);
    let players = [0, 1, 2].map(|peer| {
        park(&town.worlds[peer]).unwrap();
        town.worlds[peer].spawn(&Protocol::new("player"), "me", &()).sees(50.0).at([0, 0]).unwrap()
    });
    town.frames(60, |_, _, _| {});
    let car =
        town.worlds[1].visible(players[1]).iter().find(|it| &*it.name == "car").unwrap().entity;
    let drives = [(1, 0.4), (2, -0.4)].map(|(peer, side)| {
        let ticket = get_in(&town.worlds[peer], players[peer], car, [0.5, side]).unwrap();
        town.finish(peer, ticket).is_ok()
    });
    assert_eq!(drives, [true, false]);
    town.frames(200, |peer, world, _| go(world, players[peer], [1.25, 0.0]).unwrap());
    town.frames(20, |_, _, _| {});
    [1, 2].into_iter().for_each(|peer| get_out(&town.worlds[peer], players[peer], car).unwrap());
    assert_eq!(town.worlds[2].own(players[2]).unwrap().position, [255.5, -0.4, 0.0]);
    assert!(town.finish(2, get_in(&town.worlds[2], players[2], car, [0.5, 0.4]).unwrap()).is_ok());
}
