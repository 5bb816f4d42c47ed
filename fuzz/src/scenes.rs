//! What the honest peers do. Any call may fail once shots have been fired, so results are dropped.

use std::time::Duration;

use palmier::{
    Delivery, Entity, Event, Field, FileHash, Interest, Outcome, Secret, Shape, Stake, World,
};
use palmier_proto::modules::Decree;
use prost::Message;

use crate::{
    Kind,
    game::{State, birds, hits, knock, rain, walkers},
    stage::{Stage, author},
};

fn set(stage: &mut Stage, settings: &[(&str, &str)]) {
    settings.iter().for_each(|(name, value)| stage.settings.set(name, value).expect("a setting"));
}

fn spawn(world: &World, x: usize) -> Option<Entity> {
    world.spawn(&walkers(), "me", &State::new(9)).sees(30.0).at([3.0 * x as f64, 1.0]).ok()
}

fn spawn_all(stage: &Stage) -> Vec<(usize, Entity)> {
    stage.worlds.iter().enumerate().filter_map(|(at, it)| Some((at, spawn(it, at)?))).collect()
}

fn speak(world: &World, group: &str) {
    _ = world.publish(group, "one", Delivery::Ordinary);
    _ = world.publish(group, "two", Delivery::Ordinary);
    _ = world.publish(group, "three", Delivery::Reliable);
}

macro_rules! expect {
    ($stage:ident, $($event:pat),*) => { $($stage.expect(|event| matches!(event, $event));)* };
}

macro_rules! done {
    ($outcome:ident) => {
        Event::Done { result: Ok(Outcome::$outcome { .. }), .. }
    };
}

/// Joins, a guest, a LAN, a tree, messages, events, a file, a restart and a leave.
pub(crate) fn frames(stage: &mut Stage) {
    set(stage, &[("mesh", "2"), ("fan-out", "2"), ("max-players", "50")]);
    stage.start(3);
    stage.on_lan = true;
    stage.start(1);
    set(stage, &[("guest", "true")]);
    stage.start(1);
    stage.pass(25);
    let players = spawn_all(stage);
    for &(peer, me) in &players {
        let world = &stage.worlds[peer];
        _ = (world.enter_region("square", "avatar"), world.join_zone(me, "castle/hall"));
        let condition = Field::new("life").at_least(2).or(Field::new("luck").is(0.5));
        _ = (world.listen(me, &hits()).when(condition).start(), world.add_formula(&rain()));
    }
    let file = vec![7; 3000];
    _ = stage.worlds[1].share(file.clone());
    stage.pass(25);
    let course = stage.worlds[2].launch(&rain(), &0.1).every(Duration::from_millis(500));
    _ = stage.worlds[2].fetch(FileHash::of(&file), 1 << 20);
    for &(peer, me) in players.iter().step_by(2) {
        let (world, hit) = (&stage.worlds[peer], State::new(5));
        speak(world, "square");
        _ = world.send(stage.worlds[1].id(), "hello", Delivery::Reliable);
        _ = (world.route(7.into(), "far"), world.trace(u128::MAX.into()), world.find("me"));
        _ = (world.raise(&hits(), &hit).by(me).send(), world.zone_members("castle"));
        _ = world.raise(&hits(), &hit).area(Shape::sphere([3, 4], 10.0)).send();
        stage.pass(8);
    }
    if let Ok((course, _)) = course {
        _ = stage.worlds[2].amend_course(&rain(), course, None, &0.2);
    }
    speak(&stage.worlds[1], "square");
    stage.restart(4);
    stage.pass(10);
    stage.worlds[2].leave();
    stage.pass(40);
    expect!(stage, Event::Message { .. }, Event::Heard { .. }, Event::Arrived { .. });
    expect!(stage, Event::Direct { .. }, done!(Fetched), done!(ZoneMembers));
}

