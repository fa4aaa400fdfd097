//! What a script left behind: how it ended, its outputs, and the end of what it printed.

use std::collections::BTreeMap;

use belay_core::provider::Fault;

use super::spec::{CommandSpec, Script, is_variable_name};
use crate::supervisor::JobResult;

pub type ScriptOutputs = BTreeMap<String, String>;

/// The output that names the resource.
pub const ID: &str = "Id";

/// Outputs go back to later scripts in their environment, which has a limited size.
const LARGEST_OUTPUTS: usize = 100 << 10;
const LARGEST_TAIL: usize = 8 << 10;
const TAIL_LINES: usize = 20;
const LONGEST_HEADLINE: usize = 400;

/// How much to read of each file: one byte more than is used, to tell whether there was more.
pub const OUTPUTS_BYTES: u64 = LARGEST_OUTPUTS as u64 + 1;
pub const LOG_BYTES: u64 = LARGEST_TAIL as u64 + 1;

pub struct Transcript {
    pub ending: JobResult,
    pub outputs: Vec<u8>,
    pub log: Vec<u8>,
}

impl Transcript {
    /// The well-formed outputs, and what is wrong with the first line that is not.
    pub fn outputs(&self) -> (ScriptOutputs, Option<String>) {
        let too_large = self.outputs.len() > LARGEST_OUTPUTS;
        let mut wrong = too_large.then(|| "wrote more than 100 KiB to $BELAY_OUTPUT".to_owned());
        let mut lines: Vec<&[u8]> = self.outputs.split(|&byte| byte == b'\n').collect();
        if too_large || !matches!(self.ending, JobResult::Exited(_)) {
            // Half of a path or an id would send `Delete` to the wrong resource.
            lines.pop();
        }
        let mut outputs = ScriptOutputs::new();
        for (line, number) in lines.into_iter().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
            match parse_output(line) {
                Ok((key, value)) => drop(outputs.insert(key.to_owned(), value.to_owned())),
                Err(why) => {
                    wrong.get_or_insert(format!("wrote a bad line {number} to $BELAY_OUTPUT: {why}"));
                }
            }
        }
        (outputs, wrong)
    }

    /// Why the script did not succeed, if it did not.
    pub fn fault(&self, step: Script, spec: &CommandSpec<'_>) -> Option<Fault> {
        let what = match self.ending {
            JobResult::Exited(0) => return None,
            JobResult::Exited(status) => format!("exited with status {status}"),
            JobResult::TimedOut => format!("timed out after {} s and was ended", spec.timeout.as_secs()),
            JobResult::CutOff if spec.target.is_some() => {
                "was interrupted by a signal or a lost connection".to_owned()
            }
            JobResult::CutOff => "was interrupted by a signal".to_owned(),
            JobResult::NotStarted => "could not be started".to_owned(),
        };
        let tail = tail(&self.log);
        let message = match last_line(&tail) {
            Some(line) => format!("{step} {what}: {line}"),
            None => format!("{step} {what}"),
        };
        Some(Fault::permanent(message).with_detail(tail))
    }
}

fn parse_output(line: &[u8]) -> Result<(&str, &str), &'static str> {
    let line = str::from_utf8(line).ok().filter(|line| !line.contains('\0')).ok_or("it is not UTF-8 text")?;
    match line.trim_end_matches('\r').split_once('=') {
        None => Err("each line must be KEY=VALUE, so a value cannot span lines"),
        Some((key, _)) if !is_variable_name(key) => {
            Err("a key is letters, digits and `_`, with no digit first")
        }
        Some((ID, "")) => Err("`Id` is empty"),
        Some(output) => Ok(output),
    }
}

/// The last lines of `log`. Only whole lines are kept, since part of a secret would escape masking.
pub fn tail(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log);
    let was_cut = log.len() > LARGEST_TAIL;
    let lines: Vec<&str> = text.trim_end().lines().skip(usize::from(was_cut)).collect();
    if was_cut && lines.is_empty() {
        return "(its last line is too long to show)".to_owned();
    }
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

/// The last line of `tail`, if it can stand in a one-line message.
pub fn last_line(tail: &str) -> Option<&str> {
    tail.rsplit(['\n', '\r']).next().filter(|line| !line.is_empty() && line.len() <= LONGEST_HEADLINE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outputs(ending: JobResult, written: &[u8]) -> (ScriptOutputs, Option<String>) {
        Transcript { ending, outputs: written.to_vec(), log: Vec::new() }.outputs()
    }

    #[test]
    fn an_unfinished_line_counts_only_if_the_script_ended_by_itself() {
        let (whole, wrong) = outputs(JobResult::Exited(1), b"A=1\r\n\nA=x=y\nId=/srv/app");
        assert_eq!((whole["A"].as_str(), whole[ID].as_str(), wrong), ("x=y", "/srv/app", None));
        assert_eq!(outputs(JobResult::CutOff, b"A=1\nId=/srv").0.get(ID), None);
    }

    #[test]
    fn a_bad_line_is_named_by_number_and_spares_the_others() {
        for bad in [&b"words"[..], b"=1", b"a-b=1", b"1a=1", b"Id=", b"A=\xff", b"A=\0"] {
            let (good, wrong) = outputs(JobResult::Exited(0), &[b"B=1\n", bad, b"\nC=2\n"].concat());
            assert_eq!(good.keys().collect::<Vec<_>>(), ["B", "C"]);
            assert!(wrong.unwrap().contains("line 2"));
        }
    }

    #[test]
    fn the_tail_never_starts_in_the_middle_of_a_line() {
        let long = "x".repeat(LARGEST_TAIL + 1);
        assert_eq!(tail(format!("{long}\nlast\n").as_bytes()), "last");
        assert!(!tail(long.as_bytes()).contains('x'));
    }
}
