use std::path::Path;
use std::time::Duration;

use rusqlite::params_from_iter;
use rusqlite::types::ValueRef;
use serde_json::Value;

use super::Connection;
use crate::Result;

pub(super) fn connect(file: Option<&Path>, writes: bool) -> Result<rusqlite::Connection> {
    let connection = file.map_or_else(rusqlite::Connection::open_in_memory, rusqlite::Connection::open)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.set_prepared_statement_cache_capacity(128);
    // With a write-ahead log, FULL is the level that syncs every commit. macOS syncs only with `fullfsync`.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA wal_autocheckpoint = 16000; PRAGMA journal_size_limit = 134217728",
    )?;
    // Every commit empties the readers' caches, so only the writer gains from a large one.
    if writes {
        connection.execute_batch("PRAGMA cache_size = -16000")?;
    }
    Ok(connection)
}

fn bind(parameters: &[Value]) -> impl rusqlite::Params {
    params_from_iter(parameters.iter().map(|value| match value {
        Value::String(text) => ValueRef::Text(text.as_bytes()),
        other => other.as_i64().map_or(ValueRef::Null, ValueRef::Integer),
    }))
}

fn rows(statement: &mut rusqlite::Statement, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
    let columns = statement.column_count();
    let cell = |cell: ValueRef| match cell {
        ValueRef::Integer(number) => number.into(),
        // The strict reading is several times as fast.
        ValueRef::Text(text) => str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text).into(), Value::from),
        _ => Value::Null,
    };
    let rows =
        statement.query_map(bind(parameters), |row| (0..columns).map(|at| row.get_ref(at).map(cell)).collect())?;
    Ok(rows.collect::<Result<_, _>>()?)
}

impl Connection for rusqlite::Connection {
    fn begin(&mut self, writes: bool) -> Result<()> {
        self.script(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        Ok(self.prepare_cached(sql)?.execute(bind(parameters))? as u64)
    }

    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        rows(&mut *self.prepare_cached(sql)?, parameters)
    }

    fn query_each(&mut self, sql: &str, lists: &[&[Value]]) -> Result<Vec<Vec<Vec<Value>>>> {
        let mut statement = self.prepare_cached(sql)?;
        lists.iter().map(|list| rows(&mut statement, list)).collect()
    }

    fn dialect(&self, migration: &str) -> String {
        migration.replace("SERIAL_KEY", "ROW_KEY AUTOINCREMENT").replace("ROW_KEY", "INTEGER PRIMARY KEY")
    }
}
