//! This peer's reliable direct messages, until each is acknowledged or handed back to the game.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Time};
use palmier_proto::{
    interest::Cause,
    messages::{Acknowledgement, Challenge, DirectMessage, message::Body},
};
use rand::RngExt;

use super::{MAX_RUNS, WINDOW};
use crate::{
    Entity, Error, Event,
    context::Context,
    inbox::Inbox,
    requests::{Due, Requests, Retry},
};

/// Sending to a peer is refused while this many bytes await its acknowledgement.
const WINDOW_BYTES: usize = 1024 * 1024;
const RESEND: Duration = Duration::from_millis(1500);
/// A message is given up after this long without progress.
const GIVE_UP: Duration = Duration::from_secs(30);
const RETRY: Retry = Retry::every(RESEND, GIVE_UP);
/// How long a message waits that has been refused more than once, as when it outruns its entity.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Pending {
    entity: u64,
    data: Bytes,
    cause: Option<Cause>,
    /// When the game sent it, and when it first left for the present peer.
    written: Time,
    posted: Time,
    /// The peer that named the present one as the entity's owner.
    referrer: Option<Id>,
    redirected: bool,
}

/// The messages to one peer, numbered from 1.
#[derive(Default)]
struct Run {
    number: u64,
    /// The receiver's incarnation, once it has answered.
    addressee: Option<u32>,
    last: u64,
    messages: BTreeMap<u64, Pending>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Outgoing {
    runs: Requests<Id, Run>,
    /// The refused messages by number, each with the peer that is tried next.
    redirected: Requests<u64, (Id, Pending)>,
    redirects: u64,
}

impl Pending {
    fn hand_back(self, inbox: &mut Inbox, to: Id, refused: bool) {
        let entity = (self.entity != 0).then_some(Entity(self.entity));
        inbox.push(Event::Undelivered { to, entity, group: None, data: self.data, refused });
    }
}

impl Run {
    /// All up to this number are answered or given up.
    fn settled(&self) -> u64 {
        self.messages.first_key_value().map_or(self.last, |(first, _)| first - 1)
    }

    fn post(&self, cx: &mut Context, to: Id, first: u64, repeated: bool) {
        let (run, acknowledged, addressee) = (self.number, self.settled(), self.addressee);
        let head = DirectMessage { run, acknowledged, addressee, repeated, ..<_>::default() };
        for (&sequence, &Pending { entity, ref data, cause, .. }) in self.messages.range(first..) {
            let message =
                DirectMessage { sequence, entity, data: data.clone(), cause, ..head.clone() };
            cx.send(to, Body::Direct(message));
        }
    }

    /// Hands back the messages that first left before a time.
    fn give_up(&mut self, inbox: &mut Inbox, to: Id, before: Time) {
        while let Some(first) = self.messages.first_entry().filter(|it| it.get().posted < before) {
            self.bytes -= first.get().data.len();
            first.remove().hand_back(inbox, to, false);
        }
    }
}

impl Outgoing {
    pub(super) fn is_busy(&self) -> bool {
        !self.redirected.is_empty() || self.runs.iter().any(|(_, run)| !run.messages.is_empty())
    }

    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        to: Id,
        it: DirectMessage,
    ) -> Result<(), Error> {
        let DirectMessage { entity, data, cause, .. } = it;
        if !self.has_room(to) || entity != 0 && self.redirected.len() as u64 >= WINDOW {
            return Err(Error::Busy);
        }
        self.post(cx, to, Pending { entity, data, cause, written: cx.now(), ..Pending::default() });
        Ok(())
    }

