//! The tree: finding a parent, taking children, and the root's choice of shape.
//!
//! A peer changes its parent by joining the new one before it leaves the old. For a moment the
//! tree then has a cycle, which is harmless because every peer passes an update on only once.

mod children;
mod island;
mod place;
mod search;
mod shape;

pub(crate) use self::{children::Child, island::Island, place::Place};
