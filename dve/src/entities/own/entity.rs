//! One entity or observer of this peer's, and what others must be told when it changes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Map, SharedTime, Time};
use palmier_proto::interest as wire;

use super::listing::{Listed, Outbox};
use crate::{
    Entity, Interest, Prediction,
    context::Context,
    entities::{
        Rules,
        coarse::{CoarseUpdate, Kind, RENEWAL, generation_after},
        feeds::{first_guess, set_item},
        grants::GrantChain,
        snapshot::Snapshot,
        view::{View, Viewpoint},
    },
    limits::MAX_RATES,
    motion::{Mover, ReplicatedState, Stream},
    space::Cell,
};

/// A step is a teleport if it is this many metres longer than a sprint would be.
const JUMP: f64 = 100.0;
/// How many times its usual speed an entity is believed to go for a moment.
const SPRINT: f64 = 4.0;
/// Speed is measured over this long, and what was measured fades by this factor each time.
const STRIDE: Duration = Duration::from_secs(1);
const FADING: f64 = 0.8;
/// An entity moves to smaller cells only if it would fit them with this much more speed.
const HEADROOM: f64 = 1.2;
/// The least time between two coarse updates of an entity that has not teleported.
const COARSE_SPACING: Duration = Duration::from_millis(200);
/// A difference of this many metres is more than rounding.
const ASIDE: f64 = 0.001;

/// What an entity has and a bare observer lacks.
pub(crate) struct Description {
    pub(crate) name: Arc<str>,
    pub(crate) rules: Rules,
    pub(crate) kind: Kind,
    pub(crate) state: Bytes,
    pub(crate) size: f64,
    pub(crate) attributes: u64,
}

pub(crate) struct OwnEntity {
    /// It gets its id and its `chain` when it is spawned.
    pub(in crate::entities) entity: Entity,
    pub(crate) mover: Mover,
    pub(crate) interest: Option<Interest>,
    /// The zones that it has joined, which go with it to its next owner.
    pub(crate) zones: Vec<Arc<str>>,
    pub(in crate::entities) description: Option<Description>,
    stated_speed: f64,
    measured_speed: f64,
    /// When and where the present stride began.
    stride: (SharedTime, DVec3),
    pub(super) generation: u64,
    pub(in crate::entities) chain: GrantChain,
    /// The peer that handed it over, and when.
    pub(super) giver: Option<Box<(Id, Time)>>,
    /// The depth of the smallest cells that suit it, and of the lowest that are in use around it.
    deepest: u8,
    depth: u8,
    pub(super) listed: Option<Listed>,
    pub(super) streams: Vec<(Id, Stream)>,
    /// When it must next be published, on the peer's own clock.
    pub(super) due: Time,
}

impl OwnEntity {
    pub(crate) fn new(
        cx: &Context,
        position: DVec3,
        speed: f64,
        description: Option<Description>,
        interest: Option<Interest>,
    ) -> Self {
        let mut own = Self {
            entity: Entity(0),
            mover: Mover::new(cx.clock(), position),
            interest,
            zones: Vec::new(),
            description,
            stated_speed: speed,
            measured_speed: 0.0,
            stride: (cx.clock(), position),
            generation: 0,
            chain: GrantChain::default(),
            giver: None,
            deepest: Cell::DEEPEST,
            depth: Cell::DEEPEST,
            listed: None,
            streams: Vec::new(),
            due: Time::NEVER,
        };
        own.begin(cx);
        own
    }

    /// Goes on from a snapshot, in the generation that it names.
    pub(super) fn resume(cx: &Context, snapshot: Snapshot, rules: Rules) -> Self {
        let Snapshot { name, kind, replicated, size, attributes, speed, interest, .. } = snapshot;
        let Snapshot { entity, chain, generation, depth, zones, .. } = snapshot;
        let ReplicatedState { track, state } = replicated;
        let mover = Mover::resume(&track, cx.clock());
        let description = Description { name, rules, kind, state, size, attributes };
        let new = Self::new(cx, mover.position(), speed, Some(description), interest);
        Self { entity, chain, generation, depth, zones, mover, ..new }
    }

    /// The entity as it is at this moment, and the rules to resume it by. An observer has none.
    pub(in crate::entities) fn snapshot(&self, cx: &Context) -> Option<(Snapshot, Rules)> {
        let description = self.description.as_ref()?;
        let snapshot = Snapshot {
            entity: self.entity,
            chain: self.chain.clone(),
            generation: self.generation,
            name: description.name.clone(),
            protocol: description.rules.name.clone(),
            kind: description.kind.clone(),
            replicated: self.replicated(cx.clock()),
            time: cx.clock(),
            size: description.size,
            speed: self.stated_speed,
            attributes: description.attributes,
            depth: self.depth,
            interest: self.interest,
            zones: self.zones.clone(),
        };
        Some((snapshot, description.rules.clone()))
    }