/// Entities that move and change, seen finely and coarsely and on a LAN, and updates in a tree.
pub(crate) fn compact(stage: &mut Stage) {
    set(stage, &[("mesh", "2"), ("fan-out", "2"), ("cell-crowd", "4"), ("cell-stay", "200ms")]);
    stage.start(2);
    stage.on_lan = true;
    stage.start(2);
    stage.pass(20);
    let mut players = spawn_all(stage);
    for world in &stage.worlds {
        _ = (world.subscribe("square"), world.add_protocol(&birds()));
    }
    let bird = stage.worlds[0].spawn(&birds(), "bird", &State::new(1)).at([9.0, 9.0, 9.0]);
    players.extend(bird.map(|bird| (0, bird)));
    let map = stage.worlds[1].watch(Interest::sphere(2000.0).coarse().crowds_beyond(50.0), [99, 0]);
    stage.offer(Kind::Data, 1, &rmp_serde::to_vec_named(&State::new(3)).expect("a state"));
    for frame in 0..24 {
        for (index, &(peer, me)) in players.iter().enumerate() {
            let world = &stage.worlds[peer];
            let (sin, cos) = (f64::from(frame) / 3.0 + index as f64).sin_cos();
            if peer == 0 || frame % 8 == 7 {
                _ = world.move_to(me, [3.0 * index as f64 + 4.0 * sin, 4.0 * cos]);
                _ = (world.turn_to(me, [0.0, 0.0, sin, cos]), world.set_values(me, &[sin, 2.0]));
            }
            if (frame as usize + index).is_multiple_of(8) {
                _ = world.set_state(me, &State::new(100 * frame));
                _ = world.publish("square", "here", Delivery::Ordinary);
            }
            _ = world.visible(me);
        }
        _ = map.as_ref().map(|&map| (stage.worlds[1].visible(map), stage.worlds[1].crowds(map)));
        match (frame, &players[..]) {
            (14, &[(_, first), .., (_, bird)]) => {
                _ = stage.worlds[0].attach(bird, first, [0.0, 0.0, 1.0]);
                _ = stage.worlds[1].ask(first, &knock(), &State::new(2));
            }
            (18, &[.., (_, bird)]) => _ = stage.worlds[2].request(bird),
            (21, &[(_, first), ..]) => _ = stage.worlds[0].despawn(first),
            _ => {}
        }
        stage.pass(4);
    }
    stage.pass(20);
    expect!(stage, Event::Changed { .. }, Event::Message { .. }, Event::Adopted { .. });
}

/// Objects of every kind, a trade, decrees, a restart from a folder, and a cut that heals.
pub(crate) fn records(stage: &mut Stage) {
    stage.settings.set_author(Some(author().id())).expect("an author");
    stage.with_folder = true;
    stage.start(3);
    stage.pass(30);
    for world in &stage.worlds[..2] {
        _ = world.set_secret("party", Some(&Secret::from_key([7; 32])));
        _ = (world.subscribe("town"), world.enter_region("party", "avatar"));
        _ = (world.put(&world.own_group(), "hand", "sword", None), world.add_protocol(&walkers()));
    }
    let [first, second, third] = &stage.worlds[..] else { return };
    _ = first.watch(Interest::sphere(30.0), [0, 0]);
    _ = third.spawn(&walkers(), "orc", &State::new(3)).persistent().at([1, 1]);
    _ = second.place(&walkers(), "town", "chest", &State::new(4)).at([2, 2]);
    let writes = third.transaction("town").set("hero", &State::new(5), Some(0)).owned();
    _ = writes.put("note", "soon gone", None).expires_in(Duration::from_secs(3)).commit();
    _ = (first.put("party", "plan", "dawn", None), first.grant(third.id()));
    _ = first.expel(&author(), 7.into());
    stage.pass(30);

    let [first, second, third] = &stage.worlds[..] else { return };
    _ = (second.list("party", "", None), second.get("party", "plan"), first.list("town", "", None));
    _ = (third.put(&first.own_group(), "gift", "gem", None), second.delete("town", "chest", None));
    speak(first, "party");
    let stakes = [first, second].map(|it| Stake::new(it.id(), "hand", ("sword", 1), "shield"));
    if let Ok(trade) = first.draft_trade(stakes, Duration::from_secs(10)) {
        _ = (first.trade(&trade), second.trade(&trade));
        stage.offer(Kind::Data, 0, &trade.to_bytes());
    }
    let module =
        Decree { version: 1, module: "m".into(), hash: vec![7; 32].into(), ..<_>::default() };
    let ban = Decree { version: 1, peer: Some(palmier::Id::from(8).into()), ..<_>::default() };
    [module, ban].iter().for_each(|it| stage.offer(Kind::Decree, 0, &it.encode_to_vec()));
    stage.pass(50);

    stage.restart(2);
    stage.pass(30);
    _ = stage.worlds[2].get("town", "hero");
    stage.pass(10);
    stage.cut(Some(1));
    stage.worlds.iter().for_each(|it| _ = it.put("town", "flag", it.id().to_string(), None));
    // A branch opens after 30 s.
    stage.pass(620);
    stage.cut(None);
    stage.pass(160);
    expect!(stage, done!(Traded), done!(Listed), done!(Decreed), Event::Message { .. });
    expect!(stage, Event::Adopted { .. }, Event::Conflict { .. });
}
