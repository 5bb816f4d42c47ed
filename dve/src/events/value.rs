//! The values that conditions compare, and how they are found in an event.

use std::{cell::OnceCell, cmp::Ordering, sync::Arc};

use ordered_float::OrderedFloat;
use palmier_overlay::Malformed;
use palmier_proto::{events as wire, events::value::Value as Wire};
use rmpv::ValueRef;

use crate::{Entity, codec::MAX_NESTING};

/// What a [`Field`](crate::Field) is compared with: a number, a `bool`, a text or an [`Entity`].
/// Numbers compare exactly and by value, whatever their types. A byte string of 16 bytes, such as a
/// UUID, compares as a big-endian `u128`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(Scalar);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scalar {
    Flag(bool),
    /// The sum of a float and an integer. The float holds the first 53 bits, so each number has one
    /// form, and the pairs are in the order of their sums.
    Number(OrderedFloat<f64>, i128),
    Text(Arc<str>),
}

macro_rules! whole_numbers {
    ($($whole:ty),*) => {$(
        impl From<$whole> for Value {
            fn from(number: $whole) -> Self {
                (number as i128).into()
            }
        }
    )*};
}

whole_numbers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl From<i128> for Value {
    fn from(number: i128) -> Self {
        Self::whole(number.signum(), number.unsigned_abs())
    }
}

impl From<u128> for Value {
    fn from(number: u128) -> Self {
        Self::whole(1, number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self(Scalar::Number(number.into(), 0))
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        f64::from(number).into()
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self(Scalar::Flag(flag))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self(Scalar::Text(text.into()))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Entity> for Value {
    fn from(entity: Entity) -> Self {
        entity.0.into()
    }
}

impl Value {
    fn whole(sign: i128, magnitude: u128) -> Self {
        let bits = u128::BITS - magnitude.leading_zeros();
        let rest = magnitude % (1 << bits.saturating_sub(f64::MANTISSA_DIGITS));
        let float = sign as f64 * (magnitude - rest) as f64;
        Self(Scalar::Number(float.into(), sign * rest as i128))
    }

    /// Values of different types have no order, and neither has what is not a number.
    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        let alike = std::mem::discriminant(&self.0) == std::mem::discriminant(&other.0);
        (alike && !self.is_nan() && !other.is_nan()).then(|| self.cmp(other))
    }

    /// About the bytes that it takes on the wire.
    pub(super) fn size(&self) -> usize {
        const WIDE: usize = 40;
        let narrow = i64::MIN as f64..u64::MAX as f64;
        12 + match self.0 {
            Scalar::Text(ref text) => text.len(),
            Scalar::Number(float, _) if float.is_finite() && !narrow.contains(&float.0) => WIDE,
            _ => 0,
        }
    }

    pub(super) fn decode(value: wire::Value) -> Result<Self, Malformed> {
        let rest = i128::from(value.rest_high) << 64 | i128::from(value.rest_low as u64);
        Ok(match value.value.ok_or(Malformed("a value is of no known type"))? {
            Wire::Flag(flag) => flag.into(),
            Wire::Number(float) => Self(Scalar::Number(float.into(), rest)),
            Wire::Text(text) => text.into(),
        })
    }

    pub(super) fn encode(&self) -> wire::Value {
        let (value, rest) = match self.0 {
            Scalar::Flag(flag) => (Wire::Flag(flag), 0),
            Scalar::Number(float, rest) => (Wire::Number(float.0), rest),
            Scalar::Text(ref text) => (Wire::Text(text.to_string()), 0),
        };
        wire::Value { value: Some(value), rest_high: (rest >> 64) as i64, rest_low: rest as i64 }
    }

    fn is_nan(&self) -> bool {
        matches!(self.0, Scalar::Number(float, _) if float.is_nan())
    }
}

/// An event's data, which is parsed only if a condition asks for a field.
pub(crate) struct Fields<'a> {
    data: &'a [u8],
    parsed: OnceCell<Option<ValueRef<'a>>>,
}

impl<'a> Fields<'a> {
    pub(super) fn of(data: &'a [u8]) -> Self {
        Self { data, parsed: OnceCell::new() }
    }

    pub(super) fn get(&self, path: &str) -> Option<Value> {
        // The reader counts each level twice, and a text as three.
        let (mut data, depth) = (self.data, 2 * MAX_NESTING + 3);
        let parse = || rmpv::decode::read_value_ref_with_max_depth(&mut data, depth).ok();
        let whole = self.parsed.get_or_init(parse).as_ref()?;
        let value: Value = match path.split_terminator('.').try_fold(whole, part)? {
            ValueRef::Boolean(flag) => (*flag).into(),
            ValueRef::Integer(it) => {
                it.as_u64().map(Value::from).or(it.as_i64().map(Value::from))?
            }
            ValueRef::F32(number) => (*number).into(),
            ValueRef::F64(number) => (*number).into(),
            ValueRef::String(text) => text.as_str()?.into(),
            ValueRef::Binary(bytes) => u128::from_be_bytes((*bytes).try_into().ok()?).into(),
            _ => return None,
        };
        (!value.is_nan()).then_some(value)
    }
}

fn part<'v, 'a>(value: &'v ValueRef<'a>, name: &str) -> Option<&'v ValueRef<'a>> {
    let is_named =
        |key: &ValueRef| matches!(key, ValueRef::String(it) if it.as_str() == Some(name));
    match value {
        ValueRef::Map(fields) => fields.iter().find(|(key, _)| is_named(key)).map(|(_, it)| it),
        ValueRef::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => None,
    }
}
