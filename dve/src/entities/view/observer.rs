//! Tier two: what one observer sees. This is where an entity enters a view, and leaves it.
//!
//! [`Matcher::judge`] decides whether an entity is in view, and [`Observer::show`] tells the game.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Map, Overlay, SharedTime, Time};

use super::{Known, Protocols, catalogue::Catalogue};
use crate::{Crowd, Detail, Entity, Event, Glimpse, Interest, context::Context, motion::Track};

/// An entity leaves once it is this share of the reach outside the area, or has been outside for
/// this long. So one on the edge does not flicker, and one just beyond it does not stay.
const MARGIN: f64 = 0.05;
const OUTSIDE: Duration = Duration::from_secs(3);
/// The share of its rate's tolerance by which a moving entity must be inside to enter.
const DOUBT: f64 = 0.9;
/// An entity's feed is joined this many seconds before the entity could enter.
const LEAD: f64 = 0.5;
/// Among the nearest, an entity that is shown counts as this share of its distance.
const INCUMBENT: f64 = 0.9;
/// How far beyond the area the index is searched for entities that are about to enter, in metres.
const APPROACH: f64 = 5.0;
/// The search for the nearest begins this many times as far out as they last ended, and these
/// metres more.
const LEEWAY: (f64, f64) = (1.1, 0.5);

/// Where an observer is, and what it wants to see.
pub(in crate::entities) struct Viewpoint {
    pub(in crate::entities) interest: Interest,
    pub(in crate::entities) track: Track,
    pub(in crate::entities) velocity: DVec3,
    /// The depth of the smallest cells that suit its own speed.
    pub(in crate::entities) deepest: u8,
}

/// What the game has been told of an entity.
pub(super) struct Shown {
    moves: u32,
    changes: u32,
    /// When it was last inside the area.
    inside: Time,
}

pub(super) struct Observer {
    entity: Entity,
    pub(super) viewpoint: Viewpoint,
    /// The depth of the cell in use where it last stood.
    pub(super) depth: Option<u8>,
    pub(super) crowds: Vec<Crowd>,
    pub(super) shown: Map<Entity, Shown>,
    /// Under a limit on their number: how far out the search for the nearest begins.
    horizon: f64,
}

/// An entity that is in the area or about to be.
struct Candidate {
    entity: Entity,
    /// Whether its coarse updates are checked.
    watched: bool,
    rank: f64,
    /// Whether it is in the area, and so counts towards the nearest.
    counts: bool,
    rate: Option<usize>,
    /// If it can be shown: when it was last inside the area.
    inside: Option<Time>,
}

/// What is the same for all entities while an observer is matched against them.
struct Matcher<'a> {
    overlay: &'a Overlay,
    protocols: &'a Protocols,
    viewpoint: &'a Viewpoint,
    focus: Option<f64>,
    now: Time,
    clock: SharedTime,
    here: DVec3,
}

impl Observer {
    pub(super) fn new(entity: Entity, viewpoint: Viewpoint) -> Self {
        let shown = Map::default();
        Self { entity, viewpoint, depth: None, crowds: Vec::new(), shown, horizon: f64::MAX }
    }

