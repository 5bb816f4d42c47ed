//! The `palmier` API on real sockets.

use std::net::{TcpListener, UdpSocket};

use futures::StreamExt;
use palmier::{Bytes, Delivery, Error, Event, Time, World, limits::MAX_DATA};

use crate::support::{BOTH, PATIENCE, QUIC, TCP, address, until};

fn start(listen: &str, bootstrap: Option<&World>) -> World {
    let builder = World::named("meadow").listen(address(listen));
    let addresses = bootstrap.iter().map(|world| address(&world.addresses()[0]));
    addresses.fold(builder, |builder, address| builder.bootstrap(address)).start().unwrap()
}

/// Polls as a game's frames would, until `pick` takes an event.
pub(crate) fn next<T>(world: &World, pick: impl Fn(Event) -> Option<T>) -> T {
    let mut picked = None;
    until("the event comes", || {
        picked = std::iter::from_fn(|| world.poll()).find_map(&pick);
        picked.is_some()
    });
    picked.unwrap()
}

fn subscribe(world: &World) {
    world.subscribe("chat").unwrap();
    next(world, |event| matches!(event, Event::Done { result: Ok(_), .. }).then_some(()));
}

fn message(event: Event) -> Option<Bytes> {
    if let Event::Message { data, .. } = event { Some(data) } else { None }
}

fn assert_drop_frees_the_port(world: World) {
    let socket = ("127.0.0.1", address(&world.addresses()[0]).port());
    assert!(UdpSocket::bind(socket).is_err() && TcpListener::bind(socket).is_err());
    drop(world);
    assert!(UdpSocket::bind(socket).is_ok() && TcpListener::bind(socket).is_ok());
}

#[test]
fn a_world_that_its_own_rule_drops_leaves_gracefully() {
    let stayer = start(BOTH, None);
    let world = start(BOTH, Some(&stayer));
    subscribe(&world);
    let holder = std::sync::Arc::new(std::sync::Mutex::new(None::<World>));
    let held = holder.clone();
    world.vet(move |_| held.lock().unwrap().take().is_none());
    *holder.lock().unwrap() = Some(world);
    stayer.publish("chat", "bye", Delivery::Reliable).unwrap();
    until("it has left", || stayer.status().leaf_set.is_empty());
    // After a crash, the stayer would be offline.
    assert!(stayer.status().online && holder.lock().unwrap().is_none());
}

#[test]
fn a_world_needs_no_runtime_and_no_polling() {
    let unpolled = start(BOTH, None);
    let joiner = start(BOTH, Some(&unpolled));
    subscribe(&joiner);
    unpolled.publish("chat", "hello", Delivery::Reliable).unwrap();
    assert_eq!(next(&joiner, message), "hello");
    assert_eq!(joiner.status().leaf_set, [unpolled.id()]);
    assert_drop_frees_the_port(unpolled);
}

#[test]
fn a_joiner_takes_the_time_of_the_world() {
    for listen in [QUIC, TCP] {
        let founder = start(listen, None);
        until("the world is a second old", || founder.clock().as_micros() > 1_000_000);
        let joiner = start(listen, Some(&founder));
        next(&joiner, |event| matches!(event, Event::Joined).then_some(()));
        let (own, before, shared, after) =
            (joiner.now(), founder.clock(), joiner.clock(), founder.clock());
        // No packet can have been on its way for longer than the joiner has run.
        let doubt = own - Time::ZERO;
        assert!(before <= shared + doubt && shared <= after + doubt, "{shared:?} at {after:?}");
        assert!(shared.as_micros() > 1_000_000);
    }
}

#[tokio::test]
async fn a_world_is_a_stream_on_a_single_thread() {
    let founder = start(BOTH, None);
    let mut joiner = start(BOTH, Some(&founder));
    let life = async {
        assert!(matches!(joiner.next().await, Some(Event::Joined)));
        joiner.leave();
        joiner.collect::<Vec<_>>().await
    };
    let rest = tokio::time::timeout(PATIENCE, life).await.unwrap();
    assert!(matches!(rest[..], [Event::Stopped]), "{rest:?}");
    assert_drop_frees_the_port(founder);
}

#[test]
fn the_largest_message_reaches_a_group_and_a_larger_one_is_an_error() {
    for listen in [QUIC, TCP] {
        let mut worlds = vec![start(listen, None)];
        for _ in 0..4 {
            worlds.push(start(listen, worlds.first()));
            next(worlds.last().unwrap(), |event| matches!(event, Event::Joined).then_some(()));
        }
        worlds.iter().for_each(subscribe);
        let (publisher, others) = worlds.split_last().unwrap();
        for delivery in [Delivery::Ordinary, Delivery::Reliable] {
            let refused = publisher.publish("chat", vec![7; MAX_DATA + 1], delivery);
            assert!(matches!(refused, Err(Error::TooLarge { .. })));
            for data in [vec![7; MAX_DATA], Vec::new()] {
                publisher.publish("chat", data.clone(), delivery).unwrap();
                assert!(others.iter().all(|other| next(other, message) == data));
            }
        }
    }
}
