//! All that this peer knows of one entity: what cells say of it, and what its owner does.

use std::{collections::VecDeque, time::Duration};

use bytes::{Buf, Bytes};
use glam::DVec3;
use palmier_overlay::{Id, SharedTime, Time};
use smallvec::SmallVec;

use crate::{
    PlacedObject, Seen,
    entities::coarse::{CoarseUpdate, Kind},
    motion::{Drawn, Playback, ReplicatedState, Sample, Track},
    space::Bounds,
};

/// An entity whose owner's link has broken is still shown for this long, in case it mends.
const MENDING: Duration = Duration::from_secs(1);
/// One that outlives its owner is shown for this long, so that the next owner can take over.
const SUCCESSION: Duration = Duration::from_secs(10);
/// Observers look more often than this, so an entity not shown for this long is in no view.
const UNSEEN: Duration = Duration::from_millis(300);
/// An entity waits this long for its detail, and is then shown without. One at rest waits longer,
/// since nothing shows that its owner lives.
const AWAITED: Duration = Duration::from_secs(2);
const AWAITED_AT_REST: Duration = Duration::from_secs(8);
/// How long a change of course takes to get into a cell's bundle, at worst.
const COARSE_WAIT: Duration = Duration::from_millis(600);
/// A state stays until the game has drawn it, but holds up the next for no longer than this.
const HELD: Duration = Duration::from_millis(100);
const MAX_QUEUED: usize = 16;
const MAX_FORMER: usize = 4;

/// What an entity's owner has said of it.
pub(in crate::entities) struct Detailed {
    /// Its chain is checked. Its track is not kept up.
    pub(in crate::entities) identity: CoarseUpdate,
    /// When the owner was last heard of it.
    pub(in crate::entities) heard: SharedTime,
    /// Whether the owner has no more to say.
    pub(super) over: bool,
    /// Whether its motion comes from the owner too, and not from its cell.
    streamed: bool,
    state: Bytes,
    /// Since when that state has waited to be drawn, if it does.
    undrawn: Option<Time>,
    /// The states after it, each with when it came.
    queued: VecDeque<(Time, Bytes)>,
}

/// An entity's owner is out of reach.
#[derive(Clone, Copy)]
pub(super) struct Break {
    pub(super) since: Time,
    /// Whether a cell has heard from the owner since. Then only the link has failed.
    pub(super) survived: bool,
}

/// The peers before and after the present owner.
#[derive(Default)]
struct Owners {
    /// The latest last. Cells may still list them.
    former: VecDeque<Id>,
    /// The one to which the owner has said that it has given the entity.
    heir: Option<Id>,
}

pub(in crate::entities) struct Known {
    /// The latest claim to it.
    pub(in crate::entities) coarse: CoarseUpdate,
    pub(in crate::entities) detail: Option<Box<Detailed>>,
    pub(in crate::entities) own: bool,
    /// The feeds of the cells that list it.
    pub(super) cells: SmallVec<[Id; 1]>,
    /// Until when the coarse update is believed. `Time::NEVER` while a cell lists it.
    pub(super) believed: Time,
    /// Once its owner has said that this generation is over: when its last moment has been drawn.
    pub(super) ended: Option<Time>,
    pub(super) broken: Option<Break>,
    /// Since when it has waited for its detail to enter a view.
    pub(super) awaited: Option<Time>,
    /// A peer whose claim does not follow from that of the owner before it.
    pub(super) refuted: Option<Box<Id>>,
    owners: Option<Box<Owners>>,
    /// Whether a cell has listed a coarse update that was refuted or outranked by an end. It may be
    /// believed once this one is forgotten: too many handovers may lie between the two.
    pub(super) disputed: bool,
    /// How many times nearer than it is the game wants it treated.
    pub(super) priority: f32,
    /// Rise when its track and its looks change, so that observers can tell.
    pub(super) moves: u32,
    pub(super) changes: u32,
    /// Its box in the index.
    pub(super) indexed: Option<Bounds>,
    playback: Playback,
    shown: Time,
}

