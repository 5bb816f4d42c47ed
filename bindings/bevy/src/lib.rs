//! [Palmier](palmier) as a Bevy plug-in: multiplayer worlds without a server.
//!
//! Add [`PalmierPlugin`], insert a [`Peer`], and mark entities as [`Replicated`]. Those of others
//! appear as [`Remote`] entities, and all else that happens arrives as [`events`].

mod components;
pub mod events;
mod hierarchy;
mod links;
mod peer;
mod receive;
mod registry;
mod send;
mod session;
mod state;

use bevy_app::{App, Last, Plugin, PostUpdate, PreUpdate};
use bevy_ecs::{lifecycle::Discard, prelude::*};
use bevy_transform::TransformSystems;
pub use palmier;

pub use self::{
    components::{DEFAULT_PROTOCOL, Presence, Remote, Replicated, Sees, SharedId, Teleport},
    links::Links,
    peer::Peer,
    receive::mirror,
    registry::ReplicationApp,
    state::Fields,
};

/// What most games use.
pub mod prelude {
    pub use palmier::{Delivery, Outcome, Protocol};

    pub use crate::{
        Links, PalmierPlugin, PalmierSystems, Peer, Presence, Remote, Replicated, ReplicationApp,
        Sees, SharedId, Teleport, events::*,
    };
}

/// Keeps the ECS and a [`Peer`] in step, whenever there is one.
#[derive(Debug, Default)]
pub struct PalmierPlugin;

/// When the plug-in does its work.
#[derive(SystemSet, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PalmierSystems {
    /// In `PreUpdate`: updates the [`Remote`] entities, and delivers the [`events`].
    Receive,
    /// In `PostUpdate`, after the transforms are final: sends what has changed.
    Send,
}

impl Plugin for PalmierPlugin {
    fn build(&self, app: &mut App) {
        events::register(app);
        app.init_resource::<Links>()
            .init_resource::<state::Registered>()
            .init_resource::<send::ChangedStates>()
            .configure_sets(PostUpdate, PalmierSystems::Send.after(TransformSystems::Propagate))
            .add_systems(PreUpdate, receive::receive.in_set(PalmierSystems::Receive))
            .add_systems(
                PostUpdate,
                session::current
                    .pipe(send::send)
                    .in_set(PalmierSystems::Send)
                    .in_set(send::Sending),
            )
            .add_systems(Last, peer::leave_on_exit)
            .add_observer(links::forget)
            .add_observer(hierarchy::spare_remote_children)
            .add_observer(send::withdraw::<Discard, Replicated, ()>)
            // An observer that nobody sees ends with its sight, or when it becomes an entity.
            .add_observer(send::withdraw::<Remove, Sees, Without<Replicated>>)
            .add_observer(send::withdraw::<Add, Replicated, ()>);
    }
}
