//! The roster at a cell's root.

use std::{array, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Map, SharedTime, Time};
use palmier_proto::interest::{self as wire, Standing};
use palmier_scribe::{Item, Keep};
use prost::Message;

use super::{
    COUNT_BITS, CellItem, Change, Changes, MAX_DOUBLINGS, Move, PAGES, SLOTS, VERSION_BITS,
};
use crate::{
    Entity,
    context::Context,
    entities::{coarse::CoarseUpdate, feeds::set_item},
    motion::{Delta, Precision, Track, Writer},
};

/// The least time between two writings of the pages, and between two bundles.
const PAGE_PACE: Duration = Duration::from_millis(200);
const BUNDLE_PACE: Duration = Duration::from_millis(400);
/// A fuller cell has more followers and less room on their uplinks. So both times are at least this
/// long for each entity, up to the second of these.
const SLOWING: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(900)];
/// The most entities that are added to a bundle, so that it fits a datagram.
const BUNDLED: usize = 160;
/// One that has left may be back within this time, and its slot is kept twice as long.
const RETURN: Duration = Duration::from_secs(10);
/// An entity that has left the cell on its track is in no view that follows only this cell. So that
/// news can wait for this long.
const UNHURRIED: Duration = Duration::from_secs(5);
/// The last track of an entity that has left is in the bundles of this long.
const FAREWELL: Duration = Duration::from_secs(2);
/// After a bundle with this many changes another is sure to follow, so it may be lost.
const BUSY: usize = 8;
/// A new page is worth the writing of this many entities that are known already.
const FRESH: usize = 2;

struct Slot {
    latest: CoarseUpdate,
    standing: Standing,
    /// When it got that standing.
    since: Time,
    /// What the page says: the serial, the tolerance, and the position as a track at rest.
    written: (u64, f64, Track),
    /// Whether followers have yet to be told of `latest` or `standing`.
    untold: bool,
}

#[derive(Default)]
struct Page {
    slots: [Option<Box<Slot>>; SLOTS],
    version: u32,
    dirty: bool,
    written: Time,
}

/// The pages of entities with the same attributes, which a follower's sieve passes or not as a whole.
struct Bundle {
    attributes: u64,
    pages: Vec<Option<Page>>,
    /// The entities that it lists, as of the last flush and those added since.
    listed: usize,
    /// Whether no slot was free when one was last sought.
    full: bool,
    sent: Time,
    due: Time,
    /// Whether the last one may have been lost.
    unsure: bool,
}

#[derive(Default)]
pub(in crate::entities) struct RosterWriter {
    bundles: Map<u64, Bundle>,
    /// Each entity's bundle, page and slot. One that has left keeps its own until that is needed, so
    /// walking along a border costs no pages.
    places: Map<Entity, (u64, usize, usize)>,
    written: Time,
    dirty: bool,
}

fn pace(least: Duration, entities: usize) -> Duration {
    SLOWING[0].saturating_mul(entities as u32).clamp(least, SLOWING[1])
}

impl Slot {
    fn is_listed(&self) -> bool {
        self.standing == Standing::Listed
    }

    fn change(&self, now: Time, time: SharedTime) -> Option<Change> {
        let ((serial, tolerance, baseline), listed) = (&self.written, self.is_listed());
        let rise = self.latest.serial.saturating_sub(*serial);
        let moved = (rise > 0 && (listed || now < self.since + FAREWELL)).then(|| {
            let track = self.latest.track.straight_from(time);
            let precision = Precision::within([self.latest.tolerance, 0.0, 0.0]);
            let doublings = (self.latest.tolerance / tolerance).log2().round() as u64;
            Move { rise, doublings, delta: Delta::between(Some(baseline), &track, precision) }
        });
        (moved.is_some() || !listed).then_some(Change { listed, moved })
    }
}

impl Page {
    fn occupied(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().flatten().map(Box::as_ref)
    }

    fn free_slot(&self) -> Option<usize> {
        let empty = self.slots.iter().position(Option::is_none);
        let spent = |slot: &Option<Box<Slot>>| slot.iter().all(|it| !it.is_listed() && !it.untold);
        empty.or_else(|| self.slots.iter().position(spent))
    }

    /// Whether it has long had nobody.
    fn is_spent(&self, now: Time) -> bool {
        let left = |slot: &Slot| !slot.is_listed() && slot.since + 2 * RETURN <= now;
        !self.dirty && self.written + UNHURRIED <= now && self.occupied().all(left)
    }

