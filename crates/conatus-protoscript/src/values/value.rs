//! Values, and the ways in which an operation on them fails.

use rust_decimal::Decimal;

use super::heap::Ref;
use crate::limits::Limit;
use crate::types::{Address, ExceptionKind, FunctionId, Type};

/// Whatever does not fit here is in the heap, so values are copied and dropped for free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    /// A `null` inside JSON. It is equal to null, but as a `JsonValue` it has a text.
    JsonNull,
    Bool(bool),
    Int(i32),
    Long(i64),
    /// Always finite, as a `Double` is.
    Float(f32),
    Double(f64),
    Decimal(Decimal),
    Text(Ref),
    Builder(Ref),
    List(Ref),
    JsonObject(Ref),
    JsonArray(Ref),
    Node(Ref),
    Function(FunctionId),
    Exception {
        kind: ExceptionKind,
        message: Ref,
        thrown_at: Option<Address>,
    },
}

impl Value {
    pub(crate) fn is_null(self) -> bool {
        matches!(self, Value::Null | Value::JsonNull)
    }

    /// The value's type, as far as it is known without the heap: a node is just a `Prototype`.
    pub(crate) fn ty(self) -> Type {
        match self {
            Value::Null | Value::JsonNull => Type::Null,
            Value::Bool(_) => Type::Bool,
            Value::Int(_) => Type::Int,
            Value::Long(_) => Type::Long,
            Value::Float(_) => Type::Float,
            Value::Double(_) => Type::Double,
            Value::Decimal(_) => Type::Decimal,
            Value::Text(_) => Type::Text,
            Value::Builder(_) => Type::Builder,
            Value::List(_) => Type::List,
            Value::JsonObject(_) => Type::JsonObject,
            Value::JsonArray(_) => Type::JsonArray,
            Value::Node(_) => Type::Any,
            Value::Function(_) => Type::Function,
            Value::Exception { kind, .. } => Type::Exception(kind),
        }
    }

    pub(super) fn reference(self) -> Option<Ref> {
        match self {
            Value::Text(at)
            | Value::Builder(at)
            | Value::List(at)
            | Value::JsonObject(at)
            | Value::JsonArray(at)
            | Value::Node(at)
            | Value::Exception { message: at, .. } => Some(at),
            _ => None,
        }
    }

    pub(crate) fn bool(self) -> Outcome<bool> {
        if let Value::Bool(value) = self {
            Ok(value)
        } else {
            self.mismatch("bool")
        }
    }

    pub(crate) fn int(self) -> Outcome<i32> {
        if let Value::Int(value) = self {
            Ok(value)
        } else {
            self.mismatch("int")
        }
    }

    /// The value as a position or a length, of at most `most`.
    pub(crate) fn up_to(self, most: usize) -> Outcome<usize> {
        let value = self.int()?;
        match usize::try_from(value) {
            Ok(value) if value <= most => Ok(value),
            _ => fail(format!("{value} is out of range: expected 0 to {most}")),
        }
    }

    /// The value as the index of one of `length` items.
    pub(crate) fn index(self, length: usize) -> Outcome<usize> {
        match length.checked_sub(1) {
            Some(last) => self.up_to(last),
            None => fail("there are no items"),
        }
    }

    pub(crate) fn count(count: usize) -> Outcome {
        i32::try_from(count)
            .map(Value::Int)
            .or_else(|_| throw(ExceptionKind::Overflow, "the count does not fit in int"))
    }

    #[cold]
    pub(crate) fn mismatch<T>(self, wanted: &str) -> Outcome<T> {
        fail(format!("expected {wanted}, found {}", self.ty().name()))
    }
}

/// Why an operation gave no value.
#[derive(Debug)]
pub(crate) enum Fault {
    /// Raises an exception, which a script may catch.
    Error(ExceptionKind, String),
    /// An exception that the script itself throws.
    Thrown(Value),
    /// Ends the call.
    Limit(Limit),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Fault::Error(_, message) => f.write_str(message),
            Fault::Thrown(_) => f.write_str("an exception was thrown"),
            Fault::Limit(limit) => write!(f, "the script passed its limit on {limit}"),
        }
    }
}

/// Boxed, to keep the result of an operation as small as a value.
pub(crate) type Outcome<T = Value> = Result<T, Box<Fault>>;

#[cold]
pub(crate) fn throw<T>(kind: ExceptionKind, message: impl Into<String>) -> Outcome<T> {
    Err(Box::new(Fault::Error(kind, message.into())))
}

pub(crate) fn fail<T>(message: impl Into<String>) -> Outcome<T> {
    throw(ExceptionKind::Plain, message)
}

#[cold]
pub(crate) fn stop<T>(limit: Limit) -> Outcome<T> {
    Err(Box::new(Fault::Limit(limit)))
}

/// The start of a text from outside, in quotes, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
