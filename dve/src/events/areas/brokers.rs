//! The brokers of the cells whose keys this peer owns, and each other peer's share of them.

use palmier_overlay::{Contact, Id, Malformed, SharedTime, Shares, Watch};
use palmier_proto::events::{
    Answer, Assignment, Post, Raised as Text, Receipt, Report, Way, message::Body,
};

use super::{
    broker::{Broker, EventCellStatus},
    cells::above,
    client::{Client, Who},
    lease::{RENEWAL, REPEATED},
    raisers::Raisers,
};
use crate::{
    cells::Roots,
    events::{Context, courses::Record, memory::SKEW, raised::Raised, signed::peek},
    space::Cell,
};

/// The most clients and continuous events of one cell.
const MAX_CLIENTS: usize = 4096;
const MAX_COURSES: usize = 16_384;
/// The most bytes of reports, and steps of continuous events, that one peer has in all cells here.
const MAX_REPORTED: usize = 32 * 1024 * 1024;
const MAX_ASSIGNED: usize = 1 << 19;

#[derive(Default)]
pub(crate) struct Brokers {
    all: Roots<Broker>,
    raisers: Raisers,
    reported: Shares<MAX_REPORTED>,
    assigned: Shares<MAX_ASSIGNED>,
}

impl Brokers {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty() && self.raisers.is_idle()
    }

    pub(crate) fn held(&self) -> usize {
        self.all.values().map(|broker| broker.recent.bytes).sum()
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        for broker in self.all.values() {
            list.extend(broker.root_above().map(|root| (root, Watch::Steady)));
            list.extend(broker.clients.values().map(|client| (client.peer, Watch::Hold)));
        }
    }

    pub(crate) fn status(&self) -> Vec<EventCellStatus> {
        self.all.values().map(Broker::status).collect()
    }

    pub(crate) fn on_report(
        &mut self,
        cx: &mut Context,
        from: Id,
        report: Report,
    ) -> Result<(), Malformed> {
        let (cell, time) =
            (Cell::from_path(report.layer, report.cell)?, SharedTime::from_micros(report.time));
        let contact = Some(Contact::decode(&report.contact)?).filter(|it| it.id() == from);
        let contact = contact.ok_or(Malformed("a report speaks for another peer"))?;
        let child =
            (report.child != 0).then(|| Cell::from_path(report.layer, report.child)).transpose()?;
        let key = cx.cell_key(cell);
        let who = child.map_or(Who::Peer(from), |child| Who::Cell(child, Way::Down));
        let is_root = |child| cx.could_own(from, cx.cell_key(child));
        if time > cx.clock() + SKEW
            || !child.is_none_or(|it| above(it) == Some(cell) && is_root(it))
        {
            return Ok(());
        }
        if child.is_none() && report.subscriptions.is_empty() {
            self.all.get_mut(key).into_iter().for_each(|it| it.on_withdrawal(who, time));
            return Ok(());
        }
        let client = Client::new(cx, who, (from, contact.incarnation()), report)?;
        // The reports of the cell below arrive, but nothing from here has reached it for too long.
        let served = client.pending - RENEWAL;
        if child.is_some() && served + REPEATED < time {
            self.miss(served);
        }
        let Some(broker) = self.open(cx, (from, key), cell) else { return Ok(()) };
        let old = broker.clients.get(&who).map(|old| old.size);
        let room = old.is_some() || broker.clients.len() < MAX_CLIENTS;
        let growth = client.size.saturating_sub(old.unwrap_or(0));
        let clients = || self.all.values().flat_map(|broker| broker.clients.values());
        let all = || clients().map(|client| (client.peer, client.size));
        let room = room && self.reported.take(cx.now(), from, growth, all);
        if let Some(broker) = self.all.get_mut(key).filter(|_| cx.admits(room)) {
            cx.overlay.connect(&contact);
            broker.on_report(cx, who, client);
        }
        Ok(())
    }

    /// `routed` says that the sender has not picked this peer, and so cannot have been mistaken.
    pub(crate) fn on_post(
        &mut self,
        cx: &mut Context,
        (from, routed): (Id, bool),
        post: Post,
    ) -> Result<(), Malformed> {
        let (cell, way) = (Cell::from_path(post.layer, post.cell)?, post.way());
        let key = cx.cell_key(cell);
        let Some(broker) = self.open(cx, (from, key), cell) else {
            if !routed && !cx.overlay.owns(key) {
                cx.route(key, Body::Post(post));
            }
            return Ok(());
        };
        if let Some(signed) = post.raised.as_ref().filter(|_| routed && broker.is_attached())
            && let (author, Text { number, .. }) = peek(signed)?
            && author == from
        {
            cx.send(from, Body::Receipt(Receipt { cell: post.cell, layer: post.layer, number }));
        }
        let raised = Raised::admit_at(cx, key, post.raised)?;
        if let Some((raised, broker)) = raised.zip(self.all.get_mut(key)) {
            self.raisers.note(cx.clock(), raised.event.from);
            broker.on_post(cx, raised, way);
        }
        Ok(())
    }

    pub(crate) fn on_assignment(
        &mut self,
        cx: &mut Context,
        from: Id,
        assignment: Assignment,
    ) -> Result<(), Malformed> {
        let cell = Cell::from_path(assignment.layer, assignment.cell)?;
        let key = cx.cell_key(cell);
        let Some(broker) = self.open(cx, (from, key), cell) else { return Ok(()) };
        let record = Record::read(assignment.record.as_ref())?;
        let known = broker.courses.get(&record.course.id).map(|managed| &managed.record);
        let record = match known {
            Some(known) if known.version == record.version => known.clone(),
            Some(known) if known.version > record.version => return Ok(()),
            _ if !record.verify(cx.overlay, cx.vet)? => return Ok(()),
            _ => record.into(),
        };
        let (is_new, has_room) = (known.is_none(), broker.courses.len() < MAX_COURSES);
        let courses = || self.all.values().flat_map(|broker| broker.courses.values());
        let all = || courses().map(|managed| (managed.record.author, managed.record.weight()));
        let room = !is_new
            || has_room && self.assigned.take(cx.now(), record.author, record.weight(), all);
        if let Some(broker) = self.all.get_mut(key).filter(|_| cx.admits(room)) {
            broker.on_assignment(cx, record, assignment);
        }
        Ok(())
    }

    pub(crate) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
    ) -> Result<(), Malformed> {
        let broker = self.all.get_mut(cx.cell_key(Cell::from_path(answer.layer, answer.child)?));
        broker.map_or(Ok(()), |broker| broker.on_answer(cx, from, answer))
    }

    /// Tells those who have raised events here since a time that these may have been lost.
    pub(crate) fn miss(&mut self, since: SharedTime) {
        self.raisers.miss(since);
    }

    pub(crate) fn on_lost(&mut self, peer: Id) {
        self.all.values_mut().for_each(|broker| broker.on_lost(peer));
    }

    pub(crate) fn on_ring_changed(&mut self, cx: &mut Context) {
        self.all.extract(|it| !cx.overlay.owns(it.key)).into_iter().for_each(|it| it.hand_over(cx));
    }

    pub(crate) fn tend(&mut self, cx: &mut Context) {
        if let Some(since) = self.all.values().filter_map(|it| it.outage(cx.clock())).min() {
            self.miss(since);
        }
        self.raisers.tend(cx);
        self.all.extract(|broker| !broker.tend(cx));
    }

    /// A cell's broker, which is made if this peer owns the key and the limits allow.
    fn open(&mut self, cx: &mut Context, (from, key): (Id, Id), cell: Cell) -> Option<&mut Broker> {
        let make = |cx: &mut Context| cx.overlay.owns(key).then(|| Broker::new(cx, cell, key));
        self.all.open(cx, (from, key), make)
    }
}