impl Known {
    pub(in crate::entities) fn new(coarse: CoarseUpdate, clock: SharedTime) -> Self {
        Self {
            ended: coarse.gone.then_some(Time::ZERO),
            playback: Playback::new(Sample::present(coarse.track.clone()), clock),
            coarse,
            detail: None,
            own: false,
            cells: SmallVec::new(),
            believed: Time::NEVER,
            broken: None,
            awaited: None,
            refuted: None,
            owners: None,
            disputed: false,
            priority: 1.0,
            moves: 0,
            changes: 0,
            indexed: None,
            shown: Time::ZERO,
        }
    }

    /// Who it is, by its owner's word if there is any.
    pub(super) fn identity(&self) -> &CoarseUpdate {
        self.detail.as_ref().map_or(&self.coarse, |detail| &detail.identity)
    }

    pub(super) fn track(&self) -> &Track {
        &self.playback.latest().track
    }

    /// Where it is predicted to be.
    pub(super) fn position(&self, clock: SharedTime) -> DVec3 {
        self.playback.latest().position(clock)
    }

    /// Whether its owner would tell of any change.
    pub(super) fn is_vouched(&self) -> bool {
        let current = |it: &Detailed| !it.over && it.identity.owner == self.coarse.owner;
        self.broken.is_none() && self.detail.as_deref().is_some_and(current)
    }

    /// Whether its owner still stands for it, by any word but that of a `cell`, and has not given it
    /// to `claimant`.
    pub(super) fn is_defended(&self, claimant: Id, cell: Option<Id>) -> bool {
        let is_listed = self.cells.iter().any(|&it| Some(it) != cell);
        let is_given = self.owners.as_ref().is_some_and(|it| it.heir == Some(claimant));
        self.ended.is_none()
            && self.lost().is_none()
            && !is_given
            && (is_listed || self.is_vouched())
    }

    pub(super) fn note_heir(&mut self, heir: Id) {
        self.owners.get_or_insert_default().heir = Some(heir);
    }

    pub(super) fn was_owned_by(&self, peer: Id) -> bool {
        self.owners.as_ref().is_some_and(|it| it.former.contains(&peer))
    }

    /// Whether there is still reason to think that it exists.
    pub(super) fn exists(&self, now: Time) -> bool {
        self.ended.map_or_else(|| now < self.believed || self.is_vouched(), |ended| now < ended)
    }

    pub(super) fn is_silent(&self, now: Time) -> bool {
        let patience = if self.coarse.kind == Kind::Mortal { MENDING } else { SUCCESSION };
        self.lost().is_some_and(|lost| lost + patience <= now)
    }

    /// Since when its owner may be dead.
    fn lost(&self) -> Option<Time> {
        self.broken.filter(|broken| !broken.survived).map(|broken| broken.since)
    }

    /// A cell has news from its owner. If the stream is broken, the cells' word serves from now on.
    pub(super) fn note_life(&mut self, moment @ (now, _): (Time, SharedTime)) {
        // What comes sooner may have been on its way.
        if let Some(broken) = self.broken.as_mut().filter(|it| it.since + MENDING <= now) {
            broken.survived = true;
            self.drop_detail(moment);
        }
    }

    /// Whether an observer that wants its detail should not show it yet.
    pub(super) fn lacks_detail(&self, now: Time) -> bool {
        let patience = if self.coarse.track.is_still() { AWAITED_AT_REST } else { AWAITED };
        let awaited = self.awaited.is_some_and(|since| now < since + patience);
        self.detail.is_none() && (awaited || self.lost().is_some())
    }

    /// Whether it is waiting to be adopted.
    pub(in crate::entities) fn is_orphan(&self) -> bool {
        let lost = self.coarse.kind == Kind::Persistent && self.lost().is_some();
        self.ended.is_none() && (lost || self.coarse.kind == Kind::Dormant)
    }

    /// The last that its owner has said, and as far as it has been drawn going on from there.
    pub(in crate::entities) fn replicated(&self, clock: SharedTime) -> Option<ReplicatedState> {
        let (detail, Sample { track, until, .. }) = (self.detail.as_ref()?, self.playback.latest());
        let state = detail.queued.back().map_or(&detail.state, |(_, state)| state).clone();
        let track = if clock < *until { track.clone() } else { track.halted_at(*until) };
        Some(ReplicatedState { track, state })
    }

