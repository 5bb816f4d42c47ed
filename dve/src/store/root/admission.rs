//! What a root lets one peer do: the writes that it has signed, within its share.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Shares, Time};
use palmier_proto::store::{Entry, Operation, Record, Request, outcome::Status};

use crate::{
    limits::{MAX_AUTHOR_BYTES, MAX_AUTHOR_GROUPS, MAX_DATA, MAX_NAME},
    store::{
        Client, Output,
        context::Context,
        copy::{Copy, Source, bonds},
        proof,
    },
};

/// What an object costs beside its name, value and tag.
const OVERHEAD: usize = 256;
/// What a tag and the value of one of Palmier's own objects may add to a game's data.
const MAX_EXTRA: usize = 112 * 1024;
/// How many groups one other peer can make this one serve, in how long.
const MAX_OPENED: usize = 65_536;
const PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(in crate::store) struct Admission {
    bytes: Shares<MAX_AUTHOR_BYTES>,
    groups: Shares<MAX_AUTHOR_GROUPS>,
    opened: Map<Id, usize>,
    period: Time,
}

impl Admission {
    /// Whether a peer may make this one serve one more group.
    pub(super) fn admits_group(&mut self, cx: &mut Context, peer: Id) -> bool {
        if self.period + PERIOD <= cx.now() {
            (self.opened, self.period) = (Map::default(), cx.now());
        }
        let count = self.opened.entry(peer).or_default();
        *count += usize::from(peer != cx.me());
        let admitted = *count <= MAX_OPENED;
        if !admitted {
            cx.emit(Output::Refused);
        }
        admitted
    }

    /// For each write of a request, why it is refused, if it is.
    pub(super) fn refusals(
        &mut self,
        cx: &mut Context,
        (author, group): (Id, Id),
        request: &Request,
    ) -> Result<Vec<Option<Status>>, Malformed> {
        let writes = request.operations.iter().filter(|_| request.write);
        let refusal = |write: &Operation| {
            let record = proof::written(write);
            let is_trade = proof::trade_of(&write.signature).is_some();
            if proof::signer(&record).is_none_or(|signer| signer != author && !is_trade) {
                return Err(Malformed("a write is not signed by its sender"));
            } else if author != cx.me() || is_trade {
                proof::check(cx.overlay, group, &record)?;
            }
            Ok(self.refusal(cx, (author, group), write))
        };
        writes.map(refusal).collect()
    }

    fn refusal(
        &mut self,
        cx: &mut Context,
        (author, group): (Id, Id),
        write: &Operation,
    ) -> Option<Status> {
        if cx.overlay.is_banned(author) && proof::trade_of(&write.signature).is_none() {
            return Some(Status::Vetoed);
        }
        let fits = author == cx.me() || self.take_share(cx, (author, group), write);
        (!fits).then(|| {
            cx.emit(Output::Refused);
            Status::ShareFull
        })
    }

    /// The part of a member's copy that fits its share. `None` if there is no such
    /// part, since an empty copy would found a group.
    pub(super) fn filter_copy(
        &mut self,
        cx: &mut Context,
        (author, group): (Id, Id),
        mut whole: Entry,
    ) -> Option<(Copy, Source)> {
        whole.set_client(Client::Game);
        let (Entry { name, trunk, branch, .. }, mut any) = (&mut whole, false);
        let mut source = Source::Member;
        for patch in trunk.iter_mut().chain(branch) {
            (patch.writes, patch.sessions) = Default::default();
            // It speaks only for itself, or it could have the root send notices without end.
            patch.losses.retain_mut(|loss| {
                let own = loss.authors.contains(&author.into());
                loss.authors = vec![author.into()];
                let (object, value) = (loss.object.clone(), loss.value.clone());
                own && is_within_limits(&Operation { object, value, ..Operation::default() })
            });
            let offered = patch.records.len();
            let transactions = bonds::components(patch.records.iter());
            patch.records.retain(|record| {
                let Record { name: object, value, tag, .. } = record.clone();
                let write = &Operation { object, value, tag, ..Operation::default() };
                is_within_limits(write) && self.refusal(cx, (author, group), write).is_none()
            });
            let left = BTreeSet::from_iter(patch.records.iter().map(|it| it.name.clone()));
            let torn = BTreeSet::from_iter(
                transactions.iter().filter(|it| !it.is_subset(&left)).flatten(),
            );
            patch.records.retain(|record| !torn.contains(&record.name));
            any |= !patch.records.is_empty();
            if patch.records.len() < offered {
                source = Source::Filtered;
            }
        }
        (any && !name.is_empty()).then(|| (Copy::from(&whole), source))
    }

    fn take_share(&mut self, cx: &Context, (author, group): (Id, Id), write: &Operation) -> bool {
        let (now, storage) = (cx.now(), &*cx.storage);
        let old = storage.get(group).record(&write.object);
        if old.is_some() && write.value.is_none() {
            return true;
        }
        let replaced = old.and_then(charge).filter(|(last, _)| *last == author);
        let size = weight(&write.object, write.value.as_deref(), &write.tag);
        let growth = size.saturating_sub(replaced.map_or(0, |(_, size)| size));
        let records = || storage.iter().flat_map(|(_, copy)| copy.records()).filter_map(charge);
        let groups =
            || storage.iter().flat_map(|(_, copy)| authors(copy)).map(|author| (author, 1));
        self.groups.take(now, author, usize::from(!storage.get(group).exists()), groups)
            && self.bytes.take(now, author, growth, records)
    }
}

pub(super) fn is_within_limits(operation: &Operation) -> bool {
    let size = operation.tag.len() + operation.value.as_ref().map_or(0, |value| value.len());
    operation.object.len() <= MAX_NAME && size <= MAX_DATA + MAX_EXTRA
}

fn weight(name: &str, value: Option<&[u8]>, tag: &[u8]) -> usize {
    OVERHEAD + name.len() + value.map_or(0, <[u8]>::len) + tag.len()
}

/// An object's last author, and what it counts for.
fn charge(record: &Record) -> Option<(Id, usize)> {
    Some((record.author?.into(), weight(&record.name, record.value.as_deref(), &record.tag)))
}

fn authors(copy: &Copy) -> impl Iterator<Item = Id> {
    copy.records().filter_map(charge).collect::<Map<_, _>>().into_keys()
}
