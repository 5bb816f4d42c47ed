//! How a peer gets a parent, in groups and feeds alike.
//!
//! A parent adopts as many [`Children`] as its [`Meter`] allows, and redirects the rest. A peer that
//! is redirected [searches](Search) among the peers that it has links to before it dials any.

mod children;
mod meter;
mod search;

pub(crate) use self::{
    children::{Child, Children, Fitness, Kind, PushDown},
    meter::{Load, Meter, assumed_budget, fair_budget},
    search::{RETRY, Search, Step},
};
