//! Tier one at the observer: which cells to follow.
//!
//! An observer covers its area with cells about as wide as its reach. Any cell will do, since one
//! that is not in use repeats the cell above it. From there the observer climbs to the cell in use,
//! and descends into children that hold something.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::interest::{self as wire, Header};
use palmier_scribe::{FeedEvent, Keep, Sieve};
use smallvec::SmallVec;

use super::{Viewpoint, attention::Foresight, catalogue::Catalogue, observer::Observer};
use crate::{
    Crowd, Entity, Interest,
    cells::{AHEAD, Cover},
    context::Context,
    entities::{
        aggregate::Aggregate,
        coarse::SLACK,
        feeds::{first_guess, follow_cell},
        roster::{CellItem, Roster, Word},
    },
    space::{Bounds, Cell, Face},
};

/// How long a cell must be out of use before the observer climbs. A rush of arrivals splits the
/// cell above within that time.
const CLIMBING: Duration = Duration::from_secs(3);
/// Cells beyond this share of the reach wait so long for the header of the observer's own, which
/// mostly says that they are empty.
const AT_ONCE: f64 = 0.125;
const HEADER: Duration = Duration::from_secs(3);
/// From afar, up to this many entities are still seen one by one.
const FEW: usize = 8;
/// A crowd is seen as one where its cell is at most this share of its distance wide.
const COMPACT: f64 = 0.25;
/// The most cells that one observer descends into. Past that, the farthest entities show as crowds.
const MAX_DESCENT: usize = 1024;

struct Followed {
    key: Id,
    sieve: Sieve,
    header: Option<Header>,
    /// When the header last changed its word on which cell is in use.
    since: Time,
    crowds: SmallVec<[(usize, Aggregate); 1]>,
    roster: Roster,
}

/// What an observer should look at again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Changed {
    /// Which cells to follow.
    Shape,
    /// Which entities there are.
    Entities,
}

#[derive(Default)]
pub(super) struct Cells {
    cells: Cover<Followed>,
    keys: Map<Id, Cell>,
    /// The cells below the districts' level that are known to be split.
    split: Map<Cell, ()>,
}

/// An observer's area, now and a moment on.
struct Area {
    interest: Interest,
    here: DVec3,
    ahead: DVec3,
}

impl Area {
    fn distance(&self, cell: Cell) -> f64 {
        cell.bounds().offset_from(self.here).length()
    }

    fn meets(&self, cell: Cell) -> bool {
        let meets = |from| self.interest.gap(cell.bounds().offset_from(from)) <= 2.0 * SLACK;
        meets(self.here) || meets(self.ahead)
    }
}

impl Cells {
    pub(super) fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Returns what has changed, and puts the entities that the cell has dropped into `lapsed`.
    pub(super) fn on_event(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        (feed, event): (Id, &FeedEvent),
        lapsed: &mut Vec<Entity>,
    ) -> Result<Option<Changed>, Malformed> {
        let Some(cell) = self.keys.get(&feed).and_then(|&cell| self.cells.get_mut(cell)) else {
            return Ok(None);
        };
        let (item, value) = match event {
            FeedEvent::Changed { item, value, keep } => {
                (*item, (*keep != Keep::Not).then_some(value))
            }
            FeedEvent::Lapsed { item } => (*item, None),
            _ => return Ok(None),
        };
        match (CellItem::of(item), value) {
            (CellItem::Header, Some(value)) => {
                let header = Header::decode(value.clone())?;
                if cell.header.replace(header).is_none_or(|old| old.home != header.home) {
                    cell.since = cx.now();
                }
                Ok(Some(Changed::Shape))
            }
            // A new root takes a moment to find its header, and the old one serves until then.
            (CellItem::Header, None) => Ok(None),
            (CellItem::Crowd(octant), value) => {
                let old = cell.crowds.iter().position(|(other, _)| *other == octant);
                let old = old.map(|index| cell.crowds.remove(index).1);
                let Some(value) = value else { return Ok(None) };
                let (new, _) = Aggregate::from_wire(&wire::Crowd::decode(value.clone())?)?;
                cell.crowds.push((octant, new));
                Ok(old.is_none_or(|old| new.below.exceeds(old.below)).then_some(Changed::Shape))
            }
            item => {
                let (mut words, mut new) = (Vec::new(), false);
                let read = cell.roster.on_item(cx, feed, item, &mut words);
                for word in words {
                    lapsed.extend(matches!(word, Word::Lapsed(_)).then(|| word.entity()));
                    new |= catalogue.on_word(cx, feed, word, cell.roster.transit.usual());
                }
                read.map(|()| new.then_some(Changed::Entities))
            }
        }
    }

