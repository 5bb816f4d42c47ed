//! The smallest application, and ways to wait for it.

use std::{
    net::{SocketAddr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use palmier_overlay::{
    Application, Class, Config, Id, Malformed, Notice, Overlay, Parcel, Routed,
    net::{self, Address, Options, Peer},
};
use prost::Message;
use tokio::net::TcpSocket;

/// Only a test that fails waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const BOTH: &str = "127.0.0.1:0";
pub(crate) const QUIC: &str = "/ip4/127.0.0.1/udp/0/quic-v1";
pub(crate) const TCP: &str = "/ip4/127.0.0.1/tcp/0";
pub(crate) const ORDINARY: Class = Class::Ordinary { slot: 0 };

/// Keeps all that it is told.
#[derive(Default)]
pub(crate) struct Mailbox {
    pub(crate) mail: Vec<Bytes>,
    pub(crate) notices: Vec<Notice>,
}

impl Application for Mailbox {
    fn on_direct(&mut self, _: &mut Overlay, _: Id, _: u32, data: Bytes) -> Result<(), Malformed> {
        self.mail.push(Bytes::decode(data)?);
        Ok(())
    }

    fn on_deliver(&mut self, _: &mut Overlay, message: Routed) -> Result<(), Malformed> {
        self.mail.push(Bytes::decode(message.payload)?);
        Ok(())
    }

    fn on_notice(&mut self, _: &mut Overlay, notice: &Notice) {
        self.notices.push(notice.clone());
    }
}

pub(crate) struct Player(pub(crate) Peer<Mailbox>);

impl Player {
    pub(crate) fn start(options: Options) -> Self {
        Self::with_config(Config::default(), options)
    }

    pub(crate) fn with_config(config: Config, options: Options) -> Self {
        Self(net::start(config, options, Mailbox::default()).unwrap())
    }

    pub(crate) fn found(listen: &str) -> Self {
        Self::start(listening(listen)).joined()
    }

    pub(crate) fn join(listen: &str, bootstrap: &str) -> Self {
        Self::start(listening(listen).bootstrap(address(bootstrap))).joined()
    }

    /// A founder and a joiner.
    pub(crate) fn pair(listen: &str) -> (Self, Self) {
        let founder = Self::found(listen);
        let joiner = Self::join(listen, &founder.address());
        (founder, joiner)
    }

    pub(crate) fn joined(self) -> Self {
        until("it has joined", || self.was_told(&Notice::Joined));
        self
    }

    pub(crate) fn view<R>(&self, view: impl FnOnce(&Overlay) -> R) -> R {
        self.0.handle().read(|_, overlay| view(overlay))
    }

    pub(crate) fn id(&self) -> Id {
        self.view(Overlay::id)
    }

    pub(crate) fn address(&self) -> String {
        self.0.addresses().remove(0)
    }

    pub(crate) fn socket(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.0.port()).into()
    }

    pub(crate) fn leaves(&self) -> Vec<Id> {
        self.view(|overlay| overlay.leaf_set().to_vec())
    }

    pub(crate) fn notices(&self) -> Vec<Notice> {
        self.0.handle().read(|mailbox, _| mailbox.notices.clone())
    }

    pub(crate) fn was_told(&self, notice: &Notice) -> bool {
        self.notices().contains(notice)
    }

    pub(crate) fn send(&self, to: &Player, data: impl Into<Bytes>, class: Class) {
        let contact = to.view(|overlay| overlay.contact().clone());
        let parcel = Parcel::new(1, &data.into());
        self.0.handle().with(|_, overlay| overlay.send_to(&contact, &parcel, class));
    }

    /// Takes the mail that has come.
    pub(crate) fn mail(&self) -> Vec<Bytes> {
        self.0.handle().take(|mailbox| std::mem::take(&mut mailbox.mail))
    }

    /// Takes the mail once there is this much.
    pub(crate) fn receive(&self, count: usize) -> Vec<Bytes> {
        until("the mail is there", || self.0.handle().read(|own, _| own.mail.len() >= count));
        self.mail()
    }

    /// Why it gave up.
    pub(crate) fn refusal(&self) -> String {
        until("it has stopped", || self.was_told(&Notice::Stopped));
        let reason = |notice| match notice {
            Notice::Refused(obstacle) => Some(obstacle.to_string()),
            _ => None,
        };
        assert!(!self.was_told(&Notice::Joined));
        self.notices().into_iter().find_map(reason).expect("a reason")
    }
}

pub(crate) fn assert_can_talk(one: &Player, other: &Player) {
    for (from, to) in [(one, other), (other, one)] {
        from.send(to, "hello", Class::Reliable);
        assert_eq!(to.receive(1), ["hello"]);
    }
}

pub(crate) fn address(text: &str) -> Address {
    text.parse().unwrap()
}

pub(crate) fn listening(on: &str) -> Options {
    Options::new().listen(address(on))
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A port that nobody else can take, on which UDP is ignored and TCP refused.
pub(crate) struct DeadPort {
    pub(crate) socket: SocketAddr,
    pub(crate) udp: UdpSocket,
    pub(crate) tcp: TcpSocket,
}

impl DeadPort {
    pub(crate) fn new() -> Self {
        loop {
            let (udp, tcp) = (UdpSocket::bind(BOTH).unwrap(), TcpSocket::new_v4().unwrap());
            let socket = udp.local_addr().unwrap();
            if tcp.bind(socket).is_ok() {
                return Self { socket, udp, tcp };
            }
        }
    }
}
