//! Checks statements.

use super::Checker;
use super::body::{Enclosing, Operand};
use super::paths::Place;
use crate::builtins::FROM_JSON;
use crate::code::{Op, Register};
use crate::diagnostic::Span;
use crate::syntax::{Assignment, Catch, Expr, Loop, Statement, StatementKind, Variable};
use crate::types::{Address, ExceptionKind, Type};
use crate::values::Value;

const EXCEPTION: Type = Type::Exception(ExceptionKind::Plain);

impl<'a> Checker<'a> {
    pub(super) fn statement(&mut self, statement: &'a Statement) {
        let span = statement.span;
        let top = self.body.top;
        if self.must_stop(span) {
            return;
        }
        match &statement.kind {
            StatementKind::Variable(variable) => return self.variable(variable),
            StatementKind::Block(statements) => self.block(statements),
            StatementKind::Expr(expr) => {
                self.expression(expr);
            }
            StatementKind::Assign(assignment) => self.assignment(assignment),
            StatementKind::Return(value) => self.return_statement(value.as_ref(), span),
            StatementKind::Throw(exception) => {
                self.body.leaves = true;
                let from = self.typed(exception, EXCEPTION).register;
                self.emit(Op::Throw { from }, span);
            }
            StatementKind::If { arms, otherwise } => self.if_statement(arms, otherwise.as_deref()),
            StatementKind::Loop(parts) => {
                self.scoped(|checker| checker.loop_statement(parts, span))
            }
            StatementKind::Foreach {
                variable,
                list,
                body,
            } => self.scoped(|it| it.foreach(variable, list, body)),
            StatementKind::Try {
                body,
                catches,
                finally: None,
            } => self.try_catch(body, catches, span),
            StatementKind::Try {
                body,
                catches,
                finally: Some(last),
            } => self.try_finally(body, catches, last, span),
            StatementKind::Break => self.leave_loop(true, span),
            StatementKind::Continue => self.leave_loop(false, span),
            StatementKind::Broken => self.body.incomplete = true,
        }
        self.body.top = top;
    }

    fn block(&mut self, statements: &'a [Statement]) {
        self.scoped(|checker| {
            for statement in statements {
                checker.statement(statement);
            }
        });
    }

    fn substatement(&mut self, statement: &'a Statement) {
        self.block(std::slice::from_ref(statement));
    }

    fn variable(&mut self, variable: &'a Variable) {
        let name = &variable.name;
        let register = self.body.top;
        if variable.external {
            if !self.globals.contains_key(name.text.as_str()) || variable.value.is_some() {
                self.error(
                    name.span,
                    format!("declare `extern` `{}` at file level", name.text),
                );
            }
            return;
        }
        let declared = (variable.ty.text != "var").then(|| self.value_type(&variable.ty));
        let value = self.initial_value(variable, declared);
        let operand = self.move_to(register, value, name.span);
        self.declare_local(name, operand, variable.constant);
    }

    /// `declared` is `None` for `var`.
    pub(super) fn initial_value(
        &mut self,
        variable: &'a Variable,
        declared: Option<Type>,
    ) -> Operand {
        let Variable { name, constant, .. } = variable;
        let operand = match (&variable.value, declared) {
            (Some(value), Some(ty)) => return self.typed(value, ty),
            (Some(value), None) => self.value(value),
            (None, _) => self.constant(Value::Null, declared.unwrap_or(Type::Null), name.span),
        };
        if operand.ty == Type::Null {
            self.error(
                name.span,
                format!("`var` needs a value that tells the type of `{}`", name.text),
            );
            return Operand::new(operand.register, Type::Unknown);
        }
        if *constant && variable.value.is_none() {
            self.error(
                name.span,
                format!("the constant `{}` needs a value", name.text),
            );
        }
        operand
    }

    fn assignment(
        &mut self,
        Assignment {
            target,
            operator,
            value,
        }: &'a Assignment,
    ) {
        let place = self.place(target);
        let spare = self.body.top;
        let span = target.span.to(value.span);
        let ty = self.assignable(place, target.span);
        let result = match operator {
            None => self.typed(value, ty),
            Some(operator) => {
                let left = self.read(place, spare, target.span);
                let right = self.value(value);
                let result = self.arithmetic(*operator, left, right, spare, span);
                self.coerce(result, ty, spare, span)
            }
        };
        self.write(place, result, span);
    }

