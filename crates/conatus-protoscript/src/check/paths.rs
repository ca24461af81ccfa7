//! Checks names, member accesses and indexing: the expressions that can be read and perhaps
//! assigned.

use super::Checker;
use super::body::{Local, Operand};
use super::imports::WAY_FORWARD;
use crate::builtins::{self, Builtin, Form, GET_ITEM, SET_ITEM};
use crate::code::{Op, Register};
use crate::diagnostic::Span;
use crate::limits::MAX_NAME;
use crate::syntax::{Expr, ExprKind, Name, Step};
use crate::types::{ProtoId, Symbol, Type};
use crate::values::Value;

/// What an expression refers to, with all but the last access already evaluated.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Value(Operand),
    Local(Local),
    Global(u32),
    Field {
        node: Register,
        field: Symbol,
        ty: Type,
        span: Span,
    },
    /// The container is in `base`, and the key after it.
    Item {
        base: Register,
        get: &'static Builtin,
        set: Option<&'static Builtin>,
    },
    /// A name such as `Math`, which only has functions.
    Class(&'a str),
}

pub(super) fn builtin(ty: Type, form: Form, name: &str) -> Option<&'static Builtin> {
    builtins::of_type(ty)
        .iter()
        .find(|builtin| builtin.form == form && builtin.name == name)
}

impl<'a> Checker<'a> {
    pub(super) fn place(&mut self, expr: &'a Expr) -> Place<'a> {
        let to = self.body.top;
        let (head, mut steps) = match &*expr.kind {
            ExprKind::Name(name) => return self.head(name, &mut &[][..]),
            ExprKind::Path(head, steps) => (head, &steps[..]),
            _ => return Place::Value(self.value(expr)),
        };
        let mut place = match &*head.kind {
            ExprKind::Name(name) => self.head(name, &mut steps),
            _ => Place::Value(self.value(head)),
        };
        let mut when_null = Vec::new();
        for step in steps {
            if self.must_stop(expr.span) {
                break;
            }
            if let Step::Member {
                optional: true,
                name,
                ..
            } = step
            {
                let receiver = self.read(place, to, head.span);
                when_null.push(self.emit(
                    Op::JumpIfNull {
                        test: receiver.register,
                        is: true,
                        target: 0,
                    },
                    name.span,
                ));
                place = Place::Value(receiver);
            }
            place = match step {
                Step::Member {
                    name,
                    arguments: Some(arguments),
                    ..
                } => Place::Value(self.call_member(place, name, arguments.into(), to)),
                Step::Member { name, .. } => self.member(place, name, to),
                Step::Index(key) => self.item(place, key, to),
            };
        }
        if when_null.is_empty() {
            return place;
        }
        let value = self.read(place, to, expr.span);
        let exit = self.jump(expr.span);
        self.land(when_null);
        self.body.top = to;
        self.constant(Value::Null, Type::Null, expr.span);
        self.land([exit]);
        Place::Value(self.result(to, value.ty))
    }

    /// What the first name of a path means. The steps that are part of a prototype's name are taken
    /// off `steps`.
    fn head(&mut self, name: &'a Name, steps: &mut &'a [Step]) -> Place<'a> {
        let text = name.text.as_str();
        let span = name.span;
        let to = self.body.top;
        if let Some(local) = self.local(text) {
            return Place::Local(local);
        }
        let mut dotted = name.text.clone();
        let mut longest = None;
        let mut class = self.class(text).map(|it| (it, 0));
        for (at, step) in steps.iter().enumerate() {
            let Step::Member {
                name,
                arguments: None,
                optional: false,
            } = step
            else {
                break;
            };
            dotted = format!("{dotted}.{}", name.text);
            if dotted.len() > MAX_NAME {
                break;
            }
            longest = self.prototype(&dotted).map(|id| (id, at + 1)).or(longest);
            class = self.class(&dotted).map(|class| (class, at + 1)).or(class);
        }
        if longest.is_none() {
            if let Some(receiver) =
                self.receiver_with(|checker, owner| checker.field(owner, text).is_some(), span)
            {
                return self.member(Place::Value(receiver), name, to);
            }
            longest = self.prototype(text).map(|id| (id, 0));
        }
        if let Some((id, taken)) = longest {
            *steps = &steps[taken..];
            return Place::Value(self.constant(Value::Node(id), Type::Node(id), span));
        }
        if let Some(&global) = self.globals.get(text) {
            return Place::Global(global);
        }
        if let Some((class, taken)) = class {
            *steps = &steps[taken..];
            return class;
        }
        match self.body.receivers.last() {
            Some(&this)
                if this.ty == Type::Unknown || builtin(this.ty, Form::Property, text).is_some() =>
            {
                self.member(Place::Value(this), name, to)
            }
            _ => {
                self.unknown_name("name", name);
                Place::Value(self.unknown(to))
            }
        }
    }

