//! One entity or observer of this peer's, and what others must be told when it changes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Map, SharedTime, Time};
use palmier_proto::interest as wire;
use palmier_scribe::Item;

use super::{Outbox, listing::Listed};
use crate::{
    Entity, Interest, Prediction,
    context::Context,
    entities::{
        Rules,
        coarse::{CoarseUpdate, Kind, RENEWAL},
        feeds::first_guess,
        grants::GrantChain,
        snapshot::generation_after,
        view::{View, Viewpoint},
    },
    limits::MAX_RATES,
    motion::{Mover, ReplicatedState, Stream},
    space::Cell,
};

/// A step is a teleport if it is this many metres longer than a few times the entity's speed allows.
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
    pub(crate) mover: Mover,
    pub(crate) interest: Option<Interest>,
    /// The zones that it has joined, which go with it to its next owner.
    pub(crate) zones: Vec<Arc<str>>,
    description: Option<Description>,
    pub(super) stated_speed: f64,
    measured_speed: f64,
    /// When and where the present stride began.
    stride: (SharedTime, DVec3),
    pub(super) generation: u64,
    pub(super) chain: GrantChain,
    /// The peer that handed it over, and when.
    pub(super) giver: Option<Box<(Id, Time)>>,
    /// The depth of the smallest cells that suit it, and of the lowest that are in use around it.
    deepest: u8,
    pub(super) depth: u8,
    pub(super) listed: Option<Listed>,
    pub(super) streams: Vec<(Id, Stream)>,
    /// When it must next be reviewed, on the peer's own clock.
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

    pub(in crate::entities) fn description(&self) -> Option<&Description> {
        self.description.as_ref()
    }

    /// Starts afresh in tier one.
    pub(super) fn begin(&mut self, cx: &Context) {
        self.generation = generation_after(cx, self.generation);
        (self.depth, self.listed) = (first_guess(cx, Cell::DEEPEST), None);
    }

    /// Tells this peer's view, the entity's cells and its followers whatever they need to know.
    pub(super) fn review(
        &mut self,
        cx: &mut Context,
        view: &mut View,
        entity: Entity,
        outbox: &mut Outbox,
    ) {
        let now = cx.clock();
        self.measure_speed(cx);
        let rests = self.mover.next_rest(now);
        let prediction =
            self.description.as_ref().map_or(Prediction::Hold, |it| it.rules.prediction);
        let track = self.mover.track(prediction, now);
        let viewpoint = self.interest.map(|interest| Viewpoint {
            interest,
            track: track.clone(),
            velocity: self.velocity(now),
            deepest: self.deepest,
        });
        view.set_viewpoint(cx, entity, viewpoint);
        self.due = cx.local(rests);
        let Some(state) = self.description.as_ref().map(|description| description.state.clone())
        else {
            return;
        };
        let truth = ReplicatedState { track, state };
        if let Some(coarse) = self.new_coarse_update(cx, &truth) {
            view.see_own(cx, entity, coarse.clone());
            let (depth, old) = (self.depth.min(self.deepest), self.listed.take());
            self.listed = Some(Listed::post(cx, (entity, coarse), depth, old, outbox));
        }
        for (feed, stream) in &mut self.streams {
            let again = stream.tend(&truth, rests == SharedTime::NEVER, now, setter(cx, *feed));
            self.due = self.due.min(cx.local(again));
        }
        view.move_own(cx, entity, truth);
    }

    /// Returns whether the entity is concerned.
    pub(super) fn redirect(&mut self, redirects: &Map<Cell, u8>) -> bool {
        let home = self.listed.as_ref().filter(|_| !redirects.is_empty()).and_then(Listed::home);
        home.and_then(|home| redirects.get(&home)).map(|&depth| self.depth = depth).is_some()
    }

    /// Makes the listing due for renewal if it is in the cell with this feed.
    pub(super) fn expire_in(&mut self, cx: &Context, feed: Id) -> bool {
        let listed = self.listed.as_mut().filter(|listed| listed.is_in(cx, feed));
        listed.map(|listed| listed.posted = Time::ZERO).is_some()
    }

    /// Starts to fill a feed. Returns false if the entity has no such feed.
    pub(super) fn open(&mut self, cx: &mut Context, feed: Id, name: wire::Stream) -> bool {
        let rate = name.rate as usize;
        // Each feed costs every update, and a peer could name any number of earlier generations.
        let recent = name.generation < self.generation && self.streams.len() < 2 * MAX_RATES;
        let known = (name.generation == self.generation || recent) && rate < MAX_RATES;
        let Some(Description { rules, state, .. }) = self.description.as_ref().filter(|_| known)
        else {
            return false;
        };
        let Some(&rate) = rules.rates.get(rate).or(rules.rates.last()) else { return false };
        let now = cx.clock();
        let truth = ReplicatedState {
            track: self.mover.track(rules.prediction, now),
            state: state.clone(),
        };
        self.streams.retain(|(other, _)| *other != feed);
        self.streams.push((feed, Stream::new(rate, &truth, now, setter(cx, feed))));
        true
    }

    /// Renews the listing, and closes the feeds that nobody follows.
    pub(super) fn tidy(&mut self, cx: &mut Context, entity: Entity, outbox: &mut Outbox) {
        self.listed.iter_mut().for_each(|listed| listed.renew_if_due(cx.now(), entity, outbox));
        self.streams.retain(|&(feed, _)| {
            cx.scribe.is_followed(feed) || {
                cx.scribe.close_feed(cx.overlay, feed);
                false
            }
        });
        if self.measured_speed > self.stated_speed || self.has_settled_aside(cx) {
            self.due = cx.now();
        }
    }

    pub(super) fn end(
        self,
        cx: &mut Context,
        view: &mut View,
        entity: Entity,
        outbox: &mut Outbox,
    ) {
        view.set_viewpoint(cx, entity, None);
        view.disown(cx, entity);
        self.streams.iter().for_each(|&(feed, _)| cx.scribe.close_feed(cx.overlay, feed));
        if let Some(listed) = self.listed {
            let serial = listed.coarse.serial + 1;
            let last = CoarseUpdate { serial, gone: true, ..listed.coarse.clone() };
            Listed::post(cx, (entity, last), 0, Some(listed), outbox);
        }
    }

    /// Whether it has long rested a little way from its coarse update, by which the nearest are picked.
    fn has_settled_aside(&self, cx: &Context) -> bool {
        let sighted = self.listed.as_ref().map(|listed| listed.coarse.track.position(cx.clock()));
        self.mover.moved() + RENEWAL <= cx.clock()
            && sighted.is_some_and(|at| at.distance(self.mover.position()) > ASIDE)
    }

    fn speed(&self) -> f64 {
        self.stated_speed.max(self.measured_speed)
    }

    fn smallest_cell(&self, cx: &Context, speed: f64) -> f64 {
        cx.config.smallest_cell(
            self.description.as_ref().map_or(0.0, |description| description.size),
            speed,
        )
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

fn setter(cx: &mut Context, feed: Id) -> impl FnMut(Item) {
    // Three items of a checked size cannot fill a feed.
    move |item| _ = cx.scribe.set_item(cx.overlay, feed, item)
}
