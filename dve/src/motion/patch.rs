//! The difference between two encodings of a state, which mostly differ in a few numbers.

use bytes::Bytes;
use palmier_overlay::Malformed;

use super::{Reader, Writer};

/// Keeping fewer bytes than this costs more than sending them.
const LEAST_KEPT: usize = 3;
/// The bits of a usual number of bytes that are kept, and of those that are replaced.
const USUAL: [u32; 2] = [4, 2];
const MISFIT: Malformed = Malformed("a patch does not fit the state before it");

/// Ends a message with the patch from `old` to `new`.
pub(crate) fn write(mut writer: Writer, old: &[u8], new: &[u8]) -> Bytes {
    let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
    let (old, new) = (&old[..old.len() - tail], &new[..new.len() - tail]);
    let shared = old.len().min(new.len());
    let kept_at = |at: usize| (at..shared).take_while(|&index| old[index] == new[index]).count();
    let (mut runs, mut data, mut at) = (Vec::new(), Vec::new(), 0);
    while at < shared {
        let start = at + kept_at(at);
        let end = (start..shared).find(|&index| kept_at(index) >= LEAST_KEPT).unwrap_or(shared);
        runs.push([start - at, end - start]);
        data.extend_from_slice(&new[start..end]);
        at = end;
    }
    writer.number(1, runs.len() as u64);
    for [kept, replaced] in runs {
        writer.number(USUAL[0], kept as u64);
        writer.number(USUAL[1], replaced as u64);
    }
    writer.number(0, (old.len() - shared) as u64);
    [&writer.finish(), &data[..], &new[shared..]].concat().into()
}

/// Applies the patch that a message ends with.
pub(crate) fn apply(mut reader: Reader, mut old: &[u8]) -> Result<Bytes, Malformed> {
    fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], Malformed> {
        bytes.split_off(..count.try_into().map_err(|_| MISFIT)?).ok_or(MISFIT)
    }
    let count = Some(reader.number(1)?).filter(|&count| count <= old.len() as u64).ok_or(MISFIT)?;
    let runs = (0..count).map(|_| Ok([reader.number(USUAL[0])?, reader.number(USUAL[1])?]));
    let runs = runs.collect::<Result<Vec<_>, Malformed>>()?;
    let (cut, mut data) = (reader.number(0)?, reader.rest());
    let mut new = Vec::with_capacity(old.len());
    for [kept, replaced] in runs {
        new.extend_from_slice(take(&mut old, kept)?);
        new.extend_from_slice(take(&mut data, replaced)?);
        take(&mut old, replaced)?;
    }
    take(&mut old, cut)?;
    Ok([&new, data, old].concat().into())
}
