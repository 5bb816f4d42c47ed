//! The overlay as one behaviour of a swarm with libp2p's stock transports.

use std::{
    future::poll_fn,
    iter,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use libp2p::{
    Multiaddr, PeerId, Swarm, SwarmBuilder, Transport,
    core::{
        Endpoint,
        muxing::StreamMuxerExt,
        transport::{DialOpts, ListenerId, PortUse},
    },
    identity::Keypair,
    noise, ping,
    swarm::{NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};
use palmier_overlay::{
    Application, Class, Config, Handle, Id, Notice, Overlay, Standing,
    net::{
        self, Identity, Options, Secret, StartError,
        swarm::{Behaviour, Event},
    },
};
use palmier_proto::overlay as wire;
use palmier_scribe::{Delivery, Scribe};
use prost::Message;
use tokio::runtime::Runtime;

use crate::{
    services::{negotiate, read, write},
    strangers::run,
    support::*,
};

#[derive(NetworkBehaviour)]
struct Mine<A: Application> {
    ping: ping::Behaviour,
    ring: Behaviour<A>,
}

/// What the swarm has told its owner.
#[derive(Default)]
struct Log {
    addresses: Vec<Multiaddr>,
    events: Vec<Event>,
    pinged: Vec<PeerId>,
    connected: Vec<PeerId>,
}

/// A swarm that is being polled.
struct Own<A> {
    handle: Handle<A>,
    peer: PeerId,
    log: Arc<Mutex<Log>>,
    _runtime: Runtime,
}

impl<A: Application> Own<A> {
    fn start(listen: &[&str], options: Options, application: A) -> Self {
        Self::start_with(options, application, |swarm| {
            listen.iter().for_each(|on| _ = swarm.listen_on(on.parse().unwrap()).unwrap());
        })
    }

    fn start_with(
        options: Options,
        application: A,
        prepare: impl FnOnce(&mut Swarm<Mine<A>>),
    ) -> Self {
        let (key, runtime) = (Keypair::generate_ed25519(), Runtime::new().unwrap());
        let _context = runtime.enter();
        let ring = Behaviour::new(&key, Config::default(), options, application).unwrap();
        let (handle, log) = (ring.handle().clone(), Arc::<Mutex<Log>>::default());
        let mut swarm = SwarmBuilder::with_existing_identity(key)
            .with_tokio()
            .with_tcp(tcp::Config::default(), noise::Config::new, yamux::Config::default)
            .unwrap()
            .with_quic()
            .with_behaviour(|_| Mine { ping: ping::Behaviour::default(), ring })
            .unwrap()
            .with_swarm_config(|config| config.with_idle_connection_timeout(2 * PATIENCE))
            .build();
        prepare(&mut swarm);
        let (peer, shared) = (*swarm.local_peer_id(), log.clone());
        runtime.spawn(async move {
            while let Some(event) = swarm.next().await {
                let mut log = shared.lock().unwrap();
                log.connected = swarm.connected_peers().copied().collect();
                match event {
                    SwarmEvent::NewListenAddr { address, .. } => log.addresses.push(address),
                    SwarmEvent::Behaviour(MineEvent::Ring(event)) => log.events.push(event),
                    SwarmEvent::Behaviour(MineEvent::Ping(ping)) if ping.result.is_ok() => {
                        log.pinged.push(ping.peer);
                    }
                    _ => {}
                }
            }
        });
        Self { handle, peer, log, _runtime: runtime }
    }

    fn view<R>(&self, view: impl FnOnce(&Overlay) -> R) -> R {
        self.handle.read(|_, overlay| view(overlay))
    }

    fn becomes(self, standing: Standing) -> Self {
        until("it has its place", || self.view(Overlay::standing) == standing);
        self
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&Log) -> bool) {
        until(what, || holds(&self.log.lock().unwrap()));
    }

    fn address(&self) -> String {
        self.until("it listens", |log| !log.addresses.is_empty());
        self.log.lock().unwrap().addresses[0].to_string()
    }
}

fn through(bootstrap: &str) -> Options {
    Options::new().bootstrap(address(bootstrap))
}

fn assert_route_both_ways(one: &Handle<Mailbox>, other: &Handle<Mailbox>) {
    for (from, to) in [(one, other), (other, one)] {
        let (id, data) = (to.read(|_, overlay| overlay.id()), Bytes::from(vec![7; 100_000]));
        from.with(|_, overlay| overlay.route_to(id, 1, &data, Class::Reliable)).unwrap();
        until("it has arrived", || to.read(|mailbox, _| !mailbox.mail.is_empty()));
        assert!(to.take(|mailbox| std::mem::take(&mut mailbox.mail)) == [data]);
    }
}

#[test]
fn it_joins_a_ring_of_ordinary_peers_routes_both_ways_and_leaves() {
    for listen in [QUIC, TCP] {
        let (founder, second) = Player::pair(listen);
        // A bare port means either transport, and the founder has only one.
        let options = through(&founder.socket().to_string());
        let own = Own::start(&[listen], options, Mailbox::default()).becomes(Standing::Member);
        let players = [founder, second, Player::join(listen, &own.address())];
        let id = own.view(Overlay::id);
        until("all know it", || players.iter().all(|player| player.leaves().contains(&id)));
        assert!(own.view(|overlay| overlay.owns(id)));
        players.iter().for_each(|player| assert_route_both_ways(&own.handle, player.0.handle()));

        own.handle.leave();
        own.until("it has stopped", |log| log.events == [Event::Stopped]);
        own.until("it has hung up", |log| log.connected.is_empty());
        until("all know why", || players.iter().all(|it| it.was_told(&Notice::Leaving(id))));
    }
}

#[test]
fn scribe_runs_on_it_and_says_when_there_is_something_to_read() {
    let founder = net::start(Config::default(), listening(BOTH), Scribe::default()).unwrap();
    let own = Own::start(&[QUIC], through(&founder.addresses()[0]), Scribe::default());
    let (own, group) = (own.becomes(Standing::Member), Id::hash(b"news"));
    own.handle.with(|scribe, overlay| scribe.subscribe(overlay, group)).unwrap();
    let next = |wanted: fn(&palmier_scribe::Event) -> bool| {
        until("the event has come", || {
            let told = std::mem::take(&mut own.log.lock().unwrap().events);
            let take = |scribe: &mut Scribe| iter::from_fn(|| scribe.poll()).collect::<Vec<_>>();
            told.contains(&Event::Readable) && own.handle.take(take).iter().any(wanted)
        });
    };
    next(|event| matches!(event, palmier_scribe::Event::Subscribed { .. }));
    let publish = |scribe: &mut Scribe, overlay: &mut Overlay| {
        scribe.publish(overlay, group, 0, "hello".into(), Delivery::Reliable)
    };
    founder.handle().with(publish).unwrap();
    next(|event| matches!(event, palmier_scribe::Event::Message { data, .. } if data == "hello"));
}

#[test]
fn connections_for_other_protocols_are_left_alone() {
    let founder = Own::start(&[TCP], Options::new(), Mailbox::default());
    let dialled = founder.address();
    let other = Own::start_with(Options::new(), Mailbox::default(), |swarm| {
        swarm.dial(dialled.parse::<Multiaddr>().unwrap()).unwrap();
    });
    founder.until("ping works", |log| log.pinged.contains(&other.peer));
    assert_eq!([&founder, &other].map(|own| own.view(Overlay::connections)), [0, 0]);

    let joiner =
        Own::start(&[TCP], through(&dialled), Mailbox::default()).becomes(Standing::Member);
    assert_route_both_ways(&founder.handle, &joiner.handle);
    founder.handle.halt();
    founder.until("only its own are closed", |log| log.connected == [other.peer]);
}

#[test]
fn one_that_does_not_listen_is_a_guest() {
    let secret = Secret::new("right");
    let founder = Player::start(listening(BOTH).secret(secret.clone())).joined();
    let own = Own::start(&[], through(&founder.address()).secret(secret), Mailbox::default());
    assert_route_both_ways(&own.becomes(Standing::Guest).handle, founder.0.handle());
}

#[test]
fn two_guests_meet_through_the_host_that_has_a_relay() {
    let own = Own::start(&[QUIC], Options::new(), Mailbox::default());
    let relay = Player::join(BOTH, &own.address());
    let (first, second) = (own.view(Overlay::id), relay.id());
    let mut config = Config::default();
    config.guest = true;
    let identities = iter::repeat_with(Identity::generate);
    let mut near = identities.filter(|it| first.rank(it.id()) < second.rank(it.id()));
    let guests = [(); 2].map(|()| {
        let options = through(&relay.address()).identity(near.next().unwrap());
        let guest = Player::with_config(config.clone(), options);
        until("it has both hosts", || guest.view(|overlay| overlay.hosts().count()) == 2);
        guest
    });
    assert_can_talk(&guests[0], &guests[1]);
    assert_eq!(guests[0].view(Overlay::relayed_links), 1);
}

/// On loopback no Palmier peer asks to be dialled back, so this one speaks by hand. It names
/// `ports`, or else its own.
async fn is_reached(peer: &str, ports: Option<[u16; 2]>) -> bool {
    let key = Keypair::generate_ed25519();
    let mut quic = libp2p_quic::tokio::Transport::new(libp2p_quic::Config::new(&key)).boxed();
    quic.listen_on(ListenerId::next(), QUIC.parse().unwrap()).unwrap();
    let own = address(&quic.select_next_some().await.into_new_address().unwrap().to_string());
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::Reuse };
    let (_, mut connection) = quic.dial(peer.parse().unwrap(), options).unwrap().await.unwrap();
    let answering = tokio::spawn(async move {
        let _answered = quic.select_next_some().await.into_incoming().unwrap().0.await;
        std::future::pending::<()>().await;
    });

    let mut main = poll_fn(|cx| connection.poll_outbound_unpin(cx)).await.unwrap();
    assert!(negotiate(&mut main, "/palmier").await);
    let key = key.public().try_into_ed25519().unwrap().to_bytes().to_vec().into();
    let settings = [("digit-bits", "4"), ("leaf-set", "32")]
        .map(|(name, value)| wire::Setting { name: name.into(), value: value.into() });
    let hello = wire::Hello {
        version: 2,
        world: Config::default().world,
        settings: settings.into(),
        contact: wire::Contact { key, ..Default::default() }.encode_to_vec().into(),
        ..Default::default()
    };
    let frame = wire::Frame { body: Some(wire::frame::Body::Hello(hello)), ..Default::default() };
    write(&mut main, &frame.encode_length_delimited_to_vec()).await.unwrap();
    // Its greeting shows that it knows of this connection.
    main.read_exact(&mut [0]).await.unwrap();

    let mut case = poll_fn(|cx| connection.poll_outbound_unpin(cx)).await.unwrap();
    assert!(negotiate(&mut case, "/palmier/dial-back").await);
    let ports = ports.unwrap_or([own.port(), 0]).map(u16::to_be_bytes);
    case.write_all(ports.as_flattened()).await.unwrap();
    read(&mut case).await.unwrap();
    let mut result = [2];
    case.read_exact(&mut result).await.unwrap();
    answering.abort();
    result == [1]
}

