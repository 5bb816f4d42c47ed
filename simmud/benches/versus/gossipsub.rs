//! The rival, on libp2p's stock QUIC transport.
//!
//! It is handed the addresses of its group, so it pays nothing to find peers, and it holds no
//! connection outside the group. Its topics have names of two letters, and it scores nobody.
//!
//! A mesh fills with the first peers that connect, and those form one circle. So a lean mesh that
//! accepts two peers stays that circle, which is the cheapest mesh there is and the slowest.

use std::{
    future::poll_fn,
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::{Error, Result};
use futures::StreamExt;
use libp2p::{
    Multiaddr, Swarm, Transport,
    core::muxing::StreamMuxerBox,
    identity::Keypair,
    swarm::{self, SwarmEvent},
};
use libp2p_gossipsub::{
    Behaviour, ConfigBuilder, Event, IdentTopic, MessageAuthenticity, MessageId, TopicHash,
    ValidationMode,
};
use palmier::Bytes;
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

use crate::play::{NAME, Plan, Player};

/// A peer is connected to its two neighbours in each of this many random circles of its group,
/// which is about the most that a default mesh holds. A smaller group is fully connected.
const CIRCLES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tuning {
    /// Nothing is changed, and messages are signed.
    Default,
    /// A small mesh, no gossip, and messages without author, sequence number or signature.
    Lean,
    LeanSigned,
    /// Like `Lean`, but a publisher sends to all whom it is connected to, and nobody forwards.
    Direct,
}

pub(crate) struct Member {
    swarm: Swarm<Behaviour>,
    topic: TopicHash,
}

pub(crate) async fn start(plan: Plan, tuning: Tuning) -> Result<Vec<Member>> {
    let (mut members, mut addresses) = (Vec::new(), Vec::new());
    for peer in 0..plan.peers() {
        let (mut swarm, topic) =
            (new_swarm(tuning, plan.mesh)?, IdentTopic::new(plan.group_of(peer)));
        swarm.behaviour_mut().subscribe(&topic)?;
        addresses.push(listen(&mut swarm).await?);
        members.push(Member { swarm, topic: topic.hash() });
    }
    // One pair at a time, so that no handshake times out on a small machine.
    for (from, to) in pairs(plan) {
        let [from_peer, to_peer] = [from, to].map(|end| *members[end].swarm.local_peer_id());
        members[from].swarm.dial(addresses[to].clone())?;
        poll_fn(|cx| {
            members.iter_mut().for_each(|member| _ = member.poll_message(cx));
            let knows = |end: usize, other| {
                let mut peers = members[end].swarm.behaviour().all_peers();
                peers.any(|(&peer, topics)| peer == other && !topics.is_empty())
            };
            if knows(from, to_peer) && knows(to, from_peer) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
    Ok(members)
}

/// Who dials whom.
fn pairs(plan: Plan) -> Vec<(usize, usize)> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut pairs = Vec::new();
    let mut add = |from, to| {
        if from != to && !pairs.contains(&(from, to)) && !pairs.contains(&(to, from)) {
            pairs.push((from, to));
        }
    };
    for group in Vec::from_iter(0..plan.peers()).chunks_mut(plan.members) {
        let is_small = group.len() <= 2 * CIRCLES + 1;
        for circle in 1..=CIRCLES {
            if !is_small {
                group.shuffle(&mut random);
            }
            let step = if is_small { circle } else { 1 };
            (0..group.len()).for_each(|at| add(group[at], group[(at + step) % group.len()]));
        }
    }
    pairs
}

fn new_swarm(tuning: Tuning, mesh: usize) -> Result<Swarm<Behaviour>> {
    let key = Keypair::generate_ed25519();
    let (mut config, mut quic) = (ConfigBuilder::default(), libp2p_quic::Config::new(&key));
    if tuning != Tuning::Default {
        config.gossip_lazy(0).gossip_factor(0.0).history_gossip(0).history_length(1);
        config.flood_publish(false).mesh_outbound_min(0);
        config.mesh_n_low(mesh - 1).mesh_n(mesh).mesh_n_high(mesh + 1);
        config.message_id_fn(|message| MessageId::new(&message.data[..NAME]));
        // As quiet as Palmier's own connections.
        quic = quic.disable_path_mtu_discovery();
        (quic.keep_alive_interval, quic.max_idle_timeout) = (Duration::from_secs(25), 60_000);
    }
    if tuning == Tuning::Direct {
        config.flood_publish(true).mesh_n_low(0).mesh_n(0).mesh_n_high(0);
    }
    let authenticity = match tuning {
        Tuning::Default | Tuning::LeanSigned => MessageAuthenticity::Signed(key.clone()),
        Tuning::Lean | Tuning::Direct => {
            config.validation_mode(ValidationMode::Anonymous);
            MessageAuthenticity::Anonymous
        }
    };
    let behaviour = Behaviour::new(authenticity, config.build()?).map_err(Error::msg)?;
    let transport = libp2p_quic::tokio::Transport::new(quic)
        .map(|(peer, connection), _| (peer, StreamMuxerBox::new(connection)));
    let config = swarm::Config::with_tokio_executor().with_idle_connection_timeout(Duration::MAX);
    Ok(Swarm::new(transport.boxed(), behaviour, key.public().to_peer_id(), config))
}

async fn listen(swarm: &mut Swarm<Behaviour>) -> Result<Multiaddr> {
    swarm.listen_on("/ip4/127.0.0.1/udp/0/quic-v1".parse()?)?;
    loop {
        if let SwarmEvent::NewListenAddr { address, .. } = swarm.select_next_some().await {
            return Ok(address);
        }
    }
}

impl Player for Member {
    fn mesh(&self) -> Option<usize> {
        Some(self.swarm.behaviour().mesh_peers(&self.topic).count())
    }

    fn publish(&mut self, payload: Vec<u8>) {
        _ = self.swarm.behaviour_mut().publish(self.topic.clone(), payload);
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        while let Some(event) = ready!(self.swarm.poll_next_unpin(cx)) {
            if let SwarmEvent::Behaviour(Event::Message { message, .. }) = event {
                return Poll::Ready(message.data.into());
            }
        }
        Poll::Pending
    }
}