    /// Matches the interest, asks for the feeds that it needs, and tells the game what has changed.
    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        protocols: &Protocols,
        focus: Option<f64>,
    ) {
        let (now, clock, viewpoint) = (cx.now(), cx.clock(), &self.viewpoint);
        let here = viewpoint.track.position(clock);
        let matcher =
            Matcher { overlay: cx.overlay, protocols, viewpoint, focus, now, clock, here };
        let (mut candidates, horizon) = self.candidates(catalogue, &matcher);
        self.horizon = horizon;
        candidates.retain(|found| found.watched || catalogue.rely_on(cx, found.entity));
        for Candidate { entity, rate, .. } in &candidates {
            rate.inspect(|&rate| catalogue.want(cx, *entity, rate));
        }
        let showable = candidates.iter().filter_map(|found| Some((found.entity, found.inside?)));
        self.show(cx, catalogue, showable.take(viewpoint.interest.nearest).collect());
    }

    /// Makes these entities the view, each with when it was last inside the area. The game gets an
    /// event for each that has left, entered, moved or changed.
    pub(super) fn show(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        view: Map<Entity, Time>,
    ) {
        let (observer, clock) = (self.entity, cx.clock());
        self.shown.retain(|&entity, _| {
            let stays = view.contains_key(&entity);
            if !stays && let Some(known) = catalogue.get(entity) {
                cx.inbox.push(Event::Left { observer, seen: known.reported(clock).into() });
            }
            stays
        });
        for (entity, inside) in view {
            let Some(known) = catalogue.get_mut(entity) else { continue };
            let (moves, changes) = (known.moves, known.changes);
            let seen = || known.reported(clock).into();
            match self.shown.insert(entity, Shown { moves, changes, inside }) {
                None => cx.inbox.push(Event::Entered { observer, seen: seen() }),
                Some(old) => {
                    if old.moves != moves {
                        cx.inbox.push(Event::Moved { observer, seen: seen() });
                    }
                    if old.changes != changes {
                        cx.inbox.push(Event::Changed { observer, seen: seen() });
                    }
                }
            }
            known.show(cx.now());
        }
    }

    /// If their number is limited, they are the nearest and a few more, in order. They come with
    /// the horizon for the next search.
    fn candidates(&self, catalogue: &Catalogue, matcher: &Matcher) -> (Vec<Candidate>, f64) {
        let interest = self.viewpoint.interest;
        let wanted = interest.nearest.saturating_add(interest.nearest / 8 + 1);
        let area = interest.extent() + APPROACH + self.viewpoint.velocity.abs() * LEAD;
        let mut horizon = self.horizon;
        loop {
            let whole = horizon >= area.max_element();
            let limit = if whole { f64::INFINITY } else { horizon };
            let is_new =
                |entity: &Entity| *entity != self.entity && !self.shown.contains_key(entity);
            let others = catalogue.near(matcher.here, area, limit).filter(is_new);
            let shown = self.shown.iter().map(|(&entity, shown)| (entity, Some(shown.inside)));
            let all = others.map(|entity| (entity, None)).chain(shown);
            let judge = |(entity, shown)| matcher.judge(catalogue.get(entity)?, shown, limit);
            let mut found: Vec<_> = all.filter_map(judge).collect();
            if found.len() > interest.nearest {
                found.sort_unstable_by(|a, b| {
                    a.rank.total_cmp(&b.rank).then(a.entity.cmp(&b.entity))
                });
            }
            // Those that are only about to enter take nobody's place.
            match found.iter().enumerate().filter(|(_, found)| found.counts).nth(wanted - 1) {
                Some((index, &Candidate { rank, .. })) => {
                    found.truncate(index + 1);
                    return (found, rank * LEEWAY.0 + LEEWAY.1);
                }
                None if whole => return (found, f64::MAX),
                None => horizon *= 2.0,
            }
        }
    }
}

impl Matcher<'_> {
    /// Matches one entity against the interest. If it is `shown`, that is when it was last inside
    /// the area. One that ranks beyond the `horizon` is no candidate.
    fn judge(&self, known: &Known, shown: Option<Time>, horizon: f64) -> Option<Candidate> {
        let Self { overlay, protocols, viewpoint, focus, now, clock, here } = *self;
        let (interest, coarse) = (&viewpoint.interest, &known.coarse);
        let offset = known.track().position(clock) - here;
        let distance = offset.length();
        let rank = if shown.is_some() { INCUMBENT * distance } else { distance };
        if rank > horizon
            || !interest.admits(coarse.size, coarse.attributes)
            || !known.exists(now)
            || overlay.is_banned(coarse.owner.id())
        {
            return None;
        }
        // Only cells tell of sizes, so one that none lists here may have shrunk unnoticed.
        let size = if now < known.believed { coarse.size } else { 0.0 };
        let (gap, margin) = (interest.gap(offset) - size, MARGIN * interest.reach());
        let stays = |&inside: &Time| gap <= margin && now < inside + OUTSIDE;
        let inside = if gap <= 0.0 { Some(now) } else { shown.filter(stays) };
        // Judged by tier one alone, or a feed would be dropped for what it says and joined again.
        let may_enter = || {
            let offset = coarse.track.position(clock) - here;
            let soon = offset + (coarse.track.velocity(clock) - viewpoint.velocity) * LEAD;
            let gap = interest.gap(offset).min(interest.gap(soon));
            now < known.believed && gap <= coarse.size + coarse.tolerance
        };
        if inside.is_none() && !may_enter() {
            return None;
        }
        let glimpse = Glimpse { distance, size: coarse.size, attributes: coarse.attributes };
        let rules = protocols.get(&coarse.protocol).filter(|_| !interest.coarse);
        let rate = match rules.map(|rules| ((rules.filter)(&glimpse), rules.rates.len())) {
            Some((Detail::Hidden, _)) => return None,
            Some((Detail::Rate(rate), rates)) => {
                let blur = focus
                    .map_or(0.0, |focus| (distance / (focus * interest.reach())).log2().ceil());
                Some(rate.min(rates - 1).saturating_add(blur as usize)).filter(|&rate| rate < rates)
            }
            Some((Detail::Coarse, _)) | None => None,
        };
        // A prediction may be off, so a moving entity must be somewhat inside before it enters.
        let tolerance = rules.zip(rate).map_or(0.0, |(rules, rate)| rules.rates[rate].distance);
        let doubt = (DOUBT * tolerance).min(margin);
        let sure = gap + doubt <= 0.0 || known.own || known.track().is_still();
        let enters = sure && (rate.is_none() || known.fine.is_some());
        let counts = inside.is_some() && !known.is_silent(now);
        let inside = inside.filter(|_| counts && (shown.is_some() || enters));
        Some(Candidate {
            entity: coarse.entity,
            watched: known.watched,
            rank,
            counts,
            rate,
            inside,
        })
    }
}
