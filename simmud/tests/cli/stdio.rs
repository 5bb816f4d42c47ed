//! `peer --stdio`.

use serde_json::{Value, json};

use crate::process::Peer;

const MAX_DATA: usize = 65_536;

fn publish(group: &str, data: &str, reliable: bool) -> Value {
    json!({ "op": "publish", "group": group, "data": data, "reliable": reliable })
}

#[test]
fn a_route_ends_at_the_nearest_peer() {
    let mut peers = Peer::world(3, &[]);
    let ids: Vec<_> =
        peers.iter().map(|peer| u128::from_str_radix(&peer.id, 16).unwrap()).collect();
    let status = peers[2].demand(json!({ "op": "status" }));
    assert_eq!((&status["node_id"], &status["role"]), (&json!(peers[2].id), &json!("member")));
    assert_eq!(peers[2].neighbours(), 2);

    for key in [0, u128::MAX, 1 << 127, ids[0], ids[1], ids[2]] {
        let distance = |id: u128| (id.wrapping_sub(key).min(key.wrapping_sub(id)), id);
        let owner = (0..3).min_by_key(|&index| distance(ids[index])).unwrap();
        let key = format!("{key:032x}");
        let reply = peers[0].demand(json!({ "op": "route", "key": key, "data": "hé\n" }));
        assert_eq!(reply["owner"], peers[owner].id);
        assert_eq!(reply["hops"], u32::from(owner != 0));
        let routed = json!({ "event": "routed", "key": key, "from": peers[0].id, "data": "hé\n" });
        assert_eq!(peers[owner].event("routed"), routed);
    }
}

#[test]
fn objects_change_by_compare_and_set_and_members_hear_of_it() {
    let [mut writer, mut member] = Peer::world(2, &[]).try_into().ok().unwrap();
    member.subscribe("g");
    let on = |op: &str, more: Value| {
        let mut request = more;
        (request["op"], request["group"], request["object"]) = (op.into(), "g".into(), "o".into());
        request
    };
    let state = |line: Value| (line["value"].clone(), line["version"].as_u64().unwrap());
    assert_eq!(state(writer.demand(on("get", json!({})))), (Value::Null, 0));
    assert_eq!(writer.demand(on("put", json!({ "value": "a", "expect": 0 })))["version"], 1);
    assert_eq!(state(member.event("object")), (json!("a"), 1));

    let stale = member.ask(on("put", json!({ "value": "b", "expect": 0 })));
    assert_eq!((&stale["code"], &stale["version"]), (&json!("stale"), &json!(1)));

    writer.send(on("delete", json!({ "expect": 1 })));
    assert_eq!(state(writer.demand(on("get", json!({})))), (Value::Null, 2));
    assert_eq!(state(member.event("object")), (Value::Null, 2));
}

#[test]
fn the_first_message_after_subscribing_arrives_once() {
    for profile in ["paper", "fast", "lean"] {
        let mut peers = Peer::world(4, &["--profile", profile]);
        for round in 0..20 {
            let (group, member) = (format!("group {}", round / 3), round % 3);
            peers[member].subscribe(&group);
            let data = round.to_string();
            peers[3].send(publish(&group, &data, false));
            let heard = peers[member].take(|line| line["data"] == data);
            assert_eq!((&heard["group"], &heard["from"]), (&json!(group), &json!(peers[3].id)));
        }
        for (member, peer) in peers.into_iter().enumerate().take(3) {
            let data = peer.leave().into_iter().filter_map(|l| l["data"].as_str()?.parse().ok());
            assert_eq!(data.filter(|round: &usize| round % 3 == member).count(), 0, "{profile}");
        }
    }
}

#[test]
fn nothing_arrives_after_unsubscribing() {
    let [mut speaker, mut member] = Peer::world(2, &[]).try_into().ok().unwrap();
    member.subscribe("left");
    member.subscribe("kept");
    member.demand(json!({ "op": "unsubscribe", "group": "left" }));
    speaker.demand(publish("left", "1", true));
    speaker.demand(publish("kept", "2", true));
    speaker.leave();
    assert_eq!(member.event("message")["group"], "kept");
    assert!(member.leave().is_empty());
}

#[test]
fn the_size_limit_is_exact_and_never_silent() {
    let mut peers = Peer::world(4, &["--profile", "paper"]);
    peers[1..].iter_mut().for_each(|peer| peer.subscribe("g"));
    let key = peers[3].id.clone();
    // The third takes six bytes of JSON for each of its own.
    let sizes = [String::new(), "x".repeat(MAX_DATA + 1), "\u{1}".repeat(MAX_DATA)];
    for data in sizes.into_iter().chain(["é".repeat(MAX_DATA / 2 + 1), "é".repeat(MAX_DATA / 2)])
    {
        for (request, event, field) in [
            (publish("g", &data, false), "message", "data"),
            (publish("g", &data, true), "message", "data"),
            (json!({ "op": "route", "key": key, "data": data }), "routed", "data"),
            (json!({ "op": "put", "group": "g", "object": "o", "value": data }), "object", "value"),
        ] {
            let reply = peers[0].ask(request);
            if data.len() > MAX_DATA {
                assert_eq!(reply["code"], "too_large");
            } else {
                assert_eq!(reply["ok"], true, "{reply}");
                assert!(peers[3].event(event)[field] == data, "{event} of {} bytes", data.len());
            }
        }
    }
}

