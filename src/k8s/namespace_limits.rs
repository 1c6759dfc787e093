//! A namespace's LimitRanges and ResourceQuotas: the limits that they want a guest's pod to state, and whether
//! they would admit it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{Api, Client, ResourceExt};

use super::amounts::Amounts;
use super::children;
use crate::api::{Allocation, Booking, MEBIBYTE, SandboxPool, Size, quantity};
use crate::error::Result;
use crate::plan::{GuestSize, Resources, RuntimeCost};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

#[derive(Clone, Debug, Default)]
pub struct NamespaceLimits {
    pub ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
}

/// What a guest takes of its namespace.
#[derive(Clone, Debug, Default)]
pub struct NamespaceDemand {
    pub requests: Amounts,
    pub limits: Amounts,
    /// The size of each claim that is made for it, in bytes.
    pub claims: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Objection {
    Never(String),
    /// Others have used up what it needs.
    NotNow(String),
}

impl NamespaceDemand {
    /// The pod's requests, with what the pool's runtime adds to the guest's own.
    pub fn of_pod(booking: &Booking, pool: Option<&SandboxPool>) -> Self {
        let overhead = pool
            .and_then(|pool| pool.status.as_ref())
            .map(|status| status.overhead);
        let guest = GuestSize {
            cpus: booking.cpus.into(),
            memory: booking.memory.0,
        };
        let Resources {
            milli_cpus,
            memory: mebibytes,
        } = RuntimeCost::from(overhead.unwrap_or_default()).cost(guest, booking.gpus.into());
        let mut requests = Amounts::from([
            (CPU.into(), milli_cpus),
            (MEMORY.into(), mebibytes * MEBIBYTE),
        ]);
        if booking.gpus > 0 && pool.is_none_or(|pool| pool.spec.allocation != Allocation::Dra) {
            requests.insert(booking.resource.clone(), booking.gpus.into());
        }
        Self {
            requests,
            ..Self::default()
        }
    }

    /// By the name of a quota's entry.
    fn counted_as(&self, entry: &str) -> Option<i64> {
        match entry {
            "pods" | "count/pods" => Some(1),
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => {
                self.claims.len().try_into().ok()
            }
            "requests.storage" => Some(self.claims.iter().sum()),
            _ => match entry.strip_prefix("limits.") {
                Some(resource) => self.limits.get(resource).copied(),
                None => self
                    .requests
                    .get(entry.trim_start_matches("requests."))
                    .copied(),
            },
        }
    }
}

/// One entry of a quota.
struct Allowance {
    quota: String,
    entry: String,
    hard: i64,
    used: i64,
}

impl NamespaceLimits {
    /// Without what we may not list. The API server still has its say when the pod is made.
    pub async fn read(client: &Client, namespace: &str) -> Result<Self> {
        let ranges = Api::namespaced(client.clone(), namespace);
        let quotas = Api::namespaced(client.clone(), namespace);
        let (ranges, quotas) = tokio::try_join!(
            children::list_if_allowed(&ranges),
            children::list_if_allowed(&quotas)
        )?;
        Ok(Self { ranges, quotas })
    }

    /// Whether a pod that states no limit for `resource` would be refused, or given one that is not meant for it.
    pub fn wants_a_limit(&self, resource: &str) -> bool {
        let names_it = |item: &LimitRangeItem| {
            [&item.default, &item.max, &item.max_limit_request_ratio]
                .into_iter()
                .any(|amounts| amount(amounts, resource).is_some())
        };
        self.pod_rules().any(|(_, item)| names_it(item))
            || self.limit_allowances(resource).next().is_some()
    }

    /// The highest limit that goes with this request.
    pub fn highest_limit(&self, resource: &str, request: i64) -> Option<i64> {
        let by_ratio = |item: &LimitRangeItem| {
            let thousandths = quantity(
                &item.max_limit_request_ratio.as_ref()?.get(resource)?.0,
                1000,
            )?;
            Some((request / 1000).saturating_mul(thousandths))
        };
        let ranges = self
            .pod_rules()
            .flat_map(|(_, item)| [amount(&item.max, resource), by_ratio(item)]);
        let quotas = self
            .limit_allowances(resource)
            .map(|allowance| allowance.hard - allowance.used);
        ranges.flatten().chain(quotas).min()
    }

    /// The first LimitRange that wants each container to request more than this.
    pub fn minimum_above(&self, resource: &str, request: i64) -> Option<String> {
        let mut rules = self.rules("Container");
        rules
            .find(|(_, item)| amount(&item.min, resource) > Some(request))
            .map(|(name, _)| name)
    }

