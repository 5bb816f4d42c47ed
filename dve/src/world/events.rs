//! The game's calls about events.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::SharedTime;
use serde::Serialize;

use crate::{
    Condition, Course, Entity, Error, EventCellStatus, Formula, Layer, Listener, Occurrence, Shape,
    Ticket, Topic, Verdict, World,
    codec::{encode, encode_event},
    events::{Gate, NewCourse, NewEvent},
};

/// Describes a listener. [`World::listen`] makes one, and [`Listen::start`] ends it.
#[must_use = "nothing is heard until `start` is called"]
pub struct Listen<'a> {
    world: &'a World,
    entity: Entity,
    topics: Vec<(Arc<str>, Condition)>,
    gate: Option<Box<Gate>>,
}

impl Listen<'_> {
    /// Takes only the events of the last named topic for which this holds. Others are stopped on
    /// their way, or never sent.
    pub fn when(mut self, condition: Condition) -> Self {
        let last = self.topics.pop();
        self.topics.extend(last.map(|(topic, earlier)| (topic, earlier.and(condition))));
        self
    }

    /// Listens to one more topic.
    pub fn and<T>(mut self, topic: &Topic<T>) -> Self {
        self.topics.push((topic.name.clone(), Condition::always()));
        self
    }

    /// Has `judge` decide about each event just before the game would get it. Unlike a
    /// [`Condition`], it can look at the game's own state. Later events pass one that is deferred.
    ///
    /// It runs within [`World::poll`], and may call the `World`.
    pub fn before(mut self, judge: impl FnMut(&Occurrence) -> Verdict + Send + 'static) -> Self {
        self.gate.get_or_insert_default().before = Some(Box::new(judge));
        self
    }

    /// Shows `judge` each event once the game has handled it, which is when the game polls again.
    /// Its verdict is on all events that wait for this listener. It runs like [`Listen::before`].
    pub fn after(mut self, judge: impl FnMut(&Occurrence) -> Verdict + Send + 'static) -> Self {
        self.gate.get_or_insert_default().after = Some(Box::new(judge));
        self
    }

    /// Starts it. It hears whatever is raised from now on, so there is nothing to wait for.
    pub fn start(self) -> Result<Listener, Error> {
        let Self { world, entity, topics, gate } = self;
        world.judged.fetch_or(gate.is_some(), Ordering::Relaxed);
        world.call(|peer, overlay| {
            peer.ask_events(overlay, |it, cx| it.listeners.add(cx, entity, topics, gate))
        })
    }
}

/// Describes an event. [`World::raise`] makes one, and [`Raise::send`] ends it.
///
/// It needs a scope: a zone, an area, or [`Raise::everywhere`].
#[must_use = "nothing is raised until `send` is called"]
pub struct Raise<'a> {
    world: &'a World,
    event: NewEvent,
    data: Result<Bytes, Error>,
}

impl Raise<'_> {
    /// Raises it in the zones that one of this peer's entities has joined, and in that one's layer.
    pub fn by(self, entity: Entity) -> Self {
        Self { event: NewEvent { by: Some(entity), ..self.event }, ..self }
    }

    /// Aims it at one more zone, and at those within it. This peer need not be there.
    pub fn zone(mut self, zone: &str) -> Self {
        self.event.zones.push(zone.into());
        self
    }

    /// Gives it one more shape of its area of effect. It then reaches only the listeners whose
    /// interest meets one, however far away they are.
    pub fn area(mut self, shape: Shape) -> Self {
        self.event.area.push(shape);
        self
    }

    /// Has its area in this [`Layer`], and not in that of its entity or the main one.
    pub fn layer(self, layer: impl Into<Layer>) -> Self {
        Self { event: NewEvent { layer: Some(layer.into()), ..self.event }, ..self }
    }

    /// Aims it at the whole world, which holds every zone. An area still narrows it.
    pub fn everywhere(self) -> Self {
        Self { event: NewEvent { everywhere: true, ..self.event }, ..self }
    }

    /// Has it dropped wherever it is still on its way, or waits for a game, after this long.
    pub fn deadline(self, lifetime: Duration) -> Self {
        Self { event: NewEvent { deadline: Some(lifetime), ..self.event }, ..self }
    }

    /// Raises it. It fails with [`Error::NotJoined`] until this peer is in the world, with
    /// [`Error::NoScope`] if it has no scope, and with [`Error::Busy`] after 16 MiB of events
    /// in 10 s.
    pub fn send(self) -> Result<(), Error> {
        let event = NewEvent { data: self.data?, ..self.event };
        self.world.call(|peer, overlay| peer.raise(overlay, event))
    }
}

/// Describes a continuous event. [`World::launch`] makes one, and [`Launch::every`] ends it.
#[must_use = "nothing is launched until `every` is called"]
pub struct Launch<'a> {
    world: &'a World,
    formula: Formula<()>,
    course: NewCourse,
    parameters: Result<Bytes, Error>,
}