    pub(super) fn on_ack(&mut self, cx: &mut Context, from: Id, answer: Acknowledgement) {
        let now = cx.now();
        let Some(run) = self.runs.get_mut(from).filter(|it| it.number == answer.run) else {
            return;
        };
        run.addressee.get_or_insert(answer.incarnation);
        let oldest = answer.sequence.checked_sub(1) == Some(run.settled());
        let Some(mut message) = run.messages.remove(&answer.sequence) else { return };
        run.bytes -= message.data.len();
        // Later answers must not put off the repeat of a message whose own was lost.
        if oldest {
            self.runs.restart(now, from, RETRY);
        }
        if !answer.refused {
            return;
        }
        // A new owner that lacks the entity may yet get it, or have declined it. The old one knows.
        let redirect = answer.redirect.map(Id::from);
        let Some(to) = redirect.or(message.referrer).filter(|_| message.entity != 0) else {
            return message.hand_back(cx.inbox, from, true);
        };
        let due = if message.redirected { now + PAUSE } else { now };
        let retry = Retry::every(PAUSE, message.written + GIVE_UP - now);
        (message.referrer, message.redirected) = (redirect.map(|_| from), true);
        self.redirects += 1;
        self.redirected.start(now, self.redirects, (to, message), retry);
        self.redirected.hasten(self.redirects, due);
    }

    /// The receiver may have restarted. What left before its start is not risked a second time.
    pub(super) fn on_challenge(&mut self, cx: &mut Context, from: Id, challenge: Challenge) {
        let Challenge { run: number, incarnation, uptime } = challenge;
        let is_news = |run: &&mut Run| run.number == number && run.addressee != Some(incarnation);
        let Some(run) = self.runs.get_mut(from).filter(is_news) else { return };
        run.give_up(cx.inbox, from, cx.overlay.now() - Duration::from_micros(uptime));
        run.addressee = Some(incarnation);
        run.post(cx, from, 0, true);
    }

    /// Hands back all that is under way.
    pub(super) fn abandon(&mut self, inbox: &mut Inbox) {
        while let Some(Due::Expired(_, (to, message))) = self.redirected.next_due(Time::NEVER) {
            message.hand_back(inbox, to, true);
        }
        while let Some(Due::Expired(to, mut run)) = self.runs.next_due(Time::NEVER) {
            run.give_up(inbox, to, Time::NEVER);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.runs.deadline().min(self.redirected.deadline())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        while let Some(due) = self.runs.next_due(now) {
            match due {
                Due::Again(_, run, _) if run.messages.is_empty() => {}
                Due::Again(to, run, _) => {
                    cx.overlay.probe(to, RESEND);
                    if !cx.overlay.is_backed_up(to) {
                        run.post(cx, to, 0, true);
                    }
                }
                Due::Expired(to, mut run) => run.give_up(cx.inbox, to, Time::NEVER),
            }
        }
        while let Some(due) = self.redirected.next_due(now) {
            match due {
                Due::Again(number, &mut (to, _), _) => {
                    if self.has_room(to)
                        && let Some((_, message)) = self.redirected.remove(number)
                    {
                        self.post(cx, to, message);
                    }
                }
                Due::Expired(_, (to, message)) => message.hand_back(cx.inbox, to, true),
            }
        }
    }

    fn has_room(&self, to: Id) -> bool {
        let has_room = |run: &Run| run.last - run.settled() < WINDOW && run.bytes < WINDOW_BYTES;
        self.runs.get(to).map_or(self.runs.len() < MAX_RUNS, has_room)
    }

    fn post(&mut self, cx: &mut Context, to: Id, message: Pending) {
        match self.runs.get(to) {
            None => {
                let number = cx.overlay.random().random_range(1..=u64::MAX);
                self.runs.start(cx.now(), to, Run { number, ..Run::default() }, RETRY);
            }
            Some(run) if run.messages.is_empty() => self.runs.restart(cx.now(), to, RETRY),
            Some(_) => {}
        }
        let Some(run) = self.runs.get_mut(to) else { return };
        (run.last, run.bytes) = (run.last + 1, run.bytes + message.data.len());
        run.messages.insert(run.last, Pending { posted: cx.now(), ..message });
        run.post(cx, to, run.last, false);
    }
}
