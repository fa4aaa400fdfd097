//! The SQLite dialect.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use belay_core::ids::Timestamp;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, params_from_iter};

use crate::dialect::{Access, Cell, Dialect, Row};
use crate::error::{Error, Result};
use crate::local_disk::require_local;
use crate::sqlite_copy::copy_to_memory;

/// "blay", in the file's header.
const APPLICATION_ID: i64 = 0x626c_6179;
/// How long to wait for other processes' transactions.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sqlite {
    connection: Connection,
    /// The database's name in error messages.
    name: String,
}

impl Sqlite {
    /// Opens the file, making it and its folder, private to the user, if need be.
    pub fn open(path: &Path) -> Result<Sqlite> {
        require_local(path)?;
        let name = path.display().to_string();
        let failed = |error: &dyn std::fmt::Display| Error::Database(format!("{name}: {error}"));
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .map_err(|error| failed(&error))?;
        }
        // An existing file is never opened here: closing a descriptor would drop this process's locks on it.
        match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(failed(&error)),
            _ => {}
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|error| failed(&error))?;
        connection.busy_timeout(PATIENCE).map_err(|error| failed(&error))?;
        let sqlite = Sqlite::new(connection, name);
        sqlite.prepare_file()?;
        Ok(sqlite)
    }

    /// The file's content, in memory, for a disk that is full or read-only. Whatever is written to it is lost.
    pub fn copy_of(path: &Path) -> Result<Sqlite> {
        let sqlite = Sqlite::new(copy_to_memory(path)?, path.display().to_string());
        sqlite.prepare_file().map(|()| sqlite)
    }

    /// A database that lasts as long as this value.
    pub fn in_memory() -> Result<Sqlite> {
        let connection = Connection::open_in_memory().map_err(|error| Error::Database(error.to_string()))?;
        Ok(Sqlite::new(connection, "memory".into()))
    }

    /// A database in memory with the content of a SQLite file, or an empty one.
    pub(crate) fn from_image(name: &str, image: Option<&[u8]>) -> Result<Sqlite> {
        let mut sqlite = Sqlite { name: name.to_owned(), ..Sqlite::in_memory()? };
        let read =
            image.map(|image| sqlite.connection.deserialize_read_exact(MAIN_DB, image, image.len(), false));
        sqlite.checked(read.transpose()).map(|_| sqlite)
    }

    /// The content as a SQLite file, with no trace of deleted rows.
    pub(crate) fn image(&mut self) -> Result<Vec<u8>> {
        self.run_script("VACUUM")?;
        let image = self.connection.serialize(MAIN_DB).map(|image| image.to_vec());
        self.checked(image)
    }

    pub(crate) fn run_script(&self, statements: &str) -> Result<()> {
        self.checked(self.connection.execute_batch(statements))
    }

    fn new(connection: Connection, name: String) -> Sqlite {
        connection.set_prepared_statement_cache_capacity(192);
        Sqlite { connection, name }
    }

    fn prepare_file(&self) -> Result<()> {
        let look = "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id";
        let header =
            self.connection.query_row(look, [], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)));
        let (application, tables) = self.checked(header)?;
        if application != APPLICATION_ID && tables > 0 {
            return Err(Error::Database(format!("{} is some other program's database", self.name)));
        }
        self.checked(self.connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"))?;
        if tables > 0 {
            return Ok(());
        }
        // Changing the journal mode does not wait for other connections by itself.
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.connection.execute_batch("PRAGMA journal_mode = WAL") {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                result => return self.checked(result),
            }
        }
    }

    fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| Error::Database(format!("{}: {error}", self.name)))
    }

    fn prepare(&self, sql: &str) -> Result<rusqlite::CachedStatement<'_>> {
        // To SQLite `$2` is a name, numbered by where it first appears.
        self.checked(self.connection.prepare_cached(&sql.replace('$', "?")))
    }
}

fn values<'a>(parameters: &'a [Cell<'a>]) -> impl rusqlite::Params {
    params_from_iter(parameters.iter().map(|cell| match *cell {
        Cell::Null => ValueRef::Null,
        Cell::Integer(number) => ValueRef::Integer(number),
        Cell::Text(text) => ValueRef::Text(text.as_bytes()),
    }))
}

impl Dialect for Sqlite {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.execute(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" }, &[]).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    fn rollback(&mut self) -> Result<()> {
        // SQLite ends a transaction by itself on some errors, a full disk among them.
        if self.connection.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK", &[]).map(drop) }
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<usize> {
        self.checked(self.prepare(sql)?.execute(values(parameters)))
    }

    fn query(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let columns = statement.column_count();
        let mut rows = self.checked(statement.query(values(parameters)))?;
        while let Some(row) = self.checked(rows.next())? {
            let cell = |column| match row.get_ref(column) {
                Ok(ValueRef::Integer(number)) => Cell::Integer(number),
                Ok(ValueRef::Text(bytes)) => std::str::from_utf8(bytes).map_or(Cell::Null, Cell::Text),
                _ => Cell::Null,
            };
            each(Row(&(0..columns).map(cell).collect::<Vec<_>>()))?;
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Timestamp> {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Timestamp(i64::try_from(elapsed.as_millis()).unwrap_or(i64::MAX)))
    }

    fn version(&mut self) -> Result<i64> {
        self.checked(self.connection.query_row("PRAGMA user_version", [], |row| row.get(0)))
    }

    fn set_version(&mut self, version: i64) -> Result<()> {
        let pragmas = format!("PRAGMA user_version = {version}; PRAGMA application_id = {APPLICATION_ID}");
        self.checked(self.connection.execute_batch(&pragmas))
    }
}
