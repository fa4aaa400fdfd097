//! The resource blocks of a module and of all its children, downloaded ones too, as `init` has laid them out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use belay_core::provider::Fault;
use serde::Deserialize;

use super::capture;
use super::folder::WorkingFolder;
use super::state::block_of;
use super::stored::from_json;
use super::syntax::{ModuleOutline, ResourceBlock};
use crate::supervisor::absent_as_default;

pub const MODULE_LIST: &str = ".terraform/modules/modules.json";

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InstalledModule {
    /// The names of the calls that lead to it, joined by dots.
    key: String,
    dir: String,
}

impl InstalledModule {
    /// The root module comes first.
    pub fn all(folder: &WorkingFolder) -> Result<Vec<InstalledModule>, Fault> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct ModuleList {
            modules: Vec<InstalledModule>,
        }
        let bytes =
            absent_as_default(fs::read(folder.stage.place(MODULE_LIST))).map_err(folder.io_fault())?;
        let list: ModuleList = if bytes.is_empty() {
            ModuleList::default()
        } else {
            from_json(&bytes, "Terraform's list of modules")?
        };
        let children = list.modules.into_iter().filter(|module| !module.key.is_empty());
        Ok([InstalledModule::default()].into_iter().chain(children).collect())
    }

    /// What the addresses of its blocks begin with.
    fn prefix(&self) -> String {
        self.key.split('.').filter(|call| !call.is_empty()).flat_map(|call| ["module.", call, "."]).collect()
    }

    pub fn is_downloaded(&self) -> bool {
        self.dir.starts_with(".terraform/")
    }
}

/// Each word in any module's code, and so the name of every type that it uses.
pub fn words(folder: &WorkingFolder) -> Result<BTreeSet<String>, Fault> {
    let mut words = BTreeSet::new();
    let places: BTreeSet<_> =
        InstalledModule::all(folder)?.iter().map(|it| folder.stage.place(&it.dir)).collect();
    for place in places.iter().filter(|place| place.is_dir()) {
        for (_, bytes) in capture::configuration_files(place)? {
            let (text, _) = belay_template::decode_lossy(&bytes);
            let all = text.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | '-'));
            words.extend(all.map(String::from));
        }
    }
    Ok(words)
}

pub struct DeclaredBlocks(Vec<(InstalledModule, ModuleOutline)>);

impl DeclaredBlocks {
    pub fn read(folder: &WorkingFolder) -> Result<DeclaredBlocks, Fault> {
        let mut modules = Vec::new();
        for module in InstalledModule::all(folder)? {
            let place = folder.stage.place(&module.dir);
            // The list still names a module that an earlier version called.
            let outline = if place.is_dir() { capture::outline(&place)? } else { None };
            modules.extend(outline.map(|outline| (module, outline)));
        }
        Ok(DeclaredBlocks(modules))
    }

    /// By their addresses without any index.
    pub fn by_address(&self) -> BTreeMap<String, ResourceBlock> {
        let mut blocks = BTreeMap::new();
        for (module, outline) in &self.0 {
            let prefix = module.prefix();
            blocks.extend(
                outline.resources.iter().map(|((kind, name), it)| (format!("{prefix}{kind}.{name}"), *it)),
            );
        }
        blocks
    }

    /// The blocks that an `import` block points at.
    pub fn imported(&self) -> BTreeSet<String> {
        let targets = self.0.iter().flat_map(|(_, outline)| &outline.imports);
        targets.map(|target| block_of(target.trim().to_owned())).collect()
    }

    /// The address and the type of each action.
    pub fn actions(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().flat_map(|(module, outline)| {
            let actions = outline.actions.iter();
            actions.map(|(kind, name)| (format!("{}action.{kind}.{name}", module.prefix()), kind.as_str()))
        })
    }

    /// Whether a block that is not declared is sure to be deleted.
    pub fn is_conclusive(&self) -> bool {
        self.0.iter().all(|(_, outline)| !outline.has_moves && outline.unreadable.is_none())
    }

    /// Turns `prevent_destroy` off, for a rollback of what was never in service.
    pub fn unprotect(&self, folder: &WorkingFolder) -> Result<(), Fault> {
        let home = folder.stage.home.canonicalize().map_err(folder.io_fault())?;
        let mut overrides = BTreeMap::new();
        for (module, outline) in &self.0 {
            let lift = |(kind, name): &(String, String)| {
                format!(
                    "resource {kind:?} {name:?} {{\n  lifecycle {{\n    prevent_destroy = false\n  }}\n}}\n"
                )
            };
            let text: String =
                outline.resources.iter().filter(|(_, it)| it.is_protected).map(|(it, _)| lift(it)).collect();
            // Terraform links to a module that has an absolute path, and that folder is the user's.
            let is_own =
                || folder.stage.place(&module.dir).canonicalize().is_ok_and(|it| it.starts_with(&home));
            if !text.is_empty() && is_own() {
                overrides.insert(module.dir.clone(), text);
            }
        }
        folder.unprotect(&overrides).map_err(folder.io_fault())
    }
}
