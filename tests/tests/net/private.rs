//! Worlds with a secret.

use palmier_overlay::net::Secret;

use crate::support::*;

#[test]
fn only_the_right_secret_joins_over_either_transport() {
    let (right, wrong) = (Secret::new("right"), Secret::new("wrong"));
    for listen in [QUIC, TCP] {
        let founder = Player::start(listening(listen).secret(right.clone())).joined();
        let joining = || listening(listen).bootstrap(address(&founder.address()));

        let reason = Player::start(joining()).refusal();
        assert!(reason.contains("has no secret"), "{reason}");
        let reason = Player::start(joining().secret(wrong.clone())).refusal();
        assert!(reason.contains("wrong secret"), "{reason}");
        assert!(founder.leaves().is_empty());

        assert_can_talk(&founder, &Player::start(joining().secret(right.clone())).joined());
    }
}
