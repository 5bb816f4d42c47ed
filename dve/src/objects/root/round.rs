//! One round: the entries that a root sends out together, and the answers that wait for them.

use palmier_proto::objects::{Entry, Outcome, Session, outcome::Status};
use prost::Message;

use super::inbox::Asked;
use crate::objects::state::{Journal, Position, State};

pub(super) struct Round {
    pub(super) number: u64,
    /// Where the state stood before it.
    pub(super) after: Position,
    pub(super) revision: u64,
    pub(super) entries: Vec<Entry>,
    pub(super) journal: Journal,
    pub(super) answers: Vec<(Asked, Vec<Outcome>)>,
    pub(super) bytes: usize,
    /// Whether it holds clients' requests and nothing else.
    pub(super) plain: bool,
    /// Whether it merges another copy into the state.
    pub(super) merges: bool,
    /// How many holders may have it: those that were sent it, less those that could not save it.
    pub(super) spread: usize,
    epoch: u64,
    clock: u64,
}

impl Round {
    pub(super) fn new(number: u64, state: &State, epoch: u64, clock: u64) -> Self {
        Self {
            number,
            after: state.position(),
            revision: state.head.revision,
            entries: Vec::new(),
            journal: Journal::default(),
            answers: Vec::new(),
            bytes: 0,
            plain: true,
            merges: false,
            spread: 0,
            epoch,
            clock,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.answers.is_empty()
    }

    /// Adds an entry of the root's own.
    pub(super) fn add(&mut self, state: &mut State, entry: Entry) {
        self.plain = false;
        self.conclude(state, entry);
    }

    pub(super) fn execute(&mut self, state: &mut State, asked: Asked) {
        let request = &asked.request;
        let outcomes = match state.session(asked.session) {
            _ if !request.write => read(state, &asked),
            Some(last) if last.sequence == request.sequence => last.outcomes.clone(),
            Some(last) if last.sequence > request.sequence => return,
            _ if !state.admits_session(asked.session) => {
                // The clock only moves with entries, and sessions expire by it.
                if self.entries.is_empty() {
                    self.conclude(state, Entry::default());
                }
                return;
            }
            _ => self.write(state, &asked),
        };
        self.answers.push((asked, outcomes));
    }

    fn write(&mut self, state: &mut State, asked: &Asked) -> Vec<Outcome> {
        let (request, author) = (&asked.request, asked.client.id());
        let mut entry = Entry { author: Some(author.into()), ..Entry::default() };
        let mut outcomes = Vec::new();
        for (write, refusal) in asked.writes() {
            let mut version = state.record(&write.object).map_or(0, |record| record.version);
            let overtaken = write.version.is_some_and(|named| named <= version);
            let status = if let Some(refusal) = refusal {
                refusal
            } else if overtaken || write.expect.is_some_and(|expected| expected != version) {
                Status::Stale
            } else if !state.has_room(write) {
                Status::GroupFull
            } else {
                version = state.write(write, author, self.epoch, &mut self.journal);
                entry.writes.push(write.clone());
                Status::Done
            };
            outcomes.push(Outcome { status: status.into(), version, value: None });
        }
        if state.head.name.is_empty() && !entry.writes.is_empty() {
            entry.name.clone_from(&request.name);
        }
        let (id, sequence, clock) = (Some(asked.session.into()), request.sequence, self.clock);
        entry.sessions.push(Session { id, sequence, outcomes: outcomes.clone(), clock });
        self.conclude(state, entry);
        outcomes
    }

    fn conclude(&mut self, state: &mut State, entry: Entry) {
        let entry = Entry { epoch: self.epoch, clock: self.clock, ..entry };
        state.conclude(&entry, &mut self.journal);
        self.bytes += entry.encoded_len();
        self.entries.push(entry);
    }
}

fn read(state: &State, asked: &Asked) -> Vec<Outcome> {
    let outcomes = asked.request.operations.iter().map(|read| match state.record(&read.object) {
        Some(it) => Outcome { version: it.version, value: it.value.clone(), ..Outcome::default() },
        None => Outcome::default(),
    });
    outcomes.collect()
}
