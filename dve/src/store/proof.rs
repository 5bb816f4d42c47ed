//! Who has written a record, and whether the group was that peer's to write.
//!
//! Any peer can check this from the record alone. What depends on the object's past is in `judge`.

use bytes::Bytes;
use palmier_overlay::{
    Id, Malformed, Overlay, PublicKey,
    driver::{Identity, Keys},
};
use palmier_proto::{
    overlay as wire,
    store::{Grant, Loss, Operation, Record, Seal, Signature},
};

pub(crate) const PURPOSE: &str = "write";

/// Whose a group is, by its name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Custody {
    Open,
    /// `@` and a peer's id. It takes that peer's writes, and those of whom it has granted the group.
    Player(Id),
    /// `#` and the id of a key that follows from a secret. Whoever has that can grant it to itself.
    Private(Id),
}

impl Custody {
    pub(crate) fn of(group: &str) -> Self {
        let id = |text: &str| text.parse().ok().filter(|id: &Id| id.to_string() == text);
        match group.split_at_checked(1).and_then(|(sign, text)| Some((sign, id(text)?))) {
            Some(("@", id)) => Self::Player(id),
            Some(("#", id)) => Self::Private(id),
            _ => Self::Open,
        }
    }
}

/// The name of a player's own group, and of the object by which another group is granted to it.
pub(crate) fn own_name(peer: Id) -> String {
    format!("@{peer}")
}

/// The parts of a record that a write decides.
pub(crate) fn written(write: &Operation) -> Record {
    let Operation { object, value, tag, signature, expect, expires, owned, .. } = write.clone();
    let author = signature.as_ref().and_then(|it| PublicKey::decode(&it.key).ok());
    let author = author.map(|key| key.id().into());
    Record {
        name: object,
        value,
        tag,
        signature,
        replaced: expect,
        expires,
        owned,
        author,
        ..Record::default()
    }
}

/// The owner and the tag that an object has after a write.
pub(super) fn inherited(write: &Record, living: Option<&Record>) -> (Option<wire::Id>, Bytes) {
    let (is_put, tagged) =
        (write.value.is_some(), write.signature.as_ref().is_some_and(|it| it.tagged));
    let owned = write.owned || living.is_some_and(|old| old.owner.is_some());
    let tag = if tagged { Some(write) } else { living.filter(|_| is_put) };
    (write.author.filter(|_| owned && is_put), tag.map(|it| it.tag.clone()).unwrap_or_default())
}

/// The hash that an author signs. Numbers are big-endian, and what may be absent follows a flag.
pub(crate) fn text(group: Id, record: &Record) -> [u8; 32] {
    let Signature { serial, run, others, tagged, trade, durable, .. } =
        record.signature.clone().unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    hasher.update(&u128::from(group).to_be_bytes());
    hasher.update(&u128::from(Id::from(trade.unwrap_or_default())).to_be_bytes());
    for number in [serial, run.into(), others.into(), record.replaced.unwrap_or(0), record.expires]
    {
        hasher.update(&number.to_be_bytes());
    }
    let flags = [record.replaced.is_some(), record.value.is_some(), record.owned, tagged, durable];
    hasher.update(&flags.map(u8::from));
    let tag = if tagged { &record.tag[..] } else { &[] };
    for part in [record.name.as_bytes(), tag, record.value.as_deref().unwrap_or_default()] {
        hasher.update(blake3::hash(part).as_bytes());
    }
    hasher.finalize().into()
}

/// Signs a write as this peer's. It keeps the trade and the grant that the write already has.
pub(crate) fn sign(
    overlay: &Overlay,
    group: Id,
    write: &mut Operation,
    (serial, others): (u64, u32),
) {
    let (key, run, tagged) =
        (overlay.key().encode(), overlay.contact().incarnation(), !write.tag.is_empty());
    let old = write.signature.take().unwrap_or_default();
    write.signature = Some(Signature { key, serial, run, others, tagged, ..old });
    let signature = overlay.sign(PURPOSE, &[&text(group, &written(write))]);
    write.signature.iter_mut().for_each(|it| it.signature = signature.to_vec().into());
}

/// The write that a grant stands for.
fn granting(grant: &Grant, peer: Id) -> Record {
    let Grant { key, signature, serial, run, durable } = grant.clone();
    let signature =
        Some(Signature { key, signature, serial, run, durable, ..Signature::default() });
    Record { name: own_name(peer), value: Some(Bytes::new()), signature, ..Record::default() }
}

/// The grant of a private group to a peer that knows its secret.
pub(crate) fn grant_by(keys: &Identity, group: Id, peer: Id) -> Grant {
    let grant = Grant { key: keys.public().encode(), ..Grant::default() };
    Grant {
        signature: keys.sign(&[&text(group, &granting(&grant, peer))]).to_vec().into(),
        ..grant
    }
}

/// What a record says of the write that granted a group, if it is that and has not been revoked.
pub(super) fn as_grant(record: &Record) -> Option<Grant> {
    let Signature { key, signature, serial, run, durable, .. } = record.signature.clone()?;
    record.value.is_some().then_some(Grant { key, signature, serial, run, durable })
}

