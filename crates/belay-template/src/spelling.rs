//! Finds the name that was probably meant.

/// In cells of the edit-distance table.
const WORK: usize = 10_000_000;

/// The candidate closest to `name`, if any is close enough to be a typo. Case does not count. The search
/// stops after a fixed amount of work, however many candidates there are.
pub fn nearest<'a>(name: &str, among: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    Speller::default().nearest(name, among)
}

/// Shares one budget among many searches, so that many errors among many names stay linear.
#[derive(Clone, Default)]
pub(crate) struct Speller {
    work: usize,
}

impl Speller {
    pub fn nearest<'a>(&mut self, name: &str, among: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let mut best = None;
        let mut tolerance = (name.len() / 3).clamp(1, 6);
        for candidate in among {
            let comparable = candidate.len().abs_diff(name.len()) <= tolerance;
            let cost = if comparable { name.len().saturating_mul(candidate.len()) } else { 0 };
            self.work = self.work.saturating_add(cost).saturating_add(8);
            if self.work > WORK {
                break;
            }
            if !comparable {
                continue;
            }
            let distance = strsim::osa_distance(&name.to_lowercase(), &candidate.to_lowercase());
            if distance == 0 {
                return Some(candidate);
            }
            if distance <= tolerance {
                best = Some(candidate);
                tolerance = distance - 1;
            }
        }
        best
    }
}
