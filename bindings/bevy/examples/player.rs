//! Plays with programs in other languages, and races them for objects: `player ADDRESS`.

use std::{collections::BTreeMap, env, time::Duration};

use bevy_app::{ScheduleRunnerPlugin, prelude::*};
use bevy_ecs::prelude::*;
use bevy_palmier::{
    palmier::{self, Error, Ticket},
    prelude::*,
};
use serde::{Deserialize, Serialize};

const LANGUAGE: &str = "bevy";

#[derive(Component, Serialize, Deserialize)]
struct Player {
    language: String,
    health: u32,
}

/// The objects that this player has claimed.
#[derive(Resource, Default)]
struct Claims(BTreeMap<Ticket, String>);

fn main() -> AppExit {
    App::new()
        .add_plugins((ScheduleRunnerPlugin::run_loop(Duration::from_millis(10)), PalmierPlugin))
        .replicate_as_state(Protocol::<Player>::new("player"))
        .init_resource::<Claims>()
        .add_systems(Startup, join.pipe(exit_on_error))
        .add_systems(Update, (greet, check.pipe(exit_on_error), settle.pipe(exit_on_error)))
        .add_systems(Update, race.pipe(exit_on_error).run_if(resource_exists::<Peer>))
        .run()
}

fn join(mut commands: Commands) -> Result {
    let address = env::args().nth(1).ok_or("give the address of a peer")?;
    let peer = palmier::World::named("together").bootstrap(address.parse()?).start()?;
    peer.subscribe("table")?;
    commands.insert_resource(Peer::new(peer));
    let player = Player { language: LANGUAGE.into(), health: 100 };
    commands.spawn((Replicated::new("player").named(LANGUAGE), Sees::within(100.0), player));
    Ok(())
}

type Met = (Added<Player>, With<Remote>);

/// A player that is seen coarsely for a while gets its state anew, and is greeted only once.
fn greet(
    players: Query<(&SharedId, &Name, &Player), Met>,
    mut greeted: Local<Vec<palmier::Entity>>,
) {
    for (id, name, Player { language, health }) in &players {
        if !greeted.contains(&id.get()) {
            greeted.push(id.get());
            println!("sees {} {} {health}", name.escape_debug(), language.escape_debug());
        }
    }
}

fn race(
    mut messages: MessageReader<Published>,
    peer: Res<Peer>,
    mut claims: ResMut<Claims>,
    mut exit: MessageWriter<AppExit>,
) -> Result {
    for message in messages.read() {
        match str::from_utf8(&message.data)? {
            "end" => _ = exit.write(AppExit::Success),
            object => {
                _ = claims.0.insert(peer.put("loot", object, LANGUAGE, Some(0))?, object.into())
            }
        }
    }
    Ok(())
}

fn settle(mut done: MessageReader<Done>, mut claims: ResMut<Claims>) -> Result {
    for Done { ticket, result, .. } in done.read() {
        match (claims.0.remove(ticket), result) {
            (None, Ok(_)) => println!("ready"),
            (Some(object), Ok(_)) => println!("won {}", object.escape_debug()),
            (Some(object), Err(Error::Stale { .. })) => println!("lost {}", object.escape_debug()),
            (_, Err(error)) => return Err(error.clone().into()),
        }
    }
    Ok(())
}

fn check(mut connection: MessageReader<Connection>, mut failures: MessageReader<Failed>) -> Result {
    for news in connection.read() {
        match news {
            Connection::Refused(reason) => return Err(reason.escape_debug().to_string().into()),
            Connection::Stopped => return Err("the peer has stopped".into()),
            _ => {}
        }
    }
    failures.read().next().map_or(Ok(()), |failed| Err(failed.error.clone().into()))
}

fn exit_on_error(In(result): In<Result>, mut exit: MessageWriter<AppExit>) {
    if let Err(error) = result {
        eprintln!("{error}");
        exit.write(AppExit::error());
    }
}
