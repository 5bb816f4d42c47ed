//! A peer's place in the tree: its parent, its root, and what the root has decided.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Time};
use palmier_proto::scribe::{Adopt, Report, Shape, message::Body};

use super::search::Search;
use crate::{
    Event,
    config::MAX_MESH,
    context::Context,
    group::{Group, Membership},
};

/// How long the old parent keeps sending, so that nothing slips between the two.
const OVERLAP: Duration = Duration::from_millis(800);
/// A longer path than this is taken for a loop.
const MAX_DEPTH: usize = 64;
/// The least time between two reports of a subtree's size.
const REPORT_SPACING: Duration = Duration::from_millis(500);
/// A child reports at least this often, in case its parent has forgotten it.
const REPORT_REFRESH: Duration = Duration::from_secs(45);
/// How long a star must last before peers move to the root. It may be on its way to a tree.
const STAR_PATIENCE: Duration = Duration::from_millis(800);
/// How long a leaf puts up with a place that is too deep.
const DEPTH_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
struct Parent {
    id: Id,
    attempt: u64,
    /// When it was taken or, for a former parent, when it is left.
    time: Time,
}

#[derive(Default)]
pub(crate) struct Place {
    pub(crate) is_root: bool,
    /// The parent is a root with no use for ordinary updates.
    pub(crate) sated: bool,
    /// Every sender reaches this peer.
    pub(crate) confirmed: bool,
    pub(crate) shape: Shape,
    pub(crate) note: u32,
    pub(crate) root: Option<Contact>,
    parent: Option<Parent>,
    former: Vec<Parent>,
    /// From the root down to the parent.
    pub(super) path: Vec<Id>,
    pub(super) search: Option<Search>,
    pub(super) version: u64,
    /// When the shape last changed or, at the root, the version.
    pub(super) changed: Time,
    /// At a root that has subscribed: the version that first named it.
    pub(super) own_version: u64,
    /// At the root: the version at which the present shape began.
    pub(super) shaped: u64,
    pub(super) depth_limit: u32,
    /// Rises whenever the children must be told anew.
    pub(super) revision: u64,
    reported: Report,
    reported_at: Time,
}

impl Place {
    pub(crate) fn is_attached(&self) -> bool {
        self.is_root || self.parent.is_some()
    }

    pub(crate) fn parent(&self) -> Option<Id> {
        self.parent.map(|parent| parent.id)
    }

    /// The parent, and those that are about to be left.
    pub(crate) fn parents(&self) -> impl Iterator<Item = Id> {
        self.parent.iter().chain(&self.former).map(|parent| parent.id)
    }

    pub(crate) fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    pub(super) fn is_adopted_by(&self, peer: Id, attempt: u64) -> bool {
        self.parent.is_some_and(|parent| parent.id == peer && parent.attempt <= attempt)
    }

    fn retire_parent(&mut self, until: Time) {
        self.former.extend(self.parent.take().map(|parent| Parent { time: until, ..parent }));
    }
}

impl Group {
    pub(crate) fn on_adopt(
        &mut self,
        cx: &mut Context,
        from: Id,
        adopt: Adopt,
    ) -> Result<(), Malformed> {
        if adopt.roster.len().max(adopt.contacts.len()) > MAX_MESH {
            return Err(Malformed("a roster is too long"));
        }
        if adopt.version > u64::MAX / 2 {
            return Err(Malformed("a version is too high"));
        }
        let root = Contact::decode(&adopt.root)?;
        let new: Vec<_> = adopt.contacts.iter().map(Contact::decode).collect::<Result<_, _>>()?;
        let contact = |peer| new.iter().find(|new| new.id() == peer).or(self.mesh.contact(peer));
        let roster =
            adopt.roster.iter().filter_map(|&peer| contact(peer.into())).cloned().collect();
        let path: Vec<Id> = adopt.path.iter().take(MAX_DEPTH).map(|&id| id.into()).collect();
        let (place, now) = (&mut self.place, cx.now());
        let sought = place.search.as_ref().is_some_and(|search| search.attempt == adopt.attempt);
        let looped = path.len() == MAX_DEPTH || path.contains(&cx.me());
        let known = |parent: &Parent| parent.id == from;
        if looped || !sought && place.parent() != Some(from) {
            if let Some(former) = place.former.iter_mut().find(|former| known(former)) {
                former.attempt = adopt.attempt;
            } else {
                place.parent.take_if(|parent| known(parent));
                cx.send(from, Body::Leave(adopt.attempt));
            }
            // A second adoption may cross the leave, and must not be taken.
            if sought {
                self.new_attempt(cx, Vec::new());
            }
            return Ok(());
        }
        let since = place.parent.filter(|parent| known(parent) && !sought).map(|old| old.time);
        if place.parent() != Some(from) {
            place.former.retain(|former| !known(former));
            place.retire_parent(now + OVERLAP);
        }
        place.parent =
            Some(Parent { id: from, attempt: adopt.attempt, time: since.unwrap_or(now) });
        if place.shape != adopt.shape() {
            place.changed = now;
        }
        let decided = (path, adopt.shape(), adopt.confirmed, adopt.depth_limit);
        if decided != (place.path.clone(), place.shape, place.confirmed, place.depth_limit) {
            place.revision += 1;
        }
        (place.path, place.shape, place.confirmed, place.depth_limit) = decided;
        (place.version, place.sated) = (adopt.version, adopt.sated);
        self.set_note(cx, adopt.note);
        let new_root = self.set_root(cx, root);
        self.mesh.set_roster(cx, roster, adopt.hub.map(Id::from), new_root);
        if sought {
            self.place.search = None;
            self.offer_heads(cx, Some(from));
        }
        self.on_heads(cx, from, Some(from), adopt.heads)
    }

