//! Binds the manifest's exports to functions, and their arguments to parameters.

use serde_json::{Map, Value as Json};

use crate::check::Checker;
use crate::code::Function;
use crate::diagnostic::{Report, Span};
use crate::manifest::Entry;
use crate::syntax::Name;
use crate::types::{FunctionId, NAMES, ProtoId, Type};
use crate::values::{Fault, Outcome, Value, World, excerpt, fail};

const TOOL_TYPES: &str = "a tool takes and returns string, int, long, float, double, decimal, bool, JsonObject or JsonArray";

pub(crate) struct Export {
    pub entry: Entry,
    pub this: Option<ProtoId>,
    /// The function that gives the signature.
    pub function: FunctionId,
    /// The function to run. For a method it dispatches, since `InsertTypeOf` can bring the
    /// prototype another version.
    pub caller: FunctionId,
}

impl Export {
    pub(crate) fn bind(entry: Entry, checker: &mut Checker<'_>) -> Option<Self> {
        let Entry {
            prototype, method, ..
        } = &entry;
        let this = prototype
            .as_ref()
            .and_then(|name| checker.prototype(&name.text));
        if let (Some(name), None) = (prototype, this) {
            let help = checker.suggest_prototype(&name.text);
            checker.not_found(
                name.span,
                format!("unknown prototype `{}`", name.text),
                help,
            );
            return None;
        }
        let found = this.map_or_else(
            || checker.global_function(&method.text),
            |id| checker.method(id, &method.text),
        );
        let Some(function) = found else {
            let message = match prototype {
                Some(owner) => format!("`{}` has no method `{}`", owner.text, method.text),
                None => format!("there is no global function `{}`", method.text),
            };
            checker.not_found(
                method.span,
                message,
                checker.suggest_function(this, &method.text),
            );
            return None;
        };
        let signature = checker.program.function(function);
        match signature
            .parameters
            .iter()
            .chain([&signature.returns])
            .find(|ty| ty.schema_name().is_none())
        {
            None => check_against(&entry, signature, checker.report),
            Some(Type::Unknown) => {}
            Some(&ty) => {
                let message = format!(
                    "`{}` has `{}` in its signature",
                    signature.name,
                    checker.world.graph.type_name(ty)
                );
                checker
                    .report
                    .advise(method.span, message, Some(TOOL_TYPES));
            }
        }
        let caller = this.map_or(function, |owner| {
            checker.dispatcher(owner, function, method.span)
        });
        Some(Self {
            entry,
            this,
            function,
            caller,
        })
    }

    /// `this`, if there is one, and then the arguments in the order of the parameters.
    pub(crate) fn arguments(
        &self,
        function: &Function,
        given: &Json,
        world: &mut World,
    ) -> Outcome<Vec<Value>> {
        let none = Map::new();
        let Some(given) = given.as_object().or(given.is_null().then_some(&none)) else {
            return fail("the arguments must be an object");
        };
        let mut values = Vec::with_capacity(function.parameters.len() + 1);
        if let Some(this) = self.this {
            values.push(Value::Node(this));
        }
        let mut problems = Vec::new();
        for (name, &ty) in function.parameter_names.iter().zip(&function.parameters) {
            match given.get(name).map(|argument| world.import(argument, ty)) {
                Some(Ok(value)) => values.push(value),
                Some(Err(fault)) if matches!(*fault, Fault::Limit(_)) => return Err(fault),
                Some(Err(fault)) => problems.push(format!("`{name}`: {fault}")),
                None => problems.push(format!("`{name}` is missing")),
            }
        }
        if !problems.is_empty() || given.len() > function.parameters.len() {
            let unknown = given
                .keys()
                .filter(|key| !function.parameter_names.contains(key));
            problems.extend(
                unknown
                    .take(10)
                    .map(|key| format!("{} is not a parameter", excerpt(key))),
            );
            return fail(problems.join("; "));
        }
        Ok(values)
    }
}

/// Checks what the manifest says of a function's parameters and result.
fn check_against(entry: &Entry, function: &Function, report: &mut Report) {
    let names = || function.parameter_names.iter().map(String::as_str);
    let (span, listed) = entry
        .parameters
        .as_ref()
        .map_or((Span::default(), &[][..]), |(span, listed)| (*span, listed));
    let described = entry.descriptions.iter().map(|(name, _)| (name, &None));
    for (name, written) in described.chain(listed.iter().map(|(name, ty)| (name, ty))) {
        match names().position(|known| known == name.text) {
            Some(at) => check_type(written.as_ref(), function.parameters[at], report),
            None => {
                let message = format!("`{}` has no parameter `{}`", function.name, name.text);
                report.advise(name.span, message, report.suggest(&name.text, names()));
            }
        }
    }
    let is_listed_once =
        |known: &str| listed.iter().filter(|(name, _)| name.text == known).count() == 1;
    if let Some(name) = names().find(|known| entry.parameters.is_some() && !is_listed_once(known)) {
        report.error(span, format!("`parameters` must list `{name}` once"));
    }
    check_type(entry.returns.as_ref(), function.returns, report);
}

/// The manifest may give a type's ProtoScript name or its JSON Schema name, in any letter case.
fn check_type(written: Option<&Name>, ty: Type, report: &mut Report) {
    let Some(written) = written else { return };
    let own = NAMES
        .iter()
        .filter(|(_, named)| *named == ty)
        .map(|(name, _)| *name);
    let mut spellings = own
        .chain(ty.schema_name())
        .chain(ty.is_number().then_some("number"));
    if !spellings.any(|name| name.eq_ignore_ascii_case(written.text.trim())) {
        report.error(
            written.span,
            format!(
                "the function has `{}` here, not `{}`",
                ty.name(),
                written.text
            ),
        );
    }
}
