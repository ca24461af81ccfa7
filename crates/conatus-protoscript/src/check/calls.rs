//! Checks calls and `new`.

use super::Checker;
use super::body::Operand;
use super::imports::last_segment;
use super::paths::{Place, builtin};
use crate::builtins::{self, ADD, Builtin, Form, NEW_EXCEPTION};
use crate::code::{Linked, Op, Register};
use crate::host::Host;
use crate::syntax::{Expr, ExprKind, Name};
use crate::types::{FunctionId, ProtoId, Type};
use crate::values::Value;
use crate::values::heap::Object;

#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    /// What an annotation is on, which goes first.
    pub target: Option<(Value, Type)>,
    pub written: &'a [Expr],
}

impl<'a> From<&'a Vec<Expr>> for Arguments<'a> {
    fn from(written: &'a Vec<Expr>) -> Self {
        Self {
            target: None,
            written,
        }
    }
}

impl<'a> Checker<'a> {
    /// Puts the arguments in the next registers, and gives the type in which those for `Number`
    /// parameters meet.
    fn arguments(
        &mut self,
        name: &Name,
        arguments: Arguments<'a>,
        parameters: &[Type],
        required: usize,
    ) -> Type {
        let given = arguments.written.len() + usize::from(arguments.target.is_some());
        if !(required..=parameters.len()).contains(&given) {
            let wanted = match parameters.len() {
                1 if required == 1 => "1 argument".to_owned(),
                most if most == required => format!("{most} arguments"),
                most => format!("{required} or {most} arguments"),
            };
            let help = arguments
                .target
                .map(|_| "an annotation's first argument is the thing that it is on");
            self.advise(
                name.span,
                format!("`{}` takes {wanted}, not {given}", name.text),
                help,
            );
            self.unchecked(arguments, self.body.top);
            return Type::Unknown;
        }
        let mut parameters = parameters.iter().copied();
        if let Some((target, found)) = arguments.target {
            let operand = self.constant(target, found, name.span);
            self.coerce(
                operand,
                parameters.next().unwrap_or(found),
                operand.register,
                name.span,
            );
        }
        let mut number = Type::Int;
        for (argument, ty) in arguments.written.iter().zip(parameters) {
            let found = self.push(argument, ty).ty;
            if ty == Type::Number && found != Type::Number {
                number = self.number_type(number, found, argument.span);
            }
        }
        number
    }

    /// Looks for errors in the arguments of a call that is itself wrong.
    fn unchecked(&mut self, arguments: Arguments<'a>, to: Register) -> Operand {
        for argument in arguments
            .written
            .iter()
            .filter(|it| !matches!(*it.kind, ExprKind::Lambda(..)))
        {
            self.value(argument);
        }
        self.unknown(to)
    }

    pub(super) fn call_by_name(&mut self, name: &Name, arguments: Arguments<'a>) -> Operand {
        let text = name.text.as_str();
        let base = self.body.top;
        if let Some(receiver) = self.receiver_with(
            |checker, owner| checker.method(owner, text).is_some(),
            name.span,
        ) {
            return self.call_member(Place::Value(receiver), name, arguments, base);
        }
        if let Some(function) = self.global_function(text) {
            return self.call_function(
                function,
                Op::Call { function, base },
                name,
                arguments,
                base,
            );
        }
        if let Some(host) = self.environment.hosts.get(text) {
            return self.call_host(host, name, arguments, base);
        }
        match self.body.receivers.last() {
            Some(&this)
                if this.ty == Type::Unknown || builtin(this.ty, Form::Method, text).is_some() =>
            {
                self.call_member(Place::Value(this), name, arguments, base)
            }
            _ => {
                self.unknown_name(
                    if arguments.target.is_some() {
                        "annotation"
                    } else {
                        "function"
                    },
                    name,
                );
                self.unchecked(arguments, base)
            }
        }
    }

