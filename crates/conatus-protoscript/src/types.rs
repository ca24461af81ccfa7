//! The static types, and the built-in names for them.

/// The index of a named prototype, in the graph and in the heap alike.
pub(crate) type ProtoId = u32;
/// The index of a compiled function.
pub(crate) type FunctionId = u32;
/// The number that stands for a member's name once the project is checked.
pub(crate) type Symbol = u32;
/// The index of an operation in a program's code.
pub(crate) type Address = u32;

/// The operators that take two numbers and give one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Type {
    #[default]
    Void,
    /// The type of the literal `null`.
    Null,
    /// `Prototype`, which holds anything.
    Any,
    Bool,
    Int,
    Long,
    Float,
    Double,
    Decimal,
    Text,
    Builder,
    List,
    JsonObject,
    JsonArray,
    JsonValue,
    Function,
    Exception(ExceptionKind),
    Node(ProtoId),
    /// In the signature of a built-in: any number, and as a result the widest of those given.
    Number,
    /// The type of something already reported as wrong. It fits everywhere, so that one mistake is
    /// one error.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExceptionKind {
    Plain,
    Argument,
    InvalidOperation,
    Format,
    DivideByZero,
    Overflow,
}

/// The first name of each type is the one that messages use.
pub(crate) const NAMES: &[(&str, Type)] = &[
    ("void", Type::Void),
    ("Prototype", Type::Any),
    ("bool", Type::Bool),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("decimal", Type::Decimal),
    ("string", Type::Text),
    ("StringBuilder", Type::Builder),
    ("Collection", Type::List),
    ("JsonObject", Type::JsonObject),
    ("JsonArray", Type::JsonArray),
    ("JsonValue", Type::JsonValue),
    ("Function", Type::Function),
    ("Exception", Type::Exception(ExceptionKind::Plain)),
    (
        "ArgumentException",
        Type::Exception(ExceptionKind::Argument),
    ),
    (
        "InvalidOperationException",
        Type::Exception(ExceptionKind::InvalidOperation),
    ),
    ("FormatException", Type::Exception(ExceptionKind::Format)),
    (
        "DivideByZeroException",
        Type::Exception(ExceptionKind::DivideByZero),
    ),
    (
        "OverflowException",
        Type::Exception(ExceptionKind::Overflow),
    ),
    ("Bool", Type::Bool),
    ("Boolean", Type::Bool),
    ("Int", Type::Int),
    ("Integer", Type::Int),
    ("Double", Type::Double),
    ("String", Type::Text),
    ("StringRef", Type::Text),
];

impl Type {
    pub(crate) fn named(name: &str) -> Option<Type> {
        NAMES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, ty)| ty)
    }

    /// The name of a built-in type. The graph has the names of prototypes.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Type::Null => "null",
            Type::Number => "number",
            _ => NAMES
                .iter()
                .find(|(_, ty)| *ty == self)
                .map_or("prototype", |(name, _)| name),
        }
    }

    /// The JSON Schema type, for the types that a tool can take and return.
    pub(crate) fn schema_name(self) -> Option<&'static str> {
        Some(match self {
            Type::Text => "string",
            Type::Bool => "boolean",
            Type::Int | Type::Long => "integer",
            Type::Float | Type::Double | Type::Decimal => "number",
            Type::JsonObject => "object",
            Type::JsonArray => "array",
            _ => return None,
        })
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(
            self,
            Type::Int | Type::Long | Type::Float | Type::Double | Type::Decimal
        )
    }

    pub(crate) fn is_scalar(self) -> bool {
        self.is_number() || matches!(self, Type::Bool | Type::Text)
    }

    pub(crate) fn is_json(self) -> bool {
        self.is_scalar() || matches!(self, Type::JsonObject | Type::JsonArray | Type::JsonValue)
    }

    pub(crate) fn widens_to(self, wider: Type) -> bool {
        match self {
            Type::Int => wider.is_number() && wider != Type::Int,
            Type::Long => matches!(wider, Type::Float | Type::Double | Type::Decimal),
            Type::Float => wider == Type::Double,
            _ => false,
        }
    }

    /// The type in which arithmetic on two numbers is done, if they mix.
    pub(crate) fn wider(self, other: Type) -> Option<Type> {
        if self.widens_to(other) {
            Some(other)
        } else {
            (other.widens_to(self) || (self == other && self.is_number())).then_some(self)
        }
    }
}
