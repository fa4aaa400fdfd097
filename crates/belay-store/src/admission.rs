//! Gathers what [`admit`] needs to know, and records what an admitted operation claims.

use belay_core::ids::Lineage;
use belay_core::model::{Guards, Holder, Lifecycle, Object, Operation, Stack, Status, Task};
use belay_core::outside::Host;
use belay_core::rules::{
    Admission, Applicant, Intent, LeaseState, Rejection, StackVersion, admit, check_version, claims,
};

use crate::attachments::AttachmentKind;
use crate::error::Result;
use crate::exports::Importer;
use crate::stacks::{StackKey, StackRecord, current, earlier};
use crate::store::{Store, Tx};

/// The stack that an operation is for, and the state that it must still be in.
#[derive(Clone, Copy)]
pub enum Begin<'a> {
    /// Whichever stack the name means at the operation's place. A new life gets `lineage`.
    Deployment {
        name: &'a str,
        basis: Option<&'a StackVersion>,
        lineage: &'a Lineage,
    },
    On(&'a StackRecord),
}

impl Begin<'_> {
    pub fn name(&self) -> &str {
        match self {
            Begin::Deployment { name, .. } => name,
            Begin::On(record) => &record.stack.name,
        }
    }
}

impl Store {
    /// A dry run of admission, for refusing early.
    pub fn admit(&self, key: &StackKey, applicant: &Applicant<'_>, host: &dyn Host) -> Result<()> {
        self.read(|tx| tx.stack_record(key, host).and_then(|record| tx.admit(&record, applicant, None, host)))
    }

    /// Refuses an operation as [`Store::begin`] would, without beginning it.
    pub fn check_begin(
        &self,
        begin: Begin<'_>,
        operation: &Operation,
        applicant: &Applicant<'_>,
        host: &dyn Host,
    ) -> Result<()> {
        self.read(|tx| tx.admit_operation(begin, operation, applicant, host).map(drop))
    }

    /// While it is on, the stack cannot be destroyed.
    pub fn protect(
        &self,
        key: &StackKey,
        is_on: bool,
        holder: Option<Holder>,
        host: &dyn Host,
    ) -> Result<()> {
        self.write(|tx| {
            let record = tx.stack_record(key, host)?;
            tx.admit(
                &record,
                &Applicant { holder: holder.clone(), ..Applicant::user(Intent::Steer) },
                None,
                host,
            )?;
            match is_on {
                true => tx.attach(key, AttachmentKind::Protection, "", &()),
                false => tx.detach(key, AttachmentKind::Protection, ""),
            }
        })
    }
}

/// An admitted operation's stack, with its secrets, and the earlier lives that it takes over from.
pub(crate) struct Admitted {
    pub key: StackKey,
    pub stack: Stack,
    earlier: Vec<StackRecord>,
}

