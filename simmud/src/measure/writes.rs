//! Confirmed writes, and the verdict on which of them were lost.

use std::collections::BTreeMap;

use palmier::Bytes;

use super::{Author, Count, Group, Tally};

/// A write counts as kept once this many later ones have built on it, which bounds the memory of a
/// long run.
const KEPT_AFTER: usize = 64;

/// An object's group and name.
pub(crate) type Item = (Group, String);

/// A write that was confirmed to its author. No two have the same value.
pub(crate) struct Write {
    author: Author,
    version: u64,
    value: Bytes,
    measured: bool,
    /// Its author was told that it lost.
    overruled: bool,
    /// After some crash, no living peer held it or a later version.
    orphaned: bool,
}

impl Write {
    pub(crate) fn new(author: Author, version: u64, value: Bytes, measured: bool) -> Self {
        Self { author, version, value, measured, overruled: false, orphaned: false }
    }
}

/// The confirmed writes of each object, in the order of their confirmation.
#[derive(Default)]
pub(crate) struct Writes(BTreeMap<Group, BTreeMap<String, Vec<Write>>>);

impl Writes {
    pub(crate) fn confirm(&mut self, (group, name): Item, write: Write) {
        let writes = self.0.entry(group).or_default().entry(name).or_default();
        writes.push(write);
        let Some(index) = writes.len().checked_sub(KEPT_AFTER + 1) else { return };
        let version = writes[index].version;
        let has_rival = writes[..index].iter().any(|earlier| earlier.version == version);
        if !has_rival && writes[index + 1..].iter().all(|later| later.version > version) {
            writes.remove(index);
        }
    }

    /// Notes that `author` was told of a conflict on an object.
    pub(crate) fn overrule(&mut self, group: Group, name: &str, author: Author) {
        let writes = self.0.get_mut(&group).and_then(|objects| objects.get_mut(name));
        for write in writes.into_iter().flatten().filter(|write| write.author == author) {
            write.overruled = true;
        }
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        self.0.iter().flat_map(|(&group, objects)| objects.keys().map(move |n| (group, n.clone())))
    }

    /// Marks the writes of `group` that no survivor of a crash holds. `copies` are the survivors'
    /// names and versions, and are read only until every write is accounted for.
    pub(crate) fn survey(&mut self, group: Group, mut copies: impl Iterator<Item = (String, u64)>) {
        let mut held: BTreeMap<String, u64> = BTreeMap::new();
        for (name, writes) in self.0.get_mut(&group).into_iter().flatten() {
            for write in writes.iter_mut().filter(|write| !write.orphaned && !write.overruled) {
                while held.get(name).is_none_or(|&version| version < write.version) {
                    let Some((name, version)) = copies.next() else {
                        write.orphaned = true;
                        break;
                    };
                    let highest = held.entry(name).or_default();
                    *highest = version.max(*highest);
                }
            }
        }
    }

    /// Counts the lost writes, given each object's last version and value. One that could not be
    /// read is as good as gone.
    pub(crate) fn judge(&self, last: &BTreeMap<Item, (u64, Option<Bytes>)>, tally: &mut Tally) {
        let (mut lost, mut with_survivor) = (0, 0);
        for item in self.items() {
            let (version, value) = last.get(&item).cloned().unwrap_or_default();
            // Of rivals for one version, the one that was read stands, or else the latest.
            let mut standing: BTreeMap<u64, Bytes> =
                value.map(|v| (version, v)).into_iter().collect();
            for write in self.0[&item.0][&item.1].iter().rev().filter(|write| !write.overruled) {
                let stands = standing.entry(write.version).or_insert_with(|| write.value.clone());
                if write.measured && (write.version > version || *stands != write.value) {
                    lost += 1;
                    with_survivor += u64::from(!write.orphaned);
                }
            }
        }
        tally.add(Count::WritesLost, lost);
        tally.add(Count::LostWithSurvivor, with_survivor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item() -> Item {
        (7, "apple".into())
    }

    /// Each write is by an author of its own, numbered from 0.
    fn confirmed(history: &[(u64, &'static str)]) -> Writes {
        let mut writes = Writes::default();
        for (author, &(version, value)) in (0..).zip(history) {
            writes.confirm(item(), Write::new(author, version, value.into(), true));
        }
        writes
    }

    fn verdict(writes: &Writes, last: Option<(u64, &'static str)>) -> (u64, u64) {
        let last = last.map(|(version, value)| (item(), (version, Some(value.into()))));
        let mut tally = Tally::default();
        writes.judge(&last.into_iter().collect(), &mut tally);
        (tally.get(Count::WritesLost).unwrap(), tally.get(Count::LostWithSurvivor).unwrap())
    }

    #[test]
    fn a_write_is_lost_when_the_object_is_behind_it_or_differs() {
        let writes = confirmed(&[(1, "a"), (2, "b")]);
        assert_eq!(verdict(&writes, Some((2, "b"))), (0, 0));
        assert_eq!(verdict(&writes, Some((3, "unconfirmed"))), (0, 0));
        assert_eq!(verdict(&writes, Some((2, "unconfirmed"))), (1, 1));
        assert_eq!(verdict(&writes, Some((1, "a"))), (1, 1));
        assert_eq!(verdict(&writes, None), (2, 2));
    }

    #[test]
    fn of_two_writes_with_one_version_one_is_lost_unless_its_author_was_told() {
        let mut writes = confirmed(&[(1, "a"), (1, "b"), (2, "c")]);
        assert_eq!(verdict(&writes, Some((2, "c"))), (1, 1));
        writes.overrule(7, "pear", 1);
        assert_eq!(verdict(&writes, Some((2, "c"))), (1, 1));
        writes.overrule(7, "apple", 1);
        assert_eq!(verdict(&writes, Some((2, "c"))), (0, 0));
    }

    #[test]
    fn a_long_history_is_cut_short_but_not_where_it_went_back() {
        let mut writes = Writes::default();
        for (author, version) in (0..).zip((1..=500).chain(498..=1000)) {
            writes.confirm(item(), Write::new(author, version, author.to_string().into(), true));
        }
        assert_eq!(writes.0[&7]["apple"].len(), KEPT_AFTER + 6);
        assert_eq!(verdict(&writes, Some((1001, "unconfirmed"))), (3, 3));
    }

    #[test]
    fn only_what_a_survivor_held_is_lost_with_a_survivor() {
        let mut writes = confirmed(&[(1, "a"), (2, "b"), (3, "c")]);
        let copies = [("pear", 9), ("apple", 2), ("apple", 1)];
        writes.survey(7, copies.into_iter().map(|(name, version)| (name.into(), version)));
        assert_eq!(verdict(&writes, None), (3, 2));
    }
}
