//! Where the overlay meets the layer above.

use bytes::Bytes;

use crate::{Forwarding, Id, Malformed, Notice, Overlay, Routed, Time, Watch};

/// A protocol that runs on the overlay. Like the overlay, it must be free of IO, clocks and
/// ambient randomness: [`Overlay::now`] and [`Overlay::random`] stand in for those.
///
/// Its methods run while the node is locked, so they must be quick. One that uses the node's
/// [`Handle`](crate::Handle) panics. A direct message that is [`Malformed`] counts against its
/// sender, which is cut off for a minute after about 200 of them in a burst.
pub trait Application: Send + 'static {
    /// A message has come straight from `from`, whom the connection authenticates.
    fn on_direct(
        &mut self,
        _: &mut Overlay,
        _from: Id,
        _protocol: u32,
        _payload: Bytes,
    ) -> Result<(), Malformed> {
        Ok(())
    }

    /// A message has come by multicast. Nothing proves that the LAN peer `from` has sent it.
    fn on_multicast(
        &mut self,
        _: &mut Overlay,
        _from: Id,
        _protocol: u32,
        _payload: Bytes,
    ) -> Result<(), Malformed> {
        Ok(())
    }

    /// Another peer's routed message is passing through.
    fn on_forward(&mut self, _: &mut Overlay, _: &Routed) -> Result<Forwarding, Malformed> {
        Ok(Forwarding::Forward)
    }

    /// A routed message has arrived, because this peer owns its key or it is
    /// [personal](Routed::personal).
    fn on_deliver(&mut self, overlay: &mut Overlay, message: Routed) -> Result<(), Malformed>;

    /// Something has happened to this peer, the ring or a link.
    fn on_notice(&mut self, _: &mut Overlay, _: &Notice) {}

    /// When [`Application::on_deadline`] is next due.
    fn deadline(&self) -> Time {
        Time::NEVER
    }

    /// The deadline has come.
    fn on_deadline(&mut self, _: &mut Overlay) {}

    /// Lists the peers whose links must stay open. Asked once a second.
    fn neighbours(&self, _: &mut Vec<(Id, Watch)>) {}

    /// Whether a graceful leave should wait a little longer.
    fn is_busy(&self, _: &Overlay) -> bool {
        false
    }

    /// Whether there is something for the program to read, so that it should be woken. An
    /// application that keeps events for the program must say so here.
    fn has_events(&self) -> bool {
        false
    }
}
