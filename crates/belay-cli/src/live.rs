//! The few lines at the foot of a terminal that are drawn again and again.

use std::io::IsTerminal;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use console::Term;
use indicatif::{ProgressBar, ProgressStyle};

static FOOT: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn foot() -> MutexGuard<'static, Option<ProgressBar>> {
    FOOT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A log keeps every line that was ever drawn, so it gets plain ones only.
pub fn is_possible() -> bool {
    static IS_POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
        let is_set =
            |name| std::env::var(name).is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"));
        std::io::stderr().is_terminal()
            && !is_set("CI")
            && std::env::var("TERM").is_ok_and(|term| term != "dumb")
    });
    *IS_POSSIBLE
}

/// Puts `text` in place of what was there, cut to fit the window.
pub fn show(text: impl FnOnce() -> String) {
    if !is_possible() {
        return;
    }
    let (rows, columns) = Term::stderr().size();
    let has_colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let text = if has_colour { text() } else { anstream::adapter::strip_str(&text()).to_string() };
    let lines = text.lines().take(usize::from(rows.saturating_sub(2).max(1)));
    let lines: Vec<_> =
        lines.map(|line| console::truncate_str(line, usize::from(columns.saturating_sub(1)), "…")).collect();
    let fresh = || {
        ProgressBar::no_length().with_style(
            ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
        )
    };
    foot().get_or_insert_with(fresh).set_message(lines.join("\n"));
}

pub fn clear() {
    foot().take().inspect(ProgressBar::finish_and_clear);
}

/// Runs `write` with the foot out of its way.
pub fn above<T>(write: impl FnOnce() -> T) -> T {
    match &*foot() {
        Some(foot) => foot.suspend(write),
        None => write(),
    }
}
