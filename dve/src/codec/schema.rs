//! A game's type of state, and the fields that a later version of the game has added to it.

use bytes::Bytes;
use palmier_overlay::Map;
use rmpv::ValueRef;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    decode, encode,
    fields::{parse, write},
};
use crate::Error;

/// Reads data as the game's type and writes it again, which leaves what the game knows of it.
#[derive(Clone, Copy)]
pub(crate) struct Schema(fn(&[u8]) -> Result<Bytes, Error>);

impl Schema {
    pub(crate) fn of<T: Serialize + DeserializeOwned>() -> Self {
        Self(|data| encode(&decode::<T>(data)?))
    }

    pub(crate) fn reads(self, data: &[u8]) -> bool {
        self.0(data).is_ok()
    }

    /// Checks that what the game has written is of this type.
    pub(crate) fn check(self, data: &[u8]) -> Result<(), Error> {
        let known = self.0(data).map_err(|error| match error {
            Error::Unreadable { reason } => Error::WrongType { reason },
            other => other,
        })?;
        if known.len() != data.len() && graft(data, &known, &known).is_some() {
            return Err(Error::WrongType { reason: "it has a field that the type lacks".into() });
        }
        Ok(())
    }

    /// Whether it has fields that this type lacks.
    pub(crate) fn is_extended(self, data: &[u8]) -> bool {
        self.0(data).is_ok_and(|known| known != data && graft(data, &known, &known).is_some())
    }

    /// What takes the place of `old`: `new`, with the fields of `old` that this type lacks.
    pub(crate) fn amend(self, old: &[u8], new: Bytes) -> Bytes {
        let known = self.0(old).ok().filter(|known| known != old);
        // A field that the type reads under an alias would be there twice.
        known.and_then(|known| graft(old, &known, &new)).filter(|it| self.reads(it)).unwrap_or(new)
    }
}

/// Gives `new` the fields that a later version of a game has added to `old`. `known` is `old` as this game
/// has read it and written it again. All are MessagePack.
///
/// The typed calls do this by themselves. It is for code whose types Rust does not know.
pub fn keep_unknown_fields(old: &[u8], known: &[u8], new: Bytes) -> Bytes {
    graft(old, known, &new).unwrap_or(new)
}

/// `new` with what `old` has and `known` lacks, if there is a place for any of that.
fn graft(old: &[u8], known: &[u8], new: &[u8]) -> Option<Bytes> {
    let mut new = parse(new)?;
    graft_onto(&parse(old)?, &parse(known)?, &mut new).then(|| write(&new))
}

fn graft_onto<'a>(old: &ValueRef<'a>, known: &ValueRef<'a>, new: &mut ValueRef<'a>) -> bool {
    let mut grafted = false;
    match (old, known, new) {
        (ValueRef::Map(old), ValueRef::Map(known), ValueRef::Map(new)) => {
            let mut known = Map::from_iter(known.iter().map(|(key, value)| (write(key), value)));
            let places = Map::from_iter(new.iter().map(|(key, _)| write(key)).zip(0..));
            for (key, value) in old {
                let name = write(key);
                match (known.swap_remove(&name), places.get(&name)) {
                    (Some(known), Some(&at)) => grafted |= graft_onto(value, known, &mut new[at].1),
                    (None, None) => {
                        new.push((key.clone(), value.clone()));
                        grafted = true;
                    }
                    _ => {}
                }
            }
        }
        (ValueRef::Array(old), ValueRef::Array(known), ValueRef::Array(new))
            if old.len() == known.len() =>
        {
            let sources = sources(old, known);
            for (from, to) in origins(known, new).into_iter().zip(new) {
                let from = from.and_then(|from| Some((&old[sources[from]?], &known[from])));
                grafted |= from.is_some_and(|(old, known)| graft_onto(old, known, to));
            }
        }
        _ => {}
    }
    grafted
}

/// Which element of `old` each of `known` was read from, by the fields that both have. A set comes
/// back in another order.
fn sources<'a>(old: &[ValueRef<'a>], known: &[ValueRef<'a>]) -> Vec<Option<usize>> {
    let [mut shared, mut others] = [Map::default(), Map::default()];
    old.iter().for_each(|it| gather_keys(it, &mut shared));
    known.iter().for_each(|it| gather_keys(it, &mut others));
    shared.retain(|key, ()| others.contains_key(key));
    let [old, known] =
        [old, known].map(|all| Vec::from_iter(all.iter().map(|it| prune(it, &shared))));
    origins(&old, &known)
}

fn gather_keys(value: &ValueRef, keys: &mut Map<Bytes, ()>) {
    match value {
        ValueRef::Map(fields) => fields.iter().for_each(|(key, value)| {
            keys.insert(write(key), ());
            gather_keys(value, keys);
        }),
        ValueRef::Array(all) => all.iter().for_each(|it| gather_keys(it, keys)),
        _ => {}
    }
}

fn prune<'a>(value: &ValueRef<'a>, keys: &Map<Bytes, ()>) -> ValueRef<'a> {
    match value {
        ValueRef::Map(fields) => {
            let kept = fields.iter().filter(|(key, _)| keys.contains_key(&write(key)));
            ValueRef::Map(kept.map(|(key, value)| (key.clone(), prune(value, keys))).collect())
        }
        ValueRef::Array(all) => ValueRef::Array(all.iter().map(|it| prune(it, keys)).collect()),
        other => other.clone(),
    }
}

/// Which element of a list each of its new ones was: an equal one or, in a list that has kept its
/// length, the one in its place.
fn origins(old: &[ValueRef], new: &[ValueRef]) -> Vec<Option<usize>> {
    let mut unused = Map::<Bytes, Vec<usize>>::default();
    for (index, element) in old.iter().enumerate().rev() {
        unused.entry(write(element)).or_default().push(index);
    }
    let mut origins = Vec::from_iter(new.iter().map(|it| unused.get_mut(&write(it))?.pop()));
    for index in unused.into_values().flatten().filter(|_| old.len() == new.len()) {
        origins[index].get_or_insert(index);
    }
    origins
}