    pub(crate) fn move_to(&mut self, cx: &Context, position: DVec3) {
        let pause = (cx.clock() - self.mover.moved()).min(STRIDE).as_secs_f64();
        if position.distance(self.mover.position()) > JUMP + SPRINT * self.speed() * pause {
            return self.teleport(cx, position);
        }
        self.mover.move_to(cx.clock(), position);
    }

    pub(crate) fn teleport(&mut self, cx: &Context, position: DVec3) {
        self.mover.teleport(cx.clock(), position);
        self.stride = (cx.clock(), position);
    }

    pub(crate) fn revise(&mut self, change: impl FnOnce(&mut Description)) {
        self.description.as_mut().map(change);
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.description.as_ref().map(|description| &description.name)
    }

    pub(crate) fn velocity(&self, now: SharedTime) -> DVec3 {
        self.mover.coarse_track(now, SPRINT * self.speed()).velocity(now)
    }

    /// Whether this peer only lists it, as the root of a group. The game has no say over it.
    pub(in crate::entities) fn is_unowned(&self) -> bool {
        self.description.as_ref().is_some_and(|description| description.kind.is_unowned())
    }

    /// Starts afresh in tier one.
    pub(super) fn begin(&mut self, cx: &Context) {
        self.generation = generation_after(cx, self.generation);
        (self.depth, self.listed) = (first_guess(cx, Cell::DEEPEST), None);
    }

    /// Tells this peer's view, the entity's cells and its followers whatever they need to know.
    pub(super) fn publish(&mut self, cx: &mut Context, view: &mut View, outbox: &mut Outbox) {
        let now = cx.clock();
        self.measure_speed(cx);
        let rests = self.mover.next_rest(now);
        let truth = self.replicated(now);
        let viewpoint = self.interest.map(|interest| Viewpoint {
            interest,
            track: truth.track.clone(),
            velocity: self.velocity(now),
            deepest: self.deepest,
        });
        view.set_viewpoint(cx, self.entity, viewpoint);
        self.due = cx.local(rests);
        if self.description.is_none() {
            return;
        }
        if let Some(coarse) = self.new_coarse_update(cx, &truth) {
            view.see_own(cx, coarse.clone());
            let depth = self.depth.min(self.deepest);
            self.listed = Some(Listed::post(cx, coarse, depth, self.listed.take(), outbox));
        }
        for (feed, stream) in &mut self.streams {
            let set = |item| set_item(cx, *feed, item);
            let again = stream.tend(&truth, rests == SharedTime::NEVER, now, set);
            self.due = self.due.min(cx.local(again));
        }
        view.move_own(cx, self.entity, truth);
    }

    /// Takes the depth that the cell which counts the entity has asked for. Returns whether it has.
    pub(super) fn redirect(&mut self, redirects: &Map<Cell, u8>) -> bool {
        let listed = self.listed.as_ref().filter(|_| !redirects.is_empty());
        let home = listed.and_then(|listed| Some(listed.coarse.home(listed.depth()?)));
        home.and_then(|home| redirects.get(&home)).map(|&depth| self.depth = depth).is_some()
    }

    /// Starts to fill a feed. Returns false if the entity has no such feed.
    pub(super) fn open(&mut self, cx: &mut Context, feed: Id, name: wire::Stream) -> bool {
        let rate = name.rate as usize;
        // Each feed costs every update, and a peer could name any number of earlier generations.
        let recent = name.generation < self.generation && self.streams.len() < 2 * MAX_RATES;
        let known = (name.generation == self.generation || recent) && rate < MAX_RATES;
        let Some(Description { rules, .. }) = self.description.as_ref().filter(|_| known) else {
            return false;
        };
        let Some(&rate) = rules.rates.get(rate).or(rules.rates.last()) else { return false };
        let now = cx.clock();
        let stream = Stream::new(rate, &self.replicated(now), now, |item| set_item(cx, feed, item));
        self.streams.retain(|(other, _)| *other != feed);
        self.streams.push((feed, stream));
        true
    }

