//! Stated limits on input. Each is far above real use; `docs/limits.md` lists them.

/// Fields, filters or sort keys in one report.
pub const FIELDS: usize = 500;
/// Accounts that one report or key names.
pub const ACCOUNTS: usize = 10_000;
/// Values in one filter.
pub const FILTER_VALUES: usize = 10_000;
/// Bytes in the name of a schedule or key, in a cron, and in an idempotency key.
pub const NAME_BYTES: usize = 200;
/// Bytes in one row of a text file.
pub const ROW_BYTES: usize = 16 << 20;
/// Cells in one row of a file.
pub const ROW_CELLS: usize = 16_384;
/// Bytes in the body of an HTTP request.
pub const BODY_BYTES: usize = 1 << 20;
/// Places of a `decimal(N)` or of `decimals: N`.
pub const DECIMAL_PLACES: u8 = 12;
/// Places of a `decimal(38, N)`.
pub const WIDE_DECIMAL_PLACES: u8 = 18;
/// Addresses that one report is mailed to.
pub const RECIPIENTS: usize = 50;
/// Missed occurrences that one schedule makes up for.
pub const CATCH_UP: usize = 400;
/// Bytes of events in one HTTP request.
pub const EVENT_BYTES: usize = 16 << 20;
/// Keys that a table remembers, to drop repeated events.
pub const EVENT_KEYS: usize = 7_000_000;
/// Streams that feed each other in a row.
pub const STREAM_DEPTH: usize = 8;
/// Partitions of one stream.
pub const STREAM_PARTITIONS: u32 = 64;
/// Sliding windows that hold one event.
pub const OVERLAPPING_WINDOWS: u32 = 1440;

/// Rows of a preview.
pub const PREVIEW_ROWS: u32 = 1000;
/// Bytes of the files in one HTTP request.
pub const UPLOAD_BYTES: usize = 16 << 30;
/// Bytes of the schedules, the messages or the script in an admin's HTTP request.
pub const ADMIN_BODY_BYTES: usize = 512 << 20;
/// Unfinished reports that one account has asked for through the LY Ads API.
pub const LY_UNFINISHED: u32 = 60;
/// Versions that a table keeps, unless it says otherwise.
pub const TABLE_VERSIONS: u64 = 5000;
/// A gzip file or a workbook may unpack to this many times its size, and the free bytes more.
pub const EXPANSION: u64 = 250;
pub const FREE_EXPANSION_BYTES: u64 = 256 << 20;
/// Brackets within each other in SQL.
pub const SQL_BRACKETS: usize = 45;
/// Words and signs in a stretch of SQL with no comma.
pub const SQL_CHAIN: usize = 1000;
/// Joins and unions in one query.
pub const SQL_RELATIONS: usize = 200;
