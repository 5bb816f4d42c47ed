//! One group at its root: it runs one round at a time, and then tells those who wait.

use std::time::Duration;

use palmier_overlay::Id;
use palmier_proto::store::{Attestation, Dot, Entry, Patience, Position, Reply, outcome::Status};
use prost::Message;

use super::{
    inbox::{ABANDONED, Inbox},
    outage::Waits,
    publisher::Publisher,
    round::Round,
    term::Term,
    trunks::Mode,
    writes::Conditions,
};
use crate::store::{attest, context::Context};

/// A round takes further requests until it has this many bytes.
const ROUND_BYTES: usize = 1024 * 1024;
/// How long a round that a disk has refused waits for others to take that holder's place.
const REPLACEMENT: Duration = Duration::from_secs(2);

/// The least and the most time until the next look for objects to expire. The shared clock may step.
const EXPIRING: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(60));
/// The same while none can be deleted.
const STALLED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Group {
    pub(super) inbox: Inbox,
    pub(super) publisher: Publisher,
    round: Option<Box<Round>>,
    /// The trunk and the position of the last round that was confirmed in this epoch.
    confirmed: Option<(Option<u64>, Position)>,
    /// Whether the last one failed, so that no other is begun unasked.
    failed: bool,
}

impl Group {
    pub(super) fn is_busy(&self) -> bool {
        self.round.is_some() || !self.inbox.is_empty()
    }

    /// The requests of an unconfirmed round wait for the next.
    pub(super) fn interrupt(&mut self) {
        let replies = self.round.take().into_iter().flat_map(|round| round.replies);
        replies.for_each(|(incoming, _)| self.inbox.add_request(incoming));
        (self.confirmed, self.failed) = (None, false);
    }

    pub(super) fn on_unsaved(&mut self, cx: &mut Context, id: Id, holder: Id) {
        if let Some(round) = &mut self.round {
            round.denied.push(holder);
            round.expires.get_or_insert_with(|| cx.after(id, REPLACEMENT));
        }
    }

    pub(super) fn on_attested(&mut self, holder: Id, serial: u64, attestations: Vec<Attestation>) {
        if let Some(round) = &mut self.round {
            round.on_attested(holder, serial, attestations);
        }
    }

    /// A holder has not taken what it was sent.
    pub(super) fn on_objection(&mut self, holder: Id) {
        self.round.iter_mut().for_each(|round| _ = round.awaited.serials.swap_remove(&holder));
    }

    /// Answers all requests with a failure.
    pub(super) fn refuse(&mut self, cx: &mut Context, id: Id, status: Status) {
        for (_, incoming) in self.inbox.requests.drain(..) {
            incoming.tell(cx, id, incoming.all(status));
        }
    }

    /// Ends and begins rounds for as long as that is possible.
    pub(super) fn advance(&mut self, cx: &mut Context, term: &mut Term, waits: &mut Waits, id: Id) {
        self.inbox.drop_abandoned(cx.now());
        let loaded = term.load(cx, id, self.is_busy());
        let mode = term.trunks.mode(id);
        if self.round.as_ref().is_some_and(|round| round.trunk != mode.line()) {
            self.interrupt();
        }
        if let Some(complete) = loaded {
            term.replicate(cx, id, &[], self.round.as_mut().map(|round| &mut round.awaited));
            let served = self.confirmed.is_some_and(|(trunk, _)| trunk == mode.line());
            while !matches!(mode, Mode::Pending(_))
                && (complete || served || self.round.is_some())
                && self.end_round(cx, term, id)
                && self.begin_round(cx, term, waits, id)
            {}
        }
        if !self.inbox.requests.is_empty() {
            cx.after(id, ABANDONED);
        }
        if let Some(expiry) = cx.storage.get(id).next_expiry() {
            let wait = expiry - cx.overlay.clock();
            cx.after(id, if wait.is_zero() { STALLED } else { wait.clamp(EXPIRING.0, EXPIRING.1) });
        }
    }

    /// Replies to the round's requests, if it is confirmed or has failed. Returns whether the next
    /// may begin.
    fn end_round(&mut self, cx: &mut Context, term: &mut Term, id: Id) -> bool {
        if let Some(round) =
            self.round.take_if(|round| round.is_confirmed(cx, &term.holders, term.placement(id)))
        {
            self.confirmed = Some((round.trunk, round.position));
            self.failed = false;
            term.disputes.on_confirmed(id);
            round.replies.into_iter().for_each(|(incoming, reply)| incoming.reply(cx, id, reply));
        } else if let Some(round) =
            self.round.take_if(|round| round.expires.is_some_and(|time| cx.is_due(id, time)))
        {
            // What no disk has may yet be undone.
            self.failed = true;
            for (incoming, reply) in round.replies {
                match incoming.request.write {
                    true => incoming.tell(cx, id, incoming.all(Status::DiskFailed)),
                    false => incoming.reply(cx, id, Reply { trunk: 0, ..reply }),
                }
            }
        }
        if self.round.is_some() {
            return false;
        }
        let (copy, trunk) = (cx.storage.get(id).clone(), term.trunks.mode(id).line());
        let confirmed = self.confirmed == Some((trunk, copy.position()));
        if self.inbox.restores.is_empty() && (confirmed || !copy.exists()) {
            self.publisher.publish(cx, (id, &copy), trunk, &mut self.inbox);
        }
        true
    }

