//! Writes a design as CloudFormation templates.
//!
//! Each resource has an `Address` property, such as `app/C0/R1`, by which the judge finds it in the cloud
//! and in the plan. Each stack has an output for the physical id of each of its resources.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::accounts::ACCOUNTS;
use crate::design::{
    Child, Condition, Design, Link, NOTHING, Resource, SECRET, SET_RESOURCE, SetResource, Text, chosen_name,
};
use crate::outside::{DYNAMIC, INCLUDE, PARAMETER, SWITCH};

/// The outputs that are not physical ids.
pub const PATH: &str = "Path";
pub const VERSION: &str = "Version";
pub const LINK: &str = "Link";
/// Ends the name of an output that has a resource's attribute.
pub const ECHO: &str = "Echo";
const EXPORT: &str = "shared";

pub struct Templates {
    pub outermost: String,
    /// By URL.
    pub nested: BTreeMap<String, String>,
}

pub fn instance_path(set: &str, account: &str, region: &str) -> String {
    format!("{set}/{account}/{region}")
}

/// The path in a set's template, which each instance fills in.
pub fn any_instance_path(set: &str) -> String {
    instance_path(set, "${AWS::AccountId}", "${AWS::Region}")
}

pub fn write(design: &Design, path: &str, version: u32) -> Templates {
    let mut nested = BTreeMap::new();
    let mut template = stack(design, path, &mut nested);
    template["Outputs"][VERSION] = json!({"Value": version.to_string()});
    if design.output.is_some() {
        template["Outputs"][LINK]["Export"] = json!({"Name": EXPORT});
    }
    Templates { outermost: finish(template, false), nested }
}

fn stack(design: &Design, path: &str, nested: &mut BTreeMap<String, String>) -> Json {
    let outputs = json!({PATH: {"Value": {"Fn::Sub": path}}, LINK: {"Value": link(design.output.as_ref())}});
    let mut template = json!({"Resources": {}, "Outputs": outputs});
    let resources = design.resources.iter().map(|(id, each)| (id, resource(each, path, id), each.condition));
    let children = design.children.iter();
    let children =
        children.map(|(id, each)| (id, child(each, &format!("{path}/{id}"), nested), each.condition));
    for (id, mut declaration, condition) in resources.chain(children) {
        let mut output = json!({"Value": {"Ref": id}});
        if let Some(condition) = condition {
            let name = if condition == Condition::Switch { "IsOn" } else { "IsFirst" };
            (declaration["Condition"], output["Condition"]) = (name.into(), name.into());
        }
        // Some resources come after the set, so that the stack can fail once the instances are deployed.
        if design.set.is_some() && id.as_str() < "R4" {
            declaration["DependsOn"] = SET_RESOURCE.into();
        }
        (template["Resources"][id], template["Outputs"][id]) = (declaration, output);
    }
    if let Some(set) = &design.set {
        template["Resources"][SET_RESOURCE] = set_resource(set, &format!("{path}/{SET_RESOURCE}"));
    }
    template
}

/// Declares the conditions and parameters that the template uses.
pub fn finish(mut template: Json, is_child: bool) -> String {
    let text = template.to_string();
    let ssm = |name| json!({"Type": "AWS::SSM::Parameter::Value<String>", "Default": name});
    if text.contains("IsOn") {
        template["Conditions"]["IsOn"] = json!({"Fn::Equals": [{"Ref": "Switch"}, "on"]});
        template["Parameters"]["Switch"] = ssm(SWITCH);
    }
    if text.contains("IsFirst") {
        template["Conditions"]["IsFirst"] = json!({"Fn::Equals": [{"Ref": "Passed"}, "plain-1"]});
    }
    if text.contains("FromSsm") {
        template["Parameters"]["FromSsm"] = ssm(PARAMETER);
    }
    if text.contains("${Secret}") {
        template["Parameters"]["Secret"] = json!({"Type": "String", "NoEcho": true, "Default": SECRET});
    }
    if is_child {
        template["Parameters"]["Input"] = json!({"Type": "String"});
        template["Parameters"]["Passed"] = json!({"Type": "String"});
    }
    template.to_string()
}

pub fn resource(resource: &Resource, path: &str, id: &str) -> Json {
    let mut properties = json!({
        "Address": {"Fn::Sub": format!("{path}/{id}")},
        "Size": resource.size,
        "Label": resource.label(),
        "Uses": resource.uses.iter().map(|each| link(Some(each))).collect::<Json>(),
    });
    properties[if resource.text == Text::Included { "Fn::Transform" } else { "Value" }] =
        text(&resource.text);
    if let Some(number) = resource.name {
        properties["Name"] = json!({"Fn::Sub": chosen_name(path, number)});
    }
    if let Some(parent) = &resource.parent {
        properties["Parent"] = link(Some(parent));
    }
    let mut declaration = json!({"Type": resource.kind.type_name(), "Properties": properties});
    for (policy, retains) in
        [("DeletionPolicy", resource.retain), ("UpdateReplacePolicy", resource.retain_replaced)]
    {
        if retains || resource.spells_out_delete() {
            declaration[policy] = if retains { "Retain" } else { "Delete" }.into();
        }
    }
    declaration
}

fn child(child: &Child, path: &str, nested: &mut BTreeMap<String, String>) -> Json {
    let key: String = path.chars().filter(char::is_ascii_alphanumeric).collect();
    let url = format!("https://templates.s3.us-east-1.amazonaws.com/{key}.json");
    let template = finish(stack(&child.design, path, nested), true);
    nested.insert(url.clone(), template);
    let parameters = json!({"Input": link(child.input.as_ref()), "Passed": text(&child.text)});
    let mut declaration = json!({
        "Type": "AWS::CloudFormation::Stack",
        "Properties": {"TemplateURL": url, "Parameters": parameters},
    });
    if child.retain {
        declaration["DeletionPolicy"] = "Retain".into();
    }
    declaration
}

fn set_resource(set: &SetResource, path: &str) -> Json {
    let body = finish(stack(&set.design, &any_instance_path(path), &mut BTreeMap::new()), false);
    let instances = json!({"DeploymentTargets": {"Accounts": [ACCOUNTS[0]]}, "Regions": set.regions});
    json!({
        "Type": "AWS::CloudFormation::StackSet",
        "Properties": {
            "StackSetName": "inner",
            "PermissionModel": "SELF_MANAGED",
            "TemplateBody": body,
            "StackInstancesGroup": [instances],
        },
    })
}

fn link(link: Option<&Link>) -> Json {
    match link {
        None => NOTHING.into(),
        Some(Link::Resource(id)) => json!({"Ref": id}),
        Some(Link::Output(id)) => json!({"Fn::GetAtt": [id, format!("Outputs.{LINK}")]}),
        Some(Link::Input) => json!({"Ref": "Input"}),
        Some(Link::Import) => json!({"Fn::ImportValue": EXPORT}),
    }
}

fn text(text: &Text) -> Json {
    match text {
        Text::Plain(number) => format!("plain-{number}").into(),
        Text::Secret(number) => json!({"Fn::Sub": format!("${{Secret}}-{number}")}),
        Text::Parameter => json!({"Ref": "FromSsm"}),
        Text::Dynamic => format!("{{{{resolve:ssm:{DYNAMIC}}}}}").into(),
        Text::Included => json!({"Name": "AWS::Include", "Parameters": {"Location": INCLUDE}}),
        Text::Attribute(id) => json!({"Fn::GetAtt": [id, "Echo"]}),
        Text::Passed => json!({"Ref": "Passed"}),
    }
}
