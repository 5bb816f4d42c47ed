//! A feed's children, and what each of them is sent.

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, PublicKey};
use palmier_proto::feeds::{Adopt, Change, Held, Join, message::Body};

use super::{
    Sieve, parcel,
    signing::unsigned,
    table::{MAX_HELD, Table, keep},
};
use crate::{
    Config, Keep,
    admission::{self, Fitness, Kind},
    context::{Context, ordinary},
};

type Child = admission::Child<Follower>;

/// What a parent knows of a child in a feed.
pub(super) struct Follower {
    pub(super) filter: Sieve,
    /// It only forwards now.
    retired: bool,
    /// A link to it may need a relay, and takes seconds to open.
    guest: bool,
    /// Whether it is sent the root's signatures, which it needs to check items or to pass them on.
    signed: bool,
}

impl Kind for Follower {
    /// Followers come and go too often to pay for several handshakes each time.
    const CANDIDATES: usize = 1;

    /// So that few must stay on to forward after their own interest has ended.
    fn batch(config: &Config) -> usize {
        config.fan_out
    }

    fn fitness(&self) -> Fitness {
        match self {
            Self { retired: true, .. } => Fitness::Unable,
            Self { guest: true, .. } => Fitness::Reluctant,
            _ => Fitness::Able,
        }
    }
}

/// What a peer that can forward has to give.
#[derive(Clone, Copy)]
pub(super) struct Supply {
    /// Its hops from the root.
    pub(super) depth: u32,
    pub(super) filter: Sieve,
    /// The root's key.
    pub(super) signer: PublicKey,
}

#[derive(Default)]
pub(super) struct Children {
    pub(super) table: admission::Children<Follower>,
}

impl Children {
    pub(super) fn ids(&self) -> impl Iterator<Item = Id> {
        self.table.iter().map(Child::id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.iter().len() == 0
    }

    /// Whether some child needs the root's signatures.
    pub(super) fn need_signatures(&self) -> bool {
        self.table.iter().any(|child| child.state.signed)
    }

    /// Takes a child that is to get what `filter` passes, and sends it the items that it lacks.
    pub(super) fn adopt(
        &mut self,
        cx: &mut Context,
        (joiner, join): (Contact, Join),
        filter: Sieve,
        (supply, table): (Supply, &mut Table),
    ) {
        let signed = supply.depth > 0 || join.forwards;
        let state = Follower { filter, retired: false, guest: joiner.is_guest(), signed };
        let Some(child) = self.table.adopt(cx, joiner, join.attempt, state) else { return };
        child.set_size(1 + u32::from(join.forwards));
        let held = join.held.filter(|held| Some(held.term) == table.term.map(|term| term.number));
        let Held { mut stamps, signed, .. } = held.unwrap_or_default();
        stamps.truncate(MAX_HELD);
        stamps.sort_unstable();
        let holds = |item: &Change| stamps.binary_search(&item.stamp).is_ok();
        send_table(cx, child, (supply, table), holds, signed);
    }

    /// Has a child get signatures from now on, and those of the items that it holds.
    pub(super) fn sign_for(&mut self, cx: &mut Context, peer: Id, source: (Supply, &mut Table)) {
        if let Some(child) = self.table.get_mut(peer).filter(|child| !child.state.signed) {
            child.state.signed = true;
            send_table(cx, child, source, |item| !item.lossy, false);
        }
    }

    /// Notes that a child has joiners of its own. Returns whether the sender is that child.
    pub(super) fn on_forwards(&mut self, from: Id, attempt: u64) -> bool {
        let child = self.table.get_mut(from).filter(|child| child.attempt == attempt);
        child.map(|child| child.size = 2).is_some()
    }

    pub(super) fn on_retire(&mut self, from: Id, attempt: u64) {
        if let Some(child) = self.table.get_mut(from) {
            child.state.retired |= child.attempt == attempt;
        }
    }

    /// Its adoption may have gone out on a new link, since the news of a loss waits its turn.
    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.table.remove(peer).inspect(|child| dismiss(cx, child));
    }

    pub(super) fn dismiss_all(&mut self, cx: &mut Context) {
        self.table.remove_all().iter().for_each(|child| dismiss(cx, child));
    }

    /// Sends a change to the children that it concerns. `old` has the marks that the item had.
    pub(super) fn pass_on(&self, cx: &mut Context, change: &Change, old: Option<Option<u64>>) {
        let slot = (change.item as u32).wrapping_add(1);
        let class = if change.lossy { ordinary(cx.key, slot) } else { Class::Reliable };
        let (mut encoded, last) = ([None, None], keep(change) == Keep::Not);
        for child in self.table.iter() {
            let Follower { filter, signed, .. } = child.state;
            let held = old.is_some_and(|marks| filter.admits(marks));
            let copy = || if signed { change.clone() } else { unsigned(change) };
            if filter.admits(change.marks) && (held || !last || old.is_none()) {
                let new = || parcel(cx.key, Body::Change(copy()));
                cx.overlay.send(
                    child.id(),
                    encoded[usize::from(signed)].get_or_insert_with(new),
                    class,
                );
            } else if held {
                let last = Body::Change(Change { filtered: true, ..copy() });
                cx.overlay.send(child.id(), &parcel(cx.key, last), Class::Reliable);
            }
        }
    }
}

/// Of an item that the child `holds` it sends only the name, and the signature unless it has that.
fn send_table(
    cx: &mut Context,
    child: &Child,
    (supply, table): (Supply, &mut Table),
    holds: impl Fn(&Change) -> bool,
    has_signatures: bool,
) {
    let Follower { filter, signed, .. } = child.state;
    if signed && supply.depth == 0 {
        table.sign(cx);
    }
    let items = table.snapshot(cx.now()).filter(|item| filter.admits(item.marks));
    let items = items.filter(|item| !signed || !item.signature.is_empty()).map(|change| {
        let held = holds(&change);
        let change = if !signed || held && has_signatures { unsigned(&change) } else { change };
        if !held {
            return change;
        }
        let Change { item, stamp, signature, .. } = change;
        Change { item, stamp, signature, held, ..Change::default() }
    });
    let adopt = Adopt {
        attempt: child.attempt,
        depth: supply.depth.saturating_add(1),
        items: items.collect(),
        filter: filter.encode(),
        root: if signed { supply.signer.encode() } else { Bytes::new() },
        term: table.term.map_or(0, |term| term.number),
    };
    cx.overlay.send(child.id(), &parcel(cx.key, Body::Adopt(adopt)), Class::Reliable);
}

fn dismiss(cx: &mut Context, child: &Child) {
    // In the order of the changes, so that the child gets them all.
    cx.overlay.send(child.id(), &parcel(cx.key, Body::Dismiss(child.attempt)), Class::Reliable);
}
