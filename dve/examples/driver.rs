//! A driver of one's own: five players in one thread, joined by a queue in memory.

use std::{collections::VecDeque, error::Error, time::Duration};

use palmier::{
    Bytes, Id, Interest, Protocol, Settings, Time,
    peer::{
        NewEntity, Peer,
        driver::{
            ConnectionId, Identity, Lane, LinkEvent, NewConnection, Node, Origin, Target, Transport,
        },
    },
};

enum Input {
    Link(LinkEvent),
    Packet(ConnectionId, Bytes),
}

#[derive(Default)]
struct Wires {
    ids: Vec<Id>,
    /// The peer that is being flushed.
    current: usize,
    /// The peer at each end of a connection. The ends of one are numbered `2n` and `2n + 1`.
    ends: Vec<usize>,
    queue: VecDeque<(usize, Input)>,
}

impl Wires {
    fn tell(&mut self, end: ConnectionId, input: Input) {
        self.queue.push_back((self.ends[end.0 as usize], input));
    }
}

impl Transport for Wires {
    fn dial(&mut self, target: Target) {
        // A peer's address is one byte, its number. The founder is at the only bootstrap address.
        let other = match &target {
            Target::Peer { peer, .. } => peer.addresses()[0][0].into(),
            Target::Bootstrap(_) => 0,
        };
        let [here, there] = [0, 1].map(|end| ConnectionId(self.ends.len() as u32 + end));
        self.ends.extend([self.current, other]);
        let dialled = NewConnection::new(here, self.ids[other], Some(&target));
        let accepted = NewConnection::new(there, self.ids[self.current], None);
        self.tell(here, Input::Link(LinkEvent::Up(dialled)));
        self.tell(there, Input::Link(LinkEvent::Up(accepted)));
    }

    fn send(&mut self, connection: ConnectionId, _: Lane, packet: Bytes) {
        let there = ConnectionId(connection.0 ^ 1);
        self.tell(there, Input::Packet(there, packet));
    }

    fn close(&mut self, connection: ConnectionId) {
        let there = ConnectionId(connection.0 ^ 1);
        self.tell(there, Input::Link(LinkEvent::Down(there)));
    }
}

/// Runs all nodes for ten seconds. A real driver would read a clock, and sleep until a deadline.
fn run(nodes: &mut [Node<Peer>], wires: &mut Wires) {
    let start = nodes[0].overlay().now();
    for now in (1..=1000).map(|tick| start + Duration::from_millis(10 * tick)) {
        nodes.iter_mut().for_each(|node| node.set_time(now));
        for (peer, input) in wires.queue.drain(..) {
            match input {
                Input::Link(event) => nodes[peer].on_link(event),
                Input::Packet(connection, packet) => nodes[peer].on_packet(connection, packet),
            }
        }
        for (peer, node) in nodes.iter_mut().enumerate() {
            node.on_deadline();
            wires.current = peer;
            node.flush(wires);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut nodes, mut wires, settings) = (Vec::new(), Wires::default(), Settings::default());
    for number in 0..5 {
        // A real peer draws both its key and its seed at random.
        let mut origin = Origin::new(Identity::from_secret([number; 32]), number.into());
        origin.addresses.push(vec![number].into());
        origin.bootstrap.extend((number > 0).then(|| "the founder".into()));
        wires.ids.push(origin.keys.public().id());
        nodes.push(Node::new(settings.overlay("meadow"), origin, Peer::new(&settings), Time::ZERO));
    }
    run(&mut nodes, &mut wires);

    let (players, mut entities) = (Protocol::<u8>::new("player"), Vec::new());
    for (number, node) in (0..).zip(&mut nodes) {
        // The state is MessagePack, in which a small number is one byte.
        let mut new = NewEntity::new(&players, "Ada", vec![number].into());
        new.interest = Some(Interest::sphere(15.0));
        entities.push(node.with(|peer, overlay| peer.spawn(overlay, new, [10 * number, 0]))?);
    }
    run(&mut nodes, &mut wires);
    for (number, (node, me)) in (0..).zip(nodes.iter_mut().zip(entities)) {
        let seen = node.with(|peer, overlay| peer.visible(overlay, me));
        let mut others = Vec::from_iter(seen.iter().filter_map(|seen| players.state(seen)));
        others.sort();
        println!("Player {number} sees {others:?}");
        assert!(others.into_iter().eq((0..5).filter(|other: &u8| other.abs_diff(number) == 1)));
    }
    Ok(())
}

#[test]
fn each_player_sees_its_neighbours() -> Result<(), Box<dyn Error>> {
    main()
}
