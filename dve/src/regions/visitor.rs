//! This peer's avatar in one region, and its view of the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Time};
use palmier_proto::regions::{Avatar, Avatars, Visit, message::Body};

use crate::{Event, context::Context, wire::Wire};

const RETRY: Duration = Duration::from_secs(2);
/// How long the others have to enter again at a new coordinator.
const GRACE: Duration = Duration::from_secs(10);
/// The most avatars known in one region.
const MAX_KNOWN: usize = 65_536;
const MAX_HOLDERS: usize = 4;
/// The most changes that wait for a snapshot.
const MAX_EARLY: usize = 1024;

pub(super) struct Other {
    pub(super) contact: Contact,
    pub(super) avatar: Bytes,
    /// Whether the present coordinator has named it.
    confirmed: bool,
}

#[derive(Default)]
pub(super) struct Visitor {
    region: Id,
    name: Arc<str>,
    avatar: Bytes,
    /// The numbers of the first request of this visit, the first with this avatar, and the latest.
    first_visit: u64,
    changed: u64,
    visit: u64,
    pub(super) coordinator: Option<Id>,
    /// The last few peers that have answered. Any of them may hold this avatar.
    pub(super) holders: Vec<Id>,
    /// Those of the coordinator's snapshot.
    term: u64,
    revision: u64,
    /// When to ask again, and when to give up the avatars that are not confirmed.
    retry: Time,
    grace: Time,
    pub(super) others: BTreeMap<Id, Other>,
    /// The changes that came while there was no coordinator, each with its sender.
    early: Vec<(Id, Avatars)>,
}

pub(super) fn send_exit(overlay: &mut Overlay, coordinator: Id, region: Id, visit: u64) {
    let exit = Body::Exit(Visit { region: Some(region.into()), visit });
    overlay.send(coordinator, &exit.parcel(), Class::Reliable);
}

impl Visitor {
    pub(super) fn new(region: Id, name: Arc<str>, avatar: Bytes) -> Self {
        Self { region, name, avatar, retry: Time::NEVER, grace: Time::NEVER, ..Self::default() }
    }

    /// It enters only once its subscription is confirmed. Before that, it could miss changes.
    pub(super) fn has_entered(&self) -> bool {
        self.visit != 0
    }

    pub(super) fn deadline(&self) -> Time {
        if self.coordinator.is_some() { self.retry.min(self.grace) } else { self.retry }
    }

    /// Takes the avatars of banned peers for departed.
    pub(super) fn drop_banned(&mut self, cx: &mut Context) {
        for (peer, _) in self.others.extract_if(.., |&peer, _| cx.overlay.is_banned(peer)) {
            cx.inbox.push(Event::Departed { group: self.name.clone(), peer });
        }
    }

    /// Begins a new visit.
    pub(super) fn enter(&mut self, cx: &mut Context) {
        self.send_entry(cx);
        (self.first_visit, self.coordinator) = (self.visit, None);
    }

    /// Shows another avatar. A visit that has begun goes on, so that changes keep coming meanwhile.
    pub(super) fn set_avatar(&mut self, cx: &mut Context, avatar: Bytes) {
        self.avatar = avatar;
        if self.has_entered() {
            self.send_entry(cx);
            self.changed = self.visit;
        }
    }

    pub(super) fn exit(&self, overlay: &mut Overlay) {
        self.holders.iter().for_each(|&to| send_exit(overlay, to, self.region, self.visit));
    }

    pub(super) fn on_snapshot(
        &mut self,
        cx: &mut Context,
        from: Id,
        snapshot: Avatars,
    ) -> Result<(), Malformed> {
        let Avatars { avatars, term, revision, .. } = snapshot;
        self.holders.retain(|&other| other != from);
        self.holders.insert(0, from);
        self.holders.truncate(MAX_HOLDERS);
        let me = cx.overlay.contact().encode();
        let own = avatars.iter().find(|own| own.contact == me).map(|own| own.visit);
        let answered = own >= Some(self.first_visit);
        if self.coordinator.is_some() && !(answered && term == self.term) {
            // A late entry has reached another table, or has displaced the present one.
            self.start_over(cx.now());
            return Ok(());
        }
        if answered && own >= Some(self.changed) {
            self.retry = Time::NEVER;
        }
        if self.coordinator.is_some() || !answered {
            return Ok(());
        }
        // Entering the same table again and again must not keep the departed in sight.
        let end = cx.now() + GRACE;
        self.grace = if term == self.term { self.grace.min(end) } else { end };
        (self.coordinator, self.term, self.revision) = (Some(from), term, revision);
        self.others.values_mut().for_each(|other| other.confirmed = false);
        self.apply(cx, avatars)?;
        // Changes take another way than the snapshot, and may be newer though they came first.
        let mut early = std::mem::take(&mut self.early).into_iter();
        early.try_for_each(|(from, change)| self.on_change(cx, from, change))
    }

    pub(super) fn on_change(
        &mut self,
        cx: &mut Context,
        from: Id,
        change: Avatars,
    ) -> Result<(), Malformed> {
        if self.coordinator.is_none() {
            if self.early.len() == MAX_EARLY {
                // Only the answer to the next request makes up for what is dropped.
                (self.early, self.first_visit) = (Vec::new(), self.visit + 1);
            }
            self.early.push((from, change));
            return Ok(());
        }
        // After a partition, the other side's old changes come in. Nobody would ever revoke them.
        let current = change.term == self.term && change.revision > self.revision;
        if current && self.coordinator == Some(from) {
            self.apply(cx, change.avatars)
        } else {
            Ok(())
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        if self.retry <= cx.now() {
            self.send_entry(cx);
        }
        if self.coordinator.is_some() && self.grace <= cx.now() {
            self.grace = Time::NEVER;
            for (peer, _) in self.others.extract_if(.., |_, other| !other.confirmed) {
                cx.inbox.push(Event::Departed { group: self.name.clone(), peer });
            }
        }
    }

    fn start_over(&mut self, now: Time) {
        (self.coordinator, self.first_visit, self.retry) = (None, self.visit + 1, now);
    }

    fn apply(&mut self, cx: &mut Context, avatars: Vec<Avatar>) -> Result<(), Malformed> {
        for Avatar { contact, gone, data, .. } in avatars {
            let contact = Contact::decode(&contact)?;
            let (group, peer) = (self.name.clone(), contact.id());
            // A copy, or it would keep the whole snapshot's packet alive.
            let avatar = Bytes::copy_from_slice(&data);
            let old = self.others.remove(&peer).map(|old| old.avatar);
            if gone && peer == cx.me() {
                self.start_over(cx.now());
            } else if gone || cx.overlay.is_banned(peer) {
                old.inspect(|_| cx.inbox.push(Event::Departed { group, peer }));
            } else if peer != cx.me() && self.others.len() < MAX_KNOWN {
                if old.as_ref() != Some(&avatar) {
                    cx.inbox.push(Event::Arrived { group, peer, avatar: avatar.clone() });
                }
                self.others.insert(peer, Other { contact, avatar, confirmed: true });
            }
        }
        Ok(())
    }

    /// Even a repeat has a new number, since the last may have been taken and then ended.
    fn send_entry(&mut self, cx: &mut Context) {
        (self.visit, self.retry) = (cx.inbox.number().0, cx.now() + RETRY);
        let (contact, data) = (cx.overlay.contact().encode(), self.avatar.clone());
        let avatars = vec![Avatar { contact, visit: self.visit, gone: false, data }];
        cx.route(self.region, Body::Enter(Avatars { avatars, ..Avatars::default() }));
    }
}
