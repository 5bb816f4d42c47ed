//! One word that holds a world, its secret and some of its peers.

use palmier::{Address, Builder, Event, Invitation, InvitationError, PortMapping, Secret, World};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    support::{BOTH, address, until},
    world::next,
};

fn joined(builder: Builder) -> World {
    let world = builder.listen(address(BOTH)).start().unwrap();
    next(&world, |event| match event {
        Event::Refused { reason, .. } => panic!("{reason}"),
        event => (event == Event::Joined).then_some(()),
    });
    world
}

fn private(name: &str) -> World {
    joined(World::named(name).secret(Secret::from_key([7; 32])))
}

fn word(world: &World) -> String {
    world.invitation().unwrap().to_string()
}

fn invited(text: &str) -> Builder {
    World::named("any").bootstrap(address(text))
}

#[test]
fn it_alone_takes_a_friend_into_a_private_world_and_its_folder() {
    let (host, folder) = (private("cellar"), tempfile::tempdir().unwrap());
    assert_eq!(host.port_mapping(), PortMapping::Off);
    let word = word(&host);
    assert!(word.len() < 100 && word.bytes().all(|it| it.is_ascii_alphanumeric()), "{word}");
    let friend = joined(invited(&word).data_dir(folder.path()));
    assert_eq!((friend.name(), friend.status().leaf_set), ("cellar", vec![host.id()]));
    drop(friend);
    joined(World::named("cellar").secret(Secret::from_key([7; 32])).data_dir(folder.path()));
}

#[test]
fn it_outlasts_its_author() {
    let founder = private("cellar");
    let author = joined(invited(&word(&founder)));
    let word = word(&author);
    drop(author);
    let friend = joined(invited(&word));
    until("they meet", || founder.status().leaf_set == [friend.id()]);
}

#[test]
fn a_refusal_ends_the_join_though_another_address_is_dead() {
    let founder = joined(World::named("cellar").version(2, 2..));
    let author = joined(invited(&word(&founder)).version(2, 2..));
    let word = word(&author);
    drop(author);
    let old = invited(&word).version(1, 1..).start().unwrap();
    let reason = next(&old, |event| match event {
        Event::Refused { reason, .. } => Some(reason),
        _ => None,
    });
    assert!(reason.contains("version"), "{reason}");
}

#[test]
fn a_peer_that_has_not_joined_invites_nobody() {
    let silent = std::net::UdpSocket::bind(BOTH).unwrap();
    let world = invited(&silent.local_addr().unwrap().to_string()).start().unwrap();
    assert_eq!(world.invitation(), None);
}

#[test]
fn it_survives_chats_and_mail() {
    let invitation = private("Ada's café").invitation().unwrap();
    let word = invitation.to_string();
    let (start, end) = word.split_at(40);
    for pasted in [
        format!("  {word}\r\n"),
        word.to_uppercase(),
        format!("P{}.", &word[1..]),
        format!("“{word}”"),
        format!("`{word}`"),
        format!("Join me: {word} and be quick"),
        format!("/join {word}"),
        format!("> {start}-\n> {end}"),
    ] {
        assert_eq!(address(&pasted).invitation(), Some(&invitation), "{pasted}");
    }
    assert_eq!(address(&word).to_string(), word);
    assert_eq!(address("palmier1.example.org:4000").invitation(), None);
}

#[test]
fn a_damaged_one_is_refused_without_showing_its_secret() {
    let word = word(&private("cellar"));
    for at in "palmier1".len()..word.len() {
        let other = if &word[at..=at] == "q" { "p" } else { "q" };
        for damaged in [&word[..at], &[&word[..at], other, &word[at + 1..]].concat()] {
            assert_eq!(damaged.parse::<Invitation>(), Err(InvitationError::Damaged), "{damaged}");
        }
    }
    for text in
        [&word[..90], &word[1..], &format!("/join {}", &word[..90]), &format!("/{}", &word[1..])]
    {
        let error = text.parse::<Address>().unwrap_err().to_string();
        assert!(!error.contains(&word[30..40]), "{error}");
    }
    assert!(!format!("{:?}", invited(&word)).contains("7, 7"));
}

#[test]
fn it_is_refused_where_it_makes_no_sense() {
    let [one, other] = ["one", "other"].map(|name| address(&word(&private(name))));
    for (builder, cause) in [
        (World::named("any").listen(one.clone()), "`listen` cannot be an invitation"),
        (World::named("any").external(one.clone()), "`external` cannot be an invitation"),
        (World::named("any").bootstrap(one).bootstrap(other), "two worlds"),
    ] {
        let error = builder.start().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn one_to_an_open_world_does_not_undo_a_secret() {
    let open = joined(World::named("meadow"));
    let wary = invited(&word(&open)).secret(Secret::from_key([7; 32])).start().unwrap();
    next(&wary, |event| matches!(event, Event::Refused { .. }).then_some(()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn made_up_text_is_none(text in "(palmier1)?\\PC{0,200}") {
        prop_assert!(text.parse::<Invitation>().is_err());
        prop_assert!(!text.parse::<Address>().is_ok_and(|it| it.invitation().is_some()));
    }
}
