//! The store's copy in memory, which notes the rows that a transaction touches.

use std::collections::{BTreeMap, HashMap};

use super::changes::{self, compress, damaged, decompress};
use crate::dialect::{Cell, Dialect, cells};
use crate::error::Result;
use crate::sqlite::Sqlite;

/// Changes that are larger than this go as a snapshot.
const LARGEST_CHANGES: usize = 4 << 20;

pub(super) struct Mirror {
    pub db: Sqlite,
    /// Read from the database, whose format may be an older one.
    tables: BTreeMap<String, MirroredTable>,
    version: i64,
}

#[derive(Default)]
struct MirroredTable {
    key: Vec<String>,
    columns: usize,
}

/// What a commit sends to the bucket, compressed.
pub(super) enum Written {
    Nothing,
    Rows(Vec<u8>),
    /// The whole database. The mirror that gave it is spent.
    Whole(Vec<u8>),
}

impl MirroredTable {
    fn key_of(&self, row: &str) -> String {
        Vec::from_iter(self.key.iter().map(|column| format!("{row}.{column}"))).join(", ")
    }
}

fn marks(count: usize) -> String {
    Vec::from_iter((1..=count).map(|number| format!("${number}"))).join(", ")
}

impl Mirror {
    /// `name` is the store's URL.
    pub fn of(name: &str, snapshot: Option<&[u8]>) -> Result<Mirror> {
        let mut db = Sqlite::from_image(name, snapshot.map(decompress).transpose()?.as_deref())?;
        let mut tables: BTreeMap<String, MirroredTable> = BTreeMap::new();
        let sql = "SELECT t.name, c.name, c.pk FROM sqlite_schema t, pragma_table_info(t.name) c
            WHERE t.type = 'table' ORDER BY c.pk";
        db.query(sql, &[], &mut |row| {
            let table = tables.entry(row.text(0)?.to_owned()).or_default();
            table.columns += 1;
            table.key.extend(row.flag(2).then_some(row.text(1)?.to_owned()));
            Ok(())
        })?;
        let mut script = String::from("PRAGMA temp_store = MEMORY;");
        for (name, table) in &tables {
            let (old, new) = (table.key_of("old"), table.key_of("new"));
            script += &format!("CREATE TEMP TABLE touched_{name} ({});", table.key.join(", "));
            for (event, keys) in [("INSERT", &new), ("DELETE", &old), ("UPDATE", &format!("{old}), ({new}"))]
            {
                script += &format!(
                    "CREATE TEMP TRIGGER {event}_{name} AFTER {event} ON main.{name}
                    BEGIN INSERT INTO touched_{name} VALUES ({keys}); END;"
                );
            }
        }
        db.run_script(&script)?;
        Ok(Mirror { version: db.version()?, db, tables })
    }

    /// Ends the open transaction, and gives what it did. The mirror has that only once the bucket does.
    pub fn take_written(&mut self) -> Result<Written> {
        let rows = self.touched_rows();
        if let Ok(None) = rows {
            return self.db.commit().and_then(|()| self.snapshot()).map(Written::Whole);
        }
        self.db.rollback()?;
        match rows?.filter(|rows| !rows.is_empty()) {
            Some(rows) => compress(&rows).map(Written::Rows),
            None => Ok(Written::Nothing),
        }
    }

    /// `None` if only a snapshot will do: for new tables, and for a new key, so that the log has nothing under the old.
    fn touched_rows(&mut self) -> Result<Option<Vec<u8>>> {
        if self.db.version()? != self.version {
            return Ok(None);
        }
        let mut out = Vec::new();
        for (name, table) in &self.tables {
            let (before, keys) = (out.len(), table.key.len());
            let sql = format!(
                "SELECT $1, k.*, t.* FROM (SELECT DISTINCT * FROM touched_{name}) k
                LEFT JOIN {name} t ON ({}) = ({})",
                table.key_of("t"),
                table.key_of("k")
            );
            self.db.query(&sql, cells![name], &mut |row| {
                let is_gone = row.0[1 + keys..].iter().all(|cell| *cell == Cell::Null);
                changes::write(&mut out, if is_gone { &row.0[..1 + keys] } else { row.0 });
                Ok(())
            })?;
            if out.len() > LARGEST_CHANGES || (name == "settings" && out.len() > before) {
                return Ok(None);
            }
        }
        Ok(Some(out))
    }

    /// Applies the changes of commits in a row. The first of them may be ones that it has already.
    pub fn apply(&mut self, compressed: &[u8]) -> Result<()> {
        let bytes = decompress(compressed)?;
        let (all, mut last) = (changes::read(&bytes)?, HashMap::new());
        for (position, change) in all.iter().enumerate() {
            let table = match change.first() {
                Some(Cell::Text(name)) => self.tables.get_key_value(*name),
                _ => None,
            };
            let (name, table) = table.ok_or_else(|| damaged("it changes a table that does not exist"))?;
            let key = change.get(..1 + table.key.len()).ok_or_else(|| damaged("a change has no key"))?;
            last.insert(key, (position, name, table));
        }
        let mut last = Vec::from_iter(last.into_values());
        last.sort_by_key(|(position, ..)| *position);
        self.db.execute("BEGIN", &[])?;
        // All go before any comes, or a unique index could trip half way.
        for (position, name, table) in &last {
            let keys = table.key.len();
            let sql = format!("DELETE FROM {name} WHERE ({}) = ({})", table.key_of(name), marks(keys));
            self.db.execute(&sql, &all[*position][1..=keys])?;
        }
        for (position, name, table) in &last {
            if let row @ [_, ..] = &all[*position][1 + table.key.len()..] {
                self.db.execute(&format!("INSERT INTO {name} VALUES ({})", marks(table.columns)), row)?;
            }
        }
        for name in std::collections::BTreeSet::from_iter(last.iter().map(|(_, name, _)| name)) {
            self.db.execute(&format!("DELETE FROM touched_{name}"), &[])?;
        }
        self.db.commit()
    }

    /// A SQLite file, compressed.
    pub fn snapshot(&mut self) -> Result<Vec<u8>> {
        compress(&self.db.image()?)
    }
}
