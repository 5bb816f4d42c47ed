//! The ring in a libp2p swarm of your own, beside ping. It joins an ordinary peer and greets it.

use std::error::Error;

use futures::StreamExt;
use libp2p::{
    SwarmBuilder, noise, ping,
    swarm::{NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};
use palmier_overlay::{
    Application, Class, Config, Malformed, Overlay, Routed,
    net::{self, Options, swarm},
};
use prost::Message;

const QUESTION: u32 = 1;
const ANSWER: u32 = 2;

/// Answers each question, and keeps the answer to its own.
#[derive(Default)]
struct Greeter(Option<String>);

impl Application for Greeter {
    fn on_deliver(&mut self, overlay: &mut Overlay, message: Routed) -> Result<(), Malformed> {
        let text = String::decode(message.payload)?;
        if message.protocol == QUESTION {
            let answer = format!("{text} from {}", overlay.id());
            overlay.route_to(message.origin, ANSWER, &answer, Class::Reliable).ok();
        } else {
            self.0 = Some(text);
        }
        Ok(())
    }

    fn has_events(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(NetworkBehaviour)]
struct Mine {
    ping: ping::Behaviour,
    ring: swarm::Behaviour<Greeter>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::new().listen("127.0.0.1:0".parse()?);
    let founder = net::start(Config::default(), options, Greeter::default())?;
    let key = founder.handle().read(|_, overlay| overlay.id());

    let options = Options::new().bootstrap(founder.addresses()[0].parse()?);
    let mut swarm = SwarmBuilder::with_new_identity()
        .with_tokio()
        .with_tcp(tcp::Config::default(), noise::Config::new, yamux::Config::default)?
        .with_quic()
        .with_behaviour(|keypair| {
            let ring = swarm::Behaviour::new(keypair, Config::default(), options, Greeter(None))?;
            Ok(Mine { ping: ping::Behaviour::default(), ring })
        })?
        .build();
    swarm.listen_on("/ip4/127.0.0.1/udp/0/quic-v1".parse()?)?;
    swarm.listen_on("/ip4/127.0.0.1/tcp/0".parse()?)?;

    // The question waits until this peer has joined.
    let ring = swarm.behaviour().ring.handle().clone();
    ring.with(|_, overlay| overlay.route(key, QUESTION, &"hello".to_owned(), Class::Reliable))?;
    loop {
        match swarm.select_next_some().await {
            SwarmEvent::Behaviour(MineEvent::Ring(swarm::Event::Readable)) => {
                ring.take(|greeter| greeter.0.take()).inspect(|answer| println!("{answer}"));
                ring.leave();
            }
            SwarmEvent::Behaviour(MineEvent::Ring(swarm::Event::Stopped)) => return Ok(()),
            _ => {}
        }
    }
}
