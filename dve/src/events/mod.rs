//! Events: O'Connell's topics, constraints and zones, and Heger's areas and continuous events.
//! `docs/events.md` describes them.
//!
//! However an event travels, through the trees of `zones` or the cells of `areas`, or is computed as
//! a step of one of the `courses`, it ends in the same exact match at the `listeners`.

mod areas;
mod calls;
mod condition;
mod context;
mod courses;
mod demand;
mod gate;
mod listeners;
mod losses;
mod memory;
mod raised;
mod signed;
mod topic;
mod traffic;
mod value;
mod zones;

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Notice, SharedTime, Time, Watch};
use palmier_proto::events::{Message, message::Body};

use self::{
    areas::Areas,
    courses::{CourseRequests, Ledgers, Runner},
    listeners::Listeners,
    losses::Losses,
    memory::Allowance,
    raised::Raised,
    zones::Zones,
};
pub use self::{
    areas::EventCellStatus,
    calls::{NewCourse, NewEvent},
    condition::{Condition, Field},
    courses::Formula,
    gate::Verdict,
    topic::Topic,
    value::Value,
};
pub(crate) use self::{
    context::{Common, Context},
    gate::Gate,
    listeners::Judging,
    traffic::Traffic,
};
use crate::{Event, context::Arrival};

/// How often listeners are followed, trees looked at and leases checked.
const TICK: Duration = Duration::from_millis(100);
/// The least time between two ticks, while listeners come and go.
const HASTE: Duration = Duration::from_millis(20);
/// A peer that has just raised an event stays this long before it leaves, for subscription filters that are on
/// their way and to notice a dead link.
const FAREWELL: Duration = Duration::from_millis(2500);
/// The same at most, while it lacks its place in a tree.
const LONG_FAREWELL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Events {
    pub(crate) listeners: Listeners,
    zones: Zones,
    areas: Areas,
    runner: Runner,
    requests: CourseRequests,
    pub(crate) ledgers: Ledgers,
    allowance: Allowance,
    losses: Losses,
    /// The shared time at the last tick, by which the game's own thread judges deadlines.
    ticked: SharedTime,
    tick: Alarm,
    step: Alarm,
}

/// Whether one of this peer's events has not got on its way.
fn is_stuck(cx: &Context, zones: &Zones, areas: &Areas, raised: &Raised) -> bool {
    cx.scribe.is_cut_off() || zones.has_stranded(cx, &raised.event) || areas.owes(raised)
}

impl Events {
    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed: routed, payload } = arrival;
        // Or it is for a peer that is gone.
        let body = Message::decode(payload)?.body.filter(|_| routed || key == cx.me());
        let Some(body) = body else { return Ok(()) };
        let brokers = &mut self.areas.brokers;
        match body {
            Body::Filter(filter) => {
                self.areas.on_filter();
                self.zones.on_filter(cx, from, filter)?;
            }
            Body::Spread(spread) => {
                let raised = self.zones.on_spread(cx, from, spread)?;
                // Even one that only passes through, since a listener may be newer than this peer's subscription filter.
                if let Some(raised) = raised.filter(|raised| raised.is_new_at(cx, cx.me())) {
                    *cx.shared.deliveries += u64::from(self.listeners.deliver(cx, &raised.event));
                }
            }
            Body::MemberQuery(query) => {
                self.zones.on_member_query(cx, from, query);
                self.zones.tend_queries(cx, &self.listeners.memberships);
            }
            Body::MemberList(list) => {
                self.zones.on_member_list(from, list);
                self.zones.tend_queries(cx, &self.listeners.memberships);
            }
            Body::Report(report) => brokers.on_report(cx, from, report)?,
            Body::Post(post) => brokers.on_post(cx, (from, routed), post)?,
            Body::Receipt(receipt) => self.areas.on_receipt(cx, from, receipt)?,
            Body::Assignment(assignment) => brokers.on_assignment(cx, from, assignment)?,
            Body::Answer(answer) => self.areas.on_answer(cx, from, answer, &mut self.runner)?,
            Body::Raised(signed) => {
                if let Some(raised) = Raised::admit(cx, cx.me(), signed)? {
                    *cx.shared.deliveries += 1;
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
            Notice::RingChanged => self.areas.brokers.on_ring_changed(cx),
            Notice::Lost(peer) => {
                self.zones.on_lost(cx.clock(), peer);
                self.areas.on_lost(peer);
            }
            Notice::Stopped => self.abandon(cx),
            Notice::Resigned => {
                self.abandon(cx);
                (self.listeners, self.runner) = Default::default();
                self.zones.leave_all(cx);
                self.areas.reporter.withdraw(cx, SharedTime::NEVER);
                self.areas.brokers.on_ring_changed(cx);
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
            if next != SharedTime::NEVER {
                self.step.set(cx.local(next).max(cx.now() + Duration::from_millis(1)));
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
        self.areas.brokers.watches(list);
    }

    /// Whether a peer that is about to leave has something of its game's to finish.
    pub(crate) fn is_busy(&self, now: SharedTime) -> bool {
        let stay =
            if self.zones.is_busy() || self.areas.is_busy() { LONG_FAREWELL } else { FAREWELL };
        !self.requests.is_empty()
            || self.allowance.last_used().is_some_and(|time| now < time + stay)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.listeners.is_ready()
    }

    pub(crate) fn start_judging(&mut self) -> Option<Judging> {
        self.listeners.start_judging(self.ticked)
    }

    /// Whether an event has waited for the game until past its deadline.
    pub(crate) fn is_late(&self, event: &Event) -> bool {
        matches!(event, Event::Heard { occurrence, .. } if occurrence.is_overdue(self.ticked))
    }

    pub(crate) fn cells(&self) -> Vec<EventCellStatus> {
        self.areas.brokers.status().collect()
    }

    fn abandon(&mut self, cx: &mut Context) {
        self.losses.abandon(cx, |cx, raised| is_stuck(cx, &self.zones, &self.areas, raised));
    }

    fn tend(&mut self, cx: &mut Context) {
        self.ticked = cx.clock();
        self.losses.expire(cx, |cx, raised| is_stuck(cx, &self.zones, &self.areas, raised));
        cx.shared.memory.tend(self.ticked);
        cx.shared.memory.held = self.zones.held() + self.areas.brokers.held();
        self.listeners.tend(cx);
        if std::mem::take(&mut self.listeners.changed) {
            self.zones.want(cx, self.listeners.demands());
        }
        self.zones.tend(cx);
        self.zones.tend_queries(cx, &self.listeners.memberships);
        self.areas.reporter.tend(cx, &self.listeners, self.zones.wanted(), &self.runner);
        self.areas.tend(cx, &self.zones);
        self.requests.tend(cx);
        self.ledgers.tend(cx);
        self.losses.tend(cx, !self.listeners.is_empty());
    }
}
