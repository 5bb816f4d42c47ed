//! The multicast tree, as one peer sees it.
//!
//! | The paper's rule | Is in |
//! |---|---|
//! | A forwarder adopts whoever's join passes it, and joins in turn | [`Tree::intercept`] |
//! | A peer without a subscription or children leaves its parent | [`Upstream::settle`] |
//! | A publisher caches the rendezvous point, which is the root | [`Upstream::enter`] |
//! | A multicast is disseminated along the tree | [`Tree::disseminate`] |
//! | A peer whose parent fails joins again | [`Tree::repair`] |
//! | The bottleneck remover offloads children | [`Children::offload`] |

mod bypass;
mod children;
mod lan;
mod mesh;
mod place;
mod shaper;
mod upstream;

use std::time::Duration;

use palmier_overlay::{Contact, Forwarding, Id, Malformed, Notice, Standing, Time, Watch, backoff};
use palmier_proto::scribe::{
    Adopt, Head, Join, Offer, Redirect, Report, Shape, Update, Way, message::Body, presence::Role,
};
use prost::Message;

use self::{
    bypass::Bypasses,
    children::Children,
    lan::Lan,
    mesh::Mesh,
    place::{Membership, Place},
    shaper::Shaper,
    upstream::Upstream,
};
use crate::{
    Event,
    admission::{Meter, assumed_budget},
    config::MAX_MESH,
    context::{Context, Handled},
};

/// How long a star may take to become a mesh, if its root cannot afford it.
const GATHERING: Duration = Duration::from_millis(2500);
/// A thin peer sends its children away again after a pause that doubles, since all may be thin.
const SHEDDING: Duration = Duration::from_secs(1);
const RAREST_SHEDDING: Duration = Duration::from_secs(120);

/// A change of the tree that the rest of the group must act on.
pub(super) enum TreeEvent {
    /// This peer has subscribed, and has just got its place.
    Placed,
    NewRoot,
    NewParent(Id),
    /// This peer is no longer the root, and has no other part in the tree.
    Deposed,
}

#[derive(Default)]
pub(crate) struct Tree {
    pub(crate) place: Place,
    pub(super) upstream: Upstream,
    children: Children,
    lan: Lan,
    pub(super) mesh: Mesh,
    pub(super) bypasses: Bypasses,
    pub(super) meter: Meter,
    /// Its uplink cannot carry the group's traffic even once.
    thin: bool,
    /// How often it has sent its children away since then, and when it may again.
    sheddings: (u32, Time),
    /// Whether the meter measures a mesh, where a peer copies only a part of the traffic.
    meters_mesh: bool,
    /// At the root: the copies that it could afford when the group last was a mesh, or failed to
    /// become one.
    mesh_copies: Option<usize>,
    pub(super) events: Vec<TreeEvent>,
}

impl Tree {
    /// Whether this peer belongs in the tree.
    pub(crate) fn is_needed(&self) -> bool {
        self.is_member() || self.children().next().is_some()
    }

    pub(crate) fn describe(&self) -> Option<crate::Tree> {
        let (member, root, parent) = (self.is_member(), self.root(), self.upstream.parent());
        let children = self.children().collect();
        self.is_needed().then_some(crate::Tree { member, root, parent, children })
    }

    pub(super) fn is_member(&self) -> bool {
        self.place.is_member()
    }

    pub(super) fn is_root(&self) -> bool {
        self.place.is_root
    }

    pub(super) fn is_attached(&self) -> bool {
        self.is_root() || self.upstream.parent().is_some()
    }

    pub(super) fn is_mesh(&self) -> bool {
        self.place.shape == Shape::Mesh
    }

    pub(super) fn is_child(&self, peer: Id) -> bool {
        self.children().any(|child| child == peer)
    }

