//! Reliable messages: delivered once and in each publisher's order, or reported as a gap.
//!
//! Between neighbours they travel on the link's stream, so a publisher gets an acknowledgement only
//! from the one peer where they enter the tree. Every peer of the tree keeps a short history. New
//! neighbours tell each other the head of each run, and a publisher repeats its head after a burst,
//! so a member learns of whatever it has missed and asks for it.

mod history;
mod outbox;
mod repair;
mod run;

use std::time::Duration;

use palmier_overlay::{Class, Id, Map, Time};
use palmier_proto::scribe::{Ack, Head, Heads, Nack, Update, Way, message::Body};

pub(super) use self::{history::TRIMMED_SHARE, outbox::Outbox, run::check_number};
use self::{
    history::{Entry, History},
    repair::{MAX_RANGES, Repair, batch, ranges},
    run::RunId,
};
use super::tree::Tree;
use crate::context::{Context, Handled};

/// A message that was signed longer ago may be a replay. Its author and then a history keep it for
/// less.
pub(super) const MAX_AGE: Duration = Duration::from_secs(120);
/// An acknowledgement waits this long, to cover what follows.
const ACK_DELAY: Duration = Duration::from_millis(20);
/// A peer passes on one request for a run in this long. The answer reaches all who asked.
const RELAY_SPACING: Duration = Duration::from_millis(300);
/// This many heads fit in a routed message.
const HEADS_AT_ONCE: usize = 512;

/// What a peer of the tree does with the messages of all publishers. Its own start in [`Outbox`].
#[derive(Default)]
pub(super) struct Reliable {
    pub(super) history: History,
    repair: Repair,
    /// The runs that are due an acknowledgement, with the number that their author knows to be
    /// safe, and its nonce.
    acks: Map<RunId, (u64, u64)>,
    acks_due: Time,
}

impl Reliable {
    /// A new member is due nothing that is known already.
    pub(super) fn start_from_now(&mut self, cx: &Context) {
        self.history.start_from_now(cx);
        self.repair = Repair::default();
    }

    /// Keeps a message that is new and genuine, passes it on, and delivers what it makes ready.
    /// Returns whether it was.
    pub(super) fn accept(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        from: Id,
        it: Update,
    ) -> Handled<bool> {
        // An author's replay has not passed the author's own place in the tree.
        let (id, source) = (RunId::of(cx, &it), (it.way() == Way::Tree).then_some(from));
        let Some((update, approved)) = self.history.insert(cx, from, it)? else { return Ok(false) };
        if approved {
            tree.disseminate(cx, source, update);
        }
        self.deliver(cx, tree, id, 0);
        if self.history.is_full() {
            self.trim(cx, tree);
        }
        Ok(true)
    }

    /// Accepts a message that enters the tree here, and acknowledges it soon.
    pub(super) fn on_entering(
        &mut self,
        cx: &mut Context,
        tree: &mut Tree,
        from: Id,
        update: Update,
    ) -> Handled {
        let (id, nonce) = (RunId::of(cx, &update), update.nonce);
        let safe = update.sequence.saturating_sub(update.unacked).saturating_sub(1);
        let new = self.accept(cx, tree, from, update)?;
        if self.acks.is_empty() {
            self.acks_due = cx.now() + ACK_DELAY;
            cx.wake_at(self.acks_due);
        }
        // Only the author can say what is safe.
        if from == id.author && self.history.runs.contains_key(&id) {
            let due = self.acks.entry(id).or_default();
            *due = (safe, due.1.max(nonce));
        } else if new {
            self.acks.entry(id).or_default();
        }
        Ok(())
    }

    /// Tells a new parent of the runs known here or, without one, the new root.
    pub(super) fn offer_heads(&self, cx: &mut Context, parent: Option<Id>) {
        for heads in self.history.heads(cx.now()).chunks(HEADS_AT_ONCE) {
            let heads = Body::Heads(Heads { heads: heads.to_vec() });
            match parent {
                Some(parent) => cx.send(parent, heads),
                None => cx.route(heads, Class::Upkeep),
            }
        }
    }