    /// Those that have left are named once more if that is news, and give up their slots.
    fn write(&mut self, cx: &Context, mut vacated: impl FnMut(Entity)) -> Bytes {
        let version = (self.version + 1) % (1 << VERSION_BITS);
        (self.version, self.dirty, self.written) = (version, false, cx.now());
        let (mut slots, mut before) = (Vec::new(), None::<CoarseUpdate>);
        for place in &mut self.slots {
            let slot = place.as_mut().filter(|slot| slot.is_listed() || slot.untold);
            slots.push(slot.map_or_else(wire::CoarseUpdate::default, |slot| {
                let CoarseUpdate { serial, tolerance, track, .. } = &slot.latest;
                (slot.written, slot.untold) = ((*serial, *tolerance, track.halted()), false);
                let entry = slot.latest.to_page(before.as_ref());
                before = Some(slot.latest.clone());
                wire::CoarseUpdate { standing: slot.standing.into(), ..entry }
            }));
            place.take_if(|slot| !slot.is_listed()).inspect(|slot| vacated(slot.latest.entity));
        }
        while slots.pop_if(|last| last.entity == 0).is_some() {}
        wire::Page { time: cx.clock().as_micros() / 1000, version, slots }.encode_to_vec().into()
    }
}

impl Bundle {
    /// The slot that costs least to write: in a page that is to be written anyway, in one with few
    /// others, or else in a new one.
    fn free_slot(&mut self, now: Time) -> Option<(usize, usize)> {
        let pages = self.pages.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let needed = |slot: &&Slot| slot.is_listed() || now < slot.since + RETURN;
        let others = |page: &Page| page.occupied().filter(needed).count();
        let used = pages.filter_map(|(at, page)| {
            Some(((!page.dirty).then(|| others(page)), at, page.free_slot()?))
        });
        let new = (0..PAGES).find(|&at| self.pages.get(at).is_none_or(Option::is_none));
        let new = new.map(|at| (Some(FRESH), at, 0));
        let free = used.chain(new).min_by_key(|&(cost, ..)| cost).map(|(_, at, slot)| (at, slot));
        let free = free.filter(|_| self.listed < BUNDLED);
        self.full = free.is_none();
        free
    }

    fn send(&mut self, cx: &mut Context, feed: Id, number: u64) {
        let (now, time) = (cx.now(), cx.clock().as_micros() / 1000);
        let (mut writer, mut news) = (Writer::new(), 0);
        writer.bits(COUNT_BITS, self.pages.len() as u64);
        for page in &mut self.pages {
            let changes = page.as_mut().map(|page| {
                let change = |index: usize| {
                    let slot = page.slots[index].as_mut()?;
                    news += usize::from(std::mem::take(&mut slot.untold));
                    slot.change(now, SharedTime::from_micros(time * 1000))
                };
                Changes { slots: array::from_fn(change), version: page.version.into() }
            });
            Changes::write(changes.as_ref(), &mut writer);
        }
        self.due = Time::NEVER;
        if news > 0 || self.unsure {
            (self.sent, self.unsure, self.full) = (now, news >= BUSY, false);
            self.due = if self.unsure { now + pace(BUNDLE_PACE, self.listed) } else { Time::NEVER };
            let value = wire::Bundle { time, packed: writer.finish() }.encode_to_vec().into();
            let keep = if self.unsure { Keep::Latest } else { Keep::Always };
            let item = Item::new(CellItem::Bundle(number).number(), value, keep);
            set_item(cx, feed, item.marked(self.attributes));
        }
    }
}

impl RosterWriter {
    pub(in crate::entities) fn due(&self) -> Time {
        let listed = self.bundles.values().map(|bundle| bundle.listed).sum();
        let pages = if self.dirty { self.written + pace(PAGE_PACE, listed) } else { Time::NEVER };
        self.bundles.values().map(|bundle| bundle.due).fold(pages, Time::min)
    }

    /// Takes an entity's latest coarse update, with its standing in the cell from now on.
    pub(in crate::entities) fn set(
        &mut self,
        now: Time,
        coarse: &CoarseUpdate,
        standing: Standing,
    ) {
        let stays = standing == Standing::Listed;
        let moved = self.change(coarse.entity, |attributes, dirty, slot| {
            let moves = stays && coarse.attributes != attributes;
            // A bundle has only positions, and does not say why an entity has gone.
            let outgrown = coarse.tolerance > slot.written.1 * f64::from(1 << MAX_DOUBLINGS);
            *dirty |= !slot.latest.is_same_as(coarse) || outgrown || standing == Standing::Silent;
            slot.standing = if moves { Standing::Withdrawn } else { standing };
            (slot.latest, slot.since) = (coarse.clone(), now);
            (now, moves)
        });
        if stays && moved.unwrap_or(true) {
            self.add(now, coarse);
        }
    }

