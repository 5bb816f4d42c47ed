//! `--web` and `--metrics` over plain HTTP. The page itself is tested in `web/test`.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::process::{Peer, Process, command, eventually, fails};

pub(crate) struct Site(String);

pub(crate) struct Response {
    status: u16,
    head: String,
    pub(crate) body: String,
}

impl Site {
    pub(crate) fn of(process: &Process, what: &str) -> Self {
        let url = process.noted(&format!("{what}: http://"));
        Self(url.split('/').next().unwrap().into())
    }

    /// Each of `headers` ends its own line.
    fn send(&self, line: &str, headers: &str, body: &str) -> Response {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        let rest = format!("Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(format!("{line} HTTP/1.1\r\n{headers}{rest}").as_bytes()).unwrap();
        let mut text = String::new();
        // A server that refuses a request unread may reset the connection after its answer.
        let _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &format!("Host: {}\r\n", self.0), "")
    }

    fn post(&self, body: &str) -> Response {
        self.send("POST /api", &format!("Host: {0}\r\nOrigin: http://{0}\r\n", self.0), body)
    }

    #[track_caller]
    fn ask(&self, request: Value) -> Value {
        let response = self.post(&request.to_string());
        assert_eq!(response.status, 200, "{}", response.body);
        serde_json::from_str(&response.body).unwrap()
    }

    #[track_caller]
    fn await_frame(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut frame = Value::Null;
        eventually(what, || {
            frame = self.ask(json!({ "op": "frame" }));
            wanted(&frame)
        });
        frame
    }
}

fn is_playing(frame: &Value) -> bool {
    frame["phase"].as_str().is_some_and(|phase| phase.starts_with("playing"))
}

fn count(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}

