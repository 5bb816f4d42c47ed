//! A peer that writes down what it does and what reaches it.

use std::time::Duration;

use palmier::{Bytes, Delivery, Error, Event, Id, Outcome, Ticket, Time, World};

use super::{Meter, Script, Stamp};
use crate::measure::{
    Account, Author, Count, GRACE, Group, Item, Ledger, Membership, Metric, Write, micros,
};

const GROUP_PREFIX: &str = "region-";

pub(crate) fn group_name(group: Group) -> String {
    format!("{GROUP_PREFIX}{group}")
}

pub(super) fn group_number(name: &str) -> Option<Group> {
    name.strip_prefix(GROUP_PREFIX)?.parse().ok()
}

/// A group that a player is in, or has asked to be in.
struct Subscription {
    group: Group,
    name: String,
    asked: Time,
    measured: bool,
    ticket: Option<Ticket>,
    confirmed: Option<Time>,
}

impl Subscription {
    fn counts_from(&self) -> Time {
        self.confirmed.unwrap_or(Time::NEVER).min(self.asked + GRACE)
    }

    fn record_wait(&self, meter: &mut Meter) {
        if self.measured {
            meter.tally.spreads[Metric::Subscribe].record(micros(meter.now - self.asked));
        }
    }
}

enum Request {
    Lookup,
    Write { item: Item, value: Bytes, measured: bool },
}

pub(crate) struct Player {
    world: World,
    ledger: Ledger,
    subscriptions: Vec<Subscription>,
    pending: Vec<(Ticket, Request)>,
    writes: u64,
}

impl Player {
    pub(crate) fn new(world: World, author: Author, meter: &Meter) -> Self {
        // Food that is eaten twice does less harm than a game that stands still.
        world.accept_provisional_claims(true);
        let ledger = Ledger::new(author, meter.clock);
        Self { world, ledger, subscriptions: Vec::new(), pending: Vec::new(), writes: 0 }
    }

    pub(crate) fn author(&self) -> Author {
        self.ledger.author
    }

    pub(crate) fn world(&self) -> &World {
        &self.world
    }

