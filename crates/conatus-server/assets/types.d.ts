// Generated from the OpenAPI document by `UPDATE_TYPES=1 cargo test -p conatus-server --test it typescript`.

export type AccountEntry = {
  id: string;
  agent: string | null;
  topic: string;
  received_at: string;
  state: EventState;
  since: string;
  waiting_for?: WaitingFor;
  detail?: string;
  conversation?: string;
  merged_into?: string;
  dead_letter?: string;
  brakes?: Array<Brake>;
  note?: string;
};

export type AccountEntryPage = {
  items: Array<AccountEntry>;
  next: string | null;
};

export type Act = {
  call_id: string;
  tool: string;
  arguments: string;
  state: CallEnding;
  at: string;
};

export type Address = {
  agent: string;
  key?: string;
};

export type Agent = {
  name: string;
  description: string;
  keyed: boolean;
  assistant: boolean;
  topics: Array<string>;
  engines: Array<string>;
  roles: Array<string>;
  skills: Array<string>;
  delegates: Array<string>;
};

export type AgentAccount = {
  waiting: Record<string, number>;
  dead_letters: number;
  filtered: number;
  merged: number;
  answered: number;
  cancelled: number;
  brakes: Record<string, number>;
};

export type AgentPage = {
  items: Array<Agent>;
  next: string | null;
};

export type AgentSnapshot = {
  id: string;
  keyed: boolean;
  instances: number;
  running: number;
  is_running: boolean;
  queue_length: number;
  avg_execution_ms: number;
  queue_growth_rate: number;
  utilization_percent: number;
  outcomes: Outcomes;
  handled: number;
  tool_calls: number;
  tool_errors: number;
  tool_denials: number;
  last_tool: string | null;
  metrics: Record<string, unknown>;
  busiest: Array<InstanceSnapshot>;
};

export type Alerts = {
  group: string;
  firing?: Array<string>;
  resolved?: Array<string>;
};

export type Approval = {
  id: string;
  status: ApprovalStatus;
  agent: string;
  conversation: string | null;
  tool: string;
  arguments: unknown;
  original_arguments: unknown;
  question: Question | null;
  why: string | null;
  note: string | null;
  woken_by: Brief | null;
  merged: number;
  alerts?: Record<string, Array<string>>;
  since: Array<Brief>;
  since_count: number;
  fingerprint?: string;
  outcome_unknown: boolean;
  approvers: Array<string>;
  requested_at: string;
  expires_at: string;
  waiting: Address;
  refusals: Array<Refusal>;
  decision: Decision | null;
  decided_at: string | null;
  outcome: ApprovalOutcome | null;
};

export type ApprovalList = {
  items: Array<Approval>;
  next: string | null;
  total: number | null;
};

export type ApprovalOutcome = {
  ending: CallEnding;
  at: string;
  text: string;
};

export type ApprovalRule = {
  approvers: Array<string>;
  expires: string;
};

export type ApprovalStatus = "waiting" | "approved" | "denied" | "not_run_again" | "expired" | "cancelled" | "withdrawn" | "answered";

export type Arrival = {
  item: string;
  at: string;
  note?: string;
  retried?: boolean;
};

export type Attachment = {
  type: "text";
  text: string;
} | {
  type: "image";
  media_type: string;
  base64: string;
};

export type Batching = {
  group: string;
  quiet: Duration;
  max: Duration;
};

export type Brake = "bot" | "overlap" | "repeated_call" | "requests" | "slowed";

export type Brief = {
  id: string | null;
  topic: string;
  person: string | null;
  at: string;
  title: string;
  text: string;
};

export type CallEnd = {
  call_id: string;
  name: string;
  content: string;
  is_error?: boolean;
  images?: Array<Image>;
  code?: ErrorCode;
  cut_at?: number;
  set_aside?: string;
  duration_ms?: number;
  verified_by?: string;
  usage?: Usage;
  requests?: number;
  brakes?: Array<Brake>;
};

export type CallEnding = "completed" | "failed" | "denied" | "expired" | "cancelled" | "withdrawn" | "not_run_again" | "unknown" | "asked_again";

export type Cancelled = {
  cancelled: boolean;
};

export type Catalog = {
  items: Array<Tool>;
  next: string | null;
  status: LoadStatus;
  errors: Array<string>;
  loaded_at: string;
  reloadable: boolean;
};

export type ChunkChoice = {
  index: number;
  delta: ChunkDelta;
  finish_reason: string | null;
};

export type ChunkDelta = {
  role?: string;
  content?: string;
};

