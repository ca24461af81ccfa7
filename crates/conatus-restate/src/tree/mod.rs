//! An ordered map in the state of a virtual object, which can otherwise list its keys only all at
//! once.
//!
//! It is a B+ tree whose pages are entries of that state, named by number. A value that would crowd
//! its page is an entry of its own. Pages split when they are large, and go when they are empty.
//! One invocation opens it, reads the pages that it needs, and writes those that it has changed at
//! its end.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use conatus_core::BoxFuture;
use restate_sdk::errors::TerminalError;
use serde::{Deserialize, Serialize};

use crate::wire::Span;

type Result<T = ()> = std::result::Result<T, TerminalError>;

/// Reads entries of the state, all at once.
pub(crate) type Fetch<'a> =
    &'a (dyn Fn(Vec<u64>) -> BoxFuture<'a, Result<Vec<Option<Bytes>>>> + Sync);

const FORMAT: u32 = 1;
/// Its entry begins with the format and the next free number.
const ROOT: u64 = 0;
const PAGE_BYTES: usize = 4096;
const INLINE_BYTES: usize = 1024;
/// How many pages a long scan asks for at once.
const READ_AHEAD: usize = 32;

#[derive(Serialize, Deserialize)]
enum Page {
    Leaf(Vec<(String, Cell)>),
    /// Each child holds the keys from its own up to the next child's. The first also holds all
    /// below its own.
    Branch(Vec<(String, u64)>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Cell {
    Inline(String),
    Apart { entry: u64, bytes: usize },
}

pub(crate) struct Tree<'a> {
    fetch: Fetch<'a>,
    next: u64,
    pages: BTreeMap<u64, Page>,
    /// The values that this invocation has put apart.
    values: BTreeMap<u64, String>,
    /// Entries to write, or to remove if they are neither a page nor a value any more.
    changed: BTreeSet<u64>,
}

/// The way to the leaf where a span begins, or in reverse ends.
struct Descent {
    /// The branches from the root down, each with the place of the child that was taken.
    path: Vec<(u64, usize)>,
    leaf: u64,
    /// The part of the span that lies beyond the leaf.
    rest: Option<Span>,
}

impl<'a> Tree<'a> {
    pub(crate) async fn open(fetch: Fetch<'a>) -> Result<Self> {
        let (next, root) = match fetch(vec![ROOT]).await?.pop().flatten() {
            None => (ROOT + 1, Page::Leaf(Vec::new())),
            Some(entry) => match postcard::take_from_bytes(&entry).map_err(|_| damaged(ROOT))? {
                (FORMAT, rest) => postcard::from_bytes(rest).map_err(|_| damaged(ROOT))?,
                (newer, _) => {
                    return Err(refusal(format!(
                        "the records have format {newer}, from a later Conatus"
                    )));
                }
            },
        };
        Ok(Self {
            fetch,
            next,
            pages: [(ROOT, root)].into(),
            values: BTreeMap::new(),
            changed: BTreeSet::new(),
        })
    }

    /// The entries to set, or with `None` to clear.
    pub(crate) fn close(mut self) -> Result<Vec<(u64, Option<Bytes>)>> {
        let entry = |number| {
            let entry = match self.pages.get(&number) {
                Some(root) if number == ROOT => {
                    Some(postcard::to_stdvec(&(FORMAT, self.next, root)))
                }
                Some(page) => Some(postcard::to_stdvec(page)),
                None => self
                    .values
                    .remove(&number)
                    .map(|value| Ok(value.into_bytes())),
            };
            Ok((
                number,
                entry
                    .transpose()
                    .map_err(|_| damaged(number))?
                    .map(Bytes::from),
            ))
        };
        self.changed.into_iter().map(entry).collect()
    }

    /// A number that is higher than any given before.
    pub(crate) fn number(&mut self) -> u64 {
        self.changed.insert(ROOT);
        self.next += 1;
        self.next - 1
    }

    /// Reads the pages at which all of these spans begin, in one round trip for each level.
    pub(crate) async fn approach(&mut self, spans: &[(Span, bool)]) -> Result {
        loop {
            let missing = spans
                .iter()
                .filter_map(|(span, reverse)| self.try_descend(span, *reverse, 1).err());
            let missing: BTreeSet<_> = missing.flatten().collect();
            if missing.is_empty() {
                return Ok(());
            }
            self.load(missing.into_iter().collect()).await?;
        }
    }

