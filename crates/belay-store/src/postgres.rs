//! The PostgreSQL dialect. belay's tables are in a schema of their own.

use std::collections::HashMap;
use std::time::Instant;

use belay_core::ids::Timestamp;
use postgres::error::SqlState;
use postgres::types::{ToSql, Type};
use postgres::{Client, SimpleQueryMessage, Statement};

use crate::address::Address;
use crate::dialect::{Access, Cell, Dialect, Row};
use crate::error::{Error, Result};

/// Every writer holds this advisory lock, alone or shared. It is "blay" in ASCII.
const WRITERS: i64 = 0x626c_6179;
/// A process that is paused in a transaction loses the transaction well before anyone's lease runs out.
const SETTINGS: &str =
    "SET search_path = belay; SET synchronous_commit = on; SET idle_in_transaction_session_timeout = '8s'";
const CLOCK: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint";

pub struct Postgres {
    address: Address,
    /// The connection is made when it is first needed, and again after it has broken.
    session: Option<PgSession>,
}

struct PgSession {
    client: Client,
    statements: HashMap<(String, Vec<Type>), Statement>,
    /// The database's time as the open transaction began, and ours.
    began: Option<(Timestamp, Instant)>,
}

impl Postgres {
    /// Does not connect until the first use.
    pub fn new(url: &str) -> Result<Postgres> {
        Ok(Postgres { address: Address::parse(url)?, session: None })
    }

    fn connect(&self) -> std::result::Result<PgSession, postgres::Error> {
        let mut client = self.address.connect()?;
        client.batch_execute(SETTINGS)?;
        Ok(PgSession { client, statements: HashMap::new(), began: None })
    }

    /// Never connects: a transaction that has lost its connection must not go on in another.
    fn run<T>(
        &mut self,
        work: impl FnOnce(&mut PgSession) -> std::result::Result<T, postgres::Error>,
    ) -> Result<T> {
        let lost = || Error::Unreachable(format!("{}: the connection was lost", self.address));
        let result = blocking(|| self.session.as_mut().map(work)).ok_or_else(lost)?;
        result.map_err(|error| self.failed(&error))
    }

    fn failed(&mut self, error: &postgres::Error) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = error.as_db_error().map_or_else(
            || causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
            |error| error.message().to_owned(),
        );
        let message = format!("{}: {cause}", self.address);
        // Lost connections, deadlocks, a lack of resources, a shutdown, and a standby that is not promoted yet.
        let may_pass = |code: &SqlState| {
            matches!(&code.code()[..2], "08" | "40" | "53" | "57") || matches!(code.code(), "25P03" | "25006")
        };
        // TLS reports a certificate that it refuses as invalid data, which waiting does not fix.
        let io = std::error::Error::source(error).and_then(|source| source.downcast_ref::<std::io::Error>());
        let is_broken =
            error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
        if error.code().map_or(is_broken, may_pass) {
            blocking(|| self.session = None);
            Error::Unreachable(message)
        } else {
            Error::Database(message)
        }
    }

    fn open(&mut self, sql: &str) -> Result<()> {
        if self.session.is_none() {
            self.session = Some(blocking(|| self.connect()).map_err(|error| self.failed(&error))?);
        }
        self.run(|session| {
            session.began = Some((Timestamp::default(), Instant::now()));
            let last =
                session.client.simple_query(sql)?.into_iter().rev().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                    _ => None,
                });
            session.began = last.map(|now| (Timestamp(now), Instant::now()));
            Ok(())
        })
    }

    fn with_statement<T>(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        work: impl FnOnce(
            &mut Client,
            &Statement,
            &[&(dyn ToSql + Sync)],
        ) -> std::result::Result<T, postgres::Error>,
    ) -> Result<T> {
        let kind = |cell: &Cell<'_>| match cell {
            Cell::Null => Type::UNKNOWN,
            Cell::Integer(_) => Type::INT8,
            Cell::Text(_) => Type::TEXT,
        };
        let key = (sql.to_owned(), parameters.iter().map(kind).collect::<Vec<_>>());
        self.run(|PgSession { client, statements, .. }| {
            let statement = match statements.get(&key) {
                Some(statement) => statement.clone(),
                None => client.prepare_typed(sql, &key.1)?,
            };
            let value = |(cell, kind): (&Cell<'_>, &Type)| -> Box<dyn ToSql + Sync> {
                match *cell {
                    Cell::Null if *kind == Type::INT8 => Box::new(None::<i64>),
                    Cell::Null => Box::new(None::<String>),
                    Cell::Integer(number) => Box::new(number),
                    // PostgreSQL's text cannot hold a NUL. No stored name has one, so a search for one finds
                    // nothing.
                    Cell::Text(text) => Box::new(text.replace('\0', "\u{fffd}")),
                }
            };
            let values: Vec<_> = parameters.iter().zip(statement.params()).map(value).collect();
            let result = work(client, &statement, &values.iter().map(Box::as_ref).collect::<Vec<_>>());
            statements.entry(key).or_insert(statement);
            result
        })
    }
}

