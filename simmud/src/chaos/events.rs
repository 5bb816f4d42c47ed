//! What one run of one peer does with events, zones, continuous events and the directory.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use glam::DVec3;
use palmier::{
    Course, Entity, Error, Event, Formula, Outcome, Seen, Shape, Ticket, Time, Topic, World,
};
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use super::{
    entities::OwnEntities,
    model::{Filter, Incarnation, Model, Moment, Payload, Scope, Search, Sweep, TOPICS},
    monsters,
    plan::{Plan, Terrain, pick},
};
use crate::random::{Random, Stream};

const ZONES: [&str; 5] = ["keep", "keep/hall", "keep/hall/vault", "keep/yard", "moor"];
/// About this many peers listen, whatever the size of the world. All raise.
const LISTENING_PEERS: usize = 10;
/// No more continuous events are launched while this many run.
const COURSES: usize = 3;

static SWEEP: LazyLock<Formula<Sweep>> =
    LazyLock::new(|| Formula::new("sweep", &Topic::new(TOPICS[0]), Sweep::step));

enum Request {
    Join(Entity),
    Members(&'static str),
    /// With what this peer sees under that name, if it is persistent.
    Find(Search, Option<Box<Seen>>),
    /// A launch or an amendment, by its version.
    Course(Course, usize),
}

pub(super) struct EventPlayer {
    run: Incarnation,
    terrain: Terrain,
    random: Random,
    entities: OwnEntities,
    /// The entities that the model has been told of.
    known: Vec<Entity>,
    delegates: bool,
    /// Each with the time at which it was made.
    requests: BTreeMap<Ticket, (Time, Request)>,
    /// What has gone wrong in the present round of the recovery.
    flaw: Option<anyhow::Error>,
}

/// What a player acts on, at one moment.
pub(super) struct Stage<'a> {
    world: &'a World,
    model: &'a mut Model,
    now: Moment,
}

impl<'a> Stage<'a> {
    pub(super) fn new(world: &'a World, model: &'a mut Model, real: Time) -> Self {
        Self { world, model, now: Moment { real, shared: world.clock() } }
    }
}

impl EventPlayer {
    pub(super) fn new(plan: &Plan, run: Incarnation) -> Self {
        let mut random = Stream::Events.of(plan.seed, 1 + run.serial);
        let listens = run.peer.is_multiple_of(plan.peers.div_ceil(LISTENING_PEERS));
        let limit = usize::from(listens) * if plan.peers <= 4 { 2 } else { 1 };
        Self {
            run,
            terrain: plan.terrain,
            entities: OwnEntities::listening(run, plan.terrain, limit),
            known: Vec::new(),
            delegates: random.random_ratio(1, 6),
            requests: BTreeMap::new(),
            flaw: None,
            random,
        }
    }

    /// Begins to listen, before the peer has joined.
    pub(super) fn begin(&mut self, stage: &mut Stage) -> Result<()> {
        // Some cells have a root that lacks the formula.
        if self.entities.may_own() || self.random.random_ratio(3, 4) {
            stage.world.add_formula(&SWEEP)?;
        }
        stage.world.delegate_steps(self.delegates);
        self.entities.begin(stage.world, &mut stage.model.views, &mut self.random)?;
        self.follow(stage, false)
    }

    /// Now and then does one random thing.
    pub(super) fn act(&mut self, stage: &mut Stage) -> Result<()> {
        let (entity, random) = (self.known.choose(&mut self.random).copied(), &mut self.random);
        let courses = stage.model.courses.running(stage.now.shared);
        match (random.random_range(0..200), entity) {
            (0..20, ..) => self.raise(stage),
            (20..26, ..) | (26..50, None) => {
                self.entities.act(stage.world, &mut stage.model.views, random)?;
                self.follow(stage, false)
            }
            (26..28, Some(entity)) => self.change_listeners(stage, entity),
            (28..32, Some(entity)) => self.change_zones(stage, entity),
            (50, ..) => self.list(stage),
            (51..55, ..) => {
                let named = stage.model.views.living.values().filter_map(|it| it.name.clone());
                let others = [OwnEntities::own_name(random.random_range(0..8))];
                let name = named.chain(others).chain([pick(random, monsters::KEYS).into()]);
                let name = name.choose(random).unwrap_or_default();
                self.find(stage, &name, None)
            }
            (55, ..) if courses.len() < COURSES => {
                let steps = pick(random, [None, Some(10), Some(60)]);
                self.launch(stage, steps).map(drop)
            }
            (56..60, _) => {
                let own = courses
                    .iter()
                    .filter(|&&it| stage.model.courses.creator(it) == Some(stage.world.id()));
                let Some(&course) = own.choose(random) else { return Ok(()) };
                let lead = pick(random, [None, None, Some(500), Some(1500), Some(5000)]);
                let step =
                    lead.map(|it| course.step_at(stage.now.shared + Duration::from_millis(it)));
                let ends = random.random_ratio(1, 5);
                self.amend(stage, course, step, ends)
            }
            _ => Ok(()),
        }
    }

