//! `Collection`, and what `JsonArray` shares with it. The members that take a lambda are loops that
//! the checker writes.

use super::{Builtin, GET_ITEM, SET_ITEM, constructor, method, property};
use crate::types::ExceptionKind;
use crate::types::Type::{Any, Bool, Int, List, Void};
use crate::values::heap::ITEM_BYTES;
use crate::values::{Outcome, Value, World, throw};

const PUSH: Builtin = method("Add", &[Any], Void, |w, a| w.push(a[0], a[1]));
pub(crate) static ADD: Builtin = PUSH;
pub(super) const COUNT: Builtin = property("Count", Int, |w, a| Value::count(w.items(a[0])?.len()));
pub(super) const REMOVE_AT: Builtin = method("RemoveAt", &[Int], Void, |w, a| {
    let length = w.items(a[0])?.len();
    let at = a[1].index(length)?;
    w.meter.spend_on_bytes((length - at) * size_of::<Value>())?;
    w.items_mut(a[0])?.remove(at);
    Ok(Value::Null)
});

pub(super) static COLLECTION: &[Builtin] = &[
    constructor(&[], List, |w, _| w.new_list(Vec::new())),
    COUNT,
    PUSH,
    REMOVE_AT,
    method(GET_ITEM, &[Int], Any, get),
    method(SET_ITEM, &[Int, Any], Void, |w, a| set(w, a[0], a[1], a[2])),
    method("AddRange", &[List], Void, |w, a| extend(w, a[0], a[1])),
    method("Clear", &[], Void, |w, a| {
        *w.items_mut(a[0])? = Vec::new();
        Ok(Value::Null)
    }),
    method("IsEmpty", &[], Bool, |w, a| {
        Ok(Value::Bool(w.items(a[0])?.is_empty()))
    }),
    method("First", &[], Any, |w, a| present(w.items(a[0])?.first())),
    method("Last", &[], Any, |w, a| present(w.items(a[0])?.last())),
    method("GetRange", &[Int, Int], List, |w, a| {
        let items = w.items(a[0])?;
        let rest = &items[a[1].up_to(items.len())?..];
        w.new_list(rest[..a[2].up_to(rest.len())?].to_vec())
    }),
    method("Flatten", &[], List, flatten),
];

pub(super) fn get(world: &mut World, arguments: &[Value]) -> Outcome {
    let items = world.items(arguments[0])?;
    Ok(items[arguments[1].index(items.len())?])
}

pub(super) fn set(world: &mut World, list: Value, index: Value, item: Value) -> Outcome {
    let items = world.items_mut(list)?;
    let at = index.index(items.len())?;
    items[at] = item;
    Ok(Value::Null)
}

fn present(item: Option<&Value>) -> Outcome {
    item.map_or_else(
        || throw(ExceptionKind::InvalidOperation, "the collection is empty"),
        |&item| Ok(item),
    )
}

fn extend(world: &mut World, list: Value, more: Value) -> Outcome {
    let count = world.items(more)?.len();
    world.meter.spend(count)?;
    world.heap.reserve(count * ITEM_BYTES)?;
    let more = world.items(more)?.clone();
    world.items_mut(list)?.extend(more);
    Ok(Value::Null)
}

fn flatten(world: &mut World, arguments: &[Value]) -> Outcome {
    let flat = world.new_list(Vec::new())?;
    for at in 0..world.items(arguments[0])?.len() {
        world.meter.spend(1)?;
        match world.items(arguments[0])?[at] {
            inner @ Value::List(_) => extend(world, flat, inner)?,
            item => world.push(flat, item)?,
        };
    }
    Ok(flat)
}
