//! Finds what a name means, and decides which types fit which.

use super::Checker;
use super::body::Operand;
use super::imports::{WAY_FORWARD, is_familiar_from_dotnet};
use crate::code::{Op, Register};
use crate::diagnostic::Span;
use crate::syntax::Name;
use crate::types::{FunctionId, NAMES, ProtoId, Symbol, Type};
use crate::values::Value;

impl<'a> Checker<'a> {
    pub(super) fn symbol(&mut self, name: &'a str) -> Symbol {
        *self.symbols.entry(name).or_insert_with(|| {
            self.program.symbols.push(name.to_owned());
            (self.program.symbols.len() - 1) as Symbol
        })
    }

    /// Tries the enclosing prototypes and namespaces from the inside out, unless the name starts
    /// with a dot.
    pub(crate) fn prototype(&self, name: &str) -> Option<ProtoId> {
        if let Some(full) = name.strip_prefix('.') {
            return self.prototypes.get(full).copied();
        }
        let mut prefix = &*self.body.scope.prefix;
        while !prefix.is_empty() {
            if let Some(&id) = self.prototypes.get(&format!("{prefix}.{name}")) {
                return Some(id);
            }
            prefix = prefix.rsplit_once('.').map_or("", |(outer, _)| outer);
        }
        self.prototypes.get(name).copied()
    }

    pub(crate) fn global_function(&self, name: &str) -> Option<FunctionId> {
        self.functions.get(name).copied()
    }

    pub(crate) fn method(&self, owner: ProtoId, name: &str) -> Option<FunctionId> {
        self.world
            .graph
            .method(&self.world.graph[owner].lineage, *self.symbols.get(name)?)
    }

    pub(super) fn field(&self, owner: ProtoId, name: &str) -> Option<(Symbol, Type)> {
        let graph = &self.world.graph;
        let symbol = *self.symbols.get(name)?;
        graph.nearest(&graph[owner].lineage, |prototype| {
            Some((symbol, *prototype.fields.get(&symbol)?))
        })
    }

    /// The node that a bare member name refers to: a `this`, or else a prototype that the present
    /// one is nested in.
    pub(super) fn receiver_with(
        &mut self,
        has: impl Fn(&Self, ProtoId) -> bool,
        span: Span,
    ) -> Option<Operand> {
        let fits =
            |receiver: &&Operand| matches!(receiver.ty, Type::Node(owner) if has(self, owner));
        if let Some(&receiver) = self.body.receivers.iter().rev().find(fits) {
            return Some(receiver);
        }
        let outer = *self
            .body
            .scope
            .prototypes
            .iter()
            .rev()
            .find(|&&outer| has(self, outer))?;
        Some(self.constant(Value::Node(outer), Type::Node(outer), span))
    }