    pub(super) fn root(&self) -> Option<Id> {
        self.place.root.as_ref().map(Contact::id)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Id> {
        self.children.iter().map(|child| child.id())
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = Id> {
        self.upstream.parents().chain(self.children())
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.upstream.parents().map(|parent| (parent, Watch::Close)));
        // A dead child would keep a star from becoming a mesh.
        let watch = if self.place.shape == Shape::Star { Watch::Steady } else { Watch::Loose };
        list.extend(self.children().map(|child| (child, watch)));
        self.mesh.watches(list);
    }

    /// Closes a period of measuring, and lets the mesh forget what is idle.
    pub(super) fn housekeep(&mut self, cx: &mut Context) {
        // A mesh's root carries bursts while members join or links open.
        if self.is_mesh() {
            self.meter.read_mean(cx.now());
        } else {
            self.meter.read_peak(cx.now());
        }
        self.mesh.forget_idle(cx.now());
        if self.is_member() && !self.is_mesh() {
            let neighbour = self.neighbours().next();
            self.bypasses.audit(cx, neighbour);
        } else {
            self.bypasses = Bypasses::default();
        }

        self.upstream.check_root(cx, self.root().filter(|_| !self.is_root()));
    }

    /// Passes an update to every neighbour but the one that it came from.
    pub(super) fn disseminate(&mut self, cx: &mut Context, from: Option<Id>, mut update: Update) {
        if !self.is_mesh() || self.is_root() || from.is_none() {
            self.meter.add_update(&update);
        }
        if !self.is_mesh() && self.meter.surges(cx.now()) {
            cx.wake_at(cx.now());
        }
        let pruned = self.upstream.parent().filter(|_| self.place.pruned && update.run == 0);
        let others = self.neighbours().filter(|&peer| Some(peer) != from && Some(peer) != pruned);
        let mut others = Vec::from_iter(others);
        let bypasses = Vec::from_iter(
            self.bypasses.peers().filter(|&it| Some(it) != from && !others.contains(&it)),
        );
        others.extend(bypasses);
        update.hops = if self.is_root() { 1 } else { update.hops.saturating_add(1) };
        update.set_way(Way::Tree);
        self.lan.multicast(cx, &self.children, &mut others, &update);
        cx.send_update(&others, update);
    }

    /// Whether an update from `from` enters the tree at this peer.
    pub(super) fn is_entry(&self, cx: &Context, from: Id, update: &Update) -> bool {
        self.is_root() || upstream::enters_at_parent(cx, update) && self.is_child(from)
    }

    /// Handles the messages that concern nothing but the tree.
    pub(super) fn on_message(&mut self, cx: &mut Context, from: Id, body: Body) -> Handled {
        match body {
            Body::Join(join) => self.on_join(cx, from, &join)?,
            Body::Leave(attempt) => self.children.table.on_leave(from, attempt),
            Body::Report(report) => self.children.on_report(cx, from, report, self.place.version),
            Body::Redirect(it) => {
                // When a parent lets all go, their subtrees could move below each other.
                let full =
                    it.full && (!it.candidates.is_empty() || self.children.iter().len() == 0);
                self.upstream.on_redirect(cx, from, &Redirect { full, ..it })?;
            }
            Body::Probe(attempt) if self.may_adopt(cx, from) => {
                cx.send(from, Body::Offer(self.offer(cx, from, attempt)));
            }
            Body::Offer(offer) => self.upstream.on_offer(cx, from, offer),
            Body::Presence(it) if self.lan.on_presence(cx, from, it) => {
                cx.send(from, lan::presence(self.role(), false));
            }
            _ => {}
        }
        Ok(())
    }

    /// Decides on a join that is passing through on its way to the key.
    pub(super) fn intercept(
        &mut self,
        cx: &mut Context,
        from: Id,
        join: &Join,
    ) -> Handled<Forwarding> {
        let joiner = Contact::decode(&join.contact)?;
        if joiner.id() != from {
            return Err(Malformed("a join is not its origin's"));
        }
        if cx.overlay.standing() != Standing::Member || self.place.is_below(cx, from) {
            return Ok(Forwarding::Forward);
        }
        if !cx.config().forwarders {
            // Members on the way spare the root, and the way leads past near peers first.
            if !self.is_open(cx) || self.is_reluctant() || self.place.is_deep() {
                return Ok(Forwarding::Forward);
            }
            return self.on_join(cx, from, join).map(|()| Forwarding::Stop);
        }
        self.children.adopt(cx, joiner, join, &self.place);
        if self.is_attached() || self.upstream.is_searching() {
            return Ok(Forwarding::Stop);
        }
        self.upstream.search(cx, None);
        let own = self.upstream.next_join(cx, self.report(cx));
        let own = own.map(|(own, _)| cx.message(own).encode_to_vec().into());
        Ok(own.map_or(Forwarding::Stop, Forwarding::Replace))
    }

    /// Returns whether the sender is this peer's parent now.
    pub(super) fn on_adopt(&mut self, cx: &mut Context, from: Id, adopt: &Adopt) -> Handled<bool> {
        if adopt.roster.len().max(adopt.contacts.len()) > MAX_MESH {
            return Err(Malformed("a roster is too long"));
        }
        if adopt.version > u64::MAX / 2 {
            return Err(Malformed("a version is too high"));
        }
        let root = Contact::decode(&adopt.root)?;
        let new: Vec<_> = adopt.contacts.iter().map(Contact::decode).collect::<Result<_, _>>()?;
        let looped = place::is_loop(cx, adopt);
        let Some(sought) = self.upstream.on_adopt(cx, from, adopt.attempt, looped) else {
            return Ok(false);
        };
        self.place.take(cx, adopt);
        self.meter.believe(adopt.rate);
        let contact = |peer| new.iter().find(|new| new.id() == peer).or(self.mesh.contact(peer));
        let roster = adopt.roster.iter().filter_map(|&it| contact(it.into())).cloned().collect();
        let new_root = self.set_root(cx, root);
        self.mesh.set_roster(cx, roster, adopt.hub.map(Id::from), new_root);
        self.events.extend(sought.then_some(TreeEvent::NewParent(from)));
        Ok(true)
    }

    /// A peer has turned out to be on this one's LAN.
    pub(super) fn greet(&self, cx: &mut Context, peer: Id) {
        if self.is_member() {
            cx.send(peer, lan::presence(self.role(), true));
        }
    }

    /// Does without a peer that is suspected, leaving or lost.
    pub(super) fn repair(&mut self, cx: &mut Context, peer: Id, notice: &Notice) {
        self.upstream.doubt(cx, peer);
        if *notice != Notice::Suspected(peer) {
            self.lan.remove(peer);
        }
        if *notice == Notice::Lost(peer) {
            self.children.on_lost(cx, peer);
            self.upstream.forget(peer);
            self.bypasses.remove(peer);
        }
    }

    pub(super) fn become_root(&mut self, cx: &mut Context) {
        self.upstream.detach(cx.now() + upstream::OVERLAP);
        self.place.become_root(cx);
        if !cx.config().forwarders {
            self.shaper(cx).start(cx);
        }
        self.set_root(cx, cx.overlay.contact().clone());
        cx.emit(Event::Rooted { group: cx.key });
    }

    /// Becomes the root or stops being it, if the key has moved.
    pub(super) fn check_root(&mut self, cx: &mut Context) {
        if self.is_root() {
            self.place.is_root = cx.overlay.owns(cx.key);
            // Below the new root they would form a star. A mesh plays on while they move, unless a
            // new hub would lack links. Those of a leaving root move by themselves.
            let stays = cx.overlay.standing() != Standing::Leaving;
            if !self.is_root() && self.is_mesh() && self.mesh.hub.is_none() && stays {
                self.children.dismiss_all(cx);
            }
            let deposed = !self.is_root() && !self.is_needed();
            self.events.extend(deposed.then_some(TreeEvent::Deposed));
        } else if self.is_needed() && cx.overlay.owns(cx.key) {
            self.become_root(cx);
        }
    }

    /// Brings each part into line with the others. A new child is told the `heads`.
    pub(super) fn settle(&mut self, cx: &mut Context, heads: impl Fn() -> Vec<Head>) {
        self.lan.send_heads(cx, &self.children, &heads);
        let gateway = self.lan.settle(cx, self.role(), self.upstream.parent());
        self.children.table.mark_local(|child| self.lan.has(child));
        self.weigh(cx);
        let (needed, textbook) = (self.is_needed(), cx.config().forwarders);
        if gateway.is_some()
            || needed && !self.upstream.is_searching() && cx.is_due(self.time_to_move())
        {
            self.upstream.search(cx, gateway);
        }
        self.upstream.settle(cx, needed, self.report(cx));
        match self.is_root() {
            true if textbook => self.place.confirmed = true,
            true => self.shaper(cx).settle(cx),
            false if needed => {}
            false => {
                self.place.clear();
                self.mesh.clear();
                self.bypasses = Bypasses::default();
            }
        }
        if self.is_attached() {
            self.children.inform(cx, &self.place, &self.mesh, self.meter.rate(), heads);
            // Not before, or a new child would take its adoption for the end of its search.
            if !textbook && self.place.shape == Shape::Tree {
                self.children.offload(cx, self.capacity(cx));
            }
            if self.place.membership == Membership::Asked {
                self.place.membership = Membership::Placed;
                self.events.push(TreeEvent::Placed);
            }
        }
        if self.place.membership == Membership::Placed && self.place.confirmed {
            self.place.membership = Membership::Confirmed;
            cx.emit(Event::Subscribed { group: cx.key });
        }
    }

    /// Books the group's load. A peer that it proves too much for sends its children away, and gets
    /// back only those for whom nobody else has room.
    fn weigh(&mut self, cx: &mut Context) {
        let is_mesh = self.is_mesh();
        if !std::mem::replace(&mut self.meters_mesh, is_mesh) && is_mesh {
            self.meter.close(cx);
            self.meter = Meter::new(cx.now(), 0);
        }
        self.meter.book(cx, self.children.table.counted().count().max(self.mesh.size()));
        let is_tree = self.place.shape == Shape::Tree && !cx.config().forwarders;
        self.thin = is_tree && self.meter.known_copies(cx) == 0;
        let (count, next) = self.sheddings;
        if !self.thin {
            self.sheddings = (0, Time::ZERO);
        } else if !self.is_root()
            && self.children.table.counted().next().is_some()
            && cx.is_due(next)
        {
            self.sheddings = (count + 1, cx.now() + backoff(SHEDDING, count, RAREST_SHEDDING));
            self.children.offload(cx, 0);
        }
    }

    fn shaper(&mut self, cx: &Context) -> Shaper<'_> {
        let (copies, fan_out) = (self.meter.known_copies(cx), self.fan_out(cx));
        // An overloaded star might never get its members together for a mesh.
        let is_stuck =
            self.place.shape == Shape::Star && self.place.changed + GATHERING <= cx.now();
        if self.is_mesh() || is_stuck {
            self.mesh_copies = Some(copies);
        }
        // A star or a tree takes far more of the root, and so does not show what a mesh would.
        let copies = copies.max(self.mesh_copies.unwrap_or(usize::MAX));
        let Self { place, children, mesh, .. } = self;
        Shaper { place, children, mesh, copies, fan_out }
    }

