//! Palmier's co-op shooter in a window: `bevy-arena NAME [ADDRESS] [PARTY]`.
//!
//! Without an address, this peer founds the world. The folder `arena-NAME` keeps the player's bag.
//! The rules have the peer to themselves, so the plug-in mirrors what they see.

mod drawing;

use std::env;

use bevy::prelude::*;
use bevy_palmier::{
    PalmierPlugin, ReplicationApp,
    palmier::{self, Layer},
};
use palmier_arena::{self as rules, Arena, Input, News};
use serde::{Deserialize, Serialize};

const HELP: &str = "WASD: walk, space or click: shoot, E: cart and gate, G: drop, Q: quit";

#[derive(Resource, Deref, DerefMut)]
struct Game(Arena);

/// The latest news.
#[derive(Resource, Default)]
struct Notice(String);

#[derive(Component, Serialize, Deserialize)]
struct Player(rules::Player);

#[derive(Component, Serialize, Deserialize)]
struct Orc(rules::Orc);

/// Marks this game's player.
#[derive(Component)]
struct Me;

fn main() -> AppExit {
    let arena = match start() {
        Ok(arena) => arena,
        Err(error) => {
            eprintln!("{error}");
            return AppExit::error();
        }
    };
    let window = Window { resolution: (720, 720).into(), ..default() };
    App::new()
        .add_plugins(DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }))
        .add_plugins((PalmierPlugin, drawing::plugin))
        .replicate_as_state(palmier::Protocol::<Player>::new(arena.protocols.players.name()))
        .replicate_as_state(palmier::Protocol::<Orc>::new(arena.protocols.orcs.name()))
        .insert_resource(Game(arena))
        .init_resource::<Notice>()
        .add_systems(Update, (read_input.pipe(play), mirror, entitle).chain())
        .run()
}

fn start() -> Result<Arena, Box<dyn std::error::Error>> {
    let mut arguments = env::args().skip(1);
    let name = arguments.next().ok_or("give your name, and an address unless you are first")?;
    let mut builder = palmier::World::named("arena").data_dir(format!("arena-{name}"));
    if let Some(address) = arguments.next() {
        builder = builder.bootstrap(address.parse()?);
    }
    Ok(Arena::new(builder.start()?, &name, &arguments.next().unwrap_or_default())?)
}

fn read_input(
    keys: Res<ButtonInput<KeyCode>>,
    mouse: Res<ButtonInput<MouseButton>>,
    windows: Query<&Window>,
    cameras: Query<(&Camera, &GlobalTransform)>,
    me: Query<&GlobalTransform, With<Me>>,
    mut facing: Local<Option<Vec2>>,
) -> Input {
    let axis = |less, more| f32::from(keys.pressed(more)) - f32::from(keys.pressed(less));
    let walk = Vec2::new(axis(KeyCode::KeyA, KeyCode::KeyD), axis(KeyCode::KeyS, KeyCode::KeyW));
    *facing = walk.try_normalize().or(*facing);
    let to_cursor = || {
        let ((camera, place), window) = cameras.single().ok().zip(windows.single().ok())?;
        let cursor = camera.viewport_to_world_2d(place, window.cursor_position()?).ok()?;
        Some(cursor - me.single().ok()?.translation().xy())
    };
    let aim = if mouse.pressed(MouseButton::Left) {
        to_cursor()
    } else {
        keys.pressed(KeyCode::Space).then(|| facing.unwrap_or(Vec2::X))
    };
    // The rules have another version of glam.
    Input {
        walk: walk.as_dvec2().to_array().into(),
        shoot: aim.map(|aim| aim.as_dvec2().to_array().into()),
        interact: keys.just_pressed(KeyCode::KeyE),
        drop: keys.just_pressed(KeyCode::KeyG),
    }
}

fn play(
    In(input): In<Input>,
    keys: Res<ButtonInput<KeyCode>>,
    mut game: ResMut<Game>,
    mut notice: ResMut<Notice>,
    mut exit: MessageWriter<AppExit>,
) {
    match game.frame(input) {
        Ok(news) => news.into_iter().filter_map(describe).for_each(|text| notice.0 = text),
        Err(error) => {
            error!("{error}. {}", notice.0);
            exit.write(AppExit::error());
        }
    }
    if keys.just_pressed(KeyCode::KeyQ) {
        exit.write(AppExit::Success);
    }
}

fn describe(news: News) -> Option<String> {
    Some(match news {
        News::Wounded { damage, .. } => format!("You deal {damage}"),
        News::Took(item) => format!("You pick up the {item:?}"),
        News::Died => "You have died".into(),
        News::Notice(text) => text.escape_debug().collect(),
        News::Struck(_) | News::Wasted(_) => return None,
    })
}

fn mirror(world: &mut World) {
    let scene = world.resource::<Game>().scene();
    world.resource_scope(|world, game: Mut<Game>| bevy_palmier::mirror(world, &game.world, scene));
}

fn entitle(
    game: Res<Game>,
    notice: Res<Notice>,
    me: Single<(&Player, &bevy_palmier::Presence), With<Me>>,
    window: Single<&mut Window>,
) {
    let (Player(player), presence) = *me;
    let place = if presence.layer == Layer::MAIN { "Arena" } else { "Dungeon" };
    let notice = if notice.0.is_empty() { HELP } else { &notice.0 };
    let title = format!("{place}: {} health, {} tusks. {notice}", player.health, game.bag.len());
    window.into_inner().map_unchanged(|it| &mut it.title).set_if_neq(title);
}
