//! A module in a folder, and the engine's part in deploying it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use async_trait::async_trait;
use belay_conformance::{TestContext, TestResource};
use belay_core::Value;
use belay_core::provider::{Action, Approval, Context, Fault, Note, Outcome, Preview, Proposal, Wait};
use belay_host::terraform::TYPE;
use serde_json::{Value as Json, json};

use crate::world::{World, with};

/// Nodes that are files. The one numbered `broken` fails to join after it is made, the one numbered
/// `slow` waits for the file `go`, and one with a file `../stuck-N` cannot be destroyed.
pub const NODES: &str = r#"
variable "nodes" { type = number }
variable "broken" { default = -1 }
variable "slow" { default = -1 }
resource "terraform_data" "node" {
  count = var.nodes
  input = { name = "node-${count.index}", world = "WORLD" }
  provisioner "local-exec" {
    working_dir = self.input.world
    command     = <<-EOT
      echo ${self.id} >${self.input.name}; echo create ${count.index} >>../log
      if [ ${count.index} = ${var.slow} ]; then echo $PPID >../terraform; until [ -e ../go ]; do sleep 0.05; done; fi
      if [ ${count.index} = ${var.broken} ]; then echo cannot join; exit 7; fi
    EOT
  }
  provisioner "local-exec" {
    when        = destroy
    working_dir = self.input.world
    command     = "[ ! -e ../stuck-${count.index} ] && rm -f ${self.input.name} && echo destroy ${count.index} >>../log"
  }
}
output "count" { value = length(terraform_data.node) }
"#;

pub const FAILURE: &str = r#"
resource "terraform_data" "failure" {
  provisioner "local-exec" { command = "false" }
}
"#;

pub const PROVIDERS: &str = r#"
terraform {
  required_providers {
    local  = { source = "registry.terraform.io/hashicorp/local" }
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}
"#;

/// A resource that is the file `name`, with more arguments in `rest`.
pub fn file(name: &str, rest: &str) -> String {
    format!(
        r#"resource "terraform_data" "{name}" {{
  {rest}
  provisioner "local-exec" {{ command = "echo ${{self.id}} >'WORLD/{name}'" }}
  provisioner "local-exec" {{
    when    = destroy
    command = "rm 'WORLD/{name}'"
  }}
}}
"#
    )
}

/// Runs the test again in a process with the providers' mirror and `settings` in its environment,
/// and returns from the first.
macro_rules! with_environment {
    ($test:ident $(, $name:literal = $value:expr)*) => {
        let test = concat!(module_path!(), "::", stringify!($test));
        if crate::terraform::rig::ran_apart(test, &[$(($name, $value)),*]) {
            return;
        }
    };
}
pub(crate) use with_environment;

pub fn ran_apart(test: &str, settings: &[(&str, &str)]) -> bool {
    if env::var_os("BELAY_TEST_APART").is_some() {
        return false;
    }
    let mirror = binary().parent().unwrap().with_file_name("plugins");
    assert!(mirror.is_dir(), "conda-forge's terraform-provider-local and -random must be in {mirror:?}");
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &config,
        format!("provider_installation {{\n filesystem_mirror {{\n path = {mirror:?}\n }}\n}}\n"),
    )
    .unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", test.split_once("::").unwrap().1])
        .envs(settings.iter().copied())
        .env("BELAY_TEST_APART", "1")
        .env("TF_CLI_CONFIG_FILE", config.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains(" 1 passed"), "{said}{}", String::from_utf8_lossy(&output.stderr));
    true
}

pub fn binary() -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    let find = |name| env::split_paths(&path).map(|folder| folder.join(name)).find(|path| path.is_file());
    find("tofu").or_else(|| find("terraform")).expect("these tests need `tofu` on PATH")
}

/// Keeps the notes, which a [`TestContext`] drops.
#[derive(Default)]
pub struct Listener {
    pub inner: TestContext,
    pub notes: Mutex<Vec<Note>>,
}

#[async_trait]
impl Context for Listener {
    fn checkpoint(&self) -> Value {
        self.inner.checkpoint()
    }

    async fn save(&self, checkpoint: Value) -> Result<(), Fault> {
        self.inner.save(checkpoint).await
    }

    async fn append(&self, record: Value) -> Result<(), Fault> {
        self.inner.append(record).await
    }

    async fn permit(&self) -> Result<(), Fault> {
        self.inner.permit().await
    }

    async fn pause(&self, wait: &mut Wait) -> Result<(), Fault> {
        self.inner.pause(wait).await
    }

    fn note(&self, note: Note) {
        self.notes.lock().unwrap().push(note);
    }
}

pub struct Rig {
    pub world: World,
    pub resource: TestResource,
    pub notes: Vec<Note>,
    pub take_over: bool,
    committed: Option<Value>,
}

impl Rig {
    pub fn new(module: &str) -> Rig {
        let world = World::new();
        let resource = TestResource::new(world.provider(TYPE), json!({"Source": "/"}));
        let rig = Rig { world, resource, notes: Vec::new(), take_over: false, committed: None };
        rig.write("main.tf", module);
        rig
    }