    fn offer(&self, cx: &Context, to: Id, attempt: u64) -> Offer {
        let depth = self.place.child_depth();
        // Two peers that move at once must not adopt each other.
        let settled = self.is_attached() && !self.upstream.is_searching();
        let willing = settled && depth <= self.place.depth_limit && !self.is_reluctant();
        Offer {
            attempt,
            depth,
            room: willing && self.children.has_free_place(to, self.capacity(cx)),
        }
    }

    /// Whether it takes only the joiners that are sent to it.
    fn is_reluctant(&self) -> bool {
        self.thin || self.children.table.is_gateway()
    }

    fn on_join(&mut self, cx: &mut Context, from: Id, join: &Join) -> Handled {
        let joiner = Contact::decode(&join.contact)?;
        let (id, direct) = (joiner.id(), joiner.id() == from);
        // Only a parent passes a join down.
        if id == cx.me() || !cx.is_entitled(direct || self.upstream.is_parent(from)) {
            return Ok(());
        }
        let local = direct && self.lan.has(id) && !self.place.is_below(cx, id);
        let (report, shape) = (join.report.unwrap_or_default(), self.place.shape);
        let room = local || self.children.has_room_for(cx, (id, report), shape, self.capacity(cx));
        // A join that may go further down is checked too, or the blame would fall on this peer.
        if !direct || !room {
            upstream::verify_join(cx, &joiner, join)?;
        }
        if !local && !self.may_adopt(cx, id) {
            let redirect = Redirect { attempt: join.attempt, ..Redirect::default() };
            cx.send_to(&joiner, Body::Redirect(redirect));
        } else if room {
            self.children.adopt(cx, joiner, join, &self.place);
        } else if self.place.shape == Shape::Tree {
            // A full star is about to become a tree, and its joiners will ask again.
            self.children.push_down(cx, &joiner, join);
        }
        Ok(())
    }

