//! Lines of stdin, read on a thread of their own and in bounded memory.

use std::{
    io::{self, BufRead, Read},
    thread,
};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{
    request::{Failure, Request},
    scanner::{MAX_LINE, RequestId, Scanner},
};
use crate::console::note;

/// The longest `id`, as JSON. It is kept until the reply.
const MAX_ID: usize = 4096;
/// The lines that are read ahead.
const READ_AHEAD: usize = 32;

pub(super) struct Line {
    pub(super) id: RequestId,
    pub(super) request: Result<Request, Failure>,
}

/// The channel closes at the end of input.
pub(super) fn read_stdin() -> io::Result<mpsc::Receiver<Line>> {
    let (sender, lines) = mpsc::channel(READ_AHEAD);
    thread::Builder::new().name("stdin".into()).spawn(move || {
        if let Err(error) = read(io::stdin().lock(), &sender) {
            note(format!("cannot read stdin: {error}"));
        }
    })?;
    Ok(lines)
}

fn read(mut input: impl BufRead, lines: &mpsc::Sender<Line>) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        let (mut scanner, mut pieces) = (Scanner::default(), 0);
        // An overlong line is read to its end too, since its `id` may come last.
        loop {
            bytes.clear();
            input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes)?;
            scanner.read(&bytes);
            pieces += 1;
            if bytes.len() <= MAX_LINE || bytes.ends_with(b"\n") {
                break;
            }
        }
        let scanner = scanner.finish();
        // Some shells begin what they pipe with a byte order mark.
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let request = match text {
            _ if pieces > 1 => {
                Err(Failure::too_large(format!("a line is at most {MAX_LINE} bytes")))
            }
            [] if bytes.is_empty() => return Ok(()),
            [] => continue,
            _ => parse(text, &scanner),
        };
        let id = scanner.id.unwrap_or_else(RequestId::unknown);
        if lines.blocking_send(Line { id, request }).is_err() {
            return Ok(());
        }
    }
}

fn parse(text: &[u8], scanner: &Scanner) -> Result<Request, Failure> {
    let mut fields: Map<String, Value> = serde_json::from_slice(text)
        .map_err(|error| Failure::bad_request(format!("not a JSON object: {error}")))?;
    let id = fields.remove("id").ok_or_else(|| Failure::bad_request("missing field `id`"))?;
    if id.to_string().len() > MAX_ID {
        return Err(Failure::too_large(format!("an `id` is at most {MAX_ID} bytes")));
    }
    check_types(&fields)?;
    if scanner.has_wide_integer {
        return Err(Failure::bad_request(
            "an integer must be from -2^63 to 2^64 - 1; write a larger one as a string, or with a \
             decimal point if it may be rounded",
        ));
    }
    Request::deserialize(Value::Object(fields)).map_err(Failure::bad_request)
}

/// Serde does not say in which field of a tagged enum it met the wrong type.
fn check_types(fields: &Map<String, Value>) -> Result<(), Failure> {
    for (name, value) in fields {
        let (fits, wanted) = match name.as_str() {
            "op" | "key" | "peer" | "group" | "object" | "data" | "value" => {
                (value.is_string(), "a string")
            }
            "listener" | "topic" | "zone" | "from" | "to" => (value.is_string(), "a string"),
            "entity" => (value.is_string() || value.is_null(), "a string"),
            "zones" => (is_list_of(value, Value::is_string), "a list of strings"),
            "area" => (is_list_of(value, Value::is_object), "a list of shapes, each an object"),
            "deadline_ms" => (value.is_u64() || value.is_null(), "a whole number from 0"),
            "expect" => (value.is_u64() || value.is_null(), "a version: a whole number from 0"),
            "reliable" | "provisional" | "everywhere" => {
                (value.is_boolean() || value.is_null(), "true or false")
            }
            _ => continue,
        };
        if !fits {
            return Err(Failure::bad_request(format!("`{name}` must be {wanted}")));
        }
    }
    Ok(())
}

/// Lists are optional, so `null` passes too.
fn is_list_of(value: &Value, fits: fn(&Value) -> bool) -> bool {
    value.as_array().map_or(value.is_null(), |items| items.iter().all(fits))
}