    /// Tells the catalogue again what the cells hold of an entity.
    pub(super) fn recall(&self, cx: &mut Context, catalogue: &mut Catalogue, entity: Entity) {
        for (_, Followed { key, roster, .. }) in self.cells.iter() {
            if let Some(coarse) = roster.get(entity) {
                catalogue.on_word(cx, *key, Word::Listed(coarse.clone()), roster.transit.usual());
            }
        }
    }

    /// Lets go of the cells that are no longer wanted at `time`.
    pub(super) fn release(&mut self, cx: &mut Context, catalogue: &mut Catalogue, time: Time) {
        for Followed { key, roster, .. } in self.cells.release(time) {
            for coarse in roster.listed() {
                catalogue.on_word(cx, key, Word::Lapsed(coarse.entity), 0.0);
            }
            self.keys.swap_remove(&key);
            cx.scribe.unfollow(cx.overlay, key);
        }
    }

    /// Follows the cells that an observer needs, and notes the crowds that it sees as a whole.
    /// Returns what those cells foretell.
    pub(super) fn choose(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        observer: &mut Observer,
        focus: Option<f64>,
    ) -> Foresight {
        let Viewpoint { interest, ref track, velocity, deepest, layer, .. } = observer.viewpoint;
        let here = track.position(cx.clock());
        let finest = Cell::depth_for(cx.config.smallest_cell(interest.smallest, 0.0));
        let base = Cell::depth_for(interest.reach()).min(deepest).min(finest);
        let own = Cell::at(layer, here, base);
        let ahead = here + (velocity * AHEAD.as_secs_f64()).clamp_length_max(own.side());
        let area = Area { interest, here, ahead };

        let guess = observer.depth.unwrap_or_else(|| first_guess(cx, base));
        let guess = *observer.depth.insert(self.in_use(cx.now(), own, guess).depth());
        let bounds = Bounds::between(here, ahead).widened(interest.extent() + 2.0 * SLACK);
        let mut cells: Vec<Cell> =
            Cell::meeting(layer, bounds, base).filter(|&cell| area.meets(cell)).collect();
        cells.sort_by(|&a, &b| area.distance(a).total_cmp(&area.distance(b)));
        let (mut wanted, mut empty) = (Vec::new(), Vec::<Cell>::new());
        let home = self.cells.get(self.in_use(cx.now(), own, guess));
        let awaited = home.is_none_or(|it| it.header.is_none() && cx.now() < it.since + HEADER);
        for cell in cells {
            if cell != own && empty.iter().any(|empty| empty.contains(cell)) {
                continue;
            }
            let cell = self.in_use(cx.now(), cell, guess);
            let far = area.distance(cell) > AT_ONCE * interest.reach();
            let waits = awaited && far && self.cells.get(cell).is_none();
            if !wanted.contains(&cell) && !waits {
                let header =
                    self.want(cx, catalogue, cell, interest.sieve()).and_then(|cell| cell.header);
                let faces = Face::all()
                    .filter(|face| header.is_some_and(|h| h.empty_beyond & face.bit() != 0));
                empty.extend(faces.filter_map(|face| cell.beyond(face)));
                wanted.push(cell);
            }
        }

        let detail =
            interest.crowds_beyond.min(focus.map_or(f64::MAX, |f| 4.0 * f * interest.reach()));
        let aggregates = self.descend(cx, catalogue, &area, (detail, finest), &mut wanted);
        observer.crowds = merged(here, aggregates);
        self.foresight(cx.now(), &area, &wanted)
    }

    /// Follows what holds anything below the `wanted` cells, and adds it to them. It goes no deeper
    /// than `finest`, nor into crowds beyond `detail`. Returns the crowds at which it has stopped.
    fn descend(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        area: &Area,
        (detail, finest): (f64, u8),
        wanted: &mut Vec<Cell>,
    ) -> Vec<Aggregate> {
        let sieve = area.interest.sieve();
        let is_sure = |cell: &Cell| {
            area.meets(*cell) && area.distance(*cell) <= detail && cell.depth() <= finest
        };
        let (mut next, mut aggregates, mut foretold) = (0, Vec::new(), Vec::new());
        while let Some(&cell) = wanted.get(next) {
            next += 1;
            let followed =
                self.want(cx, catalogue, cell, sieve).filter(|_| cell.depth() < Cell::DEEPEST);
            for &(octant, aggregate) in followed.iter().flat_map(|cell| &cell.crowds) {
                let (child, distance) = (cell.child(octant), area.distance(cell.child(octant)));
                if !area.meets(child) || wanted.contains(&child) {
                    continue;
                }
                let distinct = distance <= detail
                    || aggregate.count <= FEW
                    || child.side() > COMPACT * distance;
                let full = wanted.len() >= MAX_DESCENT;
                if distinct && child.depth() <= finest && !full {
                    wanted.push(child);
                    foretold.extend(aggregate.below.cells(child).filter(is_sure));
                } else if aggregate.count > FEW || full {
                    aggregates.push(aggregate);
                }
            }
        }
        foretold.retain(|cell| !wanted.contains(cell));
        foretold.sort_by(|&a, &b| area.distance(a).total_cmp(&area.distance(b)));
        for cell in foretold.into_iter().take(MAX_DESCENT.saturating_sub(wanted.len())) {
            self.want(cx, catalogue, cell, sieve);
            wanted.push(cell);
        }
        aggregates
    }

