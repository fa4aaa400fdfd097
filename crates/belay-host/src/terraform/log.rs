//! What Terraform prints: its `-json` lines, and its diagnostics in either form.

use belay_core::model::Status;
use belay_core::provider::{Fault, Note, Part};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::state::part;

const MOST_DIAGNOSTICS: usize = 10;
const MOST_LINES: usize = 30;
const MOST_CAUSE: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgressKind {
    Started,
    Complete,
    Errored,
}

/// One line about one resource.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResourceProgress {
    pub part: Part,
    pub stage: ProgressKind,
    pub action: String,
}

impl ResourceProgress {
    pub fn parse(line: &str) -> Option<ResourceProgress> {
        let json: Json = serde_json::from_str(line).ok()?;
        let stage = match json["type"].as_str()? {
            "apply_start" => ProgressKind::Started,
            "apply_complete" => ProgressKind::Complete,
            "apply_errored" => ProgressKind::Errored,
            _ => return None,
        };
        let (hook, resource) = (&json["hook"], &json["hook"]["resource"]);
        let id = hook["id_value"].as_str().filter(|_| hook["id_key"] == "id");
        let part = part(resource["addr"].as_str()?, resource["resource_type"].as_str()?, id);
        Some(ResourceProgress { part, stage, action: hook["action"].as_str()?.to_owned() })
    }

    pub fn note(self) -> Option<Note> {
        let [started, complete, errored] = match self.action.as_str() {
            "create" => [Status::CreateInProgress, Status::CreateComplete, Status::CreateFailed],
            "update" | "replace" => [Status::UpdateInProgress, Status::UpdateComplete, Status::UpdateFailed],
            "delete" => [Status::DeleteInProgress, Status::DeleteComplete, Status::DeleteFailed],
            _ => return None,
        };
        let status = match self.stage {
            ProgressKind::Started => started,
            ProgressKind::Complete => complete,
            ProgressKind::Errored => errored,
        };
        Some(Note::Part { part: self.part, status, reason: None })
    }
}

struct TfDiagnostic {
    /// A resource's address, or a place in a file.
    about: Option<String>,
    cause: String,
    text: String,
}

/// Why `command` failed, by its log, from which secrets are to be masked by `mask`.
pub fn failure(command: &str, log: &str, mask: impl Fn(&str) -> String) -> Fault {
    let (json, plain): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.starts_with("{\""));
    let lines: Vec<Json> = json.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let errors = lines.iter().map(|line| &line["diagnostic"]).filter(|found| found["severity"] == "error");
    let mut found: Vec<_> = errors.map(|error| from_json(error, &lines, &mask)).collect();
    // Diagnostics come in no useful order, but the first resource to fail is the likeliest cause.
    let first = json
        .iter()
        .filter_map(|line| ResourceProgress::parse(line))
        .find(|line| line.stage == ProgressKind::Errored);
    let first = first.map(|line| line.part.address);
    found.sort_by_key(|diagnostic| first.is_some() && diagnostic.about != first);
    let plain = mask(&plain.join("\n"));
    let text = format!("\n{plain}");
    let is_preamble = |error: &&str| error.starts_with("Terraform encountered problems");
    found.extend(text.split("\nError: ").skip(1).filter(|error| !is_preamble(error)).map(from_text));

    let Some(TfDiagnostic { about, cause, .. }) = found.first() else {
        return Fault::permanent(format!("`{command}` failed and gave no reason")).with_detail(tail(&plain));
    };
    let cause: String =
        cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MOST_CAUSE).collect();
    let about = about.as_ref().map_or_else(|| format!("`{command}` failed"), |about| mask(about));
    let texts: Vec<_> = found.iter().take(MOST_DIAGNOSTICS).map(|found| found.text.as_str()).collect();
    Fault::permanent(format!("{about}: {cause}")).with_detail(texts.join("\n\n"))
}

/// What the last remote script at `address` printed, which Terraform leaves out of its error.
fn remote_output(log: &[Json], address: &str) -> String {
    let own = log.iter().rev().filter(|line| line["hook"]["resource"]["addr"] == address);
    let last = own.take_while(|line| line["type"] != "provision_start");
    let said = last.filter(|line| line["hook"]["provisioner"] == "remote-exec");
    let said = said.filter_map(|line| line["hook"]["output"].as_str());
    let mut said: Vec<_> = said.take_while(|line| line.trim() != "Connected!").collect();
    // Without a connection, the output only describes the attempts to connect.
    if said.last().is_some_and(|first| first.starts_with("Connecting to remote host")) {
        said.clear();
    }
    said.reverse();
    said.join("\n")
}

