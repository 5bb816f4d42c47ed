//! What stands between a game's `Serialize` and MessagePack.

use serde::{
    ser,
    ser::{Error, Serialize, Serializer},
};

use super::MAX_NESTING;

#[derive(Clone, Copy)]
pub(super) struct Guard {
    depth: usize,
    /// Conditions will read the data, without knowing its type.
    untyped: bool,
}

impl Guard {
    pub(super) const STATE: Self = Self { depth: 0, untyped: false };
    pub(super) const EVENT: Self = Self { depth: 0, untyped: true };

    pub(super) fn around<T>(self, inner: T) -> Guarded<T> {
        Guarded { inner, guard: self }
    }

    fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

/// A value, a serializer or a part of one. It bounds the recursion, and writes integers of 128 bits
/// so that conditions can compare them.
pub(super) struct Guarded<T> {
    inner: T,
    guard: Guard,
}

impl<T: Serialize + ?Sized> Serialize for Guarded<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // What is written by now is too deep already, and will be refused for that.
        if self.guard.depth > MAX_NESTING {
            return serializer.serialize_unit();
        }
        self.inner.serialize(self.guard.around(serializer))
    }
}

/// Methods that take no value of the game's.
macro_rules! leaves {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
}

/// Methods that open a list or a map.
macro_rules! openers {
    ($($method:ident($($argument:ident: $type:ty),*) -> $part:ident;)*) => {$(
        type $part = Guarded<S::$part>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$part, S::Error> {
            Ok(self.guard.deeper().around(self.inner.$method($($argument),*)?))
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Guarded<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    leaves! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    openers! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeTupleVariant;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeStructVariant;
    }

    /// Beyond 64 bits, an integer is 16 bytes that do not say whether they are signed. Conditions
    /// take them as unsigned.
    fn serialize_i128(self, value: i128) -> Result<S::Ok, S::Error> {
        match (u128::try_from(value), i64::try_from(value)) {
            (Ok(natural), _) => self.serialize_u128(natural),
            (_, Ok(small)) => self.inner.serialize_i64(small),
            _ if self.guard.untyped => {
                Err(S::Error::custom(format!("{value} is below -2^63, the least in an event")))
            }
            _ => self.inner.serialize_i128(value),
        }
    }

    fn serialize_u128(self, value: u128) -> Result<S::Ok, S::Error> {
        match u64::try_from(value) {
            Ok(small) => self.inner.serialize_u64(small),
            Err(_) => self.inner.serialize_u128(value),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&self.guard.around(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &self.guard.around(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = self.guard.deeper().around(value);
        self.inner.serialize_newtype_variant(name, index, variant, &value)
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// The serializers of lists and maps, with their methods that take a value.
macro_rules! parts {
    ($($part:ident { $($method:ident($($key:ident)?)),* })*) => {$(
        impl<S: ser::$part> ser::$part for Guarded<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($key: Name,)?
                value: &T,
            ) -> Result<(), S::Error> {
                self.inner.$method($($key,)? &self.guard.around(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
