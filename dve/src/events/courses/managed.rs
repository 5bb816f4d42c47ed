//! A continuous event at a cell's root, which looks ahead and gives it to those whom it will touch.
//!
//! One cell at a time *manages* it: the one that holds its centre. That cell lends it to the others
//! that it reaches into, and hands it on as it moves, each time with the list of those served.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use palmier_overlay::{Id, Map, SharedTime};
use palmier_proto::events::{self as wire, Assignment, CourseVersion, Step, Way, message::Body};

use super::{
    record::{MAX_AHEAD, Record},
    runner::TRUST,
};
use crate::{
    Course, Occurrence, Shape,
    events::{
        Context,
        areas::{Client, Clients, LEASE, Who, cells},
        memory::{MEMORY, SKEW},
        value::Fields,
    },
    space::Cell,
};

/// A copy is sent this long before it is needed. Sooner, more would go to those who turn away.
const LEAD: Duration = Duration::from_millis(600);
/// A report that lacks a copy which was sent this long before shows that the copy was lost.
const TRANSIT: Duration = Duration::from_secs(2);
/// The most peers that are listed as served.
const MAX_SERVED: usize = 4096;

/// What a peer or a cell is known to have.
struct Served {
    version: u64,
    /// A cell's lease.
    until: SharedTime,
    sent: SharedTime,
    /// When it was last known to have a copy, and whether only another cell has said so.
    known: SharedTime,
    hearsay: bool,
}

impl Served {
    fn new(now: SharedTime, version: u64) -> Self {
        Self { version, until: now, sent: now, known: now, hearsay: false }
    }
}

pub(crate) struct Managed {
    cell: Cell,
    pub(crate) record: Arc<Record>,
    until: SharedTime,
    manages: bool,
    /// The way that it has come, or `Across` if it has come several.
    way: Option<Way>,
    /// The recent and coming steps that have an area, and the next to compute.
    steps: VecDeque<Occurrence>,
    next: u64,
    /// Without the formula, it goes to all who want its topic.
    blind: bool,
    served: Map<Who, Served>,
    /// The next step of each peer that delegates.
    stepped: Map<Id, u64>,
}

impl Managed {
    pub(crate) fn new(cell: Cell, record: Arc<Record>) -> Self {
        let (until, manages, way, steps, next, blind, served, stepped) = Default::default();
        Self { cell, record, until, manages, way, steps, next, blind, served, stepped }
    }

    pub(crate) fn managed(&self) -> Option<Course> {
        self.manages.then_some(self.record.course)
    }

    pub(crate) fn version(&self) -> CourseVersion {
        CourseVersion { course: self.record.course.id, version: self.record.version }
    }

    pub(crate) fn on_assignment(
        &mut self,
        cx: &mut Context,
        clients: &Clients,
        record: Arc<Record>,
        assignment: Assignment,
    ) {
        let (now, version, way) = (cx.clock(), record.version, assignment.way());
        let news = self.way.is_none() || self.record.version < version;
        self.record = record;
        self.way = Some(if self.way.is_none_or(|old| old == way) { way } else { Way::Across });
        let until = SharedTime::from_micros(assignment.until).min(now + LEASE + SKEW);
        self.until = self.until.max(until);
        self.manages |= assignment.manages;
        for who in assignment.served.iter().take(MAX_SERVED).map(|&it| Who::Peer(it.into())) {
            let served = self.served.get(&who);
            if served.is_none_or(|it| it.version < version) && self.served.len() < 2 * MAX_SERVED {
                self.served.insert(who, Served { hearsay: true, ..Served::new(now, version) });
            }
        }
        if news {
            (self.steps, self.next) = (VecDeque::new(), 0);
            self.compute(cx);
            for (&who, client) in clients {
                self.on_client(cx, (who, client), client.demand.since, Some(client));
            }
            let stale = self.served.iter().filter(|(_, served)| served.version < version);
            for who in stale.map(|(&who, _)| who).collect::<Vec<_>>() {
                self.send(cx, who, clients.get(&who), false);
            }
        } else {
            for (&who, client) in clients.iter().filter(|(who, _)| matches!(who, Who::Cell(..))) {
                self.serve(cx, (who, client), now - LEAD..SharedTime::NEVER);
            }
        }
        self.hand_on(cx, if news { SharedTime::ZERO } else { now });
    }

