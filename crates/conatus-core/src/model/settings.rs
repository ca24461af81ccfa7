//! How a model should answer.

use serde::{Deserialize, Serialize};

use super::OutputSchema;

/// How a model should answer. Whatever is left unset is not sent, so the provider's default holds.
///
/// ```
/// use conatus_core::model::{Effort, Settings};
///
/// let settings = Settings::new().temperature(0.0).max_output_tokens(500).reasoning(Effort::Low);
/// assert_eq!(settings.max_output_tokens, Some(500));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// How freely the model picks its words. At 0 it takes the likeliest.
    pub temperature: Option<f64>,
    /// The output cap, which reasoning spends too.
    pub max_output_tokens: Option<u32>,
    /// Whether the model must call a tool.
    pub tool_choice: Option<ToolChoice>,
    /// How hard the model thinks before it answers.
    pub reasoning: Option<Effort>,
    /// The form of the reply's text.
    pub output: Option<Output>,
    /// Sends only this many of the latest messages. System messages and the current turn are always
    /// sent.
    pub window: Option<usize>,
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    /// The model decides.
    Auto,
    /// It must not call one.
    None,
    /// It must call one, of its choice.
    Required,
    /// It must call the one with this name.
    Tool(String),
}

/// How hard a model thinks before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    /// Not at all.
    None,
    /// Briefly.
    Low,
    /// Moderately.
    Medium,
    /// At length.
    High,
}

/// The form of a reply's text.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Any JSON object.
    Json,
    /// JSON that matches a schema.
    Schema(OutputSchema),
}

impl Settings {
    /// Settings with nothing set.
    pub const fn new() -> Self {
        Self {
            temperature: None,
            max_output_tokens: None,
            tool_choice: None,
            reasoning: None,
            output: None,
            window: None,
        }
    }

    /// Sets the temperature.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self {
            temperature: Some(temperature),
            ..self
        }
    }

    /// Sets the output cap.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        Self {
            max_output_tokens: Some(tokens),
            ..self
        }
    }

    /// Sets whether the model must call a tool.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        Self {
            tool_choice: Some(choice),
            ..self
        }
    }

    /// Sets the reasoning effort.
    #[must_use]
    pub fn reasoning(self, effort: Effort) -> Self {
        Self {
            reasoning: Some(effort),
            ..self
        }
    }

    /// Asks for a JSON object.
    #[must_use]
    pub fn json(self) -> Self {
        Self {
            output: Some(Output::Json),
            ..self
        }
    }

    /// Asks for JSON that matches `schema`.
    #[must_use]
    pub fn schema(self, schema: OutputSchema) -> Self {
        Self {
            output: Some(Output::Schema(schema)),
            ..self
        }
    }

    /// Sends only the last `messages` messages.
    #[must_use]
    pub fn window(self, messages: usize) -> Self {
        Self {
            window: Some(messages),
            ..self
        }
    }

    /// These settings, with whatever they leave unset taken from `defaults`.
    #[must_use]
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            temperature: self.temperature.or(defaults.temperature),
            max_output_tokens: self.max_output_tokens.or(defaults.max_output_tokens),
            tool_choice: self
                .tool_choice
                .as_ref()
                .or(defaults.tool_choice.as_ref())
                .cloned(),
            reasoning: self.reasoning.or(defaults.reasoning),
            output: self.output.as_ref().or(defaults.output.as_ref()).cloned(),
            window: self.window.or(defaults.window),
        }
    }
}
