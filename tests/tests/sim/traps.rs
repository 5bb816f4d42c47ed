//! Calls that would be easy to get wrong: from callbacks, from async code, and of settings.

use std::{
    pin::pin,
    sync::{Arc, Mutex, OnceLock, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use palmier::{
    Error, Event, Interest, Outcome, Profile, Settings, Topic, Verdict, World,
    sim::{Delays, Simulation},
};

/// A world that has founded itself, and a way for its callbacks to reach it.
fn alone() -> (Simulation, Arc<World>, Weak<World>) {
    let mut sim = Simulation::new(1, Delays::uniform());
    let world = Arc::new(sim.start(&Settings::default(), &[]).1);
    pass(&mut sim);
    let weak = Arc::downgrade(&world);
    (sim, world, weak)
}

fn pass(sim: &mut Simulation) {
    let end = sim.now() + Duration::from_secs(1);
    while sim.step(end).is_some() {}
}

fn events(world: &World) -> Vec<Event> {
    std::iter::from_fn(|| world.poll()).collect()
}

#[test]
fn a_rule_that_calls_the_world_gets_an_error() {
    let (mut sim, world, weak) = alone();
    let answers = Arc::new(OnceLock::new());
    let noted = answers.clone();
    world.vet(move |_| {
        let world = weak.upgrade().unwrap();
        _ = noted.set((world.id(), world.clock(), world.put("inn", "echo", "", None)));
        true
    });
    let (clock, ticket) = (world.clock(), world.put("inn", "sign", "open", None).unwrap());
    pass(&mut sim);
    assert_eq!(answers.get(), Some(&(world.id(), clock, Err(Error::InCallback))));
    assert!(matches!(world.outcome(ticket).now_or_never(), Some(Ok(Outcome::Written { .. }))));
}

#[test]
fn a_listeners_judges_can_call_the_world() {
    let (mut sim, world, weak) = alone();
    let (bells, polled) = (Topic::<u8>::new("bell"), Arc::new(Mutex::new(Vec::new())));
    let observer = world.watch(Interest::sphere(10.0), [0.0, 0.0]).unwrap();
    let (topic, inner) = (bells.clone(), polled.clone());
    let listen = world.listen(observer, &bells).before(move |event| {
        let (world, number) = (weak.upgrade().unwrap(), topic.read(event).unwrap());
        assert!(world.status().joined);
        if number < 3 {
            world.raise(&topic, &(number + 1)).everywhere().send().unwrap();
        }
        inner.lock().unwrap().extend(events(&world));
        if number == 2 { Verdict::Discard } else { Verdict::Pass }
    });
    listen.start().unwrap();
    world.raise(&bells, &0).everywhere().send().unwrap();
    pass(&mut sim);
    let read = |event: &Event| match event {
        Event::Heard { occurrence, .. } => bells.read(occurrence),
        _ => None,
    };
    assert_eq!(Vec::from_iter(events(&world).iter().filter_map(read)), [0, 1, 3]);
    assert_eq!(polled.lock().unwrap().iter().find_map(read), None);
}

#[test]
fn a_ticket_is_awaited_in_place_of_its_event_whoever_reads_the_stream() {
    let (mut sim, world, _) = alone();
    let is_done = |event: &Event| matches!(event, Event::Done { .. });
    let cx = &mut Context::from_waker(Waker::noop());

    let mut search = pin!(world.outcome(world.find("nobody").unwrap()));
    assert!(search.as_mut().poll(cx).is_pending());
    (0..4).for_each(|_| pass(&mut sim));
    assert!(matches!(search.poll(cx), Poll::Ready(Ok(Outcome::Found { seen: None, .. }))));
    assert!(!events(&world).iter().any(is_done));

    let streamed = world.put("inn", "sign", "open", None).unwrap();
    pass(&mut sim);
    assert!((&*world).next().now_or_never().flatten().as_ref().is_some_and(is_done));
    assert!(matches!(world.outcome(streamed).now_or_never(), Some(Ok(Outcome::Written { .. }))));

    let dropped = world.find("nobody").unwrap();
    assert_eq!(world.outcome(dropped).now_or_never(), None);
    (0..4).for_each(|_| pass(&mut sim));
    assert!(events(&world).iter().any(is_done));
    assert_eq!(world.outcome(dropped).now_or_never(), Some(Err(Error::Taken)));

    let mut stopped = pin!(world.outcome(world.find("nobody").unwrap()));
    assert!(stopped.as_mut().poll(cx).is_pending());
    world.halt();
    assert_eq!(stopped.poll(cx), Poll::Ready(Err(Error::Stopped)));
}

#[test]
fn typed_setters_agree_with_names_and_refuse_what_is_invalid() {
    let [mut typed, mut named] = [(); 2].map(|()| Settings::new(Profile::Lean));
    typed.set_heartbeat(Duration::from_secs(2)).unwrap();
    typed.set_upload(Some(125_000)).unwrap();
    typed.set_max_players(Some(8)).unwrap();
    for (name, value) in [("heartbeat", "2s"), ("upload", "1mbit"), ("max-players", "8")] {
        named.set(name, value).unwrap();
    }
    assert_eq!(typed, named);
    assert!(typed.set_leaf_set(9).unwrap_err().to_string().contains("leaf-set"));
    assert_eq!(typed, named);
}