    /// The cells in a span, until there are `limit` of them or they have used up `room`, which is
    /// in bytes.
    pub(crate) async fn scan(
        &mut self,
        span: &Span,
        reverse: bool,
        limit: usize,
        room: &mut usize,
    ) -> Result<Vec<(String, Cell)>> {
        let mut found = Vec::new();
        let mut rest = Some(span.clone());
        while let Some(span) =
            rest.filter(|span| !span.is_empty() && found.len() < limit && *room > 0)
        {
            let descent = self
                .descend(&span, reverse, (limit - found.len()).min(READ_AHEAD))
                .await?;
            let cells = self.leaf(descent.leaf)?;
            let mut within = cells[within(cells, &span)].iter();
            while let Some((key, cell)) = if reverse {
                within.next_back()
            } else {
                within.next()
            } && found.len() < limit
                && *room > 0
            {
                *room = room.saturating_sub(key.len() + cell.len());
                found.push((key.clone(), cell.clone()));
            }
            rest = descent.rest;
        }
        Ok(found)
    }

    /// The values of cells.
    pub(crate) async fn values(&self, cells: Vec<(String, Cell)>) -> Result<Vec<(String, String)>> {
        let stored = cells.iter().filter_map(|(_, cell)| {
            cell.entry()
                .filter(|entry| !self.values.contains_key(entry))
        });
        let mut fetched = (self.fetch)(stored.collect()).await?.into_iter();
        let value = |(key, cell)| match cell {
            Cell::Inline(value) => Ok((key, value)),
            Cell::Apart { entry, .. } => {
                let stored = || String::from_utf8(fetched.next()??.into()).ok();
                Ok((
                    key,
                    self.values
                        .get(&entry)
                        .cloned()
                        .or_else(stored)
                        .ok_or_else(|| damaged(entry))?,
                ))
            }
        };
        cells.into_iter().map(value).collect()
    }

    pub(crate) async fn put(&mut self, key: String, value: String) -> Result {
        let Descent {
            mut path,
            leaf: mut number,
            ..
        } = self.descend(&Span::key(&key), false, 1).await?;
        let cell = if value.len() > INLINE_BYTES {
            self.put_apart(value)
        } else {
            Cell::Inline(value)
        };
        let cells = self.leaf(number)?;
        match cells.binary_search_by(|(other, _)| other.cmp(&key)) {
            Ok(place) => {
                let before = std::mem::replace(&mut cells[place].1, cell);
                self.free(before.entry());
            }
            Err(place) => cells.insert(place, (key, cell)),
        }
        self.changed.insert(number);
        while let Some((lowest, upper)) = self.pages.get_mut(&number).and_then(Page::split) {
            let upper = (lowest, self.add(upper));
            let Some((parent, place)) = path.pop() else {
                let lower = self
                    .pages
                    .remove(&ROOT)
                    .map(|lower| (String::new(), self.add(lower)));
                self.pages.insert(
                    ROOT,
                    Page::Branch(lower.into_iter().chain([upper]).collect()),
                );
                break;
            };
            self.branch(parent)?.insert(place + 1, upper);
            number = parent;
        }
        Ok(())
    }

    pub(crate) async fn remove(&mut self, span: Span) -> Result {
        let mut rest = Some(span);
        while let Some(span) = rest.filter(|span| !span.is_empty()) {
            let Descent {
                mut path,
                leaf: mut number,
                rest: beyond,
            } = self.descend(&span, false, READ_AHEAD).await?;
            let cells = self.leaf(number)?;
            let removed: Vec<_> = cells
                .drain(within(cells, &span))
                .map(|(_, cell)| cell.entry())
                .collect();
            let mut is_empty = cells.is_empty();
            if !removed.is_empty() {
                self.changed.insert(number);
            }
            for entry in removed {
                self.free(entry);
            }
            while is_empty && let Some((parent, place)) = path.pop() {
                self.free(Some(number));
                let children = self.branch(parent)?;
                children.remove(place);
                is_empty = children.is_empty();
                number = parent;
            }
            if is_empty {
                self.pages.insert(ROOT, Page::Leaf(Vec::new()));
            }
            rest = beyond;
        }
        Ok(())
    }

    async fn descend(&mut self, span: &Span, reverse: bool, ahead: usize) -> Result<Descent> {
        loop {
            match self.try_descend(span, reverse, ahead) {
                Ok(descent) => return Ok(descent),
                Err(missing) => self.load(missing).await?,
            }
        }
    }

