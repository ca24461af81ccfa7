//! A project's objects, in one table with a mark-and-sweep collector.
//!
//! Objects refer to each other by index. So cycles are freed like anything else, and neither
//! collecting nor dropping a long chain recurses. Collection happens only between operations, when
//! every live value is in a root.

use indexmap::IndexMap;

use super::{Outcome, Value, stop};
use crate::limits::Limit;
use crate::types::{ProtoId, Symbol};

pub(crate) type Ref = u32;
pub(crate) type Entries = IndexMap<Box<str>, Value>;

/// What an object costs before its contents: its place in a table that doubles, and the allocator's
/// header.
const OBJECT_BYTES: usize = 2 * size_of::<Object>() + 16;
/// What one more item or field costs in a vector that doubles.
pub(crate) const ITEM_BYTES: usize = 2 * size_of::<(Symbol, Value)>();
/// What an entry of a JSON object costs besides its key.
pub(crate) const ENTRY_BYTES: usize = 128;
/// Less garbage than this is not worth a collection.
const LEAST_GARBAGE: usize = 256 << 10;

pub(crate) enum Object {
    Free,
    /// With its length in characters, which is the length in bytes if it is ASCII.
    Text(Box<str>, usize),
    Builder(String),
    Items(Vec<Value>),
    Entries(Box<Entries>),
    Node(Node),
}

#[derive(Clone)]
pub(crate) struct Node {
    /// The prototype that this is, or is an instance of.
    pub base: ProtoId,
    /// The parents that an instance was given after `base`.
    pub later_parents: Box<[ProtoId]>,
    /// Sorted by field.
    pub slots: Vec<(Symbol, Value)>,
}

impl Node {
    pub(crate) fn new(base: ProtoId) -> Self {
        Self {
            base,
            later_parents: Box::default(),
            slots: Vec::new(),
        }
    }

    pub(crate) fn find(&self, field: Symbol) -> Result<usize, usize> {
        self.slots.binary_search_by_key(&field, |&(field, _)| field)
    }

    pub(crate) fn get(&self, field: Symbol) -> Option<Value> {
        self.find(field).ok().map(|at| self.slots[at].1)
    }
}

impl Object {
    pub(crate) fn text(text: impl Into<Box<str>>) -> Self {
        let text = text.into();
        let length = text.chars().count();
        Object::Text(text, length)
    }

    fn bytes(&self) -> usize {
        OBJECT_BYTES
            + match self {
                Object::Free => 0,
                Object::Text(text, _) => text.len(),
                Object::Builder(text) => text.capacity(),
                Object::Items(items) => items.capacity() * size_of::<Value>(),
                Object::Entries(entries) => {
                    entries.capacity() * ENTRY_BYTES / 2
                        + entries.keys().map(|key| key.len() + 16).sum::<usize>()
                }
                Object::Node(node) => {
                    node.slots.capacity() * ITEM_BYTES / 2 + size_of_val(&*node.later_parents)
                }
            }
    }
}

pub(crate) struct Heap {
    objects: Vec<Object>,
    free: Vec<Ref>,
    limit: usize,
    /// Bytes that were reachable at the last collection.
    live: usize,
    /// Those, and all that were added since.
    used: usize,
    collect_at: usize,
    /// Bytes held outside the table for as long as the project is loaded.
    pinned: usize,
}

impl std::ops::Index<Ref> for Heap {
    type Output = Object;

    fn index(&self, at: Ref) -> &Object {
        &self.objects[at as usize]
    }
}

impl std::ops::IndexMut<Ref> for Heap {
    fn index_mut(&mut self, at: Ref) -> &mut Object {
        &mut self.objects[at as usize]
    }
}

impl Heap {
    pub(crate) fn new(limit: usize) -> Self {
        // Keeps every index within a `Ref`, and every sum of sizes within a `usize`.
        let limit = limit.min((Ref::MAX as usize).saturating_mul(OBJECT_BYTES) / 4);
        let collect_at = LEAST_GARBAGE.min(limit / 4);
        Self {
            objects: Vec::new(),
            free: Vec::new(),
            limit,
            live: 0,
            used: 0,
            collect_at,
            pinned: 0,
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Checks, before something of this size is built, that it could be kept.
    pub(crate) fn has_room(&self, bytes: usize) -> Outcome<()> {
        if self.used.saturating_add(bytes) > self.limit + self.limit / 2 {
            stop(Limit::Memory)
        } else {
            Ok(())
        }
    }

    /// Counts bytes that are about to be added to an object.
    pub(crate) fn reserve(&mut self, bytes: usize) -> Outcome<()> {
        self.has_room(bytes)?;
        self.used += bytes;
        Ok(())
    }

    /// Counts bytes that will never be freed.
    pub(crate) fn pin(&mut self, bytes: usize) -> Outcome<()> {
        self.reserve(bytes)?;
        self.pinned += bytes;
        Ok(())
    }

    pub(crate) fn add(&mut self, object: Object) -> Outcome<Ref> {
        self.reserve(object.bytes())?;
        Ok(match self.free.pop() {
            Some(at) => {
                self[at] = object;
                at
            }
            None => {
                self.objects.push(object);
                (self.objects.len() - 1) as Ref
            }
        })
    }

    pub(crate) fn wants_collection(&self) -> bool {
        self.used > self.collect_at
    }

    /// Frees all that cannot be reached from `roots`. Fails if the rest is over the limit and still
    /// growing: calls that keep nothing go on working after another has filled the heap.
    pub(crate) fn collect(&mut self, roots: impl Iterator<Item = Value>) -> Outcome<()> {
        let reached = self.mark(roots);
        let kept = reached
            .iter()
            .rposition(|&reached| reached)
            .map_or(0, |last| last + 1);
        self.objects.truncate(kept);
        self.free.clear();
        let mut live = self.pinned;
        for (at, object) in self.objects.iter_mut().enumerate().rev() {
            if reached[at] {
                live += object.bytes();
            } else {
                *object = Object::Free;
                self.free.push(at as Ref);
            }
        }
        let overflowing = live > self.limit && live > self.live + self.limit / 64;
        // Enough garbage to pay for the next sweep, but not so much as to pass the limit by far.
        let wanted = live.max(LEAST_GARBAGE).max(kept * 16);
        self.collect_at = live
            + wanted
                .min(self.limit.saturating_sub(live))
                .max(self.limit.min(live * 2) / 16);
        self.live = live;
        self.used = live;
        if overflowing {
            stop(Limit::Memory)
        } else {
            Ok(())
        }
    }

    fn mark(&self, roots: impl Iterator<Item = Value>) -> Vec<bool> {
        let mut reached = vec![false; self.objects.len()];
        let mut unvisited = Vec::new();
        let mut reach = |value: Value, unvisited: &mut Vec<Ref>| {
            if let Some(at) = value.reference()
                && !std::mem::replace(&mut reached[at as usize], true)
            {
                unvisited.push(at);
            }
        };
        for root in roots {
            reach(root, &mut unvisited);
        }
        while let Some(at) = unvisited.pop() {
            match &self[at] {
                Object::Items(items) => {
                    for &item in items {
                        reach(item, &mut unvisited);
                    }
                }
                Object::Entries(entries) => {
                    for &item in entries.values() {
                        reach(item, &mut unvisited);
                    }
                }
                Object::Node(node) => {
                    for &(_, item) in &node.slots {
                        reach(item, &mut unvisited);
                    }
                }
                Object::Free | Object::Text(..) | Object::Builder(_) => {}
            }
        }
        reached
    }
}
