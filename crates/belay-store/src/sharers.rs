//! Finds the resources that may ask for the same policy, attachment, membership or subscription.

use belay_core::model::Object;
use belay_core::provider::{Sharer, SharerQuery};

use crate::cipher::SecretCipher;
use crate::dialect::{Row, cells};
use crate::error::{Error, Result};
use crate::objects::context;
use crate::stacks::StackKey;
use crate::store::Store;

impl Store {
    /// The sharers in every stack but `except`, the last changed first. The database searches the records, so
    /// only those that may match are read.
    pub fn sharers(&self, query: &SharerQuery, except: Option<&StackKey>) -> Result<Vec<Sharer>> {
        // With a wildcard for each other character, the pattern holds however JSON has escaped the text.
        let plain = query.mention.to_ascii_lowercase();
        let mention = format!("%{}%", plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "%"));
        // The text may be within a secret.
        let sql = "SELECT objects.id, objects.body, stacks.name FROM objects JOIN stacks ON stacks.id = stack
            WHERE gone = 0 AND superseded = 0 AND stack <> $1 AND objects.body LIKE $2
            AND (LOWER(objects.body) LIKE $3 OR objects.body LIKE '%$sealed%')";
        let read = |row: Row<'_>| {
            let (context, body, stack) = (context(row.text(0)?), row.text(1)?, row.text(2)?);
            match SecretCipher::peek::<Object>(&context, body) {
                Ok(masked) if query.sharer(stack, &masked).is_none() => return Ok(None),
                Ok(_) => {}
                // A damaged record is reported when its stack is used, and must not block the others.
                Err(Error::Damaged { .. }) => return Ok(None),
                Err(error) => return Err(error),
            }
            let object: Object = self.cipher().open(&context, body)?;
            Ok(query.sharer(stack, &object).map(|sharer| (object.changed, sharer)))
        };
        let except = except.map_or("", |key| key.0.as_str());
        let mut found = Vec::new();
        for type_name in query.types {
            let of_type = format!("%\"type\":\"{type_name}\"%");
            let rows = self.read(|tx| tx.rows(sql, cells![except, &of_type, &mention], read))?;
            found.extend(rows.into_iter().flatten());
        }
        found.sort_by_key(|(changed, _)| std::cmp::Reverse(*changed));
        Ok(found.into_iter().map(|(_, sharer)| sharer).collect())
    }
}