#[test]
fn it_dials_back_whoever_asks() {
    let (own, dead) = (Own::start(&[QUIC], Options::new(), Mailbox::default()), DeadPort::new());
    let (peer, runtime, port) = (own.address(), Runtime::new().unwrap(), dead.socket.port());
    for (ports, reached) in [(None, true), (Some([0, port]), false), (Some([port, 0]), false)] {
        assert_eq!(run(&runtime, is_reached(&peer, ports)), reached, "{ports:?}");
    }
}

#[test]
fn it_says_why_a_bootstrap_address_does_not_work() {
    let (founder, other, dead) = (Player::found(QUIC), Player::found(QUIC), DeadPort::new());
    let mistaken = founder.address().replace(&founder.0.peer_id(), &other.0.peer_id());
    let refusing = address(TCP).with_port(dead.socket.port()).to_string();
    for (bootstrap, cause) in [
        (mistaken.as_str(), "but the address names another"),
        (&refusing, "refused"),
        ("localhost:4000", "no transport for it"),
    ] {
        let own = Own::start(&[], through(bootstrap), Mailbox::default());
        let says = |notice: &Notice| match notice {
            Notice::Waiting(obstacle) => obstacle.to_string().contains(cause),
            _ => false,
        };
        until(cause, || own.handle.read(|mailbox, _| mailbox.notices.iter().any(says)));
    }
}

#[test]
fn what_cannot_work_is_an_error_at_once() {
    let key = Keypair::generate_ed25519();
    let error =
        |options| Behaviour::new(&key, Config::default(), options, Mailbox::default()).err();
    assert!(matches!(error(Options::new()), Some(StartError::System(_))));
    for (options, name) in [(listening(BOTH), "`listen`"), (Options::new().upnp(), "`upnp`")] {
        assert!(error(options).unwrap().to_string().contains(name));
    }
}
