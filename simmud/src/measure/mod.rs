//! Measurement. It asks the protocol for nothing but traffic counters: what was delivered follows
//! from what players wrote down, in one process or in many.

mod archive;
mod clocks;
mod delivery;
mod gauge;
mod histogram;
mod interest;
mod ledger;
mod metric;
mod ranges;
mod shots;
mod steps;
mod tally;
mod truth;
mod view;
mod writes;

pub(crate) use archive::{Account, Archive};
pub(crate) use clocks::{Clock, LeastDelays};
pub(crate) use delivery::{Deliveries, GRACE};
pub(crate) use gauge::{Gauge, count_role};
pub(crate) use histogram::Histogram;
pub(crate) use interest::{Body, InterestOracle, SAMPLE_EVERY, Tag};
pub(crate) use ledger::{Author, Group, Ledger, Membership};
pub(crate) use metric::{Metric, Spreads};
pub(crate) use shots::Shots;
pub(crate) use steps::Steps;
pub(crate) use tally::{Count, Tally};
pub(crate) use truth::{Animation, Kind, Motion, State, Truth};
pub(crate) use view::{Picture, View};
pub(crate) use writes::{Item, Write, Writes};

/// A span in microseconds, the unit of every stored time.
pub(crate) fn micros(span: std::time::Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}