    /// Takes a later coarse update.
    pub(super) fn update(&mut self, coarse: CoarseUpdate) {
        self.ended.take_if(|_| coarse.generation != self.coarse.generation);
        self.ended = self.ended.or(coarse.gone.then_some(Time::ZERO));
        self.broken.take_if(|_| coarse.owner != self.coarse.owner);
        if coarse.is_rival_of(&self.coarse) {
            let Owners { former, heir } = &mut **self.owners.get_or_insert_default();
            former.push_back(self.coarse.owner);
            former.drain(..former.len().saturating_sub(MAX_FORMER));
            *heir = None;
        }
        self.note_looks(|known| known.coarse = coarse);
    }

    /// Draws it by its coarse update unless it has detail. That takes `transit` seconds from the cell.
    pub(super) fn follow_coarse(&mut self, (now, clock): (Time, SharedTime), transit: f64) {
        if self.detail.as_ref().is_none_or(|detail| !detail.streamed) {
            let mut sample = Sample::present(self.coarse.track.clone());
            if !self.coarse.present {
                (sample.wait, sample.delay) = (COARSE_WAIT, transit + COARSE_WAIT.as_secs_f64());
            }
            self.play(sample, self.is_shown(now), clock);
        }
    }

    /// Says whether its owner is asked for its motion.
    pub(super) fn set_streamed(&mut self, streamed: bool, moment: (Time, SharedTime)) {
        if let Some(detail) = self.detail.as_mut().filter(|detail| detail.streamed != streamed) {
            detail.streamed = streamed;
            self.follow_coarse(moment, 0.0);
        }
    }

    /// The state that is shown, as the game has written it.
    pub(in crate::entities) fn state(&self) -> Option<&[u8]> {
        let version =
            if matches!(self.identity().kind, Kind::Placed(_)) { size_of::<u64>() } else { 0 };
        self.detail.as_ref()?.state.get(version..)
    }

    /// Whether a cell has told of its end before its owner's stream has told of its beginning.
    pub(super) fn is_overtaken(&self) -> bool {
        self.ended.is_some() && self.detail.is_none() && self.shown == Time::ZERO && !self.own
    }

    /// Takes its owner's word on who it is. A state and a track must follow at once.
    pub(super) fn introduce(&mut self, identity: CoarseUpdate) {
        (self.broken, self.awaited) = (None, None);
        self.note_looks(|known| match &mut known.detail {
            Some(detail) => (detail.identity, detail.over) = (identity, false),
            None => {
                let (heard, state, queued) = Default::default();
                let new = Detailed {
                    identity,
                    heard,
                    over: false,
                    streamed: true,
                    state,
                    undrawn: None,
                    queued,
                };
                known.detail = Some(new.into());
            }
        });
    }

    /// Takes its owner's next track. It is the `first` if the entity has had no detail until now.
    pub(super) fn refine(&mut self, sample: Sample, first: bool, (now, clock): (Time, SharedTime)) {
        self.detail.iter_mut().for_each(|detail| detail.heard = clock);
        self.play(sample, !first || self.is_shown(now), clock);
    }

    /// Takes its owner's next state, which shows at once if it is the `first`.
    pub(super) fn push_state(
        &mut self,
        state: Bytes,
        first: bool,
        (now, clock): (Time, SharedTime),
    ) {
        let Some(detail) = &mut self.detail else { return };
        detail.heard = clock;
        if first {
            (detail.state, detail.undrawn) = (state, Some(now));
        } else if *detail.queued.back().map_or(&detail.state, |(_, last)| last) != state {
            let full = detail.queued.len() == MAX_QUEUED;
            detail.queued.pop_front_if(|_| full);
            detail.queued.push_back((now, state));
        }
    }

    /// Takes all that is true of one of this peer's own. Returns whether anything has changed.
    pub(super) fn set_own(
        &mut self,
        truth: ReplicatedState,
        (now, clock): (Time, SharedTime),
    ) -> bool {
        let before = (self.moves, self.changes);
        if let Some(detail) = self.detail.as_mut().filter(|detail| detail.state != truth.state) {
            (detail.state, self.changes) = (truth.state, self.changes.wrapping_add(1));
        }
        self.detail.iter_mut().for_each(|detail| detail.queued.clear());
        self.note_move(&truth.track);
        if self.is_shown(now) {
            self.playback.push_exact(truth.track, clock);
        } else {
            self.playback = Playback::new(Sample::present(truth.track), clock);
        }
        before != (self.moves, self.changes)
    }

