//! The `events` scenario, and the zones, conditions and areas of `peer --stdio`.

use serde_json::{Value, json};

use crate::process::{Peer, fails, figure, report, run};

const SQUARE: &str = "sim --scenario events --peers 30 --duration 15s";

fn events(options: &str) -> Value {
    let report = report(&format!("{SQUARE} {options}"), &[]);
    let events = &report["events"];
    assert!(figure(events, "missed") <= 0.001 * figure(events, "steps"), "{options}: {events}");
    assert_eq!(events["duplicates"], 0, "{options}: {events}");
    events.clone()
}

/// How many of 30 users are within `reach` of an object, summed over all steps of 15 s of action 4.
/// It takes the usual approximation of where walkers between random waypoints are: along each axis,
/// a density of 6u(1 - u).
fn estimate(reach: f64) -> f64 {
    let cells = || (0..64).map(|cell| (f64::from(cell) + 0.5) / 64.0);
    let weight = |u: f64| 6.0 * u * (1.0 - u) / 64.0;
    let near = |x: f64, y: f64| -> f64 {
        let within = |&(u, v): &(f64, f64)| (256.0 * u - x).hypot(256.0 * v - y) <= reach;
        let all = cells().flat_map(|u| cells().map(move |v| (u, v)));
        all.filter(within).map(|(u, v)| 30.0 * weight(u) * weight(v)).sum()
    };
    let of_step = |step: u32| {
        let lanes = (0..10).map(|lane| 12.8 + 25.6 * f64::from(lane));
        let actions = (0..15).filter(|action| action * 10 + step < 150).count();
        actions as f64 * lanes.map(|y| near(10.0 + 2.0 * f64::from(step), y)).sum::<f64>()
    };
    (0..119).map(of_step).sum()
}

#[test]
fn single_events_reach_about_as_many_as_geometry_says() {
    let single = events("--action 4 --send single");
    let share = figure(&single, "steps") / (estimate(64.0) + estimate(74.0));
    assert!((0.8..1.2).contains(&share), "{share}: {single}");
    // A raiser's own steps are not delivered, and those that nearly touch are.
    let share = figure(&single, "deliveries") / figure(&single, "steps");
    assert!((0.9..1.2).contains(&share), "{share}: {single}");
}

#[test]
fn a_continuous_event_has_the_same_steps_for_far_fewer_messages() {
    let single = events("--send single");
    for area in ["minimum", "maximum"] {
        let continuous = events(&format!("--send continuous --area {area}"));
        assert_eq!(continuous["steps"], single["steps"]);
        for cost in ["deliveries", "messages", "bytes"] {
            let (less, more) = (figure(&continuous, cost), figure(&single, cost));
            assert!(less > 0.0 && less < more / 5.0, "{area}: {continuous} and {single}");
        }
    }
}

#[test]
fn each_action_touches_more_than_the_one_before() {
    let steps = [1, 2, 3, 4].map(|action| figure(&events(&format!("--action {action}")), "steps"));
    assert!(steps.is_sorted() && steps[0] < steps[2] && steps[2] < steps[3], "{steps:?}");
}

#[test]
fn steps_beyond_a_partition_are_missed() {
    let words = "sim --scenario events --peers 12 --duration 25s --send single --partition 0s..25s";
    let events = &report(words, &[])["events"];
    assert!(figure(events, "missed") > 0.1 * figure(events, "steps"), "{events}");
}

#[test]
fn actions_go_on_under_faults_and_equal_arguments_give_equal_bytes() {
    for send in ["single", "continuous"] {
        let words = format!(
            "sim --scenario events --peers 12 --duration 10s --action 2 --send {send} --json \
             --churn 20s --crash 25%@3s --loss 0.02 --skew"
        );
        let text = run(&words, &[]);
        assert_eq!(text, run(&words, &[]));
        let report: Value = serde_json::from_str(&text).unwrap();
        assert!(figure(&report, "events.steps") > 100.0, "{}", report["events"]);
        let settings = &report["settings"];
        assert_eq!([&settings["action"], &settings["send"]], ["2", send]);
        assert_eq!(settings["area"].as_str(), (send == "continuous").then_some("minimum"));
    }
}

#[test]
fn reports_of_real_and_simulated_peers_add_up() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["sim", "swarm"].map(|command| {
        let file = folder.path().join(command).to_str().unwrap().to_owned();
        let words = "--scenario events --peers 5 --action 4 --duration 2s --warmup 1s --out";
        run(&format!("{command} {words}"), &[&file]);
        file
    });
    let files = files.each_ref().map(String::as_str);
    let (parts, merged) = (files.map(|file| report("report", &[file])), report("report", &files));
    assert!(figure(&parts[1], "events.deliveries") > 0.0, "{}", parts[1]["events"]);
    for name in ["deliveries", "messages", "bytes", "steps", "missed", "duplicates"] {
        let of = |report: &Value| figure(&report["events"], name);
        assert_eq!(of(&merged), of(&parts[0]) + of(&parts[1]), "{name}");
    }
    assert!(run("report", &files).contains(&format!("{} messages", merged["events"]["messages"])));
}