fn series(metrics: &str, start: &str) -> Vec<f64> {
    let lines = metrics.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn only_the_page_itself_can_kill_a_peer() {
    let swarm = Process::start("swarm --peers 2 --warmup 0s --duration 10m --web 0", &[]);
    let site = Site::of(&swarm, "live view");
    let (own, port) = (&site.0, site.0.strip_prefix("127.0.0.1:").unwrap());
    let peers = site.await_frame("play", is_playing)["peers"].take();
    let kill = |index: usize| json!({ "op": "kill", "peer": peers[index]["id"] });
    for headers in [
        format!("Host: {own}\r\nOrigin: http://other.example\r\n"),
        format!("Host: {own}\r\nOrigin: http://127.0.0.1:1\r\n"),
        format!("Host: {own}\r\nOrigin: null\r\n"),
        format!("Host: {own}\r\n"),
        format!("Host: other.example:{port}\r\nOrigin: http://other.example:{port}\r\n"),
        "Host: localhost.other.example\r\nOrigin: http://localhost.other.example\r\n".into(),
        format!("Origin: http://{own}\r\n"),
    ] {
        assert_eq!(site.send("POST /api", &headers, &kill(0).to_string()).status, 403, "{headers}");
    }
    assert_eq!(count(&site.ask(json!({ "op": "frame" }))["peers"]), 2);

    assert_eq!(site.ask(kill(0)), json!({}));
    assert_eq!(count(&site.ask(json!({ "op": "frame" }))["peers"]), 1);
    assert_eq!(site.ask(kill(0))["error"], "That peer is not playing here.");
    assert_eq!(site.ask(kill(1))["error"], "The scenario cannot do without that peer.");
}

#[test]
fn the_page_comes_under_a_strict_policy_and_bad_requests_do_no_harm() {
    let peer = Peer::join(None, &["--web", "0"]);
    let site = Site::of(&peer.process, "live view");
    let page = site.get("/");
    assert!(page.body.contains("<title>Palmier"));
    assert!(page.head.contains("content-security-policy: default-src 'none';"), "{}", page.head);
    for (host, status) in [("localhost:1", 200), ("[::1]:1", 200), ("other.example", 403)] {
        assert_eq!(site.send("GET /", &format!("Host: {host}\r\n"), "").status, status, "{host}");
    }
    for path in ["/api", "/metrics", "/../Cargo.toml", "/tsconfig.json"] {
        assert_eq!(site.get(path).status, 404, "{path}");
    }
    for body in ["", "[", r#"{"op":"metrics"}"#, r#"{"op":"kill","peer":"é"}"#] {
        assert_eq!(site.post(body).status, 400, "{body}");
    }
    for refusal in [site.get("/api"), site.get("/none"), site.send("GET /", "", ""), site.post("")]
    {
        assert!(refusal.head.contains("x-content-type-options: nosniff"), "{}", refusal.head);
    }
    assert_eq!(site.send("PUT /none", &format!("Host: {}\r\n", site.0), "").status, 403);
    assert_eq!(site.post(&" ".repeat(9000)).status, 413);
    assert_eq!(site.get(&format!("/{}", "x".repeat(33 << 10))).status, 431);
    assert!(site.ask(json!({ "op": "kill", "peer": peer.id }))["error"].is_string());
    let frame = site.ask(json!({ "op": "frame", "group": "g".repeat(5000) }));
    assert_eq!(frame["focus"]["id"], peer.id);
    peer.leave();
}

#[test]
fn idle_connections_are_closed_and_make_room_for_one_that_waits() {
    let peer = Peer::join(None, &["--web", "0"]);
    let site = Site::of(&peer.process, "live view");
    let connect = || {
        let stream = TcpStream::connect(&site.0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    };
    let waited = Instant::now();
    let idle: Vec<_> = (0..64).map(|_| connect()).collect();
    let (mut waiting, mut text) = (connect(), String::new());
    waiting.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    waiting.read_to_string(&mut text).unwrap();
    assert!(text.starts_with("HTTP/1.1 200") && waited.elapsed() >= Duration::from_secs(10));
    for mut stream in idle {
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    peer.leave();
}

#[test]
fn a_bot_shows_what_it_knows_of_other_processes() {
    let founder = Peer::join(None, &[]);
    let _other = Process::start("bot --regions 1 --bootstrap", &[&founder.address]);
    let bot =
        Process::start("bot --regions 1 --web 0 --metrics 0 --bootstrap", &[&founder.address]);
    let (site, metrics) = (Site::of(&bot, "live view"), Site::of(&bot, "metrics"));
    let frame = site.await_frame("the other bot is seen", |frame| {
        count(&frame["figures"]) == 2 && count(&frame["focus"]["seen"]) == 1
    });
    let own = &frame["focus"]["id"];
    assert!(frame["others"].as_array().unwrap().contains(&json!(founder.id)));
    let trace = site.ask(json!({ "op": "trace", "peer": own, "key": founder.id }));
    assert_eq!(trace["path"], json!([own, founder.id]));
    let refusal = site.ask(json!({ "op": "kill", "peer": own }));
    assert_eq!(refusal["error"], "Only the peers of a swarm can be killed.");
    assert!(series(&metrics.get("/metrics").body, "palmier_updates_received_total")[0] > 0.0);
}

#[test]
fn metrics_count_for_the_peer_and_each_link_and_keep_a_name_in_its_label() {
    let world = "a\"} 1\nforged{b=\"\\\u{1b}";
    let founder = Peer::join(None, &["--world", world, "--metrics", "0"]);
    let site = Site::of(&founder.process, "metrics");
    let mut other = Peer::join(Some(&founder), &["--world", world]);
    other.demand(json!({ "op": "route", "key": founder.id, "data": "x".repeat(20_000) }));

    let Response { head, body, .. } = site.get("/metrics");
    assert!(head.contains("content-type: text/plain; version=0.0.4"), "{head}");
    assert!(body.contains("{world=\"a\\\"} 1\\nforged{b=\\\"\\\\\u{fffd}\",version="), "{body}");
    assert!(body.lines().all(|line| line.starts_with("palmier_") || line.starts_with("# ")));
    assert_eq!(series(&body, &format!("palmier_joined{{peer=\"{}\"}}", founder.id)), [1.0]);
    let link = |name: &str| {
        let labels = format!("peer=\"{}\",remote=\"{}\"", founder.id, other.id);
        series(&body, &format!("palmier_link_{name}{{{labels}}}"))[0]
    };
    assert!((20_000.0..30_000.0).contains(&link("received_bytes_total")));
    assert!((1.0..10_000.0).contains(&link("sent_bytes_total")));
    assert!(link("round_trip_seconds") > 0.0);
    assert!(link("packets_lost_total") < link("packets_sent_total"));

    assert_eq!(site.send("GET /metrics", "Host: other.example\r\n", "").status, 403);
    assert_eq!(site.post(r#"{"op":"frame"}"#).status, 404);
}

#[test]
fn a_swarm_has_series_for_its_living_peers_only() {
    let words = "swarm --peers 4 --warmup 0s --duration 10m --crash 50%@2s --metrics 0";
    let swarm = Process::start(words, &[]);
    let site = Site::of(&swarm, "metrics");
    eventually("two survivors, each linked to the other and in its region", || {
        let body = site.get("/metrics").body;
        let are = |name: &str, wanted: fn(&f64) -> bool| {
            let values = series(&body, &format!("palmier_{name}{{"));
            values.len() == 2 && values.iter().all(wanted)
        };
        are("updates_received_total", |&updates| updates > 0.0)
            && ["connections", "groups"].iter().all(|name| are(name, |&held| held >= 1.0))
            && are("link_sent_bytes_total", |&bytes| bytes > 0.0)
    });
}

#[test]
fn a_place_that_cannot_be_served_is_named() {
    for place in ["localhost", "65536", ":80", "a@localhost:80", "http://localhost:80/"] {
        fails("swarm --web", &[place], 2, "as in 8080");
    }
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = taken.local_addr().unwrap().to_string();
    fails("peer --listen 127.0.0.1:0 --metrics", &[&place], 1, "cannot serve --metrics");
}

#[test]
fn logs_come_only_when_asked_for() {
    let founder = Peer::join(None, &[]);
    let stderr = |filter: Option<&str>| {
        let mut peer = command("peer --stdio --bootstrap", &[&founder.address]);
        peer.env_remove("RUST_LOG").envs(filter.map(|filter| ("RUST_LOG", filter)));
        let mut peer = Peer::of(Process::spawn(peer));
        peer.event("joined");
        peer.process.noted("")
    };
    assert!(stderr(None).starts_with("joined as"));
    assert!(stderr(Some("palmier_overlay=debug")).contains("DEBUG"));
}
