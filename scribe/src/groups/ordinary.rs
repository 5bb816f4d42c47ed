//! Ordinary updates: their way from the publisher to the members, and their delivery at most once.

use std::time::Duration;

use palmier_overlay::{Id, Time, TokenBucket};
use palmier_proto::scribe::{Update, Way};

use super::{seen::SeenCache, tree::Tree};
use crate::{
    Error,
    context::{Context, Handled, limits::Rate},
};

/// An update that was signed longer ago may be a replay. A group lingers for longer.
pub(super) const MAX_AGE: Duration = Duration::from_secs(45);
/// Until this peer has joined, so many updates wait, for so long.
const MAX_EARLY: usize = 256;
const EARLY_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Ordinary {
    pub(super) seen: SeenCache,
    sequence: u64,
    bucket: TokenBucket,
    /// What is published at this moment and needs a signature, with the way that it is to take.
    unsigned: Vec<(Update, Time)>,
}

impl Ordinary {
    pub(super) fn is_signing(&self) -> bool {
        !self.unsigned.is_empty()
    }

    pub(super) fn publish(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        mut update: Update,
    ) -> Result<(), Error> {
        let crowded = self.unsigned.len() >= MAX_EARLY && !cx.signer().can_stamp();
        if crowded || !Rate::PUBLISHING.admit(&mut self.bucket, update.data.len(), cx.now()) {
            return Err(Error::Busy);
        }
        let serial = cx.next_serial();
        self.sequence = if self.sequence == 0 { serial } else { self.sequence + 1 };
        update.sequence = self.sequence;
        if cx.config().forwarders {
            self.send_to_root(cx, tree, update);
        } else if tree.is_mesh() && tree.is_member() {
            self.send_to_mesh(cx, tree, update);
        } else {
            self.send_along_tree(cx, tree, update);
        }
        Ok(())
    }

    /// Takes an update that is on its way through the tree or the mesh.
    pub(super) fn on_update(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        from: Id,
        update: Update,
    ) -> Handled {
        match update.way() {
            _ if !self.accept(cx, tree, from, &update)? => {}
            Way::Hub => self.gather(cx, tree, update),
            Way::Direct if tree.is_mesh() || cx.author(&update) == from => {}
            // Any other direct copy too, or a peer could starve a branch by getting there first.
            _ => tree.disseminate(cx, Some(from), update),
        }
        Ok(())
    }

    /// At the root: takes an update into the tree.
    pub(super) fn on_entering(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        from: Id,
        update: Update,
    ) -> Handled {
        if update.recipients.is_empty() {
            if self.accept(cx, tree, from, &update)? {
                tree.disseminate(cx, None, update);
            }
        } else if cx.carries(from, &update)? {
            self.relay(cx, tree, from, update);
        }
        Ok(())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, tree: &mut Tree) {
        tree.mesh.take_gathered(cx).into_iter().for_each(|it| self.fan_out(cx, tree, it));
        if !cx.signer().can_stamp() {
            return self.unsigned.retain(|(_, since)| cx.now() < *since + EARLY_PATIENCE);
        }
        cx.signer().sign_updates(self.unsigned.iter_mut().map(|(update, _)| update));
        for (update, _) in std::mem::take(&mut self.unsigned) {
            match update.way() {
                Way::Hub => self.send_to_mesh(cx, tree, update),
                Way::Enter => self.send_to_root(cx, tree, update),
                Way::Tree | Way::Direct => self.send_along_tree(cx, tree, update),
            }
        }
    }

    /// Delivers an update if it is new and genuine. Returns whether it should go on.
    fn accept(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        from: Id,
        it: &Update,
    ) -> Handled<bool> {
        let author = cx.author(it);
        if !self.seen.wants(cx, from, author, it) {
            return Ok(false);
        }
        cx.signer().verify_update(from, it)?;
        // Or peers below an overloaded one would take children for a part of the traffic only.
        let lost = if tree.is_mesh() { 0 } else { self.seen.lost_before(cx.now(), author, it) };
        (0..lost).for_each(|_| tree.meter.add_update(it));
        let latest = self.seen.note(cx, from, author, it);
        // One that is overtaken would take the newer one's place where that waits.
        let approved = latest && cx.approves(author, it);
        if approved && tree.is_member() && author != cx.me() {
            cx.deliver(author, it);
        }
        Ok(approved)
    }

