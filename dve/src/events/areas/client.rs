//! Those whom a cell's root serves: peers, the cells below, and the cell above.

use palmier_overlay::{Contact, Id, Malformed, Map, SharedTime};
use palmier_proto::events::{Answer, Report, Way};
use prost::Message;

use super::{cells::top, reporter::MAX_SUBSCRIPTIONS, subscription::AreaSubscription};
use crate::{
    Shape,
    events::{Context, demand::Demand, memory::mark, value::Fields},
    space::Cell,
};

/// What a client costs beside its report.
const OVERHEAD: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::events) enum Who {
    Peer(Id),
    /// A cell, and the way to it.
    Cell(Cell, Way),
}

impl Who {
    /// Whether what has come one way goes on to it. Nothing goes back, and what rises has reached
    /// the other cells below by itself.
    pub(in crate::events) fn is_beyond(self, came: Way) -> bool {
        !matches!(
            (came, self),
            (Way::Down, Self::Cell(_, Way::Up)) | (Way::Up, Self::Cell(_, Way::Down))
        )
    }
}

pub(in crate::events) type Clients = Map<Who, Client>;

pub(in crate::events) struct Client {
    /// Itself, or the cell's root, and the run of its program.
    pub(in crate::events) peer: Id,
    pub(super) incarnation: u32,
    /// Marks the held events that it has.
    pub(super) mark: u32,
    pub(super) subscriptions: Vec<AreaSubscription>,
    pub(in crate::events) demand: Demand,
    pub(in crate::events) since: SharedTime,
    /// When it made its last report, and the first one that may have been lost.
    pub(in crate::events) time: SharedTime,
    pub(super) pending: SharedTime,
    /// The version of each continuous event that it runs.
    pub(in crate::events) copies: Map<u64, u64>,
    pub(in crate::events) weak: bool,
    /// The peers that it stands for, by the low bits of their ids.
    pub(super) crowd: Vec<u32>,
    pub(super) size: usize,
}

impl Client {
    pub(super) fn reporting(
        cx: &mut Context,
        who: Who,
        contact: &Contact,
        report: Report,
    ) -> Result<Self, Malformed> {
        let (time, size) = (SharedTime::from_micros(report.time), OVERHEAD + report.encoded_len());
        let (subscriptions, crowd) = match who {
            Who::Cell(cell, _) => (vec![AreaSubscription::fixed(cell.bounds())], report.crowd),
            Who::Peer(_) if report.subscriptions.len() > MAX_SUBSCRIPTIONS => {
                return Err(Malformed("a report has too many area subscriptions"));
            }
            Who::Peer(_) => (
                report
                    .subscriptions
                    .iter()
                    .map(|subscription| AreaSubscription::decode(subscription, time))
                    .collect::<Result<_, _>>()?,
                vec![u128::from(contact.id()) as u32],
            ),
        };
        Ok(Self {
            peer: contact.id(),
            incarnation: contact.incarnation(),
            mark: mark(cx),
            subscriptions,
            demand: Demand::decode(report.demand)?,
            since: SharedTime::from_micros(report.since),
            time,
            pending: SharedTime::from_micros(report.pending),
            copies: report.copies.iter().map(|copy| (copy.course, copy.version)).collect(),
            weak: report.weak,
            crowd,
            size,
        })
    }

    /// The cell above, as its root has answered.
    pub(super) fn above(cx: &mut Context, root: Id, answer: Answer) -> Result<Self, Malformed> {
        Ok(Self {
            peer: root,
            incarnation: 0,
            mark: mark(cx),
            subscriptions: vec![AreaSubscription::fixed(top().bounds())],
            demand: Demand::decode(answer.demand)?,
            since: SharedTime::from_micros(answer.since),
            time: cx.clock(),
            pending: cx.clock(),
            copies: Map::default(),
            weak: false,
            crowd: Vec::new(),
            size: 0,
        })
    }

    /// Whether it listens here now, and does not only wait for late events.
    pub(super) fn is_present(&self) -> bool {
        self.subscriptions.iter().any(AreaSubscription::is_current)
    }

    /// Whether something in an area may concern it.
    pub(in crate::events) fn is_touched(
        &self,
        (area, time): (&[Shape], SharedTime),
        topic: &str,
        fields: &Fields,
    ) -> bool {
        self.subscriptions.iter().any(|subscription| subscription.may_meet(area, time))
            && self.demand.wants(topic, fields)
    }
}
