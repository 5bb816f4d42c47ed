//! The difference between two encodings of a state, which mostly differ in a few numbers.

use bytes::Bytes;
use palmier_overlay::Malformed;
use palmier_proto::streams::Patch;

/// Keeping fewer bytes than this costs more than sending them.
const LEAST_KEPT: usize = 3;

pub(crate) fn between(old: &[u8], new: &[u8]) -> Patch {
    let tail = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
    let (old, new) = (&old[..old.len() - tail], &new[..new.len() - tail]);
    let shared = old.len().min(new.len());
    let kept_at = |at: usize| (at..shared).take_while(|&index| old[index] == new[index]).count();
    let (mut runs, mut data, mut at) = (Vec::new(), Vec::new(), 0);
    while at < shared {
        let start = at + kept_at(at);
        let end = (start..shared).find(|&index| kept_at(index) >= LEAST_KEPT).unwrap_or(shared);
        runs.extend([(start - at) as u32, (end - start) as u32]);
        data.extend_from_slice(&new[start..end]);
        at = end;
    }
    data.extend_from_slice(&new[shared..]);
    Patch { runs, data: data.into(), cut: (old.len() - shared) as u32 }
}

pub(crate) fn apply(mut old: &[u8], patch: &Patch) -> Result<Bytes, Malformed> {
    fn take<'a>(bytes: &mut &'a [u8], count: u32) -> Result<&'a [u8], Malformed> {
        bytes
            .split_off(..count as usize)
            .ok_or(Malformed("a patch does not fit the state before it"))
    }
    let (mut new, mut data) = (Vec::with_capacity(old.len()), &patch.data[..]);
    for &[kept, replaced] in patch.runs.as_chunks().0 {
        new.extend_from_slice(take(&mut old, kept)?);
        new.extend_from_slice(take(&mut data, replaced)?);
        take(&mut old, replaced)?;
    }
    take(&mut old, patch.cut)?;
    Ok([&new, data, old].concat().into())
}