#[test]
fn options_that_do_not_fit_are_refused() {
    for (words, cause) in [
        ("sim --action 1", "--action needs --scenario events"),
        ("swarm --scenario fish --send single", "--send needs --scenario events"),
        ("sim --area maximum", "--area needs --scenario events"),
        ("sim --scenario events --action 5", "1..=4"),
        ("sim --scenario events --send twice", "continuous"),
        ("sim --scenario events --send single --area maximum", "--area needs --send continuous"),
        ("sim --scenario events --radius 9", "--scenario trace"),
        ("sim --scenario events --filter tiers", "--filter needs"),
        ("sim --scenario events --reliable", "--reliable needs"),
    ] {
        fails(words, &[], 2, cause);
    }
}

/// Two peers, of which the second has the entity `me` at the origin.
fn pair() -> [Peer; 2] {
    let mut peers: [Peer; 2] = Peer::world(2, &[]).try_into().ok().unwrap();
    peers[1].demand(json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0], "radius": 10 }));
    peers
}

fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

fn listen(name: &str, more: Value) -> Value {
    with(json!({ "op": "listen", "listener": name, "entity": "me", "topic": "t" }), more)
}

fn raise(fields: Value, more: Value) -> Value {
    with(json!({ "op": "raise", "topic": "t", "fields": fields }), more)
}

#[track_caller]
fn hears(peer: &mut Peer, fields: &Value) -> Value {
    peer.take(|line| line["event"] == "heard" && line["fields"] == *fields)
}

#[track_caller]
fn assert_hears_no_more(peer: Peer) {
    let rest = peer.leave();
    assert!(rest.iter().all(|line| line["event"] != "heard"), "{rest:?}");
}

#[test]
fn a_listener_hears_at_once_what_meets_its_condition() {
    let [mut raiser, mut hearer] = pair();
    let when = json!({ "or": [
        { "field": "a", "is": u64::MAX },
        { "field": "hit.force", "above": 2.5, "at_most": 4 },
        { "and": [{ "field": "kind", "among": ["ice", true] }, { "not": { "field": "a", "below": 0 } }] },
    ] });
    hearer.demand(listen("picky", json!({ "when": when })));
    for (fields, wanted) in [
        (json!({ "a": u64::MAX, "more": [null, "é", -1.5] }), true),
        (json!({ "a": u64::MAX - 1 }), false),
        (json!({ "hit": { "force": 2.5 } }), false),
        (json!({ "hit": { "force": 4.5 } }), false),
        (json!({ "hit": { "force": 4 } }), true),
        (json!({ "kind": "ice", "a": -1 }), false),
        (json!(null), false),
        (json!({ "kind": "ice" }), true),
    ] {
        raiser
            .demand(raise(fields.clone(), json!({ "everywhere": true, "deadline_ms": u64::MAX })));
        if wanted {
            let heard = json!({
                "event": "heard", "listener": "picky", "entity": "me", "topic": "t",
                "from": raiser.id, "fields": fields, "zones": [], "area": [],
            });
            assert_eq!(hears(&mut hearer, &fields), heard);
        }
    }

    hearer.demand(json!({ "op": "unlisten", "listener": "picky" }));
    hearer.demand(listen("last", json!({ "when": { "field": "kind", "is": true } })));
    raiser.demand(raise(json!({ "kind": true }), json!({ "everywhere": true })));
    assert_eq!(hearer.event("heard")["listener"], "last");
    assert_hears_no_more(hearer);
}

#[test]
fn zones_nest_and_list_their_members() {
    let [mut raiser, mut hearer] = pair();
    hearer.demand(listen("sentry", json!({})));
    hearer.demand(json!({ "op": "join_zone", "entity": "me", "zone": "castle/cellar" }));
    let members = |peer: &mut Peer, zone: &str| {
        peer.demand(json!({ "op": "members", "zone": zone }))["members"].clone()
    };
    let me = json!({ "entity": "me", "from": hearer.id, "zone": "castle/cellar" });
    assert_eq!(members(&mut raiser, "castle"), json!([me]));
    raiser.demand(raise(json!(1), json!({ "zones": ["castle/cellar/cask", "moor"] })));
    raiser.demand(raise(json!(2), json!({ "zones": ["castle"] })));
    assert_eq!(hears(&mut hearer, &json!(2))["zones"], json!(["castle"]));

    let change =
        json!({ "op": "change_zone", "entity": "me", "from": "castle/cellar", "to": "inn" });
    hearer.demand(change);
    assert_eq!(members(&mut raiser, "castle"), json!([]));
    raiser.demand(json!({ "op": "spawn", "entity": "host", "position": [500, 0, 0] }));
    raiser.demand(json!({ "op": "join_zone", "entity": "host", "zone": "inn" }));
    raiser.demand(raise(json!(3), json!({ "zones": ["castle"] })));
    raiser.demand(raise(json!(4), json!({ "entity": "host" })));
    assert_eq!(hears(&mut hearer, &json!(4))["zones"], json!(["inn"]));

    hearer.demand(json!({ "op": "leave_zone", "entity": "me", "zone": "inn" }));
    let host = json!({ "entity": "host", "from": raiser.id, "zone": "inn" });
    assert_eq!(members(&mut raiser, "inn"), json!([host]));
    assert_hears_no_more(hearer);
}

