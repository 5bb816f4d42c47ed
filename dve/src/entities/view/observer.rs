//! Tier two: what one observer sees. This is where an entity enters a view, and leaves it.
//!
//! [`Matcher::judge`] decides whether an entity is in view, and [`Observer::show`] tells the game.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Id, Map, Overlay, SharedTime, Time};

use super::{Known, Protocols, catalogue::Catalogue, subscription::Grade};
use crate::{
    Crowd, Detail, Entity, Event, Glimpse, Interest, Layer,
    context::Context,
    entities::{Rules, streams::STATE_ONLY},
    motion::Track,
};

/// An entity leaves once it is this share of the reach outside the area, or has been outside for
/// this long. So one on the edge does not flicker, and one just beyond it does not stay.
const MARGIN: f64 = 0.05;
const OUTSIDE: Duration = Duration::from_secs(3);
/// The share of its rate's tolerance by which a moving entity must be inside to enter.
const DOUBT: f64 = 0.9;
/// An entity's detail is asked for this many seconds before the entity could enter.
const LEAD: f64 = 0.5;
/// Among the nearest, an entity that is shown counts as this share of its distance.
const INCUMBENT: f64 = 0.9;
/// How far beyond the area the index is searched for entities that are about to enter, in metres.
const APPROACH: f64 = 5.0;
/// The search for the nearest begins this many times as far out as they last ended, and these
/// metres more.
const LEEWAY: (f64, f64) = (1.1, 0.5);

/// Players within this many metres of an entity count as equally near.
const CLOSE: f64 = 8.0;

/// Where an observer is, and what it wants to see.
pub(in crate::entities) struct Viewpoint {
    pub(in crate::entities) interest: Interest,
    pub(in crate::entities) track: Track,
    pub(in crate::entities) velocity: DVec3,
    /// The depth of the smallest cells that suit its own speed.
    pub(in crate::entities) deepest: u8,
    pub(in crate::entities) layer: Layer,
    pub(in crate::entities) attributes: u64,
    /// A persistent observer is not, or one monster would wake and keep the next, across the world.
    pub(in crate::entities) is_player: bool,
}

/// What the game has been told of an entity.
pub(super) struct Shown {
    moves: u32,
    changes: u32,
    /// When it was last inside the area.
    inside: Time,
    /// The last round of showing that it was in.
    round: u64,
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
    round: u64,
}

/// An entity that is in the area or about to be.
pub(super) struct Candidate {
    pub(super) entity: Entity,
    /// The peer that claims it.
    pub(super) owner: Id,
    /// What its protocol wants of it, at the nearest level.
    pub(super) grade: Option<Grade>,
    /// The distance at which a small entity would matter as much.
    pub(super) apparent: f64,
    rank: f64,
    /// Whether it is in the area, and so counts towards the nearest.
    counts: bool,
    /// If it can be shown: when it was last inside the area.
    inside: Option<Time>,
}

/// What decides how much is taken of each entity.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) protocols: &'a Protocols,
    /// While the peer is over its download budget: the share of its reach that it sees in full.
    pub(super) focus: Option<f64>,
}

/// What is the same for all entities while an observer is matched against them.
struct Matcher<'a> {
    overlay: &'a Overlay,
    terms: Terms<'a>,
    observer: Entity,
    viewpoint: &'a Viewpoint,
    now: Time,
    clock: SharedTime,
    here: DVec3,
}

impl Observer {
    pub(super) fn new(entity: Entity, viewpoint: Viewpoint) -> Self {
        let shown = Map::default();
        Self {
            entity,
            viewpoint,
            depth: None,
            crowds: Vec::new(),
            shown,
            horizon: f64::MAX,
            round: 0,
        }
    }

    /// Matches the interest against all that is known.
    pub(super) fn search(
        &mut self,
        cx: &Context,
        catalogue: &Catalogue,
        terms: Terms,
    ) -> Vec<Candidate> {
        let (candidates, horizon) = self.candidates(catalogue, &Matcher::new(cx, terms, self));
        self.horizon = horizon;
        candidates
    }