    /// Whether this peer takes children as a member of a tree of members.
    fn is_open(&self, cx: &Context) -> bool {
        let open = self.is_member() && !self.is_behind_gateway() && !cx.config().forwarders;
        open && self.place.shape == Shape::Tree
    }

    fn may_adopt(&self, cx: &Context, joiner: Id) -> bool {
        (self.is_root() || self.is_open(cx)) && !self.place.is_below(cx, joiner)
    }

    /// The most children that this peer keeps in a tree of members.
    fn capacity(&self, cx: &Context) -> usize {
        match (self.is_member(), self.is_root()) {
            _ if self.is_behind_gateway() => 0,
            (true, false) => self.fan_out(cx).max(2),
            // With one child, a root is out of the data's way.
            (true, true) => self.fan_out(cx).max(1),
            (false, true) => 1,
            (false, false) => 0,
        }
    }

    /// The children that it can afford.
    fn fan_out(&self, cx: &Context) -> usize {
        cx.config().fan_out.min(self.meter.copies(cx, assumed_budget(cx)))
    }

    fn is_behind_gateway(&self) -> bool {
        self.upstream.parent().is_some_and(|parent| self.lan.has(parent))
    }

    fn role(&self) -> Role {
        match self.upstream.parent() {
            _ if !self.is_member() => Role::None,
            _ if self.is_root() => Role::Root,
            Some(parent) if !self.lan.has(parent) => Role::Gateway,
            _ => Role::Member,
        }
    }