/// The client runs a runtime of its own, which must not start inside the caller's.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

impl Drop for Postgres {
    fn drop(&mut self) {
        blocking(|| self.session = None);
    }
}

impl Dialect for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        let sql = match access {
            Access::Read => format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {CLOCK}"),
            Access::Write => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({WRITERS}); {CLOCK}"
            ),
            Access::Shared => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock_shared({WRITERS}); {CLOCK}"
            ),
        };
        let was_connected = self.session.is_some();
        match self.open(&sql) {
            // The connection may have broken long ago, while it lay idle.
            Err(Error::Unreachable(_)) if was_connected => self.open(&sql),
            result => result,
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.run(|session| session.client.batch_execute("COMMIT").map(|()| session.began = None))
    }

    fn rollback(&mut self) -> Result<()> {
        if self.session.as_ref().is_none_or(|session| session.began.is_none()) {
            return Ok(());
        }
        // Closing the connection rolls back too.
        if self
            .run(|session| session.client.batch_execute("ROLLBACK").map(|()| session.began = None))
            .is_err()
        {
            blocking(|| self.session = None);
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<usize> {
        Ok(self
            .with_statement(sql, parameters, |client, statement, values| client.execute(statement, values))?
            as usize)
    }

    fn query(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        for row in
            self.with_statement(sql, parameters, |client, statement, values| client.query(statement, values))?
        {
            let cell = |(column, of): (usize, &postgres::Column)| match *of.type_() {
                Type::INT8 => row.try_get::<_, Option<i64>>(column).map(Cell::from),
                Type::INT4 => {
                    row.try_get::<_, Option<i32>>(column).map(|number| number.map(i64::from).into())
                }
                _ => row.try_get::<_, Option<&str>>(column).map(Cell::from),
            };
            let cells: std::result::Result<Vec<_>, _> = row.columns().iter().enumerate().map(cell).collect();
            each(Row(&cells.map_err(|error| Error::damaged("the state", error))?))?;
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Timestamp> {
        let began = self.run(|session| Ok(session.began))?;
        let (theirs, ours) =
            began.ok_or_else(|| Error::Database(format!("{} did not tell its time", self.address)))?;
        Ok(Timestamp(theirs.0 + ours.elapsed().as_millis() as i64))
    }

    fn version(&mut self) -> Result<i64> {
        // A scan of the catalog, unlike its cache, sees what another process has made while this one waited.
        let exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'belay' AND tablename = 'format'";
        self.run(|session| match session.client.query_opt(exists, &[])? {
            Some(_) => session.client.query_one("SELECT version FROM belay.format", &[])?.try_get(0),
            None => Ok(0),
        })
    }

    fn set_version(&mut self, version: i64) -> Result<()> {
        self.run(|PgSession { client, .. }| {
            // If the schema was created beforehand, belay needs no right to create schemas.
            if client.query_opt("SELECT 1 FROM pg_namespace WHERE nspname = 'belay'", &[])?.is_none() {
                client.batch_execute("CREATE SCHEMA belay")?;
            }
            client.batch_execute(&format!(
                "CREATE TABLE IF NOT EXISTS belay.format (version BIGINT NOT NULL);
                DELETE FROM belay.format; INSERT INTO belay.format VALUES ({version})"
            ))
        })
    }

    fn lock(&mut self, name: &str) -> Result<()> {
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &[Cell::Text(name)]).map(drop)
    }

    fn allow_pauses(&mut self) -> Result<()> {
        self.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'", &[]).map(drop)
    }

    fn for_update(&self, skips: bool) -> &'static str {
        if skips { " FOR UPDATE SKIP LOCKED" } else { " FOR UPDATE" }
    }

    fn another(&self) -> Option<Box<dyn Dialect>> {
        Some(Box::new(Postgres { address: self.address.clone(), session: None }))
    }
}
