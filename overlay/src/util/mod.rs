//! The small mechanisms that every layer needs, each once.

mod duplicates;
mod id_map;
mod shares;
mod timers;
mod token_bucket;

pub use self::{
    duplicates::{Duplicates, Window},
    id_map::IdMap,
    shares::Shares,
    timers::{Alarm, Timers, backoff},
    token_bucket::TokenBucket,
};
