//! A stack set, and the definition of its instances.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use belay_template::Value;
use serde::{Deserialize, Serialize};

use super::status::DriftCounts;
use crate::ids::{Digest, Place, Timestamp};
use crate::model::{DesiredState, Options};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackSet {
    /// `<name>:<uuid>`.
    pub id: String,
    pub name: String,
    /// The account that administers it, and the region that it is known in.
    pub home: Place,
    pub created: Timestamp,
    pub is_deleted: bool,
    /// Grows with every change, so that a writer can tell that it was overtaken. It numbers the operations too.
    pub version: u64,
    pub description: Option<String>,
    pub definition: Definition,
    pub permissions: Permissions,
    /// Operations queue, instead of being refused while another runs.
    pub is_managed: bool,
    pub auto: Option<AutoDeployment>,
    /// The units that it has been deployed to.
    pub units: BTreeMap<String, OuTargets>,
    /// The roles that lead from the credentials that last changed it to its account.
    pub via: Vec<String>,
    /// The creator's token, and what it asked for.
    pub token: Option<(String, Digest)>,
    /// The last drift detection that ended.
    #[serde(rename = "survey")]
    pub drift_counts: Option<DriftCounts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The set's version when this was given. An instance that has another is outdated.
    pub edition: u64,
    #[serde(rename = "blank")]
    pub set_source: SetSource,
    /// A map from each parameter that was given to its text.
    pub parameters: Value,
    pub options: Options,
}

/// What each instance is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SetSource {
    Template {
        text: Value,
        folder: PathBuf,
    },
    /// A Terraform module, with its files.
    Module(Arc<DesiredState>),
}

impl SetSource {
    /// Whether both would deploy the same, whichever folders they were read from.
    pub fn is_same_as(&self, other: &SetSource) -> bool {
        match (self, other) {
            (SetSource::Module(a), SetSource::Module(b)) => {
                (&a.captured, &a.parameters) == (&b.captured, &b.parameters)
            }
            _ => self.text() == other.text(),
        }
    }

    /// `None` for a module.
    pub fn text(&self) -> Option<&Value> {
        if let SetSource::Template { text, .. } = self { Some(text) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    /// Its targets are an organization's units, and not accounts alone.
    pub is_service_managed: bool,
    /// These two are `None` for the usual ones.
    pub administration_role: Option<String>,
    pub execution_role: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AutoDeployment {
    pub is_enabled: bool,
    pub retains: bool,
    /// The ARNs of the sets that go first.
    pub depends_on: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OuTargets {
    pub regions: BTreeSet<String>,
    /// The accounts in the unit at the last check, from which joining and leaving are detected.
    pub accounts: BTreeSet<String>,
    /// For each region that was deployed to with an account filter: who gets an instance there on joining.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filters: BTreeMap<String, AccountFilter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccountFilter {
    Only(BTreeSet<String>),
    AllBut(BTreeSet<String>),
}

impl OuTargets {
    /// From now on it follows the unit in that region, for the selection's accounts and those that it did before.
    pub fn follow(&mut self, region: &str, selection: &crate::organization::AccountSelection) {
        use AccountFilter::{AllBut, Only};
        let named = BTreeSet::from_iter(selection.accounts.iter().cloned());
        let given = match selection.filter {
            Some(crate::organization::Filter::Intersection) => Only(named),
            Some(crate::organization::Filter::Difference) => AllBut(named),
            _ => AllBut(BTreeSet::new()),
        };
        let is_new = self.regions.insert(region.to_owned());
        let earlier = self.filters.remove(region).filter(|_| !is_new);
        let both = match (earlier.unwrap_or(if is_new { Only } else { AllBut }(BTreeSet::new())), given) {
            (Only(a), Only(b)) => Only(&a | &b),
            (AllBut(a), AllBut(b)) => AllBut(&a & &b),
            (Only(named), AllBut(barred)) | (AllBut(barred), Only(named)) => AllBut(&barred - &named),
        };
        self.filters.extend((both != AllBut(BTreeSet::new())).then(|| (region.to_owned(), both)));
    }

    pub fn admits(&self, account: &str, region: &str) -> bool {
        self.filters.get(region).is_none_or(|filter| match filter {
            AccountFilter::Only(named) => named.contains(account),
            AccountFilter::AllBut(barred) => !barred.contains(account),
        })
    }
}

impl StackSet {
    pub fn arn(&self) -> String {
        let Place { partition, account, region } = &self.home;
        format!("arn:{partition}:cloudformation:{region}:{account}:stackset/{}", self.id)
    }

    /// `None` for a service-managed set, whose first hop is into the target.
    pub fn administration_role(&self) -> Option<String> {
        let Place { partition, account, .. } = &self.home;
        let usual =
            || format!("arn:{partition}:iam::{account}:role/AWSCloudFormationStackSetAdministrationRole");
        (!self.permissions.is_service_managed)
            .then(|| self.permissions.administration_role.clone().unwrap_or_else(usual))
    }

    pub fn execution_role(&self) -> &str {
        // AWS's own roles for service-managed sets trust nobody but AWS.
        let usual = if self.permissions.is_service_managed {
            "OrganizationAccountAccessRole"
        } else {
            "AWSCloudFormationStackSetExecutionRole"
        };
        self.permissions.execution_role.as_deref().unwrap_or(usual)
    }
}
