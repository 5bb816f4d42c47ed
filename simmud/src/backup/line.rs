//! One object of a backup as JSON. `docs/folder.md` lists the fields.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use palmier::{Layer, Placement, SavedObject, SharedTime};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

#[derive(Serialize)]
pub(super) struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(flatten)]
    name: Name<'a>,
    #[serde(flatten)]
    content: Content<'a>,
    version: u64,
    time_us: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_us: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    provisional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    owned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Name<'a> {
    Object(&'a str),
    Entity(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content<'a> {
    Value(&'a str),
    ValueBase64(String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `protocol` and `position`")]
struct Place {
    protocol: String,
    position: [f64; 3],
    #[serde(default)]
    size: f64,
    #[serde(default)]
    attributes: u64,
    /// In hex, since JSON's readers round a large number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    layer: Option<String>,
}

impl<'a> From<&'a SavedObject> for Line<'a> {
    fn from(object: &'a SavedObject) -> Self {
        let SavedObject { group, name, value, .. } = object;
        Self {
            group: group.as_deref(),
            name: if group.is_some() { Name::Object(name) } else { Name::Entity(name) },
            content: str::from_utf8(value).map_or_else(
                |_| Content::ValueBase64(BASE64_STANDARD.encode(value)),
                Content::Value,
            ),
            version: object.version,
            time_us: object.time.as_micros(),
            expires_us: object.expires.map(SharedTime::as_micros),
            provisional: object.provisional,
            author: object.author.map(|it| it.to_string()),
            owned: object.owned,
            signature: object.signature.as_ref().map(|it| BASE64_STANDARD.encode(it)),
            place: object.place.clone().map(
                |Placement { protocol, position, size, attributes, layer, .. }| Place {
                    protocol,
                    position,
                    size,
                    attributes,
                    layer: (layer != Layer::MAIN).then(|| format!("{:x}", layer.to_bits())),
                },
            ),
        }
    }
}

pub(super) fn parse(text: &str) -> Result<SavedObject> {
    let fields = &mut serde_json::from_str(text).map_err(|error| {
        // Its own count of lines would always be 1.
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("{cause}. Each line must be one whole JSON object, as `jq -c` writes it")
    })?;
    let mut object = SavedObject::default();
    let names = (take(fields, "group")?, take(fields, "object")?, take(fields, "entity")?);
    let values = (take::<String>(fields, "value")?, take::<String>(fields, "value_base64")?);
    object.version = take(fields, "version")?.unwrap_or(1);
    object.time = SharedTime::from_micros(take(fields, "time_us")?.unwrap_or(0));
    object.provisional = take(fields, "provisional")?.unwrap_or(false);
    object.expires = take(fields, "expires_us")?.map(SharedTime::from_micros);
    object.author = take::<String>(fields, "author")?
        .map(|it| it.parse())
        .transpose()
        .context("bad `author`")?;
    object.owned = take(fields, "owned")?.unwrap_or(false);
    ensure!(!object.owned || object.author.is_some(), "an `owned` object needs an `author`");
    let signature = take::<String>(fields, "signature")?.map(|it| BASE64_STANDARD.decode(it));
    object.signature = signature.transpose().context("bad `signature`")?.map(Into::into);
    if let Some(Place { protocol, position, size, attributes, layer }) = take(fields, "place")? {
        let layer =
            u64::from_str_radix(layer.as_deref().unwrap_or("0"), 16).context("bad `layer`")?;
        let place = object.place.insert(Placement::default());
        (place.protocol, place.position, place.layer) =
            (protocol, position, Layer::from_bits(layer));
        (place.size, place.attributes) = (size, attributes);
    }
    // A misspelt field must not pass for an absent one.
    if let Some(unknown) = fields.keys().next() {
        bail!("unknown field `{unknown}`");
    }
    (object.group, object.name) = match names {
        (group @ Some(_), Some(name), None) => (group, name),
        (None, None, Some(id)) => (None, id),
        _ => bail!("it needs `group` and `object`, or else `entity`"),
    };
    ensure!(object.group.is_some() || object.place.is_none(), "an `entity` has no `place`");
    object.value = match values {
        (Some(text), None) => text.into(),
        (None, Some(code)) => BASE64_STANDARD.decode(code).context("bad `value_base64`")?.into(),
        _ => bail!("it needs either `value` or `value_base64`"),
    };
    object.check()?;
    Ok(object)
}

/// Field by field, since serde does not say in which one it met the wrong type.
fn take<T: DeserializeOwned>(fields: &mut Map<String, Value>, name: &str) -> Result<Option<T>> {
    let value = fields.remove(name).unwrap_or_default();
    serde_json::from_value(value).with_context(|| format!("bad `{name}`"))
}
