//! Says what is wrong with a value, field by field, in words that a model can act on. No message
//! repeats a value, which may be long or secret.

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{ValidationError, Validator};
use serde::Serialize;
use serde_json::{Value, json};

use crate::tool::names::quoted;
use crate::tool::{ErrorCode, ToolError};

const MOST_PROBLEMS: usize = 100;

#[derive(Serialize)]
pub(super) struct FieldProblem {
    field: String,
    problem: &'static str,
    message: String,
    #[serde(flatten)]
    facts: Value,
}

impl FieldProblem {
    pub(super) fn unknown(field: String, meant: Option<&str>) -> Self {
        let hint = meant
            .map(|name| format!(" (did you mean `{name}`?)"))
            .unwrap_or_default();
        Self {
            field,
            problem: "unknown_field",
            message: format!("is not a known field{hint}"),
            facts: json!({}),
        }
    }

    pub(super) fn rounded(field: String) -> Self {
        let facts = json!({"expected": "integer", "actual": "number"});
        Self {
            field,
            problem: "invalid_type",
            message: "is too large to be read as an exact integer".into(),
            facts,
        }
    }

    /// Whether the list has room for another.
    pub(super) fn fits(problems: &[Self]) -> bool {
        problems.len() < MOST_PROBLEMS
    }
}

pub(super) fn into_error(code: ErrorCode, opening: &str, problems: Vec<FieldProblem>) -> ToolError {
    let sentence = |problem: &FieldProblem| match problem.field.as_str() {
        "" => format!("the value {}", problem.message),
        field => format!("{} {}", quoted(field), problem.message),
    };
    let sentences: Vec<_> = problems.iter().map(sentence).collect();
    ToolError::new(code, format!("{opening}: {}", sentences.join("; ")))
        .detail("problems", json!(problems))
}

pub(super) fn gather(validator: &Validator, value: &Value, problems: &mut Vec<FieldProblem>) {
    for error in validator.iter_errors(value).take(MOST_PROBLEMS) {
        describe(&error, problems);
    }
}

fn describe(error: &ValidationError<'_>, problems: &mut Vec<FieldProblem>) {
    let mut add = |field: String, problem, message, facts| {
        if FieldProblem::fits(problems)
            && !problems
                .iter()
                .any(|known| known.field == field && known.problem == problem)
        {
            problems.push(FieldProblem {
                field,
                problem,
                message,
                facts,
            });
        }
    };
    let here = field_of(error);
    let below = |name: &str| {
        if here.is_empty() {
            name.to_owned()
        } else {
            format!("{here}.{name}")
        }
    };
    match error.kind() {
        Kind::Required { property } => {
            add(
                below(property.as_str().unwrap_or_default()),
                "required_missing",
                "is required".into(),
                json!({}),
            );
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            for name in unexpected {
                add(
                    below(name),
                    "unknown_field",
                    "is not a known field".into(),
                    json!({}),
                );
            }
        }
        Kind::Format { format: expected } | Kind::Pattern { pattern: expected } => {
            let keyword = error.kind().keyword();
            let actual = type_name(error.instance());
            let message = format!("must have the {keyword} {expected}");
            add(
                here,
                "invalid_format",
                message,
                json!({"expected": expected, "actual": actual}),
            );
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let mut meant = context
                .iter()
                .filter(|branch| !branch.iter().any(|fault| rules_out(fault, error)));
            if let Some(first) = meant.next() {
                let closest = meant.fold(first, |best, branch| {
                    if branch.len() < best.len() {
                        branch
                    } else {
                        best
                    }
                });
                for fault in closest {
                    describe(fault, problems);
                }
                return;
            }
            let faults: Vec<_> = context
                .iter()
                .flatten()
                .filter(|fault| rules_out(fault, error))
                .collect();
            match faults
                .iter()
                .find(|fault| fault.instance_path() != error.instance_path())
            {
                Some(tag) => {
                    let tags = faults
                        .iter()
                        .filter(|fault| fault.instance_path() == tag.instance_path());
                    let candidates =
                        json!(tags.flat_map(|fault| allowed(fault)).collect::<Vec<_>>());
                    let message = format!("must be one of {candidates}");
                    add(
                        field_of(tag),
                        "discriminator_mismatch",
                        message,
                        json!({"candidates": candidates}),
                    );
                }
                None => {
                    let (problem, message, facts) = mismatch(&faults, error.instance());
                    add(here, problem, message, facts);
                }
            }
        }
        Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => {
            let (problem, message, facts) = mismatch(&[error], error.instance());
            add(here, problem, message, facts);
        }
        other => {
            let message = format!("is invalid: {}", error.masked_with("it"));
            add(
                here,
                "constraint_violated",
                message,
                json!({"keyword": other.keyword()}),
            );
        }
    }
}

/// Whether a fault shows that the value was not meant for a branch of `choice`: it has another
/// type, value or tag.
fn rules_out(fault: &ValidationError<'_>, choice: &ValidationError<'_>) -> bool {
    let depth = fault
        .instance_path()
        .segments()
        .count()
        .saturating_sub(choice.instance_path().segments().count());
    match fault.kind() {
        Kind::Type { .. } => depth == 0,
        Kind::Constant { .. } | Kind::Enum { .. } => {
            depth == 0 || (depth == 1 && allowed(fault).len() == 1)
        }
        _ => false,
    }
}

/// Describes a value that has none of the values, or else none of the types, that the faults ask
/// for.
fn mismatch(faults: &[&ValidationError<'_>], value: &Value) -> (&'static str, String, Value) {
    let values: Vec<_> = faults.iter().flat_map(|fault| allowed(fault)).collect();
    if !values.is_empty() {
        return (
            "invalid_enum_value",
            format!("must be one of {}", json!(values)),
            json!({"allowed": values}),
        );
    }
    let mut types = Vec::new();
    for fault in faults {
        match fault.kind() {
            Kind::Type {
                kind: TypeKind::Single(one),
            } => types.push(one.to_string()),
            Kind::Type {
                kind: TypeKind::Multiple(many),
            } => types.extend(many.iter().map(|one| one.to_string())),
            _ => {}
        }
    }
    types.dedup();
    let expected = types.join(" or ");
    let actual = type_name(value);
    (
        "invalid_type",
        format!("must be of type {expected}, not {actual}"),
        json!({"expected": expected, "actual": actual}),
    )
}

fn allowed<'a>(fault: &'a ValidationError<'_>) -> &'a [Value] {
    match fault.kind() {
        Kind::Constant { expected_value } => std::slice::from_ref(&**expected_value),
        Kind::Enum { options } => options.as_array().map_or(&[], Vec::as_slice),
        _ => &[],
    }
}

fn field_of(error: &ValidationError<'_>) -> String {
    error
        .instance_path()
        .segments()
        .map(|segment| segment.to_string())
        .collect::<Vec<_>>()
        .join(".")
}

pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
