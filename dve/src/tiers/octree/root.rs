//! The root of one cell.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::interest::{Header, Listing, Post};
use palmier_scribe::{FeedEvent, Item as Change, Keep, Sieve, could_own, rivals};
use prost::Message;

use super::{
    above::Above,
    register::{Origin, Register},
    shape::Shape,
};
use crate::{
    CellStatus, Error, Outcome, Ticket,
    space::Cell,
    tiers::{
        Context,
        sighting::{Item, LEASE, RENEWAL, Sighting, Throng},
    },
};

/// Sightings wait up to this long, so that they share packets.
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
    throng: Throng,
    counted: u64,
    lease: Time,
}

pub(super) struct Root {
    key: Id,
    cell: Cell,
    parent: Option<Id>,
    above: Above,
    shape: Shape,
    header: Option<Header>,
    pub(super) register: Register,
    /// The peer that made this one the root, and when that was.
    pub(super) opener: Option<Id>,
    opened: Time,
    children: [Option<Report>; 8],
    /// What the parent was last told, and when.
    told: (Throng, Time),
    occupied: Time,
    used: Time,
    flushed: Time,
    tended: Time,
}

impl Root {
    pub(super) fn new(cx: &mut Context, key: Id, cell: Cell) -> Self {
        let (now, parent) =
            (cx.now(), cell.parent().and_then(|parent| cx.follow_cell(parent, Sieve::default())));
        let mut root = Self {
            key,
            cell,
            parent,
            above: Above::default(),
            shape: Shape::default(),
            header: None,
            register: Register::default(),
            opener: None,
            opened: now,
            children: [None; 8],
            told: (Throng::default(), now),
            occupied: now,
            used: now,
            flushed: Time::ZERO,
            tended: now,
        };
        for (item, value, keep) in
            parent.map(|key| cx.scribe.items(cx.overlay, key)).unwrap_or_default()
        {
            _ = root.inherit(cx, item, &value, keep);
        }
        root.update_header(cx);
        root
    }

    pub(super) fn parent(&self) -> Option<Id> {
        self.parent
    }

    pub(super) fn due(&self) -> Time {
        let paced = if self.register.has_changed() { self.flushed + PACE } else { Time::NEVER };
        paced.min(self.tended + HOUSEKEEPING)
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.shape == Shape::Reading(ticket)
    }

    pub(super) fn status(&self, followers: usize) -> CellStatus {
        CellStatus {
            key: self.key,
            corner: self.cell.bounds().min.into(),
            side: self.cell.side(),
            live: self.is_live(),
            split: self.header.is_some_and(|header| header.split),
            followers,
            entities: self.register.residents().map(|(entity, _)| entity).collect(),
        }
    }

    pub(super) fn on_shape(&mut self, cx: &mut Context, result: Result<Outcome, Error>) {
        self.shape.on_read(cx.now(), result);
        self.take_stock(cx);
    }

