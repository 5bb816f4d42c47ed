//! Events: O'Connell's topics, constraints and zones, and Heger's areas and continuous events.
//! `docs/events.md` describes them.
//!
//! However an event travels, through the trees of `zones` or the cells of `areas`, or is computed as
//! a step of one of the `courses`, it ends in the same exact match at the `listeners`.

mod api;
mod areas;
mod condition;
mod context;
mod courses;
mod demand;
mod gate;
mod listeners;
mod losses;
mod memory;
mod raised;
mod topic;
mod value;
mod zones;

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Alarm, Id, Malformed, Notice, Time, Watch};
use palmier_proto::events::message::Body;

pub use self::{
    api::{Launch, Listen, Raise},
    areas::EventCellStatus,
    condition::{Condition, Field},
    courses::{Course, Formula},
    gate::Verdict,
    listeners::Listener,
    topic::{Occurrence, Topic},
    value::Value,
    zones::ZoneMember,
};
use self::{
    areas::Areas,
    courses::{Ledgers, Requests, Runner},
    listeners::Listeners,
    losses::Losses,
    memory::Allowance,
    raised::Raised,
    zones::{WORLD, Zones},
};
pub(crate) use self::{
    context::{Context, Shared},
    courses::is_ledger,
};
use crate::{Error, Event, Ticket};

/// The protocol number on the overlay.
pub(crate) const PROTOCOL: u32 = 5;
/// How often listeners are followed, trees looked at and leases checked.
const TICK: Duration = Duration::from_millis(100);
/// The least time between two ticks, while listeners come and go.
const HASTE: Duration = Duration::from_millis(20);
/// A peer that has just raised an event stays this long before it leaves, for wishes that are on
/// their way and to notice a dead link.
const FAREWELL: Duration = Duration::from_millis(2500);
/// The same at most, while it lacks its place in a tree.
const LONG_FAREWELL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Events {
    listeners: Listeners,
    zones: Zones,
    areas: Areas,
    runner: Runner,
    requests: Requests,
    pub(crate) ledgers: Ledgers,
    allowance: Allowance,
    losses: Losses,
    /// The shared time at the last tick, by which the game's own thread judges deadlines.
    pub(crate) ticked: Time,
    pub(crate) tick: Alarm,
    step: Alarm,
}

/// Whether a message carries or manages events, and is not a report of position or an acknowledgement.
pub(crate) fn is_counted(body: &Body) -> bool {
    !matches!(body, Body::Report(_) | Body::Answer(_) | Body::Reply(_) | Body::Receipt(_))
}

/// Whether one of this peer's events has not got on its way.
fn is_stuck(cx: &Context, zones: &Zones, areas: &Areas, raised: &Raised) -> bool {
    cx.scribe.is_cut_off() || zones.has_stranded(cx, &raised.event) || areas.owes(raised)
}