export type Completion = {
  id: string;
  created: number;
  model: string;
  object: string;
  choices: Array<CompletionChoice>;
  usage: CompletionUsage;
  conatus: CompletionOutcome;
};

export type CompletionChoice = {
  index: number;
  message: CompletionMessage;
  logprobs: null;
  finish_reason: string;
};

export type CompletionChunk = {
  id: string;
  created: number;
  model: string;
  object: string;
  choices: Array<ChunkChoice>;
  usage?: CompletionUsage;
  conatus?: CompletionOutcome;
};

export type CompletionMessage = {
  role: string;
  content: string | null;
  refusal: null;
};

export type CompletionOutcome = {
  conversation: string;
  stop_reason: StopReason;
  approvals: Array<string>;
};

export type CompletionRequest = {
  model: string;
  messages: Array<{
    role: string;
    content?: unknown;
    tool_calls?: Array<{
      id: string;
      function: {
        name: string;
        arguments: string;
      };
    }> | null;
    tool_call_id?: string | null;
  }>;
  stream?: boolean | null;
  stream_options?: {
    include_usage?: boolean | null;
  } | null;
  stop?: string | Array<string> | null;
  user?: string | null;
  safety_identifier?: string | null;
};

export type CompletionUsage = {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: {
    cached_tokens: number;
  };
};

export type ConversationState = "idle" | "running" | "awaiting_approval" | "waiting";

export type Correction = {
  text: string;
  by?: string | null;
};

export type DailyUsage = {
  day: string;
  agent: string;
  own: Usage;
  delegated: Usage;
  models?: Record<string, ModelUsage>;
  updated_at?: string;
};

export type DailyUsagePage = {
  items: Array<DailyUsage>;
  next: string | null;
};

export type DeadLetter = {
  title: string;
  id: string;
  to: Address;
  percept: Percept;
  error: string;
  report?: string;
  attempts: number;
  at: string;
  arrival?: Arrival;
};

export type DeadLetterList = {
  items: Array<DeadLetter>;
  next: string | null;
  total: number | null;
};

export type Decision = {
  verdict: Verdict;
  by: string | null;
  reason: string | null;
  arguments?: unknown;
  answer?: unknown;
  status?: ApprovalStatus;
  redact?: Array<string>;
};

export type Delivery = {
  id: string | null;
  agents: number;
  duplicate: boolean;
};

export type DraftedCase = {
  text: string;
};

export type Duration = {
  secs: number;
  nanos: number;
};

export type Effect = "pure" | "idempotent" | "write" | "external";

export type Entry = {
  address: Address;
  description: string;
  roles: Array<string>;
  skills: Array<string>;
};

export type EntryPage = {
  items: Array<Entry>;
  next: string | null;
};

export type Error = {
  error: {
    code: string;
    message: string;
  };
};

export type ErrorCode = "tool_not_found" | "version_not_found" | "validation_failed" | "output_invalid" | "not_authorized" | "approval_required" | "approval_expired" | "approval_withdrawn" | "not_run_again" | "bad_credentials" | "timeout" | "rate_limited" | "circuit_open" | "concurrency_limited" | "budget_exceeded" | "cancelled" | "failed" | "not_implemented" | "outcome_unknown" | "unhandled";

export type Event = {
  version: number;
  conversation: string;
  sequence: number;
  turn: number;
  round: number;
  at: string;
} & ({
  kind: "message_added";
  message: Message;
} | Input & {
  kind: "message_queued";
} | {
  kind: "turn_started";
  agent: string;
  message: Message;
  trigger?: EventTrigger;
  output?: unknown;
  set_aside?: string;
  context?: unknown;
  idempotency_key?: string;
  queued?: boolean;
  takes?: Array<number>;
  slowed?: boolean;
} | ViewAddition & {
  kind: "view_extended";
} | Trim & {
  kind: "view_trimmed";
} | Omission & {
  kind: "view_omitted";
} | ViewSummary & {
  kind: "view_summarised";
} | {
  kind: "view_reset";
  system?: Array<Message>;
} | SummaryFailure & {
  kind: "summary_failed";
} | {
  kind: "model_request_started";
  model: string;
  setup?: Setup;
} | {
  kind: "model_awaited";
  error?: string;
  usage: Usage;
} | {
  kind: "model_response_received";
  message: Message;
  finish: Finish;
  usage: Usage;
  model?: string;
  asked?: string;
  cut_call?: boolean;
  redact?: Array<string>;
} | {
  kind: "reply_rejected";
  message: Message;
} | {
  kind: "report_requested";
  message: Message;
  error: string;
  brake?: Brake;
} | {
  kind: "tool_call_started";
  call_id: string;
  tool: string;
  nonce?: string;
} | {
  kind: "delegation_started";
  call_id: string;
  agent: string;
  delegated_to: string;
} | CallEnd & {
  kind: "tool_call_completed";
} | CallEnd & {
  kind: "tool_call_denied";
} | CallEnd & {
  kind: "tool_call_failed";
} | {
  kind: "approval_requested";
  call_id: string;
  approval: Approval;
  redact?: Array<string>;
} | {
  kind: "approval_bound";
  approval_id: string;
  fingerprint: string;
} | {
  kind: "approval_refused";
  approval_id: string;
  by: string;
} | {
  kind: "approval_decided";
  approval_id: string;
  verdict: Verdict;
  by: string | null;
  reason: string | null;
  arguments?: unknown;
  answer?: unknown;
  status?: ApprovalStatus;
  redact?: Array<string>;
} | {
  kind: "turn_ended";
  stop_reason: StopReason;
  error?: string;
  usage: Usage;
  turn_budget?: boolean;
  dead_letter?: boolean;
} | {
  kind: "unknown";
});

