//! Terraform's state file, version 4, as a flat list of instances.
//!
//! Whatever belay does not read stays raw text, so that no number is rounded on its way through.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::provider::{Fault, Part};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::stored::from_json;
use crate::properties::sha256;

/// The provider of `terraform_data`, which is part of Terraform, so that its calls pass no relay.
pub const BUILT_IN: &str = "terraform.io/builtin/terraform";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    /// `Null` if it is absent.
    pub fn get(&self, name: &str) -> Json {
        self.0.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// `Null` removes it.
    pub fn set(&mut self, name: &str, value: impl Serialize) {
        match to_raw_value(&value) {
            Ok(raw) if raw.get() != "null" => drop(self.0.insert(name.to_owned(), raw)),
            _ => drop(self.0.remove(name)),
        }
    }

    /// Sets a member of the object called `outer`, and keeps every digit of the others.
    pub fn set_within(&mut self, outer: &str, name: &str, value: impl Serialize) {
        let inner = self.0.get(outer).and_then(|raw| serde_json::from_str::<Fields>(raw.get()).ok());
        if let Some(mut inner) = inner {
            inner.set(name, value);
            self.set(outer, inner);
        }
    }

    pub fn copy(&mut self, name: &str, from: &Fields) {
        self.set(name, from.0.get(name));
    }

    fn take_text(&mut self, name: &str) -> String {
        let text = self.get(name).as_str().unwrap_or_default().to_owned();
        self.0.remove(name);
        text
    }

    fn take_list(&mut self, name: &str) -> Result<Vec<Fields>, Fault> {
        self.0.remove(name).map_or(Ok(Vec::new()), |raw| from_json(raw.get().as_bytes(), "Terraform's state"))
    }
}

/// An address, in its parts. A plan names them the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TfAddress {
    #[serde(default, rename = "module_address")]
    pub module: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub name: String,
    #[serde(default)]
    pub index: Json,
}

impl TfAddress {
    pub fn is_managed(&self) -> bool {
        self.mode == "managed"
    }

    pub fn address(&self) -> String {
        let index = self.index.to_string().replace("${", "$${").replace("%{", "%%{");
        if self.index.is_null() { self.resource() } else { format!("{}[{index}]", self.resource()) }
    }

    pub fn resource(&self) -> String {
        let mode = if self.is_managed() { "" } else { &self.mode };
        let steps = [&self.module, mode, &self.type_name, &self.name];
        steps.into_iter().filter(|step| !step.is_empty()).collect::<Vec<_>>().join(".")
    }

    /// The address without any index, which is how dependencies are recorded.
    pub fn block(&self) -> String {
        block_of(self.resource())
    }
}

/// `address` without any index.
pub fn block_of(mut address: String) -> String {
    let (mut in_index, mut in_text, mut escaped) = (false, false, false);
    address.retain(|c| {
        let was_in_index = in_index;
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_text = !in_text,
            '[' | ']' if !in_text => in_index = c == '[',
            _ => {}
        }
        !was_in_index && !in_index
    });
    address
}

/// Tells an instance from all others: `create_before_destroy` can leave several at one address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TfKey {
    pub address: String,
    pub deposed: Option<String>,
}

impl TfKey {
    /// Of the instance in service at `address`.
    pub fn current(address: &str) -> TfKey {
        TfKey { address: address.to_owned(), deposed: None }
    }
}

pub type TfKeys = BTreeSet<TfKey>;

#[derive(Clone, Serialize, Deserialize)]
pub struct TfInstance {
    pub slot: TfAddress,
    /// The fields that it shares with the other instances of its block.
    pub shared: Fields,
    pub own: Fields,
}

impl TfInstance {
    pub fn key(&self) -> TfKey {
        TfKey { address: self.slot.address(), deposed: self.own.get("deposed").as_str().map(String::from) }
    }

    /// An instance with no attributes yet, under the provider's `config` as a plan names it. The next apply fills
    /// in its dependencies, and a configuration that is inside a child module.
    pub fn new(slot: TfAddress, provider: &str, config: &str) -> TfInstance {
        let mut shared = Fields::default();
        let alias = config.find('.').filter(|_| !config.contains(':')).map_or("", |dot| &config[dot..]);
        shared.set("provider", format!("provider[{provider:?}]{alias}"));
        TfInstance { slot, shared, own: Fields::default() }
    }

