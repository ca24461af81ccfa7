//! What the checker hands to the evaluator: operations on numbered registers, with every name
//! resolved.

use crate::builtins::Builtin;
use crate::diagnostic::Span;
use crate::host::Host;
use crate::syntax::Comparison;
use crate::types::{Address, Arithmetic, FunctionId, ProtoId, Symbol, Type};
use crate::values::Value;

/// A slot in the running function's frame. `this` and the parameters come first.
pub(crate) type Register = u32;

/// Calls take their arguments from `base` upwards, may overwrite everything from there, and leave
/// the result in `base`.
#[derive(Clone, Copy)]
pub(crate) enum Op {
    Constant {
        to: Register,
        index: u32,
    },
    Move {
        to: Register,
        from: Register,
    },
    GetGlobal {
        to: Register,
        global: u32,
    },
    SetGlobal {
        global: u32,
        from: Register,
    },
    /// Runs the nearest initializer if the node does not hold the field yet.
    GetField {
        to: Register,
        node: Register,
        field: Symbol,
    },
    SetField {
        node: Register,
        field: Symbol,
        from: Register,
    },
    HasField {
        to: Register,
        node: Register,
        field: Symbol,
    },
    New {
        to: Register,
        prototype: ProtoId,
    },

    Arithmetic {
        operator: Arithmetic,
        to: Register,
        left: Register,
        right: Register,
    },
    Compare {
        operator: Comparison,
        to: Register,
        left: Register,
        right: Register,
    },
    Negate {
        to: Register,
        from: Register,
    },
    Not {
        to: Register,
        from: Register,
    },
    Concat {
        base: Register,
        count: u32,
    },
    List {
        base: Register,
        count: u32,
    },
    /// Widens a number, or checks that the value is of the type.
    Convert {
        to: Register,
        from: Register,
        ty: Type,
    },
    Is {
        to: Register,
        from: Register,
        ty: Type,
    },
    As {
        to: Register,
        from: Register,
        ty: Type,
    },

    Jump {
        target: Address,
    },
    JumpIf {
        test: Register,
        is: bool,
        target: Address,
    },
    JumpIfNull {
        test: Register,
        is: bool,
        target: Address,
    },
    /// With a list in `base` and a position after it, puts the next item after that, or jumps if
    /// there is none.
    Next {
        base: Register,
        target: Address,
    },

    Call {
        function: FunctionId,
        base: Register,
    },
    /// Calls a method: with `dispatch`, the receiver's own version of it.
    Invoke {
        function: FunctionId,
        base: Register,
        dispatch: bool,
    },
    Builtin {
        builtin: &'static Builtin,
        base: Register,
        count: u32,
    },
    Host {
        index: u32,
        base: Register,
    },
    Return {
        from: Register,
    },
    /// The function has no body, or reached its end without a value to return.
    NoResult {
        function: FunctionId,
    },

    /// Until the matching `EndTry`, an exception is put in `caught` and control goes to `target`.
    Try {
        caught: Register,
        target: Address,
    },
    EndTry,
    Throw {
        from: Register,
    },
    /// Jumps to a `finally` block, noting in `link` where to come back to.
    Finally {
        link: Register,
        target: Address,
    },
    EndFinally {
        link: Register,
    },
}

#[derive(Default)]
pub(crate) struct Function {
    /// The name with its prototype, as messages show it.
    pub name: String,
    pub symbol: Symbol,
    pub parameter_names: Vec<String>,
    pub parameters: Vec<Type>,
    pub returns: Type,
    pub has_body: bool,
    pub entry: Address,
    pub registers: u32,
}

pub(crate) struct Global {
    pub name: String,
    pub ty: Type,
    pub constant: bool,
    pub external: bool,
    /// Whether its declaration gives it a value, before which it cannot be read.
    pub has_initializer: bool,
}

/// A host function with its types resolved.
pub(crate) struct Linked {
    pub host: Host,
    pub parameters: Vec<Type>,
    pub returns: Type,
}

/// Where a value from the host goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extern {
    Global(u32),
    Field(ProtoId, Symbol),
}

#[derive(Default)]
pub(crate) struct Program {
    pub code: Vec<Op>,
    /// The source of each operation.
    pub spans: Vec<Span>,
    pub constants: Vec<Value>,
    pub functions: Vec<Function>,
    pub globals: Vec<Global>,
    pub symbols: Vec<String>,
    pub hosts: Vec<Linked>,
    pub externs: Vec<(Extern, Value)>,
    /// The functions that run at load, in order.
    pub startup: Vec<FunctionId>,
}

impl Program {
    pub(crate) fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id as usize]
    }
}
