//! One object's past, and which of two pasts prevails.

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::objects::{Mark, Record, Run};

use crate::Object;

/// The most epochs in an object's lineage.
const MAX_LINEAGE: usize = 32;
/// The most authors that an object remembers, and the most lost writes.
const MAX_MARKS: usize = 256;

pub(super) trait History: Sized {
    /// The object as the program sees it.
    fn object(&self) -> Object;

    /// Gives out the next version. Unless there is `room`, the past takes no more space.
    fn write(&mut self, value: Option<&Bytes>, author: Id, epoch: u64, room: bool);

    /// Whether this one wins a merge: by the higher version, then by the later epoch.
    fn beats(&self, other: &Self) -> bool;

    /// Whether `other` is this object as it is or as it once was.
    fn follows(&self, other: &Self) -> bool;

    /// The winner of the two, with the loser's writes marked as overruled.
    fn merged(&self, other: &Self) -> Self;

    /// The lost writes whose authors have yet to hear of it.
    fn untold(&self) -> impl Iterator<Item = &Mark>;

    /// Whether it remembers no more than writes and merges leave.
    fn has_bounded_past(&self) -> bool;
}

impl History for Record {
    fn object(&self) -> Object {
        Object { name: self.name.clone(), value: self.value.clone(), version: self.version }
    }

    fn write(&mut self, value: Option<&Bytes>, author: Id, epoch: u64, room: bool) {
        let limit = |most, length: usize| if room { most } else { length.clamp(1, most) };
        let (runs, marks) =
            (limit(MAX_LINEAGE, self.lineage.len()), limit(MAX_MARKS, self.writers.len()));
        let version = self.version.saturating_add(1);
        (self.value, self.version) = (value.map(detached), version);

        self.lineage.pop_if(|run| run.epoch == epoch);
        self.lineage.push(Run { epoch, last: version });
        if self.lineage.len() > runs {
            self.horizon = self.lineage.remove(0).last;
        }
        let author = Some(author.into());
        self.writers.retain(|mark| mark.author != author);
        self.writers.push(Mark { author, epoch, version, told: false });
        keep_last(&mut self.writers, marks);
    }

    fn beats(&self, other: &Self) -> bool {
        (self.version, last_epoch(self), &self.value)
            > (other.version, last_epoch(other), &other.value)
    }

    fn follows(&self, other: &Self) -> bool {
        other.version <= self.horizon || epoch_of(self, other.version) == Some(last_epoch(other))
    }

    fn merged(&self, other: &Self) -> Self {
        let (winner, loser) = if other.beats(self) { (other, self) } else { (self, other) };
        let mut merged = winner.clone();
        let (standing, lost): (Vec<Mark>, _) =
            loser.writers.iter().partition(|mark| includes(winner, mark));
        for mark in standing {
            // A member's copy has few marks, so the winner may know only an author's older write.
            match merged.writers.iter_mut().find(|known| known.author == mark.author) {
                Some(known) if known.version < mark.version => *known = mark,
                Some(_) => {}
                None => merged.writers.push(mark),
            }
        }
        for mark in lost.iter().chain(&loser.overruled) {
            match merged.overruled.iter_mut().find(|known| is_same_write(known, mark)) {
                Some(known) => known.told |= mark.told,
                None => merged.overruled.push(*mark),
            }
        }
        merged.writers.sort_by_key(|mark| mark.version);
        merged.overruled.sort_by_key(|mark| (!mark.told, mark.version, mark.epoch));
        keep_last(&mut merged.writers, MAX_MARKS);
        keep_last(&mut merged.overruled, MAX_MARKS);
        merged
    }

    fn untold(&self) -> impl Iterator<Item = &Mark> {
        self.overruled.iter().filter(|mark| !mark.told)
    }

    fn has_bounded_past(&self) -> bool {
        self.lineage.len() <= MAX_LINEAGE
            && self.writers.len().max(self.overruled.len()) <= MAX_MARKS
    }
}

pub(super) fn is_same_write(one: &Mark, other: &Mark) -> bool {
    (one.epoch, one.version) == (other.epoch, other.version)
}

/// A copy that does not keep the packet it came in alive.
pub(super) fn detached(bytes: &Bytes) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

/// Whether a write is part of the record's past. Beyond the lineage, only its author's mark shows.
fn includes(record: &Record, write: &Mark) -> bool {
    if write.version > record.horizon {
        return epoch_of(record, write.version) == Some(write.epoch);
    }
    record.writers.iter().any(|mark| mark.author == write.author && mark.version >= write.version)
}

fn epoch_of(record: &Record, version: u64) -> Option<u64> {
    record.lineage.iter().find(|run| run.last >= version).map(|run| run.epoch)
}

fn last_epoch(record: &Record) -> u64 {
    record.lineage.last().map_or(0, |run| run.epoch)
}

fn keep_last(marks: &mut Vec<Mark>, count: usize) {
    marks.drain(..marks.len().saturating_sub(count));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_author_is_told_though_its_write_came_back_from_a_copy_without_marks() {
        let (author, rival) = (Id::from(1), Id::from(2));
        let written = |mut record: Record, by, epoch| {
            record.write(None, by, epoch, true);
            record
        };
        let common = written(Record::default(), author, 1);
        let ours = written(common.clone(), author, 2);
        let restored = Record { writers: common.writers.clone(), ..ours.clone() }.merged(&ours);
        let healed = restored.merged(&written(common, rival, 3));
        let untold: Vec<_> = healed.untold().map(|mark| (mark.author, mark.version)).collect();
        assert_eq!(untold, [(Some(author.into()), 2)]);
    }
}