    /// Goes back to what cells say.
    pub(super) fn drop_detail(&mut self, moment: (Time, SharedTime)) {
        if self.detail.is_some() {
            self.note_looks(|known| known.detail = None);
            self.follow_coarse(moment, 0.0);
        }
    }

    /// Its owner has ended it. It halts, and stays until it has been drawn to there.
    pub(super) fn end(&mut self, (now, clock): (Time, SharedTime)) {
        let mut remaining = Duration::ZERO;
        if self.is_vouched() && self.ended.is_none() {
            // However short its life, it is to be seen.
            let least = if self.is_shown(now) { Duration::ZERO } else { HELD };
            remaining = self.playback.finish(clock).max(least);
        }
        self.ended.get_or_insert(now + remaining);
    }

    /// Shows its next state if that is due. Returns whether it has more to show soon.
    pub(super) fn advance(&mut self, now: Time) -> bool {
        let ending = self.ended.is_some_and(|ended| now < ended);
        let Some(detail) = &mut self.detail else { return ending };
        let waits = |came: Time| detail.undrawn.is_some_and(|since| now < since.min(came) + HELD);
        if let Some((_, state)) = detail.queued.pop_front_if(|(came, _)| !waits(*came)) {
            (detail.state, detail.undrawn) = (state, Some(now));
            self.changes = self.changes.wrapping_add(1);
        }
        ending || !detail.queued.is_empty()
    }

    /// The entity on its latest track, as events report it.
    pub(in crate::entities) fn reported(&self, clock: SharedTime) -> Seen {
        self.seen(self.playback.latest().at(clock))
    }

    /// The entity as it should be drawn now.
    pub(super) fn draw(&mut self, clock: SharedTime) -> Seen {
        self.detail.iter_mut().for_each(|detail| detail.undrawn = None);
        self.drawn_at(clock).unwrap_or_else(|| self.reported(clock))
    }

    pub(super) fn drawn_at(&self, clock: SharedTime) -> Option<Seen> {
        self.playback.draw(clock).map(|drawn| self.seen(drawn))
    }

    /// Whether it is kept up to date for drawing.
    pub(super) fn is_drawn(&self) -> bool {
        self.shown != Time::ZERO || self.detail.as_ref().is_some_and(|detail| detail.streamed)
    }

    /// Notes that an observer shows it.
    pub(super) fn show(&mut self, now: Time) {
        self.shown = now;
    }

    pub(super) fn is_shown(&self, now: Time) -> bool {
        self.shown != Time::ZERO && now < self.shown + UNSEEN
    }

    /// Unless it `continues`, there is nothing to glide from.
    fn play(&mut self, sample: Sample, continues: bool, clock: SharedTime) {
        self.note_move(&sample.track);
        if continues {
            self.playback.push(sample, clock);
        } else {
            self.playback = Playback::new(sample, clock);
        }
    }

    fn note_move(&mut self, track: &Track) {
        self.moves = self.moves.wrapping_add((!track.says_the_same(self.track())).into());
    }

    fn note_looks(&mut self, change: impl FnOnce(&mut Self)) {
        let looks = |it: &Self| {
            let CoarseUpdate { size, attributes, attachment, .. } = *it.identity();
            (size, attributes, attachment.map(|it| it.parent), it.detail.is_some())
        };
        let before = looks(self);
        change(self);
        self.changes = self.changes.wrapping_add((looks(self) != before).into());
    }

    fn seen(&self, Drawn { pose, velocity, .. }: Drawn) -> Seen {
        let identity = self.identity();
        let mut state = self.detail.as_ref().map(|detail| detail.state.clone());
        let object = match (&identity.kind, &mut state) {
            (Kind::Placed(group), Some(state)) => state.try_get_u64().ok().map(|version| {
                PlacedObject { group: group.clone(), name: identity.name.clone(), version }
            }),
            _ => None,
        };
        Seen {
            entity: identity.entity,
            owner: identity.owner,
            name: identity.name.clone(),
            protocol: identity.protocol.clone(),
            position: pose.position.into(),
            layer: identity.layer,
            parent: identity.attachment.map(|it| it.parent),
            velocity: velocity.into(),
            orientation: pose.orientation.map(Into::into),
            values: pose.values,
            size: identity.size,
            attributes: identity.attributes,
            object,
            state,
        }
    }
}
