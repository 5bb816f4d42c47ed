//! Finds out what became of the confirmed writes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use palmier::{Bytes, Error, Id, Outcome, Ticket};

use super::{Phase, Run, SLICE, Testbed};
use crate::{
    console::note,
    game::group_name,
    measure::{Item, Tally},
};

/// How long the final reads may take, with all their retries.
const PATIENCE: Duration = Duration::from_secs(60);
/// The copies of a group are within this many places of its key on the ring.
const NEIGHBOURS: usize = 8;

/// The final reads.
#[derive(Default)]
pub(super) struct Audit {
    unread: Vec<Item>,
    asked: BTreeMap<(usize, Ticket), Item>,
    read: BTreeMap<Item, (u64, Option<Bytes>)>,
}

impl Audit {
    pub(super) fn awaits(&self, reader: usize, ticket: Ticket) -> bool {
        self.asked.contains_key(&(reader, ticket))
    }

    pub(super) fn answer(&mut self, reader: usize, ticket: Ticket, result: Result<Outcome, Error>) {
        let Some(item) = self.asked.remove(&(reader, ticket)) else { return };
        if let Ok(Outcome::Read { value, version, .. }) = result {
            self.read.insert(item, (version, value));
        } else {
            self.unread.push(item);
        }
    }

    fn open(&self) -> usize {
        self.unread.len() + self.asked.len()
    }
}

impl<S: Testbed> Run<'_, S> {
    /// Reads every object that was written, and counts the lost writes unless a signal comes first.
    pub(super) fn audit_objects(&mut self, tally: &mut Tally) -> Result<()> {
        self.enter(Phase::Audit);
        self.testbed.lose(0.0);
        // A write that is confirmed from here on may be newer than what is read.
        let writes = std::mem::take(&mut self.meter.writes);
        self.audit.unread = writes.items().collect();
        let readers: Vec<usize> = self.cast.ring.values().copied().collect();
        let mut readers = readers.into_iter().cycle();
        while self.audit.open() > 0 && self.testbed.now() < self.since + PATIENCE {
            if self.interrupt.is_raised() {
                return Ok(());
            }
            for item in std::mem::take(&mut self.audit.unread) {
                let asked = readers.next().and_then(|reader| {
                    let world = self.cast.get(reader)?.player.world();
                    Some((reader, world.get(&group_name(item.0), &item.1).ok()?))
                });
                match asked {
                    Some(asked) => drop(self.audit.asked.insert(asked, item)),
                    None => self.audit.unread.push(item),
                }
            }
            self.pass(self.testbed.now() + SLICE)?;
        }
        if self.audit.open() > 0 {
            let unread = self.audit.open();
            note(format!("{unread} objects could not be read; their writes count as lost"));
        }
        writes.judge(&self.audit.read, tally);
        Ok(())
    }

    /// Looks through the survivors of a crash for the confirmed writes: of the groups rooted near
    /// one `victim`, or else of all.
    pub(super) fn survey_copies(&mut self, victim: Option<Id>) {
        let near = |key: Id| {
            let (after, before) = (self.cast.around(key), self.cast.around(key).rev());
            before.zip(after).take(NEIGHBOURS).flat_map(<[_; 2]>::from)
        };
        let reach = victim.and_then(|id| Some((id, near(id).map(|seat| seat.id.rank(id)).max()?)));
        for (&group, &key) in &self.meter.keys {
            if reach.is_some_and(|(victim, reach)| key.rank(victim) > reach) {
                continue;
            }
            // The key's neighbours nearly always end the search before it comes to the rest.
            let holders = near(key).chain(self.cast.iter());
            let name = group_name(group);
            let copies = holders.flat_map(|seat| seat.player.world().objects(&name));
            self.meter.writes.survey(group, copies.map(|object| (object.name, object.version)));
        }
    }
}
