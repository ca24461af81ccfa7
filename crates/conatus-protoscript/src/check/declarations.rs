//! The first pass: finds everything that the files declare, so that it can be used before it
//! appears.

use std::collections::{HashMap, HashSet};

use super::Checker;
use super::body::Scope;
use crate::code::{Function, Global};
use crate::diagnostic::Span;
use crate::graph::Prototype;
use crate::limits::{Limit, MAX_ANCESTORS, MAX_NAME};
use crate::syntax::{
    FunctionDeclaration, Item, Member, Name, PrototypeDeclaration, Statement, StatementKind,
    Variable,
};
use crate::types::{FunctionId, ProtoId, Type};
use crate::values::heap::{Node, Object};

/// One declaration of a prototype, which may be one of several partial ones.
pub(super) struct Part<'a> {
    pub id: ProtoId,
    pub syntax: &'a PrototypeDeclaration,
    /// The scope inside it.
    pub scope: Scope,
    /// Its file, and whether it is outside every namespace: the order in which parts are set up.
    pub order: (usize, bool),
    /// The function of each member that is one, in order.
    pub methods: Vec<FunctionId>,
}

/// The declarations whose code is yet to be checked, in file order.
#[derive(Default)]
pub(super) struct Outline<'a> {
    pub parts: Vec<Part<'a>>,
    pub functions: Vec<(FunctionId, &'a FunctionDeclaration, Scope)>,
    pub statements: Vec<(&'a Statement, Scope)>,
    /// The first declaration of each prototype.
    first: Vec<&'a PrototypeDeclaration>,
}

impl<'a> Checker<'a> {
    pub(super) fn declare(&mut self, files: &'a [Vec<Item>]) -> Outline<'a> {
        self.declare_imports(files);
        let mut outline = Outline::default();
        for (file, items) in files.iter().enumerate() {
            self.outline(&mut outline, file, items, &Scope::default());
        }
        self.link_parents(&outline);
        for part in &mut outline.parts {
            self.body.scope = part.scope.clone();
            self.declare_members(part);
        }
        for (id, function, scope) in &mut outline.functions {
            self.body.scope = scope.clone();
            *id = self.declare_function(function, function.name.text.clone());
            let taken = self.environment.hosts.contains_key(&function.name.text);
            if self.functions.insert(&function.name.text, *id).is_some() || taken {
                self.repeated_function(&function.name);
            }
        }
        for (statement, scope) in &outline.statements {
            if let StatementKind::Variable(variable) = &statement.kind
                && variable.ty.text != "var"
            {
                self.body.scope = scope.clone();
                let ty = self.value_type(&variable.ty);
                self.declare_global(variable, ty);
            }
        }
        outline
    }

    fn declare_imports(&mut self, files: &'a [Vec<Item>]) {
        let mut libraries = HashMap::new();
        for item in files.iter().flatten() {
            if let Item::Reference { library, alias } = item {
                self.reference(library);
                if let Some(alias) = alias {
                    libraries.insert(&alias.text, &library.text);
                }
            }
        }
        for item in files.iter().flatten() {
            if let Item::Import { library, ty, alias } = item {
                self.import(
                    libraries
                        .get(&library.text)
                        .copied()
                        .unwrap_or(&library.text),
                    ty,
                    alias.as_ref(),
                );
            }
        }
    }

    fn outline(
        &mut self,
        outline: &mut Outline<'a>,
        file: usize,
        items: &'a [Item],
        scope: &Scope,
    ) {
        for item in items {
            match item {
                Item::Namespace(name, items) => {
                    let prefix = self.full_name(scope, name).into();
                    self.outline(
                        outline,
                        file,
                        items,
                        &Scope {
                            prefix,
                            ..Scope::default()
                        },
                    );
                }
                Item::Prototype(prototype) => {
                    self.add_part(outline, (file, scope.prefix.is_empty()), prototype, scope)
                }
                Item::Function(function) => outline.functions.push((0, function, scope.clone())),
                Item::Statement(statement) => outline.statements.push((statement, scope.clone())),
                Item::Include(_) | Item::Reference { .. } | Item::Import { .. } => {}
            }
        }
    }

    fn full_name(&mut self, scope: &Scope, name: &Name) -> String {
        if scope.prefix.len() + name.text.len() >= MAX_NAME && !scope.prefix.is_empty() {
            self.error(
                name.span,
                format!("a full name can have at most {MAX_NAME} bytes"),
            );
        } else if !scope.prefix.is_empty() {
            return format!("{}.{}", scope.prefix, name.text);
        }
        name.text.clone()
    }

    fn add_part(
        &mut self,
        outline: &mut Outline<'a>,
        order: (usize, bool),
        syntax: &'a PrototypeDeclaration,
        outer: &Scope,
    ) {
        let name = self.full_name(outer, &syntax.name);
        let span = syntax.name.span;
        let id = match self.prototypes.get(&name) {
            Some(&id) => {
                if !(syntax.partial && outline.first[id as usize].partial) {
                    let help = "to declare a prototype in several parts, mark each `partial`";
                    self.advise(
                        span,
                        format!("the prototype `{name}` is already declared"),
                        Some(help),
                    );
                }
                id
            }
            None => {
                // Prototypes are the heap's first objects, so each has the same index there as in
                // the graph.
                let id = outline.first.len() as ProtoId;
                self.allocate(Object::Node(Node::new(id)), span);
                self.world.graph.prototypes.push(Prototype {
                    name: name.clone(),
                    ..Prototype::default()
                });
                self.prototypes.insert(name.clone(), id);
                outline.first.push(syntax);
                id
            }
        };
        let scope = Scope {
            prefix: name.into(),
            prototypes: outer.prototypes.iter().copied().chain([id]).collect(),
        };
        outline.parts.push(Part {
            id,
            syntax,
            scope: scope.clone(),
            order,
            methods: Vec::new(),
        });
        for member in &syntax.members {
            if let Member::Prototype(inner) = member {
                self.add_part(outline, order, inner, &scope);
            }
        }
    }

    fn link_parents(&mut self, outline: &Outline<'a>) {
        let mut links = HashSet::new();
        let mut spans = vec![Vec::new(); outline.first.len()];
        for Part {
            id, syntax, scope, ..
        } in &outline.parts
        {
            let outside = scope
                .prefix
                .strip_suffix(&syntax.name.text)
                .unwrap_or_default();
            self.body.scope.prefix = outside.trim_end_matches('.').into();
            for name in &syntax.parents {
                if self.must_stop(name.span)
                    || (name.text == "Prototype" && self.prototype(&name.text).is_none())
                {
                    continue;
                }
                match self.prototype_type(name) {
                    Some(parent) if links.insert((*id, parent)) => {
                        self.world.graph[*id].parents.push(parent);
                        spans[*id as usize].push(name.span);
                    }
                    _ => {}
                }
            }
        }
        self.trace_lineages(outline, &mut spans);
    }

    /// Works out every search order, parents first, with a stack of its own since a chain of
    /// parents can be long.
    fn trace_lineages(&mut self, outline: &Outline<'a>, spans: &mut [Vec<Span>]) {
        let mut entered = vec![false; spans.len()];
        for root in 0..spans.len() as ProtoId {
            let mut path = Vec::from_iter((!entered[root as usize]).then_some((root, 0)));
            while let Some((id, next)) = path.pop() {
                entered[id as usize] = true;
                let graph = &mut self.world.graph;
                match graph[id].parents.get(next) {
                    None => self.trace_lineage(id, outline.first[id as usize].name.span),
                    Some(&parent) if !entered[parent as usize] => {
                        path.extend([(id, next + 1), (parent, 0)])
                    }
                    Some(&parent) => {
                        if graph[parent].lineage.is_empty() {
                            let message = format!("`{}` would be its own ancestor", graph[id].name);
                            self.error(spans[id as usize][next], message);
                        }
                        path.push((id, next + 1));
                    }
                }
            }
        }
        for id in 0..spans.len() as ProtoId {
            for parent in self.world.graph[id].parents.clone() {
                self.world.graph[parent].children.push(id);
            }
        }
    }

    fn trace_lineage(&mut self, id: ProtoId, span: Span) {
        if self.must_stop(span) {
            self.world.graph[id].parents.clear();
        }
        self.world.graph.trace_lineage(id);
        if self.world.graph[id].lineage.len() > MAX_ANCESTORS + 1 {
            self.error(
                span,
                format!("a prototype can have at most {MAX_ANCESTORS} ancestors"),
            );
            self.report.incomplete = true;
            self.world.graph[id].lineage = vec![id];
        }
        if self
            .world
            .heap
            .pin(size_of_val(&*self.world.graph[id].lineage))
            .is_err()
        {
            self.stop(span, Limit::Memory);
        }
    }

    fn declare_members(&mut self, part: &mut Part<'a>) {
        for member in &part.syntax.members {
            match member {
                Member::Field(field) => {
                    let symbol = self.symbol(&field.name.text);
                    let ty = self.value_type(&field.ty);
                    if self.world.graph[part.id]
                        .fields
                        .insert(symbol, ty)
                        .is_some()
                    {
                        self.error(
                            field.name.span,
                            format!("the field `{}` is already declared", field.name.text),
                        );
                    }
                }
                Member::Function(function) => {
                    let id = self.declare_function(
                        function,
                        format!("{}.{}", part.scope.prefix, function.name.text),
                    );
                    part.methods.push(id);
                    if self.world.graph[part.id]
                        .methods
                        .insert(self.program.function(id).symbol, id)
                        .is_some()
                    {
                        self.repeated_function(&function.name);
                    }
                }
                Member::Setter(..) | Member::Prototype(_) => {}
            }
        }
    }

    fn repeated_function(&mut self, name: &Name) {
        let help = "ProtoScript has no overloads: give each function a name of its own";
        self.advise(
            name.span,
            format!("the function `{}` is already declared", name.text),
            Some(help),
        );
    }

    fn declare_function(&mut self, syntax: &'a FunctionDeclaration, name: String) -> FunctionId {
        self.must_stop(syntax.name.span);
        let function = Function {
            name,
            symbol: self.symbol(&syntax.name.text),
            parameter_names: syntax
                .parameters
                .iter()
                .map(|parameter| parameter.name.text.clone())
                .collect(),
            parameters: syntax
                .parameters
                .iter()
                .map(|parameter| self.value_type(&parameter.ty))
                .collect(),
            returns: self.return_type(&syntax.returns),
            has_body: syntax.body.is_some(),
            ..Function::default()
        };
        self.add_function(function)
    }

    pub(super) fn add_function(&mut self, function: Function) -> FunctionId {
        self.program.functions.push(function);
        (self.program.functions.len() - 1) as FunctionId
    }

    pub(super) fn declare_global(&mut self, variable: &'a Variable, ty: Type) {
        let Variable {
            constant,
            external,
            name,
            value,
            ..
        } = variable;
        if self
            .globals
            .insert(&name.text, self.program.globals.len() as u32)
            .is_some()
        {
            self.error(name.span, format!("`{}` is already declared", name.text));
        }
        let constant = *constant;
        let external = *external;
        let has_initializer = value.is_some();
        self.program.globals.push(Global {
            name: name.text.clone(),
            ty,
            constant,
            external,
            has_initializer,
        });
    }
}
