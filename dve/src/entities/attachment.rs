//! An entity's place on another.

use glam::{DQuat, DVec3, IVec3};
use palmier_proto::interest as wire;

use crate::{
    Entity, Error, Seen,
    limits::MAX_OFFSET,
    space::{metres, millimetres},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Attachment {
    pub(super) parent: Entity,
    /// In millimetres, as the parent is turned.
    offset: IVec3,
}

impl Attachment {
    pub(super) fn new(parent: Entity, offset: [f64; 3]) -> Result<Self, Error> {
        offset
            .iter()
            .try_for_each(|&it| Error::check_number("an offset", it, -MAX_OFFSET, MAX_OFFSET))?;
        Ok(Self { parent, offset: offset.map(|it| millimetres(it) as i32).into() })
    }

    pub(super) fn from_wire(wire::Attachment { parent, x, y, z }: wire::Attachment) -> Self {
        Self { parent: Entity(parent), offset: IVec3::new(x, y, z) }
    }

    pub(super) fn to_wire(self) -> wire::Attachment {
        let [x, y, z] = self.offset.into();
        wire::Attachment { parent: self.parent.0, x, y, z }
    }

    /// Puts an entity on its parent. Its own orientation counts from the parent's.
    pub(super) fn mount(self, child: &mut Seen, parent: &Seen) {
        let offset = DVec3::from(self.offset.to_array().map(|it| metres(it.into())));
        let [outer, inner] =
            [parent.orientation, child.orientation].map(|it| it.map(DQuat::from_array));
        child.position = (DVec3::from(parent.position) + outer.unwrap_or_default() * offset).into();
        child.orientation =
            outer.map(|it| it * inner.unwrap_or_default()).or(inner).map(Into::into);
        child.velocity = parent.velocity;
    }
}
