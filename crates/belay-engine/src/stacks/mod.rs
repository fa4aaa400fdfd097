//! What a user does with single stacks: deploying, recovering, reading, sweeping, and moving their state.

mod apps;
mod comparison;
mod deploy;
mod export;
mod forecast;
mod handle;
mod history;
mod hosts;
mod migrate;
mod orphans;
mod records;
mod recover;
mod state;
mod timeline;

pub use apps::{AppStack, Apps};
pub use deploy::{Deployed, DeploymentsReport, Reviewer};
pub use export::ExportedStack;
pub use forecast::ForecastStep;
pub use handle::Stacks;
pub use history::PastOperation;
pub use orphans::{Orphans, Sweep};
pub use records::{Description, Records};
pub use recover::{Recovered, RecoveryWatcher};
pub use state::States;
pub use timeline::{CallSpan, Timeline};
