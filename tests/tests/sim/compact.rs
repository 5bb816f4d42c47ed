//! The compact form of ordinary updates.

use bytes::Bytes;
use palmier_proto::{
    compact::{self, Form},
    overlay::Id,
    scribe::{Proof, Update},
};
use proptest::{collection::vec, option, prelude::*};

use crate::routing::seeded;

fn any_update() -> impl Strategy<Value = Update> {
    let number = || prop_oneof![0u32..3, any::<u32>()];
    let bytes = |length| vec(any::<u8>(), length).prop_map(Bytes::from);
    let proof = (bytes(32..33), number(), bytes(64..65), bytes(64..65), 0..5usize).prop_map(
        |(key, stamp, signature, path, depth)| Proof {
            key,
            stamp,
            signature,
            path: path.slice(..16 * depth),
        },
    );
    let author = option::of((proof, any::<u32>()));
    (author, any::<u64>(), [number(), number(), number()], 0..4, bytes(0..40)).prop_map(
        |(author, sequence, [channel, slot, hops], way, data)| {
            let (proof, incarnation) = author.unzip();
            let (incarnation, rest) = (incarnation.unwrap_or(0), Update::default());
            Update { proof, incarnation, sequence, channel, slot, hops, way, data, ..rest }
        },
    )
}

fn reads_back(form: Form, update: &Update) -> Option<(Form, Update)> {
    let encoded = Bytes::from(compact::encode_as(form, update));
    for cut in 0..encoded.len() - update.data.len() {
        assert_eq!(compact::decode(encoded.slice(..cut)), None);
    }
    compact::decode(encoded)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn an_update_reads_back_and_a_cut_header_is_refused(
        tag: u64,
        alias in 1..u32::MAX,
        update in any_update(),
    ) {
        let whole = Form::Whole { tag };
        assert_eq!(reads_back(whole, &update), Some((whole, update.clone())));
        if let Some(proof) = update.proof.clone() {
            let base = proof.stamp / 3;
            let introducing = Form::Introducing { tag, alias, base };
            assert_eq!(reads_back(introducing, &update), Some((introducing, update.clone())));
            let proof = Some(Proof { key: Bytes::new(), stamp: proof.stamp - base, ..proof });
            let bare = Update { proof, incarnation: 0, ..update.clone() };
            let read = reads_back(Form::Aliased { alias, base }, &update);
            assert_eq!(read, Some((Form::Aliased { alias, base: 0 }, bare)));
        }
    }
}

#[test]
fn a_position_has_the_documented_layout() {
    let data = Bytes::from("xy");
    let update = Update { sequence: 300, slot: 5, hops: 1, data, ..Update::default() };
    let encoded = compact::encode(compact::tag(Id { high: 0x0103, low: 1 }), &update);
    assert_eq!(encoded, [0x90, 2, 1, 0, 0, 0, 0, 0, 0, 0xac, 2, 5, b'x', b'y']);

    let proof = Some(Proof { stamp: 1009, signature: vec![7; 64].into(), ..Proof::default() });
    let update = Update { proof, hops: 2, way: 1, ..update };
    let mut encoded = compact::encode_as(Form::Aliased { alias: 3, base: 1000 }, &update);
    assert_eq!(encoded, [&[0xf1, 3, 9, 0xac, 2, 5, 16][..], &[7; 64], b"xy"].concat());
    encoded[0] |= 0x04;
    assert_eq!(compact::decode(encoded.into()), None, "both a key and an alias");
}
