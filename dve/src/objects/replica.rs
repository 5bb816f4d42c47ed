//! A peer as a holder of copies: it obeys the latest root, and offers what no root looks after.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Standing, Time, Watch};
use palmier_proto::objects::{self as wire, Answer, Offer, Order, answer, message::Body, order};
use palmier_scribe::Shares;
use prost::Message;

use super::{
    Output,
    context::{Context, backoff},
    disk,
    state::{Journal, Position, State},
};

/// The first and the longest wait between the offers of a copy that has no root.
const OFFER_SOON: Duration = Duration::from_millis(500);
const OFFER_LATE: Duration = Duration::from_secs(30);
/// How long a copy that seems to have a root goes without hearing from it.
const REMINDER: Duration = Duration::from_secs(120);
/// How long a promise is kept where there is no copy.
const BARE_PROMISE: Duration = Duration::from_secs(30);
/// The most bytes of orders that wait for the disk. Further ones are refused.
const MAX_WAITING: usize = 64 * 1024 * 1024;
/// The most copies and promises, and the most bytes, that are held for one other root.
const MAX_ROOT_COPIES: usize = 131_072;
const MAX_ROOT_BYTES: usize = 1024 * 1024 * 1024;

#[derive(Default)]
struct Copy {
    state: State,
    promised: u64,
    /// The root that it obeys, while the link to that lasts.
    root: Option<Id>,
    /// The last root that it has obeyed.
    payer: Id,
    /// Whether `root` has made it one of its replicas. If not, a new epoch may overlook it.
    placed: bool,
    /// Whether the ring agreed, when it was last asked, that `root` owns the key.
    kept: bool,
    /// When it is next offered, or forgotten if it is only a promise.
    due: Time,
    offers: u32,
}

/// Changes that are not on disk yet, and the answers that wait for them.
#[derive(Default)]
struct Unsaved {
    /// Each group's former promise, and its journal.
    changes: BTreeMap<Id, (u64, Journal)>,
    answers: Vec<(Id, Id, Answer)>,
}

#[derive(Default)]
pub(super) struct Replica {
    copies: BTreeMap<Id, Box<Copy>>,
    durable: bool,
    saving: Option<Unsaved>,
    /// The sender, the group and the order.
    waiting: VecDeque<(Id, Id, Order)>,
    waiting_bytes: usize,
    /// The groups that this peer has handed over on leaving. Its folder keeps them.
    handed_over: BTreeSet<Id>,
    counts: Shares<MAX_ROOT_COPIES>,
    bytes: Shares<MAX_ROOT_BYTES>,
}

impl Replica {
    pub(super) fn new(saved: Vec<(Bytes, Bytes)>, durable: bool) -> Result<Self, Malformed> {
        let copies = disk::load(saved)?.into_iter().map(|(group, (promised, state))| {
            // As if its root had just gone, so that it is offered as soon as there is a ring.
            (group, Copy { state: state.into(), promised, kept: true, ..Copy::default() })
        });
        Ok(Self {
            copies: copies.map(|(group, copy)| (group, Box::new(copy))).collect(),
            durable,
            ..Self::default()
        })
    }

