//! The stacks of an assembly and of those nested in it, and the order to deploy them in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::context::{Error, Result};

use super::manifest::{self, Artifact, Manifest, damaged};
use super::stack::AssemblyStack;
use super::validation;
use crate::source::files;

pub struct Assembly {
    folder: PathBuf,
    /// Each comes after those that it needs.
    pub stacks: Vec<AssemblyStack>,
}

impl Assembly {
    pub fn is_at(path: &Path) -> bool {
        path.join(manifest::FILE).is_file()
    }

    pub fn read(folder: &Path) -> Result<Assembly> {
        let (mut stacks, mut seen, mut folders) = (Vec::new(), BTreeSet::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            let path = folder.join(manifest::FILE);
            let Manifest { artifacts, missing } = manifest::read(&path)?;
            if !seen.insert(files::resolved(&folder)?) {
                return Err(damaged(&path, "the assembly is nested twice, or in itself"));
            }
            if !missing.is_empty() {
                let keys: Vec<_> = missing.iter().map(|context| format!("\n{}", context.key)).collect();
                return Err(Error::refused(
                    format!(
                        "the app lacks context, so its templates hold dummy values for:{}",
                        keys.concat()
                    ),
                    "run `cdk synth` with credentials, which looks it up and keeps it in cdk.context.json",
                ));
            }
            validation::require_success(&folder)?;
            for (id, Artifact { kind, properties, .. }) in &artifacts {
                if kind == manifest::NESTED {
                    let lacks = || damaged(&path, format!("`{id}` has no `directoryName`"));
                    folders.push(folder.join(properties.directory_name.as_ref().ok_or_else(lacks)?));
                }
            }
            stacks.extend(AssemblyStack::all_in(&folder, artifacts)?);
        }
        if stacks.is_empty() {
            let message = format!("{} lists no CDK stack", folder.join(manifest::FILE).display());
            return Err(Error::refused(message, "give the folder that `cdk synth` writes, usually cdk.out"));
        }
        Ok(Assembly { folder: folder.to_owned(), stacks: in_order(stacks, folder)? })
    }

    /// The stack with this path in the app, or else this id, or else this name.
    pub fn find(&self, wanted: &str) -> Result<&AssemblyStack> {
        let spellings: [fn(&AssemblyStack) -> &str; 3] = [|it| &it.path, |it| &it.id, |it| &it.name];
        let those = |spelling: fn(&AssemblyStack) -> &str| -> Vec<_> {
            self.stacks.iter().filter(|stack| spelling(stack) == wanted).collect()
        };
        let found = spellings.into_iter().map(those).find(|found| !found.is_empty()).unwrap_or_default();
        let (how_many, choices) = match found[..] {
            [only] => return Ok(only),
            [] => ("no stack", self.stacks.iter().collect()),
            _ => ("more than one stack", found),
        };
        let choices: Vec<_> = choices.iter().map(|stack| format!("`{}`", stack.path)).collect();
        Err(Error::refused(
            format!("{} has {how_many} `{wanted}`", self.folder.display()),
            format!("name one of {}", choices.join(", ")),
        ))
    }

    /// Its path in the app, in the characters that a stack's key may have, unless another's would be the same.
    pub fn key_of(&self, stack: &AssemblyStack) -> String {
        // The CDK adds the stack's name in brackets, where that differs.
        let plain = |stack: &AssemblyStack| {
            stack
                .path
                .split(" (")
                .next()
                .unwrap_or_default()
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
        };
        let key = plain(stack);
        if self.stacks.iter().filter(|other| plain(other) == key).count() > 1 {
            stack.id.clone()
        } else {
            key
        }
    }

    /// All that `stack` needs, however indirectly, in the order to deploy them in.
    pub fn needed_by<'a>(&'a self, stack: &'a AssemblyStack) -> Vec<&'a AssemblyStack> {
        let (mut wanted, mut found) = (BTreeSet::from_iter(&stack.needs), Vec::new());
        for other in self.stacks.iter().rev() {
            if wanted.contains(&other.id) {
                wanted.extend(&other.needs);
                found.push(other);
            }
        }
        found.reverse();
        found
    }
}

fn in_order(stacks: Vec<AssemblyStack>, folder: &Path) -> Result<Vec<AssemblyStack>> {
    let damaged = |problem: String| damaged(&folder.join(manifest::FILE), problem);
    let mut positions = BTreeMap::new();
    if let Some((_, twice)) =
        stacks.iter().enumerate().find(|(at, stack)| positions.insert(&stack.id, *at).is_some())
    {
        return Err(damaged(format!("two stacks have the id `{}`", twice.id)));
    }
    let needs =
        |stack: &AssemblyStack| stack.needs.iter().filter_map(|id| positions.get(id).copied()).collect();
    let order = belay_template::dependency_order(stacks.iter().map(needs).collect());
    let mut waiting: Vec<_> = stacks.into_iter().map(Some).collect();
    let ordered = order.into_iter().filter_map(|position| waiting[position].take()).collect();
    match waiting.into_iter().flatten().next() {
        Some(stack) => Err(damaged(format!("`{}` waits for stacks that depend on each other", stack.path))),
        None => Ok(ordered),
    }
}
