//! The members of every prototype and instance, and of exceptions.

use super::{Builtin, constructor, method, property};
use crate::limits::MAX_ANCESTORS;
use crate::types::Type::{Any, Bool, List, Node, Text, Void};
use crate::types::{ExceptionKind, ProtoId};
use crate::values::heap::Object;
use crate::values::{Outcome, Value, World, throw};

pub(super) static NODE: &[Builtin] = &[
    property("PrototypeName", Text, name),
    method("ToString", &[], Text, to_string),
    method("TypeOf", &[Any], Bool, |w, a| match named(w, a[1]) {
        Some(prototype) => w.is(a[0], Node(prototype)).map(Value::Bool),
        None => w.node(a[1]).map(|_| Value::Bool(a[0] == a[1])),
    }),
    method("IsInstance", &[], Bool, |w, a| {
        w.node(a[0]).map(|_| Value::Bool(named(w, a[0]).is_none()))
    }),
    method("GetBaseType", &[], Any, |w, a| {
        Ok(Value::Node(w.node(a[0])?.base))
    }),
    method("GetParents", &[], List, |w, a| list(w, parents(w, a[0])?)),
    method("GetAllParents", &[], List, |w, a| {
        list(
            w,
            w.lineage(a[0])?[usize::from(named(w, a[0]).is_some())..].to_vec(),
        )
    }),
    method("GetDescendants", &[], List, |w, a| {
        w.node(a[0])?;
        list(
            w,
            named(w, a[0]).map_or_else(Vec::new, |id| w.graph[id].children.clone()),
        )
    }),
    method("GetAllDescendants", &[], List, |w, a| {
        w.node(a[0])?;
        let below = named(w, a[0]).map_or_else(Vec::new, |id| w.graph.family(id).split_off(1));
        w.meter
            .spend(below.iter().map(|&id| w.graph[id].parents.len()).sum())?;
        list(w, below)
    }),
    method("Clone", &[], Any, |w, a| {
        let copy = w.node(a[0])?.clone();
        w.meter.spend(copy.slots.len())?;
        w.heap.add(Object::Node(copy)).map(Value::Node)
    }),
    method("InsertTypeOf", &[Any], Void, |w, a| {
        insert_parent(w, a[0], a[1]).map(|()| Value::Null)
    }),
];

pub(super) static EXCEPTION: &[Builtin] = &[property("Message", Text, |_, a| match a[0] {
    Value::Exception { message, .. } => Ok(Value::Text(message)),
    other => other.mismatch("an exception"),
})];

/// Gets a constant exception of the kind to make, and then the message.
pub(crate) static NEW_EXCEPTION: Builtin = constructor(&[Text], Any, |w, a| {
    let Value::Exception {
        kind,
        message: default,
        ..
    } = a[0]
    else {
        return a[0].mismatch("an exception");
    };
    let message = a
        .get(1)
        .copied()
        .filter(|message| !message.is_null())
        .unwrap_or(Value::Text(default));
    w.new_exception(kind, w.text(message)?.to_owned())
})
.last_optional();

/// The prototype that a value is, unless it is an instance or no node at all.
fn named(world: &World, value: Value) -> Option<ProtoId> {
    match value {
        Value::Node(at) if (at as usize) < world.graph.prototypes.len() => Some(at),
        _ => None,
    }
}

fn list(world: &mut World, prototypes: Vec<ProtoId>) -> Outcome {
    world.new_list(prototypes.into_iter().map(Value::Node).collect())
}

/// An instance goes by the name of its prototype.
fn name(world: &mut World, arguments: &[Value]) -> Outcome {
    world.new_text(world.graph[world.node(arguments[0])?.base].name.clone())
}

pub(super) fn to_string(world: &mut World, arguments: &[Value]) -> Outcome {
    match arguments[0] {
        Value::Node(_) => name(world, arguments),
        Value::JsonObject(_) | Value::JsonArray(_) | Value::JsonNull => {
            super::json::to_json(world, arguments)
        }
        Value::Builder(_) => world.new_text(world.builder(arguments[0])?.clone()),
        _ => world.concat(arguments),
    }
}

fn parents(world: &World, value: Value) -> Outcome<Vec<ProtoId>> {
    let node = world.node(value)?;
    Ok(match named(world, value) {
        Some(id) => world.graph[id].parents.clone(),
        None => [&[node.base], &*node.later_parents].concat(),
    })
}

fn insert_parent(world: &mut World, node: Value, parent: Value) -> Outcome<()> {
    let Some(parent) = named(world, parent) else {
        return throw(
            ExceptionKind::Argument,
            "only a named prototype can become a parent",
        );
    };
    let mut all = parents(world, node)?;
    if all.contains(&parent) {
        return Ok(());
    }
    all.push(parent);
    match named(world, node) {
        Some(id) => adopt(world, id, parent),
        None => {
            check_ancestors(world, &world.lineage(node)?, parent)?;
            world.heap.reserve(size_of::<ProtoId>())?;
            world.node_mut(node)?.later_parents = all[1..].into();
            Ok(())
        }
    }
}

/// How many ancestors `parent` would add to a search order.
fn check_ancestors(world: &World, lineage: &[ProtoId], parent: ProtoId) -> Outcome<usize> {
    let length = world
        .graph
        .extend_lineage(lineage.to_vec(), &[parent])
        .len();
    world.meter.spend(length)?;
    if length > MAX_ANCESTORS + 1 {
        return throw(
            ExceptionKind::InvalidOperation,
            format!("a prototype can have at most {MAX_ANCESTORS} ancestors"),
        );
    }
    Ok(length - lineage.len())
}

/// Gives a named prototype another parent. All that can fail comes before the graph changes.
fn adopt(world: &mut World, id: ProtoId, parent: ProtoId) -> Outcome<()> {
    let graph = &world.graph;
    if graph.inherits(parent, id) {
        let message = format!("`{}` would be its own ancestor", graph[id].name);
        return throw(ExceptionKind::InvalidOperation, message);
    }
    let mut family = graph.family(id);
    let mut added = 2;
    for &member in &family {
        added += check_ancestors(world, &graph[member].lineage, parent)?;
        world.meter.spend(
            graph[member]
                .parents
                .iter()
                .map(|&parent| graph[parent].lineage.len())
                .sum(),
        )?;
    }
    world.heap.pin(added * size_of::<ProtoId>())?;
    let graph = &mut world.graph;
    // An ancestor has the shorter search order, so this puts each prototype after its parents.
    family.sort_by_key(|&member| graph[member].lineage.len());
    graph[id].parents.push(parent);
    let place = graph[parent].children.partition_point(|&child| child < id);
    graph[parent].children.insert(place, id);
    for member in family {
        graph.trace_lineage(member);
    }
    Ok(())
}
