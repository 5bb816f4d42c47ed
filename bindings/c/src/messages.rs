//! Groups, messages and questions.

use std::mem::MaybeUninit;

use palmier::{Delivery, Id, Question, Secret, Ticket};
use rmpv::Value;

use crate::{
    handles::{begin, call},
    status::{PALMIER_ERROR_ARGUMENT, PalmierStatus, Result},
    types::{
        self, PalmierBytes, PalmierEntity, PalmierId, PalmierRequest, PalmierTicket, PalmierWorld,
        Str, duration,
    },
};

/// `PALMIER_RELIABLE`, `PALMIER_ORDINARY`, or `PALMIER_LATEST + slot`.
pub type PalmierDelivery = u64;
/// The message arrives once and in its sender's order, or its loss is reported.
pub const PALMIER_RELIABLE: PalmierDelivery = 0;
/// The message arrives at most once, in any order.
pub const PALMIER_ORDINARY: PalmierDelivery = 1;
/// The same, and a newer message replaces it wherever it still waits. Add a `uint32_t` to this: only
/// messages with the same such slot replace each other.
pub const PALMIER_LATEST: PalmierDelivery = 0x1_0000_0000;

fn deliver(delivery: PalmierDelivery) -> Result<Delivery> {
    match delivery {
        PALMIER_RELIABLE => Ok(Delivery::Reliable),
        PALMIER_ORDINARY => Ok(Delivery::Ordinary),
        _ => u32::try_from(delivery.wrapping_sub(PALMIER_LATEST))
            .map(Delivery::Latest)
            .map_err(|_| PALMIER_ERROR_ARGUMENT.because(format_args!("{delivery} is no delivery"))),
    }
}

fn ask(name: Str, timeout_ms: u32) -> Result<Question<Value, Value>> {
    let question = Question::new(name.get("question")?);
    Ok(duration(timeout_ms.into()).into_iter().fold(question, Question::timeout))
}

/// Joins a group, to get its messages and objects. It ends in `PALMIER_OUTCOME_SUBSCRIBED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_subscribe(
    world: PalmierWorld,
    group: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.subscribe(group.get("group")?)?))
}

/// Subscribes, and shows the other visitors `avatar`. Entering again changes that.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_enter_region(
    world: PalmierWorld,
    group: Str,
    avatar: PalmierBytes,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.enter_region(group.get("group")?, avatar.copy("avatar")?)?))
}

/// Leaves a group or a region.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_unsubscribe(world: PalmierWorld, group: Str) -> PalmierStatus {
    call(world, |peer| Ok(peer.unsubscribe(group.get("group")?)))
}

/// Makes a group private for this peer's later calls, or public again if `secret` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_secret(
    world: PalmierWorld,
    group: Str,
    secret: Str,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.set_secret(
            group.get("group")?,
            secret.optional("secret")?.map(Secret::new).as_ref(),
        )?)
    })
}

/// Sends bytes to all other members of a group. It needs no subscription.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_publish(
    world: PalmierWorld,
    group: Str,
    data: PalmierBytes,
    delivery: PalmierDelivery,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.publish(group.get("group")?, data.copy("data")?, deliver(delivery)?)?)
    })
}

/// Sends bytes to one peer, which gets `PALMIER_EVENT_DIRECT`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_send(
    world: PalmierWorld,
    to: PalmierId,
    data: PalmierBytes,
    delivery: PalmierDelivery,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.send(to.into(), data.copy("data")?, deliver(delivery)?)?))
}

/// Sends bytes to the owner of an entity in view, which gets `PALMIER_EVENT_TOLD`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_tell(
    world: PalmierWorld,
    entity: PalmierEntity,
    data: PalmierBytes,
    delivery: PalmierDelivery,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.tell(types::entity(entity), data.copy("data")?, deliver(delivery)?)?)
    })
}

/// Asks the owner of an entity a question that counts once. `data` is MessagePack, and a timeout of 0
/// is 15 s. It ends in `PALMIER_OUTCOME_ANSWERED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_ask(
    world: PalmierWorld,
    entity: PalmierEntity,
    question: Str,
    data: PalmierBytes,
    timeout_ms: u32,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        Ok(peer.ask(types::entity(entity), &ask(question, timeout_ms)?, &data.value("data")?)?)
    })
}

/// Asks a peer in the way of `palmier_ask`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_ask_peer(
    world: PalmierWorld,
    to: PalmierId,
    question: Str,
    data: PalmierBytes,
    timeout_ms: u32,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        Ok(peer.ask(Id::from(to), &ask(question, timeout_ms)?, &data.value("data")?)?)
    })
}

/// Repeats a request that has ended in `PALMIER_ERROR_UNANSWERED`, which never doubles its effect.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_ask_again(
    world: PalmierWorld,
    unanswered: PalmierTicket,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.ask_again(Ticket::from_bits(unanswered))?))
}

/// Answers a request with MessagePack, within two minutes. Change its entity first, so that both are
/// saved together.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_answer(
    world: PalmierWorld,
    request: PalmierRequest,
    answer: PalmierBytes,
) -> PalmierStatus {
    call(world, |peer| {
        let answer = answer.value("answer")?;
        peer.settle(request, |it| {
            peer.answer(&Question::<Value, _>::new(&it.question), it, &answer)
        })
    })
}

/// Refuses a request, which ends in `PALMIER_ERROR_REFUSED` with this reason.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_refuse(
    world: PalmierWorld,
    request: PalmierRequest,
    reason: Str,
) -> PalmierStatus {
    call(world, |peer| {
        let reason = reason.get("reason")?;
        peer.settle(request, |it| peer.refuse(it, reason))
    })
}

/// Drops a peer's messages, events, entities and writes.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_ban(world: PalmierWorld, banned: PalmierId) -> PalmierStatus {
    call(world, |peer| Ok(peer.ban(banned.into())?))
}

/// Lifts a ban.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_pardon(world: PalmierWorld, banned: PalmierId) -> PalmierStatus {
    call(world, |peer| Ok(peer.pardon(banned.into())))
}
