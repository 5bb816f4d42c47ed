//! What must be known of a request as it was written, even if it is no JSON.

use std::{fmt, mem};

use serde::de::IgnoredAny;
use serde_json::Value;

/// The longest line. The largest request fits with every byte of it escaped.
pub(super) const MAX_LINE: usize = 1 << 20;

/// A request's `id`, as the JSON text that it was, so that no number in it is rounded.
pub(super) struct RequestId(String);

impl RequestId {
    pub(super) fn unknown() -> Self {
        Self("null".into())
    }

    /// Checks only the grammar, which allows any number, any depth and half a surrogate pair.
    fn new(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        serde_json::from_str::<IgnoredAny>(text).ok().map(|_| Self(text.into()))
    }

    /// The line of a reply, given an object with its other fields.
    pub(super) fn reply(&self, fields: &Value) -> impl fmt::Display {
        fields.to_string().replacen('{', &format!(r#"{{"id":{},"#, self.0), 1)
    }
}

/// Splits a line into the members of its object by quotes and brackets alone, in bounded memory.
#[derive(Default)]
pub(super) struct Scanner {
    pub(super) id: Option<RequestId>,
    /// An integer outside the `id` has over 64 bits. A JSON parser would round it.
    pub(super) has_wide_integer: bool,
    depth: usize,
    quoted: bool,
    escaped: bool,
    /// The present member's name, and then its value.
    text: Vec<u8>,
    in_id: bool,
    /// Where the number or other bare word starts that `text` ends with.
    word: usize,
}

impl Scanner {
    pub(super) fn read(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.quoted {
                self.quoted = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                self.keep(byte);
            } else if byte.is_ascii_whitespace() || br#"{}[]:,""#.contains(&byte) {
                self.end_word();
                self.punctuate(byte);
            } else {
                self.keep(byte);
                continue;
            }
            self.word = self.text.len();
        }
    }

    /// A line may break off after its `id`.
    pub(super) fn finish(mut self) -> Self {
        self.end_member();
        self
    }

    fn punctuate(&mut self, byte: u8) {
        self.quoted = byte == b'"';
        match (byte, self.depth) {
            (b'{' | b'[', 0) => self.text.clear(),
            (b':', 1) if !self.in_id => {
                let name = serde_json::from_slice::<String>(&mem::take(&mut self.text));
                self.in_id = name.is_ok_and(|name| name == "id");
            }
            (b',' | b'}' | b']', 1) => self.end_member(),
            // Some readers would end the reply's line at a carriage return.
            _ if byte.is_ascii_whitespace() => self.keep(b' '),
            _ => self.keep(byte),
        }
        match byte {
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.text.len() < MAX_LINE {
            self.text.push(byte);
        }
    }

    fn end_word(&mut self) {
        let word = str::from_utf8(&self.text[self.word..]).unwrap_or_default();
        let digits = word.strip_prefix('-').unwrap_or(word);
        let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let fits = || word.parse::<i64>().is_ok() || word.parse::<u64>().is_ok();
        self.has_wide_integer |= is_integer && !self.in_id && !fits();
    }

    fn end_member(&mut self) {
        if mem::take(&mut self.in_id) && self.text.len() < MAX_LINE {
            self.id = RequestId::new(self.text.trim_ascii());
        }
        self.text.clear();
    }
}
