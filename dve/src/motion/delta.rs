//! A track as its difference from a *baseline* that both sides have, quantised and bit-packed.
//!
//! Each part of a track is sent as its distance from what the baseline predicts, and its rates. A
//! part that the baseline predicts takes two bits.

use std::{array, time::Duration};

use palmier_overlay::{Malformed, SharedTime};
use smallvec::SmallVec;

use super::{
    Reader, Track, Writer,
    track::{Curve, STEPS, seconds},
};
use crate::limits::MAX_VALUES;

/// The step is at most this share of the tolerance.
const FINENESS: f64 = 1.0 / 6.0;
const SHIFT_BITS: u32 = 4;
/// The bits of a usual number of steps, and of a usual time in milliseconds.
const USUAL_STEPS: u32 = 6;
const USUAL_TIME: u32 = 8;

/// The steps for the position, the orientation and the values, each as a power of two of the finest.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Precision([u32; 3]);

impl Precision {
    pub(crate) const EXACT: Self = Self([0; 3]);

    /// Fine enough for these tolerances of distance, angle and value.
    pub(crate) fn within([distance, angle, value]: [f64; 3]) -> Self {
        let tolerances = [distance, angle, value];
        let shift = |part: usize| (tolerances[part] * FINENESS * STEPS[part]) as u64;
        Self(array::from_fn(|part| shift(part).max(1).ilog2().min((1 << SHIFT_BITS) - 1)))
    }

    /// The step of a velocity, in metres a second.
    pub(super) fn velocity_step(self) -> f64 {
        units(0, self.0[0])[1]
    }
}

/// The steps of a part's values, rates and accelerations. A looser track lasts longer, so errors in
/// its rates add up to more.
fn units(part: usize, shift: u32) -> [f64; 3] {
    [shift, shift * 3 / 4, shift * 3 / 4].map(|shift| f64::from(1 << shift) / STEPS[part])
}

#[derive(Default)]
struct Part {
    /// How many of value, rate and acceleration follow for each curve. None if it is as predicted.
    terms: usize,
    shift: u32,
    numbers: SmallVec<[i64; 12]>,
}

pub(crate) struct Delta {
    /// In milliseconds since the baseline's time.
    elapsed: i64,
    jumps: u64,
    parts: [Part; 3],
}

fn millis(time: SharedTime) -> i64 {
    (time.as_micros() / 1000) as i64
}

impl Part {
    fn between(predicted: impl Iterator<Item = Curve>, new: &[Curve], units: [f64; 3]) -> Self {
        let steps = |Curve(terms): Curve| {
            array::from_fn::<_, 3, _>(|it| (terms[it] / units[it]).round() as i64)
        };
        let (mut rows, mut same) = (SmallVec::<[[i64; 3]; 4]>::new(), true);
        for (old, &Curve([value, rate, acceleration])) in predicted.zip(new) {
            let row = steps(Curve([value - old.0[0], rate, acceleration]));
            same &= row[0] == 0 && row[1..] == steps(old)[1..];
            rows.push(row);
        }
        let last = (1..3).rfind(|&term| rows.iter().any(|row| row[term] != 0)).unwrap_or(0);
        let terms = if same { 0 } else { last + 1 };
        let numbers = rows.iter().flat_map(|row| &row[..terms]).copied().collect();
        Self { terms, shift: 0, numbers }
    }

    fn curves(&self) -> usize {
        self.numbers.len() / self.terms.max(1)
    }
}

impl Delta {
    /// Without a baseline, the track is told exactly. One with a baseline has that one's parts.
    pub(crate) fn between(baseline: Option<&Track>, new: &Track, precision: Precision) -> Self {
        let (at, jumps) = baseline.map_or((SharedTime::ZERO, 0), |old| (old.at, old.jumps));
        let (elapsed, resting) = (seconds(at, new.at), new.is_still());
        let part = |index: usize| {
            let curves = new.parts()[index];
            // An orientation is mostly held, so it is exact only once all is at rest.
            let held = resting || index != 1 && curves.iter().all(|curve| curve.is_still());
            let shift = if held || baseline.is_none() { 0 } else { precision.0[index] };
            let units = units(index, shift);
            let Some(old) = baseline else {
                let part = Part::between(curves.iter().map(|_| Curve::default()), curves, units);
                // Its numbers are what says that the part is there.
                let zeros = || Part { terms: 1, shift, numbers: vec![0; curves.len()].into() };
                return if part.terms == 0 && !curves.is_empty() { zeros() } else { part };
            };
            let predicted = old.parts()[index].iter().map(|curve| curve.after(elapsed));
            Part { shift, ..Part::between(predicted, curves, units) }
        };
        let (elapsed, jumps) = (millis(new.at) - millis(at), new.jumps.wrapping_sub(jumps));
        Self { elapsed, jumps, parts: array::from_fn(part) }
    }