    /// When this peer should look for a parent, or for a better one.
    fn time_to_move(&self) -> Time {
        match self.upstream.adopted_at() {
            None if !self.is_root() => self.lan.listening,
            Some(time) if !self.is_behind_gateway() => {
                self.place.time_to_rise(time, self.children().next().is_none())
            }
            _ => Time::NEVER,
        }
    }

    /// What the parent should know of this peer.
    fn report(&self, cx: &Context) -> Report {
        // The distance serves only to choose a hub.
        let distance = (!cx.config().gather.is_zero()).then(|| cx.overlay.mean_round_trip());
        Report {
            member: self.is_member(),
            size: if cx.config().forwarders {
                1
            } else {
                self.children.table.size().saturating_add(1)
            },
            version: self.place.version,
            gateway: self.children.table.is_gateway(),
            thin: self.thin,
            distance_micros: distance.map_or(0, |distance| distance.as_micros() as u32),
        }
    }

    /// Returns whether it is another root than before.
    fn set_root(&mut self, cx: &mut Context, root: Contact) -> bool {
        if self.place.root.as_ref() == Some(&root) {
            return false;
        }
        self.upstream.rendezvous = Some(root.clone());
        self.place.root = Some(root);
        self.events.push(TreeEvent::NewRoot);
        self.place.announce(cx, Event::RootChanged { group: cx.key });
        true
    }
}
