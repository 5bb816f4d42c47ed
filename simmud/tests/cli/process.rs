//! Starts `simmud` and talks to it.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdin, Command, Output, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// `words` are split at blanks; `more` are passed as they are.
pub(crate) fn command(words: &str, more: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_simmud"));
    command.args(words.split_whitespace()).args(more);
    command
}

pub(crate) fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn run(words: &str, more: &[&str]) -> String {
    stdout(command(words, more).output().unwrap())
}

pub(crate) fn report(words: &str, more: &[&str]) -> Value {
    serde_json::from_str(&stdout(command(words, more).arg("--json").output().unwrap())).unwrap()
}

#[track_caller]
pub(crate) fn fails(words: &str, more: &[&str], code: i32, cause: &str) {
    let output = command(words, more).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{words}: {stderr}");
    assert!(stderr.contains(cause), "{words}: {stderr}");
    assert!(!stderr.contains('\u{1b}'), "{words}: {stderr}");
}

/// The number at a dotted path.
#[track_caller]
pub(crate) fn figure(report: &Value, path: &str) -> f64 {
    let value = path.split('.').fold(report, |section, name| &section[name]);
    value.as_f64().unwrap_or_else(|| panic!("{path} is {value}"))
}

pub(crate) fn delivered(report: &Value) -> f64 {
    figure(report, "delivery.delivered") / figure(report, "delivery.expected")
}

#[track_caller]
pub(crate) fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

#[track_caller]
pub(crate) fn eventually_within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "never: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The lines of a pipe, of which only so many are read `ahead` of those that are taken.
fn lines(pipe: impl Read + Send + 'static, ahead: usize) -> Receiver<String> {
    let (sender, lines) = mpsc::sync_channel(ahead);
    let read = BufReader::new(pipe).lines().map_while(Result::ok);
    thread::spawn(move || read.take_while(|line| sender.send(line.clone()).is_ok()).count());
    lines
}

/// A running `simmud`, killed when dropped. A test that fails shows its stderr.
pub(crate) struct Process {
    child: Child,
    pub(crate) stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Process {
    pub(crate) fn start(words: &str, more: &[&str]) -> Self {
        Self::spawn(command(words, more))
    }

    pub(crate) fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: lines(stdout, 256), stderr: lines(stderr, 100_000) }
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.stdout.recv_timeout(PATIENCE).unwrap_or_else(|error| {
            panic!("{error}; stderr: {:#?}", self.stderr.try_iter().collect::<Vec<_>>())
        })
    }

    /// Takes lines of stdout up to one that has the text, and returns that.
    #[track_caller]
    pub(crate) fn await_line(&self, text: &str) -> String {
        let mut found = None;
        eventually(text, || {
            found = self.stdout.try_iter().find(|line| line.contains(text));
            found.is_some()
        });
        found.unwrap()
    }

    pub(crate) fn type_in(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Ends its input, as Ctrl-D does.
    #[track_caller]
    pub(crate) fn quit(&mut self) {
        self.child.stdin = None;
        self.succeeds();
    }

    #[track_caller]
    pub(crate) fn await_note(&self, text: &str) {
        eventually(text, || self.stderr.try_iter().any(|line| line.contains(text)));
    }

    /// What follows `start` in the next line of stderr that begins with it.
    #[track_caller]
    pub(crate) fn noted(&self, start: &str) -> String {
        let mut notes = std::iter::from_fn(|| self.stderr.recv_timeout(PATIENCE).ok());
        notes.find_map(|line| Some(line.strip_prefix(start)?.into())).expect(start)
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn lift_file_limit(&self) {
        let pid = format!("--pid={}", self.child.id());
        assert!(
            Command::new("prlimit").args([&pid, "--fsize=unlimited:"]).status().unwrap().success()
        );
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Does not wait for its end.
    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
    }

    #[track_caller]
    pub(crate) fn succeeds(&mut self) {
        self.exits(0);
    }

    /// Returns the rest of its stderr.
    #[track_caller]
    pub(crate) fn exits(&mut self, code: i32) -> String {
        eventually("an exit", || self.child.try_wait().unwrap().is_some());
        let stderr = Vec::from_iter(&self.stderr).join("\n");
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{stderr}");
        stderr
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let id = self.child.id();
            self.stderr.iter().for_each(|line| eprintln!("[{id}] {line}"));
        }
    }
}

