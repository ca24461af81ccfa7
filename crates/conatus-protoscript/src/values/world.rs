//! What operations and built-ins work on: the heap, the graph and the meter, with checked and
//! metered access to them.

use std::borrow::Cow;

use super::heap::{Entries, Heap, ITEM_BYTES, Node, Object};
use super::meter::Meter;
use super::{Outcome, Value, fail, number};
use crate::graph::Graph;
use crate::types::{ExceptionKind, ProtoId, Symbol, Type};

pub(crate) struct World {
    pub heap: Heap,
    pub graph: Graph,
    pub meter: Meter,
}

/// Defines a getter that gives the contents of a value of the right variant, or else an error.
macro_rules! getter {
    ($name:ident(&$($mutable:ident)?) -> $result:ty, $wanted:literal, $value:pat => $at:ident, $object:path) => {
        pub(crate) fn $name(&$($mutable)? self, value: Value) -> Outcome<&$($mutable)? $result> {
            let $value = value else { return value.mismatch($wanted) };
            let $object(contents) = &$($mutable)? self.heap[$at] else { unreachable!("a value outlived its object") };
            Ok(contents)
        }
    };
}

impl World {
    getter!(items(&) -> Vec<Value>, "Collection", (Value::List(at) | Value::JsonArray(at)) => at, Object::Items);
    getter!(items_mut(&mut) -> Vec<Value>, "Collection", (Value::List(at) | Value::JsonArray(at)) => at, Object::Items);
    getter!(entries(&) -> Entries, "JsonObject", Value::JsonObject(at) => at, Object::Entries);
    getter!(entries_mut(&mut) -> Entries, "JsonObject", Value::JsonObject(at) => at, Object::Entries);
    getter!(node(&) -> Node, "a prototype", Value::Node(at) => at, Object::Node);
    getter!(node_mut(&mut) -> Node, "a prototype", Value::Node(at) => at, Object::Node);
    getter!(builder(&) -> String, "StringBuilder", Value::Builder(at) => at, Object::Builder);
    getter!(builder_mut(&mut) -> String, "StringBuilder", Value::Builder(at) => at, Object::Builder);

    /// A string and its length in characters, for work that does not read all of it.
    pub(crate) fn measured(&self, value: Value) -> Outcome<(&str, usize)> {
        let Value::Text(at) = value else {
            return value.mismatch("string");
        };
        let Object::Text(text, length) = &self.heap[at] else {
            unreachable!("a value outlived its object")
        };
        Ok((text, *length))
    }

    /// A string, at the price of reading it.
    pub(crate) fn text(&self, value: Value) -> Outcome<&str> {
        let (text, _) = self.measured(value)?;
        self.meter.spend_on_bytes(text.len())?;
        Ok(text)
    }

    pub(crate) fn new_text(&mut self, text: impl Into<Box<str>>) -> Outcome {
        let text = text.into();
        self.meter.spend_on_bytes(text.len())?;
        self.heap.add(Object::text(text)).map(Value::Text)
    }

    pub(crate) fn new_list(&mut self, items: Vec<Value>) -> Outcome {
        self.meter.spend(items.len())?;
        self.heap.add(Object::Items(items)).map(Value::List)
    }

    pub(crate) fn new_exception(&mut self, kind: ExceptionKind, message: String) -> Outcome {
        Ok(Value::Exception {
            kind,
            message: self.heap.add(Object::text(message))?,
            thrown_at: None,
        })
    }

    pub(crate) fn push(&mut self, list: Value, item: Value) -> Outcome {
        self.heap.reserve(ITEM_BYTES)?;
        self.items_mut(list)?.push(item);
        Ok(Value::Null)
    }

