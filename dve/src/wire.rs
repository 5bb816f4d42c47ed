//! How the world's own messages travel.

use palmier_overlay::{Class, Id, Overlay, Parcel};
use palmier_proto::world::{Message, message::Body};

/// The overlay protocol of lookups, letters and avatars.
pub(crate) const PROTOCOL: u32 = 1;

/// The Scribe channels of a group.
pub(crate) const GAME_CHANNEL: u8 = 0;
pub(crate) const OBJECT_CHANNEL: u8 = 1;
pub(crate) const AVATAR_CHANNEL: u8 = 2;

pub(crate) fn parcel(body: Body) -> Parcel {
    Parcel::new(PROTOCOL, &Message { body: Some(body) })
}

/// Returns false if too many routed messages are under way.
pub(crate) fn route(overlay: &mut Overlay, key: Id, body: Body) -> bool {
    overlay.route(key, PROTOCOL, &Message { body: Some(body) }, Class::Reliable).is_ok()
}

/// The same for a message that notes its path.
pub(crate) fn trace(overlay: &mut Overlay, key: Id, body: Body) -> bool {
    overlay.trace(key, PROTOCOL, &Message { body: Some(body) }, Class::Reliable).is_ok()
}

/// Sends on the link to a peer or, since a few hops cost less than a connection, routes to its id.
pub(crate) fn send(overlay: &mut Overlay, to: Id, body: Body, class: Class) -> bool {
    if overlay.contact_of(to).is_some() {
        overlay.send(to, &parcel(body), class)
    } else {
        overlay.route_to(to, PROTOCOL, &Message { body: Some(body) }, Class::Reliable).is_ok()
    }
}
