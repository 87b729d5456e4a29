//! Logs of any shape into batches of fields.
//!
//! [`read`] turns files of every format into [`Batch`]es of JSON records, so there is one fast path.
//! A [`Schema`] names the fields that its user wants, and a [`Reader`] finds just those in a record.

mod alerts;
mod csv_alerts;
mod event;
mod input;
mod json;
mod layout;
mod mapping;
mod names;
mod replace;
mod schema;
mod time;

pub use alerts::{AlertFormat, ReadAlert, UnknownSeverities};
pub use csv_alerts::CsvAlerts;
pub use event::{Event, Reader, Reading};
pub use input::{Batch, Inputs, MAX_RECORD_BYTES, Problem, Problems, read, read_lines};
pub use json::{Line, Value, lossy, to_raw, write_string};
pub use layout::{Layout, Sign, Stored};
pub use mapping::{Mapping, SourceDefinition};
pub use replace::{Draft, replace_file};
pub use schema::{Field, FieldSet, Schema, SourceId};
pub use time::{DateOrder, parse_time};
