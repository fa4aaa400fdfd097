//! The properties that Cloud Control mishandles, since it gives an update the live read as its old state, and a
//! delete only the identifier.
//!
//! A schema shows which properties are suspects, and `hazards.txt` says what each one is.

use belay_schema::{Pointer, Schema};

const TABLE: &str = include_str!("hazards.txt");
const SECRET_ENDINGS: &[&str] = &[
    "ApiKey",
    "ApiKeyValue",
    "Credential",
    "Credentials",
    "Passphrase",
    "Password",
    "Passwords",
    "PrivateKey",
    "Secret",
    "SecretKey",
    "SecretString",
    "SecretValue",
    "Token",
];
const DELETE_WORDS: &[&str] = &["Delet", "Final", "Force", "PendingWindow", "Preserve"];
const ACCOUNT_PARTS: &[&str] = &["AccountId", "AwsAccountId", "RegistryId"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// `shared`: others add items to this list. An item is known by these members, or else by its whole value.
    Shared(Vec<&'static str>),
    /// `rules`: likewise, for a security group's rules.
    Rules,
    /// `acts`: sending it does something even if it has not changed, as by setting a password.
    Acts,
    /// `form`: another way to give this property, which is the one that a read returns.
    Form(&'static str),
    /// `delete`: only the delete reads it, and the service's own API has this name for it.
    DeleteOption(&'static str),
    /// `refused`: only the delete reads it, and belay cannot pass it on. This value is the default.
    Refused(&'static str),
    /// `account`: this part of the identifier is the account, so the resource may be there already.
    Account,
    /// `own-account`: it names an account, but the identifier lacks it, so every read is of the caller's.
    OwnAccount,
    /// `plain`: it only looks like one of the others.
    Plain,
}

/// The hazards of a type. A suspect that nobody has classified, as in a private type, gets the safe one.
pub fn of(schema: &Schema) -> Vec<(Pointer, Hazard)> {
    let mut hazards = listed(schema.type_name());
    for (pointer, likely) in suspects(schema) {
        if !hazards.iter().any(|(listed, _)| *listed == pointer) {
            hazards.push((pointer, likely));
        }
    }
    hazards
}

fn listed(type_name: &str) -> Vec<(Pointer, Hazard)> {
    let Some(name) = type_name.strip_prefix("AWS::") else { return Vec::new() };
    let rows = TABLE.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    rows.filter_map(parse).collect()
}

fn parse(row: &'static str) -> Option<(Pointer, Hazard)> {
    let mut words = row.split(' ');
    let pointer = words.next()?.split('/').map(String::from).collect();
    let hazard = match words.next()? {
        "shared" => Hazard::Shared(words.collect()),
        "rules" => Hazard::Rules,
        "acts" => Hazard::Acts,
        "form" => Hazard::Form(words.next()?),
        "delete" => Hazard::DeleteOption(words.next()?),
        "refused" => Hazard::Refused(words.next().unwrap_or("false")),
        "account" => Hazard::Account,
        "own-account" => Hazard::OwnAccount,
        "plain" => Hazard::Plain,
        _ => return None,
    };
    Some((pointer, hazard))
}

/// The properties whose names and place in the schema suggest a hazard.
fn suspects(schema: &Schema) -> Vec<(Pointer, Hazard)> {
    let is_secret = |name: &str| SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let mut found = Vec::new();
    for pointer in schema.write_only() {
        let Some(name) = pointer.last() else { continue };
        let is_fixed = schema.create_only().iter().any(|fixed| pointer.starts_with(fixed));
        let holds_secret = || schema.property(pointer).is_some_and(|it| it.members().any(is_secret));
        let is_elsewhere = pointer.len() == 1 && (name.ends_with("S3Location") || name.ends_with("S3Uri"));
        if pointer.len() == 1 && DELETE_WORDS.iter().any(|word| name.contains(word)) {
            found.push((pointer.clone(), Hazard::Refused("false")));
        } else if schema.is_updatable() && !is_fixed && (is_secret(name) || holds_secret() || is_elsewhere) {
            found.push((pointer.clone(), Hazard::Acts));
        }
    }
    let parts = schema.primary_identifier().iter().filter(|part| schema.read_only().contains(part));
    let accounts = parts.filter(|part| ACCOUNT_PARTS.contains(&part[0].as_str()));
    found.extend(accounts.map(|part| (part.clone(), Hazard::Account)));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lists whose items can also be resources of a type of their own.
    fn lists_with_twins(schema: &Schema) -> Vec<Pointer> {
        let (service, noun) = schema.type_name().rsplit_once("::").unwrap();
        let is_settable_list = |name: &&str| {
            let is_fixed = schema.create_only().iter().chain(schema.read_only()).any(|it| *it == [*name]);
            schema.is_updatable()
                && !is_fixed
                && *name != "Tags"
                && schema.property(&[name]).unwrap().may_be_list()
        };
        let has_twin = |name: &&str| {
            let item = match name.strip_suffix("ies") {
                Some(stem) => format!("{stem}y"),
                None => name.strip_suffix("Arns").or(name.strip_suffix('s')).unwrap_or(name).to_owned(),
            };
            let names = ["", noun].into_iter().flat_map(|start| {
                ["", "Attachment", "Association"].map(|end| format!("{service}::{start}{item}{end}"))
            });
            let names_it = |twin: &Schema| {
                let endings = ["", "Id", "Name", "Arn", "Identifier"];
                item.starts_with(noun) || endings.iter().any(|end| twin.has_property(&format!("{noun}{end}")))
            };
            names.filter(|it| it != schema.type_name()).filter_map(|it| belay_schema::get(&it)).any(names_it)
        };
        let names = schema.property(&[""; 0]).unwrap().members().collect::<Vec<_>>().into_iter();
        names.filter(is_settable_list).filter(has_twin).map(|name| vec![name.to_owned()]).collect()
    }

    #[test]
    fn every_suspect_in_the_schemas_has_been_classified() {
        let mut missing = Vec::new();
        for schema in belay_schema::provisionable_type_names().filter_map(belay_schema::get) {
            let listed = listed(schema.type_name());
            let suspects =
                suspects(schema).into_iter().map(|(pointer, _)| pointer).chain(lists_with_twins(schema));
            let unlisted = suspects.filter(|pointer| !listed.iter().any(|(listed, _)| listed == pointer));
            missing.extend(unlisted.map(|pointer| format!("{} {}", schema.type_name(), pointer.join("/"))));
        }
        assert!(missing.is_empty(), "add these to hazards.txt: {missing:#?}");
    }

    #[test]
    fn every_row_is_understood_and_names_a_property_that_exists() {
        for (name, row) in TABLE.lines().skip(1).map(|line| line.split_once(' ').unwrap()) {
            let schema = belay_schema::get(&format!("AWS::{name}")).expect(name);
            let (pointer, hazard) = parse(row).expect(row);
            assert!(
                schema.property(&pointer).is_some() || schema.write_only().contains(&pointer),
                "{name} {row}"
            );
            match hazard {
                Hazard::Form(other) => assert!(schema.has_property(other), "{name} {row}"),
                Hazard::DeleteOption(_) if name != "ECR::Repository" => {
                    assert!(super::super::direct_delete::is_possible(schema.type_name()), "{name} {row}");
                }
                _ => {}
            }
        }
    }
}
