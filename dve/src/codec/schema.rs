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
        if known != data && graft(data, &known, &known).is_some() {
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

/// `new` with what `old` has and `known` lacks, if there is a place for any of that.
fn graft(old: &[u8], known: &[u8], new: &[u8]) -> Option<Bytes> {
    let mut new = parse(new)?;
    graft_onto(&parse(old)?, &parse(known)?, &mut new).then(|| write(&new))
}

fn graft_onto<'a>(old: &ValueRef<'a>, known: &ValueRef<'a>, new: &mut ValueRef<'a>) -> bool {
    let mut grafted = false;
    match (old, known, new) {
        (ValueRef::Map(old), ValueRef::Map(known), ValueRef::Map(new)) => {
            let known = Map::from_iter(known.iter().map(|(key, value)| (write(key), value)));
            let places = Map::from_iter(new.iter().map(|(key, _)| write(key)).zip(0..));
            for (key, value) in old {
                let name = write(key);
                match (known.get(&name), places.get(&name)) {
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
            for (from, to) in origins(known, new).into_iter().zip(new) {
                grafted |= from.is_some_and(|from| graft_onto(&old[from], &known[from], to));
            }
        }
        _ => {}
    }
    grafted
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
