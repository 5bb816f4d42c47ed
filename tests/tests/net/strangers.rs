//! Peers that run libp2p's stock QUIC transport, or no protocol at all.

use std::{
    future::poll_fn,
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
};

use bytes::Bytes;
use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::{
    PeerId, Transport,
    core::{
        Endpoint,
        muxing::StreamMuxerExt,
        transport::{DialOpts, ListenerId, PortUse},
    },
    identity::Keypair,
};
use libp2p_quic::{Config, Connection, Stream, tokio::Transport as Quic};
use palmier_overlay::{Id, Notice, Overlay, Random, driver::MAX_PACKET, net::Options};
use palmier_proto::overlay::{Frame, Hello, frame::Body};
use prost::Message;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Runtime;

use crate::support::*;

/// What each side of a stream says in multistream-select.
const NEGOTIATION: &[u8] = b"\x13/multistream/1.0.0\n\x09/palmier\n";

pub(crate) struct Stranger {
    pub(crate) id: PeerId,
    transport: Quic,
}

pub(crate) struct Call {
    stream: Stream,
    pub(crate) connection: Connection,
}

impl Stranger {
    pub(crate) async fn listen() -> (Self, String) {
        let key = Keypair::generate_ed25519();
        let mut transport = Quic::new(Config::new(&key));
        transport.listen_on(ListenerId::next(), QUIC.parse().unwrap()).unwrap();
        let event = poll_fn(|cx| std::pin::Pin::new(&mut transport).poll(cx)).await;
        let address = event.into_new_address().unwrap().to_string();
        (Self { id: key.public().to_peer_id(), transport }, address)
    }

    pub(crate) async fn call(&mut self, player: &Player) -> Call {
        self.dial(&player.address()).await
    }

    /// The address must end in a peer id.
    pub(crate) async fn dial(&mut self, address: &str) -> Call {
        let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::Reuse };
        let dial = self.transport.dial(address.parse().unwrap(), options).unwrap();
        let (peer, mut connection) = dial.await.unwrap();
        assert!(address.ends_with(&peer.to_string()));
        let stream = poll_fn(|cx| connection.poll_outbound_unpin(cx)).await.unwrap();
        Call::negotiate(stream, connection).await
    }

    async fn answer(&mut self) -> Call {
        let event = poll_fn(|cx| std::pin::Pin::new(&mut self.transport).poll(cx)).await;
        let (_, mut connection) = event.into_incoming().unwrap().0.await.unwrap();
        let stream = poll_fn(|cx| connection.poll_inbound_unpin(cx)).await.unwrap();
        Call::negotiate(stream, connection).await
    }

    /// Greets as the other side did, but under its own id.
    fn greeting(&self, theirs: Hello) -> Hello {
        let key = self.id.to_bytes()[6..].to_vec().into();
        let contact = palmier_proto::overlay::Contact { key, ..Default::default() };
        Hello { contact: contact.encode_to_vec().into(), ..theirs }
    }
}

impl Call {
    async fn negotiate(mut stream: Stream, connection: Connection) -> Self {
        stream.write_all(NEGOTIATION).await.unwrap();
        let mut theirs = [0; NEGOTIATION.len()];
        stream.read_exact(&mut theirs).await.unwrap();
        assert_eq!(theirs, NEGOTIATION);
        Self { stream, connection }
    }

    async fn read_hello(&mut self) -> Hello {
        let mut prefix = Vec::new();
        while prefix.last().is_none_or(|byte| byte & 0x80 != 0) {
            self.stream.read_exact(std::slice::from_mut(prefix.push_mut(0))).await.unwrap();
        }
        let mut packet = vec![0; prost::decode_length_delimiter(&prefix[..]).unwrap()];
        self.stream.read_exact(&mut packet).await.unwrap();
        match Frame::decode_length_delimited(&packet[..]).unwrap().body {
            Some(Body::Hello(hello)) => hello,
            other => panic!("the first frame is {other:?}"),
        }
    }

    /// Greets, and returns once the other side has taken that.
    pub(crate) async fn greet(&mut self, stranger: &Stranger, player: &Player) {
        let theirs = self.read_hello().await;
        self.write_frame(Body::Hello(Hello { member: false, ..stranger.greeting(theirs) })).await;
        until("it is linked", || player.view(|it| it.is_linked(Id::hash(&stranger.id.to_bytes()))));
    }

    async fn write_packet(&mut self, packet: &[u8]) -> std::io::Result<()> {
        let mut prefix = Vec::new();
        prost::encode_length_delimiter(packet.len(), &mut prefix).unwrap();
        self.write(&[&prefix, packet].concat()).await
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.stream.write_all(bytes).await
    }

    async fn write_frame(&mut self, body: Body) {
        let frame = Frame { protocol: 1, clock: 0, body: Some(body) };
        self.write_packet(&frame.encode_length_delimited_to_vec()).await.unwrap();
    }
}