    fn return_statement(&mut self, value: Option<&'a Expr>, span: Span) {
        self.body.leaves = true;
        let mut from = match (self.body.returns, value) {
            (None, _) => return self.error(span, "`return` is outside a function"),
            (Some(Type::Void), Some(value)) => {
                return self.error(value.span, "a `void` function returns no value");
            }
            (Some(Type::Void | Type::Unknown), None) => {
                self.constant(Value::Null, Type::Null, span).register
            }
            (Some(ty), None) => {
                return self.error(
                    span,
                    format!("`return` needs a {} here", self.type_name(ty)),
                );
            }
            (Some(ty), Some(value)) => self.typed(value, ty).register,
        };
        self.leave(0, Some(&mut from), span);
        self.emit(Op::Return { from }, span);
    }

    /// Leaves the enclosing statements down to `depth`, running their `finally` blocks and keeping
    /// `kept` from them.
    fn leave(&mut self, depth: usize, mut kept: Option<&mut Register>, span: Span) {
        let mut left = self.body.enclosing.split_off(depth);
        for enclosing in left
            .iter_mut()
            .rev()
            .filter(|enclosing| !matches!(enclosing, Enclosing::Loop { .. }))
        {
            self.emit(Op::EndTry, span);
            if let Enclosing::Finally { link, calls } = enclosing {
                if let Some(kept) = kept.as_deref_mut() {
                    self.emit(
                        Op::Move {
                            to: *link + 1,
                            from: std::mem::replace(kept, *link + 1),
                        },
                        span,
                    );
                }
                calls.push(self.emit(
                    Op::Finally {
                        link: *link,
                        target: 0,
                    },
                    span,
                ));
            }
        }
        self.body.enclosing.append(&mut left);
    }

    fn leave_loop(&mut self, is_break: bool, span: Span) {
        let Some(depth) = self
            .body
            .enclosing
            .iter()
            .rposition(|it| matches!(it, Enclosing::Loop { .. }))
        else {
            return self.error(
                span,
                format!(
                    "`{}` is outside a loop",
                    if is_break { "break" } else { "continue" }
                ),
            );
        };
        self.leave(depth, None, span);
        let jump = self.jump(span);
        if let Enclosing::Loop { breaks, continues } = &mut self.body.enclosing[depth] {
            if is_break { breaks } else { continues }.push(jump);
        }
    }

    fn if_statement(&mut self, arms: &'a [(Expr, Statement)], otherwise: Option<&'a Statement>) {
        let mut exits = Vec::new();
        for (at, (test, body)) in arms.iter().enumerate() {
            let skip = self.jump_unless(test);
            self.substatement(body);
            if at + 1 < arms.len() || otherwise.is_some() {
                exits.push(self.jump(body.span));
            }
            self.land([skip]);
        }
        if let Some(body) = otherwise {
            self.substatement(body);
        }
        self.land(exits);
    }

    /// Lands the body's `continue`s after it, and gives its `break`s.
    fn loop_body(&mut self, body: &'a Statement) -> Vec<Address> {
        self.body.enclosing.push(Enclosing::Loop {
            breaks: Vec::new(),
            continues: Vec::new(),
        });
        self.substatement(body);
        let Some(Enclosing::Loop { breaks, continues }) = self.body.enclosing.pop() else {
            return Vec::new();
        };
        self.land(continues);
        breaks
    }

    /// The test stands after the body, so that each pass takes one jump.
    fn loop_statement(
        &mut self,
        Loop {
            start,
            test,
            test_first,
            step,
            body,
        }: &'a Loop,
        span: Span,
    ) {
        if let Some(start) = start {
            self.statement(start);
        }
        let entry = test_first.then(|| self.jump(span));
        let target = self.here();
        let breaks = self.loop_body(body);
        if let Some(step) = step {
            self.substatement(step);
        }
        self.land(entry);
        match test {
            Some(expr) => {
                let test = self.typed(expr, Type::Bool).register;
                self.emit(
                    Op::JumpIf {
                        test,
                        is: true,
                        target,
                    },
                    expr.span,
                )
            }
            None => self.emit(Op::Jump { target }, span),
        };
        self.land(breaks);
    }

    /// Starts a loop over the list in `base`. Gives the operation to go back to, which is also the
    /// jump out, and the item.
    pub(super) fn start_iteration(
        &mut self,
        base: Register,
        item: Type,
        span: Span,
    ) -> (Address, Operand) {
        self.constant(Value::Int(0), Type::Int, span);
        (
            self.emit(Op::Next { base, target: 0 }, span),
            self.result(base + 2, item),
        )
    }

