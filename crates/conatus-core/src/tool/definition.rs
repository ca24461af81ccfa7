//! What a tool is: a contract and a function.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::policy::duration;
use super::schema::{self, InputSchema};
use super::secrets::{Concealer, spellings};
use super::verify::Verification;
use super::{
    BoxError, Condition, Effect, ErrorCode, Invocation, Origin, Policies, Program, Secret,
    ToolError, names,
};
use crate::digest::digest;

pub(super) type ToolFunction =
    Arc<dyn Fn(Invocation) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync>;

type Validator = Arc<dyn Fn(&Value) -> Result<(), ToolError> + Send + Sync>;

/// What a call runs.
#[derive(Clone)]
pub(super) enum Body {
    Function(ToolFunction),
    Program(Arc<Program>),
}

/// What is done with a call that has passed the gate.
#[derive(Clone)]
pub(crate) enum ToolKind {
    /// Its body runs.
    Run,
    /// It waits for a turn of the assistant with this name.
    Delegate(String),
    /// It waits for a person's answer.
    Question,
}

/// A function that agents and models can call, with its contract. Clones share it.
///
/// ```
/// use conatus_core::tool::{BoxError, Effect, Tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Read {
///     /// The name of the runbook.
///     name: String,
/// }
///
/// async fn read(args: Read) -> Result<String, BoxError> {
///     let number: u32 = args.name.parse()?;
///     Ok(tokio::fs::read_to_string(format!("runbooks/{number}.md")).await?)
/// }
///
/// let tool = Tool::new("runbook", "Read a runbook.", read).effect(Effect::Pure);
/// assert_eq!(tool.input_schema()["required"][0], "name");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool(pub(super) Arc<ToolDefinition>);

#[derive(Clone)]
pub(super) struct ToolDefinition {
    pub(super) name: Arc<str>,
    pub(super) version: Arc<str>,
    pub(super) description: Arc<str>,
    pub(super) input: Arc<InputSchema>,
    pub(super) body: Body,
    kind: ToolKind,
    /// A digest, since what it was made from may hold a credential.
    pub(super) identity: Option<String>,
    /// The tool's own credentials, which leave its results however short they are.
    pub(super) concealed: Vec<String>,
    /// Keeps them out of other tools' results.
    secrets: Vec<Secret>,
    output: Option<Value>,
    effect: Effect,
    is_lasting: bool,
    pub(super) fills_defaults: bool,
    validators: Vec<Validator>,
    /// The outer `None` leaves it to the effect level.
    approval: Option<Option<ApprovalRule>>,
    ask_when: Option<Condition>,
    deny_when: Option<Condition>,
    pub(super) verification: Option<Verification>,
    policies: Policies,
    redacted: Vec<String>,
    instructions: Option<Arc<str>>,
    metadata: BTreeMap<String, String>,
}

/// Who must agree before a call runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRule {
    /// The people who may decide. Empty means anyone with access to the approvals.
    pub approvers: Vec<String>,
    /// How long a request stays open: 7 days by default.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub expires: Duration,
}

static ANYONE: ApprovalRule = ApprovalRule {
    approvers: Vec::new(),
    expires: Duration::from_secs(7 * 24 * 60 * 60),
};

impl Default for ApprovalRule {
    fn default() -> Self {
        ANYONE.clone()
    }
}

