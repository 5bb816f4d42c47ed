//! The cells whose keys this peer owns, and each other peer's share of them.

use palmier_overlay::{Contact, Id, Malformed, Map, Shares, Time, Watch};
use palmier_proto::events::{
    Answer, Assignment, Post, Raised as Text, Receipt, Report, Way, message::Body,
};
use palmier_scribe::could_own;

use super::{
    cells::above,
    client::{Client, Who},
    station::Station,
};
use crate::{
    EventCellStatus,
    events::{Context, context::peek, courses::Charge, memory::SKEW, raised::Raised},
    space::Cell,
};

/// The most cells that a peer serves, and the most of them that one other peer has brought about.
const MAX_STATIONS: usize = 16_384;
const MAX_OPENED: usize = MAX_STATIONS / 4;
/// The most clients and continuous events of one cell.
const MAX_CLIENTS: usize = 4096;
const MAX_COURSES: usize = 16_384;
/// The most bytes of reports, and the most steps of continuous events, of one peer in all cells here.
const MAX_REPORTED: usize = 32 * 1024 * 1024;
const MAX_ASSIGNED: usize = 1 << 19;

#[derive(Default)]
pub(in crate::events) struct Stations {
    all: Map<Cell, Box<Station>>,
    opened: Shares<MAX_OPENED>,
    reported: Shares<MAX_REPORTED>,
    assigned: Shares<MAX_ASSIGNED>,
}

impl Stations {
    pub(in crate::events) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(in crate::events) fn held(&self) -> usize {
        self.all.values().map(|station| station.recent.bytes).sum()
    }

    pub(in crate::events) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        for station in self.all.values() {
            list.extend(station.root_above().map(|root| (root, Watch::Steady)));
            list.extend(station.clients.values().map(|client| (client.peer, Watch::Hold)));
        }
    }

    /// The cells that this peer serves, each with the continuous events that it manages.
    pub(in crate::events) fn status(&self) -> impl Iterator<Item = EventCellStatus> {
        self.all.iter().map(|(cell, station)| EventCellStatus {
            corner: cell.bounds().min.into(),
            side: cell.side(),
            listeners: station
                .clients
                .iter()
                .filter(|(who, it)| matches!(who, Who::Peer(_)) && it.is_present())
                .count(),
            manages: station.courses.values().filter_map(|it| it.managed()).collect(),
        })
    }

    pub(in crate::events) fn on_report(
        &mut self,
        cx: &mut Context,
        from: Id,
        report: Report,
    ) -> Result<(), Malformed> {
        let (cell, time) = (Cell::from_path(report.cell)?, Time::from_micros(report.time));
        let contact = Some(Contact::decode(&report.contact)?).filter(|it| it.id() == from);
        let contact = contact.ok_or(Malformed("a report speaks for another peer"))?;
        let child = (report.child != 0).then(|| Cell::from_path(report.child)).transpose()?;
        let who = child.map_or(Who::Peer(from), |child| Who::Cell(child, Way::Down));
        let is_root = |child| could_own(cx.overlay, from, cx.cell_key(child));
        if time > cx.clock() + SKEW
            || !child.is_none_or(|it| above(it) == Some(cell) && is_root(it))
        {
            return Ok(());
        }
        if child.is_none() && report.ears.is_empty() {
            self.all.get_mut(&cell).into_iter().for_each(|it| it.on_withdrawal(who, time));
            return Ok(());
        }
        let client = Client::reporting(cx, who, &contact, report)?;
        let Some(station) = self.open(cx, from, cell) else { return Ok(()) };
        let old = station.clients.get(&who).map(|old| old.size);
        let room = old.is_some() || station.clients.len() < MAX_CLIENTS;
        let clients = || self.all.values().flat_map(|station| station.clients.values());
        let (growth, all) = (client.size.saturating_sub(old.unwrap_or(0)), || {
            clients().map(|it| (it.peer, it.size))
        });
        let room = room && self.reported.take(cx.now(), from, growth, all);
        if let Some(station) = self.all.get_mut(&cell).filter(|_| cx.admits(room)) {
            cx.overlay.connect(&contact);
            station.on_report(cx, who, client);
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
        let key = self.key(cx, cell);
        if self.open(cx, from, cell).is_none() {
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
        if let Some((raised, station)) = raised.zip(self.all.get_mut(&cell)) {
            station.on_post(cx, raised, way);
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
        let Some(station) = self.open(cx, from, cell) else { return Ok(()) };
        let known = |id| station.courses.get(&id).map(|managed| &managed.record);
        let Some(charge) = Charge::read(cx, assignment, known)? else { return Ok(()) };
        if !station.courses.contains_key(&charge.record.course.id) {
            let room = station.courses.len() < MAX_COURSES;
            let courses = || self.all.values().flat_map(|station| station.courses.values());
            let all = || courses().map(|managed| (managed.record.author, managed.record.weight()));
            let room = room
                && self.assigned.take(cx.now(), charge.record.author, charge.record.weight(), all);
            if !cx.admits(room) {
                return Ok(());
            }
        }
        if let Some(station) = self.all.get_mut(&cell) {
            station.on_charge(cx, charge);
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
        self.all.get_mut(&child).map_or(Ok(()), |station| station.on_answer(cx, from, answer))
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.all.values_mut().for_each(|station| station.on_lost(peer));
    }

    pub(in crate::events) fn on_ring_changed(&mut self, cx: &mut Context) {
        let moved: Vec<_> = self.all.extract_if(.., |_, it| !cx.overlay.owns(it.key)).collect();
        moved.into_iter().for_each(|(_, station)| station.hand_over(cx));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.all.retain(|_, station| station.tend(cx));
    }

    fn key(&self, cx: &Context, cell: Cell) -> Id {
        self.all.get(&cell).map_or_else(|| cx.cell_key(cell), |station| station.key)
    }

    /// A cell's station, which is made if this peer owns the key and the limits allow.
    fn open(&mut self, cx: &mut Context, from: Id, cell: Cell) -> Option<&Station> {
        if !self.all.contains_key(&cell) {
            let key = Some(self.key(cx, cell)).filter(|&key| cx.overlay.owns(key))?;
            let all = || self.all.values().map(|station| (station.opener, 1));
            let room = self.all.len() < MAX_STATIONS && self.opened.take(cx.now(), from, 1, all);
            cx.admits(room).then_some(())?;
            self.all.insert(cell, Station::new(cx, (cell, key), from).into());
        }
        self.all.get(&cell).map(|station| &**station)
    }
}
