//! The static checks. One walk over the tree resolves each name, checks each type and writes the
//! operations to run, so what runs is what was checked.

mod body;
mod calls;
mod declarations;
mod expressions;
mod imports;
mod names;
mod paths;
mod startup;
mod statements;

use std::collections::{HashMap, HashSet};

use crate::code::{Op, Program};
use crate::diagnostic::{Report, Span};
use crate::environment::Environment;
use crate::graph::Graph;
use crate::limits::Deadline;
use crate::limits::Limit;
use crate::syntax::Item;
use crate::types::{FunctionId, ProtoId, Symbol};
use crate::values::heap::Heap;
use crate::values::{Meter, World};

pub(crate) struct Checker<'a> {
    pub program: Program,
    pub world: World,
    pub report: &'a mut Report,
    environment: &'a Environment,
    deadline: Deadline,
    /// How many statements and expressions have been checked.
    visited: u32,
    /// A limit was passed, and nothing more is checked.
    stopped: bool,
    prototypes: HashMap<String, ProtoId>,
    functions: HashMap<&'a str, FunctionId>,
    globals: HashMap<&'a str, u32>,
    symbols: HashMap<&'a str, Symbol>,
    /// The built-in or host type that each imported alias stands for, or `None` if the import was
    /// refused.
    aliases: HashMap<&'a str, Option<&'a str>>,
    /// The names under which host functions are registered, such as `Accounts` for
    /// `Accounts.Balance`.
    host_types: HashSet<&'a str>,
    body: body::Body<'a>,
}

/// Checks the items of each file. The program may be run only if the report stays clean.
pub(crate) fn check<'a>(
    files: &'a [Vec<Item>],
    environment: &'a Environment,
    deadline: Deadline,
    report: &'a mut Report,
) -> Checker<'a> {
    let world = World {
        heap: Heap::new(environment.limits.memory_bytes),
        graph: Graph::default(),
        meter: Meter::new(environment.limits.steps, deadline.clone()),
    };
    let mut checker = Checker {
        program: Program::default(),
        world,
        report,
        environment,
        deadline,
        visited: 0,
        stopped: false,
        prototypes: HashMap::new(),
        functions: HashMap::new(),
        globals: HashMap::new(),
        symbols: HashMap::new(),
        aliases: HashMap::new(),
        host_types: environment
            .hosts
            .keys()
            .filter_map(|name| Some(name.rsplit_once('.')?.0))
            .collect(),
        body: body::Body::default(),
    };
    let outline = checker.declare(files);
    checker.define(&outline);
    checker.body = body::Body::default();
    checker
}

impl Checker<'_> {
    /// Whether to give up. Checking is quick, but source can be written so that it is not.
    fn must_stop(&mut self, span: Span) -> bool {
        self.visited = self.visited.wrapping_add(1);
        if self.visited.is_multiple_of(64) && self.deadline.has_passed() {
            self.stop(span, Limit::Time);
        } else if self.program.code.len() * size_of::<Op>() > self.world.heap.limit() {
            self.stop(span, Limit::Memory);
        }
        self.stopped
    }

    fn stop(&mut self, span: Span, limit: Limit) {
        if !std::mem::replace(&mut self.stopped, true) {
            self.report
                .error(span, format!("loading passed the limit on {limit}"));
            self.report.incomplete = true;
        }
    }

    fn error(&mut self, span: Span, message: impl Into<String>) {
        self.advise(span, message, None::<String>);
    }

    fn advise(&mut self, span: Span, message: impl Into<String>, help: Option<impl Into<String>>) {
        if !self.stopped {
            self.report.advise(span, message, help);
        }
    }

    /// Reports a name that is not found, unless an earlier error may have hidden its declaration.
    pub(crate) fn not_found(&mut self, span: Span, message: String, help: Option<String>) {
        if !self.report.incomplete && !self.body.incomplete {
            self.advise(span, message, help);
        }
    }
}
