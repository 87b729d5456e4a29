//! The little that differs between the two databases, behind [`Connection`].
//!
//! Queries number their parameters `?1`, `?2`. A cell is an integer, text or null, and serde reads a row by position
//! into a tuple or a struct.
//!
//! A statement for many rows is written for one, and given a list of parameters for each. SQLite runs it again and
//! again. PostgreSQL would pay a round trip for each, so there it is rewritten to take arrays.

pub mod column;
mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{FairMutex, Mutex};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Policy, Result};

/// Applied in order, once each. A released migration never changes.
const MIGRATIONS: [&str; 3] = [
    include_str!("../../migrations/1.sql"),
    concat!(
        include_str!("../../migrations/2/proposals.sql"),
        include_str!("../../migrations/2/skills.sql"),
        include_str!("../../migrations/2/tallies.sql"),
        include_str!("../../migrations/2/precedent.sql"),
        include_str!("../../migrations/2/tuning.sql"),
        include_str!("../../migrations/2/accounts.sql"),
        include_str!("../../migrations/2/worklist.sql"),
        include_str!("../../migrations/2/traffic.sql"),
        include_str!("../../migrations/2/lab.sql"),
    ),
    include_str!("../../migrations/3/indexes.sql"),
];
const READERS: usize = 4;
/// How many lists of parameters are in memory, and in one statement, at a time.
const LISTS_AT_ONCE: usize = 1_000;

macro_rules! list {
    ($($value:expr),* $(,)?) => { [$($crate::db::parameter(serde_json::json!($value))),*] };
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &list![$($value),*] };
}

/// PostgreSQL's text cannot hold NUL, and an alert that has one must be stored all the same.
pub fn parameter(value: Value) -> Value {
    match value {
        Value::String(text) if text.contains('\0') => text.replace('\0', "\u{fffd}").into(),
        Value::Bool(flag) => i64::from(flag).into(),
        other => other,
    }
}

trait Connection: Send {
    /// Starts a transaction. One that writes waits for every other writer, in any process.
    fn begin(&mut self, writes: bool) -> Result<()>;
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64>;
    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>>;
    /// The rows for each list of parameters, of which there is at least one. Those of a write may all be with the first.
    fn query_each(&mut self, sql: &str, lists: &[&[Value]]) -> Result<Vec<Vec<Vec<Value>>>>;
    /// A migration in this database's words.
    fn dialect(&self, migration: &str) -> String;
}

/// Is told whether the connection is the one that writes.
type Connect = dyn Fn(bool) -> Result<Box<dyn Connection>> + Send + Sync;
type Slot = Option<Box<dyn Connection>>;

/// What differs between the handles on one database.
#[derive(Clone)]
pub struct Setup {
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub outbox: Arc<[&'static str]>,
    pub policy: Option<Arc<dyn Policy>>,
}

impl Default for Setup {
    fn default() -> Self {
        Setup { clock: Arc::new(Timestamp::now), outbox: Arc::new([]), policy: None }
    }
}

pub struct Database {
    connect: Box<Connect>,
    /// Fair, so that a busy intake and a busy gate cannot starve each other or a lease's renewal.
    writer: FairMutex<Slot>,
    /// Empty for a database in memory, which only its one connection can see.
    readers: Vec<Mutex<Slot>>,
}

impl Database {
    pub fn sqlite(file: Option<PathBuf>) -> Result<Database> {
        Self::new(if file.is_some() { READERS } else { 0 }, move |writes| sqlite::connect(file.as_deref(), writes))
    }

    pub fn postgres(url: &str) -> Result<Database> {
        let connect = postgres::connector(url)?;
        Self::new(READERS, move |_| connect())
    }

    fn new<C: Connection + 'static>(
        readers: usize,
        connect: impl Fn(bool) -> Result<C> + Send + Sync + 'static,
    ) -> Result<Database> {
        let database = Database {
            connect: Box::new(move |writes| Ok(Box::new(connect(writes)?))),
            writer: FairMutex::new(None),
            readers: (0..readers).map(|_| Mutex::new(None)).collect(),
        };
        database.write(&Setup::default(), migrate)?;
        Ok(database)
    }

    pub fn read<T>(&self, setup: &Setup, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        match self.readers.iter().find_map(Mutex::try_lock).or_else(|| self.readers.last().map(Mutex::lock)) {
            Some(mut slot) => self.transact(&mut slot, false, setup, work),
            None => self.write(setup, work),
        }
    }

