//! The way of an update from its publisher to the members.

mod aliases;
mod mesh;
mod meter;
mod outlet;
mod seen;
mod spread;

use palmier_overlay::{Class, Id};
use palmier_proto::scribe::Update;

pub(crate) use self::{
    aliases::{Aliases, Meaning, Name},
    mesh::Mesh,
    meter::Meter,
    outlet::Outlet,
    seen::Seen,
};
use crate::{context::Context, event::ordinary};

/// The author of an update, which is this peer while the field is empty.
pub(crate) fn author(cx: &Context, update: &Update) -> Id {
    update.author.map_or(cx.me(), Id::from)
}

/// How links carry an update.
pub(crate) fn class(cx: &Context, update: &Update) -> Class {
    if update.run != 0 {
        return Class::Reliable;
    }
    ordinary((u128::from(cx.key) ^ u128::from(author(cx, update))).into(), update.slot)
}
