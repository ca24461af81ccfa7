//! Values to and from JSON, as text and as `serde_json` values. Nesting, size and work are bounded
//! in every direction, since a script can make a container hold itself, or hold another many times
//! over.

use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::heap::{ENTRY_BYTES, Object};
use super::{Outcome, Value, World, excerpt, fail, number, stop};
use crate::limits::{Limit, MAX_NESTING};
use crate::types::Type;

/// From here on, a double does not tell neighbouring integers apart.
const EXACT_IN_DOUBLE: f64 = (1_u64 << 53) as f64;

/// Gives `each` the keys and the unparsed members of an object or array, until it returns false.
/// Leaving members as text keeps every digit of a number, and tells where each member is in the
/// source.
pub(crate) fn members<'a>(
    container: &'a RawValue,
    each: impl FnMut(String, &'a RawValue) -> bool,
) -> serde_json::Result<()> {
    struct MemberVisitor<F>(F);

    impl<'a, F: FnMut(String, &'a RawValue) -> bool> Visitor<'a> for MemberVisitor<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object or an array")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, member)) = map.next_entry()? {
                self.0(key, member)
                    .then_some(())
                    .ok_or_else(|| A::Error::custom("stopped"))?;
            }
            Ok(())
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                self.0(String::new(), item)
                    .then_some(())
                    .ok_or_else(|| A::Error::custom("stopped"))?;
            }
            Ok(())
        }
    }

    container.deserialize_any(MemberVisitor(each))
}

/// Whether this has so many digits that reading it as a double may have changed it.
fn may_be_rounded(number: &serde_json::Number) -> bool {
    number
        .as_f64()
        .filter(|_| number.is_f64())
        .is_some_and(|number| {
            let digits = format!("{number:e}")
                .chars()
                .take_while(|letter| *letter != 'e')
                .filter(char::is_ascii_digit)
                .count();
            number.abs() >= EXACT_IN_DOUBLE || digits > f64::DIGITS as usize
        })
}

fn deeper(depth: usize) -> Outcome<usize> {
    if depth < MAX_NESTING {
        Ok(depth + 1)
    } else {
        fail(format!(
            "JSON nests deeper than {MAX_NESTING} levels, or contains itself"
        ))
    }
}

fn malformed<T>(error: serde_json::Error) -> Outcome<T> {
    fail(format!("malformed JSON: {error}"))
}

/// A JSON number as the narrowest type that has it exactly.
fn read_number(text: &str) -> Outcome {
    let types = [Type::Int, Type::Long, Type::Decimal, Type::Double];
    let skipped = if text.contains(['.', 'e', 'E']) { 2 } else { 0 };
    let number = types[skipped..]
        .iter()
        .find_map(|&ty| number::parse(text, ty));
    number.map_or_else(
        || fail(format!("the number {} is out of range", excerpt(text))),
        Ok,
    )
}

/// A number as JSON, or its digits as a string if a JSON number would lose some.
fn write_number(value: Value) -> Json {
    let text = number::text(value);
    if let Ok(whole) = text.parse::<i64>() {
        return whole.into();
    }
    if let (Value::Decimal(_), Ok(whole)) = (value, text.parse::<u64>()) {
        return whole.into();
    }
    let near: f64 = text.parse().unwrap_or_default();
    match value {
        Value::Decimal(_) if number::parse(&near.to_string(), Type::Decimal) != Some(value) => {
            text.into()
        }
        _ => near.into(),
    }
}

impl World {
    pub(crate) fn new_container(&mut self, ty: Type) -> Outcome {
        match ty {
            Type::JsonObject => self
                .heap
                .add(Object::Entries(Box::default()))
                .map(Value::JsonObject),
            _ => self
                .heap
                .add(Object::Items(Vec::new()))
                .map(Value::JsonArray),
        }
    }

    pub(crate) fn insert(&mut self, object: Value, key: Box<str>, value: Value) -> Outcome {
        self.heap.reserve(ENTRY_BYTES + key.len())?;
        self.entries_mut(object)?.insert(key, value);
        Ok(Value::Null)
    }

    pub(crate) fn parse_json(&mut self, text: Value) -> Outcome {
        let text = self.text(text)?.trim_start_matches('\u{feff}').to_owned();
        self.read_text(serde_json::from_str(&text).or_else(malformed)?, 0)
    }

    fn read_text(&mut self, json: &RawValue, depth: usize) -> Outcome {
        let text = json.get();
        self.meter.spend(8 + text.len() / 8)?;
        let ty = match text.as_bytes().first() {
            Some(b'{') => Type::JsonObject,
            Some(b'[') => Type::JsonArray,
            Some(b'"') => {
                return self.new_text(serde_json::from_str::<String>(text).or_else(malformed)?);
            }
            Some(b'n') => return Ok(Value::JsonNull),
            Some(b't' | b'f') => return Ok(Value::Bool(text == "true")),
            _ => return read_number(text),
        };
        let container = self.new_container(ty)?;
        let depth = deeper(depth)?;
        let mut added = Ok(Value::Null);
        let read = members(json, |key, member| {
            added = self.read_text(member, depth).and_then(|member| match ty {
                Type::JsonObject => self.insert(container, key.into(), member),
                _ => self.push(container, member),
            });
            added.is_ok()
        });
        added?;
        read.map(|()| container).or_else(malformed)
    }