export type EventPage = {
  items: Array<Event>;
  next: string | null;
};

export type EventState = "filtered" | "merged" | "waiting" | "answered" | "cancelled" | "dead_letter";

export type EventTrigger = {
  delivery: string;
  topic: string;
  id?: string;
  key?: string;
  correlation?: string;
  metadata?: Record<string, string>;
  person?: boolean;
  words?: boolean;
  direct?: boolean;
  arrival?: Arrival;
  batch?: Batching;
  alerts?: Alerts;
};

export type Export = {
  version: number;
  id: string;
  agent: string | null;
  audience?: string;
  events: Array<Event>;
  set_aside?: Array<SetAside>;
  delegated?: Array<Export>;
  redacted?: boolean;
};

export type Fact = {
  key: string;
  value: unknown;
  version: Version;
  author: Address | null;
  posted_at: string;
  lease: Lease | null;
};

export type FactPage = {
  items: Array<Fact>;
  next: string | null;
};

export type Finish = "stop" | "tool_calls" | "length" | "content_filter";

export type FollowUp = {
  id: string;
  agent: string;
  conversation: string;
  message: string;
  due: string;
  person: string | null;
  untrusted: boolean;
};

export type FollowUpPage = {
  items: Array<FollowUp>;
  next: string | null;
};

export type Frame = Turn & {
  update: "turn";
} | Update;

export type Health = {
  status: string;
};

export type Image = {
  media_type: string;
  base64: string;
} | {
  url: string;
};

export type Import = Record<string, unknown> | Array<unknown>;

export type Imported = {
  ids: Array<string>;
};

export type Input = {
  message: Message;
  trigger?: EventTrigger;
  output?: unknown;
  set_aside?: string;
  context?: unknown;
  idempotency_key?: string;
};

export type InstanceSnapshot = {
  key: string;
  is_running: boolean;
  queue_length: number;
  avg_execution_ms: number;
  utilization_percent: number;
};

export type Kind = "percept" | "tick" | "command" | "job";

export type Labels = {
  id?: string;
  key?: string;
  deadline?: string;
  correlation?: string;
  metadata?: Record<string, string>;
  message?: boolean;
  person?: boolean;
  batch?: Batching;
  alerts?: Alerts;
  speaker?: string;
  attachments?: Array<Attachment>;
  context?: unknown;
  output?: unknown;
  idempotency_key?: string;
};

export type LastingResult = {
  tool: string;
  arguments: string;
  content: string | null;
};

export type LearnedWindow = {
  tokens: number;
  turn: number;
  turns: number;
};

export type Lease = {
  key: string;
  holder: Address | null;
  until: string;
  version: Version;
  id: string;
};

export type LoadStatus = "loaded" | "loading" | "failed";

export type MarkdownElement = {
  tag: string;
  children: Array<MarkdownNode>;
  href?: string;
  start?: number;
  align?: string;
};

export type MarkdownElementPage = {
  items: Array<MarkdownElement>;
  next: string | null;
};

export type MarkdownNode = string | MarkdownElement;

export type MarkdownTexts = {
  texts: Array<string>;
};

export type Me = {
  name: string | null;
  role: PersonRole;
  slack: string | null;
  may_name: boolean;
  operations: Array<string>;
  banner: string | null;
};

export type Message = {
  role: Role;
  parts: Array<Part>;
  follow_up?: boolean;
};

export type MessagePage = {
  items: Array<Message>;
  next: string | null;
};