    /// Begins a round if there is anything to do, and returns whether it has.
    fn begin_round(
        &mut self,
        cx: &mut Context,
        term: &mut Term,
        waits: &mut Waits,
        id: Id,
    ) -> bool {
        for (copy, source) in std::mem::take(&mut self.inbox.restores) {
            term.merge(cx, id, copy, source);
        }
        let mode = term.trunks.mode(id);
        let mut round = Box::new(Round::new(mode.line()));
        let mut entries = Vec::new();
        let acks = std::mem::take(&mut self.inbox.acks);
        if cx.storage.get(id).exists() && !acks.is_empty() {
            let entry = cx.storage.get(id).acknowledge(term.stamp(cx, id), &acks);
            entries.extend(entry.map(|entry| self.apply(cx, term, id, entry)));
            acks.iter().for_each(|&(author, _)| _ = self.publisher.hurry(author));
        }

        let expires = cx.storage.get(id).next_expiry().is_some_and(|it| it <= cx.overlay.clock())
            && mode.outage().is_none_or(|outage| outage.branched);
        if expires || self.inbox.requests.values().any(|incoming| incoming.request.write) {
            term.activate(cx);
        }
        let (mut room, mut bytes) = (term.holders.room(cx, id), 0);
        if expires && room.is_some() {
            let entry = cx.storage.get(id).expire(term.stamp(cx, id));
            bytes += entry.encoded_len();
            entries.push(self.apply(cx, term, id, entry));
        }
        for (session, incoming) in std::mem::take(&mut self.inbox.requests) {
            let write = incoming.request.write;
            if bytes >= ROUND_BYTES
                || write && room.is_none()
                || waits.delays(cx, &term.holders, mode.outage(), &incoming)
            {
                self.inbox.requests.insert(session, incoming);
                continue;
            }
            let stamp = term.stamp(cx, id);
            if !write && incoming.request.patience() == Patience::None {
                incoming.tell(cx, id, attest::read(cx.storage.get(id), &incoming.question()));
                continue;
            }
            let age = cx.now() - incoming.since();
            let never_on_trunk = mode.outage().is_some_and(|outage| outage.age(cx.now()) >= age);
            let overruled = &term.disputes.overruled;
            let mut conditions = Conditions {
                group: id,
                stamp,
                room: room.unwrap_or((0, Status::Done)),
                never_on_trunk,
                overruled,
            };
            let executed = round.execute(cx, incoming, &mut conditions);
            room = room.and(Some(conditions.room));
            match executed.map_err(|waiting| *waiting) {
                Ok(None) => {}
                Ok(Some(entry)) => {
                    bytes += entry.encoded_len();
                    entries.push(self.apply(cx, term, id, entry));
                }
                Err((incoming, time)) => {
                    cx.timers.set(id, time);
                    self.inbox.requests.insert(session, incoming);
                }
            }
        }

        let copy = cx.storage.get(id);
        let unconfirmed = copy.exists() && self.confirmed != Some((round.trunk, copy.position()));
        let has_news =
            || self.publisher.is_behind(copy, round.trunk) || copy.losses().next().is_some();
        let awaited = !self.inbox.syncs.is_empty() || bytes > 0 || !acks.is_empty();
        if round.replies.is_empty() && !(unconfirmed && (awaited || !self.failed && has_news())) {
            return false;
        }
        // What an earlier epoch has left unconfirmed must not outrank what this one confirms.
        let is_ours = |it: Dot| it.epoch == term.holders.epoch && Some(it.line) == round.trunk;
        if round.trunk.is_some() && copy.exists() && !copy.position().trunk.is_some_and(is_ours) {
            let tick = copy.tick(term.stamp(cx, id));
            entries.push(self.apply(cx, term, id, tick));
        }
        if unconfirmed {
            term.activate(cx);
        }
        round.close(cx.me(), cx.storage.get(id));
        round.awaited.changes = unconfirmed;
        term.replicate(cx, id, &entries, Some(&mut round.awaited));
        self.round = Some(round);
        true
    }

    /// Applies an entry to the root's own copy, and hands it back for the other holders.
    fn apply(&mut self, cx: &mut Context, term: &mut Term, id: Id, entry: Entry) -> Entry {
        self.publisher.note(cx.storage.get(id), &entry);
        term.disputes.apply(cx, id, &entry);
        entry
    }
}
