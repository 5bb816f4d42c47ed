//! Objects. On one branch each is a linearizable register. Across branches, no confirmed write
//! vanishes without a word to its author while some peer still holds it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use palmier::{Bytes, Object};

use super::{GROUPS, OBJECTS, group_index};

/// A group, by its index, and an object in it.
pub(crate) type Item = (usize, &'static str);
type Value = Option<Bytes>;

/// A read that is under way.
pub(crate) struct Reading {
    pub(crate) item: Item,
    floor: u64,
}

struct Write {
    author: usize,
    /// No two writes have the same, unless they delete.
    value: Value,
    expect: Option<u64>,
    /// The register's floor when it was made.
    floor: u64,
    confirmed: Option<u64>,
    refused: bool,
    /// Whether its author has since been told of a conflict.
    told: bool,
    /// Whether every copy of it has died.
    perished: bool,
}

#[derive(Default)]
struct Register {
    writes: Vec<Write>,
    /// The highest version that any answer has named.
    floor: u64,
    history: BTreeMap<u64, Value>,
    /// What reads have returned since [`Objects::forget_reads`].
    reads: Vec<(u64, Value)>,
}

#[derive(Default)]
pub(crate) struct Objects {
    one_branch: bool,
    /// Whether a peer has lost its copies, and with them the proof that versions were given out.
    amnesia: bool,
    registers: BTreeMap<Item, Register>,
    pub(crate) confirmed: u64,
    pub(crate) conflicts: u64,
}

fn name((group, object): Item) -> String {
    format!("{}/{object}", GROUPS[group])
}

impl Objects {
    pub(super) fn new(one_branch: bool) -> Self {
        Self { one_branch, ..Self::default() }
    }

    pub(crate) fn item(&self, group: &str, object: &str) -> Result<Item> {
        let known = OBJECTS.into_iter().find(|&known| known == object);
        Ok((group_index(group)?, known.context("it heard of an object that nobody named")?))
    }

    pub(crate) fn begin_read(&mut self, item: Item) -> Reading {
        Reading { item, floor: self.register(item).floor }
    }

    pub(crate) fn end_read(&mut self, read: Reading, version: u64, value: Value) -> Result<()> {
        let Reading { item, floor } = read;
        let fresh = version >= floor || !self.one_branch;
        ensure!(fresh, "a read of {} went back from version {floor} to {version}", name(item));
        self.observe(item, version, &value)?;
        self.register(item).reads.push((version, value));
        Ok(())
    }

    /// Returns the number of the write, and the value to write.
    pub(crate) fn begin_write(
        &mut self,
        item: Item,
        author: usize,
        deletes: bool,
        expect: Option<u64>,
    ) -> (usize, Value) {
        let Register { writes, floor, .. } = self.register(item);
        let number = writes.len();
        let value = (!deletes).then(|| Bytes::from(format!("{} {number}", name(item))));
        let (confirmed, refused, told, perished) = Default::default();
        let (floor, copy) = (*floor, value.clone());
        writes.push(Write { author, value, expect, floor, confirmed, refused, told, perished });
        (number, copy)
    }

    pub(crate) fn confirm(&mut self, item: Item, write: usize, version: u64) -> Result<()> {
        self.confirmed += 1;
        let (one_branch, name) = (self.one_branch, name(item));
        let writes = &mut self.register(item).writes;
        let taken = writes.iter().any(|other| other.confirmed == Some(version));
        let write = &mut writes[write];
        write.confirmed = Some(version);
        let expected = write.expect.is_none_or(|expect| version == expect + 1);
        ensure!(expected, "a write to {name} that expected {:?} made {version}", write.expect);
        if one_branch {
            ensure!(!taken, "version {version} of {name} was given out twice");
            ensure!(version > write.floor, "a write took {name} back to version {version}");
        }
        let value = write.value.clone();
        self.observe(item, version, &value)
    }

    pub(crate) fn refuse(&mut self, item: Item, write: usize, version: u64) -> Result<()> {
        let one_branch = self.one_branch;
        let Register { writes, history, .. } = self.register(item);
        let write = &mut writes[write];
        write.refused = true;
        let just = write.expect.is_some_and(|expect| expect != version);
        ensure!(just, "a write to {} was refused without cause", name(item));
        let applied = write.value.is_some() && history.values().any(|value| *value == write.value);
        let sound = version >= write.floor && !applied;
        ensure!(sound || !one_branch, "a write to {} was refused on an old state", name(item));
        Ok(())
    }

    /// Notes that a peer has seen a confirmed state.
    pub(crate) fn observe(&mut self, item: Item, version: u64, value: &Value) -> Result<()> {
        let (one_branch, name) = (self.one_branch, name(item));
        let Register { writes, floor, history, .. } = self.register(item);
        let made = |write: &Write| write.value == *value && !(write.refused && one_branch);
        let real = if version == 0 { value.is_none() } else { writes.iter().any(made) };
        ensure!(real, "version {version} of {name} is {value:?}, which no write made");
        *floor = version.max(*floor);
        let other = history.insert(version, value.clone()).filter(|other| other != value);
        if one_branch {
            ensure!(other.is_none(), "version {version} of {name} has two values");
            let again = value.is_some() && history.values().filter(|it| *it == value).count() > 1;
            ensure!(!again, "the write of {value:?} was applied twice");
        }
        Ok(())
    }

    pub(crate) fn conflict(&mut self, item: Item, author: usize) -> Result<()> {
        ensure!(!self.one_branch, "{} had a conflict, though no branch was due", name(item));
        self.conflicts += 1;
        let writes = self.register(item).writes.iter_mut();
        let told = writes.filter(|write| write.author == author).map(|write| write.told = true);
        ensure!(
            told.count() > 0,
            "it was told of a conflict on {}, which it never wrote",
            name(item)
        );
        Ok(())
    }

    /// A peer without a folder has gone. `copies` lists what the others hold of a group.
    pub(crate) fn bereave(&mut self, copies: impl Fn(&str) -> Vec<Object>) {
        self.amnesia = true;
        let copies = GROUPS.map(copies);
        for (&(group, object), register) in self.registers.iter_mut().filter(|_| !self.one_branch) {
            let copies = || copies[group].iter().filter(|copy| copy.name == object);
            for write in register.writes.iter_mut().filter(|write| write.confirmed.is_some()) {
                write.perished |= !copies().any(|copy| write.is_within(copy.version, &copy.value));
            }
        }
    }

    pub(crate) fn forget_reads(&mut self) {
        self.registers.values_mut().for_each(|register| register.reads.clear());
    }

    /// The latest reads must agree, and account for every confirmed write of a living author.
    pub(crate) fn check_settled(&self, lives: impl Fn(usize) -> bool) -> Result<()> {
        for (&item, Register { writes, reads, .. }) in &self.registers {
            let name = name(item);
            let (version, value) =
                reads.first().with_context(|| format!("{name} is unreadable"))?;
            ensure!(reads.iter().all(|read| *read == reads[0]), "peers disagree about {name}");
            let excused = |write: &&Write| write.told || write.perished || !lives(write.author);
            let mut kept = BTreeMap::new();
            for write in writes.iter().filter(|write| self.one_branch || !excused(write)) {
                let Some(confirmed) = write.confirmed else { continue };
                let lost = |author| format!("peer {author}'s version {confirmed} of {name}");
                let within = write.is_within(*version, value);
                ensure!(within, "{} is lost: {version} remains", lost(write.author));
                if let Some(rival) = kept.insert(confirmed, write.author).filter(|_| !self.amnesia)
                {
                    bail!("{} or {} lost without a word", lost(rival), lost(write.author));
                }
            }
        }
        Ok(())
    }

    /// A member's own copy must be what the latest reads returned.
    pub(crate) fn check_copy(&self, group: usize, copy: &[Object]) -> Result<()> {
        for (&item, register) in self.registers.iter().filter(|(item, _)| item.0 == group) {
            let held = copy.iter().find(|object| object.name == item.1);
            let held = held.map_or((0, None), |object| (object.version, object.value.clone()));
            ensure!(register.reads.first() == Some(&held), "its copy of {} is wrong", name(item));
        }
        Ok(())
    }

    fn register(&mut self, item: Item) -> &mut Register {
        self.registers.entry(item).or_default()
    }
}

impl Write {
    /// Whether this state is the write's own, or may have come after it.
    fn is_within(&self, version: u64, value: &Value) -> bool {
        self.confirmed < Some(version) || (self.confirmed == Some(version) && self.value == *value)
    }
}
