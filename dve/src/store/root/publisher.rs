//! Who hears of a group's confirmed state from its root: members of the changes, authors of their
//! lost writes, and the layer above of the tagged objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_overlay::{Contact, Id, Map, Time, backoff};
use palmier_proto::store::{
    Changes, Conflict, Entry, Loss, Patch, Position, Snapshot, Sync, message::Body, snapshot,
};
use prost::Message;

use super::inbox::Inbox;
use crate::store::{
    Output, Tagged,
    context::Context,
    copy::{Copy, touched},
    proof,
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
/// The first and the longest wait between notices of a lost write. Its author may be away.
const TELL_SOON: Duration = Duration::from_secs(1);
const TELL_LATE: Duration = Duration::from_secs(120);
/// The most notices that an author is sent at once. One that has let so many passes go unanswered
/// is sent only one.
const BURST: usize = 32;
const SILENT: u32 = 3;

#[derive(Default)]
pub(super) struct Publisher {
    /// The last changes that it has told of, and whether they were final.
    told: Option<(Position, bool)>,
    /// The entries since, each after the last that changed anything, and where they end.
    news: Vec<Entry>,
    end: Position,
    /// The tagged objects that the layer above knows of.
    tagged: BTreeSet<String>,
    /// When the next beacon is due, and how many have gone since the last change.
    beacon: Option<(Time, usize)>,
    /// The sync that each large snapshot answered.
    large: Map<Id, u64>,
    /// When each author is told next, and how often it has been since it last answered.
    authors: BTreeMap<Id, (Time, u32)>,
}

impl Publisher {
    /// Has everything told again, since another root has published meanwhile.
    pub(super) fn forget(&mut self) {
        self.told = None;
    }

    pub(super) fn is_behind(&self, copy: &Copy, trunk: Option<u64>) -> bool {
        self.told != Some((copy.changed(), trunk.is_some()))
    }

    /// Notes an entry that is about to be applied to `copy`.
    pub(super) fn note(&mut self, copy: &Copy, entry: &Entry) {
        let changed = |patch: &Option<Patch>, old| {
            patch.as_ref().and_then(|patch| patch.head.as_ref()).map_or(old, |head| head.changed)
        };
        let before = copy.changed();
        let trunk = changed(&entry.trunk, before.trunk);
        let after = Position { trunk, branch: changed(&entry.branch, before.branch) };
        if after == before {
            return;
        }
        if self.end != before {
            (self.news, self.told) = (Vec::new(), None);
        }
        self.news.push(Entry { after: Some(before), ..for_members(entry.clone()) });
        self.end = after;
    }

    /// Tells what is new, and answers the members that wait. All of `copy` must be confirmed.
    pub(super) fn publish(
        &mut self,
        cx: &mut Context,
        (group, copy): (Id, &Copy),
        trunk: Option<u64>,
        inbox: &mut Inbox,
    ) {
        let (changed, provisional) = (copy.changed(), trunk.is_none());
        let changes = |entries| Changes { entries, changed: Some(changed), provisional };
        if copy.exists() && self.is_behind(copy, trunk) {
            let mut news = std::mem::take(&mut self.news);
            if self.end != changed {
                (news, self.told) = (Vec::new(), None);
            }
            self.report(cx, (group, copy), provisional, &news);
            (self.told, self.end) = (Some((changed, !provisional)), changed);
            if copy.is_of_game() {
                publish_all(cx, group, changes(news));
                self.beacon = Some((cx.after(group, BEACONS[0]), 0));
            }
        } else if let Some((_, sent)) = self.beacon.take_if(|(time, _)| cx.is_due(group, *time)) {
            publish(cx, group, changes(Vec::new()));
            self.beacon = BEACONS.get(sent + 1).map(|&wait| (cx.after(group, wait), sent + 1));
        }
        for (id, (member, sync)) in inbox.syncs.drain(..) {
            if self.large.get(&id) == Some(&sync.sequence) {
                continue;
            }
            let theirs = sync.summary.clone().unwrap_or_default();
            let kind = if !copy.subsumes(&theirs, trunk) && sync.restored != Some(cx.me().into()) {
                Some(snapshot::Kind::Wanted(true))
            } else if !copy.exists() {
                None
            } else if sync.changed == Some(changed) {
                Some(snapshot::Kind::Unchanged(true))
            } else {
                Some(snapshot::Kind::Copy(for_members(copy.whole())))
            };
            let snapshot = Snapshot { sequence: sync.sequence, provisional, kind };
            if snapshot.encoded_len() >= LARGE {
                if self.large.len() == MAX_LARGE {
                    self.large.shift_remove_index(0);
                }
                self.large.insert(id, sync.sequence);
            }
            answer(cx, (group, &member), &sync, snapshot);
        }
        self.notify_authors(cx, (group, copy), provisional);
    }

    /// An author has shown that it is there. Returns whether it has anything to hear.
    pub(super) fn hurry(&mut self, author: Id) -> bool {
        self.authors.remove(&author).is_some()
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.large.shift_remove(&peer);
    }

    /// Tells authors of their lost writes, again and again until each has acknowledged.
    fn notify_authors(&mut self, cx: &mut Context, (group, copy): (Id, &Copy), provisional: bool) {
        let mut due = BTreeMap::<Id, Vec<&Loss>>::new();
        for loss in copy.losses() {
            loss.authors
                .iter()
                .for_each(|&author| due.entry(author.into()).or_default().push(loss));
        }
        self.authors.retain(|author, _| due.contains_key(author));
        for (author, losses) in due {
            let (next, passes) = self.authors.entry(author).or_default();
            if !cx.is_due(group, *next) {
                continue;
            }
            for loss in losses.into_iter().take(if *passes < SILENT { BURST } else { 1 }) {
                let conflict = Conflict {
                    name: copy.name.clone(),
                    loss: Some(Loss { authors: Vec::new(), ..loss.clone() }),
                    winner: copy.record(&loss.object).map(proof::for_reader),
                    provisional: copy.object(&loss.object, provisional).provisional,
                };
                cx.route_to(author, Some(group), Body::Conflict(conflict));
            }
            *next = cx.after(group, backoff(TELL_SOON, *passes, TELL_LATE));
            *passes = passes.saturating_add(1);
        }
    }

    /// Reports the tagged objects that `news` has changed, or all of them.
    fn report(
        &mut self,
        cx: &mut Context,
        (group, copy): (Id, &Copy),
        provisional: bool,
        news: &[Entry],
    ) {
        let whole = self.told.is_none_or(|(_, was_final)| was_final == provisional);
        let had_tags = !self.tagged.is_empty();
        let names: BTreeSet<_> = if whole {
            self.tagged.clear();
            copy.records().map(|record| record.name.as_str()).collect()
        } else {
            news.iter().flat_map(touched).collect()
        };
        let objects = names.into_iter().filter_map(|name| {
            let record = copy.record(name);
            let tag = record.map(|record| record.tag.clone()).unwrap_or_default();
            let author = record.and_then(|record| record.author).unwrap_or_default().into();
            let matters = if tag.is_empty() {
                self.tagged.remove(name)
            } else {
                self.tagged.insert(name.into());
                true
            };
            matters.then(|| Tagged { object: copy.object(name, provisional), author, tag })
        });
        let objects: Vec<_> = objects.collect();
        if !objects.is_empty() || whole && had_tags {
            cx.emit(Output::Tagged { client: copy.client, group, whole, objects });
        }
    }
}

fn answer(cx: &mut Context, (group, member): (Id, &Contact), sync: &Sync, snapshot: Snapshot) {
    let holding = sync.changed.is_some_and(|changed| changed != Position::default());
    if snapshot.kind.is_some() || holding || cx.has_link(member.id()) {
        cx.send_to(member, Some(group), Body::Snapshot(snapshot));
    } else {
        // The root of a large group cannot afford a connection to every member.
        cx.route_to(member.id(), Some(group), Body::Snapshot(snapshot));
    }
}

/// Publishes entries in messages of a size that a tree carries. Only the last says where they end.
fn publish_all(cx: &mut Context, group: Id, mut changes: Changes) {
    let mut bytes = 0;
    for entry in std::mem::take(&mut changes.entries) {
        let size = entry.encoded_len();
        bytes += size;
        if bytes > PUBLISHED_BYTES && !changes.entries.is_empty() {
            let entries = std::mem::take(&mut changes.entries);
            publish(cx, group, Changes { entries, changed: entry.after, ..changes });
            bytes = size;
        }
        changes.entries.extend((size <= PUBLISHED_BYTES).then_some(entry));
    }
    publish(cx, group, changes);
}

fn publish(cx: &mut Context, group: Id, changes: Changes) {
    cx.emit(Output::Publish(group, changes.encode_to_vec().into()));
    cx.send(cx.me(), Some(group), Body::Changes(changes));
}

/// Sessions and earlier authors are often most of a copy, and members can do without them.
fn for_members(mut entry: Entry) -> Entry {
    for patch in entry.trunk.iter_mut().chain(&mut entry.branch) {
        (patch.sessions, patch.expired) = Default::default();
        patch.records.iter_mut().for_each(|record| record.earlier = Vec::new());
    }
    entry
}