    pub fn attributes(&self) -> Json {
        self.own.get("attributes")
    }

    /// The provider's address, without any alias.
    pub fn provider(&self) -> String {
        let config = self.shared.get("provider");
        let quoted = config.as_str().and_then(|config| config.rsplit_once("provider[\"")?.1.split_once('"'));
        quoted.map(|(address, _)| address.to_owned()).unwrap_or_default()
    }

    pub fn id(&self) -> Option<String> {
        self.attributes()["id"].as_str().map(String::from)
    }

    pub fn part(&self) -> Part {
        part(&self.slot.address(), &self.slot.type_name, self.id().as_deref())
    }

    pub fn is_tainted(&self) -> bool {
        self.own.get("status") == "tainted"
    }

    pub fn set_tainted(&mut self, tainted: bool) {
        self.own.set("status", tainted.then_some("tainted"));
    }

    /// Deposes the instance, so that another can take its address.
    pub fn depose(&mut self) {
        self.own.set("deposed", self.deposed_key());
    }

    /// The key that the instance gets if it is deposed. Two plans must agree on it.
    pub fn deposed_key(&self) -> String {
        sha256(self.attributes().to_string())[..8].to_owned()
    }

    /// The blocks that it depends on, directly or not.
    pub fn dependencies(&self) -> Vec<String> {
        serde_json::from_value(self.own.get("dependencies")).unwrap_or_default()
    }

    pub fn secrets(&self) -> Vec<String> {
        let paths = self.own.get("sensitive_attributes");
        let Some(paths) = paths.as_array().filter(|paths| !paths.is_empty()) else { return Vec::new() };
        let attributes = self.own.get("attributes");
        let at = |path: &Json| {
            let steps = path.as_array().into_iter().flatten().map(|step| untyped(&step["value"]));
            let found = steps.fold(&attributes, |json, step| match step.as_u64() {
                Some(index) => &untyped(json)[index as usize],
                None => &untyped(json)[step.as_str().unwrap_or_default()],
            });
            Value::from(untyped(found).clone()).into_secret().expose_secrets()
        };
        paths.iter().flat_map(at).collect()
    }
}

/// A value of dynamic type is stored beside its type.
pub fn untyped(json: &Json) -> &Json {
    let is_typed = json.as_object().is_some_and(|map| map.keys().eq(["type", "value"]));
    if is_typed { &json["value"] } else { json }
}

