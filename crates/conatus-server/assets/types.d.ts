// The parts of the API's JSON that the dashboard reads. `/api/openapi.json` has all of it.

export interface List<T> {
  items: T[];
  next: string | null;
}
export interface Usage {
  input_tokens: number;
  output_tokens: number;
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
  outcomes: { failed: number; timed_out: number };
  faults: number;
  agents: AgentLoad[];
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
  state: "idle" | "running" | "awaiting_approval";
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
export interface CallEnd {
  kind: "tool_call_completed" | "tool_call_denied" | "tool_call_failed";
  call_id: string;
  content: string;
  duration_ms?: number;
  usage?: Usage;
}
export interface TurnEnd {
  kind: "turn_ended";
  stop_reason: string;
  error?: string;
  usage: Usage;
}
export type Event = { conversation: string; sequence: number; turn: number; round: number; at: string } & (
  | { kind: "message_added" | "message_queued" | "reply_rejected"; message: Message }
  | { kind: "turn_started"; message: Message; trigger?: { topic: string }; queued?: boolean }
  | { kind: "model_request_started"; model: string }
  | { kind: "model_response_received"; message: Message; usage: Usage }
  | { kind: "tool_call_started"; call_id: string }
  | { kind: "delegation_started"; call_id: string; agent: string; delegated_to: string }
  | { kind: "approval_requested"; call_id: string; approval: Approval }
  | { kind: "approval_refused" }
  | ({ kind: "approval_decided"; approval_id: string } & Decision)
  | CallEnd
  | TurnEnd
);
export interface Export {
  events: Event[];
  delegated?: Export[];
}
export type Update =
  | ({ update: "event" } & Event)
  | { update: "text" | "reasoning"; conversation: string; text: string }
  | { update: "discard"; conversation: string }
  | { update: "lagged" };
