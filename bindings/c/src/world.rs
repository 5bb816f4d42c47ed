//! Polling a peer, asking about it, and ending it.

use std::{
    mem::MaybeUninit,
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures::StreamExt;
use palmier::{Event, PortMapping, World};

use crate::{
    arena::lend,
    event::PalmierEvent,
    handles::{self, Peer, call, query},
    leaving,
    status::{PALMIER_EMPTY, PalmierStatus, Result, give, guard},
    types::{PalmierId, PalmierText, PalmierWorld},
};

/// A world wakes only one waiting thread, so each looks for itself this often.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

struct Bell(SyncSender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = self.0.try_send(());
    }
}

fn describe(peer: &Peer, event: Option<Event>) -> Result<Option<PalmierEvent>> {
    event.map(|event| lend!(|arena| PalmierEvent::new(&event, peer, arena))).transpose()
}

/// It holds the world only while it looks, so that another thread can close that.
#[expect(clippy::disallowed_methods, reason = "the caller waits by the real clock")]
fn wait(world: PalmierWorld, timeout: Duration) -> Result<Option<PalmierEvent>> {
    let (began, (bell, rung)) = (Instant::now(), sync_channel(1));
    let waker = Waker::from(Arc::new(Bell(bell)));
    loop {
        let event = handles::with(world, |peer| {
            let mut events: &World = peer;
            match events.poll_next_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(None) => Err(palmier::Error::Stopped.into()),
                Poll::Ready(event) => describe(peer, event),
                Poll::Pending => Ok(None),
            }
        })?;
        let left = timeout.saturating_sub(began.elapsed());
        if event.is_some() || left.is_zero() {
            return Ok(event);
        }
        _ = rung.recv_timeout(left.min(LOOK_AGAIN));
    }
}

/// Takes the next event, and gives `PALMIER_EMPTY` if none comes within the timeout. A game passes 0,
/// which never waits. After `PALMIER_EVENT_STOPPED`, waiting gives `PALMIER_ERROR_STOPPED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_poll(
    world: PalmierWorld,
    timeout_ms: u32,
    event: Option<&mut MaybeUninit<PalmierEvent>>,
) -> PalmierStatus {
    give(event, || {
        let event = match timeout_ms {
            0 => handles::with(world, |peer| describe(peer, peer.poll())),
            _ => wait(world, Duration::from_millis(timeout_ms.into())),
        };
        event?.ok_or_else(|| PALMIER_EMPTY.because("no event waits"))
    })
}

/// Leaves gracefully unless the peer has stopped, and frees it. That blocks for a few round trips, and
/// for 30 s at most. Calls that other threads make from now on give `PALMIER_ERROR_HANDLE`.
///
/// It gives `PALMIER_ERROR_UNSAVED` in place of a `PALMIER_EVENT_UNSAVED` that you have not polled, unless
/// the world has simply ended with this peer. The handle is closed all the same.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_close(world: PalmierWorld) -> PalmierStatus {
    guard(|| handles::close(world))
}

/// Begins to leave gracefully, without blocking. Poll until `PALMIER_EVENT_STOPPED` to learn how the
/// last requests have ended, and then close the world.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_leave(world: PalmierWorld) -> PalmierStatus {
    call(world, |peer| Ok(peer.leave()))
}

/// The same, but it blocks like `palmier_close` until the peer has stopped. Its last events can then be
/// polled without waiting.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_leave_and_wait(world: PalmierWorld) -> PalmierStatus {
    call(world, |peer| Ok(leaving::leave_and_wait(peer)))
}

/// Stops without a word to anyone, as a crash would. The world must still be closed.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_halt(world: PalmierWorld) -> PalmierStatus {
    call(world, |peer| Ok(peer.halt()))
}

/// This peer's id.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_id(
    world: PalmierWorld,
    id: Option<&mut MaybeUninit<PalmierId>>,
) -> PalmierStatus {
    query(world, id, |peer| Ok(peer.id().into()))
}

/// This player's key as text, for `PalmierOptions.identity`. Keep it secret.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_identity(
    world: PalmierWorld,
    identity: Option<&mut MaybeUninit<PalmierText>>,
) -> PalmierStatus {
    query(world, identity, |peer| {
        lend!(|arena| arena.text(&peer.identity().map(|it| it.export()).unwrap_or_default()))
    })
}

/// The time that all peers share, in microseconds. It is 0 until this peer has joined.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_clock(
    world: PalmierWorld,
    microseconds: Option<&mut MaybeUninit<u64>>,
) -> PalmierStatus {
    query(world, microseconds, |peer| Ok(peer.clock().as_micros()))
}

/// The addresses at which others can reach this peer, as a list for `PalmierOptions.bootstrap`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_addresses(
    world: PalmierWorld,
    addresses: Option<&mut MaybeUninit<PalmierText>>,
) -> PalmierStatus {
    query(world, addresses, |peer| lend!(|arena| arena.text(&peer.addresses().join(" "))))
}

/// The text that takes a friend into this world, secret included. It gives `PALMIER_EMPTY` until this
/// peer has joined and, with `upnp`, the router has answered.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_invitation(
    world: PalmierWorld,
    invitation: Option<&mut MaybeUninit<PalmierText>>,
) -> PalmierStatus {
    query(world, invitation, |peer| {
        let invitation = peer.invitation().ok_or_else(|| PALMIER_EMPTY.because("none yet"))?;
        lend!(|arena| arena.text(&invitation.to_string()))
    })
}

/// What has come of `PalmierOptions.upnp`.
#[repr(u32)]
pub enum PalmierMappingState {
    /// It was not asked for.
    PALMIER_MAPPING_OFF,
    /// The router has not answered yet.
    PALMIER_MAPPING_ASKING,
    /// Others can reach this peer.
    PALMIER_MAPPING_FORWARDED,
    /// There is no mapping. The peer keeps asking.
    PALMIER_MAPPING_FAILED,
}

/// The router's last word.
#[repr(C)]
pub struct PalmierMapping {
    state: PalmierMappingState,
    /// The outer address if it is forwarded, and the reason if it has failed.
    text: PalmierText,
}

/// Whether the router forwards this peer's port.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_port_mapping(
    world: PalmierWorld,
    mapping: Option<&mut MaybeUninit<PalmierMapping>>,
) -> PalmierStatus {
    use PalmierMappingState::*;
    query(world, mapping, |peer| {
        let (state, text) = match peer.port_mapping() {
            PortMapping::Asking => (PALMIER_MAPPING_ASKING, String::new()),
            PortMapping::Forwarded(address) => (PALMIER_MAPPING_FORWARDED, address.to_string()),
            PortMapping::Failed(reason) => (PALMIER_MAPPING_FAILED, reason),
            _ => (PALMIER_MAPPING_OFF, String::new()),
        };
        lend!(|arena| PalmierMapping { state, text: arena.text(&text) })
    })
}