    fn foreach(&mut self, variable: &'a Variable, list: &'a Expr, body: &'a Statement) {
        let base = self.body.top;
        let span = variable.ty.span.to(variable.name.span);
        let mut operand = self.value(list);
        let is_json = operand.ty == Type::JsonArray;
        if !is_json {
            operand = self.coerce(operand, Type::List, base, list.span);
        }
        self.move_to(base, operand, list.span);
        let found = if is_json { Type::JsonValue } else { Type::Any };
        let (next, item) = self.start_iteration(base, found, list.span);
        let ty = if variable.ty.text == "var" {
            found
        } else {
            self.value_type(&variable.ty)
        };
        if let Some(builtin) = FROM_JSON
            .iter()
            .find(|builtin| is_json && builtin.returns == ty)
        {
            self.emit(
                Op::Builtin {
                    builtin,
                    base: item.register,
                    count: 1,
                },
                span,
            );
        } else if ty != found {
            self.coerce(
                Operand::new(item.register, Type::Any),
                ty,
                item.register,
                span,
            );
        }
        self.declare_local(&variable.name, Operand::new(item.register, ty), false);
        let breaks = self.loop_body(body);
        self.emit(Op::Jump { target: next }, span);
        self.land(breaks.into_iter().chain([next]));
    }

    fn try_catch(&mut self, body: &'a [Statement], catches: &'a [Catch], span: Span) {
        if catches.is_empty() {
            return self.block(body);
        }
        let caught = self.result(self.body.top, EXCEPTION).register;
        let handler = self.emit(Op::Try { caught, target: 0 }, span);
        self.body.enclosing.push(Enclosing::Handler);
        self.block(body);
        self.body.enclosing.pop();
        self.emit(Op::EndTry, span);
        let mut exits = vec![self.jump(span)];
        self.land([handler]);
        for catch in catches {
            let ty = catch
                .ty
                .as_ref()
                .map_or(EXCEPTION, |name| self.value_type(name));
            if let Some(name) = catch
                .ty
                .as_ref()
                .filter(|_| !self.world.graph.is_subtype(ty, EXCEPTION))
            {
                self.error(
                    name.span,
                    format!("`{}` is not an exception type", name.text),
                );
            }
            let test = self.result(caught + 1, Type::Bool).register;
            self.emit(
                Op::Is {
                    to: test,
                    from: caught,
                    ty,
                },
                span,
            );
            let skip = self.emit(
                Op::JumpIf {
                    test,
                    is: false,
                    target: 0,
                },
                span,
            );
            self.scoped(|checker| {
                if let Some(name) = &catch.name {
                    checker.declare_local(name, Operand::new(caught, ty), false);
                }
                for statement in &catch.body {
                    checker.statement(statement);
                }
            });
            exits.push(self.jump(span));
            self.land([skip]);
        }
        self.emit(Op::Throw { from: caught }, span);
        self.land(exits);
    }

    /// The `finally` block is written once, and every way out of the `try` calls it.
    fn try_finally(
        &mut self,
        body: &'a [Statement],
        catches: &'a [Catch],
        finally: &'a [Statement],
        span: Span,
    ) {
        let link = self.body.top;
        let caught = self.result(link + 1, EXCEPTION).register;
        let handler = self.emit(Op::Try { caught, target: 0 }, span);
        self.body.enclosing.push(Enclosing::Finally {
            link,
            calls: Vec::new(),
        });
        self.try_catch(body, catches, span);
        self.leave(self.body.enclosing.len() - 1, None, span);
        let exit = self.jump(span);
        let Some(Enclosing::Finally { mut calls, .. }) = self.body.enclosing.pop() else {
            return;
        };
        self.land([handler]);
        calls.push(self.emit(Op::Finally { link, target: 0 }, span));
        self.emit(Op::Throw { from: caught }, span);
        self.land(calls);
        self.block(finally);
        self.emit(Op::EndFinally { link }, span);
        self.land([exit]);
    }

    /// The type that can be stored in a place.
    fn assignable(&mut self, place: Place<'a>, span: Span) -> Type {
        match place {
            Place::Local(local) if !local.constant => return local.operand.ty,
            Place::Global(global) if !self.program.globals[global as usize].constant => {
                return self.program.globals[global as usize].ty;
            }
            Place::Field { ty, .. } => return ty,
            Place::Item {
                get, set: Some(_), ..
            } => return get.returns,
            Place::Local(_) | Place::Global(_) => self.error(span, "a constant cannot be assigned"),
            Place::Value(Operand {
                ty: Type::Unknown, ..
            }) => {}
            _ => self.error(span, "only a variable, a field or an item can be assigned"),
        }
        Type::Unknown
    }
}
