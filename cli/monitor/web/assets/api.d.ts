// What `api.rs` answers. A test checks that the replies have every field that is named here.

/** The reply to a path under `api/`. */
export type Reply<Path> =
  Path extends `overview?${string}` ? Overview
  : Path extends `job-id?${string}` ? number
  : Path extends `jobs/${string}/report` ? PartialReport
  : Path extends `jobs/${string}/timeline?${string}` ? Timeline
  : Path extends `jobs/${string}/tasks/${string}` ? TaskPage
  : Path extends `jobs/${string}?${string}` ? JobPage
  : never;

export interface Overview {
  address: string;
  node_count: number;
  ready_nodes: number;
  slots: number;
  unfinished_jobs: number;
  pending_tasks: number;
  running_tasks: number;
  history: RateSample[];
  nodes: ClusterNode[];
  jobs: Job[];
  next_before: number | null;
  failures: Task[];
  now_unix_micros: number;
}

export interface RateSample {
  busy_slots: number;
  tasks_per_second: number;
  bytes_in_per_second: number;
  bytes_out_per_second: number;
}

export interface ClusterNode {
  name: string;
  state: string;
  reason: string;
  slots: number;
  busy_slots: number;
  load: Load | null;
}

export interface Load {
  cpu: number;
  io_wait: number;
  memory: number;
  disk: number;
  received_bytes: number;
  sent_bytes: number;
}

export interface Job {
  id: number;
  title: string;
  owner: string;
  state: string;
  total: number;
  done: number;
  failed: number;
  cancelled: number;
  running: number;
  pending: number;
  seconds: number;
  seconds_left: number | null;
  reason: string;
  bytes_in: number;
  bytes_out: number;
}

export interface Task {
  job: number;
  task: number;
  step: string;
  state: string;
  node: string;
  attempts: number;
  seconds: number | null;
  cpu_seconds: number | null;
  peak_memory_bytes: number | null;
  command: string;
  failure: string;
  unix_micros: number;
}

export interface Step {
  name: string;
  reads: number[];
  is_open: boolean;
  total: number;
  done: number;
  skipped: number;
  failed: number;
  cancelled: number;
  running: number;
}

export interface JobPage {
  job: Job;
  steps: Step[];
  tasks: Task[];
  next_after: number | null;
  matches: number;
  may_match_more: boolean;
}

export interface TaskPage {
  task: Task;
  command: string;
  stages: Stage[];
  history: AttemptHistory;
  stdout: Output;
  stderr: Output;
  is_live: boolean;
  warning: string;
}

export interface Stage {
  name: string;
  command: string;
  seconds: number | null;
  cpu_seconds: number | null;
  peak_memory_bytes: number | null;
}

export interface AttemptHistory {
  attempts: Attempt[];
  note: string;
}

export interface Attempt {
  attempt: number;
  node: string;
  started: string;
  seconds: number;
  outcome: string;
  stderr_end: string[];
}

export interface Output {
  lines: string[];
  note: string;
}

export interface PartialReport {
  read: number;
  report: Report | null;
}

export type Verdict = "cpu" | "waiting" | "network" | "stragglers" | "input";

export interface Report {
  id: number;
  verdict: Verdict | null;
  explanation: string;
  advice: string[];
  queued_seconds: number;
  network: { explanation: string };
  time: Record<Verdict | "other", number>;
  seconds: Record<"p50" | "p90" | "p99" | "max", number> | null;
  slowest: { task: number }[];
  failures: FailureGroup[];
  critical_path: CriticalTask[];
}

export interface CriticalTask {
  task: number;
  step: string;
}

export interface FailureGroup {
  count: number;
  stage: string | null;
  step: string | null;
  description: string;
  tasks: number[];
}

export interface Timeline {
  first: number;
  through: number;
  latest: number;
  shown_tasks: number;
  total_tasks: number;
  period: Period;
  stages: string[];
  lanes: Lane[];
  hidden_lanes: number;
}

/** In seconds since the job was submitted. */
export interface Period {
  from: number;
  to: number;
}

export interface Lane {
  node: string;
  label: string;
  track: "download" | "slot" | "running" | "upload";
  bars: Bar[];
}

export type Bar = [start: number, end: number, task: number, stage: number, failed: boolean, running: boolean];
