//! The operations that wait for one group, and the batch of them that is on its way.

use std::collections::VecDeque;

use palmier_overlay::{Id, SharedTime, Time};
use palmier_proto::{
    store as wire,
    store::{Operation, Reply},
};

use crate::{
    Error, Outcome, Ticket,
    store::{Client, Conflict, Done, MAX_BATCH, Output, Owner, Request, context::Context, proof},
};

/// A batch takes further operations while it stays within this many bytes.
const BATCH_BYTES: usize = 64 * 1024;
/// One in so many routine saves of an entity is attested, since each costs a quarter more.
const SAVES_ATTESTED: u64 = 8;
/// What an operation counts for beside its data.
const OVERHEAD: usize = 256;

/// That of this peer's last signature.
#[derive(Default)]
pub(super) struct Serial(pub(super) u64);

impl Serial {
    pub(super) fn next(&mut self, now: SharedTime) -> u64 {
        self.0 = self.0.saturating_add(1).max(now.as_micros());
        self.0
    }
}

pub(super) struct Pending {
    pub(super) owner: Owner,
    pub(super) ticket: Ticket,
    pub(super) request: Request,
    pub(super) since: Time,
}

impl Pending {
    /// Whether it offers a confirmed write again.
    pub(super) fn is_restore(&self) -> bool {
        self.request.operation.restores != 0
    }

    /// Whether it comes with its signature, and must keep that.
    fn is_signed(&self) -> bool {
        self.is_restore() || proof::trade_of(&self.request.operation.signature).is_some()
    }

    pub(super) fn finish(self, cx: &mut Context, group: Id, result: Result<Outcome, Error>) {
        if self.is_restore() {
            return;
        }
        let (ticket, object) = (self.ticket, self.request.operation.object);
        cx.emit(Output::Done(self.owner.client(), Done { ticket, group, object, result }));
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) pending: VecDeque<Pending>,
    /// So many of them are on their way.
    pub(super) flying: usize,
    /// Conflicts on objects that the flight writes. The lost write may be that very one, and the
    /// program must hear that it was confirmed before it hears that it has lost.
    pub(super) withheld: Vec<Conflict>,
    /// The flight as it is sent.
    pub(super) request: wire::Request,
    /// A reply and its sender, while too few of the siblings that are known have attested it.
    pub(super) unproven: Option<(Id, Reply)>,
    /// The serial that the flight has been told to pass.
    pub(super) behind: u64,
}

impl Queue {
    /// Whether the flight reads what its writes are to amend.
    pub(super) fn reads_first(&self) -> bool {
        self.pending.iter().take(self.flying).any(|it| it.request.amends.is_some())
    }

    /// Signs the writes that are about to fly, and makes their request.
    pub(super) fn board(&mut self, cx: &Context, group: Id, serial: &mut Serial) -> wire::Request {
        let Some(Pending { owner, request: first, .. }) = self.pending.front() else {
            return wire::Request::default();
        };
        let (write, atomic, patience, client) =
            (first.write && !self.reads_first(), first.atomic, first.patience, owner.client());
        let name = if write { owner.name().into() } else { String::new() };
        let (now, others) = (cx.overlay.clock(), if atomic { self.flying as u32 - 1 } else { 0 });
        let mut operations = Vec::new();
        for (index, pending) in self.pending.iter_mut().take(self.flying).enumerate() {
            let (is_signed, request) = (pending.is_signed(), &mut pending.request);
            let Request { operation, lifetime, .. } = request;
            if write && !is_signed {
                if index == 0 || !atomic {
                    serial.next(now);
                }
                operation.expires = lifetime
                    .filter(|_| operation.value.is_some())
                    .map_or(0, |it| (now + it).as_micros());
                operation.signature.get_or_insert_default().durable =
                    cx.storage.is_durable() || cx.storage.others_keep;
                proof::sign(cx.overlay, group, operation, (serial.0, others));
            }
            operations.push(if request.write == write {
                request.operation.clone()
            } else {
                Request::get(&request.operation.object).operation
            });
        }
        let attested = match client {
            // No object remembers who has only handed in another's write.
            _ if operations.iter().any(|it| {
                it.signature.as_ref().is_some_and(|it| it.key != cx.overlay.key().encode())
            }) =>
            {
                false
            }
            Client::Cells | Client::Ledgers => false,
            Client::Saves => {
                operations.iter().any(|it| {
                    it.expect.is_none_or(|it| {
                        it.wrapping_add(u128::from(group) as u64).is_multiple_of(SAVES_ATTESTED)
                    })
                }) && cx.overlay.siblings(group).is_some()
            }
            _ => true,
        };
        let (client, patience, durable) = (client.into(), patience.into(), cx.storage.is_durable());
        wire::Request {
            client,
            write,
            atomic,
            operations,
            name,
            patience,
            durable,
            attested,
            ..wire::Request::default()
        }
    }

    pub(super) fn is_writing(&self, object: &str) -> bool {
        let mut flying = self.pending.iter().take(self.flying);
        flying.any(|it| it.request.write && it.request.operation.object == object)
    }
}

/// How many of the first operations go together: all of one kind, and at least one.
pub(super) fn batch_size(pending: &VecDeque<Pending>) -> usize {
    // A transaction, a listing and a write of a trade each go alone.
    let alone = |it: &Pending| {
        let Request { atomic, ref operation, .. } = it.request;
        let is_trade = proof::trade_of(&operation.signature).is_some();
        let signed = operation.signature.as_ref().filter(|_| it.is_signed());
        (atomic || operation.after.is_some() || is_trade)
            .then_some((it.ticket, signed.map(|it| it.serial)))
    };
    let kind = |it: &Pending| (it.request.write, it.request.patience, it.is_restore(), alone(it));
    let mut bytes = 0;
    let alike = pending.iter().take(MAX_BATCH).take_while(|next| {
        bytes += weight(&next.request.operation);
        (bytes <= BATCH_BYTES || next.request.atomic) && kind(next) == kind(&pending[0])
    });
    alike.count().max(1)
}

pub(super) fn weight(operation: &Operation) -> usize {
    let value = operation.value.as_ref().map_or(0, |value| value.len());
    OVERHEAD + operation.object.len() + value + operation.tag.len()
}