    pub(super) fn call_member(
        &mut self,
        place: Place<'a>,
        name: &Name,
        arguments: Arguments<'a>,
        base: Register,
    ) -> Operand {
        let text = name.text.as_str();
        if let Place::Class(class) = place {
            if let Some(host) = self.environment.hosts.get(&format!("{class}.{text}")) {
                return self.call_host(host, name, arguments, base);
            }
            let Some(builtin) = builtins::of_class(class)
                .iter()
                .find(|builtin| builtin.name == text)
            else {
                self.no_such_function(class, name);
                return self.unchecked(arguments, base);
            };
            return self.call_builtin(builtin, name, arguments, base);
        }
        let receiver = self.receiver(place, base, name.span);
        self.move_to(base, receiver, name.span);
        if let Type::Node(owner) = receiver.ty
            && let Some(function) = self.method(owner, text)
        {
            let op = Op::Invoke {
                function,
                base,
                dispatch: !receiver.exact,
            };
            return self.call_function(function, op, name, arguments, base);
        }
        if receiver.ty == Type::List && matches!(text, "Where" | "Any" | "FirstOrDefault") {
            return self.search(name, arguments, base);
        }
        let Some(builtin) = builtin(receiver.ty, Form::Method, text) else {
            self.no_such_member(receiver.ty, "method", name);
            return self.unchecked(arguments, base);
        };
        self.call_builtin(builtin, name, arguments, base)
    }

    fn call_function(
        &mut self,
        id: FunctionId,
        op: Op,
        name: &Name,
        arguments: Arguments<'a>,
        base: Register,
    ) -> Operand {
        let parameters = self.program.function(id).parameters.clone();
        self.arguments(name, arguments, &parameters, parameters.len());
        self.emit(op, name.span);
        self.result(base, self.program.function(id).returns)
    }

    fn call_builtin(
        &mut self,
        builtin: &'static Builtin,
        name: &Name,
        arguments: Arguments<'a>,
        base: Register,
    ) -> Operand {
        let number = self.arguments(name, arguments, builtin.parameters, builtin.required);
        self.emit(
            Op::Builtin {
                builtin,
                base,
                count: self.body.top - base,
            },
            name.span,
        );
        self.result(
            base,
            if builtin.returns == Type::Number {
                number
            } else {
                builtin.returns
            },
        )
    }

    fn call_host(
        &mut self,
        host: &Host,
        name: &Name,
        arguments: Arguments<'a>,
        base: Register,
    ) -> Operand {
        let mut resolve = |ty: &str| {
            Type::named(ty).unwrap_or_else(|| {
                self.error(
                    name.span,
                    format!(
                        "the host function `{}` has the unknown type `{ty}`",
                        name.text
                    ),
                );
                Type::Unknown
            })
        };
        let parameters: Vec<Type> = host.parameters.iter().map(|ty| resolve(ty)).collect();
        let returns = resolve(host.returns);
        self.arguments(name, arguments, &parameters, parameters.len());
        self.emit(
            Op::Host {
                index: self.program.hosts.len() as u32,
                base,
            },
            name.span,
        );
        self.program.hosts.push(Linked {
            host: host.clone(),
            parameters,
            returns,
        });
        self.result(base, returns)
    }