    /// Takes note of heads from `from`, and passes on those that are news, but not to `skip`.
    pub(super) fn on_heads(
        &mut self,
        cx: &mut Context,
        tree: &Tree,
        from: Id,
        skip: Option<Id>,
        heads: Vec<Head>,
    ) -> Handled {
        let mut news = Vec::new();
        let outcome = heads.into_iter().try_for_each(|head| {
            let id = RunId::decode(head.run)?;
            if let Some(is_news) = self.history.take_head(cx, from, id, &head)? {
                self.deliver(cx, tree, id, 0);
                news.extend(is_news.then_some(head));
            }
            Ok(())
        });
        if !news.is_empty() {
            // On the same lane as the messages, or the news would outrun them.
            let others = tree.neighbours().filter(|&peer| Some(peer) != skip);
            cx.send_all(others, Body::Heads(Heads { heads: news }), Class::Reliable);
        }
        outcome
    }

    /// Sends a neighbour what it lacks, and asks the others for what is not held here.
    pub(super) fn on_nack(&mut self, cx: &mut Context, tree: &Tree, from: Id, it: Nack) -> Handled {
        let id = RunId::decode(it.run)?;
        let entitled = cx.is_entitled(tree.neighbours().any(|peer| peer == from));
        let Some(run) = self.history.runs.get_mut(&id).filter(|_| entitled) else { return Ok(()) };
        let wanted = ranges(&it).flat_map(|range| run.get(id, range));
        for update in batch(wanted.take_while(|update| cx.grants(from, update))) {
            let hops = update.hops.saturating_add(1);
            cx.send_update(&[from], Update { way: Way::Tree.into(), hops, ..update });
        }
        let lacking = ranges(&it).any(|range| !run.holds(*range.start()));
        if lacking && run.relayed.admit(cx.now(), RELAY_SPACING, Duration::ZERO) {
            let ranges = it.ranges.into_iter().take(2 * MAX_RANGES).collect();
            let nack = Body::Nack(Nack { run: it.run, ranges, ..Nack::default() });
            cx.send_all(tree.neighbours().filter(|&peer| peer != from), nack, Class::Reliable);
        }
        Ok(())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, tree: &Tree) {
        for (id, give_up) in self.repair.on_deadline(cx, tree, &self.history) {
            self.deliver(cx, tree, id, give_up);
        }
        if !self.acks.is_empty() && cx.is_due(self.acks_due) {
            for (id, (safe, nonce)) in std::mem::take(&mut self.acks) {
                let Some(run) = self.history.runs.get(&id) else { continue };
                let sequence = run.held_after(safe);
                let ack = Ack { root: tree.is_root(), run: id.number, sequence, nonce };
                cx.send(id.author, Body::Ack(ack));
            }
        }
    }

    /// Drops what is too old or too much.
    pub(super) fn trim(&mut self, cx: &mut Context, tree: &Tree) {
        let passing = !tree.is_member() && !tree.is_root();
        while let Some(entry) = self.history.pop_expired(cx.now(), passing) {
            self.evict(cx, tree, entry);
        }
    }

    pub(super) fn evict(&mut self, cx: &mut Context, tree: &Tree, entry: Entry) {
        // A message that waits behind a hole is delivered rather than dropped.
        self.deliver(cx, tree, entry.run, entry.sequence);
        self.history.remove(cx, entry);
    }

    /// Delivers what is next in a run. What is missing up to `give_up` is reported as a gap.
    fn deliver(&mut self, cx: &mut Context, tree: &Tree, id: RunId, give_up: u64) {
        if tree.place.is_placed()
            && id.author != cx.me()
            && let Some(run) = self.history.runs.get_mut(&id)
        {
            // What a banned root has said may be missed, but not what any other banned peer has.
            let missed = tree.root() == Some(id.author) || !cx.overlay.is_banned(id.author);
            run.deliver(cx, id, give_up, missed);
            self.repair.watch(cx, id, run);
        }
    }
}
