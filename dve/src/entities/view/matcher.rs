//! Tier two: the exact match of one entity against one observer's interest.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Overlay, SharedTime, Time};

use super::{Protocols, Viewpoint, known::Known};
use crate::{Detail, Entity, Glimpse};

/// An entity leaves once it is this share of the reach outside the area, or has been outside for
/// this long. So one on the edge does not flicker, and one just beyond it does not stay.
const MARGIN: f64 = 0.05;
const OUTSIDE: Duration = Duration::from_secs(3);
/// The share of its rate's tolerance by which a moving entity must be inside to enter.
const DOUBT: f64 = 0.9;
/// An entity's feed is joined this many seconds before the entity could enter.
pub(super) const LEAD: f64 = 0.5;
/// Among the nearest, an entity that is shown counts as this share of its distance.
const INCUMBENT: f64 = 0.9;

/// An entity that is in the area or about to be.
pub(super) struct Candidate {
    pub(super) entity: Entity,
    /// Whether its coarse updates are checked.
    pub(super) watched: bool,
    pub(super) rank: f64,
    /// Whether it is in the area, and so counts towards the nearest.
    pub(super) counts: bool,
    pub(super) rate: Option<usize>,
    /// If it can be shown: when it was last inside the area.
    pub(super) inside: Option<Time>,
}

/// What is the same for all entities while an observer looks around.
pub(super) struct Matcher<'a> {
    pub(super) overlay: &'a Overlay,
    pub(super) protocols: &'a Protocols,
    pub(super) focus: Option<f64>,
    pub(super) now: Time,
    pub(super) clock: SharedTime,
    pub(super) here: DVec3,
}

impl Matcher<'_> {
    /// If the entity is `shown`, that is when it was last inside the area. One that ranks beyond the
    /// `horizon` is no candidate.
    pub(super) fn judge(
        &self,
        viewpoint: &Viewpoint,
        (entity, known): (Entity, &Known),
        shown: Option<Time>,
        horizon: f64,
    ) -> Option<Candidate> {
        let Self { overlay, protocols, focus, now, clock, here } = *self;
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
        Some(Candidate { entity, watched: known.watched, rank, counts, rate, inside })
    }
}
