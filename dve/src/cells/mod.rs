//! The octree, as far as entities and listeners use it alike. Each has its own tree on this code.
//!
//! A cell's key is owned by one peer, which keeps it among its `roots`. That root decides when to
//! `split` it. A peer that needs the cells of an area keeps a `cover` of them.

mod cover;
mod roots;
mod split;

pub(crate) use self::{
    cover::{AHEAD, Cover},
    roots::Roots,
    split::Split,
};
