//! `AWS::Scheduler::Schedule`. Cloud Control knows a schedule by its name alone, and so finds none outside the
//! default group.

use async_trait::async_trait;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Problem, Scope, TypeTraits};
use reqwest::Method;
use serde_json::{Map, Value as Json, json};

use crate::base::{
    Api, AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, QueryClient,
    Result, Route, Tags,
};

const MISSING: &[&str] = &["ResourceNotFoundException"];
const GROUP: &str = "GroupName";
const DEFAULT_GROUP: &str = "default";
const DATES: [&str; 2] = ["EndDate", "StartDate"];
/// In the API, these members of a task's parameters begin in lower case.
const LOWER_CASE: [&str; 7] =
    ["AwsvpcConfiguration", "Base", "CapacityProvider", "Expression", "Field", "Type", "Weight"];

pub struct SchedulerSchedule;

/// The template's properties are nearly the API's.
type ScheduleProps = Map<String, Json>;

impl AwsType for SchedulerSchedule {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[
        "Description",
        "EndDate",
        "FlexibleTimeWindow",
        GROUP,
        "KmsKeyArn",
        "Name",
        "ScheduleExpression",
        "ScheduleExpressionTimezone",
        "StartDate",
        "State",
        "Target",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("Name"),
            defaults: vec![(GROUP, DEFAULT_GROUP.into())],
            ..TypeTraits::new("AWS::Scheduler::Schedule", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let is_wrong = |name: &&str| {
            inputs.get(name).and_then(Value::expose_text).is_some_and(|it| seconds(&it).is_none())
        };
        let problem = |name| {
            Problem::new(&[name], format!("`{name}` is not a time"))
                .with_hint("write it as 2030-01-31T12:00:00Z")
        };
        DATES.into_iter().filter(is_wrong).map(problem).collect()
    }

    fn generate_name(seed: NameSeed<'_>, _: &Value) -> String {
        seed.standard(63).to_lowercase()
    }

    fn identity(inputs: &Value) -> Option<Value> {
        let name = inputs.get("Name")?.clone();
        Some(own_group(inputs).map_or(name.clone(), |group| Value::List(vec![group.clone(), name])))
    }

    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        let [old, new] = [old, new].map(|inputs| own_group(inputs).unwrap_or(&Value::Null));
        Vec::from_iter((!old.same_as(new)).then(|| GROUP.to_owned()))
    }
}

#[async_trait]
impl Handler for SchedulerSchedule {
    type Props = ScheduleProps;
    type State = Json;

    const PROOF: OwnershipProof = OwnershipProof::Untagged;
    const TAKEN: &[&str] = &["ConflictException"];

    async fn find(
        s: &AwsSession<'_, QueryClient>,
        props: &ScheduleProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Json>>> {
        let (group, name) = place(props, id);
        let route = Route { method: Method::GET, path: &["schedules", name], query: &[("groupName", group)] };
        let live = s
            .read(|| s.client.rest_json(Api::SCHEDULER, "GetSchedule", &route, None))
            .unless(MISSING)
            .await?;
        Ok(live.map(|live| Existing::new(observed(s, group, name), Tags::new(), live)))
    }

    async fn resolve(
        s: &AwsSession<'_, QueryClient>,
        _: &ScheduleProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        Ok(Some(given_id.strip_prefix(&s.arn("scheduler", "schedule/")).unwrap_or(given_id).to_owned()))
    }

    async fn create(s: &AwsSession<'_, QueryClient>, props: &ScheduleProps, _: &Tags) -> Result<Observed> {
        put(s, Method::POST, "CreateSchedule", props).await
    }

    async fn converge(
        s: &AwsSession<'_, QueryClient>,
        seen: &Existing<Json>,
        change: &PropsChange<'_, ScheduleProps>,
    ) -> Result<Observed> {
        if !change.changed(|props| props) {
            return Ok(seen.observed.clone());
        }
        // An update resets what it leaves out, so each setting keeps its live value unless the template has had a say.
        let (mut props, settings) =
            (change.to.clone(), Self::HONOURED.iter().copied().chain(["ActionAfterCompletion"]));
        for name in settings.filter(|name| !change.earlier.iter().any(|it| it.contains_key(*name))) {
            if let Some(value) = seen.state.get(name).filter(|value| !value.is_null() && *value != "") {
                props.entry(name).or_insert_with(|| value.clone());
            }
        }
        put(s, Method::PUT, "UpdateSchedule", &props).await
    }

    async fn delete(
        s: &AwsSession<'_, QueryClient>,
        props: &ScheduleProps,
        seen: &Existing<Json>,
    ) -> Result<()> {
        let id = seen.observed.physical_id.to_string();
        let (group, name) = place(props, Some(&id));
        let route =
            Route { method: Method::DELETE, path: &["schedules", name], query: &[("groupName", group)] };
        s.write(|| s.client.rest_json(Api::SCHEDULER, "DeleteSchedule", &route, None))
            .unless(MISSING)
            .await
            .map(drop)
    }

    async fn read(s: &AwsSession<'_, QueryClient>, seen: &Existing<Json>) -> Result<Json> {
        let (mut live, declared) = (seen.state.clone(), s.subject.inputs.expose());
        if let Some(task) = live.pointer_mut("/Target/EcsParameters") {
            respell(task, &|name| {
                LOWER_CASE.into_iter().find(|it| it.eq_ignore_ascii_case(name)).map(String::from)
            });
        }
        for name in DATES {
            let read = live[name].as_f64().map(|time| time as i64);
            live[name] = match declared[name].as_str() {
                Some(text) if seconds(text) == read => json!(text),
                _ => json!(read.and_then(|time| DateTime::from_secs(time).fmt(Format::DateTime).ok())),
            };
        }
        Ok(json!(declared_part(&live, &declared)))
    }
}

fn own_group(inputs: &Value) -> Option<&Value> {
    inputs.get(GROUP).filter(|group| !group.same_as(&DEFAULT_GROUP.into()))
}

/// The group and the name.
fn place<'a>(props: &'a ScheduleProps, id: Option<&'a str>) -> (&'a str, &'a str) {
    let text = |name| props.get(name).and_then(Json::as_str);
    let name = id.or(text("Name")).unwrap_or_default();
    name.split_once('/').unwrap_or((text(GROUP).unwrap_or(DEFAULT_GROUP), name))
}