impl Tool {
    /// A tool from an async function. The schema and the arguments' descriptions come from the type
    /// `A`.
    ///
    /// The function may fail with any error, a [`BoxError`] or a string. A [`ToolError`] keeps its
    /// code.
    pub fn new<A, R, E, Fut>(
        name: &str,
        description: &str,
        function: impl Fn(A) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize + 'static,
        E: Into<BoxError> + 'static,
        Fut: Future<Output = Result<R, E>> + Send + 'static,
    {
        Self::with_invocation(name, description, move |arguments, _| function(arguments))
    }

    /// Like [`new`](Self::new), for a function that also wants the caller's name, the idempotency
    /// key or the deadline.
    pub fn with_invocation<A, R, E, Fut>(
        name: &str,
        description: &str,
        function: impl Fn(A, Invocation) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize + 'static,
        E: Into<BoxError> + 'static,
        Fut: Future<Output = Result<R, E>> + Send + 'static,
    {
        let (schema, is_unit) = schema::of::<A>();
        let handler = move |call: Invocation| match A::deserialize(if is_unit {
            &Value::Null
        } else {
            &call.arguments
        }) {
            Ok(arguments) => function(arguments, call).map(into_json).boxed(),
            Err(error) => std::future::ready(Err(ToolError::invalid(format!(
                "invalid arguments: {error}"
            ))))
            .boxed(),
        };
        Self::assemble(name, description, schema, Body::Function(Arc::new(handler)))
    }

    /// A tool from a function that blocks or computes for long. It runs on a thread of its own, so
    /// the timeout ends the call on time, although nothing can stop the function itself.
    pub fn blocking<A, R, E>(
        name: &str,
        description: &str,
        function: impl Fn(A) -> Result<R, E> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + 'static,
        E: Into<BoxError> + 'static,
    {
        let function = Arc::new(function);
        Self::new(name, description, move |arguments: A| {
            let function = function.clone();
            tokio::task::spawn_blocking(move || into_json(function(arguments))).map(|joined| {
                joined.unwrap_or_else(|error| match error.try_into_panic() {
                    Ok(panic) => Err(ToolError::panicked("the tool", &*panic)),
                    Err(_) => Err(ToolError::cancelled()),
                })
            })
        })
    }

    /// A tool whose JSON Schema is known only at run time.
    pub fn dynamic<Fut>(
        name: &str,
        description: &str,
        schema: Value,
        function: impl Fn(Invocation) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        Self::assemble(
            name,
            description,
            schema,
            Body::Function(Arc::new(move |call| function(call).boxed())),
        )
    }

    /// A tool that its caller carries out in some other way, as a turn does a delegation. Calls to
    /// it are validated and authorized like any other, and running one fails.
    pub fn declared(name: &str, description: &str, schema: Value) -> Self {
        Self::dynamic(name, description, schema, |call| async move {
            Err(ToolError::new(
                ErrorCode::NotImplemented,
                format!("`{}` cannot be run from here", call.tool),
            ))
        })
    }

    /// A tool that starts a [`Program`] for each call. It [fills defaults](Self::fill_defaults).
    pub fn program(name: &str, description: &str, schema: Value, program: Program) -> Self {
        let secrets = program.secrets().to_vec();
        let tool = Self::assemble(name, description, schema, Body::Program(Arc::new(program)));
        secrets
            .into_iter()
            .fold(tool.fill_defaults(), Self::conceal)
    }

    fn assemble(name: &str, description: &str, schema: Value, body: Body) -> Self {
        Self(Arc::new(ToolDefinition {
            name: name.into(),
            version: "1.0.0".into(),
            description: description.into(),
            input: Arc::new(InputSchema::new(schema)),
            body,
            kind: ToolKind::Run,
            identity: None,
            concealed: Vec::new(),
            secrets: Vec::new(),
            output: None,
            effect: Effect::default(),
            is_lasting: false,
            fills_defaults: false,
            validators: Vec::new(),
            approval: None,
            ask_when: None,
            deny_when: None,
            verification: None,
            policies: Policies::default(),
            redacted: Vec::new(),
            instructions: None,
            metadata: BTreeMap::new(),
        }))
    }

    pub(super) fn edit(mut self, change: impl FnOnce(&mut ToolDefinition)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Marks its results as instructions that the model goes on needing, as a skill's are. They are
    /// never set aside, and the latest for each set of arguments stays beside every summary.
    pub fn lasting(self) -> Self {
        self.edit(|tool| tool.is_lasting = true)
    }

    /// Whether its results are [lasting](Self::lasting).
    pub fn is_lasting(&self) -> bool {
        self.0.is_lasting
    }

    /// Gives each parameter that a call leaves out the `default` in its schema, before any
    /// condition or person sees the call.
    pub fn fill_defaults(self) -> Self {
        self.edit(|tool| tool.fills_defaults = true)
    }

    /// Adds a check of the arguments that the schema cannot express. A call that fails it is
    /// refused before anyone is asked to approve it.
    pub fn validate(
        self,
        check: impl Fn(&Value) -> Result<(), ToolError> + Send + Sync + 'static,
    ) -> Self {
        self.edit(|tool| tool.validators.push(Arc::new(check)))
    }

    /// Checks arguments that fit the schema.
    pub(super) fn accepts(&self, arguments: &Value) -> Result<(), ToolError> {
        if let Body::Program(program) = &self.0.body {
            program.words_for(self.input_schema(), arguments)?;
        }
        self.0.validators.iter().try_for_each(|check| {
            catch_unwind(AssertUnwindSafe(|| check(arguments)))
                .unwrap_or_else(|panic| Err(ToolError::panicked("the tool's check", &*panic)))
        })
    }

    /// Sets the effect level. The default, [`Effect::Write`], is unsafe to repeat.
    pub fn effect(self, effect: Effect) -> Self {
        self.edit(|tool| tool.effect = effect)
    }

    /// Requires approval under a rule, or with `None` requires none, whatever the effect level.
    pub fn approval(self, rule: impl Into<Option<ApprovalRule>>) -> Self {
        self.edit(|tool| tool.approval = Some(rule.into()))
    }

    /// Requires approval for the calls of which `condition` holds, and for no others. Who may give
    /// it is up to the [rule](Self::approval), which is anyone unless set.
    pub fn ask_when(self, condition: Condition) -> Self {
        self.edit(|tool| {
            tool.approval = Some(Some(tool.approval.take().flatten().unwrap_or_default()));
            tool.ask_when = Some(condition);
        })
    }

    /// Denies the calls of which `condition` holds. No person is asked, and none can allow them.
    pub fn deny_when(self, condition: Condition) -> Self {
        self.edit(|tool| tool.deny_when = Some(condition))
    }

    /// Limits each attempt, in place of the toolbox's timeout.
    pub fn timeout(self, limit: Duration) -> Self {
        self.edit(|tool| tool.policies.timeout = Some(limit))
    }

    /// Sets the policies that `policies` names, and keeps the others.
    pub fn policies(self, policies: Policies) -> Self {
        self.edit(|tool| tool.policies = policies.or(&tool.policies))
    }

    /// Sets the version, `1.0.0` by default: a SemVer version or a label.
    pub fn version(self, version: &str) -> Self {
        self.edit(|tool| tool.version = version.into())
    }

    /// Says what carries out its calls where the contract does not show that, such as a server's
    /// address or a script's text. An approval lapses when this changes.
    pub fn identity(self, identity: impl AsRef<[u8]>) -> Self {
        self.edit(|tool| tool.identity = Some(digest(identity, 16)))
    }

    pub(crate) fn of_kind(self, kind: ToolKind) -> Self {
        self.edit(|tool| tool.kind = kind)
    }

    pub(crate) fn kind(&self) -> &ToolKind {
        &self.0.kind
    }

    /// Checks every result against a JSON Schema.
    pub fn output_schema(self, schema: Value) -> Self {
        self.edit(|tool| tool.output = Some(schema))
    }

    /// Marks a field of the arguments or the result, such as `card.number`, for
    /// [`redact`](super::redact).
    pub fn redact(self, path: impl Into<String>) -> Self {
        self.edit(|tool| tool.redacted.push(path.into()))
    }

    /// Names a credential that the tool holds. It is removed from every result and error before
    /// anyone sees them, and as a [`Secret`] from those of all other tools.
    pub fn conceal(self, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        self.edit(|tool| {
            tool.concealed.extend(spellings(&secret));
            tool.secrets.push(Secret::new(&secret));
        })
    }

    /// Sets text that follows the instructions of an assistant which has the tool, such as how to
    /// use a family of tools together. Tools with the same text add it once.
    pub fn instructions(self, text: impl Into<Arc<str>>) -> Self {
        self.edit(|tool| tool.instructions = Some(text.into()))
    }

    pub(crate) fn instruction_text(&self) -> Option<&str> {
        self.0.instructions.as_deref()
    }

    /// Attaches a fact for catalogs and events, such as the file that a script came from.
    pub fn meta(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.edit(|tool| tool.metadata.extend([(key.into(), value.into())]))
    }

    /// The full name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name that models use: at most 64 letters, digits, `_` and `-`. It depends on the full
    /// name alone.
    pub fn model_name(&self) -> String {
        names::for_model(self.name())
    }

    /// What the tool does.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Where the tool lives, going by its name.
    pub fn origin(&self) -> Origin<'_> {
        Origin::of(self.name())
    }

    /// The version.
    pub fn version_label(&self) -> &str {
        &self.0.version
    }

    /// The effect level.
    pub fn effect_level(&self) -> Effect {
        self.0.effect
    }

    /// The approval that its calls need, if any do. That is each of them, unless it has an
    /// [`ask_condition`](Self::ask_condition).
    pub fn approval_rule(&self) -> Option<&ApprovalRule> {
        match &self.0.approval {
            Some(chosen) => chosen.as_ref(),
            None => (self.0.effect == Effect::External).then_some(&ANYONE),
        }
    }

    /// The condition under which a call needs approval, if only some do.
    pub fn ask_condition(&self) -> Option<&Condition> {
        self.approval_rule().and(self.0.ask_when.as_ref())
    }

    /// The condition under which a call is denied.
    pub fn deny_condition(&self) -> Option<&Condition> {
        self.0.deny_when.as_ref()
    }

    /// The schema of the arguments, as declared.
    pub fn input_schema(&self) -> &Value {
        &self.0.input.source
    }

    /// The schema of the result, if one is declared.
    pub fn result_schema(&self) -> Option<&Value> {
        self.0.output.as_ref()
    }

    /// The policies set on the tool itself.
    /// Arguments as the tool would read them, such as `17` for `"17"` where it takes an integer.
    /// They are not validated, and no default is filled in.
    pub fn coerced(&self, arguments: &Value) -> Value {
        let mut arguments = arguments.clone();
        if let Ok(schema) = self.0.input.compiled() {
            schema.coerce(&mut arguments);
        }
        arguments
    }

    pub(super) fn own_policies(&self) -> &Policies {
        &self.0.policies
    }

    pub(super) fn is_program(&self) -> bool {
        matches!(self.0.body, Body::Program(_))
    }

    /// What removes the secrets from its results.
    pub(super) fn concealer(&self) -> Concealer<'_> {
        Concealer::new(&self.0.concealed)
    }

    /// The paths to pass to [`redact`](super::redact).
    pub fn redacted_paths(&self) -> &[String] {
        &self.0.redacted
    }

    /// The facts attached with [`meta`](Self::meta).
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }
}

fn into_json<R: Serialize, E: Into<BoxError>>(result: Result<R, E>) -> Result<Value, ToolError> {
    serde_json::to_value(result.map_err(|error| ToolError::from(error.into()))?).map_err(|error| {
        ToolError::new(
            ErrorCode::Unhandled,
            format!("the tool ran, but its result is not JSON: {error}"),
        )
    })
}

impl fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Tool({} {}, {})",
            self.name(),
            self.version_label(),
            self.effect_level()
        )
    }
}
