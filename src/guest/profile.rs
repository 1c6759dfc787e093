//! All that a guest is told, with the pool's catalogue looked up.

use kube::ResourceExt;
use serde::Serialize;

use super::tools::{self, Tool};
use crate::api::{Booking, CatalogMount, Driver, Flavor, PoolSpec};
use crate::error::Result;
use crate::host::download::fingerprint;
use crate::host::web::Web;
use crate::model::{Lease, Sandbox, nvlink, ssh_key};
use crate::policy::catalog;

const NVIDIAS_REPOSITORY: &str = "https://developer.download.nvidia.com/compute/cuda/repos";
const NVIDIAS_TOOLKIT_REPOSITORY: &str = "https://nvidia.github.io/libnvidia-container";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Profile {
    pub(super) hostname: String,
    pub(super) authorized_keys: Vec<String>,
    pub(super) owner_keys: String,
    /// A line for each, without its comment.
    pub(super) owner_key_identities: String,
    pub(super) lease_serial: String,
    pub(super) keeps_root: bool,
    /// Stands for `user_data`, and is empty where that is.
    pub(super) user_data_mark: String,
    pub(super) web: Option<GuestWeb>,
    pub(super) workspace: bool,
    pub(super) profiling: bool,
    /// In seconds.
    pub(super) shutdown_grace: i64,
    /// For the guest to put in its boot loader. Empty where the hypervisor passes them.
    pub kernel_arguments: Vec<String>,
    /// Empty: none.
    pub vgpu_token: String,
    pub(super) mounts: Vec<Mount>,
    pub(super) software: Software,
    #[serde(skip)]
    pub(super) user_data: String,
}

/// No field but `authorities` has a blank, a quote or a `$` in it.
#[derive(Clone, Debug, Serialize)]
pub(super) struct GuestWeb {
    proxy: Option<String>,
    no_proxy: String,
    authorities: Vec<String>,
    authorities_mark: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Mount {
    name: String,
    source: String,
    path: String,
    options: String,
}

/// What set-up installs, at a first boot or into an image.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Software {
    /// Present whenever there is a GPU to keep nouveau from, even if no driver is installed.
    driver: Option<Module>,
    /// Empty: none is installed.
    driver_version: String,
    flavor: &'static str,
    /// Empty: none is installed.
    vgpu_driver_url: String,
    /// Whether NVSwitches need a Fabric Manager.
    fabric: bool,
    repository: String,
    only_repository: bool,
    toolkit_repository: String,
    only_toolkit_repository: bool,
    tools: Vec<Tool>,
}

#[derive(Clone, Debug, Serialize)]
struct Module {
    options: String,
}

