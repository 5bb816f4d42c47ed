//! Letting QUIC's acknowledgements wait for the next update.
//!
//! At the pace of a game nearly every packet is acknowledged in a packet of its own, because QUIC
//! waits only 25 ms for one to share. quinn has no setting for that, but it asks for whatever
//! delay the other side announces as its least. So each side announces a longer one.
//!
//! Every fourth packet, and any after a gap, is still acknowledged at once. The price is that the
//! very last packet before a silence is repeated that much later if it is lost.

use std::sync::Arc;

use quinn::{
    ConnectError, ConnectionId, Side, VarInt,
    crypto::{ClientConfig, Keys, ServerConfig, Session, UnsupportedVersion},
};
use quinn_proto::{coding::Codec, transport_parameters::TransportParameters};

use crate::driver::quic_model::ACK_DELAY;

/// Transport parameters from RFC 9000 and the draft on acknowledgement frequency.
const MAX_ACK_DELAY: VarInt = VarInt::from_u32(0x0b);
const MIN_ACK_DELAY: VarInt = VarInt::from_u32(0xff04_de1b);

/// A TLS configuration whose handshakes announce the longer delay.
pub(super) struct DelayedAcks<T>(pub(super) Arc<T>);

impl<T: ClientConfig> ClientConfig for DelayedAcks<T> {
    fn start_session(
        self: Arc<Self>,
        version: u32,
        server_name: &str,
        own: &TransportParameters,
    ) -> Result<Box<dyn Session>, ConnectError> {
        let parameters = announce(own, Side::Client).unwrap_or(*own);
        self.0.clone().start_session(version, server_name, &parameters)
    }
}

impl<T: ServerConfig> ServerConfig for DelayedAcks<T> {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.0.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.0.retry_tag(version, id, packet)
    }

    fn start_session(self: Arc<Self>, version: u32, own: &TransportParameters) -> Box<dyn Session> {
        self.0.clone().start_session(version, &announce(own, Side::Server).unwrap_or(*own))
    }
}

/// The fields are private, so they are changed in their wire form: id, length and value.
fn announce(parameters: &TransportParameters, side: Side) -> Option<TransportParameters> {
    let (mut old, mut new) = (Vec::new(), Vec::new());
    parameters.write(&mut old);
    let mut rest = &old[..];
    while !rest.is_empty() {
        let (id, length) = (VarInt::decode(&mut rest).ok()?, VarInt::decode(&mut rest).ok()?);
        let value = rest.split_off(..usize::try_from(length.into_inner()).ok()?)?;
        if id != MAX_ACK_DELAY && id != MIN_ACK_DELAY {
            write(&mut new, id, value);
        }
    }
    let (millis, micros) = (ACK_DELAY.as_millis() as u32, ACK_DELAY.as_micros() as u32);
    for (id, number) in [(MAX_ACK_DELAY, millis), (MIN_ACK_DELAY, micros)] {
        let mut value = Vec::new();
        VarInt::from_u32(number).encode(&mut value);
        write(&mut new, id, &value);
    }
    TransportParameters::read(!side, &mut &new[..]).ok()
}

fn write(parameters: &mut Vec<u8>, id: VarInt, value: &[u8]) {
    id.encode(parameters);
    VarInt::from_u32(value.len() as u32).encode(parameters);
    parameters.extend_from_slice(value);
}
