//! One group at its root: it runs one round at a time, and then tells those who wait.

use std::time::Duration;

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Dot, Entry, Patience, Position, outcome::Status};
use prost::Message;

use super::{
    audience::Audience,
    inbox::{ABANDONED, Asked, Inbox},
    losses::Losses,
    round,
    round::{Conditions, Round, is_claim},
    term::Term,
    trunks::Mode,
};
use crate::store::{context::Context, copy::Copy, replica::Storage};

/// A round takes further requests until it has this many bytes.
const ROUND_BYTES: usize = 1024 * 1024;
/// How long a round that a disk has refused waits for others to take that holder's place.
const REPLACEMENT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Group {
    pub(super) inbox: Inbox,
    pub(super) audience: Audience,
    pub(super) losses: Losses,
    round: Option<Box<Round>>,
    /// The trunk and the position of the last round that was confirmed in this epoch.
    confirmed: Option<(Option<u64>, Position)>,
    /// Whether the last one failed, so that no other is begun unasked.
    failed: bool,
}

impl Group {
    /// Whether a copy has something to tell even if nobody asks.
    pub(super) fn is_eventful(copy: &Copy) -> bool {
        copy.losses().next().is_some() || copy.has_tags()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.round.is_some() || !self.inbox.is_empty()
    }

    /// The requests of an unconfirmed round wait for the next.
    pub(super) fn interrupt(&mut self) {
        let answers = self.round.take().into_iter().flat_map(|round| round.answers);
        answers.for_each(|(asked, ..)| self.inbox.add_request(asked));
        (self.confirmed, self.failed) = (None, false);
    }

    pub(super) fn on_unsaved(&mut self, cx: &mut Context, group: Id, holder: Id) {
        if let Some(round) = &mut self.round {
            round.denied.push(holder);
            round.expires.get_or_insert_with(|| cx.after(group, REPLACEMENT));
        }
    }

    /// Answers all requests with a failure.
    pub(super) fn refuse(&mut self, cx: &mut Context, group: Id, status: Status) {
        for (_, asked) in self.inbox.requests.drain(..) {
            asked.reply(cx, group, asked.all(status), 0);
        }
    }

    pub(super) fn tend(
        &mut self,
        (cx, storage): (&mut Context, &mut Storage),
        term: &mut Term,
        group: Id,
    ) {
        self.inbox.drop_abandoned(cx.now());
        let (loaded, mode) =
            (term.load((cx, storage), group, self.is_busy()), term.trunks.mode(group));
        if self.round.as_ref().is_some_and(|round| round.trunk != mode.line()) {
            self.interrupt();
        }
        if let Some(complete) = loaded {
            let acks = self.round.as_mut().map(|round| &mut round.acks);
            term.spread((cx, storage), group, &[], acks);
            let served = self.confirmed.is_some_and(|(trunk, _)| trunk == mode.line());
            while !matches!(mode, Mode::Pending(_))
                && (complete || served || self.round.is_some())
                && self.conclude((cx, storage), term, group)
                && self.begin((cx, storage), term, group)
            {}
        }
        if !self.inbox.requests.is_empty() {
            cx.after(group, ABANDONED);
        }
    }

    /// Ends the round if it can. Returns whether the next may begin.
    fn conclude(
        &mut self,
        (cx, storage): (&mut Context, &Storage),
        term: &mut Term,
        group: Id,
    ) -> bool {
        let is_done = |it: &mut Box<Round>| term.is_confirmed(cx, group, &it.acks, &it.denied);
        if let Some(round) = self.round.take_if(is_done) {
            (self.confirmed, self.failed) = (Some((round.trunk, round.position)), false);
            for (asked, outcomes, trunk) in round.answers {
                asked.reply(cx, group, outcomes, trunk);
            }
        } else if let Some(round) =
            self.round.take_if(|round| round.expires.is_some_and(|time| cx.is_due(group, time)))
        {
            // What no disk has may yet be undone.
            self.failed = true;
            for (asked, outcomes, _) in round.answers {
                let failure = asked.request.write.then(|| asked.all(Status::DiskFailed));
                asked.reply(cx, group, failure.unwrap_or(outcomes), 0);
            }
        }
        if self.round.is_some() {
            return false;
        }
        let (none, trunk) = (Copy::default(), term.trunks.mode(group).line());
        let copy = storage.get(group).unwrap_or(&none);
        let confirmed = self.confirmed == Some((trunk, copy.position()));
        if self.inbox.restores.is_empty() && (confirmed || !copy.exists()) {
            self.audience.tend(cx, (group, copy), trunk, &mut self.inbox);
            self.losses.tend(cx, (group, copy), trunk.is_none());
        }
        true
    }

