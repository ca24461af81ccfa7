//! Arithmetic, conversion and text for the five kinds of number. No result wraps around or is
//! infinite.

use std::cmp::Ordering;
use std::fmt::Write;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::{Outcome, Value, fail, throw};
use crate::types::{Arithmetic, ExceptionKind, Type};

/// `None` on overflow or division by zero.
#[inline]
pub(crate) fn integer(operator: Arithmetic, left: i64, right: i64) -> Option<i64> {
    match operator {
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
    }
}

fn binary(operator: Arithmetic, left: f64, right: f64) -> f64 {
    match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => left % right,
    }
}

fn decimal(operator: Arithmetic, left: Decimal, right: Decimal) -> Option<Decimal> {
    match operator {
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => left.checked_rem(right),
    }
}

pub(crate) fn arithmetic(operator: Arithmetic, left: Value, right: Value) -> Outcome {
    let (left, right) = widen(left, right)?;
    if matches!(operator, Arithmetic::Divide | Arithmetic::Remainder)
        && compare(right, Value::Int(0))?.is_eq()
    {
        return throw(ExceptionKind::DivideByZero, "division by zero");
    }
    let result = match (left, right) {
        (Value::Int(a), Value::Int(b)) => {
            integer(operator, a.into(), b.into()).and_then(|n| whole(n, Type::Int))
        }
        (Value::Long(a), Value::Long(b)) => integer(operator, a, b).map(Value::Long),
        (Value::Decimal(a), Value::Decimal(b)) => decimal(operator, a, b).map(Value::Decimal),
        _ => finite(binary(operator, to_f64(left)?, to_f64(right)?), left.ty()),
    };
    result.map_or_else(|| overflow(left.ty()), Ok)
}

pub(crate) fn negate(value: Value) -> Outcome {
    arithmetic(Arithmetic::Subtract, Value::Int(0), value)
}

fn overflow<T>(ty: Type) -> Outcome<T> {
    throw(
        ExceptionKind::Overflow,
        format!("the result does not fit in {}", ty.name()),
    )
}

/// Both numbers in the type of the wider.
pub(crate) fn widen(left: Value, right: Value) -> Outcome<(Value, Value)> {
    match left.ty().wider(right.ty()) {
        Some(ty) => Ok((convert(left, ty)?, convert(right, ty)?)),
        None => fail(format!(
            "cannot calculate with {} and {}",
            left.ty().name(),
            right.ty().name()
        )),
    }
}

pub(crate) fn compare(left: Value, right: Value) -> Outcome<Ordering> {
    let (left, right) = if left.ty().wider(right.ty()).is_some() {
        widen(left, right)?
    } else {
        (left, right)
    };
    Ok(match (left, right) {
        (Value::Long(a), Value::Long(b)) => a.cmp(&b),
        (Value::Decimal(a), Value::Decimal(b)) => a.cmp(&b),
        _ => to_f64(left)?
            .partial_cmp(&to_f64(right)?)
            .unwrap_or(Ordering::Equal),
    })
}

fn to_f64(value: Value) -> Outcome<f64> {
    Ok(match value {
        Value::Int(n) => n.into(),
        Value::Long(n) => n as f64,
        Value::Float(n) => n.into(),
        Value::Double(n) => n,
        // By way of its digits, which gives the nearest double.
        Value::Decimal(n) => n.to_string().parse().unwrap_or_default(),
        _ => return value.mismatch("a number"),
    })
}

fn finite(number: f64, ty: Type) -> Option<Value> {
    match ty {
        Type::Float => (number as f32)
            .is_finite()
            .then_some(Value::Float(number as f32)),
        _ => number.is_finite().then_some(Value::Double(number)),
    }
}

pub(crate) fn whole(number: i64, ty: Type) -> Option<Value> {
    match ty {
        Type::Int => number.try_into().ok().map(Value::Int),
        Type::Long => Some(Value::Long(number)),
        Type::Decimal => Some(Value::Decimal(number.into())),
        _ => finite(number as f64, ty),
    }
}

/// Any number as one of type `ty`, rounded to the nearest if need be.
pub(crate) fn convert(value: Value, ty: Type) -> Outcome {
    let converted = match (value, ty) {
        _ if value.ty() == ty => Some(value),
        (Value::Int(n), _) => whole(n.into(), ty),
        (Value::Long(n), _) => whole(n, ty),
        (Value::Decimal(n), Type::Int | Type::Long) => {
            n.round().to_i64().and_then(|n| whole(n, ty))
        }
        (_, Type::Int | Type::Long) => to_f64(value)?
            .round_ties_even()
            .to_i64()
            .and_then(|n| whole(n, ty)),
        (Value::Float(_) | Value::Double(_), Type::Decimal) => {
            let near = || Decimal::from_f64_retain(to_f64(value).ok()?).map(Value::Decimal);
            parse(&text(value), ty).or_else(near)
        }
        _ => finite(to_f64(value)?, ty),
    };
    converted.map_or_else(|| overflow(ty), Ok)
}

/// The number that `text` spells, if `ty` has it: exactly, unless `ty` is `float` or `double`.
pub(crate) fn parse(text: &str, ty: Type) -> Option<Value> {
    if let Ok(number) = text.parse() {
        return whole(number, ty);
    }
    let near: f64 = text.parse().ok().filter(|near: &f64| near.is_finite())?;
    match ty {
        Type::Float | Type::Double => finite(near, ty),
        Type::Decimal => exact(text).map(Value::Decimal),
        _ => whole(exact(text).filter(Decimal::is_integer)?.to_i64()?, ty),
    }
}

fn exact(text: &str) -> Option<Decimal> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    // No decimal needs more, and the library's parser recurses on each.
    let digits = Decimal::from_str_exact(Some(digits).filter(|digits| digits.len() <= 64)?).ok()?;
    let scale = i64::from(digits.scale()) - i64::from(exponent.parse::<i32>().ok()?);
    let mantissa = digits
        .mantissa()
        .checked_mul(10_i128.checked_pow(u32::try_from(-scale.min(0)).ok()?)?)?;
    Decimal::try_from_i128_with_scale(mantissa, u32::try_from(scale.max(0)).ok()?).ok()
}

/// Appends the shortest text that reads back as the number.
pub(crate) fn write(out: &mut String, value: Value) {
    let plain = |number: f64| number == 0.0 || (1e-7..1e21).contains(&number.abs());
    // Writing to a string cannot fail. Adding zero turns a negative zero into zero.
    let _ = match value {
        Value::Int(n) => write!(out, "{n}"),
        Value::Long(n) => write!(out, "{n}"),
        Value::Float(n) if plain(n.into()) => write!(out, "{}", n + 0.0),
        Value::Float(n) => write!(out, "{n:e}"),
        Value::Double(n) if plain(n) => write!(out, "{}", n + 0.0),
        Value::Double(n) => write!(out, "{n:e}"),
        Value::Decimal(n) => write!(out, "{}", n.normalize()),
        _ => Ok(()),
    };
}

pub(crate) fn text(value: Value) -> String {
    let mut text = String::new();
    write(&mut text, value);
    text
}
