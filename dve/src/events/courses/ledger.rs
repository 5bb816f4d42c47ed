//! The ledger of one cell: the continuous events that were launched there, as replicated objects.
//!
//! It stays put while they move, so it is where they are amended. It also renews each one's lease
//! at the cell that should manage it now. So an event outlives its manager, and the ledger's root.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Map, Overlay, SharedTime, Time};
use palmier_proto::events::{
    self as wire, Assignment, Reply, Request, message::Body, reply::Status, request::What,
};
use prost::Message;

use super::{
    record::{Amendment, Record},
    requests::GIVE_UP,
};
use crate::{
    Error, Layer, Object, Outcome, Ticket,
    events::{
        Context,
        areas::{LEASE, RENEWAL, cells},
        memory::MEMORY,
    },
    limits::MAX_GROUP_BYTES,
    space::Cell,
    store::{self, Change, Patience, Tagged},
    vetting::Vet,
};

/// The low half of a ledger's key. The high half is its cell's, so one peer mostly owns both.
const MARK: u64 = u64::from_be_bytes(*b"\xffledger\xff");
/// The tag of each slot, by which the root hears of it.
const TAG: &[u8] = &[0];
/// An amendment must arrive this long before its step, for all copies to have it by then.
pub(super) const NOTICE: Duration = Duration::from_millis(750);
/// The most events of one author that a ledger has under way, and the most of them without a count.
pub(super) const MAX_LIVE: usize = 1024;
pub(super) const MAX_ENDLESS: usize = 256;
/// Objects are named by numbers that are used again, which saves deleting most of them. Events
/// that end within `BRIEF` take the lowest. Others draw theirs from a second range, in which the
/// two sides of a partition seldom meet.
const SLOTS: u32 = 16_384;
const BRIEF: Duration = Duration::from_secs(120);
/// A ledger of this size takes no launch, which leaves room in its group for amendments.
const MAX_BYTES: usize = MAX_GROUP_BYTES / 2;
/// The most requests that wait for the ledger to be read, or for their writes.
const MAX_WAITING: usize = 4096;

pub(super) fn key(cx: &Context, home: u64) -> Result<Id, Malformed> {
    let cell = u128::from(cx.cell_key(Cell::from_path(Layer::MAIN.0, home)?));
    Ok((cell >> 64 << 64 | u128::from(MARK)).into())
}

/// Whether a group of objects is a ledger.
pub(crate) fn is_ledger(group: Id) -> bool {
    u128::from(group) as u64 == MARK
}

/// Whether a change to a ledger leaves an event that is under way to its creator, and brings only what
/// that has signed.
pub(crate) fn may_follow(overlay: &mut Overlay, vet: &Vet, group: Id, change: &Change) -> bool {
    let read = |value: &Bytes| Record::read(wire::Record::decode(value.clone()).ok().as_ref()).ok();
    let (now, new) = (overlay.clock(), change.new.value.as_ref().map(read));
    let old = change.living().and_then(|old| read(old.value.as_ref()?));
    let old = old.filter(|old| !old.is_ahead_of(now));
    let is_over = |old: &Record| old.ends() <= now;
    is_ledger(group)
        && match new {
            None => old.as_ref().is_none_or(is_over),
            Some(Some(new)) if change.new.tag == TAG && change.new.expires == 0 => {
                let follows = |old: &Record| {
                    if old.course == new.course { new.follows(old, now) } else { is_over(old) }
                };
                old.as_ref().is_none_or(follows)
                    && (old.as_ref().is_none_or(is_over) && new.is_ahead_of(now)
                        || new.verify(overlay, vet) == Ok(true))
            }
            Some(_) => false,
        }
}

struct Entry {
    record: Record,
    renewed: SharedTime,
    manager: Option<Cell>,
    /// When this peer found it to be from the future. Unless the clock steps there, it was saved
    /// before the whole world was restarted, and must not run when its time comes again.
    foreign: Option<Time>,
}

struct Write {
    slot: u32,
    record: Record,
    asker: Id,
    reply: Reply,
}

