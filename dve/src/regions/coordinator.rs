//! The registers of the regions whose keys this peer owns.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Alarm, Class, Contact, Id, Malformed, Overlay, Shares, Watch};
use palmier_proto::regions::{Avatar, Avatars, Visit, message::Body};
use prost::Message;
use rand::RngExt;

use crate::{
    Delivery,
    context::Context,
    limits::MAX_DATA,
    wire::{AVATAR_CHANNEL, Wire},
};

/// A region takes no more visitors past this many bytes of avatars.
const MAX_REGION_BYTES: usize = 16 * 1024 * 1024;
/// The most regions that one peer coordinates.
const MAX_REGIONS: usize = 65_536;
/// The most bytes of one visitor's avatars here. Each counts with `OVERHEAD` more, so a visitor is in
/// a quarter of the regions at most.
const MAX_VISITOR_BYTES: usize = 16 * 1024 * 1024;
const OVERHEAD: usize = 1024;
/// How soon news is published again after the group was too busy for it.
const RETRY: Duration = Duration::from_millis(100);

struct Register {
    term: u64,
    avatars: BTreeMap<Id, Avatar>,
}

#[derive(Default)]
pub(super) struct Coordinator {
    regions: BTreeMap<Id, Register>,
    /// The latest unpublished news of each region and visitor.
    news: BTreeMap<(Id, Id), Avatars>,
    revision: u64,
    shares: Shares<MAX_VISITOR_BYTES>,
    pub(super) alarm: Alarm,
}

fn news(term: u64, revision: u64, avatar: Avatar) -> Avatars {
    Avatars { region: None, avatars: vec![avatar], term, revision }
}

impl Coordinator {
    /// Returns false if a limit keeps the visitor out.
    pub(super) fn on_enter(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        region: Id,
        entry: Avatars,
    ) -> Result<bool, Malformed> {
        let avatar = entry.avatars.into_iter().next().filter(|own| own.data.len() <= MAX_DATA);
        let avatar = avatar.ok_or(Malformed("an avatar is missing or too large"))?;
        let visitor = Contact::decode(&avatar.contact)?;
        if visitor.id() != from || avatar.gone {
            return Err(Malformed("an entry is not its sender's"));
        }
        let weight = |avatar: &Avatar| OVERHEAD + avatar.data.len();
        let register = self.regions.get(&region);
        let old = register.and_then(|register| register.avatars.get(&from)).map_or(0, weight);
        let all = self.regions.values().flat_map(|register| &register.avatars);
        let all = || all.map(|(&peer, avatar)| (peer, weight(avatar)));
        if register.is_none() && self.regions.len() >= MAX_REGIONS
            || !self.shares.take(overlay.now(), from, weight(&avatar).saturating_sub(old), all)
        {
            return Ok(false);
        }
        let avatars = register.into_iter().flat_map(|register| register.avatars.values());
        if weight(&avatar) > old
            && avatars.map(Message::encoded_len).sum::<usize>() > MAX_REGION_BYTES
        {
            tracing::warn!(%region, "a region is full");
            return Ok(false);
        }
        // Only the loss of its link would show that the visitor has died.
        overlay.connect(&visitor);
        if overlay.contact_of(from).is_none() {
            return Ok(false);
        }
        // Copies, or they would keep the whole packet alive.
        let (contact, data) = (visitor.encode(), Bytes::copy_from_slice(&avatar.data));
        let avatar = Avatar { contact, data, ..avatar };
        let new = || Register { term: overlay.random().random(), avatars: BTreeMap::new() };
        let &mut Register { term, avatars: ref mut register } =
            self.regions.entry(region).or_insert_with(new);
        let known = register.get(&from);
        if known.is_none_or(|old| old.contact != avatar.contact || old.visit < avatar.visit) {
            self.revision += 1;
            self.news.insert((region, from), news(term, self.revision, avatar.clone()));
            register.insert(visitor.id(), avatar);
        }
        let avatars = register.values().cloned().collect();
        let revision = self.revision;
        let crowd = Body::Crowd(Avatars { region: Some(region.into()), avatars, term, revision });
        overlay.send(from, &crowd.parcel(), Class::Reliable);
        Ok(true)
    }

    pub(super) fn on_exit(&mut self, from: Id, exit: Visit) -> Result<(), Malformed> {
        self.depart(Id::required(exit.region)?, from, exit.visit);
        Ok(())
    }

    /// A visitor without a link has left. If it lives, it has lost the link too and enters again.
    pub(super) fn on_lost(&mut self, peer: Id) {
        let visited =
            self.regions.iter().filter(|(_, register)| register.avatars.contains_key(&peer));
        for region in visited.map(|(region, _)| *region).collect::<Vec<_>>() {
            self.depart(region, peer, u64::MAX);
        }
    }

    pub(super) fn on_ring_changed(&mut self, overlay: &mut Overlay) {
        let moved: Vec<_> = self.regions.extract_if(.., |key, _| !overlay.owns(*key)).collect();
        for (region, register) in moved {
            let recall = Body::Recall(region.into()).parcel();
            register
                .avatars
                .keys()
                .for_each(|&peer| _ = overlay.send(peer, &recall, Class::Reliable));
        }
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let visitors = self.regions.values().flat_map(|register| register.avatars.keys());
        list.extend(visitors.map(|&visitor| (visitor, Watch::Close)));
    }

    /// Returns the news that has gone out, and keeps what a group was too busy for.
    pub(super) fn publish(&mut self, cx: &mut Context) -> Vec<(Id, Bytes)> {
        let mut sent = Vec::new();
        if self.news.is_empty() {
            return sent;
        }
        self.alarm = Alarm::default();
        self.news.retain(|&(region, _), news| {
            let data = Bytes::from(news.encode_to_vec());
            let result = cx.scribe.publish(
                cx.overlay,
                region,
                AVATAR_CHANNEL,
                data.clone(),
                Delivery::Reliable,
            );
            result.map(|()| sent.push((region, data))).is_err()
        });
        if !self.news.is_empty() {
            self.alarm.set(cx.now() + RETRY);
        }
        sent
    }

    fn depart(&mut self, region: Id, peer: Id, visit: u64) {
        let Some(Register { term, avatars: register }) = self.regions.get_mut(&region) else {
            return;
        };
        if let Some((_, avatar)) = register.extract_if(peer..=peer, |_, a| a.visit <= visit).next()
        {
            let gone = Avatar { gone: true, data: Bytes::new(), ..avatar };
            self.revision += 1;
            self.news.insert((region, peer), news(*term, self.revision, gone));
        }
        if register.is_empty() {
            self.regions.remove(&region);
        }
    }
}
