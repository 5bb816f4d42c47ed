//! Seeing one side of a trade to its end, one request at a time. Any step can be repeated, and any
//! peer can take those that follow the lock.

use std::time::Duration;

use palmier_overlay::Time;
use palmier_proto::{
    store::{Operation, Signature},
    trades as wire,
};
use prost::Message;

use super::terms::{self, KEPT, Stake, Trade, read_lock};
use crate::{
    Error, Outcome, Ticket,
    context::Context,
    keys::key_of,
    store::{Client, Owner, Request, proof},
};

/// The pause before it looks again, for a player and for a root.
const PAUSE: (Duration, Duration) = (Duration::from_millis(400), Duration::from_secs(2));

#[derive(Clone, Copy, PartialEq)]
enum Step {
    FindLock,
    /// With the version of the last lock.
    FindObject(u64),
    Lock(u64),
    FindDecision,
    FindOtherLock,
    /// This and the rest are with whether the trade is concluded.
    Decide(bool),
    Write,
    Unlock(bool),
    Check(bool),
}

pub(super) struct Deal {
    pub(super) terms: Trade,
    side: usize,
    /// The game's request, unless this peer is only the root.
    pub(super) ticket: Option<Ticket>,
    lock: wire::Lock,
    step: Step,
    /// The request that is under way, or else when the next is due.
    pub(super) awaited: Option<Ticket>,
    pub(super) due: Time,
    /// Whether the lock is in doubt, so that the trade is to be called off.
    gives_up: bool,
    /// The version of the decision's place. Anybody can have deleted what was not there.
    undecided: u64,
}

impl Deal {
    pub(super) fn of_player(terms: Trade, side: usize, ticket: Ticket) -> Self {
        Self {
            ticket: Some(ticket),
            step: Step::FindLock,
            ..Self::of_root((terms, <_>::default()), side, Time::ZERO)
        }
    }

    pub(super) fn of_root((terms, lock): (Trade, wire::Lock), side: usize, due: Time) -> Self {
        Self {
            terms,
            side,
            ticket: None,
            lock,
            step: Step::FindDecision,
            awaited: None,
            due,
            gives_up: false,
            undecided: 0,
        }
    }

    pub(super) fn stake(&self) -> &Stake {
        &self.terms.stakes()[self.side]
    }

    /// Sends the request of its step.
    pub(super) fn send(&mut self, cx: &mut Context) {
        let signed = |write: &Option<Operation>| Request {
            operation: write.clone().unwrap_or_default(),
            ..Request::write("", None, None)
        };
        let (group, decision) = terms::address(cx.overlay, self.terms.id());
        let (side, request) = match self.step {
            Step::FindLock | Step::Check(_) => (Some(self.side), Request::get(self.stake().lock())),
            Step::FindObject(_) => (Some(self.side), Request::get(&self.stake().object)),
            Step::Lock(version) => (Some(self.side), signed(&Some(self.sign(cx, version)))),
            Step::FindDecision => (None, Request::get(decision)),
            Step::FindOtherLock => {
                (Some(1 - self.side), Request::get(self.terms.stakes()[1 - self.side].lock()))
            }
            Step::Decide(concluded) => {
                let value = self.terms.decision(concluded).encode_to_vec().into();
                (
                    None,
                    Request::write(decision, Some(value), Some(self.undecided)).lasting(Some(KEPT)),
                )
            }
            Step::Write => (Some(self.side), signed(&self.lock.write)),
            Step::Unlock(_) => (Some(self.side), signed(&self.lock.unlock)),
        };
        let group = match side.map(|side| self.terms.stakes()[side].group()) {
            Some(name) => (key_of(cx.overlay, &name), Owner::Game(name.into())),
            None => (group, Owner::Part(Client::Trades)),
        };
        let ticket = cx.inbox.number();
        self.awaited =
            cx.store.request(cx.overlay, group, ticket, vec![request]).ok().map(|()| ticket);
        self.due = if self.awaited.is_some() { Time::NEVER } else { cx.now() + PAUSE.1 };
    }