#[test]
fn an_area_reaches_those_whose_interest_it_meets() {
    let [mut raiser, mut hearer] = pair();
    hearer.demand(listen("sentry", json!({})));
    let shapes = |x: f64| {
        [
            json!({ "shape": "point", "position": [x, 0.0, 0.0] }),
            json!({ "shape": "segment", "from": [x, -90.0, 0.0], "to": [x, 90.0, 0.0] }),
            json!({ "shape": "sphere", "position": [x + 50.0, 0.0, 0.0], "radius": 50.0 }),
            json!({ "shape": "box", "from": [x, -90.0, -90.0], "to": [90.0, 90.0, 90.0] }),
        ]
    };
    raiser.demand(raise(json!("far"), json!({ "area": shapes(11.0) })));
    for shape in shapes(9.0) {
        raiser.demand(raise(shape["shape"].clone(), json!({ "area": [shape] })));
        assert_eq!(hears(&mut hearer, &shape["shape"])["area"], json!([shape]));
    }
    assert_hears_no_more(hearer);
}

#[test]
fn bad_requests_name_their_cause() {
    let mut peer = Peer::join(None, &[]);
    let spawn = json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0] });
    peer.demand(spawn.clone());
    peer.demand(listen("sentry", json!({})));
    let when = |condition: Value| listen("new", json!({ "when": condition }));
    let aimed = |more: Value| raise(json!(1), more);
    let area = |shape: Value| aimed(json!({ "area": [shape] }));
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let bad = [
        (when(json!({ "field": "a", "iss": 1 })), "`iss`"),
        (when(json!({ "not": { "feild": "a", "is": 1 } })), "`feild`"),
        (when(json!({ "field": "a" })), "`among`"),
        (when(json!({ "field": "a", "is": null })), "`is`"),
        (when(json!({ "or": {} })), "`or` must be a list"),
        (when(json!({ "or": [], "and": [] })), "exactly one"),
        (when(json!("a > 1")), "an object"),
        (listen("sentry", json!({})), "already"),
        (listen("", json!({})), "`listener`"),
        (listen("new", json!({ "topic": 1 })), "`topic`"),
        (area(json!({ "shape": "ball" })), "`ball`"),
        (area(json!({ "shape": "sphere", "position": [0, 0, 0], "raduis": 1 })), "`raduis`"),
        (area(json!({ "shape": "sphere", "position": [0, 0, 0], "radius": -1 })), "radius"),
        (area(json!({ "shape": "point", "position": [0, 0] })), "`area[0]`"),
        (aimed(json!({})), "`everywhere`"),
        (aimed(json!({ "entity": "me", "everywhere": false })), "`everywhere`"),
        (aimed(json!({ "area": [] })), "`area` is empty"),
        (aimed(json!({ "zones": "inn" })), "`zones`"),
        (aimed(json!({ "zone": "inn" })), "`zone`"),
        (aimed(json!({ "deadline_ms": -1 })), "`deadline_ms`"),
        (json!({ "op": "raise", "topic": "t" }), "`fields`"),
        (json!({ "op": "members", "zone": "a//b" }), "slash"),
    ];
    let large = [
        (when(json!({ "field": "a", "among": (0..1000).collect::<Vec<_>>() })), "a condition"),
        (raise(json!("x".repeat(70_000)), json!({})), "65536"),
        (raise(nested(33), json!({})), "`fields`"),
    ];
    let unknown = [
        (json!({ "op": "unlisten", "listener": "new" }), "listener"),
        (json!({ "op": "join_zone", "entity": "you", "zone": "inn" }), "entity"),
        (aimed(json!({ "entity": "you" })), "entity"),
    ];
    for (code, cases) in [("bad_request", &bad[..]), ("too_large", &large), ("unknown", &unknown)] {
        for (request, cause) in cases {
            let reply = peer.ask(request.clone());
            assert_eq!(reply["code"], code, "{request}: {reply}");
            assert!(reply["error"].as_str().unwrap().contains(cause), "{request}: {reply}");
        }
    }

    // A listener ends with its entity, which frees its name.
    peer.demand(json!({ "op": "despawn", "entity": "me" }));
    peer.demand(spawn);
    peer.demand(listen("sentry", json!({})));
    peer.demand(raise(nested(32), json!({ "everywhere": true })));
    hears(&mut peer, &nested(32));
    assert_hears_no_more(peer);
}
