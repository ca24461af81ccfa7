//! Expressions in [CEL](https://cel.dev), over JSON. It knows nothing of where they are written or
//! what they decide.

mod checking;
mod syntax;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions};
use serde_json::Value;

pub(crate) use self::checking::Kind;
use self::checking::{Field, Reads};

/// The steps that the loops of one evaluation may take together. Loops within loops could otherwise
/// take hours.
const MOST_ITERATIONS: u64 = 100_000;

static LANGUAGE: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut language = Env::stdlib();
    if let Err(error) = language.add_extension(cel::extensions::strings) {
        tracing::error!(%error, "CEL's string functions are missing");
    }
    language.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(language)
});

/// An expression whose syntax and names have been checked.
pub(crate) struct Expression {
    tree: IdedExpr,
    reads: Reads,
}

/// What an expression is to give.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// True or false.
    Condition,
    /// Text or a number.
    Label,
}

/// What is wrong with the text of an expression.
pub(crate) struct Mistake {
    /// Where it is, in bytes from the start.
    pub(crate) offset: usize,
    pub(crate) message: String,
    pub(crate) help: String,
}

impl Mistake {
    fn new(offset: usize, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            offset,
            message: message.into(),
            help: help.into(),
        }
    }
}

impl Expression {
    /// Reads `text`, which may use `variables`.
    pub(crate) fn new(
        text: &str,
        purpose: Purpose,
        variables: &[(&str, Kind)],
    ) -> Result<Self, Mistake> {
        let (tree, places) = syntax::parse(text)?;
        let reads = checking::check(&tree, &places, purpose, variables)?;
        Ok(Self { tree, reads })
    }

    /// The variables that it reads.
    pub(crate) fn variables(&self) -> &[String] {
        &self.reads.variables
    }

    /// The uses of a variable's fields, in the order of the text.
    pub(crate) fn fields_of(&self, variable: &str) -> impl Iterator<Item = &Field> {
        let fields = self.reads.fields.iter();
        fields.filter(move |field| field.variable == variable)
    }

    /// Evaluates a condition. `value_of` is asked only for the variables that it reads.
    pub(crate) fn holds(
        &self,
        value_of: impl Fn(&str) -> Result<Value, String>,
    ) -> Result<bool, String> {
        match self.evaluate(value_of)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!(
                "it gave {}, and not true or false",
                describe(&other)
            )),
        }
    }

    /// Evaluates a label. `value_of` is asked only for the variables that it reads.
    pub(crate) fn label(
        &self,
        value_of: impl Fn(&str) -> Result<Value, String>,
    ) -> Result<String, String> {
        Ok(match self.text_or_number(value_of)? {
            Value::String(text) => text,
            // 7 and 7.0 are one label.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().unwrap_or_default().to_string()
            }
            number => number.to_string(),
        })
    }

    /// Evaluates a label, and keeps its type.
    pub(crate) fn text_or_number(
        &self,
        value_of: impl Fn(&str) -> Result<Value, String>,
    ) -> Result<Value, String> {
        match self.evaluate(value_of)? {
            cel::Value::String(text) => Ok(Arc::unwrap_or_clone(text).into()),
            cel::Value::Int(number) => Ok(number.into()),
            cel::Value::UInt(number) => Ok(number.into()),
            cel::Value::Float(number) => Ok(number.into()),
            other => Err(format!(
                "it gave {}, and not text or a number",
                describe(&other)
            )),
        }
    }

    fn evaluate(
        &self,
        value_of: impl Fn(&str) -> Result<Value, String>,
    ) -> Result<cel::Value, String> {
        let mut context = Context::with_env(LANGUAGE.clone());
        for name in &self.reads.variables {
            context.add_variable_as_val(name, from_json(value_of(name)?));
        }
        context.resolve(&self.tree).map_err(|error| explain(&error))
    }
}

/// Whole numbers become CEL's `int`. Its own conversion makes them `uint`, to which `1` cannot be
/// added.
fn from_json(value: Value) -> Box<dyn Val> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(value)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Box::new(CelInt::from(whole)),
            (None, Some(large)) => Box::new(CelUInt::from(large)),
            (None, None) => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text)),
        Value::Array(items) => Box::new(CelList::from(
            items.into_iter().map(from_json).collect::<Vec<_>>(),
        )),
        Value::Object(fields) => {
            let fields = fields
                .into_iter()
                .map(|(name, value)| (CelMapKey::from(name), from_json(value)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}

/// The library's messages print whole values, which may be large or secret. These name only their
/// types.
fn explain(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(name) => format!("there is no field `{name}`"),
        ExecutionError::ValuesNotComparable(left, right) => {
            format!(
                "{} cannot be compared with {}",
                describe(left),
                describe(right)
            )
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!(
                "`{operator}` does not take {} and {}",
                describe(left),
                describe(right)
            )
        }
        ExecutionError::UnsupportedIndex(index, within) => {
            format!(
                "{} cannot be looked up in {}",
                describe(index),
                describe(within)
            )
        }
        ExecutionError::UnsupportedKeyType(value) => {
            format!("{} cannot name a field", describe(value))
        }
        ExecutionError::UnsupportedTargetType { target }
        | ExecutionError::NotSupportedAsMethod { target, .. } => {
            format!("a function does not take {}", describe(target))
        }
        other => other.to_string(),
    }
}

fn describe(value: &cel::Value) -> &'static str {
    match value {
        cel::Value::Null => "null",
        cel::Value::Bool(_) => "true or false",
        cel::Value::Int(_) | cel::Value::UInt(_) => "a whole number",
        cel::Value::Float(_) => "a decimal number",
        cel::Value::String(_) => "text",
        cel::Value::List(_) => "a list",
        cel::Value::Map(_) => "an object",
        _ => "a value of another type",
    }
}
