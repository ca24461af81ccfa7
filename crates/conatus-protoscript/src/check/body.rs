//! The function being checked: its registers, its locals and the operations written so far.

use std::collections::HashMap;
use std::rc::Rc;

use super::Checker;
use crate::code::{Op, Register};
use crate::diagnostic::Span;
use crate::limits::Limit;
use crate::syntax::Name;
use crate::types::{Address, FunctionId, ProtoId, Type};
use crate::values::Value;
use crate::values::heap::Object;

/// Where a piece of code stands, for looking up names.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The full name of the enclosing prototype or namespace, or nothing.
    pub prefix: Rc<str>,
    /// The enclosing prototypes, outermost first.
    pub prototypes: Rc<[ProtoId]>,
}

/// A value that is in a register.
///
/// An expression leaves its value in a local's own register, or else in the first register that was
/// free before it, with all above that free again. So arguments checked in turn end up side by
/// side.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub register: Register,
    pub ty: Type,
    /// It comes straight from `cast`, so a method call on it is not dispatched.
    pub exact: bool,
}

impl Operand {
    pub(super) fn new(register: Register, ty: Type) -> Self {
        Self {
            register,
            ty,
            exact: false,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Local {
    pub operand: Operand,
    pub constant: bool,
    depth: usize,
}

/// A statement that a jump out of must take note of.
pub(super) enum Enclosing {
    Loop {
        breaks: Vec<Address>,
        continues: Vec<Address>,
    },
    /// A `try` whose handler is in force.
    Handler,
    /// The same, with a `finally`. `link` is followed by a register that keeps the value to return
    /// or throw.
    Finally { link: Register, calls: Vec<Address> },
}

#[derive(Default)]
pub(super) struct Body<'a> {
    pub scope: Scope,
    /// `None` outside a function.
    pub returns: Option<Type>,
    /// It has a `return` or a `throw`.
    pub leaves: bool,
    /// A statement was lost to a syntax error.
    pub incomplete: bool,
    /// What `this` is: first for the method, then for each categorization inside it.
    pub receivers: Vec<Operand>,
    pub enclosing: Vec<Enclosing>,
    /// The first free register.
    pub top: Register,
    registers: u32,
    /// For each name, its declarations from the outermost in.
    pub locals: HashMap<&'a str, Vec<Local>>,
    declared: Vec<&'a str>,
    depth: usize,
}

impl<'a> Checker<'a> {
    /// Writes the code of a function. `this` is its first register if it is a member.
    pub(super) fn write_function(
        &mut self,
        id: FunctionId,
        scope: &Scope,
        write: impl FnOnce(&mut Self),
    ) {
        self.body = Body {
            scope: scope.clone(),
            ..Body::default()
        };
        let entry = self.here();
        if let Some(&owner) = scope.prototypes.last() {
            let this = self.result(0, Type::Node(owner));
            self.body.receivers.push(this);
        }
        write(self);
        let function = &mut self.program.functions[id as usize];
        function.entry = entry;
        function.registers = std::mem::take(&mut self.body).registers;
    }

    /// Runs `inside` as a block, with locals and registers of its own.
    pub(super) fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let top = self.body.top;
        let declared = self.body.declared.len();
        self.body.depth += 1;
        let result = inside(self);
        for name in self.body.declared.drain(declared..) {
            self.body.locals.get_mut(name).and_then(Vec::pop);
        }
        self.body.depth -= 1;
        self.body.top = top;
        result
    }

    pub(super) fn declare_local(&mut self, name: &'a Name, operand: Operand, constant: bool) {
        let depth = self.body.depth;
        if self
            .local(&name.text)
            .is_some_and(|earlier| earlier.depth == depth)
        {
            self.error(
                name.span,
                format!("`{}` is already declared in this block", name.text),
            );
        }
        self.body.locals.entry(&name.text).or_default().push(Local {
            operand,
            constant,
            depth,
        });
        self.body.declared.push(&name.text);
    }

    pub(super) fn local(&self, name: &str) -> Option<Local> {
        self.body.locals.get(name)?.last().copied()
    }

    /// Takes `register` for a value, and frees all above it.
    pub(super) fn result(&mut self, register: Register, ty: Type) -> Operand {
        self.body.top = register + 1;
        self.body.registers = self.body.registers.max(self.body.top);
        Operand::new(register, ty)
    }

    /// Stands for the value of an expression that had an error.
    pub(super) fn unknown(&mut self, register: Register) -> Operand {
        self.result(register, Type::Unknown)
    }

    /// Puts a value in `to`, unless it is there, and frees all above.
    pub(super) fn move_to(&mut self, to: Register, operand: Operand, span: Span) -> Operand {
        if operand.register != to {
            self.emit(
                Op::Move {
                    to,
                    from: operand.register,
                },
                span,
            );
        }
        self.result(to, operand.ty)
    }

    /// Puts a constant in the first free register.
    pub(super) fn constant(&mut self, value: Value, ty: Type, span: Span) -> Operand {
        let operand = self.result(self.body.top, ty);
        self.emit(
            Op::Constant {
                to: operand.register,
                index: self.program.constants.len() as u32,
            },
            span,
        );
        self.program.constants.push(value);
        operand
    }

    pub(super) fn allocate(&mut self, object: Object, span: Span) -> u32 {
        self.world.heap.add(object).unwrap_or_else(|_| {
            self.stop(span, Limit::Memory);
            0
        })
    }

    pub(super) fn here(&self) -> Address {
        self.program.code.len() as Address
    }

    pub(super) fn emit(&mut self, op: Op, span: Span) -> Address {
        self.program.code.push(op);
        self.program.spans.push(span);
        self.here() - 1
    }

    /// A jump whose target is set later.
    pub(super) fn jump(&mut self, span: Span) -> Address {
        self.emit(Op::Jump { target: 0 }, span)
    }

    /// Makes jumps that were written earlier come to the next operation.
    pub(super) fn land(&mut self, jumps: impl IntoIterator<Item = Address>) {
        let here = self.here();
        for jump in jumps {
            match &mut self.program.code[jump as usize] {
                Op::Jump { target }
                | Op::JumpIf { target, .. }
                | Op::JumpIfNull { target, .. }
                | Op::Next { target, .. }
                | Op::Try { target, .. }
                | Op::Finally { target, .. } => *target = here,
                _ => unreachable!("only a jump has a target"),
            }
        }
    }

    pub(super) fn return_nothing(&mut self, span: Span) {
        let from = self.constant(Value::Null, Type::Null, span).register;
        self.emit(Op::Return { from }, span);
    }
}