impl Launch<'_> {
    /// Ends it after this many steps. Otherwise it goes on until it is [ended](World::end_course).
    pub fn steps(self, count: u64) -> Self {
        Self { course: NewCourse { steps: Some(count), ..self.course }, ..self }
    }

    /// Has its areas in this [`Layer`], in place of the main one.
    pub fn layer(self, layer: impl Into<Layer>) -> Self {
        Self { course: NewCourse { layer: layer.into(), ..self.course }, ..self }
    }

    /// Has its first step at this time of the [shared clock](World::clock), in place of now.
    pub fn starting(self, time: SharedTime) -> Self {
        Self { course: NewCourse { starting: Some(time), ..self.course }, ..self }
    }

    /// Sends it at once to all whom any of its next 1,024 steps would touch where they stand. That
    /// is Heger's maximum area: more copies, but none is late. Otherwise each is sent just in time.
    pub fn maximum_area(self) -> Self {
        Self { course: NewCourse { maximum_area: true, ..self.course }, ..self }
    }

    /// Launches it, with this long between its steps. The request ends in
    /// [`Outcome::Launched`](crate::Outcome::Launched) once the event would outlive this peer.
    /// After [`Error::Unavailable`] it may be running all the same.
    pub fn every(self, interval: Duration) -> Result<(Course, Ticket), Error> {
        let course = NewCourse { parameters: self.parameters?, every: interval, ..self.course };
        self.world.call(|peer, overlay| peer.launch(overlay, &self.formula, course))
    }
}

impl World {
    /// Describes a listener of one of this peer's entities or observers. It gets
    /// [`Event::Heard`](crate::Event::Heard) for the events of `topic` that are raised in the
    /// entity's zones, and for those whose area meets the entity's [`Interest`](crate::Interest).
    ///
    /// It ends when the entity is despawned or handed over.
    pub fn listen<T>(&self, entity: Entity, topic: &Topic<T>) -> Listen<'_> {
        Listen { world: self, entity, topics: Vec::new(), gate: None }.and(topic)
    }

    /// Ends a listener.
    pub fn unlisten(&self, listener: Listener) {
        self.handle.with(|peer, overlay| peer.unlisten(overlay, listener));
    }

    /// Describes an event. Whoever [listens](World::listen) gets it once, this peer's own listeners
    /// too, and the raiser never learns who that is. One that cannot be sent comes back in
    /// [`Event::Unheard`](crate::Event::Unheard).
    pub fn raise<T: Serialize>(&self, topic: &Topic<T>, data: &T) -> Raise<'_> {
        let event = NewEvent { topic: topic.name.clone(), ..NewEvent::default() };
        Raise { world: self, event, data: encode_event(data) }
    }

    /// Puts one of this peer's entities or observers in a zone, beside any that it is in. Zones
    /// nest by their names: `"castle/cellar"` is within `"castle"`, and hears what is raised there.
    ///
    /// It hears what is raised from this moment on. The request ends in
    /// [`Outcome::InZone`](crate::Outcome::InZone) once others can list it. An entity keeps its
    /// zones when it is handed over or adopted.
    pub fn join_zone(&self, entity: Entity, zone: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.join_zone(overlay, entity, None, zone))
    }

    /// Moves an entity from one zone to another. It misses nothing of those around both.
    pub fn change_zone(&self, entity: Entity, from: &str, to: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.join_zone(overlay, entity, Some(from), to))
    }

    /// Takes an entity out of a zone, if it has joined that.
    pub fn leave_zone(&self, entity: Entity, zone: &str) -> Result<(), Error> {
        self.call(|peer, overlay| peer.leave_zone(overlay, entity, zone))
    }

    /// The zones that one of this peer's entities has joined.
    pub fn zones(&self, entity: Entity) -> Vec<String> {
        self.handle.read(|peer, _| peer.zones(entity))
    }

    /// Lists the entities in a zone and in those within it, from anywhere. It ends in
    /// [`Outcome::ZoneMembers`](crate::Outcome::ZoneMembers).
    pub fn zone_members(&self, zone: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.zone_members(overlay, zone))
    }

    /// Runs the continuous events of this formula from now on. Add it even on peers that do not
    /// listen: a cell's root that lacks it must send such events to more peers than they touch.
    pub fn add_formula<P>(&self, formula: &Formula<P>) -> Result<(), Error> {
        self.call(|peer, overlay| peer.add_formula(overlay, formula))
    }

    /// Describes a continuous event, and adds its formula unless one has that name. It is sent once
    /// to each peer that it will touch, and each step is [heard](World::listen) like any event.
    pub fn launch<P: Serialize>(&self, formula: &Formula<P>, parameters: &P) -> Launch<'_> {
        let (formula, parameters) = (formula.cast(), encode(parameters));
        Launch { world: self, formula, course: NewCourse::default(), parameters }
    }

    /// Gives a continuous event of this formula other parameters from a step on, in place of any
    /// that were to come. Any peer may. It ends in [`Outcome::Amended`](crate::Outcome::Amended).
    ///
    /// All copies must hear of it first, so the step should be a second or two ahead, or it ends in
    /// [`Error::TooLate`]. `None` takes the soonest that is safe.
    pub fn amend_course<P: Serialize>(
        &self,
        _formula: &Formula<P>,
        course: Course,
        step: Option<u64>,
        parameters: &P,
    ) -> Result<Ticket, Error> {
        let parameters = Some(encode(parameters)?);
        self.call(|peer, overlay| peer.amend_course(overlay, course, step, parameters))
    }

    /// Ends a continuous event before a step, in the way of [`World::amend_course`].
    ///
    /// `None` ends it now: at once on this peer, and on each other as soon as that hears of it. Those
    /// may have run a few steps more by then.
    pub fn end_course(&self, course: Course, step: Option<u64>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.amend_course(overlay, course, step, None))
    }

    /// Has the cells' roots run continuous events for this peer, and send it each step that touches
    /// it. That spares a weak machine the computing, and costs it the messages.
    pub fn delegate_steps(&self, delegate: bool) {
        self.handle.with(|peer, overlay| peer.delegate_steps(overlay, delegate));
    }

    /// The cells whose events this peer matches.
    pub fn event_cells(&self) -> Vec<EventCellStatus> {
        self.handle.read(|peer, _| peer.event_cells())
    }
}
