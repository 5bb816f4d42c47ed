//! MessagePack for programs that have no library for it.

use std::mem::MaybeUninit;

use rmpv::Value;
use serde::de::IgnoredAny;

use crate::{
    arena::lend,
    status::{PALMIER_EMPTY, PALMIER_ERROR_DATA, PalmierStatus, Result, give, guard},
    types::{PalmierBytes, PalmierText, Str, array},
};

/// Each of `palmier_from_json`, `palmier_to_json`, `palmier_keep_unknown_fields`, `palmier_read_text` and
/// `palmier_escape` keeps this many of its last results on each thread.
pub const PALMIER_KEPT_RESULTS: usize = 256;

impl PalmierBytes {
    /// Reads exactly one MessagePack value.
    pub(crate) fn value(&self, what: &str) -> Result<Value> {
        let unfit = |why: &dyn std::fmt::Display| {
            PALMIER_ERROR_DATA.because(format_args!("`{what}` is not MessagePack: {why}"))
        };
        let mut rest = self.get(what)?;
        // This checks the depth and all lengths, before anything is allocated.
        palmier::decode::<IgnoredAny>(rest).map_err(|error| unfit(&error))?;
        let value = rmpv::decode::read_value(&mut rest).map_err(|error| unfit(&error))?;
        if rest.is_empty() { Ok(value) } else { Err(unfit(&"bytes follow the value")) }
    }

    fn field(&self, path: Str) -> Result<Value> {
        let (whole, path) = (self.value("data")?, path.get("path")?);
        let found = path.split_terminator('.').try_fold(&whole, |value, step| match value {
            Value::Map(fields) => {
                fields.iter().find(|(key, _)| key.as_str() == Some(step)).map(|(_, field)| field)
            }
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => None,
        });
        let found = found.filter(|it| !it.is_nil()).cloned();
        found.ok_or_else(|| PALMIER_EMPTY.because(format_args!("there is nothing at {path:?}")))
    }
}

/// Turns JSON into MessagePack. A number with a point or an exponent becomes a float, and any other an
/// integer.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_from_json(
    json: Str,
    data: Option<&mut MaybeUninit<PalmierBytes>>,
) -> PalmierStatus {
    give(data, || {
        let value: Value = serde_json::from_str(json.get("json")?).map_err(|error| {
            PALMIER_ERROR_DATA.because(format_args!("`json` is not JSON: {error}"))
        })?;
        let mut data = Vec::new();
        rmpv::encode::write_value(&mut data, &value)
            .map_err(|it| PALMIER_ERROR_DATA.because(it))?;
        lend!(PALMIER_KEPT_RESULTS, |arena| arena.bytes(&data.into()))
    })
}

/// Turns MessagePack into JSON. Bytes become a list of numbers, and a float that is not finite `null`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_to_json(
    data: PalmierBytes,
    json: Option<&mut MaybeUninit<PalmierText>>,
) -> PalmierStatus {
    give(json, || {
        let json = serde_json::to_string(&data.value("data")?).map_err(|error| {
            PALMIER_ERROR_DATA.because(format_args!("JSON cannot hold `data`: {error}"))
        })?;
        lend!(PALMIER_KEPT_RESULTS, |arena| arena.text(&json))
    })
}

/// Gives `next` the fields that a later version of the game has added to `old`. `known` is `old` as this
/// game has read it and written it again. Use it before you replace a state that you have adopted.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_keep_unknown_fields(
    old: PalmierBytes,
    known: PalmierBytes,
    next: PalmierBytes,
    data: Option<&mut MaybeUninit<PalmierBytes>>,
) -> PalmierStatus {
    give(data, || {
        let next = next.get("next")?.to_vec().into();
        let kept = palmier::keep_unknown_fields(old.get("old")?, known.get("known")?, next);
        lend!(PALMIER_KEPT_RESULTS, |arena| arena.bytes(&kept))
    })
}

/// Reads a number out of MessagePack, and a boolean as 0 or 1. `path` is like "health" or
/// "bag.0.weight", and "" for the whole. It gives `PALMIER_EMPTY` if nothing or nil is there.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_read_number(
    data: PalmierBytes,
    path: Str,
    number: Option<&mut MaybeUninit<f64>>,
) -> PalmierStatus {
    give(number, || {
        let field = data.field(path)?;
        let number = field.as_f64().or(field.as_bool().map(f64::from));
        number.ok_or_else(|| PALMIER_ERROR_DATA.because("the field is not a number"))
    })
}

/// Reads a string in the way of `palmier_read_number`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_read_text(
    data: PalmierBytes,
    path: Str,
    text: Option<&mut MaybeUninit<PalmierText>>,
) -> PalmierStatus {
    give(text, || {
        let field = data.field(path)?;
        let text = field.as_str();
        let text = text.ok_or_else(|| PALMIER_ERROR_DATA.because("the field is not a string"))?;
        lend!(PALMIER_KEPT_RESULTS, |arena| arena.text(text))
    })
}

/// Makes another peer's text safe to print: control characters become escapes, and what is not UTF-8
/// is replaced. It never gives NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn palmier_escape(
    text: *const std::ffi::c_void,
    size: usize,
) -> *const std::ffi::c_char {
    let mut result = PalmierText::default();
    guard(|| {
        // SAFETY: C promises `size` bytes.
        let text = unsafe { array(text.cast::<u8>(), size, "text") }?;
        let mut escaped = String::new();
        for character in String::from_utf8_lossy(text).chars() {
            match character {
                '"' | '\'' | '\\' => escaped.push(character),
                _ => escaped.extend(character.escape_debug()),
            }
        }
        result = lend!(PALMIER_KEPT_RESULTS, |arena| arena.text(&escaped))?;
        Ok(())
    });
    result.data
}
