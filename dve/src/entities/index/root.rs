//! The root of one cell.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::interest::{Header, Listing, Post, message::Body};
use palmier_scribe::{FeedEvent, Item, Keep, Sieve, rivals};
use prost::Message;

use super::{
    above::Above,
    registry::{Entry, Origin, Registry},
    split_state::SplitState,
};
use crate::{
    CellStatus,
    context::Context,
    entities::{
        coarse::{Aggregate, CellItem, CoarseUpdate, LEASE, RENEWAL},
        feeds::{self, follow_cell, set_item},
    },
    space::Cell,
    store::Done,
};

/// Coarse updates wait up to this long, so that they share packets.
const PACE: Duration = Duration::from_millis(200);
const HOUSEKEEPING: Duration = Duration::from_secs(1);
/// How long a cell must be empty before it says so, and unused before its root forgets it.
const IDLE: Duration = Duration::from_secs(5);
/// A crowd is told anew when its count changes by this share, or its centre by this share of the
/// cell's side. It is told at most once in each housekeeping.
const NOTICEABLE: f64 = 0.125;
/// A former root is among this many of the peers nearest to the key.
const SUCCESSION: usize = 3;

/// What a child has said of itself.
#[derive(Clone, Copy)]
struct Report {
    aggregate: Aggregate,
    counted: u64,
    lease: Time,
}

pub(super) struct Root {
    pub(super) key: Id,
    cell: Cell,
    pub(super) parent: Option<Id>,
    above: Above,
    split: SplitState,
    header: Option<Header>,
    pub(super) registry: Registry,
    /// When this peer became the root.
    opened: Time,
    children: [Option<Report>; 8],
    /// What the parent was last told, and when.
    told: (Aggregate, Time),
    occupied: Time,
    used: Time,
    flushed: Time,
    reviewed: Time,
}

impl Root {
    pub(super) fn new(cx: &mut Context, key: Id, cell: Cell) -> Self {
        let now = cx.now();
        let parent = cell.parent().and_then(|parent| follow_cell(cx, parent, Sieve::default()));
        let mut root = Self {
            key,
            cell,
            parent,
            above: Above::default(),
            split: SplitState::default(),
            header: None,
            registry: Registry::default(),
            opened: now,
            children: [None; 8],
            told: (Aggregate::default(), now),
            occupied: now,
            used: now,
            flushed: Time::ZERO,
            reviewed: now,
        };
        let items = parent.map(|parent| cx.scribe.items(cx.overlay, parent));
        for (item, value, keep) in items.unwrap_or_default() {
            _ = root.inherit(cx, item, &value, keep);
        }
        root.update_header(cx);
        root
    }

    pub(super) fn due(&self) -> Time {
        let paced = if self.registry.has_changed() { self.flushed + PACE } else { Time::NEVER };
        paced.min(self.reviewed + HOUSEKEEPING)
    }

    pub(super) fn status(&self, followers: usize) -> CellStatus {
        CellStatus {
            key: self.key,
            corner: self.cell.bounds().min.into(),
            side: self.cell.side(),
            live: self.is_live(),
            split: self.header.is_some_and(|header| header.split),
            followers,
            entities: self.registry.residents().map(|entry| entry.coarse.entity).collect(),
        }
    }

    pub(super) fn on_split_state(&mut self, cx: &mut Context, done: Done) {
        if self.split == SplitState::Reading(done.ticket) {
            self.split = SplitState::as_read(cx.now(), done.result);
            self.recount(cx);
        }
    }

    pub(super) fn on_post(
        &mut self,
        cx: &mut Context,
        from: Id,
        post: Post,
    ) -> Result<(), Malformed> {
        // A former root posts for others. It could replay anything, so only a new root listens.
        let handing_over =
            cx.now() < self.opened + LEASE && rivals(cx.overlay, from, self.key) < SUCCESSION;
        let (mut misplaced, mut crowds) = (BTreeSet::new(), false);
        for Listing { item, value, withdrawn } in post.listings {
            match CellItem::of(item) {
                CellItem::Entity(entity) => {
                    let coarse = CoarseUpdate::decode(cx, entity, &value)?;
                    let (owner, group) = (coarse.owner.id(), coarse.group(cx));
                    let keeps = group.is_none_or(|group| cx.could_own(owner, group));
                    if !keeps || owner != from && (withdrawn || !handing_over) {
                        continue;
                    }
                    misplaced.extend(self.misplaced(&coarse).filter(|_| !withdrawn));
                    let origin = if owner == from { Origin::Owner } else { Origin::FormerRoot };
                    self.registry.take(cx, self.cell, coarse, &value, origin, !withdrawn)?;
                }
                CellItem::Crowd(octant) if self.cell.depth() < Cell::DEEPEST => {
                    let child = cx.cell_key(self.cell.child(octant));
                    if handing_over || cx.could_own(from, child) {
                        crowds |= self.on_report(cx, octant, value)?;
                    }
                }
                _ => {}
            }
        }
        self.redirect(cx, misplaced);
        if crowds {
            self.recount(cx);
        }
        Ok(())
    }

