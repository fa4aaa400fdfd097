//! The region and the profile that the options and the shell select.

use belay_core::model::AwsHome;
use belay_core::outside::AwsSelection;

use crate::base::Connection;

pub(crate) async fn of(connection: &Connection) -> AwsSelection {
    let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    let settings = connection.settings();
    let named = AwsHome { region: settings.region.clone(), profile: settings.profile.clone() };
    let has_shell_keys = variable("AWS_ACCESS_KEY_ID").is_some();
    let region = match named.region.clone().or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION")) {
        Some(region) => Some(region),
        // A stack that makes no call to AWS needs no region.
        None => connection.region().await.ok().map(|(_, region)| region),
    };
    let profile = named.profile.clone().or(variable("AWS_PROFILE").filter(|_| !has_shell_keys));
    AwsSelection {
        named,
        in_effect: AwsHome { region, profile },
        assumes_role: settings.role_arn.is_some(),
        has_shell_keys,
    }
}
