//! One run of one peer, and the requests that it makes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use palmier::{CellStatus, Delivery, Entity, Error, Event, Id, Outcome, Seen, Ticket, Time, World};
use rand::RngExt;

use super::{
    herd::Herd,
    model::{GROUPS, Item, Life, Model, OBJECTS, Reading, group_index},
    plan::pick,
};
use crate::random::Random;

/// Stands between the model and the first peer, so that tests can break that peer.
pub(super) trait Conduct {
    /// What the model hears of an event.
    fn report(&mut self, _: &World, event: Event) -> Vec<Event> {
        vec![event]
    }

    /// The version that a write really expects.
    fn expect(&self, version: Option<u64>) -> Option<u64> {
        version
    }

    fn clock(&self, world: &World) -> Time {
        world.clock()
    }

    fn visible(&self, world: &World, observer: Entity) -> Vec<Seen> {
        world.visible(observer)
    }

    fn cells(&self, world: &World) -> Vec<CellStatus> {
        world.cells()
    }
}

/// A peer as it ships.
pub(super) struct Sound;

impl Conduct for Sound {}

enum Request {
    /// The group, and the number of the subscription.
    Subscribe(usize, u32),
    Route(Id),
    Read(Reading),
    Write(Item, usize),
}

pub(crate) struct Node {
    pub(super) world: World,
    pub(super) life: Life,
    pub(super) joined: bool,
    pub(super) leaving: bool,
    pub(super) herd: Herd,
    /// The shared time when it was last looked at.
    clock: Time,
    requests: BTreeMap<Ticket, Request>,
    /// The version that it last saw of each object.
    versions: BTreeMap<Item, u64>,
    subscriptions: [u32; GROUPS.len()],
    /// The answers since the present round of the calm began.
    pub(super) owners: Vec<(Id, Id)>,
    pub(super) reads: usize,
}

impl Node {
    pub(super) fn new(world: World, life: Life, herd: Herd) -> Self {
        let (requests, versions, subscriptions, owners) = Default::default();
        let (joined, leaving, clock) = (false, false, Time::ZERO);
        Self {
            world,
            life,
            joined,
            leaving,
            herd,
            clock,
            requests,
            versions,
            subscriptions,
            owners,
            reads: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn check_clock(&mut self, conduct: &dyn Conduct) -> Result<()> {
        let last = std::mem::replace(&mut self.clock, conduct.clock(&self.world));
        ensure!(last <= self.clock, "its shared clock ran backwards by {:?}", last - self.clock);
        Ok(())
    }

    /// Does one random thing.
    pub(super) fn act(&mut self, model: &mut Model, random: &mut Random, conduct: &dyn Conduct) {
        let group = random.random_range(0..GROUPS.len());
        let item = (group, pick(random, OBJECTS));
        match random.random_range(0..40) {
            0 | 1 => self.toggle(model, group),
            2..6 => self.route(random),
            6..10 => self.read(model, item),
            10..16 => self.write(model, item, random, conduct),
            16..26 => self.publish(model, group, Delivery::Ordinary),
            26..36 => self.publish(model, group, Delivery::Reliable),
            36 => (0..10).for_each(|_| self.publish(model, group, Delivery::Reliable)),
            _ => {}
        }
    }

    /// Enters a group, with its life as its avatar, or leaves it.
    pub(super) fn toggle(&mut self, model: &mut Model, group: usize) {
        self.subscriptions[group] += 1;
        if model.updates.is_member(self.life, group) {
            model.updates.unsubscribe(self.life, group);
            return self.world.unsubscribe(GROUPS[group]);
        }
        if let Ok(ticket) = self.world.enter_region(GROUPS[group], self.life.to_string()) {
            model.updates.subscribe(self.life, group);
            self.requests.insert(ticket, Request::Subscribe(group, self.subscriptions[group]));
        }
    }

    pub(super) fn publish(&self, model: &mut Model, group: usize, delivery: Delivery) {
        let send = |data| self.world.publish(GROUPS[group], data, delivery).is_ok();
        model.updates.publish(self.life, group, delivery == Delivery::Reliable, send);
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

    fn write(&mut self, model: &mut Model, item: Item, random: &mut Random, conduct: &dyn Conduct) {
        let expect = random.random_bool(0.5).then(|| self.versions.get(&item).map_or(0, |v| *v));
        let deletes = random.random_ratio(1, 6);
        let (write, value) = model.objects.begin_write(item, self.life.peer, deletes, expect);
        let (object, expect) = (item.1, conduct.expect(expect));
        let ticket = match value {
            Some(value) => self.world.put(GROUPS[item.0], object, value, expect),
            None => self.world.delete(GROUPS[item.0], object, expect),
        };
        self.requests.extend(ticket.map(|ticket| (ticket, Request::Write(item, write))));
    }

    pub(super) fn on_event(&mut self, model: &mut Model, event: Event) -> Result<()> {
        match event {
            Event::Joined => self.joined = true,
            Event::Done { ticket, result, .. } => {
                let request = self.requests.remove(&ticket).context("a request ended twice")?;
                self.on_done(model, request, result)?;
            }
            Event::Message { group, from, data, .. } => {
                model.updates.receive(self.life, group_index(&group)?, from, &data)?;
            }
            Event::Gap { group, from, .. } => {
                model.updates.gap(self.life, group_index(&group)?, from)?;
            }
            Event::Object { group, object, .. } => {
                let item = model.objects.item(&group, &object.name)?;
                self.versions.insert(item, object.version);
                model.objects.observe(item, object.version, &object.value)?;
            }
            Event::Conflict { group, object, .. } => {
                model
                    .objects
                    .conflict(model.objects.item(&group, &object.name)?, self.life.peer)?;
            }
            Event::Entered { observer, seen, .. } => {
                model.views.enter(self.life, observer, *seen)?
            }
            Event::Moved { observer, seen, .. } | Event::Changed { observer, seen, .. } => {
                model.views.update(self.life, observer, *seen)?;
            }
            Event::Left { observer, seen, .. } => model.views.leave(self.life, observer, &seen)?,
            Event::Stopped => {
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
                model.updates.confirm(self.life, group);
            }
            (Request::Route(key), Ok(Outcome::Routed { owner, .. })) => {
                self.owners.push((key, owner));
            }
            (Request::Read(reading), Ok(Outcome::Read { value, version, .. })) => {
                self.versions.insert(reading.item, version);
                self.reads += 1;
                model.objects.end_read(reading, version, value)?;
            }
            (Request::Write(item, write), Ok(Outcome::Written { version, .. })) => {
                self.versions.insert(item, version);
                model.objects.confirm(item, write, version)?;
            }
            (Request::Write(item, write), Err(Error::Stale { version, .. })) => {
                self.versions.insert(item, version);
                model.objects.refuse(item, write, version)?;
            }
            _ => {}
        }
        Ok(())
    }
}