    /// An entity's track has led it out of the cell.
    pub(in crate::entities) fn lapse(&mut self, now: Time, entity: Entity) {
        self.change(entity, |_, _, slot| {
            (slot.standing, slot.since) = (Standing::Withdrawn, now);
            (now + UNHURRIED, ())
        });
    }

    /// Sets the pages and bundles that are due in the cell's feed.
    pub(in crate::entities) fn flush(&mut self, cx: &mut Context, feed: Id) {
        let now = cx.now();
        // A bundle refers to the pages as they are, so they go first.
        let writes = self.dirty && self.due() <= now;
        if writes {
            (self.dirty, self.written) = (false, now);
        }
        let Self { bundles, places, .. } = self;
        bundles.retain(|&number, bundle| {
            let item = |item: CellItem, value, keep| Item::new(item.number(), value, keep);
            for (index, place) in bundle.pages.iter_mut().enumerate() {
                let mut vacate = |entity| {
                    if places.get(&entity).is_some_and(|it| (it.0, it.1) == (number, index)) {
                        places.swap_remove(&entity);
                    }
                };
                let (value, keep) = if let Some(spent) = place.take_if(|it| it.is_spent(now)) {
                    spent.occupied().for_each(|slot| vacate(slot.latest.entity));
                    (Bytes::new(), Keep::Not)
                } else if let Some(page) = place.as_mut().filter(|page| page.dirty && writes) {
                    (page.write(cx, vacate), Keep::Always)
                } else {
                    continue;
                };
                bundle.full = false;
                let page = item(CellItem::Page(number, index), value, keep);
                set_item(cx, feed, page.marked(bundle.attributes));
            }
            while bundle.pages.pop_if(|page| page.is_none()).is_some() {}
            let slots = bundle.pages.iter().flatten().flat_map(Page::occupied);
            bundle.listed = slots.filter(|slot| slot.is_listed()).count();
            let spent = bundle.pages.is_empty();
            if spent && bundle.sent != Time::ZERO {
                let gone = item(CellItem::Bundle(number), Bytes::new(), Keep::Not);
                set_item(cx, feed, gone.marked(bundle.attributes));
            } else if !spent && bundle.due <= now {
                bundle.send(cx, feed, number);
            }
            !spent
        });
    }

    /// Changes an entity's slot, given its bundle's attributes and whether its page is to be written.
    /// `change` says by when followers should know.
    fn change<R>(
        &mut self,
        entity: Entity,
        change: impl FnOnce(u64, &mut bool, &mut Slot) -> (Time, R),
    ) -> Option<R> {
        let &(number, index, slot) = self.places.get(&entity)?;
        let bundle = self.bundles.get_mut(&number)?;
        let page = bundle.pages.get_mut(index)?.as_mut()?;
        let slot = page.slots[slot].as_mut()?;
        let (due, result) = change(bundle.attributes, &mut page.dirty, slot);
        slot.untold = true;
        bundle.due = bundle.due.min(due.max(bundle.sent + pace(BUNDLE_PACE, bundle.listed)));
        self.dirty |= page.dirty;
        Some(result)
    }

    fn add(&mut self, now: Time, coarse: &CoarseUpdate) {
        let attributes = coarse.attributes;
        let mut open =
            self.bundles.iter_mut().filter(|(_, it)| it.attributes == attributes && !it.full);
        let free =
            open.find_map(|(&number, it)| it.free_slot(now).map(|(at, slot)| (number, at, slot)));
        let unused = || (0..).find(|number| !self.bundles.contains_key(number)).unwrap_or_default();
        let place @ (number, index, slot) = free.unwrap_or_else(|| (unused(), 0, 0));
        let bundle = self.bundles.entry(number).or_insert_with(|| Bundle {
            attributes,
            pages: Default::default(),
            listed: 0,
            full: false,
            sent: Time::ZERO,
            due: Time::NEVER,
            unsure: false,
        });
        bundle.listed += 1;
        bundle.pages.resize_with(bundle.pages.len().max(index + 1), || None);
        let page = bundle.pages[index].get_or_insert_default();
        let written = (coarse.serial, coarse.tolerance, coarse.track.halted());
        let (latest, standing) = (coarse.clone(), Standing::Listed);
        let new = Slot { latest, standing, since: now, written, untold: true };
        let former = page.slots[slot].replace(new.into()).map(|old| old.latest.entity);
        if let Some(former) = former.filter(|former| self.places.get(former) == Some(&place)) {
            self.places.swap_remove(&former);
        }
        self.places.insert(coarse.entity, place);
        (page.dirty, self.dirty) = (true, true);
    }
}
