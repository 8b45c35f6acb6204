//! Disables update checks and telemetry, whose connections would trigger unnecessary approval prompts.

use crate::os::Command;

/// The environment variables that disable update checks and telemetry. Yarn 1 checks for updates only on a terminal,
/// and later versions reject unknown `YARN_` variables. Go has no opt-out variable, and its telemetry is opt-in.
const OPT_OUT_VARIABLES: [(&str, &str); 24] = [
    ("DO_NOT_TRACK", "1"),
    ("npm_config_update_notifier", "false"),
    ("pnpm_config_update_notifier", "false"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("YARN_ENABLE_TELEMETRY", "0"),
    ("DENO_NO_UPDATE_CHECK", "1"),
    ("NEXT_TELEMETRY_DISABLED", "1"),
    ("NUXT_TELEMETRY_DISABLED", "1"),
    ("ASTRO_TELEMETRY_DISABLED", "1"),
    ("GATSBY_TELEMETRY_DISABLED", "1"),
    ("TURBO_TELEMETRY_DISABLED", "1"),
    ("TURBO_NO_UPDATE_NOTIFIER", "1"),
    ("STORYBOOK_DISABLE_TELEMETRY", "1"),
    ("NG_CLI_ANALYTICS", "false"),
    ("WRANGLER_SEND_METRICS", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PDM_CHECK_UPDATE", "false"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
    ("HOMEBREW_NO_ANALYTICS", "1"),
    ("HOMEBREW_NO_AUTO_UPDATE", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    // Chromium contacts its update and account servers even with `--disable-background-networking`.
    ("CHROME_EXTRA_FLAGS", "--component-updater=url-source=about:blank --gaia-url=http://disabled.invalid"),
    // Read by Terraform, Prisma and other tools.
    ("CHECKPOINT_DISABLE", "1"),
];

/// Sets each opt-out variable that the user has not set. Also checks the uppercase name, because npm accepts both
/// cases.
pub(super) fn disable_telemetry(command: &mut Command) {
    for (name, value) in OPT_OUT_VARIABLES {
        if std::env::var_os(name).is_none() && std::env::var_os(name.to_ascii_uppercase()).is_none() {
            command.set_env_variable(name, value);
        }
    }
}
