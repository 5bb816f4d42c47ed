//! Those whom a cell's root serves: peers, the cells below, and the cell above.

use palmier_overlay::{Id, Malformed, Map, SharedTime};
use palmier_proto::events::{Report, Way};
use prost::Message;

use super::{cells::top, reporter::MAX_SUBSCRIPTIONS, subscription::AreaSubscription};
use crate::{
    Occurrence,
    events::{Context, demand::Demand, memory::mark, value::Fields},
    space::Cell,
};

/// What a client costs beside its report.
const OVERHEAD: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Who {
    Peer(Id),
    /// A cell, and the way to it.
    Cell(Cell, Way),
}

impl Who {
    /// Whether what has come one way goes on to it. Nothing goes back, and what rises has reached
    /// the other cells below by itself.
    pub(crate) fn is_beyond(self, came: Way) -> bool {
        !matches!(
            (came, self),
            (Way::Down, Self::Cell(_, Way::Up)) | (Way::Up, Self::Cell(_, Way::Down))
        )
    }
}

pub(crate) type Clients = Map<Who, Client>;

pub(crate) struct Client {
    /// Itself, or the cell's root, and the run of its program.
    pub(crate) peer: Id,
    pub(super) incarnation: u32,
    /// Marks the held events that it has.
    pub(super) mark: u32,
    pub(super) subscriptions: Vec<AreaSubscription>,
    pub(crate) demand: Demand,
    /// When it made its last report, and the first one that may have been lost.
    pub(crate) time: SharedTime,
    pub(super) pending: SharedTime,
    /// The version of each continuous event that it runs.
    pub(crate) copies: Map<u64, u64>,
    pub(crate) delegates: bool,
    /// The peers that it stands for, by the low bits of their ids.
    pub(super) crowd: Vec<u32>,
    pub(super) size: usize,
}

impl Client {
    pub(super) fn new(
        cx: &mut Context,
        who: Who,
        (peer, incarnation): (Id, u32),
        report: Report,
    ) -> Result<Self, Malformed> {
        let (time, size) = (SharedTime::from_micros(report.time), OVERHEAD + report.encoded_len());
        let subscriptions = match who {
            Who::Cell(cell, Way::Up) => vec![AreaSubscription::fixed(top(cell.layer()).bounds())],
            Who::Cell(cell, _) => vec![AreaSubscription::fixed(cell.bounds())],
            Who::Peer(_) if report.subscriptions.len() > MAX_SUBSCRIPTIONS => {
                return Err(Malformed("a report has too many area subscriptions"));
            }
            Who::Peer(_) => {
                let decode = |it| AreaSubscription::decode(it, time);
                report.subscriptions.iter().map(decode).collect::<Result<_, _>>()?
            }
        };
        Ok(Self {
            peer,
            incarnation,
            mark: mark(cx),
            subscriptions,
            demand: Demand::decode(report.demand)?,
            time,
            pending: SharedTime::from_micros(report.pending),
            copies: report.copies.iter().map(|copy| (copy.course, copy.version)).collect(),
            delegates: report.delegates,
            crowd: if who == Who::Peer(peer) {
                vec![u128::from(peer) as u32]
            } else {
                report.crowd
            },
            size,
        })
    }

    /// Whether it listens here now, and does not only wait for late events.
    pub(super) fn is_present(&self) -> bool {
        self.subscriptions.iter().any(AreaSubscription::is_current)
    }

    /// Whether an event may concern it, going by where it was at `time`.
    pub(crate) fn is_touched(&self, event: &Occurrence, time: SharedTime, fields: &Fields) -> bool {
        self.subscriptions.iter().any(|subscription| subscription.may_meet(&event.area, time))
            && self.demand.wants(&event.topic, fields)
    }
}
