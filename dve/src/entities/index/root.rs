//! The root of one cell.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::interest::{self as wire, Header, Listing, message::Body};
use palmier_scribe::{FeedEvent, Item, Keep, Sieve, rivals};
use prost::Message;

use super::{
    above::{Above, Occupant},
    registry::{Entry, Origin, Registry},
    split_state::SplitState,
};
use crate::{
    CellStatus,
    context::Context,
    entities::{
        aggregate::{Aggregate, Below},
        coarse::{CoarseUpdate, LEASE, RENEWAL},
        feeds::{self, follow_cell, set_item},
        roster::{CellItem, Roster, Word},
    },
    space::Cell,
    store::Done,
};

const HOUSEKEEPING: Duration = Duration::from_secs(1);
/// How long a cell must be empty before it says so, and unused before its root forgets it.
const IDLE: Duration = Duration::from_secs(5);
/// A crowd is told anew when its count changes by this share, or its centre by this share of the
/// cell's side. It is told at most once in each housekeeping, unless it has doubled.
const NOTICEABLE: f64 = 0.125;
/// A cell that has just opened sends nobody up for this long. It may be part of a rush of arrivals,
/// whose count is about to split the cells above.
const OPENING: Duration = Duration::from_secs(2);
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
    /// The entities in the parent's feed.
    inherited: Roster,
    split: SplitState,
    header: Option<Header>,
    pub(super) registry: Registry,
    /// When this peer became the root.
    opened: Time,
    children: [Option<Report>; 8],
    /// Whether it holds more than a crowd, and which of its children would.
    thronged: bool,
    throngs: [bool; 8],
    /// What the parent was last told, and when.
    told: (Aggregate, Time),
    occupied: Time,
    used: Time,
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
            inherited: Roster::default(),
            split: SplitState::default(),
            header: None,
            registry: Registry::default(),
            opened: now,
            children: [None; 8],
            thronged: false,
            throngs: [false; 8],
            told: (Aggregate::default(), now),
            occupied: now,
            used: now,
            reviewed: now,
        };
        let items = parent.map(|parent| cx.scribe.items(cx.overlay, parent));
        for (item, value, _) in items.unwrap_or_default() {
            _ = root.inherit(cx, item, Some(&value));
        }
        root.update_header(cx);
        root
    }

    pub(super) fn due(&self) -> Time {
        self.registry.roster.due().min(self.reviewed + HOUSEKEEPING)
    }

    pub(super) fn status(&self, followers: usize) -> CellStatus {
        CellStatus {
            key: self.key,
            corner: self.cell.bounds().min.into(),
            side: self.cell.side(),
            layer: self.cell.layer(),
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

    pub(super) fn on_record(&mut self, cx: &mut Context, done: &Done) {
        self.registry.on_record(cx, self.cell, done);
    }

    pub(super) fn on_post(
        &mut self,
        cx: &mut Context,
        from: Id,
        listings: Vec<(CoarseUpdate, bool)>,
        reports: Vec<wire::Report>,
    ) -> Result<(), Malformed> {
        // A former root posts for others. It could make anything up, so only a new root listens.
        let handing_over =
            cx.now() < self.opened + LEASE && rivals(cx.overlay, from, self.key) < SUCCESSION;
        let (mut misplaced, mut crowds) = (BTreeSet::new(), false);
        for (coarse, withdrawn) in listings {
            let (owner, group) = (coarse.owner, coarse.group(cx));
            let keeps = group.is_none_or(|group| cx.could_own(owner, group));
            if !keeps || owner != from && (withdrawn || !handing_over) {
                continue;
            }
            misplaced.extend(self.misplaced(cx.now(), &coarse).filter(|_| !withdrawn));
            let origin = if owner == from { Origin::Owner } else { Origin::FormerRoot };
            self.registry.take(cx, self.cell, coarse, origin, !withdrawn)?;
        }
        for wire::Report { octant, crowd } in reports {
            let octant = octant as usize;
            if octant < self.children.len()
                && self.cell.depth() < Cell::DEEPEST
                && (handing_over || cx.could_own(from, cx.cell_key(self.cell.child(octant))))
            {
                crowds |= self.on_report(cx, octant, &crowd.unwrap_or_default())?;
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
            FeedEvent::Changed { item, ref value, keep } => {
                self.inherit(cx, item, Some(value).filter(|_| keep != Keep::Not))?;
            }
            FeedEvent::Lapsed { item } => self.inherit(cx, item, None)?,
            FeedEvent::Attached if self.told.0.count > 0 => {
                let item = CellItem::Crowd(self.cell.octant()).number();
                let lost = |parent| cx.scribe.item(parent, item).is_none();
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
        if (self.reviewed..now).contains(&(self.opened + OPENING)) {
            self.redirect_all(cx);
        }
        self.reviewed = now;
        self.registry.expire(cx);
        self.registry.roster.flush(cx, key);
        for (octant, report) in self.children.iter_mut().enumerate() {
            let expired = report.take_if(|report| report.lease <= now);
            if expired.is_some_and(|old| old.aggregate.count > 0) {
                set_item(
                    cx,
                    key,
                    Item::new(CellItem::Crowd(octant).number(), Bytes::new(), Keep::Not),
                );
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
        let (me, now) = (cx.me(), cx.clock());
        let listing =
            |it: &Entry| Listing { coarse: Some(it.coarse.to_wire(me)), withdrawn: false };
        feeds::post(cx, self.cell, self.registry.residents().map(listing));
        let reports = (0..).zip(&self.children).filter_map(|(octant, report)| {
            let aggregate = report.filter(|report| report.aggregate.count > 0)?.aggregate;
            Some(wire::Report { octant, crowd: Some(aggregate.to_wire(now)) })
        });
        feeds::report(cx, self.cell, reports.collect());
    }

    /// The depth of the lowest cell in use on the way here. A throng splits all cells above it, and
    /// need not wait to hear so.
    fn home(&self) -> Option<u8> {
        if self.thronged { Some(self.cell.depth()) } else { self.above.home(self.cell) }
    }

    fn is_live(&self) -> bool {
        self.home() == Some(self.cell.depth())
    }

    /// Takes an item of the parent's feed, which has no value once it is gone.
    fn inherit(
        &mut self,
        cx: &mut Context,
        item: u64,
        value: Option<&Bytes>,
    ) -> Result<(), Malformed> {
        let (item, mut words, mut result) = (CellItem::of(item), Vec::new(), Ok(()));
        match (item, value, self.parent) {
            (CellItem::Header, Some(value), _) => {
                self.above.header = Some(Header::decode(value.clone())?);
            }
            (CellItem::Crowd(octant), Some(_), _) => {
                self.above.note(self.cell, Occupant::Crowd(octant), |it| it.octant() == octant);
            }
            (CellItem::Crowd(octant), None, _) => self.above.forget(Occupant::Crowd(octant)),
            (.., Some(parent)) => {
                result = self.inherited.on_item(cx, parent, (item, value), &mut words)
            }
            _ => {}
        }
        for word in words {
            // Whether or not the new word is taken, the parent no longer has the old one. A new root
            // there may not have heard from the owner yet.
            let (entity, silent) = (word.entity(), matches!(word, Word::Silent(_)));
            self.above.forget(Occupant::Entity(entity));
            self.registry.disinherit(entity, if silent { cx.now() } else { cx.now() + LEASE / 2 });
            let stays = matches!(word, Word::Listed(_));
            if let Word::Listed(coarse) | Word::Withdrawn(coarse) = word {
                let is_in = |sibling| stays && coarse.stay_in(sibling, cx.clock()).is_some();
                self.above.note(self.cell, Occupant::Entity(entity), is_in);
                self.registry.take(cx, self.cell, coarse, Origin::Parent, stays)?;
            }
        }
        result
    }

    /// Returns whether the child's crowd has changed.
    fn on_report(
        &mut self,
        cx: &mut Context,
        octant: usize,
        crowd: &wire::Crowd,
    ) -> Result<bool, Malformed> {
        let ((aggregate, counted), old) = (Aggregate::from_wire(crowd)?, self.children[octant]);
        if old.is_some_and(|old| old.counted > counted) {
            return Ok(false);
        }
        self.children[octant] = Some(Report { aggregate, counted, lease: cx.now() + LEASE });
        let changed = old.map(|old| old.aggregate).unwrap_or_default() != aggregate;
        if changed {
            let keep = if aggregate.count > 0 { Keep::Always } else { Keep::Not };
            let value = crowd.encode_to_vec().into();
            set_item(cx, self.key, Item::new(CellItem::Crowd(octant).number(), value, keep));
        }
        Ok(changed)
    }

    /// Counts the cell's entities, and acts on the count.
    fn recount(&mut self, cx: &mut Context) {
        let (now, depth) = (cx.now(), self.cell.depth());
        let below = self.children.iter().flatten().map(|report| report.aggregate);
        let mut all = below.fold(Aggregate::default(), Aggregate::joined);
        let mut guests = None;
        let mut octants = self.children.map(|report| report.map_or(0, |it| it.aggregate.count));
        for Entry { coarse, .. } in self.registry.residents() {
            let one = Aggregate {
                count: 1,
                centre: coarse.track.position(cx.clock()),
                ..Aggregate::default()
            };
            if coarse.home(depth) == self.cell {
                all = all.joined(one);
                if coarse.deepest > depth {
                    let count = &mut octants[coarse.home(depth + 1).octant()];
                    *count = count.saturating_add(1);
                }
            } else {
                guests = Some(one);
            }
        }
        // What only reaches into the cell is counted elsewhere, but must be found here too.
        let mut all = guests.filter(|_| all.count == 0).unwrap_or(all);
        let (small, crowd) = (octants.into_iter().fold(0, usize::saturating_add), cx.config.crowd);
        (self.thronged, self.throngs) = (all.count > crowd, octants.map(|count| count > crowd));
        if self.thronged {
            all.below =
                Below::of(self.children.map(|it| it.map(|it| it.aggregate).unwrap_or_default()));
        }
        self.split.decide(cx, (self.key, self.cell), if self.is_live() { small } else { 0 });
        self.update_header(cx);

        let (old, told) = self.told;
        self.occupied = if all.count > 0 { now } else { self.occupied };
        let noticeable = all.count.abs_diff(old.count) as f64 > NOTICEABLE * old.count as f64
            || self.thronged != (old.count > crowd)
            || all.below != old.below
            || all.centre.distance(old.centre) > NOTICEABLE * self.cell.side();
        match (old.count, all.count) {
            (0, 0) => {}
            _ if all.below.exceeds(old.below) => self.tell_parent(cx, all),
            (old, new) if new / 2 >= old && (old == 0 || old <= crowd) => self.tell_parent(cx, all),
            (_, 0) if self.occupied + IDLE <= now => self.tell_parent(cx, all),
            (_, 1..) if noticeable && told + HOUSEKEEPING <= now => self.tell_parent(cx, all),
            _ if told + RENEWAL <= now => self.tell_parent(cx, old),
            _ => {}
        }
    }

    fn tell_parent(&mut self, cx: &mut Context, aggregate: Aggregate) {
        self.told = (aggregate, cx.now());
        let (octant, crowd) = (self.cell.octant() as u32, Some(aggregate.to_wire(cx.clock())));
        if let Some(parent) = self.cell.parent() {
            feeds::report(cx, parent, vec![wire::Report { octant, crowd }]);
        }
    }

    /// Publishes the header if it is known and has changed, and sends entities where it says.
    fn update_header(&mut self, cx: &mut Context) {
        let (depth, live) = (self.cell.depth(), self.is_live());
        let split = if live && (Cell::DISTRICT..Cell::DEEPEST).contains(&depth) {
            self.split.read(cx, (self.key, self.cell));
            self.split.is_split()
        } else {
            Some(depth < Cell::DISTRICT)
        };
        let (Some(home), Some(split)) = (self.home(), split) else { return };
        let empty_beyond = self.above.empty_faces(self.cell, cx.now());
        let header = Header { home: home.into(), split, empty_beyond };
        let old = self.header.replace(header);
        if old != Some(header) {
            let value = header.encode_to_vec().into();
            set_item(cx, self.key, Item::new(CellItem::Header.number(), value, Keep::Always));
        }
        if old.is_none_or(|old| (old.home, old.split) != (header.home, split)) {
            self.redirect_all(cx);
        }
    }

    fn redirect_all(&self, cx: &mut Context) {
        let misplaced = |entry: &Entry| self.misplaced(cx.now(), &entry.coarse);
        let owners = self.registry.residents().filter_map(misplaced).collect();
        self.redirect(cx, owners);
    }

    /// The owner of an entity that belongs at another depth, with that depth.
    fn misplaced(&self, now: Time, coarse: &CoarseUpdate) -> Option<(Id, u32)> {
        // While the split is being read, the header is out of date, and would contradict the parent.
        let home = self.home().map(u32::from);
        let header = self.header.filter(|header| Some(header.home) == home)?;
        let depth = self.cell.depth();
        let right = header.home + u32::from(header.split && coarse.deepest > depth);
        let wrong = right != u32::from(depth) && coarse.home(depth) == self.cell;
        let early = right < u32::from(depth) && now < self.opened + OPENING;
        // Level by level, a throng would be listed anew in each.
        let plunges = right > u32::from(depth) && self.throngs[coarse.home(depth + 1).octant()];
        (wrong && !early)
            .then(|| (coarse.owner, if plunges { Cell::DEEPEST.into() } else { right }))
    }

    fn redirect(&self, cx: &mut Context, owners: BTreeSet<(Id, u32)>) {
        for (owner, depth) in owners {
            // Its renewals ask again.
            cx.route_to(owner, (self.cell, Body::Redirect(depth)));
        }
    }
}
