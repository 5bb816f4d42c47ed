//! Lines of stdin, read on a thread of their own and in bounded memory.

use std::{
    fmt,
    io::{self, BufRead, Read},
    thread,
};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::request::{Failure, Request};
use crate::console::note;

/// The longest line. The largest request fits with every byte of it escaped.
const MAX_LINE: usize = 1 << 20;
/// The longest `id`, as JSON. It is kept until the reply.
const MAX_ID: usize = 4096;
/// The lines that are read ahead.
const READ_AHEAD: usize = 32;

pub(super) struct Line {
    pub(super) id: Value,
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
        bytes.clear();
        if input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(());
        }
        let cut = bytes.len() > MAX_LINE && !bytes.ends_with(b"\n");
        // Some shells begin what they pipe with a byte order mark.
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let line = match text {
            _ if cut => {
                let failure = Failure::too_large(format!("a line is at most {MAX_LINE} bytes"));
                Line { id: leading_id(text), request: Err(failure) }
            }
            [] => continue,
            _ => parse(text),
        };
        if lines.blocking_send(line).is_err() {
            return Ok(());
        }
        if cut {
            input.skip_until(b'\n')?;
        }
    }
}

fn parse(text: &[u8]) -> Line {
    let refuse = |failure| Line { id: Value::Null, request: Err(failure) };
    let mut fields: Map<String, Value> = match serde_json::from_slice(text) {
        Ok(fields) => fields,
        Err(error) => return refuse(Failure::bad_request(format!("not a JSON object: {error}"))),
    };
    let Some(id) = fields.remove("id") else {
        return refuse(Failure::bad_request("missing field `id`"));
    };
    if id.to_string().len() > MAX_ID {
        return refuse(Failure::too_large(format!("an `id` is at most {MAX_ID} bytes")));
    }
    let request = check_types(&fields)
        .and_then(|()| Request::deserialize(Value::Object(fields)).map_err(Failure::bad_request));
    Line { id, request }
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
            "reliable" => (value.is_boolean() || value.is_null(), "true or false"),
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

/// The `id` in the beginning of an overlong line, so that its sender does not wait in vain.
fn leading_id(beginning: &[u8]) -> Value {
    struct Search<'a>(&'a mut Value);

    impl<'de> Visitor<'de> for Search<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some(name) = fields.next_key::<String>()? {
                if name == "id" {
                    return fields.next_value().map(|id| *self.0 = id);
                }
                fields.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut id = Value::Null;
    // This always fails, at the latest where the line was cut.
    let _ = serde_json::Deserializer::from_slice(beginning).deserialize_map(Search(&mut id));
    id
}
