//! A driver of one's own: five peers in one thread, joined by a queue in memory.

use std::{collections::VecDeque, error::Error, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Application, Class, Config, Id, Malformed, Overlay, Routed, Time,
    driver::{
        ConnectionId, Identity, Lane, LinkEvent, NewConnection, Node, Origin, Target, Transport,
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
fn run(nodes: &mut [Node<Counter>], wires: &mut Wires) {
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

/// Counts what is delivered to its peer.
struct Counter(u32);

impl Application for Counter {
    fn on_deliver(&mut self, _: &mut Overlay, _: Routed) -> Result<(), Malformed> {
        self.0 += 1;
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut nodes, mut wires) = (Vec::new(), Wires::default());
    for number in 0..5 {
        // A real peer draws both its key and its seed at random.
        let mut origin = Origin::new(Identity::from_secret([number; 32]), number.into());
        origin.addresses.push(vec![number].into());
        origin.bootstrap.extend((number > 0).then(|| "the founder".into()));
        wires.ids.push(origin.keys.public().id());
        nodes.push(Node::new(Config::default(), origin, Counter(0), Time::ZERO));
    }
    run(&mut nodes, &mut wires);

    let key = Id::hash(b"treasure");
    for node in &mut nodes {
        node.with(|_, overlay| overlay.route(key, 0, &String::from("gold"), Class::Reliable))?;
    }
    run(&mut nodes, &mut wires);
    for node in &nodes {
        let (overlay, Counter(got)) = (node.overlay(), node.application());
        println!("{} knows {} peers and got {got}", overlay.id(), overlay.leaf_set().len());
        assert_eq!((overlay.leaf_set().len(), *got), (4, if overlay.owns(key) { 5 } else { 0 }));
    }
    Ok(())
}

#[test]
fn the_peers_form_a_ring() -> Result<(), Box<dyn Error>> {
    main()
}
