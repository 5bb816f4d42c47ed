//! Signing what others pass on, and checking it. The `.proto` files say what is signed.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay, PublicKey, SharedTime, Signature};
use palmier_proto::scribe::{Proof, Update};

/// The purposes of a signature on one update, and on the root of a Merkle tree of them.
const SINGLE: &str = "update";
const BATCH: &str = "updates";
/// Up to 16 updates share a signature. Each level adds a hash to every copy.
const DEPTH: usize = 4;
const HASH: usize = 16;
/// How many shared signatures are remembered as good.
const REMEMBERED: usize = 64;

/// What an author signs of an update, beside its group and a stamp.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    pub(crate) incarnation: u32,
    pub(crate) run: u64,
    pub(crate) sequence: u64,
    /// Stands for the content, so that a head can be proven without it.
    pub(crate) digest: Id,
}

#[derive(Default)]
pub(crate) struct SignerCache {
    /// The hashes of the latest shared signatures that were good, each with its key and root.
    verified: VecDeque<Id>,
    /// What this peer's secret numbers are made from.
    seed: Option<Id>,
}

/// Signs and checks for one group or feed, whose key every signature covers.
pub(crate) struct Signer<'a> {
    pub(super) overlay: &'a mut Overlay,
    pub(super) key: [u8; HASH],
    pub(super) cache: &'a mut SignerCache,
}

impl Summary {
    pub(crate) fn of(update: &Update, stamp: u32) -> Self {
        let &Update { incarnation, run, sequence, channel, slot, .. } = update;
        let content: [&[u8]; 5] = [
            &stamp.to_be_bytes(),
            &sequence.to_be_bytes(),
            &channel.to_be_bytes(),
            &slot.to_be_bytes(),
            &update.data,
        ];
        Self { incarnation, run, sequence, digest: Id::hash(&content.concat()) }
    }

    /// It is longer than two hashes, so a leaf is never taken for a node.
    fn text(self, group: [u8; HASH], stamp: u32) -> Vec<u8> {
        let parts: [&[u8]; 6] = [
            &group,
            &self.incarnation.to_be_bytes(),
            &self.run.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &stamp.to_be_bytes(),
            &raw(self.digest),
        ];
        parts.concat()
    }
}

fn raw(id: Id) -> [u8; HASH] {
    u128::from(id).to_be_bytes()
}

fn node(one: &[u8], other: &[u8]) -> [u8; HASH] {
    raw(Id::hash(&[one.min(other), one.max(other)].concat()))
}

/// When a proof was made, on the shared clock and rounded down.
pub(crate) fn time_of(proof: &Proof) -> SharedTime {
    SharedTime::ZERO + Duration::from_secs(proof.stamp.into())
}

/// Refuses a proof whose parts have impossible lengths.
pub(crate) fn check_form(proof: &Proof) -> Result<(), Malformed> {
    let path = proof.path.len().is_multiple_of(HASH) && proof.path.len() <= DEPTH * HASH;
    let sound = path && proof.signature.len() == size_of::<Signature>();
    sound.then_some(()).ok_or(Malformed("a proof has the wrong length"))
}