impl Software {
    pub fn new(driver: Option<&Driver>, tools: &[String], pool: &PoolSpec) -> Result<Self> {
        let module = |driver: &Driver| {
            let profiling = driver.profiles().then_some(Driver::PROFILING_OPTION.into());
            Module {
                options: profiling
                    .into_iter()
                    .chain(driver.module_options.clone())
                    .collect::<Vec<_>>()
                    .join(" "),
            }
        };
        let mirror = pool.packages.nvidia_repository.clone();
        let toolkit_mirror = pool.packages.container_toolkit_repository.clone();
        Ok(Self {
            driver: driver.map(module),
            driver_version: driver
                .and_then(Driver::to_install)
                .unwrap_or_default()
                .into(),
            flavor: if driver.and_then(|driver| driver.flavor) == Some(Flavor::Proprietary) {
                "proprietary"
            } else {
                "open"
            },
            vgpu_driver_url: String::new(),
            fabric: false,
            only_repository: mirror.is_some(),
            repository: mirror.unwrap_or(NVIDIAS_REPOSITORY.into()),
            only_toolkit_repository: toolkit_mirror.is_some(),
            toolkit_repository: toolkit_mirror.unwrap_or(NVIDIAS_TOOLKIT_REPOSITORY.into()),
            tools: tools
                .iter()
                .map(|name| tools::find(name, &pool.catalog.tools))
                .collect::<Result<_>>()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.driver_version.is_empty() && self.vgpu_driver_url.is_empty() && self.tools.is_empty()
    }
}

impl Profile {
    pub fn new(
        sandbox: &Sandbox,
        booking: &Booking,
        pool: &PoolSpec,
        web: &Web,
        user_data: String,
    ) -> Result<Self> {
        let spec = &sandbox.spec;
        let mut driver = booking.driver.clone();
        if let Some(driver) = driver.as_mut().filter(|_| nvlink::is_off(booking)) {
            // First, so that the owner's own value wins.
            driver
                .module_options
                .insert(0, "NVreg_NvLinkDisable=1".into());
        }
        let software = Software::new(driver.as_ref(), &spec.tools, pool)?;
        let own_kernel = spec.kernel.as_ref().filter(|kernel| !kernel.is_external());
        Ok(Self {
            hostname: sandbox.name_any(),
            authorized_keys: super::authorized_keys(spec),
            owner_keys: spec.ssh_keys.join("\n"),
            owner_key_identities: spec
                .ssh_keys
                .iter()
                .map(|key| format!("{}\n", ssh_key::identity(key)))
                .collect(),
            lease_serial: Lease::of(sandbox).map_or("none".into(), |lease| lease.serial()),
            keeps_root: booking.keeps_root(),
            user_data_mark: if user_data.is_empty() {
                String::new()
            } else {
                fingerprint(&user_data)
            },
            web: (*web != Web::default()).then(|| GuestWeb::new(web)),
            workspace: booking.workspace.is_some(),
            shutdown_grace: booking.shutdown_grace.0,
            // Where it is only the host that forbids GPU counters, perf still works.
            profiling: match booking.slice {
                Some(_) => spec.driver.as_ref().is_none_or(Driver::profiles),
                None => driver.as_ref().is_none_or(Driver::profiles),
            },
            kernel_arguments: own_kernel
                .map(|kernel| kernel.args.clone())
                .unwrap_or_default(),
            vgpu_token: String::new(),
            mounts: catalog::mounts(spec, pool)?
                .into_iter()
                .map(Mount::new)
                .collect(),
            software: Software {
                fabric: booking.switches.is_some(),
                vgpu_driver_url: match booking.wants_vgpu_driver() {
                    true => pool.vgpu.driver_url.clone(),
                    false => String::new(),
                },
                ..software
            },
            user_data,
        })
    }

    pub(super) fn needs_setup(&self) -> bool {
        !self.software.is_empty() || !self.mounts.is_empty()
    }
}

impl GuestWeb {
    fn new(web: &Web) -> Self {
        // What a URL may hold unescaped in a password, and some file that we write would not take.
        let escape = |c: char| {
            if "'$&!*(),;\"\\`#".contains(c) {
                format!("%{:02X}", u32::from(c))
            } else {
                c.to_string()
            }
        };
        let proxy = web.proxy.as_ref().map(|url| {
            url.as_str()
                .trim_end_matches('/')
                .chars()
                .map(escape)
                .collect()
        });
        let direct = ["localhost", "127.0.0.1", "::1"]
            .into_iter()
            .chain(web.no_proxy.iter().map(String::as_str));
        Self {
            proxy,
            no_proxy: direct.collect::<Vec<_>>().join(","),
            authorities: web.authorities.clone(),
            authorities_mark: fingerprint(web.authorities.concat()),
        }
    }
}

impl Mount {
    fn new(entry: &CatalogMount) -> Self {
        let server = if entry.server.contains(':') {
            format!("[{}]", entry.server)
        } else {
            entry.server.clone()
        };
        let options = entry
            .options
            .iter()
            .map(String::as_str)
            .chain([if entry.writable { "rw" } else { "ro" }]);
        Self {
            name: entry.name.clone(),
            source: format!("{server}:{}", entry.path),
            path: entry.mount_point(),
            options: options.collect::<Vec<_>>().join(","),
        }
    }
}
