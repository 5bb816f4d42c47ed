//! Which entries a copy has seen: a version vector, with one dot for each line.

use palmier_proto::store::{Dot, Position, Record, Summary};

/// The most lines that a layer remembers. What an older one wrote counts as news if it turns up.
pub(super) const MAX_LINES: usize = 256;

pub(in crate::store) fn order(dot: Dot) -> (u64, u64, u64) {
    (dot.line, dot.epoch, dot.serial)
}

pub(in crate::store) fn dot_of(record: &Record) -> Dot {
    record.dot.unwrap_or_default()
}

pub(super) fn birth_of(record: &Record) -> Dot {
    record.born.unwrap_or(dot_of(record))
}

pub(super) fn covers(seen: &[Dot], dot: Dot) -> bool {
    dot.line == 0 || seen.iter().any(|last| last.line == dot.line && order(*last) >= order(dot))
}

/// Adds a dot, which becomes the latest unless it is covered.
pub(super) fn note(seen: &mut Vec<Dot>, dot: Dot) {
    if !covers(seen, dot) {
        seen.retain(|last| last.line != dot.line);
        seen.drain(..seen.len().saturating_sub(MAX_LINES - 1));
        seen.push(dot);
    }
}

/// Copies at one position are equal.
pub(in crate::store) fn position_of(summary: &Summary) -> Position {
    Position { trunk: summary.trunk.last().copied(), branch: summary.branch.last().copied() }
}
