//! One round: the entries that a root sends out together, and the answers that wait for them.

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Entry, Operation, Outcome, Position, Session, outcome::Status};

use super::{inbox::Asked, transfers::Acks};
use crate::store::copy::{Batch, Copy, Stamp};

#[derive(Default)]
pub(super) struct Round {
    /// The line of its trunk, if it is on one.
    pub(super) trunk: Option<u64>,
    /// Where it leaves the copy.
    pub(super) position: Position,
    /// Each with the trunk on which it is final, or 0.
    pub(super) answers: Vec<(Asked, Vec<Outcome>, u64)>,
    pub(super) acks: Acks,
    /// The holders that could not save it, and when it is given up unless the others will do.
    pub(super) denied: Vec<Id>,
    pub(super) expires: Option<Time>,
}

/// What a root goes by when it executes a request.
pub(super) struct Conditions {
    pub(super) stamp: Stamp,
    /// By how much the group may grow, and the answer to a write that needs more.
    pub(super) room: (usize, Status),
    /// Whether the trunk has been out of reach for as long as the request has existed.
    pub(super) never_on_trunk: bool,
}

impl Round {
    /// Returns the entry that a request makes, if it makes any.
    pub(super) fn execute(
        &mut self,
        copy: &Copy,
        asked: Asked,
        conditions: &mut Conditions,
    ) -> Option<Entry> {
        let (request, stamp, mut entry) = (&asked.request, conditions.stamp, None);
        let trunk = stamp.trunk.unwrap_or(0);
        let (outcomes, trunk) = match copy.session(asked.session) {
            _ if !request.write => (read(copy, &asked, stamp), trunk),
            Some(last) if last.sequence > request.sequence => return None,
            Some(last) if last.sequence == request.sequence && [0, trunk].contains(&last.trunk) => {
                (last.outcomes.clone(), last.trunk)
            }
            // The clock only moves with entries, and sessions expire by it.
            _ if !copy.admits_session(stamp, asked.session) => return Some(copy.tick(stamp)),
            _ => {
                let outcomes;
                (outcomes, entry) = write(copy, &asked, conditions);
                (outcomes, trunk)
            }
        };
        self.answers.push((asked, outcomes, trunk));
        entry
    }
}

/// Whether a write must be final.
pub(in crate::store) fn is_claim(write: &Operation) -> bool {
    write.expect.is_some() && !write.provisional
}

pub(super) fn read(copy: &Copy, asked: &Asked, stamp: Stamp) -> Vec<Outcome> {
    let batch = Batch::new(copy, stamp, asked.client.id());
    let outcomes = asked.request.operations.iter().map(|read| Outcome {
        value: copy.record(&read.object).and_then(|record| record.value.clone()),
        ..batch.outcome(&read.object, Status::Done)
    });
    outcomes.collect()
}

fn write(copy: &Copy, asked: &Asked, conditions: &mut Conditions) -> (Vec<Outcome>, Option<Entry>) {
    let (request, stamp) = (&asked.request, conditions.stamp);
    let mut batch = Batch::new(copy, stamp, asked.client.id());
    let mut refused = false;
    // What another trunk has made of it.
    let first = copy.session(asked.session).filter(|last| last.sequence == request.sequence);
    let outcomes = asked.writes().enumerate().map(|(index, (write, refusal))| match refusal {
        Some(refusal) => batch.outcome(&write.object, refusal),
        None if stamp.trunk.is_none() && is_claim(write) => {
            refused = true;
            let sure = asked.exclusive && conditions.never_on_trunk && first.is_none();
            batch.outcome(&write.object, if sure { Status::NotFinal } else { Status::InDoubt })
        }
        None => match first.and_then(|first| first.outcomes.get(index)) {
            Some(first) if first.status() == Status::Done => batch.repeat(write, first),
            _ => batch.write(write, conditions.room),
        },
    });
    let outcomes: Vec<_> = outcomes.collect();
    conditions.room.0 = conditions.room.0.saturating_sub(batch.growth);
    // A request that fails founds no group, unless a retry could reach the trunk and succeed.
    let entry = (copy.exists() || refused || !batch.is_empty()).then(|| {
        let (id, sequence) = (Some(asked.session.into()), request.sequence);
        batch.finish(
            (request.client(), &request.name),
            Session { id, sequence, outcomes: outcomes.clone(), ..<_>::default() },
        )
    });
    (outcomes, entry)
}
