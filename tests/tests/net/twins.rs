//! A key that is carried to another peer.

use palmier_overlay::{
    Notice,
    net::{Identity, Secret},
};

use crate::support::*;

#[test]
fn an_identity_is_carried_as_text_and_shown_by_nothing_else() {
    let identity = Identity::generate();
    let text = identity.export();
    for copy in [text.clone(), format!("\u{feff} {}\r\n", text.to_uppercase())] {
        assert_eq!(copy.parse::<Identity>().unwrap().to_secret(), identity.to_secret());
    }
    let secret = &text[20..40];
    assert!(!format!("{identity:?}").contains(secret));

    let mut mistyped = text.clone();
    mistyped.replace_range(50..51, if &text[50..51] == "0" { "1" } else { "0" });
    for (bad, cause) in [
        (mistyped, "one of its digits is wrong"),
        (text[..70].to_owned(), "72 hex digits"),
        (format!("{}é", &text[..82]), "72 hex digits"),
        (identity.id().to_string(), "must begin with"),
    ] {
        let error = bad.parse::<Identity>().unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(secret), "{error}");
    }
}

#[test]
fn a_twin_stops_whichever_way_it_comes() {
    for (listen, secret) in [(QUIC, None), (TCP, Some(Secret::new("open sesame")))] {
        let options = || secret.iter().cloned().fold(listening(listen), |it, one| it.secret(one));
        let identity = Identity::generate();
        let original = Player::start(options().identity(identity.clone())).joined();
        let friend = Player::start(options().bootstrap(address(&original.address()))).joined();
        let nameless = original.address().split("/p2p/").next().map(address).unwrap();
        for way in [
            options().bootstrap(address(&original.address())),
            options().bootstrap(nameless),
            options().bootstrap(address(&friend.address())),
            options().known(original.view(|overlay| overlay.known_peers())),
        ] {
            let twin = Player::start(way.identity(identity.clone()));
            until("it has stopped", || twin.was_told(&Notice::Stopped));
            let notices = twin.notices();
            let [.., Notice::Refused(why), _] = &notices[..] else { panic!("{notices:?}") };
            assert!(why.to_string().contains("identity"), "{why}");
            until("they are linked", || friend.view(|overlay| overlay.is_linked(original.id())));
            assert_can_talk(&original, &friend);
        }
        assert!(!original.was_told(&Notice::Stopped));
    }
}
