//! Says what a call on a module would do.

use std::collections::BTreeMap;
use std::path::Path;

use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Grade};
use belay_core::provider::{Fault, Preview, Proposal};
use uuid::Uuid;

use super::cli::TerraformCli;
use super::config::{Config, Pins, digest};
use super::declared::DeclaredBlocks;
use super::existing_state::{self, ExistingState};
use super::folder::{FolderName, PreviewGuard};
use super::intent::{
    PlannedApply, PreviewDecision, ReviewedApply, SavedPreview, basis, draft, replace_flags,
};
use super::record::ModuleRecord;
use super::state::{TfInstance, TfState};
use super::stored::seal;

pub async fn preview(
    run_dir: &Path,
    proposal: Proposal<'_>,
    cx: &dyn belay_core::provider::Context,
) -> Result<Preview, Fault> {
    let (inputs, config) = (proposal.inputs, Config::new(proposal.inputs)?);
    let known = proposal.existing.map(ModuleRecord::of).transpose()?.flatten();
    let is_new = known.is_none();
    proposal
        .existing
        .filter(|_| !is_new)
        .map_or(Ok(()), |existing| check_workspace(&existing.inputs, &config))?;
    let mut ledger = known.unwrap_or_else(|| ModuleRecord::new(fresh_name(&config)));
    let mut guard = PreviewGuard::begin(run_dir, &ledger.folder).await?;
    guard.folder.credentials = cx.environment().await?;
    let mut taken_from = None;
    if is_new && proposal.take_over {
        let nothing =
            || Fault::permanent("the module has no state to take over, in its folder or its backend");
        let ExistingState { state, place } =
            existing_state::find(&guard.folder, inputs).await?.ok_or_else(nothing)?;
        (ledger.state, taken_from) = (state, Some(place));
    } else if is_new {
        existing_state::refuse(&guard.folder, inputs, proposal.stack).await?;
    }

    let mut tool = TerraformCli::new(&guard.folder, config, ledger.secret_texts())?;
    let pins = tool.init(&ledger.state, &ledger.pins, true).await?;
    let mut preview = Preview { has_work: true, ..Preview::default() };
    let mut shown_deletes = BTreeMap::new();
    let course = if let Some(place) = taken_from {
        preview.parts = ledger.state.managed().map(|instance| shown(instance, ChangeKind::Adopt)).collect();
        preview.attributes = ledger.state.outputs();
        preview.notes.push(format!("the state in {place} is copied; stop running Terraform on that one"));
        if !inputs.has_unknown() {
            preview.notes.extend(disagreement(&draft(&mut tool, &ledger.state, &[]).await?.changes));
        }
        PreviewDecision::TakeOver(ledger.state.clone())
    } else if inputs.has_unknown() {
        tool.validate().await?;
        preview.attributes = Value::Unknown;
        let declared = DeclaredBlocks::read(&guard.folder)?;
        preview.parts = foreseeable_deletes(&declared, &ledger.state);
        shown_deletes
            .extend(preview.parts.iter().map(|it| (it.logical_id.clone(), it.kind == ChangeKind::Delete)));
        preview.parts.extend(one_way_steps(&declared, &ledger.state));
        let note = "its variables are not all known yet, so Terraform plans it during the deployment, \
                    which stops at any other delete, or a replacement, unless data loss is allowed";
        preview.notes.push(note.to_owned());
        PreviewDecision::Open
    } else {
        let half_made = ledger.half_made();
        let known = |address: &String| Some((address.clone(), ledger.state.current(address)?.id()));
        let replace = proposal.replace.iter().filter_map(known).collect();
        let flags = replace_flags(&replace, &ledger.state);
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        let PlannedApply { intent, changes, outputs, .. } =
            draft(&mut tool, &ledger.state.without(&half_made), &flags).await?;
        preview.parts.extend(ledger.state.among(&half_made).map(|instance| Change {
            notes: vec!["a failed apply left it half made".to_owned()],
            ..shown(instance, ChangeKind::Delete)
        }));
        preview.parts.extend(changes);
        preview.attributes = outputs;
        preview.has_work = intent.has_work || !preview.parts.is_empty();
        PreviewDecision::Apply(Box::new(ReviewedApply {
            intent,
            basis: basis(&digest(inputs), &ledger.state)?,
            lock: tool.read_lock()?,
            produced: guard.produced()?.pack()?,
            sensitive: tool.sensitive.clone(),
            replace,
        }))
    };

    let secrets = tool.secrets();
    secrets.mark(&mut preview.attributes);
    for part in &mut preview.parts {
        let differences = part.properties.iter_mut().map(|property| &mut property.difference);
        let values = differences.flat_map(|difference| [&mut difference.old, &mut difference.new]);
        values
            .chain([&mut part.physical_id, &mut part.before, &mut part.after])
            .for_each(|value| secrets.mark(value));
    }
    Ok(Preview {
        saved: seal(&SavedPreview { folder: ledger.folder, pins, course, shown_deletes })?,
        ..preview
    })
}

