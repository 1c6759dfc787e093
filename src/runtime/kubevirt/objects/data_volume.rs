//! A DataVolume as it is read.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Conditions, Object, or_default};

pub type DataVolume = Object<IgnoredAny, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Such as `45.2%`, or `N/A`.
    #[serde(deserialize_with = "or_default")]
    pub progress: String,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Conditions,
}