/// What becomes of a request. Each answer names a step, as a `Reply` does.
enum Decision {
    Answer(Status, u64),
    /// It is answered once this record is in that slot.
    Write(u32, Box<Record>, u64),
    Ignore,
    /// The ledger lacks the event.
    Unknown,
}

pub(super) struct Ledger {
    key: Id,
    /// While the objects are being read: the request for that, and what has come meanwhile.
    loading: Option<(Ticket, Vec<(Id, Request)>)>,
    slots: BTreeMap<u32, Entry>,
    writes: Map<Ticket, Write>,
}

impl Entry {
    fn new(cx: &Context, record: Record, manager: Option<Cell>) -> Self {
        let foreign = record.is_ahead_of(cx.clock()).then(|| cx.now());
        Self { record, renewed: SharedTime::ZERO, manager, foreign }
    }

    /// Whether its launch can no longer be repeated, and no copy has to hear of its end.
    fn is_spent(&self, now: SharedTime) -> bool {
        self.record.ends().max(SharedTime::from_micros(self.record.version)) + GIVE_UP + MEMORY
            < now
    }

    fn renew(&mut self, cx: &mut Context, served: Option<Id>) {
        let (record, now, news) = (&self.record, cx.clock(), self.renewed == SharedTime::ZERO);
        let cell = |number| match record.step(cx, number) {
            Some(step) => cells::central(step.layer, &step.area),
            None => Some(cells::top(record.layer())),
        };
        let coming = record.steps(now, now + RENEWAL + RENEWAL / 2);
        let past = record.steps(now - MEMORY, if news { now } else { SharedTime::ZERO });
        let manager = coming.chain(past.rev()).find_map(cell);
        // Those who have an older version are found through the cell that served them.
        let amended = record.version > 0 && (news || manager.is_none());
        let former = self.manager.filter(|&former| amended && Some(former) != manager);
        for cell in manager.into_iter().chain(former) {
            let assignment = Assignment {
                cell: cell.path(),
                layer: cell.layer().0,
                record: Some(record.encode()),
                until: (now + LEASE).as_micros(),
                served: served.into_iter().map(Into::into).collect(),
                manages: Some(cell) == manager,
                ..Assignment::default()
            };
            if !cx.route(cx.cell_key(cell), Body::Assignment(assignment)) {
                return;
            }
        }
        (self.renewed, self.manager) = (now, manager.or(self.manager));
    }
}

impl Ledger {
    pub(super) fn new(key: Id) -> Self {
        Self { key, loading: None, slots: BTreeMap::new(), writes: Map::default() }
    }

    /// Starts to read a ledger, unless too many requests are under way. Any request makes this peer
    /// the objects' root, which then reports them all.
    pub(super) fn load(cx: &mut Context, key: Id) -> Option<Self> {
        let mut ledger = Self::new(key);
        ledger.read(cx, Vec::new());
        ledger.loading.is_some().then_some(ledger)
    }

    fn read(&mut self, cx: &mut Context, waiting: Vec<(Id, Request)>) {
        self.loading = self.request(cx, store::Request::get("0")).map(|ticket| (ticket, waiting));
    }

    pub(super) fn on_tagged(&mut self, cx: &mut Context, whole: bool, objects: Vec<Tagged>) {
        let mut old = if whole { std::mem::take(&mut self.slots) } else { BTreeMap::new() };
        for Object { name, value, .. } in objects.into_iter().map(|it| it.object) {
            let Ok(slot) = name.parse() else { continue };
            let old = self.slots.remove(&slot).or(old.remove(&slot));
            let record = value.and_then(|it| wire::Record::decode(it).ok());
            let Ok(record) = Record::read(record.as_ref()) else { continue };
            let manager =
                old.filter(|old| old.record.course == record.course).and_then(|it| it.manager);
            self.slots.insert(slot, Entry::new(cx, record, manager));
        }
        self.tend(cx);
    }

    pub(super) fn on_clock_stepped(&mut self, now: SharedTime) {
        let reached = self.slots.values_mut().filter(|entry| !entry.record.is_ahead_of(now));
        reached.for_each(|entry| entry.foreign = None);
    }