    /// Takes the end of that request. Returns the end of the deal, if that has come.
    pub(super) fn on_result(
        &mut self,
        cx: &mut Context,
        result: Result<Outcome, Error>,
    ) -> Option<Result<Outcome, Error>> {
        let read = match &result {
            Ok(Outcome::Read { value, version, provisional: false, .. }) => {
                Some((value.as_ref(), *version))
            }
            _ => None,
        };
        let lock =
            read.and_then(|(value, _)| read_lock(value?)).filter(|(terms, _)| *terms == self.terms);
        let is_over = self.gives_up || self.terms.deadline <= cx.clock();
        let next = match (self.step, read) {
            (Step::FindLock | Step::FindObject(_), None) => {
                return self.refuse(cx, result.err().unwrap_or(Error::NotFinal));
            }
            (Step::FindLock, Some((None, version))) => Some(Step::FindObject(version)),
            (Step::FindLock, _) => {
                let Some((_, lock)) = lock else { return self.refuse(cx, Error::Locked) };
                self.lock = lock;
                Some(Step::FindDecision)
            }
            (Step::FindObject(last), Some((value, version))) => {
                match (value, version) == (Some(&self.stake().old), self.stake().version) {
                    true if is_over => return self.refuse(cx, Error::CalledOff),
                    true => Some(Step::Lock(last)),
                    false => {
                        return self.refuse(
                            cx,
                            Error::Stale { version, provisional: false, write: self.side },
                        );
                    }
                }
            }
            (Step::Lock(_), _) => match result {
                Ok(_) => Some(Step::FindOtherLock),
                Err(Error::Unavailable { .. }) => {
                    self.gives_up = true;
                    Some(Step::FindDecision)
                }
                Err(error) => return self.refuse(cx, error),
            },
            (Step::FindDecision, Some((Some(value), _))) => {
                wire::Decision::decode(value.clone()).ok().map(|it| ending(it.concluded))
            }
            (Step::FindDecision, Some((None, version))) => {
                self.undecided = version;
                Some(if is_over { Step::Decide(false) } else { Step::FindOtherLock })
            }
            (Step::FindOtherLock, _) => lock.map(|_| Step::Decide(true)),
            (Step::Decide(concluded), _) => match result {
                Ok(_) => Some(ending(concluded)),
                Err(error) => matches!(error, Error::Stale { .. }).then_some(Step::FindDecision),
            },
            (Step::Write, _) => Some(Step::Unlock(true)),
            (Step::Unlock(concluded), _) => Some(Step::Check(concluded)),
            (Step::Check(concluded), Some(_)) if lock.is_none() => {
                return Some(if concluded { Ok(Outcome::Traded) } else { Err(Error::CalledOff) });
            }
            (Step::FindDecision | Step::Check(_), _) => None,
        };
        let pause = if self.ticket.is_some() { PAUSE.0 } else { PAUSE.1 };
        (self.awaited, self.due) = (None, if next.is_some() { cx.now() } else { cx.now() + pause });
        self.step = next.unwrap_or(Step::FindDecision);
        None
    }

    /// Ends a deal whose object is surely not locked. The other player then need not wait for it.
    fn refuse(&mut self, cx: &mut Context, error: Error) -> Option<Result<Outcome, Error>> {
        self.step = Step::Decide(false);
        self.send(cx);
        Some(Err(error))
    }

    /// The write of the lock, over the last one's version.
    fn sign(&mut self, cx: &mut Context, version: u64) -> Operation {
        let (stake, trade) = (self.stake().clone(), Some(self.terms.id().into()));
        let (group, serials) = (
            key_of(cx.overlay, &stake.group()),
            [(); 3].map(|()| cx.store.next_serial(cx.overlay)),
        );
        let sign = |request: Request, serial| {
            let mut write = Operation {
                signature: Some(Signature { trade, ..Signature::default() }),
                ..request.operation
            };
            proof::sign(cx.overlay, group, &mut write, (serial, 0));
            write
        };
        self.lock = wire::Lock {
            terms: Some(self.terms.encode()),
            write: Some(sign(
                Request::write(&stake.object, Some(stake.new.clone()), Some(stake.version)),
                serials[0],
            )),
            unlock: Some(sign(Request::write(stake.lock(), None, None), serials[2])),
        };
        let lock =
            Request::write(stake.lock(), Some(self.lock.encode_to_vec().into()), Some(version));
        sign(lock.tagged(stake.tag()), serials[1])
    }
}

fn ending(concluded: bool) -> Step {
    if concluded { Step::Write } else { Step::Unlock(false) }
}
