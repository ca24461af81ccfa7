//! `JsonObject`, `JsonArray`, `JsonValue` and `JsonUtil`. A `JsonValue` is the string, number,
//! boolean or container itself, with no wrapper.

use super::{Builtin, GET_ITEM, SET_ITEM, constructor, function, lists, method, property};
use crate::types::ExceptionKind;
use crate::types::Type::{
    self, Any, Bool, Decimal, Double, Int, JsonArray, JsonObject, JsonValue, Long, Text, Void,
};
use crate::values::{Outcome, Value, World, excerpt, number, throw};

const TO_JSON: Builtin = method("ToJSON", &[], Text, to_json);

pub(super) static OBJECT: &[Builtin] = &[
    constructor(&[Text], JsonObject, |w, a| container(w, a, JsonObject)).last_optional(),
    method(GET_ITEM, &[Text], JsonValue, get),
    method(SET_ITEM, &[Text, JsonValue], Void, |w, a| {
        w.insert(a[0], w.text(a[1])?.into(), stored(a[2]))
    }),
    property("Count", Int, |w, a| Value::count(w.entries(a[0])?.len())),
    method("ContainsKey", &[Text], Bool, |w, a| {
        Ok(Value::Bool(w.entries(a[0])?.contains_key(w.text(a[1])?)))
    }),
    method("Remove", &[Text], Bool, |w, a| {
        let Some(at) = w.entries(a[0])?.get_index_of(w.text(a[1])?) else {
            return Ok(Value::Bool(false));
        };
        w.meter.spend(w.entries(a[0])?.len() - at)?;
        Ok(Value::Bool(
            w.entries_mut(a[0])?.shift_remove_index(at).is_some(),
        ))
    }),
    method("GetStringOrDefault", &[Text, Text], Text, |w, a| {
        getter(w, a, Text)
    }),
    method("GetStringOrNull", &[Text], Text, |w, a| getter(w, a, Text)),
    method("GetIntOrDefault", &[Text, Int], Int, |w, a| {
        getter(w, a, Int)
    }),
    method("GetLongOrDefault", &[Text, Long], Long, |w, a| {
        getter(w, a, Long)
    }),
    method("GetDoubleOrDefault", &[Text, Double], Double, |w, a| {
        getter(w, a, Double)
    }),
    method("GetDecimalOrDefault", &[Text, Decimal], Decimal, |w, a| {
        getter(w, a, Decimal)
    }),
    method("GetBooleanOrDefault", &[Text, Bool], Bool, |w, a| {
        getter(w, a, Bool)
    }),
    method("GetJsonObjectOrDefault", &[Text], JsonObject, |w, a| {
        getter(w, a, JsonObject)
    }),
    method("GetJsonArrayOrDefault", &[Text], JsonArray, |w, a| {
        getter(w, a, JsonArray)
    }),
    TO_JSON,
    method("ToString", &[], Text, to_json),
];

pub(super) static ARRAY: &[Builtin] = &[
    constructor(&[Text], JsonArray, |w, a| container(w, a, JsonArray)).last_optional(),
    method(GET_ITEM, &[Int], JsonValue, lists::get),
    method(SET_ITEM, &[Int, JsonValue], Void, |w, a| {
        lists::set(w, a[0], a[1], stored(a[2]))
    }),
    method("Add", &[JsonValue], Void, |w, a| w.push(a[0], stored(a[1]))),
    lists::COUNT,
    lists::REMOVE_AT,
    TO_JSON,
    method("ToString", &[], Text, to_json),
];

pub(super) static VALUE: &[Builtin] = &[
    constructor(&[JsonValue, Bool], JsonValue, |w, a| match a[0] {
        Value::Text(_) if a.get(1).map_or(Ok(true), |parse| parse.bool())? => w.parse_json(a[0]),
        value => Ok(stored(value)),
    })
    .last_optional(),
    method(GET_ITEM, &[Any], JsonValue, |w, a| {
        if let Value::Text(_) = a[1] {
            get(w, a)
        } else {
            lists::get(w, a)
        }
    }),
    method("ToString", &[], Text, |w, a| {
        if let Value::Text(_) = a[0] {
            Ok(a[0])
        } else {
            to_json(w, a)
        }
    }),
    method("ToInteger", &[], Int, |w, a| read(w, a[0], Int)),
    method("ToDouble", &[], Double, |w, a| read(w, a[0], Double)),
    method("ToDecimal", &[], Decimal, |w, a| read(w, a[0], Decimal)),
    method("ToBoolean", &[], Bool, |w, a| read(w, a[0], Bool)),
    method("ToJsonObject", &[], JsonObject, |w, a| {
        read(w, a[0], JsonObject)
    }),
    method("ToJsonArray", &[], JsonArray, |w, a| {
        read(w, a[0], JsonArray)
    }),
    TO_JSON,
];

pub(super) static JSON_UTIL: &[Builtin] = &[
    function("ToStringExt", &[Any], Text, to_json),
    function("ToSafeString", &[Text], Text, |w, a| {
        w.measured(a[0])?;
        let mut quoted = String::new();
        w.write_json(&mut quoted, a[0], 0)?;
        w.new_text(&quoted[1..quoted.len() - 1])
    }),
];

fn stored(value: Value) -> Value {
    if value.is_null() {
        Value::JsonNull
    } else {
        value
    }
}

fn container(world: &mut World, arguments: &[Value], ty: Type) -> Outcome {
    let Some(&text) = arguments.first() else {
        return world.new_container(ty);
    };
    let parsed = world.parse_json(text)?;
    read(world, parsed, ty)
}

fn get(world: &mut World, arguments: &[Value]) -> Outcome {
    Ok(world
        .entries(arguments[0])?
        .get(world.text(arguments[1])?)
        .copied()
        .unwrap_or(Value::Null))
}

fn getter(world: &mut World, arguments: &[Value], ty: Type) -> Outcome {
    match get(world, arguments)? {
        value if !value.is_null() => read(world, value, ty),
        _ if matches!(ty, JsonObject | JsonArray) => world.new_container(ty),
        _ => Ok(arguments.get(2).copied().unwrap_or(Value::Null)),
    }
}

/// A JSON value as type `ty`. Numbers and numeric strings convert to each other, and nothing else
/// does.
fn read(world: &mut World, value: Value, ty: Type) -> Outcome {
    match value {
        _ if value.ty() == ty => Ok(value),
        _ if ty == Text && value.ty().is_number() => world.concat(&[value]),
        Value::Text(_) if ty.is_number() => parse(world.text(value)?.trim(), ty),
        _ if ty.is_number() && !value.is_null() => number(world, value, ty),
        _ => value.mismatch(ty.name()),
    }
}

/// A JSON number as type `ty`, if it has no fraction that `ty` would lose.
pub(super) fn number(world: &World, value: Value, ty: Type) -> Outcome {
    if value.ty().is_number() && value.ty() != ty {
        parse(&number::text(value), ty)
    } else {
        world.convert(value, ty)
    }
}

fn parse(text: &str, ty: Type) -> Outcome {
    let refuse = || {
        throw(
            ExceptionKind::Format,
            format!("expected {}, found {}", ty.name(), excerpt(text)),
        )
    };
    number::parse(text, ty).map_or_else(refuse, Ok)
}

pub(super) fn to_json(world: &mut World, arguments: &[Value]) -> Outcome {
    let mut text = String::new();
    world.write_json(&mut text, arguments[0], 0)?;
    world.new_text(text)
}