    fn foresight(&self, now: Time, area: &Area, cells: &[Cell]) -> Foresight {
        let followed = cells.iter().filter_map(|&cell| Some((cell, self.cells.get(cell)?)));
        let crowds = followed.clone().flat_map(|(_, it)| &it.crowds);
        let unheard = followed.filter(|(_, it)| it.header.is_none() && now < it.since + 2 * HEADER);
        Foresight {
            crowd: crowds.map(|(_, aggregate)| aggregate.count).max().unwrap_or_default(),
            unheard: unheard.map(|(cell, _)| area.distance(cell)).reduce(f64::min),
        }
    }

    /// The best cell to follow for the space of `base`: itself, or one above it.
    fn in_use(&self, now: Time, base: Cell, guess: u8) -> Cell {
        let path = (Cell::DISTRICT..base.depth()).map(|depth| base.ancestor(depth));
        let live = path.take_while(|cell| self.split.contains_key(cell)).count() as u8;
        let live = base.depth().min(Cell::DISTRICT + live);
        for cell in (live..=base.depth()).map(|depth| base.ancestor(depth)) {
            match self.cells.get(cell) {
                Some(Followed { header: Some(header), since, .. }) if *since + CLIMBING <= now => {
                    return cell.ancestor(header.home.clamp(live.into(), u8::MAX.into()) as u8);
                }
                Some(_) => return cell,
                None => {}
            }
        }
        base.ancestor(guess.max(live))
    }

    /// Notes which cells are split, by the headers. That goes before each round of choosing.
    pub(super) fn note_splits(&mut self) {
        self.split.clear();
        for (cell, followed) in self.cells.iter() {
            let Some(header) = followed.header else { continue };
            let below = header.home.min(cell.depth().into()) as u8 + u8::from(header.split);
            for depth in (Cell::DISTRICT..below).rev() {
                if self.split.insert(cell.ancestor(depth), ()).is_some() {
                    break;
                }
            }
        }
    }

    /// Follows a cell for a while longer, unless a limit forbids it.
    fn want(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        cell: Cell,
        sieve: Sieve,
    ) -> Option<&Followed> {
        let open = |cx: &mut Context| {
            let (key, (crowds, roster)) = (follow_cell(cx, cell, sieve)?, Default::default());
            Some(Followed { key, sieve, header: None, since: cx.now(), crowds, roster })
        };
        let key = self.cells.want(cx, cell, open)?.key;
        if self.keys.insert(key, cell).is_none() {
            for (item, value, keep) in cx.scribe.items(cx.overlay, key) {
                let event = FeedEvent::Changed { item, value, keep };
                _ = self.on_event(cx, catalogue, (key, &event), &mut Vec::new());
            }
        }
        let followed = self.cells.get_mut(cell)?;
        if !followed.sieve.covers(sieve) {
            followed.sieve = followed.sieve.or(sieve);
            // Following it again widens the sieve, and the first follow still holds.
            follow_cell(cx, cell, sieve).inspect(|&key| cx.scribe.unfollow(cx.overlay, key));
        }
        Some(followed)
    }
}

/// Joins the crowds that look like one from `viewpoint`, as those on two sides of a border do.
fn merged(viewpoint: DVec3, aggregates: Vec<Aggregate>) -> Vec<Crowd> {
    let mut crowds: Vec<Aggregate> = Vec::new();
    for aggregate in aggregates {
        let near = |crowd: &&mut Aggregate| {
            crowd.centre.distance(aggregate.centre)
                <= COMPACT * aggregate.centre.distance(viewpoint)
        };
        match crowds.iter_mut().find(near) {
            Some(crowd) => *crowd = crowd.joined(aggregate),
            None => crowds.push(aggregate),
        }
    }
    crowds.into_iter().map(|it| Crowd { count: it.count, centre: it.centre.into() }).collect()
}