    pub(super) fn on_parent_event(
        &mut self,
        cx: &mut Context,
        event: &FeedEvent,
    ) -> Result<(), Malformed> {
        match *event {
            FeedEvent::Changed { item, ref value, keep } => self.inherit(cx, item, value, keep)?,
            FeedEvent::Lapsed { item } => self.disinherit(cx, item),
            FeedEvent::Attached if self.told.0.count > 0 => {
                let lost =
                    |parent| cx.scribe.item(parent, CellItem::crowd(self.cell.octant())).is_none();
                if self.parent.is_some_and(lost) {
                    self.tell_parent(cx, self.told.0);
                }
            }
            _ => {}
        }
        self.update_header(cx);
        Ok(())
    }

    /// Returns whether the cell is still of use.
    pub(super) fn on_deadline(&mut self, cx: &mut Context) -> bool {
        let (now, key) = (cx.now(), self.key);
        self.reviewed = now;
        if self.registry.has_changed() {
            self.flushed = now;
        }
        self.registry.flush(cx, key);
        for (octant, report) in self.children.iter_mut().enumerate() {
            let expired = report.take_if(|report| report.lease <= now);
            if expired.is_some_and(|old| old.aggregate.count > 0) {
                set_item(cx, key, Item::new(CellItem::crowd(octant), Bytes::new(), Keep::Not));
            }
        }
        self.recount(cx);
        let split = self.split.is_split() == Some(true);
        if self.told.0.count > 0 || split || cx.scribe.is_followed(key) {
            self.used = now;
        }
        now < self.used + IDLE
    }

    /// Passes the listings on to the key's new owner.
    pub(super) fn hand_over(&self, cx: &mut Context) {
        let now = cx.clock();
        let entities = self.registry.residents().map(|it| (it.coarse.entity.0, it.value.clone()));
        let crowds = self.children.iter().enumerate().filter_map(|(octant, report)| {
            let aggregate = report.filter(|report| report.aggregate.count > 0)?.aggregate;
            Some((CellItem::crowd(octant), aggregate.encode(now)))
        });
        let listing = |(item, value)| Listing { item, value, withdrawn: false };
        feeds::post(cx, self.cell, entities.chain(crowds).map(listing));
    }

    fn is_live(&self) -> bool {
        self.above.home(self.cell) == Some(self.cell.depth())
    }

