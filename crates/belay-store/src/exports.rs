//! Exports, and the stacks that import them. The messages are CloudFormation's, which clients match on.
//!
//! 1. An import is recorded in the write that begins its deployment, if the export is still as planned.
//! 2. An export is reserved before the commit that adds, changes or removes it, if nobody imports it.
//! 3. From then until the verdict nobody can import it, except the stacks that commit along with it.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::ids::Place;
use belay_core::model::{Outputs, Pending, Stack};

use crate::cipher::SecretCipher;
use crate::dialect::{Row, cells};
use crate::error::{Error, Result};
use crate::leases::Lease;
use crate::stacks::{StackKey, place_key};
use crate::store::{Store, Tx};

pub(crate) const EXPORT: &str = "an export";
const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct Export {
    pub name: String,
    /// Masked if it is secret.
    pub value: Value,
    pub stack: StackKey,
}

/// Each export's name and value. One whose name is not known yet is left out.
fn exported(outputs: &Outputs) -> Result<BTreeMap<String, &Value>> {
    if let Some((name, _)) = outputs.iter().find(|(_, output)| output.export_name.has_secret()) {
        return Err(Error::Export(format!("The export name of the output {name} cannot be secret")));
    }
    let is_long = |name: std::borrow::Cow<'_, str>| name.chars().count() > LONGEST_NAME;
    if let Some((name, _)) =
        outputs.iter().find(|(_, output)| output.export_name.expose_text().is_some_and(is_long))
    {
        return Err(Error::Export(format!(
            "The export name of the output {name} is longer than {LONGEST_NAME} characters"
        )));
    }
    let mut exported = BTreeMap::new();
    for output in outputs.values() {
        if let Some(name) = output.export_name.expose_text()
            && exported.insert(name.to_string(), &output.value).is_some()
        {
            return Err(Error::Export(format!(
                "The Outputs section contains duplicate Export names: {name}"
            )));
        }
    }
    Ok(exported)
}

impl Store {
    /// What a stack under the root `root` gets by importing `name` at `place`, and perhaps from no place.
    pub fn export(
        &self,
        name: &str,
        place: Option<&Place>,
        with_unplaced: bool,
        root: &str,
    ) -> Result<Option<Value>> {
        Ok(self.read(|tx| tx.export(name, place, with_unplaced, root))?.map(|(_, value, _)| value))
    }

    /// Those that can be imported at `place`, by name.
    pub fn exports(&self, place: Option<&Place>) -> Result<Vec<Export>> {
        let sql = "SELECT name, value, stack FROM exports WHERE place IN ('', $1) AND value IS NOT NULL ORDER BY name";
        let read = |row: Row<'_>| {
            let (name, stack) = (row.text(0)?.to_owned(), StackKey(row.text(2)?.to_owned()));
            Ok(Export { name, value: SecretCipher::peek(EXPORT, row.text(1)?)?, stack })
        };
        self.read(|tx| tx.rows(sql, cells![&place_key(place)], read))
    }

    /// The names of the stacks that import the export.
    pub fn importers(&self, export: &Export) -> Result<Vec<String>> {
        self.read(|tx| tx.importers(&export.stack, &export.name, ""))
    }

    /// Fails as [`Store::reserve_exports`] would, as far as the outputs are known. `key` is `None` for a new stack.
    pub fn check_exports(
        &self,
        key: Option<&StackKey>,
        place: Option<&Place>,
        outputs: &Outputs,
    ) -> Result<()> {
        self.read(|tx| tx.changing_exports(key, place, outputs).map(drop))
    }

    /// Fails as beginning a destroy of the stack would, if another stack imports from it.
    pub fn check_unimported(&self, key: &StackKey, stack: &Stack) -> Result<()> {
        self.read(|tx| tx.check_unimported(key, stack))
    }

    /// Fails if a stack that is not under the same root imports from this nested one.
    pub fn check_unimported_outside(&self, key: &StackKey, stack: &Stack) -> Result<()> {
        self.read(|tx| {
            let sql = "SELECT name FROM exports WHERE stack = $1 ORDER BY name";
            let names = tx.rows(sql, cells![&key.0], |row| row.text(0).map(String::from))?;
            names.iter().try_for_each(|name| tx.require_unused(key, name, &stack.root_id(), "deleted"))
        })
    }

    /// Makes sure that the stack can commit with these outputs, or fails with [`Error::Export`].
    pub fn reserve_exports(&self, lease: &Lease, stack: &Stack, outputs: &Outputs) -> Result<()> {
        self.write(|tx| {
            tx.fence(lease)?;
            let (place, root) = (place_key(stack.place.as_ref()), stack.root_id());
            for (name, next) in tx.changing_exports(Some(&lease.key), stack.place.as_ref(), outputs)? {
                let next = next.map(|value| tx.cipher.seal(EXPORT, &value)).transpose()?;
                let sql = "INSERT INTO exports VALUES ($1, $2, $3, $4, NULL, 1, $5)
                    ON CONFLICT (place, name) DO UPDATE SET changing = 1, next = $5";
                tx.db.execute(sql, cells![&place, &name, &lease.key.0, &root, next.as_ref()])?;
            }
            Ok(())
        })
    }
}

