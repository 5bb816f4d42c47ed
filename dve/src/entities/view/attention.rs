//! Whose entities a peer takes in detail, and how closely.
//!
//! A stream costs its owner a packet for each update, and a handshake at first. So in a crowd only
//! the nearest owners are asked, and the rest are seen by their cells' bundles.

use palmier_overlay::{Id, Map};

use super::{
    catalogue::Catalogue, observer::Candidate, subscription::Grade, subscriptions::Subscriptions,
};
use crate::{context::Context, entities::streams::MAX_LEVEL};

/// Entities are near within this many metres, and so are the nearest few however far they are.
const NEAR: f64 = 14.0;
const FEW: usize = 12;
/// So many of the nearest owners are asked at once if they are near or linked, and so many always.
const AT_ONCE: usize = 16;
const NEAREST: usize = 32;
/// All are, unless there are more than the first number. That is then a crowd until there are fewer
/// than the second.
const CROWD: (usize, usize) = (128, 112);
/// In a crowd, a stream that is open stays while its owner is among so many of the nearest.
const KEPT: usize = 56;
/// Any other owner is asked only while fewer than this many have yet to answer.
const OPENING: usize = 2;

#[derive(Default)]
pub(super) struct Attention {
    pub(super) crowded: bool,
    /// Owners beyond this distance are not asked yet, since a crowd of nearer ones is about to show.
    horizon: Option<f64>,
}

/// What an observer's cells foretell.
pub(super) struct Foresight {
    /// The most entities in a cell below.
    pub(super) crowd: usize,
    /// How far off the nearest cell is that has yet to answer.
    pub(super) unheard: Option<f64>,
}

/// The value that so many are below, unless there are no more than that.
fn nth(mut values: Vec<f64>, count: usize) -> Option<f64> {
    (values.len() > count).then(|| *values.select_nth_unstable_by(count, f64::total_cmp).1)
}

impl Attention {
    /// Whether an owner can be asked for an entity of which nothing is known yet.
    pub(super) fn allows(&self, subscriptions: &Subscriptions, owner: Id) -> bool {
        subscriptions.has(owner) || !self.crowded && subscriptions.len() < CROWD.0
    }

    pub(super) fn foresee(&mut self, foresights: &[Foresight]) {
        let horizons =
            foresights.iter().filter(|it| it.crowd > AT_ONCE).filter_map(|it| it.unheard);
        self.horizon = horizons.reduce(f64::min).map(|horizon| horizon.max(NEAR));
    }

    /// Asks for the detail of those candidates that are to have any.
    pub(super) fn direct<'a>(
        &mut self,
        cx: &Context,
        catalogue: &mut Catalogue,
        subscriptions: &mut Subscriptions,
        candidates: impl Iterator<Item = &'a Candidate> + Clone,
    ) {
        let asks = candidates.filter_map(|it| Some((it, it.grade.as_ref()?)));
        let others = asks.clone().filter(|(it, _)| it.owner != cx.me());
        let near =
            nth(others.clone().map(|(it, _)| it.apparent).collect(), FEW).map(|it| it.max(NEAR));
        let chosen = self.choose(cx, subscriptions, others.map(|(it, _)| it));
        for (&Candidate { entity, owner, apparent, .. }, grade) in asks {
            let rank = chosen.get(&owner);
            let Some(known) = catalogue.get_mut(entity) else { continue };
            if owner == cx.me() {
                // If it lacks detail, it is from before a restart, and nobody will tell of it.
                known.awaited = Some(cx.now());
            } else if let Some(&rank) = rank {
                let doublings = near.map_or(0.0, |near| (apparent / near).log2().ceil());
                let level = (doublings as u8).min(MAX_LEVEL);
                let claim = (entity, known.coarse.generation);
                let moves =
                    subscriptions.want(cx.now(), owner, claim, Grade { level, ..grade.clone() });
                known.set_streamed(moves, (cx.now(), cx.clock()));
                if rank < AT_ONCE && known.detail.is_none() {
                    known.awaited.get_or_insert(cx.now());
                }
            }
            if known.is_orphan() && (rank.is_some() || owner == cx.me()) {
                catalogue.orphans.push(entity);
            }
        }
    }

    /// The owners to ask, each with its rank by its nearest entity.
    fn choose<'a>(
        &mut self,
        cx: &Context,
        subscriptions: &mut Subscriptions,
        candidates: impl Iterator<Item = &'a Candidate>,
    ) -> Map<Id, usize> {
        let mut nearest = Map::<Id, f64>::default();
        for &Candidate { owner, apparent, .. } in candidates {
            nearest.entry(owner).and_modify(|it| *it = it.min(apparent)).or_insert(apparent);
        }
        self.crowded = nearest.len() > if self.crowded { CROWD.1 } else { CROWD.0 };
        let limit = nth(nearest.values().copied().collect(), KEPT).filter(|_| self.crowded);
        let mut owners = Vec::from_iter(
            nearest.into_iter().filter(|it| limit.is_none_or(|limit| it.1 <= limit)),
        );
        owners.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        owners.truncate(if self.crowded { KEPT } else { usize::MAX });
        let mut opening = subscriptions.opening();
        let mut chosen = Map::default();
        for (rank, (owner, apparent)) in owners.into_iter().enumerate() {
            let open = subscriptions.has(owner);
            // While a crowd comes into view, far owners are for a moment among the nearest.
            let is_urgent = rank < AT_ONCE && (apparent <= NEAR || cx.overlay.is_linked(owner));
            let is_due = is_urgent || opening < OPENING && (rank < NEAREST || !self.crowded);
            if open || is_due && self.horizon.is_none_or(|horizon| apparent <= horizon) {
                opening += usize::from(!open);
                // The streams are opened in this order.
                subscriptions.reserve(owner);
                chosen.insert(owner, rank);
            }
        }
        chosen
    }
}
