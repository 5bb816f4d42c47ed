//! Drawing an attached entity on its parent, as this peer draws that.

use palmier_overlay::SharedTime;

use super::{Known, catalogue::Catalogue};
use crate::{Entity, Seen, entities::attachment::Attachment, limits::MAX_ATTACHMENT_DEPTH};

/// An entity's attachment and those of its parents, from the inside out. It has no end in a circle.
pub(super) fn chain(catalogue: &Catalogue, entity: Entity) -> impl Iterator<Item = Attachment> {
    let of = |entity| catalogue.get(entity)?.identity().attachment;
    std::iter::successors(of(entity), move |it| of(it.parent))
}

/// Puts an entity where its parents are, as `pose` has each of them. Without a parent that `pose`
/// gives, and in a circle, it stays on its own track.
pub(super) fn mount(
    catalogue: &Catalogue,
    child: Seen,
    pose: &impl Fn(&Known) -> Option<Seen>,
) -> Seen {
    if child.parent.is_none() || chain(catalogue, child.entity).nth(MAX_ATTACHMENT_DEPTH).is_some()
    {
        return child;
    }
    mount_on_parent(catalogue, child, pose)
}

fn mount_on_parent(
    catalogue: &Catalogue,
    mut child: Seen,
    pose: &impl Fn(&Known) -> Option<Seen>,
) -> Seen {
    if let Some(attachment) = chain(catalogue, child.entity).next()
        && let Some(parent) = catalogue.get(attachment.parent).and_then(pose)
        && parent.layer == child.layer
    {
        attachment.mount(&mut child, &mount_on_parent(catalogue, parent, pose));
    }
    child
}

/// The same for drawing. A parent that is neither shown nor followed is known less well than its child.
pub(super) fn drawn(catalogue: &Catalogue, child: Seen, time: SharedTime) -> Seen {
    mount(catalogue, child, &|parent: &Known| parent.is_drawn().then(|| parent.drawn_at(time))?)
}
