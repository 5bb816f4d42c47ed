//! One run of one peer, and the requests that it makes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use palmier::{
    CellStatus, Delivery, Entity, Error, Event, EventCellStatus, Id, Outcome, Seen, SharedTime,
    Ticket, Time, World,
};
use rand::RngExt;

use super::{
    entities::OwnEntities,
    events::{EventPlayer, Stage},
    model::{GROUPS, Incarnation, Intent, Item, LIST, Model, OBJECTS, Reading, Value, group_index},
    monsters::OwnMonsters,
    plan::pick,
};
use crate::random::Random;

/// The objects that are dropped and picked up at once, to have earlier deletes forgotten.
const SCRATCH: &str = "litter";
const TOMBSTONES: usize = 150;

/// Stands between the model and the first peer, so that tests can break that peer.
pub(super) trait Behaviour {
    /// What the model hears of an event.
    fn report(&mut self, _: &World, event: Event) -> Vec<Event> {
        vec![event]
    }

    /// The version that a write really expects.
    fn expect(&self, version: Option<u64>) -> Option<u64> {
        version
    }

    fn clock(&self, world: &World) -> SharedTime {
        world.clock()
    }

    fn visible(&self, world: &World, observer: Entity) -> Vec<Seen> {
        world.visible(observer)
    }

    fn cells(&self, world: &World) -> Vec<CellStatus> {
        world.cells()
    }

    fn event_cells(&self, world: &World) -> Vec<EventCellStatus> {
        world.event_cells()
    }
}

/// A peer as it ships.
pub(super) struct Honest;

impl Behaviour for Honest {}

enum Request {
    /// The group, and the number of the subscription.
    Subscribe(usize, u32),
    Route(Id),
    Read(Reading),
    Write(Item, usize, Value),
    Tombstone,
}

pub(crate) struct Node {
    pub(super) world: World,
    pub(super) run: Incarnation,
    pub(super) joined: bool,
    pub(super) leaving: bool,
    /// Whether it has left in good order.
    pub(super) stopped: bool,
    pub(super) started: Time,
    pub(super) entities: OwnEntities,
    pub(super) monsters: Option<OwnMonsters>,
    pub(super) events: Option<EventPlayer>,
    /// The shared time when it was last looked at.
    clock: SharedTime,
    requests: BTreeMap<Ticket, Request>,
    /// The version and the value that it last saw of each object.
    seen: BTreeMap<Item, (u64, Value)>,
    subscriptions: [u32; GROUPS.len()],
    /// The answers since the present round of the recovery began.
    pub(super) owners: Vec<(Id, Id)>,
    pub(super) reads: usize,
}

