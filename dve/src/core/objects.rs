//! Where objects meet the game, Scribe, the disk and the parts that keep their state in them.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay};

use super::Core;
use crate::{Delivery, Event, events::is_ledger, objects::Output, wire::OBJECT_CHANNEL};

impl Core {
    #[cfg(feature = "net")]
    pub(crate) fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        self.objects.on_saved(overlay, ok);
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
            return self.objects.on_published(overlay, group, changes);
        }
        self.objects.doubt(overlay, group);
        Ok(())
    }

    /// Has the group's tree tell newcomers what this peer, as its root, knows of its objects.
    pub(super) fn renew_note(&mut self, overlay: &mut Overlay, group: Id) {
        self.scribe.set_note(overlay, group, self.objects.note(group));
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
            Output::Placed { group, whole, objects } if is_ledger(group) => {
                self.with_events(overlay, |it, cx| it.ledgers.on_placed(cx, group, whole, objects));
            }
            Output::Deposed(group) if is_ledger(group) => {
                self.with_events(overlay, |events, _| events.ledgers.on_deposed(group));
            }
            Output::Done(ticket, result) => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_object(cx, ticket, result));
            }
            Output::Placed { group, whole, objects } => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_placed(cx, group, whole, objects));
            }
            Output::Deposed(group) => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_deposed(cx, group))
            }
            // Shapes of cells, deeds and ledgers concern neither the game nor any members.
            Output::Conflict(group, _) if group.is_empty() => {}
            Output::Publish(group, _) if is_ledger(group) || self.tiers.is_private(group) => {}
            Output::Changed(group, object) => {
                if let Some(group) = self.name_of(group) {
                    self.inbox.push(Event::Object { group, object });
                }
            }
            Output::Conflict(group, object) => self.inbox.push(Event::Conflict { group, object }),
            Output::Publish(group, data) => {
                self.renew_note(overlay, group);
                _ = self.scribe.publish(overlay, group, OBJECT_CHANNEL, data, Delivery::Reliable);
            }
            Output::Refused => self.scribe.count_refusal(),
            Output::Save(batch) => {
                if let Some(disk) = &mut self.disk {
                    disk.save(overlay.now(), batch);
                }
            }
        }
    }
}