    /// A path beside the world's folder.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.world.folder().with_file_name(name)
    }

    pub fn source(&self) -> PathBuf {
        self.beside("source/app")
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.source().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("WORLD", self.world.folder().to_str().unwrap())).unwrap();
    }

    /// Runs Terraform in the source folder, as its user did before belay.
    pub fn run_by_hand(&self, arguments: &[&str]) {
        let mut command = Command::new(binary());
        let output =
            command.args(arguments).env("CHECKPOINT_DISABLE", "1").current_dir(self.source()).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }

    pub async fn inputs(&self, variables: impl Into<Value>) -> Value {
        let properties = self.resource.inputs(with(json!({"Source": self.source()}), "Variables", variables));
        let Value::Map(mut inputs) = self.resource.provider.capture(&properties).await.unwrap() else {
            panic!()
        };
        inputs.extend(properties.as_map().unwrap().clone());
        Value::Map(inputs)
    }

    pub async fn preview(&self, variables: impl Into<Value>) -> Result<Preview, Fault> {
        let (subject, inputs) = (&self.resource.subject, &self.inputs(variables).await);
        let existing = subject.observed.is_some().then_some(subject);
        let proposal = Proposal {
            stack: "app",
            logical_id: "Thing",
            existing,
            inputs,
            take_over: self.take_over,
            replace: Default::default(),
            has_call: true,
            sources: None,
            pending_writes: &[],
        };
        self.resource.provider.preview(proposal, &TestContext::default()).await
    }

    /// Plans and approves a create or an update.
    pub async fn plan(&mut self, variables: impl Into<Value>) -> (Action, Preview) {
        let variables = variables.into();
        let preview = self.preview(variables.clone()).await.unwrap();
        self.resource.approval = Approval { preview: preview.saved.clone(), ..Approval::default() };
        (self.towards(variables).await, preview)
    }

    pub async fn towards(&mut self, variables: impl Into<Value>) -> Action {
        let to = self.inputs(variables).await;
        if self.resource.subject.observed.is_some() {
            return Action::Update { to, also: Vec::new(), repair: false };
        }
        self.resource.subject.inputs = to;
        Action::Create
    }

    pub async fn perform(&mut self, action: Action) -> Outcome {
        let (call, cx) = (self.resource.call(action), Listener::default());
        let outcome = self.resource.provider.perform(&call, &cx).await;
        self.resource.record(&call.action, &outcome);
        self.resource.approval = Approval::default();
        self.notes.extend(cx.notes.into_inner().unwrap());
        outcome
    }

    /// Applies without committing.
    pub async fn apply(&mut self, variables: impl Into<Value>) -> Preview {
        let (action, preview) = self.plan(variables).await;
        let outcome = self.perform(action).await;
        assert!(matches!(&outcome, Outcome::Applied(observed) if observed.unfinished), "{outcome:?}");
        preview
    }

    pub async fn fail(&mut self, variables: impl Into<Value>) -> Fault {
        let (action, _) = self.plan(variables).await;
        match self.perform(action).await {
            Outcome::Partial(Some(observed), fault) if observed.unfinished => fault,
            other => panic!("{other:?}"),
        }
    }

    pub async fn commit(&mut self) {
        self.committed = Some(self.resource.subject.inputs.clone());
        self.resource.must(Action::Finish).await;
    }

    pub async fn deploy(&mut self, variables: impl Into<Value>) -> Preview {
        let preview = self.apply(variables).await;
        self.commit().await;
        preview
    }

    pub fn undoing(&mut self) -> Action {
        self.resource.approval = Approval { undoing: true, may_lose_data: true, ..Approval::default() };
        let update = |to| Action::Update { to, also: Vec::new(), repair: true };
        self.committed.clone().map_or(Action::Delete, update)
    }

    pub async fn roll_back(&mut self) {
        let action = self.undoing();
        let outcome = self.perform(action).await;
        assert_eq!(outcome.fault(), None);
        if outcome.observed().is_some_and(|observed| observed.unfinished) {
            self.resource.approval.undoing = true;
            assert_eq!(self.perform(Action::Finish).await.fault(), None);
        }
    }

    pub async fn destroy(&mut self) {
        assert_eq!(self.perform(Action::Delete).await, Outcome::Gone);
    }

    pub fn addresses(&self) -> Vec<&str> {
        let parts = &self.resource.subject.observed.as_ref().unwrap().parts;
        let mut addresses: Vec<_> = parts.iter().map(|part| part.address.as_str()).collect();
        addresses.sort_unstable();
        addresses
    }

    pub fn outputs(&self) -> Json {
        self.resource.subject.observed.as_ref().unwrap().attributes.masked()
    }

    /// Each file that the module made, with its content, which tells it from a replacement.
    pub fn resources(&self) -> BTreeMap<PathBuf, String> {
        files_under(&self.world.folder())
    }

    /// What the nodes' provisioners have done since this was last asked, sorted.
    pub fn deeds(&self) -> Vec<String> {
        let log = fs::read_to_string(self.beside("log")).unwrap_or_default();
        fs::write(self.beside("log"), "").unwrap();
        let mut deeds: Vec<_> = log.lines().map(String::from).collect();
        deeds.sort();
        deeds
    }
}

pub fn files_under(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for item in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
        if item.file_type().unwrap().is_dir() {
            files.extend(files_under(&item.path()));
        } else if let Ok(bytes) = fs::read(item.path()) {
            files.insert(item.path(), String::from_utf8_lossy(&bytes).into_owned());
        }
    }
    files
}

/// Each change as `address kind grade`, without the commonest type.
pub fn shown(preview: &Preview) -> Vec<String> {
    let line = |part: &belay_core::change::Change| {
        format!("{} {} {}", part.logical_id.replace("terraform_data.", ""), part.kind, part.grade)
    };
    let mut lines: Vec<_> = preview.parts.iter().map(line).collect();
    lines.sort();
    lines
}