    /// Begins a round if there is anything to do, and returns whether it has.
    fn begin(
        &mut self,
        (cx, storage): (&mut Context, &mut Storage),
        term: &mut Term,
        group: Id,
    ) -> bool {
        for (copy, source) in std::mem::take(&mut self.inbox.restores) {
            term.merge((cx, storage), group, &copy, source);
        }
        let (mode, none) = (term.trunks.mode(group), Copy::default());
        let mut round = Box::new(Round { trunk: mode.line(), ..Round::default() });
        let mut entries = Vec::new();
        let mut add = |storage: &mut Storage, entry: Option<Entry>| {
            let Some(entry) = entry else { return 0 };
            self.audience.note(storage.get(group).unwrap_or(&none), &entry);
            storage.apply(group, &entry);
            let size = entry.encoded_len();
            entries.push(entry);
            size
        };
        let told = std::mem::take(&mut self.inbox.told);
        if let Some(copy) = storage.get(group).filter(|_| !told.is_empty()) {
            add(storage, copy.acknowledge(term.stamp(cx, group), &told));
            told.iter().for_each(|&(author, _)| _ = self.losses.hurry(author));
        }

        if self.inbox.requests.values().any(|asked| asked.request.write) {
            term.activate(cx);
        }
        let (mut room, mut bytes) = (term.room(cx, storage, group), 0);
        for (session, asked) in std::mem::take(&mut self.inbox.requests) {
            let (copy, write) = (storage.get(group).unwrap_or(&none), asked.request.write);
            if bytes >= ROUND_BYTES || write && room.is_none() || waits(cx, term, &asked, mode) {
                self.inbox.requests.insert(session, asked);
                continue;
            }
            let stamp = term.stamp(cx, group);
            if !write && asked.request.patience() == Patience::None {
                asked.reply(cx, group, round::read(copy, &asked, stamp), 0);
                continue;
            }
            let age = cx.now() - asked.since();
            let never_on_trunk =
                matches!(mode, Mode::Branch(outage) if outage.age(cx.now()) >= age);
            let mut conditions =
                Conditions { stamp, room: room.unwrap_or((0, Status::Done)), never_on_trunk };
            let entry = round.execute(copy, asked, &mut conditions);
            room = room.and(Some(conditions.room));
            bytes += add(storage, entry);
        }

        let copy = storage.get(group).unwrap_or(&none);
        let unconfirmed = copy.exists() && self.confirmed != Some((round.trunk, copy.position()));
        let has_news =
            || self.audience.is_behind(copy, round.trunk) || copy.losses().next().is_some();
        let awaited = !self.inbox.syncs.is_empty() || bytes > 0 || !told.is_empty();
        if round.answers.is_empty() && !(unconfirmed && (awaited || !self.failed && has_news())) {
            return false;
        }
        // What an earlier epoch has left unconfirmed must not outrank what this one confirms.
        let is_ours = |it: Dot| it.epoch == term.holders.epoch && Some(it.line) == round.trunk;
        if round.trunk.is_some() && copy.exists() && !copy.position().trunk.is_some_and(is_ours) {
            let tick = copy.tick(term.stamp(cx, group));
            self.audience.note(copy, &tick);
            storage.apply(group, &tick);
            entries.push(tick);
        }
        if unconfirmed {
            term.activate(cx);
        }
        round.position = storage.get(group).map(Copy::position).unwrap_or_default();
        round.acks.spreads = unconfirmed;
        term.spread((cx, storage), group, &entries, Some(&mut round.acks));
        self.round = Some(round);
        true
    }
}

/// Whether a request waits for the trunk. A claim also waits for a promotion that is sure to come.
fn waits(cx: &Context, term: &mut Term, asked: &Asked, mode: Mode) -> bool {
    let patient = asked.request.patience() == Patience::Trunk;
    let Mode::Branch(outage) = mode else {
        let alone = asked.client.id() == cx.me() && term.wary == Time::NEVER;
        return patient && cx.now() < term.wary && !alone;
    };
    let known = term.knows(cx, asked.client.id());
    let promoting = term.holders.promised().any(|(_, it)| it.keeps_all && !it.leaving);
    let claims = promoting && asked.writes().any(|(write, _)| is_claim(write));
    patient && (!outage.branched || !known || claims)
}