    /// What an alias stands for, or the name itself. `None` for an import that was refused.
    pub(super) fn unaliased<'n>(&self, name: &'n str) -> Option<&'n str>
    where
        'a: 'n,
    {
        self.aliases.get(name).copied().unwrap_or(Some(name))
    }

    pub(super) fn return_type(&mut self, name: &Name) -> Type {
        if let Some(id) = self.prototype(&name.text) {
            return Type::Node(id);
        }
        let Some(target) = self.unaliased(&name.text) else {
            return Type::Unknown;
        };
        Type::named(target).unwrap_or_else(|| {
            let candidates = self
                .prototypes
                .keys()
                .map(String::as_str)
                .chain(NAMES.iter().map(|(name, _)| *name));
            let shown = name.text.trim_start_matches('.');
            let help = self.help_for(shown, candidates);
            self.not_found(name.span, format!("unknown type `{shown}`"), help);
            Type::Unknown
        })
    }

    pub(super) fn value_type(&mut self, name: &Name) -> Type {
        match self.return_type(name) {
            Type::Void => {
                self.error(name.span, "only a function's result can be `void`");
                Type::Unknown
            }
            ty => ty,
        }
    }

    pub(super) fn prototype_type(&mut self, name: &Name) -> Option<ProtoId> {
        match self.value_type(name) {
            Type::Node(id) => return Some(id),
            Type::Unknown => {}
            _ => self.error(
                name.span,
                format!("`{}` is not a declared prototype", name.text),
            ),
        }
        None
    }

    pub(super) fn help_for<'c>(
        &self,
        name: &str,
        candidates: impl Iterator<Item = &'c str>,
    ) -> Option<String> {
        if is_familiar_from_dotnet(name) {
            Some(WAY_FORWARD.to_owned())
        } else {
            self.report.suggest(name, candidates)
        }
    }

    /// The fields and methods of a prototype, inherited ones included.
    pub(super) fn member_names(&self, owner: ProtoId) -> impl Iterator<Item = &str> {
        let graph = &self.world.graph;
        let symbols = graph[owner]
            .lineage
            .iter()
            .flat_map(|&id| graph[id].fields.keys().chain(graph[id].methods.keys()));
        symbols.map(|&symbol| self.program.symbols[symbol as usize].as_str())
    }

    /// Advice for a function that was not found, globally or on a prototype.
    pub(crate) fn suggest_function(&self, owner: Option<ProtoId>, name: &str) -> Option<String> {
        match owner {
            Some(owner) => self.report.suggest(name, self.member_names(owner)),
            None => self.report.suggest(name, self.functions.keys().copied()),
        }
    }

    pub(crate) fn suggest_prototype(&self, name: &str) -> Option<String> {
        self.report
            .suggest(name, self.prototypes.keys().map(String::as_str))
    }

    pub(super) fn unknown_name(&mut self, what: &str, name: &Name) {
        self.not_found(
            name.span,
            format!("unknown {what} `{}`", name.text),
            self.help_for_name(&name.text),
        );
    }

    fn help_for_name(&self, name: &str) -> Option<String> {
        let locals = self
            .body
            .locals
            .iter()
            .filter(|(_, declared)| !declared.is_empty())
            .map(|(name, _)| *name);
        let members = self
            .body
            .scope
            .prototypes
            .iter()
            .flat_map(|&owner| self.member_names(owner));
        let globals = self.globals.keys().chain(self.functions.keys()).copied();
        let others = self
            .prototypes
            .keys()
            .chain(self.environment.hosts.keys())
            .map(String::as_str);
        match name {
            "base" => Some("call a parent's version as `(this cast Parent).Method()`".to_owned()),
            text if self.functions.contains_key(text) => {
                Some(format!("to call the function, write `{text}(...)`"))
            }
            text => self.help_for(text, locals.chain(members).chain(globals).chain(others)),
        }
    }

    pub(super) fn type_name(&self, ty: Type) -> String {
        format!("`{}`", self.world.graph.type_name(ty))
    }

    /// Makes a value one of type `ty`, using register `to` if it has to be widened or checked.
    pub(super) fn coerce(
        &mut self,
        operand: Operand,
        ty: Type,
        to: Register,
        span: Span,
    ) -> Operand {
        let graph = &self.world.graph;
        let found = operand.ty;
        if graph.is_subtype(found, ty)
            || (ty == Type::Number && (found.is_number() || found == Type::Any))
        {
            return Operand::new(
                operand.register,
                if ty == Type::Number { found } else { ty },
            );
        }
        let narrows = found != Type::JsonValue && graph.is_subtype(ty, found);
        if !narrows && !found.widens_to(ty) {
            let help = match (found, ty) {
                (Type::Double, Type::Decimal) => {
                    Some("write a decimal literal with `M`, as in `1.5M`")
                }
                (Type::Double, Type::Float) => Some("write a float literal with `F`, as in `1.5F`"),
                _ if found.is_number() && ty.is_number() => {
                    Some("convert it with `Convert.ToInt32` or one of its kin")
                }
                (Type::JsonValue, _) => {
                    Some("convert it with `ToString()`, `ToInteger()` or one of their kin")
                }
                (Type::Node(_), Type::Node(_)) => {
                    Some("if a node can be both, convert it with `as`")
                }
                _ => None,
            };
            self.advise(
                span,
                format!(
                    "expected {}, found {}",
                    self.type_name(ty),
                    self.type_name(found)
                ),
                help,
            );
        }
        self.emit(
            Op::Convert {
                to,
                from: operand.register,
                ty,
            },
            span,
        );
        self.result(to, ty)
    }

    /// The narrowest type that has the values of both.
    pub(super) fn common_type(&mut self, left: Type, right: Type, span: Span) -> Type {
        let graph = &self.world.graph;
        match (left, right) {
            (Type::Unknown, _) | (_, Type::Unknown) => Type::Unknown,
            _ if graph.is_subtype(left, right) || left.widens_to(right) => right,
            _ if graph.is_subtype(right, left) || right.widens_to(left) => left,
            (Type::Exception(_), Type::Exception(_)) => {
                Type::Exception(crate::types::ExceptionKind::Plain)
            }
            (Type::Node(left), Type::Node(right)) => {
                let shared: Vec<_> = graph[left]
                    .lineage
                    .iter()
                    .copied()
                    .filter(|&id| graph.inherits(right, id))
                    .collect();
                graph
                    .nearest(&shared, |prototype| prototype.lineage.first().copied())
                    .map_or(Type::Any, Type::Node)
            }
            _ => {
                self.error(
                    span,
                    format!(
                        "{} and {} have no common type",
                        self.type_name(left),
                        self.type_name(right)
                    ),
                );
                Type::Unknown
            }
        }
    }
}
