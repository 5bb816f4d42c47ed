//! Objects. On each trunk, the final results of each are those of a linearizable register. Trunks
//! fork only where the plan gives cause, and no confirmed write vanishes without a word to its author.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use palmier::{Bytes, Object};

use super::{Assumptions, GROUPS, LIST, OBJECTS, group_index};

/// A group, by its index, and an object in it.
pub(crate) type Item = (usize, &'static str);
pub(crate) type Value = Option<Bytes>;
/// The trunk on which a result is final, if it is.
pub(crate) type Trunk = Option<u64>;
/// The highest version that any final answer has named, on each trunk.
type Floors = BTreeMap<u64, u64>;

/// A read that is under way.
pub(crate) struct Reading {
    pub(crate) item: Item,
    floors: Floors,
}

/// What a peer is about to write.
#[derive(Default)]
pub(crate) struct Intent {
    pub(crate) author: usize,
    pub(crate) deletes: bool,
    pub(crate) expect: Option<u64>,
    /// Whether a branch may grant it, if it is a claim.
    pub(crate) lenient: bool,
    /// For the list: the value at the expected version.
    pub(crate) after: Bytes,
}

struct Write {
    intent: Intent,
    /// No two writes have the same, unless they delete.
    value: Value,
    floors: Floors,
    /// How many writes had begun when it ended.
    ended: usize,
    confirmed: Option<(Trunk, u64)>,
    refused: bool,
    /// Whether its author has since been told of a conflict.
    told: bool,
    /// Whether a disk has been in reach all the while, and if not, whether every copy has died.
    saved: bool,
    perished: bool,
}

impl Write {
    /// Whether it has surely not happened. A branch or another trunk may have granted an earlier
    /// attempt, whose answer was lost.
    fn is_void(&self, assumed: &Assumptions) -> bool {
        self.refused && (assumed.gentle || !self.intent.lenient && !assumed.may_fork)
    }
}

#[derive(Default)]
struct Register {
    writes: Vec<Write>,
    floors: Floors,
    /// The value of each version on each trunk.
    history: BTreeMap<(u64, u64), Value>,
    /// What reads have returned since [`Objects::forget_reads`].
    reads: Vec<(Trunk, u64, Value)>,
}

#[derive(Default)]
pub(crate) struct Objects {
    registers: BTreeMap<Item, Register>,
    trunks: BTreeSet<u64>,
    pub(crate) confirmed: u64,
    pub(crate) provisional: u64,
    pub(crate) conflicts: u64,
}

fn name((group, object): Item) -> String {
    format!("{}/{object}", GROUPS[group])
}

impl Objects {
    pub(crate) fn item(&self, group: &str, object: &str) -> Result<Item> {
        let known = OBJECTS.into_iter().find(|&known| known == object);
        Ok((group_index(group)?, known.context("it heard of an object that nobody named")?))
    }

    pub(crate) fn forks(&self) -> u64 {
        self.trunks.len().saturating_sub(1) as u64
    }

    pub(crate) fn begin_read(&mut self, item: Item) -> Reading {
        Reading { item, floors: self.register(item).floors.clone() }
    }

    pub(crate) fn end_read(
        &mut self,
        assumed: &Assumptions,
        Reading { item, floors }: Reading,
        (trunk, version): (Trunk, u64),
        value: Value,
    ) -> Result<()> {
        self.observe(assumed, item, (trunk, version), &value)?;
        let floor = trunk.and_then(|trunk| floors.get(&trunk)).map_or(0, |floor| *floor);
        let register = self.register(item);
        let fresh =
            version >= floor || version == 0 && register.may_be_forgotten(assumed, trunk, floor);
        ensure!(fresh, "a read of {} went back from version {floor} to {version}", name(item));
        register.reads.push((trunk, version, value));
        Ok(())
    }

    /// Returns the number of the write, and the value to write.
    pub(crate) fn begin_write(
        &mut self,
        assumed: &Assumptions,
        item: Item,
        intent: Intent,
    ) -> (usize, Value) {
        let Register { writes, floors, .. } = self.register(item);
        let number = writes.len();
        let value = (!intent.deletes).then(|| [&intent.after[..], &token(number)].concat().into());
        writes.push(Write {
            intent,
            value: value.clone(),
            floors: floors.clone(),
            ended: usize::MAX,
            confirmed: None,
            refused: false,
            told: false,
            saved: assumed.has_disk,
            perished: false,
        });
        (number, value)
    }

    pub(crate) fn confirm(
        &mut self,
        assumed: &Assumptions,
        (item, number): (Item, usize),
        (trunk, version): (Trunk, u64),
    ) -> Result<()> {
        self.confirmed += 1;
        self.provisional += u64::from(trunk.is_none());
        let (writes, name) = (&mut self.register(item).writes, name(item));
        let taken = writes.iter().any(|other| other.confirmed == Some((trunk, version)));
        let (count, write) = (writes.len(), &mut writes[number]);
        (write.confirmed, write.ended) = (Some((trunk, version)), count);
        write.saved &= assumed.has_disk && trunk.is_some();
        let Intent { author, expect, lenient, .. } = write.intent;
        let expected = expect.is_none_or(|it| version == it + 1 || it == 0 && assumed.forgets);
        ensure!(expected, "a write to {name} that expected {expect:?} made {version}");
        if let Some(trunk) = trunk {
            let floor = write.floors.get(&trunk).map_or(0, |floor| *floor);
            ensure!(!taken, "version {version} of {name} was given out twice");
            ensure!(version > floor, "a write took {name} back to version {version}");
        } else {
            ensure!(expect.is_none() || lenient, "a branch granted a claim on {name}");
            let waits = assumed.brief || assumed.kept_majority(author);
            ensure!(!waits, "a write to {name} was provisional without cause");
        }
        let value = write.value.clone();
        self.observe(assumed, item, (trunk, version), &value)
    }

    /// A write was refused. If it was stale on the trunk, the object was at `version`.
    pub(crate) fn refuse(
        &mut self,
        assumed: &Assumptions,
        (item, number): (Item, usize),
        version: Option<u64>,
    ) -> Result<()> {
        let (register, name) = (self.register(item), name(item));
        register.writes[number].refused = true;
        let write @ Write { intent, value, floors, .. } = &register.writes[number];
        ensure!(intent.expect.is_some(), "a write to {name} was refused without cause");
        ensure!(
            version.is_some() || !assumed.kept_majority(intent.author),
            "a claim on {name} found no trunk"
        );
        let applied = value.is_some() && register.history.values().any(|seen| seen == value);
        ensure!(
            !(applied && write.is_void(assumed)),
            "a write to {name} was both refused and applied"
        );
        if let (Some(version), Some((&trunk, &floor)), false) =
            (version, floors.first_key_value(), assumed.may_fork)
        {
            let forgotten = version == 0 && register.may_be_forgotten(assumed, Some(trunk), floor);
            ensure!(version >= floor || forgotten, "a write to {name} was refused on an old state");
            let just = intent.expect != Some(version) || !assumed.gentle;
            ensure!(just, "a write to {name} was refused without cause");
        }
        Ok(())
    }

    /// Notes that a member has been shown an object.
    pub(crate) fn show(
        &mut self,
        assumed: &Assumptions,
        item: Item,
        object: &Object,
    ) -> Result<()> {
        let only =
            self.trunks.first().copied().filter(|_| !assumed.may_fork && !object.provisional);
        self.observe(assumed, item, (only, object.version), &object.value)
    }

    pub(crate) fn conflict(
        &mut self,
        assumed: &Assumptions,
        item: Item,
        author: usize,
        lost: &Value,
    ) -> Result<()> {
        self.conflicts += 1;
        let (writes, name) = (&mut self.register(item).writes, name(item));
        ensure!(
            !assumed.kept_majority(author),
            "a write to {name} was overruled, though it was never cut off"
        );
        let mut losers = writes.iter().filter(|write| write.value == *lost).peekable();
        ensure!(
            losers.peek().is_some(),
            "it was handed back {lost:?} for {name}, which nobody wrote"
        );
        let is_final = |write: &Write| matches!(write.confirmed, Some((Some(_), _)));
        // Its first attempt may have reached a branch.
        let sure =
            losers.all(|it| is_final(it) && it.intent.expect.is_some() && !it.intent.lenient);
        ensure!(!sure || assumed.may_fork, "a final claim on {name} was overruled without a fork");
        let told = writes.iter_mut().filter(|write| write.intent.author == author);
        let told = told.map(|write| write.told = true).count();
        ensure!(told > 0, "it was told of a conflict on {name}, which it never wrote");
        Ok(())
    }

    /// A peer without a folder has gone. `copies` lists what the others hold of a group.
    pub(crate) fn note_lost_copies(&mut self, copies: impl Fn(&str) -> Vec<Object>) {
        let copies = GROUPS.map(copies);
        for (&(group, object), register) in &mut self.registers {
            let copies = || copies[group].iter().filter(|copy| copy.name == object);
            for (number, write) in register.writes.iter_mut().enumerate() {
                let holds =
                    |copy: &Object| contains(&copy.value, number) || copy.value == write.value;
                write.perished |= !write.saved && !copies().any(holds);
            }
        }
    }

    pub(crate) fn forget_reads(&mut self) {
        self.registers.values_mut().for_each(|register| register.reads.clear());
    }

    pub(crate) fn has_provisional_reads(&self) -> bool {
        self.registers.values().flat_map(|it| &it.reads).any(|(trunk, ..)| trunk.is_none())
    }

    /// The latest reads must be final, agree, and account for every confirmed write of a living author.
    pub(crate) fn check_settled(
        &self,
        assumed: &Assumptions,
        lives: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for (&item, Register { writes, reads, .. }) in &self.registers {
            let name = name(item);
            let (trunk, version, value) =
                reads.first().with_context(|| format!("{name} is unreadable"))?;
            ensure!(reads.iter().all(|read| *read == reads[0]), "peers disagree about {name}");
            ensure!(trunk.is_some(), "{name} is still on a branch");
            for (number, write) in writes.iter().enumerate() {
                let (Some((on, confirmed)), author) = (write.confirmed, write.intent.author) else {
                    continue;
                };
                // A list shows its whole past. Any other value may have been written over.
                let is_later = |(other, it): (usize, &Write)| {
                    other != number && it.ended > number && !it.is_void(assumed)
                };
                let kept = if item.1 == LIST {
                    contains(value, number)
                } else {
                    *value == write.value || writes.iter().enumerate().any(is_later)
                };
                let safe = on.is_some() && !assumed.may_fork;
                let excused =
                    write.perished && !assumed.gentle || !safe && (write.told || !lives(author));
                ensure!(
                    kept || excused,
                    "peer {author}'s version {confirmed} of {name} is lost: {version} remains"
                );
            }
        }
        Ok(())
    }

    /// A member's own copy must be what the latest reads returned.
    pub(crate) fn check_copy(&self, group: usize, copy: &[Object]) -> Result<()> {
        for (&item, register) in self.registers.iter().filter(|(item, _)| item.0 == group) {
            let held = copy.iter().find(|object| object.name == item.1);
            ensure!(
                held.is_none_or(|it| !it.provisional),
                "its copy of {} is provisional",
                name(item)
            );
            let held = held.map_or((0, None), |object| (object.version, object.value.clone()));
            let read = register.reads.first().map(|(_, version, value)| (*version, value.clone()));
            ensure!(read == Some(held), "its copy of {} is wrong", name(item));
        }
        Ok(())
    }

    /// Notes that a peer has seen a confirmed state.
    fn observe(
        &mut self,
        assumed: &Assumptions,
        item: Item,
        (trunk, version): (Trunk, u64),
        value: &Value,
    ) -> Result<()> {
        self.trunks.extend(trunk);
        ensure!(self.trunks.len() <= 1 || assumed.may_fork, "the trunk has forked without cause");
        let (Register { writes, floors, history, .. }, name) = (self.register(item), name(item));
        // A root that is cut off may go on from an attempt whose retry the trunk refuses.
        let made =
            |write: &Write| write.value == *value && !(write.is_void(assumed) && trunk.is_some());
        let real = if version == 0 { value.is_none() } else { writes.iter().any(made) };
        ensure!(real, "version {version} of {name} is {value:?}, which no write made");
        let Some(trunk) = trunk.filter(|_| version > 0) else { return Ok(()) };
        let floor = floors.entry(trunk).or_default();
        *floor = version.max(*floor);
        let other = history.insert((trunk, version), value.clone()).filter(|other| other != value);
        ensure!(other.is_none(), "version {version} of {name} has two values");
        // A merge of two trunks may give the winner a new version, and so may a retry on a branch.
        let once = !assumed.may_fork && assumed.gentle;
        let again =
            once && value.is_some() && history.values().filter(|it| *it == value).count() > 1;
        ensure!(!again, "the write of {value:?} was applied twice");
        Ok(())
    }

    fn register(&mut self, item: Item) -> &mut Register {
        self.registers.entry(item).or_default()
    }
}

impl Register {
    /// Whether a delete may have come at or after a version of a trunk, and have been forgotten.
    fn may_be_forgotten(&self, assumed: &Assumptions, trunk: Trunk, floor: u64) -> bool {
        let deletes =
            self.writes.iter().filter(|write| write.value.is_none() && !write.is_void(assumed));
        let is_earlier = |(on, version): (Trunk, u64)| on == trunk && version < floor;
        assumed.forgets && deletes.into_iter().any(|write| !write.confirmed.is_some_and(is_earlier))
    }
}

fn token(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

fn contains(list: &Value, number: usize) -> bool {
    list.as_ref().is_some_and(|list| list.as_chunks().0.contains(&token(number)))
}
