//! Changes to Protocol Buffers of any type that keep the lengths around them right. Most blind ones
//! would end in prost.

use std::collections::BTreeSet;

use libfuzzer_sys::fuzzer_mutate;
use palmier_overlay::Random;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use rand::RngExt;

/// How much one change may add to plain bytes.
const GROWTH: usize = 32;
const FLOATS: [f64; 6] = [f64::NAN, f64::INFINITY, f64::MAX, f64::MIN, 1e-300, 1e15];
/// The types of added fields, as often as they are picked, and their first lengths.
const NEW: [(WireType, usize); 6] = [
    (WireType::Varint, 1),
    (WireType::Varint, 1),
    (WireType::Varint, 1),
    (WireType::ThirtyTwoBit, 4),
    (WireType::SixtyFourBit, 8),
    (WireType::LengthDelimited, 0),
];

#[derive(Clone)]
struct Field {
    number: u32,
    wire_type: WireType,
    /// Without its length, if it has one.
    value: Vec<u8>,
}

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let length = match wire_type {
            WireType::Varint => bytes.iter().position(|&byte| byte < 0x80)? + 1,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => decode_varint(&mut bytes).ok()?.try_into().ok()?,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push(Field { number, wire_type, value: bytes.split_off(..length)?.into() });
    }
    Some(fields)
}

fn write(fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Field { number, wire_type, value } in fields {
        encode_key(*number, *wire_type, &mut bytes);
        if *wire_type == WireType::LengthDelimited {
            encode_varint(value.len() as u64, &mut bytes);
        }
        bytes.extend(value);
    }
    bytes
}

/// The paths to the nested fields of a message.
pub(crate) fn shape(bytes: &[u8]) -> BTreeSet<Vec<u32>> {
    let fields = parse(bytes).into_iter().flatten();
    let nested = fields.filter(|field| field.wire_type == WireType::LengthDelimited);
    let paths = |Field { number, value, .. }| {
        let below = shape(&value).into_iter().chain([Vec::new()]);
        below.map(move |path| [vec![number], path].concat())
    };
    nested.flat_map(paths).collect()
}

pub(crate) fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let Some(mut fields) = parse(bytes).filter(|it| !it.is_empty() && random.random_ratio(49, 50))
    else {
        return mutate_plain(bytes, random);
    };
    // The larger of two, or few changes would get to the bottom of a deep message.
    let [one, other] = [(); 2].map(|()| random.random_range(0..fields.len()));
    let at = std::cmp::max_by_key(one, other, |&at| weight(&fields[at]));
    match random.random_range(0..40) {
        0 | 1 => _ = fields.remove(one),
        2 => fields.extend(vec![fields[one].clone(); 1 << random.random_range(0..6)]),
        3 => fields[one].number = random.random_range(1..30),
        4 => fields[one].value = fields[other].value.clone(),
        // A field that has its default is not sent, so there is none to change.
        5..9 => {
            let most = fields.iter().map(|it| it.number).max().unwrap_or(0).min(24) + 6;
            let (wire_type, length) = NEW[random.random_range(0..NEW.len())];
            let number = random.random_range(1..most);
            let mut field = Field { number, wire_type, value: vec![0; length] };
            mutate_field(&mut field, random);
            fields.push(field);
        }
        9..17 => mutate_field(&mut fields[one], random),
        _ => mutate_field(&mut fields[at], random),
    }
    *bytes = write(&fields);
}

/// Keys and signatures are long, and have nothing in them.
fn weight(field: &Field) -> usize {
    if matches!(field.value.len(), 32 | 64) { 0 } else { field.value.len() }
}

fn mutate_field(Field { wire_type, value, .. }: &mut Field, random: &mut Random) {
    let float = FLOATS[random.random_range(0..FLOATS.len())];
    match wire_type {
        WireType::LengthDelimited => mutate(value, random),
        WireType::Varint => {
            let old = decode_varint(&mut &std::mem::take(value)[..]).unwrap_or(0);
            encode_varint(edge(old, random), value);
        }
        WireType::ThirtyTwoBit if random.random() => *value = (float as f32).to_le_bytes().into(),
        WireType::SixtyFourBit if random.random() => *value = float.to_le_bytes().into(),
        _ => {
            let old = value.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            value.iter_mut().zip(edge(old, random).to_le_bytes()).for_each(|(to, new)| *to = new);
        }
    }
}

fn mutate_plain(bytes: &mut Vec<u8>, random: &mut Random) {
    let size = bytes.len();
    if random.random_ratio(1, 4) {
        // A run of equal bits is an extreme number in the packed forms.
        let run = vec![[0, 0xff][random.random_range(0..2)]; random.random_range(1..12)];
        let at = random.random_range(0..=size);
        bytes.splice(at..size.min(at + random.random_range(0..=run.len())), run);
    } else {
        bytes.resize(size + GROWTH, 0);
        let size = fuzzer_mutate(bytes, size, size + GROWTH);
        bytes.truncate(size);
    }
}

/// A number near the old one, or near the end of some type's range.
fn edge(old: u64, random: &mut Random) -> u64 {
    let near = match random.random_range(0..8) {
        0 | 1 => old,
        2 => random.random_range(0..16),
        3 => 1 << random.random_range(0..64),
        4 => u32::MAX.into(),
        5 => i64::MAX as u64,
        _ => u64::MAX,
    };
    near.wrapping_add_signed([0, 0, 1, -1][random.random_range(0..4)])
}
