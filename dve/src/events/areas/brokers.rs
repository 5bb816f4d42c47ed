//! The brokers of the cells whose keys this peer owns, and each other peer's share of them.

use palmier_overlay::{Contact, Id, Malformed, SharedTime, Shares, Watch};
use palmier_proto::events::{
    Answer, Assignment, Post, Raised as Text, Receipt, Report, Way, message::Body,
};

use super::{
    broker::Broker,
    cells::above,
    client::{Client, Who},
};
use crate::{
    EventCellStatus,
    cells::Roots,
    events::{Context, courses::Assigned, memory::SKEW, raised::Raised, signed::peek},
    space::Cell,
};

/// The most clients and continuous events of one cell.
const MAX_CLIENTS: usize = 4096;
const MAX_COURSES: usize = 16_384;
/// The most bytes of reports, and the most steps of continuous events, of one peer in all cells here.
const MAX_REPORTED: usize = 32 * 1024 * 1024;
const MAX_ASSIGNED: usize = 1 << 19;

#[derive(Default)]
pub(in crate::events) struct Brokers {
    all: Roots<Broker>,
    reported: Shares<MAX_REPORTED>,
    assigned: Shares<MAX_ASSIGNED>,
}

impl Brokers {
    pub(in crate::events) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(in crate::events) fn held(&self) -> usize {
        self.all.values().map(|broker| broker.recent.bytes).sum()
    }

    pub(in crate::events) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        for broker in self.all.values() {
            list.extend(broker.root_above().map(|root| (root, Watch::Steady)));
            list.extend(broker.clients.values().map(|client| (client.peer, Watch::Hold)));
        }
    }

    /// The cells that this peer serves, each with the continuous events that it manages.
    pub(in crate::events) fn status(&self) -> impl Iterator<Item = EventCellStatus> {
        self.all.values().map(|broker| EventCellStatus {
            corner: broker.cell.bounds().min.into(),
            side: broker.cell.side(),
            listeners: broker
                .clients
                .iter()
                .filter(|(who, it)| matches!(who, Who::Peer(_)) && it.is_present())
                .count(),
            manages: broker.courses.values().filter_map(|it| it.managed()).collect(),
        })
    }

    pub(in crate::events) fn on_report(
        &mut self,
        cx: &mut Context,
        from: Id,
        report: Report,
    ) -> Result<(), Malformed> {
        let (cell, time) = (Cell::from_path(report.cell)?, SharedTime::from_micros(report.time));
        let contact = Some(Contact::decode(&report.contact)?).filter(|it| it.id() == from);
        let contact = contact.ok_or(Malformed("a report speaks for another peer"))?;
        let child = (report.child != 0).then(|| Cell::from_path(report.child)).transpose()?;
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
        let client = Client::reporting(cx, who, &contact, report)?;
        let Some(broker) = self.open(cx, (from, key), cell) else { return Ok(()) };
        let old = broker.clients.get(&who).map(|old| old.size);
        let room = old.is_some() || broker.clients.len() < MAX_CLIENTS;
        let clients = || self.all.values().flat_map(|broker| broker.clients.values());
        let (growth, all) = (client.size.saturating_sub(old.unwrap_or(0)), || {
            clients().map(|it| (it.peer, it.size))
        });
        let room = room && self.reported.take(cx.now(), from, growth, all);
        if let Some(broker) = self.all.get_mut(key).filter(|_| cx.admits(room)) {
            cx.overlay.connect(&contact);
            broker.on_report(cx, who, client);
        }
        Ok(())
    }

    /// `routed` says that the sender has not picked this peer, and so cannot have been mistaken.
    pub(in crate::events) fn on_post(
        &mut self,
        cx: &mut Context,
        (from, routed): (Id, bool),
        post: Post,
    ) -> Result<(), Malformed> {
        let (cell, way) = (Cell::from_path(post.cell)?, post.way());
        let key = cx.cell_key(cell);
        if self.open(cx, (from, key), cell).is_none() {
            if !routed && !cx.overlay.owns(key) {
                cx.route(key, Body::Post(post));
            }
            return Ok(());
        }
        if let Some((author, text)) =
            post.raised.as_ref().filter(|_| routed).map(peek::<Text>).transpose()?
            && author == from
        {
            cx.send(from, Body::Receipt(Receipt { cell: post.cell, number: text.number }));
        }
        let raised = Raised::admit_at(cx, key, post.raised)?;
        if let Some((raised, broker)) = raised.zip(self.all.get_mut(key)) {
            broker.on_post(cx, raised, way);
        }
        Ok(())
    }

    pub(in crate::events) fn on_assignment(
        &mut self,
        cx: &mut Context,
        from: Id,
        assignment: Assignment,
    ) -> Result<(), Malformed> {
        let cell = Cell::from_path(assignment.cell)?;
        let key = cx.cell_key(cell);
        let Some(broker) = self.open(cx, (from, key), cell) else { return Ok(()) };
        let known = |id| broker.courses.get(&id).map(|managed| &managed.record);
        let Some(assigned) = Assigned::read(cx, assignment, known)? else { return Ok(()) };
        if !broker.courses.contains_key(&assigned.record.course.id) {
            let room = broker.courses.len() < MAX_COURSES;
            let courses = || self.all.values().flat_map(|broker| broker.courses.values());
            let all = || courses().map(|managed| (managed.record.author, managed.record.weight()));
            let room = room
                && self.assigned.take(
                    cx.now(),
                    assigned.record.author,
                    assigned.record.weight(),
                    all,
                );
            if !cx.admits(room) {
                return Ok(());
            }
        }
        if let Some(broker) = self.all.get_mut(key) {
            broker.on_assigned(cx, assigned);
        }
        Ok(())
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
    ) -> Result<(), Malformed> {
        let child = Cell::from_path(answer.child)?;
        self.all
            .get_mut(cx.cell_key(child))
            .map_or(Ok(()), |broker| broker.on_answer(cx, from, answer))
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.all.values_mut().for_each(|broker| broker.on_lost(peer));
    }

    pub(in crate::events) fn on_ring_changed(&mut self, cx: &mut Context) {
        self.all.extract(|it| !cx.overlay.owns(it.key)).into_iter().for_each(|it| it.hand_over(cx));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.all.extract(|broker| !broker.tend(cx));
    }

    /// A cell's broker, which is made if this peer owns the key and the limits allow.
    fn open(&mut self, cx: &mut Context, (from, key): (Id, Id), cell: Cell) -> Option<&mut Broker> {
        self.all
            .open(cx, (from, key), |cx| cx.overlay.owns(key).then(|| Broker::new(cx, cell, key)))
    }
}