    /// The track that it stands for, which is within a step of the one that it was made from.
    pub(crate) fn apply(&self, baseline: Option<&Track>) -> Result<Track, Malformed> {
        let (since, jumps) = baseline.map_or((SharedTime::ZERO, 0), |old| (old.at, old.jumps));
        let at = millis(since).saturating_add(self.elapsed).max(0).unsigned_abs();
        let at = SharedTime::ZERO + Duration::from_millis(at);
        let mut curves = SmallVec::<[Curve; 7]>::new();
        for (index, part) in self.parts.iter().enumerate() {
            let blank = SmallVec::<[Curve; 4]>::from_elem(Curve::default(), part.curves());
            let old = baseline.map_or(&blank[..], |old| old.parts()[index]);
            if part.terms > 0 && part.curves() != old.len() || index == 0 && old.is_empty() {
                return Err(Malformed("a track does not fit its baseline"));
            }
            let units = units(index, part.shift);
            curves.extend(old.iter().enumerate().map(|(curve, old)| {
                let old = old.after(seconds(since, at));
                let row = &part.numbers[curve * part.terms..][..part.terms];
                let term =
                    |term: usize| row.get(term).map_or(0.0, |&steps| steps as f64 * units[term]);
                if part.terms == 0 { old } else { Curve([old.0[0] + term(0), term(1), term(2)]) }
            }));
        }
        let oriented = baseline.map_or(self.parts[1].terms > 0, |old| old.oriented);
        Ok(Track::new(at, jumps.wrapping_add(self.jumps), oriented, curves.into_iter()))
    }

    pub(crate) fn write(&self, writer: &mut Writer) {
        writer.signed(USUAL_TIME, self.elapsed);
        writer.number(0, self.jumps);
        self.write_position(writer);
        self.write_part(1, writer);
        self.write_part(2, writer);
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        let (elapsed, jumps) = (reader.signed(USUAL_TIME)?, reader.number(0)?);
        let parts = [read_part(0, reader)?, read_part(1, reader)?, read_part(2, reader)?];
        Ok(Self { elapsed, jumps, parts })
    }

    /// Only the position, of a track that is for the baseline's own time.
    pub(crate) fn write_position(&self, writer: &mut Writer) {
        self.write_part(0, writer);
    }

    pub(crate) fn read_position(reader: &mut Reader) -> Result<Self, Malformed> {
        let parts = [read_part(0, reader)?, Part::default(), Part::default()];
        Ok(Self { elapsed: 0, jumps: 0, parts })
    }

    fn write_part(&self, index: usize, writer: &mut Writer) {
        let part = &self.parts[index];
        writer.bits(2, part.terms as u64);
        if part.terms > 0 {
            writer.bits(SHIFT_BITS, part.shift.into());
            if index == 2 {
                writer.number(1, part.curves() as u64);
            }
            part.numbers.iter().for_each(|&steps| writer.signed(USUAL_STEPS, steps));
        }
    }
}

fn read_part(index: usize, reader: &mut Reader) -> Result<Part, Malformed> {
    let terms = reader.bits(2)? as usize;
    if terms == 0 {
        return Ok(Part::default());
    }
    let shift = reader.bits(SHIFT_BITS)? as u32;
    let curves = if index == 2 { reader.number(1)? } else { 3 + index as u64 };
    if curves > MAX_VALUES as u64 {
        return Err(Malformed("a track has too many values"));
    }
    let numbers = (0..terms * curves as usize).map(|_| reader.signed(USUAL_STEPS));
    Ok(Part { terms, shift, numbers: numbers.collect::<Result<_, _>>()? })
}
