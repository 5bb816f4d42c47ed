//! What a root tells the members of its group.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Map, Time};
use palmier_proto::objects::{Changes, Entry, Record, Rejection, Snapshot, Sync, message::Body};
use prost::Message;

use super::inbox::Inbox;
use crate::objects::{
    Output,
    context::Context,
    state::{State, changes_objects},
};

/// The most bytes of entries in one published message. Members sync to get a larger entry.
const PUBLISHED_BYTES: usize = 120 * 1024;
/// After the last change, the root says where it stands at these intervals, in case it was lost.
const BEACONS: [Duration; 3] =
    [Duration::from_secs(4), Duration::from_secs(16), Duration::from_secs(64)];
/// A snapshot of this size is not sent again on a link that still has it under way.
const LARGE: usize = 64 * 1024;
/// The most members for which that is remembered.
const MAX_LARGE: usize = 1024;

#[derive(Default)]
pub(super) struct Audience {
    /// When the next beacon is due, and how many have gone since the last change.
    beacon: Option<(Time, usize)>,
    greeted: bool,
    /// The sync that each large snapshot answered.
    large: Map<Id, u64>,
}

impl Audience {
    /// Publishes the confirmed entries that follow `revision`.
    pub(super) fn announce(
        &mut self,
        cx: &mut Context,
        state: &State,
        revision: u64,
        entries: Vec<Entry>,
    ) {
        if std::mem::replace(&mut self.greeted, true) && revision == state.head.revision {
            return;
        }
        let mut changes = Changes { branch: state.head.branch, revision, entries: Vec::new() };
        let mut bytes = 0;
        for entry in entries.into_iter().filter(changes_objects) {
            let Entry { epoch, writes, author, records, .. } = entry;
            let records = records.iter().map(without_marks).collect();
            let entry = Entry { epoch, writes, author, records, ..Entry::default() };
            let size = entry.encoded_len();
            bytes += size;
            if bytes > PUBLISHED_BYTES {
                publish(cx, &changes);
                changes.revision = changes.revision.saturating_add(changes.entries.len() as u64);
                changes.entries.clear();
                bytes = size;
            }
            if size > PUBLISHED_BYTES {
                (changes.revision, bytes) = (changes.revision.saturating_add(1), 0);
            } else {
                changes.entries.push(entry);
            }
        }
        publish(cx, &changes);
        self.beacon = Some((cx.after(BEACONS[0]), 0));
    }

    /// Answers the members that wait. All of `state` must be confirmed.
    pub(super) fn tend(&mut self, cx: &mut Context, state: &State, inbox: &mut Inbox) {
        let (branch, revision) = (state.head.branch, state.head.revision);
        if let Some((_, sent)) = self.beacon.take_if(|(time, _)| cx.is_due(*time)) {
            publish(cx, &Changes { branch, revision, entries: Vec::new() });
            self.beacon = BEACONS.get(sent + 1).map(|&wait| (cx.after(wait), sent + 1));
        }
        for (id, (member, sync)) in inbox.syncs.drain(..) {
            if self.large.get(&id) == Some(&sync.sequence) {
                continue;
            }
            let unchanged = sync.branch == branch && sync.revision >= revision;
            let records =
                if unchanged { Vec::new() } else { state.records().map(without_marks).collect() };
            let snapshot =
                Snapshot { sequence: sync.sequence, branch, revision, records, unchanged };
            if snapshot.encoded_len() >= LARGE {
                if self.large.len() == MAX_LARGE {
                    self.large.shift_remove_index(0);
                }
                self.large.insert(id, sync.sequence);
            }
            cx.send_to(&member, Body::Snapshot(snapshot));
        }
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.large.shift_remove(&peer);
    }
}

/// Tells a member that no objects are known.
pub(in crate::objects) fn answer_empty(cx: &mut Context, member: &Contact, sync: &Sync) {
    let empty = Body::Snapshot(Snapshot { sequence: sync.sequence, ..Snapshot::default() });
    if sync.holding || cx.overlay.is_linked(member.id()) {
        cx.send_to(member, empty);
    } else {
        // The root of a large group cannot afford a connection to every member.
        cx.route_to(member.id(), empty);
    }
}

/// Tells a member which of its objects are not restored, or it would offer them for ever.
pub(in crate::objects) fn reject<'a>(
    cx: &mut Context,
    member: Id,
    records: impl IntoIterator<Item = &'a Record>,
) {
    let brief =
        |it: &Record| Record { name: it.name.clone(), version: it.version, ..<_>::default() };
    let records = Vec::from_iter(records.into_iter().map(brief));
    if !records.is_empty() {
        cx.send(member, Body::Rejection(Rejection { records }));
    }
}

fn publish(cx: &mut Context, changes: &Changes) {
    cx.emit(Output::Publish(cx.group, changes.encode_to_vec().into()));
    cx.send(cx.overlay.id(), Body::Changes(changes.clone()));
}

/// The marks are often most of a record, and members can do without them.
fn without_marks(record: &Record) -> Record {
    Record {
        name: record.name.clone(),
        value: record.value.clone(),
        lineage: record.lineage.clone(),
        place: record.place.clone(),
        writers: Vec::new(),
        overruled: Vec::new(),
        ..*record
    }
}
