//! libp2p's `/quic-v1`, on quinn directly, because the stock transport turns datagrams off.

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::hmac;
use libp2p::{PeerId, core::transport::PortUse, identity::Keypair, tls};
use quinn::{
    AckFrequencyConfig, AsyncUdpSocket, ClientConfig, Connecting, Endpoint, EndpointConfig,
    Runtime, ServerConfig, TransportConfig,
    crypto::{
        CryptoError, HmacKey,
        rustls::{QuicClientConfig, QuicServerConfig},
    },
    rustls::{client::Resumption, pki_types::CertificateDer},
    udp::Transmit,
};
use quinn_proto::RandomConnectionIdGenerator;

use super::{
    acks::DelayedAcks, address::TransportKind, listen::bind, nat::pacing, tasks::Spawner,
    window::FlooredCubic,
};
use crate::driver::quic_model::{
    ACK_EVERY, DATAGRAM_SEND_BUFFER, IDLE_TIMEOUT, KEEP_ALIVE, SEND_WINDOW,
};

/// Sets how soon a lost handshake packet is repeated: after three times this.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(120);
const DATAGRAM_RECEIVE_BUFFER: usize = 256 << 10;
const RECEIVE_WINDOW: u32 = 1 << 20;
const MAX_STREAMS: u32 = 16;
/// Every packet carries a connection id, and this many bytes tell a peer's connections apart.
const CONNECTION_ID: usize = 4;

struct Port {
    local: SocketAddr,
    socket: Arc<dyn AsyncUdpSocket>,
    endpoint: Endpoint,
}

pub(super) struct Quic {
    ports: Vec<Port>,
    config: EndpointConfig,
    client: ClientConfig,
    server: ServerConfig,
    runtime: Arc<Spawner>,
}

impl Quic {
    pub(super) fn new(key: &Keypair, spawner: Spawner) -> io::Result<Self> {
        let (client, server) = tls_configs(key).map_err(io::Error::other)?;
        let (config, runtime) = (endpoint_config(key), Arc::new(spawner));
        Ok(Self { ports: Vec::new(), config, client, server, runtime })
    }

    /// Takes a bound socket, and returns what accepts there.
    pub(super) fn listen(&mut self, socket: UdpSocket) -> io::Result<Endpoint> {
        let port = self.port(socket, Some(self.server.clone()))?;
        Ok(self.ports.push_mut(port).endpoint.clone())
    }

    /// Sends a byte from the socket that would dial `destination`. No QUIC endpoint answers that.
    pub(super) fn open_nat(&mut self, destination: SocketAddr) -> io::Result<()> {
        let (ecn, segment_size, src_ip) = Default::default();
        let byte = Transmit { destination, contents: &[0], ecn, segment_size, src_ip };
        self.port_towards(destination)?.socket.try_send(&byte)
    }

    pub(super) fn connect(
        &mut self,
        remote: SocketAddr,
        port_use: PortUse,
    ) -> io::Result<Connecting> {
        let endpoint = match port_use {
            PortUse::Reuse => self.port_towards(remote)?.endpoint.clone(),
            // The socket closes after its one connection.
            PortUse::New => self.new_port(remote)?.endpoint,
        };
        // The certificate proves a peer id. The server name is not looked at.
        endpoint.connect_with(self.client.clone(), remote, "l").map_err(io::Error::other)
    }

    /// A listening socket where one can reach `remote`, so that a NAT sees one port.
    fn port_towards(&mut self, remote: SocketAddr) -> io::Result<&Port> {
        let reaches = |Port { local, .. }: &Port| {
            let (ip, loopback) = (local.ip(), remote.ip().is_loopback());
            ip.is_ipv4() == remote.is_ipv4()
                && (ip.is_unspecified() || ip.is_loopback() == loopback)
        };
        match self.ports.iter().position(reaches) {
            Some(index) => Ok(&self.ports[index]),
            None => {
                let new = self.new_port(remote)?;
                Ok(self.ports.push_mut(new))
            }
        }
    }

    /// A socket that only dials.
    fn new_port(&self, remote: SocketAddr) -> io::Result<Port> {
        let ip: IpAddr = match (remote.is_ipv4(), remote.ip().is_loopback()) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        self.port(bind(TransportKind::Quic.at(SocketAddr::new(ip, 0)))?.into(), None)
    }

