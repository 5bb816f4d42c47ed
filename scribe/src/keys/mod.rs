//! Key updates: delivered once and in each publisher's order, or reported as a gap.
//!
//! Between neighbours they travel on the link's stream, so the only acknowledgement that reaches
//! a publisher is a receipt from the one peer where they enter the tree. Every peer of the tree
//! keeps a short history. New neighbours tell each other the head of each run, and a publisher
//! repeats its head after a burst, so a member learns of whatever it has missed and asks for it.

mod heads;
mod history;
mod outbox;
mod repair;
mod share;

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Id, Malformed};
use palmier_proto::scribe as wire;

pub(crate) use self::{history::History, outbox::Outbox};
use crate::seal::Claim;

/// How long, and how many bytes of them, a peer keeps a group's key updates.
const HISTORY: Duration = Duration::from_secs(30);
const HISTORY_BYTES: usize = 32 * 1024 * 1024;
/// How long one keeps them that is neither a member nor the root. Most peers of a textbook tree are
/// such, and they pass a request for older ones on to those that are.
const PASSING: Duration = Duration::from_secs(10);
/// A key update that was signed longer ago may be a replay. Its author and then a history keep it
/// for less.
pub(crate) const MAX_AGE: Duration = Duration::from_secs(120);
/// What a kept update costs beside its data.
const ENTRY: usize = 128;
/// A publisher that has been silent this long starts a new run, numbered from 1. Runs have no
/// order among them, so the old one must no longer be named to anybody.
const RUN_IDLE: Duration = history::ADVERTISED;
/// The most bytes, counted as in the history, sent in one repair.
const BATCH_BYTES: usize = 1024 * 1024;

/// Names one publisher's unbroken series of key updates to one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct RunId {
    author: Id,
    incarnation: u32,
    number: u64,
}

impl RunId {
    fn decode(run: Option<wire::Run>) -> Result<Self, Malformed> {
        let run = run.ok_or(Malformed("a run is missing"))?;
        Ok(Self {
            author: Id::required(run.author)?,
            incarnation: run.incarnation,
            number: run.number,
        })
    }

    fn claim(self, sequence: u64, digest: Id) -> Claim {
        Claim { incarnation: self.incarnation, run: self.number, sequence, digest }
    }

    fn encode(self) -> Option<wire::Run> {
        let Self { author, incarnation, number } = self;
        Some(wire::Run { author: Some(author.into()), incarnation, number })
    }
}

/// Refuses a number that no key update has.
pub(crate) fn check_number(sequence: u64) -> Result<(), Malformed> {
    let possible = (1..u64::MAX / 2).contains(&sequence);
    possible.then_some(()).ok_or(Malformed("a key update's number is out of range"))
}

/// Gives back the room of a burst that is over.
fn shrink<T>(queue: &mut VecDeque<T>) {
    if queue.len() < queue.capacity() / 4 || queue.is_empty() {
        queue.shrink_to(2 * queue.len());
    }
}

/// Keeps the first updates, as many as make one repair.
fn batch(updates: impl Iterator<Item = wire::Update>) -> Vec<wire::Update> {
    let mut bytes = 0;
    let fits = |update: &wire::Update| {
        bytes += update.data.len() + ENTRY;
        bytes <= BATCH_BYTES
    };
    updates.take_while(fits).collect()
}
