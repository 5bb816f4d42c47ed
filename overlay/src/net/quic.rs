//! libp2p's `/quic-v1`, on quinn directly, because the stock transport turns datagrams off.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use aws_lc_rs::hmac;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, SelectAll},
};
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::{
        muxing::StreamMuxerBox,
        transport::{DialOpts, ListenerId, PortUse, TransportEvent},
    },
    tls,
};
use quinn::{
    AckFrequencyConfig, AsyncUdpSocket, ClientConfig, Connecting, Endpoint, EndpointConfig,
    Incoming, Runtime, ServerConfig, TransportConfig,
    crypto::{
        CryptoError, HmacKey,
        rustls::{QuicClientConfig, QuicServerConfig},
    },
    rustls::{client::Resumption, pki_types::CertificateDer},
    udp::Transmit,
};
use quinn_proto::RandomConnectionIdGenerator;

use super::{
    Identity,
    acks::Patient,
    address::{Carrier, Route},
    listen::bind_udp,
    muxer::Muxer,
    nat::pacing,
    tasks::Spawner,
    transport::{Path, Secured},
    window::Floored,
};
use crate::quic_model::{ACK_EVERY, IDLE_TIMEOUT, KEEP_ALIVE, SEND_WINDOW};

/// Sets how soon a lost handshake packet is repeated: after three times this.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(120);
/// Small, so that updates wait in the core, where a newer one can replace them.
const DATAGRAM_SEND_BUFFER: usize = 16 << 10;
const DATAGRAM_RECEIVE_BUFFER: usize = 256 << 10;
const RECEIVE_WINDOW: u32 = 1 << 20;
const MAX_STREAMS: u32 = 16;
/// Every packet carries a connection id, and this many bytes tell a peer's connections apart.
const CONNECTION_ID: usize = 4;

pub(super) struct Quic {
    ports: Vec<Port>,
    incoming: SelectAll<BoxStream<'static, (SocketAddr, Incoming)>>,
    listener: ListenerId,
    config: EndpointConfig,
    client: ClientConfig,
    runtime: Arc<Spawner>,
}

impl Quic {
    pub(super) fn new(
        identity: &Identity,
        sockets: Vec<UdpSocket>,
        spawner: Spawner,
    ) -> io::Result<Self> {
        let (client, server) = tls_configs(identity).map_err(io::Error::other)?;
        let (config, runtime) = (endpoint_config(identity), Arc::new(spawner));
        let (mut ports, mut incoming) = (Vec::new(), SelectAll::new());
        for socket in sockets {
            let port = Port::new(socket, &config, Some(server.clone()), &runtime)?;
            let local = port.local;
            let accept = move |endpoint: Endpoint| async move {
                Some(((local, endpoint.accept().await?), endpoint))
            };
            incoming.push(stream::unfold(port.endpoint.clone(), accept).boxed());
            ports.push(port);
        }
        Ok(Self { ports, incoming, listener: ListenerId::next(), config, client, runtime })
    }

    /// Sends a byte to `remote`, from the socket that would dial it. No QUIC endpoint answers that.
    pub(super) fn knock(&mut self, destination: SocketAddr) -> io::Result<()> {
        let (ecn, segment_size, src_ip) = Default::default();
        let knock = Transmit { destination, contents: &[0], ecn, segment_size, src_ip };
        self.port_towards(destination)?.socket.try_send(&knock)
    }

    fn connect(&mut self, remote: SocketAddr, port_use: PortUse) -> io::Result<Connecting> {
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
        Port::new(bind_udp(SocketAddr::new(ip, 0))?, &self.config, None, &self.runtime)
    }
}

struct Port {
    local: SocketAddr,
    socket: Arc<dyn AsyncUdpSocket>,
    endpoint: Endpoint,
}

impl Port {
    fn new(
        socket: UdpSocket,
        config: &EndpointConfig,
        server: Option<ServerConfig>,
        runtime: &Arc<Spawner>,
    ) -> io::Result<Self> {
        let (local, socket) = (socket.local_addr()?, runtime.wrap_udp_socket(socket)?);
        let (config, runtime) = (config.clone(), runtime.clone());
        let endpoint = Endpoint::new_with_abstract_socket(config, server, socket.clone(), runtime)?;
        Ok(Self { local, socket, endpoint })
    }
}

/// Makes room for circuits. Not every connection has it, since room for streams takes memory.
pub(super) fn widen(connection: &quinn::Connection) {
    connection.set_max_concurrent_bi_streams((pacing::MAX_STREAMS as u32).into());
    // A circuit that waits for the relay's budget must not hold up the connection.
    connection.set_receive_window((8 * RECEIVE_WINDOW).into());
}

impl Transport for Quic {
    type Output = Secured;
    type Error = io::Error;
    type ListenerUpgrade = BoxFuture<'static, io::Result<Secured>>;
    type Dial = Self::ListenerUpgrade;

    fn listen_on(&mut self, _: ListenerId, on: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(on))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(
        &mut self,
        to: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let Some(Route { carrier: Carrier::Quic, socket }) = Route::from_multiaddr(&to) else {
            return Err(TransportError::MultiaddrNotSupported(to));
        };
        Ok(secure(self.connect(socket, options.port_use).map_err(TransportError::Other)?).boxed())
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        let Poll::Ready(Some((local, incoming))) = self.incoming.poll_next_unpin(cx) else {
            return Poll::Pending;
        };
        Poll::Ready(TransportEvent::Incoming {
            listener_id: self.listener,
            local_addr: Carrier::Quic.at(local).multiaddr(),
            send_back_addr: Carrier::Quic.at(incoming.remote_address()).multiaddr(),
            upgrade: async move { secure(incoming.accept()?).await }.boxed(),
        })
    }
}

async fn secure(connecting: Connecting) -> io::Result<Secured> {
    let connection = connecting.await?;
    let chain = connection.peer_identity();
    let certificate = chain
        .as_ref()
        .and_then(|chain| chain.downcast_ref::<Vec<CertificateDer<'static>>>()?.first())
        .ok_or_else(|| io::Error::other("it showed no certificate"))?;
    let peer = tls::certificate::parse(certificate).map_err(io::Error::other)?.peer_id();
    let muxer = StreamMuxerBox::new(Muxer::new(connection.clone()));
    Ok(Secured { peer, muxer, path: Path::Quic(connection) })
}

fn tls_configs(
    identity: &Identity,
) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error + Send + Sync>> {
    // Every peer has the same server name, so sessions cannot be resumed.
    let mut client = tls::make_client_config(&identity.keypair(), None)?;
    client.resumption = Resumption::disabled();
    let mut server = tls::make_server_config(&identity.keypair())?;
    server.send_tls13_tickets = 0;

    let client = Patient(Arc::new(QuicClientConfig::try_from(client)?));
    let mut client = ClientConfig::new(Arc::new(client));
    client.transport_config(transport_config(Some(KEEP_ALIVE)));
    let server = Patient(Arc::new(QuicServerConfig::try_from(server)?));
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
        .congestion_controller_factory(Arc::new(Floored))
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
fn endpoint_config(identity: &Identity) -> EndpointConfig {
    let secret = identity.keypair().derive_secret(b"palmier stateless reset");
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
