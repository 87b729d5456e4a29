use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use postgres::config::{Host, SslMode};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use postgres::{Client, Config, Row, RowIter, Statement};
use rustls_platform_verifier::BuilderVerifierExt;
use serde_json::Value;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Connection;
use crate::{Error, Result};

/// A machine that freezes in a transaction must not hold up the others for long. A statement's plan is kept, so one
/// made while a table was small must not go on scanning it: queries are written for look-ups in indexes, as SQLite runs
/// them. That makes some plans look dear, and compiling those would take far longer than running them.
const SESSION: &str = "SET synchronous_commit = on; SET idle_in_transaction_session_timeout = '30s';
    SET lock_timeout = '60s'; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET client_min_messages = warning";
/// Each statement then sees all that earlier writers committed. The lock is one per schema.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('squelch'), hashtext(current_schema()))";

pub(super) struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
}

pub(super) fn connector(url: &str) -> Result<impl Fn() -> Result<Postgres> + use<>> {
    // The parser's own message could quote the password.
    let mut config: Config = url.parse().map_err(|_| {
        Error::Invalid("the database URL is not valid; write it as postgres://USER:PASSWORD@HOST/DATABASE".into())
    })?;
    if config.get_ssl_mode() == SslMode::Prefer {
        let is_remote = |host: &Host| matches!(host, Host::Tcp(name) if name != "localhost" && !name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        let remote =
            config.get_hosts().iter().any(is_remote) || config.get_hostaddrs().iter().any(|ip| !ip.is_loopback());
        config.ssl_mode(if remote { SslMode::Require } else { SslMode::Disable });
    }
    config.connect_timeout(Duration::from_secs(10)).tcp_user_timeout(Duration::from_secs(30));
    config.keepalives_idle(Duration::from_secs(30));
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_platform_verifier())
        .map_err(|error| Error::Invalid(format!("cannot set up TLS: {error}")))?;
    let tls = MakeRustlsConnect::new(tls.with_no_client_auth());
    Ok(move || {
        let mut client = config.connect(tls.clone())?;
        client.batch_execute(SESSION)?;
        Ok(Postgres { client, statements: HashMap::default() })
    })
}

#[derive(Debug)]
struct Parameter<'a>(&'a Value);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.0 {
            Value::Null => Ok(IsNull::Yes),
            Value::String(text) => text.to_sql_checked(kind, out),
            other => other.as_i64().to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn cell(row: &Row, at: usize) -> Result<Value> {
    Ok(match *row.columns()[at].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at)?.into(),
        _ => row.try_get::<_, Option<String>>(at)?.into(),
    })
}

fn cells(rows: RowIter) -> Result<Vec<Vec<Value>>> {
    let rows: Vec<Row> = rows.collect()?;
    rows.iter().map(|row| (0..row.len()).map(|at| cell(row, at)).collect()).collect()
}

/// A statement for one list of `width` parameters, as one that takes an array for each. A query's rows end with the
/// position of their list, from 1.
fn for_arrays(sql: &str, width: usize) -> String {
    let each = |prefix| Vec::from_iter((1..=width).map(|at| format!("{prefix}{at}"))).join(", ");
    let given = format!("unnest({}) WITH ORDINALITY AS given ({}, list_number)", each("$"), each("p"));
    let sql = sql.replace('?', "given.p");
    match &sql[.."SELECT".len()] {
        "SELECT" => format!("SELECT found.*, list_number FROM {given}, LATERAL ({sql} OFFSET 0) AS found"),
        "UPDATE" => sql.replacen("WHERE ", &format!("FROM {given} WHERE "), 1),
        "DELETE" => sql.replacen("WHERE ", &format!("USING {given} WHERE "), 1),
        _ => {
            let (head, rest) = sql.split_once("VALUES (").expect("it is an insert of values");
            format!("{head}SELECT {}", rest.replacen(')', &format!(" FROM {given}"), 1))
        }
    }
}

impl Postgres {
    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql.to_owned(), self.client.prepare(&sql.replace('?', "$"))?);
        }
        Ok(self.statements[sql].clone())
    }

    fn start(&mut self, sql: &str, parameters: &[Value]) -> Result<RowIter<'_>> {
        let statement = self.prepare(sql)?;
        Ok(self.client.query_raw(&statement, parameters.iter().map(Parameter))?)
    }
}

impl Connection for Postgres {
    fn begin(&mut self, writes: bool) -> Result<()> {
        self.script(if writes { BEGIN_WRITE } else { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql)?)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        let mut rows = self.start(sql, parameters)?;
        while rows.next()?.is_some() {}
        Ok(rows.rows_affected().unwrap_or(0))
    }

    fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        cells(self.start(sql, parameters)?)
    }

    fn query_each(&mut self, sql: &str, lists: &[&[Value]]) -> Result<Vec<Vec<Vec<Value>>>> {
        // The statement for one list knows the types. The one for all is planned each time, for as many as there are.
        let for_one = self.prepare(sql)?;
        let arrays = for_one.params().iter().enumerate().map(|(at, kind)| {
            let kind = if *kind == Type::INT8 { Type::INT8_ARRAY } else { Type::TEXT_ARRAY };
            (Vec::from_iter(lists.iter().map(|list| Parameter(&list[at]))), kind)
        });
        let (sql, mut answers) = (for_arrays(sql, arrays.len()), vec![Vec::new(); lists.len()]);
        for mut row in cells(self.client.query_typed_raw(&sql, arrays)?)? {
            let position = row.split_off(for_one.columns().len()).first().and_then(Value::as_u64).unwrap_or(1);
            answers[position as usize - 1].push(row);
        }
        Ok(answers)
    }

    fn dialect(&self, migration: &str) -> String {
        with_trigger_functions(migration)
            .replace("SERIAL_KEY", "ROW_KEY GENERATED ALWAYS AS IDENTITY")
            .replace("ROW_KEY", "BIGINT PRIMARY KEY")
            .replace(" WITHOUT ROWID", "")
    }
}

/// Migrations write a trigger as SQLite does. Here its body has to be a function.
fn with_trigger_functions(migration: &str) -> String {
    let mut parts = migration.split("CREATE TRIGGER ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| {
        let (head, rest) = part.split_once("\nBEGIN").expect("a trigger has a body");
        let (body, rest) = rest.split_once("\nEND;").expect("a trigger's body ends");
        let name = head.split(' ').next().unwrap_or(head);
        format!(
            "{sql}CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NULL; END $$;
             CREATE TRIGGER {head} EXECUTE FUNCTION {name}();{rest}"
        )
    })
}
