//! `validate` and `graph`, which need no store and no account.

use belay_engine::{Checked, Error, Findings, Result};
use belay_host::terraform;
use belay_template::Diagnostic;
use serde_json::json;

use crate::args::{Global, GraphFormat, SourceArgs};
use crate::exit::Exit;
use crate::location::Location;
use crate::session::catalog;
use crate::{render, terminal};

fn check(global: &Global, source: &SourceArgs) -> Result<Checked> {
    Ok(source.load()?.check(catalog(global)))
}

pub async fn validate(global: &Global, source: &SourceArgs) -> Result<Exit> {
    let checked = match check(global, source) {
        Ok(checked) if checked.goal.whole.is_some() => with_terraforms_verdict(global, checked).await,
        checked => checked,
    };
    let (findings, content): (Findings, _) = match checked {
        Ok(checked) if checked.goal.whole.is_some() => (checked.findings, "a Terraform module".to_owned()),
        Ok(checked) => (checked.findings, render::count(checked.goal.blueprint.resources.len(), "resource")),
        Err(Error::Template(findings)) => (*findings, String::new()),
        Err(error) => return Err(error),
    };
    render::findings(&findings);
    let is_valid = !findings.has_errors();
    if global.json {
        terminal::out_raw(json!({"valid": is_valid, "diagnostics": render::findings_json(&findings)}))?;
    } else if is_valid {
        terminal::out(&format!("{} is valid: {}\n", terminal::tame(&findings.name), content))?;
    }
    Ok(if is_valid { Exit::Done } else { Exit::Refused })
}

/// Only Terraform can tell whether a module is valid.
async fn with_terraforms_verdict(global: &Global, mut checked: Checked) -> Result<Checked> {
    if let Err(fault) =
        terraform::validate(&Location::of(global.state.as_deref())?.run_dir()?, &checked.goal.folder).await
    {
        checked
            .findings
            .diagnostics
            .push(Diagnostic { hint: fault.detail, ..Diagnostic::error(fault.message) });
    }
    Ok(checked)
}

pub fn graph(global: &Global, source: &SourceArgs, format: GraphFormat) -> Result<Exit> {
    let Checked { goal, findings } = check(global, source)?;
    if goal.whole.is_some() {
        return Err(Error::refused(
            "belay does not draw the inside of a Terraform module",
            "run `tofu graph` in its folder",
        ));
    }
    if findings.has_errors() {
        return Err(Error::Template(Box::new(findings)));
    }
    render::findings(&findings);
    let resources = &goal.blueprint.resources;
    if global.json {
        let node = |resource: &belay_template::Resource| json!({"logical_id": resource.logical_id, "type": resource.type_name, "depends_on": resource.depends_on});
        terminal::out_raw(resources.iter().map(node).collect::<serde_json::Value>())?;
    } else {
        terminal::out_raw(render::graph(resources, format))?;
    }
    Ok(Exit::Done)
}
