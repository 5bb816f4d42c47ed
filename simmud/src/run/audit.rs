//! Finds out what became of the confirmed writes.

use std::{collections::BTreeMap, iter::Cycle, vec};

use palmier::{Bytes, Error, Id, Outcome, Ticket};

use super::{participant::Participant, roster::Roster};
use crate::{
    game::{Meter, group_name},
    measure::{Item, Tally, Writes},
};

/// The copies of a group are within this many places of its key on the ring.
const NEIGHBOURS: usize = 8;

/// Reads every object that was written, at the end of a run.
pub(super) struct Audit {
    writes: Writes,
    /// The peers take turns.
    readers: Cycle<vec::IntoIter<usize>>,
    unread: Vec<Item>,
    asked: BTreeMap<(usize, Ticket), Item>,
    read: BTreeMap<Item, (u64, Option<Bytes>)>,
}

impl Audit {
    pub(super) fn new(writes: Writes, roster: &Roster) -> Self {
        let readers: Vec<_> = roster.honest().map(Participant::index).collect();
        let (readers, unread) = (readers.into_iter().cycle(), writes.items().collect());
        Self { writes, readers, unread, asked: BTreeMap::new(), read: BTreeMap::new() }
    }

    /// Starts the reads that have yet to begin, or have failed.
    pub(super) fn ask(&mut self, roster: &Roster) {
        for item in std::mem::take(&mut self.unread) {
            let asked = self.readers.next().and_then(|reader| {
                let ticket = roster.get(reader)?.world().get(&group_name(item.0), &item.1);
                Some((reader, ticket.ok()?))
            });
            match asked {
                Some(asked) => drop(self.asked.insert(asked, item)),
                None => self.unread.push(item),
            }
        }
    }

    /// Takes the end of any request.
    pub(super) fn answer(
        &mut self,
        reader: usize,
        ticket: Ticket,
        result: &Result<Outcome, Error>,
    ) {
        let Some(item) = self.asked.remove(&(reader, ticket)) else { return };
        if let Ok(Outcome::Read { value, version, .. }) = result {
            self.read.insert(item, (*version, value.clone()));
        } else {
            self.unread.push(item);
        }
    }

    /// How many objects have not been read.
    pub(super) fn open(&self) -> usize {
        self.unread.len() + self.asked.len()
    }

    /// Counts the lost writes, and with them those of the objects that have not been read.
    pub(super) fn judge(&self, tally: &mut Tally) {
        self.writes.judge(&self.read, tally);
    }
}

/// Looks through the survivors of a crash for the confirmed writes: of the groups rooted near one
/// `victim`, or else of all.
pub(super) fn survey_copies(victim: Option<Id>, roster: &Roster, meter: &mut Meter) {
    let near = |key: Id| {
        let (after, before) = (roster.around(key), roster.around(key).rev());
        before.zip(after).take(NEIGHBOURS).flat_map(<[_; 2]>::from)
    };
    let reach = victim.and_then(|id| Some((id, near(id).map(|peer| peer.id().rank(id)).max()?)));
    for (&group, &key) in &meter.keys {
        if reach.is_some_and(|(victim, reach)| key.rank(victim) > reach) {
            continue;
        }
        // The key's neighbours nearly always end the search before it comes to the rest.
        let holders = near(key).chain(roster.iter()).filter(|peer| !peer.is_rogue());
        let name = group_name(group);
        let copies = holders.flat_map(|peer| peer.world().objects(&name));
        meter.writes.survey(group, copies.map(|object| (object.name, object.version)));
    }
}

#[cfg(test)]
mod tests {
    use palmier::Event;

    use super::*;
    use crate::{
        measure::{Count, Write},
        run::{
            Faults,
            fixture::{pass, plan, seconds, world},
        },
    };

    #[test]
    fn a_write_is_lost_unless_it_is_read_back() {
        let (mut testbed, roster, _) = world(&plan(3, Faults::default()));
        roster.get(0).unwrap().world().put(&group_name(0), "kept", "a", None).unwrap();
        pass(&mut testbed, seconds(10));
        let mut writes = Writes::default();
        for name in ["kept", "gone"] {
            writes.confirm((0, name.into()), Write::new(0, 1, "a".into(), true));
        }
        let lost = |audit: &Audit| {
            let mut tally = Tally::default();
            audit.judge(&mut tally);
            (audit.open(), tally.get(Count::WritesLost))
        };
        let mut audit = Audit::new(writes, &roster);
        audit.ask(&roster);
        assert_eq!(lost(&audit), (2, Some(2)));
        pass(&mut testbed, seconds(10));
        for peer in roster.iter() {
            while let Some(event) = peer.world().poll() {
                if let Event::Done { ticket, result, .. } = event {
                    audit.answer(peer.index(), ticket, &result);
                }
            }
        }
        assert_eq!(lost(&audit), (0, Some(1)));
    }
}
