//! One round: the entries that a root sends out together, and the replies that wait for them.
//!
//! **This is where a write becomes final:** its round is on the trunk, and [`Round::is_confirmed`].
//! On a branch the same test makes it provisional.

use std::collections::BTreeSet;

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Attestation, Entry, Position, Reply, outcome::Status};

use super::{
    holders::Holders,
    inbox::Incoming,
    transfers::{Awaited, Placement},
    writes::{self, Conditions},
};
use crate::store::{attest, context::Context, copy::Copy};

/// A write is confirmed on at least this many peers, where there are so many.
const LEAST_COPIES: usize = 3;

#[derive(Default)]
pub(super) struct Round {
    /// The line of its trunk, if it is on one.
    pub(super) trunk: Option<u64>,
    /// Where it leaves the copy.
    pub(super) position: Position,
    pub(super) replies: Vec<(Incoming, Reply)>,
    /// The sessions whose replies are attested, and the holders that have done that.
    attested: BTreeSet<Id>,
    attesters: Vec<Id>,
    pub(super) awaited: Awaited,
    /// The holders that could not save it, and when it is given up unless the others will do.
    pub(super) denied: Vec<Id>,
    pub(super) expires: Option<Time>,
}

impl Round {
    pub(super) fn new(trunk: Option<u64>) -> Self {
        Self { trunk, ..Self::default() }
    }

    /// Whether enough holders have answered: every replica that the trunk names, `LEAST_COPIES`
    /// peers in all, each host that keeps all, and one disk if a keeper is in reach. A round that
    /// changes nothing needs only the replicas, who show that no later epoch has begun. Most siblings
    /// must also have attested the replies that go to other peers.
    pub(super) fn is_confirmed(
        &self,
        cx: &Context,
        holders: &Holders,
        placement: Placement,
    ) -> bool {
        let Awaited { changes, serials, .. } = &self.awaited;
        let has = |id: &Id| {
            let serial = serials.get(id).filter(|_| !self.denied.contains(id));
            serial.zip(holders.all.get(id)).is_some_and(|(&serial, it)| it.has_answered(serial))
        };
        let is_full = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.full);
        let replicas =
            holders.replicas.iter().filter(|&id| holders.is_prompt(cx, *id) && !is_full(id));
        let copies = || serials.keys().filter(|id| has(id));
        let is_durable = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.voter.durable);
        let mut keepers = placement.keepers.into_iter().filter(|&id| holders.is_in_reach(cx, id));
        let keeps = |id: Id| {
            // One that has no room for the group is not asked.
            let excused = is_full(&id) && !serials.contains_key(&id);
            let suffices = holders.keepers.get(&id) != Some(&true) && copies().any(is_durable);
            excused || suffices || has(&id)
        };
        let attesters =
            holders.replicas.iter().filter(|&id| *id == cx.me() || self.attesters.contains(id));
        // The first to answer may be liars, whose word the asker has not taken.
        let is_retry = self.replies.iter().any(|(it, _)| it.request.attempt > 0);
        let is_missing = |id: &Id| {
            !self.attesters.contains(id)
                && holders.is_prompt(cx, *id)
                && holders.all.get(id).is_some_and(|it| it.owes_answer())
        };
        let is_attested = self.attested.is_empty()
            || 2 * attesters.count() > holders.replicas.len()
                && !(is_retry && self.awaited.asked.keys().any(is_missing));
        placement.required.iter().all(has)
            && is_attested
            && (!changes
                || copies().count() >= replicas.count().clamp(1, LEAST_COPIES)
                    && keepers.all(keeps))
    }

    /// Returns the entry that a request makes, if it makes any. It gives back one that must wait for
    /// the rules, with the time to try again.
    pub(super) fn execute(
        &mut self,
        cx: &mut Context,
        incoming: Incoming,
        conditions: &mut Conditions,
    ) -> Result<Option<Entry>, Box<(Incoming, Time)>> {
        let (request, stamp, mut entry) = (&incoming.request, conditions.stamp, None);
        let (copy, trunk) = (&cx.storage.get(conditions.group).clone(), stamp.trunk.unwrap_or(0));
        let (outcomes, trunk) = match copy.session(incoming.session) {
            _ if !request.write => (Vec::new(), trunk),
            Some(last) if last.sequence > request.sequence => return Ok(None),
            Some(last) if last.sequence == request.sequence && [0, trunk].contains(&last.trunk) => {
                (last.outcomes.clone(), last.trunk)
            }
            // The clock only moves with entries, and sessions expire by it.
            _ if !copy.admits_session(stamp, incoming.session) => {
                return Ok(Some(copy.tick(stamp)));
            }
            _ => match writes::execute(cx, copy, &incoming, conditions) {
                Ok((outcomes, made)) => {
                    entry = made;
                    (outcomes, trunk)
                }
                Err(time) => return Err((incoming, time).into()),
            },
        };
        self.replies.push((incoming, Reply { outcomes, trunk, ..Reply::default() }));
        Ok(entry)
    }

    /// Answers the reads from the copy as the round leaves it, which is what the siblings can attest.
    pub(super) fn close(&mut self, me: Id, copy: &Copy) {
        self.position = copy.position();
        for (incoming, reply) in &mut self.replies {
            let (question, request) = (incoming.question(), &incoming.request);
            if !request.write {
                reply.outcomes = attest::read(copy, &question);
            }
            if !incoming.is_attested(me) || !attest::needs_attesting(&reply.outcomes) {
                continue;
            } else if request.write {
                reply.serials = attest::serials(copy, &question);
            }
            for ((write, outcome), &last) in
                request.operations.iter().zip(&mut reply.outcomes).zip(&reply.serials)
            {
                if outcome.status() == Status::Done && !attest::is_remembered(write, last) {
                    outcome.set_status(Status::InDoubt);
                }
            }
            self.attested.insert(incoming.session);
            self.awaited.questions.push(question);
        }
    }

    /// Takes a holder's answers to the questions, unless they are of an earlier round.
    pub(super) fn on_attested(&mut self, holder: Id, serial: u64, attestations: Vec<Attestation>) {
        if self.awaited.asked.get(&holder) != Some(&serial) || self.attesters.contains(&holder) {
            return;
        }
        self.attesters.push(holder);
        let asking = self
            .replies
            .iter_mut()
            .filter(|(incoming, _)| self.attested.contains(&incoming.session));
        asking
            .zip(attestations)
            .for_each(|((_, reply), attestation)| reply.attestations.push(attestation));
    }
}
