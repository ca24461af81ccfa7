//! The built-in members. Each is declared once, with the signature that the checker reads and the
//! code that runs.

mod json;
mod lists;
mod nodes;
mod numbers;
mod text;

use crate::types::Type;
use crate::values::{Outcome, Value, World};
pub(crate) use lists::ADD;
pub(crate) use nodes::NEW_EXCEPTION;
pub(crate) use numbers::FROM_JSON;

/// Gets the receiver, if there is one, and then the arguments.
type Run = fn(&mut World, &[Value]) -> Outcome;

/// The members that `x[i]` and `x[i] = v` stand for. No script can spell their names.
pub(crate) const GET_ITEM: &str = "[]";
pub(crate) const SET_ITEM: &str = "[]=";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Method,
    Property,
    Static,
    Constructor,
}

pub(crate) struct Builtin {
    pub form: Form,
    pub name: &'static str,
    pub parameters: &'static [Type],
    /// How many of the parameters need an argument.
    pub required: usize,
    pub returns: Type,
    pub run: Run,
}

impl Builtin {
    const fn new(
        form: Form,
        name: &'static str,
        parameters: &'static [Type],
        returns: Type,
        run: Run,
    ) -> Self {
        Self {
            form,
            name,
            parameters,
            required: parameters.len(),
            returns,
            run,
        }
    }

    const fn last_optional(self) -> Self {
        Self {
            required: self.required - 1,
            ..self
        }
    }
}

const fn method(
    name: &'static str,
    parameters: &'static [Type],
    returns: Type,
    run: Run,
) -> Builtin {
    Builtin::new(Form::Method, name, parameters, returns, run)
}

const fn property(name: &'static str, returns: Type, run: Run) -> Builtin {
    Builtin::new(Form::Property, name, &[], returns, run)
}

const fn function(
    name: &'static str,
    parameters: &'static [Type],
    returns: Type,
    run: Run,
) -> Builtin {
    Builtin::new(Form::Static, name, parameters, returns, run)
}

const fn constructor(parameters: &'static [Type], returns: Type, run: Run) -> Builtin {
    Builtin::new(Form::Constructor, "new", parameters, returns, run)
}

/// The members and constructors of a type.
pub(crate) fn of_type(ty: Type) -> &'static [Builtin] {
    match ty {
        Type::Text => text::STRING,
        Type::Builder => text::BUILDER,
        Type::Bool => numbers::BOOL,
        Type::List => lists::COLLECTION,
        Type::JsonObject => json::OBJECT,
        Type::JsonArray => json::ARRAY,
        Type::JsonValue => json::VALUE,
        Type::Exception(_) => nodes::EXCEPTION,
        Type::Any | Type::Node(_) => nodes::NODE,
        _ if ty.is_number() => numbers::NUMBER,
        _ => &[],
    }
}

/// The names that only have functions, such as `Math`.
pub(crate) static CLASSES: [(&str, &[Builtin]); 6] = [
    ("String", text::STRING_CLASS),
    ("string", text::STRING_CLASS),
    ("StringUtil", text::STRING_UTIL),
    ("Math", numbers::MATH),
    ("Convert", numbers::CONVERT),
    ("JsonUtil", json::JSON_UTIL),
];

pub(crate) fn of_class(name: &str) -> &'static [Builtin] {
    CLASSES
        .iter()
        .find(|(known, _)| *known == name)
        .map_or(&[], |(_, functions)| functions)
}
