//! Palmier with its defaults: all peers are in one world, and its upkeep counts.

use std::task::{Context, Poll, ready};

use anyhow::{Result, bail};
use futures::{StreamExt, future::try_join_all};
use palmier::{Bytes, Delivery, Event, World};

use crate::play::{Plan, Player};

pub(crate) struct Member {
    world: World,
    group: String,
}

pub(crate) async fn start(plan: Plan) -> Result<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    for peer in 0..plan.peers() {
        let mut builder = World::named("versus").share_runtime().listen("127.0.0.1:0".parse()?);
        if let Some(founder) = members.first() {
            builder = builder.bootstrap(founder.world.addresses()[0].parse()?);
        }
        let world = builder.start()?;
        until(&world, |event| matches!(event, Event::Joined)).await?;
        members.push(Member { world, group: plan.group_of(peer) });
    }
    try_join_all(members.iter().map(async |Member { world, group }| {
        world.subscribe(group)?;
        until(world, |event| matches!(event, Event::Done { result: Ok(_), .. })).await
    }))
    .await?;
    Ok(members)
}

async fn until(mut world: &World, is_awaited: impl Fn(&Event) -> bool) -> Result<()> {
    while let Some(event) = world.next().await {
        if is_awaited(&event) {
            return Ok(());
        }
    }
    bail!("a peer stopped")
}

impl Player for Member {
    fn publish(&mut self, payload: Vec<u8>) {
        _ = self.world.publish(&self.group, payload, Delivery::Ordinary);
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        while let Some(event) = ready!(self.world.poll_next_unpin(cx)) {
            if let Event::Message { data, .. } = event {
                return Poll::Ready(data);
            }
        }
        Poll::Pending
    }
}