    pub(super) fn state(&self, group: Id) -> Option<&State> {
        self.copies.get(&group).map(|copy| &copy.state).filter(|state| state.exists())
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &State> {
        self.copies.values().map(|copy| &copy.state)
    }

    pub(super) fn promised(&self, group: Id) -> u64 {
        self.copies.get(&group).map_or(0, |copy| copy.promised)
    }

    pub(super) fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    pub(super) fn has_handed_over(&self) -> bool {
        self.copies.iter().all(|(group, it)| !it.state.exists() || self.handed_over.contains(group))
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let held = self.copies.values().filter(|copy| copy.state.exists());
        list.extend(held.filter_map(|copy| Some((copy.root?, Watch::Loose))));
    }

    pub(super) fn on_order(&mut self, cx: &mut Context, from: Id, order: Order) {
        if let Some(refusal) = self.refusal(cx, from, &order) {
            cx.emit(Output::Refused);
            let refusal = Answer { epoch: order.epoch, round: order.round, kind: Some(refusal) };
            return cx.send(from, Body::Answer(refusal));
        }
        self.waiting_bytes += weight(&order);
        self.waiting.push_back((from, cx.group, order));
        self.work(cx);
    }

    pub(super) fn on_saved(&mut self, cx: &mut Context, ok: bool) {
        let Some(mut unsaved) = self.saving.take() else { return };
        if !ok {
            for (_, group, answer) in &mut unsaved.answers {
                if unsaved.changes.contains_key(group) {
                    answer.kind = Some(answer::Kind::DiskFailed(true));
                }
            }
            for (group, (promised, journal)) in unsaved.changes {
                let copy = self.copies.entry(group).or_default();
                copy.promised = promised;
                copy.state.undo(journal);
            }
        }
        answer_all(cx, unsaved.answers);
        self.work(cx);
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        for copy in self.copies.values_mut().filter(|copy| copy.root == Some(peer)) {
            copy.root = None;
        }
        self.on_ring_changed(cx);
    }

    /// Offers at once each copy whose root no longer owns its key.
    pub(super) fn on_ring_changed(&mut self, cx: &mut Context) {
        for (&group, copy) in self.copies.iter_mut().filter(|(_, copy)| copy.state.exists()) {
            let cx = &mut cx.of(group);
            if is_owner(cx, copy.root) {
                continue;
            }
            if std::mem::take(&mut copy.kept) {
                copy.offers = 0;
                copy.offer(cx);
            } else {
                copy.due = copy.due.min(cx.after(OFFER_SOON));
            }
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        let Some(copy) = self.copies.get_mut(&cx.group).filter(|it| cx.is_due(it.due)) else {
            return;
        };
        if !copy.state.exists() {
            self.copies.remove(&cx.group);
        } else if cx.has_joined() {
            copy.offer(cx);
        }
    }

    /// The answer to an order that is not of a root, or is past a limit.
    fn refusal(&mut self, cx: &Context, from: Id, order: &Order) -> Option<answer::Kind> {
        let (now, copy, own) = (cx.now(), self.copies.get(&cx.group), from == cx.overlay.id());
        let obeyed = copy.is_some_and(|it| it.root == Some(from) && it.promised == order.epoch);
        let counts = || self.copies.values().map(|copy| (copy.payer, 1));
        if self.waiting_bytes > MAX_WAITING
            || !(obeyed || cx.could_be_root(from))
            || !own && copy.is_none() && !self.counts.take(now, from, 1, counts)
        {
            return Some(answer::Kind::Refused(0));
        }
        let growth = match &order.kind {
            Some(order::Kind::Append(append)) => {
                append.entries.iter().map(Message::encoded_len).sum()
            }
            Some(order::Kind::Install(state)) => state.encoded_len(),
            _ => 0,
        };
        let bytes = || self.copies.values().map(|copy| (copy.payer, copy.state.bytes()));
        let fits = own || growth == 0 || self.bytes.take(now, from, growth, bytes);
        (!fits).then_some(answer::Kind::DiskFailed(true))
    }

    /// Obeys all waiting orders, unless a save is under way. Their changes are saved together.
    fn work(&mut self, cx: &mut Context) {
        if self.is_saving() {
            return;
        }
        let mut unsaved = Unsaved::default();
        self.waiting_bytes = 0;
        while let Some((from, group, order)) = self.waiting.pop_front() {
            let Order { epoch, round, kind: Some(kind) } = order else { continue };
            let promised = self.promised(group);
            let (_, journal) =
                unsaved.changes.entry(group).or_insert((promised, Journal::default()));
            if let Some(kind) = self.obey(&mut cx.of(group), from, epoch, kind, journal) {
                unsaved.answers.push((from, group, Answer { epoch, round, kind: Some(kind) }));
            }
        }
        let mut batch = Vec::new();
        unsaved.changes.retain(|&group, (promised, journal)| {
            let Some(copy) = self.copies.get(&group).filter(|_| self.durable) else { return false };
            let changed = !journal.is_empty() || copy.state.exists() && copy.promised != *promised;
            if changed {
                disk::save(group, copy.promised, &copy.state, journal, &mut batch);
            }
            changed
        });
        if batch.is_empty() {
            answer_all(cx, unsaved.answers);
        } else {
            self.saving = Some(unsaved);
            cx.emit(Output::Save(batch));
        }
    }

    fn obey(
        &mut self,
        cx: &mut Context,
        from: Id,
        epoch: u64,
        order: order::Kind,
        journal: &mut Journal,
    ) -> Option<answer::Kind> {
        let (group, promised) = (cx.group, self.promised(cx.group));
        if epoch < promised || epoch > promised && !matches!(order, order::Kind::Fence(_)) {
            return Some(answer::Kind::Refused(promised));
        }
        let copy = self.copies.entry(group).or_default();
        (copy.promised, copy.payer) = (epoch, from);
        let placing = match &order {
            order::Kind::Append(append) => {
                !copy.placed || append.entries.iter().any(|entry| !entry.sets.is_empty())
            }
            _ => true,
        };
        let answer = match order {
            order::Kind::Fence(true) => Some(answer::Kind::Copy(copy.state.to_wire())),
            order::Kind::Fence(false) => Some(answer::Kind::Promise(copy.state.head.clone())),
            order::Kind::Append(wire::Append { branch, epoch, index, entries }) => {
                if !copy.state.exists()
                    || copy.state.position() != (Position { epoch, index, branch })
                {
                    return Some(answer::Kind::Refused(promised));
                }
                entries.iter().for_each(|entry| copy.state.apply(entry, journal));
                Some(answer::Kind::Accepted(true))
            }
            // Objects without a head would leave a folder that no peer can start from.
            order::Kind::Install(state) if state.head.as_ref().is_none_or(|it| it.branch == 0) => {
                Some(answer::Kind::Refused(promised))
            }
            order::Kind::Install(state) => {
                self.handed_over.remove(&group);
                copy.state.replace(state, journal);
                Some(answer::Kind::Accepted(true))
            }
            // Should everyone leave, whoever returns first still has something to start from.
            order::Kind::Retire(_) if cx.overlay.standing() == Standing::Leaving => {
                self.handed_over.insert(group);
                None
            }
            order::Kind::Retire(_) => {
                copy.state.replace(wire::State::default(), journal);
                None
            }
        };
        if copy.root.replace(from) != Some(from) || !copy.kept {
            (copy.kept, copy.offers) = (is_owner(cx, copy.root), 0);
        }
        if placing {
            copy.placed = matches!(answer, Some(answer::Kind::Accepted(_))) && copy.names(cx);
        }
        copy.due = cx.after(match (copy.state.exists(), copy.kept && copy.placed) {
            (false, _) => BARE_PROMISE,
            (true, true) => REMINDER,
            (true, false) => 2 * OFFER_SOON,
        });
        answer
    }
}

impl Copy {
    /// Whether its newest set of holders has this peer in it.
    fn names(&self, cx: &Context) -> bool {
        let contacts = self.state.head.sets.last().into_iter().flat_map(|set| &set.contacts);
        contacts.flat_map(Contact::decode).any(|holder| holder.id() == cx.overlay.id())
    }

    fn offer(&mut self, cx: &mut Context) {
        let offer = Offer { holder: cx.overlay.contact().encode(), promised: self.promised };
        self.kept = is_owner(cx, self.root);
        let wait = if !cx.tell_root(Body::Offer(offer)) {
            OFFER_SOON
        } else if self.kept && self.placed {
            REMINDER
        } else {
            self.offers = self.offers.saturating_add(1);
            backoff(OFFER_SOON, self.offers - 1, OFFER_LATE)
        };
        self.due = cx.after(wait);
    }
}

fn is_owner(cx: &Context, root: Option<Id>) -> bool {
    root.is_some_and(|root| cx.overlay.nearest(cx.group, 1) == [root])
}

fn weight(order: &Order) -> usize {
    size_of::<Order>() + order.encoded_len()
}

fn answer_all(cx: &mut Context, answers: Vec<(Id, Id, Answer)>) {
    for (root, group, answer) in answers {
        cx.of(group).send(root, Body::Answer(answer));
    }
}
