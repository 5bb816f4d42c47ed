//! Conditions, as `--stdio` writes them.

use palmier::{Condition, Field};
use serde_json::{Map, Value};

const COMPARISONS: &str = "`is`, `among`, `below`, `above`, `at_most` or `at_least`";

/// Says what is wrong with one that is not well formed. JSON's own limit on nesting bounds the
/// recursion.
pub(super) fn parse(condition: &Value) -> Result<Condition, String> {
    let keys = condition.as_object().ok_or("a condition must be an object")?;
    if let Some(field) = keys.get("field") {
        return compare(&Field::new(field.as_str().ok_or("`field` must be a string")?), keys);
    }
    if let Some(key) = keys.keys().find(|key| !["and", "or", "not"].contains(&key.as_str())) {
        return Err(format!("`{key}` is not `and`, `or` or `not`, and there is no `field`"));
    }
    let (1, Some((key, operand))) = (keys.len(), keys.iter().next()) else {
        return Err("a condition must have exactly one of `field`, `and`, `or` and `not`".into());
    };
    if key == "not" {
        return Ok(!parse(operand)?);
    }
    let parts = list(key, operand)?.iter().map(parse).collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(match key.as_str() {
        "and" => parts.reduce(Condition::and).unwrap_or(Condition::always()),
        _ => parts.reduce(Condition::or).unwrap_or(!Condition::always()),
    })
}

/// All the comparisons beside a `field` must hold.
fn compare(field: &Field, keys: &Map<String, Value>) -> Result<Condition, String> {
    let mut all = Vec::new();
    for (key, operand) in keys {
        let value = |operand| scalar(key, operand);
        all.push(match key.as_str() {
            "field" => continue,
            "is" => field.is(value(operand)?),
            "among" => {
                field.among(list(key, operand)?.iter().map(value).collect::<Result<Vec<_>, _>>()?)
            }
            "below" => field.below(value(operand)?),
            "above" => field.above(value(operand)?),
            "at_most" => field.at_most(value(operand)?),
            "at_least" => field.at_least(value(operand)?),
            _ => return Err(format!("`{key}` is beside `field`, and is not {COMPARISONS}")),
        });
    }
    all.into_iter().reduce(Condition::and).ok_or_else(|| format!("`field` needs {COMPARISONS}"))
}

fn list<'a>(key: &str, operand: &'a Value) -> Result<&'a Vec<Value>, String> {
    operand.as_array().ok_or_else(|| format!("`{key}` must be a list"))
}

fn scalar(key: &str, operand: &Value) -> Result<palmier::Value, String> {
    // Whole numbers come first, since the largest do not fit in a float.
    (operand.as_u64().map(Into::into))
        .or_else(|| operand.as_i64().map(Into::into))
        .or_else(|| operand.as_f64().map(Into::into))
        .or_else(|| operand.as_bool().map(Into::into))
        .or_else(|| operand.as_str().map(Into::into))
        .ok_or_else(|| format!("`{key}` compares only with numbers, strings, true and false"))
}
