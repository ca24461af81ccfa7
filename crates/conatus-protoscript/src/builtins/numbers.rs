//! `Math`, `Convert`, and the members of numbers and booleans.

use std::cmp::Ordering;

use rust_decimal::{Decimal, RoundingStrategy};

use super::{Builtin, function, method};
use crate::types::ExceptionKind::{Argument, Format, Overflow};
use crate::types::Type::{self, Any, Int, Number, Text};
use crate::values::{Outcome, Value, World, excerpt, number, throw};

pub(super) static BOOL: &[Builtin] = &[method("ToString", &[], Text, World::concat)];
pub(super) static NUMBER: &[Builtin] =
    &[method("ToString", &[Text], Text, to_string).last_optional()];

pub(super) static MATH: &[Builtin] = &[
    function("Min", &[Number, Number], Number, |_, a| {
        pick(a[0], a[1], Ordering::Less)
    }),
    function("Max", &[Number, Number], Number, |_, a| {
        pick(a[0], a[1], Ordering::Greater)
    }),
    function("Abs", &[Number], Number, |_, a| {
        if sign(a[0])?.is_lt() {
            number::negate(a[0])
        } else {
            Ok(a[0])
        }
    }),
    function("Sign", &[Number], Int, |_, a| {
        Ok(Value::Int(sign(a[0])? as i32))
    }),
    function("Clamp", &[Number, Number, Number], Number, |_, a| {
        if number::compare(a[1], a[2])?.is_gt() {
            return throw(Argument, "the lower bound is above the upper bound");
        }
        pick(pick(a[0], a[1], Ordering::Greater)?, a[2], Ordering::Less)
    }),
    function("Floor", &[Number], Number, |_, a| {
        rounded(a[0], f64::floor, |n| n.floor())
    }),
    function("Ceiling", &[Number], Number, |_, a| {
        rounded(a[0], f64::ceil, |n| n.ceil())
    }),
    function("Round", &[Number, Int], Number, round).last_optional(),
];

pub(super) static CONVERT: &[Builtin] = &[
    function("ToInt32", &[Any], Int, |w, a| convert(w, a[0], Int)),
    function("ToInt64", &[Any], Type::Long, |w, a| {
        convert(w, a[0], Type::Long)
    }),
    function("ToDouble", &[Any], Type::Double, |w, a| {
        convert(w, a[0], Type::Double)
    }),
    function("ToDecimal", &[Any], Type::Decimal, |w, a| {
        convert(w, a[0], Type::Decimal)
    }),
    function("ToString", &[Any], Text, super::nodes::to_string),
];

/// What `foreach` does to an item of a `JsonArray` for a variable of each number type. JSON has
/// only one such type.
pub(crate) static FROM_JSON: &[Builtin] = &[
    function("int", &[Any], Int, |w, a| super::json::number(w, a[0], Int)),
    function("long", &[Any], Type::Long, |w, a| {
        super::json::number(w, a[0], Type::Long)
    }),
    function("float", &[Any], Type::Float, |w, a| {
        super::json::number(w, a[0], Type::Float)
    }),
    function("double", &[Any], Type::Double, |w, a| {
        super::json::number(w, a[0], Type::Double)
    }),
    function("decimal", &[Any], Type::Decimal, |w, a| {
        super::json::number(w, a[0], Type::Decimal)
    }),
];

fn sign(value: Value) -> Outcome<Ordering> {
    number::compare(value, Value::Int(0))
}

fn pick(left: Value, right: Value, wanted: Ordering) -> Outcome {
    let (left, right) = number::widen(left, right)?;
    Ok(if number::compare(right, left)? == wanted {
        right
    } else {
        left
    })
}

fn rounded(
    value: Value,
    binary: impl Fn(f64) -> f64,
    decimal: impl Fn(Decimal) -> Decimal,
) -> Outcome {
    Ok(match value {
        Value::Int(_) | Value::Long(_) => value,
        Value::Float(n) => Value::Float(binary(n.into()) as f32),
        Value::Double(n) => Value::Double(binary(n)),
        Value::Decimal(n) => Value::Decimal(decimal(n)),
        _ => return value.mismatch("a number"),
    })
}

fn round(_: &mut World, arguments: &[Value]) -> Outcome {
    let most = if let Value::Decimal(_) = arguments[0] {
        28
    } else {
        15
    };
    let digits = arguments
        .get(1)
        .map_or(Ok(0), |digits| digits.up_to(most))?;
    let scale = 10_f64.powi(digits as i32);
    // A double this large has no fraction, and scaling it could overflow.
    let binary = |n: f64| {
        if n.abs() < 1e16 {
            (n * scale).round_ties_even() / scale
        } else {
            n
        }
    };
    rounded(arguments[0], binary, |n| n.round_dp(digits as u32))
}

fn convert(world: &World, value: Value, ty: Type) -> Outcome {
    let Value::Text(_) = value else {
        return number::convert(value, ty);
    };
    let text = world.text(value)?.trim();
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_integer = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    match number::parse(text, ty) {
        Some(number) if is_integer || !matches!(ty, Int | Type::Long) => Ok(number),
        None if is_integer => throw(
            Overflow,
            format!("{} does not fit in {}", excerpt(text), ty.name()),
        ),
        _ => throw(
            Format,
            format!("{} is not a valid {}", excerpt(text), ty.name()),
        ),
    }
}

fn to_string(world: &mut World, arguments: &[Value]) -> Outcome {
    let &[value, format] = arguments else {
        return world.concat(arguments);
    };
    let format = world.text(format)?;
    let width = |letter: [char; 2]| {
        format
            .strip_prefix(letter)
            .and_then(|width| width.parse::<u8>().ok())
    };
    let plain = number::text(value);
    let text = if let (Some(width), Value::Int(_) | Value::Long(_)) = (width(['D', 'd']), value) {
        let (sign, digits) = plain.split_at(usize::from(plain.starts_with('-')));
        format!("{sign}{digits:0>width$}", width = width.into())
    } else if let Some(places) = width(['F', 'f']) {
        fixed(value, places)?
    } else if format == "D" && matches!(value, Value::Int(_) | Value::Long(_)) {
        plain
    } else {
        return throw(
            Format,
            format!(
                r#"{} is not a format: use "F2", or for an integer "D5""#,
                excerpt(format)
            ),
        );
    };
    world.new_text(text)
}

/// The number with exactly `places` digits after the point. Halves go away from zero, as on an
/// invoice.
fn fixed(value: Value, places: u8) -> Outcome<String> {
    let Value::Decimal(exact) = number::convert(value, Type::Decimal)? else {
        return value.mismatch("a number");
    };
    let rounded =
        exact.round_dp_with_strategy(places.into(), RoundingStrategy::MidpointAwayFromZero);
    let text = rounded.normalize().to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    Ok(if places == 0 {
        text
    } else {
        format!("{whole}.{fraction:0<width$}", width = places.into())
    })
}
