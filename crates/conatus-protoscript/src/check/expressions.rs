//! Checks literals and operators.

use super::Checker;
use super::body::Operand;
use super::paths::Place;
use crate::code::{Op, Register};
use crate::diagnostic::Span;
use crate::syntax::{Binary, Comparison, Expr, ExprKind, Link, Name, TypeTest, Unary};
use crate::types::{Address, Arithmetic, Type};
use crate::values::Value;
use crate::values::heap::Object;

impl<'a> Checker<'a> {
    /// Checks an expression, which may be a call that gives nothing.
    pub(super) fn expression(&mut self, expr: &'a Expr) -> Operand {
        let to = self.body.top;
        let span = expr.span;
        if self.must_stop(span) {
            return self.unknown(to);
        }
        match &*expr.kind {
            ExprKind::Literal(value) => self.constant(*value, value.ty(), span),
            ExprKind::Text(text) => {
                let text = Value::Text(self.allocate(Object::text(text.as_str()), span));
                self.constant(text, Type::Text, span)
            }
            ExprKind::Interpolation(pieces) => self.concat(to, pieces.iter(), span),
            ExprKind::Prototype(name) => match self.prototype_type(name) {
                Some(id) => self.constant(Value::Node(id), Type::Node(id), span),
                None => self.unknown(to),
            },
            ExprKind::This => self.this(span),
            ExprKind::Name(_) | ExprKind::Path(..) => {
                let place = self.place(expr);
                self.read(place, to, span)
            }
            ExprKind::Call(name, arguments) => self.call_by_name(name, arguments.into()),
            ExprKind::List(items) => self.list(items, span),
            ExprKind::New {
                ty,
                arguments,
                fields,
            } => self.construct(ty, arguments, fields),
            ExprKind::Initialized(field) => self.initialized(field),
            ExprKind::Lambda(..) => {
                self.error(
                    span,
                    "a lambda can only be the argument of `Where`, `Any` or `FirstOrDefault`",
                );
                self.unknown(to)
            }
            ExprKind::Unary(operator, operand) => self.unary(*operator, operand, span),
            ExprKind::Chain(first, links) => self.chain(first, links),
            ExprKind::Conditional { arms, otherwise } => self.conditional(arms, otherwise, span),
        }
    }

    pub(super) fn value(&mut self, expr: &'a Expr) -> Operand {
        let operand = self.expression(expr);
        self.require_value(operand, expr.span)
    }

    pub(super) fn require_value(&mut self, operand: Operand, span: Span) -> Operand {
        if operand.ty != Type::Void {
            return operand;
        }
        self.error(span, "this call returns nothing, and a value is needed");
        Operand::new(operand.register, Type::Unknown)
    }

    pub(super) fn typed(&mut self, expr: &'a Expr, ty: Type) -> Operand {
        let to = self.body.top;
        let operand = self.value(expr);
        self.coerce(operand, ty, to, expr.span)
    }

    /// Puts a value of type `ty` in the first free register.
    pub(super) fn push(&mut self, expr: &'a Expr, ty: Type) -> Operand {
        let to = self.body.top;
        let operand = self.typed(expr, ty);
        self.move_to(to, operand, expr.span)
    }

    pub(super) fn jump_unless(&mut self, condition: &'a Expr) -> Address {
        let test = self
            .scoped(|checker| checker.typed(condition, Type::Bool))
            .register;
        self.emit(
            Op::JumpIf {
                test,
                is: false,
                target: 0,
            },
            condition.span,
        )
    }

    fn this(&mut self, span: Span) -> Operand {
        self.body.receivers.last().copied().unwrap_or_else(|| {
            self.error(span, "`this` is outside a prototype");
            self.unknown(self.body.top)
        })
    }

    fn list(&mut self, items: &'a [Expr], span: Span) -> Operand {
        let base = self.body.top;
        for item in items {
            self.push(item, Type::Any);
        }
        self.emit(
            Op::List {
                base,
                count: items.len() as u32,
            },
            span,
        );
        self.result(base, Type::List)
    }

    fn initialized(&mut self, expr: &'a Expr) -> Operand {
        let to = self.body.top;
        match self.place(expr) {
            Place::Field {
                node, field, span, ..
            } => {
                self.emit(Op::HasField { to, node, field }, span);
            }
            Place::Value(Operand {
                ty: Type::Unknown, ..
            }) => {}
            _ => self.error(
                expr.span,
                "`initialized` takes a field, as in `initialized(order.Total)`",
            ),
        }
        self.result(to, Type::Bool)
    }

    fn unary(&mut self, operator: Unary, expr: &'a Expr, span: Span) -> Operand {
        let to = self.body.top;
        let operand = self.typed(
            expr,
            if operator == Unary::Not {
                Type::Bool
            } else {
                Type::Number
            },
        );
        match operator {
            Unary::Plus => return self.move_to(to, operand, span),
            Unary::Not => self.emit(
                Op::Not {
                    to,
                    from: operand.register,
                },
                span,
            ),
            Unary::Minus => self.emit(
                Op::Negate {
                    to,
                    from: operand.register,
                },
                span,
            ),
        };
        self.result(to, operand.ty)
    }

