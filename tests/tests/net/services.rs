//! The relay and the dial back, as peers use them that speak the protocols by hand.

use std::{
    future::poll_fn,
    io,
    net::UdpSocket,
    time::{Duration, Instant},
};

use futures::{AsyncReadExt, AsyncWriteExt, future::join};
use libp2p::{Multiaddr, PeerId, core::muxing::StreamMuxerExt};
use libp2p_quic::Stream;
use palmier_overlay::net::Secret;
use tokio::runtime::Runtime;

use crate::{
    strangers::{Call, Stranger, run},
    support::*,
};

const HOP: &str = "/libp2p/circuit/relay/0.2.0/hop";
const STOP: &str = "/libp2p/circuit/relay/0.2.0/stop";
const DIAL_BACK: &str = "/palmier/dial-back";
/// The relay's messages: a hop's request to reserve, the end of its consent, and a stop's consent.
const RESERVE: &[u8] = &[0x08, 0];
const HOP_OK: &[u8] = &[0x28, 100];
const STOP_OK: &[u8] = &[0x08, 1, 0x20, 100];

/// All messages here are short enough for one byte of length.
pub(crate) async fn write(stream: &mut Stream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[message.len() as u8], message].concat()).await
}

pub(crate) async fn read(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut length = [0];
    stream.read_exact(&mut length).await?;
    let mut message = vec![0; length[0].into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

/// Whether the other side names the protocol too.
pub(crate) async fn negotiate(stream: &mut Stream, protocol: &str) -> bool {
    let line = format!("{protocol}\n").into_bytes();
    write(stream, b"/multistream/1.0.0\n").await.unwrap();
    write(stream, &line).await.unwrap();
    read(stream).await.unwrap();
    read(stream).await.unwrap() == line
}

async fn open(call: &mut Call, protocol: &str) -> Option<Stream> {
    let mut stream = poll_fn(|cx| call.connection.poll_outbound_unpin(cx)).await.unwrap();
    negotiate(&mut stream, protocol).await.then_some(stream)
}

/// A peer that the player has admitted, so that the relay answers it.
async fn admitted(player: &Player) -> (Stranger, Call) {
    let (mut stranger, _) = Stranger::listen().await;
    let mut call = stranger.call(player).await;
    call.greet(&stranger, player).await;
    while open(&mut call, HOP).await.is_none() {}
    (stranger, call)
}

async fn reserve(call: &mut Call) {
    let mut stream = open(call, HOP).await.unwrap();
    write(&mut stream, RESERVE).await.unwrap();
    assert!(read(&mut stream).await.unwrap().ends_with(HOP_OK));
}

async fn ask_for_circuit(call: &mut Call, to: PeerId) -> Stream {
    let (mut stream, id) = (open(call, HOP).await.unwrap(), to.to_bytes());
    let head = [0x08, 1, 0x12, id.len() as u8 + 2, 0x0a, id.len() as u8];
    write(&mut stream, &[&head[..], &id].concat()).await.unwrap();
    stream
}

async fn accept_circuit(call: &mut Call) -> Stream {
    let mut stream = poll_fn(|cx| call.connection.poll_inbound_unpin(cx)).await.unwrap();
    assert!(negotiate(&mut stream, STOP).await);
    read(&mut stream).await.unwrap();
    write(&mut stream, STOP_OK).await.unwrap();
    stream
}

#[test]
fn a_stranger_to_a_private_world_is_neither_relayed_nor_dialled_back_nor_told_anything() {
    let founder = Player::start(listening(QUIC).secret(Secret::new("right"))).joined();
    let socket = UdpSocket::bind(BOTH).unwrap();
    run(&Runtime::new().unwrap(), async {
        let (mut stranger, _) = Stranger::listen().await;
        let mut call = stranger.call(&founder).await;
        for protocol in [HOP, STOP, "/ipfs/id/1.0.0", "/libp2p/dcutr"] {
            assert!(open(&mut call, protocol).await.is_none(), "{protocol}");
        }
        let mut stream = open(&mut call, DIAL_BACK).await.unwrap();
        let port = socket.local_addr().unwrap().port().to_be_bytes();
        stream.write_all(&[port, [0, 0]].concat()).await.unwrap();
        assert!(read(&mut stream).await.is_err());
    });
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut [0; 2048]).is_err(), "it was dialled back");
}

#[test]
fn the_dial_back_comes_from_a_new_port_and_says_no_where_nobody_answers() {
    let (founder, dead) = (Player::found(QUIC), DeadPort::new());
    run(&Runtime::new().unwrap(), async {
        let (_stranger, mut call) = admitted(&founder).await;
        let mut stream = open(&mut call, DIAL_BACK).await.unwrap();
        stream.write_all(&[dead.socket.port().to_be_bytes(); 2].concat()).await.unwrap();
        let seen = Multiaddr::try_from(read(&mut stream).await.unwrap()).unwrap();
        assert!(seen.to_string().starts_with("/ip4/127.0.0.1/udp/"), "{seen}");
        let mut result = [1];
        stream.read_exact(&mut result).await.unwrap();
        assert_eq!(result, [0]);
    });
    dead.udp.set_nonblocking(true).unwrap();
    assert_ne!(dead.udp.recv_from(&mut [0; 2048]).unwrap().1, founder.socket());
}

#[test]
fn a_circuit_beyond_the_budget_is_slowed_and_not_cut() {
    const RATE: usize = 256 << 10;
    let budget = (RATE as u64).try_into().unwrap();
    let founder = Player::start(listening(QUIC).relay_budget(budget)).joined();
    run(&Runtime::new().unwrap(), async {
        let (_caller, mut from) = admitted(&founder).await;
        let (guest, mut to) = admitted(&founder).await;
        reserve(&mut to).await;
        let mut near = ask_for_circuit(&mut from, guest.id).await;
        let mut far = accept_circuit(&mut to).await;
        assert!(read(&mut near).await.unwrap().ends_with(HOP_OK));

        let sent: Vec<u8> = (0..2 * RATE).map(|n| (n % 251) as u8).collect();
        let (mut received, start) = (vec![0; sent.len()], Instant::now());
        let (wrote, read) = join(near.write_all(&sent), far.read_exact(&mut received)).await;
        assert!(wrote.is_ok() && read.is_ok() && received == sent);
        assert!(start.elapsed() > Duration::from_secs(1));
    });
}

#[test]
fn circuits_that_are_asked_for_all_at_once_are_all_opened() {
    let founder = Player::found(QUIC);
    run(&Runtime::new().unwrap(), async {
        let (guest, mut to) = admitted(&founder).await;
        reserve(&mut to).await;
        let (mut callers, mut asked) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            let (_, call) = callers.push_mut(admitted(&founder).await);
            for _ in 0..8 {
                let mut stream = ask_for_circuit(call, guest.id).await;
                asked.push(tokio::spawn(async move {
                    assert!(read(&mut stream).await.unwrap().ends_with(HOP_OK));
                    write(&mut stream, b"hello").await.unwrap();
                    stream
                }));
            }
        }
        let mut open = Vec::new();
        for _ in &asked {
            assert_eq!(read(open.push_mut(accept_circuit(&mut to).await)).await.unwrap(), b"hello");
        }
    });
}
