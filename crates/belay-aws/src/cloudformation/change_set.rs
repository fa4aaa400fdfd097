//! Change sets, which show what CloudFormation would do before it does.

use super::client::{CloudFormation, Parameters, unique_name};
use crate::base::{AwsFailure, Result, Xml};

impl CloudFormation<'_> {
    /// Makes a change set and gives its id, once it can be executed. One that fails is deleted.
    pub async fn propose(&self, mut parameters: Parameters) -> Result<String> {
        parameters.push(("ChangeSetName".to_owned(), unique_name()));
        let made = self.write("CreateChangeSet", parameters).await?;
        let id = made.find("Id").map(|id| id.text.clone()).unwrap_or_default();
        let mut wait = self.wait();
        loop {
            let answer = self.read("DescribeChangeSet", &[("ChangeSetName", &id)]).await?;
            let text = |name| answer.find(name).map_or("", |it| it.text.as_str());
            match text("Status") {
                "CREATE_COMPLETE" => return Ok(id),
                "CREATE_PENDING" | "CREATE_IN_PROGRESS" => self.pause(&mut wait).await?,
                _ => {
                    self.discard(&id).await?;
                    return Err(AwsFailure::permanent(format!(
                        "CloudFormation refused a change set: {}",
                        text("StatusReason")
                    )));
                }
            }
        }
    }

    /// Each `ResourceChange`, with those of its nested stacks.
    pub(super) async fn changes(&self, id: &str) -> Result<Vec<Xml>> {
        let (mut open, mut all) = (vec![id.to_owned()], Vec::new());
        while let Some(id) = open.pop() {
            for change in self.list("DescribeChangeSet", &[("ChangeSetName", &id)], "Changes").await? {
                let Some(change) = change.child("ResourceChange") else { continue };
                open.extend(change.text_of("ChangeSetId").filter(|it| !it.is_empty()).map(String::from));
                all.push(change.clone());
            }
        }
        Ok(all)
    }

    pub(super) async fn discard(&self, id: &str) -> Result<()> {
        self.write("DeleteChangeSet", vec![("ChangeSetName".to_owned(), id.to_owned())]).await.map(drop)
    }

    /// Runs the change set to its end. Fails unless the stack is then in `status`.
    pub async fn execute(&self, id: &str, stack: &str, status: &str) -> Result<()> {
        self.write("ExecuteChangeSet", vec![("ChangeSetName".to_owned(), id.to_owned())]).await?;
        let mut wait = self.wait();
        // The stack's status may not show the operation at once.
        loop {
            match self.read("DescribeChangeSet", &[("ChangeSetName", id)]).await {
                Ok(answer)
                    if answer.find("ExecutionStatus").is_some_and(|it| it.text == "EXECUTE_IN_PROGRESS") =>
                {
                    self.pause(&mut wait).await?;
                }
                Err(failure) if !failure.is(&["ChangeSetNotFound"]) => return Err(failure),
                _ => break,
            }
        }
        match self.at_rest(stack).await? {
            Some(described) if described.status() == status => Ok(()),
            _ => Err(AwsFailure::permanent(format!(
                "CloudFormation's change set failed: {}",
                self.cause_of_failure(stack).await?
            ))),
        }
    }

    /// Whether belay has made each of the stack's change sets.
    pub async fn has_only_own_change_sets(&self, stack: &str) -> Result<bool> {
        let all = self.list("ListChangeSets", &[("StackName", stack)], "Summaries").await?;
        Ok(all.iter().all(|it| it.text_of("ChangeSetName").is_some_and(|name| name.starts_with("belay-"))))
    }
}