impl Events {
    /// `routed` says that it was sent to a key, and not on a link.
    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        (from, routed): (Id, bool),
        body: Body,
    ) -> Result<(), Malformed> {
        let stations = &mut self.areas.stations;
        match body {
            Body::Wish(wish) => {
                self.areas.on_wish();
                self.zones.on_wish(cx, from, wish)?;
            }
            Body::Spread(spread) => {
                let raised = self.zones.on_spread(cx, from, spread)?;
                // Even one that only passes through, since a listener may be newer than this peer's wish.
                if let Some(raised) = raised.filter(|raised| raised.is_new_at(cx, cx.me())) {
                    *cx.deliveries += u64::from(self.listeners.deliver(cx, &raised.event));
                }
            }
            Body::RollCall(call) => {
                self.zones.on_roll_call(cx, from, call);
                self.zones.call_rolls(cx, &self.listeners.memberships);
            }
            Body::Roll(roll) => {
                self.zones.on_roll(from, roll);
                self.zones.call_rolls(cx, &self.listeners.memberships);
            }
            Body::Report(report) => stations.on_report(cx, from, report)?,
            Body::Post(post) => stations.on_post(cx, (from, routed), post)?,
            Body::Receipt(receipt) => self.areas.on_receipt(cx, from, receipt)?,
            Body::Assignment(assignment) => stations.on_assignment(cx, from, assignment)?,
            Body::Answer(answer) => self.areas.on_answer(cx, from, answer, &mut self.runner)?,
            Body::Raised(signed) => {
                if let Some(raised) = Raised::admit(cx, cx.me(), signed)? {
                    *cx.deliveries += 1;
                    self.listeners.deliver(cx, &raised.event);
                }
            }
            Body::Copy(copy) => {
                self.runner.on_copy(cx, &copy)?;
                self.step.set(cx.now());
            }
            // Nobody has signed it, so only a cell that this peer reports to is believed.
            Body::Step(step) if self.areas.reporter.roots().any(|root| root == from) => {
                courses::on_step(cx, &mut self.listeners, step)?;
            }
            Body::Step(_) => {}
            Body::Request(request) => self.ledgers.on_request(cx, from, request)?,
            Body::Reply(reply) => self.requests.on_reply(cx, from, reply, &mut self.runner),
        }
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined => self.listeners.on_joined(cx.clock()),
            Notice::ClockStepped => self.ledgers.on_clock_stepped(cx),
            Notice::RingChanged => self.areas.stations.on_ring_changed(cx),
            Notice::Lost(peer) => {
                self.zones.on_lost(cx.clock(), peer);
                self.areas.on_lost(peer);
            }
            Notice::Stopped => self.abandon(cx),
            Notice::Resigned => {
                self.abandon(cx);
                (self.listeners, self.runner) = Default::default();
                self.zones.leave_all(cx);
                self.areas.reporter.withdraw(cx, Time::NEVER);
                self.areas.stations.on_ring_changed(cx);
            }
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        self.tick.time().min(self.step.time())
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        let (ticks, steps) = (self.tick.ring(cx.now()), self.step.ring(cx.now()));
        if !cx.has_joined() {
            return;
        }
        if ticks {
            self.tend(cx);
        }
        if ticks || steps {
            let next = self.runner.run(cx, &mut self.listeners);
            if next != Time::NEVER {
                self.step.set(cx.local(next));
            }
        }
    }

    /// Makes sure of the next tick, unless there is nothing to tend.
    pub(crate) fn stay_awake(&mut self, cx: &Context) {
        let quiet = self.listeners.is_empty() && self.zones.is_empty() && self.areas.is_empty();
        let still = self.runner.is_empty() && self.requests.is_empty() && self.ledgers.is_empty();
        let forgotten = self.losses.is_empty() && cx.shared.memory.is_empty();
        if cx.has_joined() && !(quiet && still && forgotten) {
            let wait = if self.listeners.changed { self.ticked + HASTE - cx.clock() } else { TICK };
            self.tick.set(cx.now() + wait);
        }
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.areas.reporter.roots().map(|root| (root, Watch::Steady)));
        self.areas.stations.watches(list);
    }

    /// Whether a peer that is about to leave has something of its game's to finish.
    pub(crate) fn is_busy(&self, now: Time) -> bool {
        let stay =
            if self.zones.is_busy() || self.areas.is_busy() { LONG_FAREWELL } else { FAREWELL };
        !self.requests.is_empty()
            || self.allowance.last_used().is_some_and(|time| now < time + stay)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.listeners.is_ready()
    }

    /// The next event of a listener that has constraints of its own.
    pub(crate) fn poll(&mut self) -> Option<Event> {
        self.listeners.poll(self.ticked)
    }

    pub(crate) fn into_tickets(self) -> impl Iterator<Item = Ticket> {
        self.zones.into_tickets().chain(self.requests.into_tickets())
    }

    fn raise(&mut self, cx: &mut Context, event: Occurrence) -> Result<(), Error> {
        if !self.allowance.has_room(event.time) || cx.inbox.is_flooded() {
            return Err(Error::Busy);
        }
        let raised = Arc::new(Raised::new(cx, event));
        if raised.event.area.is_empty() {
            self.zones.raise(cx, &raised)?;
        } else {
            // Every listener is in the world's tree, which therefore knows what nobody wants.
            self.zones.visit(cx, WORLD)?;
            self.areas.raise(cx, &self.zones, raised.clone());
        }
        self.allowance.spend(&raised);
        raised.is_new_at(cx, cx.me());
        self.listeners.deliver(cx, &raised.event);
        self.losses.watch(raised);
        Ok(())
    }

    fn abandon(&mut self, cx: &mut Context) {
        self.losses.abandon(cx, |cx, raised| is_stuck(cx, &self.zones, &self.areas, raised));
    }

    fn tend(&mut self, cx: &mut Context) {
        self.ticked = cx.clock();
        self.losses.expire(cx, |cx, raised| is_stuck(cx, &self.zones, &self.areas, raised));
        cx.shared.memory.tend(self.ticked);
        cx.shared.memory.held = self.zones.held() + self.areas.stations.held();
        self.listeners.tend(cx);
        if std::mem::take(&mut self.listeners.changed) {
            self.zones.want(cx, self.listeners.demands());
        }
        self.zones.tend(cx);
        self.zones.call_rolls(cx, &self.listeners.memberships);
        self.areas.reporter.tend(cx, &self.listeners, self.zones.wanted(), &self.runner);
        self.areas.tend(cx, &self.zones);
        self.requests.tend(cx);
        self.ledgers.tend(cx);
        self.losses.tend(cx, !self.listeners.is_empty());
    }
}
