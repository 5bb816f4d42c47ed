//! One peer's part in one group. `tree`, `updates` and `keys` each hold a side of its behaviour.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Notice, Time, Watch};
use palmier_proto::scribe::{Way, message::Body};

use crate::{
    Event,
    context::Context,
    keys::{History, Outbox},
    tree::{Child, Island, Place},
    updates::{Mesh, Meter, Outlet, Seen},
};

/// How often a group tidies up, whatever else is due.
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// How long a group is remembered after its last use, to know late copies for what they are.
const LINGER: Duration = Duration::from_secs(75);

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membership {
    #[default]
    None,
    /// Subscribed, and not yet in the tree.
    Asked,
    /// In the tree, and not yet known to every sender.
    Placed,
    Confirmed,
}

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) membership: Membership,
    pub(crate) place: Place,
    pub(crate) children: Vec<Child>,
    pub(crate) island: Island,
    pub(crate) seen: Seen,
    pub(crate) meter: Meter,
    pub(crate) outlet: Outlet,
    pub(crate) mesh: Mesh,
    pub(crate) history: History,
    pub(crate) outbox: Option<Box<Outbox>>,
    pub(crate) alarm: Alarm,
    pub(crate) last_used: Time,
    /// The peer whose message made this one hold the group.
    pub(crate) sponsor: Option<Id>,
    next_housekeeping: Time,
}

impl Group {
    pub(crate) fn is_member(&self) -> bool {
        self.membership != Membership::None
    }

    /// Whether this peer belongs in the tree.
    pub(crate) fn is_needed(&self) -> bool {
        self.is_member() || !self.children.is_empty()
    }

    /// Whether nothing would be lost by forgetting the group.
    pub(crate) fn is_spent(&self, now: Time) -> bool {
        let holds = self.outbox.is_some()
            || self.history.keeps_updates()
            || self.place.is_root && self.history.is_recent(now);
        !self.is_needed() && !holds && self.last_used + LINGER <= now
    }

    /// The peers next to this one in the tree.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = Id> {
        self.place.parents().chain(self.children.iter().map(|child| child.id))
    }

    pub(crate) fn is_neighbour(&self, peer: Id) -> bool {
        self.neighbours().any(|neighbour| neighbour == peer)
    }

    /// Takes all that it holds off the accounts, before it is dropped.
    pub(crate) fn close(&mut self, cx: &mut Context) {
        self.seen.forget_idle(cx, Time::NEVER);
        self.history.forget_runs(cx, Time::NEVER);
        self.sponsor.into_iter().for_each(|peer| cx.shared.accounts.groups.subtract(peer, 1));
        cx.shared.load -= self.meter.load();
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.place.parents().map(|parent| (parent, Watch::Close)));
        list.extend(self.children.iter().map(|child| (child.id, Watch::Loose)));
        self.mesh.watches(list);
    }

    pub(crate) fn subscribe(&mut self, cx: &mut Context) {
        if !self.is_member() {
            self.membership = Membership::Asked;
            self.settle(cx);
        }
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Context) {
        self.membership = Membership::None;
        self.last_used = cx.now();
        self.settle(cx);
    }

    /// Handles a message that came straight from `from`.
    pub(crate) fn on_direct(
        &mut self,
        cx: &mut Context,
        from: Id,
        body: Body,
    ) -> Result<(), Malformed> {
        match body {
            Body::Update(update) => return self.on_update(cx, from, update),
            Body::Heads(heads) => return self.on_heads(cx, from, Some(from), heads.heads),
            Body::Want(want) => return self.on_want(cx, from, want),
            Body::Receipt(receipt) => {
                self.on_receipt(cx, from, receipt);
                return Ok(());
            }
            Body::Join(join) => self.on_join(cx, from, &join)?,
            Body::Adopt(adopt) => self.on_adopt(cx, from, adopt)?,
            Body::Leave(attempt) => self.on_leave(from, attempt),
            Body::Report(report) => self.on_report(cx, from, report),
            Body::Move(order) => self.on_move(cx, from, &order)?,
            Body::Knock(attempt) => self.on_knock(cx, from, attempt),
            Body::Answer(attempt) => self.on_answer(cx, from, attempt),
            Body::Presence(presence) => self.on_presence(cx, from, presence),
            // These concern the link, and no group.
            Body::Unknown(_) | Body::Alias(_) => {}
        }
        self.settle(cx);
        Ok(())
    }

    /// Handles a message that was routed here, which makes this peer the root.
    pub(crate) fn on_deliver(
        &mut self,
        cx: &mut Context,
        origin: Id,
        body: Body,
    ) -> Result<(), Malformed> {
        self.last_used = cx.now();
        if !self.place.is_root {
            self.become_root(cx);
            self.settle(cx);
        }
        match body {
            Body::Update(update) if update.way() == Way::Enter => {
                self.on_update(cx, origin, update)
            }
            Body::Join(_) => self.on_direct(cx, origin, body),
            Body::Heads(heads) => self.on_heads(cx, origin, None, heads.heads),
            _ => Err(Malformed("this kind of message is never routed")),
        }
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::RingChanged => self.check_root(cx),
            Notice::Joined => return self.alarm.set(cx.now()),
            Notice::ClockStepped => return self.seal_anew(cx),
            Notice::Islander(peer) => return self.on_islander(cx, peer),
            Notice::Stopped => return self.abandon_keys(cx),
            Notice::Resigned => self.membership = Membership::None,
            Notice::Suspected(peer) | Notice::Leaving(peer) | Notice::Lost(peer) => {
                self.outlet.root.take_if(|root| root.id() == peer);
                let lost = matches!(notice, Notice::Lost(_));
                if lost {
                    self.desert(cx, peer);
                    self.children.retain(|child| child.id != peer);
                }
                self.doubt_parent(cx, peer, lost);
                if !matches!(notice, Notice::Suspected(_)) {
                    self.island.remove(peer);
                }
            }
            _ => return,
        }
        self.settle(cx);
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        if self.next_housekeeping <= cx.now() {
            self.next_housekeeping = cx.now() + HOUSEKEEPING;
            self.seen.forget_idle(cx, cx.now());
            self.meter.read(cx, self.children.len().max(self.mesh.size()));
            self.mesh.forget_idle(cx.now());
            self.forget_old_keys(cx);
        }
        self.alarm.set(self.next_housekeeping);
        self.tend_gathered(cx);
        self.tend_unsealed(cx);
        self.tend_history(cx);
        self.tend_outbox(cx);
        self.settle(cx);
    }

    /// Brings the tree into line with what has changed. Calling it again does nothing.
    pub(crate) fn settle(&mut self, cx: &mut Context) {
        if self.is_needed() {
            self.last_used = cx.now();
        }
        self.tend_island(cx);
        self.tend_place(cx);
        if self.place.is_root {
            self.reshape(cx);
        }
        self.tend_children(cx);
        if self.membership == Membership::Asked && self.place.is_attached() {
            self.membership = Membership::Placed;
            self.history.start_from_now(cx);
        }
        if self.membership == Membership::Placed && self.place.confirmed {
            self.membership = Membership::Confirmed;
            cx.emit(Event::Subscribed { group: cx.key });
        }
    }
}
