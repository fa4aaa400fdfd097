//! A plan as a file: one line of JSON that says what it is, and one that holds it.

use belay_core::ids::Digest;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::context::{EngineContext, Error, Result};

const FORMAT: &str = "belay-plan";
const VERSION: u32 = 2;
const CONTEXT: &str = "the plan file";

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    checksum: Digest,
}

/// Its secrets are encrypted with the store's key.
pub fn write_plan(cx: &EngineContext, plan: &Plan) -> Result<String> {
    let body = cx.store(|store, _| store.cipher().seal(CONTEXT, plan))?;
    let header = Header { format: FORMAT.to_owned(), version: VERSION, checksum: Digest::of(&[&body]) };
    Ok(format!("{}\n{body}\n", cx.store(|store, _| store.cipher().seal(CONTEXT, &header))?))
}

pub fn read_plan(cx: &EngineContext, bytes: &[u8]) -> Result<Plan> {
    let refused = |problem: &str| {
        Error::refused(format!("the plan file {problem}"), "make a new one with `belay plan --out`")
    };
    let text =
        std::str::from_utf8(bytes).map_err(|_| refused("is damaged, or is not a plan: it is not text"))?;
    let (header, body) = text.split_once('\n').unwrap_or((text, ""));
    let header = serde_json::from_str::<Header>(header).ok().filter(|header| header.format == FORMAT);
    let header =
        header.ok_or_else(|| refused("is damaged, or is not a plan: its first line is not a plan's"))?;
    if header.version > VERSION {
        return Err(Error::refused(
            "the plan file was written by a newer belay",
            "upgrade belay, or make a new plan",
        ));
    }
    if header.checksum != Digest::of(&[body.trim_end()]) {
        return Err(refused("is damaged: its checksum does not match"));
    }
    let mut plan: Plan = cx.store(|store, _| store.cipher().open(CONTEXT, body))?;
    plan.forget_secrets();
    Ok(plan)
}