    /// Takes a client's report of what it has, and serves it for the steps from `since` on. One
    /// without a `former` report has just come, and lacks whatever it does not name.
    pub(crate) fn on_client(
        &mut self,
        cx: &mut Context,
        (who, client): (Who, &Client),
        mut since: SharedTime,
        former: Option<&Client>,
    ) {
        let (now, stranger) = (cx.clock(), former.is_none());
        match (who, former, self.stepped.get(&client.peer)) {
            // It believes no step before it has had its answer, so it starts at the next tick.
            (Who::Peer(peer), None, _) => _ = self.stepped.swap_remove(&peer),
            // Those that have been run were matched against where it was thought to be.
            (Who::Peer(_), Some(former), Some(&next)) if client.delegates => {
                let next = self.record.course.time_of(next);
                let run = self.steps_since(since).take_while(|step| step.time < next);
                self.send_steps(cx, client, run.filter(|step| !touches(step, step.time, former)));
            }
            _ => {}
        }
        match (who, client.copies.get(&self.record.course.id), self.served.get(&who)) {
            // Its new root may have reported before it was handed an older version.
            (Who::Cell(..), None, Some(_)) if stranger => self.send(cx, who, Some(client), false),
            (Who::Cell(..), None, _) => {}
            (Who::Cell(..), ..) if !who.is_beyond(self.way.unwrap_or_default()) => {}
            (_, _, Some(served)) if !stranger && client.time < served.sent + TRANSIT => {}
            (_, None, _) => {
                let lost = self.served.swap_remove(&who);
                since = lost.map_or(since, |lost| since.min(lost.sent));
            }
            (_, Some(&version), served) => {
                let (until, sent) = (served.map_or(now, |it| it.until), now - TRANSIT);
                self.served.insert(who, Served { until, sent, ..Served::new(now, version) });
                if version < self.record.version {
                    self.send(cx, who, Some(client), false);
                }
            }
        }
        self.serve(cx, (who, client), since..SharedTime::NEVER);
    }

    /// Returns whether its lease holds.
    pub(crate) fn tend(&mut self, cx: &mut Context, clients: &Clients) -> bool {
        let now = cx.clock();
        while self.steps.pop_front_if(|step| step.time + MEMORY < now).is_some() {}
        self.served.retain(|_, served| now < served.known + TRUST);
        self.stepped.retain(|&peer, _| clients.contains_key(&Who::Peer(peer)));
        let new = self.compute(cx).map(|since| since..SharedTime::NEVER);
        // The maximum area was matched against where the clients were then.
        let near = self.record.launch.maximum_area.then(|| now..now + LEAD);
        for times in new.into_iter().chain(near) {
            clients.iter().for_each(|(&who, client)| self.serve(cx, (who, client), times.clone()));
        }
        for (&who, client) in clients.iter().filter(|(_, client)| client.delegates) {
            self.run_for(cx, who, client);
        }
        self.hand_on(cx, now - LEAD);
        now < self.until && !cx.overlay.is_banned(self.record.author)
    }

    /// Leaves it to the cell's next root.
    pub(crate) fn hand_off(&mut self, cx: &mut Context) {
        self.send(cx, Who::Cell(self.cell, self.way.unwrap_or_default()), None, self.manages);
    }

    /// Computes the steps that are now in range. Returns the time of the first, if there is news.
    fn compute(&mut self, cx: &Context) -> Option<SharedTime> {
        let (record, now) = (&self.record, cx.clock());
        let mut steps = record.steps(now - MEMORY, now + LEAD);
        if record.launch.maximum_area {
            steps.end = record.course.step_at(now).saturating_add(MAX_AHEAD).min(record.end);
        }
        self.next = self.next.max(steps.start);
        let (first, was_blind) = (self.next, self.blind);
        while self.next < steps.end {
            let step = record.step(cx, self.next);
            self.blind = step.is_none();
            let Some(step) = step else { break };
            self.steps.extend(Some(step).filter(|step| !step.area.is_empty()));
            self.next += 1;
        }
        (self.next > first || self.blind != was_blind).then(|| record.course.time_of(first))
    }

    fn is_served(&self, who: Who) -> bool {
        let leased = |served: &Served| matches!(who, Who::Peer(_)) || served.until == self.until;
        self.served.get(&who).is_some_and(|it| it.version >= self.record.version && leased(it))
    }

    fn steps_since(&self, since: SharedTime) -> impl Iterator<Item = &Occurrence> + Clone {
        self.steps.range(self.steps.partition_point(|step| step.time < since)..)
    }

