//! Avatars. The owner of a region's key coordinates it: it gives a newcomer the avatars, and
//! publishes arrivals and departures.
//!
//! Avatars are not replicated. When the coordinator changes, every visitor enters again.

mod coordinator;
mod visitor;

pub(crate) use self::{coordinator::Coordinator, visitor::Visitor};
