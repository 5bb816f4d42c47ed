//! A game's data as MessagePack.

mod fields;
mod guard;
mod schema;

use std::fmt;

use bytes::Bytes;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use self::guard::Guard;
pub use self::schema::keep_unknown_fields;
pub(crate) use self::{
    fields::{field_hash, without_fields},
    schema::Schema,
};
use crate::Error;

/// The deepest nesting of a state or other data. A list, a map, a struct and an enum's variant with
/// data count one each.
pub(crate) const MAX_NESTING: usize = 64;

/// Reads MessagePack, such as the value of an object that was [placed](crate::World::place) or
/// [set](crate::Transaction::set). It fails with [`Error::Unreadable`], which says why.
pub fn decode<T: DeserializeOwned>(data: &[u8]) -> Result<T, Error> {
    // Reading a `T` does not count the depth of its enums, so it comes second.
    let read = read::<IgnoredAny>(data).and_then(|_| read(data));
    read.map_err(|error| Error::unreadable::<T>(error))
}

fn read<T: DeserializeOwned>(data: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(data);
    // It refuses the level that it is given.
    reader.set_max_depth(MAX_NESTING + 1);
    T::deserialize(&mut reader)
}

/// Encodes a state or parameters, unless no peer would read them.
pub(crate) fn encode(state: &impl Serialize) -> Result<Bytes, Error> {
    write(Guard::STATE, state)
}

/// The same for an event's data.
pub(crate) fn encode_event(data: &impl Serialize) -> Result<Bytes, Error> {
    write(Guard::EVENT, data)
}

fn write(guard: Guard, data: &impl Serialize) -> Result<Bytes, Error> {
    let unfit = |error: &dyn fmt::Display| Error::BadData { reason: error.to_string() };
    let data = rmp_serde::to_vec_named(&guard.around(data)).map_err(|error| unfit(&error))?;
    Error::check_data(&data)?;
    match read::<IgnoredAny>(&data) {
        Ok(_) => Ok(data.into()),
        Err(rmp_serde::decode::Error::DepthLimitExceeded) => {
            let (size, limit) = (MAX_NESTING + 1, MAX_NESTING);
            Err(Error::TooLarge { what: "the nesting of the data", size, limit })
        }
        Err(error) => Err(unfit(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No call writes such data, so only a peer with other code could send it.
    #[test]
    fn nested_variants_are_read_only_up_to_the_limit() {
        #[derive(serde::Deserialize)]
        enum Chain {
            End,
            Link(#[expect(dead_code, reason = "only its depth matters")] Box<Chain>),
        }

        for (links, is_read) in [(MAX_NESTING, true), (MAX_NESTING + 1, false), (32_000, false)] {
            // Maps of one entry, each with the number of its variant.
            let data = [b"\x81\x01".repeat(links), b"\xa3End".into()].concat();
            assert_eq!(decode::<Chain>(&data).is_ok(), is_read, "{links}");
        }
    }
}