    fn serve(&mut self, cx: &mut Context, (who, client): (Who, &Client), times: Range<SharedTime>) {
        if self.is_served(who) || !who.is_beyond(self.way.unwrap_or_default()) {
            return;
        }
        // The maximum area is met where the client is, not where it might be by then.
        let latest = cx.clock() + LEAD;
        let touches = |step: &Occurrence| touches(step, step.time.min(latest), client);
        let needs = if self.blind {
            client.demand.has_topic(&self.record.topic)
        } else {
            let mut steps = self.steps_since(times.start).take_while(|it| it.time < times.end);
            !client.delegates && steps.any(touches)
        };
        if needs {
            self.send(cx, who, Some(client), false);
        }
    }

    /// Sends a peer that delegates the steps that are due and touch it.
    fn run_for(&mut self, cx: &mut Context, who: Who, client: &Client) {
        let (Who::Peer(peer), course) = (who, self.record.course) else { return };
        let (now, first) = (cx.clock(), course.step_at(client.demand.since));
        let next = self.stepped.insert(peer, course.step_at(now)).unwrap_or(first);
        let due = self.steps_since(course.time_of(next)).take_while(|step| step.time < now);
        self.send_steps(cx, client, due);
    }

    fn send_steps<'a>(
        &self,
        cx: &mut Context,
        client: &Client,
        steps: impl Iterator<Item = &'a Occurrence>,
    ) {
        let Record { course, author, topic, .. } = &*self.record;
        let Course { id, home, start, interval } = *course;
        for step in steps.filter(|step| touches(step, step.time, client)) {
            let step = Step {
                course: Some(wire::Course { id, home, start, interval }),
                author: Some((*author).into()),
                topic: topic.to_string(),
                number: course.step_at(step.time),
                area: step.area.iter().map(Shape::encode).collect(),
                data: step.data.clone(),
                layer: step.layer.0,
            };
            cx.send(client.peer, Body::Step(step));
        }
    }

    /// As the manager, lends it to the cells that its steps meet from `since` on, and passes it to
    /// the one that holds the next step's centre.
    fn hand_on(&mut self, cx: &mut Context, since: SharedTime) {
        if !self.manages {
            return;
        }
        let met = if self.blind {
            vec![cells::top(self.cell.layer())]
        } else {
            cells::covering(
                self.cell.layer(),
                self.steps_since(since).flat_map(|step| &step.area).map(Shape::bounds),
            )
        };
        let next = self
            .steps_since(cx.clock())
            .next()
            .and_then(|step| cells::central(step.layer, &step.area));
        let successor = next.filter(|&successor| successor != self.cell);
        for cell in met.into_iter().filter(|&cell| Some(cell) != successor) {
            if cell != self.cell && !self.is_served(Who::Cell(cell, Way::Across)) {
                self.send(cx, Who::Cell(cell, Way::Across), None, false);
            }
        }
        if let Some(successor) = successor {
            self.send(cx, Who::Cell(successor, Way::Across), None, true);
            self.manages = false;
        }
    }

    fn send(&mut self, cx: &mut Context, who: Who, client: Option<&Client>, manages: bool) {
        let (now, version, until) = (cx.clock(), self.record.version, self.until);
        let first = self.served.get(&who).is_none_or(|served| served.version < version);
        let record = self.record.encode();
        match who {
            Who::Peer(peer) => cx.send(peer, Body::Copy(record)),
            Who::Cell(cell, way) => {
                let served = if first || manages { self.served_peers() } else { Vec::new() };
                let (record, way, until) = (Some(record), way.into(), until.as_micros());
                let body = Assignment {
                    cell: cell.path(),
                    layer: cell.layer().0,
                    record,
                    way,
                    until,
                    served,
                    manages,
                };
                match client {
                    Some(client) => cx.send(client.peer, Body::Assignment(body)),
                    None if cx.route(cx.cell_key(cell), Body::Assignment(body)) => {}
                    None => return,
                }
            }
        }
        self.served.insert(who, Served { until, ..Served::new(now, version) });
    }

    fn served_peers(&self) -> Vec<palmier_proto::overlay::Id> {
        let peer = |(who, served): (&Who, &Served)| match who {
            Who::Peer(peer) if served.version == self.record.version && !served.hearsay => {
                Some((*peer).into())
            }
            _ => None,
        };
        self.served.iter().filter_map(peer).take(MAX_SERVED).collect()
    }
}

fn touches(step: &Occurrence, time: SharedTime, client: &Client) -> bool {
    client.is_touched(step, time, &Fields::of(&step.data))
}