impl Node {
    pub(super) fn new(
        world: World,
        run: Incarnation,
        entities: OwnEntities,
        started: Time,
    ) -> Self {
        let (requests, seen, subscriptions, owners) = Default::default();
        let (joined, leaving, clock) = (false, false, SharedTime::ZERO);
        Self {
            world,
            run,
            joined,
            leaving,
            stopped: false,
            started,
            entities,
            monsters: None,
            events: None,
            clock,
            requests,
            seen,
            subscriptions,
            owners,
            reads: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn check_clock(&mut self, behaviour: &dyn Behaviour) -> Result<()> {
        let last = std::mem::replace(&mut self.clock, behaviour.clock(&self.world));
        ensure!(last <= self.clock, "its shared clock ran backwards by {:?}", last - self.clock);
        Ok(())
    }

    /// Does one random thing.
    pub(super) fn act(
        &mut self,
        model: &mut Model,
        random: &mut Random,
        behaviour: &dyn Behaviour,
    ) {
        let group = random.random_range(0..GROUPS.len());
        let item = (group, pick(random, OBJECTS));
        match random.random_range(0..40) {
            0 | 1 => self.toggle(model, group),
            2..6 => self.route(random),
            6..10 => self.read(model, item),
            10..16 => self.write(model, item, random, behaviour),
            16..26 => self.publish(model, group, Delivery::Ordinary),
            26..36 => self.publish(model, group, Delivery::Reliable),
            36 => (0..10).for_each(|_| self.publish(model, group, Delivery::Reliable)),
            37 if model.assumed.forgets && random.random_ratio(1, 6) => {
                self.delete_many(group, random)
            }
            _ => {}
        }
    }

    /// Enters a group, with its incarnation as its avatar, or leaves it.
    pub(super) fn toggle(&mut self, model: &mut Model, group: usize) {
        self.subscriptions[group] += 1;
        if model.updates.is_member(self.run, group) {
            model.updates.unsubscribe(self.run, group);
            return self.world.unsubscribe(GROUPS[group]);
        }
        if let Ok(ticket) = self.world.enter_region(GROUPS[group], self.run.to_string()) {
            model.updates.subscribe(self.run, group);
            self.requests.insert(ticket, Request::Subscribe(group, self.subscriptions[group]));
        }
    }

    pub(super) fn publish(&self, model: &mut Model, group: usize, delivery: Delivery) {
        let send = |data| self.world.publish(GROUPS[group], data, delivery).is_ok();
        model.updates.publish(self.run, group, delivery == Delivery::Reliable, send);
    }

    pub(super) fn route(&mut self, random: &mut Random) {
        let key = Id::from(random.random::<u128>());
        self.requests.extend(self.world.route(key, "").map(|ticket| (ticket, Request::Route(key))));
    }

    pub(super) fn read(&mut self, model: &mut Model, item: Item) {
        let request = Request::Read(model.objects.begin_read(item));
        self.requests
            .extend(self.world.get(GROUPS[item.0], item.1).map(|ticket| (ticket, request)));
    }

    fn write(
        &mut self,
        model: &mut Model,
        item: Item,
        random: &mut Random,
        behaviour: &dyn Behaviour,
    ) {
        let (version, value) = self.seen.get(&item).cloned().unwrap_or_default();
        let (appends, lenient) = (item.1 == LIST, random.random());
        let expect = (appends || random.random()).then_some(version);
        let (deletes, after) = (!appends && random.random_ratio(1, 6), value.filter(|_| appends));
        let intent = Intent {
            author: self.run.peer,
            deletes,
            expect,
            lenient,
            after: after.unwrap_or_default(),
        };
        let (write, value) = model.objects.begin_write(&model.assumed, item, intent);
        let (object, expect) = (item.1, behaviour.expect(expect));
        self.world.accept_provisional_claims(lenient);
        let ticket = match value.clone() {
            Some(value) => self.world.put(GROUPS[item.0], object, value, expect),
            None => self.world.delete(GROUPS[item.0], object, expect),
        };
        self.requests.extend(ticket.map(|ticket| (ticket, Request::Write(item, write, value))));
    }

    fn delete_many(&mut self, group: usize, random: &mut Random) {
        for _ in 0..TOMBSTONES {
            let ticket = self.world.delete(
                GROUPS[group],
                &format!("{SCRATCH} {}", random.random::<u32>()),
                None,
            );
            self.requests.extend(ticket.map(|ticket| (ticket, Request::Tombstone)));
        }
    }

    /// Has its player of events do something, if it has one.
    pub(super) fn with_events<T: Default>(
        &mut self,
        (model, now): (&mut Model, Time),
        action: impl FnOnce(&mut EventPlayer, &mut Stage) -> Result<T>,
    ) -> Result<T> {
        let Some(player) = &mut self.events else { return Ok(T::default()) };
        action(player, &mut Stage::new(&self.world, model, now))
    }

    pub(super) fn on_event(&mut self, model: &mut Model, now: Time, event: Event) -> Result<()> {
        let event = match &mut self.events {
            Some(player) => player.on_event(&mut Stage::new(&self.world, model, now), event)?,
            None => Some(event),
        };
        let Some(event) = event else { return Ok(()) };
        let event = match &mut self.monsters {
            Some(monsters) => monsters.on_event(model, event)?,
            None => Some(event),
        };
        let Some(event) = event else { return Ok(()) };
        match event {
            Event::Joined => self.joined = true,
            Event::Object { object, .. } | Event::Conflict { object, .. }
                if object.name.starts_with(SCRATCH) => {}
            Event::Done { ticket, result, .. } => {
                let request = self.requests.remove(&ticket).context("a request ended twice")?;
                self.on_done(model, request, result)?;
            }
            Event::Message { group, from, data, .. } => {
                model.updates.receive(self.run, group_index(&group)?, from, &data)?;
            }
            Event::Gap { group, from, .. } => {
                model.updates.gap(self.run, group_index(&group)?, from)?;
            }
            Event::Object { group, object, .. } => {
                let item = model.objects.item(&group, &object.name)?;
                model.objects.show(&model.assumed, item, &object)?;
                self.seen.insert(item, (object.version, object.value));
            }
            Event::Conflict { group, object, lost, .. } => {
                let item = model.objects.item(&group, &object.name)?;
                model.objects.conflict(&model.assumed, item, self.run.peer, &lost)?;
            }
            Event::Entered { observer, seen, .. } => {
                model.views.enter(self.run, observer, *seen)?
            }
            Event::Moved { observer, seen, .. } | Event::Changed { observer, seen, .. } => {
                model.views.update(self.run, observer, *seen)?;
            }
            Event::Left { observer, seen, .. } => model.views.leave(self.run, observer, &seen)?,
            Event::Stopped => {
                self.stopped = true;
                ensure!(self.leaving, "it stopped unasked");
                ensure!(self.is_idle(), "it stopped with requests unanswered");
            }
            _ => {}
        }
        Ok(())
    }

    fn on_done(
        &mut self,
        model: &mut Model,
        request: Request,
        result: Result<Outcome, Error>,
    ) -> Result<()> {
        match (request, result) {
            (Request::Subscribe(group, number), Ok(_)) if number == self.subscriptions[group] => {
                model.updates.confirm(self.run, group);
            }
            (Request::Route(key), Ok(Outcome::Routed { owner, .. })) => {
                self.owners.push((key, owner));
            }
            (
                Request::Read(reading),
                Ok(Outcome::Read { value, version, provisional, trunk, .. }),
            ) => {
                self.seen.insert(reading.item, (version, value.clone()));
                self.reads += 1;
                let trunk = (!provisional).then_some(trunk);
                model.objects.end_read(&model.assumed, reading, (trunk, version), value)?;
            }
            (
                Request::Write(item, write, value),
                Ok(Outcome::Written { version, provisional, trunk, .. }),
            ) => {
                self.seen.insert(item, (version, value));
                let trunk = (!provisional).then_some(trunk);
                model.objects.confirm(&model.assumed, (item, write), (trunk, version))?;
            }
            (Request::Write(item, write, _), Err(Error::Stale { version, provisional, .. })) => {
                // It no longer knows which value goes with which version.
                self.seen.remove(&item);
                if !provisional {
                    model.objects.refuse(&model.assumed, (item, write), Some(version))?;
                }
                if !self.leaving {
                    self.read(model, item);
                }
            }
            (Request::Write(item, write, _), Err(Error::NotFinal)) => {
                model.objects.refuse(&model.assumed, (item, write), None)?;
            }
            _ => {}
        }
        Ok(())
    }
}
