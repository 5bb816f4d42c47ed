//! Signing updates and checking them. `scribe.proto` says what is signed.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, PublicKey, Signature, Time};
use palmier_proto::scribe::{Seal, Update};

use crate::context::Context;

/// The purposes of a signature on one text, and on the root of a tree of them.
const SINGLE: &str = "update";
const BATCH: &str = "updates";
/// Up to 16 updates share a signature. Each level adds a hash to every copy.
const DEPTH: usize = 4;
const HASH: usize = 16;
/// How many shared signatures are remembered as good.
const REMEMBERED: usize = 64;

/// What an author vouches for, in the group at hand and at a seal's stamp.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) incarnation: u32,
    pub(crate) run: u64,
    pub(crate) sequence: u64,
    /// Stands for the content, so that a head can be proven without it.
    pub(crate) digest: Id,
}

/// The hashes of the latest shared signatures that were good, each with its key and root.
#[derive(Default)]
pub(crate) struct Verified(VecDeque<Id>);

impl Claim {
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
    fn text(self, group: Id, stamp: u32) -> Vec<u8> {
        let parts: [&[u8]; 6] = [
            &raw(group),
            &self.incarnation.to_be_bytes(),
            &self.run.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &stamp.to_be_bytes(),
            &raw(self.digest),
        ];
        parts.concat()
    }
}

pub(crate) fn raw(id: Id) -> [u8; HASH] {
    u128::from(id).to_be_bytes()
}

fn node(one: &[u8], other: &[u8]) -> [u8; HASH] {
    raw(Id::hash(&[one.min(other), one.max(other)].concat()))
}

/// When a seal was made, on the shared clock and rounded down.
pub(crate) fn time_of(seal: &Seal) -> Time {
    Time::ZERO + Duration::from_secs(seal.stamp.into())
}

/// Refuses a seal whose parts have impossible lengths.
pub(crate) fn check_form(seal: &Seal) -> Result<(), Malformed> {
    let path = seal.path.len().is_multiple_of(HASH) && seal.path.len() <= DEPTH * HASH;
    let sound = path && seal.signature.len() == size_of::<Signature>();
    sound.then_some(()).ok_or(Malformed("a seal has the wrong length"))
}

impl Context<'_> {
    /// Whether the shared clock runs, without which a stamp would seem ancient.
    pub(crate) fn can_seal(&self) -> bool {
        self.overlay.clock() > Time::ZERO || self.overlay.has_joined()
    }

    /// Signs updates of this peer, with one signature for up to 16.
    pub(crate) fn seal(&self, updates: &mut [&mut Update]) {
        let stamp = self.stamp(Duration::ZERO);
        for batch in updates.chunks_mut(1 << DEPTH) {
            if let [update] = batch {
                update.seal = Some(self.seal_one(Claim::of(update, stamp), stamp));
                continue;
            }
            let leaf = |update: &Update| Id::hash(&Claim::of(update, stamp).text(self.key, stamp));
            let mut level: Vec<_> = batch.iter().map(|update| raw(leaf(update))).collect();
            let mut paths = vec![Vec::new(); batch.len()];
            for height in 0..batch.len().next_power_of_two().ilog2() {
                for (index, path) in paths.iter_mut().enumerate() {
                    path.extend(level.get((index >> height) ^ 1).into_iter().flatten());
                }
                // A node without a sibling moves up as it is.
                let up = |pair: &[[u8; HASH]]| pair.get(1).map_or(pair[0], |it| node(&pair[0], it));
                level = level.chunks(2).map(up).collect();
            }
            let shared = self.signed(BATCH, &level[0], stamp);
            for (update, path) in batch.iter_mut().zip(paths) {
                update.seal = Some(Seal { path: path.into(), ..shared.clone() });
            }
        }
    }

    pub(crate) fn seal_one(&self, claim: Claim, stamp: u32) -> Seal {
        self.signed(SINGLE, &claim.text(self.key, stamp), stamp)
    }

    /// The stamp for what happened so long ago.
    pub(crate) fn stamp(&self, ago: Duration) -> u32 {
        (self.overlay.clock() - (Time::ZERO + ago)).as_secs() as u32
    }

    /// How old a seal is at most, as far as this peer can tell.
    pub(crate) fn age(&self, seal: &Seal) -> Duration {
        self.overlay.age(time_of(seal))
    }

    /// Checks an update that has come from `from`. One without a seal is the sender's own.
    pub(crate) fn verify_update(&mut self, from: Id, update: &Update) -> Result<(), Malformed> {
        match update.seal.as_ref().filter(|_| from != self.me()) {
            Some(seal) => self.verify(Claim::of(update, seal.stamp), seal),
            None => Ok(()),
        }
    }

    pub(crate) fn verify(&mut self, claim: Claim, seal: &Seal) -> Result<(), Malformed> {
        let (key, text) = (PublicKey::decode(&seal.key)?, claim.text(self.key, seal.stamp));
        if seal.path.is_empty() {
            return self.overlay.verify(&key, SINGLE, &[&text], &seal.signature);
        }
        let root = seal.path.chunks(HASH).fold(raw(Id::hash(&text)), |own, it| node(&own, it));
        // With the signature, or this peer could be made to pass on a false one.
        let proof = Id::hash(&[&key.0[..], &root, &seal.signature].concat());
        let Verified(good) = &mut self.shared.verified;
        if !good.contains(&proof) {
            self.overlay.verify(&key, BATCH, &[&root], &seal.signature)?;
            good.truncate(REMEMBERED - 1);
            good.push_front(proof);
        }
        Ok(())
    }

    /// A number that others cannot guess, and that is the same for the same group and `serial`.
    pub(crate) fn secret(&mut self, serial: u64) -> u64 {
        let life = self.overlay.contact().incarnation().to_be_bytes();
        let make = || Id::hash(&self.overlay.sign("secret", &[&life]));
        let seed = *self.shared.seed.get_or_insert_with(make);
        u128::from(Id::hash(&[raw(seed), raw(self.key), u128::from(serial).to_be_bytes()].concat()))
            as u64
    }

    fn signed(&self, purpose: &str, text: &[u8], stamp: u32) -> Seal {
        let signature = Bytes::copy_from_slice(&self.overlay.sign(purpose, &[text]));
        Seal { key: self.overlay.key().encode(), stamp, signature, path: Bytes::new() }
    }
}