    pub(crate) fn become_root(&mut self, cx: &mut Context) {
        let place = &mut self.place;
        place.retire_parent(cx.now() + OVERLAP);
        (place.is_root, place.sated, place.search) = (true, false, None);
        place.path.clear();
        place.revision += 1;
        self.set_note(cx, 0);
        if !cx.config().forwarders {
            self.start_shaping(cx);
        }
        self.set_root(cx, cx.overlay.contact().clone());
        cx.emit(Event::Rooted { group: cx.key });
    }

    pub(crate) fn set_note(&mut self, cx: &mut Context, note: u32) {
        if std::mem::replace(&mut self.place.note, note) != note {
            self.place.revision += 1;
            if self.membership == Membership::Confirmed {
                cx.emit(Event::Noted { group: cx.key });
            }
        }
    }

    /// Takes up or lays down the root's part, if the key has moved.
    pub(crate) fn check_root(&mut self, cx: &mut Context) {
        if self.place.is_root {
            self.place.is_root = cx.overlay.owns(cx.key);
            if !self.place.is_root && !self.is_needed() {
                self.offer_heads(cx, None);
            }
        } else if self.is_needed() && cx.overlay.owns(cx.key) {
            self.become_root(cx);
        }
    }

    /// Looks for another parent if `peer` is this one, and is late, leaving or lost.
    pub(crate) fn doubt_parent(&mut self, cx: &mut Context, peer: Id, lost: bool) {
        if self.place.parent() == Some(peer) && !self.place.is_searching() {
            self.search(cx);
        }
        if lost {
            self.place.parent.take_if(|parent| parent.id == peer);
            self.place.former.retain(|former| former.id != peer);
        }
    }

    pub(crate) fn tend_place(&mut self, cx: &mut Context) {
        let now = cx.now();
        if !self.is_needed() {
            self.place.retire_parent(now);
            self.place.search = None;
            if !self.place.is_root {
                (self.place.confirmed, self.place.root) = (false, None);
                self.place.shape = Shape::Tree;
                self.place.path.clear();
                self.mesh.clear();
            }
        } else if !self.place.is_searching() {
            match self.time_to_move() {
                time if time <= now => self.search(cx),
                time => self.alarm.set(time),
            }
        }
        let needed = self.is_needed();
        for former in self.place.former.extract_if(.., |former| former.time <= now || !needed) {
            cx.send(former.id, Body::Leave(former.attempt));
        }
        self.place.former.iter().for_each(|former| self.alarm.set(former.time));
        self.tend_search(cx);
        self.tend_report(cx);
    }

    pub(super) fn report(&self, cx: &Context) -> Report {
        let below = self.children.iter().fold(0, |sum: u32, child| sum.saturating_add(child.size));
        // Only the root of a small group has a use for versions, and only under `gather` for distance.
        let distance = (!cx.config().gather.is_zero()).then(|| cx.overlay.mean_round_trip());
        Report {
            member: self.is_member(),
            size: if cx.config().forwarders { 1 } else { below.saturating_add(1) },
            version: self.place.version,
            hybrid: self.is_hybrid(),
            distance_micros: distance.map_or(0, |distance| distance.as_micros() as u32),
        }
    }

    pub(super) fn note_reported(&mut self, report: Report, now: Time) {
        (self.place.reported, self.place.reported_at) = (report, now);
    }

    /// When this peer should look for a parent, or for a better one.
    fn time_to_move(&self) -> Time {
        let place = &self.place;
        let depth = place.path.len() as u32;
        let too_deep = place.depth_limit != 0 && depth > place.depth_limit;
        match (place.parent, place.shape) {
            (None, _) if !place.is_root => self.island.listening,
            _ if self.is_inland() => Time::NEVER,
            (Some(_), Shape::Star | Shape::Mesh) if too_deep => place.changed + STAR_PATIENCE,
            (Some(parent), Shape::Tree) if too_deep && self.children.is_empty() => {
                parent.time + DEPTH_PATIENCE
            }
            _ => Time::NEVER,
        }
    }

    fn tend_report(&mut self, cx: &mut Context) {
        let Some(parent) = self.place.parent() else { return };
        let (old, new) = (self.place.reported, self.report(cx));
        let role =
            |report: Report| (report.member, report.hybrid, report.version, report.size == 1);
        let wait = match () {
            () if role(old) != role(new) && !cx.config().forwarders => Duration::ZERO,
            () if old.size != new.size => REPORT_SPACING,
            () => REPORT_REFRESH,
        };
        if cx.now() < self.place.reported_at + wait {
            return self.alarm.set(self.place.reported_at + wait);
        }
        cx.send(parent, Body::Report(new));
        self.note_reported(new, cx.now());
    }

    /// Returns whether it is another root than before.
    fn set_root(&mut self, cx: &mut Context, root: Contact) -> bool {
        if self.place.root.as_ref() == Some(&root) {
            return false;
        }
        self.outlet.root = Some(root.clone());
        self.place.root = Some(root);
        self.place.revision += 1;
        self.resend_soon(cx);
        if self.membership == Membership::Confirmed {
            cx.emit(Event::RootChanged { group: cx.key });
        }
        true
    }
}