impl Signer<'_> {
    /// Whether the shared clock runs, without which a stamp would seem ancient.
    pub(crate) fn can_stamp(&self) -> bool {
        self.overlay.clock() > SharedTime::ZERO || self.overlay.has_joined()
    }

    pub(crate) fn sign(&self, purpose: &str, text: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&self.overlay.sign(purpose, &[&self.key, text]))
    }

    pub(crate) fn verify(
        &mut self,
        author: &PublicKey,
        purpose: &str,
        text: &[u8],
        signature: &[u8],
    ) -> Result<(), Malformed> {
        self.overlay.verify(author, purpose, &[&self.key, text], signature)
    }

    /// Signs updates of this peer, with one signature for up to 16.
    pub(crate) fn sign_updates<'u>(&self, updates: impl Iterator<Item = &'u mut Update>) {
        let stamp = self.stamp(Duration::ZERO);
        let text = |update: &Update| Summary::of(update, stamp).text(self.key, stamp);
        for batch in Vec::from_iter(updates).chunks_mut(1 << DEPTH) {
            if let [update] = batch {
                update.proof = Some(self.prove(SINGLE, &text(update), stamp));
                continue;
            }
            let mut level: Vec<_> = batch.iter().map(|it| raw(Id::hash(&text(it)))).collect();
            let mut paths = vec![Vec::new(); batch.len()];
            for height in 0..batch.len().next_power_of_two().ilog2() {
                for (index, path) in paths.iter_mut().enumerate() {
                    path.extend(level.get((index >> height) ^ 1).into_iter().flatten());
                }
                // A node without a sibling moves up as it is.
                let up = |pair: &[[u8; HASH]]| pair.get(1).map_or(pair[0], |it| node(&pair[0], it));
                level = level.chunks(2).map(up).collect();
            }
            let shared = self.prove(BATCH, &level[0], stamp);
            for (update, path) in batch.iter_mut().zip(paths) {
                update.proof = Some(Proof { path: path.into(), ..shared.clone() });
            }
        }
    }

    /// Signs for an update of this peer that was published so long ago.
    pub(crate) fn sign_summary(&self, summary: Summary, age: Duration) -> Proof {
        let stamp = self.stamp(age);
        self.prove(SINGLE, &summary.text(self.key, stamp), stamp)
    }

    /// Checks an update that has come from `from`. One without a proof is the sender's own.
    pub(crate) fn verify_update(&mut self, from: Id, update: &Update) -> Result<(), Malformed> {
        let proof = update.proof.as_ref().filter(|_| from != self.overlay.id());
        proof.map_or(Ok(()), |proof| self.verify_summary(Summary::of(update, proof.stamp), proof))
    }

    pub(crate) fn verify_summary(&mut self, it: Summary, proof: &Proof) -> Result<(), Malformed> {
        let (key, text) = (PublicKey::decode(&proof.key)?, it.text(self.key, proof.stamp));
        if proof.path.is_empty() {
            return self.overlay.verify(&key, SINGLE, &[&text], &proof.signature);
        }
        let root = proof.path.chunks(HASH).fold(raw(Id::hash(&text)), |own, it| node(&own, it));
        // With the signature, or this peer could be made to pass on a false one.
        let batch = Id::hash(&[&key.0[..], &root, &proof.signature].concat());
        if !self.cache.verified.contains(&batch) {
            self.overlay.verify(&key, BATCH, &[&root], &proof.signature)?;
            self.cache.verified.truncate(REMEMBERED - 1);
            self.cache.verified.push_front(batch);
        }
        Ok(())
    }

    /// A number that others cannot guess, and that is the same for the same key and `serial`.
    pub(crate) fn secret(&mut self, serial: u64) -> u64 {
        let incarnation = self.overlay.contact().incarnation().to_be_bytes();
        let make = || Id::hash(&self.overlay.sign("secret", &[&incarnation]));
        let seed = raw(*self.cache.seed.get_or_insert_with(make));
        u128::from(Id::hash(&[seed, self.key, u128::from(serial).to_be_bytes()].concat())) as u64
    }

    fn stamp(&self, ago: Duration) -> u32 {
        (self.overlay.clock() - (SharedTime::ZERO + ago)).as_secs() as u32
    }

    fn prove(&self, purpose: &str, text: &[u8], stamp: u32) -> Proof {
        let signature = Bytes::copy_from_slice(&self.overlay.sign(purpose, &[text]));
        Proof { key: self.overlay.key().encode(), stamp, signature, path: Bytes::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn each_update_of_a_batch_can_be_checked_alone_and_not_be_changed() {
        let mut bench = Bench::new();
        let from = bench.id(1);
        for count in 1..=20 {
            let numbered = |sequence| Update { sequence, ..Update::default() };
            let mut updates = Vec::from_iter((0..count).map(numbered));
            bench.with(|cx| {
                cx.signer().sign_updates(updates.iter_mut());
                for update in updates {
                    assert!(update.proof.as_ref().is_some_and(|it| check_form(it).is_ok()));
                    assert!(cx.signer().verify_update(from, &update).is_ok());
                    assert!(
                        cx.signer().verify_update(from, &Update { slot: 1, ..update }).is_err()
                    );
                }
            });
        }
    }
}
