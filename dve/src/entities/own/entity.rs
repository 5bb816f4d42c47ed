//! One entity or observer of this peer's, and what others must be told when it changes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Map, SharedTime, Time};

use super::{
    brief::{BRIEF, Range},
    listing::{Listed, Outbox},
    states::StateLog,
};
use crate::{
    Entity, Error, Interest, Layer, Prediction, Seen,
    context::Context,
    entities::{
        Rules,
        attachment::Attachment,
        coarse::{CoarseUpdate, Kind, RENEWAL, generation_after},
        feeds::first_guess,
        grants::GrantChain,
        log::Log,
        snapshot::Snapshot,
        view::{View, Viewpoint},
    },
    motion::{Drawn, Mover, Precision, ReplicatedState, Sample, Track},
    space::Cell,
};

/// A step is a teleport if it is this many metres longer than a sprint would be.
const JUMP: f64 = 100.0;
/// How many times its usual speed an entity is believed to go for a moment.
const SPRINT: f64 = 4.0;
/// Speed is measured over this long, and what was measured fades by this factor each time.
const STRIDE: Duration = Duration::from_secs(1);
const FADING: f64 = 0.9;
/// An entity that can walk has the cells of one that runs for a while, and in a crowd. If a few of a
/// crowd were in smaller cells than the rest, all its observers would follow those too.
const WALK: f64 = 2.0;
const RUN: f64 = 5.0;
const TRIAL: Duration = Duration::from_secs(6);
/// An entity moves to smaller cells only if it would fit them with this much more speed.
const HEADROOM: f64 = 1.2;
/// The least time between two coarse updates of an entity that has not teleported.
const COARSE_SPACING: Duration = Duration::from_millis(200);
/// In a crowd most observers have only coarse updates, whose tolerance is then this share of the usual.
const IN_A_CROWD: f64 = 0.5;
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
    pub(crate) layer: Layer,
    pub(in crate::entities) attachment: Option<Attachment>,
    /// Whether its state has fields that this peer's game does not know.
    extended: bool,
    /// Whether it moves by itself to a near player, and whether the game keeps it from that.
    pub(in crate::entities) migrates: bool,
    pub(in crate::entities) locked: bool,
    /// What it has been asked, if it ever has.
    pub(in crate::entities) answers: Option<Box<Log>>,
    /// While the game has a request to it in hand: its state, size and attributes from before that.
    pub(super) checkpoint: Option<Box<(Bytes, f64, u64)>>,
    pub(crate) interest: Option<Interest>,
    /// The zones that it has joined, which go with it to its next owner.
    pub(crate) zones: Vec<Arc<str>>,
    pub(in crate::entities) description: Option<Description>,
    stated_speed: f64,
    measured_speed: f64,
    /// When the present stride began, and the metres that it has gone since.
    stride: (SharedTime, f64),
    pub(super) generation: u64,
    pub(in crate::entities) chain: GrantChain,
    pub(super) origin: u64,
    /// The peer that handed it over, and when.
    pub(in crate::entities) giver: Option<Box<(Id, Time)>>,
    /// The depth of the smallest cells that suit it, and of the lowest that are in use around it.
    deepest: u8,
    depth: u8,
    pub(super) listed: Option<Listed>,
    /// When it was spawned, and where.
    pub(super) born: (Time, DVec3),
    /// The entity that has started it, while it is taken to be brief and no cell lists it.
    pub(in crate::entities) source: Option<Entity>,
    pub(super) range: Range,
    /// What it was at its last publishing, and whether the game had stopped moving it.
    track: Track,
    resting: bool,
    states: StateLog,
    crowded: bool,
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
        let mover = Mover::new(cx.clock(), position);
        let mut own = Self {
            entity: Entity(0),
            track: mover.track(Prediction::Hold, cx.clock()),
            mover,
            interest,
            zones: Vec::new(),
            layer: Layer::MAIN,
            attachment: None,
            extended: false,
            migrates: false,
            locked: false,
            answers: None,
            checkpoint: None,
            description,
            stated_speed: speed,
            measured_speed: 0.0,
            stride: (cx.clock(), 0.0),
            generation: 0,
            chain: GrantChain::default(),
            origin: 0,
            giver: None,
            deepest: Cell::DEEPEST,
            depth: Cell::DEEPEST,
            listed: None,
            born: (cx.now(), position),
            source: None,
            range: Range::default(),
            resting: true,
            states: StateLog::default(),
            crowded: false,
            due: Time::NEVER,
        };
        own.begin(cx);
        own
    }

    /// Goes on from a snapshot, in the generation that it names.
    pub(super) fn resume(cx: &Context, snapshot: Snapshot, rules: Rules) -> Self {
        let Snapshot { name, kind, replicated, size, attributes, speed, interest, .. } = snapshot;
        let Snapshot { entity, chain, origin, generation, depth, zones, .. } = snapshot;
        let Snapshot { layer, attachment, migrates, answers, .. } = snapshot;
        let ReplicatedState { track, state } = replicated;
        let extended = rules.schema.is_extended(&state);
        let mover = Mover::resume(&track, cx.clock());
        let description = Description { name, rules, kind, state, size, attributes };
        let new = Self::new(cx, mover.position(), speed, Some(description), interest);
        Self {
            entity,
            chain,
            origin,
            generation,
            depth,
            zones,
            mover,
            layer,
            attachment,
            extended,
            migrates,
            answers,
            ..new
        }
    }

    /// The entity as it is at this moment, and the rules to resume it by. An observer has none.
    pub(in crate::entities) fn snapshot(&self, cx: &Context) -> Option<(Snapshot, Rules)> {
        let description = self.description.as_ref()?;
        let snapshot = Snapshot {
            entity: self.entity,
            chain: self.chain.clone(),
            origin: self.origin,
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
            layer: self.layer,
            attachment: self.attachment,
            migrates: self.migrates,
            answers: self.answers.clone(),
        };
        Some((snapshot, description.rules.clone()))
    }

    /// The entity as the game has left it. The view may hold another peer's later claim instead.
    pub(in crate::entities) fn seen(&self, cx: &Context) -> Option<Seen> {
        let Description { name, rules, state, size, attributes, .. } = self.description.as_ref()?;
        let Drawn { pose, velocity, .. } = Sample::present(self.track.clone()).at(self.track.at);
        Some(Seen {
            entity: self.entity,
            owner: cx.me(),
            name: name.clone(),
            protocol: rules.name.clone(),
            position: self.mover.position().into(),
            layer: self.layer,
            parent: self.attachment.map(|it| it.parent),
            velocity: velocity.into(),
            orientation: pose.orientation.map(Into::into),
            values: pose.values,
            size: *size,
            attributes: *attributes,
            object: None,
            state: Some(state.clone()),
        })
    }

    /// The same without what the game has made of a request that it has yet to answer.
    pub(in crate::entities) fn snapshot_to_save(&self, cx: &Context) -> Option<Snapshot> {
        let (mut snapshot, _) = self.snapshot(cx)?;
        if let Some(before) = self.checkpoint.clone() {
            (snapshot.replicated.state, snapshot.size, snapshot.attributes) = *before;
        }
        snapshot.answers.iter_mut().for_each(|log| log.expire(cx.clock()));
        Some(snapshot)
    }

    pub(in crate::entities) fn has_request_in_hand(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub(in crate::entities) fn set_request_in_hand(&mut self, has: bool) {
        let present = || {
            self.description.as_ref().map(|it| Box::new((it.state.clone(), it.size, it.attributes)))
        };
        self.checkpoint = self.checkpoint.take().or_else(present).filter(|_| has);
    }

    pub(crate) fn move_to(&mut self, cx: &Context, position: DVec3) {
        let pause = (cx.clock() - self.mover.moved()).min(STRIDE).as_secs_f64();
        let step = position.distance(self.mover.position());
        if step > JUMP + SPRINT * self.speed() * pause {
            return self.teleport(cx, position);
        }
        self.stride.1 += step;
        self.mover.move_to(cx.clock(), position);
    }

    pub(crate) fn teleport(&mut self, cx: &Context, position: DVec3) {
        self.mover.teleport(cx.clock(), position);
    }

    pub(crate) fn revise(&mut self, change: impl FnOnce(&mut Description)) {
        self.description.as_mut().map(change);
    }

    /// Changes its state, but for the fields that the game does not know.
    pub(in crate::entities) fn set_state(&mut self, mut state: Bytes) -> Result<(), Error> {
        let Some(description) = &mut self.description else { return Ok(()) };
        if state != description.state {
            Error::check_data(&state).and_then(|()| description.rules.check_state(&state))?;
            if self.extended {
                state = description.rules.schema.amend(&description.state, state);
                Error::check_data(&state)?;
            }
            description.state = state;
        }
        Ok(())
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.description.as_ref().map(|description| &description.name)
    }

    pub(crate) fn velocity(&self, now: SharedTime) -> DVec3 {
        self.mover.velocity(now).clamp_length_max(SPRINT * self.speed())
    }

    pub(in crate::entities) fn generation(&self) -> u64 {
        self.generation
    }

    pub(in crate::entities) fn range(&self) -> f64 {
        self.range.metres
    }

    pub(in crate::entities) fn track(&self) -> &Track {
        &self.track
    }

    pub(in crate::entities) fn is_resting(&self) -> bool {
        self.resting
    }

    pub(in crate::entities) fn states(&self) -> &StateLog {
        &self.states
    }

    /// Who it is and where, as of this moment. An observer is nobody.
    pub(in crate::entities) fn identity(&self, cx: &Context) -> Option<CoarseUpdate> {
        let description = self.description.as_ref()?;
        let share = if self.crowded { IN_A_CROWD } else { 1.0 };
        let tolerance = cx.config.tolerance(share * self.smallest_cell(cx, self.speed()));
        let precision = Precision::within([tolerance, 0.0, 0.0]);
        Some(CoarseUpdate {
            entity: self.entity,
            turn: self.chain.turn(),
            generation: self.generation,
            serial: self.listed.as_ref().map_or(0, |listed| listed.coarse.serial) + 1,
            owner: cx.me(),
            chain: self.chain.clone(),
            name: description.name.clone(),
            protocol: description.rules.name.clone(),
            kind: description.kind.clone(),
            track: self.mover.coarse_track(cx.clock(), SPRINT * self.speed(), precision),
            size: description.size,
            range: self.range.metres,
            tolerance,
            deepest: self.deepest,
            attributes: description.attributes,
            present: description.rules.present,
            layer: self.layer,
            attachment: self.attachment,
            asked: self.answers.is_some(),
            migrates: self.migrates,
            gone: false,
        })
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

    /// Has it begin in its smallest cells, since its own peer has a crowd.
    pub(super) fn plunge(&mut self) {
        self.depth = Cell::DEEPEST;
    }

    /// Tells this peer's view and the entity's cells whatever they need to know.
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
            layer: self.layer,
            attributes: self.description.as_ref().map_or(0, |it| it.attributes),
            is_player: self.description.as_ref().is_none_or(|it| it.kind == Kind::Mortal),
        });
        view.set_viewpoint(cx, self.entity, viewpoint);
        self.due = cx.local(rests);
        if self.description.is_none() {
            return;
        }
        (self.track, self.resting) = (truth.track.clone(), rests == SharedTime::NEVER);
        self.states.note(cx.now(), &truth.state);
        self.crowded = view.is_crowded();
        if self.source.is_some() {
            self.due = self.due.min(self.born.0 + BRIEF);
        }
        if let Some(coarse) = self.new_coarse_update(cx) {
            view.see_own(cx, coarse.clone());
            self.listed = Some(Listed::post(cx, coarse, self.depth(), self.listed.take(), outbox));
        }
        view.move_own(cx, self.entity, truth);
    }

    /// Takes the depth that the cell which counts the entity has asked for. Returns whether it has.
    pub(super) fn redirect(&mut self, redirects: &Map<Cell, u8>) -> bool {
        let listed = self.listed.as_ref().filter(|_| !redirects.is_empty());
        let home = listed.and_then(|listed| Some(listed.coarse.home(listed.depth()?)));
        home.and_then(|home| redirects.get(&home)).map(|&depth| self.depth = depth).is_some()
    }

    /// Renews the listing.
    pub(super) fn tidy(&mut self, cx: &mut Context, outbox: &mut Outbox) {
        self.listed.iter_mut().for_each(|listed| listed.renew_if_due(cx.now(), outbox));
        let at_rest = Cell::depth_for(self.smallest_cell(cx, HEADROOM * self.stated_speed));
        let slowed = self.measured_speed > self.stated_speed || self.deepest < at_rest;
        if self.range.lapse(cx.now()) || slowed || self.has_settled_aside(cx) {
            self.due = cx.now();
        }
    }

    /// Tells the view and the cells that it is gone.
    pub(super) fn end(&mut self, cx: &mut Context, view: &mut View, outbox: &mut Outbox) {
        view.set_viewpoint(cx, self.entity, None);
        view.disown(cx, self.entity);
        if let Some(listed) = self.listed.take() {
            Listed::post(cx, listed.coarse.tombstone(), None, Some(listed), outbox);
        }
    }

    /// The depth of the cells that should list it.
    fn depth(&self) -> Option<u8> {
        self.source.is_none().then_some(self.depth.min(self.deepest))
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

    /// What it may turn out to do, while it is new or in a crowd.
    fn assumed_speed(&self, now: Time) -> f64 {
        let is_open = self.crowded || now < self.born.0 + TRIAL;
        if self.stated_speed >= WALK && is_open { RUN } else { 0.0 }
    }

    fn smallest_cell(&self, cx: &Context, speed: f64) -> f64 {
        let size = self.description.as_ref().map_or(0.0, |description| description.size);
        cx.config.smallest_cell(size, speed)
    }

    fn measure_speed(&mut self, cx: &Context) {
        let elapsed = cx.clock() - self.stride.0;
        if elapsed >= STRIDE {
            let speed = self.stride.1 / elapsed.as_secs_f64();
            let faded = self.measured_speed * FADING.powi(elapsed.as_secs().min(1000) as i32);
            (self.measured_speed, self.stride) = (speed.max(faded), (cx.clock(), 0.0));
        }
        let eager = self.stated_speed.max(HEADROOM * self.measured_speed);
        let assumed = self.assumed_speed(cx.now());
        let [most, least] =
            [self.speed(), eager].map(|s| Cell::depth_for(self.smallest_cell(cx, s.max(assumed))));
        self.deepest = self.deepest.max(least).min(most);
    }

    /// A coarse update in place of the listed one, if that no longer serves and the next may go.
    fn new_coarse_update(&mut self, cx: &Context) -> Option<CoarseUpdate> {
        let (now, description) = (cx.clock(), self.description.as_ref()?);
        if let Some(listed) = &self.listed {
            let old = &listed.coarse;
            let jumped = old.track.jumps != self.track.jumps;
            let moved = jumped || listed.depth() != self.depth();
            let revised = (old.size, old.range, old.attributes, old.deepest)
                != (description.size, self.range.metres, description.attributes, self.deepest)
                || old.attachment != self.attachment;
            let stopped = self.resting && !old.track.is_still();
            if !(moved || revised || stopped || self.has_settled_aside(cx))
                && listed.fits(self.track.position(now), now)
            {
                return None;
            }
            // A change of depth waits too, or two roots that disagree would toss it to and fro.
            if !jumped && cx.now() < listed.posted + COARSE_SPACING {
                self.due = self.due.min(listed.posted + COARSE_SPACING);
                return None;
            }
        }
        self.identity(cx)
    }
}
