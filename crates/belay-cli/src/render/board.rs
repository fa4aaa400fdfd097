//! What a running operation is doing now: which calls are under way, for how long, and what they wait for.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use belay_core::model::{Event, Status};

use super::words::seconds;
use crate::live;
use crate::terminal::{BOLD, CYAN, DIM, YELLOW, paint, tame};

const MOST_ROWS: usize = 10;
const REDRAW_EVERY: Duration = Duration::from_millis(100);

static BOARD: Mutex<Option<ProgressBoard>> = Mutex::new(None);

struct ProgressBoard {
    stack: String,
    status: Status,
    began: Instant,
    done: usize,
    running: BTreeMap<String, RunningCall>,
}

struct RunningCall {
    status: Status,
    began: Instant,
    note: Option<String>,
}

fn board() -> MutexGuard<'static, Option<ProgressBoard>> {
    BOARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says whether the board shows the event, so that it needs no line of its own.
pub fn take(event: &Event) -> bool {
    if !live::is_possible() {
        return false;
    }
    static REDRAWING: Once = Once::new();
    REDRAWING.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(REDRAW_EVERY);
                board().iter().for_each(|board| live::show(|| board.text()));
            }
        });
    });
    let (mut board, status, began) = (board(), event.status, Instant::now());
    let board = board.get_or_insert_with(|| ProgressBoard {
        stack: String::new(),
        status,
        began,
        done: 0,
        running: BTreeMap::new(),
    });
    if event.is_of_stack {
        // A new phase: what was made on the way forward is no progress of a rollback.
        (board.stack, board.status, board.done) = (event.logical_id.clone(), status, 0);
    } else if status.is_in_progress() {
        let step = board.running.entry(event.logical_id.clone()).or_insert(RunningCall {
            status,
            began,
            note: None,
        });
        (step.status, step.note) = (status, event.reason.clone());
        return event.reason.is_none();
    } else {
        board.running.remove(&event.logical_id);
        board.done += 1;
    }
    false
}

pub fn waits(logical_id: &str, what: &str) {
    if let Some(step) = board().as_mut().and_then(|board| board.running.get_mut(logical_id)) {
        step.note = Some(format!("waiting for {what}"));
    }
}

pub fn end() {
    let mut board = board();
    *board = None;
    live::clear();
}

impl ProgressBoard {
    fn text(&self) -> String {
        let doing = match self.status {
            status if status.to_string().contains("ROLLBACK") => paint(YELLOW, "ROLLING BACK"),
            Status::DeleteInProgress => paint(BOLD, "Destroying"),
            Status::UpdateCompleteCleanupInProgress => paint(BOLD, "Cleaning up"),
            _ => paint(BOLD, "Deploying"),
        };
        let counts =
            format!("{} done, {} running, {}", self.done, self.running.len(), seconds(self.began.elapsed()));
        let mut text = format!("{doing} {} {}\n", tame(&self.stack), paint(DIM, counts));
        let mut steps: Vec<_> = self.running.iter().collect();
        steps.sort_by_key(|(_, step)| step.began);
        for (logical_id, step) in steps.iter().take(MOST_ROWS) {
            let verb = match step.status {
                Status::CreateInProgress => "creating",
                Status::DeleteInProgress => "deleting",
                _ => "updating",
            };
            let note = paint(DIM, step.note.as_deref().unwrap_or_default().replace('\n', " "));
            text += &format!(
                "{:>8} {} {} {note}\n",
                seconds(step.began.elapsed()),
                paint(CYAN, verb),
                tame(logical_id)
            );
        }
        text.extend(
            (steps.len() > MOST_ROWS).then(|| format!("{:8} and {} more\n", "", steps.len() - MOST_ROWS)),
        );
        text
    }
}
