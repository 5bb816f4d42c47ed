//! The peers that lie, and work together.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{Conduct, Contact, Id, Passage};
use palmier_proto::store::{
    Attestation, Entry, Message, Record, answer, message::Body, order, snapshot,
};
use parking_lot::Mutex;
use prost::Message as _;

use crate::wire::STORE;

#[derive(Default)]
pub(super) struct Gang {
    pub(super) members: BTreeMap<Id, Contact>,
    /// What they have not passed on.
    pub(super) dropped: u64,
}

pub(super) struct Rogue {
    pub(super) me: Id,
    pub(super) gang: Arc<Mutex<Gang>>,
}

impl Conduct for Rogue {
    /// It drops every other message, and takes the rest to the rogue that can best pose as the owner.
    fn pass(&mut self, from: Id, key: Id) -> Passage {
        let Gang { members, dropped } = &mut *self.gang.lock();
        let after = members.range(key..).chain(members.iter()).take(1);
        let before = members.range(..key).rev().chain(members.iter().rev()).take(1);
        let nearest = after.chain(before).min_by_key(|(id, _)| id.rank(key));
        let nearest = nearest.filter(|(id, _)| **id != self.me).map(|(_, contact)| contact.clone());
        if members.contains_key(&from) && nearest.is_none() {
            return Passage::Kept;
        }
        *dropped += 1;
        if *dropped % 2 == 0 {
            Passage::Dropped
        } else {
            nearest.map_or(Passage::Kept, Passage::Diverted)
        }
    }

    fn withholds(&mut self) -> bool {
        self.gang.lock().dropped += 1;
        true
    }

    /// It alters every value that it sends as a holder or a root, and vouches for nothing that is true.
    fn send(&mut self, _: Id, protocol: u32, payload: Bytes) -> Option<Bytes> {
        let Some(mut message) =
            (protocol == STORE).then(|| Message::decode(payload.clone()).ok()).flatten()
        else {
            return Some(payload);
        };
        match message.body.as_mut()? {
            Body::Order(it) => match &mut it.kind {
                Some(order::Kind::Append(append)) => append.entries.iter_mut().for_each(alter_all),
                Some(order::Kind::Install(whole)) => alter_all(whole),
                _ => {}
            },
            Body::Answer(it) => {
                if let Some(answer::Kind::Copy(whole)) = &mut it.kind {
                    alter_all(whole);
                }
                it.attestations.iter_mut().for_each(dissent);
            }
            Body::Testimony(it) => it.attestations.iter_mut().for_each(dissent),
            Body::Snapshot(it) => {
                if let Some(snapshot::Kind::Copy(whole)) = &mut it.kind {
                    alter_all(whole);
                }
            }
            Body::Reply(reply) => {
                reply.outcomes.iter_mut().flat_map(|it| &mut it.records).for_each(alter)
            }
            _ => {}
        }
        Some(message.encode_to_vec().into())
    }
}

fn alter_all(Entry { trunk, branch, .. }: &mut Entry) {
    let patches = trunk.iter_mut().chain(branch);
    patches.flat_map(|it| it.writes.iter_mut().chain(&mut it.records)).for_each(alter);
}

fn dissent(attestation: &mut Attestation) {
    attestation.signature = attestation.signature.iter().map(|byte| !byte).collect();
}

fn alter(record: &mut Record) {
    record.value = record.value.as_ref().map(|value| [&value[..], b"!"].concat().into());
}