impl Tx<'_> {
    /// The exporting stack, the value, and whether another transaction is about to change it.
    fn export(
        &mut self,
        name: &str,
        place: Option<&Place>,
        with_unplaced: bool,
        root: &str,
    ) -> Result<Option<(String, Value, bool)>> {
        let sql = "SELECT stack, CASE WHEN changing = 1 AND root = $3 THEN next ELSE value END,
                CASE WHEN root = $3 THEN 0 ELSE changing END
            FROM exports WHERE name = $1 AND place IN ($4, $2) ORDER BY place DESC";
        let cipher = self.cipher;
        let read = |row: Row<'_>| {
            let found = |value| Ok((row.text(0)?.to_owned(), cipher.open(EXPORT, value)?, row.flag(2)));
            row.maybe_text(1).map(found).transpose()
        };
        let (here, also) = (place_key(place), place_key(place.filter(|_| !with_unplaced)));
        Ok(self.rows(sql, cells![name, &here, root, &also], read)?.into_iter().flatten().next())
    }

    /// Leaves out the exporter itself, and the stacks under the root `except`.
    fn importers(&mut self, exporter: &StackKey, name: &str, except: &str) -> Result<Vec<String>> {
        let sql = "SELECT stacks.name FROM imports JOIN stacks ON stacks.id = imports.stack
            WHERE exporter = $1 AND imports.name = $2 AND imports.stack <> $1 AND root <> $3 ORDER BY stacks.name";
        self.rows(sql, cells![&exporter.0, name, except], |row| row.text(0).map(String::from))
    }

    fn require_unused(&mut self, exporter: &StackKey, name: &str, except: &str, verb: &str) -> Result<()> {
        let importers = self.importers(exporter, name, except)?;
        if importers.is_empty() {
            return Ok(());
        }
        Err(Error::Export(format!(
            "Export {name} cannot be {verb} as it is in use by {}",
            importers.join(", ")
        )))
    }

    /// The exports that `outputs` add, change or remove, each with its next value.
    fn changing_exports(
        &mut self,
        key: Option<&StackKey>,
        place: Option<&Place>,
        outputs: &Outputs,
    ) -> Result<Vec<(String, Option<Value>)>> {
        let (wanted, cipher) = (exported(outputs)?, self.cipher);
        let is_certain = outputs.values().all(|output| !output.export_name.has_unknown());
        let own = key.map(|key| key.0.as_str());
        let sql = "SELECT name, value FROM exports WHERE stack = $1 AND value IS NOT NULL";
        let live = self.rows(sql, cells![own], |row| {
            Ok((row.text(0)?.to_owned(), cipher.open(EXPORT, row.text(1)?)?))
        })?;
        let live: BTreeMap<String, Value> = live.into_iter().collect();
        let mut changing = Vec::new();
        for (name, value) in &live {
            let verb = match wanted.get(name) {
                Some(next) if next.same_as(value) || next.has_unknown() => continue,
                None if !is_certain => continue,
                Some(_) => "updated",
                None => "deleted",
            };
            key.map_or(Ok(()), |key| self.require_unused(key, name, "", verb))?;
            changing.push((name.clone(), wanted.get(name).map(|&next| next.clone())));
        }
        for (name, value) in wanted.into_iter().filter(|(name, _)| !live.contains_key(name)) {
            // What a stack with no place exports is seen at every place.
            let sql = "SELECT stacks.name FROM exports JOIN stacks ON stacks.id = exports.stack
                WHERE exports.name = $1 AND (exports.place IN ('', $2) OR $2 = '')
                AND exports.stack <> COALESCE($3, '')";
            let holder =
                self.row(sql, cells![&name, &place_key(place), own], |row| row.text(0).map(String::from))?;
            if let Some(holder) = holder {
                return Err(Error::Export(format!(
                    "Export with name {name} is already exported by stack {holder}"
                )));
            }
            changing.push((name, Some(value.clone())));
        }
        Ok(changing)
    }

    /// What is nested in a root goes with it, so their imports of each other's exports do not count.
    fn check_unimported(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        let id = stack.id(None);
        let sql = "SELECT stack, name FROM exports WHERE stack = $1 OR root = $2 ORDER BY name";
        let read = |row: Row<'_>| Ok((StackKey(row.text(0)?.to_owned()), row.text(1)?.to_owned()));
        let exports = self.rows(sql, cells![&key.0, &id], read)?;
        exports.iter().try_for_each(|(exporter, name)| self.require_unused(exporter, name, &id, "deleted"))
    }

    pub fn withdraw_exports(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        self.check_unimported(key, stack)?;
        let sql = "UPDATE exports SET changing = 1, next = NULL WHERE stack = $1 OR root = $2";
        self.db.execute(sql, cells![&key.0, &stack.id(None)]).map(drop)
    }

    pub fn record_imports(
        &mut self,
        key: &StackKey,
        place: Option<&Place>,
        root: &str,
        imports: &BTreeMap<String, Value>,
    ) -> Result<()> {
        for (name, planned) in imports {
            let problem = match self.export(name, place, true, root)? {
                None => "has been removed",
                Some((_, _, true)) => "is being changed or removed",
                Some((_, value, _)) if !value.same_as(planned) => "has changed",
                Some((exporter, ..)) => {
                    let sql = "INSERT INTO imports VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
                    self.db.execute(sql, cells![&key.0, name, &exporter, root])?;
                    continue;
                }
            };
            return Err(Error::Stale(format!("the export `{name}`, which it imports, {problem}")));
        }
        Ok(())
    }

    /// Makes the stack's exports those of its outputs, once no reservation is wanted any more.
    pub fn publish_exports(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        if stack.pending == Some(Pending::Verdict) {
            return Ok(());
        }
        self.db.execute("DELETE FROM exports WHERE stack = $1", cells![&key.0])?;
        if stack.is_deleted() {
            // A nested stack that was retained goes on exporting.
            self.db.execute("UPDATE exports SET changing = 0 WHERE root = $1", cells![&stack.id(None)])?;
        }
        let (place, root) = (place_key(stack.place.as_ref()), stack.root_id());
        for (name, value) in exported(&stack.outputs)? {
            let sql = "INSERT INTO exports VALUES ($1, $2, $3, $4, $5, 0, NULL) ON CONFLICT DO NOTHING";
            self.db.execute(sql, cells![&place, &name, &key.0, &root, &self.cipher.seal(EXPORT, value)?])?;
        }
        Ok(())
    }

    /// Lets go of what the revision in force does not import, once nothing else is left that may use it.
    pub fn release_imports(&mut self, key: &StackKey, stack: &Stack) -> Result<()> {
        if stack.pending.is_some() {
            return Ok(());
        }
        let is_in_force = stack.revision.is_some() && !stack.is_deleted();
        let sql = "SELECT name FROM imports WHERE stack = $1";
        for name in self.rows(sql, cells![&key.0], |row| row.text(0).map(String::from))? {
            if !(is_in_force && stack.profile.imports.contains(&name)) {
                self.db
                    .execute("DELETE FROM imports WHERE stack = $1 AND name = $2", cells![&key.0, &name])?;
            }
        }
        Ok(())
    }
}
