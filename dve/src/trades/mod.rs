//! Trades between two players' own objects. `docs/internals/trades.md` describes the protocol.
//!
//! Each player locks its object under the `terms`, one record decides, and then each side is written
//! and unlocked. That is a `deal`, which the root of a lock takes up if its player does not end it. The
//! holders of these objects keep all to the `rules`.

mod deal;
mod rules;
mod terms;

use std::time::Duration;

use palmier_overlay::{Id, Time};

pub(crate) use self::rules::{is_ending, judge_decision, judge_write};
#[cfg(feature = "net")]
pub(crate) use self::terms::LOCK;
pub use self::terms::{Stake, Trade};
use self::{deal::Deal, terms::read_lock};
use crate::{
    Error, Ticket,
    context::Context,
    keys::key_of,
    store::{Done, Tagged},
};

/// How long a root leaves a lock to its player.
const GRACE: Duration = Duration::from_secs(5);
/// How long after a trade's deadline the game waits for its end.
const PATIENCE: Duration = Duration::from_secs(120);
/// The most deals of the game's, and of all. A root takes up twice as many of one player's.
const MAX_OWN: usize = 256;
const MAX_DEALS: usize = 4096;

const UNDECIDED: &str = "the trade's end is out of reach; read the object once its lock is gone";

#[derive(Default)]
pub(crate) struct Trades(Vec<Deal>);

impl Trades {
    pub(crate) fn sign(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        terms: &Trade,
    ) -> Result<(), Error> {
        let side = terms.side_of(cx.me()).ok_or(Error::BadTrade)?;
        let own = || self.0.iter().filter(|deal| deal.ticket.is_some());
        if !cx.has_joined() {
            return Err(Error::NotJoined);
        } else if own().count() >= MAX_OWN || own().any(|deal| deal.terms == *terms) {
            return Err(Error::Busy);
        }
        self.0.push(Deal::of_player(terms.clone(), side, ticket));
        Ok(())
    }

    /// Gives back the end of a request that is not its own.
    pub(crate) fn on_done(&mut self, cx: &mut Context, done: Done) -> Option<Done> {
        let Some(place) = self.0.iter().position(|deal| deal.awaited == Some(done.ticket)) else {
            return Some(done);
        };
        let deal = &mut self.0[place];
        let is_late = deal.ticket.is_some() && deal.terms.deadline + PATIENCE < cx.clock();
        let end = deal
            .on_result(cx, done.result)
            .or(is_late.then_some(Err(Error::Unavailable { reason: UNDECIDED })))?;
        self.0
            .swap_remove(place)
            .ticket
            .into_iter()
            .for_each(|ticket| cx.inbox.finish(ticket, end.clone()));
        None
    }

    /// Takes up the locks of a group whose root this peer is.
    pub(crate) fn on_tagged(&mut self, cx: &Context, group: Id, objects: &[Tagged]) {
        for Tagged { object, author, .. } in
            objects.iter().filter(|it| it.object.name.starts_with(terms::LOCK))
        {
            let is_its = |stake: &Stake| {
                stake.lock() == object.name && key_of(cx.overlay, &stake.group()) == group
            };
            self.0.retain(|deal| deal.ticket.is_some() || !is_its(deal.stake()));
            if let Some(lock) = object.value.as_ref().and_then(read_lock)
                && let Some(side) =
                    lock.0.side_of(*author).filter(|&side| is_its(&lock.0.stakes()[side]))
                && self.0.len() < MAX_DEALS
                && self.0.iter().filter(|deal| deal.stake().player == *author).count() < 2 * MAX_OWN
            {
                self.0.push(Deal::of_root(lock, side, cx.now() + GRACE));
            }
        }
    }

    pub(crate) fn on_deposed(&mut self, cx: &Context, group: Id) {
        self.0.retain(|deal| {
            deal.ticket.is_some() || key_of(cx.overlay, &deal.stake().group()) != group
        });
    }

    pub(crate) fn deadline(&self) -> Time {
        self.0.iter().map(|deal| deal.due).min().unwrap_or(Time::NEVER)
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.0.iter_mut().filter(|deal| deal.due <= now).for_each(|deal| deal.send(cx));
    }
}
