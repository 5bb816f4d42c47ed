//! Events: O'Connell's topics, constraints and zones, and Heger's areas and continuous events.
//! `docs/internals/events.md` describes the protocol.
//!
//! However an event travels, through the trees of `zones` or the cells of `areas`, or is computed
//! as a step of one of the `courses`, it ends in the same exact match at the `listeners`.

mod areas;
mod condition;
mod context;
mod courses;
mod demand;
mod gate;
mod listeners;
mod losses;
mod memberships;
mod memory;
mod outbox;
mod overlaps;
mod queries;
mod raised;
mod signed;
mod topic;
mod traffic;
mod value;
mod zones;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use palmier_overlay::{Alarm, Id, Malformed, Notice, SharedTime, Time, Watch};
use palmier_proto::events::{Message, message::Body};

pub use self::{
    areas::EventCellStatus,
    condition::{Condition, Field},
    courses::{Formula, NewCourse},
    gate::Verdict,
    outbox::NewEvent,
    topic::Topic,
    value::Value,
};
use self::{
    areas::{Brokers, Reporter},
    context::check_joined,
    courses::{CourseRequests, Ledgers, Runner},
    listeners::Listeners,
    losses::Losses,
    memberships::{check_count, check_name, joined},
    outbox::Outbox,
    overlaps::Overlaps,
    queries::Queries,
    raised::Raised,
    zones::Zones,
};
pub(crate) use self::{
    context::{Common, Context},
    courses::may_follow,
    gate::Gate,
    listeners::Judging,
    traffic::Traffic,
};
use crate::{Course, Entity, Error, Event, Ticket, context::Arrival};

/// How often listeners are followed, trees looked at and leases checked.
const TICK: Duration = Duration::from_millis(100);
/// The least time between two ticks, while listeners come and go.
const HASTE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Events {
    pub(crate) listeners: Listeners,
    outbox: Outbox,
    zones: Zones,
    queries: Queries,
    reporter: Reporter,
    pub(crate) brokers: Brokers,
    pub(crate) runner: Runner,
    pub(crate) requests: CourseRequests,
    pub(crate) ledgers: Ledgers,
    losses: Losses,
    overlaps: Overlaps,
    /// The shared time at the last tick, by which the game's own thread judges deadlines.
    ticked: SharedTime,
    tick: Alarm,
    step: Alarm,
}

impl Events {
    pub(crate) fn raise(&mut self, cx: &mut Context, new: NewEvent) -> Result<(), Error> {
        check_joined(cx)?;
        let raised = self.outbox.raise(cx, &mut self.zones, &self.reporter, new)?;
        raised.is_new_at(cx, cx.me());
        self.listeners.deliver(cx, &raised.event);
        Ok(())
    }

    /// Takes an entity out of one zone and into another, and returns its zones.
    pub(crate) fn change_zone(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        leave: Option<&str>,
        join: Option<(&str, Ticket)>,
    ) -> Result<Vec<Arc<str>>, Error> {
        leave.into_iter().chain(join.map(|(zone, _)| zone)).try_for_each(check_name)?;
        cx.shared.entities.own(entity).ok_or(Error::NoSuchEntity)?;
        let kept = joined(cx, entity).filter(|&zone| Some(&**zone) != leave);
        let mut zones: BTreeSet<_> = kept.cloned().collect();
        if let Some((zone, ticket)) = join {
            zones.insert(zone.into());
            check_count(zones.len())?;
            self.zones.enter(cx, zone, ticket)?;
        }
        let zones = Vec::from_iter(zones);
        self.listeners.set_zones(cx.clock(), entity, &zones);
        Ok(zones)
    }

    /// Puts an entity in the zones that it has brought, and in no others.
    pub(crate) fn restore_zones(&mut self, cx: &Context, entity: Entity) {
        self.listeners.set_zones(cx.clock(), entity, &Vec::from_iter(joined(cx, entity).cloned()));
    }

    pub(crate) fn list_zone(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        zone: &str,
    ) -> Result<(), Error> {
        check_name(zone).and(check_joined(cx))?;
        let key = self.zones.visit(cx, zone)?;
        self.queries.start(cx, key, ticket)
    }

