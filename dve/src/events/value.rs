//! The values that conditions compare, and how they are found in an event.

use std::{cell::OnceCell, cmp::Ordering, sync::Arc};

use palmier_overlay::Malformed;
use palmier_proto::events::{self as wire, value::Value as Wire};
use rmpv::ValueRef;

use crate::{Entity, protocol::MAX_NESTING};

/// What a [`Field`](crate::Field) is compared with: a number, a `bool`, a text or an [`Entity`].
/// Numbers compare by value, whatever their types.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(Scalar);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scalar {
    Flag(bool),
    Number(Number),
    Text(Arc<str>),
}

/// A whole number within 64 bits is never `Real`, so that equal numbers look the same.
#[derive(Debug, Clone, Copy)]
enum Number {
    Whole(i128),
    Real(f64),
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (*self, *other) {
            (Self::Whole(a), Self::Whole(b)) => a.cmp(&b),
            (Self::Real(a), Self::Real(b)) => a.total_cmp(&b),
            // Only the largest whole numbers can round to a real one.
            (Self::Whole(a), Self::Real(b)) => (a as f64).total_cmp(&b).then(Ordering::Less),
            (Self::Real(_), Self::Whole(_)) => other.cmp(self).reverse(),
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
                Self(Scalar::Number(Number::Whole(number as i128)))
            }
        }
    )*};
}

whole_numbers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        let whole = number.fract() == 0.0 && (i64::MIN as f64..u64::MAX as f64).contains(&number);
        let number = if whole { Number::Whole(number as i128) } else { Number::Real(number) };
        Self(Scalar::Number(number))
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
        12 + if let Scalar::Text(text) = &self.0 { text.len() } else { 0 }
    }

    pub(super) fn decode(value: wire::Value) -> Result<Self, Malformed> {
        Ok(match value.value.ok_or(Malformed("a value is of no known type"))? {
            Wire::Flag(flag) => flag.into(),
            Wire::Natural(number) => number.into(),
            Wire::Integer(number) => number.into(),
            Wire::Real(number) => number.into(),
            Wire::Text(text) => text.into(),
        })
    }

    pub(super) fn encode(&self) -> wire::Value {
        let value = match self.0 {
            Scalar::Flag(flag) => Wire::Flag(flag),
            Scalar::Number(Number::Whole(number @ 0..)) => Wire::Natural(number as u64),
            Scalar::Number(Number::Whole(number)) => Wire::Integer(number as i64),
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