/// A `simmud peer --stdio`.
pub(crate) struct Peer {
    pub(crate) process: Process,
    pub(crate) id: String,
    pub(crate) address: String,
    stdin: Option<ChildStdin>,
    /// Lines that were read on the way to another.
    passed: VecDeque<Value>,
    requests: u64,
}

impl Peer {
    /// Returns once it listens.
    pub(crate) fn start(options: &[&str]) -> Self {
        Self::of(Process::start("peer --stdio", options))
    }

    pub(crate) fn of(mut process: Process) -> Self {
        let ready: Value = serde_json::from_str(&process.line()).unwrap();
        assert_eq!(ready["event"], "ready");
        Self {
            id: ready["node_id"].as_str().unwrap().into(),
            address: ready["addresses"][0].as_str().unwrap().into(),
            stdin: process.child.stdin.take(),
            process,
            passed: VecDeque::new(),
            requests: 0,
        }
    }

    /// Joins through `through`, or founds a world, and returns once it is in.
    pub(crate) fn join(through: Option<&Peer>, options: &[&str]) -> Self {
        let mut all = vec!["--listen", "127.0.0.1:0"];
        all.extend(through.iter().flat_map(|peer| ["--bootstrap", &peer.address]));
        all.extend(options);
        let mut peer = Self::start(&all);
        peer.event("joined");
        peer
    }

    pub(crate) fn world(size: usize, options: &[&str]) -> Vec<Self> {
        let mut peers = Vec::new();
        for _ in 0..size {
            peers.push(Self::join(peers.last(), options));
        }
        peers
    }

    pub(crate) fn write(&mut self, line: &[u8]) {
        self.stdin.as_ref().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    /// Sends a request to a peer that may have ended.
    #[cfg(target_os = "linux")]
    pub(crate) fn offer(&mut self, request: &Value) {
        let _ = writeln!(self.stdin.as_ref().unwrap(), "{request}");
    }

    /// Returns the request's id.
    pub(crate) fn send(&mut self, mut request: Value) -> u64 {
        self.requests += 1;
        request["id"] = self.requests.into();
        self.write(request.to_string().as_bytes());
        self.requests
    }

    /// Takes the first line that is `wanted`, and keeps those before it.
    #[track_caller]
    pub(crate) fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.passed.iter().position(&wanted) {
            return self.passed.remove(index).unwrap();
        }
        loop {
            let line = serde_json::from_str(&self.process.line()).unwrap();
            if wanted(&line) {
                return line;
            }
            self.passed.push_back(line);
        }
    }

    #[track_caller]
    pub(crate) fn event(&mut self, name: &str) -> Value {
        self.take(|line| line["event"] == name)
    }

    #[track_caller]
    pub(crate) fn reply(&mut self, id: u64) -> Value {
        self.take(|line| line["id"] == id)
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: Value) -> Value {
        let id = self.send(request);
        self.reply(id)
    }

    /// Asks for something that must succeed.
    #[track_caller]
    pub(crate) fn demand(&mut self, request: Value) -> Value {
        let reply = self.ask(request);
        assert_eq!(reply["ok"], true, "{reply}");
        reply
    }

    #[track_caller]
    pub(crate) fn subscribe(&mut self, group: &str) {
        self.demand(json!({ "op": "subscribe", "group": group }));
    }

    /// Takes the lines that have come so far.
    pub(crate) fn drain(&mut self) -> Vec<Value> {
        let fresh = self.process.stdout.try_iter().map(|line| serde_json::from_str(&line).unwrap());
        self.passed.drain(..).chain(fresh).collect()
    }

    pub(crate) fn status(&mut self) -> Value {
        self.demand(json!({ "op": "status" }))
    }

    pub(crate) fn neighbours(&mut self) -> usize {
        self.status()["leaf_set"].as_array().unwrap().len()
    }

    pub(crate) fn close_input(&mut self) {
        self.stdin = None;
    }

    /// Ends its input, and returns the lines that nobody took.
    #[track_caller]
    pub(crate) fn leave(mut self) -> Vec<Value> {
        self.close_input();
        while let Ok(line) = self.process.stdout.recv_timeout(PATIENCE) {
            self.passed.push_back(serde_json::from_str(&line).unwrap());
        }
        self.process.succeeds();
        self.passed.into()
    }
}