    pub(crate) fn launch<P>(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        course: (&Formula<P>, NewCourse),
    ) -> Result<Course, Error> {
        self.step.set(cx.now());
        self.requests.launch(cx, ticket, course, &mut self.runner)
    }

    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed: routed, payload } = arrival;
        // Or it is for a peer that is gone.
        let body = Message::decode(payload)?.body.filter(|_| routed || key == cx.me());
        let Some(body) = body else { return Ok(()) };
        match body {
            Body::Filter(filter) => {
                self.outbox.may_post = true;
                self.zones.on_filter(cx, from, filter)?;
            }
            Body::Spread(spread) => {
                let raised = self.zones.on_spread(cx, from, spread)?;
                // Even one that only passes through: a listener may be newer than the last filter.
                if let Some(raised) = raised.filter(|raised| raised.is_new_at(cx, cx.me())) {
                    *cx.shared.deliveries += u64::from(self.listeners.deliver(cx, &raised.event));
                }
            }
            Body::MemberQuery(query) => {
                self.queries.on_query(cx, &self.zones, from, query);
                self.queries.tend(cx, &self.zones, &self.listeners.memberships);
            }
            Body::MemberList(list) => {
                self.queries.on_list(from, list);
                self.queries.tend(cx, &self.zones, &self.listeners.memberships);
            }
            Body::Report(report) => self.brokers.on_report(cx, from, report)?,
            Body::Post(post) => self.brokers.on_post(cx, (from, routed), post)?,
            Body::Receipt(receipt) => self.outbox.on_receipt(cx, from, receipt)?,
            Body::Assignment(assignment) => self.brokers.on_assignment(cx, from, assignment)?,
            Body::Answer(answer) if answer.child != 0 => {
                self.brokers.on_answer(cx, from, answer)?
            }
            Body::Answer(answer) => self.reporter.on_answer(cx, from, answer, &mut self.runner)?,
            Body::Raised(signed) => {
                if let Some(raised) = Raised::admit(cx, cx.me(), signed)? {
                    *cx.shared.deliveries += 1;
                    self.listeners.deliver(cx, &raised.event);
                }
            }
            Body::Copy(copy) => {
                self.runner.on_copy(cx, &copy, &self.listeners)?;
                self.step.set(cx.now());
            }
            // Nobody has signed it, so only the root of a cell that this peer reports to is believed.
            Body::Step(step) if self.reporter.has_reported_to(from) => {
                courses::on_step(cx, &mut self.listeners, step)?;
            }
            Body::Step(_) => {}
            Body::Missed(since) if self.outbox.has_raised() => {
                cx.shared.memory.miss(SharedTime::from_micros(since).min(cx.clock()));
            }
            Body::Missed(_) => {}
            Body::Overlap(theirs) => {
                let both = self.overlaps.owned(cx, from).min(Some(Duration::from_micros(theirs)));
                // After a shorter one, the recent events have been handed over.
                if let Some(both) = both.filter(|&both| both > areas::REPEATED) {
                    self.brokers.miss(cx.clock() - both);
                }
            }
            Body::Request(request) => self.ledgers.on_request(cx, from, request)?,
            Body::Reply(reply) => self.requests.on_reply(cx, from, reply, &mut self.runner),
        }
        if let Some(late) = cx.shared.memory.late.take().filter(|it| self.listeners.want(it)) {
            cx.shared.memory.miss(late.time);
        }
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined => self.listeners.on_joined(cx.clock()),
            Notice::ClockStepped => self.ledgers.on_clock_stepped(cx),
            Notice::RingChanged => self.brokers.on_ring_changed(cx),
            Notice::Lost(peer) => {
                self.zones.on_lost(cx.clock(), peer);
                self.outbox.on_lost(peer);
                self.reporter.on_lost(peer);
                self.brokers.on_lost(peer);
            }
            Notice::Stopped => self.outbox.abandon(cx, &self.zones),
            Notice::Resigned => {
                self.outbox.abandon(cx, &self.zones);
                (self.listeners, self.runner) = Default::default();
                self.zones.leave_all(cx);
                self.reporter.withdraw(cx, Time::NEVER);
                self.brokers.on_ring_changed(cx);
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

    /// Follows the ring, and makes sure of the next tick unless there is nothing to tend.
    pub(crate) fn settle(&mut self, cx: &mut Context) {
        self.overlaps.follow(cx);
        let is_idle = self.listeners.is_empty()
            && self.outbox.is_empty()
            && self.zones.is_empty()
            && self.queries.is_empty()
            && self.reporter.is_empty()
            && self.brokers.is_empty()
            && self.runner.is_empty()
            && self.requests.is_empty()
            && self.ledgers.is_empty()
            && cx.shared.memory.is_empty();
        if cx.has_joined() && !is_idle {
            let wait = if self.listeners.changed { self.ticked + HASTE - cx.clock() } else { TICK };
            self.tick.set(cx.now() + wait);
        }
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        let roots = self.reporter.roots().chain(self.outbox.holders());
        list.extend(roots.map(|root| (root, Watch::Steady)));
        self.brokers.watches(list);
    }

    /// Whether a peer that is about to leave has something of its game's to finish.
    pub(crate) fn is_busy(&self, now: SharedTime) -> bool {
        !self.requests.is_empty() || self.outbox.is_busy(now, &self.zones)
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

    fn tend(&mut self, cx: &mut Context) {
        self.ticked = cx.clock();
        self.outbox.expire(cx, &self.zones);
        cx.shared.memory.tend(self.ticked);
        cx.shared.memory.held = self.zones.held() + self.brokers.held();
        self.listeners.tend(cx);
        if std::mem::take(&mut self.listeners.changed) {
            self.zones.want(cx, self.listeners.demands());
        }
        self.zones.tend(cx);
        self.queries.tend(cx, &self.zones, &self.listeners.memberships);
        self.reporter.tend(cx, &self.listeners, self.zones.demand(), &self.runner);
        self.outbox.rerooted.extend(self.reporter.take_rerooted());
        self.outbox.tend(cx, &self.zones, &self.reporter);
        self.brokers.tend(cx);
        self.requests.tend(cx, &mut self.runner);
        self.ledgers.tend(cx);
        self.losses.tend(cx, !self.listeners.is_empty(), self.outbox.has_raised());
    }
}
