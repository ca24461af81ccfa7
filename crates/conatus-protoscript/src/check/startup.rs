//! The second pass: checks the code of each declaration, and lists what runs at load.

use super::Checker;
use super::body::{Operand, Scope};
use super::calls::Arguments;
use super::declarations::{Outline, Part};
use super::paths::Place;
use crate::code::{Extern, Function, Op};
use crate::diagnostic::Span;
use crate::syntax::{
    Annotation, Expr, FunctionDeclaration, Member, Name, Statement, StatementKind, Variable,
};
use crate::types::{FunctionId, ProtoId, Type};
use crate::values::{Fault, Value};

impl<'a> Checker<'a> {
    pub(super) fn define(&mut self, outline: &Outline<'a>) {
        // Statements are checked first because they give `var` globals their types. Constants run
        // first so that setters and annotations can use them.
        let mut statements = Vec::new();
        for (statement, scope) in &outline.statements {
            if self.must_stop(statement.span) {
                return;
            }
            let id = self.startup_function(scope, statement.span, |checker| {
                checker.top_level(statement)
            });
            match &statement.kind {
                StatementKind::Variable(variable) if variable.constant => {
                    self.program.startup.push(id)
                }
                StatementKind::Variable(_) => statements.push(id),
                _ if self.environment.run_statements => statements.push(id),
                _ => {}
            }
        }
        self.bind_externs(outline);
        let mut parts: Vec<&Part> = outline.parts.iter().collect();
        parts.sort_by_key(|part| part.order);
        for part in parts {
            self.define_part(part);
        }
        for (id, function, scope) in &outline.functions {
            self.define_function(*id, function, scope);
            self.annotate(
                &function.annotations,
                Value::Function(*id),
                Type::Function,
                scope,
            );
        }
        self.program.startup.extend(statements);
    }

    /// A function with no arguments, whose code stands outside any prototype's methods.
    fn startup_function(
        &mut self,
        scope: &Scope,
        span: Span,
        write: impl FnOnce(&mut Self),
    ) -> FunctionId {
        let id = self.add_function(Function::default());
        self.write_function(
            id,
            &Scope {
                prefix: scope.prefix.clone(),
                ..Scope::default()
            },
            |checker| {
                write(checker);
                checker.return_nothing(span);
            },
        );
        id
    }

    fn top_level(&mut self, statement: &'a Statement) {
        let StatementKind::Variable(variable) = &statement.kind else {
            return self.statement(statement);
        };
        let name = variable.name.text.as_str();
        let declared = self.globals.get(name).filter(|_| variable.ty.text != "var");
        let declared = declared.map(|&global| self.program.globals[global as usize].ty);
        let start = self.here();
        let value = self.initial_value(variable, declared);
        if declared.is_none() {
            self.declare_global(variable, value.ty);
        }
        if variable.value.is_none()
            || (variable.external && self.environment.values.contains_key(name))
        {
            self.program.code.truncate(start as usize);
            self.program.spans.truncate(start as usize);
        } else if let Some(&global) = self.globals.get(name) {
            self.emit(
                Op::SetGlobal {
                    global,
                    from: value.register,
                },
                statement.span,
            );
        }
    }

    fn bind_externs(&mut self, outline: &Outline<'a>) {
        for (name, json) in &self.environment.values {
            let global = self.globals.get(name.as_str()).and_then(|&index| {
                let global = &self.program.globals[index as usize];
                global
                    .external
                    .then_some((Extern::Global(index), global.ty))
            });
            let field = name.rsplit_once('.').and_then(|(owner, field)| {
                let part = outline
                    .parts
                    .iter()
                    .find(|part| part.syntax.external && *part.scope.prefix == *owner)?;
                self.field(part.id, field)
                    .map(|(symbol, ty)| (Extern::Field(part.id, symbol), ty))
            });
            let Some((target, ty)) = global.or(field) else {
                let message = format!(
                    "the host gives a value for `{name}`, which no script declares `extern`"
                );
                self.not_found(Span::default(), message, None);
                continue;
            };
            match if json.is_null() {
                Ok(Value::Null)
            } else {
                self.world.import(json, ty)
            }
            .map_err(|fault| *fault)
            {
                Ok(value) => self.program.externs.push((target, value)),
                Err(Fault::Limit(limit)) => self.stop(Span::default(), limit),
                Err(fault) => self.error(
                    Span::default(),
                    format!("the host's value for `{name}`: {fault}"),
                ),
            }
        }
    }

    fn define_part(&mut self, part: &Part<'a>) {
        let Part {
            id, syntax, scope, ..
        } = part;
        let mut methods = Vec::new();
        for member in &syntax.members {
            if self.must_stop(syntax.name.span) {
                return;
            }
            match member {
                Member::Field(field) => self.define_field(*id, field, scope),
                Member::Setter(name, value) => self.define_setter(*id, name, value, scope),
                Member::Function(function) => methods.push(function),
                Member::Prototype(_) => {}
            }
        }
        self.annotate(
            &syntax.annotations,
            Value::Node(*id),
            Type::Node(*id),
            scope,
        );
        for (&method, function) in part.methods.iter().zip(methods) {
            self.define_function(method, function, scope);
            self.annotate(
                &function.annotations,
                Value::Function(method),
                Type::Function,
                scope,
            );
        }
    }

