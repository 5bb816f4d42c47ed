//! Heger's areas of effect, on the cells of the octree.
//!
//! A listener's `reporter` tells the cells around it where it hears. An event goes to the cells
//! that it meets, whose `brokers` pass it to those whom it touches.

mod broker;
mod brokers;
pub(super) mod cells;
mod client;
mod lease;
mod raisers;
mod reporter;
mod subscription;

pub use self::broker::EventCellStatus;
pub(super) use self::{
    brokers::Brokers,
    client::{Client, Clients, Who},
    lease::{LEASE, RENEWAL, REPEATED, RETRY},
    reporter::Reporter,
    subscription::Trail,
};