impl Tx<'_> {
    pub fn admit(
        &mut self,
        record: &StackRecord,
        applicant: &Applicant<'_>,
        task: Option<&Task>,
        host: &dyn Host,
    ) -> Result<()> {
        let StackRecord { key, stack, work: lease } = record;
        let parent = if applicant.is_parent_of(stack) { None } else { self.managing_parent(stack, host)? };
        let reads_objects = applicant.uses_host() && applicant.intent != Intent::Resume;
        let mut objects = if reads_objects { self.masked_objects(key)? } else { Vec::new() };
        objects.retain(|object: &Object| match task {
            Some(Task::Sweep { objects }) => objects.contains(&object.id),
            _ => object.lifecycle != Lifecycle::Left,
        });
        let is_protected =
            applicant.intent == Intent::Destroy && self.has_attachment(key, AttachmentKind::Protection)?;
        let parent = parent.as_ref().map(|parent| parent.stack.name.as_str());
        Ok(admit(applicant, &Admission { stack, lease, is_protected, parent, objects: &objects })?)
    }

    /// Writes nothing.
    pub fn admit_operation(
        &mut self,
        begin: Begin<'_>,
        operation: &Operation,
        applicant: &Applicant<'_>,
        host: &dyn Host,
    ) -> Result<Admitted> {
        let task = Some(&operation.task);
        let (name, basis, lineage) = match begin {
            Begin::Deployment { name, basis, lineage } => (name, basis, lineage),
            Begin::On(planned) => {
                let found = self.stack_record(&planned.key, host)?;
                self.admit(&found, applicant, task, host)?;
                check_version(Some(&planned.basis()), Some(&found.stack))?;
                return Ok(Admitted { stack: self.stack(&found.key)?, key: found.key, earlier: Vec::new() });
            }
        };
        if self.is_recorded(&operation.id)? {
            return Err(Rejection::PlanUsed.into());
        }
        let (lives, place) = (self.lives(name, host)?, operation.site.place.as_ref());
        let (found, earlier) = (current(&lives, place), earlier(&lives, place));
        let mut record = match found.filter(|record| !record.stack.is_spent()) {
            Some(record) => StackRecord { stack: self.stack(&record.key)?, ..record.clone() },
            None => {
                let stack = Stack::new(name.to_owned(), lineage.clone(), host.now());
                StackRecord { key: StackKey(operation.id.to_string()), stack, work: LeaseState::Idle }
            }
        };
        record.stack.place = place.cloned();
        self.admit(&record, applicant, task, host)?;
        earlier.iter().try_for_each(|record| record.require_idle())?;
        check_version(basis, found.map(|found| &found.stack))?;
        if let Some(basis) = basis.filter(|basis| basis.members.is_some()) {
            basis.check_members(&record.stack, &self.members_version(&record.key, host)?)?;
        }
        let app = operation.task.desired().and_then(|desired| desired.app.as_ref());
        for (id, serial) in app.into_iter().flat_map(|app| &app.joining) {
            if let Some(found) = self.stack_by_id(id, host)?.filter(|found| found.stack.serial != *serial) {
                return Err(Rejection::Stale(format!("`{}` has changed since", found.stack.name)).into());
            }
        }
        Ok(Admitted { key: record.key, stack: record.stack, earlier: earlier.into_iter().cloned().collect() })
    }

    /// Records what the operation takes over, and what it needs of other stacks.
    pub fn claim_for(
        &mut self,
        admitted: &mut Admitted,
        operation: &Operation,
        host: &dyn Host,
    ) -> Result<()> {
        let Admitted { key, stack, earlier } = admitted;
        for record in earlier {
            if !record.stack.is_deleted() {
                let spent =
                    Stack { status: Status::DeleteComplete, changed: host.now(), ..self.stack(&record.key)? };
                self.put_stack(&record.key, &spent)?;
            }
            self.inherit(key, record, stack.place.as_ref())?;
        }
        stack.note_host(&operation.site);
        claims::ended_by(operation, stack).iter().try_for_each(|claim| self.end_orphan_claim(claim))?;
        match &operation.task {
            Task::Deploy(deployment) => {
                let Guards { protects, stack_policy } = &operation.policy.guards;
                if *protects {
                    self.attach(key, AttachmentKind::Protection, "", &())?;
                }
                stack_policy
                    .iter()
                    .filter(|_| stack.revision.is_none())
                    .try_for_each(|body| self.attach(key, AttachmentKind::StackPolicy, "", body))?;
                // The parent must know the stack as its own even if the process dies before the first entry.
                stack.parent.clone_from(&operation.policy.membership.parent);
                let (root, app) = (stack.root_id(), operation.policy.membership.app_id());
                let importer =
                    Importer { place: stack.place.as_ref(), with_unplaced: true, root: &root, app };
                self.record_imports(key, importer, &deployment.desired.imports)
            }
            Task::Destroy { .. } => self.withdraw_exports(key, stack),
            _ => Ok(()),
        }
    }
}
