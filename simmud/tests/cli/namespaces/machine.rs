//! A network namespace as a machine on which commands run.

use std::{
    fs,
    io::{Read, Write},
    process::{Child, Command, Stdio},
};

use crate::process::{Peer, Process};

/// The namespace has no name. A process holds it that ends with its input, so it is gone when the
/// test is, however that ends.
pub(super) struct Machine {
    holder: Child,
}

impl Machine {
    pub(super) fn new() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "sh", "-c", "echo; exec cat"]);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Until it speaks, the holder may still be in the host's own network.
        let spoken = holder.stdout.take().unwrap().read_exact(&mut [0]);
        let machine = Self { holder };
        spoken.expect("cannot make a network namespace; these tests need root");
        machine.ip("link set lo up");
        machine
    }

    /// The process by which `ip` and `nsenter` know the namespace.
    pub(super) fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// `words` are split at blanks.
    pub(super) fn command(&self, words: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.pid())).args(words.split_whitespace());
        command
    }

    pub(super) fn simmud(&self, words: &str) -> Command {
        let mut command = self.command("");
        command.arg(env!("CARGO_BIN_EXE_simmud")).args(words.split_whitespace());
        command
    }

    /// Starts a peer, and returns once it listens.
    pub(super) fn peer(&self, options: &str) -> Peer {
        Peer::of(Process::spawn(self.simmud(&format!("peer --stdio {options}"))))
    }

    /// Starts a peer, and returns once it is in a world.
    #[track_caller]
    pub(super) fn joined(&self, options: &str) -> Peer {
        let mut peer = self.peer(options);
        peer.event("joined");
        peer
    }

    /// Runs `ip` commands, one a line.
    #[track_caller]
    pub(super) fn ip(&self, script: &str) {
        self.feed("ip -batch -", script);
    }

    #[track_caller]
    pub(super) fn nft(&self, script: &str) {
        self.feed("nft -f /dev/stdin", script);
    }

    /// Limits what `eth0` sends, behind a queue of 100 ms.
    pub(super) fn shape(&self, kbit: u32) {
        let shaper = format!("tbf rate {kbit}kbit burst 1600 limit {}", kbit * 125 / 10);
        self.feed("tc -batch -", &format!("qdisc add dev eth0 root {shaper}"));
    }

    pub(super) fn forward_packets(&self) {
        self.feed("tee /proc/sys/net/ipv4/ip_forward", "1");
    }

    /// The bytes that `eth0` has received and sent.
    pub(super) fn traffic(&self) -> [u64; 2] {
        let table = fs::read_to_string(format!("/proc/{}/net/dev", self.pid())).unwrap();
        let row = table.lines().find_map(|line| line.trim().strip_prefix("eth0:")).unwrap();
        [0, 8].map(|column| row.split_whitespace().nth(column).unwrap().parse().unwrap())
    }

    /// What it has received and sent since an earlier reading.
    pub(super) fn traffic_since(&self, before: [u64; 2]) -> [u64; 2] {
        let [received, sent] = self.traffic();
        [received - before[0], sent - before[1]]
    }

    #[track_caller]
    fn feed(&self, words: &str, script: &str) {
        let mut command = self.command(words);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let written = writeln!(child.stdin.take().unwrap(), "{script}");
        let output = child.wait_with_output().unwrap();
        let cause = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && written.is_ok(), "{words}: {cause}\n{script}");
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.holder.wait();
    }
}
