//! The apps, and the simulator that runs their peers.

use std::{
    ops::{Index, IndexMut},
    time::Duration,
};

use bevy_app::prelude::*;
pub(crate) use bevy_ecs::prelude::*;
pub(crate) use bevy_math::{Quat, Vec3};
pub(crate) use bevy_palmier::{palmier, prelude::*};
pub(crate) use bevy_transform::prelude::*;
use palmier::{
    Settings,
    sim::{self, Delays, Simulation},
};
pub(crate) use serde::{Deserialize, Serialize};

const FRAME: Duration = Duration::from_millis(20);

#[derive(Component, Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Health {
    pub(crate) points: u32,
}

#[derive(Component, Debug, Clone, PartialEq, Serialize, Deserialize)]
#[component(immutable)]
pub(crate) struct Burning;

#[derive(Component, Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Greeting(pub(crate) String);

#[derive(Resource)]
struct Log<M: Message>(Vec<M>);

/// How often a component of a remote entity was found changed.
#[derive(Resource, Default)]
pub(crate) struct Changes(pub(crate) usize);

pub(crate) fn count_changes<C: Component>(
    changed: Query<(), (Changed<C>, With<Remote>)>,
    mut changes: ResMut<Changes>,
) {
    changes.0 += changed.iter().count();
}

fn record<M: Message + Clone>(app: &mut App) {
    let keep =
        |mut new: MessageReader<M>, mut log: ResMut<Log<M>>| log.0.extend(new.read().cloned());
    app.insert_resource(Log::<M>(Vec::new())).add_systems(Last, keep);
}

pub(crate) struct Town {
    pub(crate) sim: Simulation,
    pub(crate) peers: Vec<sim::Peer>,
    pub(crate) apps: Vec<App>,
}

impl Town {
    /// Apps that have joined, each with a camera at the origin.
    pub(crate) fn new(count: usize) -> Self {
        let mut town =
            Self { sim: Simulation::new(1, Delays::uniform()), peers: vec![], apps: vec![] };
        (0..count).for_each(|_| _ = town.add(|_| {}));
        town
    }

    pub(crate) fn add(&mut self, build: impl FnOnce(&mut App)) -> usize {
        let mut app = App::new();
        app.add_plugins((TransformPlugin, PalmierPlugin))
            .replicate::<Health>("health")
            .replicate::<Burning>("burning")
            .replicate_as_state(Protocol::<Greeting>::new("player"))
            .init_resource::<Changes>()
            .insert_resource(Peer::new(self.start()))
            .add_plugins((record::<Connection>, record::<Done>, record::<Failed>, record::<Asked>))
            .add_plugins((record::<Adopted>, record::<Yielded>, record::<Detached>, record::<Told>))
            .add_plugins((record::<Published>, record::<Direct>, record::<Undelivered>))
            .add_plugins((record::<Heard>, record::<ObjectChanged>, record::<Conflict>))
            .add_plugins((record::<FileProgress>, record::<OtherEvent>));
        build(&mut app);
        app.world_mut().spawn((Name::new("camera"), Sees::within(100.0)));
        self.apps.push(app);
        let index = self.apps.len() - 1;
        self.until(|town| town.log(index).contains(&Connection::Joined));
        index
    }

    pub(crate) fn start(&mut self) -> palmier::World {
        self.start_with(&Settings::default())
    }

    pub(crate) fn start_with(&mut self, settings: &Settings) -> palmier::World {
        let (peer, world) = self.sim.start(settings, &self.peers[..self.peers.len().min(1)]);
        self.peers.push(peer);
        world
    }

    pub(crate) fn frame(&mut self) {
        let until = self.sim.now() + FRAME;
        while self.sim.step(until).is_some() {}
        self.apps.iter_mut().for_each(App::update);
    }

    /// For what must not happen within this many simulated frames.
    pub(crate) fn frames(&mut self, count: usize) {
        (0..count).for_each(|_| self.frame());
    }

    #[track_caller]
    pub(crate) fn wait<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..15_000 {
            self.frame();
            if let Some(found) = found(self) {
                return found;
            }
        }
        panic!("it has not happened within five simulated minutes");
    }

    #[track_caller]
    pub(crate) fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        self.wait(|town| holds(town).then_some(()));
    }

    pub(crate) fn peer(&self, app: usize) -> &Peer {
        self[app].resource()
    }

    pub(crate) fn log<M: Message>(&self, app: usize) -> &[M] {
        &self[app].resource::<Log<M>>().0
    }

    #[track_caller]
    pub(crate) fn first<M: Message + Clone>(&mut self, app: usize) -> M {
        self.wait(|town| town.log(app).first().cloned())
    }

    #[track_caller]
    pub(crate) fn done(&mut self, app: usize, ticket: palmier::Ticket) -> Done {
        self.wait(|town| town.log::<Done>(app).iter().find(|it| it.ticket == ticket).cloned())
    }

    pub(crate) fn remote(&mut self, app: usize, name: &str) -> Option<Entity> {
        let mut all = self[app].query_filtered::<(Entity, &Name), With<Remote>>();
        all.iter(&self[app]).find(|it| it.1.as_str() == name).map(|it| it.0)
    }

    /// Waits until an app has a remote entity in detail.
    #[track_caller]
    pub(crate) fn sees(&mut self, app: usize, name: &str) -> Entity {
        self.wait(|town| {
            town.remote(app, name)
                .filter(|&it| town[app].get::<Remote>(it).is_some_and(|it| !it.coarse))
        })
    }

    pub(crate) fn count<C: Component>(&mut self, app: usize) -> usize {
        self[app].query::<&C>().iter(&self[app]).count()
    }

    #[track_caller]
    pub(crate) fn id(&self, app: usize, entity: Entity) -> palmier::Entity {
        self.get::<SharedId>(app, entity).get()
    }

    #[track_caller]
    pub(crate) fn get<C: Component>(&self, app: usize, entity: Entity) -> &C {
        self[app].get(entity).unwrap_or_else(|| panic!("{entity} lacks the component"))
    }

    pub(crate) fn insert(&mut self, app: usize, entity: Entity, bundle: impl Bundle) {
        self[app].entity_mut(entity).insert(bundle);
    }

    /// Waits until an entity has about this `Transform`.
    #[track_caller]
    pub(crate) fn arrives(&mut self, app: usize, entity: Entity, goal: Transform) {
        self.until(|town| is_near(*town.get(app, entity), goal));
    }
}

impl Index<usize> for Town {
    type Output = World;

    fn index(&self, app: usize) -> &World {
        self.apps[app].world()
    }
}

impl IndexMut<usize> for Town {
    fn index_mut(&mut self, app: usize) -> &mut World {
        self.apps[app].world_mut()
    }
}

pub(crate) fn named(name: &str) -> Replicated {
    Replicated::default().named(name)
}

pub(crate) fn at(x: f32) -> Transform {
    Transform::from_xyz(x, 0.0, 0.0)
}

pub(crate) fn is_near(a: Transform, b: Transform) -> bool {
    a.translation.abs_diff_eq(b.translation, 0.11)
        && a.rotation.angle_between(b.rotation) < 0.06
        && a.scale.abs_diff_eq(b.scale, 0.02)
}
