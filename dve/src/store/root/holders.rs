//! The peers that a root deals with in one epoch: whom it wants, and what each has answered.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use palmier_overlay::{Alarm, Class, Contact, Id, Malformed, Parcel, Time, backoff};
use palmier_proto::store::{
    Order, Original, Position, Promise, Question, Ranges, Summary, Voter, message::Body, order,
    outcome::Status,
};

use crate::store::{
    context::{Context, parcel},
    copy::position_of,
    keepers::KEEPERS,
    ranges::{self, Keys, Range, id_of},
};

/// How many peers on each side of a root hold copies, and how many vote. With only the replicas as
/// voters, heavy churn would take a majority of them too often.
const REPLICAS: usize = 2;
const VOTERS: usize = 4;
/// How long a holder may take to answer before its link is probed, and before it counts as slow.
const LATE: Duration = Duration::from_millis(400);
const SLOW: Duration = Duration::from_secs(2);
/// How long an objection waits for others, before its holder counts as failed.
const DISPUTE: Duration = Duration::from_secs(1);
/// How long a promise is waited for.
const EXPECTED: Duration = Duration::from_secs(2);
/// The first and the longest wait before a peer is asked again.
const RETRY_SOON: Duration = Duration::from_millis(500);
const RETRY_LATE: Duration = Duration::from_secs(16);
/// A peer with a link is out of reach once it has failed this often in a row.
const FAILURES: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is fenced or invited when its time comes.
    #[default]
    Absent,
    Asked,
    Promised,
}

/// A holder's copy of a group, as it will be once the order with this serial is done.
#[derive(Clone)]
pub(super) struct Held {
    pub(super) summary: Arc<Summary>,
    pub(super) serial: u64,
    /// The root has merged it.
    pub(super) merged: bool,
}

#[derive(Default)]
pub(super) struct Holder {
    pub(super) stage: Stage,
    tries: u32,
    retry: Time,
    expected: Time,
    pub(super) voter: Voter,
    pub(super) original: Option<Original>,
    pub(super) keeps_all: bool,
    pub(super) leaving: bool,
    pub(super) room: u64,
    pub(super) failing: bool,
    /// It has not saved something, or has no room for it.
    pub(super) full: bool,
    /// When it refused an order. It is sent nothing more until the others have spoken.
    pub(super) objected: Option<Time>,
    /// For each group that it has objected to, the last order that was under way then.
    pub(super) overtaken: BTreeMap<Id, u64>,
    /// What it knew when it promised.
    pub(super) ranges: Vec<Range>,
    pub(super) copies: BTreeMap<Id, Held>,
    /// The groups that it should hold and has not been sent.
    pub(super) owed: BTreeSet<Id>,
    /// The groups that wait for it to answer what it has been sent.
    pub(super) waiting: BTreeSet<Id>,
    /// The serials of its fence, of the last order sent and answered, and of its last vote.
    pub(super) fenced: u64,
    pub(super) sent: u64,
    pub(super) answered: u64,
    pub(super) accepted: u64,
    /// Whether it has been sent the present configurations.
    pub(super) informed: bool,
    /// It had been sent every group by this serial, and nothing is confirmed without it since.
    pub(super) synced: Option<u64>,
    /// It may leave once the others have answered this serial, or has been told so.
    pub(super) release_after: Option<u64>,
    pub(super) released: bool,
    /// The serial, group and size of each unanswered order about a group.
    flight: VecDeque<(u64, Id, usize)>,
    pub(super) flight_bytes: usize,
    /// When it was last heard, or asked while it owed nothing.
    since: Time,
}

impl Holder {
    pub(super) fn has_promised(&self) -> bool {
        self.stage == Stage::Promised
    }

    pub(super) fn is_expected(&self, now: Time) -> bool {
        !self.has_promised() && now < self.expected
    }

    pub(super) fn owes_answer(&self) -> bool {
        self.answered < self.sent
    }

    pub(super) fn has_answered(&self, serial: u64) -> bool {
        self.has_promised() && self.fenced < serial && serial <= self.answered
    }

    pub(super) fn position(&self, group: Id) -> Position {
        self.copies.get(&group).map(|held| position_of(&held.summary)).unwrap_or_default()
    }