/// Fails for a forgery. A record without a signature is none, since it proves nothing.
pub(crate) fn check(overlay: &mut Overlay, group: Id, record: &Record) -> Result<(), Malformed> {
    let Some(signature) = &record.signature else { return Ok(()) };
    let key = PublicKey::decode(&signature.key)?;
    if record.author != Some(key.id().into())
        || record.owner.is_some_and(|it| Some(it) != record.author)
    {
        return Err(Malformed("a record names another author than its signature"));
    }
    overlay.verify(&key, PURPOSE, &[&text(group, record)], &signature.signature)
}

/// The same check for a real peer's record, without a running peer.
#[cfg(feature = "net")]
pub(crate) fn is_signed_in(world: &str, group: Id, record: &Record) -> bool {
    let text = palmier_overlay::in_context(world, PURPOSE, &[&text(group, record)]).concat();
    record.signature.as_ref().is_some_and(|it| {
        PublicKey::decode(&it.key).is_ok_and(|key| {
            record.author == Some(key.id().into()) && key.verify(&text, &it.signature)
        })
    })
}

/// Whether a signed record's author owns the group, or has ever been granted it.
pub(crate) fn is_entitled(
    overlay: &mut Overlay,
    (group, name): (Id, &str),
    record: &Record,
) -> bool {
    let (custody, author) = (Custody::of(name), record.author.unwrap_or_default().into());
    let (Custody::Player(owner) | Custody::Private(owner)) = custody else { return true };
    let grant = record.signature.as_ref().and_then(|it| it.grant.as_ref());
    let is_granted = |grant: &Grant| {
        let Some(key) = PublicKey::decode(&grant.key).ok().filter(|key| key.id() == owner) else {
            return false;
        };
        let text = text(group, &granting(grant, author));
        match custody {
            Custody::Private(_) => key.verify(&text, &grant.signature),
            _ => overlay.verify(&key, PURPOSE, &[&text], &grant.signature).is_ok(),
        }
    };
    author == owner || grant.is_some_and(is_granted)
}

/// Whether a record is unsigned, or else signed by a peer that could write the group.
pub(super) fn is_sound(overlay: &mut Overlay, group: (Id, &str), record: &Record) -> bool {
    record.signature.is_none()
        || check(overlay, group.0, record).is_ok() && is_entitled(overlay, group, record)
}

/// The trade that a write was signed for.
pub(crate) fn trade_of(signature: &Option<Signature>) -> Option<Id> {
    signature.as_ref()?.trade.map(Id::from)
}

/// Whether it is the new value of a trade's stake, and not that one's lock.
pub(super) fn settles_trade(write: &Record) -> bool {
    trade_of(&write.signature).is_some() && !write.name.starts_with('@')
}

/// Whether a write's expectation is met. A lock keeps an object's value, but a merge may raise its version.
pub(super) fn may_replace(write: &Record, version: u64) -> bool {
    write.replaced.is_none_or(|it| it == version || it < version && settles_trade(write))
}

/// The author, if a signature proves it.
pub(crate) fn signer(record: &Record) -> Option<Id> {
    record.author.filter(|_| record.signature.is_some()).map(Id::from)
}

pub(super) fn serial(record: &Record) -> u64 {
    record.signature.as_ref().map_or(0, |it| it.serial)
}

/// Whether two records are the same write, whatever merges have done to them.
pub(super) fn is_same(one: &Record, other: &Record) -> bool {
    fn parts(it: &Record) -> impl PartialEq {
        (&it.signature, &it.value, &it.tag, it.author, it.owner, it.replaced, it.expires, it.owned)
    }
    parts(one) == parts(other)
}

/// Stands for all that [`is_same`] compares.
pub(crate) fn digest(record: &Record) -> Id {
    let [author, owner] = [record.author, record.owner]
        .map(|it| u128::from(Id::from(it.unwrap_or_default())).to_be_bytes());
    let signed = [u8::from(record.signature.is_some())];
    Id::hash(&[&text(Id::default(), record)[..], &signed, &author, &owner, &record.tag].concat())
}

pub(super) fn seal(record: &Record) -> Seal {
    Seal { object: record.name.clone(), digest: Some(digest(record).into()), provisional: false }
}

/// Names a write together with all that roots have added to it.
pub(super) fn exact_seal(record: &Record) -> Seal {
    Seal { digest: Some(Id::hash(&prost::Message::encode_to_vec(record)).into()), ..seal(record) }
}

/// Whether a seal of either kind is this record's.
pub(super) fn is_sealed(record: &Record, seal: &Seal) -> bool {
    seal.digest == Some(digest(record).into()) || seal.digest == exact_seal(record).digest
}

/// Whether a lost value is one that somebody has signed who could write the group.
pub(super) fn is_proven(overlay: &mut Overlay, group: (Id, &str), loss: &Loss) -> bool {
    let signed = loss.signed.clone().filter(|it| it.signature.is_some());
    signed
        .map(|it| Record { name: loss.object.clone(), value: loss.value.clone(), ..it })
        .is_some_and(|lost| !loss.cut && is_sound(overlay, group, &lost))
}

/// A record with only what a reader needs to check it.
pub(super) fn for_reader(record: &Record) -> Record {
    let &Record { version, author, dot, replaced, expires, owned, owner, .. } = record;
    let (name, value) = (record.name.clone(), record.value.clone());
    let (tag, signature) = (record.tag.clone(), record.signature.clone());
    let rest =
        Record { version, author, dot, replaced, expires, owned, owner, ..Record::default() };
    Record { name, value, tag, signature, ..rest }
}