fn from_json(error: &Json, log: &[Json], mask: &impl Fn(&str) -> String) -> TfDiagnostic {
    let [summary, detail] =
        ["summary", "detail"].map(|name| mask(error[name].as_str().unwrap_or_default().trim()));
    let address = error["address"].as_str();
    let file = error["range"]["filename"].as_str();
    let place = file.map(|file| format!("{} line {}", shown_file(file), error["range"]["start"]["line"]));
    let code = error["snippet"]["code"].as_str().filter(|_| !file.is_some_and(holds_values));
    let mut lines = vec![format!("Error: {summary}")];
    lines.extend(address.map(|address| format!("  with {}", mask(address))));
    lines.extend(place.iter().map(|place| format!("  on {place}")));
    lines.extend(code.filter(|_| address.is_none()).map(|code| format!("    {}", mask(code.trim()))));
    lines.push(tail(&detail));
    let remote = address.map(|address| tail(&mask(&remote_output(log, address)))).unwrap_or_default();
    lines.push(remote.clone());

    // A provisioner's error quotes its whole script first, and the cause last.
    let ending = detail.strip_prefix("Error running command '").and_then(|rest| rest.split_once("': "));
    let cause = match ending.and_then(|_| detail.split_once(". Output:")) {
        Some((before, output)) => {
            let status = before.rsplit("': ").next().unwrap_or_default();
            let last = output.lines().map(str::trim).rfind(|line| !line.is_empty());
            [Some(summary.as_str()), Some(status), last].into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        None if !remote.is_empty() => {
            let status = detail.rsplit("\": ").next().unwrap_or_default();
            format!("{summary}: {status}: {}", remote.lines().last().unwrap_or_default())
        }
        None if detail.is_empty() => summary,
        None => format!("{summary}: {}", detail.split("\n\n").next().unwrap_or_default()),
    };
    TfDiagnostic {
        about: address.map(String::from).or(place),
        cause,
        text: lines.join("\n").trim_end().to_owned(),
    }
}

/// `text` is what follows `Error: `.
fn from_text(text: &str) -> TfDiagnostic {
    let place = text.lines().find_map(|line| line.strip_prefix("  on ")?.split([',', ':']).next());
    let is_shown = |line: &&str| !place.is_some_and(holds_values) || !line.starts_with(' ');
    let lines: Vec<_> = text.trim().lines().filter(is_shown).take(MOST_LINES).collect();
    let text = lines.join("\n");
    let prose =
        text.split("\n\n").map(|part| part.trim_start_matches('\n')).filter(|part| !part.starts_with(' '));
    let cause = prose.take(2).collect::<Vec<_>>().join(": ");
    TfDiagnostic {
        about: place.map(|place| shown_file(place).to_owned()),
        cause,
        text: format!("Error: {text}"),
    }
}

/// Whether `file` may set sensitive variables. Its lines are then never quoted.
fn holds_values(file: &str) -> bool {
    file.contains(".tfvars")
}

fn shown_file(file: &str) -> &str {
    if file.starts_with("zzzz_belay.auto") { "the variables given" } else { file }
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.trim().lines().collect();
    lines[lines.len().saturating_sub(MOST_LINES)..].join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_remote_script_is_quoted_without_its_secrets_or_its_neighbours() {
        let said = |address: &str, output: &str| {
            let hook = json!({"resource": {"addr": address}, "provisioner": "remote-exec", "output": output});
            json!({"type": "provision_progress", "hook": hook})
        };
        let error = json!({"severity": "error", "address": "a.b", "summary": "remote-exec provisioner error",
            "detail": "error executing \"/tmp/1.sh\": Process exited with status 9"});
        let log = [
            said("a.b", "Connecting to remote host via SSH..."),
            said("a.b", "Connected!"),
            said("a.b", "joining"),
            said("a.b", "token hunter2 expired"),
            said("a.c", "joined"),
            json!({"type": "diagnostic", "diagnostic": error}),
        ];
        let log = log.map(|line| line.to_string()).join("\n");
        let fault = failure("apply", &log, |text| text.replace("hunter2", "****"));
        assert_eq!(
            fault.message,
            "a.b: remote-exec provisioner error: Process exited with status 9: token **** expired"
        );
        assert!(fault.detail.unwrap().ends_with("status 9\njoining\ntoken **** expired"));
    }
}