    pub(crate) fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    /// The names of the groups that it is in, or has asked to be in.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        self.subscriptions.iter().map(|subscription| subscription.name.as_str())
    }

    /// The names of the groups in which it counts as a member.
    pub(crate) fn member_of(&self, now: Time) -> impl Iterator<Item = &str> {
        self.subscriptions
            .iter()
            .filter(move |subscription| subscription.counts_from() <= now)
            .map(|subscription| subscription.name.as_str())
    }

    /// Makes `group` its only one.
    pub(super) fn switch_to(&mut self, group: Group, avatar: Option<&[u8]>, meter: &mut Meter) {
        while let Some(other) =
            self.subscriptions.iter().find(|subscription| subscription.group != group)
        {
            self.leave(other.group, meter);
        }
        self.join(group, avatar, meter);
    }

    /// Subscribes to `group` unless it has, and asks again if that has failed.
    pub(super) fn join(&mut self, group: Group, avatar: Option<&[u8]>, meter: &Meter) {
        let index = self
            .subscriptions
            .binary_search_by_key(&group, |subscription| subscription.group)
            .unwrap_or_else(|index| {
                let (name, asked, measured) = (group_name(group), meter.now, meter.measuring);
                self.subscriptions.insert(
                    index,
                    Subscription { group, name, asked, measured, ticket: None, confirmed: None },
                );
                index
            });
        let subscription = &mut self.subscriptions[index];
        if subscription.ticket.is_none() {
            subscription.ticket = match avatar {
                Some(avatar) => self.world.enter_region(&subscription.name, avatar.to_vec()).ok(),
                None => self.world.subscribe(&subscription.name).ok(),
            };
        }
    }

    pub(super) fn leave(&mut self, group: Group, meter: &mut Meter) {
        if let Ok(index) =
            self.subscriptions.binary_search_by_key(&group, |subscription| subscription.group)
        {
            let subscription = self.subscriptions.remove(index);
            self.world.unsubscribe(&subscription.name);
            self.end_subscription(subscription, meter);
        }
    }

    /// Publishes an update of `size` bytes to its only group, as it plans to every `period`.
    pub(super) fn publish(
        &mut self,
        body: &[u8],
        size: usize,
        period: Duration,
        meter: &mut Meter,
    ) {
        if let Some(subscription) = self.subscriptions.first() {
            self.send(
                subscription.group,
                self.stamp(meter).write(body, size),
                meter.delivery,
                period,
                meter,
            );
        }
    }

    /// Publishes an update of the entity in `slot`, which replaces none of another entity.
    pub(super) fn publish_to(
        &mut self,
        group: Group,
        slot: u32,
        body: &[u8],
        period: Duration,
        meter: &mut Meter,
    ) {
        let delivery = match meter.delivery {
            Delivery::Latest(_) => Delivery::Latest(slot),
            other => other,
        };
        let data = self.stamp(meter).write(body, Stamp::BYTES + body.len());
        self.send(group, data, delivery, period, meter);
    }

    /// Sets an object to `state`, followed by words that no other write has.
    pub(super) fn write(&mut self, item: Item, state: &str, expect: u64, meter: &Meter) {
        self.writes += 1;
        let value = Bytes::from(format!("{state} {}.{}", self.ledger.author, self.writes));
        let put = self.world.put(&group_name(item.0), &item.1, value.clone(), Some(expect));
        if let Ok(ticket) = put {
            self.pending.push((ticket, Request::Write { item, value, measured: meter.measuring }));
        }
    }

    pub(crate) fn look_up(&mut self, key: Id, meter: &mut Meter) {
        match self.world.route(key, self.stamp(meter).write(&[], Stamp::BYTES)) {
            _ if !meter.measuring => {}
            Ok(ticket) => self.pending.push((ticket, Request::Lookup)),
            Err(_) => count_lookup(None, meter),
        }
    }

    /// Notes an update, and returns its stamp if it is a delivery to be measured.
    pub(crate) fn receive(&mut self, data: &[u8], hops: u32, meter: &mut Meter) -> Option<Stamp> {
        let stamp = Stamp::read(data)?;
        if !self.ledger.receive(stamp.author, stamp.number) {
            meter.tally.add(Count::Duplicates, 1);
            return None;
        }
        meter.tally.spreads[Metric::TreeHops].record(hops.into());
        let delay = meter.now.as_micros().wrapping_sub(stamp.sent).cast_signed();
        if stamp.clock != meter.clock {
            meter.least_delays.record(stamp.clock, meter.clock, delay);
        } else if let Ok(delay) = u64::try_from(delay) {
            meter.tally.spreads[Metric::Latency].record(delay);
        }
        Some(stamp)
    }

    /// Takes any event but an update.
    pub(crate) fn handle(&mut self, event: Event, script: &mut dyn Script, meter: &mut Meter) {
        match event {
            Event::Done { ticket, result, .. } => self.finish(ticket, result, script, meter),
            Event::Gap { .. } => meter.tally.add(Count::Gaps, 1),
            Event::Object { group, object, .. } => {
                if let Some(group) = group_number(&group) {
                    script.saw((group, object.name.clone()), &object, meter);
                }
            }
            Event::Conflict { group, object, .. } => {
                if let Some(group) = group_number(&group) {
                    meter.tally.add(Count::Conflicts, 1);
                    meter.writes.overrule(group, &object.name, self.ledger.author);
                }
            }
            Event::Adopted { seen, .. } => script.adopt(&seen, self.author(), meter),
            Event::Yielded { entity, .. } => script.give_up(entity, self.author(), meter),
            _ => {}
        }
    }

    /// Counts the lookups that are still unanswered as lost.
    pub(crate) fn give_up_lookups(&mut self, meter: &mut Meter) {
        for _ in self.pending.extract_if(.., |(_, request)| matches!(request, Request::Lookup)) {
            count_lookup(None, meter);
        }
    }

    pub(crate) fn account(&mut self) -> Account<'_> {
        let subscriptions = self
            .subscriptions
            .iter()
            .map(|subscription| (subscription.group, subscription.counts_from().as_micros()));
        (&mut self.ledger, subscriptions.collect())
    }

    /// Ends its subscriptions, and hands over all that it has recorded.
    pub(crate) fn take_ledger(&mut self, meter: &mut Meter) -> Ledger {
        std::mem::take(&mut self.subscriptions)
            .into_iter()
            .for_each(|subscription| self.end_subscription(subscription, meter));
        std::mem::take(&mut self.ledger)
    }

    fn send(
        &mut self,
        group: Group,
        data: Vec<u8>,
        delivery: Delivery,
        period: Duration,
        meter: &mut Meter,
    ) {
        match self.world.publish(&group_name(group), data, delivery) {
            _ if !meter.measuring => {}
            Ok(()) => self.ledger.publish(group, meter.now.as_micros(), micros(period)),
            Err(_) => meter.tally.add(Count::Refused, 1),
        }
    }

    fn stamp(&self, meter: &Meter) -> Stamp {
        let number = if meter.measuring { self.ledger.next_number() } else { 0 };
        let Ledger { author, clock, .. } = self.ledger;
        Stamp { author, number, sent: meter.now.as_micros(), clock }
    }

    fn end_subscription(&mut self, subscription: Subscription, meter: &mut Meter) {
        if meter.now <= subscription.counts_from() {
            return;
        }
        // A confirmation that never came must not be missing from the spread.
        if subscription.confirmed.is_none() {
            subscription.record_wait(meter);
        }
        let (from, until) = (subscription.counts_from().as_micros(), meter.now.as_micros());
        self.ledger.memberships.push(Membership { group: subscription.group, from, until });
    }

    fn finish(
        &mut self,
        ticket: Ticket,
        result: Result<Outcome, Error>,
        script: &mut dyn Script,
        meter: &mut Meter,
    ) {
        if let Some(subscription) =
            self.subscriptions.iter_mut().find(|subscription| subscription.ticket == Some(ticket))
        {
            if result.is_ok() {
                subscription.confirmed = Some(meter.now);
                subscription.record_wait(meter);
            } else {
                subscription.ticket = None;
            }
            return;
        }
        let Some(index) = self.pending.iter().position(|&(t, _)| t == ticket) else { return };
        match (self.pending.swap_remove(index).1, result) {
            (Request::Lookup, Ok(Outcome::Routed { hops, .. })) => count_lookup(Some(hops), meter),
            (Request::Lookup, _) => count_lookup(None, meter),
            (
                Request::Write { item, value, measured },
                Ok(Outcome::Written { version, provisional, .. }),
            ) => {
                script.wrote(item.clone(), (version, &value), meter);
                meter
                    .keys
                    .entry(item.0)
                    .or_insert_with(|| self.world.group_key(&group_name(item.0)));
                meter.tally.add(Count::Acknowledged, measured.into());
                meter.tally.add(Count::Provisional, (measured && provisional).into());
                meter
                    .writes
                    .confirm(item, Write::new(self.ledger.author, version, value, measured));
            }
            (Request::Write { .. }, _) => {}
        }
    }
}

fn count_lookup(hops: Option<u32>, meter: &mut Meter) {
    meter.tally.add(Count::Lookups, 1);
    match hops {
        Some(hops) => meter.tally.spreads[Metric::RouteHops].record(hops.into()),
        None => meter.tally.add(Count::LookupsLost, 1),
    }
}