    /// The built-in or host type of that name or alias.
    pub(super) fn class(&self, name: &str) -> Option<Place<'a>> {
        let known = |name: &str| {
            let built_in = builtins::CLASSES
                .iter()
                .map(|(name, _)| name)
                .chain(crate::types::NAMES.iter().map(|it| &it.0));
            self.host_types
                .get(name)
                .or_else(|| built_in.into_iter().find(|known| **known == name))
                .copied()
        };
        match self.unaliased(name) {
            Some(target) => known(target).map(Place::Class),
            None => Some(Place::Value(Operand::new(self.body.top, Type::Unknown))),
        }
    }

    /// The value of a place. It is put in `to` unless it is in a register already.
    pub(super) fn read(&mut self, place: Place<'a>, to: Register, span: Span) -> Operand {
        let ty = match place {
            Place::Value(operand) | Place::Local(Local { operand, .. }) => return operand,
            Place::Global(global) => {
                self.emit(Op::GetGlobal { to, global }, span);
                self.program.globals[global as usize].ty
            }
            Place::Field {
                node,
                field,
                ty,
                span,
            } => {
                self.emit(Op::GetField { to, node, field }, span);
                ty
            }
            Place::Item { base, get, .. } => {
                // A compound assignment reads above the container and key, which it needs again.
                for offset in 0..2 {
                    self.move_to(to + offset, Operand::new(base + offset, Type::Any), span);
                }
                self.emit(
                    Op::Builtin {
                        builtin: get,
                        base: to,
                        count: 2,
                    },
                    span,
                );
                get.returns
            }
            Place::Class(name) => {
                self.error(span, format!("`{name}` is a type, not a value"));
                Type::Unknown
            }
        };
        self.result(to, ty)
    }

    pub(super) fn write(&mut self, place: Place<'a>, value: Operand, span: Span) {
        let from = value.register;
        let op = match place {
            Place::Local(local) => Op::Move {
                to: local.operand.register,
                from,
            },
            Place::Global(global) => Op::SetGlobal { global, from },
            Place::Field { node, field, .. } => Op::SetField { node, field, from },
            Place::Item {
                base,
                set: Some(builtin),
                ..
            } => {
                self.move_to(base + 2, value, span);
                Op::Builtin {
                    builtin,
                    base,
                    count: 3,
                }
            }
            _ => return,
        };
        self.emit(op, span);
    }

    pub(super) fn receiver(&mut self, place: Place<'a>, to: Register, span: Span) -> Operand {
        let operand = self.read(place, to, span);
        self.require_value(operand, span)
    }

    fn member(&mut self, place: Place<'a>, name: &Name, to: Register) -> Place<'a> {
        if let Place::Class(class) = place {
            self.no_such_function(class, name);
            return Place::Value(self.unknown(to));
        }
        let receiver = self.receiver(place, to, name.span);
        if let Type::Node(owner) = receiver.ty
            && let Some((field, ty)) = self.field(owner, &name.text)
        {
            return Place::Field {
                node: receiver.register,
                field,
                ty,
                span: name.span,
            };
        }
        let Some(builtin) = builtin(receiver.ty, Form::Property, &name.text) else {
            self.no_such_member(receiver.ty, "field", name);
            return Place::Value(self.unknown(to));
        };
        self.move_to(to, receiver, name.span);
        self.emit(
            Op::Builtin {
                builtin,
                base: to,
                count: 1,
            },
            name.span,
        );
        Place::Value(self.result(to, builtin.returns))
    }

    fn item(&mut self, place: Place<'a>, key: &'a Expr, base: Register) -> Place<'a> {
        let container = self.receiver(place, base, key.span);
        let mut ty = container.ty;
        if ty == Type::Any {
            ty = Type::List;
            let list = self.coerce(container, ty, base, key.span);
            self.move_to(base, list, key.span);
        } else {
            self.move_to(base, container, key.span);
        }
        let Some(get) = builtin(ty, Form::Method, GET_ITEM) else {
            if ty != Type::Unknown {
                let help = (ty == Type::Text).then_some("use `Substring(index, 1)`");
                self.advise(
                    key.span,
                    format!("{} cannot be indexed", self.type_name(ty)),
                    help,
                );
            }
            self.value(key);
            return Place::Value(self.unknown(base));
        };
        self.push(key, get.parameters[0]);
        Place::Item {
            base,
            get,
            set: builtin(ty, Form::Method, SET_ITEM),
        }
    }

    /// The field that a setter or the braces of `new` name.
    pub(super) fn field_to_set(&mut self, owner: ProtoId, name: &Name) -> Option<(Symbol, Type)> {
        let field = self.field(owner, &name.text);
        if field.is_none() {
            self.no_such_member(Type::Node(owner), "field", name);
        }
        field
    }

    pub(super) fn no_such_member(&mut self, ty: Type, what: &str, name: &Name) {
        let text = name.text.as_str();
        let message = format!("{} has no {what} `{text}`", self.type_name(ty));
        let built_in = || builtins::of_type(ty).iter().map(|builtin| builtin.name);
        let other_form = if what == "field" {
            "it is a method: call it with `()`"
        } else {
            "it is not a method: leave out `()`"
        };
        match ty {
            Type::Unknown => {}
            _ if built_in().any(|known| known == text) => {
                self.advise(name.span, message, Some(other_form))
            }
            Type::Node(owner) => {
                let help = self
                    .member_names(owner)
                    .any(|known| known == text)
                    .then(|| other_form.to_owned());
                let help = help.or_else(|| {
                    self.report
                        .suggest(text, self.member_names(owner).chain(built_in()))
                });
                self.not_found(name.span, message, help);
            }
            Type::Any => self.advise(
                name.span,
                message,
                Some("say what it is first, as in `(x as Order).Total`"),
            ),
            _ => self.advise(
                name.span,
                message,
                Some(self.beyond_built_ins(text, built_in())),
            ),
        }
    }

    pub(super) fn no_such_function(&mut self, class: &str, name: &Name) {
        let built_in = builtins::of_class(class).iter().map(|builtin| builtin.name);
        let hosted = self
            .environment
            .hosts
            .keys()
            .filter_map(|full| full.strip_prefix(class)?.strip_prefix('.'));
        let help = self.beyond_built_ins(&name.text, built_in.chain(hosted));
        self.advise(
            name.span,
            format!("`{class}.{}` is not available", name.text),
            Some(help),
        );
    }

    fn beyond_built_ins<'c>(&self, name: &str, known: impl Iterator<Item = &'c str>) -> String {
        self.report.suggest(name, known).map_or_else(
            || WAY_FORWARD.to_owned(),
            |near| format!("{near} Otherwise: {WAY_FORWARD}"),
        )
    }
}