    fn read_value(&mut self, json: &Json, depth: usize) -> Outcome {
        match json {
            Json::Null => Ok(Value::JsonNull),
            Json::Bool(value) => Ok(Value::Bool(*value)),
            Json::Number(number) => read_number(&number.to_string()),
            Json::String(text) => self.new_text(text.as_str()),
            Json::Array(items) => {
                let array = self.new_container(Type::JsonArray)?;
                let depth = deeper(depth)?;
                for item in items {
                    let item = self.read_value(item, depth)?;
                    self.push(array, item)?;
                }
                Ok(array)
            }
            Json::Object(entries) => {
                let object = self.new_container(Type::JsonObject)?;
                let depth = deeper(depth)?;
                for (key, member) in entries {
                    let member = self.read_value(member, depth)?;
                    self.insert(object, key.as_str().into(), member)?;
                }
                Ok(object)
            }
        }
    }

    /// JSON from outside as a value of type `ty`, if nothing is lost on the way.
    pub(crate) fn import(&mut self, json: &Json, ty: Type) -> Outcome {
        let value = match (json, ty) {
            (Json::String(_), Type::Text)
            | (Json::Bool(_), Type::Bool)
            | (Json::Object(_), Type::JsonObject)
            | (Json::Array(_), Type::JsonArray)
            | (_, Type::JsonValue | Type::Any) => return self.read_value(json, 0),
            (Json::Number(_) | Json::Bool(_), Type::Text) => {
                return self.new_text(json.to_string());
            }
            (Json::String(text), Type::Bool) => text
                .trim()
                .to_ascii_lowercase()
                .parse()
                .ok()
                .map(Value::Bool),
            (Json::String(text), _) if ty.is_number() => number::parse(text.trim(), ty),
            (Json::Number(number), _) if ty.is_number() => match number.as_i64() {
                Some(whole) => number::whole(whole, ty),
                None if matches!(ty, Type::Long | Type::Decimal) && may_be_rounded(number) => None,
                None => number::parse(&number.to_string(), ty),
            },
            _ => None,
        };
        value.map_or_else(
            || {
                let found = match json {
                    Json::Array(_) => "an array".to_owned(),
                    Json::Object(_) => "an object".to_owned(),
                    Json::String(text) => excerpt(text),
                    _ => json.to_string(),
                };
                fail(format!("expected {}, found {found}", ty.name()))
            },
            Ok,
        )
    }

    /// A value as JSON for the outside.
    pub(crate) fn export(&self, value: Value) -> Outcome<Json> {
        self.write_value(value, 0, &mut self.heap.limit())
    }

    fn write_value(&self, value: Value, depth: usize, room: &mut usize) -> Outcome<Json> {
        let take = |room: &mut usize, bytes: usize| {
            *room = room
                .checked_sub(bytes)
                .map_or_else(|| stop(Limit::Memory), Ok)?;
            self.meter.spend_on_bytes(bytes)
        };
        take(room, size_of::<Json>())?;
        Ok(match value {
            Value::Null | Value::JsonNull => Json::Null,
            Value::Bool(value) => value.into(),
            Value::Int(value) => value.into(),
            Value::Text(_) => {
                let (text, _) = self.measured(value)?;
                take(room, text.len())?;
                text.into()
            }
            Value::JsonArray(_) => {
                let depth = deeper(depth)?;
                self.items(value)?
                    .iter()
                    .map(|&item| self.write_value(item, depth, room))
                    .collect::<Outcome<_>>()?
            }
            Value::JsonObject(_) => {
                let depth = deeper(depth)?;
                let entries = self.entries(value)?.iter().map(|(key, &member)| {
                    take(room, ENTRY_BYTES + key.len())?;
                    Ok((key.to_string(), self.write_value(member, depth, room)?))
                });
                Json::Object(entries.collect::<Outcome<_>>()?)
            }
            _ if value.ty().is_number() => write_number(value),
            _ => return value.mismatch("a JSON value"),
        })
    }

    /// Appends a value as compact JSON text. A `Collection` is written as an array.
    pub(crate) fn write_json(&self, out: &mut String, value: Value, depth: usize) -> Outcome<()> {
        self.meter.spend(4)?;
        match value {
            Value::Null | Value::JsonNull => self.append(out, "null"),
            Value::Bool(value) => self.append(out, if value { "true" } else { "false" }),
            Value::Text(_) => self.write_quoted(out, self.measured(value)?.0),
            Value::JsonArray(_) | Value::List(_) => {
                out.push('[');
                for (at, &item) in self.items(value)?.iter().enumerate() {
                    out.push_str(if at > 0 { "," } else { "" });
                    self.write_json(out, item, deeper(depth)?)?;
                }
                self.append(out, "]")
            }
            Value::JsonObject(_) => {
                out.push('{');
                for (at, (key, &member)) in self.entries(value)?.iter().enumerate() {
                    out.push_str(if at > 0 { "," } else { "" });
                    self.write_quoted(out, key)?;
                    out.push(':');
                    self.write_json(out, member, deeper(depth)?)?;
                }
                self.append(out, "}")
            }
            _ if value.ty().is_number() => self.write(out, value),
            _ => value.mismatch("a JSON value"),
        }
    }

    fn write_quoted(&self, out: &mut String, text: &str) -> Outcome<()> {
        self.meter.spend(text.len() / 8)?;
        let escapes = text
            .bytes()
            .filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
            .count();
        self.heap.has_room(out.len() + text.len() + 5 * escapes)?;
        self.append(out, &serde_json::to_string(text).or_else(malformed)?)
    }
}
