//! Reading the files that a command names.

use std::collections::BTreeMap;

use std::path::Path;

use belay_engine::source::files::{is_stdin, name, read, resolved, unquotable};
use belay_engine::{Error, Result, Source};
use belay_host::terraform;

use crate::args::{DeployArgs, SourceArgs, wrong_usage};
use belay_engine::source::DeploymentOrder;
use belay_engine::source::cdk::Assembly;

/// Plans and states hold a template and more.
pub const LARGEST_RECORD: usize = 1 << 30;

impl DeployArgs {
    pub fn load(&self) -> Result<DeploymentOrder> {
        match self.source.assembly()? {
            Some(app) => {
                DeploymentOrder::of_app(&app, &self.stack, self.source.parameters()?, self.exclusively)
            }
            None => Ok(DeploymentOrder::single(&self.stack, self.source.load()?)),
        }
    }
}

impl SourceArgs {
    /// `None` unless it names a CDK app's folder.
    pub fn assembly(&self) -> Result<Option<Assembly>> {
        let is_app = Assembly::is_at(&self.source) && !terraform::is_module(&self.source);
        is_app.then(|| Assembly::read(&self.source)).transpose()
    }

    pub fn load(&self) -> Result<Source> {
        let parameters = self.parameters()?;
        let path = &self.source;
        if path.is_dir() {
            return module(path, &parameters);
        }
        let bytes = read(path, belay_template::MAX_BYTES)?;
        // A pipe such as /dev/fd/63 has no folder of its own.
        let parent = path
            .parent()
            .filter(|parent| path.is_file() && !is_stdin(path) && !parent.as_os_str().is_empty());
        Source::template(name(path), &bytes, resolved(parent.unwrap_or(Path::new(".")))?, parameters)
            .map_err(Error::Template)
    }

    pub fn parameters(&self) -> Result<BTreeMap<String, String>> {
        let mut given = BTreeMap::new();
        for pair in &self.parameter {
            // Neither message quotes a value, which may be a secret.
            let Some((key, value)) = pair.split_once('=').filter(|(key, _)| !key.is_empty()) else {
                wrong_usage("`-p` takes KEY=VALUE")
            };
            if given.insert(key.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
                wrong_usage(&format!("`-p` gives `{key}` two different values"));
            }
        }
        let Some(path) = &self.parameters else { return Ok(given) };
        let bytes = read(path, belay_template::MAX_BYTES)?;
        let text =
            belay_template::decode(&bytes).map_err(|error| unquotable(path, String::new(), vec![error]))?;
        let mut parameters = belay_template::parse_parameters(&text)
            .map_err(|errors| unquotable(path, text.clone(), errors))?;
        parameters.extend(given);
        Ok(parameters)
    }
}

fn module(path: &Path, parameters: &BTreeMap<String, String>) -> Result<Source> {
    let folder = resolved(path)?;
    let properties = terraform::properties(&folder, parameters)?;
    let variables = properties.get("Variables").cloned().unwrap_or_default();
    Ok(Source::whole(name(path), folder, terraform::TYPE, properties, variables))
}