    /// Fails with the page that has to be read, and with up to `ahead` in all of those beside it in
    /// the span.
    fn try_descend(
        &self,
        span: &Span,
        reverse: bool,
        ahead: usize,
    ) -> std::result::Result<Descent, Vec<u64>> {
        let mut descent = Descent {
            path: Vec::new(),
            leaf: ROOT,
            rest: None,
        };
        while let Some(Page::Branch(children)) = self.pages.get(&descent.leaf) {
            let first = children[1..].partition_point(|(key, _)| key.as_bytes() <= &*span.from);
            let last = children[1..]
                .partition_point(|(key, _)| key.as_bytes() < &*span.to)
                .max(first);
            let place = if reverse { last } else { first };
            if !self.pages.contains_key(&children[place].1) {
                let count = ahead.min(last - first + 1);
                let near = if reverse {
                    &children[last + 1 - count..=last]
                } else {
                    &children[first..first + count]
                };
                return Err(near
                    .iter()
                    .map(|(_, child)| *child)
                    .filter(|child| !self.pages.contains_key(child))
                    .collect());
            }
            if first < last {
                descent.rest = Some(if reverse {
                    Span {
                        from: span.from.clone(),
                        to: children[last].0.clone().into(),
                    }
                } else {
                    Span {
                        from: children[first + 1].0.clone().into(),
                        to: span.to.clone(),
                    }
                });
            }
            descent.path.push((descent.leaf, place));
            descent.leaf = children[place].1;
        }
        Ok(descent)
    }

    async fn load(&mut self, numbers: Vec<u64>) -> Result {
        for (entry, number) in (self.fetch)(numbers.clone())
            .await?
            .into_iter()
            .zip(numbers)
        {
            let page = entry.and_then(|entry| postcard::from_bytes(&entry).ok());
            self.pages
                .insert(number, page.ok_or_else(|| damaged(number))?);
        }
        Ok(())
    }

    fn leaf(&mut self, number: u64) -> Result<&mut Vec<(String, Cell)>> {
        if let Some(Page::Leaf(cells)) = self.pages.get_mut(&number) {
            Ok(cells)
        } else {
            Err(damaged(number))
        }
    }

    /// A branch that is about to be changed.
    fn branch(&mut self, number: u64) -> Result<&mut Vec<(String, u64)>> {
        self.changed.insert(number);
        if let Some(Page::Branch(children)) = self.pages.get_mut(&number) {
            Ok(children)
        } else {
            Err(damaged(number))
        }
    }

    fn add(&mut self, page: Page) -> u64 {
        let number = self.number();
        self.pages.insert(number, page);
        self.changed.insert(number);
        number
    }

    fn put_apart(&mut self, value: String) -> Cell {
        let entry = self.number();
        let bytes = value.len();
        self.values.insert(entry, value);
        self.changed.insert(entry);
        Cell::Apart { entry, bytes }
    }

    fn free(&mut self, entry: Option<u64>) {
        if let Some(entry) = entry {
            self.pages.remove(&entry);
            self.values.remove(&entry);
            self.changed.insert(entry);
        }
    }
}

impl Page {
    /// If it is too large, takes off its upper half, and gives that with its lowest key.
    fn split(&mut self) -> Option<(String, Self)> {
        fn halve<T>(
            items: &mut Vec<(String, T)>,
            bytes: impl Fn(&T) -> usize,
        ) -> Option<(String, Vec<(String, T)>)> {
            let is_large = items
                .iter()
                .map(|(key, item)| key.len() + bytes(item))
                .sum::<usize>()
                > PAGE_BYTES;
            let upper = (is_large && items.len() >= 4).then(|| items.split_off(items.len() / 2))?;
            Some((upper[0].0.clone(), upper))
        }
        match self {
            Self::Leaf(cells) => halve(cells, |cell| {
                if cell.entry().is_some() {
                    16
                } else {
                    cell.len()
                }
            })
            .map(|(lowest, upper)| (lowest, Self::Leaf(upper))),
            Self::Branch(children) => {
                halve(children, |_| 8).map(|(lowest, upper)| (lowest, Self::Branch(upper)))
            }
        }
    }
}

impl Cell {
    fn len(&self) -> usize {
        match self {
            Self::Inline(value) => value.len(),
            Self::Apart { bytes, .. } => *bytes,
        }
    }

    fn entry(&self) -> Option<u64> {
        if let Self::Apart { entry, .. } = self {
            Some(*entry)
        } else {
            None
        }
    }
}

fn within(cells: &[(String, Cell)], span: &Span) -> std::ops::Range<usize> {
    let below = |bound: &[u8]| cells.partition_point(|(key, _)| key.as_bytes() < bound);
    below(&span.from)..below(&span.to)
}

fn damaged(entry: u64) -> TerminalError {
    refusal(format!(
        "the records are damaged: entry {entry} of their state cannot be read"
    ))
}

/// An error that trying again does not mend.
pub(crate) fn refusal(cause: String) -> TerminalError {
    TerminalError::new_with_code(422, cause)
}

#[cfg(test)]
mod tests;
