//! The process's shared, reloadable settings.

use std::sync::Arc;

use super::Settings;
use crate::os::RwLock;

/// The settings shared by all sessions and tools of a run. Clones share the same values.
///
/// Only model settings can be reloaded. Rules, hooks and tools retain their startup values, so that editing the
/// settings file during a run cannot remove restrictions.
#[derive(Clone)]
pub struct LiveSettings(Arc<RwLock<Arc<Settings>>>);

impl LiveSettings {
    pub fn new(settings: Settings) -> LiveSettings {
        LiveSettings(Arc::new(RwLock::new(Arc::new(settings))))
    }

    pub fn get_snapshot(&self) -> Arc<Settings> {
        self.0.read().clone()
    }

    /// Copies the provider, model and auth settings from `reloaded`.
    pub fn update_model_settings(&self, reloaded: Settings) {
        let mut current = self.0.write();
        let settings = Arc::make_mut(&mut current);
        settings.providers = reloaded.providers;
        settings.provider = reloaded.provider;
        settings.model = reloaded.model;
        settings.auth = reloaded.auth;
    }
}