export type Model = {
  id: string;
  object: string;
  created: number;
  owned_by: string;
};

export type ModelUsage = {
  requests: number;
  usage: Usage;
};

export type ModelWait = {
  since: string;
  error: string | null;
};

export type Models = {
  object: string;
  data: Array<Model>;
};

export type NewApproval = {
  agent: string;
  tool: string;
  arguments: Record<string, unknown>;
  rule?: {
    approvers?: Array<string>;
    expires?: string;
  };
};

export type NewConversation = {
  agent?: string | null;
  system_prompt?: string | null;
  user?: string | null;
};

export type NewDecision = {
  decision: "approve" | "deny" | "answer";
  reason?: string | null;
  arguments?: Record<string, unknown> | null;
  answer?: unknown;
  by?: string | null;
};

export type NewNote = {
  agent?: string | null;
  text: string;
  audience?: string | null;
  by?: string | null;
};

export type NewPercept = {
  topic: string;
  payload?: unknown;
  key?: string | null;
  id?: string | null;
};

export type NewToken = {
  name: string;
  token: string;
};

export type NewTurn = {
  message: string;
  agent?: string | null;
  user?: string | null;
  context?: Record<string, unknown> | null;
  output_schema?: Record<string, unknown> | null;
};

export type Note = {
  id: string;
  agent: string;
  text: string;
  audience: string | null;
  conversation: string | null;
  untrusted: boolean;
  created_at: string;
  edited_at: string | null;
  edited_by: string | null;
};

export type NoteList = {
  items: Array<Note>;
  next: string | null;
  total: number | null;
};

export type Omission = {
  model: string;
  part: Omitted;
  count: number;
  later: number;
  error: string;
};

export type Omitted = "messages" | "images" | "reasoning";

export type Outcomes = {
  succeeded: number;
  waiting: number;
  cancelled: number;
  failed: number;
  timed_out: number;
  preempted: number;
  expired: number;
  dropped: number;
  suspended: number;
  rejected: number;
  shed: number;
  collapsed: number;
};

export type Part = {
  type: "text";
  text: string;
} | ToolCall & {
  type: "tool_call";
} | ToolResult & {
  type: "tool_result";
} | Reasoning & {
  type: "reasoning";
} | Image & {
  type: "image";
};

export type Percept = {
  topic: string;
  payload?: unknown;
  kind: Kind;
  priority: number;
  labels?: Labels;
};

export type PersonRole = "viewer" | "approver" | "admin";

export type Problem = {
  kind: string;
  agent: string | null;
  conversation?: string;
  message: string;
  since: string;
};

export type Question = {
  text: string;
  choices: Array<string>;
};

export type Reasoning = {
  provider: string;
  text?: string;
  opaque?: unknown;
};

export type Refusal = {
  by: string;
  at: string;
};

export type Reloaded = {
  warnings: Array<string>;
};

export type Retried = {
  retried: number;
};

export type Revoked = {
  revoked: number;
};

export type Role = "system" | "user" | "assistant" | "tool";

export type Round = {
  number: number;
  sequence: number;
  is_report: boolean;
  repeated: boolean;
  requested_model: string;
  model: string;
  started_at: string;
  ended_at: string | null;
  wait: ModelWait | null;
  reply: Message | null;
  finish: Finish | null;
  usage: Usage;
  rejection: string | null;
};

export type SetAside = {
  id: string;
  text: string;
  untrusted?: boolean;
};

export type Setup = {
  instructions: string;
  tools: Record<string, string>;
  loaded?: Array<string>;
};

export type Snapshot = {
  total_agents: number;
  running_agents: number;
  queued_items: number;
  total_handled_items: number;
  throughput_per_second: number;
  worker_count: number;
  in_cluster: boolean;
  timestamp: string;
  outcomes: Outcomes;
  duplicates: number;
  unrouted: number;
  faults: number;
  agents: Array<AgentSnapshot>;
};

export type Spending = {
  day: string;
  agent: string;
  model: string;
  requests: number;
  input_tokens: number;
  cached_input_tokens: number;
  output_tokens: number;
  usd: number | null;
};

export type SpendingPage = {
  items: Array<Spending>;
  next: string | null;
};

export type Status = {
  ok: boolean;
  dry_run?: boolean;
  problems: Array<Problem>;
  agents: Record<string, AgentAccount>;
  counted_since: string;
};

export type StopReason = "final_answer" | "awaiting_approval" | "max_rounds" | "tool_call_limit" | "budget" | "cancelled" | "failed";

export type StoredMessage = {
  id: string;
  event: string;
};

