//! Peers that lie, and what the others make of it.

mod blocks;
mod disputes;
mod modules;
mod private;
mod records;
mod tampering;
mod trades;
mod trees;
mod wariness;

use std::time::Duration;

use palmier::{Error, Id, Outcome, World};
use palmier_overlay::Conduct;
use palmier_proto::store::{Record, Signature};

use crate::{impostors::OBJECTS, town::Town};

/// A changed client that keeps to the protocol, and to no rule.
struct Lawless;

impl Conduct for Lawless {}

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Town {
    fn outlaw(&self, peer: usize) {
        self.worlds[peer].with_overlay(|overlay| overlay.set_conduct(Lawless));
    }

    /// The living peers, the nearest to a key first.
    fn around(&self, key: Id) -> Vec<usize> {
        let mut peers = Vec::from_iter(self.living.iter().copied());
        peers.sort_by_key(|&peer| self.id(peer).rank(key));
        peers
    }

    #[track_caller]
    fn store(
        &mut self,
        peer: usize,
        (group, object): (&str, &str),
        value: &str,
    ) -> Result<(), Error> {
        let ticket = self.worlds[peer].put(group, object, value.to_owned(), None)?;
        self.finish(peer, ticket).map(drop)
    }

    /// The value, which is empty if there is none, and the version.
    #[track_caller]
    fn load(&mut self, peer: usize, (group, object): (&str, &str)) -> (String, u64) {
        let ticket = self.worlds[peer].get(group, object).unwrap();
        let Ok(Outcome::Read { value, version, .. }) = self.finish(peer, ticket) else {
            panic!("no read")
        };
        (String::from_utf8(value.unwrap_or_default().into()).unwrap(), version)
    }

    /// Every value that a peer but `rogue` holds of an object, or has been shown as a member.
    fn values(&self, rogue: usize, (group, object): (&str, &str)) -> Vec<String> {
        let mut values = std::collections::BTreeSet::new();
        for &peer in self.living.iter().filter(|&&peer| peer != rogue) {
            let shown = self.events[peer].iter().filter_map(|event| match event {
                palmier::Event::Object { group: its, object, .. } if **its == *group => {
                    Some(object.clone())
                }
                _ => None,
            });
            let all = shown.chain(self.worlds[peer].objects(group)).filter(|it| it.name == object);
            values.extend(
                all.map(|it| String::from_utf8_lossy(&it.value.unwrap_or_default()).into_owned()),
            );
        }
        values.into_iter().collect()
    }
}

/// A record as this peer's write, signed by the text that `docs/internals/store.md` gives.
pub(crate) fn signed(world: &World, group: Id, record: Record) -> Record {
    let (serial, mut hasher) = (world.clock().as_micros(), blake3::Hasher::new());
    let Signature { others, trade, .. } = record.signature.clone().unwrap_or_default();
    for id in [group, trade.unwrap_or_default().into()] {
        hasher.update(&u128::from(id).to_be_bytes());
    }
    for number in [serial, 0, others.into(), record.replaced.unwrap_or(0), record.expires] {
        hasher.update(&number.to_be_bytes());
    }
    let tagged = !record.tag.is_empty();
    hasher.update(
        &[record.replaced.is_some(), record.value.is_some(), record.owned, tagged, false]
            .map(u8::from),
    );
    for part in [record.name.as_bytes(), &record.tag, record.value.as_deref().unwrap_or_default()] {
        hasher.update(blake3::hash(part).as_bytes());
    }
    let (key, signature) = world
        .with_overlay(|it| (it.key().encode(), it.sign("write", &[hasher.finalize().as_bytes()])));
    let signature = Signature {
        key,
        signature: signature.to_vec().into(),
        serial,
        tagged,
        others,
        trade,
        ..<_>::default()
    };
    Record { author: Some(world.id().into()), signature: Some(signature), ..record }
}
