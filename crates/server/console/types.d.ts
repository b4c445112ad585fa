// What the console reads of the API, which /openapi.json describes in full, and its own shapes.

type State = "waiting" | "queued" | "running" | "succeeded" | "dead" | "cancelled";
type Language = "en" | "ja";
type Days = { from: string; to: string };

interface Page<Item> {
  items: Item[];
  next: string | null;
}

interface SessionView {
  key: number;
  name: string | null;
  admin: boolean;
  accounts: string[] | null;
  timezone: string;
  can_mail: boolean;
}
interface FieldView {
  name: string;
  type: string;
  label: { en?: string; ja?: string };
}
interface DatasetView {
  name: string;
  has_time: boolean;
  dimensions: FieldView[];
  metrics: FieldView[];
}
interface Filter {
  field: string;
  op: string;
  values?: string[];
}
interface Deliver {
  email?: string[];
  email_column?: string;
  webhook?: string;
}
interface FileOptions {
  format?: string;
  encoding?: string;
  compression?: string;
  language?: string;
}
interface ReportRequest extends FileOptions {
  dataset: string;
  accounts?: string[] | "all";
  fields: string[];
  range?: string;
  from?: string;
  to?: string;
  compare?: string;
  filters?: Filter[];
  sort?: string[];
  limit?: number;
  totals?: boolean;
  escape_formulas?: boolean;
  deliver?: Deliver;
}
interface Preview {
  columns: { name: string; is_dimension: boolean; is_numeric: boolean }[];
  rows: string[][];
  total: string[] | null;
  is_cut: boolean;
  days: Days | null;
  timezone: string;
  data_through: string | null;
}
interface ReportView {
  id: number;
  state: State;
  request: ReportRequest;
  accounts: string[] | null;
  days: Days | null;
  schedule: string | null;
  created_at: string;
  rows: number | null;
  bytes: number | null;
  waiting_for: string | null;
  error: string | null;
}
interface ScheduleRequest {
  name: string;
  cron: string;
  timezone?: string;
  report: ReportRequest;
  deliver?: Deliver;
  for_each?: "account";
  skip_when_empty?: boolean;
}
interface ScheduleView extends ScheduleRequest {
  id: number;
  key: number | null;
  paused: boolean;
  next_at: string | null;
}
interface Occurrences {
  times: string[];
  timezone: string;
}
interface JobView {
  id: number;
  kind: string;
  state: State;
  attempts: number;
  parent: number | null;
  created_at: string;
  finished_at: string | null;
  error: string | null;
  payload: unknown;
}
interface StepView {
  name: string;
  state: State;
  attempts: number;
  rows: number | null;
  seconds: number | null;
  note: string | null;
  error: string | null;
}
interface RunView {
  id: number;
  pipeline: string;
  state: State;
  cause: string;
  date: string;
  file: string | null;
  created_at: string;
  finished_at: string | null;
  error: string | null;
  steps: StepView[];
}
interface PipelineView {
  name: string;
  steps: string[];
  cron: string | null;
  files: string | null;
  after: string | null;
  next_at: string | null;
  latest: RunView | null;
}
interface TableView {
  name: string;
  version: number | null;
  changed_at: string | null;
  complete_through: string | null;
  rows: number;
  bytes: number;
  columns: string[];
}
interface VersionView {
  version: number;
  at: string;
  what: string;
  rows: number | null;
}
interface StreamView {
  name: string;
  lag: number;
  watermark: string | null;
  open_windows: number;
  late_events: number;
  failed_events: number;
  state_bytes: number;
  error: string | null;
}
interface KeyView {
  id: number;
  name: string | null;
  admin: boolean;
  accounts: string[] | null;
  created_at: string;
  revoked_at: string | null;
}
interface NewKey {
  id: number;
  key: string;
}
interface Unfinished {
  waiting: number;
  queued: number;
  running: number;
}
interface Burst extends Unfinished {
  due_at: string;
  succeeded: number;
  dead: number;
  started_at: string | null;
  finished_at: string | null;
}
interface Activity {
  at: string;
  kind: string;
  succeeded: number;
  failed: number;
  mean_seconds: number;
  most_seconds: number;
}
interface Overview {
  now: string;
  dead: number;
  step_seconds: number;
  queues: (Unfinished & { kind: string; lag_seconds: number })[];
  bursts: Burst[];
  activity: Activity[];
  workers: { name: string; running: number; finished: number; last_finished_at: string | null }[];
}

/** What an element may hold. A string always becomes text. */
type Child = Node | string | number | null | undefined | false | Child[];

/** One stay on a page: `#/PAGE/SUBJECT?QUERY`. */
interface Visit {
  subject: string;
  query: URLSearchParams;
  /** Aborted on leaving. */
  signal: AbortSignal;
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  kind?: "main" | "number" | "actions";
}

interface Series {
  name: string;
  x: string[];
  y: (number | null)[];
  /** Each value as it is shown, since `y` has been through a float. */
  shown: string[];
  /** One of the style sheet's colours, without its dashes. */
  colour: string;
  isDotted?: boolean;
}

interface Figure {
  /** Lines and columns run over time, and bars over categories. */
  kind: "lines" | "columns" | "bars";
  label: string;
  series: Series[];
  span?: [string, string];
  unit?: string;
  /** A d3 time format. */
  timeFormat?: string;
}

interface Window {
  Plotly: {
    react(plot: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
    purge(plot: HTMLElement): void;
  };
}