    fn inherit(
        &mut self,
        cx: &mut Context,
        item: u64,
        value: &Bytes,
        keep: Keep,
    ) -> Result<(), Malformed> {
        // Whether or not the new value is taken, the parent no longer has the old one.
        self.disinherit(cx, item);
        let stays = keep != Keep::Not;
        match CellItem::of(item) {
            CellItem::Header if stays => self.above.header = Some(Header::decode(value.clone())?),
            CellItem::Crowd(octant) if stays => {
                self.above.note(self.cell, item, |sibling| sibling.octant() == octant)
            }
            CellItem::Entity(entity) if value.is_empty() => {
                self.registry.disinherit(entity, cx.now())
            }
            CellItem::Entity(entity) => {
                let coarse = CoarseUpdate::decode(cx, entity, value)?;
                if stays {
                    self.above.note(self.cell, item, |it| coarse.stay_in(it, cx.clock()).is_some());
                }
                self.registry.take(cx, self.cell, coarse, value, Origin::Parent, stays)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn disinherit(&mut self, cx: &Context, item: u64) {
        self.above.forget(item);
        if let CellItem::Entity(entity) = CellItem::of(item) {
            // A new root above may not have heard from the owner yet.
            self.registry.disinherit(entity, cx.now() + LEASE / 2);
        }
    }

    /// Returns whether the child's crowd has changed.
    fn on_report(
        &mut self,
        cx: &mut Context,
        octant: usize,
        value: Bytes,
    ) -> Result<bool, Malformed> {
        let ((aggregate, counted), old) = (Aggregate::decode(&value)?, self.children[octant]);
        if old.is_some_and(|old| old.counted > counted) {
            return Ok(false);
        }
        self.children[octant] = Some(Report { aggregate, counted, lease: cx.now() + LEASE });
        let changed = old.map(|old| old.aggregate).unwrap_or_default() != aggregate;
        if changed {
            let keep = if aggregate.count > 0 { Keep::Always } else { Keep::Not };
            set_item(cx, self.key, Item::new(CellItem::crowd(octant), value, keep));
        }
        Ok(changed)
    }

    /// Counts the cell's entities, and acts on the count.
    fn recount(&mut self, cx: &mut Context) {
        let (now, depth) = (cx.now(), self.cell.depth());
        let below = self.children.iter().flatten().map(|report| report.aggregate);
        let mut all = below.fold(Aggregate::default(), Aggregate::joined);
        let (mut small, mut guests) = (all.count, None);
        for Entry { coarse, .. } in self.registry.residents() {
            let one = Aggregate { count: 1, centre: coarse.track.position(cx.clock()) };
            if coarse.home(depth) == self.cell {
                all = all.joined(one);
                small = small.saturating_add((coarse.deepest > depth).into());
            } else {
                guests = Some(one);
            }
        }
        // What only reaches into the cell is counted elsewhere, but must be found here too.
        let all = guests.filter(|_| all.count == 0).unwrap_or(all);
        self.split.decide(cx, self.key, if self.is_live() { small } else { 0 });
        self.update_header(cx);

        let (old, told) = self.told;
        self.occupied = if all.count > 0 { now } else { self.occupied };
        let noticeable = all.count.abs_diff(old.count) as f64 > NOTICEABLE * old.count as f64
            || all.centre.distance(old.centre) > NOTICEABLE * self.cell.side();
        match (old.count, all.count) {
            (0, 0) => {}
            (0, _) => self.tell_parent(cx, all),
            (_, 0) if self.occupied + IDLE <= now => self.tell_parent(cx, all),
            (_, 1..) if noticeable && told + HOUSEKEEPING <= now => self.tell_parent(cx, all),
            _ if told + RENEWAL <= now => self.tell_parent(cx, old),
            _ => {}
        }
    }

    fn tell_parent(&mut self, cx: &mut Context, aggregate: Aggregate) {
        self.told = (aggregate, cx.now());
        let (item, value) = (CellItem::crowd(self.cell.octant()), aggregate.encode(cx.clock()));
        if let Some(parent) = self.cell.parent() {
            feeds::post(cx, parent, [Listing { item, value, withdrawn: false }]);
        }
    }

    /// Publishes the header if it is known and has changed, and sends entities where it says.
    fn update_header(&mut self, cx: &mut Context) {
        let (depth, live) = (self.cell.depth(), self.is_live());
        let split = if live && (Cell::DISTRICT..Cell::DEEPEST).contains(&depth) {
            self.split.read(cx, self.key);
            self.split.is_split()
        } else {
            Some(depth < Cell::DISTRICT)
        };
        let (Some(home), Some(split)) = (self.above.home(self.cell), split) else { return };
        let empty_beyond = self.above.empty_faces(self.cell, cx.now());
        let header = Header { home: home.into(), split, empty_beyond };
        let old = self.header.replace(header);
        if old != Some(header) {
            let value = header.encode_to_vec().into();
            set_item(cx, self.key, Item::new(CellItem::HEADER, value, Keep::Always));
        }
        if old.is_none_or(|old| (old.home, old.split) != (header.home, split)) {
            let misplaced = self.registry.residents().filter_map(|it| self.misplaced(&it.coarse));
            self.redirect(cx, misplaced.collect());
        }
    }

    /// The owner of an entity that belongs at another depth, with that depth.
    fn misplaced(&self, coarse: &CoarseUpdate) -> Option<(Id, u32)> {
        // While the split is being read, the header is out of date, and would contradict the parent.
        let home = self.above.home(self.cell).map(u32::from);
        let header = self.header.filter(|header| Some(header.home) == home)?;
        let depth = self.cell.depth();
        let right = header.home + u32::from(header.split && coarse.deepest > depth);
        let wrong = right != u32::from(depth) && coarse.home(depth) == self.cell;
        wrong.then(|| (coarse.owner.id(), right))
    }

    fn redirect(&self, cx: &mut Context, owners: BTreeSet<(Id, u32)>) {
        for (owner, depth) in owners {
            // Its renewals ask again.
            cx.route_to(owner, (self.cell.path(), Body::Redirect(depth)));
        }
    }
}
