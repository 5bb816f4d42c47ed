use palmier::{Entity, Error, Outcome, Protocol, Ticket, World};

/// Every player calls this at every start.
fn park(world: &World) -> Result<Ticket, Error> {
    let cars = Protocol::<()>::new("car");
    world.spawn(&cars, "car", &()).speed(25.0).migrating().once("car", [5.0, 0.0])
}

/// Asks for the driver's seat. Give the result of its `Event::Done` to `sit`.
fn board(world: &World, car: Entity) -> Result<Ticket, Error> {
    world.lock(car)
}

/// Returns whether this player drives, and so moves and turns the car in every frame.
fn sit(
    world: &World,
    me: Entity,
    car: Entity,
    seat: Result<Outcome, Error>,
) -> Result<bool, Error> {
    world.attach(me, car, if seat.is_ok() { [0.5, 0.4] } else { [0.5, -0.4] })?;
    Ok(seat.is_ok())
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
    let drives = [1, 2].map(|peer| {
        let seat = town.finish(peer, board(&town.worlds[peer], car).unwrap());
        sit(&town.worlds[peer], players[peer], car, seat).unwrap()
    });
    assert_eq!(drives, [true, false]);
    let mut x = 5.0;
    town.frames(200, |peer, world, _| {
        if peer == 1 {
            x += 1.25;
            world.move_to(car, [x, 0.0]).unwrap();
        }
    });
    town.frames(20, |_, _, _| {});
    [1, 2].into_iter().for_each(|peer| get_out(&town.worlds[peer], players[peer], car).unwrap());
    assert_eq!(town.worlds[2].own(players[2]).unwrap().position, [x + 0.5, -0.4, 0.0]);
    assert!(town.finish(2, board(&town.worlds[2], car).unwrap()).is_ok());
}
