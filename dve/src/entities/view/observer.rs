//! Tier two: the search for what one observer sees, and what the game is told of it.

use glam::DVec3;
use palmier_overlay::{Map, Time};

use super::{
    Protocols,
    catalogue::Catalogue,
    matcher::{Candidate, LEAD, Matcher},
};
use crate::{
    Crowd, Entity, Event, Interest, context::Context, entities::coarse::Aggregate, motion::Track,
};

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
struct Shown {
    moves: u32,
    changes: u32,
    /// When it was last inside the area.
    inside: Time,
}

pub(super) struct Observer {
    pub(super) viewpoint: Viewpoint,
    /// The depth of the cell in use where it last stood.
    pub(super) depth: Option<u8>,
    pub(super) aggregates: Vec<Aggregate>,
    shown: Map<Entity, Shown>,
    /// Under a limit on their number: how far out the search for the nearest begins.
    horizon: f64,
}

impl Observer {
    pub(super) fn new(viewpoint: Viewpoint) -> Self {
        Self {
            viewpoint,
            depth: None,
            aggregates: Vec::new(),
            shown: Map::default(),
            horizon: f64::MAX,
        }
    }

    pub(super) fn shown(&self) -> impl Iterator<Item = Entity> {
        self.shown.keys().copied()
    }

    pub(super) fn crowds(&self) -> Vec<Crowd> {
        let crowd = |aggregate: &Aggregate| Crowd {
            count: aggregate.count,
            centre: aggregate.centre.into(),
        };
        self.aggregates.iter().map(crowd).collect()
    }

    /// Matches the interest, asks for the feeds that it needs, and tells the game what has changed.
    pub(super) fn look(
        &mut self,
        cx: &mut Context,
        observer: Entity,
        catalogue: &mut Catalogue,
        protocols: &Protocols,
        focus: Option<f64>,
    ) {
        let (now, clock) = (cx.now(), cx.clock());
        let here = self.viewpoint.track.position(clock);
        let matcher = Matcher { overlay: cx.overlay, protocols, focus, now, clock, here };
        let mut candidates = self.nearest(observer, catalogue, &matcher);
        candidates.retain(|found| found.watched || catalogue.rely_on(cx, found.entity));
        for Candidate { entity, rate, .. } in &candidates {
            rate.inspect(|&rate| catalogue.want(cx, *entity, rate));
        }
        let showable = candidates.iter().filter_map(|found| Some((found.entity, found.inside?)));
        let now_shown: Map<Entity, Time> = showable.take(self.viewpoint.interest.nearest).collect();

        let inbox = &mut *cx.inbox;
        self.shown.retain(|&entity, _| {
            let stays = now_shown.contains_key(&entity);
            if let Some(known) = (!stays).then(|| catalogue.get(entity)).flatten() {
                inbox.push(Event::Left { observer, seen: known.reported(entity, clock).into() });
            }
            stays
        });
        for (entity, inside) in now_shown {
            let Some(known) = catalogue.get_mut(entity) else { continue };
            let (moves, changes) = (known.moves, known.changes);
            let seen = || known.reported(entity, clock).into();
            match self.shown.insert(entity, Shown { moves, changes, inside }) {
                None => inbox.push(Event::Entered { observer, seen: seen() }),
                Some(old) => {
                    if old.moves != moves {
                        inbox.push(Event::Moved { observer, seen: seen() });
                    }
                    if old.changes != changes {
                        inbox.push(Event::Changed { observer, seen: seen() });
                    }
                }
            }
            known.show(now);
        }
    }

    /// Tells the game that all has left.
    pub(super) fn close(self, cx: &mut Context, observer: Entity, catalogue: &Catalogue) {
        for (entity, known) in
            self.shown().filter_map(|entity| Some((entity, catalogue.get(entity)?)))
        {
            let seen = known.reported(entity, cx.clock()).into();
            cx.inbox.push(Event::Left { observer, seen });
        }
    }

    /// The candidates. If their number is limited, they are the nearest and a few more, in order.
    fn nearest(
        &mut self,
        observer: Entity,
        catalogue: &Catalogue,
        matcher: &Matcher,
    ) -> Vec<Candidate> {
        let interest = self.viewpoint.interest;
        let wanted = interest.nearest.saturating_add(interest.nearest / 8 + 1);
        let area = interest.extent() + APPROACH + self.viewpoint.velocity.abs() * LEAD;
        loop {
            let whole = self.horizon >= area.max_element();
            let horizon = if whole { f64::INFINITY } else { self.horizon };
            let others = catalogue.near(matcher.here, area, horizon);
            let others =
                others.filter(|entity| *entity != observer && !self.shown.contains_key(entity));
            let shown = self.shown.iter().map(|(&entity, shown)| (entity, Some(shown.inside)));
            let judge = |(entity, shown)| {
                matcher.judge(&self.viewpoint, (entity, catalogue.get(entity)?), shown, horizon)
            };
            let all = others.map(|entity| (entity, None)).chain(shown);
            let mut found: Vec<_> = all.filter_map(judge).collect();
            if found.len() > interest.nearest {
                found.sort_unstable_by(|a, b| {
                    a.rank.total_cmp(&b.rank).then(a.entity.cmp(&b.entity))
                });
            }
            // Those that are only about to enter take nobody's place.
            match found.iter().enumerate().filter(|(_, found)| found.counts).nth(wanted - 1) {
                Some((index, last)) => {
                    self.horizon = last.rank * LEEWAY.0 + LEEWAY.1;
                    found.truncate(index + 1);
                }
                None if whole => self.horizon = f64::MAX,
                None => {
                    self.horizon *= 2.0;
                    continue;
                }
            }
            return found;
        }
    }
}
