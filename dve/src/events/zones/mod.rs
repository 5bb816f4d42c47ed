//! Zones. Each is a Scribe group, whose tree the events follow.
//!
//! An entity listens in the trees of its zones and of all around them, and raises only into its
//! own. That is why an event reaches inner zones and not outer ones.

mod relay;
mod root_watch;

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, SharedTime, Time};
use palmier_proto::events::{Spread, SubscriptionFilter};

pub(super) use self::relay::Relay;
use super::{
    Context,
    demand::Demand,
    memberships::{WORLD, lineage},
    raised::Raised,
};
use crate::{Error, Occurrence, Outcome, Ticket, keys::Reserved};

/// The most trees that a peer is in for its own game, and the most that it serves for others.
const MAX_TREES: usize = 16_384;
/// How long a peer stays in a tree after it has aimed an event at the zone, or listed its members.
const LINGER: Duration = Duration::from_secs(40);
/// How long an entity waits for its place in a zone's trees before the game is told so.
const GIVE_UP: Duration = Duration::from_secs(30);
/// The most requests that wait for that.
const MAX_JOINS: usize = 65_536;

#[derive(Default)]
pub(super) struct Zones {
    relays: Map<Id, Relay>,
    /// The keys of those that this peer has joined.
    keys: Map<Arc<str>, Id>,
    /// The calls that wait for this peer to have its place in a zone, and when each was made.
    joins: Vec<(Ticket, Arc<str>, Time)>,
}

fn key(cx: &Context, zone: &str) -> Id {
    Reserved::Zone(zone).key(cx.overlay)
}

/// The zones whose trees an event follows.
fn zones_of(event: &Occurrence) -> impl Iterator<Item = &str> {
    event.zones.iter().map(String::as_str).chain(event.zones.is_empty().then_some(WORLD))
}

impl Zones {
    pub(super) fn is_empty(&self) -> bool {
        self.relays.is_empty() && self.joins.is_empty()
    }

    /// Whether something that the game has raised may still wait for a tree.
    pub(super) fn is_busy(&self) -> bool {
        let waits = |relay: &Relay| !relay.recent.is_empty() && !relay.is_settled();
        self.relays.values().any(|relay| relay.name.is_some() && waits(relay))
    }

    pub(super) fn held(&self) -> usize {
        self.relays.values().map(|relay| relay.recent.bytes).sum()
    }

    pub(super) fn relay(&self, key: Id) -> Option<&Relay> {
        self.relays.get(&key)
    }

    /// What this peer's listeners want, whatever the zone.
    pub(super) fn demand(&self) -> Option<&Demand> {
        self.joined(WORLD)?.own.as_ref()
    }

    /// Whether any other peer may want an event, wherever it is.
    pub(super) fn may_be_wanted(&self, event: &Occurrence) -> bool {
        self.joined(WORLD).is_none_or(|world| !world.is_settled() || world.is_wanted_beyond(event))
    }

    /// Whether this peer has been out of touch with one of an event's trees ever since raising it.
    pub(super) fn is_out_of_touch(&self, cx: &Context, event: &Occurrence) -> bool {
        let is_out = |zone| self.joined(zone).is_some_and(|it| it.is_out_of_touch(cx, event.time));
        if event.area.is_empty() { zones_of(event).any(is_out) } else { is_out(WORLD) }
    }

    /// Joins a zone's tree, or stays in it for a while longer. Returns its key.
    pub(super) fn visit(&mut self, cx: &mut Context, zone: &str) -> Result<Id, Error> {
        let relay = self.join(cx, zone)?;
        relay.used = cx.clock();
        Ok(relay.key)
    }

    pub(super) fn want(&mut self, cx: &mut Context, mut zones: Map<Arc<str>, Demand>) {
        for relay in self.relays.values_mut() {
            relay.want(relay.name.as_ref().and_then(|name| zones.swap_remove(name)));
        }
        for (zone, demand) in zones {
            let joined = self.join(cx, &zone).map(|relay| relay.want(Some(demand)));
            cx.admits(joined.is_ok());
        }
    }

    /// Joins the trees that an entity needs for a zone. The ticket ends once this peer has its
    /// place in all of them.
    pub(super) fn enter(
        &mut self,
        cx: &mut Context,
        zone: &str,
        ticket: Ticket,
    ) -> Result<(), Error> {
        if self.joins.len() >= MAX_JOINS {
            return Err(Error::Busy);
        }
        lineage(zone).try_for_each(|zone| self.join(cx, zone).map(drop))?;
        self.joins.push((ticket, zone.into(), cx.now()));
        Ok(())
    }