    fn conditional(
        &mut self,
        arms: &'a [(Expr, Expr)],
        otherwise: &'a Expr,
        span: Span,
    ) -> Operand {
        let to = self.body.top;
        let mut ty = Type::Null;
        let mut exits = Vec::new();
        for (test, value) in arms
            .iter()
            .map(|(test, value)| (Some(test), value))
            .chain([(None, otherwise)])
        {
            self.body.top = to;
            let skip = test.map(|test| self.jump_unless(test));
            let operand = self.value(value);
            self.move_to(to, operand, value.span);
            ty = self.common_type(ty, operand.ty, value.span);
            if skip.is_some() {
                exits.push(self.jump(span));
            }
            self.land(skip);
        }
        self.land(exits);
        self.joined(to, ty, span)
    }

    /// The value that one of several branches left in `to`, which may be a narrower number than
    /// `ty`.
    fn joined(&mut self, to: Register, ty: Type, span: Span) -> Operand {
        if ty.is_number() && ty != Type::Int {
            self.emit(Op::Convert { to, from: to, ty }, span);
        }
        self.result(to, ty)
    }

    fn chain(&mut self, first: &'a Expr, mut links: &'a [Link]) -> Operand {
        let to = self.body.top;
        let mut left = self.value(first);
        let addend = |link: &'a Link| match link {
            Link::Binary(Binary::Arithmetic(Arithmetic::Add), right) => Some(right),
            _ => None,
        };
        while let Some(link) = links.first() {
            let mut taken = 1;
            left = match link {
                Link::Binary(_, right) if left.ty == Type::Text && addend(link).is_some() => {
                    taken = links.iter().map_while(addend).count();
                    let last = links[..taken].last().and_then(addend).unwrap_or(right);
                    self.move_to(to, left, first.span);
                    self.concat(to, links.iter().map_while(addend), first.span.to(last.span))
                }
                Link::Binary(operator, right) => {
                    self.binary(*operator, left, right, to, first.span.to(right.span))
                }
                Link::Test(test, name) => self.type_test(*test, left, name, to),
                Link::Categorize(name, conditions) => self.categorize(left, name, conditions, to),
            };
            links = &links[taken..];
        }
        left
    }

    /// Joins whatever is in the registers from `base`, and then `pieces`, in one operation.
    fn concat(
        &mut self,
        base: Register,
        pieces: impl Iterator<Item = &'a Expr>,
        span: Span,
    ) -> Operand {
        for piece in pieces {
            let to = self.body.top;
            let operand = self.value(piece);
            self.require_text_form(operand.ty, piece.span);
            self.move_to(to, operand, piece.span);
        }
        self.emit(
            Op::Concat {
                base,
                count: self.body.top - base,
            },
            span,
        );
        self.result(base, Type::Text)
    }

    fn require_text_form(&mut self, ty: Type, span: Span) {
        if !ty.is_scalar()
            && !matches!(ty, Type::Any | Type::JsonValue | Type::Null | Type::Unknown)
        {
            let help = match ty {
                Type::Node(_) => Some("use its `PrototypeName`"),
                Type::List => Some("use `String.Join(collection, separator)`"),
                Type::Exception(_) => Some("use its `Message`"),
                Type::Function => None,
                _ => Some("call `ToString()` on it"),
            };
            self.advise(
                span,
                format!("{} cannot be joined to a string", self.type_name(ty)),
                help,
            );
        }
    }

    fn binary(
        &mut self,
        operator: Binary,
        left: Operand,
        right: &'a Expr,
        to: Register,
        span: Span,
    ) -> Operand {
        match operator {
            Binary::Arithmetic(operator) => {
                let right = self.value(right);
                self.arithmetic(operator, left, right, to, span)
            }
            Binary::Compare(operator) => {
                let right = self.value(right);
                self.comparison(operator, left.ty, right.ty, span);
                self.emit(
                    Op::Compare {
                        operator,
                        to,
                        left: left.register,
                        right: right.register,
                    },
                    span,
                );
                self.result(to, Type::Bool)
            }
            Binary::And | Binary::Or => {
                let left = self.coerce(left, Type::Bool, to, span);
                self.move_to(to, left, span);
                let test = Op::JumpIf {
                    test: to,
                    is: operator == Binary::Or,
                    target: 0,
                };
                let decided = self.emit(test, span);
                self.body.top = to;
                self.push(right, Type::Bool);
                // Null is an error on the right as it is on the left.
                let checked = self.emit(test, right.span);
                self.land([decided, checked]);
                self.result(to, Type::Bool)
            }
            Binary::Coalesce => {
                self.move_to(to, left, span);
                let present = self.emit(
                    Op::JumpIfNull {
                        test: to,
                        is: false,
                        target: 0,
                    },
                    span,
                );
                self.body.top = to;
                let fallback = self.value(right);
                self.move_to(to, fallback, span);
                self.land([present]);
                let ty = self.common_type(left.ty, fallback.ty, span);
                self.joined(to, ty, span)
            }
        }
    }

    pub(super) fn arithmetic(
        &mut self,
        operator: Arithmetic,
        a: Operand,
        b: Operand,
        to: Register,
        span: Span,
    ) -> Operand {
        let ty = if operator == Arithmetic::Add && (a.ty == Type::Text || b.ty == Type::Text) {
            self.require_text_form(if a.ty == Type::Text { b.ty } else { a.ty }, span);
            Type::Text
        } else {
            self.number_type(a.ty, b.ty, span)
        };
        self.emit(
            Op::Arithmetic {
                operator,
                to,
                left: a.register,
                right: b.register,
            },
            span,
        );
        self.result(to, ty)
    }

    /// The type in which two numbers meet. With a `Prototype` among them, that is only known at run
    /// time.
    pub(super) fn number_type(&mut self, left: Type, right: Type, span: Span) -> Type {
        let may_be_number = |ty: Type| ty.is_number() || ty == Type::Any;
        let help = match (left.wider(right), [left, right]) {
            (Some(ty), _) => return ty,
            (_, [Type::Unknown, _] | [_, Type::Unknown]) => return Type::Unknown,
            _ if left.is_number() && right.is_number() => {
                Some("write a decimal literal with `M`, as in `1.5M`")
            }
            _ if may_be_number(left) && may_be_number(right) => return Type::Any,
            (_, types) => types
                .contains(&Type::JsonValue)
                .then_some("convert it with `ToInteger()` or `ToDecimal()`"),
        };
        let wanted = if left.is_number() && right.is_number() {
            "numbers that mix"
        } else {
            "two numbers"
        };
        let message = format!(
            "expected {wanted}, found {} and {}",
            self.type_name(left),
            self.type_name(right)
        );
        self.advise(span, message, help);
        Type::Unknown
    }

    fn comparison(&mut self, operator: Comparison, left: Type, right: Type, span: Span) {
        let graph = &self.world.graph;
        let same_family = matches!(
            (left, right),
            (Type::Node(_), Type::Node(_)) | (Type::Exception(_), Type::Exception(_))
        );
        if !matches!(operator, Comparison::Equal | Comparison::NotEqual)
            || (left.is_number() && right.is_number())
        {
            self.number_type(left, right, span);
        } else if !same_family && !graph.is_subtype(left, right) && !graph.is_subtype(right, left) {
            self.error(
                span,
                format!(
                    "{} and {} cannot be compared",
                    self.type_name(left),
                    self.type_name(right)
                ),
            );
        }
    }

    fn type_test(
        &mut self,
        test: TypeTest,
        operand: Operand,
        name: &Name,
        to: Register,
    ) -> Operand {
        let from = operand.register;
        let ty = self.value_type(name);
        if matches!(test, TypeTest::As | TypeTest::Cast) {
            if operand.ty.is_scalar() && !self.world.graph.is_subtype(operand.ty, ty) {
                let message = format!(
                    "{} is never {}",
                    self.type_name(operand.ty),
                    self.type_name(ty)
                );
                self.advise(
                    name.span,
                    message,
                    Some("to convert a value, use `Convert.ToInt32` or one of its kin"),
                );
            }
            self.emit(Op::As { to, from, ty }, name.span);
            return Operand {
                exact: test == TypeTest::Cast,
                ..self.result(to, ty)
            };
        }
        self.emit(Op::Is { to, from, ty }, name.span);
        if test == TypeTest::IsNot {
            self.emit(Op::Not { to, from: to }, name.span);
        }
        self.result(to, Type::Bool)
    }

    fn categorize(
        &mut self,
        operand: Operand,
        name: &Name,
        conditions: &'a [Expr],
        to: Register,
    ) -> Operand {
        let ty = self.value_type(name);
        self.move_to(to, operand, name.span);
        let verdict = self.result(to + 1, Type::Bool);
        self.emit(
            Op::Is {
                to: verdict.register,
                from: to,
                ty,
            },
            name.span,
        );
        let unless = Op::JumpIf {
            test: verdict.register,
            is: false,
            target: 0,
        };
        let mut exits = vec![self.emit(unless, name.span)];
        self.body.receivers.push(Operand::new(to, ty));
        for condition in conditions {
            self.body.top = verdict.register;
            self.push(condition, Type::Bool);
            exits.push(self.emit(unless, condition.span));
        }
        self.body.receivers.pop();
        self.land(exits);
        self.move_to(to, verdict, name.span)
    }
}