    fn define_field(&mut self, owner: ProtoId, field: &'a Variable, scope: &Scope) {
        let graph = &self.world.graph;
        let name = &field.name.text;
        let Some((symbol, ty)) = self.field(owner, name) else {
            return;
        };
        let mut inherited = graph[owner]
            .lineage
            .iter()
            .filter_map(|&id| graph[id].fields.get(&symbol).copied());
        if let Some(other) = inherited.find(|&other| !graph.is_subtype(ty, other)) {
            self.error(
                field.name.span,
                format!(
                    "`{name}` is inherited with the type {}",
                    self.type_name(other)
                ),
            );
        }
        if let Some(value) = &field.value
            && let Some(initializer) = self.initializer(owner, &field.name, value, scope)
        {
            // A setter in the same prototype wins, whichever comes first.
            self.world.graph[owner]
                .initializers
                .entry(symbol)
                .or_insert(initializer);
        }
    }

    fn define_setter(&mut self, owner: ProtoId, name: &'a Name, value: &'a Expr, scope: &Scope) {
        let Some(function) = self.initializer(owner, name, value, scope) else {
            return;
        };
        let symbol = self.symbol(&name.text);
        self.world.graph[owner]
            .initializers
            .insert(symbol, function);
        if !self
            .program
            .externs
            .iter()
            .any(|&(target, _)| target == Extern::Field(owner, symbol))
        {
            let id = self.startup_function(scope, name.span, |checker| {
                let base = checker
                    .constant(Value::Node(owner), Type::Node(owner), name.span)
                    .register;
                checker.emit(Op::Call { function, base }, name.span);
            });
            self.program.startup.push(id);
        }
    }

    /// A method that works out a field's value, stores it on `this` and returns it.
    fn initializer(
        &mut self,
        owner: ProtoId,
        name: &'a Name,
        value: &'a Expr,
        scope: &Scope,
    ) -> Option<FunctionId> {
        let (field, ty) = self.field_to_set(owner, name)?;
        let id = self.add_function(Function::default());
        self.write_function(id, scope, |checker| {
            let from = checker.typed(value, ty).register;
            checker.emit(
                Op::SetField {
                    node: 0,
                    field,
                    from,
                },
                name.span,
            );
            checker.emit(Op::Return { from }, name.span);
        });
        Some(id)
    }

    fn define_function(&mut self, id: FunctionId, syntax: &'a FunctionDeclaration, scope: &Scope) {
        let parameters = self.program.function(id).parameters.clone();
        let returns = self.program.function(id).returns;
        let Name { text: name, span } = &syntax.name;
        self.write_function(id, scope, |checker| {
            checker.body.returns = Some(returns);
            for (parameter, ty) in syntax.parameters.iter().zip(parameters) {
                let operand = checker.result(checker.body.top, ty);
                checker.declare_local(&parameter.name, operand, false);
            }
            for statement in syntax.body.iter().flatten() {
                checker.statement(statement);
            }
            if syntax.body.is_some() && returns == Type::Void {
                return checker.return_nothing(*span);
            }
            if syntax.body.is_some()
                && !checker.body.leaves
                && !checker.body.incomplete
                && returns != Type::Unknown
            {
                checker.error(
                    *span,
                    format!(
                        "`{name}` must return {}, but has no `return`",
                        checker.type_name(returns)
                    ),
                );
            }
            checker.emit(Op::NoResult { function: id }, *span);
        });
    }

    /// A method of `owner` that passes its arguments on to the receiver's version of `function`.
    pub(crate) fn dispatcher(
        &mut self,
        owner: ProtoId,
        function: FunctionId,
        span: Span,
    ) -> FunctionId {
        let id = self.add_function(Function::default());
        self.write_function(
            id,
            &Scope {
                prototypes: [owner].into(),
                ..Scope::default()
            },
            |checker| {
                checker.result(
                    checker.program.function(function).parameters.len() as u32,
                    Type::Any,
                );
                checker.emit(
                    Op::Invoke {
                        function,
                        base: 0,
                        dispatch: true,
                    },
                    span,
                );
                checker.emit(Op::Return { from: 0 }, span);
            },
        );
        id
    }

    /// Makes each annotation a call at load, with `target` before its arguments.
    fn annotate(&mut self, annotations: &'a [Annotation], target: Value, ty: Type, scope: &Scope) {
        for Annotation { name, arguments } in annotations {
            if self.must_stop(name.span) {
                return;
            }
            let id = self.startup_function(scope, name.span, |checker| {
                let arguments = Arguments {
                    target: Some((target, ty)),
                    written: arguments,
                };
                let Some((owner, method)) = name.text.rsplit_once('.') else {
                    checker.call_by_name(name, arguments);
                    return;
                };
                let method = Name {
                    text: method.to_owned(),
                    span: name.span,
                };
                let receiver = match (checker.prototype(owner), checker.class(owner)) {
                    (Some(id), _) => {
                        Place::Value(checker.constant(Value::Node(id), Type::Node(id), name.span))
                    }
                    (None, Some(class)) => class,
                    (None, None) => {
                        checker.unknown_name("annotation", name);
                        Place::Value(Operand::new(0, Type::Unknown))
                    }
                };
                checker.call_member(receiver, &method, arguments, 0);
            });
            self.program.startup.push(id);
        }
    }
}
