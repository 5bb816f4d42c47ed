//! Where objects meet the game, Scribe, the disk and the parts that keep their state in them.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay};
use palmier_proto::interest::Place;
use palmier_scribe::Publication;

use super::Core;
use crate::{
    Act, Delivery, Event,
    events::is_ledger,
    store::{Output, Overruled, Proposal, Unsaved},
    tiers::is_deed,
    vetting::Vet,
    wire::{GAME_CHANNEL, OBJECT_CHANNEL},
};

impl Core {
    pub(crate) fn set_vet(&mut self, vet: Vet) {
        let (writes, messages) = (vet.clone(), vet.clone());
        self.vet = vet;
        self.store.set_judge(Arc::new(move |overlay, write| allows(overlay, &writes, write)));
        self.scribe.set_vet(move |&Publication { group, from, channel, data, .. }| {
            channel != GAME_CHANNEL || messages.allows(Act::Message { from, group, data })
        });
    }

    /// The game has taken a conflict from the peer.
    pub(crate) fn acknowledge(&mut self, overlay: &mut Overlay, group: &str, object: &str) {
        self.store.acknowledge(overlay, Self::key(overlay, group), object);
        self.settle(overlay);
    }

    pub(crate) fn promote(&mut self, overlay: &mut Overlay) {
        self.store.promote(overlay);
        self.settle(overlay);
    }

    /// What a peer that stops now takes with it, if anything.
    pub(super) fn unsaved(&self, overlay: &Overlay) -> Option<Event> {
        let Unsaved { writes, groups, last } = self.store.unsaved(overlay);
        // A deed may be between two attempts.
        let writes = writes.max(self.tiers.unsaved());
        if self.inbox.is_closed() && writes + if last { 0 } else { groups } > 0 {
            tracing::warn!(writes, groups, "a dropped world has not handed everything over");
        }
        (writes + groups > 0).then_some(Event::Unsaved { writes, groups, last })
    }

    #[cfg(feature = "net")]
    pub(crate) fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        self.store.on_saved(overlay, ok);
        self.settle(overlay);
    }

    /// Only the root is believed. News from a neighbour of the key may mean that it has taken over.
    pub(super) fn on_changes(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        group: Id,
        changes: Bytes,
    ) -> Result<(), Malformed> {
        if self.scribe.tree(group).is_some_and(|tree| tree.root == Some(from)) {
            return self.store.on_published(overlay, group, changes);
        }
        self.store.doubt(overlay, group);
        Ok(())
    }

    /// Has the group's tree tell newcomers what this peer, as its root, knows of its objects.
    pub(super) fn renew_note(&mut self, overlay: &mut Overlay, group: Id) {
        self.scribe.set_note(overlay, group, self.store.note(group));
    }

    pub(super) fn on_object_output(&mut self, overlay: &mut Overlay, output: Output) {
        match output {
            Output::Done(ticket, result) if self.requests.remove(&ticket) => {
                self.inbox.push(Event::Done { ticket, result });
            }
            Output::Done(ticket, result)
                if self.events().is_some_and(|it| it.ledgers.awaits(ticket)) =>
            {
                self.with_events(overlay, |events, cx| {
                    events.ledgers.on_object(cx, ticket, result)
                });
            }
            Output::Tagged { group, whole, objects } if is_ledger(group) => {
                self.with_events(overlay, |it, cx| it.ledgers.on_placed(cx, group, whole, objects));
            }
            Output::Deposed(group) if is_ledger(group) => {
                self.with_events(overlay, |events, _| events.ledgers.on_deposed(group));
            }
            Output::Done(ticket, result) => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_object(cx, ticket, result));
            }
            Output::Tagged { group, whole, objects } => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_placed(cx, group, whole, objects));
            }
            Output::Deposed(group) => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_deposed(cx, group))
            }
            Output::Changed(group, object) => {
                if let Some(group) = self.name_of(group) {
                    self.inbox.push(Event::Object { group, object });
                }
            }
            Output::Conflict(Overruled { group, name, winner, lost, cut }) => {
                if Self::key(overlay, &name) == group {
                    let (group, object) = (name, winner);
                    self.inbox.push(Event::Conflict { group, object, lost, truncated: cut });
                }
            }
            // Without a tree there are no members, and a newcomer asks for a snapshot.
            Output::Publish(group, _) | Output::Stocked(group)
                if self.scribe.tree(group).is_none() => {}
            Output::Publish(group, data) => {
                self.renew_note(overlay, group);
                _ = self.scribe.publish(overlay, group, OBJECT_CHANNEL, data, Delivery::Reliable);
            }
            Output::Stocked(group) => self.renew_note(overlay, group),
            Output::Refused => self.scribe.count_refusal(),
            Output::Save(batch) => {
                if let Some(disk) = &mut self.disk {
                    disk.save(overlay, batch);
                }
            }
        }
    }
}

/// Whether a write is one that Palmier's own parts or the game's calls can make, and the game allows.
fn allows(
    overlay: &Overlay,
    vet: &Vet,
    &Proposal { author, group, name, write }: &Proposal,
) -> bool {
    if overlay.is_banned(author) {
        return false;
    } else if name.is_empty() {
        // A cell's shape and a ledger are written by their root.
        return author == overlay.id() || is_deed(&overlay.config().world, group, write);
    }
    let placed = || Place::decode(write.tag.clone()).is_ok_and(|it| !it.deed && it.group == name);
    let (object, value) = (write.object.as_str(), write.value.as_deref());
    Core::key(overlay, name) == group
        && (write.yields, write.restates) == (0, false)
        && (write.tag.is_empty() || placed())
        && vet.allows(Act::Write { from: author, group: name, object, value })
}
