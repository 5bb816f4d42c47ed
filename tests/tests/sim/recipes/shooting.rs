use palmier::{Entity, Error, Event, Protocol, Question, Request, Ticket, World};

/// The damage, and whether it has killed.
fn hit() -> Question<u32, bool> {
    Question::new("hit")
}

fn shoot(world: &World, target: Entity) -> Result<Ticket, Error> {
    world.ask(target, &hit(), &10)
}

/// Whether one of this player's shots has killed.
fn is_kill(event: &Event) -> bool {
    matches!(event, Event::Done { result: Ok(it), .. } if hit().answer(it) == Some(true))
}

/// Call this for each `Event::Asked`. A monster's state is its health.
fn on_hit(world: &World, monsters: &Protocol<u32>, request: &Request) -> Result<(), Error> {
    let victim = request.entity.and_then(|entity| world.own(entity));
    let health = victim.as_ref().and_then(|victim| monsters.state(victim));
    let (Some(victim), Some(health), Some(damage)) = (victim, health, hit().read(request)) else {
        return world.refuse(request, "there is nothing to hit");
    };
    match health.saturating_sub(damage) {
        0 => world.despawn(victim.entity)?,
        left => world.set_state(victim.entity, &left)?,
    }
    world.answer(&hit(), request, &(damage >= health))
}

#[test]
fn of_six_shots_at_a_monster_one_kills_it() {
    let (mut town, monsters, mut kills) = (super::town(4), Protocol::new("monster"), 0);
    let orc = town.worlds[0].spawn(&monsters, "orc", &35).persistent().at([0, 0]).unwrap();
    town.frames(40, |_, _, _| {});
    [1, 1, 2, 2, 3, 3].into_iter().for_each(|peer| _ = shoot(&town.worlds[peer], orc).unwrap());
    let mut refused = 0;
    town.frames(100, |_, world, events| {
        for event in events {
            kills += usize::from(is_kill(&event));
            refused += usize::from(matches!(
                event,
                Event::Done { result: Err(Error::Refused { .. }), .. }
            ));
            if let Event::Asked { request, .. } = event {
                on_hit(world, &monsters, &request).unwrap();
            }
        }
    });
    assert_eq!((kills, refused, town.worlds[0].own(orc)), (1, 2, None));
}
