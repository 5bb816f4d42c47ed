//! The peers that a root deals with in one epoch, and what makes a quorum of them.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Class, Contact, Id, Malformed, Parcel, Time};
use palmier_proto::objects::{Head, Order, Peers, message::Body, order};

use crate::objects::{COPIES, context::Context, state::Position};

/// How long a holder may take to answer before its link is probed.
const LATE: Duration = Duration::from_millis(400);
/// How soon a holder is asked again after its link was lost, and after its disk failed.
const RETRY: Duration = Duration::from_secs(1);
const RETRY_DISK: Duration = Duration::from_secs(5);

/// The peers that hold a branch: one set, or the old and the new while the copies move.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Configuration(pub(super) Vec<Vec<Contact>>);

impl Configuration {
    pub(super) fn decode(head: &Head) -> Result<Self, Malformed> {
        let sized = |set: &Peers| (1..=COPIES).contains(&set.contacts.len());
        if head.branch != 0 && !((1..=2).contains(&head.sets.len()) && head.sets.iter().all(sized))
        {
            return Err(Malformed("a copy names too few or too many holders"));
        }
        let sets = head.sets.iter().map(|set| set.contacts.iter().map(Contact::decode).collect());
        sets.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn encode(&self) -> Vec<Peers> {
        let set = |set: &Vec<_>| Peers { contacts: set.iter().map(Contact::encode).collect() };
        self.0.iter().map(set).collect()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Contact> {
        self.0.iter().flatten()
    }
}

pub(super) enum Stage {
    /// It is asked again at this time.
    Absent(Time),
    Asked,
    /// It has promised, and its copy stands here.
    Promised(Position),
    /// As `Promised`, and the copy is on its way.
    Fetching(Position),
    /// It is sent every round.
    Following {
        sent: u64,
        accepted: Option<u64>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Link,
    Disk,
}

pub(super) struct Holder {
    contact: Contact,
    pub(super) stage: Stage,
    /// What went wrong last, until it promises again.
    pub(super) fault: Option<Fault>,
    /// When it was last heard, or asked while it owed nothing.
    since: Time,
}

impl Holder {
    /// Whether its promise may well come: it has been asked, and has not failed.
    pub(super) fn is_expected(&self) -> bool {
        matches!(self.stage, Stage::Asked) && self.fault.is_none()
    }

    pub(super) fn position(&self) -> Option<Position> {
        match self.stage {
            Stage::Promised(position) | Stage::Fetching(position) => Some(position),
            _ => None,
        }
    }

    pub(super) fn has_accepted(&self, round: u64) -> bool {
        matches!(self.stage, Stage::Following { accepted, .. } if accepted >= Some(round))
    }

    pub(super) fn owes_answer(&self) -> bool {
        match self.stage {
            Stage::Asked | Stage::Fetching(_) => true,
            Stage::Following { sent, .. } => !self.has_accepted(sent),
            Stage::Absent(_) | Stage::Promised(_) => false,
        }
    }

    pub(super) fn fail(&mut self, cx: &mut Context, fault: Fault) {
        let wait = if fault == Fault::Disk { RETRY_DISK } else { RETRY };
        (self.stage, self.fault) = (Stage::Absent(cx.after(wait)), Some(fault));
    }

    pub(super) fn hear(&mut self, now: Time) {
        self.since = now;
    }

    /// Sends an order, and enters the stage that awaits its answer.
    pub(super) fn order(&mut self, cx: &mut Context, order: &Parcel, stage: Stage) {
        if !self.owes_answer() {
            self.since = cx.now();
            cx.after(LATE);
        }
        self.stage = stage;
        cx.overlay.send_to(&self.contact, order, Class::Reliable);
        // At the overlay's limit there is no link, and so neither an answer nor a loss will come.
        if cx.overlay.contact_of(self.contact.id()).is_none() {
            self.fail(cx, Fault::Link);
        }
    }
}

#[derive(Default)]
pub(super) struct Holders {
    pub(super) epoch: u64,
    /// The peers nearest to the key, which should hold the copies. In order of their claim.
    pub(super) target: Vec<Contact>,
    pub(super) all: BTreeMap<Id, Holder>,
}

impl Holders {
    pub(super) fn parcel(&self, cx: &Context, round: u64, kind: order::Kind) -> Parcel {
        cx.parcel(Body::Order(Order { epoch: self.epoch, round, kind: Some(kind) }))
    }

    /// Looks at the ring again.
    pub(super) fn retarget(&mut self, cx: &mut Context) {
        let nearest = cx.overlay.nearest(cx.group, COPIES);
        self.target = nearest.iter().filter_map(|&id| cx.overlay.contact_of(id)).cloned().collect();
        for contact in self.target.clone() {
            self.invite(cx, &contact);
        }
    }

    /// Fences a peer, unless it has been fenced or has just failed.
    pub(super) fn invite(&mut self, cx: &mut Context, contact: &Contact) {
        let holder = self.all.entry(contact.id()).or_insert_with(|| Holder {
            contact: contact.clone(),
            stage: Stage::Absent(Time::ZERO),
            fault: None,
            since: cx.now(),
        });
        if matches!(holder.stage, Stage::Absent(retry) if cx.is_due(retry)) {
            self.ask(cx, contact.id(), Stage::Asked);
        }
    }

    /// Fences a peer that has shown itself to be alive, at the addresses that it gave.
    pub(super) fn welcome(&mut self, cx: &mut Context, contact: &Contact) {
        if let Some(holder) = self.all.get_mut(&contact.id()) {
            holder.contact = contact.clone();
            if let (Stage::Absent(retry), Some(Fault::Link)) = (&mut holder.stage, holder.fault) {
                *retry = Time::ZERO;
            }
        }
        self.invite(cx, contact);
    }

    /// Has the copy at `position` sent here, unless it is on its way. Its own is the nearest.
    pub(super) fn fetch(&mut self, cx: &mut Context, position: Position) {
        let there = self.all.iter().filter(|(_, holder)| holder.position() == Some(position));
        let nearest = there.min_by_key(|&(&id, holder)| {
            (!holder.owes_answer(), id != cx.overlay.id(), cx.overlay.round_trip(id))
        });
        if let Some((&id, _)) = nearest.filter(|(_, holder)| !holder.owes_answer()) {
            self.ask(cx, id, Stage::Fetching(position));
        }
    }

    pub(super) fn ask(&mut self, cx: &mut Context, peer: Id, stage: Stage) {
        let fence = self.parcel(cx, 0, order::Kind::Fence(matches!(stage, Stage::Fetching(_))));
        if let Some(holder) = self.all.get_mut(&peer) {
            holder.order(cx, &fence, stage);
        }
    }

    /// Has the links of late holders probed, so that each either answers or is lost.
    pub(super) fn probe(&self, cx: &mut Context) {
        for (&id, holder) in self.all.iter().filter(|(_, holder)| holder.owes_answer()) {
            if cx.is_due(holder.since + LATE) {
                cx.overlay.probe(id, LATE);
                cx.after(LATE);
            }
        }
    }

    /// The latest position of each branch among the promises.
    pub(super) fn branches(&self) -> Vec<Position> {
        let mut latest = BTreeMap::<u64, Position>::new();
        for position in self.all.values().filter_map(Holder::position) {
            let known = latest.entry(position.branch).or_insert(position);
            *known = position.max(*known);
        }
        latest.into_values().filter(|position| position.branch != 0).collect()
    }

    pub(super) fn has_disk_fault(&self) -> bool {
        self.all.values().any(|holder| holder.fault == Some(Fault::Disk))
    }

    pub(super) fn is_majority(&self, set: &[Contact], counts: impl Fn(&Holder) -> bool) -> bool {
        let holders = set.iter().filter_map(|contact| self.all.get(&contact.id()));
        2 * holders.filter(|holder| counts(holder)).count() > set.len()
    }

    pub(super) fn is_quorum(&self, of: &Configuration, counts: impl Fn(&Holder) -> bool) -> bool {
        of.0.iter().all(|set| self.is_majority(set, &counts))
    }
}
