// The parts of the API's JSON that the dashboard reads. `/api/openapi.json` has all of it.

export interface List<T> {
  items: T[];
  next: string | null;
}
export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cached_input_tokens?: number;
}
export interface DailyUsage {
  day: string;
  agent: string;
  own: Usage;
}
export interface Address {
  agent: string;
  key?: string;
}

export interface Load {
  is_running: boolean;
  queue_length: number;
  avg_execution_ms: number;
  utilization_percent: number;
}
export interface AgentLoad extends Load {
  id: string;
  keyed: boolean;
  instances: number;
  running: number;
  total_handled: number;
  rejected: number;
  queue_growth_rate: number;
  metrics: { "Tools.TotalInvoked"?: number; "Tools.Errors"?: number; "Tools.LastTool"?: string | null };
  busiest: (Load & { key: string })[];
}
export interface Snapshot {
  total_agents: number;
  running_agents: number;
  queued_items: number;
  rejected_items: number;
  total_handled_items: number;
  throughput_per_second: number;
  worker_count: number;
  in_cluster: boolean;
  timestamp: string;
  outcomes: { failed: number; timed_out: number; waiting: number; cancelled: number };
  faults: number;
  agents: AgentLoad[];
}

export type WaitingFor = "turn" | "batch" | "time" | "model" | "person";
export type Brake = "bot" | "overlap" | "repeated_call" | "requests" | "slowed";
export interface Problem {
  kind: string;
  agent: string | null;
  message: string;
  since: string;
}
export interface AgentAccount {
  waiting: Partial<Record<WaitingFor, number>>;
  dead_letters: number;
  filtered: number;
  merged: number;
  answered: number;
  cancelled: number;
  brakes: Partial<Record<Brake, number>>;
}
export interface Status {
  ok: boolean;
  problems: Problem[];
  agents: Record<string, AgentAccount>;
  counted_since: string;
}
export interface AccountEntry {
  id: string;
  agent: string | null;
  topic: string;
  received_at: string;
  state: "filtered" | "merged" | "waiting" | "answered" | "cancelled" | "dead_letter";
  since: string;
  waiting_for?: WaitingFor;
  detail?: string;
  conversation?: string;
  merged_into?: string;
  dead_letter?: string;
  brakes?: Brake[];
  note?: string;
}
export interface Delivery {
  id: string;
  agents: number;
  duplicate: boolean;
}
export interface StoredMessage {
  id: string;
  event: string;
}
export interface Retried {
  retried: number;
}

export interface Agent {
  name: string;
  description: string;
  assistant: boolean;
  topics: string[];
  engines: string[];
  delegates: string[];
}
export interface Trigger {
  kind: string;
  name: string;
  topic: string;
  detail: string;
  agents: string[];
}

export interface Tool {
  name: string;
  description: string;
  version: string;
  effect: string;
  approval: { approvers: string[] } | null;
  schema: unknown;
  agents: string[];
  calls: number;
  errors: number;
}
export interface Catalog extends List<Tool> {
  status: string;
  errors: string[];
  loaded_at: string;
  reloadable: boolean;
}

export interface Decision {
  verdict: "approved" | "denied" | "expired" | "withdrawn";
  by?: string | null;
  reason?: string | null;
}
export interface Approval {
  id: string;
  agent: string;
  conversation: string | null;
  tool: string;
  arguments: unknown;
  outcome_unknown: boolean;
  approvers: string[];
  requested_at: string;
  expires_at: string;
  waiting: Address;
  decision: Decision | null;
}

export interface DeadLetter {
  id: string;
  to: Address;
  percept: { topic: string };
  error: string;
  report?: string;
  attempts: number;
  at: string;
}
export interface Fact {
  key: string;
  value: unknown;
  author: Address | null;
  posted_at: string;
  lease: { holder: Address | null; until: string } | null;
}
export interface Entry {
  address: Address;
  description: string;
  roles: string[];
  skills: string[];
}

export interface Summary {
  id: string;
  agent: string;
  title: string;
  state: "idle" | "running" | "awaiting_approval" | "waiting";
  updated_at: string;
  turns: number;
  usage: Usage;
  parent: string | null;
}

export type Part =
  | { type: "text" | "reasoning"; text?: string }
  | { type: "tool_call"; id: string; name: string; arguments: unknown }
  | { type: "tool_result"; content: string }
  | { type: "image" };
export interface Message {
  role: string;
  parts: Part[];
}
export interface Input {
  message: Message;
  trigger?: { topic: string; id?: string; words?: boolean };
}
export interface CallEnd {
  content: string;
  code?: string;
  usage?: Usage;
  brakes?: Brake[];
}
export interface ViewAddition {
  source: string;
  text?: string;
  untrusted?: boolean;
  error?: string;
}
export interface Trim {
  model: string;
  left_out: number;
  result_bytes?: number;
  overflowed?: boolean;
}
export type Event = { conversation: string; sequence: number; turn: number; round: number; at: string } & (
  | { kind: "message_added"; message: Message }
  | ({ kind: "message_queued" } & Input)
  | { kind: "turn_started" | "turn_ended" }
);
export interface ModelWait {
  since: string;
  error: string | null;
}
export interface Round {
  number: number;
  is_report: boolean;
  repeated: boolean;
  model: string;
  started_at: string;
  ended_at: string | null;
  wait: ModelWait | null;
  reply: Message | null;
  usage: Usage;
  rejection: string | null;
}
export interface TurnCall {
  id: string;
  round: number;
  name: string;
  arguments: unknown;
  approvals: Approval[];
  specialist: string | null;
  delegated_to: string | null;
  started_at: string | null;
  ended_at: string | null;
  result: CallEnd | null;
  denied: boolean;
}
export interface Turn {
  conversation: string;
  number: number;
  started_at: string;
  inputs: Input[];
  dequeued: number[];
  slowed: boolean;
  additions: ViewAddition[];
  trims: (Trim & { place: number })[];
  rounds: Round[];
  calls: TurnCall[];
  limit_reached: string | null;
  limit_brake: Brake | null;
  usage: Usage;
  ended_at: string | null;
  stop_reason: string | null;
  error: string | null;
  dead_letter: boolean;
}
export type Update =
  | ({ update: "event" } & Event)
  | ({ update: "turn" } & Turn)
  | { update: "text" | "reasoning"; conversation: string; text: string }
  | { update: "discard"; conversation: string }
  | { update: "lagged" };
