//! What an entity or a peer remembers of the requests that its game has had, so that a repeat gets
//! the same answer and has no second effect. It travels and is saved with the entity.
//!
//! These are Raft's client sessions. Each request says which earlier ones its asker is done with.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_overlay::{Id, Malformed, SharedTime};
use palmier_proto::asks::{self as wire, Answer, Ask};
use prost::Message;

use crate::limits::{MAX_OPEN_REQUESTS, MAX_REQUEST_AGE};

/// A session outlasts its last request by more than clocks differ.
const MEMORY: Duration = Duration::from_secs(MAX_REQUEST_AGE.as_secs() + 30);
const MAX_SESSIONS: usize = 1024;
/// The most requests that are remembered, and the most bytes of their answers. Past the second, the
/// largest answers are forgotten, and their requests stay unknown to an asker that has missed them.
const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: usize = 32 * 1024;
/// The most sessions and requests of one asker.
const SHARE: (usize, usize) = (8, 4 * MAX_OPEN_REQUESTS);

/// A session, and a request's number in it.
pub(super) type RequestId = (u64, u64);

#[derive(Clone, Default)]
struct Session {
    asker: u32,
    time: SharedTime,
    floor: u64,
    held: BTreeSet<u64>,
    answers: BTreeMap<u64, Answer>,
}

#[derive(Clone, Default)]
pub(crate) struct Log(BTreeMap<u64, Session>);

impl Session {
    fn len(&self) -> usize {
        self.answers.len() + self.held.len()
    }

    fn is_open(&self, number: u64) -> bool {
        number >= self.floor || self.held.contains(&number)
    }
}

impl Log {
    pub(super) fn answer(&self, (session, number): RequestId) -> Option<&Answer> {
        self.0.get(&session)?.answers.get(&number)
    }

    /// The requests that a game has had and not answered.
    pub(super) fn owed(&self) -> impl Iterator<Item = RequestId> {
        self.0.iter().flat_map(|(&id, session)| {
            let owed = session.answers.iter().filter(|(_, answer)| answer.kind.is_none());
            owed.map(move |(&number, _)| (id, number))
        })
    }

    /// Takes an asker's word on what it is done with. Returns whether the request may be new, and
    /// there is room to remember it.
    pub(super) fn admits(
        &mut self,
        now: SharedTime,
        (from, ask): (Id, &Ask),
        (id, number): RequestId,
    ) -> bool {
        self.expire(now);
        let asker = u128::from(from) as u32;
        let others = self.0.iter().filter(|(it, _)| **it != id).map(|(_, session)| session);
        let own = others.clone().filter(|it| it.asker == asker);
        let left = |limit: usize, taken| limit.saturating_sub(taken);
        let room = left(MAX_ENTRIES, others.map(Session::len).sum())
            .min(left(SHARE.1, own.clone().map(Session::len).sum()));
        if !self.0.contains_key(&id) && (self.0.len() >= MAX_SESSIONS || own.count() >= SHARE.0) {
            return false;
        }
        let session = self.0.entry(id).or_default();
        (session.asker, session.time) = (asker, session.time.max(now));
        let held = ask.held.iter().copied().take(MAX_OPEN_REQUESTS);
        let held = BTreeSet::from_iter(held.filter(|&it| session.is_open(it)));
        let stays = |number: &u64| *number >= ask.floor || held.contains(number);
        let size = held.len() + session.answers.keys().filter(|it| stays(it)).count();
        if ask.floor >= session.floor && size <= room.max(session.len()) {
            session.answers.retain(|number, _| stays(number));
            (session.floor, session.held) = (ask.floor, held);
        }
        session.len() < room && session.is_open(number)
    }

    pub(super) fn insert(&mut self, now: SharedTime, (id, number): RequestId, answer: Answer) {
        let session = self.0.entry(id).or_default();
        session.time = session.time.max(now);
        session.answers.insert(number, answer);
        let mut all = Vec::from_iter(self.0.values_mut().flat_map(|it| it.answers.values_mut()));
        let mut bytes: usize = all.iter().map(|it| it.encoded_len()).sum();
        if bytes > MAX_BYTES {
            all.sort_by_key(|it| it.encoded_len());
            while let Some(largest) = all.pop_if(|_| bytes > MAX_BYTES) {
                bytes -= std::mem::take(largest).encoded_len();
            }
        }
    }

    pub(super) fn from_wire(log: wire::Log) -> Result<Self, Malformed> {
        let entries: usize = log.sessions.iter().map(|it| it.entries.len() + it.held.len()).sum();
        if log.sessions.len() > 2 * MAX_SESSIONS || entries > 2 * MAX_ENTRIES {
            return Err(Malformed("an entity remembers too many requests"));
        }
        let session = |wire::Session { id, time, floor, held, entries, asker }| {
            let answers = entries.into_iter().map(|it| (it.number, it.answer.unwrap_or_default()));
            let time = SharedTime::from_micros(time.saturating_mul(1_000_000));
            (
                id,
                Session {
                    asker,
                    time,
                    floor,
                    held: held.into_iter().collect(),
                    answers: answers.collect(),
                },
            )
        };
        Ok(Self(log.sessions.into_iter().map(session).collect()))
    }

    pub(super) fn to_wire(&self) -> wire::Log {
        let entry =
            |(&number, it): (&u64, &Answer)| wire::Entry { number, answer: Some(it.clone()) };
        let session = |(&id, it): (&u64, &Session)| wire::Session {
            id,
            asker: it.asker,
            time: it.time.as_micros() / 1_000_000,
            floor: it.floor,
            held: it.held.iter().copied().collect(),
            entries: it.answers.iter().map(entry).collect(),
        };
        wire::Log { sessions: self.0.iter().map(session).collect() }
    }

    /// Forgets the sessions whose askers can repeat nothing any more.
    pub(super) fn expire(&mut self, now: SharedTime) {
        self.0.retain(|_, session| now < session.time + MEMORY);
    }

    /// For how long it is needed, if at all.
    pub(super) fn lifetime(&self) -> Option<Duration> {
        (!self.0.is_empty()).then_some(MEMORY)
    }
}