    pub(super) fn bytes(&self, group: Id) -> u64 {
        self.copies.get(&group).map_or(0, |held| held.summary.bytes)
    }

    pub(super) fn range(&self, key: u128) -> Option<&Range> {
        let index = self.ranges.partition_point(|range| *range.keys.end() < key);
        self.ranges.get(index).filter(|range| range.keys.contains(&key))
    }

    /// Takes an answer, and lists the groups that were waiting for it.
    pub(super) fn hear(&mut self, now: Time, serial: u64, groups: &mut BTreeSet<Id>) {
        (self.since, self.answered) = (now, self.answered.max(serial));
        while let Some((_, group, bytes)) = self.flight.pop_front_if(|order| order.0 <= serial) {
            self.flight_bytes -= bytes;
            groups.insert(group);
        }
    }

    /// It has voted, so its failures so far were passing ones.
    pub(super) fn on_accepted(&mut self, serial: u64) {
        self.accepted = serial;
        self.tries = 0;
    }

    pub(super) fn promise(
        &mut self,
        (id, now): (Id, Time),
        keys: &[Keys],
        promise: Promise,
    ) -> Result<(), Malformed> {
        self.ranges = ranges::decode_all(promise.ranges, now)?;
        self.ranges.sort_by_key(|range| *range.keys.start());
        for summary in promise.copies {
            let group = Id::required(summary.group)?;
            if ranges::contains(keys, group) {
                self.copies
                    .insert(group, Held { summary: summary.into(), serial: 0, merged: false });
            }
        }
        self.voter = Voter { id: Some(id.into()), ..promise.voter.unwrap_or_default() };
        (self.original, self.full) = (promise.original, promise.unsaved);
        self.keeps_all = promise.keeps_all && self.voter.durable;
        self.leaving |= promise.leaving;
        self.stage = Stage::Promised;
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Holders {
    pub(super) epoch: u64,
    pub(super) keys: Vec<Keys>,
    serial: u64,
    pub(super) all: BTreeMap<Id, Holder>,
    /// Who should vote, who should hold every copy, and the peers with folders around them, each
    /// with whether it keeps all.
    pub(super) voters: Vec<Id>,
    pub(super) replicas: Vec<Id>,
    pub(super) keepers: BTreeMap<Id, bool>,
    /// Whether a holder has come or gone, or another is wanted.
    pub(super) changed: bool,
    /// Whether one has refused this epoch for a later one.
    pub(super) is_outbid: bool,
    pub(super) alarm: Alarm,
}

impl Holders {
    pub(super) fn new(epoch: u64, keys: Vec<Keys>) -> Self {
        Self { epoch, keys, ..Self::default() }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn promised(&self) -> impl Iterator<Item = (Id, &Holder)> {
        self.all.iter().filter(|(_, holder)| holder.has_promised()).map(|(&id, it)| (id, it))
    }

    /// A voter, if it has promised and still remembers what it voted for.
    pub(super) fn present(&self, voter: &Voter) -> Option<&Holder> {
        self.all
            .get(&id_of(voter))
            .filter(|it| it.has_promised() && it.voter.incarnation == voter.incarnation)
    }

    /// Whether a holder answers in good time.
    pub(super) fn is_prompt(&self, cx: &Context, id: Id) -> bool {
        self.all.get(&id).is_some_and(|holder| {
            let slow = holder.owes_answer() && holder.since + SLOW <= cx.now();
            holder.has_promised() && !slow && (id == cx.me() || cx.overlay.is_linked(id))
        })
    }

    /// Whether a peer answers, or may well do so.
    pub(super) fn is_in_reach(&self, cx: &Context, id: Id) -> bool {
        self.all.get(&id).is_some_and(|holder| {
            holder.has_promised()
                || holder.is_expected(cx.now())
                || holder.tries <= FAILURES && cx.has_link(id) && !cx.overlay.accuses(id)
        })
    }

    /// The keepers of a group.
    pub(super) fn keepers_of(&self, group: Id) -> Vec<Id> {
        let mut keepers: Vec<_> = self.keepers.iter().map(|(&id, &all)| (id, all)).collect();
        keepers.sort_unstable_by_key(|(id, _)| id.rank(group));
        let kept =
            keepers.into_iter().enumerate().filter(|&(rank, (_, all))| all || rank < KEEPERS);
        kept.map(|(_, (id, _))| id).collect()
    }

    /// By how much a group may grow, and the answer to a write that needs more. `None` until the
    /// keepers have said.
    pub(super) fn room(&self, cx: &Context, group: Id) -> Option<(usize, Status)> {
        let bytes = cx.storage.get(group).bytes() as u64;
        let room = |it: &Holder| it.room.saturating_sub(bytes.saturating_sub(it.bytes(group)));
        let keepers = self.keepers_of(group).into_iter();
        let keepers = keepers.filter(|&id| self.is_in_reach(cx, id));
        let keepers: Vec<_> = keepers.filter_map(|id| self.all.get(&id)).collect();
        let promised = || keepers.iter().copied().filter(|holder| holder.has_promised());
        let Some(best) = promised().max_by_key(|holder| room(holder)) else {
            return keepers.is_empty().then_some((usize::MAX, Status::Done));
        };
        let hosts = promised().filter(|holder| holder.keeps_all);
        let tightest = hosts.chain([best]).min_by_key(|holder| room(holder))?;
        let status = if tightest.failing { Status::DiskFailed } else { Status::FolderFull };
        Some((room(tightest).try_into().unwrap_or(usize::MAX), status))
    }

    /// Looks at the ring again. For the last peer to leave, only its `successor` votes and holds.
    pub(super) fn retarget(
        &mut self,
        cx: &Context,
        successor: Option<Id>,
        gossiped: impl Iterator<Item = (Id, bool)>,
    ) {
        let around = |count: usize| {
            let leaves = cx.overlay.leaf_set();
            let near = leaves.iter().take(count).chain(leaves.iter().rev().take(count));
            let near: BTreeSet<_> = near.copied().chain([successor.unwrap_or(cx.me())]).collect();
            Vec::from_iter(near)
        };
        let (voters, replicas) = (around(VOTERS), around(REPLICAS));
        let mut keepers: BTreeMap<_, _> = gossiped.collect();
        for (&id, holder) in &self.all {
            if holder.leaving && Some(id) != successor
                || holder.has_promised() && !holder.voter.durable
            {
                keepers.remove(&id);
            } else if holder.has_promised() {
                keepers.insert(id, holder.keeps_all);
            }
        }
        let old = std::mem::replace(&mut self.keepers, keepers);
        let ends = self.keys.iter().flat_map(|keys| [*keys.start(), *keys.end()]);
        let near: BTreeSet<_> = ends.flat_map(|key| self.keepers_of(key.into())).collect();
        self.keepers.retain(|&id, _| near.contains(&id) || ranges::contains(&self.keys, id));
        self.changed |= (&voters, &replicas, &old) != (&self.voters, &self.replicas, &self.keepers);
        (self.voters, self.replicas) = (voters, replicas);
    }

    /// Fences a peer, unless it has been fenced or has just failed. One without a link is invited.
    pub(super) fn invite(&mut self, cx: &mut Context, id: Id) {
        let (holder, now) = (self.all.entry(id).or_default(), cx.now());
        if holder.stage != Stage::Absent || cx.overlay.accuses(id) {
            return;
        } else if now < holder.retry {
            return self.alarm.set(holder.retry);
        }
        if holder.tries == 0 {
            holder.expected = now + EXPECTED;
            self.alarm.set(holder.expected);
        }
        if cx.has_link(id) {
            return self.fence(cx, id);
        }
        holder.tries = holder.tries.saturating_add(1);
        holder.retry = now + backoff(RETRY_SOON, holder.tries, RETRY_LATE);
        self.alarm.set(holder.retry);
        cx.route_to(id, None, Body::Invite(cx.overlay.contact().encode()));
    }

    /// Fences a peer that has shown itself to be alive, at the addresses that it gave.
    pub(super) fn on_offer(&mut self, cx: &mut Context, contact: &Contact) {
        let holder = self.all.entry(contact.id()).or_default();
        if holder.stage == Stage::Absent && !cx.overlay.accuses(contact.id()) {
            holder.expected = cx.now() + EXPECTED;
            self.alarm.set(holder.expected);
            if contact.id() != cx.me() {
                cx.overlay.connect(contact);
            }
            self.fence(cx, contact.id());
        }
    }

    /// Starts afresh with a holder. One that `failed` is asked again only after a while.
    pub(super) fn reset(&mut self, cx: &Context, id: Id, failed: bool) {
        let Some(holder) = self.all.get_mut(&id).filter(|it| it.stage != Stage::Absent) else {
            return;
        };
        let tries = if failed { holder.tries.saturating_add(1) } else { 0 };
        let wait = if failed { backoff(RETRY_SOON, tries - 1, RETRY_LATE) } else { Duration::ZERO };
        let Holder { leaving, failing, .. } = *holder;
        *holder = Holder { tries, retry: cx.now() + wait, leaving, failing, ..Holder::default() };
        self.changed = true;
    }

    /// An order with the next serial.
    pub(super) fn order(&mut self, group: Option<Id>, kind: order::Kind) -> (u64, Parcel) {
        self.number(group, Order { kind: Some(kind), ..Order::default() })
    }

    /// The same with questions to attest, and whether the holder has no room for the group.
    pub(super) fn question(
        &mut self,
        group: Id,
        kind: order::Kind,
        (questions, no_room): (Vec<Question>, bool),
    ) -> (u64, Parcel) {
        self.number(Some(group), Order { kind: Some(kind), questions, no_room, ..Order::default() })
    }

    fn number(&mut self, group: Option<Id>, order: Order) -> (u64, Parcel) {
        let (epoch, serial) = (self.epoch, self.next_serial());
        (serial, parcel(group, Body::Order(Order { epoch, serial, ..order })))
    }

    /// Sends an order that is later than all that the holder has been sent. If it is about a group,
    /// it counts for so many bytes until it is answered.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        id: Id,
        (serial, order): &(u64, Parcel),
        load: Option<(Id, usize)>,
    ) {
        let Some(holder) = self.all.get_mut(&id) else { return };
        if !holder.owes_answer() {
            holder.since = cx.now();
            self.alarm.set(cx.now() + LATE);
        }
        holder.sent = *serial;
        if let Some((group, bytes)) = load {
            holder.flight.push_back((*serial, group, bytes));
            holder.flight_bytes += bytes;
        }
        cx.overlay.send(id, order, Class::Reliable);
    }

    /// Sends an order that is not answered.
    pub(super) fn tell(&self, cx: &mut Context, id: Id, kind: order::Kind) {
        cx.send(
            id,
            None,
            Body::Order(Order { epoch: self.epoch, kind: Some(kind), ..Order::default() }),
        );
    }

    /// Has the links of late holders probed, so that each either answers or is lost. A link that
    /// nobody needed has closed without a word.
    pub(super) fn probe(&mut self, cx: &mut Context) {
        let (now, mut unlinked) = (cx.now(), Vec::new());
        for (&id, holder) in self.all.iter().filter(|(_, holder)| holder.stage != Stage::Absent) {
            if let Some(end) = holder.objected.map(|since| since + DISPUTE) {
                unlinked.extend((end <= now).then_some((id, true)));
                self.alarm.set(if end <= now { Time::NEVER } else { end });
            } else if !cx.has_link(id) {
                unlinked.push((id, holder.owes_answer()));
            } else if holder.owes_answer() {
                if holder.since + LATE <= now {
                    cx.overlay.probe(id, LATE);
                }
                self.alarm.set(now + LATE / 2);
            }
        }
        unlinked.into_iter().for_each(|(id, failed)| self.reset(cx, id, failed));
        let expected = self.all.values().filter(|holder| holder.is_expected(now));
        expected.for_each(|holder| self.alarm.set(holder.expected));
    }

    fn fence(&mut self, cx: &mut Context, id: Id) {
        let range = |keys: &Keys| Range { keys: keys.clone(), configuration: None, outage: None };
        let ranges = self.keys.iter().map(|keys| range(keys).encode(cx.now())).collect();
        let (kind, unsigned) =
            (Some(order::Kind::Fence(Ranges { ranges })), cx.storage.takes_unsigned);
        let fence = self.number(None, Order { kind, unsigned, ..Order::default() });
        self.send(cx, id, &fence, None);
        self.all.entry(id).and_modify(|it| (it.stage, it.fenced) = (Stage::Asked, fence.0));
    }
}