pub fn part(address: &str, type_name: &str, id: Option<&str>) -> Part {
    let physical_id = id.map_or(Value::Null, Value::from);
    Part { address: address.to_owned(), type_name: type_name.to_owned(), physical_id, is_leaving: false }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TfState {
    pub header: Fields,
    pub instances: Vec<TfInstance>,
}

impl TfState {
    pub fn parse(bytes: &[u8]) -> Result<TfState, Fault> {
        let mut header: Fields = from_json(bytes, "Terraform's state")?;
        if header.get("version") != 4 {
            return Err(Fault::permanent(
                "the Terraform state is encrypted, or not in version 4 of the format",
            ));
        }
        let mut instances = Vec::new();
        for mut shared in header.take_list("resources")? {
            let [module, mode, type_name, name] =
                ["module", "mode", "type", "name"].map(|at| shared.take_text(at));
            let slot = TfAddress { module, mode, type_name, name, index: Json::Null };
            for own in shared.take_list("instances")? {
                let slot = TfAddress { index: own.get("index_key"), ..slot.clone() };
                instances.push(TfInstance { slot, shared: shared.clone(), own });
            }
        }
        Ok(TfState { header, instances })
    }

    /// A state that Terraform has never written, with nothing in it.
    pub fn is_blank(&self) -> bool {
        self.header.0.is_empty() && self.instances.is_empty()
    }

    pub fn serial(&self) -> u64 {
        self.header.get("serial").as_u64().unwrap_or(0)
    }

    pub fn to_file(&self) -> Result<String, Fault> {
        let mut blocks: BTreeMap<String, (&TfInstance, Vec<Fields>)> = BTreeMap::new();
        for instance in &self.instances {
            let mut own = instance.own.clone();
            own.set("index_key", &instance.slot.index);
            blocks.entry(instance.slot.resource()).or_insert((instance, Vec::new())).1.push(own);
        }
        let resource = |(first, instances): (&TfInstance, Vec<Fields>)| {
            let (mut fields, TfAddress { module, mode, type_name, name, .. }) =
                (first.shared.clone(), &first.slot);
            for (field, text) in [("module", module), ("mode", mode), ("type", type_name), ("name", name)] {
                fields.set(field, Some(text).filter(|text| !text.is_empty()));
            }
            fields.set("instances", instances);
            fields
        };
        let mut file = self.header.clone();
        file.set("version", 4);
        file.set("resources", blocks.into_values().map(resource).collect::<Vec<_>>());
        serde_json::to_string_pretty(&file)
            .map_err(|error| Fault::permanent(format!("cannot write Terraform's state: {error}")))
    }

    pub fn managed(&self) -> impl Iterator<Item = &TfInstance> {
        self.instances.iter().filter(|instance| instance.slot.is_managed())
    }

    pub fn providers(&self) -> BTreeSet<String> {
        self.instances.iter().map(TfInstance::provider).collect()
    }

    /// Gives the instance at `key` another deposed key, or for `None` puts it in service.
    pub fn set_deposed(&mut self, key: &TfKey, deposed: Option<&str>) {
        let instances =
            self.instances.iter_mut().filter(|it| it.slot.address() == key.address && it.key() == *key);
        instances.for_each(|instance| instance.own.set("deposed", deposed));
    }

    pub fn keys(&self, wanted: impl Fn(&TfInstance) -> bool) -> TfKeys {
        self.managed().filter(|instance| wanted(instance)).map(TfInstance::key).collect()
    }

    pub fn among<'a>(&'a self, keys: &'a TfKeys) -> impl Iterator<Item = &'a TfInstance> {
        self.managed().filter(|instance| keys.contains(&instance.key()))
    }

    /// The instance in service at `address`.
    pub fn current(&self, address: &str) -> Option<&TfInstance> {
        self.managed().find(|instance| instance.slot.address() == address && instance.key().deposed.is_none())
    }

    pub fn without(&self, keys: &TfKeys) -> TfState {
        let kept = self.instances.iter().filter(|instance| !keys.contains(&instance.key()));
        TfState { header: self.header.clone(), instances: kept.cloned().collect() }
    }

    /// Makes all of `moves` at once, since one may take the address that another leaves.
    pub fn rename(&mut self, moves: &BTreeMap<String, TfAddress>) {
        for instance in &mut self.instances {
            if let Some(slot) = moves.get(&instance.slot.address()) {
                instance.slot = slot.clone();
            }
        }
    }

    pub fn outputs(&self) -> Value {
        let Json::Object(outputs) = self.header.get("outputs") else { return Value::Map(BTreeMap::new()) };
        let value =
            |output: &Json| Value::from(output["value"].clone()).secret_if(output["sensitive"] == true);
        outputs.iter().map(|(name, output)| (name, value(output))).collect()
    }

    /// The values of sensitive attributes.
    pub fn secrets(&self) -> Vec<String> {
        self.instances.iter().flat_map(TfInstance::secrets).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_comes_back_with_every_digit_and_its_addresses_are_terraforms() {
        let text = br#"{"version": 4, "resources": [{"module": "module.a[\"x].\\\"\"].module.b[1]",
            "mode": "managed", "type": "t", "name": "n", "provider": "p",
            "instances": [{"index_key": "k", "attributes": {"n": 123456789012345678901234567890.1}}]}]}"#;
        let written = TfState::parse(text).unwrap().to_file().unwrap();
        assert!(written.contains("123456789012345678901234567890.1"), "{written}");
        let slot = TfState::parse(written.as_bytes()).unwrap().instances.remove(0).slot;
        assert_eq!(slot.address(), r#"module.a["x].\""].module.b[1].t.n["k"]"#);
        assert_eq!(slot.block(), "module.a.module.b.t.n");
    }
}
