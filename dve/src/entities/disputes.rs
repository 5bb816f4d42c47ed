//! Two peers say that they own one persistent entity. Its ownership record decides.
//!
//! An honest peer is in the record before it claims the entity, so a read that begins after the
//! claim has come must name it.

use std::time::Duration;

use palmier_overlay::{Id, Map, Shares, Time};

use super::{
    coarse::{CoarseUpdate, Kind, Order},
    ownership::record::{self, Record},
};
use crate::{
    Entity, Outcome, Ticket,
    context::Context,
    store::{Client, Done, Patience, Request},
};

/// A claim is not looked up again for this long. One that is upheld may still lose to a later one, and
/// would else be disputed again at once.
const PAUSE: Duration = Duration::from_secs(3);
/// The most open disputes of one claimant. Its further claims count when they come again.
const MAX_DISPUTES: usize = 1024;

struct Dispute<T> {
    claim: CoarseUpdate,
    context: T,
    incumbent: Id,
}

struct Verdict {
    until: Time,
    /// The order of the claim, if it was upheld. Then a later one of that peer's need not wait.
    upheld: Option<Order>,
}

/// `T` is what the caller needs to take a claim later.
pub(super) struct Disputes<T> {
    open: Map<(Entity, Id), Dispute<T>>,
    claimants: Map<Ticket, Id>,
    /// The earliest first.
    verdicts: Map<(Entity, Id), Verdict>,
    shares: Shares<MAX_DISPUTES>,
}

/// A claim that the record allows.
pub(super) struct Upheld<T> {
    pub(super) claim: CoarseUpdate,
    pub(super) context: T,
    /// The rival, if it is certain to have no right to the entity, whatever its generation.
    pub(super) ousts: Option<Id>,
}

impl<T> Default for Disputes<T> {
    fn default() -> Self {
        let (open, claimants, verdicts, shares) = Default::default();
        Self { open, claimants, verdicts, shares }
    }
}

impl<T> Disputes<T> {
    /// Looks up a claim against that of an `incumbent`.
    pub(super) fn open(
        &mut self,
        cx: &mut Context,
        claim: CoarseUpdate,
        incumbent: Id,
        context: T,
    ) {
        let key @ (entity, claimant) = (claim.entity, claim.owner);
        if let Some(open) = self.open.get_mut(&key) {
            if open.claim.order() <= claim.order() {
                (open.claim, open.context) = (claim, context);
            }
            return;
        }
        let failed = self.verdicts.iter().filter(|it| it.1.upheld.is_none()).map(|it| it.0);
        let all = || self.open.keys().chain(failed).map(|&(_, peer)| (peer, 1));
        let covers = |it: &Verdict| it.upheld.is_none_or(|order| claim.order() <= order);
        if self.verdicts.get(&key).is_some_and(covers)
            || !self.shares.take(cx.now(), claimant, 1, all)
        {
            return;
        }
        let (group, object) = record::address(&cx.overlay.config().world, entity);
        let read = Request::get(object).with(Patience::Hurried);
        if let Some(ticket) = cx.request(Client::Disputes, group, read) {
            self.claimants.insert(ticket, claimant);
            self.open.insert(key, Dispute { claim, context, incumbent });
        }
    }

    /// Takes the answer to any dispute's read.
    pub(super) fn on_record(&mut self, cx: &Context, done: &Done) -> Option<Upheld<T>> {
        let claimant = self.claimants.swap_remove(&done.ticket)?;
        let key = (record::entity_of(&done.object)?, claimant);
        let Dispute { claim, context, incumbent } = self.open.swap_remove(&key)?;
        if let Ok(Outcome::Read { value, provisional, .. }) = &done.result {
            // Without a record the entity has ended, or has yet to be saved.
            let record = value.clone().and_then(|value| Record::decode(value).ok());
            if record.as_ref().is_none_or(|it| it.admits(cx, claimant, &claim.kind)) {
                let is_ousted = |it: &Record| !it.admits(cx, incumbent, &Kind::Dormant);
                let ousts =
                    (!provisional && record.as_ref().is_some_and(is_ousted)).then_some(incumbent);
                self.pause(cx, key, Some(claim.order()));
                return Some(Upheld { claim, context, ousts });
            }
        }
        tracing::debug!(me = %cx.me(), entity = ?key.0, %claimant, "its record refutes a claim");
        self.pause(cx, key, None);
        None
    }

    fn pause(&mut self, cx: &Context, key: (Entity, Id), upheld: Option<Order>) {
        self.verdicts.shift_remove(&key);
        self.verdicts.insert(key, Verdict { until: cx.now() + PAUSE, upheld });
    }

    /// Returns the entities whose claims may be made again.
    pub(super) fn expire(&mut self, now: Time) -> Vec<Entity> {
        let due = self.verdicts.values().take_while(|it| it.until <= now).count();
        self.verdicts.drain(..due).map(|((entity, _), _)| entity).collect()
    }
}