    pub fn write<T>(&self, setup: &Setup, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.transact(&mut self.writer.lock(), true, setup, work)
    }

    fn transact<T>(
        &self,
        slot: &mut Slot,
        writes: bool,
        setup: &Setup,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let begin = |mut connection: Box<dyn Connection>| connection.begin(writes).map(|()| connection);
        // The connection leaves its slot meanwhile, so that a panic closes it and frees the database.
        let connection = match slot.take().map(begin) {
            Some(Ok(connection)) => connection,
            // The server may have restarted since the connection was last used.
            _ => begin((self.connect)(writes)?)?,
        };
        let mut transaction = Transaction { connection, now: (setup.clock)().as_millisecond(), setup: setup.clone() };
        let result = work(&mut transaction).and_then(|value| transaction.connection.script("COMMIT").map(|()| value));
        if result.is_ok() || transaction.connection.script("ROLLBACK").is_ok() {
            *slot = Some(transaction.connection);
        }
        result
    }
}

fn migrate(db: &mut Transaction) -> Result<()> {
    db.connection.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT NOT NULL PRIMARY KEY)")?;
    let applied = db.number("SELECT COUNT(*) FROM migrations", &[])? as usize;
    if applied > MIGRATIONS.len() {
        return Err(Error::Invalid("a newer release of Squelch wrote this database; upgrade to open it".into()));
    }
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(applied) {
        db.connection.script(&db.connection.dialect(migration))?;
        db.execute("INSERT INTO migrations VALUES (?1)", params![index + 1])?;
    }
    crate::tallies::catch_up(db)
}

fn deserialize<T: DeserializeOwned>(rows: Vec<Vec<Value>>) -> Result<Vec<T>> {
    rows.into_iter().map(|row| Ok(serde_json::from_value(row.into())?)).collect()
}

pub struct Transaction {
    connection: Box<dyn Connection>,
    /// When the transaction got its turn, in milliseconds.
    pub now: i64,
    pub setup: Setup,
}

impl Transaction {
    /// Returns the number of rows changed.
    pub fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        self.connection.execute(sql, parameters)
    }

    pub fn rows<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
        deserialize(self.connection.query(sql, parameters)?)
    }

    /// The rows of a `SELECT` for each list of parameters.
    pub fn rows_for_each<T: DeserializeOwned, const N: usize>(
        &mut self,
        sql: &str,
        lists: impl IntoIterator<Item = [Value; N]>,
    ) -> Result<Vec<Vec<T>>> {
        let (mut lists, mut answers) = (lists.into_iter().fuse(), Vec::new());
        loop {
            let some = Vec::from_iter(lists.by_ref().take(LISTS_AT_ONCE));
            if some.is_empty() {
                return Ok(answers);
            }
            for rows in self.connection.query_each(sql, &Vec::from_iter(some.iter().map(|list| &list[..])))? {
                answers.push(deserialize(rows)?);
            }
        }
    }

    /// All those rows together, or what a write returns.
    pub fn all_rows<T: DeserializeOwned, const N: usize>(
        &mut self,
        sql: &str,
        lists: impl IntoIterator<Item = [Value; N]>,
    ) -> Result<Vec<T>> {
        Ok(self.rows_for_each(sql, lists)?.into_iter().flatten().collect())
    }

    /// Writes for each list of parameters. No two lists may change the same row. An `INSERT` has its parameters only
    /// in `VALUES`, with no brackets among them, and an `UPDATE` or `DELETE` has no subquery.
    pub fn execute_each<const N: usize>(
        &mut self,
        sql: &str,
        lists: impl IntoIterator<Item = [Value; N]>,
    ) -> Result<()> {
        self.rows_for_each::<Value, N>(sql, lists).map(drop)
    }

    pub fn row<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Option<T>> {
        Ok(self.rows(sql, parameters)?.pop())
    }

    /// The rows of a query for one column.
    pub fn values<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
        Ok(self.rows(sql, parameters)?.into_iter().map(|(value,)| value).collect())
    }

    pub fn value<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }

    /// The answer of a query that always has one: a count, a sum or a new row's key.
    pub fn number(&mut self, sql: &str, parameters: &[Value]) -> Result<i64> {
        self.value(sql, parameters)?.ok_or_else(|| Error::Database("a query gave no row".into()))
    }
}
