//! A callback that calls its own peer, or panics.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    task::Poll,
};

use palmier_overlay::{
    Application, Class, Config, Handle, Id, Malformed, Notice, Overlay, Routed, net,
};

use crate::support::*;

#[test]
fn a_call_from_a_callback_panics_and_does_not_hang() {
    let (player, other) = Player::pair(QUIC);
    let handle = player.0.handle();
    assert!(!handle.is_in_callback());
    handle.read(|_, _| {
        assert!(handle.is_in_callback() && !other.0.handle().is_in_callback());
        std::thread::scope(|scope| _ = scope.spawn(|| assert!(!handle.is_in_callback())));
        let panic = catch_unwind(AssertUnwindSafe(|| handle.leave())).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("its own callbacks"));
    });
    assert_can_talk(&player, &other);
}

#[test]
fn a_panic_in_the_programs_closure_stops_the_peer() {
    let player = Player::found(QUIC);
    let change = || player.0.handle().with(|_, _| panic!("half way"));
    assert!(catch_unwind(AssertUnwindSafe(change)).is_err());
    assert!(player.was_told(&Notice::Stopped));
    until("the port is free", || std::net::UdpSocket::bind(player.socket()).is_ok());
}

/// Calls its own peer when a message comes.
#[derive(Default)]
struct Careless {
    handle: Option<Handle<Self>>,
    stopped: bool,
}

impl Application for Careless {
    fn on_deliver(&mut self, _: &mut Overlay, _: Routed) -> Result<(), Malformed> {
        self.handle.take().inspect(|handle| handle.leave());
        Ok(())
    }

    fn on_notice(&mut self, _: &mut Overlay, notice: &Notice) {
        self.stopped |= *notice == Notice::Stopped;
    }
}

#[test]
fn a_panic_on_the_peers_thread_wakes_whoever_waits() {
    let peer = net::start(Config::default(), listening(QUIC), Careless::default()).unwrap();
    let handle = peer.handle();
    handle.take(|careless| careless.handle = Some(handle.clone()));
    let (sender, mut unsent) = (Player::join(QUIC, &peer.addresses()[0]), true);
    let key: Id = handle.read(|_, overlay| overlay.id());
    let stopped = poll_fn(|cx| {
        let state = handle.poll(cx, |it| if it.stopped { Poll::Ready(()) } else { Poll::Pending });
        if std::mem::take(&mut unsent) {
            let send = |_: &mut _, it: &mut Overlay| it.route(key, 0, &(), Class::Reliable);
            sender.0.handle().with(send).unwrap();
        }
        state
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let start = std::time::Instant::now();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, stopped).await.unwrap() });
    peer.wait(PATIENCE);
    assert!(start.elapsed() < PATIENCE, "only the timeout has ended the wait");
}
