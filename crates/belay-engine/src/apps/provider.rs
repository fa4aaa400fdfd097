//! A stack of an app, as a resource type.

use std::sync::LazyLock;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Change;
use belay_core::model::MEMBER_TYPE;
use belay_core::provider::{
    Context, Fault, Found, Journaled, Observed, Outcome, Preview, Problem, Proposal, Provider, Rules, Scope,
    Subject, TypeTraits,
};
use belay_schema::Schema;
use serde_json::json;

use super::address::{APP_TAGS, PLACE};
use super::calls::carry_out;
use super::preview::{AppContext, contents, preview};
use crate::context::{EngineContext, Error, ParentContext};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let schema = json!({
        "typeName": MEMBER_TYPE,
        "additionalProperties": false,
        "required": ["Source"],
        "properties": {
            "Source": text, "Name": text, "Region": text, "RoleArn": text, "Account": text, "DeployRole": text,
            "ExecutionRole": text, PLACE: text,
            "Parameters": {"type": "object"},
            "Reads": {"type": "object"},
            "Tags": {"type": "object", "patternProperties": {".*": text}},
        },
    });
    Schema::parse(&schema.to_string()).expect("the schema above is valid")
});

pub(crate) struct AppStackType {
    traits: TypeTraits,
    /// Outside an app it can be checked, but not deployed.
    app: Option<AppContext>,
}

impl AppStackType {
    pub fn new(parent: Option<(EngineContext, ParentContext)>) -> AppStackType {
        let traits = TypeTraits {
            has_parts: true,
            has_members: true,
            open_attributes: true,
            is_readable: false,
            source_paths: &[&["Source"]],
            ..TypeTraits::new(MEMBER_TYPE, Scope::Stack)
        };
        let app = parent.filter(|(_, parent)| parent.stack.app_name().is_some());
        AppStackType {
            traits,
            app: app.map(|(cx, parent)| AppContext { cx, parent, routes: Default::default() }),
        }
    }

    fn app(&self) -> Result<&AppContext, Fault> {
        let hint = "list the stack in an app file, or nest it as an `AWS::CloudFormation::Stack`";
        self.app
            .as_ref()
            .ok_or_else(|| Fault::permanent("only an app has resources of this type").with_detail(hint))
    }
}

impl Rules for AppStackType {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        &SCHEMA
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let is_secret = inputs.get("Tags").is_some_and(Value::has_secret);
        is_secret.then(|| Problem::new(&["Tags"], "`Tags` of a stack cannot be secret")).into_iter().collect()
    }

    fn with_tags(&self, mut inputs: Value, tags: &std::collections::BTreeMap<String, String>) -> Value {
        if let Value::Map(map) = &mut inputs {
            map.insert(
                APP_TAGS.to_owned(),
                tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect(),
            );
        }
        inputs
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        Some(Value::List([inputs.get("Name")?].into_iter().chain(inputs.get(PLACE)).cloned().collect()))
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        ["Name", PLACE].into_iter().filter(|name| old.get(name) != new.get(name)).map(String::from).collect()
    }

    fn foresee(&self, inputs: &Value, _before: Option<&Observed>, attribute: Option<&str>) -> Value {
        inputs.get("Name").filter(|_| attribute.is_none()).cloned().unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for AppStackType {
    /// A stack of that name has joined the app by now, so none is in the way.
    async fn inspect(&self, _subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        Ok(None)
    }

    async fn preview(&self, proposal: Proposal<'_>, _cx: &dyn Context) -> Result<Preview, Fault> {
        preview(self.app()?, proposal)
            .await
            .map_err(|error| crate::source::cdk::advise_bootstrap(error).into_fault())
    }

    fn contents(&self, physical_id: &Value, is_certain: bool) -> Result<Vec<Change>, Fault> {
        contents(self.app()?, physical_id, is_certain).map_err(Error::into_fault)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.app() {
            Ok(app) => carry_out(app, call, cx, false).await,
            Err(fault) => Outcome::Refused(fault),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.app() {
            Ok(app) => carry_out(app, call, cx, true).await,
            Err(fault) => Outcome::Unknown(fault),
        }
    }
}
