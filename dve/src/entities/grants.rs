//! Who may speak for an entity.
//!
//! An id begins with the entity's kind. The rest of a mortal entity's is a hash of its creator, and
//! its *grant chain* leads from there to the present owner, by a grant that each giver has signed.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay, PublicKey, Signature};
use palmier_proto::interest as wire;
use rand::RngExt;

use super::coarse::Kind;
use crate::Entity;

const PURPOSE: &str = "grant";
/// The latest grants always stay, so that a peer that has missed some can follow the entity.
const RECENT: usize = 4;
const MAX_GRANTS: usize = 32;
/// The highest bit of each kind's ids.
const MORTAL: u64 = 1 << 63;
const PERSISTENT: u64 = 1 << 62;
const PLACED: u64 = 1 << 61;
/// The next bit of a persistent entity that was spawned under a key.
const KEYED: u64 = PERSISTENT >> 1;

#[derive(Clone, PartialEq)]
struct Grant {
    giver: PublicKey,
    /// How many handovers there have been with this one.
    turn: u64,
    signature: Signature,
}

/// A persistent entity has no grants, and its salt is the tenure of its ownership record.
#[derive(Clone, Default, PartialEq)]
pub(super) struct GrantChain {
    salt: u64,
    /// The oldest first. Each is to the giver of the next, and the last to the owner.
    grants: Vec<Grant>,
}

fn hashed(kind: u64, id: Id, rest: &[u8]) -> Entity {
    let hash = Id::hash(&[&u128::from(id).to_be_bytes(), rest].concat());
    Entity(kind | u128::from(hash) as u64 & (kind - 1))
}

/// The entity that stands for a placed object.
pub(super) fn placed(group: Id, object: &str) -> Entity {
    hashed(PLACED, group, object.as_bytes())
}

/// The persistent entity with a random origin.
pub(super) fn of_origin(origin: u64) -> Entity {
    Entity(PERSISTENT | hashed(KEYED, Id::default(), &origin.to_be_bytes()).0 & !KEYED)
}

pub(super) fn is_persistent(entity: Entity) -> bool {
    entity.0 / PERSISTENT == 1
}

pub(super) fn is_keyed(entity: Entity) -> bool {
    entity.0 & KEYED != 0
}

fn text(entity: Entity, turn: u64, receiver: Id) -> Vec<u8> {
    [&entity.0.to_be_bytes()[..], &turn.to_be_bytes(), &u128::from(receiver).to_be_bytes()].concat()
}

impl GrantChain {
    /// A new mortal entity of this peer's.
    pub(super) fn create(overlay: &mut Overlay) -> (Entity, Self) {
        let salt: u64 = overlay.random().random();
        (hashed(MORTAL, overlay.id(), &salt.to_be_bytes()), Self { salt, ..Self::default() })
    }

    /// The entity that is spawned once under a key.
    pub(super) fn keyed(overlay: &mut Overlay, key: &str) -> (Entity, Self) {
        let entity = Entity(PERSISTENT | hashed(KEYED, Id::default(), key.as_bytes()).0);
        (entity, Self::of_tenure(overlay.random().random::<u32>().into()))
    }

    pub(super) fn of_tenure(tenure: u64) -> Self {
        Self { salt: tenure, grants: Vec::new() }
    }

    pub(super) fn tenure(&self) -> u64 {
        self.salt
    }

    pub(super) fn from_wire(chain: Option<wire::GrantChain>) -> Result<Self, Malformed> {
        let wire::GrantChain { salt, grants } = chain.unwrap_or_default();
        if grants.len() > MAX_GRANTS || !grants.is_sorted_by(|a, b| a.turn < b.turn) {
            return Err(Malformed("a grant chain is too long, or out of order"));
        }
        let grant = |wire::Grant { giver, turn, signature }| {
            let signature =
                signature[..].try_into().map_err(|_| Malformed("a grant is unsigned"))?;
            Ok(Grant { giver: PublicKey::decode(&giver)?, turn, signature })
        };
        Ok(Self { salt, grants: grants.into_iter().map(grant).collect::<Result<_, Malformed>>()? })
    }

    pub(super) fn to_wire(&self) -> Option<wire::GrantChain> {
        let grant = |Grant { giver, turn, signature }: &Grant| wire::Grant {
            giver: giver.encode(),
            turn: *turn,
            signature: Bytes::copy_from_slice(signature),
        };
        let grants = self.grants.iter().map(grant).collect();
        Some(wire::GrantChain { salt: self.salt, grants }).filter(|_| *self != Self::default())
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.grants[..])
    }

    pub(super) fn turn(&self) -> u64 {
        self.grants.last().map_or(0, |grant| grant.turn)
    }

    /// Whether an entity of this kind and grant chain can have an id. It checks no signature.
    pub(super) fn fits(&self, entity: Entity, kind: &Kind, owner: Id) -> bool {
        match kind {
            Kind::Mortal => {
                let creator = self.grants.first().map_or(owner, |grant| grant.giver.id());
                entity == hashed(MORTAL, creator, &self.salt.to_be_bytes())
            }
            _ if !self.grants.is_empty() => false,
            Kind::Persistent | Kind::Dormant => is_persistent(entity),
            Kind::Placed(_) => entity.0 / PLACED == 1,
        }
    }

    /// Checks that the grants lead to `owner`.
    pub(super) fn verify(
        &self,
        overlay: &mut Overlay,
        entity: Entity,
        owner: Id,
    ) -> Result<(), Malformed> {
        let receivers = self.grants.iter().skip(1).map(|next| next.giver.id()).chain([owner]);
        for (Grant { giver, turn, signature }, receiver) in self.grants.iter().zip(receivers) {
            overlay.verify(giver, PURPOSE, &[&text(entity, *turn, receiver)], signature)?;
        }
        Ok(())
    }

    /// Whether it has a grant by which `owner` gave the entity away under the grant chain `old`.
    pub(super) fn succeeds(&self, old: &Self, owner: Id) -> bool {
        let next = old.turn().checked_add(1);
        self.grants.iter().any(|grant| Some(grant.turn) == next && grant.giver.id() == owner)
    }

    /// The grant chain under which `receiver` owns this peer's entity, unless it would be too long.
    pub(super) fn granted(&self, overlay: &Overlay, entity: Entity, receiver: Id) -> Option<Self> {
        if is_persistent(entity) {
            return Some(self.clone());
        }
        let (mut grants, turn) = (self.grants.clone(), self.turn().checked_add(1)?);
        let signature = overlay.sign(PURPOSE, &[&text(entity, turn, receiver)]);
        grants.push(Grant { giver: overlay.key(), turn, signature });
        // Where the entity has come back to a peer, the way in between proves nothing more.
        let recent = grants.len().saturating_sub(RECENT);
        let first = grants.iter().position(|grant| grant.giver == grants[recent].giver)?;
        grants.drain(first..recent);
        (grants.len() <= MAX_GRANTS).then_some(Self { salt: self.salt, grants })
    }
}
