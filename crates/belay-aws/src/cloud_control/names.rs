//! Which property names a resource, and the name that belay generates for it.

use belay_core::provider::NameSeed;
use belay_schema::Schema;

use super::quirks::{self, LONGEST_NAME, NAME, NEVER_NAMED, PLAIN_NAME};

/// Many schemas state no limit, and few services have a lower one.
const LONGEST: usize = 63;
/// A stack's name may start like this, but some services' names may not.
const RESERVED: [&str; 7] = ["amazon", "aws", "default", "ecs", "fargate", "internal-", "sg-"];

/// The identifier's property that names the resource itself, and not its parent.
pub fn property(schema: &'static Schema) -> Option<&'static str> {
    let type_name = schema.type_name();
    let noun = type_name.rsplit("::").next()?.to_lowercase();
    let is_own = |name: &&str| {
        let stem =
            name.strip_suffix("Name").or(name.strip_suffix("Identifier").filter(|stem| !stem.is_empty()));
        stem.is_some_and(|stem| noun.ends_with(&stem.to_lowercase()))
            && schema.property(&[name]).is_some_and(|property| property.may_be_text())
    };
    let chosen = (schema.primary_identifier().iter()).filter(|part| {
        part.len() == 1 && schema.create_only().contains(part) && !schema.read_only().contains(part)
    });
    let found = || chosen.map(|part| part[0].as_str()).find(is_own);
    quirks::of(NAME, type_name).or_else(found).filter(|_| !quirks::among(NEVER_NAMED, type_name))
}

/// In lower case, which nearly every service takes and none rewrites.
pub fn generate(schema: &Schema, property: &str, seed: NameSeed<'_>) -> String {
    let rules = schema.property(&[property]);
    let limits =
        [rules.as_ref().and_then(|rules| rules.longest()), quirks::of(LONGEST_NAME, schema.type_name())];
    let longest = limits.into_iter().flatten().fold(LONGEST, usize::min);
    let mut name = seed.standard(longest).to_lowercase();
    if !name.starts_with(|first: char| first.is_ascii_alphabetic())
        || RESERVED.iter().any(|it| name.starts_with(it))
    {
        name = format!("x{}", seed.standard(longest.saturating_sub(1)).to_lowercase());
    }
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joints: &[&str] = if quirks::among(PLAIN_NAME, schema.type_name()) { &[] } else { &["-", "_"] };
    let admitted = |name: &String| rules.as_ref().is_none_or(|rules| rules.admits(name));
    joints.iter().map(|joint| words.join(joint)).find(admitted).unwrap_or_else(|| words.concat())
}
