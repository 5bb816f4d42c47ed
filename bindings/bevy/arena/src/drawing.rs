//! What the arena and its entities look like. A unit is a metre.

use bevy::{camera::ScalingMode, prelude::*};
use bevy_palmier::{
    Presence, Remote, SharedId,
    palmier::{self, Layer},
};
use palmier_arena::{GATE, ORC_HEALTH, RADIUS};

use crate::{Game, Me, Orc, Player};

const SAND: Color = Color::srgb_u8(0x5c, 0x50, 0x3c);
const STONE: Color = Color::srgb_u8(0x2c, 0x30, 0x42);
/// The width of a bar for each point of health.
const POINT: f32 = 2.4 / ORC_HEALTH as f32;

#[derive(Component)]
struct Floor;

#[derive(Component)]
struct HealthBar;

#[derive(Resource)]
struct Looks {
    /// The rules are out of reach while they are mirrored.
    me: palmier::Entity,
    player: Look,
    other: Look,
    orc: Look,
    corpse: Look,
    cart: Look,
    loot: Look,
    shot: Look,
}

/// With its height above the floor, which decides what covers what.
type Look = (Mesh2d, MeshMaterial2d<ColorMaterial>, Transform);

pub(crate) fn plugin(app: &mut App) {
    app.insert_resource(ClearColor(Color::srgb_u8(0x14, 0x14, 0x1a)))
        .add_systems(Startup, set_stage)
        .add_systems(Update, (show_health, show_deaths, show_layer).after(crate::mirror))
        .add_observer(dress);
}

fn set_stage(
    game: Res<Game>,
    mut meshes: ResMut<Assets<Mesh>>,
    mut materials: ResMut<Assets<ColorMaterial>>,
    mut commands: Commands,
) {
    let mut look = |mesh: Mesh, colour: Color, height: f32| {
        let material = MeshMaterial2d(materials.add(colour));
        (Mesh2d(meshes.add(mesh)), material, Transform::from_xyz(0.0, 0.0, height))
    };
    let (radius, rgb) = (RADIUS as f32 + 1.0, Color::srgb_u8);
    let side = 2.0 * radius + 3.0;
    let scaling_mode = ScalingMode::AutoMin { min_width: side, min_height: side };
    let projection =
        OrthographicProjection { scaling_mode, ..OrthographicProjection::default_2d() };
    commands.spawn((Camera2d, Projection::Orthographic(projection)));
    commands.spawn((Floor, look(Circle::new(radius).mesh().resolution(96).into(), SAND, -2.0)));
    let gate = look(Annulus::new(1.1, 1.5).into(), rgb(0xb4, 0x8c, 0xf0), 0.0);
    commands.spawn(gate).insert(Transform::from_xyz(GATE.x as f32, GATE.y as f32, -1.0));
    commands.insert_resource(Looks {
        me: game.me,
        cart: look(Rectangle::new(3.4, 2.0).into(), rgb(0xa8, 0x6c, 0x34), 1.0),
        loot: look(Rhombus::new(0.9, 1.2).into(), rgb(0xff, 0xd2, 0x3c), 2.0),
        orc: look(RegularPolygon::new(1.0, 5).into(), rgb(0x6c, 0xb0, 0x48), 3.0),
        corpse: look(RegularPolygon::new(0.8, 5).into(), rgb(0x3c, 0x44, 0x34), 0.5),
        other: look(Circle::new(0.7).into(), rgb(0x58, 0xa8, 0xff), 4.0),
        player: look(Circle::new(0.7).into(), Color::WHITE, 5.0),
        shot: look(Circle::new(0.25).into(), rgb(0xff, 0x90, 0x40), 6.0),
    });
}

/// The plug-in keeps the entity's own `Transform`, so what is drawn goes on children.
fn dress(
    new: On<Add, Remote>,
    entities: Query<(&Remote, &SharedId)>,
    looks: Res<Looks>,
    mut commands: Commands,
) -> Result {
    let ((remote, id), mut entity) = (entities.get(new.entity)?, commands.entity(new.entity));
    let look = match &*remote.protocol {
        _ if id.get() == looks.me => {
            entity.insert(Me);
            &looks.player
        }
        "player" => &looks.other,
        "orc" => &looks.orc,
        "cart" => &looks.cart,
        "loot" => &looks.loot,
        _ => &looks.shot,
    };
    entity.insert(Visibility::default()).with_child(look.clone());
    if matches!(&*remote.protocol, "player" | "orc") {
        let bar = Sprite::from_color(Color::srgb_u8(0xf0, 0x50, 0x50), Vec2::new(POINT, 0.25));
        entity.with_child((HealthBar, bar, Transform::from_xyz(0.0, 1.4, 3.5)));
    }
    Ok(())
}

fn show_health(
    mut bars: Query<(&ChildOf, &mut Transform), With<HealthBar>>,
    fighters: Query<AnyOf<(&Player, &Orc)>>,
) {
    for (child_of, mut bar) in &mut bars {
        let health = match fighters.get(child_of.parent()) {
            Ok((Some(Player(player)), _)) => player.health,
            Ok((_, Some(Orc(orc)))) => orc.health,
            _ => 0,
        };
        bar.scale.x = health.min(ORC_HEALTH) as f32;
    }
}

fn show_deaths(
    orcs: Query<(&Orc, &Children), Changed<Orc>>,
    bodies: Query<Entity, With<Mesh2d>>,
    looks: Res<Looks>,
    mut commands: Commands,
) {
    for (Orc(orc), children) in &orcs {
        let look = if orc.health == 0 { &looks.corpse } else { &looks.orc };
        bodies.iter_many(children).for_each(|body| _ = commands.entity(body).insert(look.clone()));
    }
}

fn show_layer(
    me: Single<&Presence, (With<Me>, Changed<Presence>)>,
    floor: Single<&MeshMaterial2d<ColorMaterial>, With<Floor>>,
    mut materials: ResMut<Assets<ColorMaterial>>,
) {
    if let Some(mut material) = materials.get_mut(&floor.0) {
        material.color = if me.layer == Layer::MAIN { SAND } else { STONE };
    }
}
