//! Times a whole `App::update` among 1,000 visible entities: `frame ADDRESS`.

use std::{
    env,
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

use bevy_app::prelude::*;
use bevy_ecs::prelude::*;
use bevy_palmier::{palmier, prelude::*};
use bevy_transform::prelude::*;
use serde::{Deserialize, Serialize};

const CROWD: usize = 1000;
const FRAME: Duration = Duration::from_micros(16_667);
const WARM_UP: usize = 120;
const TIMED: usize = 600;

#[derive(Component, Serialize, Deserialize)]
struct Walker {
    health: u32,
    animation: u32,
}

fn main() -> Result {
    let address = env::args().nth(1).ok_or("give the address of a peer")?;
    let peer = palmier::World::named("crowd").bootstrap(address.parse()?).start()?;
    let mut app = App::new();
    app.add_plugins(PalmierPlugin)
        .replicate_as_state(Protocol::<Walker>::new("walker"))
        .insert_resource(Peer::new(peer))
        .add_systems(Update, (walk, add_up));
    app.world_mut().spawn((
        Replicated::new("walker").named("observer"),
        Sees::within(200.0),
        Walker { health: 100, animation: 0 },
    ));

    let mut others = app.world_mut().query_filtered::<(), (With<Remote>, With<Walker>)>();
    while others.iter(app.world()).count() < CROWD {
        app.world().get_resource::<Peer>().ok_or("the peer has stopped")?;
        frame(&mut app);
    }
    let mut times = Vec::from_iter((0..WARM_UP + TIMED).map(|_| frame(&mut app)).skip(WARM_UP));
    times.sort();
    println!("{:.1} {}", times[TIMED / 2].as_secs_f64() * 1e6, others.iter(app.world()).count());
    Ok(())
}

#[allow(clippy::disallowed_methods, reason = "it measures real time")]
fn frame(app: &mut App) -> Duration {
    let start = Instant::now();
    app.update();
    let time = start.elapsed();
    thread::sleep(FRAME.saturating_sub(time));
    time
}

fn walk(mut me: Single<&mut Transform, With<Replicated>>, mut frames: Local<f32>) {
    *frames += 1.0;
    me.translation.x = (*frames / 60.0).sin();
}

fn add_up(others: Query<&Transform, With<Remote>>) {
    black_box(others.iter().map(|it| it.translation.x).sum::<f32>());
}