    /// After a failure the asker tries again, perhaps at another root.
    pub(super) fn on_object(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        if let Some(Write { asker, mut reply, .. }) = self.writes.shift_remove(&ticket) {
            match result {
                Ok(_) => {}
                Err(Error::GroupFull | Error::FolderFull) => reply.set_status(Status::Busy),
                Err(_) => return,
            }
            cx.send(asker, Body::Reply(reply));
        } else if let Some((_, waiting)) = self.loading.take_if(|it| it.0 == ticket)
            && let Ok(Outcome::Read { provisional, .. }) = result
        {
            for (from, request) in waiting {
                // A branch cannot know that there is no such event, so its asker tries again.
                if self.serve(cx, from, &request) == Ok(false) && !provisional {
                    let (number, status) = (request.number, Status::NoSuchCourse.into());
                    cx.send(from, Body::Reply(Reply { number, status, step: 0 }));
                }
            }
        }
    }

    pub(super) fn on_request(
        &mut self,
        cx: &mut Context,
        from: Id,
        request: Request,
    ) -> Result<(), Malformed> {
        if let Some((_, waiting)) = &mut self.loading {
            waiting.extend((waiting.len() < MAX_WAITING).then_some((from, request)));
        } else if !self.serve(cx, from, &request)? {
            // This peer may be just back from a partition, in which the event was launched.
            self.read(cx, vec![(from, request)]);
        }
        Ok(())
    }

