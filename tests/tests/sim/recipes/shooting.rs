use palmier::{Entity, Error, Outcome, Protocol, Question, Request, Ticket, World};

/// The damage, and the victim's name and place if it has killed. It outwaits a lost connection.
fn hit() -> Question<u32, Option<(String, [f64; 3])>> {
    Question::new("hit").timeout(std::time::Duration::from_secs(120))
}

fn shoot(world: &World, target: Entity) -> Result<Ticket, Error> {
    world.ask(target, &hit(), &10)
}

/// Call this with the outcome of a shot. It names the victim if that is dead for good.
fn kill(outcome: &Outcome) -> Option<(String, [f64; 3])> {
    matches!(outcome, Outcome::Answered { provisional: false, .. })
        .then(|| hit().answer(outcome))??
}

/// Call this for each `Event::Asked`. A monster's state is its health.
fn on_hit(world: &World, monsters: &Protocol<u32>, request: &Request) -> Result<(), Error> {
    let victim = request.entity.and_then(|entity| world.own(entity));
    let health = victim.as_ref().and_then(|victim| monsters.state(victim));
    let (Some(it), Some(health), Some(damage)) = (victim, health, hit().read(request)) else {
        return world.refuse(request, "there is nothing to hit");
    };
    match health.saturating_sub(damage) {
        0 => world.despawn(it.entity)?,
        left => world.set_state(it.entity, &left)?,
    }
    world.answer(&hit(), request, &(damage >= health).then(|| (it.name.to_string(), it.position)))
}

#[test]
fn of_six_shots_at_a_monster_one_kills_it() {
    let (mut town, monsters) = (super::town(4), Protocol::new("monster"));
    let orc = town.worlds[0].spawn(&monsters, "orc", &35).persistent().at([1, 0]).unwrap();
    town.frames(40, |_, _, _| {});
    [1, 1, 2, 2, 3, 3].into_iter().for_each(|peer| _ = shoot(&town.worlds[peer], orc).unwrap());
    let (mut kills, mut refused) = (Vec::new(), 0);
    town.frames(100, |_, world, events| {
        for event in events {
            match event {
                palmier::Event::Done { result: Ok(it), .. } => kills.extend(kill(&it)),
                palmier::Event::Done { result: Err(Error::Refused { .. }), .. } => refused += 1,
                palmier::Event::Asked { request, .. } => {
                    on_hit(world, &monsters, &request).unwrap()
                }
                _ => {}
            }
        }
    });
    assert_eq!(
        (kills, refused, town.worlds[0].own(orc)),
        (vec![("orc".into(), [1.0, 0.0, 0.0])], 2, None)
    );
}
