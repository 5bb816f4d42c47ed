//! What a root lets one peer do: the writes that the game allows, within that peer's share.

use std::time::Duration;

use palmier_overlay::{Id, Map, Overlay, Time};
use palmier_proto::{
    interest::Place,
    objects::{Operation, Record, Restore, outcome::Status},
};
use palmier_scribe::Shares;
use prost::Message;

use super::{
    Output, context::Context, record::History, replica::Replica, root::reject, state::State,
};
use crate::{
    Act,
    core::Core,
    limits::{MAX_DATA, MAX_NAME},
    tiers::is_deed,
};

/// The most bytes of objects that one other peer has last written, among the copies held here, and
/// the most groups that they are in.
pub(crate) const MAX_AUTHOR_BYTES: usize = 256 * 1024 * 1024;
pub(crate) const MAX_AUTHOR_GROUPS: usize = 16_384;
/// What an object costs beside its name, value and place.
const OVERHEAD: usize = 256;
/// The largest place, and what the deed of an entity may hold beside its state.
const MAX_EXTRA: usize = 8 * 1024;
/// How many groups one other peer can make this one take over, in how long.
const MAX_TAKEOVERS: usize = 16_384;
const PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Admission {
    bytes: Shares<MAX_AUTHOR_BYTES>,
    groups: Shares<MAX_AUTHOR_GROUPS>,
    takeovers: Map<Id, usize>,
    period: Time,
}

impl Admission {
    /// Whether a peer may make this one the root of one more group.
    pub(super) fn admits_takeover(&mut self, cx: &mut Context, peer: Id) -> bool {
        if self.period + PERIOD <= cx.now() {
            (self.takeovers, self.period) = (Map::default(), cx.now());
        }
        let count = self.takeovers.entry(peer).or_default();
        *count += usize::from(peer != cx.overlay.id());
        let admitted = *count <= MAX_TAKEOVERS;
        if !admitted {
            cx.emit(Output::Refused);
        }
        admitted
    }

    /// Why a write to the group called `name` is refused, if it is.
    pub(super) fn refusal(
        &mut self,
        cx: &mut Context,
        replica: &Replica,
        (author, name): (Id, &str),
        write: &Operation,
    ) -> Option<Status> {
        let (object, value) = (write.object.as_str(), write.value.as_deref());
        let allowed = if name.is_empty() {
            // A cell's shape is written by its root.
            author == cx.overlay.id() || is_deed(cx.overlay, cx.group, write)
        } else {
            is_the_games(cx.overlay, cx.group, name, write)
                && cx.vet.allows(Act::Write { from: author, group: name, object, value })
        };
        if !allowed || cx.overlay.is_banned(author) {
            return Some(Status::Vetoed);
        }
        let fits = author == cx.overlay.id() || self.take(cx, replica, author, write);
        (!fits).then(|| {
            cx.emit(Output::Refused);
            Status::ShareFull
        })
    }

    /// Leaves in a member's copy only what it could write, and rejects the rest.
    pub(super) fn sift(
        &mut self,
        cx: &mut Context,
        replica: &Replica,
        member: Id,
        restore: &mut Restore,
    ) {
        let refused = restore.records.extract_if(.., |record| {
            let Record { name: object, value, place, .. } = record.clone();
            let write = Operation { object, value, place, ..Operation::default() };
            !(is_within_limits(&write) && record.has_bounded_past())
                || self.refusal(cx, replica, (member, &restore.name), &write).is_some()
        });
        let refused: Vec<_> = refused.collect();
        reject(cx, member, &refused);
    }

    fn take(&mut self, cx: &Context, replica: &Replica, author: Id, write: &Operation) -> bool {
        let (now, state) = (cx.now(), replica.state(cx.group));
        let old = state.and_then(|state| state.record(&write.object));
        if old.is_some() && write.value.is_none() {
            return true;
        }
        let replaced = old.and_then(charge).filter(|(last, _)| *last == author);
        let size = weight(&write.object, write.value.as_deref(), &write.place);
        let growth = size.saturating_sub(replaced.map_or(0, |(_, size)| size));
        let records = || replica.states().flat_map(State::records).filter_map(charge);
        let groups = || replica.states().flat_map(authors).map(|author| (author, 1));
        self.groups.take(now, author, state.is_none().into(), groups)
            && self.bytes.take(now, author, growth, records)
    }
}

pub(super) fn is_within_limits(operation: &Operation) -> bool {
    operation.object.len() <= MAX_NAME
        && operation.place.len() <= MAX_EXTRA
        && operation.value.as_ref().is_none_or(|value| value.len() <= MAX_DATA + MAX_EXTRA)
}

/// Whether a write is one that the game's calls can make.
fn is_the_games(overlay: &Overlay, group: Id, name: &str, write: &Operation) -> bool {
    let placed = || Place::decode(write.place.clone()).is_ok_and(|it| !it.deed && it.group == name);
    Core::key(overlay, name) == group
        && write.version.is_none()
        && (write.place.is_empty() || placed())
}

fn weight(name: &str, value: Option<&[u8]>, place: &[u8]) -> usize {
    OVERHEAD + name.len() + value.map_or(0, <[u8]>::len) + place.len()
}

/// An object's last author, and what it counts for.
fn charge(record: &Record) -> Option<(Id, usize)> {
    let author = record.writers.last()?.author?.into();
    Some((author, weight(&record.name, record.value.as_deref(), &record.place)))
}

fn authors(state: &State) -> impl Iterator<Item = Id> {
    state.records().filter_map(charge).collect::<Map<_, _>>().into_keys()
}