    pub(super) fn on_post(
        &mut self,
        cx: &mut Context,
        from: Id,
        post: Post,
    ) -> Result<(), Malformed> {
        // Only a former root posts for others. It could replay what it likes, so only a new root listens.
        let handing_over =
            cx.now() < self.opened + LEASE && rivals(cx.overlay, from, self.key) < SUCCESSION;
        let (mut misplaced, mut crowds) = (BTreeSet::new(), false);
        for Listing { item, value, withdrawn } in post.listings {
            match Item::of(item) {
                Item::Entity(entity) => {
                    let sighting = Sighting::decode(cx, entity, &value)?;
                    let (owner, group) = (sighting.owner.id(), sighting.group(cx));
                    let keeps = group.is_none_or(|group| could_own(cx.overlay, owner, group));
                    if !keeps || owner != from && (withdrawn || !handing_over) {
                        continue;
                    }
                    misplaced.extend(self.misplaced(&sighting).filter(|_| !withdrawn));
                    let origin = if owner == from { Origin::Owner } else { Origin::FormerRoot };
                    let listing = (entity, sighting, &value);
                    self.register.take(cx, self.cell, listing, origin, !withdrawn)?;
                }
                Item::Crowd(octant) if self.cell.depth() < Cell::DEEPEST => {
                    let child = cx.cell_key(self.cell.child(octant));
                    if handing_over || could_own(cx.overlay, from, child) {
                        crowds |= self.on_report(cx, octant, value)?;
                    }
                }
                _ => {}
            }
        }
        self.redirect(cx, misplaced);
        if crowds {
            self.take_stock(cx);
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
                    |parent| cx.scribe.item(parent, Item::crowd(self.cell.octant())).is_none();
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
    pub(super) fn tend(&mut self, cx: &mut Context) -> bool {
        let (now, key) = (cx.now(), self.key);
        self.tended = now;
        if self.register.has_changed() {
            self.flushed = now;
        }
        self.register.expel(|owner| cx.overlay.is_banned(owner));
        self.register.flush(now, |change| set(cx, key, change));
        for (octant, report) in self.children.iter_mut().enumerate() {
            if report.take_if(|report| report.lease <= now).is_some_and(|old| old.throng.count > 0)
            {
                set(cx, key, Change::new(Item::crowd(octant), Bytes::new(), Keep::Not));
            }
        }
        self.take_stock(cx);
        let split = self.shape.is_split() == Some(true);
        if self.told.0.count > 0 || split || cx.scribe.is_followed(key) {
            self.used = now;
        }
        now < self.used + IDLE
    }

    /// Passes the listings on to the key's new owner.
    pub(super) fn hand_over(&self, cx: &mut Context) {
        let report = |(octant, report): (usize, &Option<Report>)| {
            let value = report.filter(|report| report.throng.count > 0)?.throng.encode(cx.clock());
            Some(Listing { item: Item::crowd(octant), value, withdrawn: false })
        };
        let crowds: Vec<_> = self.children.iter().enumerate().filter_map(report).collect();
        cx.post(self.cell, self.register.listings().chain(crowds));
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
        match Item::of(item) {
            Item::Header if stays => self.above.header = Some(Header::decode(value.clone())?),
            Item::Crowd(octant) if stays => self.above.note_crowd(self.cell, item, octant),
            Item::Entity(entity) if value.is_empty() => self.register.disinherit(entity, cx.now()),
            Item::Entity(entity) => {
                let sighting = Sighting::decode(cx, entity, value)?;
                if stays {
                    self.above.note_entity(self.cell, item, &sighting, cx.clock());
                }
                self.register.take(
                    cx,
                    self.cell,
                    (entity, sighting, value),
                    Origin::Parent,
                    stays,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn disinherit(&mut self, cx: &Context, item: u64) {
        self.above.forget(item);
        if let Item::Entity(entity) = Item::of(item) {
            // A new root above may not have heard from the owner yet.
            self.register.disinherit(entity, cx.now() + LEASE / 2);
        }
    }

    /// Returns whether the child's crowd has changed.
    fn on_report(
        &mut self,
        cx: &mut Context,
        octant: usize,
        value: Bytes,
    ) -> Result<bool, Malformed> {
        let ((throng, counted), old) = (Throng::decode(&value)?, self.children[octant]);
        if old.is_some_and(|old| old.counted > counted) {
            return Ok(false);
        }
        self.children[octant] = Some(Report { throng, counted, lease: cx.now() + LEASE });
        let changed = old.map(|old| old.throng).unwrap_or_default() != throng;
        if changed {
            let keep = if throng.count > 0 { Keep::Always } else { Keep::Not };
            set(cx, self.key, Change::new(Item::crowd(octant), value, keep));
        }
        Ok(changed)
    }

    /// Counts the cell's entities, and acts on the count.
    fn take_stock(&mut self, cx: &mut Context) {
        let (now, depth) = (cx.now(), self.cell.depth());
        let below = self.children.iter().flatten().map(|report| report.throng);
        let mut all = below.fold(Throng::default(), Throng::joined);
        let (mut small, mut guests) = (all.count, None);
        for (_, sighting) in self.register.residents() {
            let one = Throng { count: 1, centre: sighting.track.position(cx.clock()) };
            if sighting.home(depth) == self.cell {
                all = all.joined(one);
                small = small.saturating_add((sighting.deepest > depth).into());
            } else {
                guests = Some(one);
            }
        }
        // What only reaches into the cell is counted elsewhere, but must be found here too.
        let all = guests.filter(|_| all.count == 0).unwrap_or(all);
        self.shape.decide(cx, self.key, if self.is_live() { small } else { 0 });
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

    fn tell_parent(&mut self, cx: &mut Context, throng: Throng) {
        self.told = (throng, cx.now());
        let (item, value) = (Item::crowd(self.cell.octant()), throng.encode(cx.clock()));
        if let Some(parent) = self.cell.parent() {
            cx.post(parent, [Listing { item, value, withdrawn: false }]);
        }
    }

    /// Publishes the header if it is known and has changed, and sends entities where it says.
    fn update_header(&mut self, cx: &mut Context) {
        let (depth, live) = (self.cell.depth(), self.is_live());
        let split = if live && (Cell::DISTRICT..Cell::DEEPEST).contains(&depth) {
            self.shape.read(cx, self.key);
            self.shape.is_split()
        } else {
            Some(depth < Cell::DISTRICT)
        };
        let (Some(home), Some(split)) = (self.above.home(self.cell), split) else { return };
        let empty_beyond = self.above.empty_faces(self.cell, cx.now());
        let header = Header { home: home.into(), split, empty_beyond };
        let old = self.header.replace(header);
        if old != Some(header) {
            set(
                cx,
                self.key,
                Change::new(Item::HEADER, header.encode_to_vec().into(), Keep::Always),
            );
        }
        if old.is_none_or(|old| (old.home, old.split) != (header.home, split)) {
            let misplaced = self.register.residents().filter_map(|(_, one)| self.misplaced(one));
            self.redirect(cx, misplaced.collect());
        }
    }

    /// The owner of an entity that belongs at another depth, with that depth.
    fn misplaced(&self, sighting: &Sighting) -> Option<(Id, u32)> {
        // While the shape is being read the header is out of date, and would contradict the parent.
        let home = self.above.home(self.cell).map(u32::from);
        let header = self.header.filter(|header| Some(header.home) == home)?;
        let depth = self.cell.depth();
        let right = header.home + u32::from(header.split && sighting.deepest > depth);
        let wrong = right != u32::from(depth) && sighting.home(depth) == self.cell;
        wrong.then(|| (sighting.owner.id(), right))
    }

    fn redirect(&self, cx: &mut Context, owners: BTreeSet<(Id, u32)>) {
        for (owner, depth) in owners {
            cx.redirect(owner, self.cell, depth);
        }
    }
}

fn set(cx: &mut Context, feed: Id, item: Change) {
    if let Err(error) = cx.scribe.set_item(cx.overlay, feed, item) {
        tracing::warn!(%feed, %error, "a cell is full");
    }
}