/// Runs the stranger's side. Players are started outside, so they have threads of their own.
pub(crate) fn run<T>(runtime: &Runtime, steps: impl Future<Output = T>) -> T {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, steps).await.unwrap() })
}

fn message_in_a_packet_of(size: usize) -> Vec<u8> {
    let packet = |length| {
        let body = Body::Direct(Bytes::from(vec![0; length]).encode_to_vec().into());
        Frame { protocol: 1, clock: 0, body: Some(body) }.encode_length_delimited_to_vec()
    };
    (size - 20..size).map(packet).find(|packet| packet.len() == size).unwrap()
}

fn noise(random: &mut Random) -> Vec<u8> {
    (0..random.random_range(1..1400)).map(|_| random.random()).collect()
}

#[test]
fn a_stock_quic_peer_gets_ordinary_messages_on_the_stream() {
    let (founder, runtime) = (Player::found(QUIC), Runtime::new().unwrap());
    run(&runtime, async {
        let (mut stranger, _) = Stranger::listen().await;
        let mut call = stranger.call(&founder).await;
        let theirs = call.read_hello().await;
        call.write_frame(Body::Hello(Hello { member: false, ..stranger.greeting(theirs) })).await;
        call.write_frame(Body::Pong(0)).await;
        call.write_frame(Body::Direct(Bytes::from("hello").encode_to_vec().into())).await;
        assert_eq!(founder.receive(1), ["hello"]);

        let to = Id::hash(&stranger.id.to_bytes());
        let parcel = palmier_overlay::Parcel::new(1, &Bytes::from("update"));
        assert!(founder.0.handle().with(|_, overlay| overlay.send(to, &parcel, ORDINARY)));
        let mut read = Vec::new();
        while !read.ends_with(b"update") {
            call.stream.read_exact(std::slice::from_mut(read.push_mut(0))).await.unwrap();
        }
    });
}

#[test]
fn another_protocol_version_is_refused_with_both_numbers() {
    let runtime = Runtime::new().unwrap();
    let (mut stranger, bootstrap) = run(&runtime, Stranger::listen());
    let joiner = Player::start(Options::new().bootstrap(address(&bootstrap)));
    let _call = run(&runtime, async {
        let mut call = stranger.answer().await;
        let theirs = call.read_hello().await;
        call.write_frame(Body::Hello(Hello { version: 99, ..stranger.greeting(theirs) })).await;
        call
    });
    let reason = joiner.refusal();
    assert!(reason.contains(r#"the protocol version is "2" here and "99" there"#), "{reason}");
}

#[test]
fn garbage_on_a_stream_is_counted_and_an_oversized_packet_closes_only_that_connection() {
    let ((founder, joiner), runtime) = (Player::pair(QUIC), Runtime::new().unwrap());
    let mut random = Random::seed_from_u64(1);
    run(&runtime, async {
        // In the place of a greeting, it ends the connection.
        let mut call = Stranger::listen().await.0.call(&founder).await;
        call.write_packet(&[0xff; 64]).await.unwrap();
        _ = call.stream.read_to_end(&mut Vec::new()).await;
        assert_eq!(founder.view(Overlay::counters).malformed, 1);

        let (mut stranger, _) = Stranger::listen().await;
        let mut call = stranger.call(&founder).await;
        call.greet(&stranger, &founder).await;
        // Some of it happens to be well-formed, and 200 offences would have the sender shunned.
        for _ in 0..150 {
            call.write_packet(&noise(&mut random)).await.unwrap();
        }
        until("it is counted", || founder.view(Overlay::counters).malformed >= 140);
        call.write_packet(&message_in_a_packet_of(MAX_PACKET)).await.unwrap();
        assert_eq!(founder.receive(1).len(), 1);
        // The connection may end before all of it is written.
        _ = call.write_packet(&message_in_a_packet_of(MAX_PACKET + 1)).await;
        _ = call.stream.read_to_end(&mut Vec::new()).await;
        until("it is lost", || founder.was_told(&Notice::Lost(Id::hash(&stranger.id.to_bytes()))));
        assert!(founder.mail().is_empty());
    });
    assert_can_talk(&founder, &joiner);
    assert!(!founder.was_told(&Notice::Lost(joiner.id())));
}

#[test]
fn garbage_on_the_sockets_harms_nobody() {
    let (founder, joiner) = Player::pair(BOTH);
    let (udp, mut random) = (UdpSocket::bind(BOTH).unwrap(), Random::seed_from_u64(2));
    for _ in 0..20 {
        for _ in 0..20 {
            udp.send_to(&noise(&mut random), founder.socket()).unwrap();
        }
        let mut tcp = TcpStream::connect(founder.socket()).unwrap();
        tcp.write_all(&[noise(&mut random), vec![0; 16_384]].concat()).ok();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        let end = tcp.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
    assert_can_talk(&founder, &joiner);
    assert!(!founder.was_told(&Notice::Lost(joiner.id())));
}