#[test]
fn a_bad_line_gets_an_error_and_the_peer_goes_on() {
    let mut peer = Peer::join(None, &[]);
    let deep = format!(r#"{{"id":1,"op":{}"#, "[".repeat(100_000));
    let lines: [(&[u8], Value, &str); 12] = [
        (b"hello", Value::Null, "JSON"),
        (b"[1]", Value::Null, "object"),
        (b"{\"id\":1,\"op\":\"\xff\"}", json!(1), "JSON"),
        (deep.as_bytes(), json!(1), "recursion"),
        (br#"{"op":"status"}"#, Value::Null, "`id`"),
        (br#"{"id":"a"}"#, json!("a"), "`op`"),
        (br#"{"id":[2],"op":"dance"}"#, json!([2]), "dance"),
        (br#"{"id":3,"op":"subscribe"}"#, json!(3), "`group`"),
        (br#"{"id":4,"op":"subscribe","group":7}"#, json!(4), "`group`"),
        (br#"{"id":5,"op":"route","key":"12","data":""}"#, json!(5), "32 hex"),
        (br#"{"id":6,"op":"delete","group":"g","object":"o","expect":-1}"#, json!(6), "`expect`"),
        (br#"{"id":7,"op":"delete","group":"g","object":"o","expct":1}"#, json!(7), "`expct`"),
    ];
    for (line, id, cause) in lines {
        peer.write(line);
        let reply = peer.take(|_| true);
        assert_eq!((&reply["id"], &reply["ok"]), (&id, &json!(false)), "{reply}");
        assert_eq!(reply["code"], "bad_request");
        assert!(reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }

    peer.write(
        format!(r#"{{"id":99,"op":"publish","data":"{}"}}"#, "x".repeat(5 << 20)).as_bytes(),
    );
    assert_eq!(peer.reply(99)["code"], "too_large");
    peer.write("\r\n\u{feff}{\"id\":100,\"op\":\"status\"}\r".as_bytes());
    assert_eq!(peer.reply(100)["ok"], true);
    assert!(peer.leave().is_empty());
}

#[test]
fn a_refusal_has_its_id_wherever_that_stands() {
    let mut peer = Peer::join(None, &[]);
    let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
    let long = format!(r#""{}""#, r#"\"x"#.repeat(1 << 20));
    let values: [&[u8]; 16] = [
        b"NaN",
        b"Infinity",
        b"[-Infinity]",
        b"1e999",
        b"01",
        b"'a'",
        b"",
        br#""\ud83d""#,
        br#"{"\ude00":1}"#,
        br#""\x\\""#,
        b"\"\xff\xc3\"",
        b"\"\t\0\r\"",
        br#"{"id":"not this",}"#,
        br#"["\",\"id\":\"nor this",NaN]"#,
        deep.as_bytes(),
        long.as_bytes(),
    ];
    let id = json!({ "a,b": ["}", 7] });
    for value in values {
        let bad = [br#""fields":"#, value].concat();
        let (rest, own) = (br#""op":"raise","topic":"t""#, format!(r#" "\u0069d" : {id} "#));
        for place in 0..3 {
            let mut members = vec![&bad[..], rest];
            members.insert(place, own.as_bytes());
            peer.write(&[b"{", &members.join(&b',')[..], b"}"].concat());
            let reply = peer.take(|_| true);
            assert_eq!((&reply["id"], &reply["ok"]), (&id, &json!(false)), "{reply}");
        }
    }
    peer.write(br#"{"op":"status","id":8"#);
    assert_eq!(peer.reply(8)["code"], "bad_request");
    peer.write(br#"{"op":"status","id":NaN}"#);
    assert_eq!(peer.take(|_| true)["id"], Value::Null);
    let long = json!("x".repeat(5000));
    peer.write(json!({ "op": "status", "id": long }).to_string().as_bytes());
    assert_eq!(peer.take(|line| line["id"] == long)["code"], "too_large");
}

#[test]
fn an_integer_is_exact_or_refused() {
    let mut peer = Peer::join(None, &[]);
    let wide = ((1u128 << 127) + 2).to_string();
    for id in [&wide, &format!("[-{wide}]"), "0.10000000000000000001", r#""\ud83d""#, "1e999"] {
        peer.write(format!(r#"{{"op":"status","id":{id}}}"#).as_bytes());
        assert!(peer.process.line().starts_with(&format!(r#"{{"id":{id},"#)), "{id}");
    }

    peer.demand(json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0] }));
    let raise = r#"{"id":0,"op":"raise","topic":"t","zones":["z"],"fields":{"a":[N]}}"#;
    let listen = r#"{"id":0,"op":"listen","listener":"l","entity":"me","topic":"t","when":{"field":"a","is":N}}"#;
    for number in [&wide, "18446744073709551616", "-9223372036854775809"] {
        for request in [raise, listen] {
            peer.write(request.replace('N', number).as_bytes());
            let reply = peer.reply(0);
            assert!(reply["error"].as_str().unwrap().contains("2^64"), "{reply}");
        }
    }

    peer.demand(json!({ "op": "join_zone", "entity": "me", "zone": "z" }));
    peer.demand(json!({ "op": "listen", "listener": "l", "entity": "me", "topic": "t" }));
    let fields = json!([u64::MAX, i64::MIN, (1u64 << 53) + 1, 1e30, wide]);
    peer.demand(json!({ "op": "raise", "topic": "t", "zones": ["z"], "fields": fields }));
    assert_eq!(peer.event("heard")["fields"], fields);
}

#[test]
fn requests_wait_for_joining_and_finish_after_the_end_of_input() {
    let mut member = Peer::join(None, &[]);
    member.subscribe("g");
    let mut script = Peer::start(&["--bootstrap", &member.address]);
    // More than a peer takes at once, so that it has to hold some back.
    let count = 5000;
    let feeding = std::thread::spawn(move || {
        for number in 0..count {
            script.send(publish("g", &number.to_string(), true));
            if number % 100 == 0 {
                script.send(json!({ "op": "put", "group": "g", "object": "o", "value": "v" }));
            }
        }
        script.leave().iter().filter(|line| line["ok"] == true).count()
    });
    for number in 0..count {
        assert_eq!(member.event("message")["data"], number.to_string());
    }
    assert_eq!(feeding.join().unwrap(), count + 50);
    assert_eq!(member.demand(json!({ "op": "get", "group": "g", "object": "o" }))["version"], 50);
}

#[test]
fn a_reader_that_stops_harms_nobody_and_is_told_what_it_missed() {
    let [mut speaker, mut quick, mut slow] = Peer::world(3, &[]).try_into().ok().unwrap();
    quick.subscribe("g");
    slow.subscribe("g");
    // 60 MB, more than all the buffers on the way hold.
    let (count, data) = (1000, "x".repeat(60_000));
    for _ in 0..count {
        speaker.demand(publish("g", &data, true));
        quick.event("message");
    }
    // With the quick one gone, a write needs the slow one for its majority.
    quick.leave();
    speaker.demand(json!({ "op": "put", "group": "other", "object": "o", "value": "v" }));
    assert_eq!(speaker.neighbours(), 1);

    let lines = slow.leave();
    let heard = lines.iter().filter(|line| line["event"] == "message").count() as u64;
    let dropped: u64 = lines.iter().filter_map(|line| line["count"].as_u64()).sum();
    assert!(dropped > 0 && heard + dropped >= count, "{heard} heard, {dropped} dropped");
    assert!(lines.iter().any(|line| line["event"] == "gap"));
}

#[test]
fn a_peer_leaves_at_the_end_of_input_though_nobody_reads() {
    let mut peer = Peer::join(None, &[]);
    for _ in 0..5000 {
        peer.send(json!({ "op": "status" }));
    }
    peer.close_input();
    peer.process.succeeds();
}

#[test]
fn entities_enter_move_and_leave() {
    let [mut watcher, mut walker] = Peer::world(2, &[]).try_into().ok().unwrap();
    let spawn = |name, x: f64| json!({ "op": "spawn", "entity": name, "position": [x, 0, -1e6], "radius": 50 });
    let step = |x: f64| json!({ "op": "move", "entity": "ada", "position": [x, 0, -1e6] });
    let from = walker.id.clone();
    let line = |event, x: f64| json!({ "event": event, "observer": "eye", "from": from, "entity": "ada", "position": [x, 0.0, -1e6] });
    watcher.demand(spawn("eye", 999_990.0));
    walker.demand(spawn("ada", 1e6));
    let mut entered = line("entered", 1e6);
    entered["state"] = Value::Null;
    assert_eq!(watcher.event("entered"), entered);
    walker.demand(step(999_980.01));
    assert_eq!(watcher.event("moved"), line("moved", 999_980.01));
    walker.demand(step(0.0));
    assert_eq!(watcher.event("left"), line("left", 0.0));

    watcher.demand(spawn("pet", 999_999.0));
    let own = watcher.take(|line| line["event"] == "entered" && line["observer"] == "eye");
    assert_eq!((&own["entity"], &own["from"]), (&json!("pet"), &json!(watcher.id)));

    assert_eq!(walker.ask(spawn("ada", 0.0))["code"], "bad_request");
    assert_eq!(walker.ask(step(1e6 + 1.0))["code"], "bad_request");
    walker.demand(json!({ "op": "despawn", "entity": "ada" }));
    assert_eq!(walker.ask(step(0.0))["code"], "unknown");
}