    /// At the root: carries an update to the members that its sender has no link to.
    fn relay(&mut self, cx: &mut Context, tree: &mut Tree, from: Id, mut update: Update) {
        let recipients: Vec<Id> = update.recipients.drain(..).map(Id::from).collect();
        let author = cx.author(&update);
        if recipients.contains(&cx.me()) && self.seen.wants(cx, from, author, &update) {
            if self.seen.note(cx, from, author, &update) && tree.is_member() && author != cx.me() {
                cx.deliver(author, &update);
            }
            // In a larger group this copy would keep the one in the tree from going on.
            if !tree.is_mesh() && author != from {
                return tree.disseminate(cx, None, update);
            }
        }
        let due = |child: &Id| recipients.contains(child) && cx.grants(from, &update);
        let children = Vec::from_iter(tree.children().filter(due));
        cx.send_update(&children, Update { way: Way::Direct.into(), hops: 1, ..update });
    }

    /// Lets an update wait for others of the same moment. The deadline is now, so no timer runs.
    fn await_signature(&mut self, cx: &mut Context, way: Way, update: Update) {
        self.unsigned.push((Update { way: way.into(), ..update }, cx.now()));
        cx.wake_at(cx.now());
    }

    fn send_to_root(&mut self, cx: &mut Context, tree: &mut Tree, update: Update) {
        if update.proof.is_none() {
            self.await_signature(cx, Way::Enter, update);
        } else if tree.is_root() {
            // Only what others send can be malformed.
            _ = self.on_entering(cx, tree, cx.me(), Update { hops: 0, ..update });
        } else {
            tree.upstream.enter(cx, update);
        }
    }

    /// Sends an update along the tree from this peer, or to the root if it has no place in it.
    fn send_along_tree(&mut self, cx: &mut Context, tree: &mut Tree, update: Update) {
        if update.proof.is_none() {
            self.await_signature(cx, Way::Tree, update);
        } else if tree.is_attached() {
            // So that it is known if it comes back. That of another author has been noted.
            if update.author.is_none() {
                self.seen.note(cx, cx.me(), cx.me(), &update);
            }
            tree.disseminate(cx, None, update);
        } else {
            tree.upstream.enter(cx, update);
        }
    }

    fn send_to_mesh(&mut self, cx: &mut Context, tree: &mut Tree, update: Update) {
        // A hub could drop it all.
        let hub = tree.mesh.hub.filter(|_| !cx.overlay.is_wary());
        match hub {
            None => self.fan_out(cx, tree, update),
            Some(hub) if hub == cx.me() => self.gather(cx, tree, update),
            Some(_) if update.proof.is_none() => self.await_signature(cx, Way::Hub, update),
            Some(hub) if tree.mesh.reach_hub(cx) => {
                cx.send_update(&[hub], Update { way: Way::Hub.into(), hops: 1, ..update });
            }
            Some(_) => self.send_along_tree(cx, tree, update),
        }
    }

    fn gather(&mut self, cx: &mut Context, tree: &mut Tree, update: Update) {
        tree.mesh.gather(cx, update).into_iter().for_each(|it| self.fan_out(cx, tree, it));
    }

    /// Sends an update to every member but its author.
    fn fan_out(&mut self, cx: &mut Context, tree: &mut Tree, update: Update) {
        let affordable = tree.mesh.size().saturating_sub(1) <= tree.meter.known_copies(cx);
        if !tree.is_mesh() || !tree.is_member() || !affordable {
            return self.send_along_tree(cx, tree, update);
        }
        tree.meter.add_update(&update);
        let recipients = tree.mesh.send(cx, &update);
        if !recipients.is_empty() {
            self.send_to_root(cx, tree, Update { recipients, ..update });
        }
    }
}

#[cfg(test)]
mod tests {
    use palmier_proto::scribe::message::Body;

    use super::*;
    use crate::tests::{Bench, ROOT};

    #[test]
    fn what_is_published_at_one_moment_leaves_together_under_one_signature() {
        let (mut bench, mut ordinary, mut tree) =
            (Bench::new(), Ordinary::default(), Tree::default());
        bench.with(|cx| {
            (0..3).for_each(|_| ordinary.publish(cx, &mut tree, Update::default()).unwrap());
            assert!(ordinary.is_signing() && cx.shared.timers.next() == cx.now());
            ordinary.on_deadline(cx, &mut tree);
        });
        bench.pass(500);
        let signature = |body| match body {
            Body::Update(update) => update.proof.unwrap().signature,
            other => panic!("{other:?}"),
        };
        let signatures = Vec::from_iter(bench.received(ROOT).into_iter().map(signature));
        assert_eq!(signatures, vec![signatures[0].clone(); 3]);
    }
}