export type Subject = {
  id: string;
};

export type Summary = {
  id: string;
  agent: string;
  title: string;
  state: ConversationState;
  created_at: string;
  updated_at: string;
  turns: number;
  usage: Usage;
  parent: string | null;
  audience?: string;
};

export type SummaryFailure = {
  model: string;
  error: string;
  usage: Usage;
};

export type SummaryList = {
  items: Array<Summary>;
  next: string | null;
  total: number | null;
};

export type Tool = {
  name: string;
  description: string;
  version: string;
  effect: Effect;
  approval: ApprovalRule | null;
  ask_when: string | null;
  deny_when: string | null;
  schema: unknown;
  metadata: Record<string, string>;
  agents: Array<string>;
  calls: number;
  denied: number;
  errors: number;
};

export type ToolCall = {
  id: string;
  name: string;
  arguments: unknown;
};

export type ToolResult = {
  call_id: string;
  name: string;
  content: string;
  is_error?: boolean;
};

export type Trigger = {
  kind: string;
  name: string;
  topic: string;
  detail: string;
  agents: Array<string>;
};

export type TriggerPage = {
  items: Array<Trigger>;
  next: string | null;
};

export type Trim = {
  model: string;
  kept: number;
  left_out: number;
  result_bytes?: number;
  without_summary?: boolean;
  lists_acts?: boolean;
  max_messages?: number;
  max_tokens?: number;
  overflowed?: boolean;
  learned?: LearnedWindow;
};

export type Turn = {
  conversation: string;
  number: number;
  sequence: number;
  started_at: string;
  inputs: Array<Input>;
  dequeued: Array<number>;
  slowed: boolean;
  additions: Array<ViewAddition>;
  trims: Array<TurnTrim>;
  omissions: Array<TurnOmission>;
  summaries: Array<TurnSummary>;
  failed_summaries: Array<TurnFailedSummary>;
  rounds: Array<Round>;
  calls: Array<TurnCall>;
  model_wait: ModelWait | null;
  limit_reached: string | null;
  limit_brake: Brake | null;
  usage: Usage;
  ended_at: string | null;
  stop_reason: StopReason | null;
  error: string | null;
  dead_letter: boolean;
};

export type TurnCall = {
  id: string;
  round: number;
  name: string;
  arguments: unknown;
  approvals: Array<Approval>;
  specialist: string | null;
  delegated_to: string | null;
  started_at: string | null;
  ended_at: string | null;
  result: CallEnd | null;
  ending: CallEnding | null;
  denied: boolean;
};

export type TurnFailedSummary = {
  place: number;
  model: string;
  error: string;
  usage: Usage;
};

export type TurnOmission = {
  place: number;
  model: string;
  part: Omitted;
  count: number;
  later: number;
  error: string;
};

export type TurnResult = {
  conversation: string;
  stop_reason: StopReason;
  answer: string | null;
  report?: string;
  rounds: number;
  usage: Usage;
  error?: string;
  approvals?: Array<Approval>;
};

export type TurnSummary = {
  place: number;
  model: string;
  text: string;
  untrusted?: boolean;
  acts: Array<Act>;
  lasting?: Array<LastingResult>;
  system?: Array<Message>;
  replaced: number;
  kept: number;
  usage: Usage;
};

export type TurnTrim = {
  place: number;
  model: string;
  kept: number;
  left_out: number;
  result_bytes?: number;
  without_summary?: boolean;
  lists_acts?: boolean;
  max_messages?: number;
  max_tokens?: number;
  overflowed?: boolean;
  learned?: LearnedWindow;
};

export type Update = Event & {
  update: "event";
} | {
  update: "text";
  conversation: string;
  text: string;
} | {
  update: "reasoning";
  conversation: string;
  text: string;
} | {
  update: "discard";
  conversation: string;
} | {
  update: "lagged";
  missed: number;
};

export type Usage = {
  input_tokens: number;
  output_tokens: number;
  cached_input_tokens: number;
  cache_write_tokens?: number;
  usd?: number;
};

export type Verdict = "approved" | "denied" | "expired" | "withdrawn" | "answered";

export type Version = string;

export type ViewAddition = {
  source: string;
  text?: string;
  untrusted?: boolean;
  instructions?: string;
  error?: string;
};

export type ViewSummary = {
  model: string;
  text: string;
  untrusted?: boolean;
  acts: Array<Act>;
  lasting?: Array<LastingResult>;
  system?: Array<Message>;
  replaced: number;
  kept: number;
  usage: Usage;
};

export type WaitingFor = "turn" | "batch" | "time" | "model" | "person";
