//! The avatars of the regions whose keys this peer owns.

use std::collections::BTreeMap;

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Shares, Watch};
use palmier_proto::regions::{Avatar, Avatars, message::Body};
use prost::Message;

use crate::{context::Context, limits::MAX_DATA, wire::Wire};

/// A region takes no more visitors past this many bytes of avatars.
const MAX_REGION_BYTES: usize = 16 * 1024 * 1024;
/// The most regions that one peer coordinates.
const MAX_REGIONS: usize = 65_536;
/// The most bytes of one visitor's avatars here. Each counts with `OVERHEAD` more, so a visitor is
/// in a quarter of the regions at most.
const MAX_VISITOR_BYTES: usize = 16 * 1024 * 1024;
const OVERHEAD: usize = 1024;

struct Table {
    term: u64,
    avatars: BTreeMap<Id, Avatar>,
}

#[derive(Default)]
pub(super) struct Coordinator {
    regions: BTreeMap<Id, Table>,
    /// The latest change to each region and visitor, until it is published.
    pub(super) changes: BTreeMap<(Id, Id), Avatars>,
    revision: u64,
    shares: Shares<MAX_VISITOR_BYTES>,
}

fn change(term: u64, revision: u64, avatar: Avatar) -> Avatars {
    Avatars { region: None, avatars: vec![avatar], term, revision }
}

fn weight(avatar: &Avatar) -> usize {
    OVERHEAD + avatar.data.len()
}

impl Coordinator {
    pub(super) fn on_enter(
        &mut self,
        cx: &mut Context,
        from: Id,
        region: Id,
        entry: Avatars,
    ) -> Result<(), Malformed> {
        let avatar = entry.avatars.into_iter().next().filter(|own| own.data.len() <= MAX_DATA);
        let avatar = avatar.ok_or(Malformed("an avatar is missing or too large"))?;
        let visitor = Contact::decode(&avatar.contact)?;
        if visitor.id() != from || avatar.gone {
            return Err(Malformed("an entry is not its sender's"));
        }
        let room = self.has_room_for(cx, from, region, &avatar);
        if room {
            // Only the loss of its link would show that the visitor has died.
            cx.overlay.connect(&visitor);
        }
        if !cx.admits(room && cx.overlay.contact_of(from).is_some()) {
            return Ok(());
        }
        // Copies, or they would keep the whole packet alive.
        let (contact, data) = (visitor.encode(), Bytes::copy_from_slice(&avatar.data));
        let avatar = Avatar { contact, data, ..avatar };
        let new = || Table { term: cx.random(), avatars: BTreeMap::new() };
        let table = self.regions.entry(region).or_insert_with(new);
        let known = table.avatars.get(&from);
        if known.is_none_or(|old| old.contact != avatar.contact || old.visit < avatar.visit) {
            self.revision += 1;
            self.changes.insert((region, from), change(table.term, self.revision, avatar.clone()));
            table.avatars.insert(from, avatar);
        }
        let (region, avatars) = (Some(region.into()), table.avatars.values().cloned().collect());
        let snapshot = Avatars { region, avatars, term: table.term, revision: self.revision };
        cx.overlay.send(from, &Body::Snapshot(snapshot).parcel(), Class::Reliable);
        Ok(())
    }

    /// Takes out a peer's avatar, unless that is from a later visit.
    pub(super) fn depart(&mut self, region: Id, peer: Id, visit: u64) {
        let Some(table) = self.regions.get_mut(&region) else { return };
        let ended = table.avatars.extract_if(peer..=peer, |_, it| it.visit <= visit).next();
        if let Some((_, avatar)) = ended {
            let gone = Avatar { gone: true, data: Bytes::new(), ..avatar };
            self.revision += 1;
            self.changes.insert((region, peer), change(table.term, self.revision, gone));
        }
        if table.avatars.is_empty() {
            self.regions.remove(&region);
        }
    }

    /// A visitor without a link has left. If it lives, it has lost the link too and enters again.
    pub(super) fn on_lost(&mut self, peer: Id) {
        let visited = self.regions.iter().filter(|(_, table)| table.avatars.contains_key(&peer));
        for region in Vec::from_iter(visited.map(|(&region, _)| region)) {
            self.depart(region, peer, u64::MAX);
        }
    }

    pub(super) fn on_ring_changed(&mut self, overlay: &mut Overlay) {
        let moved: Vec<_> = self.regions.extract_if(.., |key, _| !overlay.owns(*key)).collect();
        for (region, table) in moved {
            let recall = Body::Recall(region.into()).parcel();
            for visitor in table.avatars.into_keys() {
                overlay.send(visitor, &recall, Class::Reliable);
            }
        }
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let visitors = self.regions.values().flat_map(|table| table.avatars.keys());
        list.extend(visitors.map(|&visitor| (visitor, Watch::Close)));
    }

    fn has_room_for(&mut self, cx: &Context, peer: Id, region: Id, avatar: &Avatar) -> bool {
        let table = self.regions.get(&region);
        let old = table.and_then(|table| table.avatars.get(&peer)).map_or(0, weight);
        let growth = weight(avatar).saturating_sub(old);
        let all = self.regions.values().flat_map(|table| &table.avatars);
        let all = || all.map(|(&peer, avatar)| (peer, weight(avatar)));
        if table.is_none() && self.regions.len() >= MAX_REGIONS
            || !self.shares.take(cx.now(), peer, growth, all)
        {
            return false;
        }
        let avatars = table.into_iter().flat_map(|table| table.avatars.values());
        let full =
            growth > 0 && avatars.map(Message::encoded_len).sum::<usize>() > MAX_REGION_BYTES;
        if full {
            tracing::warn!(%region, "a region is full");
        }
        !full
    }
}
