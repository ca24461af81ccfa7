//! The view: what a model is sent of a conversation.
//!
//! It is a fold of the events. Each message joins it at the end, and anything else that changes it
//! is an event too: an addition to the turn's message, or a trim for one model. So the record shows
//! what was sent, and whatever folds the record arrives at the same view.

use std::sync::{Arc, OnceLock};

use crate::event::{LearnedWindow, Trim};
use crate::model::{Bounds, Message, MessageCut, Role, Window, current_turn};

/// A trim for tokens leaves a quarter of the window free. The cut then stays where it is until that
/// is used up, and so long does the provider's prompt cache hold.
const FILL_PERCENT: u64 = 75;

/// One overflow may be an accident, so what it shows holds only for a few turns. Each further one
/// doubles their number.
const FEWEST_LEARNED_TURNS: u32 = 8;
const MOST_LEARNED_TURNS: u32 = 512;

#[derive(Default)]
pub(crate) struct View {
    /// What a model with room for everything is sent.
    whole: Measured,
    /// Where the question of the latest turn is in `whole`.
    turn_start: usize,
    /// At most one for each model.
    trims: Vec<Trimmed>,
}

/// Messages with running totals, so that a request neither copies nor measures them.
#[derive(Default)]
pub(crate) struct Measured {
    pub(crate) messages: Vec<Message>,
    pub(crate) tokens: u64,
    /// How many are not system messages.
    counted: usize,
}

struct Trimmed {
    trim: Trim,
    cut: MessageCut,
    /// How many messages there were at the trim. Those after it are sent as they are.
    end: usize,
    /// Made when it is first needed, because loading a conversation passes many trims.
    sent: OnceLock<Measured>,
}

/// A request that is about to be made, as far as it decides what fits.
pub(crate) struct Fit<'a> {
    pub(crate) model: &'a Arc<str>,
    pub(crate) window: Window,
    pub(crate) turn: u32,
    /// Gives the tokens of the instructions and tools.
    pub(crate) overhead: &'a dyn Fn() -> u64,
}

impl View {
    /// What `model` is sent now.
    pub(crate) fn of(&self, model: &str) -> &Measured {
        let Some(trimmed) = self.trimmed(model) else {
            return &self.whole;
        };
        trimmed.sent.get_or_init(|| {
            let (earlier, later) = self.whole.messages.split_at(trimmed.end);
            let messages = trimmed.cut.apply(earlier).into_iter();
            Measured::of(messages.chain(later.iter().cloned()))
        })
    }

    pub(super) fn into_whole(self) -> Vec<Message> {
        self.whole.messages
    }

    /// The trim that is due before a request, if the view has outgrown the model's window or that
    /// window has changed.
    pub(crate) fn trim_before(&self, fit: &Fit<'_>) -> Option<Trim> {
        let trimmed = self.trimmed(fit.model);
        let has_changed = trimmed.is_some_and(|trimmed| !is_for(&trimmed.trim, fit.window));
        let learned = self.learned(fit);
        let bounds = bounds(fit, learned);
        let sent = self.of(fit.model);
        if !has_changed && sent.is_within(bounds) {
            return None;
        }
        let (trim, left) = self.plan(fit, bounds, learned);
        let is_less = left.tokens < sent.tokens || left.counted < sent.counted;
        // A turn that is too long by itself stays so, and that is not recorded at each request.
        (has_changed || is_less).then_some(trim)
    }

    /// The trim after the model has found its view too long, unless nothing more can go.
    pub(crate) fn trim_after_overflow(&self, fit: &Fit<'_>) -> Option<Trim> {
        let refused = self.of(fit.model).tokens;
        let turns = match self.learned(fit) {
            None => FEWEST_LEARNED_TURNS,
            Some(earlier) if earlier.turn == fit.turn => earlier.turns,
            Some(earlier) => earlier.turns.saturating_mul(2).min(MOST_LEARNED_TURNS),
        };
        // A view grows in small steps, so the real window is usually just below what was refused.
        let learned = Some(LearnedWindow {
            tokens: (fit.overhead)() + refused * 7 / 8,
            turn: fit.turn,
            turns,
        });
        let (mut trim, left) = self.plan(fit, bounds(fit, learned), learned);
        trim.overflowed = true;
        (left.tokens < refused).then_some(trim)
    }

