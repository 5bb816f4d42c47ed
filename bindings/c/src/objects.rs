//! Named values with versions.

use std::mem::MaybeUninit;

use palmier::{Layer, Object, Protocol, Transaction};

use crate::{
    arena::Arena,
    handles::{begin, call},
    status::{PalmierStatus, Result},
    types::{
        PalmierBytes, PalmierId, PalmierLayer, PalmierText, PalmierTicket, PalmierVector,
        PalmierWorld, Str, array, duration, required,
    },
};

/// In place of an expected version: the write is no claim, and happens at whichever version.
pub const PALMIER_ANY_VERSION: u64 = 0xffff_ffff_ffff_ffff;

fn expected(version: u64) -> Option<u64> {
    (version != PALMIER_ANY_VERSION).then_some(version)
}

/// A named value in a group.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierObject {
    name: PalmierText,
    /// It is absent once the object is deleted.
    value: PalmierBytes,
    /// It rises with every write and delete.
    version: u64,
    /// The peer that has signed its last write, if any has.
    author: PalmierId,
    /// It is known only from peers that are cut off, and may be old or be overruled.
    provisional: bool,
    /// It takes only its author's writes.
    owned: bool,
}

impl PalmierObject {
    pub(crate) fn new(object: &Object, arena: &Arena) -> Self {
        Self {
            name: arena.text(&object.name),
            value: arena.optional_bytes(object.value.as_ref()),
            version: object.version,
            author: object.author.map(Into::into).unwrap_or_default(),
            provisional: object.provisional,
            owned: object.owned,
        }
    }
}

/// One write of a transaction.
#[repr(C)]
pub struct PalmierWrite {
    object: Str,
    value: PalmierBytes,
    /// The version that a `claim` expects. A new object is at 0.
    expect: u64,
    /// The object is deleted after this long, unless it is written again before.
    expires_ms: u64,
    /// It writes only if the object is at the version `expect`.
    claim: bool,
    /// It deletes the object, and `value` is ignored.
    remove: bool,
    /// The new object takes no other peer's writes.
    owned: bool,
}

impl PalmierWrite {
    fn add_to<'a>(&self, all: Transaction<'a>) -> Result<Transaction<'a>> {
        let (object, expect) = (self.object.get("object")?, self.claim.then_some(self.expect));
        let mut all = match self.remove {
            true => all.delete(object, expect),
            false => all.put(object, self.value.copy("value")?, expect),
        };
        if let Some(lifetime) = duration(self.expires_ms) {
            all = all.expires_in(lifetime);
        }
        Ok(if self.owned { all.owned() } else { all })
    }
}

/// Describes a write of an object with a position, which enters views like an entity.
#[repr(C)]
pub struct PalmierPlace {
    protocol: Str,
    group: Str,
    object: Str,
    /// MessagePack, which is also the object's value.
    state: PalmierBytes,
    position: PalmierVector,
    size: f64,
    attributes: u64,
    layer: PalmierLayer,
    /// The rest is as in `PalmierWrite`.
    expect: u64,
    expires_ms: u64,
    claim: bool,
    owned: bool,
}

/// Reads an object. It ends in `PALMIER_OUTCOME_READ`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_get(
    world: PalmierWorld,
    group: Str,
    object: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.get(group.get("group")?, object.get("object")?)?))
}

/// Writes an object. Unless `expect` is `PALMIER_ANY_VERSION` it is a claim, which only one peer wins: it
/// ends in `PALMIER_ERROR_STALE` at any other version. A new object is at 0. It ends in
/// `PALMIER_OUTCOME_WRITTEN`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_put(
    world: PalmierWorld,
    group: Str,
    object: Str,
    value: PalmierBytes,
    expect: u64,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        let value = value.copy("value")?;
        Ok(peer.put(group.get("group")?, object.get("object")?, value, expected(expect))?)
    })
}

/// Deletes an object, in the way of `palmier_put`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_delete(
    world: PalmierWorld,
    group: Str,
    object: Str,
    expect: u64,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        Ok(peer.delete(group.get("group")?, object.get("object")?, expected(expect))?)
    })
}

/// Reads one page of the objects whose names begin with `prefix`. `after` is all zeros, or the last name
/// of the page before, which may hold a zero byte. It ends in `PALMIER_OUTCOME_LISTED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_list(
    world: PalmierWorld,
    group: Str,
    prefix: Str,
    after: PalmierText,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        Ok(peer.list(group.get("group")?, prefix.get("prefix")?, after.optional("after")?)?)
    })
}

/// Makes up to 64 writes to one group, all or none. It ends in `PALMIER_OUTCOME_COMMITTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn palmier_commit(
    world: PalmierWorld,
    group: Str,
    writes: *const PalmierWrite,
    count: usize,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        // SAFETY: C promises `count` writes.
        let writes = unsafe { array(writes, count, "writes") }?;
        let empty = peer.transaction(group.get("group")?);
        Ok(writes.iter().try_fold(empty, |all, write| write.add_to(all))?.commit()?)
    })
}

/// Writes an object with a position. It ends like `palmier_put`, and `palmier_delete` takes it away.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_place(
    world: PalmierWorld,
    place: Option<&PalmierPlace>,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        let it = required(place, "place")?;
        let (protocol, state) =
            (Protocol::new(it.protocol.get("protocol")?), it.state.value("state")?);
        let mut place = peer
            .place(&protocol, it.group.get("group")?, it.object.get("object")?, &state)
            .size(it.size)
            .attributes(it.attributes)
            .layer(Layer::from_bits(it.layer));
        if it.claim {
            place = place.expect(it.expect);
        }
        if let Some(lifetime) = duration(it.expires_ms) {
            place = place.expires_in(lifetime);
        }
        if it.owned {
            place = place.owned();
        }
        Ok(place.at(it.position.to_array())?)
    })
}

/// Lets another peer write this player's own group, which is "@" and its id. It ends like `palmier_put`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_grant(
    world: PalmierWorld,
    to: PalmierId,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.grant(to.into())?))
}

/// Takes a grant back.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_revoke(
    world: PalmierWorld,
    from: PalmierId,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.revoke(from.into())?))
}

/// Lets claims succeed while this peer is cut off. They are then provisional, and may end in
/// `PALMIER_EVENT_CONFLICT`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_accept_provisional_claims(
    world: PalmierWorld,
    accept: bool,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.accept_provisional_claims(accept)))
}

/// Says that the missing peers are gone for good, so that results are final again.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_promote(world: PalmierWorld) -> PalmierStatus {
    call(world, |peer| Ok(peer.promote()))
}
