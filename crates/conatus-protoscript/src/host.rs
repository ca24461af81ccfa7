//! Rust functions that scripts can call: their only way to reach the outside.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A type that a host function can take or return.
///
/// Values cross as JSON, so a type of your own only has to say which ProtoScript type it looks
/// like:
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Account { owner: String, frozen: bool }
///
/// impl conatus_protoscript::HostValue for Account {
///     const TYPE: &'static str = "JsonObject";
/// }
/// ```
pub trait HostValue: Serialize + DeserializeOwned {
    /// The name of a built-in ProtoScript type.
    const TYPE: &'static str;
}

/// The full name of a prototype or function, as a host function gets it: the first parameter of an
/// annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target(pub String);

macro_rules! host_values {
    ($($rust:ty => $script:literal),*) => {$(
        impl HostValue for $rust {
            const TYPE: &'static str = $script;
        }
    )*};
}

host_values!(
    () => "void", bool => "bool", i32 => "int", i64 => "long", f32 => "float", f64 => "double", Decimal => "decimal",
    String => "string", Map<String, Value> => "JsonObject", Value => "JsonValue", Target => "Prototype"
);

impl<T: HostValue> HostValue for Vec<T> {
    const TYPE: &'static str = "JsonArray";
}

/// Any script value may be null. Only a parameter of this type accepts that.
impl<T: HostValue> HostValue for Option<T> {
    const TYPE: &'static str = T::TYPE;
}

/// A closure that [`Loader::function`](crate::Loader::function) accepts: it takes up to eight
/// [`HostValue`]s, and returns a `Result` of one, with any error that can be displayed.
pub trait HostFunction<Arguments>: Send + Sync + 'static {
    #[doc(hidden)]
    fn signature() -> (Vec<&'static str>, &'static str);
    #[doc(hidden)]
    fn invoke(&self, arguments: Vec<Value>) -> Result<Value, String>;
}

macro_rules! host_function {
    ($($parameter:ident)*) => {
        impl<Function, R, Error, $($parameter),*> HostFunction<($($parameter,)*)> for Function
        where
            Function: Fn($($parameter),*) -> Result<R, Error> + Send + Sync + 'static,
            R: HostValue,
            Error: Display,
            $($parameter: HostValue,)*
        {
            fn signature() -> (Vec<&'static str>, &'static str) {
                (vec![$($parameter::TYPE),*], R::TYPE)
            }

            fn invoke(&self, arguments: Vec<Value>) -> Result<Value, String> {
                let _arguments = &mut arguments.into_iter();
                let result = self($(next::<$parameter>(_arguments)?),*).map_err(|error| error.to_string())?;
                serde_json::to_value(result).map_err(|error| error.to_string())
            }
        }
    };
}

host_function!();
host_function!(A);
host_function!(A B);
host_function!(A B C);
host_function!(A B C D);
host_function!(A B C D E);
host_function!(A B C D E F);
host_function!(A B C D E F G);
host_function!(A B C D E F G H);

fn next<T: HostValue>(arguments: &mut impl Iterator<Item = Value>) -> Result<T, String> {
    serde_json::from_value(arguments.next().unwrap_or_default())
        .map_err(|error| format!("the host function cannot take this argument: {error}"))
}

/// A host function with its Rust types erased.
#[derive(Clone)]
pub(crate) struct Host {
    pub parameters: Vec<&'static str>,
    pub returns: &'static str,
    run: Arc<dyn Fn(Vec<Value>) -> Result<Value, String> + Send + Sync>,
}

impl Host {
    pub(crate) fn new<A, F: HostFunction<A>>(function: F) -> Self {
        let (parameters, returns) = F::signature();
        Self {
            parameters,
            returns,
            run: Arc::new(move |arguments| function.invoke(arguments)),
        }
    }

    pub(crate) fn call(&self, arguments: Vec<Value>) -> Result<Value, String> {
        catch_unwind(AssertUnwindSafe(|| (self.run)(arguments)))
            .unwrap_or_else(|_| Err("the host function panicked".into()))
    }
}
