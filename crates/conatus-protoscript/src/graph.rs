//! The named prototypes and their inheritance. The checker builds the graph and the evaluator goes
//! on using it, so both find the same member.

use std::collections::{BTreeMap, HashSet};

use crate::types::{ExceptionKind, FunctionId, ProtoId, Symbol, Type};

#[derive(Default)]
pub(crate) struct Prototype {
    pub name: String,
    pub parents: Vec<ProtoId>,
    pub children: Vec<ProtoId>,
    /// The search order: the prototype itself, then its ancestors depth-first, each once.
    pub lineage: Vec<ProtoId>,
    pub fields: BTreeMap<Symbol, Type>,
    pub initializers: BTreeMap<Symbol, FunctionId>,
    pub methods: BTreeMap<Symbol, FunctionId>,
}

#[derive(Default)]
pub(crate) struct Graph {
    pub prototypes: Vec<Prototype>,
}

impl std::ops::Index<ProtoId> for Graph {
    type Output = Prototype;

    fn index(&self, id: ProtoId) -> &Prototype {
        &self.prototypes[id as usize]
    }
}

impl std::ops::IndexMut<ProtoId> for Graph {
    fn index_mut(&mut self, id: ProtoId) -> &mut Prototype {
        &mut self.prototypes[id as usize]
    }
}

impl Graph {
    pub(crate) fn inherits(&self, id: ProtoId, ancestor: ProtoId) -> bool {
        self[id].lineage.contains(&ancestor)
    }

    /// Whether every value of type `narrow` is, unchanged, a value of type `wide`.
    pub(crate) fn is_subtype(&self, narrow: Type, wide: Type) -> bool {
        match (narrow, wide) {
            (Type::Unknown, _) | (_, Type::Unknown) => true,
            (Type::Void, _) | (_, Type::Void) => narrow == wide,
            (Type::Null, _)
            | (_, Type::Any)
            | (Type::Exception(_), Type::Exception(ExceptionKind::Plain)) => true,
            (Type::Node(id), Type::Node(ancestor)) => self.inherits(id, ancestor),
            (_, Type::JsonValue) => narrow.is_json(),
            _ => narrow == wide,
        }
    }

    pub(crate) fn type_name(&self, ty: Type) -> &str {
        match ty {
            Type::Node(id) => &self[id].name,
            _ => ty.name(),
        }
    }

    /// `start`, followed by whatever the search orders of `parents` add to it.
    pub(crate) fn extend_lineage(
        &self,
        mut start: Vec<ProtoId>,
        parents: &[ProtoId],
    ) -> Vec<ProtoId> {
        let mut seen: HashSet<ProtoId> = start.iter().copied().collect();
        for &parent in parents {
            if !seen.contains(&parent) {
                start.extend(
                    self[parent]
                        .lineage
                        .iter()
                        .filter(|&&ancestor| seen.insert(ancestor)),
                );
            }
        }
        start
    }

    /// Works out the search order of `id`, given those of its parents.
    pub(crate) fn trace_lineage(&mut self, id: ProtoId) {
        self[id].lineage = self.extend_lineage(vec![id], &self[id].parents);
    }

    /// The definition that wins: the first in `lineage`, unless a later one belongs to a descendant
    /// of its owner.
    pub(crate) fn nearest<T>(
        &self,
        lineage: &[ProtoId],
        define: impl Fn(&Prototype) -> Option<T>,
    ) -> Option<T> {
        let mut best: Option<(ProtoId, T)> = None;
        for &id in lineage {
            if let Some(found) = define(&self[id])
                && best
                    .as_ref()
                    .is_none_or(|&(owner, _)| self.inherits(id, owner))
            {
                best = Some((id, found));
            }
        }
        best.map(|(_, found)| found)
    }

    pub(crate) fn method(&self, lineage: &[ProtoId], name: Symbol) -> Option<FunctionId> {
        self.nearest(lineage, |prototype| prototype.methods.get(&name).copied())
    }

    /// `id`, then every prototype below it, each once.
    pub(crate) fn family(&self, id: ProtoId) -> Vec<ProtoId> {
        let mut family = vec![id];
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(&parent) = family.get(next) {
            family.extend(
                self[parent]
                    .children
                    .iter()
                    .filter(|&&child| seen.insert(child)),
            );
            next += 1;
        }
        family
    }
}
