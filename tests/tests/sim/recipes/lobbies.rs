use palmier::{Delivery, Entity, Error, Event, Layer, Ticket, World};

fn enter_lobby(world: &World, name: &str) -> Result<Ticket, Error> {
    world.enter_region("lobby", name.to_owned())
}

/// Takes up to three of the others in the lobby into an instance of their own.
fn start_run(world: &World, me: Entity) -> Result<(), Error> {
    let run = format!("run {} {:?}", world.id(), world.clock());
    for (peer, _name) in world.avatars("lobby").into_iter().take(3) {
        world.send(peer, run.clone(), Delivery::Reliable)?;
    }
    descend(world, me, &run)
}

/// Call this for each event. A player accepts an invitation while it is in no instance.
fn on_event(world: &World, me: Entity, event: &Event) -> Result<(), Error> {
    let Event::Direct { data, .. } = event else { return Ok(()) };
    let is_free = world.own(me).is_some_and(|me| me.layer == Layer::MAIN);
    let run = String::from_utf8_lossy(data);
    if is_free && run.starts_with("run ") { descend(world, me, &run) } else { Ok(()) }
}

fn descend(world: &World, me: Entity, run: &str) -> Result<(), Error> {
    world.unsubscribe("lobby");
    world.detach(me)?; // a rider would stay with its vehicle
    world.enter_layer(me, run, [0.0, 0.0])
}

#[test]
fn four_of_six_play_by_themselves() {
    let mut town = super::town(6);
    let players = Vec::from_iter(town.worlds.iter().map(|world| {
        enter_lobby(world, "Ada").unwrap();
        world.spawn(&palmier::Protocol::new("player"), "me", &()).sees(50.0).at([0, 0]).unwrap()
    }));
    town.frames(60, |_, _, _| {});
    start_run(&town.worlds[0], players[0]).unwrap();
    town.frames(100, |peer, world, events| {
        events.iter().for_each(|it| on_event(world, players[peer], it).unwrap())
    });
    let mut company =
        Vec::from_iter((0..6).map(|peer| town.worlds[peer].visible(players[peer]).len()));
    company.sort();
    assert_eq!(company, [1, 1, 3, 3, 3, 3]);
}