    /// `Where`, `Any` or `FirstOrDefault` on the list in `base`, as a loop with the lambda's body
    /// inside it.
    fn search(&mut self, name: &Name, arguments: Arguments<'a>, base: Register) -> Operand {
        let span = name.span;
        let lambda = arguments
            .written
            .first()
            .filter(|_| arguments.written.len() == 1)
            .map(|only| &*only.kind);
        let Some(ExprKind::Lambda(parameter, test)) = lambda else {
            self.error(
                span,
                format!(
                    "`{0}` takes one lambda, as in `items.{0}(x => x typeof Order)`",
                    name.text
                ),
            );
            return self.unknown(base);
        };
        // The result is built in `base`, so the list moves up.
        self.move_to(base + 1, Operand::new(base, Type::List), span);
        self.body.top = base;
        let result = match name.text.as_str() {
            "Any" => self.constant(Value::Bool(false), Type::Bool, span),
            "FirstOrDefault" => self.constant(Value::Null, Type::Any, span),
            _ => {
                self.emit(Op::List { base, count: 0 }, span);
                Operand::new(base, Type::List)
            }
        };
        self.body.top = base + 2;
        let (next, item) = self.start_iteration(base + 1, Type::Any, span);
        let test = self.scoped(|checker| {
            checker.declare_local(parameter, item, true);
            checker.typed(test, Type::Bool).register
        });
        self.emit(
            Op::JumpIf {
                test,
                is: false,
                target: next,
            },
            span,
        );
        if result.ty == Type::List {
            let call = self.move_to(item.register + 1, result, span).register;
            self.move_to(call + 1, item, span);
            self.emit(
                Op::Builtin {
                    builtin: &ADD,
                    base: call,
                    count: 2,
                },
                span,
            );
            self.emit(Op::Jump { target: next }, span);
        } else {
            self.emit(
                Op::Move {
                    to: base,
                    from: if result.ty == Type::Bool {
                        test
                    } else {
                        item.register
                    },
                },
                span,
            );
        }
        self.land([next]);
        self.result(base, result.ty)
    }

    pub(super) fn construct(
        &mut self,
        name: &Name,
        arguments: &'a Vec<Expr>,
        fields: &'a [(Name, Expr)],
    ) -> Operand {
        let base = self.body.top;
        let arguments = Arguments::from(arguments);
        let ty = self.value_type(name);
        if let Type::Node(prototype) = ty {
            return self.instantiate(prototype, name, arguments, fields);
        }
        if let Some((field, _)) = fields.first() {
            self.no_such_member(ty, "field to set named", field);
        }
        if let Type::Exception(kind) = ty {
            let message = self.allocate(Object::text(ty.name()), name.span);
            self.constant(
                Value::Exception {
                    kind,
                    message,
                    thrown_at: None,
                },
                ty,
                name.span,
            );
            self.call_builtin(&NEW_EXCEPTION, name, arguments, base);
            return self.result(base, ty);
        }
        let Some(constructor) = builtin(ty, Form::Constructor, "new") else {
            if ty != Type::Unknown {
                self.error(
                    name.span,
                    format!("`{}` cannot be made with `new`", name.text),
                );
            }
            return self.unchecked(arguments, base);
        };
        self.call_builtin(constructor, name, arguments, base)
    }

    fn instantiate(
        &mut self,
        id: ProtoId,
        name: &Name,
        arguments: Arguments<'a>,
        fields: &'a [(Name, Expr)],
    ) -> Operand {
        let node = self.result(self.body.top, Type::Node(id));
        self.emit(
            Op::New {
                to: node.register,
                prototype: id,
            },
            name.span,
        );
        let prototype = &self.world.graph[id];
        let constructor = [last_segment(&prototype.name), "that"]
            .into_iter()
            .filter_map(|name| prototype.methods.get(self.symbols.get(name)?).copied())
            .find(|&function| self.program.function(function).returns == Type::Void);
        if let Some(function) = constructor {
            let base = self.move_to(node.register + 1, node, name.span).register;
            self.call_function(function, Op::Call { function, base }, name, arguments, base);
        } else {
            self.arguments(name, arguments, &[], 0);
        }
        for (name, value) in fields {
            self.body.top = node.register + 1;
            let (field, ty) = self.field_to_set(id, name).unwrap_or((0, Type::Unknown));
            let from = self.typed(value, ty).register;
            self.emit(
                Op::SetField {
                    node: node.register,
                    field,
                    from,
                },
                name.span,
            );
        }
        self.result(node.register, node.ty)
    }
}