    /// Returns false if the request is about an event that the ledger lacks.
    fn serve(&mut self, cx: &mut Context, from: Id, request: &Request) -> Result<bool, Malformed> {
        let number = request.number;
        let repeated = self.writes.values().any(|it| (it.asker, it.reply.number) == (from, number));
        let decision = match &request.what {
            _ if repeated || self.writes.len() >= MAX_WAITING => Decision::Ignore,
            Some(What::Launch(launch)) => {
                let record = Record::launched(launch.clone())?;
                if (record.author, record.course.home) != (from, request.home) {
                    return Err(Malformed("a launch is not its sender's, or for another ledger"));
                }
                self.launch(cx, record)?
            }
            Some(What::Amendment(amendment)) => {
                let amendment = Amendment::read(amendment)?;
                if amendment.author != from {
                    return Err(Malformed("an amendment is not its sender's"));
                }
                self.amend(cx, number, amendment)?
            }
            None => Decision::Ignore,
        };
        match decision {
            Decision::Answer(status, step) => {
                cx.send(from, Body::Reply(Reply { number, status: status.into(), step }));
            }
            Decision::Write(slot, record, step) => {
                let reply = Reply { number, status: Status::Done.into(), step };
                self.write(cx, Write { slot, record: *record, asker: from, reply });
            }
            Decision::Ignore => {}
            Decision::Unknown => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether it is still of use.
    pub(super) fn tend(&mut self, cx: &mut Context) -> bool {
        let now = cx.clock();
        for entry in self.slots.values_mut().filter(|entry| entry.renewed + RENEWAL <= now) {
            if entry.foreign.is_none()
                && now < entry.record.ends() + MEMORY
                && !cx.overlay.is_banned(entry.record.author)
            {
                entry.renew(cx, None);
            }
        }
        // A busy ledger overwrites them before this, which saves a round.
        let is_stale = |slot: &u32, entry: &mut Entry| {
            let outlived = entry.foreign.is_some_and(|since| since + BRIEF < cx.now());
            (entry.is_spent(now - BRIEF) || outlived && !cx.overlay.is_alone())
                && self.writes.values().all(|write| write.slot != *slot)
        };
        for (slot, _) in self.slots.extract_if(.., is_stale).collect::<Vec<_>>() {
            self.request(cx, store::Request::write(slot.to_string(), None, None));
        }
        self.loading.is_some() || !self.slots.is_empty() || !self.writes.is_empty()
    }

    /// Each slot's record, with those that are being written first.
    fn records(&self) -> impl Iterator<Item = (u32, &Record)> {
        let writes = self.writes.values().rev().map(|write| (write.slot, &write.record));
        let present = self.slots.iter().filter(|(_, entry)| entry.foreign.is_none());
        writes.chain(present.map(|(&slot, entry)| (slot, &entry.record)))
    }

    fn launch(&self, cx: &mut Context, record: Record) -> Result<Decision, Malformed> {
        let (now, author) = (cx.clock(), record.author);
        if self.records().any(|(_, known)| known.course == record.course) {
            return Ok(Decision::Answer(Status::Done, 0));
        } else if !record.verify(cx.overlay, cx.vet)? {
            return Ok(Decision::Answer(Status::Vetoed, 0));
        }
        let own =
            || self.records().map(|(_, it)| it).filter(|it| it.author == author && now < it.ends());
        let is_endless = |record: &Record| record.launch.steps.is_none();
        if own().count() >= MAX_LIVE {
            return Ok(Decision::Answer(Status::TooMany, 0));
        } else if is_endless(&record) && own().filter(|it| is_endless(it)).count() >= MAX_ENDLESS {
            return Ok(Decision::Answer(Status::TooManyEndless, 0));
        } else if self.records().map(|(_, it)| it.size()).sum::<usize>() > MAX_BYTES {
            return Ok(Decision::Answer(Status::Busy, 0));
        }
        let is_brief = record.ends() < now + BRIEF;
        let (range, first) =
            if is_brief { (0, 0) } else { (SLOTS, record.course.id as u32 % SLOTS) };
        let taken: Map<u32, ()> = self.writes.values().map(|write| (write.slot, ())).collect();
        let is_free = |slot: &u32| {
            !taken.contains_key(slot) && self.slots.get(slot).is_none_or(|it| it.is_spent(now))
        };
        let Some(slot) = (0..SLOTS).map(|step| range + (first + step) % SLOTS).find(is_free) else {
            return Ok(Decision::Answer(Status::Busy, 0));
        };
        // Its first steps do not wait for the replicas.
        let mut entry = Entry::new(cx, record, None);
        entry.renew(cx, Some(author));
        Ok(Decision::Write(slot, entry.record.into(), 0))
    }

    fn amend(&self, cx: &mut Context, number: u64, new: Amendment) -> Result<Decision, Malformed> {
        let (now, asker, step) = (cx.clock(), new.author, new.text.step);
        let Some((slot, old)) = self.records().find(|(_, it)| it.course.id == new.text.course)
        else {
            return Ok(Decision::Unknown);
        };
        let done = old.amendments.iter().find(|it| (it.author, it.text.number) == (asker, number));
        let (earliest, abrupt) = (old.course.step_at(now + NOTICE), new.is_abrupt());
        Ok(match done {
            _ if asker != old.author => Decision::Answer(Status::Forbidden, 0),
            Some(done) => Decision::Answer(Status::Done, done.text.step),
            None if step >= old.end && new.text.parameters.is_none() => {
                Decision::Answer(Status::Done, old.end)
            }
            None if step >= old.end => Decision::Answer(Status::NoSuchCourse, 0),
            None if step < earliest && !abrupt => Decision::Answer(Status::TooLate, earliest),
            // Another has come between. Its author will sign it again.
            None if new.text.time <= old.version => Decision::Ignore,
            None => match old.amended(new, now) {
                None => Decision::Answer(Status::Busy, 0),
                Some(record) if !record.verify(cx.overlay, cx.vet)? => {
                    Decision::Answer(Status::Vetoed, 0)
                }
                Some(record) => {
                    // Its copies do not wait for the replicas.
                    if abrupt {
                        let manager = self.slots.get(&slot).and_then(|entry| entry.manager);
                        Entry::new(cx, record.clone(), manager).renew(cx, None);
                    }
                    Decision::Write(slot, record.into(), step)
                }
            },
        })
    }

    fn write(&mut self, cx: &mut Context, write: Write) {
        let value = Some(write.record.encode().encode_to_vec().into());
        let request = store::Request::write(write.slot.to_string(), value, None);
        if let Some(ticket) = self.request(cx, request.tagged(TAG.into())) {
            self.writes.insert(ticket, write);
        }
    }

    /// An event that waited for a lost trunk would be over by then.
    fn request(&self, cx: &mut Context, request: store::Request) -> Option<Ticket> {
        cx.request(store::Client::Ledgers, self.key, request.with(Patience::Hurried))
    }
}