fn observed(s: &AwsSession<'_, QueryClient>, group: &str, name: &str) -> Observed {
    let id = if group == DEFAULT_GROUP { name.to_owned() } else { format!("{group}/{name}") };
    Observed { reference: name.into(), ..Observed::new(id) }
        .with("Arn", s.arn("scheduler", &format!("schedule/{group}/{name}")))
}

async fn put(
    s: &AwsSession<'_, QueryClient>,
    method: Method,
    action: &str,
    props: &ScheduleProps,
) -> Result<Observed> {
    let (group, name) = place(props, None);
    let mut input = props.clone();
    input.remove("Name");
    for (name, date) in input.iter_mut().filter(|(name, _)| DATES.contains(&name.as_str())) {
        let time = date.as_f64().map(|read| read as i64).or_else(|| seconds(date.as_str()?));
        *date = json!(time.ok_or_else(|| AwsFailure::permanent(format!("`{name}` is not a time")))?);
    }
    let mut input = json!(input);
    if let Some(task) = input.pointer_mut("/Target/EcsParameters") {
        respell(task, &|name| LOWER_CASE.contains(&name).then(|| name[..1].to_lowercase() + &name[1..]));
    }
    let route = Route { method, path: &["schedules", name], query: &[] };
    s.write(|| s.client.rest_json(Api::SCHEDULER, action, &route, Some(&input))).await?;
    Ok(observed(s, group, name))
}

fn seconds(time: &str) -> Option<i64> {
    DateTime::from_str(time, Format::DateTimeWithOffset).ok().map(|time| time.secs())
}

/// Renames members at any depth, but for the keys of tags, which are the user's.
fn respell(json: &mut Json, renamed: &dyn Fn(&str) -> Option<String>) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| respell(item, renamed)),
        Json::Object(members) => {
            for (name, mut value) in std::mem::take(members) {
                if name != "Tags" {
                    respell(&mut value, renamed);
                }
                members.insert(renamed(&name).unwrap_or(name), value);
            }
        }
        _ => {}
    }
}

/// A member that the template leaves out cannot be told from the service's default.
fn declared_part(live: &Json, declared: &Json) -> Json {
    match (live, declared) {
        (Json::Object(live), Json::Object(declared)) => {
            let members = declared
                .iter()
                .filter_map(|(name, it)| Some((name.clone(), declared_part(live.get(name)?, it))));
            Json::Object(members.collect())
        }
        (Json::Array(live), Json::Array(declared)) if live.len() == declared.len() => {
            live.iter().zip(declared).map(|(live, declared)| declared_part(live, declared)).collect()
        }
        _ => live.clone(),
    }
}