    /// A trim, and the messages that it leaves.
    fn plan(
        &self,
        fit: &Fit<'_>,
        bounds: Bounds,
        learned: Option<LearnedWindow>,
    ) -> (Trim, Measured) {
        let messages = &self.whole.messages;
        let cut = MessageCut::within(messages, self.turn_start, bounds);
        let trim = Trim {
            model: fit.model.clone(),
            kept: messages.len() - cut.start,
            left_out: cut.left_out(messages),
            result_bytes: cut.result_bytes,
            max_messages: fit.window.messages,
            max_tokens: fit.window.tokens,
            overflowed: false,
            learned,
        };
        (trim, Measured::of(cut.apply(messages)))
    }

    /// What has been learned of the model. A new stated window starts afresh.
    fn learned(&self, fit: &Fit<'_>) -> Option<LearnedWindow> {
        let trim = &self.trimmed(fit.model)?.trim;
        trim.learned.filter(|_| is_for(trim, fit.window))
    }

    fn trimmed(&self, model: &str) -> Option<&Trimmed> {
        self.trims.iter().find(|other| *other.trim.model == *model)
    }

    /// The lists of messages that are kept up to date.
    fn lists(&mut self) -> impl Iterator<Item = &mut Measured> {
        let made = self.trims.iter_mut().filter_map(|each| each.sent.get_mut());
        made.chain([&mut self.whole])
    }

    pub(super) fn push(&mut self, message: &Message) {
        for list in self.lists() {
            list.push(message.clone());
        }
    }

    /// Adds the message that a turn answers.
    pub(super) fn start_turn(&mut self, message: &Message) {
        self.push(message);
        self.turn_start = current_turn(&self.whole.messages);
    }

    /// Puts `text` after the latest message, as a part of it.
    pub(super) fn add_to_last(&mut self, text: &str) {
        let Some(last) = self.whole.messages.last() else {
            return;
        };
        let extended = last.with_text(format!("\n\n{text}"));
        for list in self.lists() {
            list.replace_last(extended.clone());
        }
    }

    /// Applies a trim, unless it would cut into the open turn or part a call from its result.
    pub(super) fn trim(&mut self, trim: &Trim) -> Result<(), String> {
        let messages = &self.whole.messages;
        let start = messages.len().saturating_sub(trim.kept);
        if start > self.turn_start {
            return Err("leaves out a part of its own turn".into());
        }
        if start > 0 && messages[start].role() == Role::Tool {
            return Err("parts a call from its result".into());
        }
        self.trims.retain(|other| other.trim.model != trim.model);
        self.trims.push(Trimmed {
            trim: trim.clone(),
            cut: MessageCut {
                start,
                result_bytes: trim.result_bytes,
            },
            end: messages.len(),
            sent: OnceLock::new(),
        });
        Ok(())
    }
}

/// Whether a trim was made for this window.
fn is_for(trim: &Trim, window: Window) -> bool {
    trim.max_messages == window.messages && trim.max_tokens == window.tokens
}

fn bounds(fit: &Fit<'_>, learned: Option<LearnedWindow>) -> Bounds {
    let learned = learned
        .filter(|learned| fit.turn.saturating_sub(learned.turn) < learned.turns)
        .map(|learned| learned.tokens);
    let tokens = [fit.window.tokens, learned].into_iter().flatten().min();
    Bounds {
        messages: fit.window.messages,
        tokens: tokens.map(|tokens| tokens.saturating_sub((fit.overhead)())),
        fill_percent: FILL_PERCENT,
    }
}

impl Measured {
    fn of(messages: impl IntoIterator<Item = Message>) -> Self {
        let mut measured = Self::default();
        for message in messages {
            measured.push(message);
        }
        measured
    }

    fn push(&mut self, message: Message) {
        self.tokens += message.estimated_tokens();
        self.counted += usize::from(message.role() != Role::System);
        self.messages.push(message);
    }

    fn replace_last(&mut self, message: Message) {
        if let Some(last) = self.messages.last_mut() {
            self.tokens = self.tokens - last.estimated_tokens() + message.estimated_tokens();
            *last = message;
        }
    }

    fn is_within(&self, bounds: Bounds) -> bool {
        bounds.messages.is_none_or(|most| self.counted <= most)
            && bounds.tokens.is_none_or(|most| self.tokens <= most)
    }
}
