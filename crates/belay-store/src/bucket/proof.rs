//! Writing until the answer is certain, and proving that a service honours the conditions that all rests on.

use std::time::Duration;

use belay_core::provider::FaultKind;
use belay_core::state_services::{BucketRead, PutCondition, StateBucket};

use crate::error::{Error, Result};

pub(super) const PROBE: &str = "probe-";
const MOST_ATTEMPTS: u32 = 9;

/// How a write has ended. No copy of it that is still on its way can land any more.
pub(super) enum Landing {
    Landed {
        etag: String,
    },
    Lost,
    /// The condition did not hold, perhaps because an earlier attempt had landed.
    Unclear,
}

/// A pause that grows with `attempt`, and is random so that writers part.
pub(super) fn back_off(bucket: &dyn StateBucket, attempt: u32, longest: Duration) {
    let most = (Duration::from_millis(25) * (1 << attempt.min(10))).min(longest);
    bucket.pause(most * u32::from(bucket.random() as u8) / 256);
}

/// After [`Error::Unreachable`] the write may have landed, or may yet.
pub(super) fn put(
    bucket: &dyn StateBucket,
    key: &str,
    body: &[u8],
    when: PutCondition<'_>,
) -> Result<Landing> {
    let mut attempt = 0;
    loop {
        match bucket.put(key, body, when) {
            Ok(Some(etag)) => return Ok(Landing::Landed { etag }),
            Ok(None) => return Ok(if attempt == 0 { Landing::Lost } else { Landing::Unclear }),
            Err(fault) if fault.kind == FaultKind::Transient && attempt + 1 < MOST_ATTEMPTS => {
                back_off(bucket, attempt, Duration::from_secs(2));
            }
            Err(fault) if attempt == 0 => return Err(Error::of_bucket(bucket.name(), &fault)),
            Err(fault) => return Err(Error::Unreachable(format!("{}: {fault}", bucket.name()))),
        }
        attempt += 1;
    }
}

/// Judges each write by what the object then holds, and not by the answer alone.
pub(super) fn prove_conditions(bucket: &dyn StateBucket) -> Result<()> {
    let (key, failed) =
        (format!("{PROBE}{:016x}", bucket.random()), |fault| Error::of_bucket(bucket.name(), &fault));
    let write = |body: &str, when: PutCondition<'_>, is_due: bool| {
        let landing = put(bucket, &key, body.as_bytes(), when)?;
        match (bucket.get(&key, None).map_err(failed)?, landing) {
            (BucketRead::Found { body: held, etag }, Landing::Unclear)
                if (held == body.as_bytes()) == is_due =>
            {
                Ok(etag)
            }
            (BucketRead::Found { body: held, etag }, Landing::Landed { .. })
                if is_due && held == body.as_bytes() =>
            {
                Ok(etag)
            }
            (BucketRead::Found { body: held, etag }, Landing::Lost) if !is_due && held != body.as_bytes() => {
                Ok(etag)
            }
            _ => {
                let header = if when == PutCondition::Absent { "If-None-Match" } else { "If-Match" };
                Err(Error::bucket(
                    format!("the service behind {} does not honour `{header}` on writes", bucket.name()),
                    "without it two writers could both win; use Amazon S3, or PostgreSQL",
                ))
            }
        }
    };
    let proof = write("first", PutCondition::Absent, true).and_then(|first| {
        write("second", PutCondition::Absent, false)?;
        write("third", PutCondition::Matches(&first), true)?;
        write("fourth", PutCondition::Matches(&first), false)
    });
    proof.and(bucket.delete_all(&[&key]).map_err(failed))
}