pub async fn validate(run_dir: &Path, inputs: &Value) -> Result<(), Fault> {
    let config = Config::new(inputs)?;
    let guard = PreviewGuard::begin(run_dir, &fresh_name(&config)).await?;
    let mut tool = TerraformCli::new(&guard.folder, config, Vec::new())?;
    tool.init(&TfState::default(), &Pins::new(), true).await?;
    tool.validate().await
}

/// In Terraform a workspace picks its own state, so no other workspace may act on this one's.
fn check_workspace(deployed: &Value, config: &Config) -> Result<(), Fault> {
    let (own, now) = (Config::new(deployed)?.surroundings.workspace, &config.surroundings.workspace);
    if own == *now {
        return Ok(());
    }
    Err(Fault::permanent(format!("the module is deployed in the workspace `{own}`, but `{now}` is selected"))
        .with_detail(format!("set TF_WORKSPACE={own}, or give each workspace a stack of its own")))
}

/// What may go, whatever the unknown variables turn out to be: an instance whose block has gone, or has a
/// `count` or a `for_each`.
fn foreseeable_deletes(declared: &DeclaredBlocks, state: &TfState) -> Vec<Change> {
    let blocks = declared.by_address();
    let foresee = |instance: &TfInstance| {
        let (block, is_deposed) = (instance.slot.block(), instance.key().deposed.is_some());
        match blocks.contains_key(&block) {
            false if declared.is_conclusive() => Some(shown(instance, ChangeKind::Delete)),
            true if block == instance.slot.address() && !is_deposed => None,
            _ => Some(shown(instance, ChangeKind::MayDelete)),
        }
    };
    state.managed().filter_map(foresee).collect()
}

/// What may happen and cannot be undone, whatever the unknown variables turn out to be.
fn one_way_steps(declared: &DeclaredBlocks, state: &TfState) -> Vec<Change> {
    let one_way =
        |change, why: &str| Change { grade: Grade::Irreversible, notes: vec![why.to_owned()], ..change };
    let (blocks, mut changes) = (declared.by_address(), Vec::new());
    for (address, type_name) in declared.actions() {
        let why = "this action may run, and a rollback neither undoes nor repeats it";
        changes.push(one_way(Change::new(&address, type_name, ChangeKind::Create), why));
    }
    for instance in
        state.managed().filter(|it| blocks.get(&it.slot.block()).is_some_and(|it| it.has_write_only))
    {
        let why = "it may be updated with a write-only value, whose former one no rollback can know";
        changes.push(one_way(shown(instance, ChangeKind::Update), why));
    }
    for block in &declared.imported() - &state.managed().map(|it| it.slot.block()).collect() {
        let type_name = block.rsplit('.').nth(1).unwrap_or_default();
        let why = "its import may update it, which a rollback does not undo";
        changes.push(one_way(Change::new(&block, type_name, ChangeKind::Import), why));
    }
    changes
}

/// The variables of a takeover are those that a rollback and a destroy will use, so they should fit.
fn disagreement(changes: &[Change]) -> Option<String> {
    let changes: Vec<_> = changes.iter().map(|it| format!("{} {}", it.kind, it.logical_id)).collect();
    (!changes.is_empty()).then(|| {
        format!(
            "the state does not match the module with these variables: the next deploy would {}",
            changes.join(", ")
        )
    })
}

fn fresh_name(config: &Config) -> FolderName {
    FolderName::new(&Uuid::new_v4().simple().to_string(), &config.source)
}

fn shown(instance: &TfInstance, kind: ChangeKind) -> Change {
    let part = instance.part();
    Change { physical_id: part.physical_id, ..Change::new(&part.address, &part.type_name, kind) }
}
