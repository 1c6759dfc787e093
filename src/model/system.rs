//! Which NVIDIA driver an image's system can install, for the images whose system we know.

use super::Refusal;
use super::images::{self, STOCK};
use crate::api::{Driver, Image};
use crate::error::Result;

pub struct System {
    name: &'static str,
    /// `None`: set-up installs no driver there.
    branches: Option<Branches>,
}

struct Branches {
    /// The one in the distribution's own packages.
    own: u32,
    /// NVIDIA's repository for it has none before this.
    oldest_from_nvidia: u32,
    /// What it gets when the pool's default is not to be had.
    usual: &'static str,
}

const DEBIAN_13: System = System {
    name: "Debian 13",
    branches: Some(Branches {
        own: 550,
        oldest_from_nvidia: 590,
        usual: "595",
    }),
};
const DEBIAN_12: System = System {
    name: "Debian 12",
    branches: Some(Branches {
        own: 535,
        oldest_from_nvidia: 545,
        usual: "580",
    }),
};
const FEDORA: System = System {
    name: "Fedora",
    branches: None,
};
const MINI: System = System {
    name: "the mini image",
    branches: None,
};

impl System {
    /// `None` also for Ubuntu, which has had every branch.
    pub fn of(image: &Image) -> Option<Self> {
        let stock = STOCK.iter().find(|stock| {
            image.name.as_deref() == Some(stock.name)
                || image.reference.as_deref() == Some(stock.reference)
        });
        let recipe =
            images::recipe_of(image).or_else(|| images::recipe_that_built(image.url.as_deref()?));
        match stock.map(|stock| stock.name).or(recipe)? {
            "debian" | "debian-13" => Some(DEBIAN_13),
            "debian-12" => Some(DEBIAN_12),
            "fedora" => Some(FEDORA),
            images::MINI => Some(MINI),
            _ => None,
        }
    }

    /// `version` if it can be installed here, and otherwise what can.
    pub fn nearest<'a>(&self, version: &'a str) -> &'a str {
        let branch = version
            .split('.')
            .next()
            .and_then(|branch| branch.parse::<u32>().ok());
        match (&self.branches, branch) {
            (Some(has), Some(branch)) if branch != has.own && branch < has.oldest_from_nvidia => {
                has.usual
            }
            (Some(_), _) => version,
            (None, _) => Driver::NONE,
        }
    }

    pub fn check(&self, version: &str) -> Result<(), Refusal> {
        match &self.branches {
            _ if self.nearest(version) == version => Ok(()),
            Some(has) => Err(Refusal::NoSuchDriver {
                version: version.into(),
                system: self.name,
                own: has.own,
                from: has.oldest_from_nvidia,
                usual: has.usual,
            }),
            None => Err(Refusal::NoDriverAtAll { system: self.name }),
        }
    }
}
