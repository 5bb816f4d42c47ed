//! The values that conditions compare, and how they are found in an event.

use std::{cell::OnceCell, cmp::Ordering, sync::Arc};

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
    Number(Number),
    Text(Arc<str>),
}

/// A whole number within 128 bits is never `Real`, so that equal numbers look the same.
#[derive(Debug, Clone, Copy)]
enum Number {
    Negative(i128),
    Natural(u128),
    Real(f64),
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (*self, *other) {
            (Self::Negative(a), Self::Negative(b)) => a.cmp(&b),
            (Self::Natural(a), Self::Natural(b)) => a.cmp(&b),
            (Self::Real(a), Self::Real(b)) => a.total_cmp(&b),
            (Self::Negative(_), Self::Natural(_)) => Ordering::Less,
            (Self::Negative(a), Self::Real(b)) => (a as f64).total_cmp(&b),
            // Only the largest whole numbers can round to a real one.
            (Self::Natural(a), Self::Real(b)) => (a as f64).total_cmp(&b).then(Ordering::Less),
            _ => other.cmp(self).reverse(),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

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
        Self(Scalar::Number(number.try_into().map_or(Number::Negative(number), Number::Natural)))
    }
}

impl From<u128> for Value {
    fn from(number: u128) -> Self {
        Self(Scalar::Number(Number::Natural(number)))
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        let whole = number.fract() == 0.0 && (i128::MIN as f64..u128::MAX as f64).contains(&number);
        Self(Scalar::Number(match whole {
            true if number < 0.0 => Number::Negative(number as i128),
            true => Number::Natural(number as u128),
            false => Number::Real(number),
        }))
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
    /// Values of different types have no order, and neither has what is not a number.
    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        let alike = std::mem::discriminant(&self.0) == std::mem::discriminant(&other.0);
        (alike && !self.is_nan() && !other.is_nan()).then(|| self.cmp(other))
    }

    /// About the bytes that it takes on the wire.
    pub(super) fn size(&self) -> usize {
        const DIGITS: usize = 40;
        12 + match self.0 {
            Scalar::Text(ref text) => text.len(),
            Scalar::Number(Number::Natural(number)) if u64::try_from(number).is_err() => DIGITS,
            Scalar::Number(Number::Negative(number)) if i64::try_from(number).is_err() => DIGITS,
            _ => 0,
        }
    }

    pub(super) fn decode(value: wire::Value) -> Result<Self, Malformed> {
        Ok(match value.value.ok_or(Malformed("a value is of no known type"))? {
            Wire::Flag(flag) => flag.into(),
            Wire::Natural(number) => number.into(),
            Wire::Integer(number) => number.into(),
            Wire::Real(number) => number.into(),
            Wire::Text(text) => text.into(),
            Wire::Digits(digits) => (digits.parse::<u128>().map(Self::from))
                .or_else(|_| digits.parse::<i128>().map(Self::from))
                .map_err(|_| Malformed("a value is no integer of 128 bits"))?,
        })
    }

    pub(super) fn encode(&self) -> wire::Value {
        let value = match self.0 {
            Scalar::Flag(flag) => Wire::Flag(flag),
            Scalar::Number(Number::Natural(number)) => {
                number.try_into().map_or_else(|_| Wire::Digits(number.to_string()), Wire::Natural)
            }
            Scalar::Number(Number::Negative(number)) => {
                number.try_into().map_or_else(|_| Wire::Digits(number.to_string()), Wire::Integer)
            }
            Scalar::Number(Number::Real(number)) => Wire::Real(number),
            Scalar::Text(ref text) => Wire::Text(text.to_string()),
        };
        wire::Value { value: Some(value) }
    }

    fn is_nan(&self) -> bool {
        matches!(self.0, Scalar::Number(Number::Real(number)) if number.is_nan())
    }
}

/// An event's data, which is parsed only if a condition asks for a field.
pub(super) struct Fields<'a> {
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