    /// Takes a step of each walk if a frame is due, and then returns when the next is.
    pub(super) fn walk(&mut self, stage: &mut Stage) -> Result<Option<Time>> {
        let next = self.entities.walk(stage.world, &mut stage.model.views, stage.now.real)?;
        next.map_or(Ok(()), |_| self.follow(stage, true)).map(|()| next)
    }

    /// Its part in a round of the recovery. `monster` is a persistent entity that it sees.
    pub(super) fn probe(&mut self, stage: &mut Stage, monster: Option<Seen>) -> Result<()> {
        self.flaw = None;
        self.raise(stage)?;
        if self.run.peer >= LISTENING_PEERS {
            return Ok(());
        }
        self.raise(stage)?;
        self.list(stage)?;
        let views = &stage.model.views;
        let names = [&views.living, &views.ended]
            .map(|specs| specs.values().filter_map(|it| it.name.clone()).choose(&mut self.random));
        names.iter().flatten().try_for_each(|name| self.find(stage, name, None))?;
        monster.map_or(Ok(()), |seen| self.find(stage, &seen.name.clone(), Some(seen.into())))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn check_round(&mut self) -> Result<()> {
        ensure!(self.is_idle(), "a request about events or names has not ended");
        self.flaw.take().map_or(Ok(()), Err)
    }

    pub(super) fn despawn_all(&mut self, stage: &mut Stage) -> Result<()> {
        self.entities.despawn_all(stage.world, &mut stage.model.views)?;
        self.follow(stage, false)
    }

    /// Its peer has stopped.
    pub(super) fn end(&self, stage: &mut Stage) {
        self.known.iter().for_each(|&entity| stage.model.listeners.despawn(entity, stage.now));
    }

    pub(super) fn launch(&mut self, stage: &mut Stage, steps: Option<u64>) -> Result<Course> {
        let sweep = self.sweep(stage.model, 0);
        let mut launch = stage.world.launch(&SWEEP, &sweep);
        launch = steps.into_iter().fold(launch, palmier::Launch::steps);
        if self.random.random_ratio(1, 8) {
            launch = launch.maximum_area();
        }
        let interval = Duration::from_millis(pick(&mut self.random, [250, 500, 1000]));
        let (course, ticket) = launch.every(interval)?;
        tracing::debug!(peer = self.run.peer, ?ticket, ?course, ?sweep, "launches");
        stage.model.courses.launch((course, stage.world.id()), (sweep, steps), stage.now);
        self.requests.insert(ticket, (stage.now.real, Request::Course(course, 0)));
        Ok(course)
    }

    pub(super) fn amend(
        &mut self,
        stage: &mut Stage,
        course: Course,
        step: Option<u64>,
        ends: bool,
    ) -> Result<()> {
        let version = stage.model.courses.next_version(course);
        let sweep = (!ends).then(|| self.sweep(stage.model, version));
        let ticket = match &sweep {
            Some(sweep) => stage.world.amend_course(&SWEEP, course, step, sweep)?,
            None => stage.world.end_course(course, step)?,
        };
        tracing::debug!(peer = self.run.peer, ?ticket, ?course, ?step, ?sweep, "amends");
        stage.model.courses.amend(course, step, sweep, stage.now);
        self.requests.insert(ticket, (stage.now.real, Request::Course(course, version)));
        Ok(())
    }

    /// Returns the event unless it has dealt with it.
    pub(super) fn on_event(&mut self, stage: &mut Stage, event: Event) -> Result<Option<Event>> {
        let (Model { listeners, events, courses, timeline, .. }, now) =
            (&mut *stage.model, stage.now);
        match event {
            Event::Heard { listener, entity, occurrence, .. } => {
                let who = ((self.run, listener), entity);
                match occurrence.step {
                    Some(_) => courses.hear(listeners, who, &occurrence, (!self.delegates, now))?,
                    None => events.hear(listeners, who, &occurrence, now.shared)?,
                }
            }
            Event::Unheard { occurrence, .. } => events.hand_back(self.run, &occurrence)?,
            Event::Missed { since, .. } => timeline.miss(self.run, now, since),
            Event::UnknownFormula { .. } => {
                bail!("it was sent a continuous event that it cannot run")
            }
            Event::Done { ticket, result, .. } if self.requests.contains_key(&ticket) => {
                let (asked, request) = self.requests.remove(&ticket).context("it ended twice")?;
                self.on_done(stage.model, (asked..now.real, request), result)?;
            }
            Event::Joined => {
                timeline.join(self.run, now);
                return Ok(Some(event));
            }
            Event::Stopped if !self.is_idle() => bail!("it stopped with requests unanswered"),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    /// A wrong answer is a violation at once. So is a failure or a lack where no fault excuses it.
    fn on_done(
        &mut self,
        model: &mut Model,
        (during, request): (Range<Time>, Request),
        result: Result<Outcome, Error>,
    ) -> Result<()> {
        let in_round = model.timeline.is_in_round(during.start);
        let mut promised = model.timeline.is_faultless(&during);
        if let Request::Course(course, version) = request {
            let firm = promised || in_round || model.assumed.kept_majority(self.run.peer);
            model.courses.answer((course, version), &result, (firm, during.end))?;
        }
        let complete = match (request, result) {
            (Request::Join(entity), Ok(Outcome::InZone)) => {
                model.listeners.confirm_zone(entity, during.start, during.end);
                Ok(())
            }
            (Request::Members(zone), Ok(Outcome::ZoneMembers { members, .. })) => {
                model.listeners.check_members(zone, during.start, &members)?;
                model.listeners.check_all_members(&model.timeline, (zone, &during), &members)
            }
            (Request::Find(search, shown), Ok(Outcome::Found { seen, .. })) => {
                seen.iter().try_for_each(|seen| search.check_found(model, seen))?;
                model.searches += 1;
                promised |= model.assumed.gentle;
                let key = |it: &Seen| (it.entity, it.owner);
                match shown.filter(|shown| seen.as_deref().map(key) != Some(key(shown))) {
                    Some(shown) => Err(anyhow!("a search did not find {}", shown.name)),
                    None => search.check_complete(model, &during, seen.as_deref()),
                }
            }
            (Request::Course(..), Ok(_) | Err(Error::TooLate { .. } | Error::NoSuchCourse))
            | (Request::Course(..), Err(Error::Busy))
            | (Request::Join(_), Err(Error::Cancelled)) => Ok(()),
            (_, other) => Err(anyhow!("a request about events or names ended in {other:?}")),
        };
        match complete {
            Err(flaw) if promised && model.timeline.is_present(self.run, &during) => {
                return Err(flaw);
            }
            Err(flaw) if in_round => self.flaw = Some(flaw),
            _ => {}
        }
        Ok(())
    }

    /// Tells the model what has become of the entities, and has each new one listen in a zone.
    fn follow(&mut self, stage: &mut Stage, walked: bool) -> Result<()> {
        let owned = self.entities.owned().to_vec();
        let known = std::mem::replace(&mut self.known, owned.clone());
        for &entity in known.iter().filter(|entity| !owned.contains(entity)) {
            stage.model.listeners.despawn(entity, stage.now);
        }
        for entity in owned {
            let spec =
                stage.model.views.living.get(&entity).context("the model lacks an entity")?;
            let speed = if walked { OwnEntities::SPRINT * spec.stated_speed } else { 0.0 };
            stage.model.listeners.observe(entity, spec, stage.now, speed);
            if !known.contains(&entity) {
                self.change_listeners(stage, entity)?;
                self.change_zones(stage, entity)?;
            }
        }
        Ok(())
    }

    fn change_listeners(&mut self, stage: &mut Stage, entity: Entity) -> Result<()> {
        let (listeners, random) = (&mut stage.model.listeners, &mut self.random);
        let present = listeners.of(entity);
        if let Some(&listener) =
            present.choose(random).filter(|_| present.len() > 1 || random.random_ratio(1, 5))
        {
            stage.world.unlisten(listener);
            listeners.unlisten((self.run, listener), stage.now);
            return Ok(());
        }
        let topics = pick(random, [&TOPICS[..1], &TOPICS[1..], &TOPICS, &TOPICS]);
        let topics: Vec<_> = topics.iter().map(|&topic| (topic, filter(random, 2))).collect();
        let topic = Topic::<Payload>::new;
        let mut listen =
            stage.world.listen(entity, &topic(topics[0].0)).when(topics[0].1.condition());
        for (name, filter) in &topics[1..] {
            listen = listen.and(&topic(name)).when(filter.condition());
        }
        listeners.listen((self.run, listen.start()?), entity, topics, stage.now);
        Ok(())
    }

    fn change_zones(&mut self, stage: &mut Stage, entity: Entity) -> Result<()> {
        let (Stage { world, model: Model { listeners, .. }, now }, random) =
            (stage, &mut self.random);
        let (joined, to) = (listeners.zones(entity), pick(random, ZONES));
        if joined.contains(&to) {
            listeners.leave_zone(entity, to, *now);
            return Ok(world.leave_zone(entity, to)?);
        }
        let ticket = match joined.choose(random).filter(|_| random.random()) {
            Some(from) => {
                listeners.leave_zone(entity, from, *now);
                world.change_zone(entity, from, to)?
            }
            None => world.join_zone(entity, to)?,
        };
        listeners.join_zone(entity, to, *now);
        self.requests.insert(ticket, (now.real, Request::Join(entity)));
        Ok(())
    }

    fn raise(&mut self, stage: &mut Stage) -> Result<()> {
        let shapes = pick(&mut self.random, [0, 0, 1, 1, 2]);
        let area: Vec<_> = (0..shapes).map(|_| self.shape(stage.model)).collect();
        let (number, random) = (stage.model.events.next_number(), &mut self.random);
        let payload =
            Payload { number, force: random.random_range(0..8), team: random.random_range(0..3) };
        let (topic, mut zones) = (pick(random, TOPICS), Vec::new());
        let mut raise = stage.world.raise(&Topic::new(topic), &payload);
        for index in 0..pick(random, if area.is_empty() { [0, 1, 1, 2] } else { [0, 0, 0, 1] }) {
            let own = self.known.choose(random).filter(|_| index == 0 && random.random());
            let (zone, joined) =
                (pick(random, ZONES), own.map(|&it| stage.model.listeners.zones(it)));
            raise = match own.zip(joined).filter(|(_, joined)| !joined.is_empty()) {
                Some((&entity, joined)) => {
                    zones = [zones, joined].concat();
                    raise.by(entity)
                }
                None => {
                    zones.push(zone);
                    raise.zone(zone)
                }
            };
        }
        if zones.is_empty() && area.is_empty() {
            raise = raise.everywhere();
        }
        let lifetime = random.random_ratio(1, 8).then(|| pick(random, [50, 3000]));
        let lifetime = lifetime.map(Duration::from_millis);
        raise = lifetime.into_iter().fold(raise, palmier::Raise::deadline);
        area.iter().copied().fold(raise, palmier::Raise::area).send()?;
        let zones = zones.into_iter().map(String::from).collect();
        let scope = Scope { topic, payload, zones, area, at: stage.now };
        tracing::debug!(peer = self.run.peer, ?scope, "raises");
        stage.model.events.raise((self.run, stage.world.id()), scope, lifetime);
        Ok(())
    }

    fn list(&mut self, stage: &mut Stage) -> Result<()> {
        let zone = pick(&mut self.random, ZONES);
        let request = (stage.now.real, Request::Members(zone));
        self.requests.insert(stage.world.zone_members(zone)?, request);
        Ok(())
    }

    fn find(&mut self, stage: &mut Stage, name: &str, shown: Option<Box<Seen>>) -> Result<()> {
        let request = Request::Find(Search::new(stage.model, name), shown);
        self.requests.insert(stage.world.find(name)?, (stage.now.real, request));
        Ok(())
    }

    /// Mostly near the edge of some listener's interest, or within it.
    fn place(&mut self, model: &Model) -> DVec3 {
        let (anywhere, random) = (self.terrain.place(&mut self.random), &mut self.random);
        let listening = model.listeners.listening().into_iter().choose(random);
        let spec = listening.and_then(|entity| model.views.living.get(&entity));
        let near = spec.and_then(|it| Some((it.position, it.sight?.reach.x)));
        near.filter(|_| random.random_ratio(3, 4)).map_or(anywhere, |(position, reach)| {
            let way = (anywhere - position).normalize_or_zero();
            Terrain::within(position + way * reach * random.random_range(0.0..1.3))
        })
    }

    fn shape(&mut self, model: &Model) -> Shape {
        let [from, to] = [(); 2].map(|()| self.place(model).to_array());
        match self.random.random_range(0..5) {
            0 => Shape::point(from),
            1 => Shape::segment(from, to),
            2 => Shape::cuboid(from, to),
            _ => Shape::sphere(from, pick(&mut self.random, [1.0, 10.0, 10.0, 100.0, 2500.0])),
        }
    }

    fn sweep(&mut self, model: &Model, version: usize) -> Sweep {
        let [from, to] = [(); 2].map(|()| self.place(model));
        let radius = pick(&mut self.random, [5.0, 30.0, 30.0, 200.0, 200.0, 2500.0]);
        Sweep { version, from: from.to_array(), stride: ((to - from) / 20.0).to_array(), radius }
    }
}

fn filter(random: &mut Random, depth: u32) -> Filter {
    let parts = |random: &mut Random| Box::new([(); 2].map(|()| filter(random, depth - 1)));
    match random.random_range(0..if depth == 0 { 5 } else { 8 }) {
        0..3 => Filter::Always,
        3 => Filter::Team(random.random_range(0..3)),
        4 => Filter::Weaker(random.random_range(1..8)),
        5 => Filter::Not(filter(random, depth - 1).into()),
        6 => Filter::Both(parts(random)),
        _ => Filter::Either(parts(random)),
    }
}
