//! The fields of data whose type is not known.

use bytes::Bytes;
use palmier_overlay::Id;
use rmpv::ValueRef;

use super::MAX_NESTING;

/// What a field goes by on the wire.
pub(crate) fn field_hash(name: &[u8]) -> u32 {
    u128::from(Id::hash(name)) as u32
}

/// A struct without the fields that have these hashes. Any other data stays as it is.
pub(crate) fn without_fields(data: Bytes, omitted: &[u32]) -> Bytes {
    let parsed = (!omitted.is_empty()).then(|| parse(&data)).flatten();
    let Some(ValueRef::Map(mut fields)) = parsed else { return data };
    fields.retain(|(name, _)| {
        !matches!(name, ValueRef::String(name) if omitted.contains(&field_hash(name.as_bytes())))
    });
    write(&ValueRef::Map(fields))
}

pub(super) fn parse(mut data: &[u8]) -> Option<ValueRef<'_>> {
    // It counts each level twice, and a text at the bottom thrice.
    rmpv::decode::read_value_ref_with_max_depth(&mut data, 2 * MAX_NESTING + 3).ok()
}

pub(super) fn write(value: &ValueRef) -> Bytes {
    let mut data = Vec::new();
    // Writing to memory does not fail.
    _ = rmpv::encode::write_value_ref(&mut data, value);
    data.into()
}