    pub(super) fn raise(&mut self, cx: &mut Context, raised: &Arc<Raised>) -> Result<(), Error> {
        let keys = zones_of(&raised.event).map(|zone| self.visit(cx, zone));
        for key in keys.collect::<Result<Vec<_>, _>>()? {
            if let Some(relay) = self.relays.get_mut(&key).filter(|_| raised.is_new_at(cx, key)) {
                relay.spread(cx, cx.me(), raised);
            }
        }
        Ok(())
    }

    pub(super) fn on_filter(
        &mut self,
        cx: &mut Context,
        from: Id,
        filter: SubscriptionFilter,
    ) -> Result<(), Malformed> {
        let key = Id::required(filter.zone)?;
        if !self.relays.contains_key(&key) {
            let room = self.relays.len() - self.keys.len() < MAX_TREES;
            if cx.scribe.tree(key).is_none() || !cx.admits(room) {
                return Ok(());
            }
        }
        self.relays.entry(key).or_insert_with(|| Relay::new(key)).on_filter(cx, from, filter)
    }

    /// Passes an event on, and returns it if it is new here.
    pub(super) fn on_spread(
        &mut self,
        cx: &mut Context,
        from: Id,
        spread: Spread,
    ) -> Result<Option<Arc<Raised>>, Malformed> {
        let zone = Id::required(spread.zone)?;
        let Some(relay) = self.relays.get_mut(&zone) else { return Ok(None) };
        let Some(raised) = Raised::admit_at(cx, zone, spread.raised)? else { return Ok(None) };
        let event = &raised.event;
        if !event.area.is_empty() || zones_of(event).all(|name| key(cx, name) != zone) {
            return Err(Malformed("an event is not for the zone that it has come to"));
        }
        relay.spread(cx, from, &raised);
        Ok(Some(raised))
    }

    pub(super) fn on_lost(&mut self, now: SharedTime, peer: Id) {
        self.relays.values_mut().for_each(|relay| relay.on_lost(now, peer));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.relays.retain(|&key, relay| {
            let unused = relay.own.is_none() && relay.used + LINGER <= cx.clock();
            if let Some(name) = relay.name.take_if(|_| unused) {
                self.keys.swap_remove(&name);
                cx.scribe.unsubscribe(cx.overlay, key);
            }
            relay.tend(cx);
            relay.name.is_some() || relay.neighbours().next().is_some()
        });
        for (ticket, zone, asked) in std::mem::take(&mut self.joins) {
            let relays = lineage(&zone).map(|zone| self.joined(zone)).collect::<Option<Vec<_>>>();
            let result = match relays {
                None => Err(Error::Cancelled),
                Some(relays) if relays.iter().all(|it| it.is_settled()) => Ok(Outcome::InZone),
                Some(_) if asked + GIVE_UP <= cx.now() => {
                    Err(Error::Unavailable { reason: "the zone has not answered yet" })
                }
                Some(_) => {
                    self.joins.push((ticket, zone, asked));
                    continue;
                }
            };
            cx.inbox.finish(ticket, result);
        }
    }

    pub(super) fn leave_all(&mut self, cx: &mut Context) {
        self.keys.drain(..).for_each(|(_, key)| cx.scribe.unsubscribe(cx.overlay, key));
        self.relays.values_mut().for_each(|relay| (relay.name, relay.own) = (None, None));
    }

    fn joined(&self, zone: &str) -> Option<&Relay> {
        self.relays.get(self.keys.get(zone)?)
    }

    fn join(&mut self, cx: &mut Context, zone: &str) -> Result<&mut Relay, Error> {
        let known = self.keys.get(zone).copied();
        let key = known.unwrap_or_else(|| key(cx, zone));
        if known.is_none() {
            Error::check_size("the number of a peer's zones", self.keys.len() + 1, MAX_TREES)?;
            cx.scribe.subscribe(cx.overlay, key).map_err(|_| Error::Busy)?;
            self.keys.insert(zone.into(), key);
        }
        let relay = self.relays.entry(key).or_insert_with(|| Relay::new(key));
        relay.name.get_or_insert_with(|| zone.into());
        Ok(relay)
    }
}
