//! Measurement. It asks the protocol for nothing but traffic counters: what was delivered follows
//! from what players wrote down, in one process or in many.

mod clocks;
mod delivery;
mod gauge;
mod histogram;
mod ledger;
mod metric;
mod ranges;
mod tally;
mod writes;

pub(crate) use clocks::{Clock, Sightings};
pub(crate) use delivery::{Deliveries, GRACE};
pub(crate) use gauge::Gauge;
pub(crate) use histogram::Histogram;
pub(crate) use ledger::{Author, Group, Ledger, Membership};
pub(crate) use metric::{Metric, Spreads};
pub(crate) use tally::{Count, Tally};
pub(crate) use writes::{Item, Write, Writes};

/// A span in microseconds, the unit of every stored time.
pub(crate) fn micros(span: std::time::Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}
