//! Writes a layout as an app file and a template for each stack.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value as Json, json};

use crate::accounts::REGIONS;
use crate::engine::Command;
use crate::layout::{Home, Layout, SHOP, member_path};
use crate::seeds::trace;
use crate::template::{self, ECHO, PATH, VERSION};

/// One deployment's change of layout.
pub struct AppFiles<'a> {
    pub old: &'a Layout,
    pub new: &'a Layout,
    /// Whether the templates note the moves. If not, the command's options do.
    pub notes_moves: bool,
}

impl AppFiles<'_> {
    /// Puts the templates in the folder.
    pub fn deploy_app(&self, folder: &Path) -> Command {
        let mut stacks = json!({});
        for (stack, member) in &self.new.members {
            let ((template, parameters), source) = (self.template(stack), format!("{stack}.json"));
            trace(|| format!("{source}: {template}"));
            std::fs::write(folder.join(&source), template).expect("the template is written");
            stacks[&member.key] = json!({"Name": stack, "Source": source, "Parameters": parameters});
            if member.region != REGIONS[0] {
                stacks[&member.key]["Region"] = member.region.into();
            }
        }
        let moves = self.new.moves(self.old).filter(|_| !self.notes_moves);
        let moves = moves.map(|(_, from, to)| (self.spelled(to), self.spelled(from))).collect();
        Command::DeployApp { file: json!({"Stacks": stacks}).to_string(), folder: folder.into(), moves }
    }

    pub fn deploy_alone(&self, stack: &str) -> Command {
        Command::Deploy {
            stack: stack.to_owned(),
            template: self.template(stack).0,
            imports: BTreeMap::new(),
        }
    }

    /// A stack that leaves may have given its key to another, so it goes by its name.
    fn spelled(&self, Home { stack, logical_id }: &Home) -> String {
        format!("{}.{logical_id}", self.new.members.get(stack).map_or(stack, |member| &member.key))
    }

    /// With what the app file is to give for its parameters.
    fn template(&self, stack: &str) -> (String, Json) {
        let (version, mut given) = (self.new.members[stack].version.to_string(), json!({}));
        let outputs = json!({PATH: {"Value": member_path(stack)}, VERSION: {"Value": version}});
        let mut template = json!({"Resources": {}, "Outputs": outputs});
        for key in self.new.keys_in(stack) {
            let home @ Home { logical_id, .. } = &self.new.homes[&key];
            let mut declaration = template::resource(&self.new.design.resources[&key], SHOP, &key);
            self.redirect(&mut declaration, stack, &mut given);
            if let Some(from) = self.old.homes.get(&key).filter(|from| *from != home && self.notes_moves) {
                let former = if from.stack == stack { from.logical_id.clone() } else { self.spelled(from) };
                declaration["Metadata"] = json!({"Belay::MovedFrom": former});
            }
            template["Resources"][logical_id] = declaration;
            template["Outputs"][&key] = json!({"Value": {"Ref": logical_id}});
            template["Outputs"][format!("{key}{ECHO}")] =
                json!({"Value": {"Fn::GetAtt": [logical_id, ECHO]}});
            if self.new.is_exported(&key) {
                template["Outputs"][&key]["Export"] = json!({"Name": format!("{stack}-{key}")});
            }
        }
        for (name, _) in given.as_object().into_iter().flatten() {
            template["Parameters"][name] = json!({"Type": "String"});
        }
        (template::finish(template, false), given)
    }

    /// Points each reference at the home of its resource: a logical id, an export, or a parameter in `given`.
    fn redirect(&self, json: &mut Json, stack: &str, given: &mut Json) {
        let is_attribute = json.get("Fn::GetAtt").is_some();
        let target = json.get("Ref").or(json.pointer("/Fn::GetAtt/0")).and_then(Json::as_str);
        let Some((key, home)) = target.and_then(|key| self.new.homes.get_key_value(key)) else {
            match json {
                Json::Array(items) => items.iter_mut().for_each(|item| self.redirect(item, stack, given)),
                Json::Object(map) => map.values_mut().for_each(|item| self.redirect(item, stack, given)),
                _ => {}
            }
            return;
        };
        *json = match (home.stack == stack, is_attribute) {
            (true, true) => json!({"Fn::GetAtt": [home.logical_id, ECHO]}),
            (true, false) => json!({"Ref": home.logical_id}),
            (false, false) if self.new.would_import(stack, key) => {
                json!({"Fn::ImportValue": format!("{}-{key}", home.stack)})
            }
            (false, _) => {
                let output = if is_attribute { format!("{key}{ECHO}") } else { key.clone() };
                let parameter = format!("Given{output}");
                given[&parameter] = json!({"Fn::GetAtt": [self.new.members[&home.stack].key, output]});
                json!({"Ref": parameter})
            }
        };
    }
}