    /// Makes the view of those candidates that can be shown. The game gets an event for each entity
    /// that has left, entered, moved or changed.
    pub(super) fn show(&mut self, cx: &mut Context, catalogue: &mut Catalogue, all: &[Candidate]) {
        let ready = |it: &&Candidate| {
            let lacks =
                || catalogue.get(it.entity).is_none_or(|known| known.lacks_detail(cx.now()));
            it.inside.is_some()
                && (it.grade.is_none() || self.shown.contains_key(&it.entity) || !lacks())
        };
        let view = Vec::from_iter(all.iter().filter(ready).take(self.viewpoint.interest.nearest));
        self.round += 1;
        for candidate in &view {
            self.shown.entry(candidate.entity).and_modify(|shown| shown.round = self.round);
        }
        let observer = self.entity;
        for (entity, _) in self.shown.extract_if(.., |_, shown| shown.round != self.round) {
            report_left(cx, observer, catalogue.get(entity));
        }
        for &&Candidate { entity, inside, .. } in &view {
            catalogue.get_mut(entity).zip(inside).into_iter().for_each(|it| self.report(cx, it));
        }
    }

    /// Does the same for one entity that has news. Returns false if that takes a whole search.
    pub(super) fn touch(&mut self, cx: &mut Context, known: &mut Known, terms: Terms) -> bool {
        let entity = known.coarse.entity;
        let shown = self.shown.get(&entity).map(|shown| shown.inside);
        let candidate = Matcher::new(cx, terms, self).judge(known, shown, f64::INFINITY);
        let inside = candidate.and_then(|it| it.inside).filter(|_| entity != self.entity);
        let unlimited = self.viewpoint.interest.nearest == usize::MAX;
        match (shown, inside) {
            (None, None) => {}
            (None, Some(_)) if !unlimited || known.detail.is_none() => return false,
            (_, Some(inside)) => self.report(cx, (known, inside)),
            (Some(_), None) => {
                self.shown.shift_remove(&entity);
                report_left(cx, self.entity, Some(known));
                return unlimited;
            }
        }
        true
    }

