//! Telling the program once of each of its writes that has lost in a merge.

use palmier_overlay::{Id, Malformed};
use palmier_proto::{
    store as wire,
    store::{Ack, Record, message::Body},
};

use super::Requester;
use crate::store::{Conflict, Output, context::Context, copy::object_of, proof};

/// How many lost writes are remembered, so that a repeated notice is reported once.
const RECENT_CONFLICTS: usize = 4096;

impl Requester {
    pub(in crate::store) fn on_conflict(
        &mut self,
        cx: &mut Context,
        group: Id,
        wire::Conflict { name, loss, winner, provisional }: wire::Conflict,
    ) -> Result<(), Malformed> {
        let loss = loss.ok_or(Malformed("a conflict names no write"))?;
        let winner =
            winner.unwrap_or_else(|| Record { name: loss.object.clone(), ..Record::default() });
        if winner.name != loss.object || !proof::is_sound(cx.overlay, (group, &name), &winner) {
            return Err(Malformed("a conflict names a winner that could not be one"));
        }
        let key = (group, Ack { object: loss.object.clone(), dot: loss.dot });
        if let Some(&heard) = self.conflicts.get(&key) {
            if heard {
                cx.tell_root(group, Body::Ack(key.1));
            }
            return Ok(());
        }
        if self.conflicts.len() == RECENT_CONFLICTS {
            // It comes again, once the program has caught up.
            let Some(oldest) = self.conflicts.values().position(|&it| it) else { return Ok(()) };
            self.conflicts.shift_remove_index(oldest);
        }
        self.conflicts.insert(key, false);
        let queue = self.queues.get_mut(&group).filter(|queue| queue.is_writing(&loss.object));
        let cut = loss.cut
            || !cx.storage.takes_unsigned && !proof::is_proven(cx.overlay, (group, &name), &loss);
        let (winner, lost) = (object_of(&winner, provisional), loss.value.filter(|_| !cut));
        let conflict = Conflict { group, name: name.into(), winner, lost, cut };
        match queue {
            Some(queue) => queue.withheld.push(conflict),
            None => cx.emit(Output::Conflict(conflict)),
        }
        Ok(())
    }

    /// The program has heard of the oldest conflict on an object that it had not.
    pub(in crate::store) fn acknowledge(&mut self, cx: &mut Context, group: Id, object: &str) {
        for ((key, ack), heard) in &mut self.conflicts {
            if !*heard && *key == group && ack.object == object {
                *heard = true;
                return cx.tell_root(group, Body::Ack(ack.clone()));
            }
        }
    }
}