    pub fn objection(&self, demand: &NamespaceDemand) -> Option<Objection> {
        let pod = demand.requests.iter().flat_map(|(resource, &needed)| {
            self.pod_rules().filter_map(move |(range, item)| {
                out_of_range(&range, item, resource, needed, "a pod")
            })
        });
        let claims = demand.claims.iter().flat_map(|&needed| {
            let rules = self.rules("PersistentVolumeClaim");
            rules.filter_map(move |(range, item)| {
                out_of_range(&range, item, "storage", needed, "a volume")
            })
        });
        let objections = self
            .allowances()
            .filter_map(|allowance| allowance.objection(demand));
        let objections = pod.chain(claims).map(Objection::Never).chain(objections);
        objections.min_by_key(|objection| matches!(objection, Objection::NotNow(_)))
    }

    fn rules(&self, kind: &'static str) -> impl Iterator<Item = (String, &LimitRangeItem)> {
        self.ranges.iter().flat_map(move |range| {
            let items = range.spec.iter().flat_map(|spec| &spec.limits);
            items
                .filter(move |item| item.type_ == kind)
                .map(|item| (range.name_any(), item))
        })
    }

    fn pod_rules(&self) -> impl Iterator<Item = (String, &LimitRangeItem)> {
        self.rules("Container").chain(self.rules("Pod"))
    }

    /// A quota with a scope may not count our pods at all, so it is left to the API server.
    fn allowances(&self) -> impl Iterator<Item = Allowance> {
        self.quotas.iter().flat_map(|quota| {
            let spec = quota
                .spec
                .iter()
                .filter(|spec| spec.scopes.is_none() && spec.scope_selector.is_none());
            spec.flat_map(move |spec| {
                spec.hard.iter().flatten().filter_map(move |(entry, _)| {
                    let used = quota
                        .status
                        .as_ref()
                        .and_then(|status| amount(&status.used, entry));
                    Some(Allowance {
                        quota: quota.name_any(),
                        entry: entry.clone(),
                        hard: amount(&spec.hard, entry)?,
                        used: used.unwrap_or(0),
                    })
                })
            })
        })
    }

    fn limit_allowances(&self, resource: &str) -> impl Iterator<Item = Allowance> {
        self.allowances()
            .filter(move |allowance| allowance.entry.strip_prefix("limits.") == Some(resource))
    }
}

impl Allowance {
    fn objection(&self, demand: &NamespaceDemand) -> Option<Objection> {
        let Self {
            quota,
            entry,
            hard,
            used,
        } = self;
        let needed = demand.counted_as(entry).filter(|&needed| needed > 0)?;
        let [hard_text, left_text, needed_text] =
            [*hard, (hard - used).max(0), needed].map(|amount| in_words(entry, amount));
        if needed > *hard {
            Some(Objection::Never(format!(
                "the ResourceQuota {quota} allows {hard_text} of {entry}, and this needs {needed_text}"
            )))
        } else {
            (needed > hard - used).then(|| {
                Objection::NotNow(format!(
                    "the ResourceQuota {quota} has {left_text} of {entry} left, and this needs {needed_text}"
                ))
            })
        }
    }
}

fn out_of_range(
    range: &str,
    item: &LimitRangeItem,
    resource: &str,
    needed: i64,
    whom: &str,
) -> Option<String> {
    let too_much = amount(&item.max, resource)
        .filter(|&most| needed > most)
        .map(|most| ("at most", most));
    let too_little = amount(&item.min, resource)
        .filter(|&least| needed < least)
        .map(|least| ("at least", least));
    let (side, bound) = too_much.or(too_little)?;
    Some(format!(
        "the LimitRange {range} gives {whom} {side} {} of {resource}, and this needs {}",
        in_words(resource, bound),
        in_words(resource, needed)
    ))
}

fn amount(amounts: &Option<BTreeMap<String, Quantity>>, name: &str) -> Option<i64> {
    quantity(
        &amounts.as_ref()?.get(name)?.0,
        if name.ends_with(CPU) { 1000 } else { 1 },
    )
}

fn in_words(name: &str, amount: i64) -> String {
    if name.ends_with(CPU) {
        (amount as f64 / 1000.0).to_string()
    } else if name.ends_with(MEMORY) || name.ends_with("storage") {
        Size(amount / MEBIBYTE).to_string()
    } else {
        amount.to_string()
    }
}