    /// Tells the game what it does not know of an entity in the view.
    fn report(&mut self, cx: &mut Context, (known, inside): (&mut Known, Time)) {
        let (observer, clock, moves, changes) =
            (self.entity, cx.clock(), known.moves, known.changes);
        let seen = || known.reported(clock).into();
        let new = Shown { moves, changes, inside, round: self.round };
        match self.shown.insert(known.coarse.entity, new) {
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

fn report_left(cx: &mut Context, observer: Entity, known: Option<&Known>) {
    if let Some(known) = known {
        cx.inbox.push(Event::Left { observer, seen: known.reported(cx.clock()).into() });
    }
}

impl<'a> Matcher<'a> {
    fn new(cx: &'a Context, terms: Terms<'a>, observer: &'a Observer) -> Self {
        let (now, clock, viewpoint) = (cx.now(), cx.clock(), &observer.viewpoint);
        Self {
            overlay: cx.overlay,
            observer: observer.entity,
            terms,
            viewpoint,
            now,
            clock,
            here: viewpoint.track.position(clock),
        }
    }

    /// Matches one entity against the interest. If it is `shown`, that is when it was last inside
    /// the area. One that ranks beyond the `horizon` is no candidate.
    fn judge(&self, known: &Known, shown: Option<Time>, horizon: f64) -> Option<Candidate> {
        let Self { overlay, terms, observer, viewpoint, now, clock, here } = *self;
        let (interest, coarse) = (&viewpoint.interest, &known.coarse);
        let looks = if known.is_vouched() { known.identity() } else { coarse };
        let offset = known.position(clock) - here;
        let distance = offset.length();
        let rank = if shown.is_some() { INCUMBENT * distance } else { distance };
        if rank > horizon
            || looks.layer != viewpoint.layer
            || !interest.admits(looks.size, looks.attributes)
            || !known.exists(now)
            || overlay.is_banned(coarse.owner)
        {
            return None;
        }
        let (gap, margin) = (interest.gap(offset) - looks.size, MARGIN * interest.reach());
        let stays = |&inside: &Time| gap <= margin && now < inside + OUTSIDE;
        let inside = if gap <= 0.0 { Some(now) } else { shown.filter(stays) };
        // Judged by tier one alone, or its detail would be dropped for what it says and asked for again.
        let may_enter = || {
            let offset = coarse.track.position(clock) - here;
            let soon = offset + (coarse.track.velocity(clock) - viewpoint.velocity) * LEAD;
            let gap = interest.gap(offset).min(interest.gap(soon));
            gap <= looks.size + coarse.range + coarse.tolerance
        };
        if inside.is_none() && !may_enter() {
            return None;
        }
        let glimpse = Glimpse {
            entity: coarse.entity,
            owner: coarse.owner,
            distance,
            size: looks.size,
            attributes: looks.attributes,
            observer,
            observer_attributes: viewpoint.attributes,
        };
        let rules = terms.protocols.get(&coarse.protocol).filter(|_| !interest.coarse);
        let (index, hidden) =
            rules.map_or(Some((None, false)), |it| self.choose(it, &glimpse, known.state()))?;
        let rate = rules.zip(index).map(|(rules, index)| (rules, index, rules.rate(index.into())));
        // A prediction may be off, so a moving entity must be somewhat inside before it enters.
        let doubt = (DOUBT * rate.map_or(0.0, |(.., rate)| rate.distance)).min(margin);
        let sure = gap + doubt <= 0.0 || known.own || known.track().is_still();
        let counts = inside.is_some() && !known.is_silent(now) && !hidden;
        let takes = looks.migrates && viewpoint.is_player && gap <= 0.0;
        let grade = rate.map(|(rules, rate, it)| Grade {
            rate,
            level: 0,
            perspective: it.perspective,
            omitted: Some(rules.unwanted(&glimpse, known.state())),
            distance: takes.then(|| distance_step(distance)),
        });
        Some(Candidate {
            entity: coarse.entity,
            owner: coarse.owner,
            grade,
            apparent: distance / looks.size.max(1.0) / f64::from(known.priority),
            rank,
            counts,
            inside: inside.filter(|_| counts && (shown.is_some() || sure)),
        })
    }

    /// Tier three: the rate at which an entity's owner is asked for it, if any, and whether its state
    /// hides it. `None` if it is hidden whatever its state.
    fn choose(
        &self,
        rules: &Rules,
        glimpse: &Glimpse,
        state: Option<&[u8]>,
    ) -> Option<(Option<u8>, bool)> {
        let afforded = |rate: usize| {
            let focus = self.terms.focus.map(|focus| focus * self.viewpoint.interest.reach());
            let blur = focus.map_or(0.0, |focus| (glimpse.distance / focus).log2().ceil());
            let rate = rate.min(rules.rates.len() - 1).saturating_add(blur as usize);
            (rate < rules.rates.len()).then_some(rate as u8)
        };
        let rate = match (rules.filter)(glimpse) {
            Detail::Hidden => return None,
            Detail::Coarse => return Some((None, false)),
            Detail::Rate(rate) => afforded(rate),
        };
        let Some(filter) = &rules.state_filter else { return Some((rate, false)) };
        Some(match state.map(|state| filter(glimpse, state)) {
            None => (rate.or(Some(STATE_ONLY)), true),
            Some(None) => (rate.or(Some(STATE_ONLY)), false),
            Some(Some(Detail::Rate(rate))) => (afforded(rate).or(Some(STATE_ONLY)), false),
            Some(Some(detail)) => (Some(STATE_ONLY), detail == Detail::Hidden),
        })
    }
}

/// A distance as the number of times that its square doubles beyond that of a close fight.
pub(in crate::entities) fn distance_step(distance: f64) -> u8 {
    (2.0 * (distance / CLOSE).log2()).round() as u8
}