    /// Renews the listing, and closes the feeds that nobody follows.
    pub(super) fn tidy(&mut self, cx: &mut Context, outbox: &mut Outbox) {
        self.listed.iter_mut().for_each(|listed| listed.renew_if_due(cx.now(), outbox));
        self.streams.retain(|&(feed, _)| {
            let followed = cx.scribe.is_followed(feed);
            if !followed {
                cx.scribe.close_feed(cx.overlay, feed);
            }
            followed
        });
        if self.measured_speed > self.stated_speed || self.has_settled_aside(cx) {
            self.due = cx.now();
        }
    }

    /// Tells the view, the cells and the followers that it is gone.
    pub(super) fn end(self, cx: &mut Context, view: &mut View, outbox: &mut Outbox) {
        view.set_viewpoint(cx, self.entity, None);
        view.disown(cx, self.entity);
        self.streams.iter().for_each(|&(feed, _)| cx.scribe.close_feed(cx.overlay, feed));
        if let Some(listed) = self.listed {
            Listed::post(cx, listed.coarse.tombstone(), 0, Some(listed), outbox);
        }
    }

    fn replicated(&self, now: SharedTime) -> ReplicatedState {
        let (prediction, state) = match &self.description {
            Some(description) => (description.rules.prediction, description.state.clone()),
            None => (Prediction::Hold, Bytes::new()),
        };
        ReplicatedState { track: self.mover.track(prediction, now), state }
    }

    /// Whether it has long rested a little off its coarse track, by which the nearest are picked.
    fn has_settled_aside(&self, cx: &Context) -> bool {
        let listed_at = self.listed.as_ref().map(|listed| listed.coarse.track.position(cx.clock()));
        self.mover.moved() + RENEWAL <= cx.clock()
            && listed_at.is_some_and(|at| at.distance(self.mover.position()) > ASIDE)
    }

    fn speed(&self) -> f64 {
        self.stated_speed.max(self.measured_speed)
    }

    fn smallest_cell(&self, cx: &Context, speed: f64) -> f64 {
        let size = self.description.as_ref().map_or(0.0, |description| description.size);
        cx.config.smallest_cell(size, speed)
    }

    fn measure_speed(&mut self, cx: &Context) {
        let (elapsed, position) = (cx.clock() - self.stride.0, self.mover.position());
        if elapsed >= STRIDE {
            let speed = position.distance(self.stride.1) / elapsed.as_secs_f64();
            let faded = self.measured_speed * FADING.powi(elapsed.as_secs().min(1000) as i32);
            (self.measured_speed, self.stride) = (speed.max(faded), (cx.clock(), position));
        }
        let eager = self.stated_speed.max(HEADROOM * self.measured_speed);
        let [most, least] =
            [self.speed(), eager].map(|s| Cell::depth_for(self.smallest_cell(cx, s)));
        self.deepest = self.deepest.max(least).min(most);
    }

    /// A coarse update in place of the listed one, if that no longer serves and the next may go.
    fn new_coarse_update(&mut self, cx: &Context, truth: &ReplicatedState) -> Option<CoarseUpdate> {
        let (now, description) = (cx.clock(), self.description.as_ref()?);
        if let Some(listed) = &self.listed {
            let old = &listed.coarse;
            let jumped = old.track.jumps != truth.track.jumps;
            let moved = jumped || listed.depth() != Some(self.depth.min(self.deepest));
            let revised = (old.size, old.attributes, old.deepest)
                != (description.size, description.attributes, self.deepest)
                || old.owner != *cx.overlay.contact();
            let stopped = self.mover.next_rest(now) == SharedTime::NEVER && !old.track.is_still();
            if !(moved || revised || stopped || self.has_settled_aside(cx))
                && listed.fits(truth.track.position(now), now)
            {
                return None;
            }
            // A change of depth waits too, or two roots that disagree would toss it to and fro.
            if !jumped && cx.now() < listed.posted + COARSE_SPACING {
                self.due = self.due.min(listed.posted + COARSE_SPACING);
                return None;
            }
        }
        Some(CoarseUpdate {
            entity: self.entity,
            generation: self.generation,
            serial: self.listed.as_ref().map_or(0, |listed| listed.coarse.serial + 1),
            owner: cx.overlay.contact().clone(),
            chain: self.chain.clone(),
            name: description.name.clone(),
            protocol: description.rules.name.clone(),
            kind: description.kind.clone(),
            track: self.mover.coarse_track(now, SPRINT * self.speed()),
            size: description.size,
            tolerance: cx.config.tolerance(self.smallest_cell(cx, self.speed())),
            deepest: self.deepest,
            attributes: description.attributes,
            gone: false,
        })
    }
}
