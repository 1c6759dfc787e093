//! Which NVIDIA driver an image's system can install, for the images whose system we know.

use super::images::STOCK;
use crate::api::{Driver, Image};
use crate::error::{Error, Result};
use crate::image::Recipe;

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
        let recipe = Recipe::of(image).or_else(|| Recipe::that_built(image.url.as_deref()?));
        match stock
            .map(|stock| stock.name)
            .or(recipe.map(|recipe| recipe.name))?
        {
            "debian" | "debian-13" => Some(DEBIAN_13),
            "debian-12" => Some(DEBIAN_12),
            "fedora" => Some(FEDORA),
            "mini" => Some(MINI),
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

    pub fn check(&self, version: &str) -> Result<()> {
        match &self.branches {
            _ if self.nearest(version) == version => Ok(()),
            Some(has) => {
                Err(Error::new(format!("there is no driver {version} for {}", self.name)).hint(format!(
                    "it has {} and the branches from {} on, such as {}; the Ubuntu images have others",
                    has.own, has.oldest_from_nvidia, has.usual
                )))
            }
            None => Err(Error::new(format!("glovebox installs no driver on {}", self.name))
                .hint("use a Debian or Ubuntu image, or ask for the driver none and install your own")),
        }
    }
}
