//! The little that belay reads of a module's own text. Judging it is left to Terraform.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;
use hcl_edit::structure::Body;
use serde_json::{Value as Json, json};

#[derive(Default)]
pub struct Variable {
    /// The type's source text.
    pub kind: Option<String>,
    pub sensitive: bool,
    /// Its value is for one run, and must not be stored.
    pub ephemeral: bool,
}

#[derive(Clone, Copy, Default)]
pub struct ResourceBlock {
    /// It sets `prevent_destroy`.
    pub is_protected: bool,
    pub has_destroy_provisioner: bool,
    /// By the ending that providers give such arguments.
    pub has_write_only: bool,
}

pub enum BackendBlock {
    Local { path: Option<String>, workspace_dir: Option<String> },
    Remote(String),
}

/// What the files of one folder declare.
#[derive(Default)]
pub struct ModuleOutline {
    pub variables: BTreeMap<String, Variable>,
    /// By type and name.
    pub resources: BTreeMap<(String, String), ResourceBlock>,
    /// The type and the name of each `action` block.
    pub actions: Vec<(String, String)>,
    /// The `to` of each `import` block.
    pub imports: Vec<String>,
    /// It has a `moved` or a `removed` block.
    pub has_moves: bool,
    pub has_children: bool,
    /// The sources of child modules that are paths.
    pub children: Vec<String>,
    pub backend: Option<BackendBlock>,
    pub encrypts_state: bool,
    /// The files use one of AWS's providers, or a module that is published for them.
    pub uses_aws: bool,
    /// Why the rest may be incomplete.
    pub unreadable: Option<String>,
}

pub fn is_configuration(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (stem.ends_with(".tf") || stem.ends_with(".tofu"))
}

impl ModuleOutline {
    /// Reads those of `files` that lie directly in `folder`.
    pub fn of<'a>(folder: &str, files: impl Iterator<Item = (&'a str, &'a [u8])>) -> ModuleOutline {
        let lies_here = |path: &str| path.rsplit_once('/').map_or("", |(parent, _)| parent) == folder;
        let mut files: Vec<_> = files.filter(|(path, _)| lies_here(path) && is_configuration(path)).collect();
        files.sort_by_key(|(path, _)| (path.contains("override."), *path));
        let mut outline = ModuleOutline::default();
        for (path, bytes) in files {
            match parse(path, bytes) {
                Ok(document) => outline.add(&document),
                Err(line) => outline.unreadable = Some(format!("`{path}`, at line {line}")),
            }
        }
        outline
    }

    fn add(&mut self, document: &Json) {
        let text = |block: &Json, name: &str| block[name].as_str().map(String::from);
        for (name, block) in labelled(&document["variable"]) {
            let variable = self.variables.entry(name.clone()).or_default();
            let is_set =
                |flag: &str| !block[flag].is_null() && block[flag] != false && block[flag] != "false";
            variable.kind = text(block, "type").or(variable.kind.take());
            variable.ephemeral |= is_set("ephemeral");
            variable.sensitive |= is_set("sensitive") || variable.ephemeral;
        }
        for (type_name, named) in labelled(&document["resource"]) {
            for (name, block) in labelled(named) {
                let resource = self.resources.entry((type_name.clone(), name.clone())).or_default();
                resource.is_protected |=
                    blocks(&block["lifecycle"]).iter().any(|it| !it["prevent_destroy"].is_null());
                resource.has_write_only |=
                    block.as_object().is_some_and(|it| it.keys().any(|key| key.ends_with("_wo")));
                resource.has_destroy_provisioner |=
                    labelled(&block["provisioner"]).any(|(_, it)| it["when"] == "destroy");
            }
        }
        for (type_name, named) in labelled(&document["action"]) {
            self.actions.extend(labelled(named).map(|(name, _)| (type_name.clone(), name.clone())));
        }
        self.imports.extend(blocks(&document["import"]).iter().filter_map(|block| text(block, "to")));
        self.has_moves |= !document["moved"].is_null() || !document["removed"].is_null();
        let sources = labelled(&document["module"]).filter_map(|(_, block)| text(block, "source"));
        let sources: Vec<_> = sources.collect();
        self.has_children |= !sources.is_empty();
        let is_aws = |name: &str| matches!(name.split('_').next(), Some("aws" | "awscc"));
        let settings = blocks(&document["terraform"]).iter().map(|settings| &settings["required_providers"]);
        let mut named = ["provider", "resource", "data"].iter().map(|kind| &document[kind]).chain(settings);
        self.uses_aws |= named.any(|blocks| labelled(blocks).any(|(name, _)| is_aws(name)))
            || sources.iter().any(|source| source.ends_with("/aws") || source.contains("/aws//"));
        self.children.extend(
            sources.into_iter().filter(|source| source.starts_with("./") || source.starts_with("../")),
        );
        for settings in blocks(&document["terraform"]) {
            self.encrypts_state |= !settings["encryption"].is_null();
            if !settings["cloud"].is_null() {
                self.backend = Some(BackendBlock::Remote("cloud".to_owned()));
            }
            for (kind, block) in labelled(&settings["backend"]) {
                self.backend = Some(match kind.as_str() {
                    "local" => BackendBlock::Local {
                        path: text(block, "path"),
                        workspace_dir: text(block, "workspace_dir"),
                    },
                    _ => BackendBlock::Remote(kind.clone()),
                });
            }
        }
    }
}

