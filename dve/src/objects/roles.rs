//! The roles of one peer, and which of them each message is for.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Notice, Routed, Time};
use palmier_proto::objects::message::Body;

use super::{
    admission::Admission,
    client::Client,
    context::Context,
    member::Member,
    replica::Replica,
    root::{self, Asked, Root},
};
use crate::core::Core;

/// For this long, a peer that resumes alone does not take a group without a copy to be empty.
const RETURNING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Roles {
    pub(super) client: Client,
    pub(super) replica: Replica,
    pub(super) admission: Admission,
    /// Boxed, because a peer has few of either, and a node of the map has room for eleven.
    pub(super) roots: BTreeMap<Id, Box<Root>>,
    pub(super) members: BTreeMap<Id, Box<Member>>,
    /// Until when peers known from before a restart are likely to turn up.
    pub(super) returning: Time,
}

impl Roles {
    pub(super) fn knows_of_objects(&self, group: Id) -> bool {
        self.replica.state(group).is_some()
            || self.roots.get(&group).is_some_and(|root| root.is_serving())
            || self.members.get(&group).is_some_and(|member| member.is_holding())
    }

    pub(super) fn on_direct(
        &mut self,
        cx: &mut Context,
        from: Id,
        body: Body,
    ) -> Result<(), Malformed> {
        match body {
            Body::Reply(_) | Body::Snapshot(_) | Body::Rejection(_) if !cx.could_be_root(from) => {}
            Body::Reply(reply) => self.client.on_reply(cx, reply)?,
            Body::Snapshot(snapshot) => {
                self.as_member(cx, |member, cx| member.on_snapshot(cx, from, snapshot));
            }
            Body::Rejection(rejection) => {
                self.as_member(cx, |member, _| member.on_rejection(from, rejection));
            }
            Body::Changes(changes) if from == cx.overlay.id() => {
                self.as_member(cx, |member, cx| member.on_changes(cx, changes));
            }
            Body::Restore(mut restore) if cx.overlay.owns(cx.group) => {
                self.admission.sift(cx, &self.replica, from, &mut restore);
                // One that brings nothing must not found a group, which would never go away.
                if !restore.records.is_empty() {
                    self.serve(cx, from, |root, _| root.on_restore(from, restore));
                }
            }
            Body::Order(order) => self.replica.on_order(cx, from, order),
            Body::Answer(answer) if self.roots.contains_key(&cx.group) => {
                self.as_root(cx, |root, cx| root.on_answer(cx, from, answer)).transpose()?;
            }
            // Too late.
            Body::Answer(_) | Body::Restore(_) => {}
            _ => return Err(Malformed("a message about objects should have been routed")),
        }
        Ok(())
    }

    pub(super) fn on_routed(
        &mut self,
        cx: &mut Context,
        routed: &Routed,
        body: Body,
    ) -> Result<(), Malformed> {
        let (group, from) = (cx.group, routed.origin);
        let rooted = self.roots.contains_key(&group);
        let own = |contact: &Bytes| {
            let own = Some(Contact::decode(contact)?).filter(|contact| contact.id() == from);
            own.ok_or(Malformed("a message about objects speaks for another peer"))
        };
        match body {
            Body::Request(_) | Body::Sync(_) | Body::Offer(_) | Body::Told(_)
                if routed.personal || routed.key != group =>
            {
                return Err(Malformed("a message for a root is not routed to its group's key"));
            }
            Body::Request(request) => {
                let mut asked = Asked::new(own(&request.client)?, request, cx.now())?;
                asked.judge(|name, write| {
                    self.admission.refusal(cx, &self.replica, (from, name), write)
                });
                self.serve(cx, from, |root, _| root.on_request(asked));
            }
            Body::Sync(sync) => {
                let member = own(&sync.member)?;
                if rooted || sync.holding || self.replica.state(group).is_some() {
                    self.serve(cx, from, |root, _| root.on_sync(member, sync));
                } else {
                    // If a copy turns up after all, its root announces it.
                    root::answer_empty(cx, &member, &sync);
                }
            }
            Body::Offer(offer) => {
                let holder = own(&offer.holder)?;
                self.serve(cx, from, |root, cx| root.on_offer(cx, &holder, offer.promised));
            }
            Body::Told(told)
                if rooted && told.lost.is_some_and(|it| it.author == Some(from.into())) =>
            {
                self.as_root(cx, |root, _| root.on_told(told));
            }
            Body::Snapshot(_) | Body::Conflict(_) if !cx.could_be_root(from) => {}
            Body::Conflict(it)
                if !it.name.is_empty() && Core::key(cx.overlay, &it.name) != group => {}
            Body::Snapshot(empty) if routed.key == cx.overlay.id() => {
                self.as_member(cx, |member, cx| member.on_snapshot(cx, from, empty));
            }
            Body::Conflict(conflict) => self.client.on_conflict(cx, conflict)?,
            Body::Told(_) | Body::Snapshot(_) => {}
            _ => return Err(Malformed("a message about objects should have been direct")),
        }
        Ok(())
    }

    pub(super) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined => {
                if cx.overlay.is_alone() && !cx.overlay.known_peers().is_empty() {
                    self.returning = cx.now() + RETURNING;
                }
                for group in self.client.groups().collect::<Vec<_>>() {
                    self.client.advance(&mut cx.of(group));
                }
            }
            Notice::RingChanged | Notice::Resigned => {
                self.tend_roots(cx);
                self.replica.on_ring_changed(cx);
            }
            Notice::Lost(peer) => {
                for (&group, root) in &mut self.roots {
                    root.on_lost(&mut cx.of(group), peer);
                }
                self.tend_roots(cx);
                self.replica.on_lost(cx, peer);
            }
            _ => {}
        }
    }

    /// Acts as the root for a peer, unless that has it take over too many groups.
    fn serve(&mut self, cx: &mut Context, peer: Id, action: impl FnOnce(&mut Root, &mut Context)) {
        if self.roots.contains_key(&cx.group) || self.admission.admits_takeover(cx, peer) {
            self.as_root(cx, action);
        }
    }

    /// Acts as the root of a group, if this peer owns its key. If not, the sender will retry.
    fn as_root<R>(
        &mut self,
        cx: &mut Context,
        action: impl FnOnce(&mut Root, &mut Context) -> R,
    ) -> Option<R> {
        let group = cx.group;
        if !cx.overlay.owns(group) {
            return None;
        }
        let new = || Root::new(self.replica.promised(group), self.returning);
        let root = self.roots.entry(group).or_insert_with(|| Box::new(new()));
        let result = action(root, cx);
        root.advance(cx);
        if root.is_vacant() {
            self.roots.remove(&group);
        }
        Some(result)
    }

    pub(super) fn as_member(
        &mut self,
        cx: &mut Context,
        action: impl FnOnce(&mut Member, &mut Context),
    ) {
        let Some(member) = self.members.get_mut(&cx.group) else { return };
        action(member, cx);
        if member.is_finished() {
            self.members.remove(&cx.group);
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        if self.roots.contains_key(&cx.group) {
            self.as_root(cx, |_, _| {});
        }
        self.replica.tend(cx);
        self.client.advance(cx);
        self.as_member(cx, Member::tend);
    }

    fn tend_roots(&mut self, cx: &mut Context) {
        self.roots.retain(|&group, root| {
            let cx = &mut cx.of(group);
            if cx.overlay.owns(group) {
                root.advance(cx);
            } else {
                root.abdicate(cx);
            }
            !root.is_vacant()
        });
    }
}