    pub(crate) fn set_field(&mut self, node: Value, field: Symbol, value: Value) -> Outcome<()> {
        match self.node(node)?.find(field) {
            Ok(at) => self.node_mut(node)?.slots[at].1 = value,
            Err(at) => {
                self.meter.spend(self.node(node)?.slots.len() - at)?;
                self.heap.reserve(ITEM_BYTES)?;
                self.node_mut(node)?.slots.insert(at, (field, value));
            }
        }
        Ok(())
    }

    /// The named prototypes in a node's search order.
    pub(crate) fn lineage(&self, node: Value) -> Outcome<Cow<'_, [ProtoId]>> {
        let Node {
            base,
            later_parents,
            ..
        } = self.node(node)?;
        let inherited = &self.graph[*base].lineage;
        self.meter.spend(inherited.len())?;
        if later_parents.is_empty() {
            return Ok(Cow::Borrowed(inherited));
        }
        self.meter.spend(
            later_parents
                .iter()
                .map(|&parent| self.graph[parent].lineage.len())
                .sum(),
        )?;
        Ok(Cow::Owned(
            self.graph.extend_lineage(inherited.clone(), later_parents),
        ))
    }

    /// Null is of no type.
    pub(crate) fn is(&self, value: Value, ty: Type) -> Outcome<bool> {
        Ok(match (value, ty) {
            (Value::Null | Value::JsonNull, _) => false,
            (Value::Node(_), Type::Node(prototype)) => self.lineage(value)?.contains(&prototype),
            _ => self.graph.is_subtype(value.ty(), ty),
        })
    }

    /// The value as one of type `ty`, which null always is.
    pub(crate) fn convert(&self, value: Value, ty: Type) -> Outcome {
        if value.is_null() || self.is(value, ty)? {
            return Ok(value);
        }
        if value.ty().widens_to(ty) {
            return number::convert(value, ty);
        }
        let found = self
            .node(value)
            .map_or(value.ty(), |node| Type::Node(node.base));
        fail(format!(
            "expected {}, found {}",
            self.graph.type_name(ty),
            self.graph.type_name(found)
        ))
    }

    pub(crate) fn equal(&self, left: Value, right: Value) -> Outcome<bool> {
        Ok(match (left, right) {
            (Value::Text(_), Value::Text(_)) => {
                let (text, _) = self.measured(left)?;
                text.len() == self.measured(right)?.0.len() && text == self.text(right)?
            }
            (Value::Exception { message: left, .. }, Value::Exception { message: right, .. }) => {
                left == right
            }
            _ if left.ty().is_number() && right.ty().is_number() => {
                number::compare(left, right)?.is_eq()
            }
            _ => left == right || (left.is_null() && right.is_null()),
        })
    }

    /// Appends the text form of a string, number or boolean.
    pub(crate) fn write(&self, out: &mut String, value: Value) -> Outcome<()> {
        match value {
            Value::Text(_) => return self.append(out, self.text(value)?),
            Value::Bool(value) => out.push_str(if value { "True" } else { "False" }),
            _ if value.ty().is_number() => number::write(out, value),
            _ => return value.mismatch("a string, number or bool to turn into text"),
        }
        self.heap.has_room(out.len())
    }

    /// Appends to a string that is being built, unless that makes it too large to keep.
    pub(crate) fn append(&self, out: &mut String, text: &str) -> Outcome<()> {
        self.heap.has_room(out.len() + text.len())?;
        out.push_str(text);
        Ok(())
    }

    pub(crate) fn concat(&mut self, pieces: &[Value]) -> Outcome {
        let bytes = pieces.iter().map(|&piece| {
            if let Value::Text(_) = piece {
                self.text(piece).map(str::len)
            } else {
                Ok(8)
            }
        });
        let bytes = bytes.sum::<Outcome<usize>>()?;
        self.heap.has_room(bytes)?;
        let mut text = String::with_capacity(bytes);
        pieces
            .iter()
            .try_for_each(|&piece| self.write(&mut text, piece))?;
        self.heap.add(Object::text(text)).map(Value::Text)
    }
}