    fn port(&self, socket: UdpSocket, server: Option<ServerConfig>) -> io::Result<Port> {
        let (local, socket) = (socket.local_addr()?, self.runtime.wrap_udp_socket(socket)?);
        let (config, runtime) = (self.config.clone(), self.runtime.clone());
        let endpoint = Endpoint::new_with_abstract_socket(config, server, socket.clone(), runtime)?;
        Ok(Port { local, socket, endpoint })
    }
}

/// Makes room for circuits. Not every connection has it, since room for streams takes memory.
pub(super) fn raise_limits(connection: &quinn::Connection) {
    connection.set_max_concurrent_bi_streams((pacing::MAX_STREAMS as u32).into());
    // A circuit that waits for the relay's budget must not hold up the connection.
    connection.set_receive_window((8 * RECEIVE_WINDOW).into());
}

/// The peer that a connection's certificate proves.
pub(super) fn peer_of(connection: &quinn::Connection) -> io::Result<PeerId> {
    let chain = connection.peer_identity();
    let certificate = chain
        .as_ref()
        .and_then(|chain| chain.downcast_ref::<Vec<CertificateDer<'static>>>()?.first())
        .ok_or_else(|| io::Error::other("it showed no certificate"))?;
    Ok(tls::certificate::parse(certificate).map_err(io::Error::other)?.peer_id())
}

fn tls_configs(
    key: &Keypair,
) -> Result<(ClientConfig, ServerConfig), Box<dyn Error + Send + Sync>> {
    // Every peer has the same server name, so sessions cannot be resumed.
    let mut client = super::tls::client_config(key)?;
    client.resumption = Resumption::disabled();
    let mut server = tls::make_server_config(key)?;
    server.send_tls13_tickets = 0;

    let client = DelayedAcks(Arc::new(QuicClientConfig::try_from(client)?));
    let mut client = ClientConfig::new(Arc::new(client));
    client.transport_config(transport_config(Some(KEEP_ALIVE)));
    let server = DelayedAcks(Arc::new(QuicServerConfig::try_from(server)?));
    let mut server = ServerConfig::with_crypto(Arc::new(server));
    server.transport_config(transport_config(None)).validation_token.sent(0);
    Ok((client, server))
}

fn transport_config(keep_alive: Option<Duration>) -> Arc<TransportConfig> {
    let mut acknowledgements = AckFrequencyConfig::default();
    acknowledgements.ack_eliciting_threshold((ACK_EVERY as u32 - 1).into());
    acknowledgements.reordering_threshold(1u32.into());
    let mut config = TransportConfig::default();
    config
        .keep_alive_interval(keep_alive)
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .ack_frequency_config(Some(acknowledgements))
        .congestion_controller_factory(Arc::new(FlooredCubic))
        .initial_rtt(FIRST_ROUND_TRIP)
        // Nearly all packets are small, so probes for larger ones would cost more than they save.
        .mtu_discovery_config(None)
        .datagram_send_buffer_size(DATAGRAM_SEND_BUFFER)
        .datagram_receive_buffer_size(Some(DATAGRAM_RECEIVE_BUFFER))
        .send_window(SEND_WINDOW.into())
        .receive_window(RECEIVE_WINDOW.into())
        .stream_receive_window((RECEIVE_WINDOW / 2).into())
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(0u32.into())
        .allow_spin(false);
    Arc::new(config)
}

/// The reset key follows from the identity, so a restarted peer can end its former connections.
fn endpoint_config(key: &Keypair) -> EndpointConfig {
    let secret = key.derive_secret(b"palmier stateless reset");
    let key = secret.map(|secret| Arc::new(ResetKey(hmac::Key::new(hmac::HMAC_SHA256, &secret))));
    let mut config = key.map(|key| EndpointConfig::new(key)).unwrap_or_default();
    config
        .supported_versions(vec![1])
        .cid_generator(|| Box::new(RandomConnectionIdGenerator::new(CONNECTION_ID)));
    config
}

/// quinn takes the bare key only while no crate in the build turns on its `ring` feature.
struct ResetKey(hmac::Key);

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(hmac::sign(&self.0, data).as_ref());
    }

    fn signature_len(&self) -> usize {
        self.0.algorithm().digest_algorithm().output_len()
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        hmac::verify(&self.0, data, signature).map_err(|_| CryptoError)
    }
}
