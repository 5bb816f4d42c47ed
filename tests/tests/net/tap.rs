//! A UDP relay between two peers, which sees what is really on the wire.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use crate::support::{BOTH, Player, QUIC};

#[derive(Default)]
pub(crate) struct Seen {
    /// The length of every datagram from each side.
    pub(crate) from_founder: Vec<usize>,
    pub(crate) from_joiner: Vec<usize>,
    /// The joiner's next datagram of at least this length is lost.
    pub(crate) lose: Option<usize>,
}

pub(crate) struct Tap(Arc<Mutex<Seen>>);

impl Tap {
    /// A founder, and a joiner whose connection to it passes the tap.
    pub(crate) fn between_two() -> (Player, Self, Player) {
        let (founder, socket) = (Player::found(QUIC), UdpSocket::bind(BOTH).unwrap());
        let address = format!("/ip4/127.0.0.1/udp/{}/quic-v1", socket.local_addr().unwrap().port());
        let (seen, target) = (Arc::<Mutex<Seen>>::default(), founder.socket());
        let tap = Self(seen.clone());
        thread::spawn(move || relay(&socket, target, &seen));
        (founder, tap, Player::join(QUIC, &address))
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap()
    }
}

fn relay(socket: &UdpSocket, founder: SocketAddr, seen: &Arc<Mutex<Seen>>) {
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let (mut buffer, mut joiner) = ([0; 2048], None);
    while Arc::strong_count(seen) > 1 {
        let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
        let mut seen = seen.lock().unwrap();
        let to = if from == founder {
            seen.from_founder.push(length);
            joiner
        } else if from == *joiner.get_or_insert(from) {
            seen.from_joiner.push(length);
            seen.lose.take_if(|least| length >= *least).is_none().then_some(founder)
        } else {
            None
        };
        if let Some(to) = to {
            socket.send_to(&buffer[..length], to).unwrap();
        }
    }
}