/// The version of each provider in a lock file.
pub fn locked_versions(lock: &str) -> BTreeMap<String, String> {
    let document = parse("", lock.as_bytes()).unwrap_or_default();
    let version =
        |(name, block): (&String, &Json)| Some((name.clone(), block["version"].as_str()?.to_owned()));
    labelled(&document["provider"]).filter_map(version).collect()
}

/// Whether `text` is one value written out in HCL.
pub fn is_literal(text: &str) -> bool {
    use Expression::{Array, Bool, Null, Number, Object, String};
    let parsed = hcl_edit::parser::parse_expr(text.trim());
    matches!(parsed, Ok(Array(_) | Bool(_) | Null(_) | Number(_) | Object(_) | String(_)))
}

/// Paths in `text` that lead out of a module, as far as they are spelt out, each with whether it
/// starts at the root module and not at the module that holds the text.
pub fn outside_paths(text: &str) -> Vec<(bool, &str)> {
    let starts = [("${path.module}/", false), ("${path.root}/", true), ("${path.cwd}/", true), ("\"", true)];
    let mut found = Vec::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', '/'])) {
        for (start, from_root) in starts {
            for rest in line.split(start).skip(1).filter(|rest| rest.starts_with("../")) {
                let path = rest.split(['"', '\'', '\\', ' ']).next().unwrap_or(rest);
                let computed = path.find(['$', '%', '*']).and_then(|at| path[..at].rfind('/'));
                found.push((from_root, computed.map_or(path, |end| &path[..end])));
            }
        }
    }
    found
}

/// Either syntax, in the shape of the JSON one. An error is a line number.
fn parse(path: &str, bytes: &[u8]) -> Result<Json, usize> {
    // Whether a malformed byte is an error is for Terraform to judge.
    let (text, _) = belay_template::decode_lossy(bytes);
    if path.ends_with(".json") {
        return serde_json::from_str(&text).map_err(|error| error.line());
    }
    let body = hcl_edit::parser::parse_body(&text);
    body.map(|body| as_json(&body)).map_err(|error| error.location().line())
}

fn as_json(body: &Body) -> Json {
    let mut map = serde_json::Map::new();
    for attribute in body.attributes() {
        let mut value = attribute.value.clone();
        hcl_edit::Decorate::decor_mut(&mut value).clear();
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        map.insert(attribute.key.to_string(), text.into());
    }
    for block in body.blocks() {
        let labels = block.labels.iter().rev();
        let inner = labels.fold(as_json(&block.body), |inner, label| json!({label.as_str(): inner}));
        if let Json::Array(all) = map.entry(block.ident.as_str()).or_insert(json!([])) {
            all.push(inner);
        }
    }
    Json::Object(map)
}

fn blocks(json: &Json) -> &[Json] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}

fn labelled(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    let pairs = blocks(json).iter().filter_map(Json::as_object).flatten().filter(|(label, _)| *label != "//");
    pairs.flat_map(|(label, inner)| blocks(inner).iter().map(move |block| (label, block)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_syntaxes_are_read_and_overrides_come_last() {
        let files: [(&str, &[u8]); 4] = [
            ("a_override.tf", b"terraform {\r\n  backend \"s3\" {}\r\n}\r\n"),
            ("b.tf", b"variable key {\n type = list(string) # why\n sensitive = true\n}\nterraform {\n cloud {}\n}"),
            ("c.tf.json", br#"{"module": {"a": {"source": "../a"}, "b": [{"source": "x/y/z"}]}}"#),
            ("sub/d.tf", b"not {{ read"),
        ];
        let outline = ModuleOutline::of("", files.into_iter());
        let key = &outline.variables["key"];
        assert_eq!((key.kind.as_deref(), key.sensitive), (Some("list(string)"), true));
        assert_eq!((outline.children, outline.unreadable), (vec!["../a".to_owned()], None));
        assert!(matches!(outline.backend, Some(BackendBlock::Remote(kind)) if kind == "s3"));
    }

    #[test]
    fn a_path_out_of_the_module_is_followed_as_far_as_it_is_spelt_out() {
        let text = r#"a = [file("${path.module}/../x/${var.n}.txt"), file("../y.txt"), "${path.module}/z"]"#;
        assert_eq!(outside_paths(text), [(false, "../x"), (true, "../y.txt")]);
    }
}
